"""What a model family supplies: a network, its KL, and ways to estimate its risk."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.pacbayes import relevance
from pbgnet.pacbayes.layers import GaussianLayer, GaussianTensor, RowNoise, gaussian_tensors, standard_normal
from pbgnet.tables.keys import derive_key, words
from pbgnet.training import noise

Sampler = Callable[[RowNoise], Tensor]
GradientFunction = Callable[[Tensor, Tensor, torch.Generator], tuple[float, Sequence[Tensor]]]

INITIAL_WEIGHTS = "initial weights"
_FAR = 6.0

_LEAST_VOTE = 0.1  # of the output layer's root mean square


class Network(nn.Module):
    """A distribution over classifiers. Two classes have one score, and more have one score each."""

    activation = "sign"
    image_shape: tuple[int, ...] = ()
    learns_prior = False  # whether the bound rows chose the prior from the family in `relevance.py`
    cross_validated: np.ndarray | None = None  # of a new prior: scores for its first rows, if learning it gave such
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
        """KL(Q‖P), differentiable. It includes the cost of choosing the prior, if that was chosen."""
        return torch.stack([layer.kl() for layer in self.stack]).sum() + self.prior_cost()

    def prior_cost(self) -> float:
        return relevance.cost(self.stack, votes=self.exact) if self.learns_prior else 0.0

    @torch.no_grad()
    def drawn(self, keys: np.ndarray) -> tuple[list[Tensor], Tensor]:
        """One real network for each key: its weights and biases, and its ln(Q/P). Every certified draw is made here."""
        parts, first = list(gaussian_tensors(self)), self.stack[0]
        normals, deviations = zip(*(part.keyed_noise(keys, k) for k, part in enumerate(parts)), strict=True)
        deviations = (*first.deviations(*deviations[:2]), *deviations[2:])
        values, log_ratios = zip(*map(GaussianTensor.drawn, parts, normals, deviations), strict=True)
        return list(values), torch.stack(log_ratios).sum(0) - first.log_volume() + self.prior_cost()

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

    def leading_scores(self, x: Tensor) -> Tensor:
        """The same predictions and ties, perhaps more quickly, but with no true scores for the classes that lose."""
        return self.deterministic_scores(x)

    def use_layer_sum(self, method: str, draws: int | None) -> None:
        """How training computes the layer sum, in a family that has one."""

    def output_error(self) -> float:
        """A bound on the numerical error of its outputs, at any input."""
        first = self.stack[0]
        # Rounding can leak a wide axis's noise into a row that lies along a narrow one.
        return 0.0 if first.axes is None else min(first.rounding_error(), 2.0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """A state brings its own axes, or has none."""
        first, axes = self.stack[0], state_dict.get(f"{prefix}layers.0.axes")
        first.axes = None if axes is None else torch.empty_like(axes).to(first.weight.mean)
        super()._load_from_state_dict(state_dict, prefix, *others)

    def at_prior(self, learn_variance: bool = False) -> Self:
        """A copy whose posterior is its prior."""
        twin = copy.deepcopy(self)
        twin.stack[0].axes = twin.cross_validated = None
        for part in gaussian_tensors(twin):
            part.reset(learn_variance)
        return twin

    def set_prior(self, layer: GaussianLayer, weight: Tensor, bias: Tensor, std: float) -> None:
        assert layer.bias is not None
        layer.weight.set_prior(weight, std)
        layer.bias.set_prior(bias, std)

    def set_standard_prior(self) -> None:
        """N(0, 1) for every weight, from which `relevance.py` goes on."""
        self.learns_prior = True
        for part in gaussian_tensors(self):
            part.set_prior(torch.zeros_like(part.mean), 1.0)

    def choose_prior(self, *, rescale: bool = False) -> None:
        if self.learns_prior:
            relevance.choose_prior(self.stack, votes=self.exact, rescale=rescale)

    @torch.no_grad()
    def scale_to_prior(self) -> None:
        """Give each layer the size that its prior expects, and choose that prior. No prediction changes."""
        growth = 1.0
        for layer in self.stack:
            assert layer.bias is not None
            if self.activation == "relu":  # its inputs have grown, so its biases must
                layer.bias.mean.mul_(growth)
                layer.bias.log_std.add_(math.log(growth))
            size = (layer.joined("mean").square() + layer.marginal_variance()).mean().sqrt() / layer.weight.prior_std
            if self.learns_prior and self.exact and layer is self.stack[-1] and layer is not self.stack[0]:
                # The prior expects votes of weight one. If no unit has a say, that would inflate the bias.
                size = layer.weight.mean.mean().maximum(_LEAST_VOTE * size)
            before = layer.weight.mean.norm()
            relevance.scale(layer, 1 / float(size))
            if layer is self.stack[0]:
                self.choose_prior(rescale=True)
            growth *= float(layer.weight.mean.norm() / before.clamp(min=1e-30)) or 1.0
        self.choose_prior()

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
    """The chance of an error under independent Gaussian scores, whose last two dimensions are rows and classes.

    Of several classes, the true one's score is drawn. The chance that every rival stays below it is then exact.
    """
    std, column = std.expand_as(mean), labels[:, None].expand(*mean.shape[:-1], 1)
    if mean.shape[-1] == 1:
        return torch.erfc((signed(column) * mean / std)[..., 0] / math.sqrt(2)) / 2
    own = mean.gather(-1, column)
    own = torch.addcmul(own, std.gather(-1, column), standard_normal(own, generator))
    # The limit keeps each factor above zero.
    stays_below = torch.erfc(((mean - own) / (std * math.sqrt(2))).clamp(-_FAR, _FAR)) / 2
    return 1 - stays_below.scatter(-1, column, 1.0).log().sum(-1).exp()
