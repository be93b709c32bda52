"""From a table of a model's outputs, on rows that it never saw, to a `Model` that holds claims and no predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.certify.core import certify
from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.differences import compare_losses
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.design import InRuns
from pbgnet.claims.metrics import MISS
from pbgnet.claims.plan import make_plan
from pbgnet.claims.predictors import GIVEN
from pbgnet.claims.rule import DecisionRule
from pbgnet.errors import InputError
from pbgnet.guards import guard_columns, guard_errors
from pbgnet.guards.runs import require_runs, run_length, run_length_like
from pbgnet.model.goals import Goals, Request, warn_if_poor
from pbgnet.model.model import Model
from pbgnet.model.record import Fit
from pbgnet.predictions.scales import find_scale, has_percent_signs, require_same_unit, unknown_scale
from pbgnet.predictions.scores import arrange_scores
from pbgnet.predictors.prediction_columns import PredictionColumns, read_scores
from pbgnet.predictors.predictor import Predictor
from pbgnet.tables.cells import read_cells, show
from pbgnet.tables.columns import Column
from pbgnet.tables.names import listing
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Schema, Truths
from pbgnet.tables.subgroups import Breakdown, settle, subgroup_masks
from pbgnet.tables.units import Units, read_units

# These are part of the file's format. Scores on a scale of their own set aside a tenth of the rows to tell it.
_SEED = 0
_ONE_ROW_IN = 10
_MOST_SET_ASIDE = 200
_FEWEST_SET_ASIDE = 5  # so that the mean of their middle half is of three rows or more


@dataclass(frozen=True, eq=False)
class Answers:
    """A `table` with the columns that `columns` names, and the truth of each row.

    Attributes:
        copies: As in `Sample`.
        set_aside: How many rows of the split's order count in no claim.
        rows_in_a_run: For times, how many consecutive rows count as one at least.
    """

    table: pd.DataFrame
    columns: PredictionColumns
    truths: Truths
    units: Units
    copies: np.ndarray | None = None
    set_aside: int = 0
    rows_in_a_run: float = 0.0

    @property
    def sample(self) -> Sample:
        labels, classes, _ = self.truths
        return Sample(self.table, labels, classes, groups=self.units.codes, times=self.units.times, copies=self.copies)

    def certified(self, asked: Request, goals: Goals, basis: Basis, *, searched: int = 1, **record: Any) -> Model:
        """The `goals`' subgroups must be settled. `record` has further fields of `Fit`."""
        sample, schema, wanted = self.sample, self._schema(goals), goals.requirement
        columns = replace(self.columns, decimal_ties=bool(schema.number))
        _require_outputs(columns, asked, goals, schema)
        rows: Any = sample.order(_SEED)[self.set_aside :] if self.set_aside else slice(None)
        table = self.table.iloc[rows]
        truth = Truth(
            sample.labels[rows], schema.classes.values, subgroup_masks(goals.breakdowns, table), bool(schema.number)
        )
        measured = Evaluation(columns.outputs(table, schema), truth, sample.design.take(rows))
        tested = basis.trained_elsewhere and not asked.independent
        if isinstance(runs := measured.design, InRuns):
            sample = replace(sample, run_length=self._run_length(measured, runs, tested=tested))
            measured = replace(measured, design=sample.bound_design(rows))
        elif tested and measured.design.groups is None:
            own = columns.prediction, columns.versus, *columns.scores
            guard_errors(table, measured.mistakes(), len(sample.classes), measured.design.copies, own)

        if wanted is not None and wanted.risk != MISS.name:
            wanted = replace(wanted, several_starts=True)
        predictor = Predictor(
            (), self.set_aside, prediction_columns=columns, tolerance=asked.tolerance and float(asked.tolerance)
        )
        plan = make_plan(
            GIVEN,
            asked.delta,
            truth.labels,
            list(truth.subgroups),
            candidates=searched,
            rule=predictor,
            requirement=wanted,
            coverage=goals.coverage,
            unit=measured.design.unit,
            of_numbers=truth.of_numbers,
            with_scores=bool(columns.scores),
        )
        certified = certify(plan, measured.outputs, truth, measured.design)
        predictor = predictor.with_rule(certified.rule)

        no_class, comparison = 0, None
        if columns.prediction is not None and not (wanted and wanted.label is not None):
            no_class = _count_no_class(table, columns.prediction, measured.outputs.said, sample.classes)
        if columns.versus is not None:
            other = replace(measured, outputs=PredictionColumns(columns.versus).outputs(table, schema))
            _count_no_class(table, columns.versus, other.outputs.said, sample.classes)
            names, plain = (
                (columns.prediction or columns.scores[0], columns.versus),
                DecisionRule(tolerance=predictor.tolerance),
            )
            comparison = compare_losses(
                measured.outcomes(plain), other.outcomes(plain), measured.design, asked.delta / searched, names
            )
        basis = replace(basis, period=self.units.period(rows))
        certificate = Certificate(certified.claims, GIVEN, certified.baseline_risk, basis, comparison, no_class)
        with notices.keeping() as warnings:
            warn_if_poor(certificate)
        fit = Fit.of(
            sample,
            self.units,
            _SEED,
            schema.fingerprint(self.table, sample.labels),
            self.set_aside,
            warnings=tuple(warnings),
            searched=searched,
            breakdowns=goals.breakdowns,
            confusion=certified.confusion,
            **record,
        )
        return Model(
            schema,
            predictor,
            certificate,
            None,
            fit,
            plan=plan,
            parameters={"report_by": [k.column for k in goals.breakdowns]},
        )

    def _run_length(self, measured: Evaluation, runs: InRuns, *, tested: bool) -> int:
        """As long as training found that conditions last, and if they are `tested`, as these rows' own errors do."""
        length = run_length_like(runs.codes, self.rows_in_a_run)
        if tested:
            length = max(length, run_length(measured.mistakes(), runs.codes))
            require_runs(runs.codes, length)
        return length

    def _schema(self, goals: Goals) -> Schema:
        """Columns that no claim reads are left out of the fingerprint."""
        columns, number = self.columns, self.truths.number
        kinds: dict[Any, Any] = dict.fromkeys([columns.prediction, columns.versus], "number" if number else "category")
        kinds |= dict.fromkeys(columns.scores, "number")
        read = {*kinds, self.units.group_column, self.units.time_column, *(each.column for each in goals.breakdowns)}
        return replace(
            Schema.of(self.table, self.truths.classes, number),
            columns=tuple(Column(name, kinds.get(name, "ignored")) for name in self.table.columns),
            dropped=tuple(j for j, name in enumerate(self.table.columns) if name not in read),
            open_answers=self.truths.open_answers,
        )

    def with_scale(self) -> Self:
        """The list of thresholds must be fixed without the rows that it is tested on, so a few are set aside."""
        sample = self.sample
        units = min(max(-(-sample.unit_count // _ONE_ROW_IN), _FEWEST_SET_ASIDE), _MOST_SET_ASIDE)
        if units >= sample.unit_count:
            raise InputError("These scores are no probabilities, so a few rows must tell their scale. Give more rows.")
        count = sample.rows_in(_SEED, units)
        scores = read_scores(self.table.iloc[sample.order(_SEED)[:count]], self.columns.scores)
        shift = float(np.sort(scores[:, 0])[len(scores) // 4 : len(scores) - len(scores) // 4].mean())
        spread = float(np.abs(scores - shift).mean()) if np.ptp(scores) else 1.0
        columns = replace(self.columns, shift=shift, gain=1 / spread, centre="interquartile mean")
        return replace(self, columns=columns, set_aside=count)


def certify_table(
    table: pd.DataFrame,
    truths: Truths,
    columns: PredictionColumns,
    scores: Mapping[str, Any],
    asked: Request,
    groups: Any,
    time: Any,
    score_scale: str | None = None,
) -> Model:
    """For a model that the user says never saw these rows. `scores` has each such column's class, or None."""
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
        require_same_unit(table, [name for name in (columns.prediction, columns.versus) if name], truths)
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
        goals, units = Goals.of(asked, table, truths.classes), read_units(table, groups, time)
        answers = Answers(table, columns, truths, units)
        if len(columns.scores) == 1 and not columns.probabilities:
            if goals.requirement and goals.requirement.label is not None:
                answers = answers.with_scale()
            elif scale is None and (columns.prediction is None or asked.has_level):
                raise unknown_scale(columns.scores[0], numbers)
        sample = answers.sample
        # Outputs that repeat each other, as two classes' probabilities do, would look like copied rows.
        predicted_class = None if truths.number else columns.prediction
        outputs = [each for each in (predicted_class, columns.versus, *columns.scores[1:]) if each]
        if not asked.independent and (found := guard_columns(table, *truths[:2], units, outputs)):
            answers = replace(answers, copies=found.announced())
        goals = replace(goals, breakdowns=settle_on_own_rows(goals.breakdowns, sample))
        return answers.certified(asked, goals, Basis(asked.independent, trained_elsewhere=True))


def settle_on_own_rows(breakdowns: Sequence[Breakdown], sample: Sample) -> tuple[Breakdown, ...]:
    """Given which value each row has, a subgroup's rows are still independent, so those values may name the subgroups.

    That fails for groups, whose rows can lie in several subgroups.
    """
    if sample.groups is None:
        return settle(breakdowns, sample, slice(None))
    if open_ended := [each.column for each in breakdowns if not each.declared]:
        raise InputError(
            f"With groups or times, the subgroups of {listing(open_ended)} must be fixed without these rows. Declare "
            "their values: --report-by sex=F,M; report_by={'sex': ['F', 'M']}; or for certify_predictions, a "
            "Categorical."
        )
    return tuple(breakdowns)


def _require_outputs(columns: PredictionColumns, asked: Request, goals: Goals, schema: Schema) -> None:
    if not schema.number and not columns.scores and (goals.requirement or goals.coverage):
        raise InputError(
            "A requirement or a coverage sets a threshold on the model's scores, and there are only predictions. Give "
            "scores (--score), or a model with predict_proba or decision_function."
        )
    if columns.versus and goals.requirement and goals.requirement.label is not None:
        raise InputError(
            "A requirement changes the model's predictions, so they are not those to compare. Run the comparison "
            "(--versus) without the requirement."
        )
    needs_errors = columns.versus or not goals.coverage or (goals.breakdowns and not asked.for_each)
    if schema.number and asked.tolerance is None and needs_errors:
        unit = f" in {schema.target_unit}" if schema.target_unit else ""
        raise InputError(
            f"Say how far off a number may be, and not count as an error: give a tolerance{unit} (--tolerance)."
        )


def _count_no_class(table: pd.DataFrame, column: str, said: Any, classes: np.ndarray) -> int:
    """It refuses a column that is plainly not of these classes."""
    others = np.flatnonzero(said == len(classes)) if len(classes) else np.empty(0, int)
    if len(others) == 0:
        return 0
    answers = table[column].iloc[others[:1000]]
    fractions = np.mean(np.nan_to_num(read_cells(answers).numbers) % 1 > 0) > 0.5
    example = f", such as {listing(answers.unique(), 3)}"
    if len(others) == len(said) or fractions:
        remedy = "If they are scores, give them as --score." if fractions else "Spell them as the truth is spelled."
        raise InputError(
            f"The answers in {show(column)}{example}, are not among the classes {listing(classes)}. {remedy}"
        )
    notices.warn(
        f"{len(others):,} answer(s) in {show(column)} are no class{example}. They count as wrong.", example=example
    )
    return len(others)
