"""A certificate's numbers, arranged for a reader: the parts of its bound, and its bounds side by side."""

from dataclasses import dataclass
from decimal import Decimal

from pbgnet.certify.inequalities import sampled_risk_bound
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import HeldOut
from pbgnet.claims.ledger import SAMPLING
from pbgnet.claims.metrics import ERROR
from pbgnet.claims.plan import REPORTED, REQUIRED, TABLES
from pbgnet.claims.predictors import PREDICTORS
from pbgnet.claims.sentences import stated, subject
from pbgnet.claims.wording import figure, percent
from pbgnet.errors import InputError, VoidCertificateError

EMPIRICAL = "Empirical risk"
COMPLEXITY = "Complexity"
SAMPLING_SLACK = "Sampling slack"
NUMERICAL_SLACK = "Numerical slack"


@dataclass(frozen=True)
class Part:
    """One part of a bound. The values add up to the bound, and the `printed` ones to the printed bound."""

    name: str
    value: float
    printed: str


def split_bound(certificate: Certificate) -> list[Part]:
    """The empirical risk, the complexity, the sampling slack if the risk was sampled, and the numerical slack.

    Each slack is what it adds to the empirical risk. The complexity is what the theorem adds to their sum.
    """
    c = certificate
    if not c.gibbs_claim:
        raise InputError("Only a PAC-Bayes bound has these parts, and this certificate has none. Use plot_comparison.")
    if not 0 <= c.empirical_risk <= c.risk_ceiling <= c.gibbs_bound <= 1:
        raise VoidCertificateError(
            "This certificate's bound is below its own empirical risk and slack. Check the model with `pbgnet verify`."
        )
    values, sampled = {EMPIRICAL: c.empirical_risk}, c.empirical_risk
    if c.terms is not None:
        sampled = min(sampled_risk_bound(c.empirical_risk, c.terms, c.ledger.share(SAMPLING)), c.risk_ceiling)
        values[SAMPLING_SLACK] = sampled - c.empirical_risk
    values[NUMERICAL_SLACK] = c.risk_ceiling - sampled

    left, parts = Decimal(percent(c.gibbs_bound)[:-1]), []
    for name, value in values.items():
        shown = min(left, Decimal(percent(value)[:-1] if name == EMPIRICAL else f"{100 * value:.2f}"))
        parts.append(Part(name, value, f"{shown}%"))
        left -= shown
    return [parts[0], Part(COMPLEXITY, c.gibbs_bound - c.risk_ceiling, f"{left}%"), *parts[1:]]


@dataclass(frozen=True)
class BoundRow:
    """One claim as the page lists it. Only one `on_error` can be compared with guessing."""

    name: str
    bound: float
    stated: str
    covers: str
    working: str
    holdout: bool
    on_error: bool


def bound_rows(c: Certificate) -> list[BoundRow]:
    """Every claim that is in no table and serves no metric: the one on `predict` first, and then the Gibbs bound."""
    ordered = sorted(
        (claim for claim in c.claims if claim.section not in (*TABLES, REPORTED)),
        key=lambda claim: (claim is not c.prediction_claim, claim is not c.gibbs_claim),
    )
    return [
        BoundRow(
            name=_name(claim, c),
            bound=claim.bound,
            stated=stated(claim),
            covers=_covers(claim, c),
            working=_working(claim, c),
            holdout=isinstance(claim.evidence, HeldOut),
            on_error=claim.risk == ERROR.name,
        )
        for claim in ordered
    ]


def _name(claim: Claim, c: Certificate) -> str:
    if claim.risk != ERROR.name or claim.subgroup:
        return _sentence_case(subject(claim))
    named = {"Prediction": c.prediction_claim, "Gibbs": c.gibbs_claim, "Tandem": c.tandem_claim}
    return next((name for name, each in named.items() if each is claim), "Hold-out") + " bound"


def _covers(claim: Claim, c: Certificate) -> str:
    predictor = PREDICTORS[claim.predictor]
    if claim.predictor != c.rule:
        covers = f"{_sentence_case(predictor)}. This model does not predict with it."
        if c.section(REQUIRED):
            covers += " It has no threshold, so it can err less often overall, and miss the requirement."
        return covers
    if claim is c.tandem_claim:
        return "The model's predictions again, by a second theorem."
    return "The model's predictions." if c.held_out else f"The model's predictions: {predictor}."


def _working(claim: Claim, c: Certificate) -> str:
    if claim is c.tandem_claim and c.tandem_risk is not None:
        return f"{_sentence_case(claim.working)}; ê = {figure(c.tandem_risk)} and KL = {figure(c.kl)}."
    return f"{_sentence_case(claim.working)}."


def _sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
