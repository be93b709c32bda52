"""From a file of any tabular format to named columns of cells, and labels as they were typed."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from pbgnet.io import arff, decimals, delimited, layout, limits, naming, workbook
from pbgnet.io.expected import Expected
from pbgnet.io.options import ReadOptions
from pbgnet.io.parquet import read_parquet
from pbgnet.io.text import Text
from pbgnet.sample.columns import Column
from pbgnet.sample.dialect import Dialect, Marks
from pbgnet.sample.names import locate


class Named(NamedTuple):
    """`cells` have a decimal point, and `typed` are the same cells as the file has them. Both include any labels."""

    cells: pd.DataFrame
    typed: pd.DataFrame
    labels: int | None
    dialect: Dialect


def read_table(
    path: Path, form: str, text: Text | None, target: str | None, options: ReadOptions, expected: Expected | None
) -> Named:
    """`text` is the file's, if its `form` is text."""
    if form == "Parquet":
        frame, header = read_parquet(path)
        names, labels = naming.name_columns(path, frame, header, target, expected)
        frame = frame.set_axis(names, axis=1)
        return Named(frame, frame, labels, Dialect(header=True))
    table = _find_table(path, form, text, target, options, expected)
    names, labels = naming.name_columns(path, _frame(table.columns), table.names, target, expected)
    fitted = _fitted_columns(names, expected)
    typed, percent_columns = _with_percentages(table.columns, names, fitted, expected)
    # A category such as 1,5 that training kept as it was is no number.
    numeric = [not any("," in key for key in column.categories) if column else True for column in fitted]
    judged = [
        j
        for j in range(len(typed))
        if numeric[j] and (fitted[j] or j == labels or not (expected and expected.dialect.marks))
    ]
    numbers = decimals.Numbers(path, [typed[j] for j in judged if j != labels])
    if labels in judged and (numbers.shown is None or (expected and expected.of_format_1)):
        numbers = decimals.Numbers(path, [typed[j] for j in judged])  # labels such as 1,5 may be codes, so come last
    marks = _marks(numbers, table.dialect.separator, options, expected)
    own = expected.dialect.marks if expected else None
    cells = [decimals.rewrite(column, marks, own) if n else column for column, n in zip(typed, numeric, strict=True)]
    dialect = replace(table.dialect, marks=marks, percent_columns=percent_columns, encoding=text and text.encoding)
    return Named(_frame(cells).set_axis(names, axis=1), _frame(typed).set_axis(names, axis=1), labels, dialect)


def _find_table(
    path: Path, form: str, text: Text | None, target: str | None, options: ReadOptions, expected: Expected | None
) -> layout.Table:
    if text is None:
        names = [target] if target and naming.position(target, 1) is None else expected.names[:1] if expected else []
        grid = workbook.read_sheet(path, form, options.sheet, names, expected.dialect.sheet if expected else None)
    elif arff.is_arff(text.content):
        with limits.reading(path, "ARFF"):
            return layout.Table(*arff.read_arff(path, text.content), Dialect(header=True))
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
    columns: list[pa.ChunkedArray], names: list[str], fitted: list[Column | None], expected: Expected | None
) -> tuple[list[pa.ChunkedArray], tuple[str, ...]]:
    """A workbook's percentages read as they are shown, 41.3%, but as 0.413 for a model that was fitted on fractions."""
    columns, shown = list(columns), [j for j, column in enumerate(columns) if workbook.has_percentages(column)]
    for j in shown:
        column = fitted[j]
        as_shown = (
            column is None
            or "%" in "".join([column.unit, *column.categories])
            or (expected is not None and column.name in expected.dialect.percent_columns)
        )
        columns[j] = workbook.with_percentages(columns[j], as_fractions=not as_shown)
    return columns, tuple(names[j] for j in shown)


def _marks(
    numbers: decimals.Numbers, separator: str | None, options: ReadOptions, expected: Expected | None
) -> Marks | None:
    if options.decimal or expected is None or expected.dialect.marks is None:
        return decimals.detect(numbers, options.decimal, separator)
    same_separator = separator == expected.dialect.separator
    return decimals.reconcile(numbers, expected.dialect.marks, separator, same_separator=same_separator)
