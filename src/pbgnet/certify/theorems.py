"""One function for each theorem, from what was measured to a claim. No other code makes a claim."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from pbgnet.certify import inequalities
from pbgnet.certify.holdout import theorem_for, upper_bound
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim, Distinct
from pbgnet.claims.evidence import (
    CatoniDraw,
    CatoniGrid,
    Compression,
    Seeger,
    SingleDraw,
    Tandem,
    TwiceGibbs,
    VoteOf51,
)
from pbgnet.claims.ledger import (
    COMPRESSION,
    HOLDOUT,
    OTHER_CLAIMS,
    OTHER_DRAWS,
    OTHER_PRIORS,
    OTHER_SCALES,
    OTHER_STOPS,
    OTHER_THRESHOLDS,
    ROUND_DOWN,
    SAMPLING,
    THEOREM,
    Ledger,
    check_delta,
    one_share,
)
from pbgnet.claims.metrics import ERROR, MISORDERED
from pbgnet.claims.plan import OVERALL, Tally
from pbgnet.claims.predictors import AVERAGE, GIBBS, NETWORK, POSTERIOR_RULES, PRIOR, VOTE
from pbgnet.claims.terms import Fractions
from pbgnet.errors import InputError, VoidCertificateError

Theorem = Callable[[Tally], Claim]
"""A theorem, with its predictor and its δ fixed beforehand."""

# The sampled term is far less sensitive to its δ than the theorem is.
_SAMPLING_FRACTION = 0.1


def divide_delta(
    delta: float,
    priors: int = 1,
    *,
    sampled: bool = False,
    scale_index: int | None = None,
    sampling_delta: float | None = None,
    each_sampled: bool = False,
) -> Ledger:
    """The ledger of the winner among `priors` priors with equal shares.

    A `sampled` risk is drawn afresh for the winner alone, so it is paid for once, unless the winner was
    picked after `each_sampled` its own. A prior whose scale is number j = `scale_index` of an endless grid
    keeps 6/(π²j²) of its share.
    """
    ledger = Ledger(check_delta(delta))
    if priors < 1 or (scale_index is not None and scale_index < 1):
        raise InputError("The number of priors and the index of a prior scale both start at 1.")
    sampling = 0.0
    if sampled:
        sampling = _SAMPLING_FRACTION * delta if sampling_delta is None else sampling_delta
        if not 0 < sampling < delta:
            raise InputError(f"sampling_delta is {sampling!r}, but it is a part of delta = {delta}. Lower it.")
    each = (delta - sampling) / priors
    kept = each if scale_index is None else each * 6 / (math.pi * scale_index) ** 2
    rivals_sampling = sampling * (priors - 1) / priors if each_sampled else 0.0
    parts = {
        THEOREM: kept,
        OTHER_SCALES: each - kept,
        OTHER_PRIORS: each * (priors - 1) + rivals_sampling,
        SAMPLING: sampling - rivals_sampling,
    }
    parts = {purpose: part for purpose, part in parts.items() if part > 0}
    shrink = 1.0 if len(parts) == 1 else ROUND_DOWN
    for purpose, part in parts.items():
        ledger = ledger.spend(purpose, part * shrink)
    return ledger


ROUNDING = 1e-9
"""The allowance for float64 rounding: added to a risk, and as a fraction to the KL."""


@dataclass(frozen=True)
class Measurement:
    """What was measured on frozen weights and exactly the `n` bound rows.

    Attributes:
        risk: The empirical Gibbs risk L̂, or its sampled estimate.
        terms: How many independent terms `risk` is the mean of, or None if it is not sampled.
        output_error: ε, a bound on the numerical error of the network's output at any input.
        tandem_risk: ê, where it is known.
        holdout_errors: How many bound rows the prior's own predictor gets wrong, if it was learned.
        baseline_risk: The error of always guessing the commonest class.
        feature_error: How far another processor's rounding of the features may move a risk.
        grouped: Whether `n` counts groups, and each risk is the mean of the groups' means.
        distinct: The same without the rows that are copies, if there are any.
    """

    risk: float
    kl: float
    n: int
    terms: int | None = None
    output_error: float = 0.0
    tandem_risk: float | None = None
    holdout_errors: int | None = None
    baseline_risk: float = 0.5
    feature_error: float = 0.0
    grouped: bool = False
    distinct: "Measurement | None" = None


def _no_less_than(claim: Claim, n: int, empirical: float | None, bound: float) -> Claim:
    """Copies may be chance, and count, or not. The larger of the two bounds is true either way, for no more δ."""
    return replace(claim, bound=max(claim.bound, bound), fresh=Distinct(n, empirical, bound))


def _with_distinct_rows(tally: Tally, certify: Callable[[Tally], Claim]) -> Claim:
    claim = certify(tally)
    if tally.distinct is None:
        return claim
    distinct = certify(tally.of(tally.distinct))
    return _no_less_than(claim, distinct.n, distinct.empirical, distinct.bound)


def gibbs_claim(m: Measurement, ledger: Ledger, priors: int, scale_index: int | None, *, catoni: bool) -> Claim:
    """Seeger's bound or Catoni's, on L̂ with its sampling, quadrature and rounding errors added."""
    ceiling = min(1.0, m.risk + m.feature_error)
    if m.terms is not None:
        ceiling = inequalities.sampled_risk_bound(ceiling, m.terms, ledger.share(SAMPLING))
    ceiling = min(1.0, ceiling + m.output_error / 2 + ROUNDING)
    theorem = inequalities.catoni_grid_bound if catoni else inequalities.seeger_bound
    bound = theorem(ceiling, _kl_ceiling(m), m.n, ledger.share(THEOREM))
    figures = (m.kl, ceiling, m.terms, m.output_error, scale_index, m.tandem_risk, m.feature_error)
    evidence = CatoniGrid(*figures) if catoni else Seeger(*figures)
    claim = Claim(
        GIBBS, ERROR.name, evidence, m.n, m.risk, bound, ledger.delta, ledger.shares, priors, grouped=m.grouped
    )
    if m.distinct is None:
        return claim
    other = gibbs_claim(replace(m.distinct, feature_error=m.feature_error), ledger, priors, scale_index, catoni=catoni)
    return _no_less_than(claim, other.n, other.empirical, other.bound)


def twice_gibbs_claim(m: Measurement, gibbs: Claim, predictor: str, votes: int | None) -> Claim:
    """A predictor that errs only where the Gibbs predictor errs half the time has at most twice its risk.

    A vote of just 51 draws errs there only half the time, and so has a smaller factor.
    """
    evidence = VoteOf51() if (predictor, votes) == (VOTE, 51) else TwiceGibbs()
    bound = min(1.0, evidence.factor * gibbs.bound / _certainty(m))
    return replace(gibbs, predictor=predictor, evidence=evidence, empirical=None, bound=bound, fresh=None)


def tandem_claim(m: Measurement, gibbs: Claim, tandem_risk: float) -> Claim:
    """The tandem bound on sgn F(x). It holds on its own, and divides δ as the Gibbs claim does."""
    ceiling = min(1.0, tandem_risk + m.feature_error + m.output_error + ROUNDING)
    bound = min(1.0, inequalities.tandem_bound(ceiling, _kl_ceiling(m), m.n, gibbs.delta) / _certainty(m) ** 2)
    claim = replace(gibbs, predictor=AVERAGE, evidence=Tandem(), empirical=None, bound=bound, fresh=None)
    if m.distinct is None or (risk := m.distinct.tandem_risk) is None:
        return claim
    other = tandem_claim(replace(m.distinct, feature_error=m.feature_error), gibbs, risk)
    return _no_less_than(claim, m.distinct.n, risk, other.bound)


def _kl_ceiling(m: Measurement) -> float:
    return m.kl + ROUNDING * (1 + m.kl)


def _certainty(m: Measurement) -> float:
    """`predict` can be wrong where the Gibbs predictor errs only (1 − ε)/2 of the time."""
    return max(1 - m.output_error, ROUNDING)


def holdout_claim(predictor: str, tally: Tally, delta: float, priors: int) -> Claim:
    """For a predictor that was built without the bound rows. `holdout.py` picks the theorem.

    The rows that meet a condition are i.i.d. given their number. With no such row, the bound is 1.
    """
    return _with_distinct_rows(tally, lambda each: _holdout_claim(predictor, each, delta, priors))


def _holdout_claim(predictor: str, tally: Tally, delta: float, priors: int) -> Claim:
    ledger = one_share(HOLDOUT, delta, {OTHER_PRIORS: priors} | _rivals(tally))
    rounding = tally.question.metric.rounding
    bound = upper_bound(tally.terms, ledger.share(HOLDOUT), binomial=tally.binomial, rounding=rounding)
    evidence = theorem_for(tally.terms, binomial=tally.binomial)(tally.errors, tally.near_ties)
    return _counted_claim(predictor, tally, evidence, bound, ledger, priors)


def compression_claim(tally: Tally, run: Compression, delta: float, priors: int) -> Claim:
    """For Pick-to-Learn. The tally's errors must include the picked rows."""
    ledger = one_share(COMPRESSION, delta, {OTHER_PRIORS: priors, OTHER_STOPS: run.stops})

    def claim(each: Tally) -> Claim:
        bound = inequalities.compression_bound(cast(int, each.errors), each.n, ledger.share(COMPRESSION))
        evidence = replace(run, errors=each.errors, near_ties=each.near_ties)
        return _counted_claim(NETWORK, each, evidence, bound, ledger, priors)

    return _with_distinct_rows(tally, claim)


def lower_bound(tally: Tally, delta: float) -> float:
    """The risk is at least this, with probability 1 − δ: one minus the upper bound on its complement."""
    metric, ways = tally.question.metric, filter(None, (tally.terms, tally.distinct))
    most = max(upper_bound(each.flipped(), delta, binomial=tally.binomial, rounding=metric.rounding) for each in ways)
    return metric.unscaled(1 - most)


def _rivals(tally: Tally) -> dict[str, float]:
    return {OTHER_CLAIMS: tally.question.table, OTHER_THRESHOLDS: tally.question.thresholds}


def _rate_ceiling(tally: Tally) -> float:
    """A count is exact, and a sum of fractions is not."""
    return min(1.0, tally.errors / tally.n + (0.0 if tally.binomial else tally.question.metric.rounding))


def _counted_claim(predictor: str, tally: Tally, evidence: Any, bound: float, ledger: Ledger, priors: int) -> Claim:
    """The `bound` is on terms between 0 and 1, and the claim is in the metric's own range."""
    question, unscaled = tally.question, tally.question.metric.unscaled
    return Claim(
        predictor,
        question.risk,
        evidence,
        tally.n,
        unscaled(tally.errors / tally.n) if tally.n else None,
        unscaled(bound),
        ledger.delta,
        ledger.shares,
        priors,
        label=question.label,
        subgroup=question.subgroup,
        section=question.section,
        reported_as=question.reported_as,
        grouped=tally.unit != "row",
        timed=tally.unit == "run",
    )


@dataclass(frozen=True)
class DrawTerms:
    """What is fixed before any network is drawn from a posterior.

    Attributes:
        priors: How many priors competed.
        scale_index: The place of the prior's scale in its grid, if it was chosen from one.
        draws: How many networks are drawn, of which the best is kept.
        catoni: Use Catoni's grid in place of the single-draw bound's own form.
    """

    delta: float
    priors: int
    scale_index: int | None = None
    draws: int = 1
    catoni: bool = False

    def claim(self, predictor: str, tally: Tally, log_ratio: float, weights: int) -> Claim:
        """A risk of one of those networks, which has so many `weights` (Rivasplata et al. 2020)."""
        return _with_distinct_rows(tally, lambda each: self._claim(predictor, each, log_ratio, weights))

    def _claim(self, predictor: str, tally: Tally, log_ratio: float, weights: int) -> Claim:
        metric = tally.question.metric
        if metric.selects_by_prediction or metric is MISORDERED or not isinstance(tally.detail, Fractions | None):
            raise VoidCertificateError(
                f"No theorem covers the {tally.question.risk} of a drawn network. Use a learned prior."
            )
        if not math.isfinite(log_ratio):
            raise VoidCertificateError("The drawn network's density ratio is not finite. Fit the model again.")
        # Terms of order one cancel in the sum, so its rounding grows with their number as well as with its size.
        ceiling = log_ratio + ROUNDING * (1 + abs(log_ratio) + weights)
        scales = 1.0 if self.scale_index is None else (math.pi * self.scale_index) ** 2 / 6
        rivals = {OTHER_PRIORS: self.priors, OTHER_SCALES: scales, OTHER_DRAWS: self.draws} | _rivals(tally)
        ledger = one_share(THEOREM, self.delta, rivals)
        theorem = inequalities.catoni_grid_bound if self.catoni else inequalities.single_draw_bound
        bound = theorem(_rate_ceiling(tally), ceiling, tally.n, ledger.share(THEOREM)) if tally.n else 1.0
        figures = (tally.errors, tally.near_ties, log_ratio, ceiling, weights, self.draws)
        evidence = CatoniDraw(*figures) if self.catoni else SingleDraw(*figures)
        return _counted_claim(predictor, tally, evidence, bound, ledger, self.priors)


def gibbs_certificate(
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

    >>> round(gibbs_certificate(Measurement(risk=0.01, kl=100.0, n=10_000), delta=0.05).gibbs_bound, 4)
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
        made.append(holdout_claim(PRIOR, Tally(OVERALL, m.holdout_errors, m.n), ledger.delta, priors))
    return Certificate(claims=(*made, *claims), rule=rule, baseline_risk=m.baseline_risk)
