"""The ways to make an `Encoder`. `fit_encoder` is handed the prior rows alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.predictors.encoding import LARGEST, MOST_DENSE_COLUMNS, PLAIN, Encoder
from pbgnet.tables.rows import dense, flat
from pbgnet.tables.sample import PriorSample

# A typical row's length. Beside it, the constant 1 that the bias reads adds little noise.
_ROW_NORM = 4.0
# Enough pieces for a column to bend a few times. Each one costs KL.
_BINS = 8
# With more numeric columns than this, their piecewise-linear encoding would make the model too wide.
_MOST_BINNED_COLUMNS = 128
# Up to this many features, every principal axis is kept.
_MOST_ROTATED_WHOLE = 192
# Of more features, this many axes are kept,
_COMPONENTS = 64
# but only if they hold this share of unseen rows' variance. Otherwise the signal may lie outside them.
_LEAST_VARIANCE_KEPT = 0.7
_ABOVE_CHANCE = 1.15
# As a share of the largest spread. A fainter component is flattened as if it had that.
_FAINTEST_COMPONENT = 0.02
# A range that is this many times the middle half of the values is set by outliers or a heavy tail,
_WILD_RANGE = 12.0
# and is cut to this many such halves beyond each quartile. What lies further out gets a piece of its own.
_FENCE = 3.0
# In a wide table, a range within this factor of the usual one is not wild.
_SHARED_RANGE = 2.0
# A value with this share of the rows, such as a zero or a sentinel, says nothing of the others' spread.
_COMMON_SHARE = 0.2
# Whole numbers may be codes if they are at most so many, with so many rows each.
_MOST_CODES = 100
_ROWS_A_CODE = 8
# Added to a feature's spread before dividing by it, so that one that is nearly constant is not blown up.
_LEAST_SPREAD = 0.025
# The length of all the columns' features, beside each text's of one.
_COLUMNS_BESIDE_TEXT = 0.5
# Values are rounded to a power of ten that gives the middle half of them at least so many steps.
_STEPS_IN_A_SPREAD = 20
# Beyond so many such halves from the middle, the steps grow with the distance: an outlier is easy to recognise.
_OUTLYING_SPREADS = 4
# Sparse rows that use a smaller share of their columns are read in those alone.
_USED_SHARE = 0.01
# Ranges, quantiles and axes hardly change with more rows than this.
_MOST_FITTED_ROWS = 5000
# Wide rows are fewer still, so that their cells take at most 160 MB,
_MOST_FITTED_CELLS = 20_000_000
# but never so few that no quantile can be told.
_FEWEST_FITTED_ROWS = 20


class Style(NamedTuple):
    """How to encode: the recipe for an `Encoder`.

    Attributes:
        scaling: "none"; "overall" (one factor for all columns); "centered", which keeps the columns' own sizes;
            "standard"; "range"; "robust", which is
            "range" brought to unit variance; or "order", which only fills missing cells, for trees.
        bins: Encode each numeric column piecewise-linearly between its quantiles, so that a linear model can bend.
        pieces: Keep each column, and add its piecewise-linear encoding at this size.
        rotate: Use principal components. Few of them carry most of the variance, so a posterior
            needs to narrow few weights, and pays less KL.
        only_if_correlated: Leave a narrow table's columns as they are, unless they plainly move together.
        codes: Give a numeric column with few distinct values an indicator for each, as it may hold codes.
        flatten: Divide each component by this power of its spread, so that faint ones cost less KL to use.
        row_norm: A typical row's length, beside the constant 1 that the bias reads.
        least_variance_kept: Many features are not rotated unless the leading components hold this share.
    """

    scaling: str = "range"
    bins: bool = False
    pieces: float = 0.0
    rotate: bool = False
    codes: bool = False
    only_if_correlated: bool = False
    flatten: float = 0.0
    row_norm: float = _ROW_NORM
    least_variance_kept: float = _LEAST_VARIANCE_KEPT

    def fit(self, prior: PriorSample) -> Encoder:
        row, most = prior.take(slice(1)), _MOST_FITTED_ROWS
        if not sparse.issparse(row):
            most = max(_FEWEST_FITTED_ROWS, min(most, _MOST_FITTED_CELLS // flat(row).shape[1]))
        people = None if prior.people is None else prior.people[:most]
        return fit_encoder(flat(prior.take(slice(most))), prior.categories, self, people)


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


def fit_encoder(
    prior_cells: Any, categories: Sequence[int | None] | None, style: Style, people: np.ndarray | None = None
) -> Encoder:
    """`categories` has each column's number of categories, or None for a numeric column."""
    if style.scaling == "none" or prior_cells.shape[0] == 0:
        return PLAIN
    if categories is not None and len(categories) < prior_cells.shape[1] and style.scaling != "overall":
        return _with_text(prior_cells, categories, style, people)
    if style.scaling == "overall" or (sparse.issparse(prior_cells) and prior_cells.shape[1] > MOST_DENSE_COLUMNS):
        values = prior_cells.data if sparse.issparse(prior_cells) else prior_cells
        encoder = _used_columns(prior_cells) if sparse.issparse(prior_cells) and categories is None else PLAIN
        return replace(encoder, scale=_scale_to_norm(PLAIN.features(values), prior_cells.shape[0]))

    if style.pieces:
        whole, cut = (
            fit_encoder(prior_cells, categories, style._replace(pieces=0, bins=k), people) for k in (False, True)
        )
        return _joined(whole, stretched(cut, style.pieces))

    cells = np.asarray(dense(prior_cells), np.float64)
    cells = coarse(cells.clip(-1e150, 1e150), people)
    if style.scaling == "centered":
        encoder = affine_encoder(np.zeros(cells.shape[1]), np.ones(cells.shape[1]))
    else:
        encoder = _encoder(_column_features(cells, categories or [None] * cells.shape[1], style))
    if style.scaling == "order":
        return encoder
    values = encoder.features(cells)
    if style.scaling in ("standard", "robust"):
        spread = values.std(0)
        if style.scaling == "robust":
            spread = np.where(_is_indicator(encoder), 1.0, spread + _LEAST_SPREAD)
        spread[spread < 1e-9] = 1
        return replace(stretched(encoder, 1 / spread), center=values.mean(0) / spread)
    encoder = replace(encoder, center=values.mean(0))
    values -= values.mean(0)
    rotate = style.rotate and not (style.only_if_correlated and _look_independent(values))
    basis = _principal_axes(values, style.least_variance_kept) if rotate else None
    if basis is not None and style.flatten:
        spread = (values @ basis).std(0)
        basis = basis * (spread / (spread.max() or 1) + _FAINTEST_COMPONENT) ** -style.flatten
        values = values @ basis
    return replace(encoder, basis=basis, scale=_scale_to_norm(values, len(values)) * (style.row_norm / _ROW_NORM))


def _joined(whole: Encoder, cut: Encoder) -> Encoder:
    """The features of the one, and the pieces of the other."""
    pieces, more = cut.pieces, cut.arrays()
    return replace(
        whole, **{name: np.append(each, more[name][pieces]) for name, each in whole.arrays().items() if name != "scale"}
    )


def _used_columns(cells: Any) -> Encoder:
    """One stray index must not give every other a weight."""
    used = np.unique(cells.indices)
    if (
        not 0 < len(used) <= min(MOST_DENSE_COLUMNS, cells.shape[1] * _USED_SHARE)
        or cells.shape[0] >= _MOST_FITTED_ROWS
    ):
        return PLAIN
    return _encoder([_Feature(j, low=-LARGEST, high=LARGEST) for j in used])


def coarse(cells: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """Round the values that few people share. A model keeps medians and means, which must be nobody's exact salary.

    `cells` are one column or several, and `people` say whose each row is, if rows come in groups.
    """
    owners = None if people is None else pd.factorize(people)[0]
    return np.apply_along_axis(_coarse, 0, cells, owners)


def _coarse(values: np.ndarray, owners: np.ndarray | None) -> np.ndarray:
    distinct, index = np.unique(values, return_inverse=True)
    held = index if owners is None else np.unique(index * len(owners) + owners) // len(owners)
    rare = (np.bincount(held) < FEWEST_TO_KEEP)[index] & np.isfinite(values)
    distinct = distinct[~np.isnan(distinct)]
    if len(distinct) == 0 or not rare.any():
        return values
    spread = distinct[len(distinct) * 3 // 4] - distinct[len(distinct) // 4] or abs(distinct[0])
    spreads = np.fmax(spread, np.abs(values - distinct[(len(distinct) - 1) // 2]) / _OUTLYING_SPREADS)
    digits = np.floor(np.log10(spreads.clip(1e-100, 1e300) / _STEPS_IN_A_SPREAD)).astype(int)
    rounded = values.copy()
    for each in np.unique(digits[rare]).tolist():
        chosen = rare & (digits == each)
        rounded[chosen] = np.round(values[chosen], -each)
    return rounded


def _is_indicator(encoder: Encoder) -> np.ndarray:
    """Categories, missing marks and the pieces of tails run from 0 to 1 or less, and keep that size."""
    assert encoder.low is not None
    return encoder.low == 0


def stretched(encoder: Encoder, factors: Any) -> Encoder:
    """Each feature is multiplied by its factor."""
    parts = ("gain", "low", "high", "fill", "center")
    return replace(encoder, **{part: getattr(encoder, part) * factors for part in parts})


def _with_text(cells: Any, categories: Sequence[int | None], style: Style, people: np.ndarray | None) -> Encoder:
    head = dense(cells[:, : len(categories)])
    encoder = fit_encoder(head, categories, style._replace(rotate=False), people)
    if style.scaling == "order":
        return encoder
    encoder = stretched(encoder, _scale_to_norm(encoder.features(head), len(head)) / _ROW_NORM * _COLUMNS_BESIDE_TEXT)
    return replace(encoder, tail=np.array([len(categories), cells.shape[1]]), scale=np.array([_ROW_NORM]))


def _scale_to_norm(values: np.ndarray, rows: int) -> np.ndarray:
    norm = np.sqrt(np.square(values.clip(-1e150, 1e150)).sum() / rows)
    return np.array([_ROW_NORM / norm if norm > 1e-100 else 1.0])


def _column_features(cells: np.ndarray, categories: Sequence[int | None], style: Style) -> list[_Feature]:
    numeric = {j: np.sort(cells[~np.isnan(cells[:, j]), j]) for j, count in enumerate(categories) if count is None}
    ranges = {j: _trimmed(values) for j, values in numeric.items()}
    # A column that is constant on these few rows may still vary on the others.
    usual = float(np.median([high - low for low, high in ranges.values() if high > low] or [1.0]))
    if style.scaling != "standard":
        # Many columns that share a range, as pixels do, are on one scale however skewed each is.
        shared = _SHARED_RANGE * usual if len(numeric) > _MOST_ROTATED_WHOLE else 0.0
        ranges |= {j: _range(numeric[j]) for j, (low, high) in ranges.items() if high - low > shared}
    bins = style.bins and sum(len(np.unique(values)) > 2 for values in numeric.values()) <= _MOST_BINNED_COLUMNS

    features = []
    for j, count in enumerate(categories):
        if count is not None:
            features += [_Feature(j, match=index) for index in range(max(1, count))]
            continue
        values, (low, high) = numeric[j], ranges[j]
        if style.scaling in ("standard", "order"):
            pieces = [_Feature(j, shift=low, gain=1 / (high - low or usual), low=-LARGEST, high=LARGEST)]
        elif high == low:
            pieces = [_Feature(j, shift=low, gain=1 / usual, low=-1.0)]
        elif bins and len(edges := _edges(values)) > 2:
            pieces = [_Feature(j, shift=a, gain=1 / (b - a)) for a, b in pairwise(edges)]
        else:
            pieces = [_Feature(j, shift=low, gain=1 / (high - low), low=-0.5, high=1.5), *_tails(j, values, low, high)]
        if style.codes and bins:
            features += [_Feature(j, match=code) for code in _codes(values)]
        median = values[len(values) // 2] if len(values) else 0.0
        features += [f._replace(fill=min(max((median - f.shift) * f.gain, f.low), f.high)) for f in pieces]
        if len(values) < len(cells):
            features.append(_Feature(j, high=0.0, fill=1.0))
    return features


def _codes(ordered: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(ordered, return_counts=True)
    few = 2 < len(distinct) <= min(_MOST_CODES, len(ordered) / _ROWS_A_CODE)
    return distinct[counts >= FEWEST_TO_KEEP] if few and np.all(distinct % 1 == 0) else distinct[:0]


def _tails(j: int, ordered: np.ndarray, low: float, high: float) -> list[_Feature]:
    """A piece on each side where `_range` cut off more than the trimming did, up to the middle of what lies beyond."""
    reach, (least, most), pieces = (high - low) / 2, _trimmed(ordered), []
    for start, beyond in ((high + reach, most > high + reach), (low - reach, least < low - reach)):
        if beyond:
            middle = np.median(ordered[ordered > start] if start > high else ordered[ordered < start])
            pieces.append(
                _Feature(j, shift=start, gain=1 / math.copysign(max(abs(middle - start), reach), middle - start))
            )
    return pieces


def _range(ordered: np.ndarray) -> tuple[float, float]:
    """The trimmed range, but no wider than fences around the quartiles if outliers or a heavy tail stretch it."""
    low, high = _trimmed(ordered)
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) < 4:
        return low, high
    core = ordered[ordered != distinct[counts.argmax()]] if counts.max() > _COMMON_SHARE * len(ordered) else ordered
    first, third = np.quantile(core, [0.25, 0.75], method="nearest")
    if not 1e-100 < _WILD_RANGE * (third - first) < high - low:
        return low, high
    fenced = max(low, first - _FENCE * (third - first)), min(high, third + _FENCE * (third - first))
    return fenced if fenced[1] - fenced[0] > 1e-100 else (low, high)


def _trimmed(ordered: np.ndarray) -> tuple[float, float]:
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


def _look_independent(centered: np.ndarray) -> bool:
    """Whether no eigenvalue of their correlations is much above what chance gives (Marchenko and Pastur 1967)."""
    count, width = centered.shape
    if width > _MOST_ROTATED_WHOLE:
        return False
    largest = np.linalg.norm(centered / (np.linalg.norm(centered, axis=0) + 1e-300), 2) ** 2
    return bool(largest < _ABOVE_CHANCE * (1 + math.sqrt(width / count)) ** 2)


def _principal_axes(centered: np.ndarray, least_kept: float) -> np.ndarray | None:
    """All axes of a narrow table. Of a wide one the leading axes, if they hold most of unseen rows' variance.

    As many axes as rows would span those rows exactly, and so let a reader of the model file work them out.
    """
    (count, width), most = centered.shape, len(centered) // FEWEST_TO_KEEP
    if width <= _MOST_ROTATED_WHOLE:
        axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1]
        return axes.copy() if count > width else np.linalg.qr(axes[:, :most], "complete")[0]
    if len(centered) < 10:
        return None
    from sklearn.utils.extmath import randomized_svd

    def leading(rows: np.ndarray) -> np.ndarray:
        return randomized_svd(rows, min(_COMPONENTS, most), n_iter=3, random_state=0)[2].T.copy()

    fitted, unseen = np.split(centered, [len(centered) * 4 // 5])
    kept = np.square(unseen @ leading(fitted)).sum()
    return leading(centered) if kept > least_kept * np.square(unseen).sum() else None
