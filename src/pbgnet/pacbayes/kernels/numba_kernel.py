"""The quadrature on a CPU, forward and backward, with rows as the vector lanes."""

import numpy as np
from numba import prange

from pbgnet.compiling import compiled, compiled_parallel
from pbgnet.pacbayes.kernels.plan import Plan
from pbgnet.pacbayes.kernels.products import TILE, fill_tile, product, start_rotation, workspace
from pbgnet.pacbayes.kernels.simd import (
    add_folded,
    aligned_zeros,
    fma,
    lane_count,
    lane_sum,
    load,
    splat,
    store,
    take_sum,
)
from pbgnet.training.runtime import run_parts, thread_count

Array = np.ndarray

_FACTORS_WORTH_A_THREAD = 100_000
# Beyond this, the backward pass computes the products again.
_MOST_KEPT_BYTES = 1 << 26


# What a forward pass leaves: the packed rows; each node's real and imaginary vector for each block, or nothing; and
# how many nodes the units before each have. Numba passes a plain tuple faster than a named one.
Kept = tuple[Array, Array, Array]


def forward(mean: Array, a: Array, b: Array, plan: Plan) -> Array:
    return forward_and_keep(mean, a, b, plan, keep=False)[0]


def forward_and_keep(mean: Array, a: Array, b: Array, plan: Plan, keep: bool = True) -> tuple[Array, Kept]:
    """The sums, and what spares `backward` from repeating this work."""
    kept, sums, work = _prepare(mean, plan.rows, plan.nodes, _MOST_KEPT_BYTES if keep else 0)
    parts, unit_parts = _divide(len(kept[0]), len(a), work)
    run_parts(_forward_part, _forward_parts, parts, unit_parts, kept, a, b, plan.step, plan.nodes, sums)
    return gather_outputs(sums, plan.rows, plan.settled), kept


def backward(
    mean: Array, a: Array, b: Array, plan: Plan, grad: Array, kept: Kept | None = None
) -> tuple[Array, Array, Array]:
    kept = kept or _prepare(mean, plan.rows, plan.nodes, 0)[0]
    packed, upstream = kept[0], pack(grad * (plan.settled == 0), plan.rows, 1)
    parts, unit_parts = _divide(len(packed), len(a), packed.size * int(plan.nodes.sum()))
    # Each part adds into a slice of its own, so the result does not depend on how threads are scheduled.
    grad_packed = aligned_zeros(packed, unit_parts * packed.size).reshape(unit_parts, *packed.shape)
    grad_weights = np.zeros((parts // unit_parts, len(a), packed.shape[1] + 1), mean.dtype)
    arguments = (kept, a, b, plan.step, plan.nodes, upstream, grad_packed, grad_weights)
    run_parts(_backward_part, _backward_parts, parts, unit_parts, *arguments)
    total = grad_weights[0] if len(grad_weights) == 1 else grad_weights.sum(0)
    return unpack(grad_packed, plan.rows, *mean.shape), total[:, : mean.shape[1]], total[:, -1]


def _divide(blocks: int, units: int, factors: int) -> tuple[int, int]:
    """How many parts to run, and into how many of them the units (and not the rows) are cut."""
    threads = min(thread_count(), 1 + factors // _FACTORS_WORTH_A_THREAD)
    if blocks >= 8 * threads:
        return threads, 1
    unit_parts = max(1, min(threads, units))
    return unit_parts * max(1, min(threads // unit_parts, blocks)), unit_parts


@compiled
def _prepare(mean: Array, rows: Array, nodes: Array, most_bytes: int) -> tuple[Kept, Array, int]:
    """The packed rows with room for their products, zeros for the sums, and the number of factors."""
    packed = pack(mean, rows, 4)
    blocks, _, lanes = packed.shape
    first_nodes, total = np.empty_like(nodes), 0
    for j in range(len(nodes)):
        first_nodes[j] = total
        total += nodes[j]
    size = 2 * total * blocks * lanes
    products = np.empty(size if size * mean.itemsize <= most_bytes else 0, mean.dtype)
    sums = aligned_zeros(mean, blocks * len(nodes) * lanes).reshape((blocks, len(nodes), lanes))
    return (packed, products, first_nodes), sums, total * packed.size


@compiled
def _share(part: int, parts: int, count: int) -> range:
    """One part's stretch. Parts that took turns would write to the same cache lines."""
    return range(count * part // parts, count * (part + 1) // parts)


def _kept_at(kept: Kept, j: int, first: int, count: int, block: int) -> int:
    """Where the products of a tile's nodes start, for one block."""
    packed, _, first_nodes = kept
    blocks, _, lanes = packed.shape
    return 2 * lanes * ((first_nodes[j] + first) * blocks + block * count)


_kept_at = compiled(_kept_at, inline="always")


@compiled
def _forward_part(
    part: int,
    parts: int,
    unit_parts: int,
    kept: Kept,
    a: Array,
    b: Array,
    step: Array,
    nodes: Array,
    sums: Array,
) -> None:
    packed, products, _ = kept
    lanes = lane_count(packed)
    rotation, table = workspace(packed)
    blocks = _share(part // unit_parts, parts // unit_parts, len(packed))
    for j in _share(part % unit_parts, unit_parts, len(a)):
        start_rotation(a[j], step[j], rotation)
        for first in range(0, nodes[j], TILE):
            count = min(TILE, nodes[j] - first)
            fill_tile(first, count, b[j], step[j], rotation, table)
            for block in blocks:
                at, start = (block * len(a) + j) * lanes, _kept_at(kept, j, first, count, block)
                for k in range(count):
                    re, im = product(packed, block, table, k)
                    store(sums, at, load(sums, at) + im)
                    if len(products):
                        store(products, start + 2 * k * lanes, re)
                        store(products, start + (2 * k + 1) * lanes, im)


@compiled
def _backward_part(
    part: int,
    parts: int,
    unit_parts: int,
    kept: Kept,
    a: Array,
    b: Array,
    step: Array,
    nodes: Array,
    upstream: Array,
    grad_packed: Array,
    grad_weights: Array,
) -> None:
    """With G the product times the upstream gradient, t = tan(aᵢu) and q = Re[G / (1 + i·mᵢ·t)]:

    ∂/∂mᵢ = q·t,    ∂/∂aᵢ = u·(mᵢ·q·(1 + t²) − t·Im G),    ∂/∂b = u·Re G.

    The divisor's modulus is at least one, so a zero factor needs no special case.
    """
    packed, known, _ = kept
    lanes, width = lane_count(packed), packed.shape[1]
    rotation, table = workspace(packed)
    products = aligned_zeros(packed, 2 * TILE * lanes)
    # Sums over the rows stay in a register's lanes until a tile ends, since adding lanes together is slow.
    by_weights = aligned_zeros(packed, width * lanes // 4).reshape((width, lanes // 4))
    totals = aligned_zeros(packed, 2 * TILE * lanes)
    slopes = np.empty((width, TILE, 2), packed.dtype)
    zero, one = splat(packed, 0), splat(packed, 1)
    grad_mean = grad_packed[part % unit_parts]
    blocks = _share(part // unit_parts, parts // unit_parts, len(packed))
    for j in _share(part % unit_parts, unit_parts, len(a)):
        grad_weight = grad_weights[part // unit_parts, j]
        start_rotation(a[j], step[j], rotation)
        for first in range(0, nodes[j], TILE):
            count = min(TILE, nodes[j] - first)
            fill_tile(first, count, b[j], step[j], rotation, table)
            for k in range(count):
                u = packed.dtype.type((first + k + 0.5) * step[j])
                store(totals, 2 * k * lanes, zero)
                store(totals, (2 * k + 1) * lanes, zero)
                for i in range(width):
                    t = table[k, i]
                    slopes[i, k, 0], slopes[i, k, 1] = t, u + u * t * t
            for block in blocks:
                weight, start = load(upstream, (block * len(a) + j) * lanes), _kept_at(kept, j, first, count, block)
                for k in range(count):
                    at = 2 * k * lanes
                    if len(known):
                        re, im = load(known, start + at), load(known, start + at + lanes)
                    else:
                        re, im = product(packed, block, table, k)
                    store(products, at, re * weight)
                    store(products, at + lanes, im * weight)
                    store(totals, at, fma(re, weight, load(totals, at)))
                    store(totals, at + lanes, fma(im, weight, load(totals, at + lanes)))
                for i in range(width):
                    at = (block * width + i) * lanes
                    by_mean, by_weight = load(grad_mean, at), zero
                    for k in range(count):
                        t = splat(slopes, slopes[np.uintp(i), np.uintp(k), 0])
                        x = load(packed, at) * t
                        q = fma(load(products, (2 * k + 1) * lanes), x, load(products, 2 * k * lanes)) / fma(x, x, one)
                        by_mean = fma(q, t, by_mean)
                        by_weight = fma(q, splat(slopes, slopes[np.uintp(i), np.uintp(k), 1]), by_weight)
                    store(grad_mean, at, by_mean)
                    add_folded(by_weights, i * (lanes // 4), by_weight * load(packed, at))
            for i in range(width):
                grad_weight[i] += take_sum(by_weights, i * (lanes // 4))
            for k in range(count):
                u = packed.dtype.type((first + k + 0.5) * step[j])
                grad_weight[width] += u * lane_sum(load(totals, 2 * k * lanes))
                shared = u * lane_sum(load(totals, (2 * k + 1) * lanes))
                for i in range(width):
                    grad_weight[i] -= shared * table[k, i]


@compiled_parallel
def _forward_parts(
    parts: int, unit_parts: int, kept: Kept, a: Array, b: Array, step: Array, nodes: Array, sums: Array
) -> None:
    for part in prange(parts):
        _forward_part(np.intp(part), parts, unit_parts, kept, a, b, step, nodes, sums)


@compiled_parallel
def _backward_parts(
    parts: int,
    unit_parts: int,
    kept: Kept,
    a: Array,
    b: Array,
    step: Array,
    nodes: Array,
    upstream: Array,
    grad_packed: Array,
    grad_weights: Array,
) -> None:
    for part in prange(parts):
        _backward_part(np.intp(part), parts, unit_parts, kept, a, b, step, nodes, upstream, grad_packed, grad_weights)


@compiled
def pack(values: Array, rows: Array, multiple: int) -> Array:
    """The chosen rows as (block, column, lane), with the columns padded to a multiple."""
    lanes, columns = lane_count(values), values.shape[1]
    blocks, width = -(-len(rows) // lanes), -(-columns // multiple) * multiple
    packed = aligned_zeros(values, blocks * width * lanes).reshape((blocks, width, lanes))
    for position in range(len(rows)):
        block, lane, row = packed[position // lanes], np.uintp(position % lanes), values[rows[position]]
        for i in range(np.uintp(columns)):
            block[i, lane] = row[i]
    return packed


@compiled
def unpack(parts: Array, rows: Array, n: int, columns: int) -> Array:
    lanes = lane_count(parts)
    values = np.zeros((n, columns), parts.dtype)
    for part in range(len(parts)):
        for position in range(len(rows)):
            block, lane, row = parts[part, position // lanes], np.uintp(position % lanes), values[rows[position]]
            for i in range(np.uintp(columns)):
                row[i] += block[i, lane]
    return values


@compiled
def gather_outputs(sums: Array, rows: Array, settled: Array) -> Array:
    lanes, outputs = lane_count(sums), settled.copy()
    one = sums.dtype.type(1)
    for position in range(len(rows)):
        block, lane, row = sums[position // lanes], np.uintp(position % lanes), outputs[rows[position]]
        for j in range(np.uintp(len(row))):
            value = block[j, lane]
            value = one if value > one else -one if value < -one else value
            row[j] = value if row[j] == 0 else row[j]
    return outputs
