"""Columns of grades and of sampling weights."""

import numpy as np
import pandas as pd

from pbgnet.claims.rule import Grading
from pbgnet.errors import InputError
from pbgnet.tables.cells import as_text, distinct, read_cells, show, tidy
from pbgnet.tables.columns import Column, read_values
from pbgnet.tables.labels import has_label, read_numbers

# C, I, P and N are Inspect's: correct, incorrect, partial and no answer.
_WORDS = {
    **dict.fromkeys(("pass", "passed", "yes", "correct", "right", "c"), 1.0),
    **dict.fromkeys(("fail", "failed", "no", "incorrect", "wrong", "i", "n"), 0.0),
    **dict.fromkeys(("partial", "p"), 0.5),
}


def read_grades(cells: pd.Series, grading: Grading, *, may_be_missing: bool = False) -> np.ndarray:
    """Each row's loss, between 0 and 1, or NaN. Where grades run from 0 to 1, words such as pass and fail count."""
    name, filled = show(cells.name), has_label(cells, words=True)
    grades = read_values(read_cells(cells), Column(str(cells.name), "number"))[0]
    if np.isnan(grades[filled]).any() and grading.as_percent:
        codes, texts = distinct(as_text(cells))
        words = {word: value for word, value in _WORDS.items() if word in ("yes", "no") or not grading.lower_is_better}
        grades = np.where(np.isnan(grades), np.array([words.get(tidy(text), np.nan) for text in texts])[codes], grades)
    if len(unread := np.flatnonzero(np.isnan(grades) & filled)):
        raise InputError(
            f"In {name}, row {unread[0] + 1:,} reads {show(cells.iloc[unread[0]])}, which is no grade. Give numbers; "
            "or pass and fail, with the range 0 to 1 and higher as the better."
        )
    if not may_be_missing and not filled.all():
        raise InputError(
            f"In {name}, row {filled.argmin() + 1:,} has no grade ({np.sum(~filled):,} such row(s) in all). To leave "
            "them out could hide the failures, so give a row that failed to run the worst grade. If only a random few "
            "have a true grade, name the column of cheap grades with --judge (judge=)."
        )
    if len(outside := np.flatnonzero((grades < grading.low) | (grades > grading.high))):
        raise InputError(
            f"In {name}, row {outside[0] + 1:,} has the grade {grades[outside[0]]:g}, which is outside the range "
            f"{grading.low:g} to {grading.high:g}. Give the least and the largest grade that are possible, as in "
            "--range 1,5 (range=(1, 5)), or cap the grades. Do not take the range from these rows."
        )
    return grading.loss(grades)


def read_weights(cells: pd.Series) -> np.ndarray:
    weights = read_numbers(cells, Column(str(cells.name), "number"))
    if (weights < 0).any():
        row = int(np.argmax(weights < 0))
        raise InputError(
            f"In {show(cells.name)}, row {row + 1:,} has the weight {weights[row]:g}, which is negative. A weight is "
            f"one over the row's chance to be labelled: 50 for a chance of 2%."
        )
    if not weights.any():
        raise InputError(f"Every weight in {show(cells.name)} is zero. Give one over each row's chance to be labelled.")
    return weights
