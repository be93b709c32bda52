"""Two-class tasks that no linear classifier can learn, so that they show what hidden units are worth."""

from collections.abc import Callable
from functools import partial

import numpy as np

Rows = tuple[np.ndarray, np.ndarray]
Draw = Callable[[np.random.Generator, int], Rows]

_INPUTS = 20


def _checkerboard(rng: np.random.Generator, rows: int) -> Rows:
    X = rng.uniform(-2, 2, (rows, 2))
    return X, np.floor(X).sum(1) % 2 > 0


def _parity(rng: np.random.Generator, rows: int, *, of: int, among: int) -> Rows:
    X = rng.normal(size=(rows, among))
    return X, (X[:, :of] > 0).sum(1) % 2 > 0


def _rule(rng: np.random.Generator, rows: int) -> Rows:
    """(A and B) or (C and D), for four random half-spaces."""
    directions, X = rng.normal(size=(_INPUTS, 4)), rng.normal(size=(rows, _INPUTS))
    a, b, c, d = (X @ directions > 0).T
    return X, (a & b) | (c & d)


def _spirals(rng: np.random.Generator, rows: int) -> Rows:
    """Each makes one and a half turns."""
    y, angle = rng.random(rows) < 0.5, 3 * np.pi * np.sqrt(rng.random(rows))
    arm = np.column_stack([np.cos(angle), np.sin(angle)]) * np.where(y, angle, -angle)[:, None]
    return arm + rng.normal(0, 0.3, (rows, 2)), y


def _ball(rng: np.random.Generator, rows: int) -> Rows:
    """Of three inputs among eight."""
    X = rng.normal(size=(rows, 8))
    return X, np.square(X[:, :3]).sum(1) > 2.37


def _oblique_xor(rng: np.random.Generator, rows: int) -> Rows:
    directions, X = rng.normal(size=(10, 2)), rng.normal(size=(rows, 10))
    return X, (X @ directions).prod(1) > 0


def _stripes(rng: np.random.Generator, rows: int) -> Rows:
    """Six slanted bands, in which one label in twenty is flipped."""
    X = rng.uniform(-1, 1, (rows, 3))
    return X, (np.floor(1.5 * (X[:, 0] + X[:, 1])) % 2 > 0) ^ (rng.random(rows) < 0.05)


TASKS: dict[str, Draw] = {
    "checkerboard": _checkerboard,
    "parity4": partial(_parity, of=4, among=4),
    "parity3of20": partial(_parity, of=3, among=_INPUTS),
    "rule": _rule,
    "spirals": _spirals,
    "ball": _ball,
    "oblique-xor": _oblique_xor,
    "stripes": _stripes,
}
