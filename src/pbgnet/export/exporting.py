"""From a fitted model and its training data to a certified ONNX file."""

import json
import os
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from pbgnet import notices, progress
from pbgnet.atomic import atomic_write, check_writable
from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.decisions import Outputs, joined, threshold_of
from pbgnet.certify.theorems import DrawTerms, Theorem, holdout_claim
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import CatoniDraw, Drawn
from pbgnet.claims.plan import Tally
from pbgnet.claims.predictors import DRAW, NETWORK
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.base import ModelEstimator
from pbgnet.estimators.inputs import check_labels, check_rows
from pbgnet.export.certificate import DrawCertificate
from pbgnet.export.text import CELLS, Spellings, newly_spelled, seen_spellings, text_inputs
from pbgnet.model.description import describe_model
from pbgnet.model.model import Model
from pbgnet.predictors.predictor import Predictor
from pbgnet.predictors.readers import Sentences
from pbgnet.tables.keys import derive_key
from pbgnet.tables.rows import dense, flat
from pbgnet.tables.sample import BoundSample, Sample

_USE_THE_TRAINING_DATA = "Give the data that the model was fitted on, with all its columns and its rows in their order."


@dataclass(frozen=True, eq=False)
class ExportedNetwork:
    """The network that `export_onnx` wrote. `certificate` bounds the error of `predict` and of the file."""

    certificate: DrawCertificate
    _model: Model = field(repr=False)
    _takes_text: bool = field(default=False, repr=False)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label or number, computed without ONNX."""
        return self._model.schema.named(self._model.predict(check_rows(X), NETWORK).predicted)

    def cells(self, X: Any) -> np.ndarray:
        """These rows as numbers, days since 1970 and category indices, or NaN. An image's pixels are flattened.

        A text column gives its length, and its hashed n-grams follow all the columns.
        """
        pieces = (self._model.read(piece) for _, piece in self._model.pieces(check_rows(X)))
        return np.concatenate([flat(dense(piece)) for piece in pieces], dtype=np.float64)

    def inputs(self, X: Any) -> dict[str, np.ndarray]:
        """The file's inputs for these rows, by name."""
        cells = self.cells(X)
        return text_inputs(self._model, check_rows(X), cells) if self._takes_text else {CELLS: cells}


def export_onnx(
    model: ModelEstimator, X: Any, y: Any, path: str | os.PathLike[str], *, text_categories: bool = False
) -> ExportedNetwork:
    """Write the model's deployed network as ONNX, or else one network drawn from its posterior and certified here.

    X and y are the training data. The model fixes any draw: a bound on the best of several would be false, so
    there is no way to ask for another. With `text_categories`, the file takes categories as text.
    """
    if not isinstance(model, ModelEstimator) or not hasattr(model, "model_"):
        raise InputError(
            f"export_onnx takes a fitted pbgnet classifier or regressor, and this {type(model).__name__} "
            "is not one. Fit one, or read one with pbgnet.load."
        )
    with progress.showing(model.verbose):
        return export_model(model.model_, X, y, path, text_categories=text_categories)


def check_exportable(model: Model) -> None:
    model.require_own().refuse_if_invalid()
    if model.predictor is None:
        model.require_posterior().architecture.check_drawable()
    if model.transformer is not None:
        raise InputError(
            f"This model reads its rows through a {model.transformer.title}, which the ONNX file cannot hold. "
            "Fit with preprocessor='auto', 'standard', None or one of scikit-learn's scalers."
        )
    if isinstance(model.text, Sentences):
        raise InputError(
            "This model reads its text through a pretrained encoder, which the ONNX file cannot hold. "
            "Fit without a backbone, to use hashed n-grams."
        )
    if model.pretrained is not None:
        raise InputError(
            f"This model reads its rows through a backbone ({model.pretrained.kind}), which the ONNX file cannot hold. "
            "Fit with backbone='cnn' or 'hog', or on the features of a backbone that never saw these rows."
        )
    if find_spec("onnx") is None:
        raise InputError("Export needs the onnx package. Install it with: pip install onnx")


def export_model(
    model: Model, X: Any, y: Any, path: str | os.PathLike[str], *, text_categories: bool
) -> ExportedNetwork:
    check_exportable(model)
    check_writable(path)
    sample, c, deployed = _training_sample(model, X, y), model.shown_certificate, model.predictor
    assert c is not None
    prior, bound = sample.split(model.fit.seed, deployed.prior_rows if deployed else model.fit.prior_rows)
    if bound.unit_count != (c.claim() if deployed else c.gibbs_claim).n:
        raise VoidCertificateError("The model's split does not give its certificate's number of rows. Fit it again.")
    predictor, theorem = (deployed, _same_theorem(c)) if deployed else _draw(model, c)
    model = replace(model, predictor=predictor)
    misread = newly_spelled(model, prior.take(), bound.take()) if text_categories else np.zeros(len(bound), bool)
    if misread.any() and (c.promises or c.basis.prevalence or model.picks or model.schema.number):
        raise InputError(
            "Some bound rows spell a category in a way that no prior row does, so this model's claims do not cover a "
            "file that takes text. Export without text categories, or tidy the column's spellings and fit again."
        )
    claim = c.claim() if deployed and not misread.any() else theorem(_tally(model, predictor, bound, misread))
    if misread.any():
        notices.warn(
            f"{misread.sum():,} bound row(s) spell a category in a way that no prior row does. New rows may too, and "
            "the file would not know them, so its bound counts those rows as errors. To avoid that, export without "
            "text categories, or tidy the column's spellings."
        )
    certificate = DrawCertificate.of(
        claim, predictor.network.size, c, describe_model(replace(model, predictor=predictor))
    )
    _write(model, predictor, certificate, seen_spellings(model, sample.X) if text_categories else [], path)
    return ExportedNetwork(certificate, model, text_categories)


def _draw(model: Model, c: Certificate) -> tuple[Predictor, Theorem]:
    """One network from the posterior, and the way from its errors to its claim."""
    from pbgnet.pacbayes.draws import draw_predictors, frozen_seed  # it loads torch

    fit, terms = model.fit, DrawTerms(c.delta, c.priors, c.scale_index)
    seed = frozen_seed(fit.seed, model.require_posterior(), model.text, fit.fingerprint, fit.prior_rows)
    ((drawn, log_ratio),) = draw_predictors(model.require_posterior(), derive_key(seed, "export"), 1, fit.prior_rows)
    return drawn, lambda tally: terms.claim(DRAW, tally, log_ratio, drawn.network.size)


def _same_theorem(c: Certificate) -> Theorem:
    """The way to the deployed network's claim, from another count of its errors."""
    own, draw = c.claim(), c.claim().evidence
    if not isinstance(draw, Drawn):
        return lambda tally: holdout_claim(own.predictor, tally, c.delta, own.priors)
    terms = DrawTerms(c.delta, own.priors, c.scale_index, draw.draws, catoni=isinstance(draw, CatoniDraw))
    return lambda tally: terms.claim(own.predictor, tally, draw.log_ratio, draw.weights)


def _tally(model: Model, predictor: Predictor, bound: BoundSample, misread: np.ndarray) -> Tally:
    labels, batches = model.schema.classes.values, progress.track(bound.batches(), "Measuring")
    found = joined([predictor.predict(model.read(bound.take(part)), labels, careful=True) for part in batches])
    outputs = Outputs.of_classes(found.predicted, found.unsure | misread)
    tally = Evaluation(outputs, Truth(bound.labels, labels), bound.design).overall()
    return tally._replace(near_ties=int(found.unsure.sum()))


def _training_sample(model: Model, X: Any, y: Any) -> Sample:
    """The rows, if they are those that the model was fitted on."""
    X, classes = check_rows(X), model.schema.classes.labels
    try:
        X = model.schema.align(X, training=True)
    except InputError as error:
        raise VoidCertificateError(f"This is not the training data. {error}") from error
    if X.shape[0] != model.fit.rows:
        raise VoidCertificateError(
            f"This is not the training data: it has {X.shape[0]:,} rows, and not {model.fit.rows:,}. "
            f"{_USE_THE_TRAINING_DATA}"
        )
    labels = model.schema.read_labels(check_labels(y, X))
    if model.schema.fingerprint(X, labels) != model.fit.fingerprint:
        raise VoidCertificateError(
            "This is not the training data: a cell, a label or the order of the rows differs from the model's "
            f"fingerprint. {_USE_THE_TRAINING_DATA}"
        )
    return model.fit.sample(X, labels, classes)


def _label_array(classes: np.ndarray) -> np.ndarray:
    """Numbers and truth values stay what they are. Any other label becomes its text."""
    values = np.array(classes.tolist()) if classes.dtype.kind in "biufO" else classes
    if values.dtype.kind in "biuf":
        return values
    return np.array([str(label).encode(errors="replace").decode() for label in classes], object)


def _describe_input(model: Model) -> tuple[int, list[dict[str, Any]] | None]:
    """The number of cells in a row, and what each one is, unless they are an array's nameless numbers."""
    schema = model.schema
    if schema.columns is None:
        return schema.width, [{"name": name, "kind": "number"} for name in schema.names or ()] or None
    described = [
        {"name": column.name, "kind": column.kind}
        | ({"categories": column.categories} if column.kind == "category" else {})
        | {key: value for key in ("unit", "date_order", "durations") if (value := getattr(column, key))}
        for column in schema.columns
        if column.used
    ]
    for each in described:
        if each["kind"] == "text" and model.text:
            each["buckets"] = model.text.width
    return model.read_cells, described


def _write(
    model: Model,
    predictor: Predictor,
    certificate: DrawCertificate,
    spellings: list[Spellings],
    path: str | os.PathLike[str],
) -> None:
    from pbgnet.export.graph import build_model

    labels, (cells, columns) = _label_array(model.schema.classes.labels), _describe_input(model)
    described: dict[str, Any] = {
        "certificate": certificate.to_dict(),
        "labels": labels.tolist(),
        "columns": columns,
        "data": {"rows": model.fit.rows, "row_shape": model.schema.row_shape, "fingerprint": model.fit.fingerprint},
    }
    if model.schema.number:
        described["target_unit"] = model.schema.target_unit
    metadata = {f"pbgnet.{key}": json.dumps(value, allow_nan=False) for key, value in described.items()}
    content = build_model(
        predictor,
        threshold_of(predictor, model.schema.classes.values),
        cells,
        labels,
        certificate.details(),
        metadata,
        spellings,
    ).SerializeToString()
    with atomic_write(path) as stream:
        stream.write(content)
