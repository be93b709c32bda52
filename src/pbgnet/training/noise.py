"""Keyed random numbers in bulk. `tables/keys.py` has the keys."""

import math
from functools import cache

import numpy as np
import torch
from numpy.polynomial import Polynomial
from scipy import special
from torch import Tensor

from pbgnet.compiling import compiled
from pbgnet.tables.keys import derive_key, word

_word = compiled(word)

# A cell holds the floats that share an exponent and six more bits. On so short a range, seven terms reach rounding.
_BITS_IN_A_CELL = 52 - 6
_HALF_A_CELL = 1 << (_BITS_IN_A_CELL - 1)
_TERMS = 7
# No uniform number is nearer to ±1 than this.
_FIRST_CELL = int(np.float64(2.0**-52).view(np.int64)) >> _BITS_IN_A_CELL


def torch_generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_key(seed, purpose))


@cache
def quantile_table() -> np.ndarray:
    """The x with P(|Z| > x) = t, as a Taylor series about the middle of each cell of t. A row is one cell's terms.

    With s = dx/dt, the nth derivative is Pₙ(x)·sⁿ, where P₁ = 1 and Pₙ₊₁ = Pₙ′ + n·x·Pₙ.
    """
    cells = np.arange(_FIRST_CELL, np.float64(1).view(np.int64) >> _BITS_IN_A_CELL)
    middles = (cells << _BITS_IN_A_CELL | _HALF_A_CELL).view(np.float64)
    x = -special.ndtri(middles / 2)
    slope, terms, factor = -math.sqrt(math.pi / 2) * np.exp(x * x / 2), [x], Polynomial([1])
    for n in range(1, _TERMS):
        terms.append(factor(x) * slope**n / math.factorial(n))
        factor = factor.deriv() + Polynomial([0, n]) * factor
    return np.column_stack(terms)


@compiled
def _fill_uniform(keys: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(keys)):
        key, values = keys[row], result[row]
        for i in range(len(values)):
            # Exactly (top + ½)·2⁻⁵¹ − 1, by way of a float in [1, 2), which vectorises.
            top = _word(key, np.uint64(i)) >> np.uint64(12)
            values[i] = (2 * np.uint64(top | np.uint64(0x3FF << 52)).view(np.float64) - 3) + 2.0**-52


@compiled
def fill_normal(keys: np.ndarray, table: np.ndarray, result: np.ndarray) -> None:
    """√2·erfinv of the uniform numbers, to rounding. The table is several times faster than torch's erfinv."""
    _fill_uniform(keys, result)
    values = result.reshape(-1)
    for i in range(len(values)):
        tail = np.float64(1 - abs(values[i]))
        cell = tail.view(np.int64) >> _BITS_IN_A_CELL
        d = tail - np.int64(cell << _BITS_IN_A_CELL | _HALF_A_CELL).view(np.float64)
        c = table[np.uintp(cell - _FIRST_CELL)]
        x = c[0] + d * c[1] + d * d * (c[2] + d * c[3] + d * d * (c[4] + d * c[5] + d * d * c[6]))
        values[i] = math.copysign(x, values[i])


def uniform(keys: np.ndarray, count: int) -> Tensor:
    """(keys, count) numbers uniform on (−1, 1), in float64."""
    result = np.empty((len(keys), count))
    _fill_uniform(keys, result)
    return torch.from_numpy(result)


def normal(keys: np.ndarray, count: int) -> Tensor:
    """(keys, count) standard normal numbers, in float64."""
    result = np.empty((len(keys), count))
    fill_normal(keys, quantile_table(), result)
    return torch.from_numpy(result)
