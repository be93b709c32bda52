"""Reading a file for a model that is already fitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.files.options import Expected, ReadOptions
from pbgnet.files.reading import Data, read_data
from pbgnet.tables.cells import show
from pbgnet.tables.columns import Column, match_columns
from pbgnet.tables.names import listing, locate
from pbgnet.tables.schema import Schema


def read_for_model(
    path: Path,
    schema: Schema,
    *,
    labelled: bool,
    target: str | None = None,
    options: ReadOptions,
    also: Sequence[str] = (),
    time: Column | None = None,
) -> Data:
    """Read a file in the way that the model's training file was read. The columns `also` must be there too."""
    expected = Expected(schema, labelled, tuple(also), time)
    data = read_data(
        path, target=target or (expected.dialect.target if labelled else None), options=options, expected=expected
    )
    if labelled and data.y is None:
        raise InputError(f"{path} has no labels. Give the file that holds them too.")
    present = list(data.X.columns) if isinstance(data.X, pd.DataFrame) else []
    for name in also:
        if (j := locate([name], present)[0]) is None:
            raise InputError(f"{path} has no column {show(name)}, which the claims need. It has {listing(present)}.")
        data.others[name] = data.X.iloc[:, j]
    if not isinstance(data.X, pd.DataFrame) or not expected.names:
        return data
    try:
        return replace(data, X=schema.align(data.X) if schema.names else match_columns(data.X, expected.names))
    except InputError as error:
        if data.dialect.separator is None:
            raise
        raise InputError(
            f"{error} If the file was misread, give --no-header, --separator, --quote or --encoding."
        ) from error


def kept_columns(path: Path, data: Data, names: Sequence[str]) -> pd.DataFrame:
    """These columns, as the file has them."""
    if data.typed is None:
        raise InputError(f"--keep copies a column of a table, and {path} is none. Leave it out.")
    names, present = list(dict.fromkeys(names)), list(data.typed.columns)
    found = locate(names, present)
    if absent := [name for name, j in zip(names, found, strict=True) if j is None]:
        raise InputError(f"{path} has no column {listing(absent)} to keep. Its columns are {listing(present)}.")
    return data.typed.iloc[:, found]


def with_typed_answers(path: Path, data: Data, schema: Schema, names: Sequence[str]) -> Data:
    """A model's answers are read as the labels are: as they were typed, unless they are numbers."""
    if data.typed is None or schema.number:
        return data
    return replace(data, X=data.X.assign(**{name: kept_columns(path, data, [name]).iloc[:, 0] for name in names}))
