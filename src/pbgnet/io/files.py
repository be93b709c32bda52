"""Reading a user's data. Only the file's dialect is resolved here: types wait for the prior rows."""

import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.io import arrays, decimals, delimited, images, layout, limits, workbook
from pbgnet.io.options import ReadOptions
from pbgnet.io.text import read_utf8
from pbgnet.sample.cells import show, tidy
from pbgnet.sample.labels import clean_labels
from pbgnet.sample.names import listing, locate
from pbgnet.sample.schema import Dialect

__all__ = ["Data", "ReadOptions", "read_data"]

_DETECT = ReadOptions()
_UNNAMED = re.compile(r"column ([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Data:
    """Features and labels."""

    X: Any
    y: np.ndarray | None
    target: str | None = None
    row_names: list[str] | None = None
    target_position: int | None = None  # in a table, counting from 1
    first_index: int | None = None  # of a LIBSVM file
    kept: pd.DataFrame | None = None  # columns to pass through, as the file has them

    @property
    def dialect(self) -> Dialect:
        """What a model keeps, to read later files in the same way."""
        return Dialect(self.target, self.target_position, self.first_index)


def read_data(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    columns: Sequence[str] | None = None,
    image_shape: tuple[int, int, int] | None = None,
    n_features: int | None = None,
    target_position: int | None = None,
    options: ReadOptions = _DETECT,
) -> Data:
    """Read a table, an .npz, a LIBSVM file or images, telling the format by content.

    `target` is a table's label column: a name, a position from 1 or from -1, or "last". The other keywords
    describe a fitted model, so that a file without a header or of another size is read to match it.
    """
    path, known = Path(path), list(columns if columns is not None else ())
    target = None if target is None else str(target)
    with limits.reading(path, "data"):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check its name and folder.")
        if path.is_dir() or path.suffix.lower() in images.SUFFIXES:
            files, classes = images.list_images(path) if path.is_dir() else ([path], None)
            row_names = [f"{file.parent.name}/{file.name}" if classes else file.name for file in files]
            return Data(images.read_images(path, files, image_shape), _labels(classes), row_names=row_names)
        limits.check(path, path.stat().st_size, limits.MAX_BYTES, "bytes")
        form = _format(path)
    if form == "npz":
        X, y = arrays.read_npz(path, target)
        return Data(X, _labels(y))
    with limits.reading(path, form):
        names: list[str] | None
        if form == "Parquet":
            frame, names = _read_parquet(path)
            return _split_target(path, frame, names, target, known, target_position)
        if form == "xlsx":
            by_name = [target] if target and _position(target, 1) is None else known[:1]
            grid, separator = workbook.read_sheet(path, options.sheet, by_name), ""
        else:
            content = read_utf8(path, options.encoding)
            if options.separator is None and arrays.is_libsvm(content):
                X, y, first_index = arrays.read_libsvm(path, content, n_features, options.first_index)
                return Data(X, _labels(y), first_index=first_index)
            grid, separator = delimited.read_grid(path, content, options.separator)
            del content
        grid, names = layout.find_table(path, grid, options.header, target, known)
        grid = decimals.with_points(path, grid, options.decimal, separator)
        cells = {j: pd.arrays.ArrowStringArray(column.cast(pa.large_string())) for j, column in enumerate(grid)}
        return _split_target(path, pd.DataFrame(cells, copy=False), names, target, known, target_position)


def _labels(cells: Any) -> np.ndarray | None:
    return None if cells is None else clean_labels(cells)


def _format(path: Path) -> str:
    if not path.is_file():
        return "text"  # a pipe can be read only once
    with open(path, "rb") as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        return "Parquet"
    if magic == b"PK\x03\x04":
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is a workbook or zip archive that is cut short. Copy or export it again.")
        members = limits.check_archive(path, limits.MAX_BYTES)
        if any(name.endswith(".npy") for name in members):
            return "npz"
        if "xl/workbook.xml" in members:
            return "xlsx"
        raise InputError(f"{path} is a zip archive, but neither xlsx nor .npz. Unpack it, or save it as xlsx.")
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or password-protected workbook. Save it as a plain xlsx or as CSV.")
    if magic == b"\x93NUM":
        raise InputError(f"{path} is a single NumPy array. Save it with numpy.savez(path, X=X, y=y).")
    if magic[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        raise InputError(f"{path} is a pickle, which could run code. Save the data as Parquet, CSV or .npz.")
    return "text"


def _read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    from pyarrow import parquet

    with open(path, "rb") as stream:
        file = parquet.ParquetFile(stream)
        about = file.metadata
        limits.check_table(path, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check(path, size, limits.MAX_BYTES, "unpacked bytes")
        table = file.read()
    table = table.select([j for j, name in enumerate(table.column_names) if not name.startswith("__index_level_")])
    table.validate(full=True)
    if 0 in table.shape:
        raise InputError(f"{path} has no rows. Check that the export finished.")
    return table.replace_schema_metadata().to_pandas(), [name.strip() for name in table.column_names]


def _position(target: str, width: int) -> int | None:
    """The index that "last", "3", "-1" or "column 3" stands for, which may lie outside the table."""
    text = tidy(target).removeprefix("column ")
    if text == "last":
        return width - 1
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        return None
    return int(text) + (width if int(text) < 0 else -1)


def _find_target(path: Path, target: str, names: list[str], has_header: bool) -> int:
    (j,) = locate([target], names)
    j = _position(target, len(names)) if j is None else j
    if j is None or not 0 <= j < len(names):
        found = f"Its columns are {listing(names)}" if has_header else "It seems to have no header (see --header)"
        raise InputError(
            f"{path} has no column {show(target)}. {found}. Give --target a name, a position from 1 to "
            f"{len(names)}, or last."
        )
    if names.count(names[j]) > 1:
        raise InputError(f"{path} has more than one column called {show(names[j])}. Rename all but the labels.")
    return j


def _name_by_position(
    path: Path, width: int, target: str | None, known: list[str], target_position: int | None
) -> tuple[list[str], int | None]:
    """The model's names for the columns of a file that lacks them, and the index of its labels."""
    if width == len(known) and target is None:
        return known, None
    if width != len(known) + 1:
        raise InputError(
            f"{path} has {width} column(s) and no header that names the model's, so it needs the model's "
            f"{len(known)} in order, {'and' if target else 'with or without'} the labels: {listing(known)}. "
            "If its first row is a header, give --header."
        )
    j = None if target is None else _position(target, width)
    if j is None and target_position is not None:
        j = target_position - 1
    if j is None:  # a gap in "column 1", "column 3" shows where the labels stood
        numbered = all(map(_UNNAMED.fullmatch, known))
        j = next((j for j, name in enumerate(known) if numbered and name != f"column {j + 1}"), width - 1)
    if not 0 <= j < width:
        raise InputError(f"{path} has no column {j + 1}. Give --target a position from 1 to {width}.")
    named = target if target is not None and _position(target, width) is None else f"column {j + 1}"
    return [*known[:j], named, *known[j:]], j


def _distinct_names(names: list[str]) -> list[str]:
    seen: dict[str, None] = {}
    for j, name in enumerate(names):
        while name in seen:
            name = f"{name} (column {j + 1})"
        seen[name] = None
    return list(seen)


def _split_target(
    path: Path,
    frame: pd.DataFrame,
    header: list[str] | None,
    target: str | None,
    known: list[str],
    target_position: int | None,
) -> Data:
    width = frame.shape[1]
    if known and (header is None or (all(map(_UNNAMED.fullmatch, known)) and None in locate(known, header))):
        names, j = _name_by_position(path, width, target, known, target_position)
    else:
        names = [name or f"column {j + 1}" for j, name in enumerate(header or [""] * width)]
        j = None if target is None else _find_target(path, target, names, header is not None)
    if j is None:
        return Data(frame.set_axis(_distinct_names(names), axis=1), None)
    if width == 1:
        raise InputError(f"{path} has one column, so no features. If it should have more, give --separator.")
    X = frame.set_axis(_distinct_names(names), axis=1)
    labels = X.pop(X.columns[j])
    if target is None:
        return Data(X, None, target_position=j + 1)
    return Data(X, clean_labels(labels), names[j], target_position=j + 1)
