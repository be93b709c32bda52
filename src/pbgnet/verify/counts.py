"""The counts behind the claims about a deterministic predictor."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import cast

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Counted
from pbgnet.verify.metrics import TWINS, Results
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import claim_name, distinct_errors, rounding_allowance
from pbgnet.verify.verdict import Check, compare, no_less

# A recorded count may be above the recomputed one by this share of its rows or terms.
FLIPPED_SHARE = 2e-6
# And a count or a risk by this much, where training ran a backbone in float32.
BACKBONE_TOLERANCE = 1e-4

CHANGED = "The weights, the preprocessing, the split or the rows are not those that were measured."


def flips(count: int, uses_float32: bool) -> int:
    """How many of `count` close calls rounding may turn."""
    return 1 + int(BACKBONE_TOLERANCE * count) if uses_float32 else int(FLIPPED_SHARE * count)


def check_counts(c: Certificate, predictor: str, split: Split, results: Results | None) -> list[Check]:
    """Without `results`, the predictor can have no claims.

    Training takes more rows for near-ties than the checker does, so its count is never the smaller.
    """
    model = split.model
    claims = [claim for claim in c.claims if claim.predictor == predictor and isinstance(claim.evidence, Counted)]
    allowed, checks, ties = flips(model.fit.rows - model.fit.prior_rows, model.uses_float32), [], 0
    if results is not None and model.picks is not None:  # each picked row counts as an error
        picked = np.isin(np.arange(len(results.true)), model.picks.arrays["rows"])
        results = results._replace(unsure=results.unsure | picked)
    for claim in claims:
        name, evidence = claim_name(claim), cast(Counted, claim.evidence)
        if results is None or claim.subgroup not in (None, *split.subgroups):
            checks.append(compare(f"{name} errors", evidence.errors, None, note=CHANGED))
            continue
        more, paid = min(evidence.near_ties, math.ceil(evidence.errors)) + allowed, rounding_allowance(claim)
        stated = [(name, evidence.errors, claim.n)]
        if claim.fresh is not None:
            stated.append((f"{name} distinct", distinct_errors(claim), claim.fresh.n))
        for (name, errors, n), (found, found_n) in zip(stated, split.counts(claim, results), strict=False):
            allowance = paid * max(1, n) if not TWINS[claim.risk].binary else paid
            checks.append(no_less(f"{name} errors", errors, found, more + allowance, CHANGED, allowance))
            # A near-tie that meets a condition adds a row only by adding an error.
            extra = max(0, errors - found + paid) if TWINS[claim.risk].selects else 0
            checks.append(compare(f"{name} rows", n, found_n, extra, CHANGED))
        ties = max(ties, evidence.near_ties)
    if results is not None and predictor == c.rule and model.fit.confusion:
        checks.append(check_confusion(model.fit.confusion, results.true, results.predicted, ties + allowed))
    return checks


def check_confusion(
    recorded: Iterable[tuple[int, int, int]], true: np.ndarray, predicted: np.ndarray, movable: int
) -> Check:
    """Each of the `movable` rows may have left one cell for another."""
    gaps, width = Counter({cell[:2]: cell[2] for cell in recorded}), int(predicted.max()) + 1
    cells = np.bincount(true * width + predicted)
    gaps.subtract({divmod(int(cell), width): int(cells[cell]) for cell in np.flatnonzero(cells)})
    return compare("rows misplaced in the confusion matrix", sum(map(abs, gaps.values())), 0, 2 * movable, CHANGED)
