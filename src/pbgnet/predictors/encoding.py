"""From cells to the numbers that a network reads."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from pbgnet.limits import MAX_WEIGHTS
from pbgnet.records import Arrays, Layout, require
from pbgnet.tables.rows import dense, flat

Matmul = Callable[[np.ndarray, np.ndarray], np.ndarray]

LARGEST = 1e12
"""Inputs are clipped here, so that their squares fit in float32."""
MOST_DENSE_COLUMNS = 4096
"""Sparse rows that are wider stay sparse, and so are only scaled."""


@dataclass(frozen=True)
class Encoder:
    """Feature j is clip((x − shift)·gain, low, high) − center, with x the cell in column source[j].

    A category's indicator first replaces x by [x = match]. A missing x gives `fill` in place of the clipped
    value. The features are then multiplied by `basis`, if there is one, and by `scale`. Without a `source`,
    the cells themselves are the features, missing ones are zero, and sparse rows stay sparse. With a `tail`, the cells
    from its first number up to its second follow the features as they are: they hold the features of text.
    """

    scale: np.ndarray
    source: np.ndarray | None = None
    match: np.ndarray | None = None
    shift: np.ndarray | None = None
    gain: np.ndarray | None = None
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    fill: np.ndarray | None = None
    center: np.ndarray | None = None
    basis: np.ndarray | None = None
    tail: np.ndarray | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def same_as(self, other: "Encoder") -> bool:
        mine, theirs = self.arrays(), other.arrays()
        return mine.keys() == theirs.keys() and all(np.array_equal(mine[k], theirs[k], equal_nan=True) for k in mine)

    @property
    def pieces(self) -> np.ndarray:
        """Which features are pieces of a column that is cut at its quantiles, and not its two tails."""
        if self.source is None:
            return np.zeros(0, bool)
        of = self.arrays()
        bounded = np.isnan(of["match"]) & (of["low"] == 0) & (of["high"] > 0)
        is_whole = np.isin(self.source, self.source[of["low"] < 0])
        return bounded & (~is_whole | (np.bincount(self.source, bounded)[self.source] > 2))

    def width(self, columns: int) -> int:
        if self.source is None:
            return columns
        passed = 0 if self.tail is None else int(self.tail[1] - self.tail[0])
        return len(self.source) + passed if self.basis is None else self.basis.shape[1]

    def checked_width(self, cells: int | None) -> int | None:
        """`width`, or InputError if it cannot read rows of so many `cells`. None stands for an unknown number."""
        if self.source is None:
            return cells
        of = self.arrays()
        within = self.source.min() >= 0 and self.source.max() < (cells or MAX_WEIGHTS)
        require(within, "an encoder's source names a cell that the rows lack")
        require(not (of["low"] > of["high"]).any(), "an encoder's low is above its high")
        if self.tail is not None:
            require(self.source.max() < self.tail[0] < self.tail[1] == cells, "an encoder's tail does not fit its rows")
        return self.width(0)

    def keeps_sparse(self, cells: Any) -> bool:
        if not sparse.issparse(cells):
            return False
        return self.tail is not None or (self.source is None and cells.shape[1] > MOST_DENSE_COLUMNS)

    def transform(self, rows: Any, *, matmul: Matmul = np.matmul) -> Any:
        """float32 features, computed in float64."""
        cells = flat(rows) if rows.ndim > 2 else rows
        if self.tail is not None:
            head = replace(self, tail=None).transform(cells)
            tail = Encoder(self.scale)._scaled(cells[:, self.tail[0] :])
            if sparse.issparse(tail):
                return sparse.csr_array(sparse.hstack([sparse.csr_array(head), tail], format="csr"))
            return np.hstack([head, tail])
        if self.keeps_sparse(cells):
            return self._scaled(cells)
        values = self.features(cells)
        if self.basis is not None:
            values = matmul(values, self.basis)
        values *= self.scale
        return values.clip(-LARGEST, LARGEST, out=values).astype(np.float32)

    def _scaled(self, cells: Any) -> Any:
        if not sparse.issparse(cells):
            return self.transform(cells)
        return sparse.csr_array((self.transform(cells.data), cells.indices, cells.indptr), cells.shape)

    def features(self, cells: Any) -> np.ndarray:
        """Before the basis and the scale, and without the tail."""
        if self.source is None:
            values = np.array(dense(cells), np.float64, order="C")
            values[np.isnan(values)] = 0
            return values
        of = self.arrays()
        values = cells[:, self.source].toarray() if sparse.issparse(cells) else np.take(cells, self.source, axis=1)
        values = values.astype(np.float64, order="C", copy=False)
        indicators = ~np.isnan(of["match"])
        if indicators.any():
            np.copyto(values, values == of["match"], where=indicators)
        missing = np.isnan(values)
        with np.errstate(over="ignore", invalid="ignore"):
            values -= of["shift"]
            values *= of["gain"]
        values.clip(of["low"], of["high"], out=values)
        if missing.any():
            np.copyto(values, of["fill"], where=missing)
        values -= of["center"]
        return values


PLAIN = Encoder(np.ones(1))
"""The cells as they are."""


def encoder_layout(found: Arrays) -> Layout:
    """The arrays that were `found` settle which kind of encoder it is, and how many features it has."""
    layout: Layout = {"scale": ("float64", (1,))}
    if "source" not in found:
        return layout
    features = max(1, found["source"].size)
    layout["source"] = ("int64", (features,))
    for part in ("match", "shift", "gain", "low", "high", "fill", "center"):
        layout[part] = ("float64", (features,))
    if "tail" in found:
        layout["tail"] = ("int64", (2,))
    elif "basis" in found:
        layout["basis"] = ("float64", (features, max(1, found["basis"].size // features)))
    return layout
