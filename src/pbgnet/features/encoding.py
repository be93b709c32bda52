"""From cells to the numbers that a network reads. `fit_encoder` is handed the prior rows alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pbgnet.features.step import Step
from pbgnet.sample.rows import dense, flat
from pbgnet.sample.sample import PriorSample

Matmul = Callable[[np.ndarray, np.ndarray], np.ndarray]

LARGEST = 1e12
"""Inputs are clipped here, so that their squares fit in float32."""

# A typical row's length. Beside it, the constant 1 that the bias reads adds little noise.
_ROW_NORM = 4.0
# Enough ramps for a column to bend a few times. Each one costs KL.
_BINS = 8
# With more numeric columns than this, their ramps would make the model too wide.
_MOST_BINNED_COLUMNS = 128
# Up to this many features, every principal axis is kept.
_MOST_ROTATED_WHOLE = 192
# Of more features, this many axes are kept,
_COMPONENTS = 64
# but only if they hold this share of unseen rows' variance. Otherwise the signal may lie outside them.
_LEAST_VARIANCE_KEPT = 0.7
# Sparse rows that are wider stay sparse, and so are only scaled.
_MOST_DENSE_COLUMNS = 4096
# Ranges, quantiles and axes hardly change with more rows than this.
_MOST_FITTED_ROWS = 5000
# Wide rows are fewer still, so that their cells take at most 160 MB,
_MOST_FITTED_CELLS = 20_000_000
# but never so few that no quantile can be told.
_FEWEST_FITTED_ROWS = 20


class Style(NamedTuple):
    """How to encode: the recipe for an `Encoder`.

    Attributes:
        scaling: "none"; "overall" (one factor for all columns); "standard"; or "range".
        bins: Give each numeric column ramps between its quantiles, so that a linear model can bend.
        rotate: Use principal components. Few of them carry most of the variance, so a posterior
            needs to narrow few weights, and pays less KL.
    """

    scaling: str = "range"
    bins: bool = False
    rotate: bool = False

    def fit(self, prior: PriorSample) -> "Encoder":
        row, most = prior.take(slice(1)), _MOST_FITTED_ROWS
        if not sparse.issparse(row):
            most = max(_FEWEST_FITTED_ROWS, min(most, _MOST_FITTED_CELLS // flat(row).shape[1]))
        return fit_encoder(flat(prior.take(slice(most))), prior.categories, self)


@dataclass(frozen=True)
class Encoder(Step):
    """Feature j is clip((x − shift)·gain, low, high) − center, with x the cell in column source[j].

    A category's indicator first replaces x by [x = match]. A missing x gives `fill` in place of the clipped
    value. The features are then multiplied by `basis`, if there is one, and by `scale`. Without a `source`,
    the cells themselves are the features, missing ones are zero, and sparse rows stay sparse.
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

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def same_as(self, other: "Encoder") -> bool:
        mine, theirs = self.arrays(), other.arrays()
        return mine.keys() == theirs.keys() and all(np.array_equal(mine[k], theirs[k], equal_nan=True) for k in mine)

    def width(self, columns: int) -> int:
        return columns if self.source is None else len(self.source) if self.basis is None else self.basis.shape[1]

    def keeps_sparse(self, cells: Any) -> bool:
        return sparse.issparse(cells) and self.source is None and cells.shape[1] > _MOST_DENSE_COLUMNS

    def transform(self, rows: Any, device: str = "cpu", *, matmul: Matmul = np.matmul) -> Any:
        """float32 features, computed in float64."""
        cells = flat(rows) if rows.ndim > 2 else rows
        if self.keeps_sparse(cells):
            return sparse.csr_array((self.transform(cells.data), cells.indices, cells.indptr), cells.shape)
        values = self.features(cells)
        if self.basis is not None:
            values = matmul(values, self.basis)
        values *= self.scale
        return values.clip(-LARGEST, LARGEST, out=values).astype(np.float32)

    def features(self, cells: Any) -> np.ndarray:
        cells = dense(cells)
        if self.source is None:
            values = np.array(cells, np.float64, order="C")
            values[np.isnan(values)] = 0
            return values
        of = self.arrays()
        values = np.take(cells, self.source, axis=1).astype(np.float64, order="C", copy=False)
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


class _Feature(NamedTuple):
    source: int
    match: float = np.nan
    shift: float = 0.0
    gain: float = 1.0
    low: float = 0.0
    high: float = 1.0
    fill: float = 0.0


def _encoder(features: Sequence[_Feature]) -> Encoder:
    table = dict(zip(_Feature._fields, np.array(features, np.float64).T.copy(), strict=True))
    table["source"] = table["source"].astype(np.int64)
    return Encoder(np.ones(1), **table, center=np.zeros(len(features)))


def affine_encoder(shift: np.ndarray, gain: np.ndarray) -> Encoder:
    """(x − shift)·gain for each column, with zero for a missing cell."""
    return _encoder([_Feature(j, np.nan, shift[j], gain[j], -LARGEST, LARGEST) for j in range(len(gain))])


def fit_encoder(prior_cells: Any, categories: Sequence[int | None] | None, style: Style) -> Encoder:
    """`categories` has each column's number of categories, or None for a numeric column."""
    if style.scaling == "none" or prior_cells.shape[0] == 0:
        return PLAIN
    if style.scaling == "overall" or (sparse.issparse(prior_cells) and prior_cells.shape[1] > _MOST_DENSE_COLUMNS):
        values = prior_cells.data if sparse.issparse(prior_cells) else prior_cells
        return replace(PLAIN, scale=_scale_to_norm(PLAIN.features(values), prior_cells.shape[0]))

    cells = np.asarray(dense(prior_cells), np.float64)
    cells = cells.clip(-1e150, 1e150)
    encoder = _encoder(_column_features(cells, categories or [None] * cells.shape[1], style))
    values = encoder.features(cells)
    if style.scaling == "standard":
        assert encoder.gain is not None and encoder.low is not None and encoder.high is not None
        spread = values.std(0)
        spread[spread < 1e-9] = 1
        encoder = replace(encoder, **{k: getattr(encoder, k) / spread for k in ("gain", "low", "high", "fill")})
        return replace(encoder, center=values.mean(0) / spread)
    encoder = replace(encoder, center=values.mean(0))
    values -= values.mean(0)
    basis = _principal_axes(values) if style.rotate else None
    return replace(encoder, basis=basis, scale=_scale_to_norm(values, len(values)))


def _scale_to_norm(values: np.ndarray, rows: int) -> np.ndarray:
    norm = np.sqrt(np.square(values.clip(-1e150, 1e150)).sum() / rows)
    return np.array([_ROW_NORM / norm if norm > 1e-100 else 1.0])


def _column_features(cells: np.ndarray, categories: Sequence[int | None], style: Style) -> list[_Feature]:
    numeric = {j: np.sort(cells[~np.isnan(cells[:, j]), j]) for j, count in enumerate(categories) if count is None}
    ranges = {j: _range(values) for j, values in numeric.items()}
    # A column that is constant on these few rows may still vary on the others.
    usual = float(np.median([high - low for low, high in ranges.values() if high > low] or [1.0]))
    bins = style.bins and sum(len(np.unique(values)) > 2 for values in numeric.values()) <= _MOST_BINNED_COLUMNS

    features = []
    for j, count in enumerate(categories):
        if count is not None:
            features += [_Feature(j, match=index) for index in range(max(1, count))]
            continue
        values, (low, high) = numeric[j], ranges[j]
        if style.scaling == "standard":
            ramps = [_Feature(j, shift=low, gain=1 / (high - low or usual), low=-LARGEST, high=LARGEST)]
        elif high == low:
            ramps = [_Feature(j, shift=low, gain=1 / usual, low=-1.0)]
        elif bins and len(edges := _edges(values)) > 2:
            ramps = [_Feature(j, shift=a, gain=1 / (b - a)) for a, b in pairwise(edges)]
        else:
            ramps = [_Feature(j, shift=low, gain=1 / (high - low), low=-0.5, high=1.5)]
        median = values[len(values) // 2] if len(values) else 0.0
        features += [f._replace(fill=min(max((median - f.shift) * f.gain, f.low), f.high)) for f in ramps]
        if len(values) < len(cells):
            features.append(_Feature(j, high=0.0, fill=1.0))
    return features


def _range(ordered: np.ndarray) -> tuple[float, float]:
    """The range without its outer hundredths, unless that leaves none."""
    if len(ordered) == 0:
        return 0.0, 0.0
    for trim in (len(ordered) // 100, 0):
        if ordered[-1 - trim] - ordered[trim] > 1e-100:
            return ordered[trim], ordered[-1 - trim]
    return ordered[0], ordered[0]


def _edges(ordered: np.ndarray) -> np.ndarray:
    """Quantiles of the values and, for a column that is mostly one value, of its distinct values."""
    distinct = np.unique(ordered)
    bins = _BINS if len(ordered) >= 100 else _BINS // 2
    edges = np.quantile(ordered, np.linspace(0, 1, bins + 1), method="nearest")
    if len(np.unique(edges)) <= bins // 2 + 1:
        edges = np.append(edges, np.quantile(distinct, np.linspace(0, 1, bins + 1), method="nearest"))
    edges = np.unique(edges)
    return edges[np.append(True, np.diff(edges) > 1e-100)]


def _principal_axes(centered: np.ndarray) -> np.ndarray | None:
    """All axes of a narrow table. Of a wide one the leading axes, if they hold most of unseen rows' variance."""
    if centered.shape[1] <= _MOST_ROTATED_WHOLE:
        return np.linalg.eigh(centered.T @ centered)[1][:, ::-1].copy()
    if len(centered) < 10:
        return None
    from sklearn.utils.extmath import randomized_svd

    def leading(rows: np.ndarray) -> np.ndarray:
        return randomized_svd(rows, min(_COMPONENTS, len(rows) - 1), n_iter=3, random_state=0)[2].T.copy()

    fitted, unseen = np.split(centered, [len(centered) * 4 // 5])
    kept = np.square(unseen @ leading(fitted)).sum()
    return leading(centered) if kept > _LEAST_VARIANCE_KEPT * np.square(unseen).sum() else None
