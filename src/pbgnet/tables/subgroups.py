"""The values of a column that get claims of their own. They are declared, or are those that the prior rows hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool

from pbgnet.claims.metrics import Subgroup
from pbgnet.errors import InputError
from pbgnet.limits import MAX_SUBGROUP_CLAIMS, MAX_SUBGROUPS
from pbgnet.records import Record, Text, require
from pbgnet.tables.cells import as_text, distinct, keys, show
from pbgnet.tables.inference import common_keys, is_personal
from pbgnet.tables.names import listing, locate
from pbgnet.tables.sample import Sample


@dataclass(frozen=True)
class Breakdown(Record):
    """One subgroup for each of a `column`'s `values`, of which "" is a missing cell, and maybe one for the `others`.

    With `careful`, values that too few prior rows have are left to that last one, and 3.10 is not 3.1.
    """

    column: Text
    values: Annotated[tuple[Text, ...], Field(max_length=MAX_SUBGROUPS)]
    declared: StrictBool = False
    careful: StrictBool = False
    others: StrictBool = True

    @property
    def subgroups(self) -> list[Subgroup]:
        return [(self.column, value) for value in (*self.values, *[None] * self.others)]

    @property
    def keys(self) -> list[str]:
        codes, spelled = keys(pd.Series(self.values, dtype=object), None if self.careful else ())
        # NA is listed only if it is no missing cell.
        return [
            "na" if self.careful and value == "NA" else spelled[k] for value, k in zip(self.values, codes, strict=True)
        ]

    def settled(self, prior_rows: pd.DataFrame, groups: np.ndarray | None) -> "Breakdown":
        """With the values that these rows hold, unless it has its own. Other values get a claim if they occur."""
        cells, settled = _cells(prior_rows, self.column), self
        if not self.declared:
            values = _values(cells, None if self.careful else ())
            common = common_keys(cells, groups) if self.careful else values
            settled = replace(self, values=tuple(value for key, value in values.items() if key in common))
        found = set(keys(cells, settled.keys)[1])
        return replace(settled, others=not self.careful or not settled.values or not found <= set(settled.keys))

    def check(self) -> None:
        require(len(set(self.keys)) == len(self.values), f"it lists a subgroup of {show(self.column)} twice")


def _cells(frame: Any, column: str) -> pd.Series:
    if not isinstance(frame, pd.DataFrame):
        raise InputError("Subgroups are the values of a named column, and these rows have none. Give a table.")
    names = [str(name) for name in frame.columns]
    if (j := locate([column], names)[0]) is None:
        raise InputError(f"There is no column {show(column)} to report by. The columns are {listing(names)}.")
    return frame.iloc[:, j]


def _values(cells: pd.Series, apart: tuple[()] | None = None) -> dict[str, str]:
    """Each as it is first spelled, by its key."""
    spelled = dict(reversed(list(zip(keys(cells, apart)[1], distinct(as_text(cells))[1], strict=True))))
    return {key: spelled[key].strip() if key else "" for key in sorted(spelled)}


def read_report_by(report_by: Any, X: Any, classes: int) -> tuple[Breakdown, ...]:
    """From a name, a list of names, or a dict from names to their values. Values that are not declared come later."""
    listed = {} if report_by is None else [report_by] if isinstance(report_by, str) else report_by
    breakdowns: dict[Any, Breakdown] = {}
    count = 0
    for name in listed:
        cells, values = _cells(X, str(name)), listed[name] if isinstance(listed, Mapping) else None
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray | None):
            raise InputError(f"report_by gives {show(name)} the values {values!r}, but must give a list, or None.")
        if values is None and is_personal(str(cells.name), dict.fromkeys(filter(None, keys(cells)[1]))):
            raise InputError(
                f"Column {show(cells.name)} seems to identify people, and a model file holds the values of its "
                "subgroups. Report by another column, or declare the values that may be shown."
            )
        given = () if values is None else tuple(_values(pd.Series(list(values), dtype=object)).values())
        if cells.name in breakdowns and breakdowns[cells.name].values != given:
            raise InputError(f"report_by names the column {show(cells.name)} twice. List all its values in one place.")
        breakdowns[cells.name] = Breakdown(str(cells.name), given, values is not None, careful=True, others=False)
        count += len(set(keys(cells)[1])) if values is None else len(given)
    if count > MAX_SUBGROUPS or count * (1 + classes) > MAX_SUBGROUP_CLAIMS:
        raise InputError(
            f"report_by (--report-by) makes {count:,} subgroups and {count * (1 + classes):,} claims, and the "
            f"limits are {MAX_SUBGROUPS:,} and {MAX_SUBGROUP_CLAIMS:,}. Band the values, or name fewer columns."
        )
    return tuple(breakdowns.values())


def subgroup_masks(breakdowns: Sequence[Breakdown], frame: Any, rows: Any = slice(None)) -> dict[Subgroup, np.ndarray]:
    """Which of these `rows` of the frame are in each subgroup."""
    masks: dict[Subgroup, np.ndarray] = {}
    for each in breakdowns:
        codes, spelled = keys(_cells(frame, each.column).iloc[rows], each.keys)
        index = {key: k for k, key in enumerate(each.keys)}
        found = np.array([index.get(key, len(index)) for key in spelled])[codes]
        masks |= {subgroup: found == k for k, subgroup in enumerate(each.subgroups)}
    return masks


def settle(breakdowns: Sequence[Breakdown], sample: Sample, rows: Any) -> tuple[Breakdown, ...]:
    """Subgroups that were not declared are those that these `rows` hold."""
    people = sample.groups[rows] if sample.groups is not None and sample.times is None else None
    return tuple(each.settled(sample.X.iloc[rows], people) for each in breakdowns)
