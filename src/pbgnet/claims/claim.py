"""One bound on one risk of one predictor, with all that it takes to recompute it."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from pbgnet.claims.evidence import AnyEvidence
from pbgnet.claims.ledger import Ledger, Share
from pbgnet.claims.risks import ERROR, RISKS, Label
from pbgnet.records import Count, Delta, PositiveCount, Probability, Record, Text, parse, require, to_json

Shares = Annotated[tuple[Share, ...], Field(min_length=1, max_length=100)]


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
    evidence: AnyEvidence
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

    @property
    def working(self) -> str:
        """The theorem, and the figures from which `bound` can be recomputed."""
        return self.evidence.working(self)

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
