"""What a report reads: a model's header, from a path or from a fitted model."""

import os
from typing import Any

from pbgnet.bounds import Certificate
from pbgnet.bounds.certificate import corrected
from pbgnet.errors import InputError
from pbgnet.model import file
from pbgnet.storage import read_model_file
from pbgnet.storage.header import Checkpoint, Header
from pbgnet.storage.module_file import is_module_file, read_module_header


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def module_certificate(source: Any) -> Certificate | None:
    """The certificate of a user's own module, if this is one or its file."""
    if is_path(source):
        return read_module_header(source).certificate if is_module_file(source) else None
    return source if isinstance(source, Certificate) and source.run is not None else None


def header_of(model: Any) -> Header:
    if is_path(model):
        return read_model_file(model).parsed()
    if not hasattr(model, "model_"):
        raise InputError(
            f"This {type(model).__name__} is no fitted pbgnet classifier. Give one, or the path of a model file."
        )
    return file.header_of(model.model_, {})


def certificate_in(header: Header) -> Certificate:
    if header.certificate is None:
        raise InputError(
            "This is a tanh network, which has no certificate to report. "
            "Fit a PBGNetClassifier or a GaussianNetClassifier (`pbgnet fit`)."
        )
    certificate = corrected(header.certificate.to_certificate())
    certificate.check_ledgers()
    return certificate


def certificate_of(model: Any) -> Certificate:
    return model if isinstance(model, Certificate) else module_certificate(model) or certificate_in(header_of(model))


def history_of(model: Any) -> tuple[Checkpoint, ...]:
    return header_of(model).fit.history
