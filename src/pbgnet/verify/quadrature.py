"""E sgn(Y) for Y = a·s + b + Z, with Z standard normal and independent signs s whose averages are m.

    E sgn(Y) ≈ (2/π) Σₖ Im φ(u)/(k + ½),  u = (k + ½)h,  φ(u) = exp(ibu − u²/2) Πᵢ (cos aᵢu + i·mᵢ·sin aᵢu).

With t = exp(−c²/2), aliasing costs at most 4t, truncation t, and the terms that are left out 11t.
So each unit is within 5·10⁻¹² of its true value, apart from rounding.
"""

import math

import numpy as np
from scipy.special import erf

from pbgnet.errors import InputError

_C = 7.6  # the c above, which makes 16t less than 5·10⁻¹²
_MOST_NODES = 1 << 23  # far more than training ever needs; a forged file could ask for hours of work
_WIDEST_ENUMERATED = 20  # a million terms
_TABLE_CELLS = 1 << 20  # 8 MB for each table of cosines
_FACTORS_AT_ONCE = 1 << 15  # so that the complex products stay in the cache


def expected_signs(m: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(rows, d), (units, d), (units,) → (rows, units)."""
    center = m @ a.T + b
    # A sign with average m is sub-Gaussian with variance proxy m/artanh(m) (Kearns and Saul 1998), which
    # sharpens Hoeffding's 1. So Y strays past `reach` to one side of its mean with probability at most t.
    size = np.abs(m).clip(1e-8, 1)
    with np.errstate(divide="ignore"):
        reach = _C * np.sqrt(1 + (size / np.arctanh(size)) @ np.square(a).T)
    result, unsettled = np.sign(center), np.abs(center) < reach
    for j in np.flatnonzero(unsettled.any(0)):
        rows = unsettled[:, j]
        span = min((np.abs(center[rows, j]) + reach[rows, j]).max(), np.abs(a[j]).sum() + abs(b[j]) + _C)
        nodes = math.ceil(_C * span / (2 * math.pi))
        if m.shape[1] <= _WIDEST_ENUMERATED and 2 ** m.shape[1] <= nodes:
            result[rows, j] = _enumerate(m[rows], a[j], b[j])
        elif nodes <= _MOST_NODES:
            result[rows, j] = _invert(m[rows], a[j], b[j], 2 * math.pi / span, nodes)
        else:
            raise InputError(
                f"The model's weights are so large beside their noise that a unit's sum needs over {_MOST_NODES:,} "
                "terms. Training never writes such a file. Copy it again, or fit the model again."
            )
    return result.clip(-1, 1)


def _invert(m: np.ndarray, a: np.ndarray, b: float, h: float, nodes: int) -> np.ndarray:
    total, variance = np.zeros(len(m)), 1 - m * m
    nodes_at_once, terms_at_once = max(1, _TABLE_CELLS // max(m.shape)), max(1, _FACTORS_AT_ONCE // len(a))
    for first in range(0, nodes, nodes_at_once):
        halves = np.arange(first, min(first + nodes_at_once, nodes)) + 0.5
        u = halves * h
        angles = np.outer(u, a)
        cos, sin = np.cos(angles), np.sin(angles)
        weights = np.exp(1j * b * u - u * u / 2) / halves
        # A factor's squared modulus is 1 − (1 − m²)·sin² ≤ exp(−(1 − m²)·sin²). So one matrix product finds
        # the terms with |φ| below t, which in a wide, sharp layer is nearly all of them.
        rows, ks = np.nonzero(variance @ np.square(sin).T + u * u < _C**2)
        terms = np.empty(len(rows))
        for start in range(0, len(rows), terms_at_once):
            part = slice(start, start + terms_at_once)
            k = ks[part]
            factors = np.empty((len(k), len(a)), np.complex128)
            factors.real, factors.imag = cos[k], m[rows[part]] * sin[k]
            terms[part] = (factors.prod(1) * weights[k]).imag
        total += np.bincount(rows, terms, len(m))
    return total * 2 / math.pi


def _enumerate(m: np.ndarray, a: np.ndarray, b: float) -> np.ndarray:
    """The sum over all 2ᵈ signs, where that has fewer terms. It averages out one sign at a time."""
    sums = np.array([b])
    for weight in a:
        sums = np.add.outer(sums, [-weight, weight]).ravel()
    outputs, result, step = erf(sums / math.sqrt(2)), np.empty(len(m)), max(1, _TABLE_CELLS // len(sums))
    for start in range(0, len(m), step):
        table = outputs[None, :]
        for average in m[start : start + step].T:
            minus, plus = np.split(table, 2, axis=1)
            table = minus + (plus - minus) * (1 + average[:, None]) / 2
        result[start : start + step] = table[:, 0]
    return result
