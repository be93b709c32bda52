"""The cells of an xlsx workbook, as text."""

import datetime
import re
import warnings
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.io import limits
from pbgnet.sample.names import listing, locate

_EXCEL_ROWS = 1 << 20


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        # With an exponent, 1.234 cannot be taken for thousands in a sheet whose text has decimal commas.
        return repr(cell) + "e0" * bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", repr(cell)))
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)


def _rows(path: Path, sheet: Any, most: int) -> list[list[str]]:
    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    rows, width = [], 0
    for cells in islice(sheet.iter_rows(values_only=True), most):
        row = [_text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        if row:
            rows.append(row)
            width = max(width, len(row))
            limits.check_table(path, len(rows), width)
    return rows


def _choose(path: Path, sheets: list[Any], wanted: str | int | None, names: Sequence[str]) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        (j,) = locate([str(wanted)], titles)
        if j is None and str(wanted) in map(str, range(1, len(sheets) + 1)):
            j = int(wanted) - 1
        if j is None:
            raise InputError(f"{path} has no sheet {wanted!r}. Give --sheet one of {listing(titles)}.")
        return sheets[j]
    heads = [(sheet, _rows(path, sheet, 100)) for sheet in sheets if sheet.sheet_state == "visible"]
    heads = [(sheet, rows) for sheet, rows in heads if rows] or heads
    tables = [(sheet, rows) for sheet, rows in heads if sum(len(row) > 1 for row in rows) > 1] or heads
    named = [sheet for sheet, rows in tables if names and any(None not in locate(names, row) for row in rows)]
    candidates = named or [sheet for sheet, _ in tables]
    if len(candidates) != 1:
        raise InputError(f"More than one sheet of {path} may hold the data. Give --sheet one of {listing(titles)}.")
    return candidates[0]


def read_sheet(path: Path, sheet: str | int | None, names: Sequence[str]) -> list[pa.ChunkedArray]:
    """The columns of the chosen sheet, or else of the only one that has a table with these column names.

    A formula gives the value that was saved with it, and is never evaluated.
    """
    import openpyxl

    limits.check_archive(path, limits.MAX_WORKBOOK_BYTES)
    with open(path, "rb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        rows = _rows(path, _choose(path, book.worksheets, sheet, names), _EXCEL_ROWS)
    return [pa.chunked_array([column], pa.string()) for column in zip_longest(*rows or [[""]], fillvalue="")]
