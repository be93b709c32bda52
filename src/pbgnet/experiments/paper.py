"""The four models of Letarte et al. (2019), and the figures in their Table 1."""

from typing import Any

from sklearn.model_selection import ParameterGrid

from pbgnet.estimators.networks import PBGNetClassifier, TanhMLPClassifier

MODELS = ("MLP-tanh", "PBGNet-l", "PBGNet", "PBGNet-pre")

# Training error, test error and bound, for each of MODELS.
PUBLISHED: dict[str, tuple[tuple[float, ...], ...]] = {
    "ads": ((0.021, 0.037), (0.018, 0.032), (0.024, 0.038, 0.283), (0.034, 0.033, 0.058)),
    "adult": ((0.128, 0.149), (0.136, 0.148), (0.158, 0.154, 0.227), (0.153, 0.151, 0.165)),
    "mnist17": ((0.003, 0.004), (0.008, 0.005), (0.007, 0.009, 0.067), (0.003, 0.005, 0.009)),
    "mnist49": ((0.002, 0.013), (0.003, 0.018), (0.034, 0.039, 0.153), (0.018, 0.021, 0.030)),
    "mnist56": ((0.002, 0.009), (0.002, 0.009), (0.022, 0.026, 0.103), (0.008, 0.008, 0.017)),
    "mnistLH": ((0.004, 0.017), (0.005, 0.019), (0.071, 0.073, 0.186), (0.026, 0.026, 0.033)),
}

_FULL_GRID: dict[str, list[Any]] = {
    "hidden_layer_sizes": [(width,) * depth for depth in (1, 2, 3) for width in (10, 50, 100)],
    "learning_rate": [0.1, 0.01, 0.001],
}
_SMALL_GRIDS: dict[str, dict[str, list[Any]]] = {
    "MLP-tanh": {"hidden_layer_sizes": [(100,), (100, 100)], "learning_rate": [0.01, 0.001], "weight_decay": [1e-6]},
    "PBGNet-l": {"hidden_layer_sizes": [(100,)], "learning_rate": [0.1, 0.01], "weight_decay": [0.0, 1e-6]},
    "PBGNet": {"hidden_layer_sizes": [(10,), (50,)], "learning_rate": [1.0, 0.1]},
    "PBGNet-pre": {"hidden_layer_sizes": [(10,), (100,)], "learning_rate": [0.1, 0.01], "batch_size": [32]},
}


def paper_model(name: str, *, full_grid: bool = False, **parameters: Any) -> Any:
    """One of `MODELS`, with unit variances and the paper's rows, prior and way of choosing."""
    grid = _SMALL_GRIDS[name]
    if full_grid:
        grid = _FULL_GRID | ({"weight_decay": [0.0, 1e-6, 1e-4]} if name in MODELS[:2] else {})
    candidates = list(ParameterGrid(grid))
    shared: dict[str, Any] = {"epochs": 150 if full_grid else 30, "batch_size": 32 if full_grid else 64} | parameters
    if name == "MLP-tanh":
        return TanhMLPClassifier(candidates=candidates, **shared)
    if name == "PBGNet-pre":
        candidates = [candidate | {"prior_learning_rate": candidate["learning_rate"]} for candidate in candidates]
        shared |= {"prior": "learned", "pretraining": "linear", "prior_epochs": 20, "prior_fraction": 0.5}
    else:
        shared |= {"prior": "random", "objective": "linear" if name == "PBGNet-l" else "bound"}
    return PBGNetClassifier(learn_variance=False, deploy="posterior", candidates=candidates, **shared)
