"""How each column of a table is read, and its cells as numbers."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from dateutil import parser
from pydantic import Field, StrictBool

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.records import Record, Text, parse, require
from pbgnet.tables.cells import (
    BLANK,
    Cells,
    keys,
    read_cells,
    read_texts,
    show,
    to_days,
    to_duration,
    to_number,
)
from pbgnet.tables.names import listing, locate

MAX_CATEGORIES = 100
_OR_DECLARE = ", or declare the column's kind (--type NAME=KIND)"
# Fewer cells that do not fit may be slips of the hand, even if the rows are as few.
_FEWEST_MISFITS = 3
KINDS = ("number", "date", "category", "text", "ignored")
PeriodFormat = Literal["day", "week", "month", "quarter", "half"]
DayFormat = Literal["yyyymmdd", "ddmmyyyy", "mmddyyyy", "ddmmyy", "mmddyy", "yymmdd"]
TimeFormat = Literal["", PeriodFormat, DayFormat, "yyyymm", "mmyyyy", "mm.yyyy", "yyyy.mm", "ww.yyyy", "wwyyyy"]


@dataclass(frozen=True)
class Column(Record):
    """How to read one column.

    `note` says why it is ignored or cut short, `unit` is text that may stand beside its numbers, and
    `date_order` ("dmy", "mdy" or "") says how to read 01/02/2024. With `durations`, its numbers are days, and
    may be written as durations or times of day. With `any_date`, it reads all the spellings of `read_date`.
    With `lakhs`, 6,24,000 is a number. Only a column of times has a `time_format`, which `times.read_times` reads.
    """

    name: Text
    kind: Literal["number", "date", "category", "text", "ignored"]
    categories: Annotated[tuple[Text, ...], Field(max_length=MAX_CATEGORIES)] = ()
    note: Text = ""
    unit: Text = ""
    date_order: Literal["", "dmy", "mdy"] = ""
    durations: StrictBool = False
    any_date: StrictBool = False
    lakhs: StrictBool = False
    time_format: TimeFormat = ""

    @classmethod
    def from_dict(cls, record: Any) -> "Column":
        """Rebuild a column from `dataclasses.asdict` of it, trusting nothing in the record."""
        return parse(cls, record, "column")

    @property
    def used(self) -> bool:
        return self.kind != "ignored"

    def read(self, text: str) -> float | None:
        """The value of a tidy cell in a number or date column, or None."""
        if self.kind == "date":
            return (read_date if self.any_date else to_days)(text, self.date_order)
        days = to_duration(text) if self.durations else None
        return to_number(text, self.unit, lakhs=self.lakhs) if days is None else days

    def check(self) -> None:
        listed = self.categories
        fits = len(set(listed) - {""}) == len(listed) and (self.kind == "category" or not listed)
        require(fits, f"column {show(self.name)} has an empty, repeated or stray category")


def number_columns(frame: pd.DataFrame) -> list[Column]:
    """Every column of the frame, read as a number."""
    return [Column(str(name), "number") for name in frame.columns.tolist()]


def parse_columns(frame: pd.DataFrame, columns: Sequence[Column], *, new: bool = False) -> np.ndarray:
    """One float64 column for each that is not ignored: numbers, days since 1970, category indices or a text's length.

    NaN stands for a missing cell, an unseen category or, with a warning, a cell that does not fit. Rows that are
    `new` to a fitted model are refused if a column is plainly written in another way than it was.
    """
    frame = match_columns(frame, [c.name for c in columns], {c.name for c in columns if not c.used})
    used = [j for j, column in enumerate(columns) if column.used]
    parsed = np.empty((len(frame), len(used)), order="F")
    for k in _fill_plain_numbers(parsed, frame, columns, used):
        column = columns[used[k]]
        series = frame.iloc[:, used[k]]
        if column.kind == "category":
            codes, spelled = keys(series, column.categories)
            index = {key: i for i, key in enumerate(column.categories)}
            parsed[:, k] = np.array([index.get(key, np.nan) for key in spelled])[codes]
            continue
        if column.kind == "text":
            parsed[:, k] = [len(text) or np.nan for text in read_texts(series)]
            continue
        cells = read_cells(series)
        values, misfits = read_values(cells, column)
        if new:
            _refuse_misread(column, cells, values, misfits)
        if np.isinf(values).any():
            raise InputError(
                f"Column {show(column.name)} holds an infinite value in row "
                f"{_row(frame, int(np.isinf(values).argmax()))}. Give a finite number, or none."
            )
        if len(misfits):
            example = f", such as {show(series.iloc[misfits[0]])} in row {_row(frame, misfits[0])}"
            notices.warn(
                f"Column {show(column.name)} has {len(misfits):,} cell(s) that are no clear {column.kind} and count "
                f"as missing{example}. Correct them{'' if new else _OR_DECLARE}.",
                example=example,
            )
        parsed[:, k] = values
    return parsed


def _refuse_misread(column: Column, cells: Cells, values: np.ndarray, misfits: np.ndarray) -> None:
    name, bare = show(column.name), np.abs(cells.numbers[~np.isnan(cells.numbers)])
    if column.kind == "date":
        day_first, month_first, unclear = date_clues(cells.texts, np.bincount(cells.codes))
        own, other = (day_first, month_first) if column.date_order == "dmy" else (month_first, day_first)
        if other > own / 10 if column.date_order else unclear > len(values) / 10:
            was = {"dmy": "the day first", "mdy": "the month first", "": "no dates such as 01/02/2024"}[
                column.date_order
            ]
            raise InputError(
                f"Column {name} had {was} in training, but its dates are written in another way here, so some "
                "would be misread. Write them as in training, or as 2024-01-31."
            )
    if column.unit == "%" and set(cells.texts) <= BLANK and np.all(bare <= 1) and np.any(bare % 1):
        raise InputError(
            f"Column {name} held percentages in training, and here it seems to hold fractions. Multiply them by "
            "100. If 0.4 does mean 0.4%, write it with the % sign."
        )
    if len(misfits) >= max(_FEWEST_MISFITS, int(np.sum(~np.isnan(values))) + 1):
        raise InputError(
            f"Column {name} held {column.kind}s{f' in {show(column.unit)}' if column.unit else ''} in training, but "
            f"most of its cells here are none, such as {show(_text_at(cells, misfits[0]))}. Write them as in "
            "training, and check that the columns are in their places."
        )


def _text_at(cells: Cells, row: int) -> str:
    at = np.flatnonzero(cells.rows == row)
    return cells.texts[cells.codes[at[0]]] if len(at) else f"{cells.numbers[row]:.15g}"


def date_clues(texts: Iterable[str], counts: Iterable[int]) -> tuple[int, int, int]:
    """How many cells can only have the day first, only the month first, or either with another meaning."""
    clues = [0, 0, 0]
    for text, count in zip(texts, counts, strict=True):
        if "/" in text[:3] or "-" in text[:3]:
            dmy, mdy = to_days(text, "dmy"), to_days(text, "mdy")
            if dmy != mdy:
                clues[0 if mdy is None else 1 if dmy is None else 2] += count
    return clues[0], clues[1], clues[2]


def _fill_plain_numbers(
    parsed: np.ndarray, frame: pd.DataFrame, columns: Sequence[Column], used: list[int]
) -> list[int]:
    """Copy the columns that are finite numbers already in one go, and return which of `used` are left.

    Each column that is read alone costs more than thousands of cells do.
    """
    native = [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes.tolist()]
    done = np.array([native[j] and columns[j].kind == "number" and columns[j].unit != "%" for j in used], bool)
    if done.any():
        positions = np.array(used)[done]
        values = (frame if len(positions) == frame.shape[1] else frame.iloc[:, positions]).to_numpy(np.float64)
        parsed[:, done] = values
        done[done] = ~np.isinf(values).any(0)
    return np.flatnonzero(~done).tolist()


def read_values(cells: Cells, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The values of a number or date column, and the rows whose cells do not fit."""
    read = [column.read(text) for text in cells.texts]
    if column.kind == "number":
        values, misfit = cells.numbers, np.zeros(len(cells.numbers), bool)
    else:
        values, misfit = np.full(len(cells.numbers), np.nan), ~np.isnan(cells.numbers)
    unread = [value is None and text not in BLANK for value, text in zip(read, cells.texts, strict=True)]
    values[cells.rows] = np.array(read, np.float64)[cells.codes]
    misfit[cells.rows] = np.array(unread, bool)[cells.codes]
    return values, np.flatnonzero(misfit)


def _row(frame: pd.DataFrame, position: int) -> int:
    # A frame cut from a larger one keeps its index, which tells the row that the user can look up.
    return int(frame.index[position] if frame.index.dtype.kind in "iu" else position) + 1


def match_columns(frame: pd.DataFrame, names: Sequence[str], optional: Collection[str] = ()) -> pd.DataFrame:
    """The frame's columns called `names`, in that order. Absent `optional` ones hold missing cells."""
    if frame.columns.tolist() == list(names):
        return frame
    present = [str(name) for name in frame.columns.tolist()]
    found = locate(names, present)
    missing = [name for name, j in zip(names, found, strict=True) if j is None and name not in optional]
    if missing:
        raise InputError(
            f"The data lacks the {'columns' if len(missing) > 1 else 'column'} {listing(missing)}. It has "
            f"{listing(present)}. Add or rename columns to match those that the model was fitted on."
        )
    if found != list(range(len(present))):
        frame = frame.set_axis(range(len(present)), axis=1).reindex(columns=[-1 if j is None else j for j in found])
    return frame.set_axis(list(names), axis=1)


_YEAR = re.compile(r"(?<!\d)(?:1[89]|2[01])\d\d(?!\d)")
# Only a month's name, or the year in front, settles the order. dateutil would guess it for each cell.
_SETTLED = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}(?:[-/]\d|\.\d\d?\.)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")


def read_date(text: str, order: str = "") -> float | None:
    """Days since 1970 in UTC of the date that tidy text spells, or None. `order` is as in `to_days`."""
    if (days := to_days(text, order)) is not None or len(text) > 60:
        return days
    text = re.sub(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3", _WEEKDAY.sub("", text))
    text = re.sub(
        r"(?:gmt|utc)([+-])(\d\d?)\b", lambda zone: f"{zone[1]}{zone[2]:0>2}", text
    )  # dateutil turns its sign
    if (days := to_days(text, order)) is not None or not (_YEAR.search(text) and _SETTLED.search(text)):
        return days
    try:
        # With a zone's name dateutil would ask this machine, so only offsets count.
        moment = parser.parse(text.upper(), default=datetime(1, 1, 1), tzinfos=lambda name, offset: offset or 0)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400 if moment.year > 1 else None
