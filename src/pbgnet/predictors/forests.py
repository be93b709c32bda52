"""Forests as arrays, and the walk from each root to a leaf."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, StrictBool

from pbgnet.certify.decisions import sum_error
from pbgnet.predictors.architectures import Size, Width
from pbgnet.predictors.operations import FUNCTION_ERROR, TINY, Array, Operation
from pbgnet.records import Arrays, Layout, Record, Text, require

MAX_TREES = 200_000
MAX_DEPTH = 64
VOTE_FLOOR = 0.02
"""A forest that votes scores a class by ln(its share of the votes + this), so that no vote is not certainty."""
# NumPy takes so many pairs of a row and a tree in about the time that Numba takes to load. Both give the same sums.
_WALKS_WITHOUT_NUMBA = 2_000_000
_walks = 0


class Splits(NamedTuple):
    """A forest's nodes, with each leaf as a split that leads to itself. The indices are unsigned, which is faster."""

    feature: Array
    threshold: Array
    right: Array


def step(splits: Splits, cells: Array, start: Any, node: Any) -> Any:
    """The next node for the row whose `cells` begin at `start`. NumPy runs it on arrays, and Numba on single rows."""
    right, goes_left = splits.right[node], cells[start + splits.feature[node]] <= splits.threshold[node]
    # Arithmetic, since a processor cannot foresee this branch.
    return right - goes_left * (right - node - np.uint32(1))


@dataclass(frozen=True, eq=False)
class WalkTrees(Operation):
    """Node i is a split if feature[i] ≥ 0: a row goes on to i + 1 if that feature ≤ value[i], and else to right[i].

    Otherwise it is a leaf, which adds value[i] to the output −1 − feature[i]. The trees are added up in their order.
    """

    roots: Array
    feature: Array
    right: Array
    value: Array
    outputs: int

    @cached_property
    def _splits(self) -> Splits:
        is_leaf = self.feature < 0
        right = np.where(is_leaf, np.arange(len(is_leaf)), self.right)
        threshold = np.where(is_leaf, np.float32("nan"), self.value)
        return Splits(self.feature.clip(0).astype(np.uint32), threshold, right.astype(np.uint32))

    def __call__(self, x: Array) -> Array:
        global _walks
        _walks += len(x) * len(self.roots)
        x, sums = np.ascontiguousarray(x, np.float32), np.zeros((len(x), self.outputs))
        if "numba" in sys.modules or _walks > _WALKS_WITHOUT_NUMBA:
            from pbgnet.predictors.compiled_walk import add_leaves

            add_leaves(self._splits, self.roots.astype(np.uint32), self.feature, self.value, x, sums)
        else:
            self._add_leaves(x, sums)
        return sums

    def _add_leaves(self, x: Array, sums: Array) -> None:
        rows, nodes = np.tile(np.arange(len(x)), len(self.roots)), np.repeat(self.roots.astype(np.intp), len(x))
        moving = np.arange(len(nodes))
        while len(moving := moving[self.feature[nodes[moving]] >= 0]):
            nodes[moving] = step(self._splits, x.ravel(), rows[moving] * x.shape[1], nodes[moving])
        np.add.at(sums, (rows, ~self.feature[nodes]), self.value[nodes].astype(np.float64))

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
        return self.outputs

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
        require(_depth(roots, feature, right) <= MAX_DEPTH, f"a tree is deeper than {MAX_DEPTH}")


def _depth(roots: np.ndarray, feature: np.ndarray, right: np.ndarray) -> int:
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
