"""A DataFrame's own types and either decimal mark, as the plain cells that a clean file would hold."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pbgnet.tables.cells import as_text

_SPACE = "[ \u00a0\u202f'’]"
_LEAD = r"[1-9]\d{0,2}"


def _number(digits: str) -> str:
    # Signs, brackets, currencies and units may stand around the digits.
    return rf"^[^\pL\d.,]{{0,3}}(?:{digits})(?:[eE][+-]?\d+|[^\d.,]{{0,9}})$"


def _with_mark(mark: str, group: str) -> str:
    return _number(rf"(?:\d*|{_LEAD}(?:(?:{group}|{_SPACE})\d{{3}})+){mark}\d+")


DECIMAL = {",": _with_mark(",", r"\."), ".": _with_mark(r"\.", ",")}
"""Cells in which this mark can part decimals."""
EITHER = {mark: rf"^\D{{0,3}}{_LEAD}[{mark}]\d{{3}}\D{{0,9}}$" for mark in ",."}
"""Cells in which this mark may part decimals or thousands."""
GROUPED_BY_POINTS = _number(rf"{_LEAD}(?:\.\d{{3}})+")


def matches(cells: pa.ChunkedArray, pattern: str, but: str | None = None) -> pa.ChunkedArray:
    found = pc.match_substring_regex(cells, pattern)
    return pc.and_not(found, pc.match_substring_regex(cells, but)) if but and pc.any(found).as_py() else found


def with_points(cells: pa.ChunkedArray, pattern: str = DECIMAL[","], but: str | None = None) -> pa.ChunkedArray:
    """The cells that match, such as 12,5 and 1.234,5, become 12.5 and 1234.5."""
    pointed = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    return pc.if_else(matches(cells, pattern, but), pointed, cells)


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
