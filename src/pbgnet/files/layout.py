"""Finding the table in a grid of text: titles, the header, units, totals and empty margins.

In training, a row without a label cannot be data, so odd rows are skipped freely. At prediction any row may be
data, and skipping one would put later predictions out of line. There, it takes proof.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import headers
from pbgnet.files.headers import BODY_ROWS, Row, is_title, is_units, is_value
from pbgnet.files.naming import position
from pbgnet.files.options import Expected, Grid
from pbgnet.tables.cells import BLANK, MISSING, show, tidy
from pbgnet.tables.dialect import Dialect, mark_of
from pbgnet.tables.names import locate

_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|totale|totaal):?")
_MOST_SUBHEADERS = 3
_BRACKETED = re.compile(r"\(\D+\)|\[\D+\]")


class Table(NamedTuple):
    """Columns of text, their names where the file has a header, and what was resolved so far."""

    columns: list[pa.ChunkedArray]
    names: list[str] | None
    dialect: Dialect


def find_table(path: Path, grid: Grid, header: bool | None, target: str | None, expected: Expected | None) -> Table:
    """The grid's data rows and header. `header` is the user's word, and `target` helps to spot one."""
    columns = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    filled, used = _filled(columns)
    if not used.any():
        raise InputError(f"{path} is empty. Check that the export finished.")
    top = np.flatnonzero(filled)[: headers.TITLE_ROWS + BODY_ROWS]
    head = (column.take(top).to_pylist() for column, u in zip(columns, used, strict=True) if u)
    rows = [[tidy(cell) for cell in row] for row in zip(*head, strict=True)]
    start = headers.find_start(rows, target, expected.given_names if expected else ())
    if header is None and expected:
        header = headers.is_header_for(expected, path, rows, start, target)
    elif header is None:
        header = headers.is_header(path, rows, start, target)

    predicting = expected if expected and not expected.labelled else None
    keep, names = np.ones(len(filled), bool) if predicting else filled.copy(), None
    if used.sum() == 1:  # an empty line within a single column is a missing cell, such as a grade
        keep[top[start] : np.flatnonzero(filled)[-1]] = True
    dialect = replace(grid.dialect, header=header)
    if header:
        columns = [column for column, u in zip(columns, used, strict=True) if u]
        names = [column[top[start]].as_py() for column in columns]
        keep[: top[start] + 1] = False
        keep &= ~_repeats(columns, names, filled)
        further = _subheaders(rows, start + 1, names, columns, top, target, expected)
        dialect = replace(dialect, subheaders=tuple(mark for marks in further for mark in marks))
        units = _units(path, rows, start + 1 + len(further), names, predicting)
        keep[: top[start + len(further) + bool(units)] + 1], dialect = False, replace(dialect, units=units)
    else:
        titles = [i for i in range(start + bool(predicting)) if _is_title(rows, i, predicting)]
        keep[: grid.short_lines if predicting else 0] = False
        keep[top[titles]], dialect = False, replace(dialect, titles=tuple(mark_of(_joined(rows[i])) for i in titles))
        if titles:
            keep[: top[titles[-1]]] &= filled[: top[titles[-1]]]
        columns = _without_margins(columns, used, len(expected.names) if expected else 0)
    last = int(np.flatnonzero(filled)[-1])
    if (keep & filled).sum() > 1 and _is_total(columns, last, expected):
        keep[last:] = False
    if not keep.any():
        raise InputError(f"{path} has a header but no rows. If its only row is data, give --no-header.")

    skipped = filled & ~keep
    skipped[top[start]] &= not header
    _announce(path, columns, np.flatnonzero(skipped), np.flatnonzero(~filled[keep] & bool(predicting)))
    first, count = int(keep.argmax()), int(keep.sum())
    contiguous = keep[first : first + count].all()
    return Table([c[first : first + count] if contiguous else c.filter(keep) for c in columns], names, dialect)


def _mask(flags: pa.ChunkedArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _filled(columns: list[pa.ChunkedArray]) -> tuple[np.ndarray, np.ndarray]:
    """Which rows hold anything, and which columns."""
    rows, used = np.zeros(len(columns[0]), bool), np.zeros(len(columns), bool)
    for j, column in enumerate(columns):
        filled = _mask(pc.binary_length(column)) > 0
        rows |= filled
        used[j] = filled.any()
    return rows, used


def _repeats(columns: list[pa.ChunkedArray], names: list[str], filled: np.ndarray) -> np.ndarray:
    """Files that were joined repeat their header, and any title above it. Where names are numbers, data may too."""
    same = np.full(len(columns[0]), len(columns) > 1 and not all(is_value(tidy(name)) for name in names))
    for column, name in zip(columns, names, strict=True):
        same &= _mask(pc.equal(column, name)) if same.sum() > 1 else same
    for at in np.flatnonzero(same)[1:]:
        above = np.flatnonzero(filled[:at])[-1]
        same[above] |= is_title([tidy(column[above].as_py()) for column in columns])
    return same


def _subheaders(
    rows: list[Row],
    start: int,
    names: list[str],
    columns: list[pa.ChunkedArray],
    top: np.ndarray,
    target: str | None,
    expected: Expected | None,
) -> list[list[str]]:
    """The marks of the cells of each further row of the header. A later file has those that training had."""
    found: list[list[str]] = []
    labels = None if target is None else locate([target], names)[0]
    labels = position(target, len(names)) if target is not None and labels is None else labels
    for at in range(start, min(start + _MOST_SUBHEADERS, len(rows) - 1)):
        marks = [mark_of(f"{tidy(name)}/{cell}") for name, cell in zip(names, rows[at], strict=True) if cell]
        if expected is not None and (expected.dialect.header is not None or not expected.labelled):
            is_header = sum(mark in expected.dialect.subheaders for mark in marks) > len(marks) / 2
        elif labels is not None and 0 <= labels < len(names) and not is_units(rows, at):
            label = columns[labels][top[at]]
            is_header = headers.is_subheader(rows, at, pc.sum(pc.equal(columns[labels], label)).as_py() == 1)
        else:
            is_header = False
        if not is_header:
            break
        found.append(marks)
    return found


def _units(
    path: Path, rows: list[Row], at: int, names: list[str], predicting: Expected | None
) -> tuple[tuple[str, str], ...]:
    """Each column's unit, if this row is one of units."""
    units = {name: cell for name, cell in zip(names, rows[at], strict=True) if cell not in BLANK} if rows[at:] else {}
    if predicting is None or _lacks_its_label(rows, at, predicting):
        return tuple(units.items()) if is_units(rows, at) else ()
    fitted, present = dict(predicting.dialect.units), list(units)
    shared = {
        name: units[present[j]] for name, j in zip(fitted, locate(list(fitted), present), strict=True) if j is not None
    }
    if shared and shared.items() <= fitted.items():
        return tuple(units.items())
    if rows[at:] and not units and set(rows[at]) - MISSING:
        _warn_of_units()
    if not is_units(rows, at) or any(re.match(r"\W*\d", cell) for cell in units.values()):
        return ()
    for name, unit in shared.items():
        if unit != fitted[name]:
            raise InputError(
                f"In {path}, the row under the header gives column {show(name)} as {show(unit)}, but in training it "
                f"was {show(fitted[name])}. Convert the column and remove that row or, if it is data, empty that cell."
            )
    if all(map(_BRACKETED.fullmatch, units.values())):
        return tuple(units.items())
    _warn_of_units()
    return ()


def _warn_of_units() -> None:
    notices.warn("The row under the header gets a prediction. If it holds units, remove it.")


def _lacks_its_label(rows: list[Row], at: int, predicting: Expected) -> bool:
    """Where a model does not say which rows training skipped, in a file like its training file the labels tell."""
    j = (predicting.dialect.target_position or 0) - 1
    if (
        not predicting.dialect.skipped_rows_unknown
        or len(rows[0]) != len(predicting.names) + 1
        or not 0 <= j < len(rows[0])
    ):
        return False
    return at + 2 < len(rows) and not rows[at][j] and all(row[j] for row in rows[at + 2 : -1])


def _joined(row: Row) -> str:
    return " ".join(filter(None, row))


def _is_title(rows: list[Row], at: int, predicting: Expected | None) -> bool:
    row = rows[at]
    if predicting is None or _lacks_its_label(rows, at, predicting):
        return is_title(row)
    return mark_of(_joined(row)) in predicting.dialect.titles or (row[0].startswith("# ") and not any(row[1:]))


def _without_margins(columns: list[pa.ChunkedArray], used: np.ndarray, fewest: int) -> list[pa.ChunkedArray]:
    """An empty column within the table holds its place, since position is all there is to go by."""
    low, high = 0, len(columns)
    while not used[high - 1] and high - low > fewest:
        high -= 1
    while not used[low] and high - low > fewest:
        low += 1
    return columns[low:high]


def _is_total(columns: list[pa.ChunkedArray], at: int, expected: Expected | None) -> bool:
    row = [tidy(column[at].as_py()) for column in columns]
    words = [j for j, cell in enumerate(row) if cell not in BLANK and not is_value(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(row[words[0]]) or not any(map(is_value, row)):
        return False
    if expected is not None and row[words[0]] in expected.categories:
        return False
    column = columns[words[0]]
    return not any(row[: words[0]]) and pc.sum(pc.equal(column, column[at])).as_py() == 1


def _announce(path: Path, columns: list[pa.ChunkedArray], skipped: np.ndarray, empty: np.ndarray) -> None:
    if len(skipped):
        example = f" in {path}, such as {show(_joined([column[skipped[0]].as_py() for column in columns]))}"
        notices.warn(f"Skipped {len(skipped):,} row(s) of titles, headers, units or totals{example}.", example=example)
    if len(empty):
        notices.warn(f"{len(empty):,} row(s) are empty, such as row {empty[0] + 1:,}. Each gets a prediction.")
