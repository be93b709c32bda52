"""How the rows were drawn. A design turns the rows' losses into independent terms, which the theorems need."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

Unit = Literal["row", "group", "run"]


class Terms(NamedTuple):
    """The sum of `n` independent terms, each between 0 and 1."""

    total: int | float
    n: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Each row is an independent draw. The subclasses say otherwise.

    Attributes:
        copies: Which rows copy another, if chance does not explain that. Each claim must then also hold without them.
        repeats: How many rows each entry stands for, if rows that are alike were merged to count them quickly.
    """

    copies: np.ndarray | None = None
    repeats: np.ndarray | None = None

    unit: ClassVar[Unit] = "row"

    @property
    def groups(self) -> np.ndarray | None:
        """Each row's group or run."""
        return None

    def take(self, rows: Any) -> Self:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def count(self, marked: np.ndarray) -> int:
        """How many rows these are."""
        return int(np.count_nonzero(marked) if self.repeats is None else self.repeats @ marked)

    def terms(self, losses: np.ndarray, counted: np.ndarray) -> Terms:
        """Of the `counted` rows' losses, which lie between 0 and 1."""
        if losses.dtype == bool:
            return Terms(self.count(losses & counted), self.count(counted))
        weighted = losses if self.repeats is None else losses * self.repeats
        return Terms(math.fsum(weighted[counted]), self.count(counted))

    def distinct_terms(self, losses: np.ndarray, counted: np.ndarray) -> Terms | None:
        """The same without the copies, or None if there are none."""
        return None if self.copies is None else self.terms(losses, counted & ~self.copies)

    def shares(self, rows: int) -> np.ndarray:
        """Each row's share of its term."""
        return np.ones(rows)

    def baseline_risk(self, classes: np.ndarray) -> float:
        """The error of always guessing the commonest of these rows' classes."""
        return 1 - int(np.bincount(classes).max()) / len(classes)


@dataclass(frozen=True, eq=False)
class InGroups(Design):
    """Groups, such as patients, are the independent draws. A group's term is the mean loss of its rows that count."""

    codes: np.ndarray

    unit: ClassVar[Unit] = "group"

    @property
    def groups(self) -> np.ndarray:
        return self.codes

    def terms(self, losses: np.ndarray, counted: np.ndarray) -> Terms:
        rows, lost = (np.bincount(self.codes[counted], weights) for weights in (None, losses[counted]))
        return Terms(math.fsum(lost[rows > 0] / rows[rows > 0]), int(np.count_nonzero(rows)))

    def shares(self, rows: int) -> np.ndarray:
        return 1 / np.bincount(self.codes)[self.codes]

    def baseline_risk(self, classes: np.ndarray) -> float:
        commonest = float(np.bincount(classes, self.shares(len(classes))).max())
        return max(0.0, 1 - commonest / len(np.unique(self.codes)))


@dataclass(frozen=True, eq=False)
class InRuns(InGroups):
    """Runs of consecutive rows take the place of groups. They are numbered in order of time."""

    unit: ClassVar[Unit] = "run"

    def joined(self, length: int) -> "InRuns":
        """As many runs as can each have `length` of these, or more."""
        first, count = self.codes.min(), np.ptp(self.codes) + 1
        return self if length == 1 else replace(self, codes=(self.codes - first) * max(1, count // length) // count)


def design_of(groups: np.ndarray | None, times: np.ndarray | None = None, copies: np.ndarray | None = None) -> Design:
    """Where the rows have `times`, their `groups` are runs."""
    if groups is None:
        return Design(copies=copies)
    return InGroups(groups, copies=copies) if times is None else InRuns(groups, copies=copies)
