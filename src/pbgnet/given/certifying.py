"""From a table of a model's outputs, on rows that it never saw, to a `Model` that holds claims and no predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.certify.deciding import Decider
from pbgnet.certify.differences import compare_losses
from pbgnet.certify.outputs import Truth
from pbgnet.certify.theorems import holdout_claim
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import GIVEN
from pbgnet.claims.risks import MISS, baseline_risk
from pbgnet.errors import InputError
from pbgnet.given.scales import find_scale, has_percent_signs, require_same_unit, unknown_scale
from pbgnet.given.scores import arrange_scores
from pbgnet.model.goals import Goals, Request, warn_if_poor
from pbgnet.model.model import Model
from pbgnet.model.record import Fit
from pbgnet.predictors.given import Given, read_scores
from pbgnet.predictors.predictor import Predictor
from pbgnet.tables.cells import read_cells, show
from pbgnet.tables.columns import Column
from pbgnet.tables.guards import guard_columns, guard_errors
from pbgnet.tables.guards.runs import require_runs, run_length, run_length_like
from pbgnet.tables.names import listing
from pbgnet.tables.sample import Sample, merge_runs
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
    """A `table` with the columns that `given` names, and the truth of each row.

    Attributes:
        copies: As in `Sample`.
        set_aside: How many rows of the split's order count in no claim.
        rows_in_a_run: For times, how many consecutive rows count as one at least.
    """

    table: pd.DataFrame
    given: Given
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
        sample, schema, target = self.sample, self._schema(goals), goals.target
        given = replace(self.given, decimal_ties=bool(schema.number))
        _require_outputs(given, asked, goals, schema)
        rows: Any = sample.order(_SEED)[self.set_aside :] if self.set_aside else slice(None)
        table = self.table.iloc[rows]
        groups, copies = (None if each is None else each[rows] for each in (sample.groups, self.copies))
        subgroups, timed = subgroup_masks(goals.breakdowns, table), self.units.clock is not None
        truth = Truth(sample.labels[rows], schema.classes.values, groups, copies, timed, subgroups)

        outputs = given.outputs(table, schema)
        if groups is not None and timed:
            length = run_length_like(groups, self.rows_in_a_run)
            if basis.trained_elsewhere and not asked.independent:
                length = max(length, run_length(Decider().mistakes(outputs, truth), groups))
                require_runs(groups, length)
            sample, groups = replace(sample, run_length=length), merge_runs(groups, length)
            truth = replace(truth, groups=groups)
        elif groups is None and basis.trained_elsewhere and not asked.independent:
            own = given.prediction, given.versus, *given.scores
            guard_errors(table, Decider().mistakes(outputs, truth), len(sample.classes), copies, own)
        theorem = partial(holdout_claim, GIVEN, delta=asked.delta, priors=searched)
        if target is not None and target.risk != MISS.name:
            target = replace(target, several_starts=True)
        predictor = Predictor((), self.set_aside, given=given, tolerance=asked.tolerance and float(asked.tolerance))
        predictor = predictor.settled(outputs, truth, theorem, target, goals.coverage)
        claims, confusion = predictor.claims(outputs, truth, theorem)

        found, judged = predictor.judged(outputs, truth)
        comparison = None
        no_class = 0 if schema.number else _count_no_class(table, given.prediction, found.predicted, sample.classes)
        if given.versus is not None:
            other, _ = predictor.judged(Given(given.versus).outputs(table, schema), truth, thresholded=False)
            _count_no_class(table, given.versus, other.predicted, sample.classes)
            names = given.prediction or given.scores[0], given.versus
            comparison = compare_losses(judged.outcomes(found), judged.outcomes(other), asked.delta / searched, names)

        baseline = 1.0 if schema.number else baseline_risk(pd.factorize(truth.true)[0], groups)
        certificate = Certificate(claims, GIVEN, baseline, comparison=comparison, no_class=no_class)
        certificate = certificate.resting_on(replace(basis, period=self.units.period(rows)))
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
            confusion=confusion,
            **record,
        )
        return Model(
            schema, predictor, certificate, None, fit, parameters={"report_by": [k.column for k in goals.breakdowns]}
        )

    def _schema(self, goals: Goals) -> Schema:
        """Columns that no claim reads are left out of the fingerprint."""
        given, number = self.given, self.truths.number
        kinds: dict[Any, Any] = dict.fromkeys([given.prediction, given.versus], "number" if number else "category")
        kinds |= dict.fromkeys(given.scores, "number")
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
        scores = read_scores(self.table.iloc[sample.order(_SEED)[:count]], self.given.scores)
        shift = float(np.sort(scores[:, 0])[len(scores) // 4 : len(scores) - len(scores) // 4].mean())
        spread = float(np.abs(scores - shift).mean()) if np.ptp(scores) else 1.0
        given = replace(self.given, shift=shift, gain=1 / spread, centre="interquartile mean")
        return replace(self, given=given, set_aside=count)


def certify_table(
    table: pd.DataFrame,
    truths: Truths,
    given: Given,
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
            "the predictions without scores, a target, a coverage or a tolerance. For numbers, give --regression. "
            "If they are classes with a few rows each, give --exact-labels, or pass y_true as a pandas Categorical."
        )
    if truths.number:
        require_same_unit(table, [name for name in (given.prediction, given.versus) if name], truths)
    with notices.keeping():
        scale = None
        if scores:
            numbers = read_scores(table, list(scores))
            # Cells with a sign stay as they are written, since that is how `verify` will find them.
            bare = {name: numbers[:, j] for j, name in enumerate(scores) if not has_percent_signs(table[name])}
            table, scale = table.assign(**bare), find_scale(numbers, score_scale, percent_signs=len(bare) < len(scores))
            given = replace(given, probabilities=scale in ("probability", "percent"), percent=scale == "percent")
            targeted = next(iter(asked.max_miss_rate or asked.min_precision or ()), None)
            given, truths = arrange_scores(table, given, scores, truths, targeted)
        goals, units = Goals.of(asked, table, truths.classes), read_units(table, groups, time)
        answers = Answers(table, given, truths, units)
        if len(given.scores) == 1 and not given.probabilities:
            if goals.target and goals.target.label is not None:
                answers = answers.with_scale()
            elif scale is None and (given.prediction is None or asked.has_level):
                raise unknown_scale(given.scores[0], numbers)
        sample = answers.sample
        # Outputs that repeat each other, as two classes' probabilities do, would look like copied rows.
        predicted_class = None if truths.number else given.prediction
        outputs = [each for each in (predicted_class, given.versus, *given.scores[1:]) if each]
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


def _require_outputs(given: Given, asked: Request, goals: Goals, schema: Schema) -> None:
    if not schema.number and not given.scores and (goals.target or goals.coverage):
        raise InputError(
            "A target or a coverage sets a threshold on the model's scores, and there are only predictions. Give "
            "scores (--score), or a model with predict_proba or decision_function."
        )
    if given.versus and goals.target and goals.target.label is not None:
        raise InputError(
            "A target changes the model's predictions, so they are not those to compare. Run the comparison (--versus) "
            "without the target."
        )
    needs_errors = given.versus or not goals.coverage or (goals.breakdowns and not asked.for_each)
    if schema.number and asked.tolerance is None and needs_errors:
        unit = f" in {schema.target_unit}" if schema.target_unit else ""
        raise InputError(
            f"Say how far off a number may be, and not count as an error: give a tolerance{unit} (--tolerance)."
        )


def _count_no_class(table: pd.DataFrame, column: str | None, said: np.ndarray, classes: np.ndarray) -> int:
    """It refuses a column that is plainly not of these classes."""
    others = np.flatnonzero(said == len(classes)) if column and len(classes) else np.empty(0, int)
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
