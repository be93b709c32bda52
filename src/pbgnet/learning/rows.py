"""One half of a sample as training reads it: encoded, in torch, a batch at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from pbgnet.features.encoding import Encoder
from pbgnet.nn.evaluation import batch_slices, to_tensor, torch_matmul
from pbgnet.sample.rows import is_memory_mapped, row_slices
from pbgnet.sample.sample import BoundSample, Half, PriorSample

H = TypeVar("H", bound=Half, covariant=True)

_MOST_CACHED_BYTES = 256 << 20  # of features, for one encoder
_ROWS_ENCODED_AT_ONCE = 4096  # an encoder's working arrays can be far wider than its cells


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

    def minibatches(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled batches, without end."""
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
