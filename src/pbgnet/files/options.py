"""What a reader is told of a file, by the user and by a fitted model, and the grid of text that it gives back."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.files.limits import MAX_COLUMNS, MAX_SPARSE_FEATURES
from pbgnet.tables.columns import Column
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.schema import Schema

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of what is otherwise detected. Each field is the command's flag of the same name."""

    header: bool | None = None
    separator: str | None = None
    decimal: Any = None
    encoding: str | None = None
    sheet: str | int | None = None
    first_index: int | None = None
    quote: str | None = None
    exact_labels: bool | None = None  # False is --merge-labels
    features: int | None = None
    image_shape: tuple[int, ...] | None = None
    regression: bool = False

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(
                    f"--separator {self.separator!r} cannot part fields. Give one ASCII character, "
                    "or the word tab or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} is no decimal mark. Give '.' or ','.")
        if self.first_index not in (None, 0, 1):
            raise InputError(f"--first-index {self.first_index!r} is no first index. Give 0 or 1.")
        if self.quote not in (None, '"', "'", "none") or (self.quote is not None and self.quote == self.separator):
            raise InputError(f"--quote {self.quote!r} is no quotation mark. Give \"'\", '\"' or none.")
        if self.features is not None and not 1 <= self.features <= MAX_SPARSE_FEATURES:
            raise InputError(f"--features is {self.features}, but must be from 1 to {MAX_SPARSE_FEATURES:,}.")


UNNAMED = re.compile(r"column ([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Expected:
    """`labelled` is false at prediction, where every row counts and none needs a label.

    The columns `also` are neither features nor labels, but were asked for. `time` is how the model read its
    column of times, if it has one.
    """

    schema: Schema
    labelled: bool
    also: tuple[str, ...] = ()
    time: Column | None = None

    @property
    def dialect(self) -> Dialect:
        return self.schema.dialect or Dialect()

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, which for an array are "column 1" and so on."""
        count = self.schema.width if len(self.schema.row_shape) == 1 and self.schema.width <= MAX_COLUMNS else 0
        headings = self.schema.headings
        return list(headings) if len(headings) == count else [f"column {j + 1}" for j in range(count)]

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.schema.columns or ()}

    @cached_property
    def categories(self) -> set[str]:
        return {key for column in self.columns.values() for key in column.categories}

    @cached_property
    def unnamed(self) -> bool:
        """Whether the model had no names for its columns, so that a file's names cannot contradict it."""
        return self.schema.names is None or all(map(UNNAMED.fullmatch, self.names))

    @cached_property
    def header(self) -> bool | None:
        """Whether the training data had a header. A model that was fitted on an array has no opinion."""
        if self.dialect.header is not None:
            return self.dialect.header
        return None if self.schema.names is None else not self.unnamed

    @cached_property
    def given_names(self) -> list[str]:
        """Those that the training data's header held. A blank cell's column is named by its position."""
        return [name for name in self.names if not UNNAMED.fullmatch(name)]

    @property
    def rewrote_numbers(self) -> bool:
        """Whether training read text, in which it gave every cell that looked like a number a decimal point."""
        return bool(self.dialect.encoding or self.dialect.sheet) or self.dialect.labels_read_as_numbers


@dataclass(frozen=True)
class Grid:
    """`dialect` holds what the reader resolved. The first `short_lines` rows had too few fields to be data."""

    columns: list[pa.ChunkedArray]
    dialect: Dialect
    short_lines: int = 0


def to_columns(rows: list[list[str]]) -> list[pa.ChunkedArray]:
    columns = list(zip_longest(*rows, fillvalue="")) or [("",)]
    return [pa.chunked_array([column], pa.string()) for column in columns]
