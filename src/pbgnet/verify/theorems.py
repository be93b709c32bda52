"""Whether each claim's ledger and bound follow from its recorded figures. There is one checker for each theorem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import (
    CatoniDraw,
    CatoniGrid,
    ClopperPearson,
    Seeger,
    SingleDraw,
    Tandem,
    TwiceGibbs,
    VoteOf51,
)
from pbgnet.claims.ledger import HOLDOUT, OTHER_CLAIMS, OTHER_DRAWS, OTHER_PRIORS, OTHER_SCALES, SAMPLING, THEOREM
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.risks import ERROR, RISKS
from pbgnet.storage.header import Header
from pbgnet.verify.arithmetic import catoni_grid, clopper_pearson, kl_inverse, seeger
from pbgnet.verify.verdict import Check, compare, no_less

BOUND_TOLERANCE = 1e-10  # above the margin that training's root finding adds
SHARE_TOLERANCE = 1e-12  # relative; training rounds shares down by less
ROUNDING = 1e-9  # the allowance that docs/method.md requires

Shares = dict[str, float]


@dataclass(frozen=True)
class Case:
    """One claim, in its certificate and its file."""

    claim: Claim
    c: Certificate
    header: Header

    @property
    def evidence(self) -> Any:
        return self.claim.evidence


def check_claims(header: Header, c: Certificate) -> list[Check]:
    search = header.fit.search
    winners = "; ".join(f"{row.source}, {row.prior_rows} rows" for row in search if row.outcome == "chosen")
    own = f"{header.prior.source}, {header.fit.prior_rows} rows"
    checks = [compare("winning prior", winners, own, note="The search's winner is not this model.")]
    priors = {row.prior for row in search}
    # The learned priors choose one network among themselves, inside the prior rows.
    networks = {"learned" if row.source == "learned" else row.prior for row in search}
    for claim in c.claims:
        name, due = ("networks", networks) if claim.predictor == NETWORK else ("priors", priors)
        checks += [
            compare(name, claim.priors, len(due), note="The search lists another number."),
            compare("confidence", claim.total_delta, c.delta, note="Every claim must have the certificate's delta."),
            *_CHECKERS[type(claim.evidence)](Case(claim, c, header)),
        ]
    return checks


def _gibbs(case: Case) -> list[Check]:
    c, shares = case.c, _pac_bayes_shares(case.c)
    informed = case.header.prior.source != "random" and case.header.fit.noise != "seed"  # release 0.1 had no grid
    return [
        *_check_ledger(case.claim, shares),
        compare("theorem", case.claim.theorem, "catoni-grid" if informed else "seeger", note=_BY_KIND),
        _follows("risk ceiling", c.risk_ceiling, _risk_ceiling(c, shares)),
        _follows("bound", c.bound, _gibbs_bound(c, shares)),
    ]


def _multiple_of_gibbs(case: Case, factor: float) -> list[Check]:
    shares = _pac_bayes_shares(case.c)
    bound = _for_predictions(factor * _gibbs_bound(case.c, shares), case.c.output_error, 1)
    return [
        *_check_ledger(case.claim, shares),
        _unmeasured(case.claim),
        _follows("prediction bound", case.claim.bound, bound),
    ]


def _tandem(case: Case) -> list[Check]:
    c, shares = case.c, _pac_bayes_shares(case.c)
    ceiling = 1.0 if c.tandem_risk is None else min(1.0, c.tandem_risk + feature_error(c) + c.output_error + ROUNDING)
    bound = _for_predictions(4 * seeger(ceiling, 2 * _kl_ceiling(c), c.n, shares[THEOREM]), c.output_error, 2)
    return [
        *_check_ledger(case.claim, shares),
        _unmeasured(case.claim),
        _follows("tandem bound", case.claim.bound, bound),
    ]


def _clopper_pearson(case: Case) -> list[Check]:
    claim = case.claim
    each = case.c.delta / claim.priors
    own = each / len(case.header.schema.classes) if RISKS[claim.risk].by_class else each
    shares = {HOLDOUT: own, OTHER_CLAIMS: each - own, OTHER_PRIORS: each * (claim.priors - 1)}
    return _counted(case, shares, clopper_pearson(case.evidence.errors, claim.n, own))


def _drawn(case: Case, theorem: Callable[[float, float, int, float], float], source: str) -> list[Check]:
    """Each prior, each scale of a grid and each draw has its share. `source` is the kind of prior that it is for."""
    claim, draw = case.claim, case.evidence
    each = case.c.delta / claim.priors
    kept = each * _scale_share(case.c)
    own = kept / draw.draws
    shares = {THEOREM: own, OTHER_DRAWS: kept - own, OTHER_SCALES: each - kept, OTHER_PRIORS: each * (claim.priors - 1)}
    ceiling = draw.log_ratio + ROUNDING * (1 + abs(draw.log_ratio) + draw.weights)
    bound = theorem(min(1.0, draw.errors / claim.n), ceiling, claim.n, own) if claim.n else 1.0
    return [
        compare("drawn from a prior that is", source, case.header.prior.source, note=_BY_KIND),
        _follows("log ratio ceiling", draw.log_ratio_ceiling, ceiling),
        *_counted(case, shares, bound),
    ]


def _counted(case: Case, shares: Shares, bound: float) -> list[Check]:
    claim, name = case.claim, claim_name(case.claim)
    names = dict.fromkeys([f"{name} bound", *["prediction bound"] * (claim is case.c.prediction_claim)])
    return [
        *_check_ledger(claim, shares, f"{name} "),
        _follows(f"{name} rate", claim.empirical, case.evidence.errors / claim.n if claim.n else None),
        *(_follows(each, claim.bound, bound) for each in names),
    ]


_BY_KIND = "The theorem is fixed by the kind of prior, and may not be chosen afterwards."
_CHECKERS: dict[Any, Callable[[Case], list[Check]]] = {
    Seeger: _gibbs,
    CatoniGrid: _gibbs,
    TwiceGibbs: lambda case: _multiple_of_gibbs(case, 2.0),
    VoteOf51: lambda case: _multiple_of_gibbs(case, 1.55),
    Tandem: _tandem,
    ClopperPearson: _clopper_pearson,
    SingleDraw: lambda case: _drawn(case, seeger, "random"),
    CatoniDraw: lambda case: _drawn(case, catoni_grid, "transfer"),
}


def claim_name(claim: Claim) -> str:
    """What the checks of a claim about a deterministic predictor are called."""
    name = "prediction" if claim.predictor == NETWORK else "hold-out"
    if claim.risk == ERROR.name:
        return name
    return f"{name} {claim.risk}" + ("" if claim.label is None else f" of {claim.label!a}")


def feature_error(c: Certificate) -> float:
    """What the certificate has added to its risks for the rounding of a backbone."""
    evidence: Any = c.gibbs_claim.evidence
    return evidence.feature_error


def _follows(name: str, recorded: float | None, recomputed: float | None) -> Check:
    return no_less(name, recorded, recomputed, BOUND_TOLERANCE, "It does not follow from the recorded measurements.")


def _unmeasured(claim: Claim) -> Check:
    return compare("measured error", claim.empirical, None, note="This theorem does not measure its predictor.")


def _risk_ceiling(c: Certificate, shares: Shares) -> float:
    risk = min(1.0, c.empirical_risk + feature_error(c))
    if c.terms is not None:
        risk = kl_inverse(risk, -math.log(shares[SAMPLING]) / c.terms) if shares[SAMPLING] else 1.0
    return min(1.0, risk + c.output_error / 2 + ROUNDING)


def _kl_ceiling(c: Certificate) -> float:
    return c.kl * (1 + ROUNDING) + ROUNDING


def _gibbs_bound(c: Certificate, shares: Shares) -> float:
    theorem = catoni_grid if isinstance(c.gibbs_claim.evidence, CatoniGrid) else seeger
    return theorem(_risk_ceiling(c, shares), _kl_ceiling(c), c.n, shares[THEOREM])


def _for_predictions(bound: float, error: float, draws: int) -> float:
    return min(1.0, bound / (1 - error) ** draws) if error < 1 else 1.0


def _scale_share(c: Certificate) -> float:
    return 1.0 if c.scale_index is None else 6 / math.pi**2 / c.scale_index**2


def _recorded_share(claim: Claim, purpose: str) -> float:
    return math.fsum(share.delta for share in claim.shares if share.purpose == purpose)


def _pac_bayes_shares(c: Certificate) -> Shares:
    """The part of δ for sampling is the user's choice, and is one for all claims. The rest follows from it."""
    sampling = 0.0 if c.terms is None else _recorded_share(c.gibbs_claim, SAMPLING)
    each = max(0.0, c.delta - sampling) / c.priors
    kept = each * _scale_share(c)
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
