"""Tests that the rows are independent draws, which every certificate assumes.

The promise is P(issued and false) ≤ δ, so a test that only stops a fit, or only raises a bound, may read all the rows.
They use no seed of the user's, so that another seed gives no other answer.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import DependentRowsError
from pbgnet.guards.copies import Copies, find_copies, find_interpolated
from pbgnet.guards.errors import find_clustered_errors, find_shared_errors, find_shared_mistakes
from pbgnet.guards.leaks import Leak, Rows, find_leaks
from pbgnet.guards.table import Table, count_repeats
from pbgnet.tables.cells import first_rows, show
from pbgnet.tables.units import ROW_ORDER, Units

_FEWEST_ROWS = 10
_ON_YOUR_WORD = "give --independent (independent=True). The certificate then says that it rests on your word."


def guard(X: Any, labels: np.ndarray, classes: np.ndarray, units: Units, declared: Mapping[str, str] | None) -> Copies:
    """Raise DependentRowsError if the rows are plainly no independent draws. Otherwise, say which are copies.

    `labels` are indices into `classes`, or numbers, and `declared` are the user's column types.
    """
    table, numbers = Table.of(X, declared), None
    if len(classes) == 0:  # most tests compare classes, so numbers count as low or high
        table = replace(table, digests=table.digests + pd.util.hash_array(labels))
        numbers, labels = labels, (labels > np.median(labels)) * 1
    copies = find_copies(table, labels, units)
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
    rows, timed = Rows(table, labels, units.codes, distinct, np.random.default_rng(0)), units.clock is not None
    leaks = [] if numbers is None else find_shared_errors(rows, numbers, timed=timed)
    by_target = numbers is not None and any(np.all(sign * np.diff(numbers) >= 0) for sign in (1, -1))
    leaks = leaks or find_leaks(rows, timed=timed, sorted_by_target=by_target)
    if leaks := leaks or (find_shared_mistakes(rows) if len(classes) else []):
        raise DependentRowsError(_explain(leaks))
    return copies


def unread_columns(X: Any, units: Units, unread: Collection[str | None] = ()) -> dict[str, str]:
    """For `guard`'s `declared`: the columns of groups and times, and these `unread` ones, are no features."""
    left_out = {*unread, units.group_column, units.time_column}
    return {str(name): "ignored" for name in getattr(X, "columns", ()) if str(name) in left_out}


def guard_columns(
    X: Any, labels: np.ndarray, classes: np.ndarray, units: Units, unread: Collection[str] = ()
) -> Copies | None:
    """`guard`, on a table's columns but for the units' and the `unread` ones. None if that leaves no column."""
    declared = unread_columns(X, units, unread)
    if isinstance(X, pd.DataFrame) and len(declared) == X.shape[1]:
        return None
    return guard(X, labels, classes, units, declared)


def guard_errors(
    X: Any, wrong: np.ndarray, classes: int, copies: np.ndarray | None, outputs: Collection[str | None] = ()
) -> None:
    """Stop if the rows that a finished model gets `wrong` come in clusters, by a column other than its `outputs`."""
    if not isinstance(X, pd.DataFrame) or not wrong.any():
        return
    others = X.loc[:, [str(name) not in outputs for name in X.columns]]
    if others.shape[1] == 0:
        return
    table = Table.of(others)
    # Copies that always get their original's answer are allowed for already. Several tries at one prompt are not.
    if copies is not None and count_repeats(table.digests) == count_repeats(table.digests + wrong):
        table, wrong = Table.of(others[~copies]), wrong[~copies]
    if leak := find_clustered_errors(table, wrong, classes):
        raise DependentRowsError(_explain([leak]))


def _filled_up(label: Any, sign: str) -> DependentRowsError:
    return DependentRowsError(
        f"The class {show(label)} looks oversampled: {sign}. A certificate from such rows would be false. Give the "
        f"original rows. To miss fewer of a rare class, set max_miss_rate={{{label!r}: 0.2}} "
        f"(--max-miss-rate {shlex.quote(f'{label}=0.2')}). If every row is a real, separate case, {_ON_YOUR_WORD}"
    )


def _explain(leaks: list[Leak]) -> str:
    # A file that is sorted by its ids has runs of like rows too, and that is no second fault.
    leaks = [leak for leak in leaks if leak.kind != "order" or leak is leaks[0]]
    return (
        f"{_who(leaks[0])} belong together, so a certificate that takes the rows for independent would be false: "
        f"{leaks[0].evidence}. {' '.join(map(_remedy, leaks))} If new rows will mix with these, from the same groups "
        f"and the same period, {_ON_YOUR_WORD}"
    )


def _who(leak: Leak) -> str:
    if leak.kind == "order":
        return "Rows that lie close together in the data's order"
    if leak.kind in ("date", "size"):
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
    if leak.kind == "order":
        return (
            f"If they are in order of time, give --time {ROW_ORDER} (time={ROW_ORDER!r}). If they come from one "
            "patient, match or the like, name its column with --groups (groups=)."
        )
    return (
        "They look like repeated records of one patient, firm, country or the like. Add a column that says which, and "
        "name it with --groups (groups=)."
    )
