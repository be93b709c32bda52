"""What a fitted model expects of a file."""

import re
from dataclasses import dataclass
from functools import cached_property

from pbgnet.io.limits import MAX_COLUMNS
from pbgnet.sample.columns import Column
from pbgnet.sample.dialect import Dialect
from pbgnet.sample.schema import Schema

UNNAMED = re.compile(r"column ([1-9][0-9]{0,8})")


@dataclass(frozen=True)
class Expected:
    """`labelled` is false at prediction, where every row counts and none needs a label.

    The columns `also` are neither features nor labels, but were asked for.
    """

    schema: Schema
    labelled: bool
    also: tuple[str, ...] = ()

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
    def of_format_1(self) -> bool:
        """Whether the command fitted the model on a table, and kept nothing of its dialect."""
        return self.dialect.target is not None and self.dialect.header is None

    @property
    def rewrote_numbers(self) -> bool:
        """Whether training read text, in which it gave every cell that looked like a number a decimal point."""
        return bool(self.dialect.encoding or self.dialect.sheet) or self.of_format_1
