"""What the user asks to have certified beyond the overall error, and the warnings of a poor result."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, StrictBool, StrictFloat, StrictInt

from pbgnet import notices
from pbgnet.certify.counting import Truth
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.design import Design
from pbgnet.claims.ledger import check_delta
from pbgnet.claims.metrics import FALSE_DISCOVERY, MISS, Prevalence
from pbgnet.claims.plan import CLASSES, Plan, make_plan
from pbgnet.claims.predictors import GIVEN, NETWORK
from pbgnet.claims.reported import Wanted
from pbgnet.claims.rule import Coverage, Requirement
from pbgnet.claims.wording import SPENT_AGAIN, complement
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.guards.sampling import refuse_balanced_classes
from pbgnet.model.metrics_asked import read_metrics, read_prevalence
from pbgnet.records import Record, must_be, parse, require
from pbgnet.tables.labels import label_indices
from pbgnet.tables.names import listing
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Classes
from pbgnet.tables.subgroups import Breakdown, read_report_by

# With fewer rows, a class's miss rate is mostly chance.
_FEWEST_ROWS_TO_WARN = 5


Amount = StrictInt | StrictFloat
AboveZero = Annotated[Annotated[Amount, Field(gt=0, lt=math.inf)] | None, must_be("above zero")]
Fraction = Annotated[Annotated[Amount, Field(gt=0, lt=1)] | None, must_be("between 0 and 1")]
OneRate = Annotated[
    Annotated[dict[Any, Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1, max_length=1)] | None,
    must_be("a dict from one class to a rate between 0 and 1, such as {'died': 0.1}"),
]
Shares = Annotated[
    Annotated[dict[Any, Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1)] | None,
    must_be("a dict from classes to their shares of new rows, each between 0 and 1, such as {'died': 0.08}"),
]
ReportBy = Annotated[InstanceOf[Sized] | None, must_be("a list of columns' names")]


def plain(value: Any) -> Any:
    """Any type of number as Python's own."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bool):
        return value
    return int(value) if isinstance(value, Integral) else float(value) if isinstance(value, Real) else value


def _listed(names: Any) -> Any:
    return () if names is None else (names,) if isinstance(names, str) else names


@dataclass(frozen=True, kw_only=True)
class Request(Record):
    """The parameters that say what to certify, whatever the model is. `CertifiedClassifier` explains them."""

    delta: Annotated[float, BeforeValidator(check_delta)] = 0.05
    max_miss_rate: OneRate = None
    min_precision: OneRate = None
    max_answered_error: Fraction = None
    coverage: Fraction = None
    tolerance: AboveZero = None
    report_by: ReportBy = None
    for_each: Literal["class", "subgroup"] | None = None
    independent: Annotated[StrictBool, must_be("True or False")] = False
    metrics: Annotated[tuple[str, ...], BeforeValidator(_listed), must_be("a list of names, such as ['f1']")] = ()
    prevalence: Shares = None

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> Self:
        try:
            return parse(cls, {name: plain(value) for name, value in parameters.items()})
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')}.") from None

    @property
    def has_level(self) -> bool:
        """Whether it asks for a requirement or a coverage."""
        return bool(self.max_miss_rate or self.min_precision or self.max_answered_error or self.coverage)

    def check(self) -> None:
        require(
            sum(each is not None for each in (self.max_miss_rate, self.min_precision, self.max_answered_error)) <= 1,
            "max_miss_rate, min_precision and max_answered_error each set the one threshold. Choose one of them",
        )
        require(self.for_each != "class" or self.coverage, "for_each='class' (--for-each) needs a coverage. Give one")
        require(
            self.for_each != "subgroup" or (self.report_by is not None and (self.coverage or self.max_miss_rate)),
            "for_each='subgroup' (--for-each) needs report_by, and a coverage or a max_miss_rate. Give those",
        )


@dataclass(frozen=True)
class Goals:
    """A `Request`, for the classes and the columns of some rows."""

    requirement: Requirement | None = None
    breakdowns: tuple[Breakdown, ...] = ()
    coverage: Coverage | None = None
    metrics: tuple[Wanted, ...] = ()
    prevalence: Prevalence = ()

    @classmethod
    def of(cls, asked: Request, X: Any, classes: np.ndarray, positive: int | None = None) -> "Goals":
        """Without `classes`, the truth is a number. `positive` is the class of a single column of scores."""
        if len(classes) and asked.tolerance is not None:
            raise InputError("A tolerance is for numbers. Give --regression, or leave it out.")
        if not len(classes) and (
            asked.max_miss_rate or asked.min_precision or asked.max_answered_error or asked.for_each == "class"
        ):
            raise InputError(
                "A regression has no classes, and no requirement for them. Give a coverage or a tolerance."
            )
        coverage = None if asked.coverage is None else Coverage(float(asked.coverage), asked.for_each)
        named = [*(asked.max_miss_rate or asked.min_precision or ()), *(asked.prevalence or ())]
        return cls(
            _requirement(asked, classes),
            read_report_by(asked.report_by, X, len(classes)),
            coverage,
            prevalence=read_prevalence(asked.prevalence, classes),
            metrics=read_metrics(asked.metrics, classes, positive, named),
        )

    def plan(self, predictor: str, delta: float, truth: Truth, design: Design, **more: Any) -> Plan:
        """It reads what kind of rows these are, and none of their values. `more` goes to `make_plan`."""
        wanted = self.requirement
        if wanted and wanted.risk != MISS.name and (self.prevalence or predictor == GIVEN):
            wanted = replace(wanted, several_starts=True)  # no training rows say where the search should begin
        return make_plan(
            predictor,
            delta,
            truth.labels,
            list(truth.subgroups),
            requirement=wanted,
            coverage=self.coverage,
            design=design,
            metrics=self.metrics,
            prevalence=self.prevalence,
            of_numbers=truth.of_numbers,
            graded=truth.grading is not None,
            **more,
        )

    def require_covered(self, sample: Sample, *, drawn: bool = False, weighted: bool = False) -> None:
        """Refuse, before any training, what no theorem would cover."""
        if self.requirement and self.requirement.risk == FALSE_DISCOVERY.name and not (self.prevalence or weighted):
            refuse_balanced_classes(np.bincount(sample.labels))
        subgroups: Any = {(each.column, None): None for each in self.breakdowns}
        self.plan(
            NETWORK, 0.5, Truth(sample.labels, Classes.of(sample.classes).values, subgroups), sample.design, drawn=drawn
        )

    def for_numbers_like(self, prior: np.ndarray) -> "Goals":
        """If the `prior` rows' numbers are whole, an interval ends at whole numbers, or at its prediction."""
        whole = bool(len(prior) and np.all(prior % 1 == 0))
        if self.coverage is None:
            return self
        return replace(self, coverage=replace(self.coverage, whole=whole, holds_prediction=whole))

    @property
    def beyond_accuracy(self) -> str | None:
        """What a message calls the first metric, or the prevalence, that a bound on the overall error does not give."""
        names = [f"the metric {each.key}" for each in self.metrics if each.key != "accuracy"]
        return next(iter(names), "another prevalence" if self.prevalence else None)

    def __bool__(self) -> bool:
        return bool(self.requirement or self.breakdowns or self.coverage or self.metrics or self.prevalence)


def _requirement(asked: Request, classes: np.ndarray) -> Requirement | None:
    if asked.max_answered_error is not None:
        return Requirement("answered_error", float(asked.max_answered_error))
    for label, rate in (asked.max_miss_rate or asked.min_precision or {}).items():
        try:
            (index,) = label_indices([label], classes)
        except InputError:
            raise InputError(
                f"The requirement names the class {label!r}, but the classes are {listing(classes)}."
            ) from None
        value = Classes.of(classes).values[index]
        if asked.max_miss_rate:
            return Requirement("miss", float(rate), value, in_subgroups=asked.for_each == "subgroup")
        return Requirement("false_discovery", complement(rate), value)
    return None


def _warn_of_missed_classes(c: Certificate) -> None:
    missed = [
        claim
        for claim in c.section(CLASSES)
        if claim.risk == MISS.name and claim.n >= _FEWEST_ROWS_TO_WARN and (claim.empirical or 0) > 0.5
    ]
    if missed and not c.promises and c.rule != GIVEN:
        worst = max(missed, key=lambda claim: claim.empirical or 0)
        others = f", and over half of {len(missed) - 1:,} more" if len(missed) > 1 else ""
        notices.warn(
            f"The model misses {worst.empirical:.0%} of class {worst.label!r}{others}. To limit "
            f"that, set max_miss_rate={{{worst.label!r}: 0.2}} (--max-miss-rate LABEL=0.2). {SPENT_AGAIN}"
        )


def warn_if_poor(c: Certificate) -> None:
    _warn_of_missed_classes(c)
    if c.weak:
        unit = c.main_claim.unit
        remedy = f"More {'groups' if unit == 'group' else 'rows'} or better columns"
        notices.warn(
            f"The certificate is weak: it promises no more than guessing would. {remedy} would help.",
            WeakCertificateWarning,
        )
