"""The arrays that each part of a model calls for, with safetensors' names for their types."""

import math

import numpy as np

from pbgnet.families import Architecture
from pbgnet.limits import MAX_CORRELATED_INPUTS, MAX_WEIGHTS
from pbgnet.records import require

Shape = tuple[int, ...]
Layout = dict[str, tuple[str, Shape]]

CNN_FEATURES = 128
CNN_LAYERS = ((16, 1), (32, 2), (32, 1), (64, 2))  # channels and stride
CNN_GRID = 7  # what is left of a 28 × 28 image; larger ones are pooled down to it
HOG_DIRECTIONS = 8  # every 45°
HOG_GRID = 5  # windows along each side

_MAX_LOG_STD = 60.0  # so that ratios of variances stay well within float64
# A checker's allowance for rounding holds only for axes that are nearly orthogonal.
_MOST_SKEW = 1e-3

AXES = "network.layers.0.weight.axes"


def network_layout(network: Architecture, found: Layout) -> Layout:
    """`found` settles whether a variance is one number, and whether a linear model's weights are correlated."""
    layout: Layout = {}
    for k, weight in enumerate(network.weight_shapes()):
        for part, shape in (("weight", weight), ("bias", weight[:1])):
            name = f"network.layers.{k}.{part}"
            layout[f"{name}.mean"] = layout[f"{name}.prior_mean"] = ("F32", shape)
            layout[f"{name}.log_std"] = ("F32", () if found.get(f"{name}.log_std") == ("F32", ()) else shape)
            layout[f"{name}.prior_log_std"] = ("F32", ())
    inputs, linear = network.sizes[0], len(network.weight_shapes()) == 1
    if AXES in found and linear and inputs <= MAX_CORRELATED_INPUTS and layout["network.layers.0.weight.log_std"][1]:
        layout[AXES] = ("F32", (inputs, inputs))
    return layout


def fixed_layout(network: Architecture, *, drawn: bool) -> Layout:
    """The deployed network's layers. A `drawn` one holds every copy of a tree, along its first axis."""
    layout: Layout = {}
    for k, (copies, (units, *inputs)) in enumerate(zip(network.copies(), network.weight_shapes(), strict=True)):
        units *= copies if drawn else 1
        layout |= {
            f"deployed.layers.{k}.weight": ("F64", (units, *inputs)),
            f"deployed.layers.{k}.bias": ("F64", (units,)),
        }
    return layout


def encoder_layout(name: str, inputs: int, found: Layout) -> Layout:
    """For a network of so many `inputs`. `found` settles which arrays there are, and the number of features."""
    layout: Layout = {f"{name}.scale": ("F64", (1,))}
    if f"{name}.source" in found:
        features = inputs
        if f"{name}.tail" in found:
            features = max(1, math.prod(found[f"{name}.source"][1]))
            layout[f"{name}.tail"] = ("I64", (2,))
        elif f"{name}.basis" in found:
            features = max(1, math.prod(found[f"{name}.source"][1]))
            layout[f"{name}.basis"] = ("F64", (features, inputs))
        layout[f"{name}.source"] = ("I64", (features,))
        for part in ("match", "shift", "gain", "low", "high", "fill", "center"):
            layout[f"{name}.{part}"] = ("F64", (features,))
    return layout


def cnn_layout(row_shape: Shape) -> Layout:
    """A `cnn` backbone's arrays, in the order that its digest takes them."""

    def norm(name: str, size: int, *learned: str) -> Layout:
        vectors: Layout = {f"{name}.{part}": ("F32", (size,)) for part in (*learned, "running_mean", "running_var")}
        return vectors | {f"{name}.num_batches_tracked": ("I64", ())}

    depth, *sides = [1, *row_shape][-3:]
    layout, features = norm("input_norm", depth), CNN_FEATURES
    for k, (channels, stride) in enumerate(CNN_LAYERS):
        layout[f"convolutions.{k}.weight"] = ("F32", (channels, depth, 3, 3))
        depth, sides = channels, [-(-side // stride) for side in sides]
    for k, (channels, _) in enumerate(CNN_LAYERS):
        layout |= norm(f"norms.{k}", channels, "weight", "bias")
    layout["dense.weight"] = ("F32", (features, depth * math.prod(min(side, CNN_GRID) for side in sides)))
    layout |= norm("dense_norm", features, "weight", "bias")
    return {f"backbone.{name}": entry for name, entry in layout.items()}


def check_values(tensors: dict[str, np.ndarray]) -> None:
    """Raise InputError unless the arrays' values are usable."""
    for name, array in tensors.items():
        usable = ~np.isinf(array) if name.endswith("encoder.match") else np.isfinite(array)
        require(usable.all(), f"the array {name} holds a value that is not finite")
        if name.endswith("log_std"):
            require(np.abs(array).max() <= _MAX_LOG_STD, f"the array {name} holds a value beyond ±{_MAX_LOG_STD:g}")
        if name.endswith("running_var"):
            require(array.min() >= 0, f"the array {name} holds a negative variance")
        if name == AXES:
            skew = np.linalg.norm(array.T.astype(np.float64) @ array - np.eye(len(array)))
            require(skew <= _MOST_SKEW, f"the array {name} is not orthogonal")


def check_encoder(tensors: dict[str, np.ndarray], name: str, cells: int | None, inputs: int) -> None:
    """Raise InputError unless it takes rows of so many `cells`, where that is known, to so many `inputs`."""
    if (source := tensors.get(f"{name}.source")) is None:
        require(cells in (None, inputs), "its network does not fit its rows")
        return
    require(
        source.min() >= 0 and source.max() < (cells or MAX_WEIGHTS), f"{name}.source names a cell that the rows lack"
    )
    require(not (tensors[f"{name}.low"] > tensors[f"{name}.high"]).any(), f"{name}.low is above {name}.high")
    if (tail := tensors.get(f"{name}.tail")) is not None:
        start, stop = tail.tolist()
        fits = source.max() < start < stop == cells and len(source) + stop - start == inputs
        require(fits, f"{name}.tail does not fit its rows")
