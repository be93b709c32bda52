"""Reading a user's data. Only the file's dialect is resolved here: types wait for the prior rows."""

import os
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.files import arrays, frames, images, limits, typed
from pbgnet.files.options import Expected, ReadOptions
from pbgnet.files.text import read_utf8
from pbgnet.tables.cells import as_text, show
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.labels import clean_labels, label_spellings

__all__ = ["Data", "ReadOptions", "read_data"]

_DETECT = ReadOptions()

PriorRows = Callable[[int], np.ndarray]
"""From the number of rows to the positions of those that may shape a prior."""


@dataclass(frozen=True)
class Data:
    """Features and labels, and what a model keeps to read later files in the same way."""

    X: Any
    y: Any
    dialect: Dialect = field(default_factory=Dialect)
    row_names: list[str] | None = None
    typed: pd.DataFrame | None = None  # a table's columns as the file has them
    others: dict[str | None, Any] = field(default_factory=dict)  # columns that were asked for by name


def read_data(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    options: ReadOptions = _DETECT,
    expected: Expected | None = None,
    prior_rows: PriorRows = np.arange,
    raw_labels: bool = False,
) -> Data:
    """Read a table, an .npz, a LIBSVM file or images, telling the format by content.

    `target` is a table's label column: a name, a position from 1 or from -1, or "last". For a fitted model, whose
    classes are known, and with `raw_labels`, labels stay as they were typed. Otherwise only the `prior_rows` decide the
    shape of a row.
    """
    data = _read(Path(path), None if target is None else str(target), options, expected, prior_rows)
    if data.y is not None and data.typed is not None and data.X.shape[1] == 0 and not raw_labels:
        raise InputError(f"{path} has one column, so no features. If it should have more, give --separator.")
    if data.y is None or expected is not None or options.regression or raw_labels:
        return data
    labels = clean_labels(data.y, exact=options.exact_labels is True)
    spellings = label_spellings(data.y, labels, may_merge=options.exact_labels is False)
    return replace(data, y=labels, dialect=replace(data.dialect, label_spellings=spellings))


def is_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in images.SUFFIXES


def _read(
    path: Path, target: str | None, options: ReadOptions, expected: Expected | None, prior_rows: PriorRows
) -> Data:
    shape, fitted = (expected.schema.row_shape, expected.dialect) if expected else ((), Dialect())
    with limits.reading(path, "data"):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check its name and folder.")
        if is_images(path):
            return _read_images(path, options.image_shape or ((1, *shape)[-3:] if len(shape) > 1 else None), prior_rows)
        limits.check(path, path.stat().st_size, limits.MAX_BYTES, "bytes")
        form = _format(path)
    if form == "npz":
        return Data(*arrays.read_npz(path, target))
    with limits.reading(path, form):
        text = read_utf8(path, options.encoding, fitted.encoding) if form == "text" else None
        if text and options.separator is None and arrays.is_libsvm(text.content):
            width = options.features or (shape[0] if len(shape) == 1 else None)
            first = fitted.first_index if options.first_index is None else options.first_index
            X, y, first = arrays.read_libsvm(path, text.content, width, first, prior_rows)
            return Data(X, y, Dialect(first_index=first))
        cells, as_typed, j, dialect = frames.read_table(path, form, text, target, options, expected)
    if j is None:
        return Data(cells, None, dialect, typed=as_typed)
    name = cells.columns[j]
    numbers = options.regression or bool(
        expected and (expected.schema.number or expected.dialect.labels_read_as_numbers)
    )
    labels = (cells if numbers else as_typed)[name]
    if text and text.open_ended and j == cells.shape[1] - 1 and expected is None and not numbers:
        _refuse_cut_label(path, labels)
    return Data(cells.drop(columns=name), labels, replace(dialect, target=name, target_position=j + 1), typed=as_typed)


def _refuse_cut_label(path: Path, labels: pd.Series) -> None:
    *others, last = as_text(labels).unique().to_pylist()
    is_alone = last and last == str(labels.iloc[-1]) and (labels == labels.iloc[-1]).sum() == 1
    if is_alone and (whole := [label for label in others if label.startswith(last)]):
        raise InputError(
            f"{path} ends in the label {show(last)}, which no other row has, so it seems cut off within "
            f"{show(whole[0])}. Copy or export it again. If the file is whole, end its last line."
        )


def _read_images(path: Path, shape: tuple[int, ...] | None, prior_rows: PriorRows) -> Data:
    files, classes = images.list_images(path) if path.is_dir() else ([path], None)
    shape = shape or images.common_shape([files[k] for k in prior_rows(len(files))])
    row_names = [f"{file.parent.name}/{file.name}" if classes else file.name for file in files]
    return Data(images.read_images(path, files, shape), classes, row_names=row_names)


def _format(path: Path) -> str:
    if not path.is_file():
        return "text"  # a pipe can be read only once
    with open(path, "rb") as stream:
        start = stream.read(32)
    for form, (pattern, _) in typed.READERS.items():
        if re.match(pattern, start):
            return form
    magic = start[:4]
    if magic == b"PK\x03\x04":
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is a workbook or zip archive that is cut short. Copy or export it again.")
        members = limits.check_archive(path, limits.MAX_BYTES)
        if any(name.endswith(".npy") for name in members):
            return "npz"
        if "xl/workbook.xml" in members:
            return "xlsx"
        if "content.xml" in members:
            return "ods"
        raise InputError(f"{path} is a zip archive, but not xlsx, ods or .npz. Unpack it, or save it as xlsx.")
    if magic == b"\xd0\xcf\x11\xe0":
        return "xls"
    if magic == b"\x93NUM":
        raise InputError(f"{path} is a single NumPy array. Save it with numpy.savez(path, X=X, y=y).")
    if magic[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{path} is a pickle, which could run code. Save the data as Parquet, CSV or .npz.")
    return "text"
