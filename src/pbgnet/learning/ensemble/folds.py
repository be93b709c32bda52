"""The prior rows as the members of an ensemble train on them: each fold's copy leaves that fold out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pbgnet.features.encoding import Encoder
from pbgnet.model.ensemble import Member
from pbgnet.nn.evaluation import torch_matmul
from pbgnet.sample.rows import flat, slices
from pbgnet.sample.sample import PriorSample

_ROWS_ENCODED_AT_ONCE = 2048


class Trained(NamedTuple):
    """A member, and each row's scores from the copy that did not see it."""

    member: Member
    held_out: np.ndarray


@dataclass(frozen=True)
class Lesson:
    """What one member learns from. The rows are in random order, so row i is in fold i mod `folds`."""

    prior: PriorSample
    encoder: Encoder
    folds: int
    seed: int

    @property
    def labels(self) -> np.ndarray:
        return self.prior.labels

    @property
    def classes(self) -> int:
        return len(self.prior.classes)

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    @property
    def inputs(self) -> int:
        return self.encoder.width(flat(self.prior.take(slice(1))).shape[1])

    def features(self) -> Any:
        parts = slices(len(self.prior), _ROWS_ENCODED_AT_ONCE)
        blocks = (self.encoder.transform(self.prior.take(part), matmul=torch_matmul) for part in parts)
        if self.encoder.keeps_sparse(flat(self.prior.take(slice(1)))):
            return sparse.csr_array(sparse.vstack(list(blocks), format="csr"))
        features = np.empty((len(self.prior), self.inputs), np.float32)
        for part, block in zip(parts, blocks, strict=True):
            features[part] = block
        return features

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to train on and the rows to hold out. A single row has to be both."""
        rows, folds = np.arange(len(self.prior)), max(1, min(self.folds, len(self.prior)))
        return [(rows[rows % folds != k] if folds > 1 else rows, rows[k::folds]) for k in range(folds)]
