"""What a claim can be about. To claim another risk, define it here and list it in `RISKS`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

Label = bool | int | float | str
Subgroup = tuple[str, str | None]
"""A column, and one of its values. None stands for all the values that have no subgroup of their own."""
Event = Callable[[Any, Any, Any], Any]
"""From the rows' true classes, their predicted classes and the class in question, all as indices, to a mask."""

ABSTAINS = -1
"""The predicted class of a row that gets no answer."""


class Outcomes(NamedTuple):
    """What a deterministic predictor did on some rows.

    Attributes:
        unsure: The rows that rounding could flip.
        groups: Each row's group, where groups and not rows are the independent draws.
        subgroups: Which rows are in each subgroup.
        copies: Which rows copy an earlier one, if chance does not explain that. The others are *fresh*.
        repeats: How many ungrouped rows each entry stands for, if not one.
    """

    true: np.ndarray
    predicted: np.ndarray
    unsure: np.ndarray
    groups: np.ndarray | None = None
    subgroups: Mapping[Subgroup, np.ndarray] = MappingProxyType({})
    copies: np.ndarray | None = None
    repeats: np.ndarray | None = None


@dataclass(frozen=True)
class Risk:
    """A loss of 0 or 1, averaged over the rows that meet a condition.

    Attributes:
        name: Its key in `RISKS`, in claims and in model files.
        words: What a reader is told that it is. "{label}" stands for the class.
        loss: Which rows are a loss.
        among: Which rows count; by default, all.
        by_class: Whether it is about one class, or None if it may be.
        heading: If it has one, it is a column of the table of classes that every deployed network gets.

    >>> MISS.count(Outcomes(np.array([0, 1, 1]), np.array([0, 0, 1]), np.zeros(3, bool)), classes=2, c=1)
    (1, 2, 0)
    """

    name: str
    words: str
    loss: Event
    among: Event = lambda true, predicted, c: True
    by_class: bool | None = False
    heading: str = ""

    @property
    def conditions_on_prediction(self) -> bool:
        """If so, the predictor chooses its own rows, and no theorem covers a drawn network."""
        predicted = np.array([ABSTAINS, 0, 1])
        return bool(np.ptp(np.broadcast_to(self.among(np.arange(2)[:, None], predicted, 0), (2, 3)) * 1, axis=1).any())

    def count(
        self, outcomes: Outcomes, classes: int, c: int | None = None, within: np.ndarray | bool = True
    ) -> tuple[int | float, int, int]:
        """The losses' sum, the number of rows that count, and how many of those are unsure.

        Only rows `within` a mask count. With groups, the first two are over groups,
        and a group's loss is the mean of its rows that count.
        """
        true, predicted, unsure = outcomes[:3]
        counted = np.broadcast_to(self.among(true, predicted, c), true.shape).copy()
        if unsure.any() and classes:
            # Another runtime could predict any class for an unsure row, so it is a loss wherever it could count.
            could = self.among(true[unsure, None], np.arange(classes), c)
            counted[unsure] = np.broadcast_to(could, (int(unsure.sum()), classes)).any(1)
        counted &= within
        losses, ties = (self.loss(true, predicted, c) | unsure)[counted], int(unsure[counted].sum())
        if outcomes.repeats is not None:
            repeats = outcomes.repeats[counted]
            return int(repeats @ losses), int(repeats.sum()), int(repeats @ unsure[counted])
        if outcomes.groups is None:
            return int(losses.sum()), len(losses), ties
        rows, lost = (np.bincount(outcomes.groups[counted], weights) for weights in (None, losses))
        return math.fsum(lost[rows > 0] / rows[rows > 0]), int(np.count_nonzero(rows)), ties


ERROR = Risk("error", "error", loss=lambda true, predicted, c: predicted != true)
MISS = Risk(
    "miss",
    "share of class {label!r} that is missed",
    loss=lambda true, predicted, c: predicted != c,
    among=lambda true, predicted, c: true == c,
    by_class=True,
    heading="Missed (1 − recall)",
)
FALSE_DISCOVERY = Risk(
    "false_discovery",
    "share of the predictions {label!r} that are wrong",
    loss=lambda true, predicted, c: true != c,
    among=lambda true, predicted, c: predicted == c,
    by_class=True,
    heading="Wrong when predicted (1 − precision)",
)
FALSE_ALARM = Risk(
    "false_alarm",
    "share of the other rows that get a false alarm of {label!r}",
    loss=lambda true, predicted, c: predicted == c,
    among=lambda true, predicted, c: true != c,
    by_class=True,
)
ANSWERED_ERROR = Risk(
    "answered_error",
    "error on the rows that are answered",
    loss=lambda true, predicted, c: predicted != true,
    among=lambda true, predicted, c: predicted != ABSTAINS,
)
ABSTENTION = Risk(
    "abstention", "share of the rows that get no answer", lambda true, predicted, c: predicted == ABSTAINS
)
UNCOVERED = Risk(
    "uncovered",
    "share of the rows whose truth is not covered",
    loss=lambda true, predicted, c: predicted != true,  # a set or an interval that holds the truth has predicted it
    among=lambda true, predicted, c: c is None or true == c,
    by_class=None,
)

RISKS = {risk.name: risk for risk in (ERROR, MISS, FALSE_DISCOVERY, FALSE_ALARM, ANSWERED_ERROR, ABSTENTION, UNCOVERED)}
OF_ANSWERS = (ANSWERED_ERROR.name, ABSTENTION.name)
"""These count an abstention as one. The others are about `predict`, which gives every row a class."""


class Tally(NamedTuple):
    """Of the `n` rows that meet a risk's condition, `errors` have its loss or are `near_ties`.

    Attributes:
        table: How many claims share its δ.
        section: The name of that table.
        thresholds: At how many thresholds it must hold at once, since the bound rows chose among them.
        grouped: Whether `errors` and `n` are over groups.
        fresh: `errors` and `n` without the rows that are copies, if there are any.
    """

    risk: str
    errors: int | float
    n: int
    near_ties: int = 0
    label: Label | None = None
    table: int = 1
    subgroup: Subgroup | None = None
    section: str = ""
    thresholds: int = 1
    grouped: bool = False
    fresh: tuple[int | float, int] | None = None


def confusion(outcomes: Outcomes) -> tuple[tuple[int, int, int], ...]:
    """(true class, predicted class, rows), for each pair that occurs."""
    width = int(outcomes.predicted.max()) + 1
    pairs, rows = np.unique(outcomes.true * width + outcomes.predicted, return_counts=True)
    return tuple(zip((pairs // width).tolist(), (pairs % width).tolist(), rows.tolist(), strict=True))


def hits(outcomes: Outcomes, hit: np.ndarray, surely: np.ndarray) -> Outcomes:
    """For a set, an interval or a tolerance: the rows that it `hit` are right, and unsure unless it `surely` did."""
    return outcomes._replace(predicted=np.where(hit, outcomes.true, ABSTAINS), unsure=hit & ~surely)


def group_shares(groups: np.ndarray) -> np.ndarray:
    """Each row's share of its group."""
    return 1 / np.bincount(groups)[groups]


def baseline_risk(labels: np.ndarray, groups: np.ndarray | None) -> float:
    """The error of always guessing the commonest class."""
    if groups is None:
        return 1 - int(np.bincount(labels).max()) / len(labels)
    return max(0.0, 1 - float(np.bincount(labels, group_shares(groups)).max()) / len(np.unique(groups)))
