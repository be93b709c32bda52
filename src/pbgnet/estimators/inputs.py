"""Checking what the user passes as X and y. Nothing here changes a value."""

import re
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array, column_or_1d

from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES
from pbgnet.tables.labels import MAX_FRACTIONAL_CLASSES, looks_continuous
from pbgnet.tables.rows import as_native, as_rows, from_arrow, refuse_infinite, require_same_index


def check_rows(X: Any) -> Any:
    """X as `as_rows` gives it, after the checks that scikit-learn's conventions call for."""
    X = as_native(_as_array(X))
    if isinstance(X, pd.DataFrame):
        if 0 in X.shape:
            raise InputError(f"X has {X.shape[0]} rows and {X.shape[1]} columns. It needs at least one of each.")
        return X
    try:
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, allow_nd=True, input_name="X")
    except ValueError as error:
        raise InputError(_without_the_values(error)) from error
    X = as_rows(X)
    refuse_infinite(X)
    return X


def _as_array(given: Any) -> Any:
    if not isinstance(given, torch.Tensor):
        return given
    given = given.detach().cpu()
    return (given.float() if given.dtype == torch.bfloat16 else given).numpy()  # NumPy has no bfloat16


def _without_the_values(error: Exception) -> str:
    return re.sub(r"array=.*\]\.\n", "", str(error), flags=re.DOTALL)


def check_labels(y: Any, X: Any, **others: Any) -> np.ndarray:
    """`others` are further values for each row of X."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    require_same_index(X=X, y=y, **others)
    rows = X.shape[0]
    y = _as_array(from_arrow(y))
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]  # scikit-learn would make floats of a nullable column
    y = y.to_numpy() if isinstance(y, pd.Series) else np.where(y.mask, None, y.data) if np.ma.is_masked(y) else y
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


def find_classes(y: np.ndarray, *, declared: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them. The user may have `declared` that they are classes."""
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
    continuous = (fractional and count > MAX_FRACTIONAL_CLASSES) or looks_continuous(classes, np.bincount(indices))
    if count > MAX_CLASSES or mostly_unique or (continuous and not declared):
        raise InputError(
            f"Unknown label type: {count:,} different labels in {len(y):,} rows look like a continuous target "
            f"or an id (the limit is {MAX_CLASSES:,} classes). Choose a column of classes, or bin this one."
            + " If they are classes, give --exact-labels, or pass y as a pandas Categorical."
            * (count <= min(MAX_CLASSES, len(y) / 2))
        )
    return classes, indices.astype(np.int64)
