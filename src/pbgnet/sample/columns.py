"""What each column of a table is, decided from the prior rows alone, and its cells as numbers."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.records import Record, Text, parse, require
from pbgnet.sample.cells import BLANK, Cells, keys, read_cells, show, split_unit, to_days, to_duration, to_number
from pbgnet.sample.names import is_id_name, listing, locate

MAX_CATEGORIES = 100
KINDS = ("number", "date", "category", "ignored")
DECLARABLE = (*KINDS, "date-dmy", "date-mdy")


@dataclass(frozen=True)
class Column(Record):
    """How to read one column.

    `note` says why it is ignored or cut short, `unit` is text that may stand beside its numbers, and
    `date_order` ("dmy", "mdy" or "") says how to read 01/02/2024. With `durations`, its numbers are days, and
    may be written as durations or times of day.
    """

    name: Text
    kind: Literal["number", "date", "category", "ignored"]
    categories: Annotated[tuple[Text, ...], Field(max_length=MAX_CATEGORIES)] = ()
    note: Text = ""
    unit: Text = ""
    date_order: Literal["", "dmy", "mdy"] = ""
    durations: StrictBool = False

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
            return to_days(text, self.date_order)
        days = to_duration(text) if self.durations else None
        return to_number(text, self.unit) if days is None else days

    def check(self) -> None:
        listed = self.categories
        fits = len(set(listed) - {""}) == len(listed) and (self.kind == "category" or not listed)
        require(fits, f"column {show(self.name)} has an empty, repeated or stray category")


def number_columns(frame: pd.DataFrame) -> list[Column]:
    """Every column of the frame, read as a number."""
    return [Column(str(name), "number") for name in frame.columns.tolist()]


def infer_columns(prior_rows: pd.DataFrame, declared: Mapping[str, str] | None = None) -> list[Column]:
    """Describe each column from these rows' cells, never from a dtype, which other rows may have shaped.

    `declared` maps names to "number", "category", "date", "date-dmy", "date-mdy" or "ignored".
    """
    names = [str(name) for name in prior_rows.columns]
    kinds = declared_kinds(declared or {}, names)
    columns = [_infer(name, prior_rows.iloc[:, j], kinds.get(j)) for j, name in enumerate(names)]
    by_note: dict[tuple[str, str], list[str]] = {}
    for j, column in enumerate(columns):
        if column.note and kinds.get(j) != "ignored":
            by_note.setdefault((column.kind, column.note), []).append(column.name)
    for (kind, note), group in by_note.items():
        subject = f"column{'s' * (len(group) > 1)} {listing(group)}"
        message = f"In {subject}, {note}."
        if kind == "ignored":
            message = f"Left out {subject}: {note}. To use a column, declare its kind (--type NAME=KIND)."
        notices.warn(message)
    return columns


def declared_kinds(declared: Mapping[str, str], names: list[str]) -> dict[int, str]:
    kinds = {}
    for (name, kind), j in zip(declared.items(), locate([str(n) for n in declared], names), strict=True):
        if j is None:
            raise InputError(
                f"There is no column {show(name)} to declare or drop, or it is named twice. "
                f"The feature columns are {listing(names)}."
            )
        kinds[j] = str(kind).strip().lower()
        if kinds[j] not in DECLARABLE:
            raise InputError(f"{show(kind)} is no kind for column {show(name)}. Use {listing(DECLARABLE)}.")
    return kinds


def _infer(name: str, series: pd.Series, declared: str | None) -> Column:
    if declared == "ignored":
        return Column(name, "ignored", note="dropped on request")
    if declared == "category":
        return _category(name, _count_keys(series))
    cells = read_cells(series)
    texts: Counter[str] = Counter()
    for text, count in zip(cells.texts, np.bincount(cells.codes).tolist(), strict=True):
        if text not in BLANK:
            texts[text] += count
    if declared and declared.startswith("date"):
        return _date(name, texts, declared)
    durations = sum(count for text, count in texts.items() if to_duration(text) is not None) > texts.total() / 2
    number = Column(name, "number", unit="" if durations else _unit(texts), durations=durations)
    if declared == "number" or len(series) == 0:
        return number

    numbers = _values(cells, number)[0]
    numbers = numbers[~np.isnan(numbers)]
    others = {text: count for text, count in texts.items() if number.read(text) is None}
    filled = len(numbers) + sum(others.values())
    # A few words among a few numbers, as in 1, 2, 3, "more", are categories and not typing errors.
    if filled and (len(numbers) >= 0.9 * filled or (len(numbers) > filled / 2 and len(set(numbers)) > 10)):
        whole = not durations and bool(np.all(numbers == np.floor(numbers)))
        if whole and _is_counter(numbers):
            return Column(name, "ignored", note="the values look like row numbers or ids")
        if not (whole and is_id_name(name)):
            return number
    dates = sum(n for text, n in others.items() if any(to_days(text, o) is not None for o in ("dmy", "mdy")))
    if dates > filled / 2:
        return _date(name, texts, None)

    counts = _count_keys(series)
    total, singles = counts.total(), sum(count == 1 for count in counts.values())
    if total == 0:
        return Column(name, "ignored", note="the prior rows hold no values")
    if (is_id_name(name) and singles > total / 2) or (total >= 10 and singles > 0.8 * total):
        return Column(name, "ignored", note="the values hardly repeat, as in ids or free text")
    return _category(name, counts)


def _is_counter(numbers: np.ndarray) -> bool:
    """Whether whole numbers avoid each other too well to be independent measurements.

    Among n independent draws from s values, all differ with probability at most exp(−n(n−1)/2s).
    """
    n, span = len(numbers), float(numbers.max()) - float(numbers.min()) + 1
    return n * (n - 1) / (2 * span) > math.log(1e5) and len(pd.unique(numbers)) == n


def _unit(texts: Counter[str]) -> str:
    """The one unit that nearly all numbers with a unit share, or ""."""
    units: Counter[str] = Counter()
    amounts: dict[str, set[str]] = {}
    for text, count in texts.items():
        bare, unit = split_unit(text)
        if unit and to_number(bare) is not None:
            units[unit] += count
            amounts.setdefault(unit, set()).add(bare)
    best = min(units, key=lambda unit: (-units[unit], unit), default="")
    return best if best and units[best] >= 0.9 * units.total() and len(amounts[best]) > 1 else ""


def _date(name: str, texts: Counter[str], declared: str | None) -> Column:
    if declared in ("date-dmy", "date-mdy"):
        return Column(name, "date", date_order="dmy" if declared == "date-dmy" else "mdy")
    readings = [(to_days(text, "dmy"), to_days(text, "mdy")) for text in texts]
    day_first = any(dmy is not None and mdy is None for dmy, mdy in readings)
    month_first = any(dmy is None and mdy is not None for dmy, mdy in readings)
    if day_first != month_first:
        return Column(name, "date", date_order="dmy" if day_first else "mdy")
    unclear = [text for text, pair in zip(texts, readings, strict=True) if len(set(pair) - {None}) == 2]
    if not unclear:
        return Column(name, "date")
    note = f"{show(min(unclear))} may have the day first (kind date-dmy) or the month first (kind date-mdy)"
    if declared:
        raise InputError(f"In column {show(name)}, {note}. Declare one of those (--type NAME=KIND).")
    return Column(name, "ignored", note=note)


def _count_keys(series: pd.Series) -> Counter[str]:
    codes, spelled = keys(series)
    counts: Counter[str] = Counter()
    for key, count in zip(spelled, np.bincount(codes).tolist(), strict=True):
        if key:
            counts[key] += count
    return counts


def _category(name: str, counts: Counter[str]) -> Column:
    kept = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_CATEGORIES]
    note = f"the {MAX_CATEGORIES} commonest categories are kept and the rest count as unknown"
    return Column(name, "category", tuple(sorted(kept)), note if len(counts) > len(kept) else "")


def parse_columns(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """One float64 column for each that is not ignored: numbers, days since 1970 or category indices.

    NaN stands for a missing cell, an unseen category or, with a warning, a cell that does not fit.
    """
    frame = match_columns(frame, [c.name for c in columns], {c.name for c in columns if not c.used})
    used = [j for j, column in enumerate(columns) if column.used]
    parsed = np.empty((len(frame), len(used)), order="F")
    for k in _fill_plain_numbers(parsed, frame, columns, used):
        column = columns[used[k]]
        series = frame.iloc[:, used[k]]
        if column.kind == "category":
            codes, spelled = keys(series)
            index = {key: i for i, key in enumerate(column.categories)}
            parsed[:, k] = np.array([index.get(key, np.nan) for key in spelled])[codes]
            continue
        cells = read_cells(series)
        if column.unit == "%":
            _warn_of_fractions(column, cells)
        values, misfits = _values(cells, column)
        if np.isinf(values).any():
            raise InputError(
                f"Column {show(column.name)} holds an infinite value in row "
                f"{_row(frame, int(np.isinf(values).argmax()))}. Give a finite number, or none."
            )
        if len(misfits):
            example = f", such as {show(series.iloc[misfits[0]])} in row {_row(frame, misfits[0])}"
            notices.warn(
                f"Column {show(column.name)} has {len(misfits):,} cell(s) that are no clear {column.kind} and count "
                f"as missing{example}. Correct them, or declare the column's kind (--type NAME=KIND).",
                example=example,
            )
        parsed[:, k] = values
    return parsed


def _warn_of_fractions(column: Column, cells: Cells) -> None:
    bare = np.abs(cells.numbers[~np.isnan(cells.numbers)])
    if set(cells.texts) <= BLANK and np.all(bare <= 1) and np.any(bare % 1):
        notices.warn(
            f"Column {show(column.name)} held percentages in training, so 0.4 is read as 0.4%. If its cells are "
            "fractions, multiply them by 100."
        )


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


def _values(cells: Cells, column: Column) -> tuple[np.ndarray, np.ndarray]:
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
            f"The data lacks the column{'s' * (len(missing) > 1)} {listing(missing)}. It has "
            f"{listing(present)}. Add or rename columns to match those that the model was fitted on."
        )
    if found != list(range(len(present))):
        frame = frame.set_axis(range(len(present)), axis=1).reindex(columns=[-1 if j is None else j for j in found])
    return frame.set_axis(list(names), axis=1)
