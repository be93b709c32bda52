"""Risk bounds on plain numbers.

Throughout, `risk` is the empirical Gibbs risk L̂ on `n` i.i.d. rows that the prior P never saw, and `kl`
is KL(Q‖P). Each bound holds with probability at least 1 − `delta`, for every posterior Q at once.
Rounding only ever loosens a bound.
"""

import math
from collections.abc import Callable

from scipy.special import betainc, betaincc, betaln

from pbgnet.claims.evidence import CATONI_GRID
from pbgnet.claims.ledger import check_delta
from pbgnet.errors import InputError

# Far above the few ulps that root finding can lose, far below anything that is printed.
_ROOT_MARGIN = 1e-12
# The logarithm of a binomial coefficient of millions loses more.
_LOG_GAMMA_MARGIN = 3e-11


def _check_risk(risk: float) -> float:
    if not 0 <= risk <= 1:
        raise InputError(f"A risk must lie between 0 and 1, but got {risk!r}.")
    return float(risk)


def binary_kl(q: float, p: float) -> float:
    """kl(q‖p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p))."""
    q, p = _check_risk(q), _check_risk(p)
    return _weighted_log_ratio(q, p, p - q) + _weighted_log_ratio(1 - q, 1 - p, q - p)


def _weighted_log_ratio(a: float, b: float, gap: float) -> float:
    """a·ln(a/b), given gap = b − a. log1p keeps its digits when a and b are close."""
    if a == 0:
        return 0.0
    if b == 0:
        return math.inf
    return -a * math.log1p(gap / a) if abs(gap) < a / 2 else a * (math.log(a) - math.log(b))


def kl_inverse(q: float, budget: float) -> float:
    """The largest p with kl(q‖p) ≤ budget. Never below the true value, and within 1e-9 of it.

    >>> round(kl_inverse(0.0, 0.01), 6)  # 1 − exp(−0.01)
    0.00995
    """
    if not budget >= 0:
        raise InputError(f"The budget of kl_inverse must be zero or more, but got {budget!r}.")
    return _least_rejected(_check_risk(q), lambda p: binary_kl(q, p) > budget)


def _least_rejected(measured: float, rejects: Callable[[float], bool]) -> float:
    """The least risk above the measured one that a test rejects, or 1.

    Bisection returns only a value that the forward function has confirmed. A library's inverse need not:
    SciPy 1.17's `betainccinv` gives 0.003 for 999 errors in 70,081 rows, where 0.015 is right.
    """
    low, high = measured, 1.0
    while high - low > _ROOT_MARGIN:
        middle = (low + high) / 2
        if rejects(middle):
            high = middle
        else:
            low = middle
    return min(1.0, high + _ROOT_MARGIN)


def complexity(kl: float, n: int, delta: float) -> float:
    """B = (KL + ln(2√n/δ)) / n."""
    if not kl >= 0:
        raise InputError(f"A KL divergence must be zero or more, but got {kl!r}.")
    if not n >= 1:
        raise InputError(f"A bound needs at least one row, but n is {n!r}.")
    return (float(kl) + math.log(2 * math.sqrt(n)) - math.log(check_delta(delta))) / n


def seeger_bound(risk: float, kl: float, n: int, delta: float) -> float:
    """L ≤ kl⁻¹(L̂, B), on the Gibbs risk (Seeger 2002; the 2√n is from Maurer 2004)."""
    return kl_inverse(risk, complexity(kl, n, delta))


def catoni_bound(risk: float, kl: float, n: int, delta: float, c: float) -> float:
    """L ≤ (1 − exp(−c·L̂ − B)) / (1 − exp(−c)), for every c > 0 at once (Letarte et al. 2019)."""
    if not c > 0:
        raise InputError(f"Catoni's c must be above zero, but got {c!r}.")
    value = math.expm1(-c * _check_risk(risk) - complexity(kl, n, delta)) / math.expm1(-c)
    return min(1.0, value + _ROOT_MARGIN)


def best_catoni_c(risk: float, kl: float, n: int, delta: float) -> float:
    """The c at which the Catoni form equals Seeger's bound p: ln(p(1 − L̂) / (L̂(1 − p)))."""
    # At the ends of the range the best c is infinite.
    q = min(max(_check_risk(risk), 1e-12), 1 - 1e-9)
    p = min(seeger_bound(q, kl, n, delta), 1 - 1e-12)
    return math.log(p * (1 - q) / (q * (1 - p)))


def catoni_grid_bound(risk: float, cost: float, n: int, delta: float) -> float:
    """The least over g values of c of (1 − exp(−c·L̂ − (cost + ln(g/δ))/n)) / (1 − exp(−c)) (Catoni 2007).

    Each c is fixed by n alone, so there is no ln 2√n to pay. `cost` is the KL for the Gibbs risk, and
    ln(Q(h)/P(h)) for one drawn network h.
    """
    if not n >= 1 or math.isnan(cost):
        raise InputError(f"A bound needs at least one row and a KL, but got n = {n!r} and {cost!r}.")
    budget = max(0.0, cost + math.log(len(CATONI_GRID)) - math.log(check_delta(delta))) / n
    grid = (c / math.sqrt(n) for c in CATONI_GRID)
    return min(1.0, min(math.expm1(-c * _check_risk(risk) - budget) / math.expm1(-c) for c in grid) + _ROOT_MARGIN)


def mcallester_bound(risk: float, kl: float, n: int, delta: float) -> float:
    """L ≤ L̂ + √(B/2), which follows from Seeger's bound by Pinsker's inequality."""
    return min(1.0, _check_risk(risk) + math.sqrt(complexity(kl, n, delta) / 2) + _ROOT_MARGIN)


def tandem_bound(tandem_risk: float, kl: float, n: int, delta: float) -> float:
    """The majority vote errs at most 4·kl⁻¹(ê, (2·KL + ln(2√n/δ))/n) (Masegosa et al. 2020).

    `tandem_risk` is ê, the rate at which two independent draws from Q both err on a row.
    """
    return min(1.0, 4 * seeger_bound(tandem_risk, 2 * kl, n, delta))


def single_draw_bound(risk: float, log_ratio: float, n: int, delta: float) -> float:
    """One network h, drawn once from Q, errs at most kl⁻¹(L̂(h), max(0, ln(Q(h)/P(h)) + ln(2√n/δ))/n).

    The probability is over the rows and the draw (Rivasplata et al. 2020).
    """
    return kl_inverse(risk, max(log_ratio / n + complexity(0.0, n, delta), 0.0))


def sampled_risk_bound(mean: float, terms: int, delta: float) -> float:
    """The expectation of a mean of independent terms in [0, 1] is at most kl⁻¹(mean, ln(1/δ)/terms)."""
    if not terms >= 1:
        raise InputError(f"A sampled risk needs at least one term, but got {terms!r}.")
    return kl_inverse(mean, -math.log(check_delta(delta)) / terms)


def clopper_pearson(errors: int, n: int, delta: float) -> float:
    """The exact binomial bound for a predictor that was built without the n rows.

    It is the largest p with P(Bin(n, p) ≤ errors) ≥ δ (Clopper and Pearson 1934), and never below errors / n.

    >>> round(clopper_pearson(999, 70_081, 0.05), 4)
    0.015
    """
    if not 0 <= errors <= n or n < 1:
        raise InputError(f"Cannot have {errors!r} errors on {n!r} rows.")
    if errors % 1 or n % 1:
        raise InputError(
            f"The binomial bound needs whole counts, but got {errors!r} errors on {n!r} rows. For a mean of losses "
            "between 0 and 1, use sampled_risk_bound."
        )
    delta = check_delta(delta)
    return _least_rejected(errors / n, lambda p: betaincc(errors + 1, n - errors, p) < delta)


def compression_bound(k: int, n: int, delta: float) -> float:
    """For a predictor that k of the n rows determine, and that gets all the others right (Campi and Garatti 2023).

    Their Theorem 4 gives the ε in [k/n, 1] with (δ/n)·Σ C(m, k)/C(n, k)·(1 − ε)^−(n − m) = 1, over m from k to n − 1.
    That sum is a negative binomial's, so with X ~ Bin(n, ε) the equation is δ·P(X > k) = n·ε·P(X = k).

    >>> round(compression_bound(1199, 60_000, 0.05), 4)
    0.022
    """
    if not 0 <= k <= n or n < 1 or k % 1 or n % 1:
        raise InputError(f"Cannot keep {k!r} of {n!r} rows.")
    limit = math.log(n / (n + 1) / check_delta(delta)) - betaln(k + 1, n - k + 1)

    def rejects(p: float) -> bool:
        return math.log(betainc(k + 1, n - k, p)) - (k + 1) * math.log(p) - (n - k) * math.log1p(-p) > limit

    return min(1.0, _least_rejected(k / n, rejects) + _LOG_GAMMA_MARGIN)
