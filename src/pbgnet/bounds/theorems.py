"""One function for each theorem, from what was measured to a claim. No other code makes a claim."""

import math
from dataclasses import dataclass, replace

from pbgnet.bounds import inequalities
from pbgnet.claims.claim import (
    AVERAGE,
    DRAW,
    GIBBS,
    PRIOR,
    Claim,
    ClopperPearson,
    Seeger,
    SingleDraw,
    Tandem,
    TwiceGibbs,
)
from pbgnet.claims.ledger import HOLDOUT, SAMPLING, THEOREM, Ledger, equal_share
from pbgnet.claims.risks import ERROR, Tally
from pbgnet.errors import VoidCertificateError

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
    """

    risk: float
    kl: float
    n: int
    terms: int | None = None
    output_error: float = 0.0
    tandem_risk: float | None = None
    holdout_errors: int | None = None
    baseline_risk: float = 0.5


def gibbs_claim(m: Measurement, ledger: Ledger, priors: int, scale_index: int | None) -> Claim:
    """Seeger's bound, on L̂ with its sampling, quadrature and rounding errors added."""
    ceiling = m.risk
    if m.terms is not None:
        ceiling = inequalities.sampled_risk_bound(m.risk, m.terms, ledger.share(SAMPLING))
    ceiling = min(1.0, ceiling + m.output_error / 2 + ROUNDING)
    bound = inequalities.seeger_bound(ceiling, _kl_ceiling(m), m.n, ledger.share(THEOREM))
    evidence = Seeger(m.kl, ceiling, m.terms, m.output_error, scale_index)
    return Claim(GIBBS, ERROR.name, evidence, m.n, m.risk, bound, ledger.delta, ledger.shares, priors)


def twice_gibbs_claim(m: Measurement, gibbs: Claim, predictor: str) -> Claim:
    """A predictor that errs only where the Gibbs predictor errs half the time has at most twice its risk."""
    bound = min(1.0, 2 * gibbs.bound / _certainty(m))
    return replace(gibbs, predictor=predictor, evidence=TwiceGibbs(), empirical=None, bound=bound)


def tandem_claim(m: Measurement, gibbs: Claim, tandem_risk: float) -> Claim:
    """The tandem bound on sgn F(x). It holds on its own, and divides δ as the Gibbs claim does."""
    ceiling = min(1.0, tandem_risk + m.output_error + ROUNDING)
    bound = min(1.0, inequalities.tandem_bound(ceiling, _kl_ceiling(m), m.n, gibbs.delta) / _certainty(m) ** 2)
    return replace(gibbs, predictor=AVERAGE, evidence=Tandem(tandem_risk), empirical=None, bound=bound)


def _kl_ceiling(m: Measurement) -> float:
    return m.kl + ROUNDING * (1 + m.kl)


def _certainty(m: Measurement) -> float:
    """`predict` can be wrong where the Gibbs predictor errs only (1 − ε)/2 of the time."""
    return max(1 - m.output_error, ROUNDING)


def holdout_claim(tally: Tally, delta: float, priors: int) -> Claim:
    """Clopper–Pearson, for a predictor that was built without the bound rows.

    The rows that meet a condition are i.i.d. given their number. With no such row, the bound is 1.
    """
    ledger, empirical, bound = equal_share(HOLDOUT, delta, priors, tally.table), None, 1.0
    if tally.n:
        empirical = tally.errors / tally.n
        bound = inequalities.clopper_pearson(tally.errors, tally.n, ledger.share(HOLDOUT))
    evidence = ClopperPearson(tally.errors)
    return Claim(PRIOR, tally.risk, evidence, tally.n, empirical, bound, delta, ledger.shares, priors, tally.label)


def draw_claim(tally: Tally, near_ties: int, log_ratio: float, weights: int, delta: float, priors: int) -> Claim:
    """The error of one network of so many `weights`, drawn once from Q. The tally's errors include the near-ties."""
    if not math.isfinite(log_ratio):
        raise VoidCertificateError("The drawn network's density ratio is not finite. Fit the model again.")
    # Terms of order one cancel in the sum, so its rounding grows with their number as well as with its size.
    ceiling = log_ratio + ROUNDING * (1 + abs(log_ratio) + weights)
    ledger, empirical = equal_share(THEOREM, delta, priors), tally.errors / tally.n
    bound = inequalities.single_draw_bound(empirical, ceiling, tally.n, ledger.share(THEOREM))
    evidence = SingleDraw(tally.errors, near_ties, log_ratio, ceiling, weights)
    return Claim(DRAW, ERROR.name, evidence, tally.n, empirical, bound, delta, ledger.shares, priors)
