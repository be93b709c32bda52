"""A two-sided bound on the difference of two models' errors, from the rows on which just one of them is wrong."""

import numpy as np

from pbgnet.certify.theorems import holdout_claim, lower_bound
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.risks import ERROR, Outcomes, Tally

# How often the two disagree matters less than which of them is then wrong.
_RATE_SHARE = 0.2


def compare_losses(a: np.ndarray, b: np.ndarray, rows: Outcomes, delta: float, names: tuple[str, str]) -> Comparison:
    """`a` and `b` say which of the `rows` each model gets wrong. With copies, it spans both ways of counting them."""
    only_a, only_b = a & ~b, b & ~a

    def tallies(within: np.ndarray | bool) -> list[Tally]:
        each = (
            Outcomes(np.zeros(len(a), bool), lost, np.zeros(len(a), bool), rows.groups) for lost in (only_a, only_b)
        )
        counts = (ERROR.count(outcomes, 2, None, within) for outcomes in each)
        return [Tally(ERROR.name, errors, n, grouped=rows.groups is not None) for errors, n, _ in counts]

    (first, second), fresh = tallies(True), [] if rows.copies is None else [tallies(~rows.copies)]
    ends = [end for pair in ((first, second), *fresh) for end in _interval(pair[0], pair[1], delta)]
    difference, counts = (first.errors - second.errors) / first.n, (int(only_a.sum()), int(only_b.sum()))
    return Comparison(min(ends), max(ends), difference, *counts, first.n, delta, first.grouped, names)


def _both_sides(tally: Tally, delta: float) -> tuple[float, float]:
    return lower_bound(tally, delta / 2), holdout_claim(TESTED, tally, delta / 2, 1).bound


def _interval(a: Tally, b: Tally, delta: float) -> tuple[float, float]:
    """The difference is r·(2q − 1), if the two disagree at the rate r, and a is then wrong with probability q.

    Given how many rows disagree, a's count is binomial. Groups have no such counts, so each kind is bounded apart.
    """
    if a.grouped:
        (least_a, most_a), (least_b, most_b) = _both_sides(a, delta / 2), _both_sides(b, delta / 2)
        return least_a - most_b, most_a - least_b
    disagreements = int(a.errors + b.errors)
    rates = _both_sides(a._replace(errors=disagreements), delta * _RATE_SHARE)
    shares = _both_sides(a._replace(n=disagreements), delta * (1 - _RATE_SHARE))
    corners = [rate * (2 * share - 1) for rate in rates for share in shares]
    return min(corners), max(corners)
