"""From a file of any tabular format to named columns of cells, and labels as they were typed."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pbgnet.files import decimals, delimited, layout, naming, typed, typed_cells, workbook
from pbgnet.files.options import Expected, ReadOptions
from pbgnet.files.text import Text
from pbgnet.tables.columns import Column
from pbgnet.tables.dialect import Dialect, Marks
from pbgnet.tables.names import locate


class Named(NamedTuple):
    """`cells` have a decimal point, and `typed` are the same cells as the file has them. Both include any labels.

    Where the labels are read, the `typed` columns are spelled so that they can be compared with them.
    """

    cells: pd.DataFrame
    typed: pd.DataFrame
    labels: int | None
    dialect: Dialect


def read_table(
    path: Path, form: str, text: Text | None, target: str | None, options: ReadOptions, expected: Expected | None
) -> Named:
    """`text` is the file's, if its `form` is text."""
    wanted = [target] if target else []
    if expected:
        wanted += expected.names
    if (found := typed.read_typed(path, form, text and text.content, wanted)) is not None:
        return _name_typed(path, found, target, options, expected)
    table = _find_table(path, form, text, target, options, expected)
    names, labels = naming.name_columns(path, _frame(table.columns), table.names, target, expected)
    fitted = _fitted_columns(names, expected)
    marks = _marks(path, table, fitted, labels, options, expected)
    cells = [_with_points(cells, column, marks, expected) for cells, column in zip(table.columns, fitted, strict=True)]
    shown = tuple(name for name, column in zip(names, cells, strict=True) if workbook.has_percentages(column))
    cells = [_with_percentages(*each, shown, expected) for each in zip(cells, names, fitted, strict=True)]
    as_typed = table.columns if table.dialect.separator else [workbook.as_shown(column) for column in table.columns]
    dialect = replace(table.dialect, marks=marks, percent_columns=shown, encoding=text and text.encoding)
    return Named(_frame(cells).set_axis(names, axis=1), _frame(as_typed).set_axis(names, axis=1), labels, dialect)


def _name_typed(
    path: Path, table: typed.TypedTable, target: str | None, options: ReadOptions, expected: Expected | None
) -> Named:
    header = [str(name).strip() for name in table.frame.columns]
    # The column of labels is not known yet, and may have to be told by its cells.
    chosen = typed_cells.choose_value_labels(table, header, None, options.regression, expected)
    names, labels = naming.name_columns(path, typed_cells.with_value_labels(table, chosen), header, target, expected)
    chosen = typed_cells.choose_value_labels(table, names, labels, options.regression, expected)
    as_typed = typed_cells.with_value_labels(table, chosen).set_axis(names, axis=1)
    cells = typed_cells.as_features(table, as_typed, labels, expected)
    if labels is not None and (expected is None or (expected.labelled and not expected.dialect.read_every_value_label)):
        as_typed = typed_cells.as_answers(table, as_typed, labels)
    value_labels = tuple((names[j], reads_labels) for j, reads_labels in chosen.items())
    return Named(cells, as_typed, labels, Dialect(header=True, value_labels=value_labels))


def _find_table(
    path: Path, form: str, text: Text | None, target: str | None, options: ReadOptions, expected: Expected | None
) -> layout.Table:
    if text is None:
        names = [target] if target and naming.position(target, 1) is None else expected.names[:1] if expected else []
        grid = workbook.read_sheet(path, form, options.sheet, names, expected.dialect.sheet if expected else None)
    else:
        grid = delimited.read_grid(path, text.content, options, expected)
    return layout.find_table(path, grid, options.header, target, expected)


def _frame(columns: list[pa.ChunkedArray]) -> pd.DataFrame:
    cells = {j: pd.arrays.ArrowStringArray(column.cast(pa.large_string())) for j, column in enumerate(columns)}
    return pd.DataFrame(cells, copy=False)


def _fitted_columns(names: list[str], expected: Expected | None) -> list[Column | None]:
    """How the model reads each of the file's columns, if it knows it."""
    fitted: list[Column | None] = [None] * len(names)
    if expected is not None:
        for name, j in zip(expected.names, locate(expected.names, names), strict=True):
            if j is not None:
                fitted[j] = expected.columns.get(name) or Column(name, "number")
    return fitted


def _with_percentages(
    cells: pa.ChunkedArray, name: str, column: Column | None, shown: tuple[str, ...], expected: Expected | None
) -> pa.ChunkedArray:
    """A workbook's 41.3% is 0.413, as is a later file's for a model of that workbook. Other models keep the unit."""
    if column is not None and "%" in "".join([column.unit, *column.categories]):
        return workbook.as_percentages(cells) if name in shown else cells
    in_training = (
        name in shown if expected is None else bool(column and column.name in expected.dialect.percent_columns)
    )
    return workbook.as_fractions(cells, typed_too=in_training) if in_training or name in shown else cells


def _kept_as_typed(cells: pa.ChunkedArray, column: Column | None) -> pa.ChunkedArray | None:
    """Which cells, such as 1,5, are categories that training kept as they were."""
    keys = [key for key in column.categories if "," in key] if column else []
    return pc.is_in(pc.utf8_lower(cells), pa.array(keys)) if keys else None


def _is_words(column: Column | None, expected: Expected | None) -> bool:
    """Whether training had this column as a DataFrame's or a Parquet file's own text, and read no number from it."""
    return bool(column and expected and not expected.rewrote_numbers and column.kind in ("ignored", "text"))


def _marks(
    path: Path,
    table: layout.Table,
    fitted: list[Column | None],
    labels: int | None,
    options: ReadOptions,
    expected: Expected | None,
) -> Marks | None:
    own, separator = expected.dialect.marks if expected else None, table.dialect.separator
    judged = {}
    for j, (cells, column) in enumerate(zip(table.columns, fitted, strict=True)):
        if (column or j == labels or own is None) and not _is_words(column, expected):
            kept = _kept_as_typed(cells, column)
            judged[j] = cells if kept is None else cells.filter(pc.invert(kept))
    labels = None if options.regression or (expected and expected.schema.number) else labels
    numbers = decimals.Numbers(path, [cells for j, cells in judged.items() if j != labels])
    if labels in judged and (numbers.shown is None or (expected and expected.dialect.labels_read_as_numbers)):
        numbers = decimals.Numbers(path, list(judged.values()))  # labels such as 1,5 may be codes, so come last
    if options.decimal or expected is None or own is None:
        return decimals.detect(numbers, options.decimal, separator)
    return decimals.reconcile(numbers, own, separator, same_separator=separator == expected.dialect.separator)


def _with_points(
    cells: pa.ChunkedArray, column: Column | None, marks: Marks | None, expected: Expected | None
) -> pa.ChunkedArray:
    if _is_words(column, expected) and not (marks and marks.decimal == ","):
        return cells
    rewritten = decimals.rewrite(cells, marks, expected.dialect.marks if expected else None)
    kept = _kept_as_typed(cells, column)
    return rewritten if kept is None else pc.if_else(kept, cells, rewritten)
