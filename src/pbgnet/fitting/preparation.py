"""From a sample to the rows that each candidate trains on. Everything is fitted on the prior half alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.errors import DependentRowsError, InputError, VoidCertificateError
from pbgnet.fitting.settings import TREES, Settings
from pbgnet.learners.cnn import TrainCnn
from pbgnet.learners.encoders import Style
from pbgnet.learners.ensemble import TrainEnsemble
from pbgnet.learners.fixed_layers import FixedGaussianLayer, FixedHiddenLayer
from pbgnet.learners.recipes import (
    FitScaler,
    FitTransformer,
    GivenBackbone,
    InferColumns,
    ReadNumbers,
    is_affine,
)
from pbgnet.learners.rows import PreparedRows, Rows, worth_caching
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.layers import run_layers
from pbgnet.predictors.predictor import Backbone
from pbgnet.predictors.readers import Outside, Reader, Transformer
from pbgnet.tables.rows import dense, take_rows
from pbgnet.tables.sample import PriorSample, Sample

ALL_COPIES = (
    "Every row that was set apart for the bound is a copy of another row, so none can test the model. "
    "Remove the copies. If identical rows are real, separate cases, give --independent (independent=True)."
)
_PROBED_ROWS = 8
PROBE_TOLERANCE = 1e-3  # of a feature's size; float32's rounding varies far less with the batch
_LAST_DIGITS = 1e-6


@dataclass(eq=False)
class Cells:
    """All the `rows`, as the `reader` gives them (`read`) and as any `backbone` then does (`sample`)."""

    rows: Any
    reader: Reader
    backbone: Backbone | Outside | None
    read: Sample
    sample: Sample

    def split(
        self, seed: int, prior_rows: int, device: str, held_out: np.ndarray | None = None
    ) -> tuple[PriorSample, Callable[[Encoder, str], PreparedRows]]:
        """The prior half, to fit encoders on, and the way from an encoder and its description to prepared rows."""
        prior, bound = self.sample.split(seed, prior_rows)
        bound_read = bound if self.read is self.sample else self.read.split(seed, prior_rows)[1]
        if held_out is not None:  # on rows that it was fitted to, a backbone is too sure for a head to learn from
            prior = prior.with_rows(np.concatenate([held_out, prior.take(slice(len(held_out), None))]))
        if bound.copies is not None and bound.copies.all():
            raise DependentRowsError(ALL_COPIES)
        views = partial(self.reader.views, self.rows, self.read.X)

        def through(encoder: Encoder, encoding: str) -> PreparedRows:
            halves: Any = [Rows(half, encoder, device) for half in (prior, bound)]
            first, second = [each.cached() for each in halves] if worth_caching(self.sample.X, encoder) else halves
            return PreparedRows(
                self.reader, self.backbone, encoder, first, second, bound_read, bound, encoding, prior_rows, views
            )

        return prior, through


def backbone_features(backbone: Backbone | Outside | None, read: Any, device: str) -> Any:
    if isinstance(backbone, Outside):
        return backbone.features(read, device)
    return read if backbone is None else run_layers([backbone], read, "Computing the backbone's features")[0]


class Preparer:
    """Prepares one sample for many candidates, and does what they have in common once.

    With `merge_twins`, two styles that come to the same encoder give the same `PreparedRows`.
    """

    def __init__(self, sample: Sample, seed: int, device: str, *, merge_twins: bool) -> None:
        self.sample, self.seed, self.device, self.merge_twins = sample, seed, device, merge_twins
        self._read, self._split = cache(self._read_cells), cache(self._split_cells)
        self._prepared: dict[tuple[Any, ...], PreparedRows] = {}

    def prepare(self, s: Settings, prior_rows: int, wanted: Style, fixed_layer: Any = None) -> PreparedRows:
        """`wanted` is the encoding to use if the settings leave it open. A `fixed_layer` is a backbone's recipe."""
        reading, backbone = _recipes(s, self.sample.X, self.seed, prior_rows)
        below = prior_rows, reading, fixed_layer or backbone
        last = _encoder_recipe(s, self.sample.X, wanted)
        if (below, last) not in self._prepared:
            prior, through = self._split(*below)
            encoder = last.fit(prior)
            twins = [each for key, each in self._prepared.items() if key[0] == below and each.encoder.same_as(encoder)]
            merged = twins[0] if twins and self.merge_twins else None
            self._prepared[below, last] = merged or through(encoder, _describe(encoder, last, below[2]))
        return self._prepared[below, last]

    def read(self, s: Settings, prior_rows: int) -> Cells:
        """For a learner that needs no backbone, and makes encoders of its own."""
        return self._read(prior_rows, _recipes(s, self.sample.X, self.seed, prior_rows)[0])

    def _read_cells(self, prior_rows: int, recipe: Any) -> Cells:
        reader, rows = recipe.fit(self.sample.split(self.seed, prior_rows)[0]), self.sample.X
        if isinstance(reader, Transformer):
            check_row_by_row(reader.read, rows, "preprocessor")
        read = replace(self.sample, X=reader.read(rows, self.device), categories=reader.categories)
        return Cells(rows, reader, None, read, read)

    def _split_cells(
        self, prior_rows: int, reading: Any, recipe: Any
    ) -> tuple[PriorSample, Callable[[Encoder, str], PreparedRows]]:
        cells, held_out = self._read(prior_rows, reading), None
        if recipe is not None:
            backbone, held_out = recipe.fit(cells.read.split(self.seed, prior_rows)[0])
            if isinstance(backbone, Outside) and backbone.users_own:
                check_row_by_row(partial(backbone.features, device=self.device), cells.read.X, "backbone")
            if isinstance(backbone, Outside) and not backbone.users_own and prior_rows == 0:
                _require_known_range(cells.read.X)
            above = replace(cells.read, X=backbone_features(backbone, cells.read.X, self.device), categories=None)
            cells = replace(cells, backbone=backbone, sample=above)
        return cells.split(self.seed, prior_rows, self.device, held_out)


def _recipes(s: Settings, X: Any, seed: int, prior_rows: int) -> tuple[Any, Any]:
    """For the reader, and for the backbone or None. A backbone's also gives any held-out scores of the prior rows."""
    table, own = isinstance(X, pd.DataFrame), not isinstance(s.preprocessor, str | None)
    infers = table and isinstance(s.preprocessor, str)
    if s.column_types and not infers:
        raise InputError("Column types apply to a table with the built-in preprocessing. Leave them out here.")
    embeds = infers and s.names_pretrained_model
    if s.backbone is not None and not (embeds or (s.backbone == TREES and not own)):
        if table or sparse.issparse(X) or own:
            raise InputError(
                "This backbone reads a dense array, such as images, and goes with no other transformer. For a table, "
                "give 'trees' or a sentence encoder's name."
            )
        if s.trains_cnn:
            return ReadNumbers(), TrainCnn(s.prior_epochs, seed, s.device, s.quick)
        return ReadNumbers(), GivenBackbone(s.backbone, alone=s.backbone == "hog" and s.preprocessor is None)
    if own and not _is_scaler(s, X):
        return FitTransformer(s.preprocessor), None
    declared = tuple((str(name), str(kind)) for name, kind in (s.column_types or {}).items())
    blends = s.backbone == TREES or s.blends(table, prior_rows)
    columns = InferColumns(declared, str(s.backbone) if embeds else None, choosy=not (blends or embeds or s.learner))
    ensemble = TrainEnsemble(seed, s.device, s.quick, s.backbone == TREES, s.prior_epochs, s.prior_learning_rate)
    return columns if infers else ReadNumbers(), ensemble if blends else None


def _require_known_range(pixels: np.ndarray) -> None:
    if pixels.dtype != np.uint8 and (np.nanmin(pixels) < 0 or np.nanmax(pixels) > 1):
        raise InputError(
            "No row is set aside that could tell the pixels' range. Give them as uint8, or as floats from 0 to 1."
        )


def _is_scaler(s: Settings, X: Any) -> bool:
    return is_affine(s.preprocessor) and not sparse.issparse(X) and X.ndim == 2


def _encoder_recipe(s: Settings, X: Any, wanted: Style) -> Style | FitScaler:
    if wanted.scaling == "none":
        return wanted
    if not isinstance(s.preprocessor, str):
        return FitScaler(s.preprocessor) if _is_scaler(s, X) else Style("none")
    if s.conv_channels:
        return Style("overall")
    return Style("standard") if s.preprocessor == "standard" else wanted


def _describe(encoder: Encoder, recipe: Style | FitScaler, backbone: Any) -> str:
    if isinstance(backbone, FixedHiddenLayer):
        return "principal components of fixed hidden units"
    if isinstance(backbone, FixedGaussianLayer):
        return f"up to {backbone.components} principal components of fixed Gaussian units"
    if isinstance(backbone, TrainEnsemble) and encoder.source is None:
        return "the ensemble's scores"
    source = encoder.source
    binned = isinstance(recipe, Style) and recipe.bins and source is not None and len(set(source)) < len(source)
    return "binned " * binned + ("columns" if encoder.basis is None else "principal components")


def check_row_by_row(run: Callable[[Any], Any], X: Any, name: str) -> None:
    """Refuse the user's code if it is random, or lets one row affect another."""

    def output(rows: Any) -> np.ndarray:
        return np.nan_to_num(dense(run(take_rows(X, rows)))).astype(np.float64)

    together = output(slice(0, _PROBED_ROWS))
    count, sizes = len(together), np.abs(together).max(0)
    alone = np.concatenate([output(slice(k, k + 1)) for k in range(count)])
    # Among copies of itself a row is rounded as it was among the others, so each column can be judged by its own size.
    among_copies = np.stack([output(np.full(count, k))[k] for k in range(count)])
    by_column = PROBE_TOLERANCE * np.ptp(together, axis=0) + _LAST_DIGITS * sizes
    if (np.abs(together - among_copies) > by_column).any() or np.abs(
        together - alone
    ).max() > PROBE_TOLERANCE * sizes.max():
        raise VoidCertificateError(
            f"The {name} gives a row other outputs in a batch than alone. "
            "Remove whatever is random or mixes rows, such as a mean over the batch."
        )
