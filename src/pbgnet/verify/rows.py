"""From the caller's rows to a network's inputs, a batch at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet import progress
from pbgnet.errors import InputError
from pbgnet.model.model import Model
from pbgnet.tables.rows import cells_per_row, dense, flat, slices
from pbgnet.tables.texts import Embed, table_cells
from pbgnet.verify.layers import run

BackboneFunction = Callable[[np.ndarray], Any]

_NUMBERS_AT_ONCE = 1 << 21  # 16 MB for each working array
_MOST_ROWS_AT_ONCE = 8192  # larger batches are no faster


def check_backbone(model: Model, backbone: BackboneFunction | None) -> None:
    if model.pretrained is None:
        if backbone is not None:
            raise InputError("This model needs no backbone from outside its file. Leave `backbone` out.")
    elif not callable(backbone) or hasattr(backbone, "state_dict"):
        noun = "your own module" if model.pretrained.users_own else "a pretrained backbone"
        raise InputError(
            f"This model was fitted on {noun}, which a "
            "model file does not hold. Verify it in Python, with a function from an array of rows to their "
            "features: pbgnet.verify.verify(model, X, y, backbone=function)."
        )


def _embedding(model: Model) -> Embed | None:
    """Text is part of reading a table, which is the same code here as in training."""
    if model.text is not None and model.text.kind == "sentences":
        from pbgnet.storage.pretrained import open_sentences

        return open_sentences(model.text).embed
    return model.text.embed if model.text else None


class Inputs:
    """The features of rows of X. Sparse rows stay sparse where they can.

    X has been lined up by the schema. With `single`, fractions in a table are first rounded to float32.
    """

    def __init__(self, model: Model, X: Any, backbone: BackboneFunction | None, *, single: bool = False) -> None:
        self.backbone = backbone
        self.rows = table_cells(X, model.schema.columns, _embedding(model)) if isinstance(X, pd.DataFrame) else X
        if single:
            values = self.rows.data if sparse.issparse(self.rows) else self.rows
            read = (
                self.rows.indices if sparse.issparse(self.rows) else np.arange(values.shape[1])
            ) < model.schema.used_cells
            values[...] = np.where(read & (values % 1 != 0), values.astype(np.float32), values)

    def batches(
        self, positions: np.ndarray, layers: Sequence[Any], width: int, breadth: int
    ) -> Iterator[tuple[slice, Any]]:
        """These rows through the layers, for a network of so many inputs that takes `breadth` working numbers a row."""
        breadth = max(1, breadth, cells_per_row(self.rows), *(layer.breadth for layer in layers))
        size = min(_MOST_ROWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // breadth))
        for part in progress.track(slices(len(positions), size), "Verifying"):
            x = self.rows[positions[part]]
            x = flat(x if self.backbone is None else self._through(self.backbone, dense(x), layers[0], width))
            for layer in layers:
                x = run(layer, x)
            yield part, x

    @staticmethod
    def _through(backbone: BackboneFunction, rows: np.ndarray, encoder: Any, inputs: int) -> np.ndarray:
        features = np.asarray(backbone(np.nan_to_num(rows)), np.float32)
        source, width = encoder.arrays.get("source"), math.prod(features.shape[1:])
        needed = inputs if source is None else int(source.max()) + 1
        if features.shape[:1] != rows.shape[:1] or width < needed or (source is None and width > needed):
            raise InputError(
                f"The backbone gave shape {features.shape} for {len(rows)} rows, but the model reads {needed} "
                "features a row. Use the backbone that it was fitted with."
            )
        return features
