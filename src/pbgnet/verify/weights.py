"""A model file's Gaussian layers, in float64."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ULP = 2.0**-52


@dataclass(frozen=True)
class Gaussian:
    """Normal weights, which are independent unless they have `axes`. `log_std` has the mean's shape, or is one number.

    With `axes` A, a unit's weights have the covariance A·diag(σ²)·Aᵀ. There is one A for each unit, or one for all.
    """

    mean: np.ndarray
    log_std: np.ndarray
    axes: np.ndarray | None = None

    @cached_property
    def variance(self) -> np.ndarray:
        return np.broadcast_to(np.exp(2 * self.log_std), self.mean.shape)

    def kl_to(self, prior: "Gaussian") -> float:
        """Σ [(w − w₀)²/σ₀² + σ²/σ₀² − 1 − ln(σ²/σ₀²)] / 2."""
        gap = 2 * (self.log_std - prior.log_std)
        spread = np.expm1(gap) if self.axes is None else np.square(self.weight_std) / prior.variance - 1
        return float((np.square(self.mean - prior.mean) / prior.variance + (spread - gap)).sum()) / 2 - self.log_volume

    @property
    def _axes_by_unit(self) -> np.ndarray:
        assert self.axes is not None
        return np.broadcast_to(self.axes, (len(self.mean), *self.axes.shape[-2:]))

    @property
    def log_volume(self) -> float:
        """ln |det A|, added up over the units."""
        return 0.0 if self.axes is None else float(np.linalg.slogdet(self.axes)[1].mean()) * len(self.mean)

    def deviation(self, normal: np.ndarray) -> np.ndarray:
        """A draw less the mean, from standard normal numbers."""
        independent = np.exp(self.log_std) * normal
        return independent if self.axes is None else np.einsum("uij,...uj->...ui", self._axes_by_unit, independent)

    @property
    def sharpness(self) -> float:
        """‖mean/σ‖, or what docs/model-file.md puts in its place."""
        if self.axes is None:
            return math.sqrt((np.square(self.mean) / self.variance).sum())
        widest, narrowest = np.exp(self.log_std.max()), np.exp(self.log_std.min())
        return float(2 * (np.linalg.norm(self.mean) + math.sqrt(self.mean.size) * widest) / narrowest)

    @property
    def weight_std(self) -> np.ndarray:
        """The standard deviation of each weight alone."""
        if self.axes is None:
            return np.sqrt(self.variance)
        return np.sqrt(np.einsum("uij,uij,uj->ui", self._axes_by_unit, self._axes_by_unit, self.variance))


@dataclass(frozen=True)
class Layer:
    """Its own `axes` correlate each unit's weights with its bias, which comes last."""

    weight: Gaussian
    bias: Gaussian
    axes: np.ndarray | None = None

    @cached_property
    def joined(self) -> Gaussian:
        """Of a dense layer: its weights, and its biases as one more column."""
        log_stds = [np.broadcast_to(part.log_std, part.mean.shape) for part in (self.weight, self.bias)]
        return Gaussian(np.column_stack([self.weight.mean, self.bias.mean]), np.column_stack(log_stds), self.axes)

    def beside(self, prior: "Layer") -> list[tuple[Gaussian, Gaussian]]:
        """Its independent parts, each with the prior's."""
        if self.axes is None:
            return [(self.weight, prior.weight), (self.bias, prior.bias)]
        return [(self.joined, prior.joined)]

    @property
    def is_convolution(self) -> bool:
        return self.weight.mean.ndim == 4

    def mean(self, x: Any) -> np.ndarray:
        """A dense layer's outputs at its mean weights. x may be sparse."""
        return x @ self.weight.mean.T + self.bias.mean

    def variance(self, x: Any) -> np.ndarray:
        """The variance of each of a dense layer's outputs."""
        if self.axes is not None:
            by_unit = zip(self.axes, self.joined.variance, strict=True)
            return np.column_stack([np.square(x @ axes[:-1] + axes[-1]) @ variances for axes, variances in by_unit])
        if self.weight.axes is not None:
            x = x @ self.weight.axes
        if self.weight.log_std.ndim == 0:
            return np.outer((x * x).sum(axis=1), self.weight.variance[:, 0]) + self.bias.variance
        return (x * x) @ self.weight.variance.T + self.bias.variance

    @property
    def rounding_error(self) -> float:
        """A dense first layer's ε."""
        parts = (self.weight, self.bias) if self.axes is None else (self.joined,)
        return ULP * (self.weight.mean.shape[1] + 8) * (1 + math.hypot(*(part.sharpness for part in parts)))

    @cached_property
    def variance_on_signs(self) -> np.ndarray:
        """`variance` where every input is ±1."""
        return self.weight.variance.sum(1) + self.bias.variance


def read_layers(stored: dict[str, np.ndarray], count: int, *, prior: bool = False) -> list[Layer]:
    """The posterior's layers, or the prior's."""
    prefix = "prior_" if prior else ""

    def gaussian(k: int, part: str) -> Gaussian:
        name = f"layers.{k}.{part}.{prefix}"
        # Column order, so that a sparse product needs no copy of the transpose.
        arrays = [stored[name + end] for end in ("mean", "log_std", "axes") if name + end in stored]
        return Gaussian(*(np.array(array, np.float64, order="F") for array in arrays))

    axes = None if prior or "layers.0.axes" not in stored else stored["layers.0.axes"].astype(np.float64)
    return [Layer(gaussian(k, "weight"), gaussian(k, "bias"), None if k else axes) for k in range(count)]


def total_kl(posterior: list[Layer], prior: list[Layer], *, tree: bool) -> float:
    """In a `tree`, a layer counts once for each path to it through the hidden layers above."""
    total = 0.0
    for k, (q, p) in enumerate(zip(posterior, prior, strict=True)):
        copies = math.prod(len(above.bias.mean) for above in posterior[k + 1 : -1]) if tree else 1
        total += copies * sum(own.kl_to(priors) for own, priors in q.beside(p))
    return total


def convolve(images: np.ndarray, weight: np.ndarray, stride: int) -> np.ndarray:
    """Correlate (n, C, H, W), padded with zeros, with (out, C, k, k), or with (n, out, C, k, k) row by row."""
    side = weight.shape[-1]
    padded = np.pad(images, [(0, 0), (0, 0), (side // 2,) * 2, (side // 2,) * 2])
    windows = sliding_window_view(padded, (side, side), axis=(2, 3))[:, :, ::stride, ::stride]
    n, _, height, width = windows.shape[:4]
    patches = windows.transpose(0, 1, 4, 5, 2, 3).reshape(n, -1, height * width)
    return (weight.reshape(*weight.shape[:-3], -1) @ patches).reshape(n, -1, height, width)


def leaders(scores: np.ndarray, tie: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and whether its lead is too short to be sure of."""
    ranked = np.sort(scores, axis=1)
    return scores.argmax(1), ~(ranked[:, -1] - ranked[:, -2] > tie)
