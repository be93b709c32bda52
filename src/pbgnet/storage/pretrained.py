"""Loading the outside models that a file names, and refusing any that is not the one that was certified."""

from dataclasses import replace
from typing import Any

from pbgnet.predictors.pins import check_pin, check_probe, pretrained_digest, require_same_weights, weights_digest
from pbgnet.predictors.pretrained import Pretrained, frozen_copy
from pbgnet.predictors.readers import PretrainedBackbone, Sentences
from pbgnet.predictors.sentences import SentenceEncoder
from pbgnet.storage.old import backbones as old


def open_backbone(record: PretrainedBackbone, row_shape: tuple[int, ...], own: Any) -> PretrainedBackbone:
    """It is fetched by name and revision, or is the user's `own` module."""
    if record.users_own:
        module = frozen_copy(own)
        require_same_weights(weights_digest(module) == record.digest)
    else:
        kind = Pretrained if record.preprocessing == "own" else old.SquarePretrained
        module = kind(str(record.name), record.revision).eval().requires_grad_(False)
        require_same_weights(_same(module, record, any_order=record.any_order))
    backbone = replace(record, module=module)
    if record.probe is not None:
        check_probe(backbone.features, row_shape, record.probe)
    return backbone


def open_sentences(record: Sentences) -> Sentences:
    encoder = SentenceEncoder(record.name, record.revision, record.pooling or "mean")
    require_same_weights(_same(encoder.model, record, any_order=record.pooling is not None))
    if record.pooling is None:
        old.find_pooling(encoder, record)
    check_pin(record.probe, encoder.probe_features())
    return replace(record, encoder=encoder)


def _same(module: Any, record: PretrainedBackbone | Sentences, *, any_order: bool) -> bool:
    return pretrained_digest(module) == record.digest if any_order else old.has_weights_in_order(module, record)
