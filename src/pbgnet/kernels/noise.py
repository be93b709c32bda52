"""Keyed random numbers in bulk, and digests of rows. `sample/keys.py` has the keys."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet.kernels.runtime import compiled
from pbgnet.sample.keys import derive_key, word

_word = compiled(word)


def torch_generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_key(seed, purpose))


@compiled
def _fill_uniform(keys: np.ndarray, result: np.ndarray) -> None:
    for row in range(len(keys)):
        for i in range(result.shape[1]):
            top = np.int64(_word(keys[row], np.uint64(i)) >> np.uint64(12))
            result[row, i] = (top + 0.5) * 2.0**-51 - 1


def uniform(keys: np.ndarray, count: int) -> Tensor:
    """(keys, count) numbers uniform on (−1, 1), in float64."""
    result = np.empty((len(keys), count))
    _fill_uniform(keys, result)
    return torch.from_numpy(result)


def normal(keys: np.ndarray, count: int) -> Tensor:
    """(keys, count) standard normal numbers, in float64."""
    return uniform(keys, count).erfinv_().mul_(math.sqrt(2))


@compiled
def _sum_words(bits: np.ndarray, columns: np.ndarray, starts: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(sums)):
        for i in range(starts[row], starts[row + 1]):
            if bits[i]:
                sums[row] += _word(_word(np.uint64(0), np.uint64(columns[i])), np.uint64(bits[i]))
    return sums


def row_digests(block: Any) -> np.ndarray:
    """64 bits for each row, from its values in float32, whether the block is dense or CSR."""
    if isinstance(block, np.ndarray):
        values, width = block.ravel(), block[0].size
        columns, starts = np.tile(np.arange(width), len(block)), np.arange(len(block) + 1) * width
    else:
        block = block.copy()
        block.sum_duplicates()
        values, columns, starts = block.data, block.indices.astype(np.int64), block.indptr.astype(np.int64)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32) + np.float32(0)  # −0 becomes 0
    values[np.isnan(values)] = np.nan
    return _sum_words(values.view(np.uint32), columns, starts)
