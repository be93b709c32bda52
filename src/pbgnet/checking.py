"""Fresh claims from labelled rows that a model never saw."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.certify.decisions import Predictions
from pbgnet.certify.outputs import Truth, make_claims
from pbgnet.certify.theorems import holdout_claim, lower_bound
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.checkup import Checkup, Trial
from pbgnet.claims.ledger import check_delta
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.questions import Question
from pbgnet.claims.risks import Tally, baseline_risk
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators import load
from pbgnet.estimators.base import NetClassifier
from pbgnet.estimators.inputs import check_labels, check_rows
from pbgnet.fitting.transfer import refuse_seen
from pbgnet.limits import MAX_CLASSES
from pbgnet.model.model import Model
from pbgnet.tables.guards import guard
from pbgnet.tables.labels import label_indices
from pbgnet.tables.names import locate
from pbgnet.tables.rows import as_rows
from pbgnet.tables.schema import Classes, has_names
from pbgnet.tables.subgroups import read_report_by, subgroup_masks
from pbgnet.tables.units import Units, read_units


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
        model: A fitted pbgnet classifier or its file's path, any other fitted classifier, or a function from rows
            to labels. It must treat each row alone, and must never have seen these rows. pbgnet tests that for its
            own models. For any other, the certificate says that it rests on your word.
        groups: Each row's group, or the name of its column. A model that was fitted with groups needs them.
        time: Each row's time, the name of its column, or "row-order". A model that was fitted with times needs them.
        independent: Your word that the rows are independent, as in `PBGNetClassifier`.
        report_by: A dict from columns to the values that get claims of their own, besides the model's subgroups.
    """
    is_path = isinstance(model, str | os.PathLike)
    name = os.path.basename(model) if is_path else getattr(model, "__name__", type(model).__name__)
    delta, model = check_delta(delta), load(model) if is_path else model
    own = model.model_ if isinstance(model, NetClassifier) and hasattr(model, "model_") else None
    rows = check_rows(X) if own else _as_table(X)
    y = check_labels(y, rows, groups=groups, time=time)
    if len(y) == 0:
        raise InputError("There are no rows to check. Give some labelled rows.")
    units = _units_for(own, rows, groups, time) if own else read_units(rows, groups, time)
    with notices.keeping() as warnings:
        classes, true, found, digest = _run_own(model, own, rows, y, units) if own else _run_other(model, X, y)
        copies = None if independent else _guarded(own, rows, true, classes, units)

    labels, target = Classes.of(classes).values, own.target if own else None
    breakdowns = {each.column: each for each in (own.fit.breakdowns if own else ())}
    if report_by is not None and not (
        isinstance(report_by, Mapping) and all(v is not None for v in report_by.values())
    ):
        raise InputError(
            "Subgroups must be fixed without these rows, so give their values: report_by={'sex': ['F', 'M']}."
        )
    added = [each for each in read_report_by(report_by, rows, len(labels)) if each.column not in breakdowns]
    truth = Truth(true, labels, units.codes, copies, subgroups=subgroup_masks([*breakdowns.values(), *added], rows))
    claims, confusion = make_claims(
        found, truth, partial(holdout_claim, TESTED, delta=delta, priors=1), target, walked=False
    )
    basis = Basis(bool(independent), units.period(), recognises_rows=bool(own and own.seen))
    certificate = Certificate(claims, TESTED, baseline_risk(true, units.codes)).resting_on(basis)
    certificate = certificate.described(
        units.group_column or (own.fit.group_column if own else None), own.threshold if own else None
    )
    trials = (
        _trials(own.certificate, certificate.main_claim.unit, truth, found, delta) if own and own.certificate else ()
    )
    return Checkup(certificate, trials, labels, confusion, len(y), digest, tuple(warnings), name)


def _as_table(X: Any) -> Any:
    """Another model may read what pbgnet cannot. Such rows have no columns here."""
    try:
        return as_rows(X)
    except InputError:
        return pd.DataFrame(index=X.index if isinstance(X, pd.Series) else range(len(X)))


def _units_for(model: Model, X: Any, groups: Any, time: Any) -> Units:
    """Those of the new rows, which must be of the model's own kind."""
    fit, clock = model.fit, model.fit.clock
    if fit.needs_groups and groups is None and (groups := fit.group_column) is None:
        raise InputError(
            "This model's claims are about groups. Give the new rows' groups (groups=, or --groups COLUMN)."
        )
    if clock is not None and time is None and (time := clock.argument) is None:
        raise InputError("This model was split by time. Give the new rows' times (time=, or --time COLUMN).")
    units = read_units(X, groups, time, like=clock)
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
    declared = None
    if isinstance(X, pd.DataFrame):
        names, unread = [str(name) for name in X.columns], {units.group_column, units.time_column}
        if model is not None and model.schema.names and model.schema.columns and has_names(X):
            read = locate([column.name for column in model.schema.columns if column.used], names)
            unread |= {name for j, name in enumerate(names) if j not in read}
        if unread.issuperset(names):
            return None
        declared = {name: "ignored" for name in names if name in unread}
    each = np.arange(len(true))
    return guard(X, true, classes, units, declared).later(true, each if units.codes is None else units.codes, each)


def _run_own(
    estimator: NetClassifier, model: Model, X: Any, y: np.ndarray, units: Units
) -> tuple[np.ndarray, np.ndarray, Predictions, str]:
    classes = model.schema.classes.labels
    true = label_indices(y, classes)
    with notices.muted():  # predicting gives the same warnings
        rows = model.schema.align(X)
        views = model.reader.views(rows, model.reader.read(rows))
    digest = model.schema.fingerprint(rows, true)
    remedy = (
        "They can show nothing, so give rows that it never saw. To recompute its certificate from its training data, "
        "use `pbgnet verify`."
    )
    if digest == model.fit.fingerprint:
        raise VoidCertificateError(f"The model was fitted on these rows. {remedy}")
    refuse_seen(model, views, units, "The model", remedy)
    return classes, true, estimator._predict(X, careful=True), digest


def _run_other(model: Any, X: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, Predictions, None]:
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
    return classes, true, Predictions.certain(said), None


def _trials(c: Certificate, unit: str, truth: Truth, found: Predictions, delta: float) -> tuple[Trial, ...]:
    """A near-tie counts against a claim when it is made, and here in its favour, as the row that it was."""
    if c.main_claim.unit not in (unit, "row"):
        return ()  # a mean over runs says nothing of a mean over groups
    sure, claims = np.zeros(len(truth.true), bool), [claim for claim in c.claims if claim.predictor == c.rule]
    questions = [Question(claim.risk, claim.label, claim.subgroup) for claim in claims]
    found = found._replace(unsure=sure, may_abstain=sure)
    if c.main_claim.unit == unit or truth.groups is None:
        tallies = truth.tallies(found, questions)
    else:
        largest = int(np.bincount(truth.groups).max())
        tallies = [_in_blocks(tally, largest) for tally in replace(truth, groups=None).tallies(found, questions)]
    return tuple(
        Trial(claim, lower_bound(tally, delta / len(claims))) for claim, tally in zip(claims, tallies, strict=True)
    )


def _in_blocks(tally: Tally, largest: int) -> Tally:
    """A rate over rows in groups of at most `largest` is as sure as a mean of n / `largest` independent terms.

    By Jensen's inequality, Chernoff's bound holds for terms with weights of at most one, with their sum as n.
    """
    errors, n = tally.fresh or (tally.errors, tally.n)
    blocks = n // largest
    return Tally(tally.risk, errors / max(n, 1) * blocks, blocks, grouped=True)
