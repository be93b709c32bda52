"""A table as one row of cells: a number for each used column, and then the features of each text column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.sample.cells import read_texts
from pbgnet.sample.columns import Column, match_columns, number_columns, parse_columns

Embed = Callable[[int, list[str]], Any]
"""From a text column's number among the text columns, and its texts, to their features."""


def texts_of(frame: pd.DataFrame, columns: Sequence[Column]) -> list[list[str]]:
    frame = match_columns(frame, [c.name for c in columns], {c.name for c in columns if not c.used})
    return [read_texts(frame.iloc[:, j]) for j, column in enumerate(columns) if column.kind == "text"]


def table_cells(
    frame: pd.DataFrame, columns: Sequence[Column] | None, embed: Embed | None, *, new: bool = False
) -> Any:
    """They are sparse if the texts' features are. `new` is as in `parse_columns`."""
    cells = np.ascontiguousarray(parse_columns(frame, columns or number_columns(frame), new=new))
    if embed is None or columns is None:
        return cells
    parts = [embed(k, texts) for k, texts in enumerate(texts_of(frame, columns))]
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.hstack([sparse.csr_array(cells), *parts], format="csr"))
    return np.hstack([cells, *parts])
