"""The built-in backbones for images, as layers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.predictors.architectures import Size
from pbgnet.predictors.layers import Layer
from pbgnet.predictors.operations import (
    Activate,
    Convolution,
    Dense,
    EdgeEnergy,
    Operation,
    PerChannel,
    Pixels,
    Pool,
    RootsOnSphere,
    ToImages,
    widest,
)
from pbgnet.records import Layout, prefixed, require

CNN_FEATURES = 128
CNN_LAYERS = ((16, 1), (32, 2), (32, 1), (64, 2))  # channels and stride
CNN_GRID = 7  # what is left of a 28 × 28 image; larger ones are pooled down to it
HOG_DIRECTIONS = 8  # every 45°
HOG_GRID = 5  # windows along each side
_NORM_EPSILON = 1e-5  # torch's, for batch norm


@dataclass(frozen=True, eq=False)
class ImageLayer(Layer):
    """It reads flat rows as images of a `shape` (C, H, W)."""

    shape: Annotated[tuple[Size, ...], Field(min_length=3, max_length=3)]

    outputs = 0

    def width(self, inputs: int | None) -> int:
        require(inputs == math.prod(self.shape), "its backbone does not fit its rows")
        return self.outputs

    @cached_property
    def breadth(self) -> int:
        return widest(self.operations, math.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Cnn(ImageLayer):
    """Four 3×3 convolutions and a dense layer, each with batch norm and ReLU. `learners/cnn.py` trains it."""

    kind: Literal["cnn"] = "cnn"

    title, outputs, fitted_here = "cnn", CNN_FEATURES, True

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """Each batch norm is folded into the layer before it."""
        arrays = {name: array.astype(np.float64) for name, array in self.arrays.items()}

        def norm(name: str) -> tuple[np.ndarray, np.ndarray]:
            gain = arrays.get(f"{name}.weight", 1.0) / np.sqrt(arrays[f"{name}.running_var"] + _NORM_EPSILON)
            return gain, arrays.get(f"{name}.bias", 0.0) - gain * arrays[f"{name}.running_mean"]

        found: list[Operation] = [Pixels(), ToImages(self.shape), PerChannel(*norm("input_norm"))]
        for k, (_, stride) in enumerate(CNN_LAYERS):
            gain, bias = norm(f"norms.{k}")
            weight = arrays[f"convolutions.{k}.weight"] * gain[:, None, None, None]
            found += [Convolution(weight, bias, stride), Activate("relu")]
        gain, bias = norm("dense_norm")
        pool = Pool(*map(_averages, self._last_sides))
        return *found, pool, Dense(arrays["dense.weight"] * gain[:, None], bias), Activate("relu")

    @property
    def _last_sides(self) -> list[int]:
        return [-(-side // math.prod(stride for _, stride in CNN_LAYERS)) for side in self.shape[1:]]

    def layout(self) -> Layout:
        def norm(name: str, size: int, *learned: str) -> Layout:
            vectors: Layout = dict.fromkeys((*learned, "running_mean", "running_var"), ("float32", (size,)))
            return prefixed(name, vectors | {"num_batches_tracked": ("int64", ())})

        depth = self.shape[0]
        layout = norm("input_norm", depth) | norm("dense_norm", CNN_FEATURES, "weight", "bias")
        for k, (channels, _) in enumerate(CNN_LAYERS):
            layout[f"convolutions.{k}.weight"] = ("float32", (channels, depth, 3, 3))
            layout, depth = layout | norm(f"norms.{k}", channels, "weight", "bias"), channels
        pooled = depth * math.prod(min(side, CNN_GRID) for side in self._last_sides)
        return layout | {"dense.weight": ("float32", (CNN_FEATURES, pooled))}

    def check(self) -> None:
        for name, array in self.arrays.items():
            require(not name.endswith("running_var") or array.min() >= 0, f"the array {name} holds a negative variance")


def _averages(side: int) -> np.ndarray:
    """torch's adaptive average pooling, along one axis."""
    cells = min(side, CNN_GRID)
    weights = np.zeros((cells, side))
    for cell in range(cells):
        start, stop = cell * side // cells, -(-(cell + 1) * side // cells)
        weights[cell, start:stop] = 1 / (stop - start)
    return weights


@dataclass(frozen=True, eq=False)
class EdgeHistograms(ImageLayer):
    """Edge directions, pooled on a grid, after Dalal and Triggs (2005). It has no weights and sees no data."""

    waves: StrictBool = False
    kind: Literal["hog"] = "hog"

    title, outputs = "hog", HOG_DIRECTIONS * HOG_GRID**2

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The grey image's central differences along each direction are one convolution."""
        channels, angles = self.shape[0], np.arange(HOG_DIRECTIONS) * 2 * math.pi / HOG_DIRECTIONS
        kernels = np.zeros((HOG_DIRECTIONS, 1, 3, 3))
        kernels[:, 0, 1, 2], kernels[:, 0, 2, 1] = np.cos(angles), np.sin(angles)
        kernels = np.repeat(kernels - kernels[:, :, ::-1, ::-1], channels, axis=1) / channels
        edges, pool = Convolution(kernels, np.zeros(HOG_DIRECTIONS), 1), Pool(*map(_windows, self.shape[1:]))
        rotation = [Dense(_wave_basis(), np.zeros(self.outputs))] * self.waves
        return Pixels(), ToImages(self.shape), edges, EdgeEnergy(), pool, RootsOnSphere(), *rotation


def _windows(side: int) -> np.ndarray:
    centers = (np.arange(HOG_GRID)[:, None] + 1) / (HOG_GRID + 1)
    return np.exp(-2 * (((np.arange(side) + 0.5) / side - centers) * (HOG_GRID + 1)) ** 2)


def _wave_basis() -> np.ndarray:
    """An orthonormal (waves, bins): waves across the image, and around the circle of directions.

    Neighbouring bins of any image are alike, so waves come close to principal components, and need no data. A
    posterior then has few weights to narrow, and pays less KL. An isotropic prior is the same after a rotation.
    """
    cosines = np.cos(np.pi * np.outer(np.arange(HOG_GRID), np.arange(HOG_GRID) + 0.5) / HOG_GRID)
    circle = np.fft.rfft(np.eye(HOG_DIRECTIONS), axis=0)
    around = np.concatenate([circle.real, -circle.imag[1:-1]])
    waves = np.kron(around, np.kron(cosines, cosines))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
