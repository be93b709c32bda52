"""A quick model whose held-out errors the guards study: ridge regression on a few hundred fixed functions of a row."""

import numpy as np

from pbgnet.guards.table import Values

# A number's line may bend at these quantiles, if the columns are few enough.
_BENDS, _MOST_BENT_COLUMNS = (0.2, 0.4, 0.6, 0.8), 30
_MOST_INDICATORS = 100  # of categories, over all the columns
_MOST_BUMPS = 100  # Gaussian functions around some of the rows, which take up what columns do together
_RIDGE = 1.0


def basis(columns: list[Values], rows: np.ndarray) -> np.ndarray:
    """(rows, functions)."""
    points = [column.points(rows).clip(-5, 5) for column in columns]
    parts = [np.empty((len(rows), 0)), *points]
    categories = sum(column.kind == "category" for column in columns)
    for column, own in zip(columns, points, strict=True):
        if column.kind == "category":
            codes = column.codes[rows] + 1
            commonest = np.argsort(-np.bincount(codes), kind="stable")[: _MOST_INDICATORS // categories]
            parts.append(2.0 * (codes[:, None] == commonest))
        elif column.kind != "text" and len(columns) <= _MOST_BENT_COLUMNS:
            parts.append(np.maximum(own - np.unique(np.quantile(own, _BENDS)), 0))
    if points:
        x = np.hstack(points)
        centres = x[np.linspace(0, len(x) - 1, min(_MOST_BUMPS, len(x) // 5 + 1)).astype(int)]
        distances = np.square(x).sum(1)[:, None] - 2 * x @ centres.T + np.square(centres).sum(1)
        parts.append(2 * np.exp(-2 * distances / (distances.mean() or 1.0)))
    functions = np.hstack(parts)
    return np.column_stack([functions - functions.mean(0), np.full(len(rows), 10.0)])


def held_out(functions: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each row's prediction of the `targets`, from the rows of the other folds."""
    gram = functions.T @ functions + _RIDGE * np.eye(functions.shape[1])
    moments, predicted = functions.T @ targets, np.empty(targets.shape)
    for fold in np.unique(folds):
        own, own_targets = functions[folds == fold], targets[folds == fold]
        weights = np.linalg.solve(gram - own.T @ own, moments - own.T @ own_targets)
        predicted[folds == fold] = own @ weights
    return predicted


def residuals(functions: np.ndarray, numbers: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Held-out errors, on a scale of about one. A few wild numbers or errors are cut back, or they would decide all."""
    numbers = _cut_back(numbers)
    return _cut_back(numbers - held_out(functions, numbers, folds))


def _cut_back(values: np.ndarray) -> np.ndarray:
    values = values.clip(*np.quantile(values, [0.01, 0.99]))
    return (values - values.mean()) / (values.std() or 1.0)
