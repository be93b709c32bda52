"""The counts behind the claims about a deterministic predictor."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import cast

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Counted, FromRows, HeldOut
from pbgnet.claims.plan import SEARCHED
from pbgnet.verify.metrics import TWINS, Results
from pbgnet.verify.split import Split
from pbgnet.verify.terms import Found
from pbgnet.verify.theorems import claim_name, distinct_errors, rounding_allowance
from pbgnet.verify.verdict import Check, compare, no_less

# A recorded count may be above the recomputed one by this share of its rows or terms.
FLIPPED_SHARE = 2e-6
# And a count or a risk by this much, where training ran a backbone in float32.
BACKBONE_TOLERANCE = 1e-4

# A bound that is found by numerical integration may be this much above the checker's.
_BOUND_SLACK = 1e-5

_BY_DESIGN = "The theorem is fixed by how the rows were drawn, and may not be chosen afterwards."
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
        if results is None or claim.subgroup not in (None, *split.subgroups) or _lacks_scores(claim, results):
            checks.append(compare(f"{name} errors", evidence.errors, None, note=CHANGED))
            continue
        checks += _check_claim(claim, split.counts(claim, results), allowed)
        ties = max(ties, evidence.near_ties)
    if results is not None and predictor == c.rule and model.fit.confusion:
        checks.append(check_confusion(model.fit.confusion, results.true, results.predicted, ties + allowed))
    return checks


def _lacks_scores(claim: Claim, results: Results) -> bool:
    return TWINS[claim.risk].of_scores and results.scores is None


def _check_claim(claim: Claim, counts: list[Found], allowed: int) -> list[Check]:
    name, evidence, twin = claim_name(claim), cast(Counted, claim.evidence), TWINS[claim.risk]
    more, paid, checks = min(evidence.near_ties, math.ceil(evidence.errors)) + allowed, rounding_allowance(claim), []
    stated = [(name, evidence.errors, claim.n)]
    if claim.fresh is not None:
        stated.append((f"{name} distinct", distinct_errors(claim), claim.fresh.n))
    for (each, errors, n), found in zip(stated, counts, strict=False):
        allowance = paid if twin.binary and not isinstance(evidence, FromRows) else paid * max(1, n)
        # A near-tie that meets a condition adds a row only by adding an error.
        extra = max(0, errors - found.errors + paid) if twin.selects else 0
        if found.theorem in ("bets", "by-class") and evidence.near_ties:  # one row may stand for many
            more, extra = n, evidence.near_ties * twin.selects
        checks.append(no_less(f"{each} errors", errors, found.errors, more + allowance, CHANGED, allowance))
        checks.append(compare(f"{each} rows", n, found.n, extra, CHANGED))
    if isinstance(evidence, HeldOut):
        # Up to release 0.3 fractions had Hoeffding's bound, which is true too, and looser.
        due = "hoeffding" if (claim.theorem, counts[0].theorem) == ("hoeffding", "gaffke") else counts[0].theorem
        checks.append(compare("theorem for its units", claim.theorem, due, note=_BY_DESIGN))
    elif counts[0].theorem not in ("clopper-pearson", "gaffke", "hoeffding") or claim.risk == "misordered":
        checks.append(compare("theorem for its units", claim.theorem, None, note=_BY_DESIGN))
    return checks + (_check_bound(claim, counts, allowed) if isinstance(evidence, FromRows) else [])


def _check_bound(claim: Claim, counts: list[Found], allowed: int) -> list[Check]:
    """A theorem that reads every term is recomputed from the rows. `theorems.py` checks its share of δ."""
    name, twin, evidence = claim_name(claim), TWINS[claim.risk], cast(Counted, claim.evidence)
    if claim.delta <= 0:
        return [compare(f"{name} bound", claim.bound, None, note=CHANGED)]
    bounds = [twin.low + (twin.high - twin.low) * each.bound(claim.delta) for each in counts]
    slack = (twin.high - twin.low) * (1.0 if evidence.near_ties or allowed else _BOUND_SLACK + 20 * twin.rounding)
    checks = [] if claim.section in SEARCHED else [no_less(f"{name} bound", claim.bound, max(bounds), slack, CHANGED)]
    if claim.fresh is not None:
        checks.append(no_less(f"distinct {name} bound", claim.fresh.bound, bounds[-1], slack, CHANGED))
    return checks


def check_confusion(
    recorded: Iterable[tuple[int, int, int]], true: np.ndarray, predicted: np.ndarray, movable: int
) -> Check:
    """Each of the `movable` rows may have left one cell for another."""
    gaps, width = Counter({cell[:2]: cell[2] for cell in recorded}), int(predicted.max()) + 1
    cells = np.bincount(true * width + predicted)
    gaps.subtract({divmod(int(cell), width): int(cells[cell]) for cell in np.flatnonzero(cells)})
    return compare("rows misplaced in the confusion matrix", sum(map(abs, gaps.values())), 0, 2 * movable, CHANGED)
