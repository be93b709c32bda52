"""From what a user asks of a table of outputs to its `Answers`: the scores' scale, the guards and the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool

from pbgnet import notices
from pbgnet.claims.basis import Basis
from pbgnet.claims.metrics import MISORDERED
from pbgnet.errors import InputError
from pbgnet.guards import guard_columns
from pbgnet.guards.sampling import largest_weight
from pbgnet.limits import MAX_COMPARISONS
from pbgnet.model.goals import AboveZero, Amount, Goals, Request
from pbgnet.model.model import Model
from pbgnet.predictions.certifying import Answers, settle_on_own_rows
from pbgnet.predictions.sampling import warn_of_unlabelled
from pbgnet.predictions.scales import find_scale, has_percent_signs, require_same_unit, unknown_scale
from pbgnet.predictions.scores import arrange_scores
from pbgnet.predictors.prediction_columns import PredictionColumns, read_scores
from pbgnet.records import must_be
from pbgnet.tables.cells import show
from pbgnet.tables.grades import read_grades, read_weights
from pbgnet.tables.schema import Truths
from pbgnet.tables.units import Units, read_units


@dataclass(frozen=True, kw_only=True)
class TableRequest(Request):
    """What only a table of outputs can be asked for. `certify_predictions` explains the fields."""

    score_scale: Any = None
    sequential: Annotated[StrictBool, must_be("True or False")] = False
    max_weight: AboveZero = None
    margin: Annotated[Annotated[Amount, Field(ge=0, lt=math.inf)] | None, must_be("zero or more")] = None


def certify_table(
    table: pd.DataFrame,
    truths: Truths,
    columns: PredictionColumns,
    scores: Mapping[str, Any],
    asked: TableRequest,
    groups: Any,
    time: Any,
    unlabelled: int = 0,
) -> Model:
    """For a model that the user says never saw these rows. `scores` has each such column's class, or None.

    So many `unlabelled` rows were left out of the table.
    """
    score_scale = asked.score_scale
    _refuse_idle(asked, columns, truths)
    if truths.number and scores:
        raise InputError("Scores are for classes. For numbers, give the predictions alone.")
    if score_scale is not None and not scores:
        raise InputError("score_scale (--score-scale) describes scores, and there are none. Give them (--score).")
    if truths.open_answers and (scores or asked.has_level or asked.tolerance):
        raise InputError(
            "The true labels are too varied to be classes, so only the share of wrong answers can be bounded. Give "
            "the predictions without scores, a requirement, a coverage or a tolerance. For numbers, give --regression. "
            "If they are classes with a few rows each, give --exact-labels, or pass y_true as a pandas Categorical."
        )
    if truths.number:
        require_same_unit(table, columns.answers, truths)
    with notices.keeping():
        scale = None
        if scores:
            numbers = read_scores(table, list(scores))
            # Cells with a sign stay as they are written, since that is how `verify` will find them.
            bare = {name: numbers[:, j] for j, name in enumerate(scores) if not has_percent_signs(table[name])}
            table, scale = table.assign(**bare), find_scale(numbers, score_scale, percent_signs=len(bare) < len(scores))
            columns = replace(columns, probabilities=scale in ("probability", "percent"), percent=scale == "percent")
            targeted = next(iter(asked.max_miss_rate or asked.min_precision or ()), None)
            columns, truths = arrange_scores(table, columns, scores, truths, targeted)
        positive = columns.positive if len(columns.scores) == 1 else None
        goals, units = Goals.of(asked, table, truths.classes, positive), read_units(table, groups, time)
        answers = Answers(table, columns, truths, units, margin=None if asked.margin is None else float(asked.margin))
        if len(columns.scores) == 1 and not columns.probabilities:
            unknown = scale is None and (columns.prediction is None or asked.has_level)
            ranked = not asked.has_level and any(each.reported.metric is MISORDERED for each in goals.metrics)
            if (goals.requirement and goals.requirement.label is not None) or (unknown and ranked):
                answers = answers.with_scale(sequential=asked.sequential)
            elif unknown:
                raise unknown_scale(columns.scores[0], numbers)
        sample = answers.sample
        goals.require_covered(sample, weighted=columns.weight is not None)
        if not asked.independent:
            answers = replace(answers, copies=copies_in_outputs(table, columns, truths, units))
        goals = replace(goals, breakdowns=settle_on_own_rows(goals, sample, sequential=asked.sequential))
        largest = columns.weight and largest_weight(read_weights(table[columns.weight]), asked.max_weight)
        warn_of_unlabelled(unlabelled)
        basis = Basis(asked.independent, trained_elsewhere=True, sequential=asked.sequential, unlabelled=unlabelled)
        return answers.certified(asked, goals, replace(basis, max_weight=largest or None))


def _refuse_idle(asked: TableRequest, columns: PredictionColumns, truths: Truths) -> None:
    if asked.max_weight is not None and columns.weight is None:
        raise InputError("max_weight (--max-weight) describes weights, and there are none. Give them (--weight).")
    if asked.margin is not None and not columns.versus:
        raise InputError("A margin is for a comparison. Name the other model's column (--versus).")
    if asked.margin is not None and asked.margin >= (truths.grading.width if truths.grading else 1):
        raise InputError(f"The margin is {asked.margin:g}, which allows any model. One percentage point is 0.01.")
    own = [name for name in (columns.prediction, columns.grade, *columns.versus, columns.judge, columns.weight) if name]
    if twice := [name for name in own if own.count(name) > 1 and (name != own[0] or columns.judge)]:
        raise InputError(f"The column {show(twice[0])} is named twice. Name each column once.")
    if len(columns.versus) > MAX_COMPARISONS:
        raise InputError(f"There are {len(columns.versus):,} models to compare with. The limit is {MAX_COMPARISONS}.")


def copies_in_outputs(
    table: pd.DataFrame, columns: PredictionColumns, truths: Truths, units: Units
) -> np.ndarray | None:
    """Which rows are copies, unless a guard stops the certificate.

    Only one column of outputs is read. Others repeat it, as two classes' probabilities do, and would look like copies.
    """
    read, labels = columns.prediction if truths.number else next(iter(columns.scores), None), truths.labels
    if truths.grading is not None:
        labels = read_grades(table[columns.judge or columns.grade], truths.grading)
    found = guard_columns(table, labels, truths.classes, units, [name for name in columns.names if name != read])
    return found and found.announced()
