"""Between a fitted estimator and a model file."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from pbgnet import __version__
from pbgnet.bounds import Certificate
from pbgnet.errors import InputError, ModelFileError, VoidCertificateError
from pbgnet.estimators.backbone import Backbone, image_shape
from pbgnet.estimators.base import NetClassifier
from pbgnet.estimators.classifiers import GaussianNetClassifier, PBGNetClassifier, TanhMLPClassifier
from pbgnet.estimators.features import FeatureMap
from pbgnet.estimators.settings import check_device
from pbgnet.features.encoding import Encoder
from pbgnet.nn.architecture import Architecture
from pbgnet.nn.backbones import SmallCNN, weights_digest
from pbgnet.nn.layers import GaussianTensor
from pbgnet.sample.columns import Column
from pbgnet.storage import ModelFile, read_model_file, write_model_file

_CLASSES: dict[str, Any] = {cls.family: cls for cls in (PBGNetClassifier, GaussianNetClassifier, TanhMLPClassifier)}
# These say where a fit ran, which is no part of the model.
_NOT_SAVED = ("device", "n_jobs", "verbose")


def save(model: NetClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file, atomically. The file holds JSON and arrays, and no code."""
    write_model_file(to_model_file(model), path)


def load(path: str | os.PathLike[str], *, backbone: nn.Module | None = None, device: Any = "cpu") -> Any:
    """Read a model that `save` wrote.

    Args:
        backbone: The user's own backbone module, if the model was fitted with one.
        device: Where the model runs, wherever it was fitted.
    """
    return from_model_file(read_model_file(path), backbone, device)


def _plain(value: Any) -> Any:
    """A parameter as JSON. An object is only named."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "__iter__") and not isinstance(value, nn.Module):
        return [_plain(item) for item in value]
    return f"<{type(value).__name__}>"


def _arrays(prefix: str, module: nn.Module) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def _describe_classes(classes: np.ndarray) -> dict[str, Any]:
    values = (
        classes.astype(np.int64).tolist()
        if classes.dtype.kind in "mM"
        else [value.item() if isinstance(value, np.generic) else value for value in classes.tolist()]
    )
    if not all(isinstance(value, str | int | float) for value in values):
        raise InputError(f"A model file cannot hold labels such as {values[0]!r}. Fit with text or numbers as labels.")
    return {"values": values, "dtype": "str" if classes.dtype.kind in "UT" else classes.dtype.name}


def to_model_file(model: NetClassifier) -> ModelFile:
    if not isinstance(model, NetClassifier):
        raise InputError(f"save takes a fitted pbgnet classifier and then a path, but got {type(model).__name__}.")
    check_is_fitted(model)
    features, backbone = model.features_, model.features_.backbone
    if features.transformer is not None:
        raise InputError(
            f"A model file holds no code, so it cannot hold this {type(features.transformer).__name__}. "
            "Fit with preprocessor='auto', 'standard', None or one of scikit-learn's scalers, or use pickle."
        )
    tensors = _arrays("network", model.network_) | {f"encoder.{k}": v for k, v in features.encoder.arrays().items()}
    described = None
    if backbone is not None:
        described = {name: getattr(backbone, name) for name in ("kind", "gain", "name", "revision")}
        described["digest"] = weights_digest(backbone.module)
        tensors |= _arrays("backbone", backbone.module) if backbone.kind == "cnn" else {}
    parameters = {k: v for k, v in model.get_params(deep=False).items() if k not in _NOT_SAVED}
    header = {
        "written_by": __version__,
        "parameters": _plain(parameters | {"random_state": model.seed_}),
        "classes": _describe_classes(model.classes_),
        "data": model.data_,
        "feature_names": _plain(getattr(model, "feature_names_in_", None)),
        "seed": model.seed_,
        "prior_rows": model.n_prior_rows_,
        "columns": features.columns and [asdict(column) for column in features.columns],
        "backbone": described,
        "network": asdict(model.architecture_),
        "prior": model.prior_info_,
        "certificate": model.certificate_ and model.certificate_.to_dict(),
        "search": model.search_results_,
        "history": model.history_,
    }
    return ModelFile(_plain(header), tensors)


def _part(file: ModelFile, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): value for name, value in file.tensors.items() if name.startswith(prefix)}


def _restore(module: nn.Module, arrays: dict[str, np.ndarray]) -> None:
    try:
        module.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
    except RuntimeError as error:
        raise ModelFileError("The model file is damaged: its arrays do not fit its network. Copy it again.") from error


def load_backbone(file: ModelFile, module: nn.Module | None = None) -> Backbone | None:
    """The file's backbone: rebuilt, fetched by name and revision, or the user's own `module`."""
    described = file.header["backbone"]
    if described is None or described["kind"] != "module":
        if module is not None:
            raise InputError("This model was not fitted with a module of your own. Leave `backbone` out.")
    elif module is None:
        raise InputError(
            "This model was fitted with your own backbone, and a model file holds no code. "
            "Pass that module again, in Python: pbgnet.load(path, backbone=module)."
        )
    if described is None:
        return None
    if described["kind"] == "cnn":
        cnn = SmallCNN(image_shape(tuple(file.header["data"]["row_shape"])), torch.Generator())
        _restore(cnn, _part(file, "backbone."))
        return Backbone("cnn", cnn.eval().requires_grad_(False))
    given = {"module": module, "hog": "hog", "pretrained": described["name"]}[described["kind"]]
    backbone = Backbone.given(given, described["gain"], described["revision"])
    if weights_digest(backbone.module) != described["digest"]:
        raise VoidCertificateError(
            "This backbone's weights differ from those that the model was certified with. Use the same weights."
        )
    return backbone


def from_model_file(file: ModelFile, backbone: nn.Module | None = None, device: Any = "cpu") -> Any:
    header = file.header
    shape: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in header["network"].items()}
    architecture = Architecture(**shape)
    model = _CLASSES[architecture.family](device=device)
    for name, value in header["parameters"].items():
        if name in model.get_params(deep=False) and name not in _NOT_SAVED:
            sizes = name in ("hidden_layer_sizes", "conv_channels") and isinstance(value, list)
            setattr(model, name, tuple(value) if sizes else value)
    if backbone is not None:
        model.backbone = backbone

    network, arrays = architecture.build(), _part(file, "network.")
    for name, part in network.named_modules():
        if isinstance(part, GaussianTensor):
            part.reset(learn_variance=arrays[f"{name}.log_std"].ndim > 0)
    _restore(network, arrays)
    model.network_, model.architecture_ = network.to(check_device(device)).eval(), architecture
    columns = header["columns"] and tuple(Column.from_dict(column) for column in header["columns"])
    model.features_ = FeatureMap(Encoder(**_part(file, "encoder.")), columns, backbone=load_backbone(file, backbone))

    model.classes_ = np.array(header["classes"]["values"], header["classes"]["dtype"])
    model.n_features_in_ = int(np.prod(header["data"]["row_shape"]))
    if header["feature_names"] is not None:
        model.feature_names_in_ = np.array(header["feature_names"], object)
    model.certificate_ = header["certificate"] and Certificate.from_dict(header["certificate"])
    model.data_, model.seed_, model.n_prior_rows_ = header["data"], header["seed"], header["prior_rows"]
    model.prior_info_, model.search_results_, model.history_ = (
        header["prior"],
        header["search"],
        header["history"],
    )
    return model
