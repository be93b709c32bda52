"""Sign networks: their exact averages, their draws, and the numerical error that a certificate must allow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erf

from pbgnet.verify import noise
from pbgnet.verify.layers import Layer
from pbgnet.verify.quadrature import expected_signs

Units = tuple[np.ndarray, np.ndarray]  # weights and biases, over the standard deviation of their sum

_ULP = 2.0**-52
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

    def class_scores(self, x: Any) -> np.ndarray:
        """(n, classes): for each class, the least chance that it beats another."""
        last, top = self.layers[-1], len(self.layers) - 1
        classes = len(last.bias.mean)
        if classes == 1:
            return (1 + self.averages(x) * [-1, 1]) / 2
        if top:
            m = self.averages(x, top)
        else:
            mean, variance = last.mean(x), last.variance(x)
        least = np.ones((x.shape[0], classes))
        for j in range(1, classes):
            if top:
                lead = expected_signs(m, *_contests(last, j))
            else:
                lead = erf((mean[:, [j]] - mean[:, :j]) / np.sqrt(2 * (variance[:, [j]] + variance[:, :j])))
            least[:, j], least[:, :j] = lead.min(1), np.minimum(least[:, :j], -lead)
        return (1 + least) / 2

    def output_error(self) -> float:
        """ε, as docs/model-file.md defines it."""
        first, *rest = self.layers
        sharpness = math.sqrt(sum((np.square(part.mean) / part.variance).sum() for part in (first.weight, first.bias)))
        error = _ULP * (first.weight.mean.shape[1] + 8) * (1 + sharpness)
        for layer in rest:
            own = _own_error(*_units(layer))
            if layer is rest[-1]:
                own = max([own, *(_own_error(*_contests(layer, j)) for j in range(1, len(layer.bias.mean)))])
            error = own + layer.weight.mean.shape[1] * error
        return min(error, 2.0)


def _units(layer: Layer) -> Units:
    std = np.sqrt(layer.variance_on_signs)
    return layer.weight.mean / std[:, None], layer.bias.mean / std


def _contests(layer: Layer, j: int) -> Units:
    """The margins of class j over each earlier class."""
    weight, bias, variance = layer.weight.mean, layer.bias.mean, layer.variance_on_signs
    std = np.sqrt(variance[j] + variance[:j])
    return (weight[j] - weight[:j]) / std[:, None], (bias[j] - bias[:j]) / std


def _own_error(a: np.ndarray, b: np.ndarray) -> float:
    """The largest error that the quadrature of training may make in one of these units."""
    c, norm = math.sqrt(2 * math.log(5 / _CERTIFIED_TOLERANCE)), np.abs(a).sum(1)
    span = float((norm + np.minimum(np.abs(b), norm + c * (norm + 1))).max()) + c
    nodes, factors = 1 + c * span / (2 * math.pi), a.shape[1] + 1
    return _CERTIFIED_TOLERANCE + _ULP * (8 * factors * (2 + math.log(nodes) + 2 * nodes) + 2 * nodes + 4 * span)
