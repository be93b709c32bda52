"""How a model's training file was read. Later files are read from the same start."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from pbgnet.records import NOT_IN_JSON, PositiveCount, Record, Text, must_be

Mark = Literal[".", ","]
Separator = Annotated[Text, Field(pattern=r"^[\x01-\x09\x0b\x0c\x0e-!#-\x7f]$"), must_be("one ASCII character")]


def mark_of(text: str) -> str:
    """A short digest, by which a later file's text is recognised without the model holding it."""
    return f"{zlib.crc32(text.encode()):08x}"[:6]


@dataclass(frozen=True)
class Marks(Record):
    """How a file writes its numbers.

    Attributes:
        decimal: The mark that it was read with.
        told: Whether the user named that mark.
        shown: The mark of most cells that leave no doubt, which only a user's word overrules.
        thousands: Whether it has cells in which the other mark parts thousands, such as 1,234.
    """

    decimal: Mark
    told: StrictBool = False
    shown: Mark | None = None
    thousands: StrictBool = False


@dataclass(frozen=True)
class Dialect(Record):
    """All that the command resolved about the training file, or was told. None is what the file did not settle.

    Attributes:
        target_position: In a table, counting from 1.
        first_index: Of a LIBSVM file.
        titles: The `mark_of` each row that was skipped above a table without a header.
        subheaders: The `mark_of` each column's name with its cell, in further rows of the header.
        units: Pairs of a column's name and its cell in a row of units.
        percent_columns: Those in which a workbook showed fractions as percentages.
        label_spellings: Pairs of a class and the way that the file wrote it, where those differ, as 1 and +1 do.
        value_labels: Pairs of a column that had value labels, as in SPSS, and whether they were read in place of its
            codes. It is None for text and workbooks.

    `storage/old/` sets the last three, for a model of an earlier release:
        labels_read_as_numbers: Whether the labels got a decimal point, as other cells do.
        skipped_rows_unknown: Whether nothing says which rows above the data were skipped.
        read_every_value_label: Whether a typed file's value labels were all read in place of its codes.
    """

    target: Text | None = None
    target_position: PositiveCount | None = None
    first_index: Annotated[StrictInt, Field(ge=0, le=1)] | None = None
    encoding: Annotated[Text, Field(pattern=r"^[\w .:-]{1,40}$"), must_be("an encoding's name")] | None = None
    separator: Separator | None = None
    quote: Literal['"', "'", "none"] | None = None
    sheet: Text | None = None
    header: StrictBool | None = None
    marks: Marks | None = None
    titles: tuple[Text, ...] = ()
    subheaders: tuple[Text, ...] = ()
    units: tuple[tuple[Text, Text], ...] = ()
    percent_columns: tuple[Text, ...] = ()
    label_spellings: tuple[tuple[Text, Text], ...] = ()
    value_labels: tuple[tuple[Text, StrictBool], ...] | None = None
    labels_read_as_numbers: Annotated[bool, NOT_IN_JSON] = False
    skipped_rows_unknown: Annotated[bool, NOT_IN_JSON] = False
    read_every_value_label: Annotated[bool, NOT_IN_JSON] = False
