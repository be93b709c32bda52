"""The ROC curve and the calibration curve of a classifier's scores."""

from typing import Any

import numpy as np

from pbgnet.certify.counting import Evaluation
from pbgnet.certify.decisions import probabilities_of
from pbgnet.claims.curves import Curves

_MOST_CELLS = 200_000  # of scores; a picture gains nothing from more
_ROC_STEPS, _BINS = 40, 10
_FEWEST_ROWS_IN_A_BIN = 10  # so that a bin's means give no row away


@np.errstate(all="ignore")
def estimate_curves(rows: Evaluation, log_odds_scale: float) -> Curves | None:
    """None unless there are scores, and rows of two classes."""
    values, true, classes = rows.outputs.values, rows.truth.values, len(rows.truth.labels)
    if classes < 2 or values.shape[1] != classes:
        return None
    part: Any = slice(None)
    if values.size > _MOST_CELLS:
        part = np.random.default_rng(0).integers(len(true), size=max(_MOST_CELLS // classes, 100))
    values, true, weights = values[part], true[part], rows.design.shares(len(true))[part]
    if np.ptp(true) == 0 or not np.isfinite(values).all():
        return None
    if rows.prevalence:
        weights = (
            weights * (np.array([share for _, share in rows.prevalence]) / np.bincount(true, weights, classes))[true]
        )
    p = probabilities_of(values, log_odds_scale)
    if classes == 2:
        return Curves(_roc(values[:, 1] - values[:, 0], true == 1, weights), _calibration(p[:, 1], true == 1, weights))
    own = true[:, None] == np.arange(classes)
    return Curves(
        _roc(p.ravel(), own.ravel(), weights.repeat(classes)), _calibration(p.max(1), p.argmax(1) == true, weights)
    )


def _roc(scores: np.ndarray, own: np.ndarray, weights: np.ndarray) -> tuple[tuple[float, float], ...]:
    steps = np.linspace(0, 1, _ROC_STEPS)
    thresholds = np.unique([np.quantile(scores[side], steps, method="lower") for side in (own, ~own)])
    places = len(thresholds) - np.searchsorted(thresholds, scores, "right")
    alarms, found = (np.append(0, np.bincount(places, weights * side).cumsum()) for side in (~own, own))
    return _points(alarms / alarms[-1], found / found[-1])


def _calibration(p: np.ndarray, came_true: np.ndarray, weights: np.ndarray) -> tuple[tuple[float, float], ...]:
    bins = np.minimum((p * _BINS).astype(int), _BINS - 1)
    mass, full = np.bincount(bins, weights), np.bincount(bins) >= _FEWEST_ROWS_IN_A_BIN
    return _points(*(np.bincount(bins, weights * each)[full] / mass[full] for each in (p, came_true)))


def _points(x: np.ndarray, y: np.ndarray) -> tuple[tuple[float, float], ...]:
    return tuple((round(float(a), 4), round(float(b), 4)) for a, b in zip(x, y, strict=True) if np.isfinite(a + b))
