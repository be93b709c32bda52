"""From a file's contents to a model that can run. Only code from outside the file loads torch."""

from dataclasses import replace
from typing import Any

from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.errors import InputError, ModelFileError
from pbgnet.model.model import Model
from pbgnet.predictors.readers import Sentences
from pbgnet.storage.model_file import ModelFile
from pbgnet.storage.old.corrections import corrected


def stated_model(file: ModelFile) -> Model:
    """The model with a certificate that is fit to show, and without its outside code."""
    model = file.parsed()
    if (c := model.certificate) is None:
        return model
    c.check_ledgers()
    if model.posterior and c.rule not in (NETWORK, PRIOR, model.posterior.architecture.predictor):
        raise ModelFileError("The model file is damaged: its network has no such rule for `predict`. Copy it again.")
    return replace(model, certificate=corrected(c))


def open_model(file: ModelFile, own_backbone: Any = None) -> Model:
    """`own_backbone` is the user's module, if the model was fitted with one."""
    model = stated_model(file)
    needed = model.pretrained is not None and model.pretrained.users_own
    if own_backbone is not None and not needed:
        raise InputError("This model was not fitted with a module of your own. Leave `backbone` out.")
    if own_backbone is None and needed:
        raise InputError(
            "This model was fitted with your own backbone, and a model file holds no code. "
            "Pass that module again, in Python: pbgnet.load(path, backbone=module)."
        )
    if not model.uses_pretrained_code:
        return model
    from pbgnet.storage.pretrained import open_backbone, open_sentences

    text = open_sentences(model.text) if isinstance(model.text, Sentences) else model.text
    pretrained = model.pretrained and open_backbone(model.pretrained, model.schema.row_shape, own_backbone)
    return replace(model, text=text, pretrained=pretrained)
