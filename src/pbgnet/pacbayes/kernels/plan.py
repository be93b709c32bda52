"""Where the quadrature puts its nodes, and how wrong it can be. docs/method.md derives both.

A unit's output is E sgn(Y) for Y = a·s + b + Z. The midpoint rule on Y's characteristic function sums

    (2/π) Σ_{k<K} exp(−u²/2)/(k + ½) · Im[ exp(ibu) Πᵢ (cos(aᵢu) + i·mᵢ·sin(aᵢu)) ],    u = (k + ½)h,

which sees sgn(Y) while |Y| < 2π/h.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pbgnet.compiling import compiled
from pbgnet.training.runtime import as_arrays

MAX_NODES = 1 << 22


class Plan(NamedTuple):
    """The quadrature for one batch."""

    rows: np.ndarray  # the rows that some unit must sum
    settled: np.ndarray  # (rows, units): ±1 where EY is so far out that no sum is needed, else 0
    step: np.ndarray  # h, for each unit
    nodes: np.ndarray  # K, for each unit


def _cutoff(tol: float) -> float:
    """The c at which aliasing, 4·exp(−c²/2), and truncation, below exp(−c²/2), add up to `tol`."""
    return math.sqrt(2 * math.log(5 / tol))


def make_plan(mean: Tensor, a: Tensor, b: Tensor, tol: float) -> Plan:
    return Plan(*_plan(*as_arrays(functional.linear(mean, a, b), a, b), _cutoff(tol)))


def plan_from_arrays(center: np.ndarray, a: np.ndarray, b: np.ndarray, tol: float) -> Plan:
    """`center` is EY, for each row and unit."""
    return Plan(*_plan(center, a, b, _cutoff(tol)))


def error_bound(a: Tensor, b: Tensor, tol: float) -> float:
    """A bound on any unit's error at any row: `tol`, plus an allowance for rounding in `a`'s dtype."""
    if len(a) == 0:
        return tol
    c, factors = _cutoff(tol), a.shape[1] + 1
    l1 = float(a.detach().abs().sum(1).max())
    # A row with |b| beyond the other terms' reach is settled, so a huge bias costs no nodes.
    span = l1 + min(float(b.detach().abs().max()), l1 + c * (l1 + 1)) + c
    nodes = c * span / (2 * math.pi) + 1
    products = 8 * factors * (2 + math.log(nodes)) + 2 * nodes + 4 * span
    rotations = 16 * factors * nodes
    return tol + torch.finfo(a.dtype).eps * products + torch.finfo(torch.float64).eps * rotations


def _norms(row: np.ndarray) -> tuple[float, float]:
    l1 = squares = 0.0
    for i in range(len(row)):
        value = np.float64(row[i])
        l1 += abs(value)
        squares += value * value
    return l1, squares


_norms = compiled(_norms, fastmath={"reassoc", "contract"})


@compiled
def _plan(center: np.ndarray, a: np.ndarray, b: np.ndarray, c: float) -> tuple[np.ndarray, ...]:
    n, units = center.shape
    reach, span = np.empty(units), np.empty(units)
    for j in range(units):
        l1, squares = _norms(a[j])
        # Y − EY is sub-Gaussian with variance proxy 1 + ‖a‖², and |Y| ≤ ‖a‖₁ + |b| + |Z|.
        reach[j] = c * math.sqrt(1 + squares)
        span[j] = l1 + abs(b[j]) + c

    settled = np.empty((n, units), center.dtype)
    farthest = np.full(units, -1.0)
    rows, count = np.empty(n, np.intp), 0
    for r in range(n):
        unsettled = 0
        for j in range(units):
            distance = abs(center[r, j])
            far = distance >= reach[j]
            settled[r, j] = math.copysign(1.0, center[r, j]) if far else 0.0
            farthest[j] = distance if farthest[j] < distance < reach[j] else farthest[j]
            unsettled += not far
            # A row with a NaN is summed too, so that it gives NaN, but it must not set the range.
            farthest[j] = max(farthest[j], 0.0) if not far else farthest[j]
        rows[count] = r
        count += unsettled > 0

    step, nodes = np.ones(units), np.zeros(units, np.intp)
    for j in range(units):
        if farthest[j] >= 0:
            width = farthest[j] + reach[j]
            step[j] = 2 * math.pi / (width if width < span[j] else span[j])
            needed = c / step[j]
            nodes[j] = math.ceil(needed) if needed <= MAX_NODES else MAX_NODES + 1
    return rows[:count], settled, step, nodes
