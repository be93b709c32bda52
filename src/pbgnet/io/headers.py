"""Where a table starts, and whether its first row is a header."""

import re
from collections.abc import Sequence
from pathlib import Path

from pbgnet.io.clues import (
    Row,
    compare_row,
    count_filled,
    header_in_doubt,
    is_comment,
    is_numbered,
    is_value,
    names_columns,
)
from pbgnet.io.expected import Expected
from pbgnet.sample.cells import BLANK, tidy, to_key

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
