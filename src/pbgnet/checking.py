"""New claims from labelled rows that a model never saw."""

import os
from collections.abc import Mapping
from dataclasses import replace
from inspect import isroutine
from typing import Any, NamedTuple

import numpy as np

from pbgnet import notices
from pbgnet.certify.core import certify, measure
from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.decisions import Outputs
from pbgnet.certify.theorems import lower_bound
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.checkup import Checkup, Trial
from pbgnet.claims.design import Design, InRuns, design_of
from pbgnet.claims.ledger import check_delta
from pbgnet.claims.plan import Tally, make_plan
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.rule import DecisionRule
from pbgnet.devices import check_device, is_torch
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.base import ModelEstimator
from pbgnet.estimators.inputs import as_table, check_labels, check_rows
from pbgnet.estimators.persistence import load_estimator
from pbgnet.estimators.seen_rows import refuse_rows_seen_by
from pbgnet.fitting.seen import refuse_seen
from pbgnet.guards import guard_columns, guard_errors
from pbgnet.guards.runs import run_length, run_length_like
from pbgnet.limits import MAX_CLASSES
from pbgnet.model.model import Model
from pbgnet.tables.labels import find_classes
from pbgnet.tables.names import locate
from pbgnet.tables.sample import rows_in_a_run
from pbgnet.tables.schema import Classes, has_names
from pbgnet.tables.subgroups import read_report_by, subgroup_masks
from pbgnet.tables.units import Units, read_units


class _Run(NamedTuple):
    """A model's outputs on the rows, their truth, and their fingerprint if it can be taken."""

    classes: np.ndarray
    true: np.ndarray
    outputs: Outputs
    digest: str | None


def check(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    delta: float = 0.05,
    *,
    time: Any = None,
    independent: bool = False,
    report_by: Any = None,
) -> Checkup:
    """Certify a model on new rows, and test its own claims against them.

    Args:
        model: A fitted pbgnet model or its file's path, any other fitted classifier, a torch module, or a function
            from rows to labels. It must treat each row alone, and must never have seen these rows. pbgnet tests that
            for its own models. For any other, the certificate says that it rests on your word.
        groups: Each row's group, or the name of its column. A model that was fitted with groups needs them.
        time: Each row's time, the name of its column, or "row-order". A model that was fitted with times needs them.
        independent: Your word that the rows are independent, as in `CertifiedClassifier`.
        report_by: A dict from columns to the values that get claims of their own, besides the model's subgroups.
    """
    is_path = isinstance(model, str | os.PathLike)
    name = os.path.basename(model) if is_path else getattr(model, "__name__", type(model).__name__)
    delta, model = check_delta(delta), load_estimator(model) if is_path else model
    own = model.model_ if isinstance(model, ModelEstimator) and hasattr(model, "model_") else None
    rows = check_rows(X) if own and not own.prediction_columns else as_table(X)
    y = check_labels(y, rows, groups=groups, time=time)
    if len(y) == 0:
        raise InputError("There are no rows to check. Give some labelled rows.")
    units = _units_for(own, rows, groups, time) if own else read_units(rows, groups, time)
    with notices.keeping() as warnings:
        classes, true, outputs, digest = _run_own(model, X, y, units) if own else _run_other(model, X, y, units)
        copies = None if independent else _guarded(own, rows, true, classes, units)

    labels, rule = Classes.of(classes).values, own.predictor if own and own.predictor else DecisionRule()
    breakdowns = {each.column: each for each in (own.fit.breakdowns if own else ())}
    if report_by is not None and not (
        isinstance(report_by, Mapping) and all(v is not None for v in report_by.values())
    ):
        raise InputError(
            "Subgroups must be fixed without these rows, so give their values: report_by={'sex': ['F', 'M']}."
        )
    added = [each for each in read_report_by(report_by, rows, len(labels)) if each.column not in breakdowns]
    truth = Truth(true, labels, subgroup_masks([*breakdowns.values(), *added], rows), of_numbers=not labels)
    measured = Evaluation(outputs, truth, design_of(units.codes, units.times, copies))
    if not independent:
        measured = _with_errors_guarded(measured, own, rows)
    plan = make_plan(
        TESTED,
        delta,
        labels,
        list(truth.subgroups),
        rule=rule,
        of_numbers=truth.of_numbers,
        with_scores=outputs.rounding_error is not None,
    )
    certified = certify(plan, outputs, truth, measured.design)
    on_trust = (
        not own or own.prediction_columns or (own.certificate and own.certificate.basis.pretrained_on == "other data")
    )
    basis = Basis(bool(independent), units.period(), recognises_rows=bool(own and own.seen and not on_trust))
    certificate = Certificate(certified.claims, TESTED, certified.baseline_risk, basis)
    if own:
        certificate = own.describe(certificate, units.group_column)
    else:
        certificate = certificate.described(
            units.group_column, description=f"the user's own {'function' if isroutine(model) else name}"
        )
    trials = _trials(own.certificate, rule, measured, delta) if own and own.certificate else ()
    return Checkup(certificate, trials, labels, certified.confusion, len(y), digest, tuple(warnings), name)


def _units_for(model: Model, X: Any, groups: Any, time: Any) -> Units:
    """Those of the new rows, which must be of the model's own kind."""
    units, clock = model.fit.units_of(X, groups, time), model.fit.clock
    if clock is None or units.clock is None or units.times is None or "order" in (clock.source, units.clock.source):
        return units
    if within := np.sum((clock.first < units.times) & (units.times < clock.last)):
        raise VoidCertificateError(
            f"{within:,} of these rows lie in the period that the model was fitted on, {clock.spell(clock.first)} "
            f"to {clock.spell(clock.last)}, so it has seen their neighbours. Give later rows."
        )
    return units


def _guarded(model: Model | None, X: Any, true: np.ndarray, classes: np.ndarray, units: Units) -> np.ndarray | None:
    """Which rows are copies, unless a guard stops the check. Rows are compared on the columns that a model reads."""
    unread: list[str] = []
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
    copies = guard_columns(X, true, classes, units, unread)
    return copies and copies.announced()


def _with_errors_guarded(rows: Evaluation, model: Model | None, X: Any) -> Evaluation:
    """Stop at errors that cluster by an id. Runs in time are made as long as their errors, or the fit's, call for."""
    design = rows.design
    if design.groups is None:
        guard_errors(X, rows.mistakes(), len(rows.truth.labels), design.copies)
    if not isinstance(design, InRuns):
        return rows
    fitted = rows_in_a_run(model.fit.run_length, model.fit.rows, model.fit.groups) if model else 0.0
    length = max(run_length(rows.mistakes(), design.codes), run_length_like(design.codes, fitted))
    return replace(rows, design=design.joined(length))


def _run_own(estimator: ModelEstimator, X: Any, y: np.ndarray, units: Units) -> _Run:
    model = estimator.model_
    true = model.schema.read_labels(y)
    views, digest = estimator._views_of(X), estimator._fingerprint(X, true)
    remedy = (
        "They can show nothing, so give rows that it never saw. To recompute its certificate from its training data, "
        "use `pbgnet verify`."
    )
    if digest == model.fit.fingerprint:
        raise VoidCertificateError(f"The model was fitted on these rows. {remedy}")
    refuse_seen(model, views, units, "The model", remedy)
    if model.predictor is None:
        with estimator._working():
            found = model.predict(estimator._read(X), device=check_device(estimator.device), careful=True)
        return _Run(model.schema.classes.labels, true, Outputs.of_classes(found.predicted, found.unsure), digest)
    with estimator._working():
        outputs = model.outputs(estimator._read(X), check_device(estimator.device), careful=True)
    return _Run(model.schema.classes.labels, true, outputs, digest)


def _run_other(model: Any, X: Any, y: np.ndarray, units: Units) -> _Run:
    if hasattr(model, "predict"):  # such as a Pipeline that ends in a model of ours
        refuse_rows_seen_by([model], X, units)
    if is_torch(model, "Module"):
        from pbgnet.estimators.modules import ModuleClassifier

        model = ModuleClassifier(model, X, find_classes(y)[0])
    predict = getattr(model, "predict", model)
    if not callable(predict):
        raise InputError(
            f"check takes a fitted classifier or a function from rows to labels, but got {type(model).__name__}."
        )
    predicted = np.asarray(predict(X))
    if predicted.shape not in ((len(y),), (len(y), 1)):
        raise InputError(
            f"The model gave shape {predicted.shape} for {len(y):,} rows. It must give one label for each row."
        )
    predicted = predicted.ravel()
    expected = {*np.asarray(getattr(model, "classes_", ())).tolist(), *y.tolist()}
    known = expected | set(predicted.tolist())
    try:
        classes = np.array(sorted(known))
    except TypeError as error:
        raise InputError(
            "The model's predictions and the labels mix text and numbers. Convert them to one type."
        ) from error
    if len(classes) > MAX_CLASSES or any(
        isinstance(each, float) and not each.is_integer() for each in known - expected
    ):
        raise InputError("The model's outputs are not among the labels. It must give classes, and not scores.")
    true, said = (np.searchsorted(classes, np.array(each.tolist())) for each in (y, predicted))
    return _Run(classes, true, Outputs.of_classes(said), None)


def _trials(c: Certificate, rule: DecisionRule, rows: Evaluation, delta: float) -> tuple[Trial, ...]:
    unit, design = c.main_claim.unit, rows.design
    if unit not in (design.unit, "row"):
        return ()  # a mean over runs says nothing of a mean over groups
    claims = [claim for claim in c.claims if claim.predictor == c.rule]
    questions = [claim.question for claim in claims]
    # A near-tie counts against a claim when it is made, and here in its favour, as the row that it was.
    rows = replace(rows, outputs=rows.outputs._replace(rounding_error=None, unsure=None))
    if unit == design.unit or design.groups is None:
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
    errors, n = tally.distinct or (tally.errors, tally.n)
    blocks = n // largest
    return Tally(tally.question, errors / max(n, 1) * blocks, blocks, unit="group")
