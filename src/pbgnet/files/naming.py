"""Which column of a table is which: the features by name or by position, and the labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.files.options import UNNAMED, Expected
from pbgnet.tables.cells import read_cells, show, tidy
from pbgnet.tables.labels import share_of_labels
from pbgnet.tables.names import listing, locate

_ROWS_TO_JUDGE = 1000


def name_columns(
    path: Path, frame: pd.DataFrame, header: list[str] | None, target: str | None, expected: Expected | None
) -> tuple[list[str], int | None]:
    """A distinct name for each column, and the index of the one that holds labels, if that matters and is known."""
    names = [name or f"column {j + 1}" for j, name in enumerate(header or [""] * frame.shape[1])]
    if (
        expected
        and expected.names
        and (header is None or (expected.unnamed and None in locate(expected.names, header)))
    ):
        names, j = _by_position(path, frame.iloc[:_ROWS_TO_JUDGE], header, target, expected)
    elif target is not None:
        j = _find_target(path, target, names, header is not None)
    else:
        j = _find_labels(path, frame.iloc[:_ROWS_TO_JUDGE], names, expected) if expected and expected.labelled else None
    return _distinct_names(names), j


def position(target: str, width: int) -> int | None:
    """The index that "last", "3", "-1" or "column 3" stands for, which may lie outside the table."""
    text = tidy(target).removeprefix("column ")
    if text == "last":
        return width - 1
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        return None
    return int(text) + (width if int(text) < 0 else -1)


def find_column(wanted: str, names: list[str]) -> int | None:
    """Its index, by its name or else by its position."""
    (j,) = locate([wanted], names)
    j = position(wanted, len(names)) if j is None else j
    return j if j is not None and 0 <= j < len(names) else None


def _find_target(path: Path, target: str, names: list[str], has_header: bool) -> int:
    if (j := find_column(target, names)) is None:
        found = f"Its columns are {listing(names)}" if has_header else "It seems to have no header (see --header)"
        quoted = ' To read names without their quotes, give --quote "\'".' if f"'{target}'" in names else ""
        raise InputError(
            f"{path} has no column {show(target)}. {found}. Give the labels' column by its name, a position from 1 "
            f"to {len(names)}, or last.{quoted}"
        )
    if names.count(names[j]) > 1:
        raise InputError(f"{path} has more than one column called {show(names[j])}. Rename all but the labels.")
    return j


def _find_labels(path: Path, frame: pd.DataFrame, names: list[str], expected: Expected) -> int:
    """For a model that was fitted in Python, and so knows no name for them."""
    others = sorted(set(range(len(names))) - set(locate([*expected.names, *expected.also], names)))
    if len(others) > 1:
        classes = expected.schema.classes.labels
        others = [
            j for j in others if frame.iloc[:, j].ne("").all() and share_of_labels(frame.iloc[:, j], classes) == 1
        ]
    if len(others) != 1:
        raise InputError(f"{path} has no labels, or it is not clear which column holds them. Give --target.")
    return others[0]


def _by_position(
    path: Path, frame: pd.DataFrame, header: list[str] | None, target: str | None, expected: Expected
) -> tuple[list[str], int | None]:
    """The model's names for the columns of a file that lacks them."""
    known, needs_labels = expected.names, expected.labelled or target is not None
    index = (
        ["index"] if header and not header[0] and len(header) > len(known) + needs_labels else []
    )  # pandas writes one
    frame, header = frame.iloc[:, len(index) :], header and header[len(index) :]
    width = frame.shape[1]
    if width == len(known) and not needs_labels:
        return [*index, *known], None
    if width != len(known) + 1:
        raise InputError(
            f"{path} has {width} column(s) and no header that names the model's, so it needs the model's "
            f"{len(known)} in order, {'and' if needs_labels else 'with or without'} the labels: {listing(known)}. "
            "If its first row is a header, give --header."
        )
    j = locate([target], header)[0] if target and header else None
    if j is None and target is not None:
        j = position(target, width + len(index))
        j = None if j is None else j - len(index)
    if j is None:
        j = _fitted_position(expected)
        # The fingerprint tells whether labelled rows were lined up rightly.
        if not expected.labelled and not _holds_labels(frame, j, expected):
            raise InputError(
                f"{path} has one column more than the model's {len(known)}, and no header that names them. Which "
                "one is spare is not clear. Remove it, or give its position with --target."
            )
    if not 0 <= j < width:
        raise InputError(f"{path} has no column {j + 1}. Give --target a position from 1 to {width}.")
    spare = header[j] if header and header[j] and locate(known, [header[j]]) == [None] * len(known) else "the labels"
    return [*index, *known[:j], spare, *known[j:]], j + len(index)


def _fitted_position(expected: Expected) -> int:
    if expected.dialect.target_position is not None:
        return expected.dialect.target_position - 1
    known = expected.names
    numbered = all(map(UNNAMED.fullmatch, known))  # then a gap in "column 1", "column 3" shows where the labels stood
    return next((j for j, name in enumerate(known) if numbered and name != f"column {j + 1}"), len(known))


def _holds_labels(frame: pd.DataFrame, j: int, expected: Expected) -> bool:
    """Whether column j is the labels, and not a feature that an id in front has pushed there."""
    classes, as_trained = expected.schema.classes.labels, expected.dialect.target_position is not None
    if j >= frame.shape[1] or share_of_labels(frame.iloc[:, j], classes) < (0.5 if as_trained else 1):
        return False
    first, cells = expected.columns.get(expected.names[0]), read_cells(frame.iloc[:, 0])
    if j == 0 or classes.dtype.kind not in "biuf" or (first is not None and not first.used):
        return True
    if as_trained:
        return len(frame) < 3 or not np.all(np.diff(cells.numbers) == 1)
    return frame.iloc[:, 0].duplicated().any() or bool(np.any(cells.numbers % 1 > 0))


def _distinct_names(names: list[str]) -> list[str]:
    seen: dict[str, None] = {}
    for j, name in enumerate(names):
        while name in seen:
            name = f"{name} (column {j + 1})"
        seen[name] = None
    return list(seen)
