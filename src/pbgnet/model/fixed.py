"""One ordinary, deterministic network. `predict`, the certificate and the ONNX file all run this same function.

The loss that is certified counts a row as an error if any order of the sums could get it wrong. That loss depends
on the network and the row alone, so the theorems apply to it, and it is never below the loss of a float64 runtime.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbgnet import progress
from pbgnet.families import STRIDE
from pbgnet.features.encoding import MOST_DENSE_COLUMNS, Encoder
from pbgnet.model import layers
from pbgnet.model.decisions import Outputs, Threshold, decide
from pbgnet.model.ensemble import SideBySide
from pbgnet.model.layers import EXACT, Activate, Branches, Convolution, Dense, Encode, Layer, Pool, ToImages
from pbgnet.model.predictors import Predictions, Predictor
from pbgnet.sample.rows import cells_per_row, flat, slices

_NUMBERS_AT_ONCE = 1 << 19  # 4 MB for each working array, of which the search for near-ties has many


@dataclass(frozen=True, eq=False)
class FixedNetwork(Predictor):
    """cells → `backbone`, if any → `encoder` → the layers → scores.

    Attributes:
        weights: For each layer, (units, inputs), or a convolution's (out, channels, side, side). A hidden layer
            with fewer inputs than there are units below it is a tree's: each unit reads its own run of them.
        biases: For each layer, (units,).
        image_shape: (C, H, W) of the features, if convolutions read them.
        backbone: The layers of a built-in backbone, which then takes the cells.
        log_odds_scale: Takes the outputs to log-odds. It is the unit of the `threshold`, and changes nothing else.
    """

    encoder: Encoder
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    activation: str = "sign"
    image_shape: tuple[int, ...] = ()
    backbone: tuple[Layer, ...] = ()
    log_odds_scale: float = 1.0
    threshold: Threshold | None = None

    @property
    def size(self) -> int:
        return sum(part.size for part in (*self.weights, *self.biases))

    @property
    def runs_backbone(self) -> bool:
        return bool(self.backbone)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """From the encoder's features to the outputs."""
        found: list[Layer] = [ToImages(self.image_shape)] if self.image_shape else []
        sides = self.image_shape[1:]
        for k, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            found += [Activate(self.activation)] if k else []
            if weight.ndim == 4:
                found.append(Convolution(weight, bias, STRIDE))
                sides = tuple(-(-side // STRIDE) for side in sides)
            elif sides:
                found += [Pool(*map(np.eye, sides)), Dense(weight, bias)]
                sides = ()
            else:
                branches = k > 0 and weight.shape[1] < len(self.biases[k - 1])
                found.append(Branches(weight, bias) if branches else Dense(weight, bias))
        return tuple(found)

    @property
    def chain(self) -> tuple[Layer, ...]:
        """From the cells to the outputs."""
        return (*self.backbone, Encode(self.encoder), *self.layers)

    def predict(self, cells: Any, identities: Any = None) -> Predictions:
        """It leaves out the search for near-ties, and so calls no row unsure."""
        return decide(self.run(cells, careful=False), self.log_odds_scale, self.threshold)

    def classify(self, cells: Any, identities: Any = None) -> Predictions:
        return decide(self.run(cells, careful=True), self.log_odds_scale, self.threshold)

    def outputs(self, cells: Any) -> np.ndarray:
        """(rows, outputs): the last layer's values, for flat rows that fit in memory."""
        return layers.run(self.chain, cells)[0]

    def run(self, cells: Any, *, careful: bool) -> Outputs:
        cells, parts = flat(cells), []
        breadth = max(self.breadth, cells.shape[1] if cells.shape[1] <= MOST_DENSE_COLUMNS else cells_per_row(cells))
        with np.errstate(all="ignore"), progress.task("Predicting", cells.shape[0]) as advance:
            for part in slices(cells.shape[0], max(1, _NUMBERS_AT_ONCE // breadth)):
                parts.append(layers.run(self.chain, cells[part], EXACT if careful else None))
                advance(part.stop - part.start)
        values, doubts = zip(*parts, strict=True)
        return Outputs.of(np.concatenate(values), np.concatenate(doubts) if careful else None)

    @cached_property
    def breadth(self) -> int:
        """About how many working numbers a row takes, beyond its cells."""
        widths = [len(bias) for bias in self.biases] + [0 if self.encoder.source is None else len(self.encoder.source)]
        widths += [layer.breadth for layer in self.backbone if isinstance(layer, SideBySide)]
        for chain in (self.backbone[1:], self.layers):
            if chain and isinstance(chain[0], ToImages):
                widths.append(layers.widest(chain, math.prod(chain[0].shape)))
        return max(widths)
