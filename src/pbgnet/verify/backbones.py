"""The built-in backbones. Training runs them in float32, and these twins in float64."""

import hashlib
import math

import numpy as np

from pbgnet.storage import ModelFile
from pbgnet.storage.layout import CNN_GRID, CNN_LAYERS, cnn_layout
from pbgnet.verify.layers import convolve

# As docs/model-file.md specifies.
_NORM_EPSILON = 1e-5
_DIRECTIONS = 8
_WINDOWS = 5


def cnn_digest(file: ModelFile, row_shape: tuple[int, ...]) -> str:
    names = cnn_layout(row_shape)
    return hashlib.sha256(b"".join(file.tensors[name].tobytes() for name in names)).hexdigest()


def cnn_features(images: np.ndarray, tensors: dict[str, np.ndarray]) -> np.ndarray:
    """(n, C, H, W) → (n, 128)."""

    def array(name: str) -> np.ndarray:
        return tensors[f"backbone.{name}"].astype(np.float64)

    def norm(name: str, x: np.ndarray, affine: bool = True) -> np.ndarray:
        x = (np.moveaxis(x, 1, -1) - array(f"{name}.running_mean")) / np.sqrt(
            array(f"{name}.running_var") + _NORM_EPSILON
        )
        return np.moveaxis(x * array(f"{name}.weight") + array(f"{name}.bias") if affine else x, -1, 1)

    x = norm("input_norm", images, affine=False)
    for k, (_, stride) in enumerate(CNN_LAYERS):
        x = np.maximum(norm(f"norms.{k}", convolve(x, array(f"convolutions.{k}.weight"), stride)), 0)
    pooled = _averaging(x.shape[2]) @ x @ _averaging(x.shape[3]).T
    return np.maximum(norm("dense_norm", pooled.reshape(len(x), -1) @ array("dense.weight").T), 0)


def _averaging(side: int) -> np.ndarray:
    """Cell i of g averages the positions from ⌊i·side/g⌋ up to, but without, ⌈(i + 1)·side/g⌉."""
    cells = min(side, CNN_GRID)
    i, position = np.ogrid[:cells, :side]
    inside = (position >= i * side // cells) & (position * cells < (i + 1) * side)
    return inside / inside.sum(1, keepdims=True)


def hog_features(images: np.ndarray, waves: bool) -> np.ndarray:
    """(n, C, H, W) → (n, 200): edge strength in each direction, pooled under Gaussian windows."""
    grey = np.pad(images.mean(1), [(0, 0), (1, 1), (1, 1)])
    across, down = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    damping = np.hypot(across, down) ** 3 + 1e-12
    vertical, horizontal = _windows(images.shape[2]), _windows(images.shape[3])
    pooled = []
    for angle in np.arange(_DIRECTIONS) * 2 * math.pi / _DIRECTIONS:
        along = np.maximum(across * math.cos(angle) + down * math.sin(angle), 0)
        pooled.append(vertical @ (np.square(along * along) / damping) @ horizontal.T)
    features = np.sqrt(np.stack(pooled, 1)).reshape(len(images), -1)
    features -= features.mean(1, keepdims=True)
    features = 4 * features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)
    return _as_waves(features) if waves else features


def _windows(side: int) -> np.ndarray:
    positions = (np.arange(side) + 0.5) * (_WINDOWS + 1) / side
    return np.exp(-2 * np.square(positions - np.arange(1, _WINDOWS + 1)[:, None]))


def _as_waves(histograms: np.ndarray) -> np.ndarray:
    """Cosines across and down the windows, and cosines and then sines around the directions."""
    turns, places = np.arange(_DIRECTIONS) * 2 * math.pi / _DIRECTIONS, (np.arange(_WINDOWS) + 0.5) * math.pi / _WINDOWS
    around = [*(np.cos(k * turns) for k in range(5)), *(np.sin(k * turns) for k in range(1, 4))]
    along = [np.cos(k * places) for k in range(_WINDOWS)]
    circle, line = (np.array([wave / np.linalg.norm(wave) for wave in waves]) for waves in (around, along))
    bins = line @ histograms.reshape(-1, _DIRECTIONS, _WINDOWS, _WINDOWS) @ line.T
    return (circle @ bins.reshape(len(bins), _DIRECTIONS, -1)).reshape(len(bins), -1)
