"""Between a `Model` and the contents of its file."""

from typing import Any

from pbgnet.claims.claim import PRIOR
from pbgnet.errors import InputError, ModelFileError
from pbgnet.features.chain import Features
from pbgnet.features.encoding import Encoder
from pbgnet.features.step import Step
from pbgnet.features.tables import ReadCells
from pbgnet.model.model import Model
from pbgnet.model.weights import Weights
from pbgnet.records import to_json
from pbgnet.storage import ModelFile
from pbgnet.storage.header import Claims, Header


def header_of(model: Model, parameters: dict[str, Any]) -> Header:
    """It describes any model, also one that no file can hold."""
    steps = tuple(record for step in model.features.steps if (record := step.record()))
    claims, network = model.certificate and Claims.of(model.certificate), model.architecture
    return Header(parameters, model.schema, steps, network, model.prior, claims, model.fit)  # type: ignore[arg-type]


def to_file(model: Model, parameters: dict[str, Any]) -> ModelFile:
    """`parameters` are the estimator's, as JSON values."""
    labels = model.schema.classes.values
    if not all(isinstance(label, str | int | float) for label in labels):
        raise InputError(f"A model file cannot hold labels such as {labels[0]!r}. Fit with text or numbers as labels.")
    parts = {"network": model.weights.arrays(), "encoder": model.features.encoder.arrays(), "backbone": {}}
    for step in model.features.steps:
        step.check_savable()
        parts["backbone"] |= step.arrays()
    tensors = {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
    return ModelFile(to_json(header_of(model, parameters)), tensors)


def from_file(file: ModelFile, own_backbone: Any = None) -> Model:
    """`own_backbone` is the user's module, if the model was fitted with one."""
    header = file.parsed()
    certificate = None if header.certificate is None else header.certificate.to_certificate()
    if certificate is not None:
        certificate.check_ledgers()
        if certificate.rule not in (PRIOR, header.network.predictor):
            raise ModelFileError(
                "The model file is damaged: its network has no such rule for `predict`. Copy it again."
            )
    steps = (ReadCells(header.schema.columns), *restore_steps(file, header, own_backbone))
    features = Features(steps, Encoder(**file.arrays("encoder")))
    weights = Weights(header.network, file.arrays("network"))
    return Model(header.schema, features, weights, header.prior, certificate, header.fit)


def restore_steps(file: ModelFile, header: Header, own_backbone: Any = None) -> tuple[Step, ...]:
    """The steps that the header has records of."""
    needed = any(step.users_own for step in header.steps)
    if own_backbone is not None and not needed:
        raise InputError("This model was not fitted with a module of your own. Leave `backbone` out.")
    if own_backbone is None and needed:
        raise InputError(
            "This model was fitted with your own backbone, and a model file holds no code. "
            "Pass that module again, in Python: pbgnet.load(path, backbone=module)."
        )
    if not header.steps:
        return ()
    from pbgnet.features.backbones import restore_backbone

    arrays, row_shape = file.arrays("backbone"), header.schema.row_shape
    return tuple(restore_backbone(step, arrays, row_shape, own_backbone) for step in header.steps)
