"""Gaffke's bound, the betting bound and the bound on 1 − AUC, each by another route than the one that made it."""

import math
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincc, logsumexp

STEPS = 12_600
_TOP = 1 - 1e-13
_PATH_STEP, _PATH_POINTS = 0.25, 40


def _on_grid(values: np.ndarray, rounding: float) -> np.ndarray:
    """It forgives twice as much as training, so it never rounds a value higher. Each bound adds that back."""
    return np.ceil((values - rounding) * STEPS).clip(0, STEPS) / STEPS


def gaffke(values: np.ndarray, delta: float, rounding: float) -> float:
    points, counts = np.unique(np.append(_on_grid(values, rounding), 1.0), return_counts=True)
    return min(1.0, _dirichlet_quantile(tuple(points), tuple(counts), delta) + rounding)


@lru_cache(maxsize=64)  # neighbouring thresholds often have the same values
def _dirichlet_quantile(values: tuple[float, ...], counts: tuple[int, ...], delta: float) -> float:
    points, shapes = np.array(values), np.array(counts, float)
    if len(points) == 1:
        return 1.0
    mean = float(np.average(points, weights=shapes))

    def excess(y: float) -> float:
        if len(points) == 2:
            return float(betaincc(shapes[1], shapes[0], (y - points[0]) / (1 - points[0]))) - delta
        return _tail(points - y, shapes) - delta

    # Cantelli's inequality brackets the quantile.
    spread = math.sqrt(np.average(np.square(points - mean), weights=shapes) / shapes.sum())
    low = max(points[0] + 1e-13, mean - spread * math.sqrt(delta / (1 - delta)))
    high = min(_TOP, mean + spread * math.sqrt((1 - delta) / delta))
    return 1.0 if excess(high) > 0 else brentq(excess, low, high, xtol=1e-13)


def _tail(gaps: np.ndarray, shapes: np.ndarray) -> float:
    """P(Σ gapⱼ·Gamma(shapeⱼ) > 0) = (1/π)·Im ∫ exp(φ(s)) ds, where φ(s) = −Σ shapeⱼ·ln(1 − s·gapⱼ) − ln s.

    It follows the path of steepest descent from the saddle, on which φ falls by τ²/2 and stays real.
    """
    saddle = brentq(lambda s: s * np.sum(shapes * gaps / (1 - s * gaps)) - 1, 0, _TOP / gaps[-1], rtol=1e-15)
    peak = -np.sum(shapes * np.log1p(-saddle * gaps)) - math.log(saddle)
    rates, shapes = np.append(gaps / (1 - saddle * gaps), -1 / saddle), np.append(shapes, 1.0)
    z, speed, total = 0j, 1j / math.sqrt(shapes @ rates**2), 0.0
    for k in range(_PATH_POINTS):
        tau = (k + 0.5) * _PATH_STEP
        z += speed * _PATH_STEP * (1 if k else 0.5)
        for _ in range(50):  # Newton's method
            factors = 1 - z * rates
            slope, miss = shapes @ (rates / factors), tau**2 / 2 - shapes @ np.log(factors)
            step = miss / slope
            while (z - step).imag <= 0:
                step /= 2
            z -= step
            if abs(miss) < 1e-5:
                break
        speed = -tau / (shapes @ (rates / (1 - z * rates)))
        total += (height := math.exp(-(tau**2) / 2) * speed).imag
        if abs(height) < 1e-12 * total:
            break
    return math.exp(peak) * total * _PATH_STEP / math.pi


def bets(values: np.ndarray, weights: np.ndarray, delta: float, rounding: float) -> float:
    """The m at which ten gamblers, who stake 0.9, 0.45, … of their wealth against it, have 1/δ on average."""
    pairs, counts = np.unique(_on_grid(values, rounding) + 1j * weights, return_counts=True)
    stakes = np.outer([0.9 / 2**j for j in range(10)], pairs.imag)

    def excess(m: float) -> float:
        return logsumexp(np.log(1 - stakes + stakes * (1 - pairs.real) / (1 - m)) @ counts) + math.log(delta / 10)

    return 1.0 if excess(_TOP) <= 0 else min(1.0, brentq(excess, 0, _TOP, xtol=1e-13) + rounding)


def pairings(own: np.ndarray, others: np.ndarray, delta: float) -> float:
    """The bound on the chance that one of the `own` scores is below one of the `others`. See docs/method.md."""
    few, many = (np.sort(own), np.sort(others)) if len(own) <= len(others) else (np.sort(-others), np.sort(-own))
    if (m := len(few)) == 0:
        return 1.0
    rate = 1 - np.mean(np.searchsorted(many, few) + np.searchsorted(many, few, "right")) / 2 / len(many)
    for top in 0.5 ** np.arange(40):
        bet = min(4.0, math.sqrt(2 * (1e-6 - math.log(delta)) / (0.3 * m * min(top, 0.5) * max(1 - top, 0.5))))
        limit = (1 - delta ** (1 / m) * math.exp(-bet * rate)) / (1 - math.exp(-bet))
        if limit > top / 2:
            limit = min(limit, math.expm1((math.log(delta) + _coupling(few, many, bet)) / m) / math.expm1(-bet))
        if limit > top / 2:
            break
    return float(max(rate, min(limit, top)))


def _coupling(few: np.ndarray, many: np.ndarray, bet: float) -> float:
    """The logarithm of the capacity of the matrix E exp(−λ·loss), with rows of ones to make it square, over nⁿ."""
    n, weights = len(many), (1.0, (1 + math.exp(-bet)) / 2, math.exp(-bet))
    among_many, among_few = (
        [np.searchsorted(one, other, side) for side in ("left", "right")] for one, other in ((many, few), (few, many))
    )

    def product(scales: np.ndarray, places: list[np.ndarray], weights: tuple[float, ...]) -> np.ndarray:
        sums = np.append(0.0, np.cumsum(scales))
        below, up_to = sums[places[0]], sums[places[1]]
        return (weights[0] * below + weights[1] * (up_to - below) + weights[2] * (sums[-1] - up_to)) / n

    rows, blank = np.ones(len(few)), 1.0
    for _ in range(1000):
        columns = 1 / (product(rows, among_few, weights[::-1]) + blank * (1 - len(few) / n))
        before, rows, blank = rows, 1 / product(columns, among_many, weights), 1 / columns.mean()
        if np.sum(np.square(rows / before - 1)) < 1e-12:
            break
    return float(-np.log(rows).sum() - np.log(columns).sum() - (n - len(few)) * math.log(blank))
