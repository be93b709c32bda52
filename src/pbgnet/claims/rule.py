"""The rule from a predictor's outputs to its predictions: any threshold, any sets or intervals, any tolerance."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.claims.metrics import ABSTENTION, ANSWERED_ERROR, FALSE_ALARM, FALSE_DISCOVERY, MISS, Label
from pbgnet.limits import MAX_CLASSES
from pbgnet.records import Count, Delta, Magnitude, Number, Positive, Probability, Record, require

# Part of the file's format. They are leads in log-odds: dense where most decisions fall, and never zero, where ties do.
_LEADS = np.round(0.6 * np.sinh(np.linspace(-5, 5, 400)), 6)
_LEADS[[0, -1]] = -1e9, 1e9

_THRESHOLDS = {
    MISS.name: _LEADS,
    FALSE_DISCOVERY.name: _LEADS[::-1],
    ANSWERED_ERROR.name: np.append(_LEADS[_LEADS > 0][::-1], -1.0),
}
_TRADE_OFFS = {MISS.name: FALSE_ALARM.name, FALSE_DISCOVERY.name: MISS.name, ANSWERED_ERROR.name: ABSTENTION.name}
# Leads at which a search may start, where no training rows say which is likeliest to pass.
_STARTS = (7.0, 4.5, 3.0, 2.0, 1.0, 0.0, -2.0)
_PARAMETERS = {
    MISS.name: "max_miss_rate",
    FALSE_DISCOVERY.name: "min_precision",
    ANSWERED_ERROR.name: "max_answered_error",
}


@dataclass(frozen=True)
class Requirement(Record):
    """The `risk`, of the class `label` if it has one, is to be at most `level`.

    Attributes:
        in_subgroups: Whether that must also hold within each subgroup.
        several_starts: Whether its search may start at any of `starts`, which then divide δ.
    """

    risk: Literal["miss", "false_discovery", "answered_error"]
    level: Delta
    label: Label | None = None
    in_subgroups: StrictBool = False
    several_starts: StrictBool = False

    @property
    def abstains(self) -> bool:
        return self.risk == ANSWERED_ERROR.name

    @property
    def thresholds(self) -> np.ndarray:
        """Safest first. The class is predicted, or a row is answered, if it leads every other class by more."""
        return _THRESHOLDS[self.risk]

    @property
    def trade_off(self) -> str:
        """The risk that grows as this one is pressed down."""
        return _TRADE_OFFS[self.risk]

    @property
    def starts(self) -> list[int]:
        if not self.several_starts:
            return [0]
        return sorted({int(np.argmax(self.thresholds <= max(lead, self.thresholds[-1]))) for lead in _STARTS})

    @property
    def parameter(self) -> str:
        """How a message names it."""
        return f"{_PARAMETERS[self.risk]} (--{_PARAMETERS[self.risk].replace('_', '-')})"

    def check(self) -> None:
        require((self.label is None) == self.abstains, "its requirement's label does not fit its risk")
        require(
            not (self.in_subgroups if self.risk != MISS.name else self.several_starts), "its requirement has no theorem"
        )


@dataclass(frozen=True)
class ThresholdSearch(Record):
    """How a requirement was met: every threshold from the `first` to the `last`, which is deployed, passed its test.

    `curve` holds the required risk and its trade-off at some thresholds, as measured. It is an estimate, and no claim.
    """

    requirement: Requirement
    first: Count
    last: Count
    curve: Annotated[tuple[tuple[Probability, Probability], ...], Field(max_length=len(_LEADS))] = ()

    @property
    def threshold(self) -> float:
        return float(self.requirement.thresholds[self.last])

    def check(self) -> None:
        require(self.first <= self.last < len(self.requirement.thresholds), "its threshold is not on the list")
        chosen_beforehand = self.requirement.risk != MISS.name and not self.requirement.several_starts
        require(chosen_beforehand or self.first in self.requirement.starts, "its search does not start where it must")


@dataclass(frozen=True)
class Coverage(Record):
    """Sets of classes, or intervals, that are to hold the truth for a share `level` of the rows.

    A set holds each class whose −ln(probability) is at most its cutoff. An interval reaches the cutoff times the row's
    own spread to each side of the prediction. `size` and `profile` are estimates, and no claims.

    Attributes:
        for_each: Whether that must hold for each "class", which then has a cutoff of its own, or in each "subgroup".
        whole: Whether the training rows' numbers were all whole, as ratings are. Intervals then have whole ends.
        holds_prediction: Whether such an interval is then stretched to its prediction: [3, 3] to [2.89, 3].
        size: The mean size of a set, or width of an interval, on the held-out rows.
        profile: For the held-out rows in bins by prediction, the mean prediction, low end, high end and truth.
    """

    level: Delta
    for_each: Literal["class", "subgroup"] | None = None
    whole: StrictBool = False
    cutoffs: Annotated[tuple[Magnitude, ...], Field(max_length=MAX_CLASSES)] = ()
    size: Magnitude = 0.0
    profile: Annotated[tuple[tuple[Number, Number, Number, Number], ...], Field(max_length=100)] = ()
    holds_prediction: StrictBool = False


@dataclass(frozen=True)
class Grading(Record):
    """Grades lie from `low` to `high`. A grade's loss is its distance from the best one, as a share of that range."""

    low: Number = 0.0
    high: Number = 1.0
    lower_is_better: StrictBool = False

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def as_percent(self) -> bool:
        return (self.low, self.high) == (0, 1)

    def loss(self, grades: np.ndarray) -> np.ndarray:
        return (grades - self.low if self.lower_is_better else self.high - grades) / self.width

    def grade(self, loss: float) -> float:
        return self.low + loss * self.width if self.lower_is_better else self.high - loss * self.width

    def check(self) -> None:
        require(self.low < self.high, "the range of its grades is empty")


@dataclass(frozen=True, eq=False, kw_only=True)
class DecisionRule(Record):
    """`certify/decisions.py` applies it.

    Attributes:
        log_odds_scale: Takes the outputs to log-odds. It is the unit of a threshold, and changes nothing else.
        threshold_search: How its threshold was chosen, if it meets a requirement.
        coverage: Its sets or intervals, if it has any.
        tolerance: How far off a number may be, and not count as an error.
    """

    log_odds_scale: Positive = 1.0
    threshold_search: ThresholdSearch | None = None
    coverage: Coverage | None = None
    tolerance: Positive | None = None

    @property
    def requirement(self) -> Requirement | None:
        return self.threshold_search.requirement if self.threshold_search else None
