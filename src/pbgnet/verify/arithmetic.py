"""The two inversions that the theorems need."""

from scipy.optimize import brentq
from scipy.special import betaincc, rel_entr, xlog1py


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
    return brentq(lambda p: betaincc(errors + 1, n - errors, p) - delta, 0, 1, xtol=1e-15, maxiter=1000, disp=False)
