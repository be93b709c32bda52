"""Running a frozen network on many rows: in float64, and a batch at a time."""

import copy
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pbgnet.nn.base import Network
from pbgnet.nn.building import Module
from pbgnet.nn.layers import weights_drawn_by_row
from pbgnet.sample.rows import slices

_NUMBERS_AT_ONCE = 1 << 21  # 16 MB for each working array in float64
_MOST_ROWS_AT_ONCE = 8192  # larger batches are no faster
_FEWEST_ROWS_AT_ONCE = 64  # in smaller ones, the cost of each call outweighs the work


def float64_device(device: torch.device | str) -> str:
    return "cpu" if torch.device(device).type == "mps" else str(torch.device(device))


def frozen(module: Module, device: torch.device | str) -> Module:
    """A float64 copy in eval mode."""
    return copy.deepcopy(module).to(float64_device(device)).double().eval().requires_grad_(False)


def batch_slices(rows: int, breadth: int) -> list[slice]:
    """Slices that cover the rows, small enough for `breadth` working numbers a row."""
    return slices(rows, min(_MOST_ROWS_AT_ONCE, max(_FEWEST_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // max(breadth, 1))))


def working_breadth(network: Network) -> int:
    """About how many working numbers a row takes."""
    return 2 * (weights_drawn_by_row(network.stack) + sum(len(layer.weight.mean) for layer in network.stack))


def torch_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For an encoder that feeds torch, with whose threads NumPy's own would fight for the cores at every step."""
    return (torch.from_numpy(a) @ torch.tensor(b)).numpy()


def to_tensor(block: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    if not sparse.issparse(block):
        return torch.from_numpy(block).to(device, dtype)
    cells = block.tocoo()
    where, values = torch.from_numpy(np.stack([cells.row, cells.col])), torch.from_numpy(cells.data)
    return torch.sparse_coo_tensor(where, values, cells.shape, check_invariants=False).to(device, dtype).coalesce()
