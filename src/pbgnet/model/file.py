"""Between a `Model` and the contents of its file."""

from typing import Any

import numpy as np

from pbgnet.bounds.certificate import corrected
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.errors import InputError, ModelFileError
from pbgnet.features.chain import Features
from pbgnet.features.encoding import Encoder
from pbgnet.features.step import Step
from pbgnet.features.tables import ReadCells
from pbgnet.features.texts import restore_text
from pbgnet.model.backbones import SavedBackbone, backbone_layers
from pbgnet.model.decisions import Threshold
from pbgnet.model.ensemble import Ensemble
from pbgnet.model.fixed import FixedNetwork
from pbgnet.model.model import DeployedNetwork, Model
from pbgnet.model.weights import Weights, named_arrays
from pbgnet.records import to_json
from pbgnet.storage import ModelFile
from pbgnet.storage.header import COPIES, GROUPS, Claims, Header
from pbgnet.storage.steps import EnsembleRecord


def header_of(model: Model, parameters: dict[str, Any]) -> Header:
    """It describes any model, also one that no file can hold."""
    model.refuse_if_void()
    steps = tuple(record for step in model.features.steps if (record := step.record()))
    claims, network = model.certificate and Claims.of(model.certificate), model.architecture
    deployed = None if model.deployed_network is None else model.deployed_network.record
    first = model.features.steps[0]
    text = first.text.record() if isinstance(first, ReadCells) and first.text else None
    return Header(parameters, model.schema, steps, network, model.prior, claims, model.fit, deployed, text)  # type: ignore[arg-type]


def to_file(model: Model, parameters: dict[str, Any]) -> ModelFile:
    """`parameters` are the estimator's, as JSON values."""
    labels = model.schema.classes.values
    if not all(isinstance(label, str | int | float) for label in labels):
        raise InputError(f"A model file cannot hold labels such as {labels[0]!r}. Fit with text or numbers as labels.")
    for step in model.features.steps:
        step.check_savable()
    tensors = named_arrays(model.weights, model.features)
    if model.groups is not None:
        tensors[GROUPS] = model.groups.astype(np.int64)
    if model.copies is not None:
        tensors[COPIES] = np.flatnonzero(model.copies).astype(np.int64)
    if (deployed := model.deployed_network) is not None:
        for k, (weight, bias) in enumerate(zip(deployed.network.weights, deployed.network.biases, strict=True)):
            tensors |= {f"deployed.layers.{k}.weight": weight, f"deployed.layers.{k}.bias": bias}
        if deployed.record.draw is None:
            tensors |= {f"deployed.encoder.{name}": array for name, array in deployed.network.encoder.arrays().items()}
    return ModelFile(to_json(header_of(model, parameters)), tensors)


def from_file(file: ModelFile, own_backbone: Any = None) -> Model:
    """`own_backbone` is the user's module, if the model was fitted with one."""
    header = file.parsed()
    certificate = None if header.certificate is None else corrected(header.certificate.to_certificate())
    if certificate is not None:
        certificate.check_ledgers()
        if certificate.rule not in (NETWORK, PRIOR, header.network.predictor):
            raise ModelFileError(
                "The model file is damaged: its network has no such rule for `predict`. Copy it again."
            )
    first = ReadCells(header.schema.columns, restore_text(header.text, file.arrays("text")))
    steps = (first, *restore_steps(file, header, own_backbone))
    features = Features(steps, Encoder(**file.arrays("encoder")))
    weights = Weights(header.network, file.arrays("network"))
    return Model(
        header.schema,
        features,
        weights,
        header.prior,
        certificate,
        header.fit,
        _deployed(file, header, features),
        file.tensors.get(GROUPS),
        file.copies(header),
        old_row_samples=file.old_row_samples(),
    )


def _deployed(file: ModelFile, header: Header, features: Features) -> DeployedNetwork | None:
    if (record := header.deployed) is None:
        return None
    arrays, shape = file.arrays("deployed.layers"), record.network
    weights, biases = (tuple(arrays[f"{k}.{part}"] for k in range(len(arrays) // 2)) for part in ("weight", "bias"))
    encoder = Encoder(**file.arrays("deployed.encoder")) if record.draw is None else features.encoder
    backbone = backbone_layers(features.backbone, header.schema.row_shape)
    walk, labels = record.walk, header.schema.classes.values
    threshold = walk and Threshold(
        walk.threshold, None if walk.target.label is None else labels.index(walk.target.label)
    )
    network = FixedNetwork(
        encoder,
        weights,
        biases,
        shape.activation,
        shape.image_shape,
        backbone,
        record.log_odds_scale,
        threshold or None,
    )
    return DeployedNetwork(record, network)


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
    arrays, row_shape = file.arrays("backbone"), header.schema.row_shape
    if isinstance(header.backbone, EnsembleRecord):
        return (Ensemble.restore(header.backbone, arrays),)
    if all(step.in_file for step in header.steps):
        return tuple(SavedBackbone(step, arrays, row_shape) for step in header.steps)
    from pbgnet.features.backbones import restore_backbone

    return tuple(restore_backbone(step, arrays, row_shape, own_backbone) for step in header.steps)
