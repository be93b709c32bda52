"""What a claim can be about. A new metric is one small class here, its twin in `verify/metrics.py`, and a test."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from decimal import ROUND_CEILING
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from pbgnet.claims.wording import complement, number, percent

M = TypeVar("M", bound="Metric")

Label = bool | int | float | str
Prevalence = tuple[tuple[Label, float], ...]
"""Each class, in order, with its share of the rows."""
Subgroup = tuple[str, str | None]
"""A column, and one of its values. None stands for all the values that have no subgroup of their own."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What a deterministic predictor did on some rows. Each array has one entry for each row.

    Attributes:
        true: The index of a class, a number, or the digest of an open answer. `predicted` is likewise.
        unsure: The rows that another runtime's rounding could turn from right to wrong, or to any other class.
        tolerance: For numbers, how far off a prediction may be and still count as right.
        abstains: The rows that get no answer. For those that `may_abstain`, rounding could change that.
        covered: The rows whose set or interval holds the truth, and those where it `surely_covered` it.
        scores: (rows, classes) in log-odds, if a metric `reads_scores`. Rounding could move them by `score_error`.
        grades: Where rows have grades and no truth, each one's loss between 0 and 1.
    """

    true: np.ndarray
    predicted: np.ndarray
    unsure: np.ndarray
    tolerance: np.ndarray | None = None
    abstains: Any = None
    may_abstain: Any = None
    covered: Any = None
    surely_covered: Any = None
    scores: Any = None
    score_error: Any = None
    grades: Any = None

    @cached_property
    def probabilities(self) -> np.ndarray:
        odds = np.exp(self.scores - self.scores.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def take(self, rows: np.ndarray) -> "Outcomes":
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})


class Losses(NamedTuple):
    """Each row's loss, which rows count in the mean, and which rows got their worst loss because of rounding."""

    values: np.ndarray
    counted: np.ndarray | bool = True
    near_ties: np.ndarray | bool = False


class Metric:
    """The mean of a loss, over the rows that meet a condition.

    Attributes:
        name: Its key in `METRICS`, in claims and in model files.
        words: What a reader is told that it is. "{label}" stands for the class.
        title: The same, or its complement if it has one, in two or three words for a line of the summary.
        complement: The usual name of one minus it, if that is what people report. It is then printed as "at least".
        by_class: Whether it is about one class, or None if it may be.
        heading: If it has one, it is a column of the table of classes that every deployed predictor gets.
        range: The least and the largest loss.
        binary: Whether each loss is one end of that range, so that the binomial bound applies.
        selects_by_prediction: Whether the predictor decides which rows count. No theorem covers that for a network
            that was drawn from a posterior.
        reads_scores: Whether it needs the classes' scores, and so is the same at every threshold.
        cells: If only some cells of its class's confusion matrix count, those: "TP", "FN", "FP" or "TN".
        rounding: What its bound adds for the rounding of each loss.
    """

    name: str
    words: str
    title: str
    complement: ClassVar[str] = ""
    by_class: ClassVar[bool | None] = False
    heading: ClassVar[str] = ""
    range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    binary: ClassVar[bool] = False
    selects_by_prediction: ClassVar[bool] = False
    reads_scores: ClassVar[bool] = False
    cells: ClassVar[tuple[str, ...]] = ()
    rounding: ClassVar[float] = 1e-9

    def losses(self, rows: Outcomes, c: int | None) -> Losses:
        """`c` is the index of the class in question."""
        raise NotImplementedError

    def of_group(self, mean: Any) -> Any:
        """A group's term, from the mean loss of its rows."""
        return mean

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        """Whether it changes with the classes' shares of the rows."""
        return classes > 1

    def reported(self, loss: float) -> float:
        """The figure that people report, for this mean loss."""
        return complement(loss)

    def spell(self, loss: float) -> str:
        """Rounded up. A rate is a percentage."""
        return percent(loss) if self.binary else number(loss, ROUND_CEILING)

    def scaled(self, loss: Any) -> Any:
        """From its range to [0, 1], where the theorems work."""
        low, high = self.range
        return loss if self.range == (0, 1) else (loss - low) / (high - low)

    def unscaled(self, share: Any) -> Any:
        low, high = self.range
        return low + (high - low) * share


class Risk(Metric):
    """A rate: a metric whose loss is 0 or 1. A row that rounding could turn is a loss wherever it could count.

    >>> rows = Outcomes(np.array([0, 1, 1]), np.array([0, 0, 1]), unsure=np.zeros(3, bool))
    >>> losses = MISS.losses(rows, c=1)
    >>> losses.values[losses.counted].tolist()
    [True, False]
    """

    binary = True

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        raise NotImplementedError

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray | bool:
        return True

    def unsure(self, rows: Outcomes) -> np.ndarray:
        return rows.unsure

    def losses(self, rows: Outcomes, c: int | None) -> Losses:
        unsure, counted = self.unsure(rows), self.among(rows, c)
        return Losses(self.loss(rows, c) | unsure, counted | unsure if self.selects_by_prediction else counted, unsure)


class Error(Risk):
    name, words, title = "error", "error", "Wrong overall"

    def loss(self, rows: Outcomes, c: int | None = None) -> np.ndarray:
        if rows.tolerance is None:
            return rows.predicted != rows.true
        return ~(np.abs(rows.predicted - rows.true) <= rows.tolerance)  # written so that NaN is wrong


class Miss(Risk):
    name, words, title = "miss", "share of class {label!r} that is missed", "Recall for {label!r}"
    complement, heading = "recall (sensitivity) for class {label!r}", "Recall (sensitivity)"
    by_class = True

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted != c

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.true == c

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        return False


class FalseDiscovery(Risk):
    name, words = "false_discovery", "share of the predictions {label!r} that are wrong"
    title, complement, heading = "Precision for {label!r}", "precision (PPV) for class {label!r}", "Precision (PPV)"
    by_class = selects_by_prediction = True
    cells = ("TP", "FP")

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.true != c

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted == c


class FalseAlarm(Risk):
    name, words = "false_alarm", "share of the other rows that get a false alarm of {label!r}"
    title, complement = "Specificity for {label!r}", "specificity for class {label!r}"
    by_class, cells = True, ("FP", "TN")

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted == c

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.true != c

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        return classes > 2


class FalseOmission(Risk):
    name, words = "false_omission", "share of class {label!r} among the rows that are predicted otherwise"
    title, complement = "NPV for {label!r}", "negative predictive value for class {label!r}"
    by_class = selects_by_prediction = True
    cells = ("FN", "TN")

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.true == c

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted != c


class Jaccard(Risk):
    """If this is 1 − J, then F1 is 2J/(1 + J)."""

    name, words = "jaccard", "error on the rows whose truth or prediction is {label!r}"
    title = "Jaccard distance for {label!r}"
    by_class = selects_by_prediction = True
    cells = ("TP", "FN", "FP")

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted != rows.true

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return (rows.predicted == c) | (rows.true == c)

    def reported(self, loss: float) -> float:
        return 1 - loss / (2 - loss)


class GroupF1(Jaccard):
    """Each group has an F1 of its own. Their mean is less than the F1 of their mean Jaccard index."""

    name, words, title = "group_f1", "shortfall of F1 for class {label!r}", "1 − F1 for {label!r}"

    def of_group(self, mean: Any) -> Any:
        return mean / (2 - mean)

    def reported(self, loss: float) -> float:
        return 1 - loss


class BalancedError(Error):
    """The error if all the classes were equally common."""

    name, words, title = "balanced_error", "mean of the classes' miss rates", "Balanced error"

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        return False


class OutsideTop(Risk):
    """A class that ties with the true one ranks above it."""

    reads_scores = True

    def __init__(self, k: int) -> None:
        self.k, self.name, self.title = k, f"outside_top_{k}", f"Not in the top {k}"
        self.words = f"share of the rows whose class is not among the {k} highest scores"

    def losses(self, rows: Outcomes, c: int | None) -> Losses:
        true = rows.true[:, None]
        least = np.take_along_axis(rows.scores - rows.score_error, true, 1)
        outside = np.sum(~(rows.scores + rows.score_error < least), 1) > self.k
        surely = np.sum(rows.scores > np.take_along_axis(rows.scores, true, 1), 1) >= self.k
        return Losses(outside, True, outside & ~surely)


class Brier(Metric):
    """Of two classes, the squared error of one's probability. Of more, the sum over them all, as in scikit-learn."""

    name, words, title = "brier", "Brier score", "Brier score"
    reads_scores, rounding = True, 1e-5

    def losses(self, rows: Outcomes, c: int | None) -> Losses:
        p = rows.probabilities
        squares = np.einsum("ij,ij->i", p, p) - 2 * p[np.arange(len(p)), rows.true] + 1
        return Losses(np.nan_to_num(squares.clip(0, 2), nan=2) * self.range[1] / 2)

    def reported(self, loss: float) -> float:
        return loss


class BrierSum(Brier):
    name, range = "brier_sum", (0.0, 2.0)


class Misordered(Metric):
    """One minus the area under the ROC curve. Its terms are pairs of rows, so it has `ranking` in place of losses."""

    name, words = "misordered", "chance that a row of class {label!r} scores below a row of another class"
    title = "1 − AUC for {label!r}"
    by_class = reads_scores = True
    rounding = 1e-5

    def ranking(self, rows: Outcomes, c: int) -> np.ndarray:
        """The class's log-odds. They are rounded, so that 0.3 ties with 0.1 + 0.2."""
        others = np.logaddexp.reduce(np.delete(rows.scores.T, c, axis=0))
        return np.round((rows.scores[:, c] - others) * 2.0**27)

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        return classes > 2


class Grade(Metric):
    """How far a row's grade is from the best one, as a share of the grades' range."""

    name, words, title = "grade", "mean grade", "Mean grade"

    def losses(self, rows: Outcomes, c: int | None) -> Losses:
        return Losses(rows.grades)


class OfAnswers(Risk):
    """These count an abstention as one. The others are about `predict`, which gives every row a class."""

    def unsure(self, rows: Outcomes) -> np.ndarray:
        return rows.may_abstain | (rows.unsure & ~rows.abstains)


class AnsweredError(OfAnswers):
    name, words, title = "answered_error", "error on the rows that are answered", "Answered wrongly"
    selects_by_prediction = True

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.predicted != rows.true

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return ~rows.abstains


class Abstention(OfAnswers):
    name, words, title = "abstention", "share of the rows that get no answer", "Not answered"

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return rows.abstains


class Uncovered(Risk):
    name, words, title = "uncovered", "share of the rows whose truth is not covered", "Not covered"
    by_class = None

    def loss(self, rows: Outcomes, c: int | None) -> np.ndarray:
        return ~rows.covered

    def among(self, rows: Outcomes, c: int | None) -> np.ndarray | bool:
        return True if c is None else rows.true == c

    def unsure(self, rows: Outcomes) -> np.ndarray:
        return rows.covered & ~rows.surely_covered

    def depends_on_mix(self, label: Label | None, classes: int) -> bool:
        return classes > 1 and label is None


METRICS: dict[str, Metric] = {}


def register(metric: M) -> M:
    METRICS[metric.name] = metric
    return metric


ERROR = register(Error())
MISS = register(Miss())
FALSE_DISCOVERY = register(FalseDiscovery())
FALSE_ALARM = register(FalseAlarm())
ANSWERED_ERROR = register(AnsweredError())
ABSTENTION = register(Abstention())
UNCOVERED = register(Uncovered())
FALSE_OMISSION = register(FalseOmission())
JACCARD = register(Jaccard())
GROUP_F1 = register(GroupF1())
BALANCED_ERROR = register(BalancedError())
BRIER = register(Brier())
BRIER_SUM = register(BrierSum())
MISORDERED = register(Misordered())
GRADE = register(Grade())
OUTSIDE_TOP = {k: register(OutsideTop(k)) for k in range(1, 101)}


def mix_of(labels: Sequence[Label], sizes: Any) -> Prevalence:
    """From each class's number of rows, or its weight."""
    return tuple(zip(labels, (np.asarray(sizes) / np.sum(sizes)).tolist(), strict=True)) if labels else ()


def confusion(true: np.ndarray, predicted: np.ndarray) -> tuple[tuple[int, int, int], ...]:
    """(true class, predicted class, rows), for each pair that occurs."""
    width = int(predicted.max()) + 1
    pairs, rows = np.unique(true * width + predicted, return_counts=True)
    return tuple(zip((pairs // width).tolist(), (pairs % width).tolist(), rows.tolist(), strict=True))
