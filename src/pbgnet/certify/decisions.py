"""From a predictor's outputs to its predictions, at any threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pbgnet.claims.questions import Target
from pbgnet.claims.risks import Label


def sum_error(terms: int) -> float:
    """Far above what two orders of a float64 sum can differ by, as a fraction of the terms' absolute sum."""
    return 8 * (terms + 8) * float(np.finfo(np.float64).eps)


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
    def certain(cls, classes: np.ndarray) -> "Predictions":
        """Of a predictor that gives nothing but its classes."""
        return cls(classes, np.zeros(len(classes), bool), np.empty((len(classes), 0)))

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        fields: Any = (None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))
        return cls(*fields)

    @property
    def probabilities(self) -> np.ndarray:
        scores = self.scores if self.unshifted is None else self.unshifted
        return scores / scores.sum(1, keepdims=True)


class Outputs(NamedTuple):
    """(rows, classes), and how far another runtime's can be from them if that was asked for."""

    values: np.ndarray
    doubt: np.ndarray | None

    @classmethod
    def of(cls, values: np.ndarray, doubt: np.ndarray | None) -> "Outputs":
        """Of two classes, the first scores zero, and wins a tie."""
        if values.shape[1] > 1:
            return cls(values, doubt)
        return cls(np.pad(values, [(0, 0), (1, 0)]), None if doubt is None else np.pad(doubt, [(0, 0), (1, 0)]))


@dataclass(frozen=True)
class Threshold:
    """The `lead` over every other class, in log-odds, that the class `label` needs in order to be predicted.

    Without a label, it is the lead that the best class needs for the row to be answered.
    """

    lead: float
    label: int | None = None

    @classmethod
    def of(cls, target: Target, index: int, labels: Sequence[Label]) -> "Threshold":
        """Number `index` on the target's list."""
        label = None if target.label is None else list(labels).index(target.label)
        return cls(float(target.thresholds[index]), label)

    def offsets(self, classes: int, log_odds_scale: float) -> np.ndarray:
        """What is taken from each class's output."""
        return np.where(np.arange(classes) == self.label, self.lead / log_odds_scale, 0.0)


@np.errstate(all="ignore")
def decide(outputs: Outputs, log_odds_scale: float, threshold: Threshold | None, *, scored: bool = True) -> Predictions:
    """Unless it is `scored`, the scores are left as the outputs."""

    def scores(values: np.ndarray) -> np.ndarray:
        return _softmax(values, log_odds_scale) if scored else values

    values, doubt = outputs
    if threshold is None:
        return Predictions(*_best(values, doubt), scores(values))
    if threshold.label is not None:
        shifted = values - threshold.offsets(values.shape[1], log_odds_scale)
        doubt = None if doubt is None else doubt + sum_error(0) * np.abs(shifted)
        return Predictions(*_best(shifted, doubt), scores(shifted), unshifted=scores(values))
    second, first = np.partition(values, -2, axis=1)[:, -2:].T
    excess, close = first - second - threshold.lead / log_odds_scale, np.zeros(len(values), bool)
    if doubt is not None:
        close = ~(np.abs(excess) > 2 * doubt.max(1) + sum_error(0) * (np.abs(first) + np.abs(second)))
    return Predictions(*_best(values, doubt), scores(values), abstains=~(excess > 0), may_abstain=close)


def _best(values: np.ndarray, doubt: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first largest output, and whether rounding could make it another."""
    best = values.argmax(1)[:, None]
    if doubt is None:
        return best[:, 0], np.zeros(len(values), bool)
    least, rivals = np.take_along_axis(values - doubt, best, 1)[:, 0], values + doubt
    np.put_along_axis(rivals, best, -math.inf, 1)
    return best[:, 0], ~(least > rivals.max(1))  # written so that NaN is unsure


def _softmax(values: np.ndarray, scale: float) -> np.ndarray:
    odds = np.exp((values - values.max(1, keepdims=True)) * scale)
    return odds / odds.sum(1, keepdims=True)
