"""A small summary of each column, by which `predict` notices that its input has changed. It shapes no prediction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.records import Count, Number, PositiveCount, Record, require
from pbgnet.tables.cells import keys, show
from pbgnet.tables.columns import Column
from pbgnet.tables.names import listing, locate
from pbgnet.tables.rows import dense

# The usual range leaves out this share of the values at each end,
_TAIL = 0.01
# and is then widened by this share of its length.
_MARGIN = 0.05
# No training share is taken as less, so that one odd row never draws a warning.
_LEAST_SHARE = 0.01
# "Far more" is at least this much more of the rows,
_LEAST_RISE = 0.1
# at so many times the odds,
_LEAST_ODDS_RATIO = 4.0
# and so unlikely by chance, over all the columns.
_FALSE_ALARMS = 0.001
_MOST_WARNINGS = 10


class Counts(NamedTuple):
    """Of some rows, how many have a missing or unknown cell in each column, and how many one outside its range."""

    rows: int
    missing: np.ndarray
    outside: np.ndarray


@dataclass(frozen=True)
class Summary(Record):
    """Each used column's usual range, and the `Counts` of some training rows."""

    rows: PositiveCount
    low: tuple[Number, ...]
    high: tuple[Number, ...]
    missing: tuple[Count, ...]
    outside: tuple[Count, ...]

    @classmethod
    def of(cls, cells: np.ndarray, categories: Sequence[int | None] | None) -> "Summary":
        """`cells` must be of rows that did not choose the categories, as new rows will not have."""
        ordered = np.sort(cells.astype(np.float64), axis=0)  # NaN comes last
        last = np.maximum((~np.isnan(ordered)).sum(0) - 1, 0)
        trim, columns = (last * _TAIL).astype(int), np.arange(cells.shape[1])
        low, high = (np.nan_to_num(ordered[row, columns]).clip(-1e150, 1e150) for row in (trim, last - trim))
        margin = _MARGIN * (high - low) + 1e-6 * np.maximum(abs(low), abs(high))
        # Rounded outwards, since the ends would otherwise give two people's values back.
        step = 10 ** np.floor(np.log10(np.where(high > low, high - low, np.abs(high)).clip(1e-100) / 5))
        low, high = np.floor((low - margin) / step) * step, np.ceil((high + margin) / step) * step
        for j, count in enumerate(categories or ()):
            if count is not None:
                low[j], high[j] = 0, count
        _, missing, outside = _count(ordered, low, high)
        return cls(len(cells), *(tuple(values.tolist()) for values in (low, high, missing, outside)))

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low), np.array(self.high)

    def count(self, cells: Any) -> Counts:
        """Of rows whose first cells are those that were summarised."""
        return _count(dense(cells[:, : len(self.low)]), *self._range)

    def warn_of_changes(self, pieces: Sequence[Counts], columns: Sequence[Column] | None, rows: Any) -> None:
        """`rows` are some of those that were counted, lined up, to quote from."""
        found = Counts(*map(sum, zip(*pieces, strict=True)))  # type: ignore[arg-type]
        changes = list(self._changes(found, [column for column in columns or () if column.used], rows))
        for name, change, example in changes[:_MOST_WARNINGS]:
            notices.warn(
                f"Column {show(name)} has changed: {change}{example}. Check its units, its codes and the order of the "
                "columns. The certificate covers only rows like the training rows.",
                example=example,
            )
        if more := [name for name, *_ in changes[_MOST_WARNINGS:]]:
            notices.warn(f"These columns have changed too: {listing(dict.fromkeys(more))}.")

    def _changes(self, found: Counts, columns: list[Column], rows: Any) -> Iterator[tuple[str, str, str]]:
        for kind in ("missing", "outside"):
            if not getattr(found, kind).any():
                continue
            now, before = getattr(found, kind) / found.rows, np.array(getattr(self, kind)) / self.rows
            for j in np.flatnonzero(_far_more(now, found.rows, before, self.rows)).tolist():
                column = columns[j] if columns else Column(f"column {j + 1}", "number")
                what, example = _absent(column, rows) if kind == "missing" else (self._outside(column, j), "")
                yield column.name, f"{now[j]:.0%} of its cells are {what}, against {before[j]:.0%} in training", example

    def _outside(self, column: Column, j: int) -> str:
        ends: list[Any] = [f"{end:.4g}" for end in (self.low[j], self.high[j])]
        if column.kind == "date":
            ends = [np.datetime64(int(np.clip(end, -1e7, 1e7)), "D") for end in (self.low[j], self.high[j])]
        unit = " characters" if column.kind == "text" else ""
        return f"outside its usual range of {ends[0]} to {ends[1]}{unit}"

    def check(self) -> None:
        require(len({len(self.low), len(self.high), len(self.missing), len(self.outside)}) == 1, "its summary is torn")
        require(max((0, *self.missing, *self.outside)) <= self.rows, "its summary counts more cells than rows")


def _count(cells: np.ndarray, low: np.ndarray, high: np.ndarray) -> Counts:
    return Counts(len(cells), np.isnan(cells).sum(0), ((cells < low) | (cells > high)).sum(0))


def _far_more(now: np.ndarray, rows: int, before: np.ndarray, training_rows: int) -> np.ndarray:
    """The likelihood-ratio test that two shares are one, with Bonferroni's correction for two tests a column."""
    before = np.maximum(before, max(_LEAST_SHARE, 1 / training_rows))
    pooled = (rows * now + training_rows * before) / (rows + training_rows)
    unlikely = rows * _kl(now, pooled) + training_rows * _kl(before, pooled) > math.log(2 * len(now) / _FALSE_ALARMS)
    return unlikely & (now - before >= _LEAST_RISE) & (now * (1 - before) >= _LEAST_ODDS_RATIO * before * (1 - now))


def _kl(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    q, p = q.clip(1e-12, 1 - 1e-12), p.clip(1e-12, 1 - 1e-12)
    return q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p))


def _absent(column: Column, rows: Any) -> tuple[str, str]:
    """What the cells are, and some of them."""
    if column.kind != "category" or not isinstance(rows, pd.DataFrame):
        return "missing", ""
    (j,) = locate([column.name], [str(name) for name in rows.columns])
    _, spelled = keys(rows.iloc[:, j], column.categories)
    unknown = sorted(set(spelled) - {"", *column.categories})
    if not unknown:
        return "missing" if "" in spelled else "missing or unknown", ""
    kinds = "missing or unknown categories" if "" in spelled else "unknown categories"
    return kinds, f" (such as {listing(unknown[:3])})"
