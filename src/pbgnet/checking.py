"""Fresh claims from labelled rows that a model never saw. They rest on nothing that its author says."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from pbgnet import notices
from pbgnet.bounds.theorems import holdout_claim, lower_bound
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.checkup import Checkup, Trial
from pbgnet.claims.ledger import check_delta
from pbgnet.claims.predictors import TESTED
from pbgnet.claims.questions import Question, list_questions
from pbgnet.claims.risks import Outcomes, baseline_risk, confusion
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators import load
from pbgnet.estimators.base import NetClassifier
from pbgnet.estimators.inputs import check_labels, check_rows
from pbgnet.learning.overlap import shared_rows
from pbgnet.limits import MAX_CLASSES
from pbgnet.model.model import Model
from pbgnet.model.predictors import Predictions
from pbgnet.sample.groups import read_groups
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.labels import label_indices
from pbgnet.sample.rows import as_rows
from pbgnet.sample.schema import Classes
from pbgnet.sample.subgroups import read_report_by, subgroup_masks


def check(model: Any, X: Any, y: Any, groups: Any = None, delta: float = 0.05, *, report_by: Any = None) -> Checkup:
    """Certify a model on new rows, and test its own claims against them.

    Args:
        model: A fitted pbgnet classifier or its file's path, any other fitted classifier, or a function from rows
            to labels. It must treat each row alone, and must never have seen these rows.
        groups: Each row's group, or the name of its column. A model that was fitted with groups needs them.
        report_by: A dict from columns to the values that get claims of their own, besides the model's subgroups.
    """
    delta, model = check_delta(delta), load(model) if isinstance(model, str | os.PathLike) else model
    own = model.model_ if isinstance(model, NetClassifier) and hasattr(model, "model_") else None
    rows = check_rows(X) if own else _rows_or_none(X)
    y = check_labels(y, len(X) if rows is None else rows.shape[0])
    if len(y) == 0:
        raise InputError("There are no rows to check. Give some labelled rows.")
    if own is not None and own.fit.groups and groups is None and (groups := own.fit.group_column) is None:
        raise InputError(
            "This model's claims are about groups. Give the new rows' groups (groups=, or --groups COLUMN)."
        )
    codes = None if groups is None else read_groups(groups, np.empty((len(y), 0)) if rows is None else rows)[0]
    with notices.keeping() as warnings:
        classes, true, found, digest = _run_own(model, own, rows, y, codes) if own else _run_other(model, X, y)
        if rows is not None:
            warn_if_dependent(rows, true, groups=codes)

    labels, target = Classes.of(classes).values, own.target if own else None
    breakdowns = {each.column: each for each in (own.fit.breakdowns if own else ())}
    if report_by is not None and not (
        isinstance(report_by, Mapping) and all(v is not None for v in report_by.values())
    ):
        raise InputError(
            "Subgroups must be fixed without these rows, so give their values: report_by={'sex': ['F', 'M']}."
        )
    added = [each for each in read_report_by(report_by, rows, len(labels)) if each.column not in breakdowns]
    outcomes = Outcomes(true, found.classes, found.unsure, codes, subgroup_masks([*breakdowns.values(), *added], rows))
    # The threshold is fixed by now, so no claim pays for it.
    questions = [q._replace(thresholds=1) for q in list_questions(labels, list(outcomes.subgroups), target)]
    claims = [holdout_claim(TESTED, q.tally(labels, outcomes, found.answers(outcomes)), delta, 1) for q in questions]
    certificate = Certificate(claims=claims, rule=TESTED, baseline_risk=baseline_risk(true, codes))
    trials = _trials(own.certificate, labels, outcomes, found, delta) if own and own.certificate else ()
    return Checkup(certificate, trials, labels, confusion(outcomes), len(y), digest, tuple(warnings))


def _rows_or_none(X: Any) -> Any:
    """Another model may read what pbgnet cannot, such as a list of sentences."""
    try:
        return as_rows(X)
    except InputError:
        return None


def _run_own(
    estimator: NetClassifier, model: Model, X: Any, y: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, Predictions, str]:
    classes = model.schema.classes.labels
    true = label_indices(y, classes)
    with notices.muted():  # predicting gives the same warnings
        rows = model.schema.align(X)
        views = model.features.steps[0].views(rows, model.features.read(rows, "cpu"))
    digest = model.schema.fingerprint(rows, true)
    if digest == model.fit.fingerprint or shared_rows(
        (model.fit.row_sample, *model.fit.earlier_samples), views, groups
    ):
        raise VoidCertificateError(
            "The model was fitted on these rows, or on many of them, so they can show nothing. Give rows that it never "
            "saw. To recompute its certificate from its training data, use `pbgnet verify`."
        )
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
    return classes, true, Predictions(said, np.zeros(len(y), bool), np.empty((len(y), 0))), None


def _trials(
    c: Certificate, labels: tuple[Any, ...], outcomes: Outcomes, found: Predictions, delta: float
) -> tuple[Trial, ...]:
    """A near-tie counts against a claim when it is made, and here in its favour, as the row that it was."""
    sure = np.zeros(len(outcomes.true), bool)
    outcomes = outcomes._replace(unsure=sure)
    answers = found._replace(may_abstain=sure).answers(outcomes)
    claims = [claim for claim in c.claims if claim.predictor == c.rule]
    tallies = (Question(claim.risk, claim.label, claim.subgroup).tally(labels, outcomes, answers) for claim in claims)
    return tuple(
        Trial(claim, lower_bound(tally, delta / len(claims))) for claim, tally in zip(claims, tallies, strict=True)
    )
