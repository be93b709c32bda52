"""A run of Pick-to-Learn once more, as docs/model-file.md specifies it.

The replay follows the file's picks, and checks each round's against the rule. So a row that rounding could turn does
not lead it into another run.
"""

from typing import Any, cast

import numpy as np

from pbgnet import progress
from pbgnet.claims.certificate import Certificate
from pbgnet.model.model import Model
from pbgnet.verify.counts import BACKBONE_TOLERANCE
from pbgnet.verify.layers import fold, gaussian_units
from pbgnet.verify.priors import has_fitted_preprocessing
from pbgnet.verify.rows import Inputs
from pbgnet.verify.split import Split
from pbgnet.verify.verdict import Check, compare

_LEAST_LEAD = 1e-3
_FEATURE_TOLERANCE = 1e-6  # a feature's rounding to float32 may tip the other way
_WEIGHT_TOLERANCE = 1e-7  # relative
_ROWS_AT_ONCE = 1024
_NOT_THE_RUN = "The model is not the one that Pick-to-Learn makes from these rows."


def check_picks(model: Model, c: Certificate, inputs: Inputs, split: Split) -> list[Check]:
    layer: Any = model.picks
    stated: Any = c.main_claim.evidence
    sizes, rows, rounds = _round_sizes(len(split.rows), layer.starting), layer.arrays["rows"], layer.arrays["round"]
    stops = layer.rounds % 4 == 0 and layer.rounds <= len(sizes) and np.all((rounds >= 0) & (rounds < layer.rounds))
    fitted = layer.starting > 0 or has_fitted_preprocessing(model, model.layers[:-2])
    note = "Fitted preprocessing, and the rows that it starts from, need rows outside the bound."
    checks = [
        compare("stops", stated.stops, len(sizes) // 4, note="Their number is fixed by the number of rows."),
        Check("last round", layer.rounds, "a stop", bool(stops), note=_NOT_THE_RUN),
        compare("rows held", f"{stated.starting} and {stated.picked}", f"{layer.starting} and {layer.picked}"),
        Check("prior rows", split.prior_rows, "enough", split.prior_rows >= max(fitted, layer.starting), note=note),
    ]
    if not stops:
        return checks
    x = np.concatenate([fold(part) for _, part in inputs.batches(split.rows, model.layers[:-2], layer.inputs, 0)])
    tolerance = BACKBONE_TOLERANCE if model.uses_pretrained_code else _FEATURE_TOLERANCE
    centres, labels = layer.arrays["centres"], layer.arrays["labels"]
    # Two rows count as one within this distance, which is set by the data and not by the file.
    reach = tolerance * float(np.median(np.linalg.norm(x - np.median(x, axis=0), axis=1)))
    same = bool(np.all(np.linalg.norm(centres[layer.starting :] - x[rows], axis=1) <= reach))
    same &= np.array_equal(labels[layer.starting :], split.labels[rows])
    checks.append(Check("picked rows", layer.picked, "those of the data", bool(same), note=_NOT_THE_RUN))
    distinct = [len(np.unique(np.column_stack([centres, labels])[:end], axis=0)) for end in (layer.starting, None)]
    checks.append(compare("new rows among the picks", layer.picked, distinct[1] - distinct[0], note=_NOT_THE_RUN))
    if split.copies is not None:
        checks.append(compare("picked copies", int(split.copies[rows].sum()), 0, note=_NOT_THE_RUN))

    run, wrong_rounds = _Run(len(model.schema.classes), x.shape[1]), 0
    if layer.starting:
        run.learn(centres[: layer.starting], labels[: layer.starting])
    for number in progress.track(range(layer.rounds), "Replaying the picks"):
        wrong_rounds += not _follows_the_rule(layer, number, sizes[number], run, x, split, tolerance, reach)
        held = layer.starting + int(np.sum(rounds <= number))
        run.learn(centres[:held], labels[:held])
    ((weight, bias),) = cast(Any, model.predictor).network.weights
    due = run.weights.T if run.classes > 2 else np.diff(run.weights).T
    gaps = (np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in ((weight, due), (layer.sharpness, run.sharpness)))
    return [
        *checks,
        compare("rounds that pick other rows", wrong_rounds, 0, note=_NOT_THE_RUN),
        compare(
            "network's gap from the replay", 0.0, float(sum(gaps) + np.abs(bias).max()), _WEIGHT_TOLERANCE, _NOT_THE_RUN
        ),
    ]


def _round_sizes(rows: int, starting: int) -> list[int]:
    sizes, total = list[int](), 0
    while total < min(rows, 3000) or len(sizes) % 4:
        sizes.append(max(1, starting // 100, total * 3 // 50))
        total += sizes[-1]
    return sizes


class _Run:
    def __init__(self, classes: int, width: int) -> None:
        self.classes, self.centres, self.sharpness = classes, np.empty((0, width)), 1.0
        self.weights = np.empty((0, classes))

    def learn(self, centres: np.ndarray, labels: np.ndarray) -> None:
        """From all the rows that it now holds."""
        self.sharpness = 0.4 / (np.var(centres - centres[:1], axis=0).sum() or 1)
        gram = gaussian_units(centres, centres, self.sharpness) + 0.1 * np.eye(len(centres))
        latest = np.linalg.solve(gram, (labels[:, None] == np.arange(self.classes)) - 1 / self.classes)
        earlier = np.vstack([self.weights, np.zeros((len(centres) - len(self.centres), self.classes))])
        self.centres, self.weights = centres, 0.75 * earlier + 0.25 * latest

    def leads(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each row's own class over the best other one."""
        leads = np.empty(len(x))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            scores = gaussian_units(x[part], self.centres, self.sharpness) @ self.weights
            own = labels[part, None] == np.arange(self.classes)
            leads[part] = scores[own] - np.where(own, -np.inf, scores).max(1)
        return leads


def _follows_the_rule(
    layer: Any, number: int, size: int, run: _Run, x: np.ndarray, split: Split, tolerance: float, reach: float
) -> bool:
    """Whether this round's picks are the first wrong rows that are no copies, and that it does not hold yet."""
    y, copies = split.labels, split.copies
    rows, rounds = layer.arrays["rows"], layer.arrays["round"]
    picks, picked = rows[rounds == number], rows[rounds <= number]
    centres, labels = (layer.arrays[name][: layer.starting + len(picked)] for name in ("centres", "labels"))
    if len(picks) > size or np.any(np.diff(picks) <= 0):
        return False
    end = picks[-1] + 1 if len(picks) == size else len(y)
    excess = run.leads(x[:end], y[:end]) - _LEAST_LEAD
    passed_over = np.setdiff1d(np.flatnonzero(excess < -tolerance), picked)
    passed_over = passed_over if copies is None else passed_over[~copies[passed_over]]
    held = (np.any(np.linalg.norm(centres[labels == y[row]] - x[row], axis=1) <= reach) for row in passed_over)
    return bool(np.all(excess[picks] <= tolerance)) and all(held)
