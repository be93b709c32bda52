"""Where a table starts, and whether its first row is a header, from how its rows differ from those below."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pbgnet.errors import InputError
from pbgnet.files.options import Expected
from pbgnet.tables.cells import BLANK, show, split_unit, tidy, to_days, to_duration, to_key, to_number
from pbgnet.tables.names import locate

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


TITLE_ROWS = 30  # how far down the header may be
# So many numbers that are a model's names could still be a row of data.
_NAMES_BY_CHANCE = 12


def find_start(rows: list[Row], target: str | None, known: Sequence[str]) -> int:
    """The row at which the table proper begins, below any titles."""
    top, width = rows[:TITLE_ROWS], len(rows[0])
    start = next((i for i, row in enumerate(top) if count_filled(row) > width / 2 and not is_comment(row)), 0)
    for i, row in enumerate(top):
        named = names_columns(row, known) or (target and names_columns(row, [target]))
        is_first = i == start or (i == start - 1 and count_filled(row) > 1)  # a survey's first row has many blanks
        if named and not is_comment(row) and (is_first or compare_row(rows, i).word_above_values):
            return i
    if (questions := next((i for i in range(start) if _asks_questions(rows, i)), None)) is not None:
        return questions
    # Names of groups may stand above the names of columns.
    if start + 1 < len(rows) and count_filled(rows[start + 1]) > count_filled(rows[start]):
        evidence = compare_row(rows, start + 1)
        if evidence.word_above_values > evidence.value_above_values + evidence.repeated_word:
            return start + 1
    return start


def _asks_questions(rows: list[Row], at: int) -> bool:
    """A survey's header is mostly blank, as a title is. But it reaches the last column, and heads no fuller one."""
    row, own, below = rows[at], compare_row(rows, at), compare_row(rows, at + 1)
    names_more = any(cell and not under for cell, under in zip(row, rows[at + 1], strict=True))
    spans = row[0] and row[-1] and not is_comment(row)
    return bool(spans and own.word_above_values > own.value_above_values and (names_more or below.value_above_values))


def _names_target(rows: list[Row], at: int, target: str | None) -> bool:
    evidence = compare_row(rows, at)
    return bool(target and names_columns(rows[at], [target]) and evidence.word_above_values >= evidence.repeated_word)


def is_header(path: Path, rows: list[Row], at: int, target: str | None) -> bool:
    """From the file alone."""
    row, evidence = rows[at], compare_row(rows, at)
    alike, has_values = evidence.value_above_values + evidence.repeated_word, any(map(is_value, row))
    if evidence.word_above_values > alike or _names_target(rows, at, target):
        return True
    numbered = is_numbered(row) and not evidence.repeated_word
    if (evidence.new_word > alike and not has_values) or (
        numbered and (evidence.new_word or evidence.word_above_values)
    ):
        return True
    if (evidence.word_above_values or numbered) and alike:
        raise header_in_doubt(path, row)
    return not (alike or has_values)


def is_header_for(expected: Expected, path: Path, rows: list[Row], at: int, target: str | None) -> bool:
    """A row of the model's names is a header, and one of its kinds of cells is data. Any other is as in training."""
    row, had = rows[at], expected.header
    if names_columns(row, expected.given_names) or _names_target(rows, at, target):
        return True
    # pandas names the columns of an array 0, 1, 2…, and leaves its index without a name.
    cells = row[1:] if len(row) > max(1, len(expected.names)) and not row[0] else row
    numbers = [tidy(name) for name in expected.given_names] or [str(j) for j in range(len(expected.names))]
    if (
        had is not False
        and numbers
        and (set(numbers) <= set(row) if expected.given_names else cells[: len(numbers)] == numbers)
    ):
        if (
            had
            or cells is not row
            or len(numbers) > _NAMES_BY_CHANCE
            or any("." in "".join(each) for each in rows[at + 1 :])
        ):
            return True
        raise header_in_doubt(path, row)
    evidence, filled = compare_row(rows, at), [cell for cell in cells if cell not in BLANK]
    words, whole = evidence.word_above_values, len(filled) == len(cells)
    if not filled or evidence.repeated_word or any(is_value(c) or to_key(c) in expected.categories for c in filled):
        if words and whole and had is not False:
            raise header_in_doubt(path, row)
        return False
    if not whole or not all(re.match(r"[^\W\d]", cell) for cell in cells):
        return bool(had) and whole
    if had is False and words == 1:
        raise header_in_doubt(path, row)
    return bool(had or words or (had is None and evidence.new_word == len(cells)))


def is_subheader(rows: list[Row], at: int, is_new_label: bool) -> bool:
    """Whether a row under the header goes on with it, as a survey's questions and answers do."""
    evidence = compare_row(rows, at)
    unlike_data = evidence.word_above_values or evidence.new_word > 1 or rows[at][0].startswith('{"importid"')
    return bool(is_new_label and unlike_data and not evidence.value_above_values)
