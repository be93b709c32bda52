"""Ways to run a Gaussian layer: each is a function from a layer and its input to its output."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pbgnet.kernels import noise
from pbgnet.nn.layers import GaussianConv2d, GaussianLayer, GaussianLinear
from pbgnet.sample.keys import words

Noise = Callable[[GaussianLayer, Tensor], Tensor]


def no_noise(layer: GaussianLayer, x: Tensor) -> Tensor:
    """The mean weights. No PAC-Bayes bound covers this network."""
    return layer.at_mean(x)


def standard_normal(like: Tensor, generator: torch.Generator | None) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=like.dtype, device=like.device)


class TrainingNoise:
    """Independent noise on every output (Kingma, Salimans and Welling 2015).

    It ignores the correlations that shared weights cause, so it trains and never measures.
    """

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.generator = generator

    def __call__(self, layer: GaussianLayer, x: Tensor) -> Tensor:
        mean, std = layer.moments(x)
        return torch.addcmul(mean, std, standard_normal(mean, self.generator))


class RowNoise:
    """Fresh weights for each row, set by that row's key. Each layer must be used once a row."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys

    def normal(self, layer: GaussianLayer, count: int, like: Tensor) -> Tensor:
        return noise.normal(words(self.keys, layer.position), count).to(like)

    def uniform(self, layer: GaussianLayer, count: int, like: Tensor) -> Tensor:
        return noise.uniform(words(self.keys, layer.position), count).to(like)

    def outputs(self, layer: GaussianLayer, mean: Tensor, std: Tensor) -> Tensor:
        """A dense layer's outputs are independent Gaussians, so drawing them is drawing its weights."""
        return self.normal(layer, mean.shape[1], mean).mul_(std).add_(mean)

    def __call__(self, layer: GaussianLayer, x: Tensor) -> Tensor:
        if isinstance(layer, GaussianLinear):
            return self.outputs(layer, *layer.moments(x))
        if isinstance(layer, GaussianConv2d) and layer.has_kernel_for(x):
            return layer.drawn_by_row(x, words(self.keys, layer.position))
        return layer.apply_weights(x, *layer.draw(self.normal(layer, layer.weight_count, x)))


class SharedNoise:
    """One real network: each layer's weights are drawn once, and serve every row and every use."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.generator = generator
        self.weights: dict[int, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, layer: GaussianLayer, x: Tensor) -> Tensor:
        if id(layer) not in self.weights:
            like = layer.weight.mean.new_empty(layer.weight_count)
            self.weights[id(layer)] = layer.draw(standard_normal(like, self.generator))
        return layer.apply_weights(x, *self.weights[id(layer)])
