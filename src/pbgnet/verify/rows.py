"""From the caller's rows to a network's inputs, a batch at a time."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.errors import InputError
from pbgnet.sample.ngrams import ngram_features
from pbgnet.sample.rows import cells_per_row, dense, flat, slices
from pbgnet.sample.tables import Embed, table_cells
from pbgnet.storage import ModelFile
from pbgnet.storage.header import Header
from pbgnet.storage.steps import CnnRecord, EnsembleRecord, HogRecord, SentenceRecord
from pbgnet.verify.backbones import cnn_features, hog_features
from pbgnet.verify.encoding import encode
from pbgnet.verify.ensemble import ensemble_scores, working_numbers

BackboneFunction = Callable[[np.ndarray], Any]

_NUMBERS_AT_ONCE = 1 << 21  # 16 MB for each working array
_MOST_ROWS_AT_ONCE = 8192  # larger batches are no faster


class _BuiltIn(NamedTuple):
    features: Callable[[np.ndarray, Any, dict[str, np.ndarray]], np.ndarray]
    numbers_per_pixel: int


_BUILT_IN: dict[type, _BuiltIn] = {
    CnnRecord: _BuiltIn(lambda images, record, tensors: cnn_features(images, tensors), 64),
    HogRecord: _BuiltIn(lambda images, record, tensors: hog_features(images, record.waves), 8),
}


def check_backbone(header: Header, backbone: BackboneFunction | None) -> None:
    step = header.backbone
    if step is None or step.in_file:
        if backbone is not None:
            raise InputError("This model needs no backbone from outside its file. Leave `backbone` out.")
    elif not callable(backbone) or hasattr(backbone, "state_dict"):
        raise InputError(
            f"This model was fitted on {'your own module' if step.users_own else 'a pretrained backbone'}, which a "
            "model file does not hold. Verify it in Python, with a function from an array of rows to their "
            "features: pbgnet.verify.verify(model, X, y, backbone=function)."
        )


def _embedding(file: ModelFile, header: Header) -> Embed | None:
    """Text is part of reading a table, which is the same code here as in training."""
    if isinstance(header.text, SentenceRecord):
        from pbgnet.nn.sentences import SentenceEncoder

        encoder = SentenceEncoder.restore(header.text)
        return lambda _, texts: encoder.embed(texts)
    if header.text is None:
        return None
    return lambda column, texts: ngram_features(texts, file.tensors["text.weights"][column])


class Inputs:
    """Called with positions in X, it gives those rows' features. Sparse rows stay sparse where they can.

    X has been lined up by the schema. With `single`, fractions in a table are first rounded to float32.
    """

    def __init__(
        self, file: ModelFile, header: Header, X: Any, backbone: BackboneFunction | None, *, single: bool = False
    ) -> None:
        self.tensors, self.encoder, self.width = file.tensors, file.arrays("encoder"), header.network.sizes[0]
        self.backbone, self.record, self.built_in = backbone, header.backbone, _BUILT_IN.get(type(header.backbone))
        self.file, self.ensemble = file, header.backbone if isinstance(header.backbone, EnsembleRecord) else None
        self.rows = (
            table_cells(X, header.schema.columns, _embedding(file, header)) if isinstance(X, pd.DataFrame) else X
        )
        if single:
            values = self.rows.data if sparse.issparse(self.rows) else self.rows
            read = (
                self.rows.indices if sparse.issparse(self.rows) else np.arange(values.shape[1])
            ) < header.schema.used_cells
            values[...] = np.where(read & (values % 1 != 0), values.astype(np.float32), values)

    def through(self, encoder: dict[str, np.ndarray], width: int) -> "Inputs":
        """The same cells, through another encoder, for a network of this `width`."""
        other = copy.copy(self)
        other.encoder, other.width = encoder, width
        return other

    def batches(self, rows: int, breadth: int) -> list[slice]:
        """Slices that cover so many rows, for a network that takes `breadth` working numbers a row."""
        cells = cells_per_row(self.rows) * (self.built_in.numbers_per_pixel if self.built_in else 1)
        breadth = max(1, breadth, cells, len(self.encoder.get("source", ())))
        if self.ensemble is not None:
            sources = (len(array) for name, array in self.tensors.items() if name.endswith("encoder.source"))
            breadth = max(breadth, working_numbers(self.ensemble), *sources)
        return slices(rows, min(_MOST_ROWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // breadth)))

    def __call__(self, positions: np.ndarray) -> Any:
        cells = self.rows[positions]
        if self.built_in is not None:
            images = np.nan_to_num(cells).astype(np.float32).astype(np.float64)
            cells = self.built_in.features(images if images.ndim == 4 else images[:, None], self.record, self.tensors)
        elif self.ensemble is not None:
            cells = ensemble_scores(self.file, self.ensemble, flat(cells))
        elif self.backbone is not None:
            cells = self._through(self.backbone, dense(cells))
        return encode(self.encoder, flat(cells))

    def _through(self, backbone: BackboneFunction, rows: np.ndarray) -> np.ndarray:
        features = np.asarray(backbone(np.nan_to_num(rows)), np.float32)
        source, width = self.encoder.get("source"), math.prod(features.shape[1:])
        needed = self.width if source is None else int(source.max()) + 1
        if features.shape[:1] != rows.shape[:1] or width < needed or (source is None and width > needed):
            raise InputError(
                f"The backbone gave shape {features.shape} for {len(rows)} rows, but the model reads {needed} "
                "features a row. Use the backbone that it was fitted with."
            )
        return features
