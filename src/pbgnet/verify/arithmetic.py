"""The inequalities, on plain numbers. A `cost` is a KL, or one drawn network's log density ratio."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincc, logsumexp, rel_entr, xlog1py


def kl_inverse(q: float, budget: float) -> float:
    """The largest p with kl(q‖p) ≤ budget."""

    def excess(p: float) -> float:
        return rel_entr(q, p) + xlog1py(1 - q, (p - q) / (1 - p)) - budget

    top = 1 - 1e-15
    return 1.0 if q >= top or excess(top) <= 0 else brentq(excess, q, top, xtol=1e-15, maxiter=1000)


def clopper_pearson(errors: int, n: int, delta: float) -> float:
    """The p at which `errors` or fewer in n trials has probability δ."""
    if errors >= n:
        return 1.0
    root = brentq(lambda p: betaincc(errors + 1, n - errors, p) - delta, 0, 1, xtol=1e-15, maxiter=1000, disp=False)
    return max(root, errors / n)


def compression(k: int, n: int, delta: float) -> float:
    """The ε with (δ/n)·Σ C(m, k)/C(n, k)·(1 − ε)^−(n − m) = 1, over m from k to n − 1, summed term by term."""
    top, m = 1 - 1e-15, np.arange(n, k, -1)
    log_ratios = np.cumsum(np.log1p(-k / m))

    def excess(p: float) -> float:
        return math.log(delta / n) + logsumexp(log_ratios - (n - m + 1) * math.log1p(-p))

    return 1.0 if k >= n or excess(top) <= 0 else brentq(excess, k / n, top, xtol=1e-15, maxiter=1000)


def seeger(risk: float, cost: float, n: int, delta: float) -> float:
    """kl⁻¹(risk, (cost + ln(2√n/δ))/n)."""
    budget = (cost + math.log(4 * n) / 2 - math.log(delta)) / n if delta > 0 else math.inf
    return kl_inverse(risk, budget) if budget > 0 else risk


def catoni_grid(risk: float, cost: float, n: int, delta: float) -> float:
    """The least Catoni form over the five values C = 8·2.25ⁱ/√n."""
    budget = max(0.0, cost + math.log(5 / delta)) / n if delta > 0 else math.inf
    grid = [8 * 2.25**i / math.sqrt(n) for i in range(5)]
    return min(1.0, *(math.expm1(-c * risk - budget) / math.expm1(-c) for c in grid))
