"""What the cells of a typed file mean: a code or its label, a list or its one answer, a number or a date."""

from typing import Any

import numpy as np
import pandas as pd

from pbgnet.files import json_layouts
from pbgnet.files.options import Expected
from pbgnet.files.typed import TypedTable
from pbgnet.files.value_labels import labels_suit, like_truth, with_labels
from pbgnet.tables.cells import tidy, to_key, to_number
from pbgnet.tables.columns import Column
from pbgnet.tables.names import locate
from pbgnet.tables.plain import plain_cells


def choose_value_labels(
    table: TypedTable, names: list[str], target: int | None, regression: bool, expected: Expected | None
) -> dict[int, bool]:
    """For each column that has value labels, whether to read them. A model's choice holds for its later files."""
    earlier = dict(expected.dialect.value_labels or ()) if expected else {}
    recorded = dict(zip(locate(list(earlier), names), earlier.values(), strict=True))
    fitted = _fitted_columns(names, expected)
    if target is not None and (regression or (expected and expected.schema.number)):
        fitted[target] = Column(names[target], "number")
    elif target is not None and expected:
        classes = tuple(to_key(tidy(str(label))) for label in expected.schema.classes.values)
        fitted[target] = Column(names[target], "category", classes)
    chosen = {}
    for j, labels in enumerate(table.value_labels):
        if not labels:
            continue
        if expected and expected.dialect.read_every_value_label:
            chosen[j] = True
        elif j in recorded:
            chosen[j] = recorded[j]
        else:
            chosen[j] = labels_suit(table.frame.iloc[:, j], labels, fitted.get(j))
    return chosen


def _fitted_columns(names: list[str], expected: Expected | None) -> dict[int, Column]:
    """How the model reads the file's columns, by their position."""
    if expected is None:
        return {}
    columns = {name: expected.columns.get(name) or Column(name, "number") for name in expected.names}
    if expected.time is not None and expected.time.name in columns:
        columns[expected.time.name] = expected.time
    found = zip(locate(list(columns), names), columns.values(), strict=True)
    return {j: column for j, column in found if j is not None}


def with_value_labels(table: TypedTable, chosen: dict[int, bool]) -> pd.DataFrame:
    frame = table.frame.copy(deep=False)
    for j in (j for j, reads_labels in chosen.items() if reads_labels):
        frame.isetitem(j, with_labels(frame.iloc[:, j], table.value_labels[j]))
    return frame


def as_features(table: TypedTable, frame: pd.DataFrame, target: int | None, expected: Expected | None) -> pd.DataFrame:
    """Nested cells become numbers or the text that a DataFrame's do, and JSON's dates become dates."""
    frame = frame.copy(deep=False)
    fitted = _fitted_columns(list(frame.columns), expected)
    for j in _nested_columns(frame):
        items = _only_items(frame.iloc[:, j])
        are_numbers = all(to_number(tidy(item)) is not None for item in items.dropna())
        if are_numbers and (j == target or _reads_listed_numbers(fitted.get(j), expected)):
            frame.isetitem(j, items)
        else:
            frame.isetitem(j, plain_cells(frame.iloc[:, [j]]).iloc[:, 0])
    if table.is_json:
        for j, column in fitted.items():
            frame.isetitem(j, json_layouts.with_times(frame.iloc[:, j], column))
    return frame


def _reads_listed_numbers(column: Column | None, expected: Expected | None) -> bool:
    """Whether [3] is 3. It stays text if training saw longer lists, or took its cells from a DataFrame."""
    if column is None or expected is None or column.kind == "number":
        return True
    return not column.used and expected.dialect.value_labels is not None


def as_answers(table: TypedTable, frame: pd.DataFrame, target: int) -> pd.DataFrame:
    """Each column as it is compared with the labels in the column `target`. A list of one answer is that answer."""
    frame = frame.copy(deep=False)
    for j in _nested_columns(frame):
        frame.isetitem(j, _only_items(frame.iloc[:, j]))
    if any(table.value_labels):
        truth, of_truth = frame.iloc[:, target], table.value_labels[target]
        for j, own in enumerate(table.value_labels):
            if j != target:
                frame.isetitem(j, like_truth(table.frame.iloc[:, j], own, truth, of_truth))
    return frame


def _nested_columns(frame: pd.DataFrame) -> list[int]:
    objects = (j for j, dtype in enumerate(frame.dtypes.tolist()) if dtype == np.dtype(object))
    return [j for j in objects if pd.api.types.infer_dtype(frame.iloc[:, j]).startswith("mixed")]


def _only_items(cells: pd.Series) -> pd.Series:
    """As text, in which a list of one item is that item, and an empty one is missing."""
    items = pd.Series([_only_item(cell) for cell in cells], cells.index, object)
    return plain_cells(items.to_frame()).iloc[:, 0]


def _only_item(cell: Any) -> Any:
    while isinstance(cell, list | np.ndarray) and len(cell) <= 1:
        cell = cell[0] if len(cell) else None
    return cell
