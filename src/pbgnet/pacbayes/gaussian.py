"""Ordinary networks, dense or convolutional, with Gaussian noise on every weight."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pbgnet.errors import InputError
from pbgnet.pacbayes.layers import (
    GaussianConv2d,
    GaussianLayer,
    GaussianLinear,
    Noise,
    RowNoise,
    SharedNoise,
    TrainingNoise,
    no_noise,
    standard_normal,
)
from pbgnet.pacbayes.network import Network, Sampler, error_probability, predicted, two_columns
from pbgnet.predictors.architectures import KERNEL_SIZE, STRIDE
from pbgnet.tables.keys import words

VOTES = 51  # odd, so that two classes never tie
# No vote is decided before half is counted, and most are soon after.
_VOTES_BEFORE_A_LOOK = (26, 28, 31, 35, 41, VOTES)


def _sign(values: Tensor) -> Tensor:
    return (values > 0).to(values.dtype) * 2 - 1


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "sign": _sign,
}


class GaussianNetwork(Network):
    """5×5 convolutions at stride 2, if any, and then dense layers. Its risk is measured by sampling.

    Args:
        sizes: The dense widths, from the number of inputs to the outputs.
        activation: "relu", "tanh", "sigmoid" or "sign".
        channels: The convolutional layers' output channels.
        image_shape: (C, H, W), to which flat rows are reshaped if there are convolutions.
        seed: Of the initial weights, which are the prior's mean.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str = "relu",
        *,
        channels: Sequence[int] = (),
        image_shape: Sequence[int] = (),
        learn_variance: bool = True,
        seed: int | None = None,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise InputError(f"activation is {activation!r}, but must be one of {', '.join(ACTIVATIONS)}.")
        layers: list[GaussianLayer] = []
        width = sizes[0]
        if channels:
            if len(image_shape) != 3 or math.prod(image_shape) != width:
                raise InputError("Convolutional layers need images. Pass X with shape (n, channels, height, width).")
            depth, height, breadth = image_shape
            geometry = {"stride": STRIDE, "padding": KERNEL_SIZE // 2, "learn_variance": learn_variance}
            for out in channels:
                layers.append(GaussianConv2d.zeros((out, depth, KERNEL_SIZE, KERNEL_SIZE), len(layers), **geometry))
                depth, height, breadth = out, -(-height // STRIDE), -(-breadth // STRIDE)
            width = depth * height * breadth
        for out in sizes[1:]:
            layers.append(GaussianLinear.zeros((out, width), len(layers), learn_variance=learn_variance))
            width = out
        super().__init__(layers)
        self.activation, self.image_shape = activation, tuple(image_shape)
        self.set_random_prior(int(torch.randint(2**62, ())) if seed is None else seed, 1.0)

    def forward(self, x: Tensor, noise: Noise | None = None) -> Tensor:
        """(n, outputs) scores; by default, of one network drawn with torch's global generator."""
        return run_layers(self.stack, x, noise or SharedNoise(), ACTIVATIONS[self.activation], self.image_shape)

    def training_risk(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        def noisy_sign(layer: GaussianLayer, x: Tensor) -> Tensor:
            # A drawn sign in value, and its average in gradient.
            mean, std = layer.moments(x)
            margin = mean / std
            average = torch.erf(margin / math.sqrt(2))
            return average + (_sign(margin + standard_normal(margin, generator)) - average).detach()

        *hidden, last = self.stack
        for layer in hidden:
            x = _shaped(layer, x, self.image_shape)
            if self.activation == "sign":
                x = noisy_sign(layer, x)
            else:
                x = ACTIVATIONS[self.activation](TrainingNoise(generator)(layer, x))
        return error_probability(*last.moments(_shaped(last, x, ())), labels, generator)

    def sampler(self, x: Tensor) -> Sampler:
        first = self.stack[0]
        if not isinstance(first, GaussianLinear):
            return lambda noise: self(x, noise)
        moments = first.moments(x)

        def draw(noise: RowNoise) -> Tensor:
            return self(x, lambda layer, z: noise.outputs(first, *moments) if layer is first else noise(layer, z))

        return draw

    def sampling_cost(self) -> int:
        # A convolution also pays for applying each row's own weights.
        return sum(
            len(layer.weight.mean) if isinstance(layer, GaussianLinear) else 4 * layer.weight_count
            for layer in self.stack
        )

    def vote_shares(self, x: Tensor, row_keys: np.ndarray, stop_when_decided: bool = False) -> Tensor:
        """Each class's share of a vote among networks drawn from the row's key.

        With `stop_when_decided`, a row's count ends once the votes that are left cannot change its winner.
        """
        ends = _VOTES_BEFORE_A_LOOK if stop_when_decided else (VOTES,)
        counts = self._count_votes(x, row_keys, range(ends[0]))
        for counted, end in pairwise(ends):
            first, second = counts.topk(2).values.T
            (rows,) = torch.where(first - second <= VOTES - counted)
            if len(rows):
                keys = row_keys[rows.cpu().numpy()]
                counts[rows] += self._count_votes(x.index_select(0, rows), keys, range(counted, end))
        return counts.to(x.dtype) / VOTES

    def _count_votes(self, x: Tensor, row_keys: np.ndarray, voters: range) -> Tensor:
        draw = self.sampler(x)
        votes = [predicted(draw(RowNoise(words(row_keys, voter)))) for voter in voters]
        return functional.one_hot(torch.stack(votes), max(2, self.outputs)).sum(0)

    def deterministic_scores(self, x: Tensor) -> Tensor:
        """The network at its mean weights."""
        scores = self(x, no_noise)
        return two_columns(scores.tanh()) if self.outputs == 1 else scores.softmax(1)


def _shaped(layer: GaussianLayer, x: Tensor, image_shape: tuple[int, ...]) -> Tensor:
    if isinstance(layer, GaussianLinear):
        return x if x.ndim == 2 else x.flatten(1)
    return x.view(len(x), *image_shape) if x.ndim == 2 else x


def run_layers(
    layers: list[GaussianLayer],
    x: Tensor,
    noise: Noise,
    activate: Callable[[Tensor], Tensor],
    image_shape: tuple[int, ...] = (),
) -> Tensor:
    """A plain feed-forward pass, with `activate` between the layers."""
    for k, layer in enumerate(layers):
        x = noise(layer, _shaped(layer, activate(x) if k else x, image_shape))
    return x


class TanhNetwork(GaussianNetwork):
    """The paper's baseline: an ordinary tanh network, which uses its mean weights and has no certificate."""

    def __init__(self, sizes: Sequence[int], *, seed: int | None = None) -> None:
        super().__init__(sizes, "tanh", learn_variance=False, seed=seed)

    def training_risk(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        return 1 - self.deterministic_scores(x).gather(1, labels[:, None])[:, 0]
