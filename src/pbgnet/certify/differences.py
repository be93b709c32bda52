"""Bounds on the difference of two models' losses on the same rows."""

from typing import Any, NamedTuple

import numpy as np

from pbgnet.certify.class_mix import at_prevalence
from pbgnet.certify.counting import Evaluation
from pbgnet.certify.holdout import upper_bound
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.metrics import ERROR, GRADE, Losses
from pbgnet.claims.rule import DecisionRule
from pbgnet.claims.terms import Fractions, Strata, Terms, Weighted

_THEOREMS: dict[type, Any] = {Fractions: "gaffke", Weighted: "bets", Strata: "by-class"}


class _Losses(NamedTuple):
    """Each row's loss, and the least and the most that rounding could make of it."""

    own: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, rows: Evaluation, rule: DecisionRule) -> "_Losses":
        found = rows.outcomes(rule)
        own = found.grades if rows.truth.grading else ERROR.loss(found) * 1.0
        return cls(own, np.where(found.unsure, 0.0, own), np.where(found.unsure, 1.0, own))


def compare_losses(
    rows: Evaluation, other: Evaluation, rule: DecisionRule, delta: float, names: tuple[str, str], margin: float | None
) -> Comparison:
    """Each end gets δ/2, or with a `margin` the high end gets it all. With copies, it spans both ways of counting them.

    A row that rounding could flip counts against each end in turn: for the high end a gets it wrong and b right, and
    for the low end the reverse.
    """
    a, b, design = _Losses.of(rows, rule), _Losses.of(other, rule), rows.design
    every = np.ones(len(a.own), bool)
    ways, share = [every] if design.copies is None else [every, ~design.copies], delta / (2 if margin is None else 1)
    high = max(_most(rows, a.most - b.least, kept, share) for kept in ways)
    low = -max(_most(rows, b.most - a.least, kept, share) for kept in ways) if margin is None else -1.0
    measured, width = (
        _terms(rows, (a.own - b.own + 1) / 2, every),
        rows.truth.grading.width if rows.truth.grading else 1.0,
    )
    return Comparison(
        low * width,
        high * width,
        (2 * measured.mean - 1) * width,
        int(np.sum(a.own > b.own)),
        int(np.sum(b.own > a.own)),
        measured.n,
        delta,
        design.unit != "row",
        names,
        int(np.sum((a.least < a.most) | (b.least < b.most))),
        margin,
        _THEOREMS.get(type(measured.detail), "discordant"),
        rows.truth.grading,
    )


def _terms(rows: Evaluation, values: np.ndarray, kept: np.ndarray) -> Terms:
    if not rows.prevalence:
        return rows.design.terms(values, kept)
    shares = np.array([share for _, share in rows.prevalence])
    return at_prevalence(GRADE, None, Losses(values), rows.truth.values, kept, rows.design, shares)


def _most(rows: Evaluation, gaps: np.ndarray, kept: np.ndarray, delta: float) -> float:
    """An upper bound on the mean of these gaps, which lie between −1 and 1."""
    if rows.design.unit != "run" or rows.prevalence:
        return 2 * upper_bound(_terms(rows, (gaps + 1) / 2, kept), delta) - 1
    # Hoeffding's bound is tight only near zero, so what each model loses to the other is bounded apart.
    lost, won = (rows.design.terms(each.clip(0), kept) for each in (gaps, -gaps))
    return upper_bound(lost, delta / 2) - 1 + upper_bound(won.flipped(), delta / 2)
