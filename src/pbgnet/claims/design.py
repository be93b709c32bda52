"""How the rows were drawn. A design turns the rows' losses into independent terms, which the theorems need."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from pbgnet.claims.terms import Fractions, Terms, Weighted

Unit = Literal["row", "group", "run"]

# The share of a judge's grade that is taken from a true one, where the judge has graded far more rows.
_TRUST_IN_A_JUDGE = 0.75


class Judge(NamedTuple):
    """Each row's loss by a cheap judge, and a random key that is the same for all the rows of a group."""

    losses: np.ndarray
    keys: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Each row is an independent draw. The subclasses say otherwise.

    Attributes:
        copies: Which rows copy another, if chance does not explain that. Each claim must then also hold without them.
        repeats: How many rows each entry stands for, if rows that are alike were merged to count them quickly.
        weights: If rows had unequal chances to be labelled: the least possible chance, over each row's own.
        sequential: Whether the user may add rows until a bound is low enough.
        judge: If it is given, a row's own loss may be NaN.
    """

    copies: np.ndarray | None = None
    repeats: np.ndarray | None = None
    weights: np.ndarray | None = None
    sequential: bool = False
    judge: Judge | None = None

    unit: ClassVar[Unit] = "row"

    @property
    def groups(self) -> np.ndarray | None:
        """Each row's group or run."""
        return None

    @property
    def needs_bets(self) -> bool:
        return self.sequential or self.weights is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is a random sample of single rows, which is looked at once."""
        return self.unit == "row" and not self.needs_bets and self.judge is None

    def take(self, rows: Any) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        taken: dict[str, Any] = {name: each[rows] for name, each in values.items() if isinstance(each, np.ndarray)}
        taken["judge"] = self.judge and Judge(self.judge.losses[rows], self.judge.keys[rows])
        return replace(self, **taken)

    def count(self, marked: np.ndarray) -> int:
        """How many rows these are."""
        return int(np.count_nonzero(marked) if self.repeats is None else self.repeats @ marked)

    def by_unit(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """One value for each independent draw that has a `counted` row."""
        return values[counted].astype(float)

    def terms(self, losses: np.ndarray, counted: np.ndarray, of_unit: Callable[[Any], Any] | None = None) -> Terms:
        """Of the `counted` rows' losses, which lie between 0 and 1. `of_unit` transforms each draw's mean loss."""
        if losses.dtype == bool and self.is_plain:
            return Terms(self.count(losses & counted), self.count(counted))
        values, counts = self.by_unit(losses, counted), None if self.repeats is None else self.repeats[counted]
        values = of_unit(values) if of_unit else values
        if self.judge is not None:
            return _judged(values, *(self.by_unit(each, counted) for each in self.judge))
        if not self.needs_bets:
            total = float(values.sum() if counts is None else values @ counts)
            return Terms(total, len(values) if counts is None else int(counts.sum()), Fractions(values, counts))
        weights = np.ones(len(values)) if self.weights is None else self.by_unit(self.weights, counted)
        return weighted_terms(Weighted(values, weights, counts))

    def shares(self, rows: int) -> np.ndarray:
        """Each row's weight in a mean."""
        return np.ones(rows) if self.weights is None else self.weights

    def baseline_risk(self, classes: np.ndarray) -> float:
        """The error of always guessing the commonest of these rows' classes."""
        sizes = np.bincount(classes, self.shares(len(classes)))
        return max(0.0, 1 - float(sizes.max() / sizes.sum()))


def weighted_terms(detail: Weighted) -> Terms:
    counts = np.ones(len(detail.values), int) if detail.counts is None else detail.counts
    mass, n = detail.weights * counts, int(counts.sum())
    return Terms(min(1.0, float(mass @ detail.values / mass.sum())) * n if mass.any() else float(n), n, detail)


def _judged(true: np.ndarray, cheap: np.ndarray, keys: np.ndarray) -> Terms:
    """Each true loss gets a random block of the other draws, and is corrected by the gap in their cheap losses.

    The correction has a mean of zero, however poor the judge is (Angelopoulos et al. 2023).
    """
    order = np.argsort(keys, kind="stable")
    true, cheap = true[order], cheap[order]
    known = ~np.isnan(true)
    if (n := int(known.sum())) == 0:
        return Terms(0.0, 0, Fractions(true[known]))
    others, blocks = cheap[~known], np.arange(len(true) - n) % n
    sizes, trust = np.bincount(blocks, minlength=n), _TRUST_IN_A_JUDGE * len(others) / len(true)
    gaps = np.where(sizes > 0, np.bincount(blocks, others, n) / sizes.clip(1) - cheap[known], 0.0)
    values = true[known] + trust * gaps
    return Terms(float(np.clip(values.sum(), 0, n)), n, Fractions(values, margin=trust))


@dataclass(frozen=True, eq=False)
class InGroups(Design):
    """Groups, such as patients, are the independent draws. A group's term is the mean loss of its rows that count."""

    codes: np.ndarray

    unit: ClassVar[Unit] = "group"

    @property
    def groups(self) -> np.ndarray:
        return self.codes

    def by_unit(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        rows, sums = (np.bincount(self.codes[counted], weights) for weights in (None, values[counted]))
        return sums[rows > 0] / rows[rows > 0]

    def shares(self, rows: int) -> np.ndarray:
        return super().shares(rows) / np.bincount(self.codes)[self.codes]


@dataclass(frozen=True, eq=False)
class InRuns(InGroups):
    """Runs of consecutive rows take the place of groups. They are numbered in order of time."""

    unit: ClassVar[Unit] = "run"

    def terms(self, losses: np.ndarray, counted: np.ndarray, of_unit: Callable[[Any], Any] | None = None) -> Terms:
        """Only their sum is kept, since runs may have different means, which Hoeffding's bound alone allows."""
        terms = super().terms(losses, counted, of_unit)
        return Terms(terms.total, terms.n)

    def joined(self, length: int) -> "InRuns":
        """As many runs as can each have `length` of these, or more."""
        first, count = self.codes.min(), np.ptp(self.codes) + 1
        return self if length == 1 else replace(self, codes=(self.codes - first) * max(1, count // length) // count)


def design_of(groups: np.ndarray | None, times: np.ndarray | None = None, copies: np.ndarray | None = None) -> Design:
    """Where the rows have `times`, their `groups` are runs."""
    if groups is None:
        return Design(copies=copies)
    return InGroups(groups, copies=copies) if times is None else InRuns(groups, copies=copies)
