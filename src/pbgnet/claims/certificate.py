"""The certificate: a model's claims, and the named fields through which most programs read them."""

import re
from dataclasses import asdict, dataclass, field, replace
from operator import attrgetter
from typing import Annotated, Any, cast

from pbgnet.claims.basis import Basis, Period
from pbgnet.claims.claim import Claim
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.evidence import Gibbs, HeldOut, Tandem
from pbgnet.claims.ledger import Ledger
from pbgnet.claims.metrics import ERROR, GRADE, Label, Prevalence
from pbgnet.claims.plan import REPORTED, REQUIRED, SEARCHED
from pbgnet.claims.predictors import GIBBS, POSTERIOR_RULES, PRIOR, TESTED
from pbgnet.claims.reported import MetricBound, find
from pbgnet.claims.rule import Coverage
from pbgnet.claims.sentences import findings, sentences
from pbgnet.claims.summary import summarise
from pbgnet.errors import InputError
from pbgnet.records import NOT_IN_JSON, Count, Probability, Record, Text, parse, to_json

_NAMED_FIELDS = (
    *("gibbs_bound", "prediction_bound", "holdout_bound", "tandem_bound", "empirical_risk", "risk_ceiling", "kl", "n"),
    *("delta", "priors", "scale_index", "rule", "terms", "output_error", "tandem_risk", "holdout_errors"),
    "baseline_risk",
)


def _view(claim: str, path: str) -> Any:
    """A field that reads `path` from one of the certificate's claims, and is None without that claim."""

    def read(certificate: "Certificate") -> Any:
        found = getattr(certificate, claim)
        return found and attrgetter(path)(found)

    return property(read)


def _loosely(part: Any) -> str | None:
    return None if part is None else str(part).strip().casefold().removesuffix(".0")


@dataclass(frozen=True)
class Certificate(Record):
    """Bounds on the error on new data. Each holds, on its own, with probability at least 1 − `delta`.

    It holds `claims`, `rule`, `baseline_risk` and `basis`. The other attributes are views of those.

    Attributes:
        claims: Every bound, each with its predictor, risk, theorem and ledger.
        prediction_bound: On the error of `predict`; None where pbgnet supplies no `predict`.
        gibbs_bound: On the Gibbs risk: the error of a network drawn afresh from the posterior for each row. None
            without a posterior.
        description: What the model is, such as "a linear classifier on 9 principal components".
        holdout_bound: The bound from held-out rows on a learned prior's own predictions, or on a model without a
            posterior; otherwise None.
        tandem_bound: On the error of the sign of `decision_function`, for two-class sign networks that deploy their
            posterior. It is a second theorem's, beside `prediction_bound`.
        empirical_risk: L̂ as measured on the `n` bound rows.
        risk_ceiling: L̂ with its sampling, quadrature and rounding errors added. The theorem gets this.
        kl: KL(posterior‖prior), in nats.
        ledger: How `delta` was divided for `gibbs_bound`, or without one for `prediction_bound`.
        priors: How many priors competed for that bound.
        scale_index: The place of the prior's scale in its grid, if it was chosen from one.
        rule: The predictor that `predict` runs: "network", "average", "pairwise", "vote", "prior" or "given".
        independent: Whether it rests on the user's word that the rows are independent.
        period: The `start` and the `end` of the bound rows, if they were split by time.
        threshold: With a requirement, the score beyond which the class is predicted, or a row is answered.
        threshold_rule: The sentence that says how the `threshold` is applied.
        prediction_rule: For a table of outputs, the sentence that says what counts as a prediction, if that is needed.
        set_rule: The sentence that says which classes a set holds.
        target_unit: The unit of the predictions, the tolerance and the intervals, such as "kg" or "days"; or "".
        coverage: With sets or intervals, their `level`, their `cutoffs` and their mean `size`.
        comparisons: With other models' predictions, how the errors differ. They hold jointly. `comparison` is the
            first.
        metrics: The bounds on the metrics that were asked for. `metric` gives one.
        class_mix: Each class with its share of new rows, as the claims assume it: the given prevalence, or else
            that of the rows.
        no_class: How many of a file's answers were no class. They count as wrong.
        run: For a user's own module or predictions, the record of how they were certified.

    The other attributes repeat the `Measurement`.
    """

    claims: tuple[Claim, ...] = field(repr=False)
    rule: Text | None = None
    baseline_risk: Probability = 0.5
    basis: Basis = field(default_factory=Basis)
    comparisons: tuple[Comparison, ...] = ()
    no_class: Count = 0
    run: Annotated[Any, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    description: Annotated[str | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    threshold: Annotated[float | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    threshold_rule: Annotated[str | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    prediction_rule: Annotated[str | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    set_rule: Annotated[str | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    coverage: Annotated[Coverage | None, NOT_IN_JSON] = field(default=None, repr=False, compare=False)
    class_mix: Annotated[Prevalence, NOT_IN_JSON] = field(default=(), repr=False, compare=False)

    gibbs_bound = _view("gibbs_claim", "bound")
    prediction_bound = _view("prediction_claim", "bound")
    holdout_bound = _view("holdout_claim", "bound")
    tandem_bound = _view("tandem_claim", "bound")
    empirical_risk = _view("main_claim", "empirical")
    risk_ceiling = _view("gibbs_claim", "evidence.risk_ceiling")
    kl = _view("gibbs_claim", "evidence.kl")
    n = _view("main_claim", "n")
    delta = _view("main_claim", "total_delta")
    ledger = _view("main_claim", "ledger")
    priors = _view("main_claim", "priors")
    scale_index = _view("gibbs_claim", "evidence.scale_index")
    terms = _view("gibbs_claim", "evidence.terms")
    output_error = _view("gibbs_claim", "evidence.output_error")
    tandem_risk = _view("gibbs_claim", "evidence.tandem_risk")
    holdout_errors = _view("holdout_claim", "evidence.errors")
    target_unit = _view("main_claim", "target_unit")

    def __post_init__(self) -> None:
        object.__setattr__(self, "claims", tuple(self.claims))

    @property
    def independent(self) -> bool:
        return self.basis.independent

    @property
    def comparison(self) -> Comparison | None:
        return next(iter(self.comparisons), None)

    @property
    def period(self) -> Period | None:
        return self.basis.period

    def resting_on(self, basis: Basis) -> "Certificate":
        """The same bounds, with what the user said about the rows."""
        claims = tuple(replace(claim, timed=basis.period is not None) for claim in self.claims)
        return replace(self, claims=claims, basis=basis)

    def described(self, group_column: str | None, target_unit: str = "", **decisions: Any) -> "Certificate":
        """The same bounds, with what else a reader is told of their model: its groups, unit and decision rules."""
        name = re.sub(r"(?i)[_ ]?id$|s$", "", group_column or "")
        group_name = name if re.fullmatch(r"\w[\w -]{1,29}", name) else None
        claims = tuple(replace(claim, group_name=group_name, target_unit=target_unit) for claim in self.claims)
        return replace(self, claims=claims, **decisions)

    def claim(
        self,
        risk: str = ERROR.name,
        *,
        label: Label | None = None,
        subgroup: tuple[Any, Any] | None = None,
        predictor: str | None = None,
    ) -> Claim:
        """The claim on a risk of the predictor that `predict` runs, or of another `predictor`.

        A `subgroup` is a column and a value, such as ("sex", "F"). A requirement or its trade-off comes before a
        table's claim on the same risk.
        """
        predictor = predictor or self.rule or GIBBS
        risk = GRADE.name if risk == ERROR.name and self.main_claim.grading else risk
        found = [k for k in self.claims if (k.predictor, k.risk, k.label) == (predictor, risk, label)]
        for spell in (repr, _loosely):
            for claim in found:
                if [spell(part) for part in claim.subgroup or ()] == [spell(part) for part in subgroup or ()]:
                    return claim
        held = "; ".join(f"the {claim.subject} of {claim.predictor!r}" for claim in self.claims[:12])
        if len(self.claims) > 12:
            held += "; and more in `claims`"
        raise InputError(
            f"There is no claim on {risk!r} with label={label!r} and subgroup={subgroup!r} for {predictor!r}. "
            f"There are: {held}."
        )

    def metric(self, name: str, *, label: Label | None = None, subgroup: tuple[Any, Any] | None = None) -> MetricBound:
        """A metric that was asked for, such as "f1" or "recall:died", with its `measured` value and its `bound`.

        "accuracy" and "error" are always there, or for grades "mean". Those also take a `subgroup`.
        """
        reported, named = find(name)
        label = named if label is None else label
        asked = {k: claims for k, claims in self._by_metric().items() if find(k)[0] is reported and not subgroup}
        if label is not None:
            matching = ([k for k in claims if _loosely(k.label) == _loosely(label)] for claims in asked.values())
            asked = dict.fromkeys([reported.name], next(filter(None, matching), []))
        if claims := asked.get(reported.name) or next(iter(asked.values()), None):
            return self._metric_of(claims)
        own = self.prediction_claim
        if own is not None and own.risk == reported.metric.name:
            return MetricBound.of(reported, [self.claim(own.risk, subgroup=subgroup) if subgroup else own])
        if own is not None and own.grading:
            raise InputError(f"This certificate is about grades, so it has no bound on {name!r}. Ask for 'mean'.")
        raise InputError(
            f"This certificate has no bound on {name!r} for these rows. Ask for it beforehand, with "
            f"metrics=[{name!r}] (--metric)."
        )

    @property
    def metrics(self) -> list[MetricBound]:
        return [self._metric_of(claims) for claims in self._by_metric().values()]

    def _by_metric(self) -> dict[str, list[Claim]]:
        found: dict[str, list[Claim]] = {}
        for claim in self.section(REPORTED):
            found.setdefault(str(claim.reported_as), []).append(claim)
        return found

    def _metric_of(self, claims: list[Claim]) -> MetricBound:
        """A requirement on the same rate takes its place, since that pays nothing for the threshold."""
        required = [k for k in self.section(REQUIRED) if [k.question] == [each.question for each in claims]]
        return MetricBound.of(find(str(claims[0].reported_as))[0], required or claims)

    def depends_on_mix(self, claim: Claim) -> bool:
        """Whether it is for the `class_mix`. A given prevalence applies to the deployed predictor alone."""
        applies = claim.predictor == self.rule or not self.basis.prevalence
        return applies and claim.metric.depends_on_mix(claim.label, len(self.class_mix))

    def section(self, name: str) -> list[Claim]:
        """Of "classes", "subgroups", "metrics" or "coverage"; a requirement ("target"); or its trade-off ("price")."""
        return [claim for claim in self.claims if claim.section == name]

    def check_ledgers(self) -> None:
        """Refuse a claim that spends more than its δ. One that is read from a file may."""
        for claim in self.claims:
            Ledger(claim.total_delta, claim.shares)

    def _on_error(self, theorem: Any) -> list[Claim]:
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
        """On the error of `predict`. Numbers without a tolerance have none, so their intervals' claim stands in."""
        own = (claim for claim in self._on_error(object) if claim.predictor == self.rule)
        return next(own, self.claims[0] if self.claims[0].of_numbers else None)

    @property
    def promises(self) -> list[Claim]:
        """The claims that were asked for by their level: any requirement, and then any coverage."""
        return [claim for section in SEARCHED for claim in self.section(section)[:1]]

    @property
    def further_claims(self) -> list[Claim]:
        """Those on other metrics than the error that are in no section. Each holds on its own."""
        return [claim for claim in self.section("") if not claim.is_overall]

    @property
    def checked(self) -> bool:
        """Whether the model was fitted elsewhere or earlier, so that none of these rows was its to learn from."""
        return self.rule == TESTED or self.basis.trained_elsewhere

    @property
    def held_out(self) -> bool:
        """Whether all its claims are hold-out bounds, so that it has no prior and no posterior."""
        return all(isinstance(claim.evidence, HeldOut) for claim in self.claims)

    @property
    def tandem_claim(self) -> Claim | None:
        return next(iter(self._on_error(Tandem)), None)

    @property
    def holdout_claim(self) -> Claim | None:
        if self.gibbs_claim is None:
            return next(iter(self._on_error(HeldOut)), None)
        return next((claim for claim in reversed(self._on_error(object)) if claim.predictor == PRIOR), None)

    @property
    def assumptions(self) -> tuple[str, ...]:
        claim = self.main_claim
        return self.basis.assumptions(
            claim.noun, checked=self.checked, of_numbers=not claim.of_classes, held_out=self.held_out
        )

    @property
    def remarks(self) -> list[str]:
        """What a reader must see beside the headline."""
        return [*findings(self), *self.basis.remarks(checked=self.checked)]

    @property
    def weak(self) -> bool:
        """Whether the bound is no better than always guessing the commonest class. False if a requirement is met."""
        if self.promises or not self.main_claim.of_classes:
            return False
        promised = self.gibbs_bound if self.rule in (None, *POSTERIOR_RULES) else self.prediction_bound
        return promised is None or promised >= min(self.baseline_risk, 1.0)

    def sentences(self) -> list[str]:
        """The lines of `details`."""
        return sentences(self)

    def details(self) -> str:
        """Every bound with its theorem and its share of δ, and all the assumptions. `print` gives the short form."""
        return "\n".join(self.sentences())

    def __repr__(self) -> str:
        names = ("prediction_bound", "empirical_risk", "n", "delta") if self.held_out else _NAMED_FIELDS
        shown = (f"{name}={value!r}" for name in names if (value := getattr(self, name)) is not None)
        return f"Certificate({', '.join(shown)})"

    def __str__(self) -> str:
        return str(summarise(self))

    def _repr_html_(self) -> str:
        return summarise(self).as_html()

    def named_fields(self) -> dict[str, Any]:
        """The figures that the attributes give, as JSON values."""
        ledger = [asdict(share) for share in self.main_claim.shares]
        return {name: getattr(self, name) for name in _NAMED_FIELDS} | {"ledger": ledger}

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values."""
        rules = ("threshold", "threshold_rule", "prediction_rule", "set_rule")
        others = ("description", "coverage", "target_unit", "comparison", "comparisons", "no_class", "class_mix")
        more = {name: to_json(getattr(self, name)) for name in (*rules, *others)}
        claims = [
            k.to_dict() | {"class_mix": more["class_mix"] if self.depends_on_mix(k) else None} for k in self.claims
        ]
        metrics = [each.to_dict() for each in ([self.metric("mean")] if self.main_claim.grading else self.metrics)]
        return {**self.named_fields(), **to_json(self.basis), **more, "metrics": metrics, "claims": claims}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Certificate":
        """The inverse of `to_dict`. It recomputes nothing."""
        basis = parse(Basis, {name: fields[name] for name in asdict(Basis()) if name in fields}, "certificate")
        claims = tuple(map(Claim.from_dict, fields["claims"]))
        listed = fields.get("comparisons") or filter(None, [fields.get("comparison")])
        comparisons = tuple(parse(Comparison, each, "comparison") for each in listed)
        return cls(claims, fields["rule"], fields["baseline_risk"], basis, comparisons, fields.get("no_class", 0))
