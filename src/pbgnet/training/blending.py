"""One weight for each of several models, fitted to their cross-validated scores."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from pbgnet.training.folds import class_scores

# The penalty on a weight, for scores of spread one. It shares weight among members that agree.
_RIDGE = 2.0
# And that on a bias, which matters only for a class with few rows.
_BIAS_RIDGE = 0.2
# So many scores settle a few weights.
_MOST_SCORES = 2_000_000


def blend(members: Sequence[np.ndarray], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, of zero or more, and the biases with the least log loss (stacking; Wolpert 1992, Breiman 1996)."""
    rows = max(1, _MOST_SCORES // max(each.shape[1] for each in members))
    scores, labels = np.stack([class_scores(each[:rows]) for each in members]).astype(np.float64), labels[:rows]
    scores -= scores.mean(2, keepdims=True)
    spreads = np.maximum(scores.std((1, 2)), 1e-6)
    scores /= spreads[:, None, None]
    count, _, classes = scores.shape
    truth = labels[:, None] == np.arange(classes)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = parameters[:count], parameters[count:]
        logs = log_softmax(np.einsum("m,mnc->nc", weights, scores) + biases, axis=1)
        residuals = np.exp(logs) - truth
        penalties = np.append(_RIDGE * weights, _BIAS_RIDGE * biases)
        gradient = np.append(np.einsum("mnc,nc->m", scores, residuals), residuals.sum(0)) + 2 * penalties
        return float(penalties @ parameters - logs[truth].sum()) / len(labels), gradient / len(labels)

    start, limits = (
        np.append(np.full(count, 1 / count), np.zeros(classes)),
        [(0, None)] * count + [(None, None)] * classes,
    )
    found = minimize(loss, start, jac=True, bounds=limits, method="L-BFGS-B", options={"gtol": 1e-7}).x
    return found[:count] / spreads, found[count:]


def blending_layer(scores: np.ndarray, widths: Sequence[int], labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The blend as a linear layer above the members' `scores`, which lie side by side with these `widths`."""
    weights, biases = blend(np.split(scores, np.cumsum(widths)[:-1], axis=1), labels)
    matrix = np.vstack([weight * class_scores(np.eye(width)) for weight, width in zip(weights, widths, strict=True)]).T
    return (matrix[1:] - matrix[:1], biases[1:] - biases[:1]) if len(biases) == 2 else (matrix, biases)
