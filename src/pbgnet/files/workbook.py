"""The cells of a workbook, as text. A formula gives the value that was saved with it, and is never evaluated."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import limits
from pbgnet.files.options import Grid, to_columns
from pbgnet.tables.cells import show
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.names import listing, locate

_EXCEL_ROWS = 1 << 20
# Ends a number that is shown as a percentage, until it is known whether the model reads 41.3% or 0.413.
_PERCENT = "\N{SMALL PERCENT SIGN}"
_LIKE_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}"
# Excel has these formats of dates and times built in, and openpyxl does not know them.
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}
# A formula with no value after it, in a cell that is not typed as text, whose value may be empty.
_UNCOMPUTED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_LITERALS = re.compile(r'"[^"]*"|\\.')  # in a number format


class _Sheet(NamedTuple):
    """In `rows`, None is a cell that was never written, and "" one that was written empty."""

    title: str
    visible: bool
    rows: Callable[[], Iterable[Sequence[str | None]]]
    has_uncomputed_formula: Callable[[], bool] = lambda: False


def cell_text(cell: Any, *, percent: bool = False) -> str:
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        text = f"{Decimal(str(cell)).scaleb(2):f}" if percent else str(cell).removesuffix(".0")
        if re.fullmatch(_LIKE_THOUSANDS, text):  # or it could be taken for thousands, beside decimal commas
            text += "0" if percent else "e0"
        return text + _PERCENT * percent
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)


def has_percentages(column: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.ends_with(column, _PERCENT)).as_py())


def as_shown(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the marks that `cell_text` adds."""
    column = pc.replace_substring_regex(column, rf"^({_LIKE_THOUSANDS})(?:e0|0({_PERCENT}))$", r"\1\2")
    return pc.replace_substring(column, _PERCENT, "%")


def as_percentages(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(column, _PERCENT, "%")


def as_fractions(column: pa.ChunkedArray, *, typed_too: bool) -> pa.ChunkedArray:
    """Cells that a sheet shows as percentages become 0.413. With `typed_too`, so does the text 41.3%."""
    percentage = re.compile(rf"([+-]?\d*\.?\d+) ?[{_PERCENT}{'%' if typed_too else ''}]")

    def fraction(text: str) -> str:
        found = percentage.fullmatch(text)
        return repr(float(found[1] + "e-2")) if found else text

    return pa.chunked_array([[fraction(text) for text in column.to_pylist()]], pa.string())


def _shows_percent(number_format: str | None) -> bool:
    return number_format is not None and "%" in number_format and "%" in _LITERALS.sub("", number_format)


def _xlsx(stream: io.BytesIO) -> list[_Sheet]:
    import openpyxl
    from openpyxl.utils.datetime import from_excel
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str | None:
        value = cell.value
        if value is None and cell.data_type == "n":
            return None
        if cell.data_type == "n" and cell.style_array.numFmtId in _EAST_ASIAN_DATES:
            value = from_excel(value, book.epoch)
        return cell_text(
            unescape(value) if isinstance(value, str) else value, percent=_shows_percent(cell.number_format)
        )

    def rows(sheet: Any) -> Iterator[list[str | None]]:
        sheet.reset_dimensions()  # the size that a sheet states is often wrong
        return ([text(cell) for cell in cells] for cells in sheet.iter_rows())

    def uncomputed(sheet: Any) -> bool:
        with sheet._get_source() as source:  # openpyxl gives such a cell as an empty one
            return bool(_UNCOMPUTED.search(source.read()))

    book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    return [
        _Sheet(sheet.title, sheet.sheet_state == "visible", partial(rows, sheet), partial(uncomputed, sheet))
        for sheet in book.worksheets
    ]


def _xls(stream: io.BytesIO) -> list[_Sheet]:
    import xlrd

    try:
        book = xlrd.open_workbook(
            file_contents=stream.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        raise ValueError(f"it may have a password, which must be removed: {error}") from error

    def text(cell: Any) -> str | None:
        if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
            return None
        number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str or ""
        if cell.ctype == xlrd.XL_CELL_DATE and (cell.value < 1 or "[h" in number_format.lower()):
            return str(datetime.timedelta(milliseconds=round(cell.value * 86_400_000)))
        if cell.ctype == xlrd.XL_CELL_DATE:
            return cell_text(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return cell_text(value, percent=_shows_percent(number_format))

    def rows(sheet: Any) -> Iterator[list[str | None]]:
        return ([text(cell) for cell in cells] for cells in sheet.get_rows())

    return [_Sheet(sheet.name, not sheet.visibility, partial(rows, sheet)) for sheet in book.sheets()]


def _ods(stream: io.BytesIO) -> list[_Sheet]:
    import odfdo

    def rows(table: Any) -> Iterator[list[str | None]]:
        # A file may say in a few bytes that a cell repeats a million times.
        table.optimize_width()
        limits.check_table(Path(table.name), table.height, table.width)
        for cells in table.iter_values(get_type=True):
            yield [None if kind is None else cell_text(value, percent=kind == "percentage") for value, kind in cells]

    def uncomputed(table: Any) -> bool:
        return bool(table.xpath("descendant::table:table-cell[@table:formula and not(@office:value-type) and not(*)]"))

    document = odfdo.Document(stream)
    return [
        _Sheet(table.name or "", True, partial(rows, table), partial(uncomputed, table))
        for table in document.body.tables
    ]


READERS = {"xlsx": _xlsx, "xls": _xls, "ods": _ods}


def _rows(path: Path, sheet: _Sheet, most: int) -> list[list[str]]:
    """From the first row that was written to the last."""
    rows: list[list[str]] = []
    width = written = 0
    for cells in islice(sheet.rows(), most):
        row = [cell or "" for cell in cells]
        while row and not row[-1]:
            row.pop()
        is_written = any(cell is not None for cell in cells)
        if rows or is_written:
            rows.append(row)
        if is_written:
            width, written = max(width, len(row)), len(rows)
            limits.check_table(path, written, width)
    return rows[:written]


def _choose(
    path: Path, sheets: list[_Sheet], wanted: str | int | None, names: Sequence[str], fitted: str | None
) -> _Sheet:
    titles = [sheet.title for sheet in sheets]
    if wanted is not None:
        (j,) = locate([str(wanted)], titles)
        if j is None and str(wanted) in map(str, range(1, len(sheets) + 1)):
            j = int(wanted) - 1
        if j is None:
            raise InputError(f"{path} has no sheet {wanted!r}. Give --sheet one of {listing(titles)}.")
        return sheets[j]
    heads = [(sheet, _rows(path, sheet, 100)) for sheet in sheets if sheet.visible or sheet.title == fitted]
    heads = [(sheet, rows) for sheet, rows in heads if any(rows)] or heads
    tables = [(sheet, rows) for sheet, rows in heads if sum(len(row) > 1 for row in rows) > 1] or heads
    named = [sheet for sheet, rows in tables if names and any(None not in locate(names, row) for row in rows)]
    candidates = named or [sheet for sheet, _ in tables]
    if len(candidates) > 1 and (own := [sheet for sheet in candidates if sheet.title == fitted]):
        notices.warn(f"Read the sheet {show(fitted)}, as in training. For another, give --sheet.")
        return own[0]
    if len(candidates) != 1:
        raise InputError(f"More than one sheet of {path} may hold the data. Give --sheet one of {listing(titles)}.")
    return candidates[0]


def read_sheet(path: Path, form: str, wanted: str | int | None, names: Sequence[str], fitted: str | None) -> Grid:
    """The `wanted` sheet, or the only one with a table of these `names`, or else the one that was `fitted` on."""
    if zipfile.is_zipfile(path):
        limits.check_archive(path, limits.MAX_WORKBOOK_BYTES)
    limits.check(path, path.stat().st_size, limits.MAX_WORKBOOK_BYTES, "bytes")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like, which are not read
        sheet = _choose(path, READERS[form](io.BytesIO(path.read_bytes())), wanted, names, fitted)
        if sheet.has_uncomputed_formula():
            raise InputError(
                f"The sheet {show(sheet.title)} of {path} has a formula whose value was never saved. Open the file in "
                "a spreadsheet program, and save it again."
            )
        return Grid(to_columns(_rows(path, sheet, _EXCEL_ROWS)), Dialect(sheet=sheet.title))
