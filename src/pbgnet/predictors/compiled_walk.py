"""The walk of many rows through a forest, compiled."""

import numpy as np
from numba.extending import register_jitable

from pbgnet.compiling import compiled
from pbgnet.predictors.forests import Splits, step
from pbgnet.predictors.operations import Array

register_jitable(step)

_ROWS_AT_ONCE = 1024


@compiled
def add_leaves(splits: Splits, roots: Array, feature: Array, value: Array, x: Array, sums: Array) -> None:
    """Many rows go down a tree side by side, so that the processor need not wait for one row's next node."""
    nodes, moving = np.empty(_ROWS_AT_ONCE, np.uint32), np.empty(_ROWS_AT_ONCE, np.uint32)
    width = np.uint32(x.shape[1])
    for first in range(0, len(x), _ROWS_AT_ONCE):
        cells, own = x[first : first + _ROWS_AT_ONCE].ravel(), sums[first : first + _ROWS_AT_ONCE]
        for root in roots:
            for row in range(len(own)):
                nodes[row], moving[row] = root, row
            count = np.uint64(len(own))
            while count:
                left = np.uint64(0)
                for k in range(count):
                    at = moving[np.uint64(k)]
                    nodes[at] = node = step(splits, cells, at * width, nodes[at])
                    moving[left] = at
                    left += np.uint64(feature[node] >= 0)
                count = left
            for row in range(len(own)):
                own[row, np.uint32(~feature[nodes[row]])] += value[nodes[row]]
