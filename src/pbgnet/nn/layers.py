"""Layers whose weights are Gaussian, and that know their KL to a prior."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pbgnet.kernels import drawn_convolution


class GaussianTensor(nn.Module):
    """Q = N(mean, diag exp(log_std)²) and its prior P = N(prior_mean, exp(prior_log_std)²·I).

    It starts with Q = P. A variance that is not learned is one number for the whole tensor.
    `copies` is how many independent draws of it one network holds; its KL counts that often.
    With `axes`, an orthogonal matrix, a unit's weights are correlated: its variances lie along the matrix's columns.
    """

    prior_mean: Tensor
    prior_log_std: Tensor
    log_std: Tensor
    axes: Tensor | None

    def __init__(self, mean: Tensor, std: float = 1.0, *, learn_variance: bool = False, copies: int = 1) -> None:
        super().__init__()
        self.copies = copies
        self.mean = nn.Parameter(mean.detach().clone(memory_format=torch.contiguous_format))
        self.register_buffer("prior_mean", self.mean.detach().clone())
        self.register_buffer("prior_log_std", mean.new_tensor(math.log(std)))
        self.register_buffer("axes", None)
        self.reset(learn_variance)

    def reset(self, learn_variance: bool) -> None:
        """Put Q back at P."""
        self.mean.data.copy_(self.prior_mean)
        self.axes = None
        if hasattr(self, "log_std"):
            del self.log_std
        if learn_variance:
            self.log_std = nn.Parameter(self.prior_log_std.expand_as(self.mean).clone())
        else:
            self.register_buffer("log_std", self.prior_log_std.clone())

    def set_prior(self, mean: Tensor, std: float) -> None:
        """Move both P and Q. Neither argument may depend on a bound row."""
        self.prior_mean.copy_(mean.detach())
        self.prior_log_std.fill_(math.log(std))
        self.reset(self.learns_variance)

    @property
    def learns_variance(self) -> bool:
        return self.log_std.ndim > 0

    def variance(self) -> Tensor:
        return (2 * self.log_std).exp()

    def draw(self, normal: Tensor) -> Tensor:
        """Real weights, from standard normal numbers."""
        return self.mean + self.deviation(self.log_std.exp() * normal)

    def deviation(self, along_axes: Tensor) -> Tensor:
        """How far noise along the axes moves each weight."""
        return along_axes if self.axes is None else along_axes @ self.axes.to(along_axes).T

    def _log_volume(self) -> float:
        """ln |det| of all the units' axes. It would be 0 if they were not rounded."""
        return 0.0 if self.axes is None else len(self.mean) * float(self.axes.cpu().double().slogdet().logabsdet)

    @torch.no_grad()
    def log_ratio(self, normal: Tensor) -> float:
        """ln(Q/P) of the draws that these standard normal numbers give, in float64 on the CPU."""
        mean, log_std, prior_log_std = (each.cpu().double() for each in (self.mean, self.log_std, self.prior_log_std))
        # Not from the drawn weights themselves, in which a large mean can swallow a small noise.
        under_prior = (mean - self.prior_mean.cpu() + self.deviation(log_std.exp() * normal)) / prior_log_std.exp()
        total = float(((under_prior**2 - normal**2) / 2 + prior_log_std - log_std).sum())
        return total - normal.numel() // mean.numel() * self._log_volume()

    def sharpness(self) -> float:
        """‖w/σ‖. With axes a row may lie along the narrowest, and turning the row rounds too."""
        if self.axes is None:
            return float((self.mean**2 / self.variance()).sum().sqrt())
        std = self.log_std.exp()
        return float(2 * (self.mean.norm() + math.sqrt(self.mean.numel()) * std.max()) / std.min())

    def kl(self) -> Tensor:
        """copies · Σ [(w − w₀)²/σ₀² + σ²/σ₀² − 1 − ln(σ²/σ₀²)] / 2."""
        shift = (self.mean - self.prior_mean).square().sum() * (-2 * self.prior_log_std).exp()
        log_ratio = 2 * (self.log_std - self.prior_log_std)
        spread = (log_ratio.expm1() - log_ratio).sum() * (1 if self.learns_variance else self.mean.numel())
        if self.axes is not None:  # rounding leaves them not quite orthogonal
            spread = spread + (log_ratio.exp() * (self.axes.square().sum(0) - 1)).sum() - 2 * self._log_volume()
        return (shift + spread.clamp(min=0)) * (self.copies / 2)


def gaussian_tensors(module: nn.Module) -> Iterator[GaussianTensor]:
    return (part for part in module.modules() if isinstance(part, GaussianTensor))


def total_kl(module: nn.Module) -> Tensor:
    """KL(Q‖P) of all the Gaussian weights in a module: a sum, never a mean."""
    return torch.stack([part.kl() for part in gaussian_tensors(module)]).sum()


def dense(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x·weightᵀ + bias, for dense or sparse x."""
    if not x.is_sparse:
        return functional.linear(x, weight, bias)
    product = torch.sparse.mm(x, weight.T)
    return product if bias is None else product + bias


class GaussianLayer(nn.Module):
    """A linear map with Gaussian weights. `position` names its stream of noise."""

    def __init__(self, weight: Tensor, bias: Tensor | None, position: int, **options: Any) -> None:
        super().__init__()
        self.position = position
        self.weight = GaussianTensor(weight, **options)
        self.bias = None if bias is None else GaussianTensor(bias, **options)

    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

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
        mean, sharpness = self.weight.mean, math.hypot(*(part.sharpness() for part in gaussian_tensors(self)))
        return torch.finfo(mean.dtype).eps * (mean.shape[1] + 8) * (1 + sharpness)

    @property
    def weight_count(self) -> int:
        return sum(part.mean.numel() for part in gaussian_tensors(self))

    def draw(self, normal: Tensor) -> tuple[Tensor, Tensor | None]:
        """Real weights and biases from (..., weight_count) standard normal numbers."""
        shape = self.weight.mean.shape
        weight = self.weight.draw(normal[..., : shape.numel()].unflatten(-1, shape))
        return weight, None if self.bias is None else self.bias.draw(normal[..., shape.numel() :])

    @classmethod
    def zeros(cls, shape: tuple[int, ...], position: int, **options: Any) -> Self:
        weight = torch.zeros(shape, dtype=torch.float32)
        return cls(weight, weight.new_zeros(shape[0]), position, **options)


class GaussianLinear(GaussianLayer):
    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return dense(x, weight, bias)

    def output_variance(self, x: Tensor) -> Tensor:
        if self.weight.axes is not None:
            x = dense(x, self.weight.axes.T, None)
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
