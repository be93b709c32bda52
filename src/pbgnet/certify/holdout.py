"""The bound on some terms' mean, for a predictor that was built without their rows. Their kind decides the theorem."""

import math
from typing import cast

import numpy as np

from pbgnet.certify import inequalities
from pbgnet.certify.means import betting_bound, gaffke_bound
from pbgnet.certify.ranks import ranking_bound
from pbgnet.claims.evidence import Bets, ByClass, ClopperPearson, Gaffke, HeldOut, Hoeffding, Pairings
from pbgnet.claims.ledger import ROUND_DOWN
from pbgnet.claims.terms import Fractions, Ranks, Strata, Terms, Weighted

_THEOREMS: dict[type, type[HeldOut]] = {Fractions: Gaffke, Weighted: Bets, Strata: ByClass, Ranks: Pairings}


def theorem_for(terms: Terms, *, binomial: bool) -> type[HeldOut]:
    return _THEOREMS.get(type(terms.detail), ClopperPearson if binomial else Hoeffding)


def upper_bound(terms: Terms, delta: float, *, binomial: bool = False, rounding: float = 1e-9) -> float:
    """It is never below their mean, and is 1 if there are none. Each term may be off by half of `rounding`."""
    if terms.n == 0:
        return 1.0
    match terms.detail:
        case Fractions(values, counts, margin):
            span = 1 + 2 * margin
            bound = gaffke_bound((values + margin) / span, delta, counts, rounding) * span - margin
        case Weighted(values, weights, counts, unseen):
            ones = np.ones(len(unseen))
            counts = None if counts is None else np.append(counts, ones)
            bound = betting_bound(np.append(values, ones), np.append(weights, unseen), delta, counts, rounding)
        case Strata(parts) as strata:
            each = delta / len(parts) * ROUND_DOWN
            rates = [upper_bound(part.terms, each, binomial=part.binomial, rounding=rounding) for part in parts]
            bound = strata.risk(rates) + rounding
        case Ranks(own, others):
            bound = ranking_bound(own, others, delta) + rounding
        case _ if binomial:
            return inequalities.clopper_pearson(cast(int, terms.total), terms.n, delta)
        case _:
            return inequalities.sampled_risk_bound(min(1.0, terms.mean + rounding), terms.n, delta)
    return float(min(1.0, max(bound, terms.mean)))


def growth_needed(measured: float, bound: float, level: float) -> float:
    """About how many times as many rows would bring a `bound` on a mean loss down to `level`, at the measured mean.

    Every bound here is near the p at which n·kl(measured‖p) is a constant. It is infinite if no number of rows would.
    """
    if level <= measured or measured >= 1:
        return math.inf
    have, need = (inequalities.binary_kl(measured, min(each, 1 - 1e-3)) for each in (bound, level))
    return have / need if need else math.inf
