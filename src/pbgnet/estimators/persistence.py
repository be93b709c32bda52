"""Between a fitted estimator and a model file. The model is for `storage/`, and its parameters are here."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

import pbgnet
from pbgnet import notices
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Compression
from pbgnet.claims.wording import complement
from pbgnet.devices import check_device, is_torch, plain_torch
from pbgnet.errors import InputError, ModelFileError
from pbgnet.estimators.base import ModelEstimator
from pbgnet.fitting.reading import SCALERS
from pbgnet.model.model import Model
from pbgnet.storage import read_model_file
from pbgnet.storage.model_file import ModelFile, write_model_file
from pbgnet.storage.opening import open_model

_BY_FAMILY = {"sign": "PBGNetClassifier", "gaussian": "GaussianNetClassifier", "tanh": "TanhMLPClassifier"}
# These say where and how visibly a fit ran, which is no part of the model.
_NOT_SAVED = ("callback", "device", "n_jobs", "verbose")


def save(model: ModelEstimator | Certificate, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to one file, atomically. The file holds JSON and arrays, and no code.

    For a model from outside pbgnet, give its certificate, which is then saved alone.
    """
    write_model_file(to_model_file(model), path)
    if (
        isinstance(model, ModelEstimator)
        and (c := model.certificate_)
        and isinstance(run := c.main_claim.evidence, Compression)
    ):
        notices.warn(run.rows_held)


def load(path: str | os.PathLike[str], *, backbone: Any = None, device: Any = "cpu") -> Any:
    """Read a model, or a certificate without one, that `save` wrote.

    Args:
        backbone: The user's own backbone module, if the model was fitted with one.
        device: Where the model runs, wherever it was fitted.
    """
    with plain_torch():
        return from_model_file(read_model_file(path), backbone, device)


def to_model_file(model: ModelEstimator | Certificate) -> ModelFile:
    if isinstance(model, Certificate) and isinstance(model.run, Model):
        return ModelFile.of(model.run)
    if not isinstance(model, ModelEstimator):
        raise InputError(
            "save takes a fitted pbgnet classifier or regressor, or the certificate of a model from outside, and then "
            f"a path, but got {type(model).__name__}."
        )
    check_is_fitted(model)
    if model.model_.prediction_columns is not None:
        raise InputError(
            "A model file holds no code, so it cannot hold your own estimator. Store it as you usually do, such as "
            "with joblib.dump(model, …), and save its certificate with pbgnet.save(model.certificate_, …)."
        )
    parameters = {name: value for name, value in model.get_params(deep=False).items() if name not in _NOT_SAVED}
    return ModelFile.of(replace(model.model_, parameters=_to_json(parameters | {"random_state": model.seed_})))


def from_model_file(file: ModelFile, backbone: Any = None, device: Any = "cpu") -> Any:
    model = open_model(file, backbone)
    if model.prediction_columns is not None:
        return model.shown_certificate
    estimator = getattr(pbgnet, _class_name(model))(device=device)
    known = estimator.get_params(deep=False).keys() - set(_NOT_SAVED)
    estimator.set_params(**{name: value for name, value in _restored(model.parameters).items() if name in known})
    # A transferred model got the module through its source, and not as a parameter.
    if backbone is not None and estimator.backbone is not None:
        estimator.backbone = backbone
    if (wanted := model.requirement) is not None and wanted.label is not None:  # JSON has made the class's name text
        name = "max_miss_rate" if wanted.risk == "miss" else "min_precision"
        rate = wanted.level if wanted.risk == "miss" else complement(wanted.level)
        classes = model.schema.classes
        estimator.set_params(**{name: {classes.labels[classes.values.index(wanted.label)]: rate}})
    if model.certificate is not None and (prevalence := model.certificate.basis.prevalence):
        named = set(model.parameters.get("prevalence") or ())  # type: ignore[arg-type]
        shares = {label: share for label, share in prevalence if str(label) in named}
        estimator.set_params(prevalence=shares if len(shares) == len(named) else dict(prevalence))
    estimator.model_ = model
    check_device(device)
    return estimator


def _class_name(model: Model) -> str:
    """The classes go by name, so that only the one that is needed is imported."""
    if model.schema.number:
        return "CertifiedRegressor"
    if model.deploys_ensemble:
        return "CertifiedClassifier"
    return _BY_FAMILY[model.posterior.architecture.family] if model.posterior else "PickToLearnClassifier"


def load_estimator(path: str | os.PathLike[str], **options: Any) -> Any:
    """`load`, where a certificate alone will not do."""
    loaded = load(path, **options)
    if isinstance(loaded, Certificate):
        loaded.run.require_own()
    return loaded


def load_backbone(file: ModelFile, module: Any = None) -> Any:
    """The pretrained backbone, or None: fetched by name and revision, or the user's own `module`."""
    return open_model(file, module).pretrained


def _to_json(value: Any) -> Any:
    """A scaler keeps its options. Any other object is only named."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _to_json(item) for key, item in value.items()}
    if type(value) in SCALERS.values():
        return {"scaler": type(value).__name__, "options": _to_json(value.get_params())}
    if hasattr(value, "__iter__") and not is_torch(value, "Module"):
        return [_to_json(item) for item in value]
    return f"<{type(value).__name__}>"


def _restored(parameters: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `_to_json`, for an estimator's parameters or a candidate's."""
    restored = {name: _tuple_if_list(value) for name, value in parameters.items()}
    if isinstance(listed := parameters.get("candidates"), list):
        restored["candidates"] = [_restored(each) if isinstance(each, dict) else each for each in listed]
    if isinstance(scaler := parameters.get("preprocessor"), dict):
        try:
            options = {name: _tuple_if_list(value) for name, value in scaler["options"].items()}
            restored["preprocessor"] = SCALERS[scaler["scaler"]](**options)
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelFileError(
                f"The model file names a scaler that this scikit-learn cannot build ({error}). Upgrade scikit-learn, "
                "or copy the file again."
            ) from error
    return restored


def _tuple_if_list(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
