"""New claims from labelled rows that a model never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import isroutine
from typing import Any

import numpy as np

from pbgnet import notices
from pbgnet.certify.core import certify, measure
from pbgnet.certify.counting import Evaluation
from pbgnet.certify.theorems import lower_bound
from pbgnet.checking.new_rows import NewRows, read_new_rows
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.checkup import Checkup, Trial
from pbgnet.claims.design import Design, InRuns
from pbgnet.claims.metrics import BALANCED_ERROR, MISORDERED, mix_of
from pbgnet.claims.plan import REPORTED, Tally, make_plan
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.reported import Wanted, find
from pbgnet.claims.rule import DecisionRule
from pbgnet.errors import InputError
from pbgnet.guards import guard_columns, guard_errors
from pbgnet.guards.runs import run_length, run_length_like
from pbgnet.model.goals import Request
from pbgnet.model.metrics_asked import read_metrics, read_prevalence, require_scores
from pbgnet.model.model import Model
from pbgnet.predictions.sampling import with_judge
from pbgnet.predictions.table import copies_in_outputs
from pbgnet.tables.names import locate
from pbgnet.tables.sample import rows_in_a_run
from pbgnet.tables.schema import Truths, has_names
from pbgnet.tables.subgroups import Breakdown, read_report_by


def check(
    model: Any,
    X: Any,
    y: Any = None,
    groups: Any = None,
    delta: float = 0.05,
    *,
    time: Any = None,
    independent: bool = False,
    report_by: Any = None,
    metrics: Sequence[str] | None = None,
    prevalence: Mapping[Any, float] | None = None,
    weights: Any = None,
    max_weight: float | None = None,
) -> Checkup:
    """Certify a model on new rows, and test its own claims against them. To look again and again, use `monitor`.

    Args:
        model: A fitted pbgnet model or its file's path, any other fitted classifier, a torch module, or a function
            from rows to labels. It must treat each row alone, and must never have seen these rows. pbgnet tests that
            for its own models. For any other, the certificate says that it rests on your word. It may also be a
            certificate of outputs or grades, or its path, whose saved threshold then applies.
        X: The rows; or for a certificate, the new outputs or grades, in columns that are named as they were.
        groups: Each row's group, or the name of its column. A model that was fitted with groups needs them.
        time: Each row's time, the name of its column, or "row-order". A model that was fitted with times needs them.
        independent: Your word that the rows are independent, as in `CertifiedClassifier`.
        report_by: A dict from columns to the values that get claims of their own, besides the model's subgroups.
        metrics: Those to bound besides the model's own, as in `CertifiedClassifier`.
        prevalence: The class mix for the new claims. By default it is the model's own prevalence, if it has one.
        weights: Each row's sampling weight, or the name of its column. `max_weight` is as in `certify_predictions`.
    """
    asked = Request.of({"delta": delta, "metrics": metrics, "prevalence": prevalence})
    with notices.keeping() as warnings:
        new = read_new_rows(model, X, y, groups, time, weights, max_weight, asked.metrics)
        copies = None if independent else _guarded(new, weights)
    own, rule, earlier = new.own, new.rule, new.own and new.own.certificate
    breakdowns = _breakdowns(new, report_by)
    measured = new.evaluation(breakdowns, copies)
    if own and (columns := own.prediction_columns) and columns.judge and own.schema.grading:
        subgroups = [each.column for each in breakdowns]
        measured = replace(measured, design=with_judge(measured.design, new.X, columns, own.schema.grading, subgroups))
    if not independent:
        measured = _with_errors_guarded(measured, own, new.X)
    truth, own_prevalence = measured.truth, earlier.basis.prevalence if earlier else ()
    plan = make_plan(
        TESTED,
        asked.delta,
        truth.labels,
        list(truth.subgroups),
        rule=rule,
        design=measured.design,
        metrics=_metrics(new, asked.metrics),
        prevalence=read_prevalence(asked.prevalence, new.classes) or own_prevalence,
        of_numbers=truth.of_numbers,
        graded=truth.grading is not None,
        with_scores=new.outputs.rounding_error is not None,
    )
    certified = certify(plan, new.outputs, truth, measured.design)
    on_trust = not own or own.prediction_columns or (earlier and earlier.basis.pretrained_on == "other data")
    basis = Basis(
        bool(independent),
        new.units.period(),
        recognises_rows=bool(own and own.seen and not on_trust),
        prevalence=plan.prevalence,
        max_weight=new.max_weight,
        unlabelled=new.unlabelled,
        judged=int(np.isnan(new.outputs.values).sum()) if measured.design.judge else 0,
    )
    certificate = Certificate(certified.claims, TESTED, certified.baseline_risk, basis)
    if own:
        certificate = own.describe(certificate, new.units.group_column)
    else:
        description = f"the user's own {'function' if isroutine(model) else new.name}"
        certificate = certificate.described(new.units.group_column, description=description)
    sizes = np.bincount(new.true, new.weights, len(truth.labels)) if truth.labels else ()
    certificate = replace(certificate, class_mix=plan.prevalence or mix_of(truth.labels, sizes))
    trials = _trials(earlier, rule, replace(measured, prevalence=own_prevalence), asked.delta) if earlier else ()
    return Checkup(
        certificate,
        trials,
        tuple(truth.labels),
        certified.confusion,
        len(new.true),
        new.digest,
        tuple(warnings),
        new.name,
        curves=certified.curves,
        probabilities=own.gives_probabilities if own else new.probabilities,
    )


def _breakdowns(new: NewRows, report_by: Any) -> list[Breakdown]:
    """The model's own, and then any that the user declares."""
    own = {each.column: each for each in (new.own.fit.breakdowns if new.own else ())}
    declared = isinstance(report_by, Mapping) and all(values is not None for values in report_by.values())
    if report_by is not None and not declared:
        raise InputError(
            "Subgroups must be fixed without these rows, so give their values: report_by={'sex': ['F', 'M']}."
        )
    return [*own.values(), *(k for k in read_report_by(report_by, new.X, len(new.classes)) if k.column not in own)]


def _metrics(new: NewRows, names: Sequence[str]) -> list[Wanted]:
    """The model's own, and then those that are named. A metric that names no class is about the same one as before."""
    own, wanted = new.own, {}
    for claim in own.certificate.section(REPORTED) if own and own.certificate else ():
        key = str(claim.reported_as)
        wanted[key] = Wanted(key, find(key)[0], None if key in wanted else claim.label)  # several claims make a mean
    columns, required = own and own.prediction_columns, new.rule.requirement
    positive = columns.positive if columns and len(columns.scores) == 1 else None
    named = [each.label for each in (required, *wanted.values()) if each and each.label is not None]
    found = list(({k.key: k for k in read_metrics(names, new.classes, positive, named)} | wanted).values())
    probabilities = (columns.probabilities if columns else True) if own else new.probabilities
    require_scores(found, scores=new.outputs.values.shape[1] > 1, probabilities=probabilities)
    return found


def _guarded(new: NewRows, weights: Any) -> np.ndarray | None:
    """Which rows are copies, unless a guard stops the check. Rows are compared on the columns that a model reads."""
    model, X, unread = new.own, new.X, [weights] if isinstance(weights, str) else []
    if model is not None and model.prediction_columns and new.of_outputs:
        return copies_in_outputs(
            X,
            model.prediction_columns,
            Truths(new.true, new.classes, model.schema.number, model.schema.grading),
            new.units,
        )
    if (
        model is not None
        and not model.prediction_columns
        and model.schema.names
        and model.schema.columns
        and has_names(X)
    ):
        names = [str(name) for name in X.columns]
        read = locate([column.name for column in model.schema.columns if column.used], names)
        unread = [name for j, name in enumerate(names) if j not in read]
    copies = guard_columns(X, new.true, new.classes, new.units, unread)
    return copies and copies.announced()


def _with_errors_guarded(rows: Evaluation, model: Model | None, X: Any) -> Evaluation:
    """Stop at errors that cluster by an id. Runs in time are made as long as their errors, or the fit's, call for."""
    design = rows.design
    if design.groups is None:
        outputs = model.prediction_columns.names if model and model.prediction_columns else ()
        guard_errors(X, rows.mistakes(), len(rows.truth.labels), design.copies, outputs)
    if not isinstance(design, InRuns):
        return rows
    fitted = rows_in_a_run(model.fit.run_length, model.fit.rows, model.fit.groups) if model else 0.0
    length = max(run_length(rows.mistakes(), design.codes), run_length_like(design.codes, fitted))
    return replace(rows, design=design.joined(length))


def _trials(c: Certificate, rule: DecisionRule, rows: Evaluation, delta: float) -> tuple[Trial, ...]:
    unit, design = c.main_claim.unit, rows.design
    if unit not in (design.unit, "row"):
        return ()  # a mean over runs says nothing of a mean over groups
    in_blocks = unit != design.unit
    if in_blocks and (design.needs_bets or design.judge):
        return ()
    claims = [claim for claim in c.claims if claim.predictor == c.rule]
    if in_blocks:  # only a plain mean over rows can be tested in blocks
        claims = [k for k in claims if k.risk not in (MISORDERED.name, BALANCED_ERROR.name)]
        claims = [k for k in claims if not k.metric.depends_on_mix(k.label, len(rows.prevalence))]
    questions = [claim.question for claim in claims]
    # A near-tie counts against a claim when it is made, and here in its favour, as the row that it was.
    rows = replace(rows, outputs=rows.outputs._replace(rounding_error=None, unsure=None))
    if not in_blocks or design.groups is None:
        tallies = measure(questions, rule, rows)
    else:
        largest, one_by_one = int(np.bincount(design.groups).max()), replace(rows, design=Design(copies=design.copies))
        tallies = [_in_blocks(each, largest) for each in measure(questions, rule, one_by_one)]
    return tuple(
        Trial(claim, lower_bound(tally, delta / len(claims))) for claim, tally in zip(claims, tallies, strict=True)
    )


def _in_blocks(tally: Tally, largest: int) -> Tally:
    """A rate over rows in groups of at most `largest` is as sure as a mean of n / `largest` independent terms.

    By Jensen's inequality, Chernoff's bound holds for terms with weights of at most one, with their sum as n.
    """
    errors, n, _ = tally.distinct or tally.terms
    blocks = n // largest
    return Tally(tally.question, errors / max(n, 1) * blocks, blocks, unit="group")
