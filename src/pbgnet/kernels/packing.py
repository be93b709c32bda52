"""Moving rows into vector lanes, and back."""

import numpy as np

from pbgnet.kernels.runtime import compiled
from pbgnet.kernels.simd import aligned_zeros, lane_count

Array = np.ndarray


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
