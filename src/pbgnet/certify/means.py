"""Two upper bounds on the mean of independent values between 0 and 1. Each fails with probability `delta` at most."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import logsumexp, ndtri

from pbgnet.certify.inequalities import clopper_pearson

STEPS = 12_600
"""Values are rounded up to multiples of one over this, so that few are distinct. It keeps thirds and hundredths."""
BETS = 0.9 * 0.5 ** np.arange(10)
"""The shares of its wealth that each gambler stakes."""

# Numerical error may take this share of δ. That of the integral is below a thousandth of it.
_SPARE = 1e-6
_TOLERANCE = 1e-12
_STEP, _POINTS_AT_ONCE, _MOST_BLOCKS = 0.1, 32, 8
_NEGLIGIBLE = -32.0  # the logarithm of a share of the integrand's peak


def gaffke_bound(values: np.ndarray, delta: float, counts: np.ndarray | None = None, rounding: float = 1e-9) -> float:
    """The 1 − δ quantile of D₀ + Σ xᵢDᵢ, where D is uniform on the simplex (Gaffke 2005; Vlassis and Thomas 2026).

    The values must have one common mean. Each may occur `counts` times, and may be off by half of `rounding`.
    On zeros and ones this is the Clopper–Pearson bound.

    >>> round(gaffke_bound(np.full(200, 0.1), 0.05), 4)
    0.1134
    """
    by_step = np.bincount(_steps(values, rounding), counts, STEPS + 1)
    below = np.flatnonzero(by_step[:-1])
    if len(below) == 0:
        return 1.0
    lowest = below[0] / STEPS
    if len(below) == 1:
        return min(1.0, float(lowest + (1 - lowest) * clopper_pearson(by_step[-1], by_step.sum(), delta)) + rounding)
    points, shapes = np.append(below / STEPS, 1.0), np.append(by_step[below], by_step[-1] + 1)
    mean = points @ shapes / shapes.sum()
    spread = math.sqrt(np.square(points - mean) @ shapes / shapes.sum() / (shapes.sum() + 1))

    def excess(y: float) -> float:
        return _log_tail(points - y, shapes) - math.log(delta) + _SPARE

    return min(1.0, _confirmed_root(excess, mean - ndtri(delta) * spread, spread / 2, lowest) + rounding)


def _steps(values: np.ndarray, rounding: float) -> np.ndarray:
    return np.ceil((values - rounding / 2) * STEPS).clip(0, STEPS).astype(np.int64)


def _log_tail(gaps: np.ndarray, shapes: np.ndarray) -> float:
    """ln P(Σ gapⱼ·Gamma(shapeⱼ) > 0), by inverting the sum's Laplace transform M(s) = Π (1 − s·gapⱼ)^−shapeⱼ.

    The path of integration crosses the real axis where M(s)/s is least. If a few values dominate, the integrand
    oscillates along a straight path, and dies quickly along one that bends. The path with the least to cancel is used.
    """
    pole = 1 / gaps[-1]
    c = brentq(lambda s: s * shapes @ (gaps / (1 - s * gaps)) - 1, 0, pole * (1 - 1e-13), rtol=1e-6)
    rates, powers = np.append(gaps / (1 - c * gaps), -1 / c), np.append(shapes, 1.0)
    rates = rates / (curvature := math.sqrt(powers @ rates**2))
    # With no single value that matters, the sum is nearly normal, and the straight path is the best.
    bends = (0.0,) if np.abs(rates[:-1]).max() < 0.1 else (0.0, 0.5, -0.5)
    heights = min((_integrand(rates, powers, bend) for bend in bends), key=lambda each: np.abs(each).sum())
    integral = _STEP * heights.imag.sum() / math.pi / curvature
    return math.log(integral / c) - shapes @ np.log1p(-c * gaps)


def _integrand(rates: np.ndarray, powers: np.ndarray, bend: float) -> np.ndarray:
    """Π (1 − z·rate)^−power · dz/du along the hyperbola z = i·sinh u + bend·(cosh u − 1), until it is negligible."""
    parts = []
    for block in range(_MOST_BLOCKS):
        u = _STEP * (np.arange(_POINTS_AT_ONCE) + block * _POINTS_AT_ONCE + 0.5)
        x, y = np.outer(bend * (np.cosh(u) - 1), -rates), np.outer(np.sinh(u), -rates)
        logs = -(np.log1p(x * (2 + x) + y * y) @ powers / 2 + 1j * (np.arctan2(y, 1 + x) @ powers))
        logs += np.log(1j * np.cosh(u) + bend * np.sinh(u))
        # From any point the path may go straight up, and along that line the integrand only shrinks.
        ended = np.flatnonzero(logs.real < _NEGLIGIBLE)
        parts.append(logs[: ended[0]] if len(ended) else logs)
        if len(ended):
            break
    logs = np.concatenate(parts)
    return np.exp(logs.real.clip(max=50) + 1j * logs.imag)


def _confirmed_root(excess: Callable[[float], float], guess: float, step: float, least: float) -> float:
    """The least value above `least` at which a falling function has been seen below zero, or 1."""
    top, bottom = 1 - _TOLERANCE, least + _TOLERANCE
    seen: dict[float, float] = {}

    def at(x: float) -> float:
        if x not in seen:
            seen[x] = excess(x)
        return seen[x]

    low = high = float(np.clip(guess, least + (1 - least) / 1000, 1 - (1 - least) / 1000))
    while at(high) >= 0 and high < top:
        low, high, step = high, min(high + step, (high + 3) / 4, top), 2 * step
    while at(low) < 0 and low > bottom:
        low, high, step = max(low - step, (low + 3 * least) / 4, bottom), low, 2 * step
    if at(low) >= 0 > at(high):
        at(brentq(at, low, high, xtol=_TOLERANCE) + 4 * _TOLERANCE)
    return min((x for x, value in seen.items() if value < 0), default=1.0)


def betting_bound(
    values: np.ndarray, weights: np.ndarray, delta: float, counts: np.ndarray | None = None, rounding: float = 1e-9
) -> float:
    """On Σ E wᵢxᵢ / Σ E wᵢ, for `weights` between 0 and 1 whose upper limit of 1 was known beforehand.

    It is the least m at which the mean over the `BETS` g of Π (1 + g·wᵢ·(m − xᵢ)/(1 − m)) reaches 1/δ. At the true
    mean, each product has an expectation of at most one, even if the values' distributions differ. If they do not,
    it is a martingale, so the bound holds at every number of values at once (Ville 1939).

    >>> round(betting_bound(np.arange(1000) % 10 == 0, np.ones(1000), 0.05), 3)
    0.133
    """
    codes, pairs = pd.factorize(_steps(values, rounding) + 1j * weights)
    x, w, counts = pairs.real / STEPS, pairs.imag, np.bincount(codes, counts)
    if not (total := w @ counts) > 0:
        return 1.0

    def excess(m: float) -> float:
        gains = w * (m - x) / (1 - m)
        wealth = logsumexp([np.log1p(bet * gains) @ counts for bet in BETS]) - math.log(len(BETS))
        return -math.log(delta) + _SPARE - wealth

    mean = w * x @ counts / total
    spread = (math.sqrt(np.square(w * (x - mean)) @ counts) + 1) / total
    return 1.0 if mean >= 1 - rounding else min(1.0, _confirmed_root(excess, mean + 3 * spread, spread, 0.0) + rounding)
