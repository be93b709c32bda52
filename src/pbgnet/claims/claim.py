"""One bound on one risk of one predictor, with all that it takes to recompute it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field, StrictBool

from pbgnet.claims.evidence import AnyEvidence, ClopperPearson, Compression, Drawn
from pbgnet.claims.ledger import Ledger, Share
from pbgnet.claims.metrics import ERROR, GRADE, METRICS, MISORDERED, UNCOVERED, Label, Metric
from pbgnet.claims.plan import COVERAGE, REPORTED, REQUIRED, Question, Section
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.reported import find
from pbgnet.claims.rule import Grading
from pbgnet.claims.wording import figure, subgroup_name, with_unit
from pbgnet.records import (
    NOT_IN_JSON,
    Count,
    Delta,
    Number,
    Positive,
    PositiveCount,
    Record,
    Text,
    parse,
    require,
    to_json,
)

_DERIVED = ("theorem", "delta", "target_unit", "class_mix")
Shares = Annotated[tuple[Share, ...], Field(min_length=1, max_length=100)]


@dataclass(frozen=True)
class Distinct(Record):
    """The same theorem on the `n` distinct rows or groups: those that are left once each copy is taken out.

    For the tandem bound, `empirical` is the tandem risk.
    """

    n: Count
    empirical: Number | None
    bound: Number


@dataclass(frozen=True)
class Claim(Record):
    """The `risk` of the `predictor` on new data is at most `bound`.

    Attributes:
        predictor: Its key in `PREDICTORS`.
        risk: Its key in `METRICS`.
        evidence: The theorem, and the figures that it reads.
        n: How many of the certifying rows meet the risk's condition.
        empirical: The risk on those rows, or None if the theorem does not measure this predictor.
        total_delta: The claim, with the others of its table, fails with at most this probability.
        shares: The lines of its `ledger`.
        priors: How many priors competed.
        label: The class, for a risk that is claimed by class.
        subgroup: The column and the value that its rows have, or None for any other value.
        section: "classes", "subgroups", "target" (a requirement) or "coverage", whose claims hold jointly;
            "price" (the requirement's trade-off); "metrics"; or "".
        reported_as: In "metrics", the metric that it serves, such as "f1".
        grading: For a mean grade, the range. The claim is on the distance from the best grade, as a share of that.
        grouped: Whether `n` counts groups, and the risk is a new group's mean.
        timed: Whether those groups are runs of consecutive rows.
        fresh: Where rows were copied, the bound without the copies. `bound` is then the larger of the two.
        of_numbers: Whether the predictor gives numbers. A row is then an error if it is off by over the `tolerance`.
        target_unit: The unit of those numbers, such as "kg" or "days", if the labels name one.
    """

    predictor: Text
    risk: Text
    evidence: AnyEvidence
    n: Count
    empirical: Number | None
    bound: Number
    total_delta: Delta
    shares: Shares
    priors: PositiveCount
    label: Label | None = None
    subgroup: tuple[Text, Text | None] | None = None
    section: Section = ""
    grouped: StrictBool = False
    timed: StrictBool = False
    fresh: Distinct | None = None
    of_numbers: StrictBool = False
    tolerance: Positive | None = None
    reported_as: Text | None = None
    grading: Grading | None = None
    group_name: Annotated[str | None, NOT_IN_JSON] = field(default=None, compare=False, repr=False)
    target_unit: Annotated[str, NOT_IN_JSON] = field(default="", compare=False, repr=False)

    @property
    def unit(self) -> str:
        """What `n` counts."""
        return "run" if self.timed else "group" if self.grouped else "row"

    @property
    def noun(self) -> str:
        """The `unit` as a reader knows it, such as "patient"."""
        return self.group_name if self.group_name and self.unit == "group" else self.unit

    @property
    def of_classes(self) -> bool:
        """Whether it is about answers that are right or wrong, and so can be compared with guessing."""
        return not self.of_numbers and self.grading is None

    @property
    def counted_noun(self) -> str:
        return "pair" if self.risk == MISORDERED.name else self.noun

    @property
    def is_a_count(self) -> bool:
        """Whether its measured risk is a whole number of rows out of `n`."""
        return self.metric.binary and not self.grouped and isinstance(getattr(self.evidence, "errors", 0), int)

    def reported(self, loss: float) -> float:
        """The figure that people report, such as recall or a mean grade, for this value of its risk."""
        return self.metric.reported(loss) if self.grading is None else self.grading.grade(loss)

    @property
    def metric(self) -> Metric:
        return METRICS[self.risk]

    @property
    def theorem(self) -> str:
        return self.evidence.theorem

    @property
    def is_overall(self) -> bool:
        """Whether it is on the error, or the mean grade, over all the rows."""
        return self.risk in (ERROR.name, GRADE.name) and self.subgroup is None and not self.section

    @property
    def question(self) -> Question:
        """What it counts, without what it pays for."""
        return Question(self.risk, self.label, self.subgroup)

    @property
    def ledger(self) -> Ledger:
        """How `total_delta` was divided for this claim."""
        return Ledger(self.total_delta, self.shares)

    @property
    def delta(self) -> float:
        """The share of δ that the theorem got."""
        return sum(share.delta for share in self.shares if share.purpose == self.evidence.purpose)

    @property
    def subject(self) -> str:
        """The risk, in words."""
        risk = self.metric.words.format(label=self.label)
        if self.tolerance is not None:
            risk = f"share of the rows that are {self.wrong}"
        if self.risk == UNCOVERED.name and self.label is not None:
            risk += f" in class {self.label!r}"
        return risk if self.subgroup is None else f"{risk}, where {subgroup_name(self.subgroup)}"

    @property
    def wrong(self) -> str:
        """What a row that counts as an error is."""
        if self.tolerance is None:
            return "wrong"
        return "off by more than " + with_unit(f"{self.tolerance:,.15g}", self.target_unit)

    @property
    def working(self) -> str:
        """The theorem, and the figures from which `bound` can be recomputed."""
        working = self.evidence.working(self)
        if (distinct := self.fresh) is not None:
            working += (
                f"; or the same without copied rows if that is larger, which is {self.metric.spell(distinct.bound)} "
                f"for a rate of {figure(distinct.empirical or 0)} in n = {distinct.n:,}"
            )
        if self.section == REQUIRED and self.predictor != TESTED:
            return (
                "the requirement itself, which every threshold from the first that was tried to the deployed one met. "
                f"At that one, the test was {working}"
            )
        if self.section == COVERAGE and self.predictor != TESTED:
            return f"the level that was asked for. The cutoff is the least that meets it, and its test was {working}"
        return working

    def check(self) -> None:
        require(self.risk in METRICS, f"it claims the risk {self.risk!r}, which only a later release knows")
        low, high = self.metric.range
        figures = [self.empirical, self.bound, *((self.fresh.empirical, self.fresh.bound) if self.fresh else ())]
        require(all(each is None or low <= each <= high for each in figures), "a claim lies outside its metric's range")
        covered = self.predictor in self.evidence.covers and (self.evidence.any_risk or self.is_overall)
        covered &= not (isinstance(self.evidence, Drawn) and self.metric.selects_by_prediction)
        if isinstance(self.evidence, ClopperPearson | Compression):
            covered &= self.metric.binary and not self.grouped and isinstance(self.evidence.errors, int)
        require(covered, f"the theorem {self.theorem!r} does not cover the {self.risk} of {self.predictor!r}")
        require(self.metric.by_class in (None, self.label is not None), "a claim's label does not fit its risk")
        require((self.risk == GRADE.name) == bool(self.grading), "a claim's range of grades does not fit its risk")
        require((self.section == REPORTED) == bool(self.reported_as), "a claim's metric does not fit its section")
        if self.reported_as is not None:
            find(self.reported_as)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values, with `theorem`, `delta` and any `target_unit`."""
        fields = {**to_json(self), "theorem": self.theorem, "delta": self.delta}
        if self.target_unit:
            fields["target_unit"] = self.target_unit
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Claim":
        """The inverse of `to_dict`."""
        stored = {key: value for key, value in fields.items() if key not in _DERIVED}
        return replace(parse(cls, stored, "claim"), target_unit=fields.get("target_unit", ""))
