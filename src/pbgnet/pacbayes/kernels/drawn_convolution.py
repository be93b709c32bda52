"""A convolution whose Gaussian weights are drawn afresh for each row, with output channels as the vector lanes.

One row's weights are drawn and used while they are in the cache. In torch, they would all go through memory.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import prange

from pbgnet.compiling import compiled, compiled_parallel
from pbgnet.pacbayes.kernels.simd import aligned_zeros, fma, lane_count, load, splat, store
from pbgnet.training.noise import fill_normal, quantile_table
from pbgnet.training.runtime import run_parts, thread_count

Array = np.ndarray


class Windows(NamedTuple):
    """Where a convolution reads. Each is an array of positions in a padded image, laid flat."""

    pixels: Array  # of each pixel of the image itself
    corners: Array  # of the first cell of each output's window
    offsets: Array  # of each weight, from that cell
    size: int


@lru_cache(maxsize=32)  # every draw of every batch asks again
def windows(
    image: tuple[int, ...],
    kernel: tuple[int, ...],
    margins: tuple[int, ...],
    stride: tuple[int, int],
    dilation: tuple[int, int],
) -> Windows:
    """For (C, H, W) images with `margins` left, right, above and below. `corners` has an output channel's shape."""
    (depth, height, breadth), (left, right, above, below) = image, margins
    cells = np.arange(depth * (height + above + below) * (breadth + left + right))
    padded = cells.reshape(depth, height + above + below, -1)
    offsets = padded[:, :: dilation[0], :: dilation[1]][:, : kernel[0], : kernel[1]]
    rows, columns = (padded.shape[1 + k] - (kernel[k] - 1) * dilation[k] for k in (0, 1))
    corners = padded[0, : max(rows, 0) : stride[0], : max(columns, 0) : stride[1]]
    pixels = padded[:, above : above + height, left : left + breadth]
    return Windows(pixels.ravel(), np.ascontiguousarray(corners), offsets.ravel(), cells.size)


def convolve(images: Array, keys: Array, mean: Array, std: Array, where: Windows) -> Array:
    """`mean` and `std` are (channels, weights of a channel + 1), with the bias last.

    A key's stream gives every channel's weights in order, and then the biases.
    """
    if len(keys) != len(images) or where.corners.size == 0:
        raise ValueError("Each image needs one key, and must be no smaller than the kernel.")
    output = np.empty((len(images), len(mean), where.corners.size), images.dtype)
    rows, positions = (
        images.reshape(len(images), len(where.pixels)),
        (where.pixels, where.corners.ravel(), where.offsets),
    )
    parts = max(1, min(thread_count(), len(images)))
    run_parts(_part, _parts, parts, rows, keys, mean, std, quantile_table(), positions, where.size, output)
    return output.reshape(len(images), len(mean), *where.corners.shape)


@compiled
def _draw(normal: Array, mean: Array, std: Array, first: int, weights: Array) -> None:
    """The weights of one vector of channels, as (weight, lane)."""
    lanes, (channels, count) = lane_count(weights), (len(mean), mean.shape[1] - 1)
    for lane in range(min(lanes, channels - first)):
        channel = first + lane
        means, stds, numbers = mean[channel], std[channel], normal[channel * count :]
        for k in range(count):
            weights[np.uintp(k * lanes + lane)] = means[k] + stds[k] * numbers[k]
        weights[count * lanes + lane] = means[count] + stds[count] * normal[channels * count + channel]


@compiled
def _slide(padded: Array, weights: Array, corners: Array, offsets: Array, sums: Array) -> None:
    """Two windows at a time, which share each load of the weights."""
    lanes = lane_count(weights)
    for p in range(0, len(corners), 2):
        q = min(p + 1, len(corners) - 1)
        one = other = load(weights, len(offsets) * lanes)
        for k in range(len(offsets)):
            weight = load(weights, k * lanes)
            one = fma(weight, splat(padded, padded[np.uintp(corners[p] + offsets[k])]), one)
            other = fma(weight, splat(padded, padded[np.uintp(corners[q] + offsets[k])]), other)
        store(sums, p * lanes, one)
        store(sums, q * lanes, other)


@compiled
def _part(
    part: int,
    parts: int,
    rows: Array,
    keys: Array,
    mean: Array,
    std: Array,
    table: Array,
    positions: tuple[Array, Array, Array],
    size: int,
    output: Array,
) -> None:
    lanes, (pixels, corners, offsets) = lane_count(rows), positions
    padded, normal = np.zeros(size, rows.dtype), np.empty((1, mean.size))
    weights, sums = aligned_zeros(rows, mean.shape[1] * lanes), aligned_zeros(rows, len(corners) * lanes)
    for row in range(len(rows) * part // parts, len(rows) * (part + 1) // parts):
        for i in range(len(pixels)):
            padded[np.uintp(pixels[i])] = rows[row, i]
        fill_normal(keys[row : row + 1], table, normal)
        for first in range(0, len(mean), lanes):
            _draw(normal[0], mean, std, first, weights)
            _slide(padded, weights, corners, offsets, sums)
            for lane in range(min(lanes, len(mean) - first)):
                for p in range(len(corners)):
                    output[row, first + lane, p] = sums[np.uintp(p * lanes + lane)]


@compiled_parallel
def _parts(
    parts: int,
    rows: Array,
    keys: Array,
    mean: Array,
    std: Array,
    table: Array,
    positions: tuple[Array, Array, Array],
    size: int,
    output: Array,
) -> None:
    for part in prange(parts):
        _part(np.intp(part), parts, rows, keys, mean, std, table, positions, size, output)
