"""Samples that are not plain: rows without a label, sampling weights, and a judge."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.claims.design import Design, Judge
from pbgnet.claims.rule import Grading
from pbgnet.errors import InputError
from pbgnet.guards.sampling import largest_weight, require_fitting_weights, require_random_pick
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.grades import read_grades, read_weights
from pbgnet.tables.keys import derive_key, words
from pbgnet.tables.labels import has_label
from pbgnet.tables.units import read_units, unit_cells

_MOST_TESTED_SCORES = 5


def check_labelling(
    table: pd.DataFrame, labelled: np.ndarray, outputs: list[str], groups: Any, weights: Any, max_weight: Any
) -> Any:
    """Stop unless the `labelled` rows, with any `weights`, may stand for them all. `outputs` are the model's columns.

    It returns the `max_weight`, which an unlabelled row's weight settles if that is the largest.
    """
    if labelled.all():
        return max_weight
    columns, units = {name: table[name] for name in outputs[:_MOST_TESTED_SCORES]}, read_units(table, groups).codes
    if weights is None:
        remedy = (
            "Add a column with one over each row's chance to be labelled, such as 50 for 2%, and name it with --weight "
            "(weights=). Or label a random sample."
        )
        require_random_pick(labelled, columns, units, "a label", remedy)
        return max_weight
    cells = unit_cells(weights, table, "weights")[0]
    known, numbers = labelled | has_label(cells, words=True), np.zeros(len(labelled))
    numbers[known] = read_weights(cells[known].rename(cells.name or "weights"))
    require_fitting_weights(numbers * labelled, numbers.max(), columns, units)
    if numbers.max() > numbers[labelled].max(initial=0) and (max_weight is None or isinstance(max_weight, Real)):
        return largest_weight(numbers[known], None if max_weight is None else float(max_weight))
    return max_weight


def warn_of_unlabelled(count: int) -> None:
    if count:
        notices.warn(f"{count:,} row(s) have no label, and are left out. Later messages count only the labelled rows.")


def with_weights(design: Design, weights: np.ndarray, largest: float) -> Design:
    if design.unit == "run":
        raise InputError("No theorem covers weights together with times. Leave one of them out.")
    if design.groups is not None and pd.Series(weights).groupby(design.groups).nunique().max() > 1:
        raise InputError("A group is sampled whole, so all its rows need the same weight. Give them the group's.")
    return replace(design, weights=weights / largest)


def with_judge(
    design: Design, table: pd.DataFrame, columns: PredictionColumns, grading: Grading, subgroups: list[str]
) -> Design:
    """Stop unless the rows with a true grade may be a random sample of them all."""
    if design.unit == "run" or design.needs_bets or columns.versus:
        raise InputError(
            "No theorem covers a judge together with times, weights, repeated looks or a comparison. Leave the judge "
            "out, and give the truly graded rows alone."
        )
    graded = ~np.isnan(read_grades(table[columns.grade], grading, may_be_missing=True))
    if not graded.any():
        raise InputError("No row has a true grade, and a judge's grades alone prove nothing. Grade a random few.")
    if design.groups is not None and pd.Series(graded).groupby(design.groups).nunique().max() > 1:
        raise InputError("With groups, give a true grade to every row of some random groups, and to no other row.")
    losses = read_grades(table[columns.judge], grading)
    remedy = "Pick the rows to grade at random, without looking at the judge's grades."
    tested = {str(name): table[name] for name in (columns.judge, *subgroups)}
    require_random_pick(graded, tested, design.groups, "a true grade", remedy)
    units = np.arange(len(table)) if design.groups is None else design.groups
    # So few bits stay exact in a group's mean. The seed is part of the file's format.
    return replace(design, judge=Judge(losses, (words(derive_key(0, "judge"), units) >> np.uint64(32)).astype(float)))
