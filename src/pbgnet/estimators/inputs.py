"""Checking what the user passes as X and y. Nothing here changes a value."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array, column_or_1d

from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES
from pbgnet.sample.labels import MAX_FRACTIONAL_CLASSES
from pbgnet.sample.rows import as_rows, from_arrow, refuse_infinite, require_same_index


def check_rows(X: Any) -> Any:
    """X as `as_rows` gives it, after the checks that scikit-learn's conventions call for."""
    X = X.detach().cpu().numpy() if isinstance(X, torch.Tensor) else from_arrow(X)
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X has {X.shape[0]} rows and {X.shape[1]} columns. It needs at least one of each.")
        return X
    try:
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, allow_nd=True, input_name="X")
    except ValueError as error:
        raise InputError(str(error)) from error
    X = as_rows(X)
    refuse_infinite(X)
    return X


def check_labels(y: Any, X: Any, **others: Any) -> np.ndarray:
    """`others` are further values for each row of X."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    require_same_index(X=X, y=y, **others)
    rows = X.shape[0]
    if isinstance(y, torch.Tensor):
        y = y.detach().cpu().numpy()
    elif isinstance(y, pd.Series):
        y = y.to_numpy()
    try:
        y = column_or_1d(y, warn=True)
    except ValueError as error:
        raise InputError(str(error)) from error
    if len(y) != rows:
        raise InputError(f"X has {rows} rows but y has {len(y)} labels. Give one label for each row.")
    unusable = pd.isna(y) | (np.isinf(y) if y.dtype.kind == "f" else False)
    if unusable.any():
        raise InputError(
            f"The label of row {int(unusable.argmax()) + 1} is missing, NaN or infinite. Fill it in, or remove the row."
        )
    return y


def find_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them."""
    try:
        classes, indices = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise InputError("Unknown label type: the labels mix text and numbers. Convert them to one type.") from error
    count = len(classes)
    if count < 2:
        raise InputError(
            f"Every row has the label {classes.tolist()[0]!r}, so there is only one class. A classifier needs two."
        )
    fractional = y.dtype.kind == "f" and bool((classes != np.floor(classes)).any())
    mostly_unique = count > len(y) / 2 and count > (2 if fractional else MAX_FRACTIONAL_CLASSES)
    if count > MAX_CLASSES or mostly_unique or (fractional and count > MAX_FRACTIONAL_CLASSES):
        raise InputError(
            f"Unknown label type: {count:,} different labels in {len(y):,} rows look like a continuous target "
            f"or an id (the limit is {MAX_CLASSES:,} classes). Choose a column of classes, or bin this one."
        )
    return classes, indices.astype(np.int64)
