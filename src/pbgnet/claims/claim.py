"""One bound on one risk of one predictor, with all that it takes to recompute it."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from pbgnet.claims.ledger import HOLDOUT, THEOREM, Ledger, Share
from pbgnet.claims.risks import ERROR, RISKS, Label
from pbgnet.limits import MAX_PASSES
from pbgnet.records import (
    MAX_COUNT,
    Count,
    Delta,
    Magnitude,
    Number,
    PositiveCount,
    Probability,
    Record,
    Text,
    parse,
    require,
    to_json,
)

GIBBS = "gibbs"
AVERAGE = "average"
PAIRWISE = "pairwise"
VOTE = "vote"
PRIOR = "prior"
DRAW = "draw"

PREDICTORS = {
    GIBBS: "a network drawn afresh from the posterior for each row",
    AVERAGE: "the sign of the average output of the posterior's networks",
    PAIRWISE: "the class whose worst pairwise contest is most often won",
    VOTE: "a vote of freshly drawn networks, on average over the draws",
    PRIOR: "the prior's own predictor, under its hold-out bound",
    DRAW: "this one exported network",
}

Rule = Literal["average", "pairwise", "vote", "prior"]
"""The predictors that a model can deploy."""

Terms = Annotated[int, Field(strict=True, ge=1, le=MAX_COUNT * MAX_PASSES)]
OutputError = Annotated[float, Field(strict=True, ge=0, le=2)]
Shares = Annotated[tuple[Share, ...], Field(min_length=1, max_length=100)]


class Evidence(Record):
    """A theorem, and the figures that it reads beyond a claim's own.

    Attributes:
        covers: The predictors that the theorem is about.
        purpose: The line of the ledger that it spends.
        any_risk: Whether it holds for every `Risk`, and not for the error alone.
    """

    covers: ClassVar[tuple[str, ...]]
    purpose: ClassVar[str] = THEOREM
    any_risk: ClassVar[bool] = False


@dataclass(frozen=True)
class Seeger(Evidence):
    """L ≤ kl⁻¹(`risk_ceiling`, (KL + ln(2√n/δ))/n). The fields are `Certificate`'s of the same names."""

    kl: Magnitude
    risk_ceiling: Probability
    terms: Terms | None
    output_error: OutputError
    scale_index: PositiveCount | None
    theorem: Literal["seeger"] = "seeger"

    covers = (GIBBS,)


@dataclass(frozen=True)
class TwiceGibbs(Evidence):
    """These predictors err only where the Gibbs predictor errs half the time. It reads the Gibbs claim."""

    theorem: Literal["twice-gibbs"] = "twice-gibbs"

    covers = (AVERAGE, PAIRWISE, VOTE)


@dataclass(frozen=True)
class Tandem(Evidence):
    """4·kl⁻¹(ê, (2·KL + ln(2√n/δ))/n), with ê = `tandem_risk`, and the Gibbs claim's KL."""

    tandem_risk: Probability
    theorem: Literal["tandem"] = "tandem"

    covers = (AVERAGE,)


@dataclass(frozen=True)
class ClopperPearson(Evidence):
    """The binomial bound from the `errors` of a predictor that was built without the bound rows."""

    errors: Count
    theorem: Literal["clopper-pearson"] = "clopper-pearson"

    covers = (PRIOR,)
    purpose = HOLDOUT
    any_risk = True


@dataclass(frozen=True)
class SingleDraw(Evidence):
    """The bound of one drawn network. The fields are `DrawCertificate`'s of the same names."""

    errors: Count
    near_ties: Count
    log_ratio: Number
    log_ratio_ceiling: Number
    weights: Count
    theorem: Literal["single-draw"] = "single-draw"

    covers = (DRAW,)


@dataclass(frozen=True)
class Claim(Record):
    """The `risk` of the `predictor` on new data is at most `bound`.

    Attributes:
        predictor: Its key in `PREDICTORS`.
        risk: Its key in `RISKS`.
        evidence: The theorem, and the figures that it reads.
        n: How many bound rows meet the risk's condition.
        empirical: The risk on those rows, or None if the theorem does not measure this predictor.
        total_delta: The claim, with the others of its table, fails with at most this probability.
        shares: The lines of its `ledger`.
        priors: How many priors competed.
        label: The class, for a risk that is claimed by class.
    """

    predictor: Text
    risk: Text
    evidence: Annotated[Seeger | TwiceGibbs | Tandem | ClopperPearson | SingleDraw, Field(discriminator="theorem")]
    n: Count
    empirical: Probability | None
    bound: Probability
    total_delta: Delta
    shares: Shares
    priors: PositiveCount
    label: Label | None = None

    @property
    def theorem(self) -> str:
        return self.evidence.theorem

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
        return RISKS[self.risk].words.format(label=self.label)

    def check(self) -> None:
        require(self.risk in RISKS, f"it claims the risk {self.risk!r}, which only a later release knows")
        covered = self.predictor in self.evidence.covers and (self.evidence.any_risk or self.risk == ERROR.name)
        require(covered, f"the theorem {self.theorem!r} does not cover the {self.risk} of {self.predictor!r}")
        require((self.label is not None) == RISKS[self.risk].by_class, "a claim's label does not fit its risk")

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values, with `theorem` and `delta`."""
        return {**to_json(self), "theorem": self.theorem, "delta": self.delta}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Claim":
        """The inverse of `to_dict`."""
        return parse(cls, {key: value for key, value in fields.items() if key not in ("theorem", "delta")}, "claim")
