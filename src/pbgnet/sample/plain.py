"""A DataFrame's own types, as the cells that a file of that frame would hold."""

from typing import Any

import numpy as np
import pandas as pd

from pbgnet.sample.cells import as_text
from pbgnet.sample.decimals import with_points


def plain_cells(frame: pd.DataFrame, *, decimal_comma: bool = False) -> pd.DataFrame:
    """With `decimal_comma`, text such as 12,5 is rewritten too."""
    dtypes = frame.dtypes.tolist()
    is_plain = {dtype: _is_plain(dtype, decimal_comma) for dtype in set(dtypes)}
    if all(is_plain.values()):
        return frame
    frame = frame.copy(deep=False)
    for j in (j for j, dtype in enumerate(dtypes) if not is_plain[dtype]):
        frame.isetitem(j, _plain(frame.iloc[:, j], decimal_comma).set_axis(frame.index))
    return frame


def _is_plain(dtype: Any, decimal_comma: bool) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        return _is_plain(dtype.categories.dtype, decimal_comma)
    if isinstance(dtype, pd.StringDtype):
        return not decimal_comma
    return dtype.kind in "biuM" or (dtype.kind == "f" and dtype.itemsize > 2)


def _plain(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = plain_cells(pd.DataFrame({0: cells.cat.categories}), decimal_comma=decimal_comma)[0]
        # As objects, whole numbers stay exact beside a missing cell, whose code is −1.
        return categories.astype(object).reindex(cells.cat.codes.to_numpy()).astype("category")
    if cells.dtype.kind == "f":
        # A float16 is so coarse that its printed form, 0.1, is another number than itself, 0.09998.
        return pd.Series(cells.to_numpy(np.float16, na_value=np.nan).astype(str).astype(np.float64))
    if pd.api.types.infer_dtype(cells) != "string":
        spelled = [None if gone else str(_as_lists(cell)) for cell, gone in zip(cells, cells.isna(), strict=True)]
        cells = pd.Series(spelled, dtype=object)
    return pd.Series(pd.arrays.ArrowStringArray(with_points(as_text(cells)))) if decimal_comma else cells


def _as_lists(cell: Any) -> Any:
    """Parquet gives a list back as an array."""
    return [_as_lists(item) for item in cell.tolist()] if isinstance(cell, np.ndarray) else cell
