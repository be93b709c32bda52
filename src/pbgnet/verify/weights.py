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

    With `axes` A, a unit's weights have the covariance A·diag(σ²)·Aᵀ.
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
        terms = np.square(self.mean - prior.mean) / prior.variance + (np.expm1(gap) - gap)
        if self.axes is not None:  # the covariance's trace counts each axis by its squared length
            terms += np.exp(gap) * (np.square(self.axes).sum(0) - 1)
        return float(terms.sum()) / 2 - self.log_volume

    @property
    def log_volume(self) -> float:
        """ln |det A|, once for each unit."""
        return 0.0 if self.axes is None else len(self.mean) * float(np.linalg.slogdet(self.axes)[1])

    def deviation(self, normal: np.ndarray) -> np.ndarray:
        """A draw less the mean, from standard normal numbers."""
        independent = np.exp(self.log_std) * normal
        return independent if self.axes is None else np.einsum("ij,...j->...i", self.axes, independent)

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
        return np.sqrt(self.variance if self.axes is None else self.variance @ np.square(self.axes).T)


@dataclass(frozen=True)
class Layer:
    weight: Gaussian
    bias: Gaussian

    @property
    def is_convolution(self) -> bool:
        return self.weight.mean.ndim == 4

    def mean(self, x: Any) -> np.ndarray:
        """A dense layer's outputs at its mean weights. x may be sparse."""
        return x @ self.weight.mean.T + self.bias.mean

    def variance(self, x: Any) -> np.ndarray:
        """The variance of each of a dense layer's outputs."""
        if self.weight.axes is not None:
            x = x @ self.weight.axes
        if self.weight.log_std.ndim == 0:
            return np.outer((x * x).sum(axis=1), self.weight.variance[:, 0]) + self.bias.variance
        return (x * x) @ self.weight.variance.T + self.bias.variance

    @property
    def rounding_error(self) -> float:
        """A dense first layer's ε."""
        return ULP * (self.weight.mean.shape[1] + 8) * (1 + math.hypot(self.weight.sharpness, self.bias.sharpness))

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

    return [Layer(gaussian(k, "weight"), gaussian(k, "bias")) for k in range(count)]


def total_kl(posterior: list[Layer], prior: list[Layer], *, tree: bool) -> float:
    """In a `tree`, a layer counts once for each path to it through the hidden layers above."""
    total = 0.0
    for k, (q, p) in enumerate(zip(posterior, prior, strict=True)):
        copies = math.prod(len(above.bias.mean) for above in posterior[k + 1 : -1]) if tree else 1
        total += copies * (q.weight.kl_to(p.weight) + q.bias.kl_to(p.bias))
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
