"""From the user's rows to cells of numbers. Each recipe is fitted on the training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone

from pbgnet import notices
from pbgnet.errors import DependentRowsError, InputError
from pbgnet.fitting.probes import check_row_by_row
from pbgnet.fitting.settings import Settings
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.predictor import Backbone
from pbgnet.predictors.readers import Ngrams, PretrainedBackbone, Reader, Transformer
from pbgnet.tables.cells import read_texts, show
from pbgnet.tables.columns import Column, number_columns
from pbgnet.tables.inference import declared_kinds, infer_columns
from pbgnet.tables.sample import BoundSample, PriorSample, Sample
from pbgnet.tables.texts import rarity, tells_labels, texts_of
from pbgnet.training.encoders import affine_encoder

_MOST_JUDGED_TEXTS = 2000
# In fewer prior rows, every column may look like an id.
_ROWS_TO_JUDGE_COLUMNS = 10
# More buckets gained nothing on 13,000 texts.
_BUCKETS = 1 << 14
# Many text columns get fewer each, so that a network above them stays small.
_MOST_BUCKETS_IN_ALL = 1 << 16
_FEWEST_BUCKETS = 1 << 10
# Frequencies hardly change with more texts.
_MOST_COUNTED_TEXTS = 50_000

ALL_COPIES = (
    "Every row that was set apart for the bound is a copy of another row, so none can test the model. "
    "Remove the copies. If identical rows are real, separate cases, give --independent (independent=True)."
)

SCALERS = {
    scaler.__name__: scaler
    for scaler in (
        preprocessing.StandardScaler,
        preprocessing.MinMaxScaler,
        preprocessing.MaxAbsScaler,
        preprocessing.RobustScaler,
    )
}


def is_affine(transformer: Any) -> bool:
    """Whether it is two vectors, which a model file can hold."""
    return type(transformer) in SCALERS.values() and not getattr(transformer, "clip", False)


@dataclass(frozen=True, eq=False)
class _UsersRecipe:
    """Two are equal only if they hold the very same object, which need not be hashable."""

    transformer: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, _UsersRecipe) and other.transformer is self.transformer

    def __hash__(self) -> int:
        return id(self.transformer)


class FitScaler(_UsersRecipe):
    """The recipe that turns an affine scaler into an encoder."""

    def fit(self, prior: PriorSample) -> Encoder:
        cells = prior.take()
        with np.errstate(invalid="ignore"):  # a column without numbers has had its own warning
            fitted = clone(self.transformer).fit(cells)
        zero, one = np.asarray(fitted.inverse_transform(np.outer([0.0, 1.0], np.ones(cells.shape[1]))))
        return affine_encoder(np.nan_to_num(zero), np.nan_to_num(1 / (one - zero)))


class FitTransformer(_UsersRecipe):
    """The recipe for any other transformer. It gets the rows as the user gave them."""

    def fit(self, prior: PriorSample) -> Transformer:
        rows = prior.take()
        named = isinstance(rows, pd.DataFrame) and all(isinstance(name, str) for name in rows.columns)
        fitted = clone(self.transformer).fit(rows, prior.classes[prior.labels])
        return Transformer(fitted=fitted, fitted_names=tuple(rows.columns) if named else None)


@dataclass(frozen=True)
class ReadNumbers:
    """The recipe that takes every column of a table for a number."""

    def fit(self, prior: PriorSample) -> Reader:
        rows = prior.take(slice(0))
        return Reader(tuple(number_columns(rows)) if isinstance(rows, pd.DataFrame) else None)


@dataclass(frozen=True)
class InferColumns:
    """The recipe that decides each column's kind. `declared` pairs names with the kinds that the user gave.

    Text becomes hashed n-grams, or else the features of the pretrained `encoder`. An ensemble can ignore a useless
    text, and one network cannot, so for that it is `choosy`: it keeps an undeclared text only if it tells the labels.
    """

    declared: tuple[tuple[Any, Any], ...] = ()
    encoder: str | None = None
    choosy: bool = False

    def fit(self, prior: PriorSample) -> Reader:
        frame = prior.take()
        columns = infer_columns(frame, dict(self.declared), prior.people)
        declared = declared_kinds(dict(self.declared), [column.name for column in columns])
        undeclared = [j for j, column in enumerate(columns) if column.kind == "text" and j not in declared]
        if self.choosy and sum(column.used for column in columns) > len(undeclared):
            for j in undeclared:
                columns[j] = _unless_useless(columns[j], frame.iloc[:, j], prior.labels)
        if not any(column.used for column in columns):
            if len(frame) >= _ROWS_TO_JUDGE_COLUMNS or self.declared:
                raise InputError("No column is left to learn from. Declare the columns' types (--type NAME=KIND).")
            columns = number_columns(frame)
        if not any(column.kind == "text" for column in columns):
            if self.encoder is not None:
                raise InputError(
                    f"backbone={self.encoder!r} embeds a table's text columns, and this one seems to have none. "
                    "Declare one (--type NAME=text), or leave the backbone out."
                )
            return Reader(tuple(columns))
        if self.encoder is not None:
            from pbgnet.predictors.sentences import SentenceEncoder  # which loads torch

            return Reader(tuple(columns), SentenceEncoder(self.encoder).record())
        texts = texts_of(frame, columns)
        buckets = max(_FEWEST_BUCKETS, min(_BUCKETS, _MOST_BUCKETS_IN_ALL // len(texts)))
        weights = np.stack([rarity(each[:_MOST_COUNTED_TEXTS], buckets, prior.people) for each in texts])
        return Reader(tuple(columns), Ngrams(buckets, arrays={"weights": weights}))


def _unless_useless(column: Column, cells: pd.Series, labels: np.ndarray) -> Column:
    if tells_labels(read_texts(cells[:_MOST_JUDGED_TEXTS]), labels[:_MOST_JUDGED_TEXTS]):
        return column
    note = "its text shows no link to the labels in the prior rows"
    notices.warn(f"Left out column {show(column.name)}: {note}. To use a column, declare its kind (--type NAME=KIND).")
    return Column(column.name, "ignored", note=note)


def is_scaler(s: Settings, X: Any) -> bool:
    """Whether the user's preprocessor can become part of the encoder."""
    return is_affine(s.preprocessor) and not sparse.issparse(X) and X.ndim == 2


def embeds_text(s: Settings, X: Any) -> bool:
    """Whether the backbone is a sentence encoder, which is part of reading a table."""
    return isinstance(X, pd.DataFrame) and isinstance(s.preprocessor, str) and s.names_pretrained_model


def reader_recipe(s: Settings, X: Any) -> ReadNumbers | FitTransformer | InferColumns:
    table, own = isinstance(X, pd.DataFrame), not isinstance(s.preprocessor, str | None)
    infers, embeds = table and isinstance(s.preprocessor, str), embeds_text(s, X)
    if s.column_types and not infers:
        raise InputError("Column types apply to a table with the built-in preprocessing. Leave them out here.")
    if s.backbone is not None and not embeds and (table or sparse.issparse(X) or own):
        raise InputError(
            "This backbone reads a dense array, such as images, and goes with no other transformer. For a table, "
            "give a sentence encoder's name, or leave the backbone out."
        )
    if own and not is_scaler(s, X):
        return FitTransformer(s.preprocessor)
    if not infers:
        return ReadNumbers()
    declared = tuple((str(name), str(kind)) for name, kind in (s.column_types or {}).items())
    return InferColumns(declared, str(s.backbone) if embeds else None, choosy=not (embeds or s.ignores_useless_text))


@dataclass(frozen=True, eq=False)
class ReadRows:
    """The bound rows of one split, through one `reader` and any `backbone`.

    Attributes:
        bound_read: The bound rows before any backbone.
        bound_cells: The bound rows after it.
        set_aside: How many rows are no bound rows. Fewer may train, where some are copies or lie in the bound's period.
        views: Gives all the rows, in each way that they can be recognised later.
    """

    reader: Reader
    backbone: Backbone | PretrainedBackbone | None
    bound_read: BoundSample
    bound_cells: BoundSample
    set_aside: int
    views: Callable[[], list[Any]]


@dataclass(eq=False)
class Cells:
    """All the `rows`, as the `reader` gives them (`read`) and as any `backbone` then does (`sample`)."""

    rows: Any
    reader: Reader
    backbone: Backbone | PretrainedBackbone | None
    read: Sample
    sample: Sample

    @classmethod
    def of(cls, sample: Sample, recipe: Any, seed: int, set_aside: int, device: str) -> "Cells":
        reader = recipe.fit(sample.split(seed, set_aside)[0])
        if isinstance(reader, Transformer):
            check_row_by_row(reader.read, sample.X, "preprocessor")
        read = replace(sample, X=reader.read(sample.X, device), categories=reader.categories)
        return cls(sample.X, reader, None, read, read)

    def split(self, seed: int, set_aside: int) -> tuple[PriorSample, ReadRows]:
        prior, bound = self.sample.split(seed, set_aside)
        bound_read = bound if self.read is self.sample else self.read.split(seed, set_aside)[1]
        if bound.design.copies is not None and bound.design.copies.all():
            raise DependentRowsError(ALL_COPIES)
        views = partial(self.reader.views, self.rows, self.read.X)
        return prior, ReadRows(self.reader, self.backbone, bound_read, bound, set_aside, views)
