"""From measurements to a certificate."""

import math
from collections.abc import Iterable
from dataclasses import replace

from pbgnet.bounds.inequalities import clopper_pearson
from pbgnet.bounds.ledger import divide_delta
from pbgnet.bounds.theorems import ROUNDING, Measurement, gibbs_claim, holdout_claim, tandem_claim, twice_gibbs_claim
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import ClopperPearson
from pbgnet.claims.predictors import POSTERIOR_RULES, PRIOR
from pbgnet.claims.questions import TARGET
from pbgnet.claims.risks import ERROR, Tally
from pbgnet.errors import VoidCertificateError


def certify(
    measured: Measurement,
    delta: float,
    *,
    priors: int = 1,
    scale_index: int | None = None,
    sampling_delta: float | None = None,
    each_sampled: bool = False,
    rule: str | None = None,
    catoni: bool = False,
    votes: int | None = None,
    claims: Iterable[Claim] = (),
) -> Certificate:
    """Turn a measurement into a certificate, paying for every prior that competed and for sampling.

    `rule` names the predictor that `predict` runs, and `votes` is its number of draws if it is a vote. `catoni`
    puts Catoni's grid in place of Seeger's bound, and must be decided before the measurement is seen. `claims`
    are those about deterministic predictors, to which it adds the prior's if the measurement has its errors.

    >>> round(certify(Measurement(risk=0.01, kl=100.0, n=10_000), delta=0.05).bound, 4)
    0.0323
    """
    m = measured
    if not all(math.isfinite(value) for value in (m.risk, m.kl, m.output_error)):
        raise VoidCertificateError(
            "Training diverged: the measured risk or KL is not finite. Lower the learning rate, or scale the inputs."
        )
    ledger = divide_delta(
        delta,
        priors,
        sampled=m.terms is not None,
        scale_index=scale_index,
        sampling_delta=sampling_delta,
        each_sampled=each_sampled,
    )
    gibbs = gibbs_claim(m, ledger, priors, scale_index, catoni=catoni)
    made = [gibbs]
    if rule in POSTERIOR_RULES:
        made.append(twice_gibbs_claim(m, gibbs, rule, votes))
    if m.tandem_risk is not None and rule in (None, *POSTERIOR_RULES):
        made.append(tandem_claim(m, gibbs, m.tandem_risk))
    if m.holdout_errors is not None:
        made.append(holdout_claim(PRIOR, Tally(ERROR.name, m.holdout_errors, m.n), ledger.delta, priors))
    return Certificate(claims=(*made, *claims), rule=rule, baseline_risk=m.baseline_risk)


def corrected(certificate: Certificate) -> Certificate:
    """Releases 0.1 and 0.2 could give too low a bound for exactly 999 errors. It is put right as a file is opened."""

    def right(claim: Claim) -> Claim:
        if not isinstance(claim.evidence, ClopperPearson) or claim.evidence.errors != 999 or claim.section == TARGET:
            return claim
        bound = clopper_pearson(999, claim.n, claim.delta)
        return claim if claim.bound > bound - ROUNDING else replace(claim, bound=bound)

    return replace(certificate, claims=tuple(map(right, certificate.claims)))
