"""Running a drawn network on cells, and finding the rows on which another runtime could disagree.

Runtimes add up a sum in different orders. The loss that is certified therefore counts a row as an error
if any order could get it wrong. That loss depends on the network and the row alone, so the theorem
applies to it, and it is never below the loss of any float64 runtime.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbgnet.features.encoding import LARGEST, Encoder
from pbgnet.model.predictors import Predictions, Predictor
from pbgnet.sample.rows import cells_per_row, flat, slices

_NUMBERS_AT_ONCE = 1 << 21
# Below this, a runtime may flush a float32 to zero.
_TINY = float(np.finfo(np.float32).tiny)


def _sum_error(terms: int) -> float:
    """Far above what two orders of a float64 sum can differ by, as a fraction of the terms' absolute sum."""
    return 8 * (terms + 8) * float(np.finfo(np.float64).eps)


def _softmax(values: np.ndarray) -> np.ndarray:
    odds = np.exp(values - values.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


@dataclass(frozen=True)
class Tree(Predictor):
    """An encoder, and the arrays of a `DrawnSignNetwork` with copies and units on one axis.

    Attributes:
        weights: For each layer, (units, inputs). Each unit of a later hidden layer reads its own run of
            the units below. The first layer and the output layer read all that is below them.
        biases: For each layer, (units,).
    """

    encoder: Encoder
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in (*self.weights, *self.biases))

    def branches(self, layer: int) -> bool:
        """Whether each unit of this layer has its own copy of the layer below."""
        return 0 < layer < len(self.weights) - 1

    def classify(self, cells: Any, identities: Any = None) -> Predictions:
        """A row is unsure if it is a near-tie. It works on a bounded number of rows at a time."""
        cells, features = flat(cells), 0 if self.encoder.source is None else len(self.encoder.source)
        inputs = cells_per_row(cells) if self.encoder.keeps_sparse(cells) else max(cells.shape[1], features)
        step = max(1, _NUMBERS_AT_ONCE // max(inputs, len(self.weights[0]), len(self.weights[-1])))
        sizes = [np.abs(weight) for weight in self.weights]
        totals = [size.sum(1) for size in sizes]
        parts = [self._classify(cells[part], sizes[0], totals) for part in slices(cells.shape[0], step)]
        return Predictions(*map(np.concatenate, zip(*parts, strict=True)))

    def _classify(self, cells: Any, first_size: np.ndarray, totals: list[np.ndarray]) -> Predictions:
        x, slack = self._features(cells)
        values = x @ self.weights[0].T + self.biases[0]
        rounding = _sum_error(x.shape[1])
        reach = rounding * abs(x) if slack is None else rounding * (abs(x) + slack) + slack
        doubt = reach @ first_size.T + rounding * np.abs(self.biases[0]) + _TINY * totals[0]
        unsure = np.zeros(len(values), bool)
        for k in range(1, len(self.weights)):
            weight, bias = self.weights[k], self.biases[k]
            # Written so that NaN is unsure.
            unsure |= ~(np.abs(values) > doubt).all(1)
            signs = np.where(values > 0, 1.0, -1.0)
            if self.branches(k):
                values = np.einsum("nui,ui->nu", signs.reshape(len(signs), *weight.shape), weight) + bias
            else:
                values = signs @ weight.T + bias
            doubt = _sum_error(weight.shape[1]) * (totals[k] + np.abs(bias))
        if values.shape[1] == 1:
            unsure |= ~(np.abs(values) > doubt)[:, 0]
            return Predictions((values[:, 0] > 0).astype(np.int64), unsure, _softmax(values * [0, 1]))
        best = values.argmax(1)[:, None]
        least, rivals = np.take_along_axis(values - doubt, best, 1)[:, 0], values + doubt
        np.put_along_axis(rivals, best, -math.inf, 1)
        return Predictions(best[:, 0], unsure | ~(least > rivals.max(1)), _softmax(values))

    def _features(self, cells: Any) -> tuple[Any, np.ndarray | None]:
        """The features, and how far another runtime's can be from them.

        The product with the basis is the encoder's only sum. Its last digits can tip a rounding to float32.
        """
        encoder = self.encoder
        x = encoder.transform(cells).astype(np.float64)
        if encoder.basis is None:
            return x, None
        plain = encoder.features(cells)
        middle = plain @ encoder.basis * encoder.scale
        radius = _sum_error(plain.shape[1]) * (np.abs(plain) @ np.abs(encoder.basis)) * np.abs(encoder.scale)
        low, high = ((middle + side * radius).clip(-LARGEST, LARGEST).astype(np.float32) for side in (-1, 1))
        return x, high.astype(np.float64) - low
