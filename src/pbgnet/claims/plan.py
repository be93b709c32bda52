"""Which claims a predictor gets, and each one's share of δ. No row that the claims are measured on has a say."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from pbgnet.claims import metrics as known
from pbgnet.claims.design import Design, Unit
from pbgnet.claims.metrics import (
    ERROR,
    FALSE_ALARM,
    GRADE,
    METRICS,
    MISS,
    UNCOVERED,
    Label,
    Metric,
    OfAnswers,
    Prevalence,
    Subgroup,
)
from pbgnet.claims.reported import Wanted
from pbgnet.claims.rule import Coverage, DecisionRule, Requirement
from pbgnet.claims.terms import Detail, Terms
from pbgnet.errors import InputError
from pbgnet.records import NOT_IN_JSON, Delta, PositiveCount, Record, Text, require

Section = Literal["", "target", "price", "coverage", "classes", "subgroups", "metrics"]
"""The claims of any one section hold jointly. In "metrics", only those of one reported metric do."""
REQUIRED: Section = "target"
TRADE_OFF: Section = "price"
COVERAGE: Section = "coverage"
CLASSES: Section = "classes"
SUBGROUPS: Section = "subgroups"
REPORTED: Section = "metrics"
SECTION_NAMES = {REQUIRED: "requirement", TRADE_OFF: "trade-off"}
TABLES = (CLASSES, SUBGROUPS)
SEARCHED = (REQUIRED, COVERAGE)
"""A threshold or a cutoff was searched for to meet these claims, so each bound is the level that was asked for."""

_MOST_QUESTIONS = 100_000


@dataclass(frozen=True)
class Question(Record):
    """A claim before it is measured. Its share of δ is 1/(`table`·`thresholds`).

    Attributes:
        risk: The name of its metric.
        label: The class, for a metric that is about one.
        subgroup: The column and the value that its rows have.
        table: Among how many claims its section divides δ, as far as this claim is concerned.
        thresholds: At how many thresholds it must hold at once, since the held-out rows choose among them.
        reported_as: The metric that the user asked for, such as "f1", if it serves one.
    """

    risk: Text
    label: Label | None = None
    subgroup: tuple[Text, Text | None] | None = None
    section: Section = ""
    table: PositiveCount = 1
    thresholds: PositiveCount = 1
    reported_as: Text | None = None

    @property
    def metric(self) -> Metric:
        return METRICS[self.risk]

    def check(self) -> None:
        require(self.risk in METRICS, f"it plans the metric {self.risk!r}, which only a later release knows")


OVERALL = Question(ERROR.name)


class Tally(NamedTuple):
    """What was measured for a `question`: `n` terms in [0, 1] that add up to `errors`.

    Attributes:
        near_ties: How many rows were given their worst loss, because rounding could turn them.
        unit: What a term is the loss of.
        distinct: The terms without the rows that are copies, if there are any.
        detail: As in `Terms`.
    """

    question: Question
    errors: int | float
    n: int
    near_ties: int = 0
    unit: Unit = "row"
    distinct: Terms | None = None
    detail: Detail | None = None

    @property
    def terms(self) -> Terms:
        return Terms(self.errors, self.n, self.detail)

    def of(self, terms: Terms) -> "Tally":
        """The same question, with other terms and no copies."""
        return self._replace(errors=terms.total, n=terms.n, detail=terms.detail, distinct=None)

    @property
    def binomial(self) -> bool:
        """Whether each term is 0 or 1."""
        return self.unit == "row" and self.question.metric.binary and self.detail is None


@dataclass(frozen=True)
class Plan(Record):
    """A model file holds its `delta` and its `questions`. The predictor holds what became of the rest.

    Attributes:
        predictor: What the claims call it.
        candidates: Among how many predictors δ is divided.
        rule: As much of the decision rule as is fixed beforehand.
        requirement: What a threshold is to be searched for, beginning at the `first_threshold` of its list.
        coverage: What the cutoffs of sets or intervals are to be searched for.
        prevalence: The mix of classes that the claims are about, if it is not that of the rows.
    """

    delta: Delta
    questions: Annotated[tuple[Question, ...], Field(min_length=1, max_length=_MOST_QUESTIONS)]
    predictor: Annotated[str, NOT_IN_JSON] = field(default="", compare=False)
    candidates: Annotated[int, NOT_IN_JSON] = field(default=1, compare=False)
    rule: Annotated[DecisionRule, NOT_IN_JSON] = field(default_factory=DecisionRule, compare=False)
    requirement: Annotated[Requirement | None, NOT_IN_JSON] = field(default=None, compare=False)
    coverage: Annotated[Coverage | None, NOT_IN_JSON] = field(default=None, compare=False)
    first_threshold: Annotated[int, NOT_IN_JSON] = field(default=0, compare=False)
    prevalence: Annotated[Prevalence, NOT_IN_JSON] = field(default=(), compare=False)

    def section(self, name: Section) -> list[Question]:
        return [question for question in self.questions if question.section == name]


def make_plan(
    predictor: str,
    delta: float,
    labels: Sequence[Label],
    subgroups: Sequence[Subgroup] = (),
    *,
    candidates: int = 1,
    rule: DecisionRule | None = None,
    requirement: Requirement | None = None,
    coverage: Coverage | None = None,
    design: Design | None = None,
    metrics: Sequence[Wanted] = (),
    prevalence: Prevalence = (),
    drawn: bool = False,
    of_numbers: bool = False,
    graded: bool = False,
    with_scores: bool = False,
    by_class: Sequence[str] | None = None,
) -> Plan:
    """The overall error, any requirement with its trade-off, any metrics, the two tables, and any coverage.

    Args:
        rule: A threshold or cutoffs that it has already were fixed without these rows, so no claim pays for them.
        design: Only its kind is read, and none of its rows.
        drawn: Whether the predictor is a network drawn from a posterior, which no metric may select rows for.
        by_class: The metrics of the table of classes. By default, all that have a heading and apply.
    """
    rule, design, questions = rule or DecisionRule(), design or Design(), []
    if graded:
        questions = [Question(GRADE.name), *_of_subgroups([(GRADE.name, None)], subgroups)]
        return Plan(delta, tuple(questions), predictor, candidates, rule)
    if by_class is None:
        usable = (each for each in METRICS.values() if with_scores or not each.reads_scores)
        by_class = [each.name for each in usable if each.heading and not (drawn and each.selects_by_prediction)]
    if rule.tolerance or not of_numbers:
        questions = [OVERALL, *_of_requirement(requirement or rule.requirement, subgroups, searched=bool(requirement))]
        questions += [k for each in metrics for k in _of_metric(each, labels, design, drawn, bool(prevalence))]
        table = len(labels) * len(by_class)
        questions += [Question(name, label, None, CLASSES, table) for label in labels for name in by_class]
        wanted = requirement or rule.requirement
        others = [label for label in labels if not (wanted and wanted.in_subgroups and label == wanted.label)]
        questions += _of_subgroups([(ERROR.name, None), *((MISS.name, label) for label in others)], subgroups)
    if requirement is not None:
        others_are_free, count = not drawn and design.is_plain, len(requirement.thresholds)
        questions = [
            replace(each, thresholds=count) if _pays_for_threshold(each, requirement, others_are_free) else each
            for each in questions
        ]
    questions += _of_coverage(coverage or rule.coverage, labels, subgroups, searched=bool(coverage))
    for question in questions:
        _refuse_uncovered(question, design, len(labels) if prevalence else 0, drawn)
    return Plan(delta, tuple(questions), predictor, candidates, rule, requirement, coverage, prevalence=prevalence)


def _refuse_uncovered(question: Question, design: Design, reweighted_classes: int, drawn: bool) -> None:
    """Say why, if no theorem covers it."""
    metric = question.metric
    name = f"the {metric.words.format(label=question.label)}"
    name = f"the metric {question.reported_as}" if question.reported_as else name
    of_drawn = "a network that is drawn, as it is with a random or transferred prior"
    remedy = "Use prior='learned' or CertifiedClassifier()"
    if drawn and question.reported_as and (metric.selects_by_prediction or metric is known.MISORDERED):
        why = "is about pairs of rows" if metric is known.MISORDERED else "counts only rows that the network picks"
        raise InputError(
            f"No theorem covers {name} for {of_drawn}. It {why}, and that network was trained on these rows. {remedy}, "
            "or ask for recall, specificity or balanced_accuracy."
        )
    if metric is known.MISORDERED and (design.unit == "run" or design.needs_bets):
        raise InputError(
            f"No theorem covers {name} with times, weights or repeated looks, since it takes one random sample of "
            "each class. Leave it out."
        )
    if not metric.depends_on_mix(question.label, reweighted_classes):
        return
    if drawn:
        raise InputError(
            f"No theorem covers another prevalence for {of_drawn}. {remedy}; or leave the prevalence out, and read "
            "each class's recall, which holds at any."
        )
    if metric is known.MISORDERED:
        raise InputError(f"No theorem covers {name} at another prevalence of over two classes. Leave one of them out.")
    if not design.is_plain and (question.subgroup or (metric.selects_by_prediction and not metric.cells)):
        what = "subgroups (report_by)" if question.subgroup else "abstentions"
        raise InputError(
            f"No theorem covers {what} at another prevalence, together with groups, times, weights or repeated "
            "looks. Leave one of them out."
        )


def _of_metric(wanted: Wanted, labels: Sequence[Label], design: Design, drawn: bool, mixed: bool) -> list[Question]:
    """A mean over the classes divides δ among them. `mixed` is whether a prevalence was given."""
    metric, about = wanted.reported.metric, [wanted.label]
    if wanted.reported.over == "classes" and wanted.label is None:
        about = list(labels)
    if metric is MISS and len(about) > 2 and design.is_plain and not drawn:
        metric, about = known.BALANCED_ERROR, [None]  # one bound on all the rows is far tighter than so many
    elif metric is known.JACCARD and design.unit != "row" and not mixed:
        metric = known.GROUP_F1
    elif metric is known.BRIER and len(labels) > 2:
        metric = known.BRIER_SUM
    return [Question(metric.name, label, None, REPORTED, len(about), reported_as=wanted.key) for label in about]


def _everywhere(subgroups: Sequence[Subgroup]) -> list[Subgroup | None]:
    """All the rows, and then each subgroup that has a value of its own."""
    return [None, *(each for each in subgroups if each[1] is not None)]


def _of_requirement(wanted: Requirement | None, subgroups: Sequence[Subgroup], *, searched: bool) -> list[Question]:
    """A threshold is wrongly kept only if a false test passes, so the tests of a search divide no δ among them."""
    if wanted is None:
        return []
    places = _everywhere(subgroups if wanted.in_subgroups else ())
    table, thresholds = (1, len(wanted.starts)) if searched else (len(places), 1)
    tests = [Question(wanted.risk, wanted.label, each, REQUIRED, table, thresholds) for each in places]
    return [*tests, Question(wanted.trade_off, wanted.label, section=TRADE_OFF)]


def _of_coverage(
    wanted: Coverage | None, labels: Sequence[Label], subgroups: Sequence[Subgroup], *, searched: bool
) -> list[Question]:
    """Each cutoff has its share of δ. As for a threshold, the tests that one cutoff must all pass share it whole."""
    if wanted is None:
        return []
    if wanted.for_each == "class":
        return [Question(UNCOVERED.name, label, None, COVERAGE, len(labels)) for label in labels]
    places = _everywhere(subgroups if wanted.for_each else ())
    return [Question(UNCOVERED.name, None, each, COVERAGE, 1 if searched else len(places)) for each in places]


def _of_subgroups(risks: Sequence[tuple[str, Label | None]], subgroups: Sequence[Subgroup]) -> list[Question]:
    """δ is divided by column first, so that one column's values cost another's nothing."""
    sizes = Counter(column for column, _ in subgroups)
    return [
        Question(risk, label, subgroup, SUBGROUPS, len(risks) * len(sizes) * sizes[subgroup[0]])
        for subgroup in subgroups
        for risk, label in risks
    ]


def _pays_for_threshold(question: Question, wanted: Requirement, others_are_free: bool) -> bool:
    if question.section == REQUIRED:
        return False  # a fixed sequence of tests pays nothing for its length
    if question.metric.reads_scores:
        return False
    if wanted.abstains:
        return isinstance(question.metric, OfAnswers)  # `predict` is the same at every threshold
    # The rows of one class alone choose a threshold for its recall, and are independent of the other classes' rows.
    of_other_classes = question.risk == (FALSE_ALARM.name if question.label == wanted.label else MISS.name)
    return not (wanted.risk == MISS.name and others_are_free and of_other_classes)
