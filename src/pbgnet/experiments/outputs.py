"""Trials of certificates that are made from a model's outputs alone."""

import re
from functools import partial

import numpy as np
from scipy.special import expit

from pbgnet.experiments.populations import Said, population, true_risk
from pbgnet.experiments.validity import DELTA, Trial
from pbgnet.predictions.arrays import certify_predictions, compare


def _threshold(seed: int) -> dict[str, bool]:
    """The scores have a scale of their own, and the threshold is applied as it is printed."""
    table = population("rare")
    table, scores = table._replace(y=(table.y == 1) * 1), 600 + 40 * table.X["b"].to_numpy()
    rows, _ = table.draw(600, np.random.default_rng(seed))
    c = certify_predictions(table.y[rows], scores=scores[rows], max_miss_rate={1: 0.2}, delta=DELTA, independent=True)
    said, false = Said((scores > c.threshold) * 1, *np.zeros((2, len(scores)), bool)), dict[str, bool]()
    for claim in c.claims:
        kind = claim.section or "error"
        false[kind] = false.get(kind, False) or true_risk(claim, table, said) > claim.bound
    return false


def _comparison(distribution: str, seed: int, *, as_rows: bool = False) -> dict[str, bool]:
    table = X, y, units = population(distribution)
    a, b = ((X[["a", "b", "c"]].to_numpy() + lean).argmax(1) for lean in ((1, 0, 0), (0, 1, 0)))
    rows, groups = table.draw(3000, np.random.default_rng(seed))
    grouped = distribution == "groups" and not as_rows
    found = compare(y[rows], a[rows], b[rows], groups if grouped else None, DELTA, independent=True)
    truth = np.mean(np.bincount(units, (a != y) * 1 - (b != y)) / np.bincount(units))
    return {"comparison": not found.low <= truth <= found.high}


def _tied_comparison(seed: int, *, ties_as_errors: bool = False) -> dict[str, bool]:
    """The first model is the share of four votes, so many of its rows tie. The second makes the same predictions."""
    table = population("rare")
    y, votes = (table.y == 1) * 1, np.round(4 * expit(table.X["b"].to_numpy())) / 4
    rows, _ = table.draw(1000, np.random.default_rng(seed))
    first = np.where(votes == 0.5, 1 - y, votes > 0.5) if ties_as_errors else votes
    found = compare(y[rows], first[rows], (votes[rows] > 0.5) * 1, delta=DELTA, independent=True)
    return {"comparison": not found.low <= 0 <= found.high}


def _printed_sets(seed: int, *, unscaled: bool = False) -> dict[str, bool]:
    """The scores have a scale of their own, and the sets are made by the rule that is printed."""
    table = population("rare")
    y, scores = (table.y == 1) * 1, 600 + 40 * table.X["b"].to_numpy()
    rows, _ = table.draw(600, np.random.default_rng(seed))
    c = certify_predictions(
        y[rows], scores=scores[rows], max_miss_rate={1: 0.2}, coverage=0.9, delta=DELTA, independent=True
    )
    assert c.coverage is not None
    if unscaled:
        covered = expit(np.where(y == 1, scores, -scores)) >= np.exp(-c.coverage.cutoffs[0])
    else:
        below, above = map(float, re.findall(r"is (?:below|above) (\S+)[,.]", str(c.set_rule)))
        covered = np.where(y == 1, scores > above, scores < below)
    return {"coverage": bool(covered.mean() < c.coverage.level)}


TRIALS: dict[str, Trial] = {
    "scores alone, miss rate": _threshold,
    "scores alone, printed sets": _printed_sets,
    "two models": partial(_comparison, "rare"),
    "two models, groups": partial(_comparison, "groups"),
    "two models, tied scores": _tied_comparison,
}
PLANTED: dict[str, Trial] = {
    "compared-as-rows": partial(_comparison, "groups", as_rows=True),
    "ties-as-errors": partial(_tied_comparison, ties_as_errors=True),
    "unscaled-sets": partial(_printed_sets, unscaled=True),
}
