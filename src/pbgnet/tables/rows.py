"""Rows in whichever container they come: a DataFrame, a CSR array, or a numeric array of two or more dimensions."""

import math
import mmap
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.errors import InputError

_CELLS_AT_ONCE = 1 << 20  # 8 MB in float64


def from_arrow(X: Any) -> Any:
    """A Polars or Arrow table as a DataFrame, and anything else as it is."""
    is_arrow = type(X).__module__.partition(".")[0] in ("polars", "pyarrow") and hasattr(X, "to_pandas")
    return X.to_pandas() if is_arrow else X


def as_native(X: Any) -> Any:
    """X without the kinds of container and of column that the readers of cells do not know."""
    X = from_arrow(X)
    if isinstance(X, pd.DataFrame):
        odd = {dtype for dtype in set(X.dtypes) if _native_dtype(dtype) is not None}
        if odd:
            X = X.copy(deep=False)
            for j in np.flatnonzero(X.dtypes.isin(odd)):
                cells, native = X.iloc[:, j].array, _native_dtype(X.dtypes.iloc[j])
                X.isetitem(
                    j,
                    pd.array(cells.__arrow_array__().to_pylist(), native)
                    if native is object
                    else np.asarray(cells, native),
                )
        return X
    if np.ma.is_masked(X):
        return X.astype(np.float64 if X.dtype.kind in "biuf" else object).filled(np.nan)
    is_flat = isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if is_flat and pd.api.types.infer_dtype(X) == "string":
        return pd.DataFrame({"text": X})
    return X


def _native_dtype(dtype: Any) -> Any:
    if isinstance(dtype, pd.SparseDtype):
        return dtype.subtype
    if isinstance(dtype, np.dtype):
        return None if dtype.isnative else dtype.newbyteorder("=")
    return object if isinstance(dtype, pd.ArrowDtype) and str(dtype.pyarrow_dtype).endswith("_view") else None


def as_rows(X: Any) -> Any:
    """X in one of the three containers, copied only if it must be."""
    X = as_native(X)
    if isinstance(X, pd.DataFrame):
        return X
    if sparse.issparse(X):
        return sparse.csr_array(X)
    try:
        X = np.asarray(X)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"X is no array of rows ({error}). Pass an array, a sparse matrix or a DataFrame.") from error
    if X.ndim < 2:
        raise InputError(f"X has shape {X.shape}, so it has no rows of cells. Pass an array of two or more dimensions.")
    if X.dtype.kind in "biuf":
        return X
    if X.ndim > 2:
        raise InputError(f"X has shape {X.shape} and holds {X.dtype}. Images must hold numbers.")
    return pd.DataFrame(X)


def refuse_infinite(X: Any) -> None:
    """A table's cells are checked as they are read, so this looks at arrays alone."""
    values = X.data if sparse.issparse(X) else X
    if isinstance(X, pd.DataFrame) or values.dtype.kind != "f":
        return
    for part in row_slices(values):
        if np.isinf(values[part]).any():
            at = part.start + int(np.argwhere(np.isinf(values[part]))[0, 0])
            row = int(np.searchsorted(X.indptr, at, "right")) if sparse.issparse(X) else at + 1
            raise InputError(f"X holds an infinite value in row {row}. Give a finite number, or NaN if missing.")


def cells_per_row(X: Any) -> int:
    """How many numbers a row holds in memory, which for sparse rows is the mean number that are not zero."""
    return X.nnz // max(1, X.shape[0]) if sparse.issparse(X) else math.prod(X.shape[1:])


def slices(rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def row_slices(X: Any, most_rows: int = 1 << 22) -> list[slice]:
    """Slices that cover the rows, a bounded number of cells at a time."""
    return slices(X.shape[0], max(1, min(most_rows, _CELLS_AT_ONCE // max(1, cells_per_row(X)))))


def take_rows(X: Any, which: Any) -> Any:
    return X.iloc[which] if isinstance(X, pd.DataFrame) else X[which]


def dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X


def flat(X: Any) -> Any:
    return X if X.ndim == 2 else X.reshape(len(X), math.prod(X.shape[1:]))


def is_memory_mapped(X: Any) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def image_shape(row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """(C, H, W) for rows that are images, with one channel if they have none."""
    if len(row_shape) not in (2, 3):
        raise InputError(
            f"This model needs images, but each row of X has shape {row_shape}. "
            "Pass X with shape (n, channels, height, width)."
        )
    if len(row_shape) == 3 and row_shape[2] in (1, 3, 4) and row_shape[0] > 4:
        raise InputError(f"Images of shape {row_shape} seem to have their channels last. Pass X.transpose(0, 3, 1, 2).")
    return (1, *row_shape)[-3:]


def require_same_index(**given: Any) -> None:
    """Rows are matched by position, so two pandas objects whose indexes differ were probably shuffled apart."""
    indexed = [(name, each.index) for name, each in given.items() if isinstance(each, pd.Series | pd.DataFrame)]
    for (first, ours), (second, theirs) in pairwise(indexed):
        if len(ours) == len(theirs) and not ours.equals(theirs):
            at = next((k for k, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b), 0)
            raise InputError(
                f"The index of {second} differs from that of {first}: at position {at:,}, {first} has {ours[at]} and "
                f"{second} has {theirs[at]}. Line them up, as with {second}.loc[{first}.index], or if their positions "
                f"match already, pass {second}.to_numpy()."
            )
