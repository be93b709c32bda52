"""The training rows in folds. A model has one copy for each fold, which leaves that fold out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.ensemble import Member
from pbgnet.tables.rows import flat, slices
from pbgnet.tables.sample import PriorSample
from pbgnet.training.rows import torch_matmul

_ROWS_ENCODED_AT_ONCE = 2048


def class_scores(scores: np.ndarray) -> np.ndarray:
    """A score for each class. A single one is the second class's lead over the first."""
    return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores


class FittedMember(NamedTuple):
    """A member, and each row's scores from the copy that did not see it."""

    member: Member
    held_out: np.ndarray


@dataclass(frozen=True)
class FoldedRows:
    """What one member learns from. The i-th row or group is in fold i mod `folds`, or with times a fold is a period."""

    prior: PriorSample
    encoder: Encoder
    folds: int
    seed: int
    quick: bool = False

    @property
    def labels(self) -> np.ndarray:
        return self.prior.labels

    @property
    def classes(self) -> int:
        return len(self.prior.classes)

    @property
    def outputs(self) -> int:
        return 1 if self.classes in (0, 2) else self.classes

    @property
    def inputs(self) -> int:
        return self.encoder.width(flat(self.prior.take(slice(1))).shape[1])

    def _blocks(self) -> Iterator[tuple[slice, Any]]:
        for part in slices(len(self.prior), _ROWS_ENCODED_AT_ONCE):
            yield part, self.encoder.transform(self.prior.take(part), matmul=torch_matmul)

    def features(self) -> np.ndarray:
        features = np.empty((len(self.prior), self.inputs), np.float32)
        for part, block in self._blocks():
            features[part] = block
        return features

    def sparse_features(self) -> Any:
        return sparse.vstack([sparse.csr_array(block) for _, block in self._blocks()], format="csr")

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to train on and the rows to hold out. A single row has to be both."""
        return self.prior.folds(self.folds)
