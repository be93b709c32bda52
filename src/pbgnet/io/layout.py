"""Finding the table in a grid of text: titles, the header, units, totals and empty margins."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.sample.cells import BLANK, show, split_unit, tidy, to_days, to_number
from pbgnet.sample.names import locate

_TITLE_ROWS = 30  # how far down the header may be
_BODY_ROWS = 100  # rows that a possible header is compared with
_JUDGED_COLUMNS = 200
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|totale|totaal):?")

Row = list[str]


class Table(NamedTuple):
    """Columns of text, and their names where the file has a header."""

    columns: list[pa.ChunkedArray]
    names: list[str] | None


class _Evidence(NamedTuple):
    """In how many columns a row differs from the rows below it, or is like them."""

    word_above_values: int
    value_above_values: int
    new_word: int
    repeated_word: int


def _is_value(text: str) -> bool:
    return (
        to_number(text) is not None
        or to_number(split_unit(text)[0].replace(".", "").replace(",", ".")) is not None
        or any(to_days(text, order) is not None for order in ("dmy", "mdy"))
    )


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _evidence(rows: list[Row], at: int) -> _Evidence:
    counts = [0, 0, 0, 0]
    body = [row for row in rows[at + 1 : at + 1 + _BODY_ROWS] if row != rows[at] or len(row) == 1]
    for j, cell in enumerate(rows[at][:_JUDGED_COLUMNS]):
        below = [row[j] for row in body if row[j] not in BLANK]
        if cell in BLANK or not below:
            continue
        if cell in below and not _is_value(cell):
            counts[3] += 1
        elif sum(map(_is_value, below[:20])) > len(below[:20]) / 2:
            counts[_is_value(cell)] += 1
        elif len(set(below)) <= len(below) / 2:
            counts[2] += 1
    return _Evidence(*counts)


def _is_numbered(row: Row) -> bool:
    """Whether the row's numbers count up by one from 0, 1 or a year, as names of columns do."""
    numbers = [cell for cell in row if _is_value(cell)]
    first = int(numbers[0]) if numbers and re.fullmatch(r"[01]|(19|20)[0-9][0-9]", numbers[0]) else None
    return first is not None and len(numbers) > 2 and numbers == [str(first + i) for i in range(len(numbers))]


def _names_columns(row: Row, known: Sequence[str]) -> bool:
    found = [name for name, j in zip(known, locate(known, row), strict=True) if j is not None]
    return len(found) >= len(known) / 2 and any(not _is_value(tidy(name)) for name in found)


def _is_header(path: Path, rows: list[Row], at: int, target: str | None, known: Sequence[str]) -> bool:
    row, evidence = rows[at], _evidence(rows, at)
    alike = evidence.value_above_values + evidence.repeated_word
    if _names_columns(row, known) or evidence.word_above_values > alike:
        return True
    if target and _names_columns(row, [target]) and evidence.word_above_values >= evidence.repeated_word:
        return True
    if evidence.new_word > alike and not any(map(_is_value, row)):
        return not known or evidence.new_word == len(row)
    numbered = _is_numbered(row) and not evidence.repeated_word
    if numbered and (evidence.new_word or evidence.word_above_values or (known and row == list(known))):
        return True
    if (evidence.word_above_values or (numbered and not known)) and alike:
        raise InputError(
            f"The first row of {path}, {show(', '.join(row), 70)}, may be a header or data. "
            "Say which with --header or --no-header."
        )
    if alike or any(map(_is_value, row)):
        return False
    return not known


def _find_start(rows: list[Row], target: str | None, known: Sequence[str]) -> int:
    """The row at which the table proper begins, below any titles."""
    top, width = rows[:_TITLE_ROWS], len(rows[0])
    start = next((i for i, row in enumerate(top) if _filled(row) > width / 2 and not _is_comment(row)), 0)
    for i, row in enumerate(top):
        named = _names_columns(row, known) or (target and _names_columns(row, [target]))
        if named and not _is_comment(row) and (i == start or _evidence(rows, i).word_above_values):
            return i
    # Names of groups may stand above the names of columns.
    if start + 1 < len(rows) and _filled(rows[start + 1]) > _filled(rows[start]):
        evidence = _evidence(rows, start + 1)
        if evidence.word_above_values > evidence.value_above_values + evidence.repeated_word:
            return start + 1
    return start


def _is_comment(row: Row) -> bool:
    return row[0].startswith("#") and _filled(row) < len(row)


def _is_title(row: Row) -> bool:
    return _is_comment(row) or (_filled(row) == 1 < len(row) and bool(row[0]) and not _is_value(row[0]))


def _is_units(rows: list[Row], at: int) -> bool:
    """Whether the row has words above numbers, and nothing above any other column."""
    if at + 1 >= len(rows):
        return False
    words = sum(cell not in BLANK for cell in rows[at][:_JUDGED_COLUMNS])
    return 0 < words == _evidence(rows, at).word_above_values


def _is_total(columns: list[pa.ChunkedArray]) -> bool:
    last = [tidy(column[-1].as_py()) for column in columns]
    words = [j for j, cell in enumerate(last) if cell not in BLANK and not _is_value(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(last[words[0]]) or not any(map(_is_value, last)):
        return False
    column = columns[words[0]]
    return not any(last[: words[0]]) and pc.sum(pc.equal(column, column[-1])).as_py() == 1


def _mask(flags: pa.ChunkedArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _trim(grid: list[pa.ChunkedArray]) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The grid without padding and empty rows, and which columns hold anything."""
    columns = [pc.utf8_trim_whitespace(column) for column in grid]
    used_rows, used_columns = np.zeros(len(grid[0]), bool), np.zeros(len(grid), bool)
    for j, column in enumerate(columns):
        filled = _mask(pc.binary_length(column)) > 0
        used_rows |= filled
        used_columns[j] = filled.any()
    return columns if used_rows.all() else [column.filter(used_rows) for column in columns], used_columns


def find_table(
    path: Path, grid: list[pa.ChunkedArray], header: bool | None, target: str | None, known: Sequence[str]
) -> Table:
    """The grid's data rows and header. `target` and the `known` feature names help to spot the header."""
    columns, used = _trim(grid)
    if not used.any():
        raise InputError(f"{path} is empty. Check that the export finished.")
    head = (column[: _TITLE_ROWS + _BODY_ROWS].to_pylist() for column, u in zip(columns, used, strict=True) if u)
    rows = [[tidy(cell) for cell in row] for row in zip(*head, strict=True)]
    start = _find_start(rows, target, known)
    if header is None:
        header = _is_header(path, rows, start, target, known)

    keep, names = np.ones(len(columns[0]), bool), None
    if header:
        columns = [column for column, u in zip(columns, used, strict=True) if u]
        names = [column[start].as_py() for column in columns]
        if len(columns) > 1:  # files that were joined repeat their header
            same = np.ones(len(keep), bool)
            for column, name in zip(columns, names, strict=True):
                same &= _mask(pc.equal(column, name)) if same.sum() > 1 else same
            keep &= ~same
        keep[: start + 1 + _is_units(rows, start + 1)] = False
    else:
        keep[:start] = [not _is_title(row) for row in rows[:start]]
        # An empty column within the table holds its place, since position is all there is to go by.
        low, high = 0, len(columns)
        while not used[high - 1] and high - low > len(known):
            high -= 1
        while not used[low] and high - low > len(known):
            low += 1
        columns = columns[low:high]
    if keep.sum() > 1 and _is_total(columns):
        keep[-1] = False
    if not keep.any():
        raise InputError(f"{path} has a header but no rows. If its only row is data, give --no-header.")

    skipped = [int(i) for i in np.flatnonzero(~keep) if not (header and i == start)]
    if skipped:
        cells = " ".join(filter(None, (column[skipped[0]].as_py() for column in columns)))
        example = f" in {path}, such as {show(cells)}"
        notices.warn(f"Skipped {len(skipped):,} row(s) of titles, units or totals{example}.", example=example)
    first, count = int(keep.argmax()), int(keep.sum())
    contiguous = keep[first : first + count].all()
    return Table([c[first : first + count] if contiguous else c.filter(keep) for c in columns], names)
