"""Recipes for what lies below the encoder. Each is fitted on the prior rows alone, and equal ones are fitted once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.base import clone
from torch import nn

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.learners.encoders import affine_encoder, coarse
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.images import EdgeHistograms
from pbgnet.predictors.outside import own_backbone, pretrained_backbone
from pbgnet.predictors.readers import Ngrams, Outside, Reader, Transformer
from pbgnet.predictors.sentences import SentenceEncoder
from pbgnet.tables.cells import read_texts, show
from pbgnet.tables.columns import Column, number_columns
from pbgnet.tables.inference import declared_kinds, infer_columns
from pbgnet.tables.rows import image_shape
from pbgnet.tables.sample import PriorSample
from pbgnet.tables.texts import rarity, tells_labels, texts_of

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
_ROWS_FOR_RANGE = 1000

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
            return Reader(tuple(columns))
        if self.encoder is not None:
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


@dataclass(frozen=True)
class GivenBackbone:
    """The recipe for a backbone that is not trained here: "hog", a pretrained model's name, or a module.

    With `alone`, no preprocessing follows that could find its features' principal components.
    """

    backbone: Any
    alone: bool

    def fit(self, prior: PriorSample) -> tuple[EdgeHistograms | Outside, None]:
        if isinstance(self.backbone, nn.Module):
            rows = prior.take(slice(_ROWS_FOR_RANGE)).astype(np.float64)
            # The file keeps the least and the largest cell, for its probe.
            return own_backbone(self.backbone, coarse(rows.ravel(), None).reshape(rows.shape)), None
        if self.backbone == "hog":
            return EdgeHistograms(image_shape(prior.take(slice(0)).shape[1:]), waves=self.alone), None
        return pretrained_backbone(str(self.backbone), prior.take()), None
