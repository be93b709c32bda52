"""Which claims a deployed predictor gets, and what each must pay for. No bound row has a say in either."""

from collections.abc import Sequence
from typing import NamedTuple

from pbgnet.claims.risks import ERROR, FALSE_ALARM, MISS, OF_ANSWERS, RISKS, Label, Outcomes, Subgroup, Tally
from pbgnet.claims.targets import Target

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
    questions = [OVERALL]
    if target is not None:
        questions += [
            Question(target.risk, target.label, section=TARGET),
            Question(target.price, target.label, section=PRICE),
        ]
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
