"""Learners side by side, as a frozen backbone: forests and ReLU networks, each above an encoder of its own.

A tree is itself a sign network, whose splits are its first layer and whose leaves are its second.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbgnet import progress
from pbgnet.features.encoding import MOST_DENSE_COLUMNS, Encoder
from pbgnet.features.step import Step
from pbgnet.model import layers
from pbgnet.model.layers import FUNCTION_ERROR, TINY, Activate, Array, Dense, Encode, Layer, sum_error
from pbgnet.sample.rows import cells_per_row, flat, slices
from pbgnet.storage.members import VOTE_FLOOR, AnyMember, ForestRecord, NetworksRecord
from pbgnet.storage.steps import EnsembleRecord

_NUMBERS_AT_ONCE = 1 << 18  # small enough for a processor's cache
_WALKS_AT_ONCE = 1 << 15  # likewise, for pairs of a row and a tree


@dataclass(frozen=True, eq=False)
class Forest(Layer):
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

    def doubt(self, x: Array, doubt: Array) -> Array:
        """Comparisons are exact, so only a feature that a runtime may flush to zero can turn one."""
        unsure = ((doubt > TINY) | ((doubt > 0) & (np.abs(x) <= TINY))).any(1, keepdims=True)
        return np.where(unsure, np.inf, np.full(self.outputs, self._rounding))


class LogVotes(Layer):
    def __call__(self, x: Array) -> Array:
        return np.log(np.maximum(x, 0) + VOTE_FLOOR)

    def doubt(self, x: Array, doubt: Array) -> Array:
        return doubt / VOTE_FLOOR + FUNCTION_ERROR * (1 + np.abs(self(x)))


@dataclass(frozen=True, eq=False)
class SideBySide(Layer):
    """Chains of layers that read the same input. Their outputs are joined, or with `mean` averaged."""

    chains: tuple[tuple[Layer, ...], ...]
    mean: bool = False
    breadth: int = 1  # about how many working numbers a row takes

    def __call__(self, x: Any) -> Array:
        return self.forward(x, None)[0]

    def doubt(self, x: Any, doubt: Any) -> Array:
        return self.forward(x, doubt)[1]

    def forward(self, x: Any, doubt: Any) -> tuple[Any, Any]:
        values, doubts = zip(*(layers.run(chain, x, doubt) for chain in self.chains), strict=True)
        if not self.mean:
            return np.hstack(values), None if doubt is None else np.hstack(doubts)
        mean = np.mean(values, 0)
        return mean, None if doubt is None else np.mean(doubts, 0) + sum_error(len(values)) * np.abs(values).mean(0)


@dataclass(frozen=True, eq=False)
class Member:
    """One learner. Its `arrays` are named as in a model file."""

    record: AnyMember
    encoder: Encoder
    arrays: dict[str, np.ndarray]

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """From the encoder's features to its scores."""
        if isinstance(self.record, ForestRecord):
            forest = Forest(**self.arrays, outputs=self.record.outputs)
            return (forest, LogVotes()) if self.record.votes else (forest,)
        return (SideBySide(tuple(self._network(self.record, k) for k in range(self.record.copies)), mean=True),)

    def _network(self, record: NetworksRecord, copy: int) -> tuple[Layer, ...]:
        chain: list[Layer] = []
        for k in range(len(record.sizes) - 1):
            weight, bias = (self.arrays[f"layers.{k}.{part}"][copy].astype(np.float64) for part in ("weight", "bias"))
            chain += [Dense(weight, bias), Activate("relu")]
        return tuple(chain if record.cut else chain[:-1])

    @property
    def breadth(self) -> int:
        own = self.record.trees if isinstance(self.record, ForestRecord) else max(self.record.sizes[1:])
        return max(own, self.record.outputs, 0 if self.encoder.source is None else len(self.encoder.source))


class Ensemble(Step):
    built_in = True

    def __init__(self, members: tuple[Member, ...], held_out: np.ndarray | None = None) -> None:
        self.members, self.held_out = members, held_out
        chains = tuple((Encode(member.encoder), *member.layers) for member in members)
        self.layer = SideBySide(chains, breadth=max(member.breadth for member in members))

    @classmethod
    def restore(cls, record: EnsembleRecord, arrays: dict[str, np.ndarray]) -> "Ensemble":
        def under(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        members = []
        for k, member in enumerate(record.members):
            own = {name: array for name, array in under(f"{k}.").items() if not name.startswith("encoder.")}
            members.append(Member(member, Encoder(**under(f"{k}.encoder.")), own))
        return cls(tuple(members))

    def transform(self, rows: Any, device: str = "cpu") -> np.ndarray:
        cells = flat(rows)
        width = cells.shape[1] if cells.shape[1] <= MOST_DENSE_COLUMNS else cells_per_row(cells)
        scores = np.empty((cells.shape[0], self.record().width))
        with progress.task("Computing the ensemble's scores", len(scores)) as advance:
            for part in slices(len(scores), max(1, _NUMBERS_AT_ONCE // max(width, self.layer.breadth))):
                scores[part] = self.layer(cells[part])
                advance(part.stop - part.start)
        return scores

    def record(self) -> EnsembleRecord:
        return EnsembleRecord(tuple(member.record for member in self.members))

    def arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for k, member in enumerate(self.members):
            arrays |= {f"{k}.encoder.{name}": array for name, array in member.encoder.arrays().items()}
            arrays |= {f"{k}.{name}": array for name, array in member.arrays.items()}
        return arrays

    def with_hidden_units(self) -> "Ensemble":
        """Scores are about one task's classes. For another task, it also gives one network's first hidden layer."""
        for member in reversed(self.members):
            if isinstance(record := member.record, NetworksRecord) and (record.cut or len(record.sizes) > 2):
                if record.cut:
                    break
                arrays = {name: member.arrays[name][:1] for name in ("layers.0.weight", "layers.0.bias")}
                cut = replace(record, name="hidden units", sizes=record.sizes[:2], copies=1, cut=True)
                return Ensemble((*self.members, Member(cut, member.encoder, arrays)))
        return self
