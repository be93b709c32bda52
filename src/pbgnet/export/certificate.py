"""The claim about an exported network, in named fields and in words."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Compression, Counted, Drawn
from pbgnet.claims.plan import COVERAGE, REQUIRED, TRADE_OFF
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.sentences import class_mix, promise
from pbgnet.claims.summary import assumed
from pbgnet.claims.wording import confidence, weakness
from pbgnet.records import to_json

_ONE_DRAW = "this is the one network drawn from this model (to keep the best of k draws, divide delta by k)"


@dataclass(frozen=True)
class DrawCertificate:
    """A bound on the error of one network h. It holds with probability 1 − `delta`, over the rows and any draw.

    Attributes:
        bound: By the `theorem`: such as "clopper-pearson", "gaffke", "compression" or "single-draw".
        empirical_risk: L̂(h), which is `errors` over `n`.
        errors: The bound rows that h gets wrong, or that are `near_ties`.
        near_ties: The bound rows on which rounding could change the class.
        log_ratio: ln(Q(h)/P(h)), over every copy in the tree; 0 if h was not drawn.
        log_ratio_ceiling: That, with the allowance for rounding. The theorem gets this.
        draw_delta: The share of `delta` that the theorem got, among the `priors` and draws that competed.
        weights: How many weights and biases h has.
        baseline_risk: The error of always guessing the commonest class.
        basis: What the user said about the rows, as in the model's certificate.
        description: What h is, in a few words.
        class_mix: The sentence that says which mix of classes the claims assume, if they do.
        claims: The claim that the other fields repeat, and then any requirement, its trade-off and any coverage.
    """

    bound: float
    empirical_risk: float
    errors: int | float
    near_ties: int
    n: int
    log_ratio: float
    log_ratio_ceiling: float
    delta: float
    draw_delta: float
    priors: int
    weights: int
    baseline_risk: float
    claims: tuple[Claim, ...] = field(repr=False)
    theorem: str = "single-draw"
    basis: Basis = field(default_factory=Basis)
    description: str = "one network"
    class_mix: str = ""

    @classmethod
    def of(cls, claim: Claim, weights: int, of_model: Certificate, description: str) -> "DrawCertificate":
        counted = claim.evidence
        assert isinstance(counted, Counted) and claim.empirical is not None
        draw = counted if isinstance(counted, Drawn) else Drawn(counted.errors)
        return cls(
            bound=claim.bound,
            empirical_risk=claim.empirical,
            errors=counted.errors,
            near_ties=counted.near_ties,
            n=claim.n,
            log_ratio=draw.log_ratio,
            log_ratio_ceiling=draw.log_ratio_ceiling,
            delta=claim.total_delta,
            draw_delta=claim.delta,
            priors=claim.priors,
            weights=weights,
            baseline_risk=of_model.baseline_risk,
            claims=(claim, *of_model.section(REQUIRED), *of_model.section(TRADE_OFF), *of_model.section(COVERAGE)),
            theorem=claim.theorem,
            basis=of_model.basis,
            description=description,
            class_mix="".join(class_mix(of_model)),
        )

    @property
    def deployed(self) -> bool:
        """Whether h is the network that the model's own `predict` runs."""
        return any(claim.predictor == NETWORK for claim in self.claims)

    @property
    def assumptions(self) -> tuple[str, ...]:
        claim = self.claims[0]
        held_out = not isinstance(claim.evidence, Drawn | Compression)
        usual = self.basis.assumptions(claim.noun, of_numbers=claim.of_numbers, held_out=held_out)
        return usual if self.deployed else (*usual, _ONE_DRAW)

    @property
    def weak(self) -> bool:
        """Whether it promises no more than always guessing the commonest class would."""
        return self.bound >= self.baseline_risk and len(self.claims) < 2 and not self.claims[0].of_numbers

    def sentences(self) -> list[str]:
        """The certificate in plain words, with the bound rounded up."""
        return [
            *self._headline(),
            f"That is {self.claims[0].working}.",
            f"The bound holds on its own, assuming that {'; '.join(self.assumptions)}.",
        ]

    def _headline(self) -> list[str]:
        sure, unit = f"With {confidence(self.delta)} confidence", self.claims[0].unit
        lines = [f"{sure}, {promise(claim, 'this model')}." for claim in self.claims[1:]]
        lines.append(f"{sure}, {promise(self.claims[0], 'the exported model')}.")
        lines += [f"It is {self.description}.", *self.basis.remarks(), *filter(None, [self.class_mix])]
        if isinstance(run := self.claims[0].evidence, Compression):
            lines.append(run.rows_held)
        if self.weak:
            lines.append(weakness(self.baseline_risk, unit))
        return [
            *lines,
            "This is what the fitted model's `predict` runs."
            if self.deployed
            else "The model's own bounds cover other predictors, and do not apply to this network.",
        ]

    def details(self) -> str:
        return "\n".join(self.sentences())

    def __str__(self) -> str:
        assumes = assumed(self.basis, self.claims[0].noun)
        return "\n".join([*self._headline(), assumes, "For the theorem, use --details or .details()."])

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values, with `weak` and `assumptions`."""
        claims = [claim.to_dict() for claim in self.claims]
        more = {"basis": to_json(self.basis), "claims": claims, "weak": self.weak}
        return {**asdict(self), **more, "assumptions": list(self.assumptions)}
