"""Gaussian weights that know their KL, the layers that hold them, and the ways to run such a layer with its noise."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pbgnet.pacbayes.kernels import drawn_convolution
from pbgnet.tables.keys import words
from pbgnet.training import noise


class GaussianTensor(nn.Module):
    """Q = N(mean, diag exp(log_std)²) and its prior P = N(prior_mean, diag exp(prior_log_std)²).

    It starts with Q = P. A variance that is not learned is one number for the whole tensor, and so is a prior's
    unless it has one for each weight.
    `copies` is how many independent draws of it one network holds; its KL counts that often.
    """

    prior_mean: Tensor
    prior_log_std: Tensor
    log_std: Tensor

    def __init__(self, mean: Tensor, std: float = 1.0, *, learn_variance: bool = False, copies: int = 1) -> None:
        super().__init__()
        self.copies = copies
        self.mean = nn.Parameter(mean.detach().clone(memory_format=torch.contiguous_format))
        self.register_buffer("prior_mean", self.mean.detach().clone())
        self.register_buffer("prior_log_std", mean.new_tensor(math.log(std)))
        self.reset(learn_variance)

    def reset(self, learn_variance: bool) -> None:
        """Put Q back at P."""
        self.mean.data.copy_(self.prior_mean)
        if hasattr(self, "log_std"):
            del self.log_std
        if learn_variance:
            self.log_std = nn.Parameter(self.prior_log_std.expand_as(self.mean).clone())
        else:
            self.register_buffer("log_std", self.prior_log_std.clone())

    def set_prior(self, mean: Tensor, std: float | Tensor) -> None:
        """Move both P and Q. Neither argument may depend on a bound row."""
        self.prior_mean.copy_(mean.detach())
        self.prior_log_std = torch.as_tensor(std, dtype=torch.float64).log().to(self.prior_mean)
        self.reset(self.learns_variance or self.prior_log_std.ndim > 0)

    @property
    def prior_std(self) -> float:
        """Or the geometric mean of them all."""
        return math.exp(self.prior_log_std.mean())

    @property
    def learns_variance(self) -> bool:
        return self.log_std.ndim > 0

    def variance(self) -> Tensor:
        return (2 * self.log_std).exp()

    def draw(self, normal: Tensor) -> Tensor:
        """Real weights, from standard normal numbers."""
        return self.mean + self.log_std.exp() * normal

    def keyed_noise(self, keys: np.ndarray, position: int) -> tuple[Tensor, Tensor]:
        """(networks, copies, *shape) standard normal numbers, and σ times those, in float64 on the CPU."""
        normal = noise.normal(words(keys, position), self.copies * self.mean.numel())
        normal = normal.view(len(keys), self.copies, *self.mean.shape)
        return normal, self.log_std.detach().cpu().double().exp() * normal

    @torch.no_grad()
    def drawn(self, normal: Tensor, deviation: Tensor, *, with_ratio: bool = True) -> tuple[Tensor, Tensor]:
        """Real weights that lie `deviation` from the mean, and each network's ln(Q/P). See `keyed_noise`."""
        mean, log_std, prior_log_std = (each.cpu().double() for each in (self.mean, self.log_std, self.prior_log_std))
        if not with_ratio:
            return deviation.add_(mean), normal.new_zeros(len(normal))
        # Not from the drawn weights themselves, in which a large mean can swallow a small noise.
        under_prior = (mean - self.prior_mean.cpu() + deviation) / prior_log_std.exp()
        return mean + deviation, ((under_prior**2 - normal**2) / 2 + prior_log_std - log_std).flatten(1).sum(1)

    def kl(self) -> Tensor:
        """copies · Σ [(w − w₀)²/σ₀² + σ²/σ₀² − 1 − ln(σ²/σ₀²)] / 2."""
        shifts = (self.mean - self.prior_mean).square()
        shift = ((shifts if self.prior_log_std.ndim else shifts.sum()) * (-2 * self.prior_log_std).exp()).sum()
        log_ratio = 2 * (self.log_std - self.prior_log_std)
        spread = (log_ratio.expm1() - log_ratio).sum() * (1 if self.learns_variance else self.mean.numel())
        return (shift + spread.clamp(min=0)) * (self.copies / 2)


def gaussian_tensors(module: nn.Module) -> Iterator[GaussianTensor]:
    return (part for part in module.modules() if isinstance(part, GaussianTensor))


def draw_networks(
    parts: Iterable[GaussianTensor], keys: np.ndarray, *, with_ratio: bool = True
) -> Iterator[tuple[Tensor, Tensor]]:
    """What `drawn` gives for each part, with one network for each key."""
    for position, part in enumerate(parts):
        yield part.drawn(*part.keyed_noise(keys, position), with_ratio=with_ratio)


def total_kl(module: nn.Module) -> Tensor:
    """KL(Q‖P) of all the Gaussian weights in a module: a sum, never a mean."""
    return torch.stack([part.kl() for part in gaussian_tensors(module)]).sum()


def dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x·weightᵀ + bias, for dense or sparse x."""
    if not x.is_sparse:
        return functional.linear(x, weight, bias)
    product = torch.sparse.mm(x, weight.T)
    return product if bias is None else product + bias


def squares_along(x: Tensor, axes: Tensor) -> Tensor:
    """(units, inputs + 1, rows): the square of each row, with the constant that the bias reads, along each axis."""
    along = axes.mT @ functional.pad(x.to_dense(), (0, 1), value=1.0).T
    return along.square() if along.requires_grad else along.square_()


class GaussianLayer(nn.Module):
    """A linear map with Gaussian weights. `position` names its stream of noise.

    A dense layer may have `axes`: an orthogonal matrix for each unit, or one for all. A unit's weights and its bias are
    then correlated. Their variances lie along the matrix's columns, of which the last has the bias's `log_std`.
    """

    axes: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, position: int, **options: Any) -> None:
        super().__init__()
        self.position = position
        self.weight = GaussianTensor(weight, **options)
        self.bias = None if bias is None else GaussianTensor(bias, **options)
        self.register_buffer("axes", None)

    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def joined(self, name: str) -> Tensor:
        """(units, inputs + 1): an attribute of a dense layer's weights, with that of its biases as the last column."""
        weight, bias = (getattr(part, name).expand_as(part.mean) for part in gaussian_tensors(self))
        return torch.column_stack([weight, bias])

    def marginal_variance(self) -> Tensor:
        """Of each weight and bias alone, `joined`."""
        variance = (2 * self.joined("log_std")).exp()
        return variance if self.axes is None else (self.axes.square() @ variance[..., None])[..., 0]

    def log_volume(self) -> float:
        """ln |det| of the axes of every unit of every copy. It would be 0 if they were not rounded."""
        if self.axes is None:
            return 0.0
        each = float(self.axes.detach().cpu().double().slogdet().logabsdet.mean())
        return each * len(self.weight.mean) * self.weight.copies

    def kl(self) -> Tensor:
        if self.axes is None:
            return total_kl(self)
        prior_log_std, shift = self.joined("prior_log_std"), self.joined("mean") - self.joined("prior_mean")
        moments = (shift.square() + self.marginal_variance()) * (-2 * prior_log_std).exp()
        terms = (moments - 1) / 2 + prior_log_std - self.joined("log_std")
        return (terms.sum() * self.weight.copies - self.log_volume()).clamp(min=0)

    def deviations(self, of_weights: Tensor, of_biases: Tensor) -> tuple[Tensor, Tensor]:
        """How far so much noise along the axes moves the weights and the biases. There may be leading dimensions."""
        if self.axes is None:
            return of_weights, of_biases
        along = torch.cat([of_weights, of_biases[..., None]], -1)
        moved = torch.einsum("uij,...uj->...ui", self.axes.to(along).expand(along.shape[-2], -1, -1), along)
        return moved[..., :-1], moved[..., -1]

    def at_mean(self, x: Tensor) -> Tensor:
        return self.apply_weights(x, self.weight.mean, None if self.bias is None else self.bias.mean)

    def output_variance(self, x: Tensor) -> Tensor:
        weight = self.weight.variance().expand_as(self.weight.mean)
        bias = None if self.bias is None else self.bias.variance().expand_as(self.bias.mean)
        return self.apply_weights(x * x, weight, bias)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each output's mean and standard deviation over the weights."""
        variance = self.output_variance(x)
        if self.bias is None:
            variance = variance.clamp(min=torch.finfo(variance.dtype).tiny)  # √ has no slope at 0
        return self.at_mean(x), variance.sqrt()

    @torch.no_grad()
    def rounding_error(self) -> float:
        """Rounding in a dense w·x, relative to the noise, is at most (d + 8) ulps of ‖w/σ‖ by Cauchy–Schwarz."""
        mean, std = self.joined("mean"), self.joined("log_std").exp()
        sharpness = (mean / std).norm()
        if self.axes is not None:  # a row may lie along the narrowest, and rotating the row rounds too
            sharpness = 2 * (mean.norm() + math.sqrt(mean.numel()) * std.max()) / std.min()
        return torch.finfo(mean.dtype).eps * (mean.shape[1] + 7) * (1 + float(sharpness))

    @property
    def weight_count(self) -> int:
        return sum(part.mean.numel() for part in gaussian_tensors(self))

    def draw(self, normal: Tensor) -> tuple[Tensor, Tensor | None]:
        """Real weights and biases from (..., weight_count) standard normal numbers."""
        shape = self.weight.mean.shape
        for_weights, for_biases = normal[..., : shape.numel()].unflatten(-1, shape), normal[..., shape.numel() :]
        if self.bias is None:
            return self.weight.draw(for_weights), None
        weight, bias = self.deviations(self.weight.log_std.exp() * for_weights, self.bias.log_std.exp() * for_biases)
        return self.weight.mean + weight, self.bias.mean + bias

    @classmethod
    def zeros(cls, shape: tuple[int, ...], position: int, **options: Any) -> Self:
        weight = torch.zeros(shape, dtype=torch.float32)
        return cls(weight, weight.new_zeros(shape[0]), position, **options)


class GaussianLinear(GaussianLayer):
    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return dense(x, weight, bias)

    def output_variance(self, x: Tensor) -> Tensor:
        if self.axes is not None:
            variance = (2 * self.joined("log_std")).exp()
            return (variance[:, None] @ squares_along(x, self.axes))[:, 0].T
        if self.weight.learns_variance or x.is_sparse:
            return super().output_variance(x)
        # One variance for all weights: a row's norm serves every unit.
        variance = (x * x).sum(-1, keepdim=True) * self.weight.variance()
        return variance if self.bias is None else variance + self.bias.variance()


class GaussianConv2d(GaussianLayer):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        position: int,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(weight, bias, position, **options)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """With one more leading dimension on the weights, each row gets its own."""
        if weight.ndim == 4:
            return functional.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        # A grouped convolution would do the same, but is many times slower in float64.
        x, extents = functional.pad(x, self._margins()), self._extents()
        stride, dilation = _pair(self.stride), _pair(self.dilation)
        patches = x.unfold(2, extents[0], stride[0]).unfold(3, extents[1], stride[1])
        patches = patches[..., :: dilation[0], :: dilation[1]].permute(0, 1, 4, 5, 2, 3)
        height, breadth = patches.shape[-2:]
        kernels = weight.flatten(2).unflatten(1, (self.groups, -1))
        output = (kernels @ patches.reshape(len(x), self.groups, -1, height * breadth)).view(
            len(x), -1, height, breadth
        )
        return output if bias is None else output + bias[:, :, None, None]

    def has_kernel_for(self, x: Tensor) -> bool:
        plain = x.is_cpu and x.dtype == self.weight.mean.dtype and x.dtype in (torch.float32, torch.float64)
        return (
            plain and self.groups == 1 and x.shape[1:-2] == self.weight.mean.shape[1:2] and not torch.is_grad_enabled()
        )

    def drawn_by_row(self, x: Tensor, keys: np.ndarray) -> Tensor:
        """What `apply_weights` gives with each row's weights drawn from its key, by a faster kernel."""
        mean, std = self.weight.mean.flatten(1), self.weight.log_std.exp().expand_as(self.weight.mean).flatten(1)
        no_bias = mean.new_zeros(len(mean))
        mean = torch.column_stack([mean, no_bias if self.bias is None else self.bias.mean])
        std = torch.column_stack([std, no_bias if self.bias is None else no_bias + self.bias.log_std.exp()])
        geometry = self._margins(), _pair(self.stride), _pair(self.dilation)
        where = drawn_convolution.windows(x.shape[1:], self.weight.mean.shape[2:], *geometry)
        images = x.detach().contiguous().numpy()
        return torch.from_numpy(drawn_convolution.convolve(images, keys, mean.numpy(), std.numpy(), where))

    def _extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.weight.mean.shape[2:], _pair(self.dilation), strict=True)]

    def _margins(self) -> tuple[int, ...]:
        """The padding left, right, above and below."""
        if self.padding == "same":
            return tuple(side for extent in self._extents()[::-1] for side in ((extent - 1) // 2, extent // 2))
        above, left = _pair(0 if self.padding == "valid" else self.padding)
        return left, left, above, above


def weights_drawn_by_row(layers: Iterable[GaussianLayer]) -> int:
    """A dense layer draws its outputs, so only the convolutions count."""
    return sum(layer.weight_count for layer in layers if isinstance(layer, GaussianConv2d))


def _pair(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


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
