"""Reading a file for a model that is already fitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.io.files import Data, read_data
from pbgnet.io.limits import MAX_COLUMNS
from pbgnet.io.options import ReadOptions
from pbgnet.sample.names import listing, locate
from pbgnet.sample.schema import Dialect, Schema


def read_for_model(
    path: Path,
    schema: Schema,
    *,
    labelled: bool,
    target: str | None = None,
    options: ReadOptions,
    keep: Sequence[str] = (),
) -> Data:
    """Read a file in the way that the model's training file was read."""
    origin, shape = schema.dialect or Dialect(), schema.row_shape
    # A table stands for an array by its columns' numbers. They would hide a header, in which a target may be named.
    if schema.names is None and not target and len(shape) == 1 and shape[0] <= MAX_COLUMNS:
        schema = replace(schema, names=tuple(f"column {j + 1}" for j in range(shape[0])), columns=None)
    names = schema.names or ()
    if options.first_index is None:
        options = replace(options, first_index=origin.first_index)

    def read(label_column: str | None) -> Data:
        return read_data(
            path,
            target=label_column,
            columns=names if len(names) <= MAX_COLUMNS else None,
            image_shape=(shape[0], shape[1], shape[2]) if len(shape) == 3 else None,
            n_features=shape[0] if len(shape) == 1 else None,
            target_position=origin.target_position,
            options=options,
        )

    data = read((target or origin.target) if labelled else None)
    if labelled and data.y is None:
        present = list(getattr(data.X, "columns", ()))
        others = set(range(len(present))) - set(locate(names, present))
        if data.target_position is None and len(others) != 1:
            raise InputError(f"{path} has no labels, or it is not clear which column holds them. Give --target.")
        # "column 3" is a position even where some column is called "3".
        data = read(f"column {data.target_position or others.pop() + 1}")
    if keep:
        data = replace(data, kept=_kept(path, data, keep))
    return replace(data, X=schema.align(data.X)) if isinstance(data.X, pd.DataFrame) and names else data


def _kept(path: Path, data: Data, names: Sequence[str]) -> pd.DataFrame:
    if not isinstance(data.X, pd.DataFrame):
        raise InputError(f"--keep copies a column of a table, and {path} is none. Leave it out.")
    names, present = list(dict.fromkeys(names)), list(data.X.columns)
    found = locate(names, present)
    if absent := [name for name, j in zip(names, found, strict=True) if j is None]:
        raise InputError(f"{path} has no column {listing(absent)} to keep. Its columns are {listing(present)}.")
    return data.X.iloc[:, found]
