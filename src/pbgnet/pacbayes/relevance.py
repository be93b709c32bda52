"""A random prior whose variances and widths the bound rows choose: automatic relevance determination (MacKay 1994).

An input that no unit needs gets a tiny prior variance, so it costs no KL to ignore, and a unit that is not needed is
left out. These priors form a fixed, countable family, in which prior P has the fixed weight π(P). The true prior is
their mixture M, and KL(Q‖M) ≤ KL(Q‖P) + ln(1/π(P)) for each. So the choice is paid for by `cost` in the KL.

    first layer     N(0, 4^−g), with a level g for each input, and one for the biases
    later layers    N(0, 1). A sign ignores the scale of its weights, so there is nothing to choose
    `votes`         One output above sign units is N(1, 4^−g), since a unit can be flipped to make its weight positive
"""

import math
from itertools import combinations

import numpy as np
import torch

from pbgnet.pacbayes.layers import GaussianLayer, gaussian_tensors

# These are part of the file's format.
LEVELS = 10
VOTE_LEVELS = 5
VOTE_BIAS_STD = 2.0
# The levels are drawn from a Pólya urn that starts with these weights, so many inputs on one level are cheap.
_URN = np.array([1 / 4, *[1 / 36] * (LEVELS - 1)])

# More levels in use than this seldom repay their cost.
_MOST_LEVELS_IN_USE = 3
# The scales that are tried for the posterior, in levels.
_SHIFTS = np.arange(0, 3, 0.25)
_ROUNDS = 3


def cost(layers: list[GaussianLayer], *, votes: bool) -> float:
    """ln(1/π) of these layers' prior. A hidden width k has the weight 1/(k(k + 1))."""
    levels = (layers[0].joined("prior_log_std")[0] / -math.log(2)).round().long().cpu().numpy()
    widths = [len(layer.weight.mean) for layer in layers[:-1]]
    # Pruning can take a whole layer from below one output, so there a depth of L has the weight 2^−L.
    of_votes = math.log(VOTE_LEVELS * 2 ** len(widths)) if votes and widths else 0.0
    return _urn_cost(np.bincount(levels, minlength=LEVELS)) + sum(math.log(k * (k + 1)) for k in widths) + of_votes


def _urn_cost(counts: np.ndarray) -> float:
    by_level = sum(math.lgamma(start + count) - math.lgamma(start) for start, count in zip(_URN, counts, strict=True))
    return math.lgamma(_URN.sum() + counts.sum()) - math.lgamma(_URN.sum()) - by_level


@torch.no_grad()
def choose_prior(layers: list[GaussianLayer], *, votes: bool, rescale: bool) -> None:
    """Give the layers the prior that is cheapest for their posterior, or nearly.

    With `rescale`, the first layer is also multiplied by the factor that suits the levels best.
    """
    first, last = layers[0], layers[-1]
    moments = (first.joined("mean").square() + first.marginal_variance()).mean(0).double().cpu().numpy()
    if not np.isfinite(moments).all():  # training has diverged, which the search reports
        return
    factors = 2.0**_SHIFTS / np.sqrt(moments.max()) / 2 if rescale else np.ones(1)
    units = len(first.weight.mean) * first.weight.copies
    _, levels, factor = min(((*_levels(moments * each**2, units), each) for each in factors), key=lambda each: each[0])
    scale(first, float(factor))
    log_stds = torch.from_numpy(-math.log(2) * levels).to(first.weight.mean)
    for part, log_std in zip(gaussian_tensors(first), (log_stds[:-1], log_stds[-1]), strict=True):
        part.prior_log_std = log_std.expand_as(part.mean).clone() if log_std.ndim else log_std
    if votes and len(layers) > 1:
        weight, bias = gaussian_tensors(last)
        spread = float(((weight.mean - 1).square() + weight.variance()).mean())
        level = min(range(VOTE_LEVELS), key=lambda g: spread * 4**g - g * math.log(4))
        weight.prior_mean.fill_(1.0)
        weight.prior_log_std.fill_(-level * math.log(2))
        bias.prior_log_std.fill_(math.log(VOTE_BIAS_STD))


@torch.no_grad()
def scale(layer: GaussianLayer, factor: float) -> None:
    """Multiply every draw of its weights and biases."""
    for part in gaussian_tensors(layer):
        part.mean.mul_(factor)
        part.log_std.add_(math.log(factor))


def _levels(moments: np.ndarray, units: int) -> tuple[float, np.ndarray]:
    """Each input's level, for so many units with these mean squares. First, their cost and KL, up to a constant."""
    ratios = moments[:, None] * 4.0 ** np.arange(LEVELS)
    kl = units * (ratios - np.log(ratios + 1e-300)) / 2
    wanted = np.unique(kl.argmin(1))
    options = [list(each) for size in range(1, _MOST_LEVELS_IN_USE + 1) for each in combinations(wanted, size)]
    best = math.inf, np.zeros(len(moments), int)
    for allowed in options:
        popularity = np.zeros(len(allowed))
        for _ in range(_ROUNDS if len(allowed) > 1 else 1):
            chosen = (kl[:, allowed] - popularity).argmin(1)
            popularity = np.log(np.bincount(chosen, minlength=len(allowed)) + 0.1)
        levels = np.take(allowed, chosen)
        total = kl[np.arange(len(kl)), levels].sum() + _urn_cost(np.bincount(levels, minlength=LEVELS))
        best = min(best, (total, levels), key=lambda each: each[0])
    return best
