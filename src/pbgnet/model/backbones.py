"""The built-in backbones as layers of a fixed network, and as steps that load torch only if a posterior runs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbgnet.features.step import Step
from pbgnet.features.waves import wave_basis
from pbgnet.model.ensemble import Ensemble
from pbgnet.model.layers import (
    Activate,
    Convolution,
    Dense,
    EdgeEnergy,
    Layer,
    PerChannel,
    Pixels,
    Pool,
    RootsOnSphere,
    ToImages,
)
from pbgnet.sample.rows import image_shape
from pbgnet.storage.layout import CNN_GRID, CNN_LAYERS, HOG_DIRECTIONS, HOG_GRID
from pbgnet.storage.steps import AnyStep, CnnRecord, HogRecord

_NORM_EPSILON = 1e-5  # torch's, for batch norm


@dataclass(frozen=True, eq=False)
class SavedBackbone(Step):
    """A backbone that a model file holds whole."""

    saved: AnyStep
    saved_arrays: dict[str, np.ndarray]
    row_shape: tuple[int, ...]

    built_in = True

    @cached_property
    def in_torch(self) -> Any:
        from pbgnet.features.backbones import restore_backbone

        return restore_backbone(self.saved, self.saved_arrays, self.row_shape, None)

    def transform(self, rows: Any, device: str = "cpu") -> np.ndarray:
        return self.in_torch.transform(rows, device)

    def features(self, X: np.ndarray, device: str) -> np.ndarray:
        return self.in_torch.features(X, device)

    @property
    def module(self) -> Any:
        return self.in_torch.module

    def record(self) -> AnyStep:
        return self.saved

    def arrays(self) -> dict[str, np.ndarray]:
        return self.saved_arrays


def backbone_layers(backbone: Step | None, row_shape: tuple[int, ...]) -> tuple[Layer, ...]:
    """The layers from flat cells to a built-in backbone's features. Any other backbone has none."""
    if backbone is None or not backbone.built_in:
        return ()
    if isinstance(backbone, Ensemble):
        return (backbone.layer,)
    match backbone.record():
        case CnnRecord():
            return _cnn({name: a.astype(np.float64) for name, a in backbone.arrays().items()}, image_shape(row_shape))
        case HogRecord(waves=waves):
            rotation = (Dense(basis := wave_basis(), np.zeros(len(basis))),) if waves else ()
            return *_hog(image_shape(row_shape)), *rotation
    return ()


def _cnn(arrays: dict[str, np.ndarray], shape: tuple[int, ...]) -> tuple[Layer, ...]:
    """Each batch norm is folded into the layer before it."""

    def norm(name: str) -> tuple[np.ndarray, np.ndarray]:
        gain = arrays.get(f"{name}.weight", 1.0) / np.sqrt(arrays[f"{name}.running_var"] + _NORM_EPSILON)
        return gain, arrays.get(f"{name}.bias", 0.0) - gain * arrays[f"{name}.running_mean"]

    layers: list[Layer] = [Pixels(), ToImages(shape), PerChannel(*norm("input_norm"))]
    sides = shape[1:]
    for k, (_, stride) in enumerate(CNN_LAYERS):
        gain, bias = norm(f"norms.{k}")
        layers += [
            Convolution(arrays[f"convolutions.{k}.weight"] * gain[:, None, None, None], bias, stride),
            Activate("relu"),
        ]
        sides = tuple(-(-side // stride) for side in sides)
    gain, bias = norm("dense_norm")
    return (
        *layers,
        Pool(*map(_averages, sides)),
        Dense(arrays["dense.weight"] * gain[:, None], bias),
        Activate("relu"),
    )


def _averages(side: int) -> np.ndarray:
    """torch's adaptive average pooling, along one axis."""
    cells = min(side, CNN_GRID)
    weights = np.zeros((cells, side))
    for cell in range(cells):
        start, stop = cell * side // cells, -(-(cell + 1) * side // cells)
        weights[cell, start:stop] = 1 / (stop - start)
    return weights


def _hog(shape: tuple[int, ...]) -> tuple[Layer, ...]:
    """The grey image's central differences along each direction are one convolution."""
    channels, angles = shape[0], np.arange(HOG_DIRECTIONS) * 2 * math.pi / HOG_DIRECTIONS
    kernels = np.zeros((HOG_DIRECTIONS, 1, 3, 3))
    kernels[:, 0, 1, 2], kernels[:, 0, 2, 1] = np.cos(angles), np.sin(angles)
    kernels = np.repeat(kernels - kernels[:, :, ::-1, ::-1], channels, axis=1) / channels
    edges = Convolution(kernels, np.zeros(HOG_DIRECTIONS), 1)
    return Pixels(), ToImages(shape), edges, EdgeEnergy(), Pool(*map(_windows, shape[1:])), RootsOnSphere()


def _windows(side: int) -> np.ndarray:
    centers = (np.arange(HOG_GRID)[:, None] + 1) / (HOG_GRID + 1)
    return np.exp(-2 * (((np.arange(side) + 0.5) / side - centers) * (HOG_GRID + 1)) ** 2)
