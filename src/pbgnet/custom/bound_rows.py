"""The bound rows behind a DataLoader."""

import hashlib
from collections.abc import Iterator, Sized
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from pbgnet import notices, progress
from pbgnet.claims.risks import group_shares
from pbgnet.custom.calls import Inputs, Take, leaves, split_batch
from pbgnet.custom.outputs import class_indices
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.kernels.noise import row_digests
from pbgnet.sample.groups import read_groups
from pbgnet.sample.keys import derive_key, words

# Padding depends on the batch, so the fingerprint has a batch size of its own. Saved fingerprints depend on it.
_FINGERPRINT_BATCH = 64
# With fewer distinct rows than this share, the rest look like copies.
_DISTINCT_SHARE = 0.9


class Survey(NamedTuple):
    """Each row's class, and a digest of the rows, their labels and their groups."""

    labels: np.ndarray
    fingerprint: str


class BoundRows:
    """The loader's rows by position, so that none is dropped, repeated or weighted.

    Attributes:
        groups: Each row's group, from 0, or None where the rows are the independent draws.
    """

    def __init__(self, loader: data.DataLoader, groups: Any = None) -> None:
        if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
            raise InputError("certify needs a DataLoader over a data set that has a length and can be indexed.")
        self.dataset: Any = loader.dataset
        self.n, self.collate = len(cast(Sized, loader.dataset)), loader.collate_fn
        self.batch_size: int = getattr(loader.batch_sampler, "batch_size", 1)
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
        first = np.arange(min(self.n, _FINGERPRINT_BATCH))
        if _as_bytes(self.take(first)) != _as_bytes(self.take(first)):
            raise VoidCertificateError(
                "The data set gives other values each time that a row is read. Certify without random augmentation."
            )
        ids = groups.tolist() if isinstance(groups, Tensor) else groups
        self.groups = None if ids is None else read_groups(ids, np.empty((self.n, 0)))[0]

    @property
    def units(self) -> int:
        """How many independent draws there are."""
        return self.n if self.groups is None else int(self.groups.max()) + 1

    @property
    def shares(self) -> np.ndarray:
        """Each row's weight: one, or its share of its group."""
        return np.ones(self.n) if self.groups is None else group_shares(self.groups)

    def take(self, positions: np.ndarray) -> tuple[Inputs, Tensor]:
        if type(self.dataset) is data.TensorDataset and self.collate is data.default_collate:
            return split_batch(self.dataset[torch.from_numpy(positions)])
        return split_batch(self.collate([self.dataset[int(k)] for k in positions]))

    def inputs(self, positions: np.ndarray) -> Inputs:
        return self.take(positions)[0]

    def cached(self) -> Take:
        """`inputs` for one batch that is asked for again and again."""
        read = cache(lambda *positions: self.inputs(np.array(positions)))
        return lambda positions: read(*positions.tolist())

    def in_order(self, size: int) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, self.n)) for start in range(0, self.n, size))

    def survey(self, outputs: int) -> Survey:
        """Read every row once, for a model with so many scores. It warns of many duplicates."""
        labels, each_row, whole = [], [], hashlib.sha256()
        with progress.task("Reading the rows", self.n) as advance:
            for positions in self.in_order(_FINGERPRINT_BATCH):
                inputs, classes = self.take(positions)
                labels.append(class_indices(classes, len(positions), outputs).cpu().numpy())
                each_row.append(input_digests(inputs, positions))
                whole.update(_as_bytes([inputs, labels[-1]]))
                advance(len(positions))
        rows = np.concatenate(each_row)
        if self.groups is not None:
            whole.update(_as_bytes(self.groups))
            rows = rows[np.unique(self.groups, return_index=True)[1]]
        if (distinct := len(np.unique(rows))) < _DISTINCT_SHARE * len(rows):
            notices.warn(
                f"Only {distinct:,} of the {len(rows):,} {'rows' if self.groups is None else 'groups'} differ. Copied "
                "or oversampled rows are not independent and the certificate does not hold: certify on the original "
                "rows."
            )
        return Survey(np.concatenate(labels), whole.hexdigest())


def input_digests(inputs: Inputs, positions: np.ndarray) -> np.ndarray:
    """64 bits for each row, from its values alone; or from its position, if no input has the rows first."""
    parts, rows = [], len(positions)
    for value in inputs.values() if isinstance(inputs, dict) else inputs:
        if isinstance(value, Tensor) and value.shape[:1] == (rows,):
            parts.append(row_digests(value.detach().cpu().to_dense().float().reshape(rows, -1).numpy()))
        elif type(value) in (list, tuple) and len(value) == rows:
            parts.append(np.array([derive_key(0, _as_bytes(row).hex()) for row in value], np.uint64))
    return sum(words(part, k) for k, part in enumerate(parts)) if parts else words(0, positions)  # type: ignore[return-value]


def _as_bytes(batch: Any) -> bytes:
    digest = hashlib.sha256()
    for leaf in leaves(batch):
        if isinstance(leaf, np.ndarray | np.generic):
            leaf = leaf.tolist() if leaf.dtype.kind not in "biuf" else torch.tensor(leaf)
        if isinstance(leaf, Tensor):
            values = leaf.detach().cpu().to_dense().flatten().clone(memory_format=torch.contiguous_format)
            digest.update(f"{leaf.dtype}{list(leaf.shape)}".encode() + values.view(torch.uint8).numpy().tobytes())
        elif isinstance(leaf, str | bytes | int | float | list | None):
            digest.update(ascii(leaf).encode())
        else:
            raise InputError(
                f"A batch holds a {type(leaf).__name__}, which has no fingerprint. Let the collate_fn give tensors, "
                "numbers or text, alone or in lists and dicts."
            )
    return digest.digest()


def _origins(dataset: Any) -> list[tuple[int, int]]:
    """Which row of which underlying data set each row is."""
    if isinstance(dataset, data.Subset):
        below = _origins(dataset.dataset)
        return [below[int(index)] for index in dataset.indices]
    if isinstance(dataset, data.ConcatDataset):
        return [origin for part in dataset.datasets for origin in _origins(part)]
    return [(id(dataset), index) for index in range(len(dataset))]
