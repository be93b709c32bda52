"""Which claims a deployed predictor gets, and what each must pay for. No bound row has a say in either."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.claims.risks import (
    ABSTENTION,
    ANSWERED_ERROR,
    ERROR,
    FALSE_ALARM,
    FALSE_DISCOVERY,
    MISS,
    OF_ANSWERS,
    RISKS,
    UNCOVERED,
    Label,
    Outcomes,
    Subgroup,
    Tally,
)
from pbgnet.limits import MAX_CLASSES
from pbgnet.records import Count, Delta, Magnitude, Number, Probability, Record, require

# Part of the file's format. They are leads in log-odds: dense where most decisions fall, and never zero, where ties do.
_LEADS = np.round(0.6 * np.sinh(np.linspace(-5, 5, 400)), 6)
_LEADS[[0, -1]] = -1e9, 1e9

_THRESHOLDS = {
    MISS.name: _LEADS,
    FALSE_DISCOVERY.name: _LEADS[::-1],
    ANSWERED_ERROR.name: np.append(_LEADS[_LEADS > 0][::-1], -1.0),
}
_PRICES = {MISS.name: FALSE_ALARM.name, FALSE_DISCOVERY.name: MISS.name, ANSWERED_ERROR.name: ABSTENTION.name}
# Leads at which a walk may start, where no prior rows say which is likeliest to pass.
_STARTS = (7.0, 4.5, 3.0, 2.0, 1.0, 0.0, -2.0)
_PARAMETERS = {MISS.name: "max_miss_rate", FALSE_DISCOVERY.name: "min_precision", ANSWERED_ERROR.name: "max_error"}


@dataclass(frozen=True)
class Target(Record):
    """The `risk`, of the class `label` if it has one, is to be at most `level`.

    Attributes:
        in_subgroups: Whether that must also hold within each subgroup.
        several_starts: Whether its walk may start at any of `starts`, which then divide δ.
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
    def price(self) -> str:
        """The risk that grows as this one is pressed down."""
        return _PRICES[self.risk]

    @property
    def starts(self) -> list[int]:
        if not self.several_starts:
            return [0]
        return sorted({int(np.argmax(self.thresholds <= max(lead, self.thresholds[-1]))) for lead in _STARTS})

    def tests(self, subgroups: Sequence[Subgroup] = ()) -> list["Question"]:
        """A threshold must pass all of these. It is wrongly kept only if a false one passes, so they divide no δ."""
        places = _everywhere(subgroups if self.in_subgroups else ())
        return [Question(self.risk, self.label, each, TARGET, thresholds=len(self.starts)) for each in places]

    @property
    def price_question(self) -> "Question":
        return Question(self.price, self.label, section=PRICE)

    @property
    def parameter(self) -> str:
        """How a message names it."""
        return f"{_PARAMETERS[self.risk]} (--{_PARAMETERS[self.risk].replace('_', '-')})"

    def check(self) -> None:
        require((self.label is None) == self.abstains, "its target's label does not fit its risk")
        require(not (self.in_subgroups if self.risk != MISS.name else self.several_starts), "its target has no theorem")


def _everywhere(subgroups: Sequence[Subgroup]) -> list[Subgroup | None]:
    """All the rows, and then each subgroup that has a value of its own."""
    return [None, *(each for each in subgroups if each[1] is not None)]


def complement(share: float) -> float:
    """1 − 0.99 is 0.01, as it is on paper."""
    return float(1 - Decimal(repr(float(share))))


@dataclass(frozen=True)
class Walk(Record):
    """How a target was met: every threshold from the `first` to the `last`, which is deployed, passed its test.

    `curve` holds the target's risk and its price at some thresholds, as measured. It is an estimate, and no claim.
    """

    target: Target
    first: Count
    last: Count
    curve: Annotated[tuple[tuple[Probability, Probability], ...], Field(max_length=len(_LEADS))] = ()

    @property
    def threshold(self) -> float:
        return float(self.target.thresholds[self.last])

    def check(self) -> None:
        require(self.first <= self.last < len(self.target.thresholds), "its threshold is not on the list")
        chosen_by_prior_rows = self.target.risk != MISS.name and not self.target.several_starts
        require(chosen_by_prior_rows or self.first in self.target.starts, "its walk does not start where it must")


@dataclass(frozen=True)
class Coverage(Record):
    """Sets of classes, or intervals, that are to hold the truth for a share `level` of the rows.

    A set holds each class whose −ln(probability) is at most its cutoff. An interval reaches the cutoff times the row's
    own spread to each side of the prediction. `size` and `profile` are estimates, and no claims.

    Attributes:
        for_each: Whether that must hold for each "class", which then has a cutoff of its own, or in each "subgroup".
        whole: Whether the prior rows' numbers were all whole, as ratings are. An interval then ends at whole numbers.
        holds_prediction: Whether such an interval is then stretched to its prediction: [3, 3] to [2.89, 3].
        size: The mean size of a set, or width of an interval, on the bound rows.
        profile: For the bound rows in bins by prediction, the mean prediction, low end, high end and truth.
    """

    level: Delta
    for_each: Literal["class", "subgroup"] | None = None
    whole: StrictBool = False
    cutoffs: Annotated[tuple[Magnitude, ...], Field(max_length=MAX_CLASSES)] = ()
    size: Magnitude = 0.0
    profile: Annotated[tuple[tuple[Number, Number, Number, Number], ...], Field(max_length=100)] = ()
    holds_prediction: StrictBool = False

    def tests(self, labels: Sequence[Label], subgroups: Sequence[Subgroup] = ()) -> list[list["Question"]]:
        """For each cutoff, the tests that it must all pass. The cutoffs divide δ."""
        if self.for_each == "class":
            return [[Question(UNCOVERED.name, label, None, COVERAGE, len(labels))] for label in labels]
        places = _everywhere(subgroups if self.for_each else ())
        return [[Question(UNCOVERED.name, None, each, COVERAGE) for each in places]]


TARGET = "target"
PRICE = "price"
COVERAGE = "coverage"
CLASSES = "classes"
SUBGROUPS = "subgroups"
TABLES = (CLASSES, SUBGROUPS)
WALKED = (TARGET, COVERAGE)
"""The claims of any one of those sections hold jointly. In a walked one, each bound is the level that was asked for."""


class Question(NamedTuple):
    """A claim before it is measured. The fields are `Tally`'s."""

    risk: str
    label: Label | None = None
    subgroup: Subgroup | None = None
    section: str = ""
    table: int = 1
    thresholds: int = 1

    def tally(self, labels: Sequence[Label], outcomes: Outcomes, answers: Outcomes | None = None) -> Tally:
        """`answers` are the `outcomes` with abstentions, for a predictor that has them."""
        if self.risk in OF_ANSWERS and answers is not None:
            outcomes = answers
        c = None if self.label is None else list(labels).index(self.label)
        risk, within = RISKS[self.risk], True if self.subgroup is None else outcomes.subgroups[self.subgroup]
        errors, n, near_ties = risk.count(outcomes, len(labels), c, within)
        fresh = None if outcomes.copies is None else risk.count(outcomes, len(labels), c, within & ~outcomes.copies)[:2]
        grouped = outcomes.groups is not None
        return Tally(errors=errors, n=n, near_ties=near_ties, grouped=grouped, fresh=fresh, **self._asdict())


OVERALL = Question(ERROR.name)


def list_questions(
    labels: Sequence[Label],
    subgroups: Sequence[Subgroup] = (),
    target: Target | None = None,
    *,
    drawn: bool = False,
    grouped: bool = False,
    by_column: bool = True,
) -> list[Question]:
    """The overall error first. A `drawn` network gets no claim whose condition depends on it.

    The table of subgroups divides its δ `by_column` first, so that one column's values cost another's nothing.
    """
    tabled = [risk for risk in RISKS.values() if risk.heading and not (drawn and risk.conditions_on_prediction)]
    questions = [OVERALL, *([*target.tests(subgroups), target.price_question] if target else ())]
    questions += [Question(k.name, label, None, CLASSES, len(labels) * len(tabled)) for label in labels for k in tabled]
    targeted = [target.label] if target and target.in_subgroups else []
    risks = [(ERROR.name, None), *((MISS.name, label) for label in labels if label not in targeted)]
    sizes = Counter(column for column, _ in subgroups)
    for subgroup in subgroups:
        table = len(risks) * (len(sizes) * sizes[subgroup[0]] if by_column else len(subgroups))
        questions += [Question(risk, label, subgroup, SUBGROUPS, table) for risk, label in risks]
    if target is None:
        return questions
    free = not drawn and not grouped
    return [
        q._replace(thresholds=len(target.thresholds)) if _pays_for_threshold(q, target, free) else q for q in questions
    ]


def _pays_for_threshold(question: Question, target: Target, others_are_free: bool) -> bool:
    if question.section == TARGET:
        return False  # a fixed sequence of tests pays nothing for its length
    if target.abstains:
        return question.risk in OF_ANSWERS  # `predict` is the same at every threshold
    # The rows of one class alone choose a threshold for its misses, and are independent of the other classes' rows.
    of_other_classes = question.risk == FALSE_ALARM.name or (
        question.risk == MISS.name and question.label != target.label
    )
    return not (target.risk == MISS.name and others_are_free and of_other_classes)
