"""What a header says about each member of an ensemble, and the arrays that it calls for."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.families import Size, Width
from pbgnet.records import Record, Text, require
from pbgnet.storage.layout import Layout

MAX_TREES = 200_000
MAX_DEPTH = 64
VOTE_FLOOR = 0.02
"""A forest that votes scores a class by ln(its share of the votes + this), so that no vote is not certainty."""


@dataclass(frozen=True)
class ForestRecord(Record):
    """Trees whose leaves each add a value to one of the outputs. With `votes`, the sums are shares of a vote."""

    name: Text
    inputs: Size
    outputs: Width
    trees: Annotated[int, Field(strict=True, ge=1, le=MAX_TREES)]
    nodes: Size
    votes: StrictBool
    kind: Literal["forest"] = "forest"

    def layout(self, name: str) -> Layout:
        nodes = (self.nodes,)
        parts = {"roots": ("I32", (self.trees,)), "feature": ("I32", nodes), "right": ("I32", nodes)}
        return {f"{name}.{part}": entry for part, entry in (parts | {"value": ("F32", nodes)}).items()}

    def check_values(self, arrays: dict[str, np.ndarray]) -> None:
        roots, feature, right = arrays["roots"], arrays["feature"], arrays["right"]
        splits = np.flatnonzero(feature >= 0)
        require(-self.outputs <= feature.min() and feature.max() < self.inputs, "a tree reads or writes out of range")
        forward = np.all(right[splits] > splits + 1) and right.min() >= 0 and right.max() < self.nodes
        require(forward and roots.min() >= 0 and roots.max() < self.nodes, "a tree's branches lead nowhere")
        require(depth(roots, feature, right) <= MAX_DEPTH, f"a tree is deeper than {MAX_DEPTH}")


def depth(roots: np.ndarray, feature: np.ndarray, right: np.ndarray) -> int:
    """The most splits on the way to a leaf, or MAX_DEPTH + 1 if it is more."""
    level, reached = roots, np.zeros(len(feature), bool)
    for splits in range(MAX_DEPTH + 1):
        level = level[feature[level] >= 0]
        if len(level) == 0:
            return splits
        reached[:] = False
        reached[level + 1] = reached[right[level]] = True
        level = np.flatnonzero(reached)
    return MAX_DEPTH + 1


@dataclass(frozen=True)
class NetworksRecord(Record):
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

    def layout(self, name: str) -> Layout:
        layout: Layout = {}
        for k, (inputs, units) in enumerate(pairwise(self.sizes)):
            layout[f"{name}.layers.{k}.weight"] = ("F32", (self.copies, units, inputs))
            layout[f"{name}.layers.{k}.bias"] = ("F32", (self.copies, units))
        return layout

    def check_values(self, arrays: dict[str, np.ndarray]) -> None:
        """Any finite weights will do."""


AnyMember = Annotated[ForestRecord | NetworksRecord, Field(discriminator="kind")]
