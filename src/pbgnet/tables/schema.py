"""How a model reads its input, and the one place where a table or an array is lined up with it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool, StrictFloat, StrictInt

from pbgnet.claims.rule import Grading
from pbgnet.claims.wording import DAYS
from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES, MAX_WEIGHTS
from pbgnet.records import Count, PositiveCount, Record, Text, must_be, require
from pbgnet.tables.columns import Column, match_columns, number_columns, parse_columns
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.drift import Summary
from pbgnet.tables.fingerprint import fingerprint
from pbgnet.tables.inference import infer_column
from pbgnet.tables.labels import as_series, find_classes, label_indices, read_numbers, read_open_answers
from pbgnet.tables.names import locate
from pbgnet.tables.plain import plain_cells
from pbgnet.tables.rows import as_rows, dense

_MAX_DIMENSIONS = 31  # with the rows' own, NumPy's limit in many functions
_CLASS_DTYPES = r"^(str|object|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[([YMWDhms]|[munpfa]s)\])$"

ClassValue = Annotated[StrictBool | StrictInt | StrictFloat | Text, must_be("a number or Unicode text")]
RowShape = Annotated[tuple[PositiveCount, ...], Field(min_length=1, max_length=_MAX_DIMENSIONS)]
Names = Annotated[tuple[Text, ...], Field(min_length=1)]
Columns = Annotated[tuple[Column, ...], Field(min_length=1)]


@dataclass(frozen=True)
class Classes(Record):
    """The sorted labels, as they are spelled. Dates and durations are held as whole numbers. A regression has none."""

    values: Annotated[tuple[ClassValue, ...], Field(max_length=MAX_CLASSES)]
    dtype: Annotated[Text, Field(pattern=_CLASS_DTYPES), must_be("a plain NumPy type")]

    @classmethod
    def of(cls, labels: np.ndarray) -> "Classes":
        classes = cls(_plain_values(labels), "str" if labels.dtype.kind in "UT" else labels.dtype.name)
        vars(classes)["labels"] = labels  # in memory, labels may be of types that no file can hold
        return classes

    @cached_property
    def labels(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.array(self.values, self.dtype)

    def __len__(self) -> int:
        return len(self.values)

    def check(self) -> None:
        require(len(set(self.values)) == len(self), "it lists a class twice")
        try:
            kept = _plain_values(self.labels)
        except (ValueError, TypeError, OverflowError):
            kept = None
        require(kept == self.values, f"its classes are not all of type {self.dtype}")


def _plain_values(labels: np.ndarray) -> tuple[Any, ...]:
    values = labels.astype(np.int64).tolist() if labels.dtype.kind in "mM" else labels.tolist()
    return tuple(value.item() if isinstance(value, np.generic) else value for value in values)


@dataclass(frozen=True)
class Schema(Record):
    """The layout of the rows that a model was fitted on.

    Attributes:
        names: The columns' names, if they all were text.
        columns: How each column of a table is read, or None if the rows are numbers already. A transferred model
            keeps its source's columns, which may be fewer than `names` or in another order.
        dropped: The positions of the columns that the user left out, which the fingerprint does not cover.
        dialect: None, unless the command fitted the model.
        plain: Whether a table's cells first go through `plain_cells`, and durations count as numbers in its
            fingerprint. It is false for arrays, for a user's transformer and for models of format 1.
        summary: Of the cells in training, where they are a table's or a dense matrix's.
        number: How the truth is read, where it is a number and not a class.
        open_answers: Whether the truth is any text, which an answer must match. No list of the answers is kept.
        grading: Set where there is no truth, and a column holds each row's grade. Every label is then zero.
    """

    row_shape: RowShape
    classes: Classes
    names: Names | None = None
    columns: Columns | None = None
    dialect: Dialect | None = None
    dropped: tuple[Count, ...] = ()
    plain: StrictBool = False
    summary: Summary | None = None
    number: Column | None = None
    open_answers: StrictBool = False
    grading: Grading | None = None

    @classmethod
    def of(cls, X: Any, labels: np.ndarray, number: Column | None = None) -> "Schema":
        """What may be taken from all the rows: their shape, the columns' names and the set of labels."""
        named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
        return cls(tuple(map(int, X.shape[1:])), Classes.of(labels), tuple(X.columns) if named else None, number=number)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def used_cells(self) -> int:
        return self.width if self.columns is None else sum(column.used for column in self.columns)

    @property
    def text_columns(self) -> int:
        return sum(column.kind == "text" for column in self.columns or ())

    @property
    def headings(self) -> tuple[str, ...]:
        """The columns' names as text, also where they were numbers. An array has none."""
        return self.names or tuple(column.name for column in self.columns or ())

    @property
    def written_labels(self) -> np.ndarray:
        """The classes as the training file wrote them."""
        spellings = dict(self.dialect.label_spellings if self.dialect else ())
        labels = self.classes.labels
        return np.array([spellings.get(str(label), label) for label in labels], object) if spellings else labels

    @property
    def target_unit(self) -> str:
        """Of the numbers that it predicts, or "" if the labels name none."""
        return unit_of(self.number) if self.number else ""

    def read_labels(self, y: Any) -> np.ndarray:
        """Each row's index among the classes, its number, or the digest of its open answer."""
        if self.grading:
            return np.zeros(len(y), np.int64)
        if self.open_answers:
            return read_open_answers(y)
        return read_numbers(y, self.number) if self.number else label_indices(y, self.classes.labels)

    def named(self, predicted: np.ndarray) -> np.ndarray:
        """The inverse of `read_labels`."""
        return predicted if self.number else self.classes.labels[predicted]

    def align(self, X: Any, *, training: bool = False) -> Any:
        """X laid out as the fitted rows were: by name if both have names, and otherwise by position.

        Columns that the model does not read may be absent. If X is said to be the `training` rows, only the
        `dropped` ones may: the fingerprint covers the others, and will also tell whether they were lined up rightly.
        """
        X = self._lined_up(as_rows(X), training)
        if not (self.plain and isinstance(X, pd.DataFrame)):
            return X
        marks = self.dialect.marks if self.dialect else None
        return plain_cells(X, decimal_comma=marks is not None and marks.decimal == ",")

    def _lined_up(self, X: Any, training: bool) -> Any:
        if (self.names and has_names(X)) or self._is_named_in(X):
            return match_columns(X, self.headings, self._dropped_names if training else self._unread_names)
        if math.prod(X.shape[1:]) != self.width:
            raise InputError(
                f"X has {math.prod(X.shape[1:])} features, but pbgnet is expecting {self.width} features as input: "
                f"the model was fitted on rows of shape {self.row_shape}. Pass the columns that it was fitted on."
            )
        if headings := self.headings:
            if len(headings) != self.width:
                raise InputError(f"The model reads {len(headings)} columns, and its rows have {self.width}. Fit again.")
            if not isinstance(X, pd.DataFrame):
                X = pd.DataFrame(dense(X).reshape(X.shape[0], self.width), copy=False)
            return X.set_axis(list(headings), axis=1)
        return X if X.shape[1:] == self.row_shape else self._reshaped(X, training)

    def _is_named_in(self, X: Any) -> bool:
        """Whether the names of X that are not text, such as 0, 1 and 2, complete the fitted set and add none."""
        if not isinstance(X, pd.DataFrame) or len(set(self.headings)) != self.width:
            return False
        present, fitted = X.columns.tolist(), set(self.headings)
        spare = [name for name in present if str(name) not in fitted]
        return fitted <= set(map(str, present)) and all(isinstance(name, str) for name in spare)

    def fingerprint(self, X: Any, labels: np.ndarray) -> str:
        """Of training rows that are lined up."""
        if isinstance(X, pd.DataFrame) and len(self.row_shape) > 1:  # images, for a source that read a table
            X = X.to_numpy().reshape(-1, *self.row_shape)
        if self.dropped:
            X = pd.DataFrame(X).iloc[:, np.delete(np.arange(self.width), self.dropped)]
        if self.number:  # as coarsely as a cell, so that a CSV of the numbers gives the same digest
            with np.errstate(over="ignore"):
                labels = (labels.astype(np.float32) + np.float32(0)).view(np.int32)
        return fingerprint(X, labels, plain=self.plain)

    @property
    def _dropped_names(self) -> set[str]:
        return {self.names[j] for j in self.dropped} if self.names else set()

    @cached_property
    def _unread_names(self) -> set[str]:
        if self.names is None or self.columns is None:
            return set()
        found = locate([column.name for column in self.columns], self.names)
        read = {self.names[j] for j, column in zip(found, self.columns, strict=True) if j is not None and column.used}
        return set(self.names) - read

    def _reshaped(self, X: Any, training: bool) -> np.ndarray:
        X = parse_columns(X, number_columns(X)) if isinstance(X, pd.DataFrame) else dense(X)
        found, fitted = X.shape[1:], self.row_shape
        if training and X.ndim == 4:
            # The .npz reader moves channels to the front, and `fit` in Python does not.
            moved = (np.moveaxis(X, 1, 3), np.moveaxis(X, 3, 1))
            X = next((images for images in moved if images.shape[1:] == fitted), X)
        transposed = min(len(found), len(fitted)) > 1 and [k for k in found if k > 1] != [k for k in fitted if k > 1]
        if transposed and not training:
            raise InputError(f"Each row of X has shape {found}, but the model was fitted on {fitted}. Transpose X.")
        return X.reshape(-1, *fitted)

    def check(self) -> None:
        require(self.width <= MAX_WEIGHTS, f"its rows have over {MAX_WEIGHTS:,} cells")
        require(self.names is None or self.row_shape == (len(self.names),), "its feature names do not fit its rows")
        kinds = bool(self.number) + bool(self.classes) + self.open_answers + bool(self.grading)
        require(kinds == 1, "it must have either classes or a number to predict, or open answers or grades")
        columns = self.columns or ()
        unread = all(j < len(columns) == self.width and not columns[j].used for j in self.dropped)
        same_order = not self.dropped or self.names in (None, tuple(column.name for column in columns))
        require(unread and same_order, "its fingerprint leaves out a column that it reads")
        require(
            self.summary is None or len(self.summary.low) == self.used_cells, "its summary does not fit its columns"
        )
        if self.dialect is not None and self.dialect.label_spellings:
            meant = label_indices(self.written_labels, self.classes.labels)
            require(meant.tolist() == list(range(len(self.classes))), "it spells a class as another")


class Truths(NamedTuple):
    """Each row's index among the `classes`; or with no classes, its number and how that was read.

    With a `grading` the labels are zero. With none of those, they are the digests of open answers.
    """

    labels: np.ndarray
    classes: np.ndarray
    number: Column | None = None
    grading: Grading | None = None

    @property
    def open_answers(self) -> bool:
        return self.number is None and self.grading is None and len(self.classes) == 0

    @classmethod
    def of_open_answers(cls, y: Any) -> "Truths":
        return cls(read_open_answers(y), np.empty(0))

    @classmethod
    def of_grades(cls, rows: int, ends: Any, lower_is_better: bool) -> "Truths":
        if rows == 0:
            raise InputError("There are no rows to certify. Give some graded rows.")
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if not -1e100 < low < high < 1e100:
            raise InputError(
                f"The range is {ends!r}, but must be the least and the largest grade that are possible, as in "
                "--range 1,5 (range=(1, 5)). Cap a score that has no limit."
            )
        return cls(np.zeros(rows, np.int64), np.empty(0), grading=Grading(low, high, bool(lower_is_better)))

    @classmethod
    def of_classes(cls, y: np.ndarray, *, declared: bool = False) -> "Truths":
        classes, labels = find_classes(y, declared=declared)
        return cls(labels, classes)

    @classmethod
    def of_numbers(cls, y: Any) -> "Truths":
        """They may be text, such as 12 kg. Like a file's dialect, that unit is taken from all the rows."""
        number = infer_column(str(getattr(y, "name", None) or "y"), as_series(y), "number")
        return cls(read_numbers(y, number), np.empty(0), number)


def unit_of(column: Column) -> str:
    return DAYS if column.durations else column.unit


def has_names(X: Any) -> bool:
    """Whether X is a table that names any column with text."""
    return isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns)
