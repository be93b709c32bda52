"""Which claims a deployed predictor gets, and what each must pay for. No bound row has a say in either."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from pbgnet.claims.risks import (
    ABSTENTION,
    ANSWERED_ERROR,
    ERROR,
    FALSE_ALARM,
    FALSE_DISCOVERY,
    MISS,
    OF_ANSWERS,
    RISKS,
    Label,
    Outcomes,
    Subgroup,
    Tally,
)
from pbgnet.records import Count, Delta, Probability, Record, require

# Part of the file's format. They are leads in log-odds: dense where most decisions fall, and never zero, where ties do.
_LEADS = np.round(0.6 * np.sinh(np.linspace(-5, 5, 400)), 6)
_LEADS[[0, -1]] = -1e9, 1e9

_THRESHOLDS = {
    MISS.name: _LEADS,
    FALSE_DISCOVERY.name: _LEADS[::-1],
    ANSWERED_ERROR.name: np.append(_LEADS[_LEADS > 0][::-1], -1.0),
}
_PRICES = {MISS.name: FALSE_ALARM.name, FALSE_DISCOVERY.name: MISS.name, ANSWERED_ERROR.name: ABSTENTION.name}
_PARAMETERS = {MISS.name: "max_miss_rate", FALSE_DISCOVERY.name: "min_precision", ANSWERED_ERROR.name: "max_error"}


@dataclass(frozen=True)
class Target(Record):
    """The `risk`, of the class `label` if it has one, is to be at most `level`."""

    risk: Literal["miss", "false_discovery", "answered_error"]
    level: Delta
    label: Label | None = None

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
    def questions(self) -> list["Question"]:
        return [Question(self.risk, self.label, section=TARGET), Question(self.price, self.label, section=PRICE)]

    @property
    def parameter(self) -> str:
        """How a message names it."""
        return f"{_PARAMETERS[self.risk]} (--{_PARAMETERS[self.risk].replace('_', '-')})"

    def check(self) -> None:
        require((self.label is None) == self.abstains, "its target's label does not fit its risk")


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
        require(self.first == 0 or self.target.risk != MISS.name, "its walk does not start at the safest threshold")


TARGET = "target"
PRICE = "price"
CLASSES = "classes"
SUBGROUPS = "subgroups"
TABLES = (CLASSES, SUBGROUPS)
"""The claims of one of these sections hold jointly. Any other claim holds on its own."""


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
) -> list[Question]:
    """The overall error first. A `drawn` network gets no claim whose condition depends on it."""
    tabled = [risk for risk in RISKS.values() if risk.heading and not (drawn and risk.conditions_on_prediction)]
    of_classes = [Question(risk.name, label) for label in labels for risk in tabled]
    of_subgroups = [
        Question(risk, label, subgroup)
        for subgroup in subgroups
        for risk, label in [(ERROR.name, None), *((MISS.name, label) for label in labels)]
    ]
    questions = [OVERALL, *(target.questions if target else ())]
    for section, table in ((CLASSES, of_classes), (SUBGROUPS, of_subgroups)):
        questions += [question._replace(section=section, table=len(table)) for question in table]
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
