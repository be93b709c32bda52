"""What the rows at the top of a grid look like, beside those below them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pbgnet.errors import InputError
from pbgnet.sample.cells import BLANK, show, split_unit, tidy, to_days, to_duration, to_number
from pbgnet.sample.names import locate

BODY_ROWS = 100  # rows that a possible header is compared with
_JUDGED_COLUMNS = 200

Row = list[str]
"""Tidy cells."""


class Evidence(NamedTuple):
    """In how many columns a row differs from the rows below it, or is like them."""

    word_above_values: int
    value_above_values: int
    new_word: int
    repeated_word: int


def is_value(text: str) -> bool:
    return (
        to_number(text) is not None
        or to_number(split_unit(text)[0].replace(".", "").replace(",", ".")) is not None
        or to_duration(text) is not None
        or any(to_days(text, order) is not None for order in ("dmy", "mdy"))
    )


def count_filled(row: Row) -> int:
    return sum(map(bool, row))


def compare_row(rows: list[Row], at: int) -> Evidence:
    counts = [0, 0, 0, 0]
    body = [row for row in rows[at + 1 : at + 1 + BODY_ROWS] if row != rows[at] or len(row) == 1]
    for j, cell in enumerate(rows[at][:_JUDGED_COLUMNS]):
        below = [row[j] for row in body if row[j] not in BLANK]
        if cell in BLANK or not below:
            continue
        if cell in below and not is_value(cell):
            counts[3] += 1
        elif sum(map(is_value, below[:20])) > len(below[:20]) / 2:
            counts[is_value(cell)] += 1
        elif len(set(below)) <= len(below) / 2:
            counts[2] += 1
    return Evidence(*counts)


def is_numbered(row: Row) -> bool:
    """Whether the row's numbers count up by one from 0, 1 or a year, as names of columns do."""
    numbers = [cell for cell in row if is_value(cell)]
    first = int(numbers[0]) if numbers and re.fullmatch(r"[01]|(19|20)[0-9][0-9]", numbers[0]) else None
    return first is not None and len(numbers) > 2 and numbers == [str(first + i) for i in range(len(numbers))]


def names_columns(row: Row, known: Sequence[str]) -> bool:
    found = [name for name, j in zip(known, locate(known, row), strict=True) if j is not None]
    return len(found) >= len(known) / 2 and any(not is_value(tidy(name)) for name in found)


def is_comment(row: Row) -> bool:
    return row[0].startswith("#") and count_filled(row) < len(row)


def is_title(row: Row) -> bool:
    return is_comment(row) or (count_filled(row) == 1 < len(row) and bool(row[0]) and not is_value(row[0]))


def is_units(rows: list[Row], at: int) -> bool:
    """Whether the row has words above numbers, and nothing above any other column."""
    if at + 1 >= len(rows):
        return False
    words = sum(cell not in BLANK for cell in rows[at][:_JUDGED_COLUMNS])
    return 0 < words == compare_row(rows, at).word_above_values


def header_in_doubt(path: Path, row: Row) -> InputError:
    return InputError(
        f"The first row of {path}, {show(', '.join(row), 70)}, may be a header or data. "
        "Say which with --header or --no-header."
    )
