"""Keys for all that is random, and the words of their streams (SplitMix64; Steele, Lea and Flood 2014).

They do not depend on batching, device or library version, so a checker can replay them.
docs/model-file.md specifies every use.
"""

import hashlib
from typing import Any

import numpy as np


def derive_key(seed: int, purpose: str) -> int:
    """An independent key for each use of one seed."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8], "little")


def word(key: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The word at a position of a key's stream. The kernels compile this same function for single numbers."""
    z = key + (position + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def words(keys: int | np.ndarray, positions: int | np.ndarray) -> np.ndarray:
    """The word at each position of each key's stream, broadcast in one dimension."""
    return word(np.array(keys, np.uint64, ndmin=1), np.array(positions, np.uint64, ndmin=1))


def row_digests(block: Any) -> np.ndarray:
    """64 bits for each row, from its values in float32, whether the block is dense or CSR."""
    if isinstance(block, np.ndarray):
        return _cell_words(block.reshape(len(block), -1), np.arange(block[0].size)).sum(1)
    block = block.copy()
    block.sum_duplicates()
    sums = np.cumsum(np.append(np.uint64(0), _cell_words(block.data, block.indices)))
    return np.diff(sums[block.indptr])


def _cell_words(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = values.astype(np.float32) + np.float32(0)  # −0 becomes 0
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint32).astype(np.uint64)
    return word(words(0, columns), bits) * (bits != 0)
