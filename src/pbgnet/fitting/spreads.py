"""How far an interval reaches below and above a prediction. It is chosen on prior rows, by the width that it gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesRegressor

from pbgnet import notices
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.readers import Reader
from pbgnet.tables.inference import infer_columns
from pbgnet.tables.sample import PriorSample
from pbgnet.training.encoders import Style

USUAL_COVERAGE = 0.9
SPREAD_LEAF = 10
"""The fewest rows in a leaf of a tree that learns the size of errors."""
MOST_ROWS = 20_000
"""So many rows settle a few weights."""

# Larger errors count as this quantile does, or a few outliers would shape the trees.
_CAPPED_AT = 0.97
# The bound rows ask for a little more than the coverage, by about this share of the rest.
_MARGIN = 0.1
# The cutoff is a mean over the ranks within about this share of the uncovered rows, which makes it smooth.
_SMOOTHING = 0.4
# The weight of the interval score, which keeps uncertain rows from being given up for the sake of the mean width.
_INTERVAL_SCORE = 0.2
# As a part of the usual error. A spread is never less.
_LEAST_SPREAD = 0.01
_LEAST_MISFIT = 1e-6
_OWN_TREES = 60
_MOST_COLUMNS = 1000


def error_sizes(errors: np.ndarray) -> np.ndarray:
    """(rows, 2): how far the truth lies below the prediction, and how far above."""
    return (errors[:, None] * (-1, 1)).clip(0, np.quantile(np.abs(errors), _CAPPED_AT))


def usual_error(errors: np.ndarray, coverage: float | None) -> float:
    """What that share of the errors lies within, rounded up to two digits. It is the default tolerance."""
    size = float(np.quantile(np.abs(errors), coverage or USUAL_COVERAGE)) or float(np.abs(errors).max()) or 1.0
    step = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.ceil(size / step) * step:.2g}")


def weigh_clues(clues: np.ndarray, errors: np.ndarray, coverage: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each side's spread is a sum of its clues, with weights of zero or more, and a constant above zero.

    `clues` are (rows, sides, clues), and none is negative. The weights and the constants come back in that order.
    """
    rest, unit = (1 - (coverage or USUAL_COVERAGE)) * (1 - _MARGIN), usual_error(errors, coverage)
    x = np.pad(clues[:MOST_ROWS] / unit, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    gaps, rows = errors[:MOST_ROWS, None] * (-1, 1) / unit, np.arange(len(x))
    near_the_cutoff = softmax(-0.5 * (((rows + 0.5) / len(x) - 1 + rest) / (_SMOOTHING * rest)) ** 2)

    def log_width(flat: np.ndarray) -> tuple[float, np.ndarray]:
        """The logarithm of the mean width at the cutoff, with the interval score's; and the gradient."""
        spreads = np.einsum("nsk,sk->ns", x, flat.reshape(2, -1))
        width, side = spreads.sum(1).mean(), (gaps / spreads).argmax(1)
        misfits = gaps[rows, side] / spreads[rows, side]
        by_rank = np.empty(len(x))
        by_rank[misfits.argsort()] = near_the_cutoff
        score = width + 2 / rest * (gaps - spreads).clip(0).sum(1).mean()  # Gneiting and Raftery 2007
        loss = math.log(width) + by_rank @ np.log(misfits.clip(_LEAST_MISFIT)) + _INTERVAL_SCORE * math.log(score)
        slopes = (1 / width + _INTERVAL_SCORE / score * (1 - 2 / rest * (gaps > spreads))) / len(x)
        slopes[rows, side] -= by_rank * (misfits > _LEAST_MISFIT) / spreads[rows, side]
        return loss, np.einsum("ns,nsk->sk", slopes, x).ravel()

    start = (1 / x.shape[2] / x.mean(0).clip(1e-3)).ravel()
    limits = ([(0.0, None)] * clues.shape[2] + [(_LEAST_SPREAD, None)]) * 2
    found = minimize(log_width, start, jac=True, bounds=limits, method="L-BFGS-B", options={"maxiter": 60}).x
    weights = found.reshape(2, -1)
    return weights[:, :-1], weights[:, -1] * unit


@dataclass(frozen=True)
class Spreads:
    """For a user's own regressor: trees that have learned the size of its errors from the rows and its predictions."""

    features: Callable[[Any, np.ndarray], np.ndarray]
    forest: Any
    weights: np.ndarray
    constants: np.ndarray

    @classmethod
    def of(cls, rows: Any, predicted: np.ndarray, prior: PriorSample, coverage: float | None, seed: int) -> "Spreads":
        """`rows` are the `prior` rows' cells, and `predicted` is by copies of the regressor that did not see them."""
        features, errors = _features_for(prior.with_rows(rows)), (prior.labels - predicted)[:MOST_ROWS]
        options = {"min_samples_leaf": SPREAD_LEAF, "bootstrap": True, "oob_score": True}
        forest = ExtraTreesRegressor(_OWN_TREES, **options, random_state=seed % 2**32, n_jobs=-1)
        forest.fit(features(rows, predicted)[:MOST_ROWS], error_sizes(errors))
        forest.set_params(n_jobs=1)  # to sum in one order
        return cls(features, forest, *weigh_clues(np.stack([forest.oob_prediction_] * 2, 1), errors, coverage))

    def __call__(self, rows: Any, predicted: np.ndarray) -> np.ndarray:
        """(rows, 2)."""
        return self.forest.predict(self.features(rows, predicted)) @ self.weights.T + self.constants


def _features_for(prior: PriorSample) -> Callable[[Any, np.ndarray], np.ndarray]:
    """The prediction, and the columns of a table that is narrow enough for trees."""
    rows = prior.take()
    if sparse.issparse(rows) or rows.ndim != 2 or not 0 < rows.shape[1] <= _MOST_COLUMNS:
        return partial(_features, None, None)
    with notices.muted():  # how the columns are read is the user's estimator's affair
        columns = infer_columns(rows, None, prior.people) if isinstance(rows, pd.DataFrame) else []
        columns = [replace(each, kind="ignored") if each.kind == "text" else each for each in columns]
        if columns and not any(each.used for each in columns):
            return partial(_features, None, None)
        reader = Reader(tuple(columns) or None)
        cells = replace(prior.with_rows(reader.read(rows)), categories=reader.categories)
    return partial(_features, reader, Style("order").fit(cells))


def _features(reader: Reader | None, encoder: Encoder | None, rows: Any, predicted: np.ndarray) -> np.ndarray:
    with notices.muted():
        cells = [encoder.transform(reader.read(rows))] if reader and encoder else []
    return np.column_stack([predicted, *cells])
