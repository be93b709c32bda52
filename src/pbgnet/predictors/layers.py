"""What a predictor is a list of. A layer is its own record in a model file, and runs as `operations.py` says."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import StrictBool

from pbgnet import progress
from pbgnet.predictors import operations
from pbgnet.predictors.architectures import STRIDE, AnyArchitecture
from pbgnet.predictors.encoding import MOST_DENSE_COLUMNS, Encoder, encoder_layout
from pbgnet.predictors.operations import (
    EXACT,
    Activate,
    ApplyEncoder,
    Branches,
    Convolution,
    Dense,
    Operation,
    Pool,
    ToImages,
)
from pbgnet.records import Layout, Stored, require
from pbgnet.tables.rows import cells_per_row, flat, slices
from pbgnet.threads import in_threads

_NUMBERS_AT_ONCE = 1 << 18  # 2 MB for each working array, of which the search for near-ties has many


class Layer(Stored):
    """One frozen stage between a row's cells and its outputs. It treats each row alone.

    Attributes:
        fitted_here: Whether it is a backbone that learned from the prior rows.
    """

    prefix = "backbone"
    fitted_here = False

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        raise NotImplementedError

    def width(self, inputs: int | None) -> int | None:
        """How many numbers it gives for so many `inputs`, or InputError if it cannot read them. None is unknown."""
        raise NotImplementedError

    @cached_property
    def breadth(self) -> int:
        """About how many working numbers a row takes."""
        raise NotImplementedError


def run_layers(layers: Sequence[Layer], cells: Any, label: str, *, careful: bool = False) -> tuple[Any, Any]:
    """The last layer's values, a batch at a time; and if `careful`, how far another runtime's can be from them."""
    cells, chain = flat(cells), [operation for layer in layers for operation in layer.operations]
    width = cells.shape[1] if cells.shape[1] <= MOST_DENSE_COLUMNS else cells_per_row(cells)
    batches = slices(cells.shape[0], max(1, _NUMBERS_AT_ONCE // max(1, width, *(layer.breadth for layer in layers))))

    @np.errstate(all="ignore")
    def run(part: slice) -> tuple[Any, Any]:
        return operations.run(chain, cells[part], EXACT if careful else None)

    with closing(in_threads(run, batches)) as parts:
        values, rounding_errors = zip(*progress.track(parts, label, len(batches)), strict=True)
    return np.concatenate(values), np.concatenate(rounding_errors) if careful else None


@dataclass(frozen=True, eq=False)
class Encode(Layer):
    """An `Encoder`. A predictor that the prior rows built has one of its own, beside the posterior's."""

    prefix: Literal["encoder", "deployed.encoder"] = "encoder"
    kind: Literal["encoder"] = "encoder"

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(**self.arrays)

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        return (ApplyEncoder(self.encoder),)

    def layout(self) -> Layout:
        return encoder_layout(self.arrays)

    def width(self, inputs: int | None) -> int | None:
        return self.encoder.checked_width(inputs)

    @cached_property
    def breadth(self) -> int:
        return len(self.arrays.get("source", ()))


@dataclass(frozen=True, eq=False)
class PlainNetwork(Layer):
    """An ordinary, deterministic network. One that is `drawn` from a tree holds every copy, along its first axis."""

    architecture: AnyArchitecture
    drawn: StrictBool
    kind: Literal["network"] = "network"

    prefix = "deployed.layers"

    @classmethod
    def of(cls, architecture: Any, parts: Sequence[np.ndarray], *, drawn: bool = False) -> "PlainNetwork":
        """`parts` are each layer's weights and then its biases."""
        arrays = {f"{k // 2}.{'bias' if k % 2 else 'weight'}": part for k, part in enumerate(parts)}
        return cls(architecture, drawn, arrays=arrays)

    @property
    def weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's, with its biases."""
        return [(self.arrays[f"{k}.weight"], self.arrays[f"{k}.bias"]) for k in range(len(self.arrays) // 2)]

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        shape = self.architecture.image_shape
        found: list[Operation] = [ToImages(shape)] if shape else []
        sides, below = shape[1:], 0
        for k, (weight, bias) in enumerate(self.weights):
            found += [Activate(self.architecture.activation)] if k else []
            if weight.ndim == 4:
                found.append(Convolution(weight, bias, STRIDE))
                sides = tuple(-(-side // STRIDE) for side in sides)
            elif sides:
                found += [Pool(*map(np.eye, sides)), Dense(weight, bias)]
                sides = ()
            else:  # in a tree, each unit reads its own run of the units below
                found.append(Branches(weight, bias) if weight.shape[1] < below else Dense(weight, bias))
            below = len(bias)
        return tuple(found)

    def layout(self) -> Layout:
        layout: Layout = {}
        shapes = zip(self.architecture.copies(), self.architecture.weight_shapes(), strict=True)
        for k, (copies, (units, *inputs)) in enumerate(shapes):
            units *= copies if self.drawn else 1
            layout |= {f"{k}.weight": ("float64", (units, *inputs)), f"{k}.bias": ("float64", (units,))}
        return layout

    def width(self, inputs: int | None) -> int:
        require(inputs in (None, self.architecture.sizes[0]), "its network does not fit its rows")
        return self.architecture.sizes[-1]

    @cached_property
    def breadth(self) -> int:
        if shape := self.architecture.image_shape:
            return operations.widest(self.operations, math.prod(shape))
        return max(len(bias) for _, bias in self.weights)
