"""What stands in the place of a parameter: Gaussian coordinates, and the map from them to its values."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pbgnet.pacbayes.layers import GaussianConv2d, GaussianLayer, GaussianLinear, GaussianTensor
from pbgnet.tables.keys import derive_key, words
from pbgnet.training import noise


class GaussianParameter(GaussianTensor):
    """Each of the parameter's values is a coordinate.

    It is a submodule of the parameter's owner, under the parameter's name. The owner's attribute stays a tensor.

    Attributes:
        name: The parameter's, in the ordinary module's `named_parameters`.
        padding: A row that no draw changes, as an embedding's padding must stay zero.
    """

    def __init__(self, values: Tensor, std: float, name: str) -> None:
        super().__init__(values, std, learn_variance=True)
        self.name = name
        self.padding: int | None = None
        self.latest: Tensor | None = None

    @property
    def center(self) -> Tensor:
        """The values that the parameter had when it was converted."""
        return self.prior_mean

    @property
    def at_rest(self) -> Tensor:
        """What the owner's attribute holds between calls."""
        return self.mean

    def values(self, coordinates: Tensor) -> Tensor:
        values = self._expanded(coordinates)
        if self.padding is None:
            return values
        return values.select_scatter(self.center[self.padding].to(values), 0, self.padding)

    def _expanded(self, coordinates: Tensor) -> Tensor:
        return coordinates

    def forward(self, x: Tensor) -> Tensor:
        """For an owner that runs all its children in turn."""
        return x

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "latest": None}  # training's last draw has a history, and cannot be copied


class ProjectedParameter(GaussianParameter):
    """The parameter, as a matrix, is base + left·Z·right, and only the small Z is Gaussian.

    That is the Kronecker projection of Lotfi et al. (2022), and a low-rank adapter too. The factors hold random
    signs, scaled so that each value varies as much as one coordinate does.
    """

    left: Tensor | None
    right: Tensor | None

    def __init__(self, values: Tensor, std: float, name: str, shape: tuple[int, int], seed: int) -> None:
        super().__init__(values.new_zeros(shape), std, name)
        self.base = nn.Parameter(values.detach(), requires_grad=False)
        for side, whole, kept in zip(("left", "right"), matrix_shape(values), shape, strict=True):
            factor = None
            if kept < whole:
                signs = noise.uniform(words(derive_key(seed, f"{name}.{side}"), 0), whole * kept).sign()
                factor = (signs.view(whole, kept) / math.sqrt(kept)).to(values)
            self.register_buffer(side, factor)

    @property
    def center(self) -> Tensor:
        return self.base

    @property
    def at_rest(self) -> Tensor:
        return self.base

    def _expanded(self, coordinates: Tensor) -> Tensor:
        shift = coordinates if self.left is None else self.left.to(coordinates) @ coordinates
        shift = shift if self.right is None else shift @ self.right.to(coordinates).T
        return self.base.to(shift.device) + shift.view(self.base.shape)


def matrix_shape(values: Tensor) -> tuple[int, int]:
    rows = len(values) if values.ndim else 1
    return rows, values.numel() // rows


def places(model: nn.Module) -> Iterator[tuple[nn.Module, str, GaussianParameter]]:
    """Each owner of a Gaussian parameter, with its name there. A tied parameter has several."""
    for owner in model.modules():
        for name, part in owner._modules.items():
            if isinstance(part, GaussianParameter):
                yield owner, name, part


def gaussian_parameters(model: nn.Module) -> dict[str, GaussianParameter]:
    """Each one once, under the name that the ordinary parameter had."""
    return {part.name: part for part in model.modules() if isinstance(part, GaussianParameter)}


def is_plain_layer(layer: nn.Module) -> bool:
    """Whether it is a Linear or a Conv2d, and no subclass, which may do something else with the weights."""
    return type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "padding_mode", "zeros") == "zeros"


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
