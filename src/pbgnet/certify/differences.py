"""A two-sided bound on the difference of two models' errors, from the rows on which just one of them is wrong."""

from collections.abc import Iterator

import numpy as np

from pbgnet.certify.theorems import holdout_claim, lower_bound
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.design import Design
from pbgnet.claims.metrics import ERROR, Outcomes
from pbgnet.claims.plan import OVERALL, Tally
from pbgnet.claims.predictors import TESTED

# How often the two disagree matters less than which of them is then wrong.
_RATE_SHARE = 0.2


def compare_losses(a: Outcomes, b: Outcomes, design: Design, delta: float, names: tuple[str, str]) -> Comparison:
    """`a` and `b` are two models' outcomes on the same rows. With copies, it spans both ways of counting them.

    A row that rounding could flip counts against each end in turn: for the high end a gets it wrong and b right, and
    for the low end the reverse. Each end fails with probability δ/2 at most, so they may rest on different counts.
    """
    wrong_a, wrong_b = ERROR.loss(a), ERROR.loss(b)
    everywhere = np.ones(len(wrong_a), bool)

    def tallies(of_a: np.ndarray, of_b: np.ndarray, counted: np.ndarray) -> list[Tally]:
        alone = of_a & ~of_b, of_b & ~of_a
        return [Tally(OVERALL, *design.terms(losses, counted), unit=design.unit) for losses in alone]

    def ends(of_a: np.ndarray, of_b: np.ndarray) -> Iterator[float]:
        yield from _interval(*tallies(of_a, of_b, everywhere), delta=delta)
        if design.copies is not None:
            yield from _interval(*tallies(of_a, of_b, ~design.copies), delta=delta)

    low = min(ends(wrong_a & ~a.unsure, wrong_b | b.unsure))
    high = max(ends(wrong_a | a.unsure, wrong_b & ~b.unsure))
    first, second = tallies(wrong_a, wrong_b, everywhere)
    difference = (first.errors - second.errors) / first.n
    only_a, only_b = int(np.sum(wrong_a & ~wrong_b)), int(np.sum(wrong_b & ~wrong_a))
    near_ties = int(np.sum(a.unsure | b.unsure))
    return Comparison(low, high, difference, only_a, only_b, first.n, delta, not first.binomial, names, near_ties)


def _both_sides(tally: Tally, delta: float) -> tuple[float, float]:
    return lower_bound(tally, delta / 2), holdout_claim(TESTED, tally, delta / 2, 1).bound


def _interval(*tallies: Tally, delta: float) -> tuple[float, float]:
    """The difference is r·(2q − 1), if the two disagree at the rate r, and a is then wrong with probability q.

    Given how many rows disagree, a's count is binomial. Groups have no such counts, so each kind is bounded apart.
    """
    a, b = tallies
    if not a.binomial:
        (least_a, most_a), (least_b, most_b) = _both_sides(a, delta / 2), _both_sides(b, delta / 2)
        return least_a - most_b, most_a - least_b
    disagreements = int(a.errors + b.errors)
    rates = _both_sides(a._replace(errors=disagreements), delta * _RATE_SHARE)
    shares = _both_sides(a._replace(n=disagreements), delta * (1 - _RATE_SHARE))
    corners = [rate * (2 * share - 1) for rate in rates for share in shares]
    return min(corners), max(corners)
