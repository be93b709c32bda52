"""The record of one fit: its rows, its split and its search."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, JsonValue, StrictBool

from pbgnet import __version__
from pbgnet.claims.curves import Curves
from pbgnet.errors import InputError
from pbgnet.limits import MAX_SUBGROUPS
from pbgnet.records import (
    Count,
    Digest,
    Layout,
    Number,
    Positive,
    PositiveCount,
    Probability,
    Record,
    Stored,
    Text,
    require,
)
from pbgnet.tables.sample import Sample, row_order
from pbgnet.tables.seen import Seen
from pbgnet.tables.subgroups import Breakdown
from pbgnet.tables.units import Clock, Units, read_units

Source = Literal["random", "learned", "transfer"]
PriorRecipe = Literal["bound", "ard", "dziugaite-roy", "langford-caruana"]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**64)]


@dataclass(frozen=True)
class PriorOrigin(Record):
    """Where the prior came from. `scale` is a random prior's, unless its `recipe` chose its variances."""

    source: Source
    recipe: PriorRecipe
    scale: Positive | None


@dataclass(frozen=True)
class SearchRow(Record):
    """One row of the search. Rows with the same `prior` number share one part of δ."""

    prior: Count
    source: Source
    network: Text
    encoding: Text
    prior_rows: Count
    settings: dict[str, JsonValue]
    score: Number | None
    outcome: Literal["chosen", "finalist", "dropped"]


@dataclass(frozen=True)
class Checkpoint(Record):
    """Running averages from training, which draw curves and certify nothing."""

    step: Count
    risk: Number
    kl: Number | None = None
    bound: Number | None = None
    validation: Number | None = None
    epoch: Number | None = None


def history_table(history: Sequence[Checkpoint]) -> pd.DataFrame:
    """Without the columns that this kind of training has no values for."""
    table = pd.DataFrame(map(asdict, history), columns=["epoch", "step", "risk", "kl", "bound", "validation"])
    return table.dropna(axis=1, how="all") if history else table


def class_counts(labels: np.ndarray, classes: int) -> tuple[int, ...]:
    return tuple(np.bincount(labels, minlength=classes).tolist()) if classes else ()


@dataclass(frozen=True, eq=False)
class Fit(Stored):
    """Its arrays are each training row's group or run, the positions of the copies, and those of their originals.

    Attributes:
        release: Of pbgnet.
        prior_rows: How many of the `rows` were kept from the bound.
        fingerprint: Of all the rows and labels.
        noise: What keys the noise that claims rest on: the "posterior" and the seed, or the "seed" alone.
        date: The day of the fit, in UTC.
        class_counts: How many of the rows have each class.
        warnings: Those that the fit gave, without the cells that they quoted.
        groups: How many groups the rows came in, if groups are the independent draws.
        group_column: The column that names them, if one does.
        clock: Where the rows' times came from, if the `groups` are runs of consecutive rows.
        run_length: How many of those runs count as one in a bound.
        copies: How many rows are copies, which every claim is also computed without.
        pasted: Whether each copy went to its original's side of the split.
        searched: How many candidates a search around the estimator chose among. Each has its share of δ.
        quick: Whether training was cut short by `quick=True`.
        seen: The filters of its rows and groups, and then those of each model that its prior was transferred from.
        breakdowns: The subgroups that the deployed predictor has claims on.
        confusion: How often it took one class for another on its bound rows, as (true, predicted, rows).
        curves: Estimates from those rows' scores.
        class_weights: If the rows have sampling weights, each class's share of those.
        unordered: A digest of a table's labels and outputs that ignores their order, by which `check` knows them.
    """

    release: Text
    seed: Seed
    rows: PositiveCount
    prior_rows: Count
    fingerprint: Digest
    noise: Literal["seed", "posterior"]
    search: tuple[SearchRow, ...] = ()
    history: tuple[Checkpoint, ...] = ()
    date: Annotated[Text, Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None = None
    class_counts: tuple[Count, ...] | None = None
    warnings: tuple[Text, ...] | None = None
    groups: PositiveCount | None = None
    group_column: Text | None = None
    clock: Clock | None = None
    run_length: PositiveCount = 1
    copies: Count = 0
    pasted: StrictBool = False
    searched: PositiveCount = 1
    quick: StrictBool = False
    seen: tuple[Seen, ...] = ()
    breakdowns: Annotated[tuple[Breakdown, ...], Field(max_length=MAX_SUBGROUPS)] = ()
    confusion: tuple[tuple[Count, Count, Count], ...] = ()
    curves: Curves | None = None
    class_weights: tuple[Probability, ...] = ()
    unordered: Text | None = None

    prefix = "split"

    @classmethod
    def of(cls, sample: Sample, units: Units, seed: int, fingerprint: str, prior_rows: int, **more: Any) -> "Fit":
        copies = np.flatnonzero([] if sample.copies is None else sample.copies)
        originals = sample.originals[copies] if sample.pasted and sample.originals is not None else None
        arrays = {"groups": sample.groups, "copies": copies, "originals": originals}
        return cls(
            release=__version__,
            seed=seed,
            rows=len(sample),
            prior_rows=prior_rows,
            fingerprint=fingerprint,
            noise="posterior",
            date=datetime.now(UTC).date().isoformat(),
            class_counts=class_counts(sample.labels, len(sample.classes)),
            groups=None if units.codes is None else sample.unit_count,
            group_column=units.group_column,
            clock=units.clock,
            run_length=sample.run_length,
            copies=len(copies),
            pasted=sample.pasted,
            arrays={name: each.astype(np.int64) for name, each in arrays.items() if each is not None and len(each)},
            **more,
        )

    def units_of(self, X: Any, groups: Any, time: Any) -> Units:
        """Those of other rows, or of the same ones again, which must be of this fit's own kind."""
        if self.needs_groups and groups is None and (groups := self.group_column) is None:
            raise InputError(
                "This model's claims are about groups that no column holds. Pass them: groups=, or --groups COLUMN."
            )
        if self.clock is not None and time is None and (time := self.clock.argument) is None:
            raise InputError("This model was split by times that no column holds. Pass them: time=, or --time COLUMN.")
        return read_units(X, groups, time, like=self.clock)

    @property
    def units(self) -> int:
        """How many groups the user gave, or else how many rows."""
        return self.rows if self.clock else self.groups or self.rows

    @property
    def row_groups(self) -> np.ndarray | None:
        return self.arrays.get("groups")

    @property
    def row_copies(self) -> np.ndarray | None:
        """Which training rows are copies, if any is."""
        return np.isin(np.arange(self.rows), self.arrays["copies"]) if self.copies else None

    @property
    def row_originals(self) -> np.ndarray | None:
        """Each training row's original, or the row itself, if the split kept the two together."""
        if not self.pasted:
            return None
        originals = np.arange(self.rows)
        originals[self.arrays["copies"]] = self.arrays["originals"]
        return originals

    def sample(self, X: Any, labels: np.ndarray, classes: np.ndarray) -> Sample:
        """The training rows again, with the same bound rows."""
        return Sample(
            X,
            labels,
            classes,
            groups=self.row_groups,
            times=self.row_groups if self.clock else None,
            run_length=self.run_length,
            copies=self.row_copies,
            originals=self.row_originals,
            pasted=self.pasted,
        )

    @property
    def bound_rows(self) -> np.ndarray:
        """The positions in the training data of the rows that the certificate was measured on."""
        units = self.row_originals if self.pasted else self.row_groups
        return row_order(self.rows, units, self.seed, timed=bool(self.clock))[self.prior_rows :]

    def layout(self) -> Layout:
        sizes = {
            "groups": self.groups and self.rows,
            "copies": self.copies,
            "originals": self.copies if self.pasted else 0,
        }
        return {name: ("int64", (size,)) for name, size in sizes.items() if size}

    def check(self) -> None:
        if self.groups:
            numbers = np.unique(self.arrays["groups"])
            require(len(numbers) == self.groups == numbers[-1] + 1 and numbers[0] == 0, "its groups are misnumbered")
        copies = self.arrays.get("copies", np.zeros(1))
        require(0 <= copies.min() <= copies.max() < self.rows, "its copies are no rows of its")
        if self.pasted:
            require(self.copies and not self.groups, "it has no copies to keep with their originals")
            originals = self.arrays["originals"]
            earlier = np.all((originals >= 0) & (originals < copies)) and not np.isin(originals, copies).any()
            require(earlier, "a copy's original is no earlier row")
        require(self.clock or self.run_length == 1, "it has a length of runs, but no times")
        require(self.prior_rows < self.rows, "its prior rows leave no row for the bound")
        require(self.groups or not self.clock, "it is split by time, but has no runs")

    @property
    def needs_groups(self) -> bool:
        """Whether the user gave groups. Runs are counted as groups too."""
        return self.clock.with_groups if self.clock else bool(self.groups)
