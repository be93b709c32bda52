"""An upper bound on θ = 1 − AUC, the chance that a row of a class scores below another row. A coin settles a tie.

Pair each of the m rows of the smaller class with a row of the other, at random, and let K pairs be in the wrong order.
The pairs are independent, so E exp(−λK) ≤ (1 − θ + θ·exp(−λ))ᵐ. Let M be the mean of exp(−λK) over all the pairings
of the rows at hand. By Markov's inequality, θ ≤ (1 − (δM)^(1/m)) / (1 − exp(−λ)) with probability 1 − δ.

M is the permanent of a matrix. Scaling that matrix to be doubly stochastic (Sinkhorn) gives a lower limit on it, by
van der Waerden's inequality. Unlike Hoeffding's bound on the same pairs, this one shrinks with the real variance.
"""

import math

import numpy as np

_OCTAVES = 40
# λ suits a variance of this share of θ(1 − θ), as normal scores have. It matters little.
_USUAL_VARIANCE = 0.3
_LARGEST_BET = 4.0
_MOST_ROUNDS, _SETTLED = 500, 1e-11
_SPARE = 1e-6  # of δ, for what the scaling leaves unsettled


def misordered(own: np.ndarray, others: np.ndarray) -> float:
    """The share of pairs in the wrong order, from how many rows of each kind have each score, lowest score first."""
    return float(own @ (others.sum() - others.cumsum() + others / 2) / own.sum() / others.sum())


def ranking_bound(own: np.ndarray, others: np.ndarray, delta: float) -> float:
    """The arguments are those of `misordered`.

    Each octave of θ has a λ of its own. The bound is the largest θ that its λ does not rule out.

    >>> round(ranking_bound(np.array([10, 90]), np.array([90, 10]), 0.05), 2)
    0.16
    """
    if own.sum() > others.sum():
        own, others = others[::-1], own[::-1]
    if (m := float(own.sum())) == 0:
        return 1.0
    measured, budget = misordered(own, others), _SPARE - math.log(delta)
    for octave in range(_OCTAVES):
        top = 0.5**octave
        variance = _USUAL_VARIANCE * min(top, 0.5) * (1 - min(top, 0.5))
        bet = min(math.sqrt(2 * budget / m / variance), _LARGEST_BET)
        # By Jensen's inequality ln M ≥ −λ·m·measured, which rules most octaves out at no cost.
        bound = math.expm1(-bet * measured - budget / m) / math.expm1(-bet)
        if bound > top / 2:
            bound = min(bound, math.expm1((_log_mean(own, others, bet) - budget) / m) / math.expm1(-bet))
        if bound > top / 2:
            return max(measured, min(bound, top))
    return top


def _log_mean(own: np.ndarray, others: np.ndarray, bet: float) -> float:
    """A lower limit on ln M. The larger class's spare rows are paired with blanks, which are never out of order."""
    n, lost = others.sum(), math.expm1(-bet)
    blanks, scales = n - own.sum(), np.ones(len(others))
    for _ in range(_MOST_ROUNDS):
        mass = others * scales / n
        row_sums = (whole := mass.sum()) + lost * (whole - mass.cumsum() + mass / 2)
        mass = own / row_sums / n
        column_sums = mass.sum() + blanks / whole / n + lost * (mass.cumsum() - mass / 2)
        if others @ np.square(scales * column_sums - 1) < _SETTLED:
            return float(own @ np.log(row_sums) + blanks * math.log(whole) - others @ np.log(scales))
        scales = 1 / column_sums
    return -math.inf
