"""Sign networks: their exact averages, their draws, and the numerical error that a certificate must allow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erf

from pbgnet.verify import noise
from pbgnet.verify.quadrature import expected_signs
from pbgnet.verify.weights import ULP, Layer, leaders

Units = tuple[np.ndarray, np.ndarray]  # weights and biases, over the standard deviation of their sum

_CERTIFIED_TOLERANCE = 1e-11  # of the quadrature that measured the certificate


@dataclass(frozen=True)
class SignNetwork:
    layers: list[Layer]

    is_tree = True

    @property
    def exact(self) -> bool:
        """Whether its risk needs no sampling."""
        return len(self.layers[-1].bias.mean) == 1

    @property
    def rule(self) -> str:
        return "average" if self.exact else "pairwise"

    def in_stored_units(self, mean: np.ndarray, std: float) -> tuple[np.ndarray, float]:
        """A prior's mean and standard deviation, as this family's file holds them: a sign ignores their scale."""
        return mean / std, 1.0

    def breadth(self) -> int:
        """About how many working numbers a row takes."""
        return 2 * max(len(layer.bias.mean) for layer in self.layers)

    def averages(self, x: Any, depth: int | None = None) -> np.ndarray:
        """The average sign of each unit of the last layer, or of the last of `depth` layers."""
        first, *rest = self.layers[:depth]
        m = erf(first.mean(x) / np.sqrt(2 * first.variance(x)))
        for layer in rest:
            m = expected_signs(m, *_units(layer))
        return m

    def sampler(self, x: Any) -> Callable[[np.ndarray], np.ndarray]:
        """From each row's key to the scores of a network drawn with it."""
        last, top = self.layers[-1], len(self.layers) - 1
        if top == 0:
            mean, std = last.mean(x), np.sqrt(last.variance(x))
            return lambda keys: mean + std * noise.normal(noise.word(keys, 0), mean.shape[1])
        m, std = self.averages(x, top), np.sqrt(last.variance_on_signs)

        def draw(keys: np.ndarray) -> np.ndarray:
            signs = np.where(2 * noise.unit(noise.word(keys, top - 1), m.shape[1]) - 1 < m, 1.0, -1.0)
            return last.mean(signs) + std * noise.normal(noise.word(keys, top), len(std))

        return draw

    def own_predictions(self, x: Any, tie: float) -> tuple[np.ndarray, np.ndarray]:
        """As `leaders`, where a class's score is the least chance that it beats another.

        A class that beats every other is the winner, and its contests alone show that. Only rows where the class
        with the best mean score does not need all the pairs.
        """
        if self.exact:
            return leaders((1 + self.averages(x) * [-1, 1]) / 2, tie)
        last, top = self.layers[-1], len(self.layers) - 1
        below = self.averages(x, top) if top else x
        best, unsure = last.mean(below).argmax(1), np.zeros(x.shape[0], bool)
        settled = unsure.copy()
        for j in np.unique(best):
            rows = np.flatnonzero(best == j)
            settled[rows] = self._least_lead(below[rows], j) > tie
        if len(rest := np.flatnonzero(~settled)):
            leads = np.column_stack([self._least_lead(below[rest], j) for j in range(len(last.bias.mean))])
            best[rest], unsure[rest] = leaders((1 + leads) / 2, tie)
        return best, unsure

    def _least_lead(self, below: Any, j: int) -> np.ndarray:
        """The least, over the other classes, of the average sign of class j's margin."""
        last = self.layers[-1]
        others = np.delete(np.arange(len(last.bias.mean)), j)
        if len(self.layers) > 1:
            return expected_signs(below, *_contests(last, j, others)).min(1)
        mean, variance = last.mean(below), last.variance(below)
        return erf((mean[:, [j]] - mean[:, others]) / np.sqrt(2 * (variance[:, [j]] + variance[:, others]))).min(1)

    def output_error(self) -> float:
        """ε, as docs/model-file.md defines it."""
        first, *rest = self.layers
        error = first.rounding_error
        for layer in rest:
            own = _own_error(*_units(layer))
            if layer is rest[-1]:
                own = max(
                    [own, *(_own_error(*_contests(layer, j, np.arange(j))) for j in range(1, len(layer.bias.mean)))]
                )
            error = own + layer.weight.mean.shape[1] * error
        return min(error, 2.0)


def _units(layer: Layer) -> Units:
    std = np.sqrt(layer.variance_on_signs)
    return layer.weight.mean / std[:, None], layer.bias.mean / std


def _contests(layer: Layer, j: int, others: np.ndarray) -> Units:
    """The margins of class j over the `others`."""
    weight, bias, variance = layer.weight.mean, layer.bias.mean, layer.variance_on_signs
    std = np.sqrt(variance[j] + variance[others])
    return (weight[j] - weight[others]) / std[:, None], (bias[j] - bias[others]) / std


def _own_error(a: np.ndarray, b: np.ndarray) -> float:
    """The largest error that the quadrature of training may make in one of these units."""
    c, norm = math.sqrt(2 * math.log(5 / _CERTIFIED_TOLERANCE)), np.abs(a).sum(1)
    span = float((norm + np.minimum(np.abs(b), norm + c * (norm + 1))).max()) + c
    nodes, factors = 1 + c * span / (2 * math.pi), a.shape[1] + 1
    return _CERTIFIED_TOLERANCE + ULP * (8 * factors * (2 + math.log(nodes) + 2 * nodes) + 2 * nodes + 4 * span)
