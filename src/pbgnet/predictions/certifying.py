"""From a table of a model's outputs, on rows that it never saw, to a `Model` that holds claims and no predictor."""

from collections.abc import Sequence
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
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.design import InRuns
from pbgnet.claims.metrics import BRIER
from pbgnet.claims.predictors import GIVEN
from pbgnet.claims.reported import Wanted
from pbgnet.claims.rule import DecisionRule
from pbgnet.errors import InputError
from pbgnet.guards import guard_errors
from pbgnet.guards.batches import refuse_repeated_batch, row_digests, unordered_digest
from pbgnet.guards.runs import require_runs, run_length, run_length_like
from pbgnet.model.goals import Goals, Request, warn_if_poor
from pbgnet.model.metrics_asked import require_scores
from pbgnet.model.model import Model
from pbgnet.model.record import Fit
from pbgnet.predictions.sampling import with_judge, with_weights
from pbgnet.predictors.prediction_columns import PredictionColumns, read_scores
from pbgnet.predictors.predictor import Predictor
from pbgnet.tables.cells import read_cells, show
from pbgnet.tables.columns import Column
from pbgnet.tables.grades import read_weights
from pbgnet.tables.names import listing
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Schema, Truths
from pbgnet.tables.subgroups import Breakdown, settle, subgroup_masks
from pbgnet.tables.units import Units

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
        margin: By how much the model may be worse than those that it is compared with.
    """

    table: pd.DataFrame
    columns: PredictionColumns
    truths: Truths
    units: Units
    copies: np.ndarray | None = None
    set_aside: int = 0
    rows_in_a_run: float = 0.0
    margin: float | None = None

    @property
    def sample(self) -> Sample:
        labels, classes = self.truths[:2]
        return Sample(self.table, labels, classes, groups=self.units.codes, times=self.units.times, copies=self.copies)

    def certified(self, asked: Request, goals: Goals, basis: Basis, *, searched: int = 1, **record: Any) -> Model:
        """The `goals`' subgroups must be settled. `record` has further fields of `Fit`."""
        sample, schema = self.sample, self._schema(goals)
        columns = replace(self.columns, decimal_ties=bool(schema.number))
        _require_outputs(self.table, columns, asked, goals, schema)
        rows: Any = sample.order(_SEED)[self.set_aside :] if self.set_aside else slice(None)
        table, labels = self.table.iloc[rows], schema.classes.values
        subgroups = subgroup_masks(goals.breakdowns, table)
        truth = Truth(sample.labels[rows], labels, subgroups, bool(schema.number), schema.grading)
        measured = Evaluation(columns.outputs(table, schema), truth, sample.design.take(rows), goals.prevalence)
        tested = basis.trained_elsewhere and not asked.independent
        if isinstance(runs := measured.design, InRuns):
            sample = replace(sample, run_length=self._run_length(measured, runs, tested=tested))
            measured = replace(measured, design=sample.bound_design(rows))
        measured, basis = self._as_sampled(measured, table, goals, replace(basis, period=self.units.period(rows)))
        if tested and measured.design.groups is None:
            guard_errors(table, measured.mistakes(), len(sample.classes), measured.design.copies, columns.names)

        tolerance = asked.tolerance and float(asked.tolerance)
        predictor = Predictor((), self.set_aside, prediction_columns=columns, tolerance=tolerance)
        given: dict[str, Any] = {"candidates": searched, "rule": predictor, "with_scores": bool(columns.scores)}
        plan = goals.plan(GIVEN, asked.delta, truth, measured.design, **given)
        certified = certify(plan, measured.outputs, truth, measured.design)
        predictor, wanted, no_class = predictor.with_rule(certified.rule), goals.requirement, 0
        if columns.prediction is not None and not (wanted and wanted.label is not None):
            no_class = _count_no_class(table, columns.prediction, measured.outputs.said, sample.classes)
        comparisons = self._comparisons(
            measured, table, schema, DecisionRule(tolerance=tolerance), asked.delta / searched
        )
        certificate = Certificate(certified.claims, GIVEN, certified.baseline_risk, basis, comparisons, no_class)
        with notices.keeping() as warnings:
            warn_if_poor(certificate)
        if measured.design.weights is not None and labels:
            mass = np.bincount(truth.values, measured.design.weights, len(labels))
            record["class_weights"] = tuple((mass / mass.sum()).tolist())
        if len(columns.scores) or columns.grade or schema.number:
            whole = columns.outputs(self.table, schema) if self.set_aside else measured.outputs
            record["unordered"] = unordered_digest(sample.labels, whole.values)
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
            curves=certified.curves,
            **record,
        )
        report_by: Any = [each.column for each in goals.breakdowns]
        return Model(schema, predictor, certificate, None, fit, plan=plan, parameters={"report_by": report_by})

    def _as_sampled(
        self, rows: Evaluation, table: pd.DataFrame, goals: Goals, basis: Basis
    ) -> tuple[Evaluation, Basis]:
        """With any weights, repeated looks and judge."""
        design, columns = replace(rows.design, sequential=basis.sequential), self.columns
        if basis.sequential and design.unit == "run":
            raise InputError(
                "The runs in time change with each look, so sequential cannot go with time. Leave one out."
            )
        if basis.sequential and not basis.independent:
            refuse_repeated_batch(row_digests(rows.truth.values, rows.outputs.said, rows.outputs.values))
        if columns.weight is not None and basis.max_weight is not None:
            design = with_weights(design, read_weights(table[columns.weight]), basis.max_weight)
        if columns.judge is not None and rows.truth.grading is not None:
            design = with_judge(design, table, columns, rows.truth.grading, [k.column for k in goals.breakdowns])
            basis = replace(basis, judged=int(np.isnan(rows.outputs.values).sum()))
        return replace(rows, design=design), replace(basis, prevalence=goals.prevalence)

    def _comparisons(
        self, rows: Evaluation, table: pd.DataFrame, schema: Schema, rule: DecisionRule, delta: float
    ) -> tuple[Comparison, ...]:
        """They divide δ, so that they hold together."""
        columns, found = self.columns, []
        for name in columns.versus:
            other = replace(rows, outputs=columns.rival(name).outputs(table, schema))
            _count_no_class(table, name, other.outputs.said, self.truths.classes)
            names = columns.names[0], name
            found.append(compare_losses(rows, other, rule, delta / len(columns.versus), names, self.margin))
        return tuple(found)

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
        kinds: dict[Any, Any] = dict.fromkeys(columns.names, "number")
        kinds |= dict.fromkeys(columns.answers, "number" if number else "category")
        read = {*kinds, self.units.group_column, self.units.time_column, *(each.column for each in goals.breakdowns)}
        return replace(
            Schema.of(self.table, self.truths.classes, number),
            columns=tuple(Column(name, kinds.get(name, "ignored")) for name in self.table.columns),
            dropped=tuple(j for j, name in enumerate(self.table.columns) if name not in read),
            open_answers=self.truths.open_answers,
            grading=self.truths.grading,
        )

    def with_scale(self, *, sequential: bool) -> Self:
        """The list of thresholds must be fixed without the rows that it is tested on, so a few are set aside."""
        if sequential:
            raise InputError(
                "These scores are no probabilities, so some rows must tell their scale, and those would change with "
                "each look. Give probabilities, or leave out sequential."
            )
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


def settle_on_own_rows(goals: Goals, sample: Sample, *, sequential: bool = False) -> tuple[Breakdown, ...]:
    """Given which value each row has, a subgroup's rows are still independent, so those values may name the subgroups.

    That fails for groups, whose rows can lie in several subgroups; where the rows change with each look; and with a
    prevalence, whose bounds take the rows of each class as random.
    """
    breakdowns = goals.breakdowns
    if sample.groups is None and not sequential and not goals.prevalence:
        return settle(breakdowns, sample, slice(None))
    if open_ended := [each.column for each in breakdowns if not each.declared]:
        raise InputError(
            f"With groups, times, a prevalence or repeated looks, the subgroups of {listing(open_ended)} must be fixed "
            "without these rows. Declare their values: --report-by sex=F,M; report_by={'sex': ['F', 'M']}; or for "
            "certify_predictions, a Categorical."
        )
    return tuple(breakdowns)


def _require_outputs(
    table: pd.DataFrame, columns: PredictionColumns, asked: Request, goals: Goals, schema: Schema
) -> None:
    require_metric_scores(goals.metrics, table, columns)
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


def require_metric_scores(metrics: Sequence[Wanted], table: pd.DataFrame, columns: PredictionColumns) -> None:
    probabilities = columns.probabilities
    if probabilities and len(columns.scores) > 1 and any(each.reported.metric is BRIER for each in metrics):
        probabilities = np.allclose(read_scores(table, columns.scores).sum(1) / columns.certainty, 1, atol=0.05)
    require_scores(metrics, scores=bool(columns.scores), probabilities=probabilities)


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
