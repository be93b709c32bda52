"""The halves of a sample as training reads them: encoded, in torch, a batch at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pbgnet.predictors.encoding import Encoder
from pbgnet.tables.keys import derive_key
from pbgnet.tables.rows import is_memory_mapped, row_slices, slices
from pbgnet.tables.sample import BoundSample, Half, PriorSample
from pbgnet.training.loop import Batches, Schedule

H = TypeVar("H", bound=Half, covariant=True)

_MOST_CACHED_BYTES = 256 << 20  # of features, for one encoder
_ROWS_ENCODED_AT_ONCE = 4096  # an encoder's working arrays can be far wider than its cells
_NUMBERS_AT_ONCE = 1 << 21  # 16 MB for each working array in float64
_MOST_ROWS_AT_ONCE = 8192  # larger batches are no faster
_FEWEST_ROWS_AT_ONCE = 64  # in smaller ones, the cost of each call outweighs the work


def batch_slices(rows: int, breadth: int) -> list[slice]:
    """Slices that cover the rows, small enough for `breadth` working numbers a row."""
    return slices(rows, min(_MOST_ROWS_AT_ONCE, max(_FEWEST_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // max(breadth, 1))))


def torch_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For an encoder that feeds torch, with whose threads NumPy's own would fight for the cores at every step."""
    return (torch.from_numpy(a) @ torch.tensor(b)).numpy()


def to_tensor(block: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    if not sparse.issparse(block):
        return torch.from_numpy(block).to(device, dtype)
    cells = block.tocoo()
    where, values = torch.from_numpy(np.stack([cells.row, cells.col])), torch.from_numpy(cells.data)
    return torch.sparse_coo_tensor(where, values, cells.shape, check_invariants=False).to(device, dtype).coalesce()


@dataclass(frozen=True)
class Rows(Generic[H]):
    """`half` holds cells that each batch takes through the `encoder`, or, without one, float32 features."""

    half: H
    encoder: Encoder | None = None
    device: str = "cpu"

    def __len__(self) -> int:
        return len(self.half)

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return replace(self, half=self.half[part])

    @property
    def labels(self) -> np.ndarray:
        return self.half.labels

    @property
    def width(self) -> int:
        """The number of features."""
        cells = math.prod(self.half.take(slice(0)).shape[1:])
        return cells if self.encoder is None else self.encoder.width(cells)

    def features(self, which: np.ndarray | slice) -> Any:
        rows = self.half.take(which)
        return rows if self.encoder is None else self.encoder.transform(rows, matmul=torch_matmul)

    def cached(self) -> Self:
        """The same rows, encoded once and for all."""
        features = np.empty((len(self), self.width), np.float32)
        for part in row_slices(features, _ROWS_ENCODED_AT_ONCE):
            features[part] = self.features(part)
        return replace(self, half=self.half.with_rows(features), encoder=None)

    def take(self, which: np.ndarray | slice, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        x = to_tensor(self.features(which), dtype, self.device)
        return x, torch.from_numpy(self.labels[which]).to(self.device)

    def in_order(self, breadth: int = 0) -> list[slice]:
        """Slices that cover the rows, small enough for `breadth` working numbers a row."""
        return batch_slices(len(self), max(self.width, breadth))

    def minibatches(self, schedule: Schedule, seed: int) -> Batches:
        """Shuffled batches, without end."""
        size, rng = schedule.batch_size, np.random.default_rng(derive_key(seed, "batches"))
        whole = self.take(slice(None)) if size >= len(self) else None
        while True:
            if whole is not None:
                yield whole
                continue
            for which in np.array_split(rng.permutation(len(self)), -(-len(self) // size)):
                yield self.take(which)


PriorRows = Rows[PriorSample]
BoundRows = Rows[BoundSample]


def worth_caching(cells: Any, encoder: Encoder) -> bool:
    """Whether the features of all these cells should be kept in memory."""
    size = 4 * cells.shape[0] * encoder.width(math.prod(cells.shape[1:]))
    return size <= _MOST_CACHED_BYTES and not encoder.keeps_sparse(cells) and not is_memory_mapped(cells)
