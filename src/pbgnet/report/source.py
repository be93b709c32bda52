"""What a report reads: a model as its file states it, or a fitted one."""

import os
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.errors import InputError
from pbgnet.model.model import Model
from pbgnet.storage import envelope
from pbgnet.storage.model_file import read_model_file
from pbgnet.storage.module_file import ModuleRun, read_module_header
from pbgnet.storage.opening import stated_model


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def module_certificate(source: Any) -> Certificate | None:
    """The certificate of a user's own module, if this is one or its file."""
    if is_path(source):
        return read_module_header(source).certificate if envelope.kind_of(source) is envelope.MODULE else None
    return source if isinstance(source, Certificate) and isinstance(source.run, ModuleRun) else None


def model_of(source: Any) -> Model:
    if is_path(source):
        return stated_model(read_model_file(source))
    if isinstance(source, Certificate) and isinstance(source.run, Model):
        return source.run
    if not hasattr(source, "model_"):
        raise InputError(
            f"This {type(source).__name__} is no fitted pbgnet model. Give one, or the path of a model file."
        )
    source.model_.refuse_if_invalid()
    return source.model_


def certificate_in(model: Model) -> Certificate:
    if (certificate := model.shown_certificate) is None:
        raise InputError(
            "This is a tanh network, which has no certificate to report. "
            "Fit a PBGNetClassifier or a GaussianNetClassifier (`pbgnet fit`)."
        )
    return certificate


def certificate_of(source: Any) -> Certificate:
    return source if isinstance(source, Certificate) else module_certificate(source) or certificate_in(model_of(source))
