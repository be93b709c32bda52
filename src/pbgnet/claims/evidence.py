"""One record for each theorem: the figures that it reads, and how a reader can redo its sum."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from pbgnet.claims.ledger import COMPRESSION, HOLDOUT, THEOREM
from pbgnet.claims.predictors import AVERAGE, DRAW, GIBBS, GIVEN, NETWORK, POSTERIOR_RULES, PRIOR, TESTED, VOTE
from pbgnet.claims.wording import counted, figure, share
from pbgnet.limits import MAX_DRAWS, MAX_PASSES
from pbgnet.records import MAX_COUNT, Count, Magnitude, Number, PositiveCount, Probability, Record

if TYPE_CHECKING:
    from pbgnet.claims.claim import Claim

CATONI_GRID = (8.0, 18.0, 40.5, 91.125, 205.03125)
"""Catoni's C is one of these over √n. The best C·√n is about √(2(KL + 5)/(L̂(1 − L̂))), which they span."""

Terms = Annotated[int, Field(strict=True, ge=1, le=MAX_COUNT * MAX_PASSES)]
OutputError = Annotated[float, Field(strict=True, ge=0, le=2)]

_CATONI = (
    "Catoni's bound, the least of (1 − exp(−C·{risk} − ({cost} + ln(5/δ))/n)) / (1 − exp(−C)) "
    f"for C·√n = {', '.join(f'{c:.10g}' for c in CATONI_GRID)}"
)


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

    def working(self, claim: "Claim") -> str:
        """The theorem and all the figures from which the claim's bound follows."""
        raise NotImplementedError


@dataclass(frozen=True)
class Gibbs(Evidence):
    """What was measured on the posterior. The fields are `Measurement`'s and `Certificate`'s of the same names."""

    kl: Magnitude
    risk_ceiling: Probability
    terms: Terms | None
    output_error: OutputError
    scale_index: PositiveCount | None
    tandem_risk: Probability | None
    feature_error: Probability = 0.0

    covers = (GIBBS,)
    formula: ClassVar[str]

    def working(self, claim: "Claim") -> str:
        slack = "rounding" if self.terms is None else "sampling and rounding"
        return (
            f"{self.formula}, with q = {figure(self.risk_ceiling)} (the empirical risk, with {slack} added), "
            f"KL = {figure(self.kl)}, n = {claim.n:,} and δ = {share(claim.delta)}"
        )


@dataclass(frozen=True)
class Seeger(Gibbs):
    theorem: Literal["seeger"] = "seeger"

    formula = "Seeger's bound, kl⁻¹(q, (KL + ln(2√n/δ))/n)"


@dataclass(frozen=True)
class CatoniGrid(Gibbs):
    theorem: Literal["catoni-grid"] = "catoni-grid"

    formula = _CATONI.format(risk="q", cost="KL")


@dataclass(frozen=True)
class TwiceGibbs(Evidence):
    """These predictors err only where the Gibbs predictor errs half the time. It reads the Gibbs claim."""

    theorem: Literal["twice-gibbs"] = "twice-gibbs"

    covers: ClassVar[tuple[str, ...]] = POSTERIOR_RULES
    factor: ClassVar[float] = 2.0

    def working(self, claim: "Claim") -> str:
        return f"{self.factor:g} times the bound on the Gibbs risk"


@dataclass(frozen=True)
class VoteOf51(TwiceGibbs):
    """A vote errs only if 26 of its 51 draws do, and P(Bin(51, p) ≥ 26) ≤ 1.55·p for every p."""

    theorem: Literal["vote-of-51"] = "vote-of-51"  # type: ignore[assignment]

    covers = (VOTE,)
    factor = 1.55


@dataclass(frozen=True)
class Tandem(Evidence):
    """It reads the Gibbs claim's KL and tandem risk."""

    theorem: Literal["tandem"] = "tandem"

    covers = (AVERAGE,)

    def working(self, claim: "Claim") -> str:
        return f"the tandem bound, 4·kl⁻¹(ê, (2·KL + ln(2√n/δ))/n), with n = {claim.n:,} and δ = {share(claim.delta)}"


@dataclass(frozen=True)
class Counted(Evidence):
    """A deterministic predictor's own `errors`, which include the `near_ties` that rounding could flip.

    With groups, `errors` is the sum of the groups' mean losses.
    """

    errors: Count | Magnitude
    near_ties: Count = 0

    any_risk = True

    def count(self, claim: "Claim") -> str:
        ties = f" (counting {self.near_ties:,} that rounding could flip)" if self.near_ties else ""
        if not claim.is_a_count:
            rate = figure(claim.metric.scaled(claim.empirical or 0))
            return f"a rate of {rate}{ties}, on average over n = {claim.n:,} {claim.counted_noun}s"
        return f"{counted(int(self.errors), 'error')}{ties} in n = {claim.n:,} rows"


@dataclass(frozen=True)
class HeldOut(Counted):
    """For a predictor that was built without the bound rows."""

    covers = (PRIOR, NETWORK, TESTED, GIVEN)
    purpose = HOLDOUT
    formula: ClassVar[str]

    def working(self, claim: "Claim") -> str:
        return self.formula.format(count=self.count(claim), delta=share(claim.delta))


@dataclass(frozen=True)
class ClopperPearson(HeldOut):
    """The binomial bound."""

    theorem: Literal["clopper-pearson"] = "clopper-pearson"

    formula = "the Clopper–Pearson bound for {count}, at δ = {delta}"


@dataclass(frozen=True)
class Hoeffding(HeldOut):
    """For fractions whose means may differ, as those of runs in time do (Hoeffding 1963)."""

    theorem: Literal["hoeffding"] = "hoeffding"

    formula = "Hoeffding's bound, kl⁻¹(q, ln(1/δ)/n), where q is {count}, and δ = {delta}"


@dataclass(frozen=True)
class FromRows(HeldOut):
    """Its theorem reads every term, so it takes the rows to recompute the bound."""


@dataclass(frozen=True)
class Gaffke(FromRows):
    theorem: Literal["gaffke"] = "gaffke"

    formula = "Gaffke's bound, which reads every loss, for {count}, at δ = {delta}"


@dataclass(frozen=True)
class Bets(FromRows):
    theorem: Literal["bets"] = "bets"

    formula = "the betting bound, which reads every loss and its weight, for {count}, at δ = {delta}"


@dataclass(frozen=True)
class ByClass(FromRows):
    theorem: Literal["by-class"] = "by-class"

    formula = "the value at the given prevalence if each class is at its own bound, for {count}. They share δ = {delta}"


@dataclass(frozen=True)
class Pairings(FromRows):
    theorem: Literal["pairings"] = "pairings"

    formula = "the bound over all pairings of the class's rows with others, for {count}, at δ = {delta}"


@dataclass(frozen=True)
class Compression(Counted):
    """Pick-to-Learn. Its `errors` include all the rows that it `picked`, and it kept the best of so many `stops`.

    The model holds those rows, and the `starting` rows that were set aside.
    """

    picked: Count = 0
    starting: Count = 0
    stops: PositiveCount = 1
    theorem: Literal["compression"] = "compression"

    covers = (NETWORK,)
    purpose = COMPRESSION
    any_risk = False

    @property
    def rows_held(self) -> str:
        return (
            f"This model holds {self.picked + self.starting:,} of its training rows, as numbers and with their labels. "
            "Share its file, or an export, only with those who may see the data."
        )

    def working(self, claim: "Claim") -> str:
        return (
            "Campi and Garatti's bound, the ε with δ·P(X > k) = n·ε·P(X = k) for X ~ Bin(n, ε), where k is "
            f"{self.count(claim)}, including the {self.picked:,} rows that it picked, and δ = {share(claim.delta)}"
        )


@dataclass(frozen=True)
class Drawn(Counted):
    """The best of so many `draws` from the posterior. The other fields are `DrawCertificate`'s."""

    log_ratio: Number = 0.0
    log_ratio_ceiling: Number = 0.0
    weights: Count = 0
    draws: Annotated[int, Field(strict=True, ge=1, le=MAX_DRAWS)] = 1

    covers = (DRAW, NETWORK)
    formula: ClassVar[str]

    def working(self, claim: "Claim") -> str:
        best = f" (its share, as the best of {self.draws:,} draws)" if self.draws > 1 else ""
        return (
            f"{self.formula}, with the rate q of {self.count(claim)}, a log density ratio of "
            f"R = {figure(self.log_ratio_ceiling)} and δ = {share(claim.delta)}{best}"
        )


@dataclass(frozen=True)
class SingleDraw(Drawn):
    theorem: Literal["single-draw"] = "single-draw"

    formula = "the single-draw bound, kl⁻¹(q, (R + ln(2√n/δ))/n)"


@dataclass(frozen=True)
class CatoniDraw(Drawn):
    theorem: Literal["catoni-draw"] = "catoni-draw"

    formula = "the single-draw form of " + _CATONI.format(risk="q", cost="R")


AnyEvidence = Annotated[
    Seeger
    | CatoniGrid
    | TwiceGibbs
    | VoteOf51
    | Tandem
    | ClopperPearson
    | Hoeffding
    | Gaffke
    | Bets
    | ByClass
    | Pairings
    | Compression
    | SingleDraw
    | CatoniDraw,
    Field(discriminator="theorem"),
]
