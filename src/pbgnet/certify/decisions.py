"""From a predictor's outputs to its predictions, at any threshold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pbgnet.claims.metrics import Label
from pbgnet.claims.rule import Coverage, DecisionRule, Requirement

R = TypeVar("R", "Predictions", "Outputs")


def sum_error(terms: int) -> float:
    """Far above what two orders of a float64 sum can differ by, as a fraction of the terms' absolute sum."""
    return 8 * (terms + 8) * float(np.finfo(np.float64).eps)


class Predictions(NamedTuple):
    """For each row: its class's index or its number, whether rounding could change that, and each class's score.

    Attributes:
        unshifted: The scores without a class's threshold, if there is one.
        abstains: Which rows get no answer, if the predictor abstains.
        may_abstain: For which rows rounding could change that.
        sets: With a coverage, which classes each row's set holds, or the two ends of its interval.
    """

    predicted: np.ndarray
    unsure: np.ndarray
    scores: np.ndarray
    unshifted: np.ndarray | None = None
    abstains: np.ndarray | None = None
    may_abstain: np.ndarray | None = None
    sets: np.ndarray | None = None

    @classmethod
    def certain(cls, predicted: np.ndarray) -> "Predictions":
        """Of a predictor that gives no scores."""
        return cls(predicted, np.zeros(len(predicted), bool), np.empty((len(predicted), 0)))

    @property
    def probabilities(self) -> np.ndarray:
        scores = self.scores if self.unshifted is None else self.unshifted
        return scores / scores.sum(1, keepdims=True)


class Outputs(NamedTuple):
    """(rows, classes), and how far another runtime's can be from them if that was asked for.

    For a number, the three columns are the prediction, and its spread below and above. A model with a rule of its
    own has `said` a class for each row, of which some may be `unsure`. Only a class's threshold overrules that.
    """

    values: np.ndarray
    rounding_error: np.ndarray | None
    said: np.ndarray | None = None
    unsure: np.ndarray | None = None

    @classmethod
    def of_classes(cls, said: np.ndarray, unsure: np.ndarray | None = None) -> "Outputs":
        """Of a predictor that is known by its predictions alone."""
        return cls(np.empty((len(said), 0)), None, said, unsure)

    def take(self, rows: np.ndarray) -> "Outputs":
        arrays: Any = (None if each is None else each[rows] for each in self)
        return Outputs(*arrays)

    @classmethod
    def of(cls, values: np.ndarray, rounding_error: np.ndarray | None) -> "Outputs":
        """Of two classes, the first scores zero, and wins a tie."""
        if values.shape[1] > 1:
            return cls(values, rounding_error)
        return cls(
            np.pad(values, [(0, 0), (1, 0)]),
            None if rounding_error is None else np.pad(rounding_error, [(0, 0), (1, 0)]),
        )


def joined(parts: Sequence[R]) -> R:
    """Predictions or outputs of consecutive batches, as one."""
    fields: Any = (None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True))
    return type(parts[0])(*fields)


@dataclass(frozen=True)
class Threshold:
    """The `lead` over every other class, in log-odds, that the class `label` needs in order to be predicted.

    Without a label, it is the lead that the best class needs for the row to be answered.
    """

    lead: float
    label: int | None = None

    @classmethod
    def of(cls, wanted: Requirement, index: int, labels: Sequence[Label]) -> "Threshold":
        """Number `index` on the requirement's list."""
        label = None if wanted.label is None else list(labels).index(wanted.label)
        return cls(float(wanted.thresholds[index]), label)

    def offsets(self, classes: int, log_odds_scale: float) -> np.ndarray:
        """What is taken from each class's output."""
        return np.where(np.arange(classes) == self.label, self.lead / log_odds_scale, 0.0)


def threshold_of(rule: DecisionRule, labels: Sequence[Label]) -> Threshold | None:
    search = rule.threshold_search
    return Threshold.of(search.requirement, search.last, labels) if search else None


def decide(rule: DecisionRule, outputs: Outputs, labels: Sequence[Label]) -> Predictions:
    """Without `labels`, it predicts numbers."""
    if not labels:
        ends = intervals(outputs, rule.coverage) if rule.coverage else None
        return Predictions.certain(outputs.values[:, 0])._replace(sets=ends)
    found = classify(outputs, rule.log_odds_scale, threshold_of(rule, labels))
    return found._replace(
        sets=surprises(outputs, rule.log_odds_scale) <= rule.coverage.cutoffs if rule.coverage else None
    )


@np.errstate(all="ignore")
def classify(
    outputs: Outputs, log_odds_scale: float, threshold: Threshold | None, *, scored: bool = True
) -> Predictions:
    """Unless it is `scored`, the scores are left as the outputs."""

    def scores(values: np.ndarray) -> np.ndarray:
        return probabilities_of(values, log_odds_scale) if scored and values.size else values

    values, rounding_error, said, unsure = outputs
    if threshold is not None and threshold.label is not None:
        shifted = values - threshold.offsets(values.shape[1], log_odds_scale)
        rounding_error = None if rounding_error is None else rounding_error + sum_error(0) * np.abs(shifted)
        return Predictions(*_best(shifted, rounding_error), scores(shifted), unshifted=scores(values))
    own = (
        _best(values, rounding_error)
        if said is None
        else (said, np.zeros(len(said), bool) if unsure is None else unsure)
    )
    if threshold is None:
        return Predictions(*own, scores(values))
    second, first = np.partition(values, -2, axis=1)[:, -2:].T
    excess, close = first - second - threshold.lead / log_odds_scale, np.zeros(len(values), bool)
    if rounding_error is not None:
        close = ~(np.abs(excess) > 2 * rounding_error.max(1) + sum_error(0) * (np.abs(first) + np.abs(second)))
    return Predictions(*own, scores(values), abstains=~(excess > 0), may_abstain=close)


@np.errstate(all="ignore")
def surprises(outputs: Outputs, log_odds_scale: float) -> np.ndarray:
    """Each class's −ln(probability)."""
    logs = (outputs.values - outputs.values.max(1, keepdims=True)) * log_odds_scale
    return np.log(np.exp(logs).sum(1, keepdims=True)) - logs


def intervals(outputs: Outputs, coverage: Coverage) -> np.ndarray:
    """(rows, 2). Whole ends are rounded inwards, but keep what is `always_held`."""
    predicted = outputs.values[:, :1]
    ends = predicted + coverage.cutoffs[0] * outputs.values[:, 1:] * (-1, 1)
    if not coverage.whole:
        return ends
    least, most = always_held(predicted, coverage)
    return np.hstack([np.minimum(np.ceil(ends[:, :1]), least), np.maximum(np.floor(ends[:, 1:]), most)])


def always_held(predicted: np.ndarray, coverage: Coverage) -> tuple[np.ndarray, np.ndarray]:
    """The ends of an interval of whole numbers at a cutoff of zero."""
    nearest = predicted.round()
    if not coverage.holds_prediction:
        return nearest, nearest
    return np.minimum(predicted, nearest), np.maximum(predicted, nearest)


def _best(values: np.ndarray, rounding_error: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first largest output, and whether rounding could make it another."""
    if values.shape[1] == 2:  # NumPy is slow along so short an axis
        lead = values[:, 1] - values[:, 0]
        return (lead > 0) * 1, np.zeros(len(values), bool) if rounding_error is None else ~(
            np.abs(lead) > rounding_error.sum(1)
        )
    best = values.argmax(1)[:, None]
    if rounding_error is None:
        return best[:, 0], np.zeros(len(values), bool)
    least, rivals = np.take_along_axis(values - rounding_error, best, 1)[:, 0], values + rounding_error
    np.put_along_axis(rivals, best, -math.inf, 1)
    return best[:, 0], ~(least > rivals.max(1))  # written so that NaN is unsure


def probabilities_of(values: np.ndarray, scale: float) -> np.ndarray:
    odds = np.exp((values - values.max(1, keepdims=True)) * scale)
    return odds / odds.sum(1, keepdims=True)
