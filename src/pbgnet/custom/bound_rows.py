"""The bound rows behind a DataLoader."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sized
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from pbgnet.custom.runner import input_digests
from pbgnet.errors import DataWarning, InputError, VoidCertificateError


class BoundRows:
    """The loader's rows by position, so that none is dropped, repeated or weighted."""

    def __init__(self, loader: data.DataLoader) -> None:
        if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
            raise InputError("certify needs a DataLoader over a data set that has a length and can be indexed.")
        self.dataset: Any = loader.dataset
        self.n, self.collate = len(cast(Sized, loader.dataset)), loader.collate_fn
        sampler = getattr(loader.batch_sampler, "sampler", None)
        whole = type(sampler) is data.SequentialSampler or (
            type(sampler) is data.RandomSampler and not sampler.replacement
        )
        if not whole or len(sampler or ()) != self.n or self.n == 0:
            raise VoidCertificateError(
                f"The loader's sampler ({type(sampler).__name__}) does not give each row exactly once in batches. "
                "Use DataLoader(Subset(dataset, bound_rows), batch_size=…) with no sampler."
            )
        origins = _origins(self.dataset)
        if len(set(origins)) < len(origins):
            raise VoidCertificateError(
                "The data set repeats rows, through a Subset or a ConcatDataset, so they are not independent. "
                "Certify on each row once."
            )
        first = np.arange(min(self.n, 16))
        if not np.array_equal(input_digests(self.inputs(first)), input_digests(self.inputs(first))):
            raise VoidCertificateError(
                "The data set gives other values each time that a row is read. Certify without random augmentation."
            )

    def take(self, positions: np.ndarray) -> tuple[list[Tensor], Tensor]:
        if type(self.dataset) is data.TensorDataset and self.collate is data.default_collate:
            batch = self.dataset[torch.from_numpy(positions)]
        else:
            batch = self.collate([self.dataset[int(k)] for k in positions])
        if isinstance(batch, Tensor | Mapping) or len(batch) < 2 or not all(isinstance(x, Tensor) for x in batch):
            raise InputError("Each batch must be tensors: the model's inputs in order, and then the labels.")
        return list(batch[:-1]), batch[-1]

    def in_order(self, size: int) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, self.n)) for start in range(0, self.n, size))

    def inputs(self, positions: np.ndarray) -> list[Tensor]:
        return self.take(positions)[0]

    def survey(self) -> tuple[float, str]:
        """The error of always guessing the commonest class, and a digest of the rows. It warns of many duplicates."""
        labels: Counter[int] = Counter()
        digests: set[int] = set()
        whole = hashlib.sha256()
        for inputs, classes in map(self.take, self.in_order(512)):
            labels.update(classes.reshape(-1).tolist())
            each_row = input_digests(inputs)
            digests.update(each_row.tolist())
            whole.update(each_row.tobytes() + classes.cpu().double().numpy().tobytes())
        if len(digests) < 0.9 * self.n:
            warnings.warn(
                f"Only {len(digests):,} of the {self.n:,} rows differ. Copied or oversampled rows are not "
                "independent and the certificate does not hold: certify on the original rows.",
                DataWarning,
                stacklevel=3,
            )
        return 1 - max(labels.values()) / self.n, whole.hexdigest()


def _origins(dataset: Any) -> list[tuple[int, int]]:
    """Which row of which underlying data set each row is."""
    if isinstance(dataset, data.Subset):
        below = _origins(dataset.dataset)
        return [below[int(index)] for index in dataset.indices]
    if isinstance(dataset, data.ConcatDataset):
        return [origin for part in dataset.datasets for origin in _origins(part)]
    return [(id(dataset), index) for index in range(len(dataset))]
