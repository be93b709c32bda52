"""Trials of certificates that are made from a model's outputs alone."""

from functools import partial

import numpy as np

from pbgnet.experiments.populations import Said, population, true_risk
from pbgnet.experiments.validity import DELTA, Trial
from pbgnet.given.arrays import certify_predictions, compare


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


TRIALS: dict[str, Trial] = {
    "scores alone, miss rate": _threshold,
    "two models": partial(_comparison, "rare"),
    "two models, groups": partial(_comparison, "groups"),
}
PLANTED: dict[str, Trial] = {"compared-as-rows": partial(_comparison, "groups", as_rows=True)}
