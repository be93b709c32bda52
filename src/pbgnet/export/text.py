"""An exported file's inputs where it takes categories as text."""

from typing import Any

import numpy as np
import pandas as pd

from pbgnet.model.model import Model
from pbgnet.tables.cells import as_text, distinct, keys
from pbgnet.tables.columns import Column, match_columns

CELLS = "cells"
CATEGORIES = "categories"

Spellings = dict[str, int] | None
"""For a category column, the index that each text stands for. None for any other column."""


def _used(model: Model, X: Any) -> list[tuple[Column, pd.Series]]:
    columns = [column for column in model.schema.columns or () if column.used]
    frame = match_columns(model.schema.align(X), [column.name for column in columns]) if columns else None
    return [(column, frame.iloc[:, j]) for j, column in enumerate(columns) if frame is not None]


def seen_spellings(model: Model, X: Any) -> list[Spellings]:
    """Each way in which these rows spell a known category, and the model's own spelling in the usual letter cases."""
    found: list[Spellings] = []
    for column, cells in _used(model, X):
        if column.kind != "category":
            found.append(None)
            continue
        index = {key: k for k, key in enumerate(column.categories)}
        usual = [case(key) for key in index for case in (str, str.capitalize, str.title, str.upper)]
        texts = [*usual, *distinct(as_text(cells))[1]]
        codes, spelled = keys(pd.Series(texts), index)
        found.append(
            {text: index[spelled[code]] for text, code in zip(texts, codes, strict=True) if spelled[code] in index}
        )
    return found


def newly_spelled(model: Model, prior_rows: Any, bound_rows: Any) -> np.ndarray:
    """Which bound rows spell a known category in a way that the file would not know without the bound rows.

    The file does know those spellings, but a new row may as well have one that it does not. So they count as errors.
    """
    new = np.zeros(bound_rows.shape[0], bool)
    spellings = zip(seen_spellings(model, prior_rows), seen_spellings(model, bound_rows), strict=True)
    for (known, seen), (_, cells) in zip(spellings, _used(model, bound_rows), strict=True):
        if known is not None and seen is not None:
            codes, texts = distinct(as_text(cells))
            new |= np.array([text in seen and text not in known for text in texts])[codes]
    return new


def text_inputs(model: Model, X: Any, cells: np.ndarray) -> dict[str, np.ndarray]:
    """`cells` are those of X, with categories as indices."""
    used = _used(model, X)
    texts = [as_text(series).to_numpy(zero_copy_only=False) for column, series in used if column.kind == "category"]
    if not texts:
        return {CELLS: cells}
    numbers = np.delete(cells, [j for j, (column, _) in enumerate(used) if column.kind == "category"], axis=1)
    return {CATEGORIES: np.column_stack(texts)} | ({CELLS: np.ascontiguousarray(numbers)} if numbers.shape[1] else {})
