"""Whether each claim's ledger and bound follow from its recorded figures. There is one checker for each theorem."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim, ClopperPearson, Seeger, Tandem, TwiceGibbs
from pbgnet.claims.ledger import HOLDOUT, OTHER_CLAIMS, OTHER_PRIORS, OTHER_SCALES, SAMPLING, THEOREM
from pbgnet.claims.risks import ERROR, RISKS
from pbgnet.storage.header import Header
from pbgnet.verify.arithmetic import clopper_pearson, kl_inverse
from pbgnet.verify.verdict import Check, compare

BOUND_TOLERANCE = 1e-10  # above the margin that training's root finding adds
SHARE_TOLERANCE = 1e-12  # relative; training rounds shares down by less
_ROUNDING = 1e-9  # the allowance that docs/method.md requires

Shares = dict[str, float]


def check_claims(header: Header, c: Certificate) -> list[Check]:
    search = header.fit.search
    winners = "; ".join(f"{row.source}, {row.prior_rows} rows" for row in search if row.outcome == "chosen")
    own = f"{header.prior.source}, {header.fit.prior_rows} rows"
    checks = [compare("winning prior", winners, own, note="The search's winner is not this model.")]
    for claim in c.claims:
        checks += [
            compare(
                "priors", claim.priors, len({row.prior for row in search}), note="The search lists another number."
            ),
            compare("confidence", claim.total_delta, c.delta, note="Every claim must have the certificate's delta."),
            *_CHECKERS[type(claim.evidence)](claim, c, len(header.schema.classes)),
        ]
    return checks


def _seeger(claim: Claim, c: Certificate, classes: int) -> list[Check]:
    shares = _pac_bayes_shares(c)
    return [
        *_check_ledger(claim, shares),
        _follows("risk ceiling", c.risk_ceiling, _risk_ceiling(c, shares)),
        _follows("bound", claim.bound, _gibbs_bound(c, shares)),
    ]


def _twice_gibbs(claim: Claim, c: Certificate, classes: int) -> list[Check]:
    shares = _pac_bayes_shares(c)
    bound = _for_predictions(_gibbs_bound(c, shares), c.output_error, 1)
    return [*_check_ledger(claim, shares), _unmeasured(claim), _follows("prediction bound", claim.bound, bound)]


def _tandem(claim: Claim, c: Certificate, classes: int) -> list[Check]:
    assert isinstance(claim.evidence, Tandem)
    shares = _pac_bayes_shares(c)
    ceiling = min(1.0, claim.evidence.tandem_risk + c.output_error + _ROUNDING)
    bound = _for_predictions(kl_inverse(ceiling, _complexity(c, shares, draws=2)), c.output_error, 2)
    return [*_check_ledger(claim, shares), _unmeasured(claim), _follows("tandem bound", claim.bound, bound)]


def _clopper_pearson(claim: Claim, c: Certificate, classes: int) -> list[Check]:
    assert isinstance(claim.evidence, ClopperPearson)
    errors, name, each = claim.evidence.errors, holdout_name(claim), c.delta / c.priors
    own = each / classes if RISKS[claim.risk].by_class else each
    shares = {HOLDOUT: own, OTHER_CLAIMS: each - own, OTHER_PRIORS: each * (c.priors - 1)}
    bound = clopper_pearson(errors, claim.n, own)
    return [
        *_check_ledger(claim, shares, f"{name} "),
        _follows(f"{name} rate", claim.empirical, errors / claim.n if claim.n else None),
        _follows(f"{name} bound", claim.bound, bound),
        *([_follows("prediction bound", claim.bound, bound)] if claim is c.prediction_claim else []),
    ]


_CHECKERS: dict[Any, Callable[[Claim, Certificate, int], list[Check]]] = {
    Seeger: _seeger,
    TwiceGibbs: _twice_gibbs,
    Tandem: _tandem,
    ClopperPearson: _clopper_pearson,
}


def holdout_name(claim: Claim) -> str:
    """What the checks of a hold-out claim are called."""
    if claim.risk == ERROR.name:
        return "hold-out"
    return f"hold-out {claim.risk}" + ("" if claim.label is None else f" of {claim.label!a}")


def _follows(name: str, recorded: float | None, recomputed: float | None) -> Check:
    return compare(name, recorded, recomputed, BOUND_TOLERANCE, "It does not follow from the recorded measurements.")


def _unmeasured(claim: Claim) -> Check:
    return compare("measured error", claim.empirical, None, note="This theorem does not measure its predictor.")


def _surprise(delta: float) -> float:
    return -math.log(delta) if delta > 0 else math.inf


def _risk_ceiling(c: Certificate, shares: Shares) -> float:
    risk = c.empirical_risk
    if c.terms is not None:
        risk = kl_inverse(risk, _surprise(shares[SAMPLING]) / c.terms)
    return min(1.0, risk + c.output_error / 2 + _ROUNDING)


def _complexity(c: Certificate, shares: Shares, draws: int) -> float:
    """(KL + ln(2√n/δ))/n, for a loss of so many independent `draws` from the posterior."""
    kl = c.kl * (1 + _ROUNDING) + _ROUNDING
    return (draws * kl + math.log(4 * c.n) / 2 + _surprise(shares[THEOREM])) / c.n


def _gibbs_bound(c: Certificate, shares: Shares) -> float:
    return kl_inverse(_risk_ceiling(c, shares), _complexity(c, shares, draws=1))


def _for_predictions(risk: float, error: float, draws: int) -> float:
    return min(1.0, risk * (2 / (1 - error)) ** draws) if error < 1 else 1.0


def _recorded_share(claim: Claim, purpose: str) -> float:
    return math.fsum(share.delta for share in claim.shares if share.purpose == purpose)


def _pac_bayes_shares(c: Certificate) -> Shares:
    """The part of δ for sampling is the user's choice, and is one for all claims. The rest follows from it."""
    sampling = 0.0 if c.terms is None else _recorded_share(c.gibbs_claim, SAMPLING)
    each = max(0.0, c.delta - sampling) / c.priors
    kept = each if c.scale_index is None else each * 6 / math.pi**2 / c.scale_index**2
    return {THEOREM: kept, OTHER_SCALES: each - kept, OTHER_PRIORS: each * (c.priors - 1), SAMPLING: sampling}


def _check_ledger(claim: Claim, shares: Shares, prefix: str = "") -> list[Check]:
    spent, delta = sum(Fraction(share.delta) for share in claim.shares), claim.total_delta
    adds_up = delta * (1 - SHARE_TOLERANCE) <= spent <= delta
    checks = [Check(f"{prefix}delta", delta, float(spent), adds_up, note="The ledger's shares do not add up to delta.")]
    due = {purpose: share for purpose, share in shares.items() if share > 0}
    for purpose in dict.fromkeys([*due, *(share.purpose for share in claim.shares)]):
        share, note = due.get(purpose, 0.0), "The ledger does not divide delta as this model requires."
        name = f"{prefix}share: {purpose if purpose in due else ascii(purpose)}"
        checks.append(compare(name, _recorded_share(claim, purpose), share, SHARE_TOLERANCE * share, note))
    return checks
