"""Gaussian networks, dense or convolutional: their draws, and the network at its mean weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from pbgnet.verify import noise
from pbgnet.verify.weights import Layer, convolve, leaders

STRIDE = 2
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "sign": lambda values: np.where(values > 0, 1.0, -1.0),
}


@dataclass(frozen=True)
class GaussianNetwork:
    layers: list[Layer]
    activation: str
    image_shape: tuple[int, ...]

    is_tree = False
    exact = False
    rule = "vote"

    def in_stored_units(self, mean: np.ndarray, std: float) -> tuple[np.ndarray, float]:
        """A prior's mean and standard deviation, as this family's file holds them."""
        return mean, std

    def breadth(self) -> int:
        """About how many working numbers a row takes."""
        sides, most = list(self.image_shape[1:]), 1
        for layer in self.layers:
            weight = layer.weight.mean
            most = max(most, len(weight))
            if layer.is_convolution:
                sides = [-(-side // STRIDE) for side in sides]
                most = max(most, weight.size, math.prod(sides) * max(len(weight), weight[0].size))
        return 2 * most

    def output_error(self) -> float:
        """No quadrature is involved, but rotating a row to the axes rounds."""
        first = self.layers[0]
        return 0.0 if first.axes is None and first.weight.axes is None else min(first.rounding_error, 2.0)

    def sampler(self, x: Any) -> Callable[[np.ndarray], np.ndarray]:
        """From each row's key to the scores of a network drawn with it."""
        first = self.layers[0]
        shared = None if first.is_convolution else (first.mean(x), np.sqrt(first.variance(x)))

        def draw(keys: np.ndarray) -> np.ndarray:
            def apply(k: int, layer: Layer, z: Any) -> np.ndarray:
                if layer.is_convolution:
                    return _drawn_convolution(layer, z, noise.word(keys, k))
                mean, std = shared if shared and k == 0 else (layer.mean(z), np.sqrt(layer.variance(z)))
                return mean + std * noise.normal(noise.word(keys, k), mean.shape[1])

            return self._forward(x, apply)

        return draw

    def own_predictions(self, x: Any, tie: float) -> tuple[np.ndarray, np.ndarray]:
        """As `leaders`, by scores in [0, 1] at the mean weights."""

        def apply(k: int, layer: Layer, z: Any) -> np.ndarray:
            if layer.is_convolution:
                return convolve(z, layer.weight.mean, STRIDE) + layer.bias.mean[:, None, None]
            return layer.mean(z)

        scores = self._forward(x, apply)
        shares = (1 + np.tanh(scores) * [-1, 1]) / 2 if scores.shape[1] == 1 else special.softmax(scores, axis=1)
        return leaders(shares, tie)

    def _forward(self, x: Any, apply: Callable[[int, Layer, Any], np.ndarray]) -> np.ndarray:
        if self.image_shape:
            x = (x.toarray() if sparse.issparse(x) else x).reshape(-1, *self.image_shape)
        for k, layer in enumerate(self.layers):
            x = ACTIVATIONS[self.activation](x) if k else x
            x = apply(k, layer, x if layer.is_convolution or x.ndim == 2 else x.reshape(len(x), -1))
        return x


def _drawn_convolution(layer: Layer, images: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Positions share their weights, so real weights are drawn, and not the outputs."""
    weight, bias = layer.weight, layer.bias
    for_weights, for_biases = np.split(noise.normal(keys, weight.mean.size + bias.mean.size), [weight.mean.size], 1)
    weights = for_weights.reshape(-1, *weight.mean.shape) * np.exp(weight.log_std) + weight.mean
    return convolve(images, weights, STRIDE) + (bias.mean + np.exp(bias.log_std) * for_biases)[:, :, None, None]
