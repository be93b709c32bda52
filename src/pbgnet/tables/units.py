"""What the independent draws are: single rows, groups such as a patient's visits, or runs of consecutive rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import StrictBool

from pbgnet.claims.basis import Period
from pbgnet.errors import InputError
from pbgnet.records import Number, Record
from pbgnet.tables.cells import keys, show
from pbgnet.tables.columns import Column
from pbgnet.tables.inference import declared_kinds
from pbgnet.tables.names import is_id_name, listing, locate, names_a_person
from pbgnet.tables.rows import require_same_index
from pbgnet.tables.times import read_times, spell_date, time_reading

ROW_ORDER = "row-order"
"""Given as the time, it says that the rows are in order of time."""


@dataclass(frozen=True)
class Clock(Record):
    """Where the rows' times came from.

    Attributes:
        source: A "column" of the table, "values" that were given apart, or the rows' "order".
        reading: How its cells are read.
        with_groups: Whether the rows came in groups too.
        first: The earliest time, as a number or in days since 1970.
    """

    source: Literal["column", "values", "order"]
    reading: Column
    with_groups: StrictBool
    first: Number
    last: Number

    @property
    def argument(self) -> str | None:
        """What to give as `time` for other rows, unless only the user knows."""
        return {"column": self.reading.name, "order": ROW_ORDER}.get(self.source)

    def spell(self, time: float) -> str:
        if self.reading.kind == "date":
            return spell_date(time, self.reading)
        return f"row {time:,.0f}" if self.source == "order" else f"{time:.15g}"


@dataclass(frozen=True, eq=False)
class Units:
    """Without `codes`, each row is a unit of its own.

    Attributes:
        codes: Each row's group from 0, in the order that they first occur; or with a `clock` its run, earliest first.
        ids: The keys of the groups.
        id_columns: The positions of the columns that hold the groups' ids, or the same under other ids.
    """

    codes: np.ndarray | None = None
    ids: np.ndarray | None = None
    id_columns: tuple[int, ...] = ()
    group_column: str | None = None
    times: np.ndarray | None = None
    clock: Clock | None = None

    @property
    def time_column(self) -> str | None:
        return self.clock.reading.name if self.clock and self.clock.source == "column" else None

    def period(self, rows: Any = slice(None)) -> Period | None:
        if self.clock is None or self.times is None:
            return None
        return Period(self.clock.spell(self.times[rows].min()), self.clock.spell(self.times[rows].max()))


def read_units(
    X: Any, groups: Any, time: Any = None, declared: Mapping[str, str] | None = None, like: Clock | None = None
) -> Units:
    """`groups` and `time` each name a column, or give a value for each row. Times are read `like` a fit's were."""
    require_same_index(X=X, groups=groups, time=time)
    codes, ids, id_columns, group_column = None, None, [], None
    if groups is not None:
        cells, j = unit_cells(groups, X, "groups")
        codes, ids = _key_codes(cells)
        if codes.min() < 0:
            raise InputError(
                f"Row {codes.argmin() + 1:,} has no group. Give every row an id, a new one if it stands alone."
            )
        holding = _columns_holding(X, codes, ids)
        id_columns = holding + [k for k in _recoded_ids(X, codes) if k not in holding]
        if holding:
            j = holding[0] if j is None else j
            group_column = str(X.columns[j] if isinstance(X, pd.DataFrame) else j)
    if time is None:
        return Units(codes, ids, tuple(id_columns), group_column)
    times, source, reading = _read_times(time, X, declared, like)
    clock = Clock(source, reading, codes is not None, float(times.min()), float(times.max()))
    return Units(cut_into_runs(times, codes), ids, tuple(id_columns), group_column, times, clock)


def cut_into_runs(times: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Each row's run, from 0. Of n rows, or of n groups by their first time, ⌈√n⌉ runs each get an equal share.

    More rows then make both more runs and longer ones, whose ends have less in common. Equal times share a run.
    """
    starts = times if groups is None else pd.Series(times).groupby(groups).min().to_numpy()
    earlier = np.searchsorted(np.sort(starts), starts)
    runs = np.unique(earlier * (math.isqrt(len(starts) - 1) + 1) // len(starts), return_inverse=True)[1]
    return runs if groups is None else runs[groups]


def unit_cells(given: Any, X: Any, what: str) -> tuple[pd.Series, int | None]:
    """A value for each row, and the position of the column that was named."""
    if isinstance(given, str):
        names = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else []
        if (j := locate([given], names)[0]) is None:
            raise InputError(f"There is no column {show(given)} for the {what}. The columns are {listing(names)}.")
        return X.iloc[:, j], j
    if np.shape(given) != (X.shape[0],):
        raise InputError(f"{what} has shape {np.shape(given)}, but X has {X.shape[0]:,} rows. Give one for each row.")
    return (
        given if isinstance(given, pd.Series) else pd.Series(given.tolist() if hasattr(given, "cpu") else given)
    ), None


def _key_codes(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 for each distinct cell, in the order that they first occur, or −1 if missing; and their keys."""
    codes, spelled = keys(cells)
    return pd.factorize(np.array([key or None for key in spelled], object)[codes])


def _columns_holding(X: Any, codes: np.ndarray, ids: np.ndarray) -> list[int]:
    if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2:
        return []

    def holds_ids(cells: pd.Series) -> bool:
        found, spelled = keys(cells)
        return bool(np.all(np.array(spelled, object)[found] == ids[codes[: len(cells)]]))

    head = pd.DataFrame(X[:20])
    likely = [j for j in range(X.shape[1]) if holds_ids(head.iloc[:, j])]
    return [j for j in likely if holds_ids(X.iloc[:, j] if isinstance(X, pd.DataFrame) else pd.Series(X[:, j]))]


def _recoded_ids(X: Any, codes: np.ndarray) -> list[int]:
    """The columns that are named as ids are, and part the rows as the groups do."""
    names = map(str, X.columns) if isinstance(X, pd.DataFrame) else ()
    named = (j for j, name in enumerate(names) if is_id_name(name) or names_a_person(name))
    return [j for j in named if np.array_equal(_key_codes(X.iloc[:, j])[0], codes)]


def _read_times(
    time: Any, X: Any, declared: Mapping[str, str] | None, like: Clock | None
) -> tuple[np.ndarray, Literal["column", "values", "order"], Column]:
    numbered = np.arange(1.0, X.shape[0] + 1)
    if isinstance(time, str) and time == ROW_ORDER:
        return numbered, "order", Column("time", "number")
    cells, j = unit_cells(time, X, "time")
    if j is None and isinstance(X, pd.DataFrame):
        j = next((k for k, name in enumerate(X.columns) if name == cells.name and X.iloc[:, k].equals(cells)), None)
    name = "time" if j is None else str(X.columns[j])
    kind = None if j is None else declared_kinds(declared or {}, list(map(str, X.columns))).get(j)
    reading = like.reading if like and like.source != "order" else time_reading(name, cells, kind)
    times = read_times(cells, reading)
    if not np.isfinite(times).all():
        row = int(np.isfinite(times).argmin())
        raise InputError(
            f"The time of row {row + 1:,} is {show(cells.iloc[row])}, which is no {reading.kind} like the others. Give "
            f"each row a date or a number, or if the rows are in order of time, give {ROW_ORDER!r} as the time."
        )
    if j is None and times[0] in (0, 1) and np.array_equal(times - times[0] + 1, numbered):
        return numbered, "order", Column("time", "number")
    return times, "values" if j is None else "column", reading
