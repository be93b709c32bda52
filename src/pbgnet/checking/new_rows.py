"""A model's outputs on labelled rows that it never saw."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.decisions import Outputs
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.design import design_of
from pbgnet.claims.reported import find
from pbgnet.claims.rule import DecisionRule
from pbgnet.devices import check_device, is_torch
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.adapting import class_scores
from pbgnet.estimators.base import ModelEstimator
from pbgnet.estimators.inputs import as_table, check_labels, check_rows
from pbgnet.estimators.persistence import load
from pbgnet.estimators.probes import are_class_scores
from pbgnet.estimators.seen_rows import refuse_rows_seen_by
from pbgnet.fitting.seen import refuse_seen
from pbgnet.guards.batches import unordered_digest
from pbgnet.guards.sampling import largest_weight, refuse_unused_weights
from pbgnet.limits import MAX_CLASSES
from pbgnet.model.model import Model
from pbgnet.predictions.sampling import check_labelling, warn_of_unlabelled, with_weights
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.columns import Column
from pbgnet.tables.grades import read_weights
from pbgnet.tables.labels import as_series, find_classes, has_label, only_labelled
from pbgnet.tables.names import listing
from pbgnet.tables.rows import from_arrow, require_same_index
from pbgnet.tables.schema import Classes, Schema, has_names
from pbgnet.tables.subgroups import subgroup_masks
from pbgnet.tables.units import Units, read_units, unit_cells


class _Run(NamedTuple):
    """A model's outputs on the rows, their truth, and their fingerprint if it can be taken."""

    classes: np.ndarray
    true: np.ndarray
    outputs: Outputs
    digest: str | None


class NewRows(NamedTuple):
    """`own` is None for a model from outside that has no certificate. `X` are the rows, as a table if they are one.

    Attributes:
        positions: Each row's place among those that were given, of which some may have had no label.
        probabilities: Whether a model from outside gives those.
        of_outputs: Whether `X` holds a certificate's new outputs, and not a model's inputs.
    """

    own: Model | None
    name: str
    X: Any
    classes: np.ndarray
    true: np.ndarray
    outputs: Outputs
    digest: str | None
    units: Units
    positions: np.ndarray
    unlabelled: int = 0
    weights: np.ndarray | None = None
    max_weight: float | None = None
    probabilities: bool = False
    of_outputs: bool = False

    @property
    def rule(self) -> DecisionRule:
        return self.own.predictor if self.own and self.own.predictor else DecisionRule()

    def evaluation(self, breakdowns: Sequence[Any], copies: np.ndarray | None = None) -> Evaluation:
        labels, schema = Classes.of(self.classes).values, self.own and self.own.schema
        masks = subgroup_masks(breakdowns, self.X)
        truth = Truth(self.true, labels, masks, bool(schema and schema.number), schema.grading if schema else None)
        design = design_of(self.units.codes, self.units.times, copies)
        if self.weights is not None and self.max_weight is not None:
            design = with_weights(design, self.weights, self.max_weight)
        return Evaluation(self.outputs, truth, design)


def model_in(source: Any) -> Model | None:
    """That of a fitted pbgnet estimator or of a certificate of outputs."""
    if isinstance(source, Certificate):
        if not isinstance(source.run, Model):
            raise InputError("This certificate belongs to a model that predicts. Give the model itself, and its rows.")
        return source.run
    return source.model_ if isinstance(source, ModelEstimator) and hasattr(source, "model_") else None


def read_new_rows(
    model: Any,
    X: Any,
    y: Any,
    groups: Any,
    time: Any,
    weights: Any,
    max_weight: float | None,
    metrics: Sequence[str] = (),
) -> NewRows:
    """`model` is as `check` takes it. It gives scores too, if it has to for these `metrics`."""
    is_path = isinstance(model, str | os.PathLike)
    name = os.path.basename(model) if is_path else getattr(model, "__name__", type(model).__name__)
    model = load(model) if is_path else model
    own, scored = model_in(model), any(find(each)[0].metric.reads_scores for each in metrics)
    if own is not None and isinstance(model, Certificate):
        found, weights, max_weight = _read_outputs(own, name, X, y, groups, time, weights, max_weight, scored=scored)
    else:
        rows = check_rows(X) if own and not own.prediction_columns else as_table(X)
        y = check_labels(y, rows, groups=groups, time=time, weights=weights)
        if len(y) == 0:
            raise InputError("There are no rows to check. Give some labelled rows.")
        units = _units_for(own, rows, groups, time) if own else read_units(rows, groups, time)
        run = _run_own(model, X, y, units) if own else _run_other(model, X, y, units, scored=scored)
        found = NewRows(own, name, rows, *run, units, np.arange(len(y)), probabilities=hasattr(model, "predict_proba"))
    if weights is None:
        if max_weight is not None:
            raise InputError("max_weight (--max-weight) describes weights, and there are none. Give them (--weight).")
        return found
    cells = unit_cells(weights, found.X, "weights")[0]
    weights = read_weights(cells.rename(cells.name or "weights"))
    return found._replace(weights=weights, max_weight=largest_weight(weights, max_weight))


def for_new_outputs(model: Model, *, scored: bool = False) -> Model:
    """A certificate of outputs, which asks new rows only for the columns that its claims read."""
    predictor: Any = model.predictor
    columns, wanted, c = predictor.prediction_columns, predictor.requirement, model.certificate
    scored = scored or bool(c and any(claim.metric.reads_scores for claim in c.claims))
    if wanted is not None and wanted.label is not None:  # the threshold overrules the model's own predictions
        columns = replace(columns, prediction=None)
    elif columns.prediction is not None and not (scored or wanted or predictor.coverage):
        columns = replace(columns, scores=())
    needed = replace(columns, versus=(), judge=None, weight=None).names
    kinds = tuple(each if each.name in needed else Column(each.name, "ignored") for each in model.schema.columns or ())
    predictor = replace(predictor, prediction_columns=replace(columns, versus=()))
    return replace(model, schema=replace(model.schema, columns=kinds), predictor=predictor)


def _read_outputs(
    saved: Model,
    name: str,
    X: Any,
    y: Any,
    groups: Any,
    time: Any,
    weights: Any,
    max_weight: float | None,
    *,
    scored: bool,
) -> tuple[NewRows, Any, float | None]:
    """New outputs for a certificate, the weights of their labelled rows, and the largest weight if that is known."""
    model = for_new_outputs(saved, scored=scored)
    columns: Any = model.prediction_columns
    given, schema = _as_outputs(from_arrow(X), columns), model.schema
    if y is None and not schema.grading:
        raise InputError("Give the new rows' true labels (y).")
    y = pd.Series(np.zeros(len(given)), given.index) if schema.grading else y
    require_same_index(outputs=X, y=y, groups=groups, time=time, weights=weights)
    if len(y := as_series(from_arrow(y))) != len(given) or len(y) == 0:
        raise InputError(f"There are {len(given):,} rows of outputs and {len(y):,} labels. Give one for each row.")
    table = schema.align(given)
    judge, weight = (
        each if each and has_label(table[each]).any() else None for each in (columns.judge, columns.weight)
    )
    columns, weights = replace(columns, judge=judge, weight=weight), weight if weights is None else weights
    labelled = has_label(y, words=weights is not None, classes=schema.classes.values)
    if weights is None:
        refuse_unused_weights(given, [each.column for each in model.fit.breakdowns] + columns.names)
        if cast(Any, saved.prediction_columns).weight:
            raise InputError(
                "The certificate's rows had sampling weights, and these have none. Give them (--weight, or weights=). "
                "If these rows are a plain random sample, give each the weight 1."
            )
    outputs = replace(columns, weight=None).names
    max_weight = check_labelling(given.assign(**table[columns.names]), labelled, outputs, groups, weights, max_weight)
    table, given, y, groups, time, weights = only_labelled(labelled, table, given, y, groups, time, weights)
    warn_of_unlabelled(unlabelled := int(np.sum(~labelled)))
    true = schema.read_labels(y)
    digest, found, first = saved.schema.fingerprint(table, true), columns.outputs(table, schema), slice(model.fit.rows)
    reordered = model.fit.unordered and model.fit.unordered == unordered_digest(true[first], found.values[first])
    if digest == model.fit.fingerprint or reordered:
        raise VoidCertificateError(
            "The certificate was made from these very rows, so they can show nothing. Give new rows. To recompute it, "
            "use `pbgnet verify`."
        )
    model = replace(model, predictor=replace(cast(Any, model.predictor), prediction_columns=columns))
    given = given.assign(**table[columns.names])
    units, positions = _units_for(model, given, groups, time), np.flatnonzero(labelled)
    run = _Run(schema.classes.labels, true, found, digest)
    return NewRows(model, name, given, *run, units, positions, unlabelled, of_outputs=True), weights, max_weight


def _as_outputs(X: Any, columns: PredictionColumns) -> pd.DataFrame:
    """A table with named columns, from such a table or from the needed columns alone, in their order."""
    needed = replace(columns, judge=None, weight=None).names
    table = pd.DataFrame(
        X
        if isinstance(X, Mapping | pd.DataFrame | pd.Series)
        else np.asarray(X.tolist() if hasattr(X, "detach") else X)
    )
    if has_names(table) and not isinstance(X, pd.Series) and (table.shape[1] > 1 or len(needed) > 1):
        return table.rename(columns=str)
    if table.shape[1] == 2 and len(needed) == len(columns.scores) == 1:  # as predict_proba gives them
        table = table.iloc[:, [columns.positive]]
    if table.shape[1] != len(needed):
        raise InputError(
            f"The certificate reads the columns {listing(needed)}, and the outputs have {table.shape[1]} without those "
            "names. Give a DataFrame or a dict with those columns."
        )
    return table.set_axis(needed, axis=1)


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


def _run_other(model: Any, X: Any, y: np.ndarray, units: Units, *, scored: bool) -> _Run:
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
    return _Run(classes, true, _with_scores(model, X, classes, said) if scored else Outputs.of_classes(said), None)


def _with_scores(model: Any, X: Any, classes: np.ndarray, said: np.ndarray) -> Outputs:
    """Without scores that are one for each class, it gives the predictions alone."""
    probabilities = hasattr(model, "predict_proba")
    if not hasattr(model, "classes_") or not (probabilities or hasattr(model, "decision_function")):
        return Outputs.of_classes(said)
    scores = class_scores(model, X, classes)
    if scores is None or not (probabilities or len(classes) == 2 or are_class_scores(said, scores)):
        return Outputs.of_classes(said)
    columns = PredictionColumns(scores=tuple(map(str, classes)), probabilities=probabilities)
    return columns.outputs_of(said, scores, Schema.of(scores, classes))
