"""What a report reads: a model's header, from a path or from a fitted model."""

import os
from typing import Any

from pbgnet.bounds import Certificate
from pbgnet.errors import InputError
from pbgnet.model import file
from pbgnet.storage import read_model_file
from pbgnet.storage.header import Checkpoint, Header


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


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
    certificate = header.certificate.to_certificate()
    certificate.check_ledgers()
    return certificate


def certificate_of(model: Any) -> Certificate:
    return model if isinstance(model, Certificate) else certificate_in(header_of(model))


def history_of(model: Any) -> tuple[Checkpoint, ...]:
    return header_of(model).fit.history
