"""Tests that the rows are independent draws, which every certificate assumes.

The promise is P(issued and false) ≤ δ, so a test that only stops a fit, or only raises a bound, may read all the rows.
None may change the split or the units. They use no seed of the user's, so that another seed gives no other answer.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import DependentRowsError
from pbgnet.tables.cells import first_rows, show
from pbgnet.tables.guards.copies import Copies, find_copies, find_interpolated
from pbgnet.tables.guards.leaks import Leak, find_leaks
from pbgnet.tables.guards.table import Table
from pbgnet.tables.names import is_id_name, names_a_person
from pbgnet.tables.units import ROW_ORDER, Units

_FEWEST_ROWS = 10
# Errors cluster if that adds this share to the variance of their count, by so many standard errors.
_LEAST_CLUSTERING, _LEAST_Z = 0.25, 5.0
# With fewer values a column is a category, and with fewer errors that share one, z is far from normal.
_FEWEST_IDS, _FEWEST_CLUSTERED_ERRORS = 10, 8
_ON_YOUR_WORD = "give --independent (independent=True). The certificate then says that it rests on your word."


def guard(X: Any, labels: np.ndarray, classes: np.ndarray, units: Units, declared: Mapping[str, str] | None) -> Copies:
    """Raise DependentRowsError if the rows are plainly no independent draws. Otherwise, say which are copies.

    `labels` are indices into `classes`, or numbers, and `declared` are the user's column types.
    """
    table = Table.of(X, declared)
    if len(classes) == 0:  # the tests compare classes, so numbers count as low or high
        table = replace(table, digests=table.digests + pd.util.hash_array(labels))
        labels = (labels > np.median(labels)) * 1
    copies = find_copies(table, labels, units.codes)
    if len(labels) < _FEWEST_ROWS:
        return copies
    if len(classes) and copies.oversampled:
        c, share = copies.oversampled
        raise _filled_up(classes.tolist()[c], f"only {share:.0%} of its rows differ, far fewer than in another class")
    distinct = first_rows(copies.twins)
    if len(classes) and (interpolated := find_interpolated(table, labels, distinct)):
        c, share = interpolated
        raise _filled_up(
            classes.tolist()[c], f"{share:.0%} of its rows lie on a line between two others, as SMOTE's do"
        )
    if leaks := find_leaks(table, labels, distinct, units.codes, timed=units.clock is not None):
        raise DependentRowsError(_explain(leaks))
    return copies


def guard_columns(
    X: Any, labels: np.ndarray, classes: np.ndarray, units: Units, unread: Collection[str] = ()
) -> Copies | None:
    """`guard`, on a table's columns but for the units' and the `unread` ones. None if that leaves no column."""
    if not isinstance(X, pd.DataFrame):
        return guard(X, labels, classes, units, None)
    names, left_out = [str(name) for name in X.columns], {*unread, units.group_column, units.time_column}
    if left_out.issuperset(names):
        return None
    return guard(X, labels, classes, units, {name: "ignored" for name in names if name in left_out})


def guard_errors(table: pd.DataFrame, wrong: np.ndarray, classes: int) -> None:
    """Stop if a model's errors come in clusters, by a column that is named as ids are. It needs no features."""
    centred = wrong - wrong.mean()
    for name, cells in table.items():
        if not (is_id_name(str(name)) or names_a_person(str(name))) or cells[wrong].is_unique:
            continue
        ids = pd.factorize(cells.where(cells.ne("")))[0]
        sums, squares, fourths, errors = (
            np.bincount(ids[ids >= 0], each[ids >= 0]) for each in (centred, centred**2, centred**4, wrong)
        )
        together, spread = np.sum(sums**2 - squares), np.sqrt(2 * max(0, np.sum(squares**2 - fourths)))
        enough = len(sums) > max(classes, _FEWEST_IDS) and np.sum(errors[errors > 1]) >= _FEWEST_CLUSTERED_ERRORS
        if enough and together > max(_LEAST_Z * spread, _LEAST_CLUSTERING * squares.sum()):
            raise DependentRowsError(
                f"Rows that share a value of {show(name)} tend to be wrong together, so a certificate that takes the "
                f"rows for independent would be false. {_remedy(Leak('id', str(name), 0, 0))} If they are "
                f"independent all the same, {_ON_YOUR_WORD}"
            )


def _filled_up(label: Any, sign: str) -> DependentRowsError:
    return DependentRowsError(
        f"The class {show(label)} looks oversampled: {sign}. A certificate from such rows would be false. Give the "
        f"original rows. To miss fewer of a rare class, set max_miss_rate={{{label!r}: 0.2}} "
        f"(--max-miss-rate {shlex.quote(f'{label}=0.2')}). If every row is a real, separate case, {_ON_YOUR_WORD}"
    )


def _explain(leaks: list[Leak]) -> str:
    # A file that is sorted by its ids has runs of like rows too, and that is no second fault.
    leaks = [leak for leak in leaks if leak.kind != "order" or leak is leaks[0]]
    first = leaks[0]
    return (
        f"{_who(first)} belong together, so a certificate that takes the rows for independent would be false: a row's "
        f"most similar row has another label {first.inside:.0%} of the time, but {first.outside:.0%} of the time once "
        f"those rows are left out. {' '.join(map(_remedy, leaks))} If new rows will mix with these, from the same "
        f"groups and the same period, {_ON_YOUR_WORD}"
    )


def _who(leak: Leak) -> str:
    if leak.kind == "order":
        return "Rows that lie close together in the data's order"
    if leak.kind == "date":
        return f"Rows that lie close together in {show(leak.column)}"
    return f"Rows that share {'the first part of' if leak.kind == 'stem' else 'a value of'} {show(leak.column)}"


def _remedy(leak: Leak) -> str:
    name, flag = leak.column, shlex.quote(leak.column)
    if leak.kind == "id":
        return f"To certify the model for new values of {show(name)}, give --groups {flag} (groups={name!r} in Python)."
    if leak.kind == "date":
        return f"To certify the model for later rows, give --time {flag} (time={name!r} in Python)."
    if leak.kind == "stem":
        return f"Put that part of {show(name)} in a column of its own, and name it with --groups (groups= in Python)."
    by_time = f"If they are in order of time, give --time {ROW_ORDER} (time={ROW_ORDER!r}). " * (leak.kind == "order")
    return f"{by_time}If they come from one patient, match or the like, name its column with --groups (groups=)."
