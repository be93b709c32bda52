"""Checking what the user passes as X and y. Nothing here changes a value."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from pbgnet.devices import is_torch
from pbgnet.errors import InputError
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
    if not is_torch(given, "Tensor"):
        return given
    given = given.detach().cpu()
    return (given.float() if str(given.dtype) == "torch.bfloat16" else given).numpy()  # NumPy has no bfloat16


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


def as_table(X: Any) -> Any:
    """Another model may read what pbgnet cannot. Such rows have no columns here."""
    try:
        return as_rows(_as_array(X))
    except InputError:
        return pd.DataFrame(index=X.index if isinstance(X, pd.Series) else range(len(X)))
