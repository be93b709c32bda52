"""The way from the user's rows to a network's inputs, fitted on the prior rows alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone

from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.backbone import Backbone, image_shape
from pbgnet.estimators.inputs import check_rows, is_memory_mapped, row_slices, take_rows
from pbgnet.features.encoding import Encoder, Style, affine_encoder, fit_encoder
from pbgnet.learning.cnn import train_cnn
from pbgnet.learning.rows import Rows
from pbgnet.sample.columns import Column, infer_columns, parse_columns

_ROWS_TO_JUDGE_COLUMNS = 10
_MOST_CACHED_BYTES = 256 << 20
_MOST_FITTED_ROWS, _MOST_FITTED_CELLS = 5000, 20_000_000
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


@dataclass(frozen=True)
class FeatureMap:
    """rows → (`columns`, `transformer` or `backbone`, if any) → cells → `encoder` → features."""

    encoder: Encoder
    columns: tuple[Column, ...] | None = None
    transformer: Any = None
    backbone: Backbone | None = None

    def cells(self, X: Any, device: str) -> Any:
        if self.transformer is not None:
            try:
                cells = self.transformer.transform(X)
            except ValueError as error:
                raise InputError(
                    f"The preprocessor, which is fitted on the prior rows alone, cannot transform other rows: {error}. "
                    "Let it accept unseen values, as with handle_unknown='ignore'."
                ) from error
            return check_rows(cells if sparse.issparse(cells) else np.asarray(cells, np.float64))
        if self.columns is not None:
            if not isinstance(X, pd.DataFrame):
                X = pd.DataFrame(X.toarray() if sparse.issparse(X) else X, columns=[c.name for c in self.columns])
            return np.ascontiguousarray(parse_columns(X, list(self.columns)))
        if isinstance(X, pd.DataFrame):
            X = parse_columns(X, list(_as_numbers(X)))
        if self.backbone is not None:
            return self.backbone.features(X.toarray() if sparse.issparse(X) else X, device)
        return X

    def check_row_by_row(self, X: Any, device: str) -> None:
        """Refuse a user's transformer or module that is random, or lets one row affect another."""
        if self.transformer is None and (self.backbone is None or self.backbone.kind != "module"):
            return

        def dense(part: slice) -> np.ndarray:
            cells = self.cells(take_rows(X, part), device)
            return np.nan_to_num(cells.toarray() if sparse.issparse(cells) else cells)

        together = dense(slice(0, 8))
        alone = np.concatenate([dense(slice(k, k + 1)) for k in range(len(together))])
        if np.abs(together - alone).max() > 1e-3 * np.abs(together).max():
            raise VoidCertificateError(
                f"The {'preprocessor' if self.backbone is None else 'backbone'} gives a row other features in a batch "
                "than alone. Remove whatever is random or mixes rows, such as a mean over the batch."
            )

    def identifying(self, X: Any, cells: Any) -> Any:
        """What tells rows apart. A backbone's rounding may vary with the batch, so there it is the pixels."""
        return cells if self.backbone is None else X

    def rows(self, cells: Any, labels: np.ndarray, device: str, *, cache: bool = False) -> Rows:
        """All the rows, in order. They are encoded a batch at a time unless a `cache` is small enough."""
        n, width = cells.shape[0], self.encoder.width(math.prod(cells.shape[1:]))
        if self.encoder.source is not None and self.encoder.source.max() >= math.prod(cells.shape[1:]):
            raise InputError("The model reads more features than its backbone gives. Use the original backbone.")
        fetch: Any = _Encoding(self.encoder, cells)
        stays_sparse = sparse.issparse(fetch(slice(0, 1)))
        if cache and not stays_sparse and not is_memory_mapped(cells) and 4 * n * width <= _MOST_CACHED_BYTES:
            encoded = np.empty((n, width), np.float32)
            for part in row_slices(cells, 4096):
                encoded[part] = fetch(part)
            fetch = encoded.__getitem__
        return Rows(fetch, np.arange(n), labels, width, device)


@dataclass(frozen=True)
class _Encoding:
    encoder: Encoder
    cells: Any

    def __call__(self, which: Any) -> Any:
        return self.encoder.transform(_flat(self.cells[which]), _torch_matmul)


def _torch_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # NumPy's own BLAS threads would fight torch's for the cores at every step.
    return (torch.from_numpy(a) @ torch.tensor(b)).numpy()


def _flat(block: Any) -> Any:
    return block if block.ndim == 2 else block.reshape(len(block), math.prod(block.shape[1:]))


def _as_numbers(frame: pd.DataFrame) -> tuple[Column, ...]:
    return tuple(Column(str(name), "number") for name in frame.columns)


def fit_first_stage(
    prior_X: Any, prior_labels: np.ndarray, classes: np.ndarray, settings: dict[str, Any], seed: int
) -> FeatureMap:
    """Everything before the encoder. `settings` are the estimator's parameters."""
    preprocessor, backbone, device = settings["preprocessor"], settings["backbone"], str(settings["device"])
    plain, table = FeatureMap(Encoder(np.ones(1))), isinstance(prior_X, pd.DataFrame)
    if settings["column_types"] and not (table and isinstance(preprocessor, str)):
        raise InputError("Column types apply to a table with the built-in preprocessing. Leave them out here.")
    if backbone is not None:
        if table or sparse.issparse(prior_X) or hasattr(preprocessor, "fit"):
            raise InputError("A backbone reads a dense array, such as images, and goes with no other transformer.")
        if backbone == "cnn":
            shape, rows = (
                image_shape(prior_X.shape[1:]),
                plain.rows(prior_X, prior_labels, device, cache=True),
            )
            return replace(
                plain,
                backbone=Backbone("cnn", train_cnn(rows, shape, len(classes), settings["prior_epochs"], seed)),
            )
        bytes_range = prior_X.dtype == np.uint8 or np.nanmax(prior_X, initial=0) > 2
        return replace(plain, backbone=Backbone.given(backbone, 1 / 255 if bytes_range else 1.0))
    if hasattr(preprocessor, "fit"):
        fitted = clone(preprocessor).fit(prior_X, classes[prior_labels])
        if type(fitted) not in _SCALERS or getattr(fitted, "clip", False) or sparse.issparse(prior_X):
            return replace(plain, transformer=fitted)
        # A scaler is two vectors, which a model file can hold.
        zero, one = np.asarray(fitted.inverse_transform(np.outer([0.0, 1.0], np.ones(prior_X.shape[1]))))
        return FeatureMap(
            affine_encoder(np.nan_to_num(zero), np.nan_to_num(1 / (one - zero))),
            _as_numbers(prior_X) if table else None,
        )
    if not table:
        return plain
    columns = _as_numbers(prior_X) if preprocessor is None else tuple(infer_columns(prior_X, settings["column_types"]))
    if all(column.kind == "ignored" for column in columns):
        if len(prior_X) >= _ROWS_TO_JUDGE_COLUMNS or settings["column_types"]:
            raise InputError("No column is left to learn from. Declare the columns' types (--type NAME=KIND).")
        columns = _as_numbers(prior_X)
    return replace(plain, columns=columns)


def fit_last_stage(first: FeatureMap, cells: Any, prior_positions: np.ndarray, style: Style) -> FeatureMap:
    """Add an encoder, fitted on the cells of (a bounded number of) the prior rows."""
    if style.scaling == "none":
        return first
    most = _MOST_FITTED_ROWS
    if not sparse.issparse(cells):
        most = max(20, min(most, _MOST_FITTED_CELLS // math.prod(cells.shape[1:])))
    categories = None
    if first.columns is not None:
        categories = [len(c.categories) if c.kind == "category" else None for c in first.columns if c.kind != "ignored"]
    return replace(first, encoder=fit_encoder(_flat(take_rows(cells, prior_positions[:most])), categories, style))
