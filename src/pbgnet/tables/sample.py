"""Labelled rows, and the one split: into rows that may shape a prior, and rows that a bound is measured on."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from pbgnet.errors import VoidCertificateError
from pbgnet.tables.keys import derive_key, words
from pbgnet.tables.rows import cells_per_row, is_memory_mapped, slices, take_rows

H = TypeVar("H", bound="Half")

_MOST_COPIED_CELLS = 1 << 23  # 64 MB in float64
_CELLS_AT_ONCE = 1 << 22


def shuffled(n: int, seed: int) -> np.ndarray:
    """A uniformly random order that depends on nothing but n and the seed. The prior rows come first."""
    return np.argsort(words(derive_key(seed, "split"), np.arange(n)), kind="stable")


def row_order(rows: int, groups: np.ndarray | None, seed: int, *, timed: bool = False) -> np.ndarray:
    """The split's order of the rows. Groups, which are numbered from 0, are shuffled whole, unless they are `timed`."""
    if groups is None:
        return shuffled(rows, seed)
    return np.argsort(groups if timed else np.argsort(shuffled(int(groups.max()) + 1, seed))[groups], kind="stable")


def merge_runs(runs: np.ndarray, length: int) -> np.ndarray:
    """Consecutive runs, joined into as many as can each have `length` of them or more."""
    if length == 1:
        return runs
    first, count = runs.min(), np.ptp(runs) + 1
    return (runs - first) * max(1, count // length) // count


def rows_in_a_run(length: int, rows: int, runs: int | None) -> float:
    """How many consecutive rows count as one, if `length` runs had to be joined; otherwise zero."""
    return length * rows / runs if runs and length > 1 else 0.0


class _Window:
    """Some rows of a container, numbered from 0. No index reaches any other."""

    def __init__(self, X: Any, positions: np.ndarray) -> None:
        self.__X, self.__positions = X, positions

    def take(self, which: Any) -> Any:
        return take_rows(self.__X, self.__positions[which])

    def narrowed(self, which: Any) -> "_Window":
        return _Window(self.__X, self.__positions[which])


@dataclass(frozen=True, eq=False)
class Half:
    """One side of the split, in the split's order.

    It holds a copy of its own rows. Where the data is memory-mapped or too large to copy, it holds a window on
    them instead. Either way, `take` is the only way to a row.

    Attributes:
        labels: Each row's index among the `classes`.
        units: Each row's unit, as in `Sample`.
        categories: As in `Sample`.
        grouped: Whether the units are groups. A group's rows follow each other.
        timed: Whether those are runs, in order of time. Prior rows then have the latest run first.
        copies: As in `Sample`.
    """

    _rows: _Window
    labels: np.ndarray
    units: np.ndarray
    classes: np.ndarray
    categories: tuple[int | None, ...] | None
    grouped: bool = False
    timed: bool = False
    copies: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def ranks(self) -> np.ndarray:
        """Each row's unit, numbered from 0 in the order of the rows."""
        return pd.factorize(self.units)[0] if self.grouped else np.arange(len(self))

    @property
    def groups(self) -> np.ndarray | None:
        return self.ranks if self.grouped else None

    @property
    def people(self) -> np.ndarray | None:
        """Each row's group, where several rows may tell of one person."""
        return None if self.timed else self.groups

    @property
    def unit_count(self) -> int:
        return len(pd.unique(self.units)) if self.grouped else len(self)

    def cut_before(self, position: int) -> int:
        """The last place up to this one at which the rows can be parted without parting a group."""
        return position if position >= len(self) else int(np.searchsorted(self.ranks, self.ranks[position]))

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        copies = None if self.copies is None else self.copies[part]
        rows = self._rows.narrowed(part)
        return replace(self, _rows=rows, labels=self.labels[part], units=self.units[part], copies=copies)

    def take(self, which: np.ndarray | slice = slice(None)) -> Any:
        """These of its rows, in the container that they came in."""
        return self._rows.take(which)

    def batches(self) -> list[slice]:
        """Slices that cover the rows, each with few enough cells to be taken at once."""
        width = max(1, cells_per_row(self.take(slice(64))), len(self.classes))
        return slices(len(self), max(1, _CELLS_AT_ONCE // width))

    def with_rows(self, X: Any) -> Self:
        """The same labels and units, with other cells for each row."""
        return replace(self, _rows=_Window(X, np.arange(len(self))), categories=None)


class PriorSample(Half):
    """The rows that priors and steps are fitted on."""


class BoundSample(Half):
    """The rows that posteriors train on, and that claims are measured on."""


@dataclass(frozen=True, eq=False)
class Sample:
    """All the rows of one fit, in the order that they were given.

    Attributes:
        X: The rows, as `as_rows` gives them.
        labels: Each row's index among the `classes`, or where there are none, its number.
        categories: For the cells of a table, each column's number of categories, or None for a number.
        groups: Each row's group, numbered from 0, where groups and not rows are the independent draws.
        times: Each row's time, where the groups are runs of consecutive rows, numbered from the earliest.
        run_length: How many of those runs count as one in a bound.
        copies: Which rows copy an earlier one. None if chance explains all repeats.
        originals: Each row's original, which is the row itself unless it is a copy.
        pasted: Whether each copy goes to its original's side of the split. If the repeats may be natural, each row is
            split on its own, since a common row must keep its weight in the bound even if its original trains.
    """

    X: Any
    labels: np.ndarray
    classes: np.ndarray
    categories: tuple[int | None, ...] | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    run_length: int = 1
    copies: np.ndarray | None = None
    originals: np.ndarray | None = None
    pasted: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def units(self) -> np.ndarray:
        """The independent draw that each row belongs to: its group, or else its own position."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @property
    def unit_count(self) -> int:
        return len(self) if self.groups is None else int(self.groups.max()) + 1

    def order(self, seed: int) -> np.ndarray:
        return row_order(len(self), self.originals if self.pasted else self.groups, seed, timed=self.times is not None)

    def rows_in(self, seed: int, units: int) -> int:
        """How many rows the split's first `units` have."""
        if self.pasted and self.originals is not None and units:
            sizes = np.bincount(self.originals, minlength=len(self))[shuffled(len(self), seed)]
            distinct = sizes[sizes > 0]
            return int(np.clip(sizes[:units].sum(), distinct[0], len(self) - distinct[-1]))
        if self.groups is None:
            return units
        first = shuffled(self.unit_count, seed)[:units] if self.times is None else slice(units)
        return int(np.bincount(self.groups)[first].sum())

    def split(self, seed: int, prior_rows: int) -> tuple[PriorSample, BoundSample]:
        """A split at random or by time. `prior_rows` must come from `rows_in`.

        It looks at no cell and no label, but to keep the copies of a bound row from the prior.
        """
        prior, bound = np.split(self.order(seed), [prior_rows])
        if self.groups is not None and len(prior) and len(bound) and self.groups[prior[-1]] == self.groups[bound[0]]:
            raise VoidCertificateError("The split would part a group's rows. Fit the model again.")
        if self.times is not None:
            # A group that began early may go on into the bound's period, and those rows would give that away.
            prior = prior[self.times[prior] < self.times[bound].min()][::-1]
        if self.originals is not None:
            originals = self.originals[prior]
            prior = prior[originals == prior if self.pasted else ~np.isin(originals, bound)]
        counted = self._half(BoundSample, bound)
        return self._half(PriorSample, prior), replace(counted, units=merge_runs(counted.units, self.run_length))

    def whole(self) -> BoundSample:
        """Every row in its own order, for a model that has seen none of them."""
        rows = _Window(self.X, np.arange(len(self)))
        return BoundSample(rows, self.labels, self.units, self.classes, self.categories, self.groups is not None)

    def _half(self, kind: type[H], positions: np.ndarray) -> H:
        if is_memory_mapped(self.X) or len(self) * cells_per_row(self.X) > _MOST_COPIED_CELLS:
            rows = _Window(self.X, positions.copy())
        else:
            rows = _Window(take_rows(self.X, positions), np.arange(len(positions)))
        return kind(
            rows,
            self.labels[positions],
            self.units[positions],
            self.classes,
            self.categories,
            grouped=self.groups is not None,
            timed=self.times is not None,
            copies=None if self.copies is None else self.copies[positions],
        )
