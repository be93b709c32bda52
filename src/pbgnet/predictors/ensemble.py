"""Learners side by side, as one layer: forests and ReLU networks, each above an encoder of its own.

A tree is itself a sign network, whose splits are its first layer and whose leaves are its second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.certify.decisions import sum_error
from pbgnet.predictors.architectures import Size, Width
from pbgnet.predictors.encoding import Encoder, encoder_layout
from pbgnet.predictors.layers import Layer
from pbgnet.predictors.operations import (
    FUNCTION_ERROR,
    TINY,
    Activate,
    ApplyEncoder,
    Array,
    Bumps,
    Dense,
    Operation,
    SideBySide,
)
from pbgnet.records import Arrays, Layout, Positive, Record, Text, prefixed, require, under

MAX_TREES = 200_000
MAX_DEPTH = 64
VOTE_FLOOR = 0.02
"""A forest that votes scores a class by ln(its share of the votes + this), so that no vote is not certainty."""
_WALKS_AT_ONCE = 1 << 15  # pairs of a row and a tree, few enough for a processor's cache


@dataclass(frozen=True, eq=False)
class WalkTrees(Operation):
    """Node i is a split if feature[i] ≥ 0: a row goes on to i + 1 if that feature ≤ value[i], and else to right[i].

    Otherwise it is a leaf, which adds value[i] to the output −1 − feature[i].
    """

    roots: Array
    feature: Array
    right: Array
    value: Array
    outputs: int

    def __call__(self, x: Array) -> Array:
        (rows, width), cells = x.shape, x.astype(np.float32).ravel()
        sums, trees = np.zeros(rows * self.outputs), max(1, _WALKS_AT_ONCE // max(1, rows))
        for first in range(0, len(self.roots), trees):
            roots = self.roots[first : first + trees].astype(np.intp)
            leaf, start = self._walk(np.repeat(roots, rows), np.tile(np.arange(rows) * width, len(roots)), cells)
            sums += np.bincount(start // width * self.outputs + ~self.feature[leaf], self.value[leaf], len(sums))
        return sums.reshape(rows, self.outputs)

    def _walk(self, node: Array, start: Array, cells: Array) -> tuple[Array, Array]:
        """Take each row, whose cells begin at `start`, from its `node` to a leaf. They arrive in another order."""
        leaves, starts = [node[:0]], [start[:0]]
        while len(node):
            feature = self.feature.take(node)
            if (arrived := feature < 0).any():
                done, splits = np.flatnonzero(arrived), np.flatnonzero(~arrived)
                leaves.append(node.take(done))
                starts.append(start.take(done))
                node, start, feature = node.take(splits), start.take(splits), feature.take(splits)
            right = self.right.take(node)
            # Arithmetic, since `np.where` is slow on a condition that cannot be foreseen.
            node = right + (cells.take(start + feature) <= self.value.take(node)) * (node + 1 - right)
        return np.concatenate(leaves), np.concatenate(starts)

    @cached_property
    def _rounding(self) -> float:
        return sum_error(len(self.roots)) * len(self.roots) * float(np.abs(self.value[self.feature < 0]).max())

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        """Comparisons are exact, so only a feature that a runtime may flush to zero can turn one."""
        unsure = ((rounding_error > TINY) | ((rounding_error > 0) & (np.abs(x) <= TINY))).any(1, keepdims=True)
        return np.where(unsure, np.inf, np.full(self.outputs, self._rounding))


class LogVotes(Operation):
    def __call__(self, x: Array) -> Array:
        return np.log(np.maximum(x, 0) + VOTE_FLOOR)

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        return rounding_error / VOTE_FLOOR + FUNCTION_ERROR * (1 + np.abs(self(x)))


@dataclass(frozen=True)
class Forest(Record):
    """Trees whose leaves each add a value to one of the outputs. With `votes`, the sums are shares of a vote."""

    name: Text
    inputs: Size
    outputs: Width
    trees: Annotated[int, Field(strict=True, ge=1, le=MAX_TREES)]
    nodes: Size
    votes: StrictBool
    kind: Literal["forest"] = "forest"

    @property
    def breadth(self) -> int:
        return max(self.trees, self.outputs)

    def operations(self, arrays: Arrays) -> tuple[Operation, ...]:
        walk = WalkTrees(arrays["roots"], arrays["feature"], arrays["right"], arrays["value"], self.outputs)
        return (walk, LogVotes()) if self.votes else (walk,)

    def layout(self) -> Layout:
        nodes: Layout = dict.fromkeys(("feature", "right"), ("int32", (self.nodes,)))
        return nodes | {"roots": ("int32", (self.trees,)), "value": ("float32", (self.nodes,))}

    def check_values(self, arrays: Arrays) -> None:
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
