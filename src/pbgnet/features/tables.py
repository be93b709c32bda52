"""The step from a table's cells to numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.features.step import Step
from pbgnet.sample.columns import Column, infer_columns, number_columns, parse_columns
from pbgnet.sample.sample import PriorSample

# In fewer prior rows, every column may look like an id.
_ROWS_TO_JUDGE_COLUMNS = 10


@dataclass(frozen=True)
class ReadCells(Step):
    """Without `columns`, the model was fitted on numbers: an array passes, and a table is read as one."""

    columns: tuple[Column, ...] | None = None

    def transform(self, rows: Any, device: str = "cpu") -> Any:
        if not isinstance(rows, pd.DataFrame):
            return rows
        return np.ascontiguousarray(parse_columns(rows, self.columns or number_columns(rows)))

    @property
    def categories(self) -> tuple[int | None, ...] | None:
        if self.columns is None:
            return None
        return tuple(len(c.categories) if c.kind == "category" else None for c in self.columns if c.used)


@dataclass(frozen=True)
class InferColumns:
    """The recipe that decides each column's kind. `declared` pairs names with the kinds that the user gave."""

    declared: tuple[tuple[Any, Any], ...] = ()

    def fit(self, prior: PriorSample) -> ReadCells:
        frame = prior.take()
        columns = infer_columns(frame, dict(self.declared))
        if not any(column.used for column in columns):
            if len(frame) >= _ROWS_TO_JUDGE_COLUMNS or self.declared:
                raise InputError("No column is left to learn from. Declare the columns' types (--type NAME=KIND).")
            columns = number_columns(frame)
        return ReadCells(tuple(columns))
