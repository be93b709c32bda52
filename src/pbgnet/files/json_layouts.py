"""Where the table lies in a JSON file, and how pandas writes dates there."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.files import limits
from pbgnet.tables.columns import Column
from pbgnet.tables.names import listing, locate

_REMARK = rb"[ \t]*(?:#|//|```)[^\n]*"  # a comment's line, or a Markdown fence
START = re.compile(rb"(?:\s*" + _REMARK + rb')*+\s*(\{\s*"|\[\s*[{\[])')

_MILLISECONDS_A_DAY = 86_400_000
# As milliseconds, these are the years 1973 to 5138. Smaller numbers may be seconds, and larger ones microseconds.
_SURELY_MILLISECONDS = 1e11, 1e14


def read_json(path: Path, content: bytes, wanted: Sequence[str]) -> pd.DataFrame:
    """The names of `wanted` columns settle a layout that could be read in two ways. Numbers stay as they were typed."""
    # Every line stays, so that an error names the right one.
    content = re.sub(rb"(?m)^" + _REMARK, b"", content)
    content = re.sub(rb"(?<=[}\]])(?=[ \t]*\n\s*[{\[])", b",", content)
    documents = json.loads(b"[" + content + b"]", parse_int=str, parse_float=str)
    return _table(path, documents[0] if len(documents) == 1 else documents, wanted)


def _table(path: Path, value: Any, wanted: Sequence[str]) -> pd.DataFrame:
    if isinstance(value, list):
        return _from_rows(path, value)
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # orient="split"
        return _from_rows(path, [dict(zip(value["columns"], row, strict=True)) for row in value["data"]])
    are_columns = all(isinstance(column, list | dict) for column in value.values())
    if are_columns and _count(value, wanted):
        return _from_columns(path, value)
    if _is_row_by_key(value, wanted):
        return _from_rows(path, list(value.values()))
    if (inner := _wrapped_table(path, value, wanted)) is not None:
        return _table(path, inner, wanted)
    return _from_columns(path, value) if are_columns else _from_rows(path, [value])


def _count(names: Iterable[str], wanted: Sequence[str]) -> int:
    """How many of the wanted columns are among the names."""
    return sum(j is not None for j in locate(wanted, list(names)))


def _is_row_by_key(value: dict[str, Any], wanted: Sequence[str]) -> bool:
    """Whether it is pandas' orient="index". Its orient="columns" has the same shape, with the two keys swapped."""
    if not value or not all(isinstance(row, dict) for row in value.values()):
        return False
    first = next(iter(value.values()))
    numbered = all(map(str.isdecimal, value)) and not all(map(str.isdecimal, first))
    return numbered or _count((name for name, cell in _cells(first) if not isinstance(cell, list)), wanted) > 0


def _wrapped_table(path: Path, value: dict[str, Any], wanted: Sequence[str]) -> Any:
    """The table under a key that has the most wanted columns. None if the value itself, as one row, has more."""
    tables = dict(_inner_tables(value, wanted))
    counts = {key: _count(_names(table), wanted) for key, table in tables.items()}
    most = max(counts.values(), default=0)
    if most < _count((name for name, _ in _cells(value)), wanted):
        return None
    if not most and isinstance(value.get("data"), list) and len(value) <= 3:  # as in orient="table"
        return value["data"]
    keys = [key for key, count in counts.items() if count == most]
    if len(keys) > 1:
        raise InputError(f"{path} holds a table under each of {listing(keys)}. Save the one that you want alone.")
    return tables[keys[0]] if keys else None


def _inner_tables(value: dict[str, Any], wanted: Sequence[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Any list of objects is a table. An object is one only if it has wanted columns."""
    for key, inner in value.items():
        if isinstance(inner, dict) and not _count(_names(inner), wanted):
            yield from _inner_tables(inner, wanted, f"{prefix}{key}.")
        elif isinstance(inner, dict) or (isinstance(inner, list) and inner and isinstance(inner[0], dict)):
            yield prefix + key, inner


def _names(table: Any) -> list[str]:
    """All that could be the names of its columns."""
    if isinstance(table, list):
        return [name for name, _ in _cells(table[0])]
    if isinstance(table.get("columns"), list):
        return [str(name) for name in table["columns"]]
    names = [name for name, column in table.items() if isinstance(column, list | dict)]
    if table and all(isinstance(row, dict) for row in table.values()):
        names += _names(list(table.values()))
    return names


def _cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each cell with its column's name, which for a nested key is a.b."""
    for key, cell in row.items():
        if isinstance(cell, dict):
            yield from _cells(cell, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", cell


def _from_rows(path: Path, rows: list[Any]) -> pd.DataFrame:
    kind = list if rows and isinstance(rows[0], list) else dict
    if (odd := next((i for i, row in enumerate(rows) if not isinstance(row, kind)), None)) is not None:
        raise InputError(f"Row {odd + 1:,} of {path} is no JSON object or list like the first. Correct or remove it.")
    if kind is list:
        limits.check_ragged_table(path, len(rows), max(map(len, rows)), sum(map(len, rows)))
        return pd.DataFrame(rows)
    names, filled = set(), 0
    for row in rows:
        for name, _ in _cells(row):
            names.add(name)
            filled += 1
    limits.check_ragged_table(path, len(rows), len(names), filled)
    return pd.json_normalize(rows)


def _from_columns(path: Path, columns: dict[str, Any]) -> pd.DataFrame:
    keys = {key for column in columns.values() if isinstance(column, dict) for key in column}
    lengths = [len(column) for column in columns.values()]
    limits.check_ragged_table(path, max([len(keys), *lengths]), len(columns), sum(lengths))
    return pd.DataFrame(columns)


def with_times(cells: pd.Series, column: Column) -> pd.Series:
    """Where the model reads dates or durations, pandas' counts of milliseconds and its ISO durations become those."""
    if column.kind != "date" and not column.durations:
        return cells
    filled = cells.dropna().astype(str)
    if column.durations and filled.str.fullmatch(r"-?P-?\d+DT.+").all():
        return pd.to_timedelta(cells)
    if filled.empty or not filled.str.fullmatch(r"-?[0-9]{1,18}").all():
        return cells
    counts = filled.astype("int64")
    if column.durations:
        are_milliseconds, dtype = (counts % 1000 == 0).all(), "timedelta64[ms]"
    else:
        (low, high), largest = _SURELY_MILLISECONDS, counts.abs().max()
        are_midnights = (counts % _MILLISECONDS_A_DAY == 0).all()
        are_milliseconds, dtype = (largest >= low or are_midnights) and largest < high, "datetime64[ms]"
    return counts.astype(dtype).reindex(cells.index) if are_milliseconds else cells
