"""Terms for a mix of classes other than the rows' own, and for pairs of rows from different classes.

Both rest on one fact: given how many rows each class has, the rows of a class are independent draws from that class.
"""

import numpy as np

from pbgnet.certify.ranks import misordered
from pbgnet.claims.design import Design, weighted_terms
from pbgnet.claims.metrics import Losses, Metric
from pbgnet.claims.terms import Ranks, Strata, Stratum, Terms, Weighted


def at_prevalence(
    metric: Metric,
    c: int | None,
    losses: Losses,
    true: np.ndarray,
    kept: np.ndarray,
    design: Design,
    shares: np.ndarray,
) -> Terms:
    """The terms of the `kept` rows' losses, if the classes had these `shares`.

    Two classes each get a bound of their own, which is the tighter way. Many would divide δ too finely, so their rows
    are weighted, if the design allows it.
    """
    counted = losses.counted & kept
    if (len(shares) == 2 or not design.is_plain) and (metric.cells or losses.counted is True):
        return _by_class(metric, c, losses.values, counted, true, kept, design, shares)
    assert design.is_plain, "the plan refuses this"
    sizes = np.bincount(true[kept], None if design.repeats is None else design.repeats[kept], len(shares))
    weights = shares / sizes.clip(1)
    weights /= weights.max()
    counts = None if design.repeats is None else design.repeats[counted]
    unseen = tuple(weights[sizes == 0])
    return weighted_terms(Weighted(losses.values[counted].astype(float), weights[true[counted]], counts, unseen))


def _by_class(
    metric: Metric,
    c: int | None,
    losses: np.ndarray,
    counted: np.ndarray,
    true: np.ndarray,
    kept: np.ndarray,
    design: Design,
    shares: np.ndarray,
) -> Terms:
    parts = []
    for k, share in enumerate(shares.tolist()):
        wrong, right = (cell in metric.cells or not metric.cells for cell in (("FN", "TP") if k == c else ("FP", "TN")))
        # Where a mistake takes a row out of the count, as a miss does for precision, that is what goes wrong.
        lost = losses * counted if wrong else ~counted | losses
        if wrong or right:
            terms = design.terms(lost, kept & (true == k))
            parts.append(Stratum(share, terms, design.is_plain and metric.binary, wrong, right))
    strata, n = Strata(tuple(parts)), design.terms(losses, counted).n
    return Terms(strata.risk([part.terms.mean for part in parts]) * n, n, strata)


def of_pairs(scores: np.ndarray, own: np.ndarray, kept: np.ndarray, design: Design) -> Terms:
    """Each term is a pair of one of the class's `own` rows and another row, and is a loss if the other scores higher.

    The two rows of a pair must be independent. So half of the groups give the former, and half the latter.
    """
    assert design.unit != "run" and not design.needs_bets, "the plan refuses this"
    sides, groups = [own & kept, ~own & kept], design.groups
    if groups is not None:
        half = np.bitwise_count(groups) % 2 == 0  # unlike odd and even, no regular order of the groups follows this
        sides = [sides[0] & half, sides[1] & ~half]
    if not all(side.any() for side in sides):
        return Terms(0.0, 0, Ranks(np.zeros(1), np.zeros(1)) if groups is None else None)
    # A score that is NaN counts against the model.
    places = np.unique(np.where(np.isnan(scores), np.where(own, -np.inf, np.inf), scores), return_inverse=True)[1]
    mass = []
    for side in sides:
        shares = None if groups is None else 1 / np.bincount(groups[side])[groups[side]]
        mass.append(np.bincount(places[side], shares, places.max() + 1))
    pairs = round(min(each.sum() for each in mass))
    return Terms(min(1.0, max(0.0, misordered(*mass))) * pairs, pairs, Ranks(*mass) if groups is None else None)
