"""The operations that layers are made of, in NumPy and float64. Images are (rows, height, width, channels).

Runtimes add up a sum in different orders. So each operation can carry a `rounding_error`: how far from its values
any other float64 runtime can be. Without a rounding_error it computes the values alone.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from pbgnet.certify.decisions import sum_error
from pbgnet.predictors.encoding import LARGEST, Encoder
from pbgnet.tables.rows import dense

Array = np.ndarray

# Far above the error of any library's tanh, exponential or root, as a fraction of the value.
FUNCTION_ERROR = 1e-13
TINY = float(np.finfo(np.float32).tiny)
"""Below this, a runtime may flush a float32 to zero."""
EXACT = 0.0
"""The rounding error of cells that no arithmetic has touched."""
HOG_FLOOR = 1e-12
"""Keeps the edge histograms' divisions away from zero."""


class Operation(ABC):
    @abstractmethod
    def __call__(self, x: Any) -> Array: ...

    @abstractmethod
    def rounding_error(self, x: Any, rounding_error: Any) -> Array:
        """The rounding error in the output for the input `x`, which has this `rounding_error`."""

    def forward(self, x: Any, rounding_error: Any) -> tuple[Any, Any]:
        """The output, and its rounding error if the input has one."""
        return self(x), None if rounding_error is None else self.rounding_error(x, rounding_error)


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """Each output is a bias, plus a weighted sum of so many `terms` of the input."""

    weight: Array
    bias: Array

    @abstractmethod
    def _sums(self, x: Any, weight: Array) -> Array: ...

    @property
    def terms(self) -> int:
        return self.weight[0].size

    @cached_property
    def _sizes(self) -> Array:
        return np.abs(self.weight)

    def __call__(self, x: Any) -> Array:
        sums = self._sums(x, self.weight)
        sums += self.bias
        return sums

    def rounding_error(self, x: Any, rounding_error: Any) -> Array:
        rounding = sum_error(self.terms)
        return self._sums(rounding * abs(x) + (1 + rounding) * rounding_error, self._sizes) + rounding * np.abs(
            self.bias
        )


class Dense(Affine):
    """`weight` is (units, inputs). The input may be sparse."""

    def _sums(self, x: Any, weight: Array) -> Array:
        return x @ weight.T


class Branches(Affine):
    """An operation of a tree: each unit reads its own run of the units below."""

    def _sums(self, x: Array, weight: Array) -> Array:
        return np.einsum("nui,ui->nu", x.reshape(len(x), *weight.shape), weight)


class PerChannel(Affine):
    """One weight for each channel."""

    def _sums(self, x: Array, weight: Array) -> Array:
        return x * weight


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    """`weight` is (out, channels, side, side), and the images are padded with zeros."""

    stride: int

    def _sums(self, x: Array, weight: Array) -> Array:
        side = weight.shape[-1]
        padded = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
        windows = sliding_window_view(padded, (side, side), axis=(1, 2))[:, :: self.stride, :: self.stride]
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, self.terms)
        return (patches @ weight.transpose(2, 3, 1, 0).reshape(self.terms, -1)).reshape(*windows.shape[:3], -1)


@dataclass(frozen=True, eq=False)
class ToImages(Operation):
    """From flat rows of `shape` (C, H, W)."""

    shape: tuple[int, ...]

    def __call__(self, x: Array) -> Array:
        return x.reshape(-1, *self.shape).transpose(0, 2, 3, 1)

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        return self(rounding_error)


class Pixels(Operation):
    """Cells as an image backbone was trained on them: in float32, and zero where they are missing."""

    def __call__(self, x: Array) -> Array:
        return np.nan_to_num(x).astype(np.float32).astype(np.float64)

    def rounding_error(self, x: Array, rounding_error: Any) -> Array:
        return (self(x) != 0) * TINY + (rounding_error > 0) * (
            2 * rounding_error + np.abs(self(x)) * np.finfo(np.float32).eps + TINY
        )


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    """Weighted sums down and across each channel, by weights of zero or more, as flat rows of (C, H, W)."""

    down: Array
    across: Array

    def __call__(self, x: Array) -> Array:
        return (self.down @ x.transpose(0, 3, 1, 2) @ self.across.T).reshape(len(x), -1)

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        rounding = sum_error(x.shape[1] + x.shape[2])
        return self(rounding * np.abs(x) + (1 + rounding) * rounding_error)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "sign": lambda x: (x > 0) * 2.0 - 1,
}


@dataclass(frozen=True)
class Activate(Operation):
    kind: str

    def __call__(self, x: Array) -> Array:
        return _ACTIVATIONS[self.kind](x)

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        if self.kind == "sign":
            return ~(np.abs(x) > rounding_error) * 2.0  # written so that NaN counts as uncertain
        if self.kind == "relu":
            return np.where(x < -rounding_error, 0.0, rounding_error)
        return rounding_error + FUNCTION_ERROR  # neither has a slope above 1, nor a value


@dataclass(frozen=True, eq=False)
class Bumps(Operation):
    """Gaussian units: exp(−sharpness·‖x − centre‖²) for each of the `centres`."""

    centres: Array
    sharpness: float

    @cached_property
    def shifted(self) -> tuple[Array, Array]:
        """The centres less the first, and their squared lengths. Far from the origin, the sums would lose digits."""
        centres = self.centres - self.centres[:1]
        return centres, np.square(centres).sum(1)

    @cached_property
    def _factors(self) -> Array:
        """Of x, ‖x‖² and 1, so that one product gives the exponents."""
        centres, lengths = self.shifted
        return self.sharpness * np.vstack([2 * centres.T, -np.ones(len(centres)), -lengths])

    def __call__(self, x: Array) -> Array:
        x = x - self.centres[:1].sum(0)
        exponents = np.column_stack([x, np.square(x).sum(1), np.ones(len(x))]) @ self._factors
        return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)

    def rounding_error(self, x: Array, rounding_error: Any) -> Array:
        """No slope is above 1, so the rounding error in the exponent will do."""
        length, moved = (
            np.linalg.norm(each, axis=1, keepdims=True) for each in (x - self.centres[0], rounding_error + 0 * x)
        )
        reach = length + np.sqrt(self.shifted[1]) + moved
        return self.sharpness * reach * (2 * moved + sum_error(x.shape[1]) * reach) + FUNCTION_ERROR


@dataclass(frozen=True)
class Fold(Operation):
    """Input j is added to output j modulo `outputs`. The input may be sparse."""

    inputs: int
    outputs: int

    def __call__(self, x: Any) -> Array:
        each = np.arange(self.inputs)
        return dense(x @ sparse.csr_array((np.ones(self.inputs), (each, each % self.outputs))))

    def rounding_error(self, x: Any, rounding_error: Any) -> Array:
        rounding = sum_error(self.inputs // self.outputs)
        return self(rounding * abs(x) + (1 + rounding) * rounding_error)


class EdgeEnergy(Operation):
    """max(a, 0)⁴/‖g‖³, for the gradient g's part a along each of 8 directions, of which 0 and 2 are its axes."""

    def __call__(self, x: Array) -> Array:
        return self._energy(x, self._length(x))

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        length, slack = self._length(x), self._length(rounding_error)
        most = self._energy(x + rounding_error, np.maximum(length - slack, 0))
        return most * (1 + FUNCTION_ERROR) - self._energy(x - rounding_error, length + slack)

    @staticmethod
    def _length(x: Array) -> Array:
        return np.hypot(x[..., :1], x[..., 2:3])

    @staticmethod
    def _energy(along: Array, length: Array) -> Array:
        return np.square(np.square(np.maximum(along, 0))) / (length**3 + HOG_FLOOR)


class RootsOnSphere(Operation):
    """Square roots, less their mean, scaled to the length `RADIUS`."""

    RADIUS = 4.0

    def __call__(self, x: Array) -> Array:
        centered = self._centered(x)
        return self.RADIUS * centered / (np.linalg.norm(centered, axis=1, keepdims=True) + HOG_FLOOR)

    def rounding_error(self, x: Array, rounding_error: Array) -> Array:
        rounding = sum_error(x.shape[1])
        in_roots = np.sqrt(x + rounding_error) * (1 + rounding) - np.sqrt(np.maximum(x - rounding_error, 0))
        centered, in_centered = self._centered(x), in_roots + in_roots.mean(1, keepdims=True)
        length, in_length = (np.linalg.norm(each, axis=1, keepdims=True) for each in (centered, in_centered))
        moved = in_centered + np.abs(centered) * (in_length / (length + HOG_FLOOR) + rounding)
        return self.RADIUS * moved / (np.maximum(length - in_length, 0) + HOG_FLOOR)

    @staticmethod
    def _centered(x: Array) -> Array:
        roots = np.sqrt(x)
        return roots - roots.mean(1, keepdims=True)


@dataclass(frozen=True, eq=False)
class ApplyEncoder(Operation):
    """An encoder, whose features are rounded to float32."""

    encoder: Encoder

    def __call__(self, x: Any) -> Any:
        return self.encoder.transform(x).astype(np.float64)

    def rounding_error(self, x: Any, rounding_error: Any) -> Any:
        return self.forward(x, rounding_error)[1]

    def forward(self, x: Any, rounding_error: Any) -> tuple[Any, Any]:
        features = self(x)
        if rounding_error is None:
            return features, None
        flushed, rounding_error = (features != 0) * TINY, None if rounding_error is EXACT else rounding_error
        return features, flushed if rounding_error is None and self.encoder.basis is None else flushed + self._slack(
            x, rounding_error
        )

    def _slack(self, cells: Any, rounding_error: np.ndarray | None) -> np.ndarray:
        """Last digits, from the operations before or from the product with the basis, can tip a rounding to float32."""
        encoder = self.encoder
        middle = encoder.features(cells)
        radius = sum_error(middle.shape[1]) * np.abs(middle)
        if (
            rounding_error is not None
            and encoder.source is not None
            and encoder.gain is not None
            and encoder.shift is not None
        ):
            # The encoder's own subtractions round otherwise when their input differs.
            sizes = (np.abs(cells[:, encoder.source]) + np.abs(encoder.shift)) * np.abs(encoder.gain)
            radius += rounding_error[:, encoder.source] * np.abs(encoder.gain) + sum_error(0) * sizes
        elif rounding_error is not None:
            radius += rounding_error
        if encoder.basis is not None:
            middle, radius = middle @ encoder.basis, radius @ np.abs(encoder.basis)
        middle, radius = middle * encoder.scale, radius * np.abs(encoder.scale)
        low, high = ((middle + side * radius).clip(-LARGEST, LARGEST).astype(np.float32) for side in (-1, 1))
        return high.astype(np.float64) - low


@dataclass(frozen=True, eq=False)
class SideBySide(Operation):
    """Chains of operations that read the same input. Their outputs are joined, or with `mean` averaged."""

    chains: tuple[tuple[Operation, ...], ...]
    mean: bool = False

    def __call__(self, x: Any) -> Array:
        return self.forward(x, None)[0]

    def rounding_error(self, x: Any, rounding_error: Any) -> Array:
        return self.forward(x, rounding_error)[1]

    def forward(self, x: Any, rounding_error: Any) -> tuple[Any, Any]:
        values, rounding_errors = zip(*(run(chain, x, rounding_error) for chain in self.chains), strict=True)
        if not self.mean:
            return np.hstack(values), None if rounding_error is None else np.hstack(rounding_errors)
        mean = np.mean(values, 0)
        return mean, None if rounding_error is None else np.mean(rounding_errors, 0) + sum_error(len(values)) * np.abs(
            values
        ).mean(0)


def run(operations: Sequence[Operation], x: Any, rounding_error: Any = None) -> tuple[Any, Any]:
    """The output, and its rounding error if the input has one."""
    for operation in operations:
        x, rounding_error = operation.forward(x, rounding_error)
    return x, rounding_error


def widest(operations: tuple[Operation, ...], inputs: int) -> int:
    """About how many working numbers a row of images takes."""
    x, most = np.zeros((1, inputs)), 1
    for operation in operations:
        x = operation(x)
        patches = math.prod(x.shape[1:3]) * operation.terms if isinstance(operation, Convolution) else 0
        most = max(most, x.size, patches)
    return most
