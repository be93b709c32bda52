"""Pretrained models as formats 1 and 2 ran and pinned them."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from pbgnet.predictors.pins import is_pinned, joint_digest, pretrained_weights
from pbgnet.predictors.pretrained import Pretrained
from pbgnet.predictors.readers import PretrainedBackbone, Sentences
from pbgnet.predictors.sentences import SentenceEncoder


class SquarePretrained(Pretrained):
    """As format 1 ran one: resized to a square, always normalised, and with its first token for a class token."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        super().__init__(name, revision)
        self.has_class_token = True

    def _read_settings(self, transformers: Any, path: Path) -> None:
        settings = json.loads(path.read_text(encoding="utf-8"))
        size = settings.get("crop_size") or settings.get("size") or 224
        self.side = int(min(size.values()) if isinstance(size, dict) else size)
        self.pixel_mean, self.pixel_std = settings.get("image_mean", [0.5] * 3), settings.get("image_std", [0.5] * 3)

    def _preprocess(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images, (self.side, self.side), mode="bilinear", antialias=True)
        return (x - x.new_tensor(self.pixel_mean).view(-1, 1, 1)) / x.new_tensor(self.pixel_std).view(-1, 1, 1)


def has_weights_in_order(module: nn.Module, record: PretrainedBackbone | Sentences) -> bool:
    """The digest is of the weights in the order that transformers then gave them."""
    weights = pretrained_weights(module)
    orders = (weights, sorted(weights, key=partial(_place_in_transformers_4, list(weights))))
    # A revision names the very files, whatever order they were then read in.
    return record.revision is not None or record.digest in (
        joint_digest(map(weights.__getitem__, each)) for each in orders
    )


def _place_in_transformers_4(names: list[str], name: str) -> float:
    """It had a ViT layer's two norms after the rest of that layer, and DeiT's two tokens side by side."""
    layer, is_norm, _ = name.partition("layernorm_")
    if is_norm:
        return max(k for k, other in enumerate(names) if other.startswith(layer)) + 0.5
    return 0.5 if name.endswith("distillation_token") else names.index(name)


def find_pooling(encoder: SentenceEncoder, record: Sentences) -> None:
    """The file does not say which it was, but its probe does."""
    if not is_pinned(record.probe, encoder.probe_features()):
        encoder.pooling = "cls"
