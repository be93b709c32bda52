"""Linear and Conv2d layers as `pbgnet.nn` has them, which can give each row weights of its own."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from pbgnet.custom.parameters import GaussianParameter, places
from pbgnet.custom.plan import is_plain_layer
from pbgnet.nn.layers import GaussianConv2d, GaussianLayer, GaussianLinear


def twins_of(model: nn.Module) -> dict[str, GaussianLayer]:
    """By path, a twin that shares its parameters for each plain layer whose own are all Gaussian, whole and untied."""
    owners = Counter(part for _, _, part in places(model))
    twins: dict[str, GaussianLayer] = {}
    for path, layer in model.named_modules():
        if not is_plain_layer(layer):
            continue
        parts: dict[str, Any] = {key: layer._modules.get(key) for key in ("weight", "bias") if _has(layer, key)}
        if all(type(part) is GaussianParameter and owners[part] == 1 for part in parts.values()):
            twins[path] = _blank_twin(layer, len(twins))
            for key, part in parts.items():
                setattr(twins[path], key, part)
    return twins


def _has(layer: nn.Module, key: str) -> bool:
    return key == "weight" or layer.bias is not None


def _blank_twin(layer: nn.Module, position: int) -> GaussianLayer:
    if isinstance(layer, nn.Linear):
        return GaussianLinear(torch.empty(0), None, position)
    options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    return GaussianConv2d(torch.empty(0), None, position, **options)
