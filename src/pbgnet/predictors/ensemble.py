"""Learners side by side, as one layer: forests, ReLU networks and Gaussian units, each above its own encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.predictors.architectures import Size, Width
from pbgnet.predictors.encoding import Encoder, encoder_layout
from pbgnet.predictors.forests import Forest
from pbgnet.predictors.layers import Layer
from pbgnet.predictors.operations import (
    Activate,
    ApplyEncoder,
    Bumps,
    Dense,
    Operation,
    SideBySide,
)
from pbgnet.records import Arrays, Layout, Positive, Record, Text, prefixed, require, under


@dataclass(frozen=True)
class Networks(Record):
    """The mean of so many `copies` of a ReLU network. One that is `cut` ends in hidden units, and so in a ReLU."""

    name: Text
    sizes: Annotated[tuple[Size, ...], Field(min_length=2, max_length=8)]
    copies: Annotated[int, Field(strict=True, ge=1, le=64)]
    cut: StrictBool = False
    kind: Literal["networks"] = "networks"

    @property
    def inputs(self) -> int:
        return self.sizes[0]

    @property
    def outputs(self) -> int:
        return self.sizes[-1]

    @property
    def breadth(self) -> int:
        return max(self.sizes[1:])

    def operations(self, arrays: Arrays) -> tuple[Operation, ...]:
        return (SideBySide(tuple(self._copy(arrays, copy) for copy in range(self.copies)), mean=True),)

    def _copy(self, arrays: Arrays, copy: int) -> tuple[Operation, ...]:
        chain: list[Operation] = []
        for k in range(len(self.sizes) - 1):
            weight, bias = (arrays[f"layers.{k}.{part}"][copy].astype(np.float64) for part in ("weight", "bias"))
            chain += [Dense(weight, bias), Activate("relu")]
        return tuple(chain if self.cut else chain[:-1])

    def layout(self) -> Layout:
        layout: Layout = {}
        for k, (inputs, units) in enumerate(pairwise(self.sizes)):
            layout[f"layers.{k}.weight"] = ("float32", (self.copies, units, inputs))
            layout[f"layers.{k}.bias"] = ("float32", (self.copies, units))
        return layout


@dataclass(frozen=True)
class GaussianUnits(Record):
    """So many Gaussian `units`, and a linear layer above them."""

    name: Text
    inputs: Size
    units: Width
    outputs: Width
    sharpness: Positive
    kind: Literal["gaussian-units"] = "gaussian-units"

    @property
    def breadth(self) -> int:
        return max(self.units, self.outputs)

    def operations(self, arrays: Arrays) -> tuple[Operation, ...]:
        centres, weight, bias = (arrays[name].astype(np.float64) for name in self.layout())
        return Bumps(centres, self.sharpness), Dense(weight, bias)

    def layout(self) -> Layout:
        shapes = {"centres": (self.units, self.inputs), "weight": (self.outputs, self.units), "bias": (self.outputs,)}
        return {name: ("float32", shape) for name, shape in shapes.items()}


class Member(NamedTuple):
    """One learner, with the encoder that it reads and its own arrays."""

    learner: Forest | Networks | GaussianUnits
    encoder: Encoder
    arrays: Arrays


@dataclass(frozen=True, eq=False)
class Ensemble(Layer):
    """It gives its members' scores, in order."""

    members: Annotated[
        tuple[Annotated[Forest | Networks | GaussianUnits, Field(discriminator="kind")], ...],
        Field(min_length=1, max_length=16),
    ]
    kind: Literal["ensemble"] = "ensemble"

    fitted_here = True

    @classmethod
    def of(cls, members: Sequence[Member]) -> "Ensemble":
        arrays: Arrays = {}
        for k, member in enumerate(members):
            arrays |= prefixed(f"{k}.encoder", member.encoder.arrays()) | prefixed(str(k), member.arrays)
        return cls(tuple(member.learner for member in members), arrays=arrays)

    @cached_property
    def parts(self) -> list[Member]:
        """The inverse of `of`."""
        parts = []
        for k, learner in enumerate(self.members):
            own = {name: self.arrays[f"{k}.{name}"] for name in learner.layout()}
            parts.append(Member(learner, Encoder(**under(f"{k}.encoder", self.arrays)), own))
        return parts

    @property
    def title(self) -> str:
        return ", ".join(member.name for member in self.members)

    @property
    def outputs(self) -> int:
        return sum(member.outputs for member in self.members)

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        chains = ((ApplyEncoder(encoder), *learner.operations(arrays)) for learner, encoder, arrays in self.parts)
        return (SideBySide(tuple(chains)),)

    def layout(self) -> Layout:
        layout: Layout = {}
        for k, member in enumerate(self.members):
            layout |= prefixed(f"{k}.encoder", encoder_layout(under(f"{k}.encoder", self.arrays)))
            layout |= prefixed(str(k), member.layout())
        return layout

    def check(self) -> None:
        for learner, _, arrays in self.parts:
            if isinstance(learner, Forest):
                learner.check_values(arrays)

    def width(self, inputs: int | None) -> int:
        for learner, encoder, _ in self.parts:
            require(encoder.checked_width(inputs) == learner.inputs, "a member of its ensemble does not fit its rows")
        return self.outputs

    @cached_property
    def breadth(self) -> int:
        return max(max(learner.breadth, len(encoder.arrays().get("source", ()))) for learner, encoder, _ in self.parts)
