"""From the caller's rows to a network's inputs, a batch at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.errors import InputError
from pbgnet.sample.columns import Column, match_columns, parse_columns
from pbgnet.sample.names import locate
from pbgnet.storage import ModelFile
from pbgnet.verify.backbones import cnn_features, hog_features

BackboneFunction = Callable[[np.ndarray], Any]

_LARGEST = 1e12
_NUMBERS_PER_PIXEL = {"cnn": 64, "hog": 8}


def as_fitted(X: Any, header: dict[str, Any]) -> Any:
    """X as a DataFrame, a CSR array or a numeric array, with the model's row shape and order of columns."""
    shape, names = tuple(header["data"]["row_shape"]), header["feature_names"]
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if sparse.issparse(X):
        X = sparse.csr_array(X)
    elif not isinstance(X, pd.DataFrame):
        try:
            X = np.asarray(X)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"X is no array of rows ({error}). Pass what `fit` was given.") from error
        X = pd.DataFrame(X) if X.dtype.kind not in "biuf" and X.ndim == 2 else X
    table = isinstance(X, pd.DataFrame)
    if table and names and any(isinstance(name, str) for name in X.columns):
        return match_columns(X, names)
    if X.ndim < 2 or math.prod(X.shape[1:]) != math.prod(shape) or not (table or X.dtype.kind in "biuf"):
        raise InputError(
            f"The data has shape {X.shape}, but the model was fitted on rows of shape {shape}. "
            "Give the rows that it was fitted on."
        )
    if X.shape[1:] == shape:
        return X
    if sparse.issparse(X):
        raise InputError(f"The model was fitted on a dense array with rows of shape {shape}. Pass X as one.")
    if X.ndim == 4:
        # The .npz reader moves channels to the front, and `fit` in Python does not.
        moved = (np.moveaxis(X, 1, 3), np.moveaxis(X, 3, 1))
        X = next((images for images in moved if images.shape[1:] == shape), X)
    return (_numbers(X) if table else X).reshape(-1, *shape)


def _numbers(frame: pd.DataFrame) -> np.ndarray:
    return parse_columns(frame, [Column(str(name), "number") for name in frame.columns])


def check_backbone(header: dict[str, Any], backbone: BackboneFunction | None) -> None:
    kind = header["backbone"] and header["backbone"]["kind"]
    if kind not in ("pretrained", "module"):
        if backbone is not None:
            raise InputError("This model needs no backbone from outside its file. Leave `backbone` out.")
    elif not callable(backbone) or hasattr(backbone, "state_dict"):
        raise InputError(
            f"This model was fitted on {'your own module' if kind == 'module' else 'a pretrained backbone'}, which a "
            "model file does not hold. Verify it in Python, with a function from an array of rows to their "
            "features: pbgnet.verify.verify(model, X, y, backbone=function)."
        )


class Inputs:
    """Called with positions in X, it gives those rows' features. Sparse rows stay sparse where they can.

    With `single`, fractions in a table are first rounded to float32.
    """

    def __init__(self, file: ModelFile, X: Any, backbone: BackboneFunction | None, *, single: bool = False) -> None:
        self.file, self.backbone = file, backbone
        self.kind = file.header["backbone"] and file.header["backbone"]["kind"]
        self.columns = [Column.from_dict(column) for column in file.header["columns"] or ()]
        self.encoder = {k.removeprefix("encoder."): v for k, v in file.tensors.items() if k.startswith("encoder.")}
        self.parsed = isinstance(X, pd.DataFrame)
        self.rows: Any = self._parse(X) if self.parsed else X
        if single:
            self.rows = np.where(self.rows % 1 == 0, self.rows, self.rows.astype(np.float32))

    def breadth(self) -> int:
        """About how many working numbers a row takes."""
        cells = math.prod(self.rows.shape[1:]) * _NUMBERS_PER_PIXEL.get(self.kind, 1)
        if sparse.issparse(self.rows) and not (self.columns or self.kind):
            cells = self.rows.nnz // self.rows.shape[0]
        return max(1, cells, len(self.encoder.get("source", ())))

    def __call__(self, positions: np.ndarray) -> Any:
        cells = self.rows[positions]
        if self.columns and not self.parsed:
            cells = self._parse(pd.DataFrame(_dense(cells).reshape(len(positions), -1)))
        elif self.kind:
            cells = self._through_backbone(_dense(cells))
        return self._encode(cells if cells.ndim == 2 else cells.reshape(len(cells), -1))

    def _parse(self, frame: pd.DataFrame) -> np.ndarray:
        if not self.columns:
            return _numbers(frame)
        names, own = [column.name for column in self.columns], self.file.header["feature_names"]
        # A transferred model's columns are its source's, in any order.
        if own and (len(own) != len(names) or None not in locate(names, own)):
            return parse_columns(frame.set_axis(own, axis=1), self.columns)
        if frame.shape[1] != len(names):
            raise InputError(f"The model reads {len(names)} columns, and its rows have {frame.shape[1]}. Fit it again.")
        return parse_columns(frame.set_axis(names, axis=1), self.columns)

    def _through_backbone(self, rows: np.ndarray) -> np.ndarray:
        if self.backbone is None:
            images = np.nan_to_num(rows).astype(np.float32).astype(np.float64)
            images = images if images.ndim == 4 else images[:, None]
            return cnn_features(images, self.file.tensors) if self.kind == "cnn" else hog_features(images)
        features = np.asarray(self.backbone(np.nan_to_num(rows)), np.float32)
        source, width = self.encoder.get("source"), math.prod(features.shape[1:])
        needed = self.file.header["network"]["sizes"][0] if source is None else int(source.max()) + 1
        if features.shape[:1] != rows.shape[:1] or width < needed or (source is None and width > needed):
            raise InputError(
                f"The backbone gave shape {features.shape} for {len(rows)} rows, but the model reads {needed} "
                "features a row. Use the backbone that it was fitted with."
            )
        return features

    def _encode(self, cells: Any) -> Any:
        e = self.encoder
        if "source" in e:
            x = _dense(cells[:, e["source"]]).astype(np.float64)
            x = np.where(np.isnan(e["match"]), x, x == e["match"])
            x = np.where(np.isnan(x), e["fill"], ((x - e["shift"]) * e["gain"]).clip(e["low"], e["high"])) - e["center"]
            return self._scale(x @ e["basis"] if "basis" in e else x)
        x = cells.astype(np.float64)
        if sparse.issparse(x):
            x.sum_duplicates()
            x.data = self._scale(np.nan_to_num(x.data))
            return x
        return self._scale(np.nan_to_num(x))

    def _scale(self, values: np.ndarray) -> np.ndarray:
        return (values * self.encoder["scale"]).clip(-_LARGEST, _LARGEST).astype(np.float32).astype(np.float64)


def _dense(block: Any) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block
