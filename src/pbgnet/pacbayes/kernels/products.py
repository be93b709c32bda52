"""A unit's characteristic function at its nodes, from tables that all rows share.

Each factor is written cos·(1 + i·m·tan). The cosines are the same for every row, so a factor costs three
instructions and not five. Their product goes in first. Where that would underflow, they go in four at a time.
"""

import math

import numpy as np

from pbgnet.compiling import compiled
from pbgnet.pacbayes.kernels.simd import Vector, fma, lane_count, load, negated, splat

Array = np.ndarray

TILE = 16  # nodes whose tangents are tabled at once


@compiled
def start_rotation(a: Array, step: float, rotation: Array) -> None:
    """Rows 0 and 1 get cos and sin of a·h/2, the first node's angles; rows 2 and 3 those of a·h.

    The plan keeps |a·h/2| below π. A Taylor series at a quarter of the angle vectorises; libm does not.
    """
    cos, sin, cos_step, sin_step = rotation[0], rotation[1], rotation[2], rotation[3]
    for i in range(len(a)):
        x = a[i] * step / 8
        c = s = 1.0
        for order in range(16, 0, -2):
            c = 1 - c * (x * x) * (1 / (order * (order - 1)))
            s = 1 - s * (x * x) * (1 / (order * (order + 1)))
        s *= x
        for _ in range(2):
            c, s = 1 - 2 * s * s, 2 * s * c
        cos[i], sin[i] = c, s
    for i in range(len(a)):
        cos_step[i], sin_step[i] = 1 - 2 * sin[i] * sin[i], 2 * sin[i] * cos[i]


@compiled
def fill_tile(first: int, count: int, b: float, step: float, rotation: Array, table: Array) -> None:
    """Table `count` nodes. A row is: the tangents, each group's product of cosines, and the first value.

    That value is the weighted exp(ibu). If it holds all the cosines too, a last cell of 1 says so.
    """
    cos, sin, cos_step, sin_step = rotation[0], rotation[1], rotation[2], rotation[3]
    width, groups = len(cos), len(cos) // 4
    # Four tangents must multiply without overflow; moving a cosine this little is below rounding.
    least = 1e-9 if table.itemsize == 4 else 1e-30
    # A product that starts above this stays clear of denormals, since each factor only enlarges it.
    least_start = 1e-24 if table.itemsize == 4 else 1e-200
    safe_cos, scales = rotation[4], rotation[5]
    for k in range(count):
        row = table[k]
        for i in range(width):
            safe_cos[i] = cos[i] if abs(cos[i]) > least else least
            row[i] = table.dtype.type(sin[i]) / table.dtype.type(safe_cos[i])
        for i in range(width):
            c, s = cos[i], sin[i]
            cos[i], sin[i] = c * cos_step[i] - s * sin_step[i], s * cos_step[i] + c * sin_step[i]
        c0, c1, c2, c3 = safe_cos, safe_cos[groups:], safe_cos[2 * groups :], safe_cos[3 * groups :]
        for g in range(groups):
            scales[g] = c0[g] * c1[g] * c2[g] * c3[g]
        u = (first + k + 0.5) * step
        weight = 2 / math.pi * math.exp(-u * u / 2) / (first + k + 0.5)
        with_cosines = weight * _multiply(scales[:groups])
        whole = abs(with_cosines) > least_start
        if whole:
            weight = with_cosines
        else:
            for g in range(groups):
                row[width + g] = scales[g]
        row[-3], row[-2], row[-1] = weight * math.cos(b * u), weight * math.sin(b * u), whole


def _multiply(values: Array) -> float:
    total = 1.0
    for i in range(len(values)):
        total *= values[i]
    return total


_multiply = compiled(_multiply, fastmath={"reassoc"})


def product(packed: Array, block: int, table: Array, k: int) -> tuple[Vector, Vector]:
    """One node's weighted characteristic function, for one block of rows."""
    lanes, width = lane_count(packed), packed.shape[1]
    groups, start = width // 4, block * width * lanes
    re, im = splat(table, table[k, width + groups]), splat(table, table[k, width + groups + 1])
    in_groups = table[k, width + groups + 2] == 0
    # Adding this costs nothing, and keeps a vanishing product away from slow denormals.
    floor = splat(table, 1e-18 if table.itemsize == 4 else 1e-150)
    for g in range(np.uintp(groups)):
        for quarter in range(4):
            i = np.uintp(g) + np.uintp(quarter * groups)
            x = load(packed, start + np.intp(i) * lanes) * splat(table, table[np.uintp(k), i])
            re, im = fma(negated(im), x, re), fma(re, x, im)
        if in_groups:
            scale = splat(table, table[np.uintp(k), np.uintp(width) + np.uintp(g)])
            re, im = fma(re, scale, floor), fma(im, scale, floor)
    return re, im


product = compiled(product, inline="always")


@compiled
def workspace(packed: Array) -> tuple[Array, Array]:
    width = packed.shape[1]
    rotation = np.zeros((6, width))
    rotation[0], rotation[2] = 1, 1  # padding columns are factors of one
    return rotation, np.empty((TILE, width + width // 4 + 3), packed.dtype)
