"""Labelled rows, and the one split: into rows that may shape a prior, and rows that a bound is measured on."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from pbgnet.claims.design import Design, InRuns, design_of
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
        categories: As in `Sample`.
        design: How the rows were drawn. A group's rows follow each other, and prior rows have the latest run first.
    """

    _rows: _Window
    labels: np.ndarray
    classes: np.ndarray
    categories: tuple[int | None, ...] | None
    design: Design

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def ranks(self) -> np.ndarray:
        """Each row's independent draw, numbered from 0 in the order of the rows."""
        return np.arange(len(self)) if self.design.groups is None else pd.factorize(self.design.groups)[0]

    @property
    def people(self) -> np.ndarray | None:
        """Each row's group, where several rows may tell of one person."""
        return self.ranks if self.design.unit == "group" else None

    @property
    def unit_count(self) -> int:
        return len(self) if self.design.groups is None else len(pd.unique(self.design.groups))

    def folds(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to train on and those to hold out. Groups stay whole, and runs in their order."""
        count, rows, ranks = max(1, min(count, self.unit_count)), np.arange(len(self)), self.ranks
        fold = ranks * count // self.unit_count if self.design.unit == "run" else ranks % count
        return [(rows[fold != k] if count > 1 else rows, rows[fold == k]) for k in range(count)]

    def cut_before(self, position: int) -> int:
        """The last place up to this one at which the rows can be parted without parting a group."""
        return position if position >= len(self) else int(np.searchsorted(self.ranks, self.ranks[position]))

    def __getitem__(self, part: slice | np.ndarray) -> Self:
        return replace(self, _rows=self._rows.narrowed(part), labels=self.labels[part], design=self.design.take(part))

    def take(self, which: np.ndarray | slice = slice(None)) -> Any:
        """These of its rows, in the container that they came in."""
        return self._rows.take(which)

    def batches(self) -> list[slice]:
        """Slices that cover the rows, each with few enough cells to be taken at once."""
        width = max(1, cells_per_row(self.take(slice(64))), len(self.classes))
        return slices(len(self), max(1, _CELLS_AT_ONCE // width))

    def with_rows(self, X: Any) -> Self:
        """The same labels and design, with other cells for each row."""
        return replace(self, _rows=_Window(X, np.arange(len(self))), categories=None)


class PriorSample(Half):
    """The training rows of a model with a hold-out bound, or the rows that shape a prior."""


class BoundSample(Half):
    """The rows that claims are measured on. Only a posterior may train on them."""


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
        training = self._half(PriorSample, prior, self.design.take(prior))
        return training, self._half(BoundSample, bound, self.bound_design(bound))

    @property
    def design(self) -> Design:
        return design_of(self.groups, self.times, self.copies)

    def bound_design(self, rows: Any) -> Design:
        """Of these rows, as a bound counts them."""
        design = self.design.take(rows)
        return design.joined(self.run_length) if isinstance(design, InRuns) else design

    def whole(self) -> BoundSample:
        """Every row in its own order, for a model that has seen none of them."""
        return BoundSample(
            _Window(self.X, np.arange(len(self))), self.labels, self.classes, self.categories, self.design
        )

    def _half(self, kind: type[H], positions: np.ndarray, design: Design) -> H:
        if is_memory_mapped(self.X) or len(self) * cells_per_row(self.X) > _MOST_COPIED_CELLS:
            rows = _Window(self.X, positions.copy())
        else:
            rows = _Window(take_rows(self.X, positions), np.arange(len(positions)))
        return kind(rows, self.labels[positions], self.classes, self.categories, design)
