"""The walk of many rows through a forest, compiled."""

import numpy as np
from numba.extending import register_jitable

from pbgnet.compiling import compiled
from pbgnet.predictors.forests import Splits, step
from pbgnet.predictors.operations import Array

register_jitable(step)

_ROWS_AT_ONCE = 1024
_STEPS_AT_ONCE = 4  # between two looks at which rows have arrived


@compiled
def add_leaves(splits: Splits, roots: Array, feature: Array, value: Array, x: Array, sums: Array) -> None:
    """Many rows go down a tree side by side, so that the processor need not wait for one row's next node."""
    rows, nodes, leaves = np.empty((3, _ROWS_AT_ONCE), np.uint32)
    width = np.uint32(x.shape[1])
    for first in range(0, len(x), _ROWS_AT_ONCE):
        cells, own = x[first : first + _ROWS_AT_ONCE].ravel(), sums[first : first + _ROWS_AT_ONCE]
        for root in roots:
            for row in range(len(own)):
                rows[row], nodes[row] = row, root
            count = np.int64(len(own))
            while count:
                for _ in range(_STEPS_AT_ONCE):
                    for k in range(count):
                        nodes[k] = step(splits, cells, rows[k] * width, nodes[k])
                moving = np.uint64(0)
                for k in range(count):
                    row, node = rows[k], nodes[k]
                    leaves[row], rows[moving], nodes[moving] = node, row, node
                    moving += np.uint64(feature[node] >= 0)
                count = np.int64(moving)
            for row in range(len(own)):
                own[row, np.uint32(~feature[leaves[row]])] += value[leaves[row]]
