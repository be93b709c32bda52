"""What turns cells into predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pbgnet import progress
from pbgnet.claims.risks import ABSTAINS, Outcomes
from pbgnet.sample.rows import cells_per_row, slices
from pbgnet.sample.sample import BoundSample

_CELLS_AT_ONCE = 1 << 22  # 32 MB in float64


class Predictions(NamedTuple):
    """For each row: its class's index, whether rounding could change that, and a score in [0, 1] for each class.

    Attributes:
        unshifted: The scores without a class's threshold, if there is one.
        abstains: Which rows get no answer, if the predictor abstains.
        may_abstain: For which rows rounding could change that.
    """

    classes: np.ndarray
    unsure: np.ndarray
    scores: np.ndarray
    unshifted: np.ndarray | None = None
    abstains: np.ndarray | None = None
    may_abstain: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        fields: Any = (None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))
        return cls(*fields)

    @property
    def probabilities(self) -> np.ndarray:
        scores = self.scores if self.unshifted is None else self.unshifted
        return scores / scores.sum(1, keepdims=True)

    def answers(self, outcomes: Outcomes) -> Outcomes | None:
        """The same `outcomes` with the abstentions, if there are any."""
        if self.abstains is None or self.may_abstain is None:
            return None
        unsure = self.may_abstain | (outcomes.unsure & ~self.abstains)
        return outcomes._replace(predicted=np.where(self.abstains, ABSTAINS, outcomes.predicted), unsure=unsure)


def batches(bound: BoundSample) -> list[slice]:
    return slices(
        len(bound), max(1, _CELLS_AT_ONCE // max(1, cells_per_row(bound.take(slice(64))), len(bound.classes)))
    )


class Predictor(ABC):
    """An encoder and a network, with a rule for the class. Claims name one by its key in `claims.PREDICTORS`."""

    @abstractmethod
    def classify(self, cells: Any, identities: Any = None) -> Predictions:
        """A rule that draws is keyed by each row's `identities`, which by default are its cells."""

    def predict(self, cells: Any, identities: Any = None) -> Predictions:
        """Like `classify`, where it does not matter which rows are unsure."""
        return self.classify(cells, identities)

    def for_classes(self) -> "Predictor":
        """One that gives the same classes, but may save work on the scores."""
        return self

    @property
    def runs_backbone(self) -> bool:
        """Whether it runs the backbone itself, and so takes the rows before it as its cells."""
        return False

    def outcomes(self, bound: BoundSample, to_cells: Callable[[Any], Any] = lambda cells: cells) -> Outcomes:
        """What it does on the bound rows, which are cells or are made so by `to_cells`."""
        predicted, unsure = np.empty(len(bound), np.int64), np.empty(len(bound), bool)
        with progress.task("Measuring", len(bound)) as advance:
            for part in batches(bound):
                predicted[part], unsure[part], *_ = self.classify(to_cells(bound.take(part)))
                advance(part.stop - part.start)
        return Outcomes(bound.labels, predicted, unsure, bound.groups, copies=bound.copies)
