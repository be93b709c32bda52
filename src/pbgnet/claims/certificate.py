"""The certificate: a model's claims, and the named fields through which most programs read them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from html import escape
from operator import attrgetter
from typing import Any, cast

from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Gibbs, Tandem
from pbgnet.claims.flat import FlatCertificate
from pbgnet.claims.ledger import Ledger, Share
from pbgnet.claims.predictors import GIBBS, NETWORK, POSTERIOR_RULES, PRIOR, TESTED
from pbgnet.claims.questions import TARGET
from pbgnet.claims.risks import ERROR, Label
from pbgnet.claims.sentences import sentences
from pbgnet.claims.wording import ASSUMPTIONS, FRESH_ASSUMPTIONS, GROUPED_ASSUMPTIONS
from pbgnet.errors import InputError

_NAMED_FIELDS = tuple(named.name for named in fields(FlatCertificate))


def _view(claim: str, path: str) -> Any:
    """A field that reads `path` from one of the certificate's claims, and is None without that claim."""

    def read(certificate: "Certificate") -> Any:
        found = getattr(certificate, claim)
        return found and attrgetter(path)(found)

    return property(read)


def _loosely(part: Any) -> str | None:
    return None if part is None else str(part).strip().casefold().removesuffix(".0")


@dataclass(frozen=True, init=False)
class Certificate:
    """Bounds on the error on new data. Each holds, on its own, with probability at least 1 − `delta`.

    It holds `claims`, `rule` and `baseline_risk`. The other fields are views of the claims, and it can be built
    from them too.

    Attributes:
        claims: Every bound, each with its predictor, risk, theorem and ledger.
        bound: On the Gibbs risk: the error of a network drawn afresh from the posterior for each row. A
            certificate of one predictor alone, from `check` or `certify_network`, repeats `prediction_bound` here.
        prediction_bound: On the error of `predict`; None where pbgnet supplies no `predict`.
        holdout_bound: Clopper–Pearson, on the learned prior's own predictions; None without such a prior.
        tandem_bound: On the error of the sign of `decision_function`, for two-class sign networks. It is a second
            theorem's where the posterior is deployed, and otherwise `prediction_bound`.
        empirical_risk: L̂ as measured on the `n` bound rows.
        risk_ceiling: L̂ with its sampling, quadrature and rounding errors added. The theorem gets this.
        kl: KL(posterior‖prior), in nats.
        ledger: How `delta` was divided for `bound`.
        priors: How many priors competed for `bound`.
        scale_index: The place of the prior's scale in its grid, if it was chosen from one.
        rule: The predictor that `predict` runs: "network", "average", "pairwise", "vote" or "prior".

    The other attributes repeat the `Measurement`.
    """

    bound: float = _view("main_claim", "bound")
    prediction_bound: float | None = _view("prediction_claim", "bound")
    holdout_bound: float | None = _view("holdout_claim", "bound")
    tandem_bound: float | None = _view("sign_claim", "bound")
    empirical_risk: float = _view("main_claim", "empirical")
    risk_ceiling: float = _view("gibbs_claim", "evidence.risk_ceiling")
    kl: float = _view("gibbs_claim", "evidence.kl")
    n: int = _view("main_claim", "n")
    delta: float = _view("main_claim", "total_delta")
    ledger: Ledger = _view("main_claim", "ledger")  # noqa: RUF009
    priors: int = _view("main_claim", "priors")
    scale_index: int | None = _view("gibbs_claim", "evidence.scale_index")
    rule: str | None = None
    terms: int | None = _view("gibbs_claim", "evidence.terms")
    output_error: float = _view("gibbs_claim", "evidence.output_error")
    tandem_risk: float | None = _view("gibbs_claim", "evidence.tandem_risk")
    holdout_errors: int | None = _view("holdout_claim", "evidence.errors")
    baseline_risk: float = 0.5
    claims: tuple[Claim, ...] = field(default=(), repr=False)

    def __init__(self, *values: Any, claims: Iterable[Claim] = (), **named: Any) -> None:
        named |= dict(zip(_NAMED_FIELDS, values, strict=False))
        vars(self).update(claims=tuple(claims), rule=named.get("rule"), baseline_risk=named.get("baseline_risk", 0.5))
        # `dataclasses.replace` passes the old claims with the changed field, which then has the last word.
        if not self.claims or any(getattr(self, name) != value for name, value in named.items()):
            vars(self).update(claims=FlatCertificate(**named).to_claims())

    @property
    def run(self) -> Any:
        """For a user's own module, the record of how it was certified, which `custom.save` and the report read."""
        return vars(self).get("run")

    def made_by(self, run: Any) -> "Certificate":
        certificate = self.with_claims(self.claims)
        vars(certificate)["run"] = run
        return certificate

    def with_claims(self, claims: Iterable[Claim]) -> "Certificate":
        """A certificate with other claims. `dataclasses.replace` would let the old named fields overrule them."""
        return Certificate(claims=claims, rule=self.rule, baseline_risk=self.baseline_risk)

    def claim(
        self,
        risk: str = ERROR.name,
        *,
        label: Label | None = None,
        subgroup: tuple[Any, Any] | None = None,
        predictor: str | None = None,
    ) -> Claim:
        """The claim on a risk of the predictor that `predict` runs, or of another `predictor`.

        A `subgroup` is a column and a value, such as ("sex", "F"). A target or its price comes before a table's
        claim on the same risk.
        """
        predictor = predictor or self.rule or GIBBS
        found = [k for k in self.claims if (k.predictor, k.risk, k.label) == (predictor, risk, label)]
        for spell in (repr, _loosely):
            for claim in found:
                if [spell(part) for part in claim.subgroup or ()] == [spell(part) for part in subgroup or ()]:
                    return claim
        held = "; ".join(f"the {claim.subject} of {claim.predictor!r}" for claim in self.claims[:12])
        raise InputError(
            f"There is no claim on {risk!r} with label={label!r} and subgroup={subgroup!r} for {predictor!r}. "
            f"There are: {held}{'; and more in `claims`' * (len(self.claims) > 12)}."
        )

    def section(self, name: str) -> list[Claim]:
        """The claims of the table "classes" or "subgroups", or the one that is the "target" or its "price"."""
        return [claim for claim in self.claims if claim.section == name]

    def check_ledgers(self) -> None:
        """Refuse a claim that spends more than its δ. One that is read from a file may."""
        for claim in self.claims:
            Ledger(claim.total_delta, claim.shares)

    def _on_error(self, theorem: type) -> list[Claim]:
        return [claim for claim in self.claims if claim.is_overall and isinstance(claim.evidence, theorem)]

    @property
    def gibbs_claim(self) -> Claim:
        """A certificate from `check` or `certify_network` has none."""
        return cast(Claim, next(iter(self._on_error(Gibbs)), None))

    @property
    def main_claim(self) -> Claim:
        return self.gibbs_claim or self.claims[0]

    @property
    def prediction_claim(self) -> Claim | None:
        return next((claim for claim in self._on_error(object) if claim.predictor == self.rule), None)

    @property
    def tandem_claim(self) -> Claim | None:
        return next(iter(self._on_error(Tandem)), None)

    @property
    def sign_claim(self) -> Claim | None:
        """The claim about the sign of a two-class sign network's `decision_function`."""
        if self.rule in (NETWORK, PRIOR) and self.tandem_risk is not None:
            return self.prediction_claim
        return self.tandem_claim

    @property
    def holdout_claim(self) -> Claim | None:
        return next((claim for claim in reversed(self._on_error(object)) if claim.predictor == PRIOR), None)

    @property
    def assumptions(self) -> tuple[str, ...]:
        independent, *others = GROUPED_ASSUMPTIONS if self.main_claim.grouped else ASSUMPTIONS
        return (independent, *(FRESH_ASSUMPTIONS if self.rule == TESTED else others))

    @property
    def weak(self) -> bool:
        """Whether it promises no more than always guessing the commonest class would. A target that is met is not."""
        if self.section(TARGET):
            return False
        promised = self.bound if self.rule in (None, *POSTERIOR_RULES) else self.prediction_bound
        return promised is None or promised >= min(self.baseline_risk, 1.0)

    def sentences(self) -> list[str]:
        """The certificate in plain words, the deployed predictor first, and with every bound rounded up."""
        return sentences(self)

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def _repr_html_(self) -> str:
        first, *rest = (escape(line).replace("`predict`", "<code>predict</code>") for line in self.sentences())
        ledger = (self.prediction_claim or self.main_claim).ledger
        shares = "".join(f"<tr><td>{escape(s.purpose)}</td><td>{s.delta:.3g}</td></tr>" for s in ledger)
        return (
            f"<div><p><strong>{first}</strong></p>{''.join(f'<p>{line}</p>' for line in rest)}"
            f"<table><tr><th>Use of δ</th><th>Share</th></tr>{shares}</table></div>"
        )

    def named_fields(self) -> dict[str, Any]:
        """Every field but `claims`, as JSON values."""
        ledger = [asdict(share) for share in self.main_claim.shares]
        return {name: ledger if name == "ledger" else getattr(self, name) for name in _NAMED_FIELDS}

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values."""
        return {**self.named_fields(), "claims": [claim.to_dict() for claim in self.claims]}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Certificate":
        """The inverse of `to_dict`, with or without its `claims`. It recomputes nothing."""
        ledger = Ledger(fields["delta"], tuple(Share(**share) for share in fields["ledger"]))
        return cls(**{**fields, "ledger": ledger, "claims": map(Claim.from_dict, fields.get("claims", ()))})
