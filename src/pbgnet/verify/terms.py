"""From the rows' losses to the terms of a claim, and to the theorem that is due for how those rows were drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pbgnet.verify import means
from pbgnet.verify.arithmetic import clopper_pearson, kl_inverse
from pbgnet.verify.metrics import TWINS, Results, Twin

_TRUST_IN_A_JUDGE = 0.75


class Found(NamedTuple):
    """`n` terms in [0, 1] that add up to `errors`, their due `theorem`, and from δ to its `bound`."""

    errors: float
    n: int
    theorem: str
    bound: Callable[[float], float]


def _found(mean: float, n: int, theorem: str, bound: Callable[[float], float]) -> Found:
    return Found(mean * n, n, theorem, lambda delta: min(1.0, max(mean, bound(delta))) if n else 1.0)


NO_THEOREM = Found(0, 0, "none", lambda _: 1.0)


@dataclass(frozen=True)
class Drawing:
    """How the bound rows were drawn.

    Attributes:
        weights: Each row's, over the largest that is possible.
        judge: Each row's loss by the judge, and its unit's random key.
        prevalence: Each class's share of new rows, if the claims are about another mix.
    """

    groups: np.ndarray | None = None
    timed: bool = False
    weights: np.ndarray | None = None
    sequential: bool = False
    judge: tuple[np.ndarray, np.ndarray] | None = None
    prevalence: np.ndarray | None = None

    @property
    def plain(self) -> bool:
        return self.groups is None and self.weights is None and not self.sequential and self.judge is None

    def count(
        self, risk: str, c: int | None, results: Results, within: np.ndarray | bool, kept: np.ndarray, classes: int
    ) -> Found:
        """Of the `kept` rows, those `within` a subgroup count."""
        twin = TWINS[risk]
        losses, among = twin.losses(results, c)
        shares = self.prevalence if classes >= twin.mix and (risk != "uncovered" or c is None) else None
        if risk == "misordered":
            return self._pairs(losses, among & kept, ~among & kept) if shares is None else NO_THEOREM
        losses = losses if losses.dtype == bool else (losses - twin.low) / (twin.high - twin.low)
        if risk == "balanced_error":
            shares = np.full(classes, 1 / classes)
        if shares is None:
            return self.terms(losses, among & within & kept, twin.rounding, of_f1=risk == "group_f1")
        return self.at_prevalence(twin, c, losses, among & within, results.true, kept, shares, whole=within is True)

    def _means(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.groups is None:
            return values[rows] * 1.0
        sizes = np.bincount(self.groups[rows])
        return (np.bincount(self.groups[rows], values[rows]) / sizes.clip(1))[sizes > 0]

    def terms(self, losses: np.ndarray, rows: np.ndarray, rounding: float = 1e-9, *, of_f1: bool = False) -> Found:
        if losses.dtype == bool and self.plain:
            errors, count = int(np.count_nonzero(losses & rows)), int(np.count_nonzero(rows))
            return Found(errors, count, "clopper-pearson", lambda delta: clopper_pearson(errors, count, delta))
        x = self._means(losses, rows)
        x = 1 - 2 * (1 - x) / (2 - x) if of_f1 else x
        if self.judge is not None:
            return _with_judge(x, *(self._means(each, rows) for each in self.judge))
        if self.sequential or self.weights is not None:
            w = np.ones(len(x)) if self.weights is None else self._means(self.weights, rows)
            return _found(_average(x, w), len(x), "bets", lambda delta: means.bets(x, w, delta, rounding))
        mean = math.fsum(x) / max(1, len(x))
        if self.timed:
            return _hoeffding(mean, len(x), rounding)
        return _found(mean, len(x), "gaffke", lambda delta: means.gaffke(x, delta, rounding))

    def at_prevalence(
        self,
        twin: Twin,
        c: int | None,
        losses: np.ndarray,
        among: np.ndarray | bool,
        true: np.ndarray,
        kept: np.ndarray,
        shares: np.ndarray,
        *,
        whole: bool = True,
    ) -> Found:
        """Unless the rows are `whole`, they are those of a subgroup."""
        rows = among & kept
        separable = whole and (among is True or (twin.own, twin.others) != ((True, True), (True, True)))
        if separable and (len(shares) == 2 or not self.plain):
            kinds = [twin.own if k == c else twin.others for k in range(len(shares))]
            parts = [
                (
                    shares[k],
                    *kind,
                    self.terms(losses * rows if kind[0] else losses | ~rows, kept & (true == k), twin.rounding),
                )
                for k, kind in enumerate(kinds)
                if any(kind)
            ]

            def risk(rate: Callable[[Found], float]) -> float:
                lost, right = np.sum([(pi * a * (r := rate(k)), pi * b * (1 - r)) for pi, a, b, k in parts], axis=0)
                return float(lost / (lost + right)) if lost + right else 1.0

            measured, n = risk(lambda k: k.errors / k.n if k.n else 1.0), len(self._means(losses, rows))
            return _found(measured, n, "by-class", lambda delta: risk(lambda k: k.bound(delta / len(parts))))
        if not self.plain:
            return NO_THEOREM
        sizes = np.bincount(true[kept], minlength=len(shares))
        by_class = shares / np.maximum(sizes, 1) / np.max(shares / np.maximum(sizes, 1))
        x, w = losses[rows] * 1.0, by_class[true[rows]]
        # A class without a row counts as one row with the worst loss.
        padded = np.append(x, np.ones(np.sum(sizes == 0))), np.append(w, by_class[sizes == 0])
        return _found(_average(x, w), len(x), "bets", lambda delta: means.bets(*padded, delta, twin.rounding))

    def _pairs(self, scores: np.ndarray, own: np.ndarray, others: np.ndarray) -> Found:
        if self.timed or self.sequential or self.weights is not None:
            return NO_THEOREM
        weights = np.ones(len(scores))
        if self.groups is not None:
            even = np.array([code.bit_count() % 2 == 0 for code in self.groups.tolist()])
            own, others = own & even, others & ~even
            weights = 1 / np.bincount(self.groups, own | others).clip(1)[self.groups]
        n, order = round(min(weights[own].sum(), weights[others].sum())), np.argsort(scores[others])
        sums = np.append(0, np.cumsum(weights[others][order]))
        below = sum(sums[np.searchsorted(scores[others][order], scores[own], side)] for side in ("left", "right")) / 2
        mean = _average(1 - below / sums[-1], weights[own]) if n else 0.0
        if self.groups is not None:
            return _hoeffding(mean, n, 1e-5)
        return _found(mean, n, "pairings", lambda delta: means.pairings(scores[own], scores[others], delta))


def _average(x: np.ndarray, weights: np.ndarray) -> float:
    return float(np.clip(np.average(x, weights=weights), 0, 1)) if weights.any() else 1.0


def _hoeffding(mean: float, n: int, rounding: float) -> Found:
    return _found(mean, n, "hoeffding", lambda delta: kl_inverse(min(1.0, mean + rounding), -math.log(delta) / n))


def _with_judge(true: np.ndarray, cheap: np.ndarray, keys: np.ndarray) -> Found:
    """In the order of their keys, the units without a true grade are dealt out in turn to those with one."""
    order = np.argsort(keys, kind="stable")
    graded, others = order[~np.isnan(true[order])], order[np.isnan(true[order])]
    trust, n = _TRUST_IN_A_JUDGE * len(others) / max(1, len(true)), len(graded)
    z = true[graded]
    for k in range(min(n, len(others))):
        z[k] += trust * (cheap[others[k::n]].mean() - cheap[graded[k]])

    def bound(delta: float) -> float:
        return means.gaffke((z + trust) / (1 + 2 * trust), delta, 1e-9) * (1 + 2 * trust) - trust

    return _found(_average(z, np.ones(n)) if n else 0.0, n, "gaffke", bound)
