"""From a fitted model and its training data to a certified ONNX file."""

import copy
import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet import progress
from pbgnet.atomic import atomic_write, check_writable
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.base import NetClassifier
from pbgnet.estimators.inputs import check_labels, check_rows, take_rows
from pbgnet.export.certificate import DrawCertificate, certify_draw
from pbgnet.export.refusals import check_exportable
from pbgnet.export.tree import Tree
from pbgnet.kernels.noise import torch_generator
from pbgnet.kernels.runtime import fork_safe
from pbgnet.nn.sign import SignNetwork
from pbgnet.sample.columns import match_columns
from pbgnet.sample.fingerprint import fingerprint
from pbgnet.sample.labels import label_indices

_CELLS_AT_ONCE = 1 << 22
_USE_THE_TRAINING_DATA = "Give the data that the model was fitted on, with all its columns and its rows in their order."


@dataclass(frozen=True, eq=False)
class ExportedNetwork:
    """The network that `export_onnx` wrote. `certificate` bounds the error of `predict` and of the file."""

    certificate: DrawCertificate
    _model: NetClassifier = field(repr=False)
    _tree: Tree = field(repr=False)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's label, computed without ONNX."""
        found = [self._tree.classify(cells)[0] for _, cells in _pieces(self._model, check_rows(X))]
        return self._model.classes_[np.concatenate(found)]

    def cells(self, X: Any) -> np.ndarray:
        """The file's input for these rows: numbers, days since 1970 and category indices, or NaN."""
        blocks = (cells for _, cells in _pieces(self._model, check_rows(X)))
        return np.concatenate([b.toarray() if sparse.issparse(b) else b for b in blocks], dtype=np.float64)


def export_onnx(model: NetClassifier, X: Any, y: Any, path: str | os.PathLike[str]) -> ExportedNetwork:
    """Draw one network from a `PBGNetClassifier`, certify it on the bound rows, and write it as ONNX.

    X and y are the training data. The model's seed fixes the draw: a bound on the best of several
    draws would be false, so there is no way to ask for another.
    """
    if not isinstance(model, NetClassifier) or not hasattr(model, "network_"):
        raise InputError(
            f"export_onnx takes a fitted PBGNetClassifier, and this {type(model).__name__} is not one. "
            "Fit one, or read one with pbgnet.load."
        )
    # A copy, so that the result outlives another fit of the same estimator.
    model = copy.copy(model)
    backbone, transformer = model.features_.backbone, model.features_.transformer
    check_exportable(
        model.architecture_.family,
        model.architecture_.sizes,
        None if backbone is None else backbone.kind,
        None if transformer is None else type(transformer).__name__,
    )
    check_writable(path)
    assert isinstance(model.network_, SignNetwork) and model.certificate_ is not None
    X, labels = _training_rows(model, X, y)
    is_bound = np.zeros(len(labels), bool)
    is_bound[model.bound_rows_] = True
    if is_bound.sum() != model.certificate_.n:
        raise VoidCertificateError("The model's split does not give its certificate's number of rows. Fit it again.")

    with fork_safe():
        drawn = model.network_.draw(torch_generator(model.seed_, "export"))
    weights = tuple(weight.flatten(0, 1).numpy() for weight in drawn.weights)
    tree = Tree(model.features_.encoder, weights, tuple(bias.flatten().numpy() for bias in drawn.biases))
    errors = near_ties = 0
    with progress.showing(model.verbose), progress.task("Measuring", len(labels)) as advance:
        for part, cells in _pieces(model, X):
            kept = np.flatnonzero(is_bound[part])
            found, unsure = tree.classify(cells[kept])
            errors += int(((found != labels[part][kept]) | unsure).sum())
            near_ties += int(unsure.sum())
            advance(cells.shape[0])
    certificate = certify_draw(model.certificate_, errors, near_ties, drawn.log_ratio, tree.size)
    _write(model, tree, certificate, path)
    return ExportedNetwork(certificate, model, tree)


def _training_rows(model: NetClassifier, X: Any, y: Any) -> tuple[Any, np.ndarray]:
    """X and its label indices, if they are the rows that the model was fitted on."""
    X, names = check_rows(X), list(getattr(model, "feature_names_in_", ()))
    named = isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns)
    if names and named:
        X = match_columns(X, names)
    fitted = (model.data_["rows"], *model.data_["row_shape"])
    if tuple(X.shape) != fitted:
        raise VoidCertificateError(
            f"This is not the training data: its shape is {tuple(X.shape)}, and not {fitted}. {_USE_THE_TRAINING_DATA}"
        )
    labels = label_indices(check_labels(y, X.shape[0]), model.classes_)
    if fingerprint(X, labels) != model.data_["fingerprint"]:
        raise VoidCertificateError(
            "This is not the training data: a cell, a label or the order of the rows differs from the model's "
            f"fingerprint. {_USE_THE_TRAINING_DATA}"
        )
    return X, labels


def _pieces(model: NetClassifier, X: Any) -> Iterator[tuple[slice, Any]]:
    """The rows' cells in order, flat, and a bounded number at a time."""
    X = model._matching_rows(X)
    stays_sparse = sparse.issparse(X) and model.features_.columns is None
    step = max(1, _CELLS_AT_ONCE // max(1, X.nnz // X.shape[0] if stays_sparse else math.prod(X.shape[1:])))
    for start in range(0, X.shape[0], step):
        part = slice(start, start + step)
        cells = model.features_.cells(take_rows(X, part), "cpu")
        yield part, cells if cells.ndim == 2 else cells.reshape(len(cells), -1)


def _label_array(classes: np.ndarray) -> np.ndarray:
    """Numbers and truth values stay what they are. Any other label becomes its text."""
    values = np.array(classes.tolist()) if classes.dtype.kind in "biufO" else classes
    if values.dtype.kind in "biuf":
        return values
    return np.array([str(label).encode(errors="replace").decode() for label in classes], object)


def _describe_input(model: NetClassifier) -> tuple[int, list[dict[str, Any]] | None]:
    """The number of cells in a row, and what each one is, unless they are an array's nameless numbers."""
    if model.features_.columns is None:
        names = getattr(model, "feature_names_in_", ())
        return model.n_features_in_, [{"name": name, "kind": "number"} for name in names] or None
    described = [
        {"name": column.name, "kind": column.kind}
        | ({"categories": column.categories} if column.kind == "category" else {})
        | {key: value for key in ("unit", "date_order") if (value := getattr(column, key))}
        for column in model.features_.columns
        if column.kind != "ignored"
    ]
    return len(described), described


def _write(model: NetClassifier, tree: Tree, certificate: DrawCertificate, path: str | os.PathLike[str]) -> None:
    from pbgnet.export.graph import build_model

    labels, (cells, columns) = _label_array(model.classes_), _describe_input(model)
    described = {
        "certificate": certificate.to_dict(),
        "labels": labels.tolist(),
        "columns": columns,
        "data": {key: model.data_[key] for key in ("rows", "row_shape", "fingerprint")},
    }
    metadata = {f"pbgnet.{key}": json.dumps(value, allow_nan=False) for key, value in described.items()}
    content = build_model(tree, cells, labels, str(certificate), metadata).SerializeToString()
    with atomic_write(path) as stream:
        stream.write(content)
