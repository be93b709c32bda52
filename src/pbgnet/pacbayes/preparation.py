"""From a sample to the rows that each candidate trains on. Everything is fitted on the prior half alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from torch import nn

from pbgnet.errors import InputError
from pbgnet.fitting.probes import check_row_by_row
from pbgnet.fitting.reading import Cells, FitScaler, embeds_text, is_scaler, reader_recipe
from pbgnet.pacbayes.cnn import TrainCnn
from pbgnet.pacbayes.fixed_layers import FixedGaussianLayer, FixedHiddenLayer
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.pacbayes.settings import NetworkSettings
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.images import EdgeHistograms
from pbgnet.predictors.layers import run_layers
from pbgnet.predictors.predictor import Backbone
from pbgnet.predictors.pretrained import own_backbone, pretrained_backbone
from pbgnet.predictors.readers import PretrainedBackbone
from pbgnet.tables.rows import image_shape
from pbgnet.tables.sample import PriorSample, Sample
from pbgnet.training.encoders import Style, coarse
from pbgnet.training.rows import Rows, worth_caching

_ROWS_FOR_RANGE = 1000


@dataclass(frozen=True)
class GivenBackbone:
    """The recipe for a backbone that is not trained here: "hog", a pretrained model's name, or a module.

    With `alone`, no preprocessing follows that could find its features' principal components.
    """

    backbone: Any
    alone: bool

    def fit(self, prior: PriorSample) -> EdgeHistograms | PretrainedBackbone:
        if isinstance(self.backbone, nn.Module):
            rows = prior.take(slice(_ROWS_FOR_RANGE)).astype(np.float64)
            # The file keeps the least and the largest cell, for its probe.
            return own_backbone(self.backbone, coarse(rows.ravel(), None).reshape(rows.shape))
        if self.backbone == "hog":
            return EdgeHistograms(image_shape(prior.take(slice(0)).shape[1:]), waves=self.alone)
        return pretrained_backbone(str(self.backbone), prior.take())


def encodable_split(
    cells: Cells, seed: int, prior_rows: int, device: str
) -> tuple[PriorSample, Callable[[Encoder, str], PreparedRows]]:
    """The prior half, to fit encoders on, and the way from an encoder and its description to prepared rows."""
    prior, read = cells.split(seed, prior_rows)

    def through(encoder: Encoder, encoding: str) -> PreparedRows:
        halves: Any = [Rows(half, encoder, device) for half in (prior, read.bound_cells)]
        first, second = [each.cached() for each in halves] if worth_caching(cells.sample.X, encoder) else halves
        return PreparedRows(**vars(read), encoder=encoder, prior_rows=first, bound_rows=second, encoding=encoding)

    return prior, through


def backbone_features(backbone: Backbone | PretrainedBackbone | None, read: Any, device: str) -> Any:
    if isinstance(backbone, PretrainedBackbone):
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

    def prepare(self, s: NetworkSettings, prior_rows: int, wanted: Style, fixed_layer: Any = None) -> PreparedRows:
        """`wanted` is the encoding to use if the settings leave it open. A `fixed_layer` is a backbone's recipe."""
        reading, backbone = reader_recipe(s, self.sample.X), _backbone_recipe(s, self.sample.X, self.seed)
        below = prior_rows, reading, fixed_layer or backbone
        last = _encoder_recipe(s, self.sample.X, wanted)
        if (below, last) not in self._prepared:
            prior, through = self._split(*below)
            encoder = last.fit(prior)
            twins = [each for key, each in self._prepared.items() if key[0] == below and each.encoder.same_as(encoder)]
            merged = twins[0] if twins and self.merge_twins else None
            self._prepared[below, last] = merged or through(encoder, _describe(encoder, last, below[2]))
        return self._prepared[below, last]

    def _read_cells(self, prior_rows: int, recipe: Any) -> Cells:
        return Cells.of(self.sample, recipe, self.seed, prior_rows, self.device)

    def _split_cells(
        self, prior_rows: int, reading: Any, recipe: Any
    ) -> tuple[PriorSample, Callable[[Encoder, str], PreparedRows]]:
        cells = self._read(prior_rows, reading)
        if recipe is not None:
            backbone = recipe.fit(cells.read.split(self.seed, prior_rows)[0])
            if isinstance(backbone, PretrainedBackbone) and backbone.users_own:
                check_row_by_row(partial(backbone.features, device=self.device), cells.read.X, "backbone")
            if isinstance(backbone, PretrainedBackbone) and not backbone.users_own and prior_rows == 0:
                _require_known_range(cells.read.X)
            above = replace(cells.read, X=backbone_features(backbone, cells.read.X, self.device), categories=None)
            cells = replace(cells, backbone=backbone, sample=above)
        return encodable_split(cells, self.seed, prior_rows, self.device)


def _backbone_recipe(s: NetworkSettings, X: Any, seed: int) -> TrainCnn | GivenBackbone | None:
    if s.backbone is None or embeds_text(s, X):
        return None
    if s.trains_cnn:
        return TrainCnn(s.prior_epochs, seed, s.device, s.quick)
    return GivenBackbone(s.backbone, alone=s.backbone == "hog" and s.preprocessor is None)


def _require_known_range(pixels: np.ndarray) -> None:
    if pixels.dtype != np.uint8 and (np.nanmin(pixels) < 0 or np.nanmax(pixels) > 1):
        raise InputError(
            "No row is set aside that could tell the pixels' range. Give them as uint8, or as floats from 0 to 1."
        )


def _encoder_recipe(s: NetworkSettings, X: Any, wanted: Style) -> Style | FitScaler:
    if not isinstance(s.preprocessor, str):
        return FitScaler(s.preprocessor) if is_scaler(s, X) else Style("none")
    if s.conv_channels:
        return Style("overall")
    return Style("standard") if s.preprocessor == "standard" else wanted


def _describe(encoder: Encoder, recipe: Style | FitScaler, backbone: Any) -> str:
    if isinstance(backbone, FixedHiddenLayer):
        return "principal components of fixed hidden units"
    if isinstance(backbone, FixedGaussianLayer):
        return f"up to {backbone.components} principal components of fixed Gaussian units"
    source = encoder.source
    binned = isinstance(recipe, Style) and recipe.bins and source is not None and len(set(source)) < len(source)
    features = "columns" if encoder.basis is None else "principal components"
    return f"binned {features}" if binned else features
