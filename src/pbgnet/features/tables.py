"""The step from a table's cells to numbers."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.features.step import Step
from pbgnet.features.texts import Ngrams, Sentences, TextFeatures
from pbgnet.sample.cells import read_texts, show
from pbgnet.sample.columns import Column, number_columns
from pbgnet.sample.inference import declared_kinds, infer_columns
from pbgnet.sample.ngrams import count_ngrams, tells_labels
from pbgnet.sample.rows import dense
from pbgnet.sample.sample import PriorSample
from pbgnet.sample.tables import table_cells, texts_of

# Enough buckets to tell two texts apart.
_IDENTIFYING_BUCKETS = 256
_MOST_JUDGED_TEXTS = 2000
# In fewer prior rows, every column may look like an id.
_ROWS_TO_JUDGE_COLUMNS = 10


@dataclass(frozen=True)
class ReadCells(Step):
    """Without `columns`, the model was fitted on numbers: an array passes, and a table is read as one."""

    columns: tuple[Column, ...] | None = None
    text: TextFeatures | None = None

    part = "text"

    def transform(self, rows: Any, device: str = "cpu", *, new: bool = False) -> Any:
        if not isinstance(rows, pd.DataFrame):
            return rows
        return table_cells(rows, self.columns, partial(self.text.embed, device=device) if self.text else None, new=new)

    def read_new(self, rows: Any, device: str) -> Any:
        return self.transform(rows, device, new=True)

    @property
    def repeats_exactly(self) -> bool:
        return not isinstance(self.text, Sentences)

    def identities(self, rows: Any, cells: Any) -> Any:
        if self.repeats_exactly or self.columns is None:
            return cells
        counts = [count_ngrams(texts, _IDENTIFYING_BUCKETS)[0].toarray() for texts in texts_of(rows, self.columns)]
        return np.hstack([cells[:, : len(self.categories or ())], *counts], dtype=np.float64)

    def views(self, rows: Any, cells: Any) -> list[Any]:
        """A row is the same row with its text edited or left out."""
        others = [j for j, column in enumerate(c for c in self.columns or () if c.used) if column.kind != "text"]
        whole = self.identities(rows, cells)
        return [whole, dense(cells[:, others])] if self.text and others else [whole]

    def arrays(self) -> dict[str, np.ndarray]:
        return self.text.arrays() if self.text else {}

    def check_exportable(self) -> None:
        if not self.repeats_exactly:
            raise InputError(
                "This model reads its text through a pretrained encoder, which the ONNX file cannot hold. "
                "Fit without a backbone, to use hashed n-grams."
            )

    @property
    def categories(self) -> tuple[int | None, ...] | None:
        if self.columns is None:
            return None
        return tuple(len(c.categories) if c.kind == "category" else None for c in self.columns if c.used)


@dataclass(frozen=True)
class InferColumns:
    """The recipe that decides each column's kind. `declared` pairs names with the kinds that the user gave.

    Text becomes hashed n-grams, or else the features of the pretrained `encoder`. An ensemble can ignore a useless
    text, and one network cannot, so for that it is `choosy`: it keeps an undeclared text only if it tells the labels.
    """

    declared: tuple[tuple[Any, Any], ...] = ()
    encoder: str | None = None
    choosy: bool = False

    def fit(self, prior: PriorSample) -> ReadCells:
        frame = prior.take()
        columns = infer_columns(frame, dict(self.declared), prior.people)
        declared = declared_kinds(dict(self.declared), [column.name for column in columns])
        doubtful = [j for j, column in enumerate(columns) if column.kind == "text" and j not in declared]
        if self.choosy and sum(column.used for column in columns) > len(doubtful):
            for j in doubtful:
                columns[j] = _unless_useless(columns[j], frame.iloc[:, j], prior.labels)
        if not any(column.used for column in columns):
            if len(frame) >= _ROWS_TO_JUDGE_COLUMNS or self.declared:
                raise InputError("No column is left to learn from. Declare the columns' types (--type NAME=KIND).")
            columns = number_columns(frame)
        if not any(column.kind == "text" for column in columns):
            if self.encoder is not None:
                raise InputError(
                    f"backbone={self.encoder!r} embeds a table's text columns, and this one seems to have none. "
                    "Declare one (--type NAME=text), or use backbone='trees'."
                )
            return ReadCells(tuple(columns))
        text = Ngrams.fit(texts_of(frame, columns), prior.people) if self.encoder is None else Sentences(self.encoder)
        return ReadCells(tuple(columns), text)


def _unless_useless(column: Column, cells: pd.Series, labels: np.ndarray) -> Column:
    if tells_labels(read_texts(cells[:_MOST_JUDGED_TEXTS]), labels[:_MOST_JUDGED_TEXTS]):
        return column
    note = "its text shows no link to the labels in the prior rows"
    notices.warn(f"Left out column {show(column.name)}: {note}. To use a column, declare its kind (--type NAME=KIND).")
    return Column(column.name, "ignored", note=note)
