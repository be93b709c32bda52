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
        if named and not is_comment(row) and (i == start or compare_row(rows, i).word_above_values):
            return i
    # Names of groups may stand above the names of columns.
    if start + 1 < len(rows) and count_filled(rows[start + 1]) > count_filled(rows[start]):
        evidence = compare_row(rows, start + 1)
        if evidence.word_above_values > evidence.value_above_values + evidence.repeated_word:
            return start + 1
    return start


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


def _holds_numbered_header(expected: Expected, row: Row) -> bool:
    """Whether it has the model's names where those are numbers, or else counts from 0 as pandas does."""
    wanted = [tidy(name) for name in expected.header_cells]
    if expected.header_cells[0] in expected.names:
        return set(wanted) <= set(row)
    return wanted in (row[: len(wanted)], row[1 : 1 + len(wanted)])


def is_header_for(expected: Expected, path: Path, rows: list[Row], at: int, target: str | None) -> bool:
    """What the row shows beyond doubt, or else what the model's training file had."""
    row, evidence, had = rows[at], compare_row(rows, at), expected.header
    if names_columns(row, expected.names) or _names_target(rows, at, target):
        return True
    if expected.names and _holds_numbered_header(expected, row):
        below = rows[at + 1] if at + 1 < len(rows) else row
        count, fractions = len(expected.header_cells), any(re.search(r"\.\d", cell) for cell in below)
        unlike_data = count > _NAMES_BY_CHANCE or (had is None and count > 2 and fractions)
        if had or unlike_data or (len(row) > max(2, count) and not row[0] and below[0] and had is None):
            return True
        if had is None:
            raise header_in_doubt(path, row)
    cells = row[1:] if len(row) > max(1, len(expected.names)) and not row[0] else row  # pandas' index has no name
    filled = [cell for cell in cells if cell not in BLANK]
    if not filled or evidence.repeated_word or any(is_value(c) or to_key(c) in expected.categories for c in filled):
        if evidence.word_above_values and had is not False and len(filled) == len(cells):
            raise header_in_doubt(path, row)
        return False
    if not all(re.match(r"[^\W\d]", cell) for cell in cells) or len(filled) < len(cells):
        return bool(had) and len(filled) == len(cells)
    if had is False and evidence.word_above_values == 1:
        raise header_in_doubt(path, row)
    return bool(had or evidence.word_above_values or (had is None and evidence.new_word == len(cells)))
