"""The order of the checks, and what lies beyond them."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import TwiceGibbs
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.claims.summary import headline
from pbgnet.errors import DependentRowsError, InputError
from pbgnet.guards import guard
from pbgnet.guards.runs import trial_run_length
from pbgnet.guards.table import Table
from pbgnet.limits import MAX_PASSES
from pbgnet.model.model import Model
from pbgnet.model.record import class_counts
from pbgnet.storage import read_model_file
from pbgnet.storage.model_file import ModelFile, validated
from pbgnet.tables.labels import has_label, only_labelled
from pbgnet.tables.rows import require_same_index
from pbgnet.tables.units import Units
from pbgnet.verify import noise
from pbgnet.verify.assumptions import caveats, unchecked
from pbgnet.verify.deployed import check_draw, check_errors, check_set_aside
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.posterior import Network, check_risks
from pbgnet.verify.predictions import check_predictions
from pbgnet.verify.priors import check_prior, prior_cost
from pbgnet.verify.rows import BackboneFunction, Inputs, check_backbone
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import check_claims
from pbgnet.verify.verdict import Check, Verdict, compare
from pbgnet.verify.weights import Layer, read_layers, total_kl

KL_TOLERANCE = 1e-9  # as a fraction of 1 + KL; the certificate adds as much for rounding

_TWINS: dict[str, Callable[[list[Layer], Any], Network]] = {
    "sign": lambda layers, architecture: SignNetwork(layers),
    "gaussian": lambda layers, a: GaussianNetwork(layers, a.activation, a.image_shape),
}


def verify(
    model: ModelFile | str | os.PathLike[str],
    X: Any,
    y: Any = None,
    *,
    backbone: BackboneFunction | None = None,
    groups: Any = None,
    time: Any = None,
) -> Verdict:
    """Recompute a model's certificate from its file and the rows that it was fitted on.

    Args:
        model: A model file's path, or its contents.
        X: All the rows that `fit` was given, in the same order. For a model from outside, its table of predictions.
        y: Their labels. A certificate of grades needs none.
        backbone: For a model with a pretrained backbone or your own module: a function from an array of
            rows to their features.
        groups: The groups that `fit` was given, unless a column of X holds them.
        time: Likewise the times.

    Raises:
        InputError: If the file is damaged or has no certificate, or X has other columns. Other rows or
            labels, like a certificate that does not recompute, give a verdict that is not `ok`.
    """
    if not isinstance(model, ModelFile | str | os.PathLike):
        raise InputError(f"verify reads a model file, but got {type(model).__name__}. Save it, and pass the path.")
    stated = (validated(model) if isinstance(model, ModelFile) else read_model_file(model)).parsed()
    return _verify(stated, X, y, backbone, groups, time)


def _verify(model: Model, X: Any, y: Any, backbone: BackboneFunction | None, groups: Any, time: Any) -> Verdict:
    c = require_certificate(model)
    check_backbone(model, backbone)
    require_same_index(X=X, y=y, groups=groups, time=time)
    if model.prediction_columns and np.ndim(X) == 1:  # the one column of predictions or scores
        X = pd.DataFrame({0: X})
    X = model.schema.align(X, training=True)
    if model.schema.grading:
        y = np.zeros(len(X))
    unlabelled = []
    if c.basis.unlabelled and np.shape(y) == (len(X),):
        kept = has_label(y, words=True, classes=model.schema.classes.values)
        unlabelled = [
            compare("rows without a label", c.basis.unlabelled, int(np.sum(~kept)), note="Give all the rows.")
        ]
        X, y, groups, time = only_labelled(kept, X, y, groups, time)

    # An altered file may overflow, and then fails its checks.
    with np.errstate(all="ignore"):
        twins = model.posterior and (_twin(model, prior=False), _twin(model, prior=True))
        checks, labels = _check_data(model, X, y)
        checks += unlabelled
        codes, units = model.fit.row_groups, model.fit.units_of(X, groups, time)
        checks += _check_units(model, c, codes, units) + check_set_aside(model)
        n = _units(model, codes)
        checks += _check_counts(model, c, twins[0], n) if twins else []
        measurable = _passed(checks)
        if twins:
            checks += (
                check_prior(model, c, twins[1]) + _check_weights(model, c, *twins) + check_draw(model, c, *twins, n)
            )
        if measurable and labels is not None:
            split = Split(model, X, labels, codes, model.fit.prior_rows, model.fit.row_copies)
            checks += split.check_groups() + _check_copies(model, X, labels)

            def measure(inputs: Inputs) -> list[Check]:
                of_posterior = check_risks(model, c, *twins, inputs, split, noise.frozen_seed(model)) if twins else []
                return check_errors(model, c, inputs, split) + of_posterior

            risks = (
                check_predictions(model, c, split) if model.prediction_columns else measure(Inputs(model, X, backbone))
            )
            if isinstance(X, pd.DataFrame) and not model.prediction_columns and _passed(checks) and not _passed(risks):
                # Text does not say whether it was written from float32, and the fingerprint accepts both readings.
                rounded = measure(Inputs(model, X, backbone, single=True))
                risks = rounded if _passed(rounded) else risks
            checks += risks
        checks += check_claims(model, c)
    warnings = (
        _doubts(model, X, labels, units) if measurable and labels is not None and not model.prediction_columns else ()
    )
    # Claims repeat some figures, such as n, and a check that comes out the same is listed once.
    return Verdict(
        tuple(dict.fromkeys(checks)),
        unchecked(model, c),
        caveats(model, c),
        warnings,
        claim=headline(c.described(model.fit.group_column, model.schema.target_unit)),
    )


def require_certificate(model: Model) -> Certificate:
    if model.certificate is None:
        raise InputError(
            "This model is an ordinary tanh network, which has no certificate to verify. "
            "Fit a PBGNetClassifier or a GaussianNetClassifier."
        )
    return model.certificate


def _passed(checks: list[Check]) -> bool:
    return all(check.ok for check in checks)


def _twin(model: Model, *, prior: bool) -> Network:
    stated = model.require_posterior()
    layers = read_layers(stated.arrays, len(stated.architecture.weight_shapes()), prior=prior)
    return _TWINS[stated.architecture.family](layers, stated.architecture)


def _check_data(model: Model, X: Any, y: Any) -> tuple[list[Check], np.ndarray | None]:
    """The checks, and each row's class index if the labels can be read."""
    y = y if isinstance(y, pd.Series) else np.asarray(y, object if isinstance(y, list | tuple) else None)
    if y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"X has {X.shape[0]:,} rows, but y has shape {y.shape}. Give one label for each row.")
    remedy = "Give all the rows that the model was fitted on, unchanged and in the same order."
    count = compare("rows", model.fit.rows, X.shape[0], note=remedy)
    if not count.ok:
        return [count], None
    try:
        labels = model.schema.read_labels(y)
    except InputError as error:
        return [count, Check("labels", "the model's classes", "others", False, note=str(error))], None
    note, digest = f"A cell, a label or the rows' order differs. {remedy}", model.schema.fingerprint(X, labels)
    checks = [count, compare("fingerprint", model.fit.fingerprint, digest, note=note)]
    if model.fit.class_counts is not None and digest == model.fit.fingerprint:
        found = class_counts(labels, len(model.schema.classes))
        checks.append(compare("class counts", str(model.fit.class_counts), str(found), note="They were changed."))
    return checks, labels


def _check_units(model: Model, c: Certificate, codes: np.ndarray | None, units: Units) -> list[Check]:
    """Whether the file's groups or runs, and its period, are those of the data."""
    if codes is None or units.codes is None:
        note = "The model took every row for an independent draw."
        return [] if units.codes is None else [Check("groups", None, "some", False, note=note)]
    same = np.array_equal(units.codes, codes) and bool(units.clock) == bool(model.fit.clock)
    name, note = "runs" if model.fit.clock else "groups", "The rows were grouped otherwise."
    checks = [Check(name, model.fit.groups, int(units.codes.max()) + 1, same, note=note)]
    if same and c.period is not None:
        rows = noise.bound_rows(model.fit, (model.predictor or model.fit).prior_rows, codes)
        checks.append(compare("period", str(c.period), str(units.period(rows)), note="The bound rows span another."))
    return checks


def _unread(model: Model) -> dict[str, str]:
    columns = model.schema.columns or ()
    return {each.name: "ignored" for each in columns if not each.used and each.name in model.schema.headings}


def _check_copies(model: Model, X: Any, labels: np.ndarray) -> list[Check]:
    """A row that is said to be a copy follows its original, so a false one could take a hard row out of the bound."""
    if (originals := model.fit.row_originals) is None:
        return []
    digests = Table.of(X, _unread(model)).digests
    others = int(np.sum((digests != digests[originals]) | (labels != labels[originals])))
    return [compare("copies that differ from their originals", others, 0, note="They are other rows.")]


def _doubts(model: Model, X: Any, labels: np.ndarray, units: Units) -> tuple[str, ...]:
    """What the guards say of these rows. An earlier release had fewer, and an author may have overruled them."""
    fit, classes, doubts = model.fit, model.schema.classes.labels, []
    try:
        copies = guard(X, labels, classes, units, _unread(model))
    except DependentRowsError as error:
        return (f"The certificate is probably false. {error}",)
    if copies.copied.any() and not fit.copies:
        doubts.append(
            "Some rows are copies of others, more than chance explains, and the certificate counts each of them."
        )
    if fit.row_copies is not None and np.any(fit.row_copies & copies.copied & ~copies.mask):
        doubts.append(
            "The split was made before the copies were set apart, as in releases before 0.4. If only some rows were "
            "copied, the certificate may be false. Fit the model again."
        )
    if fit.clock and units.codes is not None:
        prior_runs = int(units.codes[noise.bound_rows(fit, fit.prior_rows, units.codes)].min())
        if trial_run_length(X, labels, len(classes), units.codes, prior_runs, _unread(model)) > 2 * fit.run_length:
            doubts.append("Errors come in spells that outlast the runs, so the certificate may be false. Fit it again.")
    return tuple(doubts)


def _units(model: Model, groups: np.ndarray | None) -> int:
    """How many rows or groups the posterior's bound has."""
    fit = model.fit
    if groups is None:
        return fit.rows - fit.prior_rows
    return len(np.unique(noise.bound_groups(fit, groups[noise.bound_rows(fit, fit.prior_rows, groups)])))


def _check_counts(model: Model, c: Certificate, posterior: Network, n: int) -> list[Check]:
    """n, the sampled terms and the rule must be those of this split and this family."""
    rule = posterior.rule
    terms = None if posterior.exact else n * min(max(1, (c.terms or 0) // n), MAX_PASSES)
    own = c.rule == NETWORK or (c.rule == PRIOR and model.prior_source != "random")
    wrong_n, wrong_rule = (
        "n must be the number of rows that the prior did not get.",
        "This model does not predict by that rule.",
    )
    return [
        *(
            compare("n", claim.n, n, note=wrong_n)
            for claim in c.claims
            if claim.is_overall and claim.predictor != NETWORK
        ),
        compare("terms", c.terms, terms, note="Sampled terms come in whole passes, and an exact risk has none."),
        compare("rule", c.rule, c.rule if own else rule, note=wrong_rule),
        *(compare("rule", k.predictor, rule, note=wrong_rule) for k in c.claims if isinstance(k.evidence, TwiceGibbs)),
    ]


def _check_weights(model: Model, c: Certificate, posterior: Network, prior: Network) -> list[Check]:
    kl = total_kl(posterior.layers, prior.layers, tree=posterior.is_tree) + prior_cost(model, prior)
    error, note = posterior.output_error(), "The certificate allows too little for numerical error."
    return [
        compare("KL", c.kl, kl, KL_TOLERANCE * (1 + c.kl), "The posterior or the prior is not the measured one."),
        # A larger allowance only loosens the bounds.
        Check("output error", c.output_error, error, c.output_error >= error * (1 - 1e-6), note=note),
    ]
