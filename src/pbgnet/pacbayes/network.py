"""What a model family supplies: a network, its KL, and ways to estimate its risk."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pbgnet.pacbayes.layers import GaussianLayer, RowNoise, gaussian_tensors, standard_normal, total_kl
from pbgnet.tables.keys import derive_key, words
from pbgnet.training import noise

Sampler = Callable[[RowNoise], Tensor]
GradientFunction = Callable[[Tensor, Tensor, torch.Generator], tuple[float, Sequence[Tensor]]]

INITIAL_WEIGHTS = "initial weights"


class Network(nn.Module):
    """A distribution over classifiers. Two classes have one score, and more have one score each."""

    activation = "sign"
    image_shape: tuple[int, ...] = ()
    output_unit = 1.0  # what the last layer's weights were divided by when they became the prior

    def __init__(self, layers: list[GaussianLayer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    @property
    def stack(self) -> list[GaussianLayer]:
        return [layer for layer in self.layers if isinstance(layer, GaussianLayer)]

    @property
    def outputs(self) -> int:
        return len(self.stack[-1].weight.mean)

    @property
    def exact(self) -> bool:
        """Whether `forward` gives the average output F, so that the risk needs no sampling."""
        return False

    def kl(self) -> Tensor:
        """KL(Q‖P), differentiable."""
        return total_kl(self)

    def training_risk(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        """A differentiable estimate of each row's Gibbs risk."""
        raise NotImplementedError

    def trained_parameters(self) -> list[Tensor]:
        """All the means, and then the log standard deviations that are learned."""
        parts = list(gaussian_tensors(self))
        return [*(part.mean for part in parts), *(part.log_std for part in parts if part.learns_variance)]

    def risk_and_gradients(
        self, x: Tensor, labels: Tensor, generator: torch.Generator
    ) -> tuple[float, Sequence[Tensor]]:
        """The mean of `training_risk`, and its gradient in each of `trained_parameters`."""
        risk = self.training_risk(x, labels, generator).mean()
        return risk.item(), torch.autograd.grad(risk, self.trained_parameters())

    def gradient_function(self) -> GradientFunction:
        """`risk_and_gradients`, for a run of steps in which the parameters change only in place."""
        return self.risk_and_gradients

    def sampler(self, x: Tensor) -> Sampler:
        """A function that draws each row's scores from a network of its own. Draws share what work they can."""
        raise NotImplementedError

    def sampling_cost(self) -> int:
        """About how many random numbers one row's draw takes."""
        return sum(len(layer.weight.mean) for layer in self.stack[-2:])

    def deterministic_scores(self, x: Tensor) -> Tensor:
        """(n, classes) in [0, 1], by a rule that draws nothing. The first largest entry is the prediction."""
        raise NotImplementedError

    def use_layer_sum(self, method: str, draws: int | None) -> None:
        """How training computes the layer sum, in a family that has one."""

    def output_error(self) -> float:
        """A bound on the numerical error of its outputs, at any input."""
        first = self.stack[0]
        # Rounding can leak a wide axis's noise into a row that lies along a narrow one.
        return 0.0 if first.weight.axes is None else min(first.rounding_error(), 2.0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A state brings its own axes, or has none."""
        weight, axes = self.stack[0].weight, state_dict.get(f"{prefix}layers.0.weight.axes")
        weight.axes = None if axes is None else torch.empty_like(axes).to(weight.mean)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def at_prior(self, learn_variance: bool = False) -> Self:
        """A copy whose posterior is its prior."""
        twin = copy.deepcopy(self)
        for part in gaussian_tensors(twin):
            part.reset(learn_variance)
        return twin

    def set_prior(self, layer: GaussianLayer, weight: Tensor, bias: Tensor, std: float) -> None:
        assert layer.bias is not None
        layer.weight.set_prior(weight, std)
        layer.bias.set_prior(bias, std)

    def set_random_prior(self, seed: int, scale: float, *, centered: bool = False) -> None:
        """Means drawn from N(0, 1/fan-in), which only break symmetry, and noise `scale` times as wide."""
        for layer in self.stack:
            like = layer.weight.mean
            spread = 1 / math.sqrt(like[0].numel())
            weight = torch.zeros_like(like)
            if not centered and len(self.layers) > 1:
                key = words(derive_key(seed, INITIAL_WEIGHTS), layer.position)
                weight = (noise.normal(key, like.numel()).view(like.shape) * spread).to(like)
            self.set_prior(layer, weight, like.new_zeros(len(like)), scale * spread)


def signed(labels: Tensor) -> Tensor:
    return 2 * labels - 1


def predicted(scores: Tensor) -> Tensor:
    """The class that raw scores choose; sgn(0) is the first class."""
    return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(1)


def two_columns(output: Tensor) -> Tensor:
    """From outputs in [−1, 1] to the two classes' shares."""
    return torch.cat([1 - output, 1 + output], 1) / 2


def error_probability(mean: Tensor, std: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """The chance of an error under independent Gaussian scores, given all noise but the true class's."""
    std, column = std.expand_as(mean), labels[:, None]
    if mean.shape[1] == 1:
        margin = signed(column) * mean / std
    else:
        rivals = torch.addcmul(mean, std, standard_normal(mean, generator)).scatter(1, column, -math.inf)
        margin = (mean.gather(1, column) - rivals.amax(1, keepdim=True)) / std.gather(1, column)
    return torch.erfc(margin[:, 0] / math.sqrt(2)) / 2
