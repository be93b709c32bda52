"""PBGNet: the exact average of sign networks with Gaussian weights (Letarte et al. 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral

import torch
from torch import Tensor

from pbgnet.errors import InputError
from pbgnet.limits import MAX_DRAWN_WEIGHTS
from pbgnet.pacbayes import sign_gradients
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.kernels.layer_sum import METHODS, layer_sum
from pbgnet.pacbayes.kernels.plan import error_bound
from pbgnet.pacbayes.layers import (
    GaussianLayer,
    GaussianLinear,
    GaussianTensor,
    RowNoise,
    standard_normal,
)
from pbgnet.pacbayes.network import GradientFunction, Network, Sampler, error_probability, signed, two_columns
from pbgnet.predictors.architectures import SATURATING_PRIOR_SCALE

# About as fine as each type's rounding lets the quadrature be. Certificates use float64's.
_TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-11}
# A gradient from a minibatch is far noisier than this.
_GRADIENT_TOLERANCE = 1e-3
# Far more above a half than a tie is.
_PLAIN_WIN = 0.501


class SignNetwork(Network):
    """F(x) = E sgn(w_L · sgn(… sgn(W₁x))), over Gaussian weights and biases.

    With two or more hidden layers, the average is over the tree in which each unit draws its own copy of
    everything below it, and `kl` counts every copy. The prior is N(initial weights, I). With one output,
    (1 − y·F(x))/2 is the Gibbs risk. Several outputs are class scores that share the last hidden layer.

    Args:
        sizes: The widths, from the inputs to the outputs. With no hidden layer this is PBGD.
        learn_variance: Give each weight its own variance; otherwise all are one.
        method: "exact", "enumerate" or "sample". Sampling only trains: in eval mode the sum is exact.
        draws: The number T of draws for "sample".
        seed: Of the initial weights; by default it comes from torch's global generator.
        prior: A `Prior` of your own, in place of that one. Training starts from it.

    >>> net = SignNetwork([5, 8, 1])
    >>> net(torch.zeros(3, 5)).shape, net.kl().item()
    (torch.Size([3, 1]), 0.0)
    """

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        learn_variance: bool = False,
        method: str = "exact",
        draws: int = 100,
        seed: int | None = None,
        prior: Prior | None = None,
    ) -> None:
        if len(sizes) < 2 or not all(isinstance(size, Integral) and size >= 1 for size in sizes):
            raise InputError(f"sizes is {sizes!r}, but must be two or more positive widths, such as [784, 100, 1].")
        if method not in METHODS:
            raise InputError(f"method is {method!r}, but must be one of {', '.join(METHODS)}.")
        self.sizes = sizes = tuple(int(size) for size in sizes)
        layers = [
            GaussianLinear.zeros((out, width), k, learn_variance=learn_variance, copies=math.prod(sizes[k + 2 : -1]))
            for k, (width, out) in enumerate(pairwise(sizes))
        ]
        super().__init__([*layers])
        self.method, self.draws, self.prior = method, draws, prior
        self.seed = int(torch.randint(2**62, ())) if seed is None else seed
        self.set_random_prior(self.seed, SATURATING_PRIOR_SCALE)
        if prior is not None:
            if prior.sizes != sizes:
                raise InputError(f"sizes is {sizes}, but the prior's are {prior.sizes}. Make them agree.")
            prior.apply_to(self)

    def set_prior(self, layer: GaussianLayer, weight: Tensor, bias: Tensor, std: float) -> None:
        # A sign ignores the scale of its weights, so the prior's variance can always be one.
        super().set_prior(layer, weight / std, bias / std, 1.0)
        if layer is self.layers[-1]:
            self.output_unit = std

    def use_layer_sum(self, method: str, draws: int | None) -> None:
        self.method, self.draws = method, draws or self.draws

    @property
    def exact(self) -> bool:
        return self.outputs == 1

    def forward(self, x: Tensor, *, tol: float | None = None, generator: torch.Generator | None = None) -> Tensor:
        """(n, inputs) → (n, outputs): each output unit's average sign."""
        return self._averages(x, self.stack, tol, generator)

    def _averages(
        self,
        x: Tensor,
        layers: list[GaussianLayer],
        tol: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        mean, std = layers[0].moments(x)
        averages = torch.erf(mean / (std * math.sqrt(2)))
        for layer in layers[1:]:
            averages = self._sum(averages, *_in_noise_units(*_unit_moments(layer)), tol, generator)
        return averages

    def _sum(
        self,
        averages: Tensor,
        a: Tensor,
        b: Tensor,
        tol: float | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        method = "exact" if self.method == "sample" and not self.training else self.method
        tol = tol or _TOLERANCE[averages.dtype]
        return layer_sum(averages, a, b, method, tol=tol, draws=self.draws, generator=generator)

    def training_risk(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        *hidden, last = self.stack
        if self.exact:
            return (1 - signed(labels) * self(x, tol=_GRADIENT_TOLERANCE, generator=generator)[:, 0]) / 2
        if not hidden:
            return error_probability(*last.moments(x), labels, generator)
        # For training only, the last hidden signs become Gaussians with the same mean and variance.
        m = self._averages(x, hidden, _GRADIENT_TOLERANCE, generator)
        signs = torch.addcmul(m, (1 + 1e-4 - m * m).sqrt(), standard_normal(m, generator))
        return error_probability(last.at_mean(signs), _unit_moments(last)[2].sqrt(), labels, generator)

    def risk_and_gradients(
        self, x: Tensor, labels: Tensor, generator: torch.Generator
    ) -> tuple[float, Sequence[Tensor]]:
        return self.gradient_function()(x, labels, generator)

    def gradient_function(self) -> GradientFunction:
        by_autograd = super().risk_and_gradients
        if not (self.exact and self.method == "exact" and self.stack[0].weight.mean.is_cpu):
            return by_autograd
        layers = [sign_gradients.Layer.of(layer) for layer in self.stack]

        def by_hand(x: Tensor, labels: Tensor, generator: torch.Generator) -> tuple[float, Sequence[Tensor]]:
            found = None if x.is_sparse else sign_gradients.risk_and_gradients(layers, x, labels, _GRADIENT_TOLERANCE)
            return found or by_autograd(x, labels, generator)

        return by_hand

    def sampler(self, x: Tensor) -> Sampler:
        *hidden, last = self.stack
        if not hidden:
            moments = last.moments(x)
            return lambda noise: noise.outputs(last, *moments)
        averages, std = self._averages(x, hidden), _unit_moments(last)[2].sqrt()

        def draw(noise: RowNoise) -> Tensor:
            # In the tree, the last hidden signs are independent given the row.
            signs = noise.uniform(hidden[-1], averages.shape[1], averages).lt_(averages).mul_(2).sub_(1)
            return noise.outputs(last, last.at_mean(signs), std)

        return draw

    def deterministic_scores(self, x: Tensor) -> Tensor:
        """For more than two classes, class j gets the least over k ≠ j of P(scoreⱼ > scoreₖ)."""
        if self.exact:
            return two_columns(self(x))
        *hidden, last = self.stack
        if hidden:
            averages = self._averages(x, hidden)
        else:
            mean, std = torch.broadcast_tensors(*last.moments(x))
        worst = torch.ones(len(x), self.outputs, dtype=x.dtype, device=x.device)
        for j in range(self.outputs - 1):
            if hidden:
                margins = self._sum(averages, *_contests(last, j, slice(j + 1, None)))
            else:
                spread = (2 * (std[:, j, None] ** 2 + std[:, j + 1 :] ** 2)).sqrt()
                margins = torch.erf((mean[:, j, None] - mean[:, j + 1 :]) / spread)
            worst[:, j] = torch.minimum(worst[:, j], margins.amin(1))
            worst[:, j + 1 :] = torch.minimum(worst[:, j + 1 :], -margins)
        return (1 + worst) / 2

    def leading_scores(self, x: Tensor) -> Tensor:
        """A class that plainly beats every other needs only its own contests. Other rows need all the pairs."""
        *hidden, last = self.stack
        if self.exact or not hidden:
            return self.deterministic_scores(x)
        averages = self._averages(x, hidden)
        best, scores = last.at_mean(averages).argmax(1), averages.new_zeros(len(averages), self.outputs)
        for j in best.unique().tolist():
            rivals = [k for k in range(self.outputs) if k != j]
            scores[best == j, j] = (1 + self._sum(averages[best == j], *_contests(last, j, rivals)).amin(1)) / 2
        (close,) = torch.where(~(scores.amax(1) > _PLAIN_WIN))
        if len(close):
            scores[close] = self.deterministic_scores(x.index_select(0, close))
        return scores

    @torch.no_grad()
    def output_error(self) -> float:
        """Each layer takes the error ε to e + d·ε, with e its own and d its number of inputs."""
        first, *rest = self.stack
        dtype, error = first.weight.mean.dtype, first.rounding_error()
        for layer in rest:
            units = [_in_noise_units(*_unit_moments(layer))]
            if layer is rest[-1]:
                units += [_contests(layer, j, slice(j + 1, None)) for j in range(self.outputs - 1)]
            error = max(error_bound(a, b, _TOLERANCE[dtype]) for a, b in units) + layer.weight.mean.shape[1] * error
        return min(error, 2.0)

    @torch.no_grad()
    def draw(self, generator: torch.Generator | None = None) -> "DrawnSignNetwork":
        """One real, deterministic sign network from the posterior, with every copy in its tree."""
        count = sum(layer.weight_count * layer.weight.copies for layer in self.stack)
        if count > MAX_DRAWN_WEIGHTS:
            raise InputError(
                f"One network drawn from this tree has {count:,} weights, and the limit is "
                f"{MAX_DRAWN_WEIGHTS:,}. Fit one with fewer or narrower hidden layers."
            )
        keys = torch.randint(2**62, (1,), generator=generator).numpy()
        values, log_ratios = self.drawn(keys)
        drawn = [each[0] for each in values]
        return DrawnSignNetwork(tuple(drawn[0::2]), tuple(drawn[1::2]), float(log_ratios[0]))


@dataclass(frozen=True)
class DrawnSignNetwork:
    """One tree of sign units, in float64 on the CPU.

    Attributes:
        weights: For each layer, (copies, units, inputs). Unit j of copy c of a hidden layer reads copy
            c·units + j of the layer below. The output units all read the one last hidden layer.
        biases: For each layer, (copies, units).
        log_ratio: ln(Q(h)/P(h)), over every copy.
    """

    weights: tuple[Tensor, ...]
    biases: tuple[Tensor, ...]
    log_ratio: float

    def scores(self, x: Tensor) -> Tensor:
        """(n, outputs): the output units' values before their sign."""
        values = x.double() @ self.weights[0].flatten(0, 1).T + self.biases[0].flatten()
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            signs = ((values > 0).double() * 2 - 1).view(len(x), len(weight), -1, weight.shape[2])
            values = ((signs * weight).sum(-1) + bias).flatten(1)
        return values

    def __call__(self, x: Tensor) -> Tensor:
        """(n, outputs), each ±1."""
        return (self.scores(x) > 0).double() * 2 - 1


def _parts(layer: GaussianLayer) -> tuple[GaussianTensor, GaussianTensor]:
    assert layer.bias is not None
    return layer.weight, layer.bias


def _unit_moments(layer: GaussianLayer) -> tuple[Tensor, Tensor, Tensor]:
    """Weights, biases, and the variance of each unit's sum, which is the same for all ±1 inputs."""
    weight, bias = _parts(layer)
    variance = weight.variance().sum(1) if weight.learns_variance else weight.variance() * weight.mean.shape[1]
    return weight.mean, bias.mean, (variance + bias.variance()).expand_as(bias.mean)


def _in_noise_units(weight: Tensor, bias: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    scale = variance.rsqrt()
    return weight * scale[:, None], bias * scale


def _contests(layer: GaussianLayer, j: int, rivals: slice | list[int]) -> tuple[Tensor, Tensor]:
    """The margins of class j over its rivals, as sign units."""
    weight, bias, variance = _unit_moments(layer)
    return _in_noise_units(weight[j] - weight[rivals], bias[j] - bias[rivals], variance[j] + variance[rivals])
