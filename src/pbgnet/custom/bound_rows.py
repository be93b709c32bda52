"""The bound rows behind a DataLoader."""

import hashlib
from collections.abc import Callable, Sized
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from pbgnet import progress
from pbgnet.claims.design import Design, design_of
from pbgnet.custom.calls import Inputs, Take, leaves, split_batch
from pbgnet.custom.runner import class_indices
from pbgnet.errors import DependentRowsError, InputError, VoidCertificateError
from pbgnet.guards import guard
from pbgnet.tables.keys import derive_key, row_digests, words
from pbgnet.tables.units import Units, read_units

# Padding depends on the batch, so the fingerprint has a batch size of its own. Saved fingerprints depend on it.
_FINGERPRINT_BATCH = 64
# With fewer distinct rows than this share, the rest look like copies.
_DISTINCT_SHARE = 0.9
_GUARDED_CELLS = 256


class Survey(NamedTuple):
    """What one pass over the rows showed.

    Attributes:
        fingerprint: Of the rows, their labels and their groups.
        digests: Of each row's inputs.
        cells: Some cells of each row, for the guards. None unless an input holds numbers of one shape.
    """

    labels: np.ndarray
    fingerprint: str
    digests: np.ndarray
    cells: np.ndarray | None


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
        refuse_augmentation(lambda: self.take(first), "Certify")
        self.groups = read_units(np.empty((self.n, 0)), groups).codes

    @property
    def units(self) -> int:
        """How many independent draws there are."""
        return self.n if self.groups is None else int(self.groups.max()) + 1

    @property
    def shares(self) -> np.ndarray:
        """Each row's weight: one, or its share of its group."""
        return self.design.shares(self.n)

    @property
    def design(self) -> Design:
        return design_of(self.groups)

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

    def in_order(self, size: int) -> list[np.ndarray]:
        return np.split(np.arange(self.n), range(size, self.n, size))

    def survey(self, outputs: int) -> Survey:
        """Read every row once, for a model with so many scores."""
        labels, digests, cells, whole = [], [], [], hashlib.sha256()
        for positions in progress.track(self.in_order(_FINGERPRINT_BATCH), "Reading the rows"):
            inputs, classes = self.take(positions)
            labels.append(class_indices(classes, len(positions), outputs).cpu().numpy())
            digests.append(input_digests(inputs, positions))
            cells.append(_some_cells(inputs, len(positions)))
            whole.update(_as_bytes([inputs, labels[-1]]))
        if self.groups is not None:
            whole.update(_as_bytes(self.groups))
        alike = len({part.shape[1:] for part in cells}) == 1 and cells[0].size > 0
        return Survey(
            np.concatenate(labels), whole.hexdigest(), np.concatenate(digests), np.concatenate(cells) if alike else None
        )

    def refuse_dependent(self, survey: Survey) -> None:
        """The guards of `fit`. Many copies are refused, where `fit` would allow for them."""
        digests, by_chance = survey.digests, False
        if survey.cells is not None:
            classes = np.arange(survey.labels.max() + 1)
            by_chance = not guard(survey.cells, survey.labels, classes, Units(self.groups), None).copied.any()
        if self.groups is not None:
            digests = digests[np.unique(self.groups, return_index=True)[1]]
        if (distinct := len(np.unique(digests))) < _DISTINCT_SHARE * len(digests) and not by_chance:
            raise DependentRowsError(
                f"Only {distinct:,} of the {len(digests):,} {'rows' if self.groups is None else 'groups'} differ. "
                "Copied or oversampled rows are not independent, and the certificate would be false: certify on the "
                "original rows. If identical rows are real, separate cases, pass independent=True."
            )


def refuse_augmentation(read: Callable[[], Any], remedy: str) -> None:
    if _as_bytes(read()) != _as_bytes(read()):
        raise VoidCertificateError(
            f"The data set gives other values each time that a row is read. {remedy} without random augmentation."
        )


def _some_cells(inputs: Inputs, rows: int) -> np.ndarray:
    """Whole numbers are tokens, whose positions are no columns of a table, so they come as one sequence a row."""
    tensors = [leaf for leaf in leaves(inputs) if isinstance(leaf, Tensor) and leaf.shape[:1] == (rows,)]
    cells = np.hstack([np.empty((rows, 0)), *(t.detach().cpu().to_dense().float().reshape(rows, -1) for t in tensors)])
    cells = cells[:, :: max(1, -(-cells.shape[1] // _GUARDED_CELLS))].astype(np.float32)
    return cells if all(each.is_floating_point() for each in tensors) else cells[:, None]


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
