"""Each kind of stored layer once more, as docs/model-file.md specifies it."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from pbgnet.records import under
from pbgnet.tables.rows import dense
from pbgnet.verify.weights import convolve

_LARGEST = 1e12
_VOTE_FLOOR = 0.02
_NORM_EPSILON = 1e-5
_STRIDES = (1, 2, 1, 2)
_GRID = 7
_DIRECTIONS = 8
_WINDOWS = 5
_FOLDED = 1024


def run(layer: Any, x: Any) -> Any:
    """Any layer but a predictor's last, whose rounding `deployed.py` follows. It reads only the layer's fields."""
    if layer.kind == "cnn":
        return cnn_features(_images(layer, x), layer.arrays)
    if layer.kind == "hog":
        return hog_features(_images(layer, x), layer.waves)
    if layer.kind == "picked":
        return gaussian_units(fold(x), layer.arrays["centres"], layer.sharpness)
    return _ensemble(layer, x) if layer.kind == "ensemble" else encode(layer.arrays, x)


def encode(e: dict[str, np.ndarray], cells: Any) -> Any:
    """Sparse rows stay sparse where they can."""
    if "source" not in e:
        return _scale(e, cells, fill=True)
    x = dense(cells[:, e["source"]]).astype(np.float64)
    x = np.where(np.isnan(e["match"]), x, x == e["match"])
    x = np.where(np.isnan(x), e["fill"], ((x - e["shift"]) * e["gain"]).clip(e["low"], e["high"])) - e["center"]
    x = _scale(e, x @ e["basis"] if "basis" in e else x)
    if "tail" not in e:
        return x
    tail = _scale(e, cells[:, e["tail"][0] : e["tail"][1]], fill=True)
    return (
        sparse.csr_array(sparse.hstack([sparse.csr_array(x), tail])) if sparse.issparse(tail) else np.hstack([x, tail])
    )


def _scale(e: dict[str, np.ndarray], values: Any, *, fill: bool = False) -> Any:
    values = values.astype(np.float64)
    if sparse.issparse(values):
        values.sum_duplicates()
        values.data = _scale(e, values.data, fill=fill)
        return values
    values = np.nan_to_num(values) if fill else values
    return (values * e["scale"]).clip(-_LARGEST, _LARGEST).astype(np.float32).astype(np.float64)


def fold(x: Any) -> np.ndarray:
    sums = np.zeros((x.shape[0], min(x.shape[1], _FOLDED)))
    for start in range(0, x.shape[1], _FOLDED):
        part = dense(x[:, start : start + _FOLDED])
        sums[:, : part.shape[1]] += part
    return sums


def gaussian_units(x: np.ndarray, centres: np.ndarray, sharpness: float) -> np.ndarray:
    origin = centres[-1] if len(centres) else 0
    x, centres = x - origin, centres - origin
    distances = np.square(x).sum(1)[:, None] + np.square(centres).sum(1) - 2 * x @ centres.T
    return np.exp(-sharpness * distances.clip(0))


def _ensemble(layer: Any, cells: Any) -> np.ndarray:
    scores = []
    for k, member in enumerate(layer.members):
        x, arrays = encode(under(f"{k}.encoder", layer.arrays), cells), under(str(k), layer.arrays)
        scores.append(
            {"forest": _forest, "networks": _networks, "gaussian-units": _units}[member.kind](member, arrays, x)
        )
    return np.hstack(scores)


def _units(record: Any, arrays: dict[str, np.ndarray], x: Any) -> np.ndarray:
    return (
        gaussian_units(dense(x), arrays["centres"].astype(np.float64), record.sharpness) @ arrays["weight"].T
        + arrays["bias"]
    )


def _forest(record: Any, arrays: dict[str, np.ndarray], x: Any) -> np.ndarray:
    x, feature, right, value = dense(x), arrays["feature"], arrays["right"], arrays["value"].astype(np.float64)
    rows = np.repeat(np.arange(len(x)), record.trees)
    nodes = np.tile(arrays["roots"], len(x))
    moving = np.flatnonzero(feature[nodes] >= 0)
    while len(moving):
        at = nodes[moving]
        nodes[moving] = np.where(x[rows[moving], feature[at]] <= value[at], at + 1, right[at])
        moving = moving[feature[nodes[moving]] >= 0]
    sums = np.zeros((len(x), record.outputs))
    np.add.at(sums, (rows, -1 - feature[nodes]), value[nodes])
    return np.log(np.maximum(sums, 0) + _VOTE_FLOOR) if record.votes else sums


def _networks(record: Any, arrays: dict[str, np.ndarray], x: Any) -> np.ndarray:
    total, layers = np.zeros((x.shape[0], record.outputs)), len(record.sizes) - 1
    for copy in range(record.copies):
        values = x
        for k in range(layers):
            values = values @ arrays[f"layers.{k}.weight"][copy].T.astype(np.float64) + arrays[f"layers.{k}.bias"][copy]
            values = np.maximum(values, 0) if k + 1 < layers or record.cut else values
        total += values
    return total / record.copies


def _images(layer: Any, cells: Any) -> np.ndarray:
    return np.nan_to_num(dense(cells)).astype(np.float32).astype(np.float64).reshape(-1, *layer.shape)


def cnn_features(images: np.ndarray, tensors: dict[str, np.ndarray]) -> np.ndarray:
    """(n, C, H, W) → (n, 128)."""

    def array(name: str) -> np.ndarray:
        return tensors[name].astype(np.float64)

    def norm(name: str, x: np.ndarray, affine: bool = True) -> np.ndarray:
        x = (np.moveaxis(x, 1, -1) - array(f"{name}.running_mean")) / np.sqrt(
            array(f"{name}.running_var") + _NORM_EPSILON
        )
        return np.moveaxis(x * array(f"{name}.weight") + array(f"{name}.bias") if affine else x, -1, 1)

    x = norm("input_norm", images, affine=False)
    for k, stride in enumerate(_STRIDES):
        x = np.maximum(norm(f"norms.{k}", convolve(x, array(f"convolutions.{k}.weight"), stride)), 0)
    pooled = _averaging(x.shape[2]) @ x @ _averaging(x.shape[3]).T
    return np.maximum(norm("dense_norm", pooled.reshape(len(x), -1) @ array("dense.weight").T), 0)


def _averaging(side: int) -> np.ndarray:
    """Cell i of g averages the positions from ⌊i·side/g⌋ up to, but without, ⌈(i + 1)·side/g⌉."""
    cells = min(side, _GRID)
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
