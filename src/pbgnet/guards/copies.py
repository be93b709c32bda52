"""Rows that copy others, and classes that were filled up with copies or with SMOTE's rows.

Identical rows may be chance, where each must count, or copying, where each must count once. Each class is judged
on its own rows, since a threshold for one class's misses must not depend on the rows of another.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.guards.table import Table, Values, count_repeats
from pbgnet.tables.cells import first_rows
from pbgnet.tables.sample import Sample
from pbgnet.tables.units import Units

# Fewer copies than this share of a class move no bound by more than a hundredth of itself.
_LEAST_SHARE = 0.01
_SHARE_TO_TELL = 0.2
_ROWS_FOR_CHANCE = 5000
# A class is oversampled if its share of distinct rows is below this part of another class's,
_OVERSAMPLED = 0.6
# or below this part if it has just as many rows as that class, as an oversampler leaves it.
_OVERSAMPLED_TO_BALANCE = 0.9
_COMMON_ROWS = 3
_SHORT_LIST = 15
_FEWEST_NEAR_MISSES = 12
_FEWEST_ROWS = 20  # of a class that is compared with another

_PROBED_ROWS = 600  # over all the classes
_PROBED_IN_A_CLASS = 12, 60
_NEIGHBOURS = 20
_CELLS_AT_ONCE = 1_000_000
# A measured row lies between two given others, to within rounding, with at most this probability.
_CHANCE_OF_A_LINE = 2e-4
# A class is synthetic if this share of its rows lie between two others, and so many times another class's share.
_SYNTHETIC_SHARE, _SYNTHETIC_RATIO = 0.15, 5


class Copies(NamedTuple):
    """Which rows are identical, and in which classes chance does not explain that.

    Attributes:
        twins: A number for each row, which is the same for rows that have the same cells and label.
        copied: For each row, whether its class's identical rows may be copies.
        originals: For each row, the earliest that it copies in another unit, or else itself.
        pasted: Whether the copies' counts rule out that they are natural repeats, or are too few to matter if they are.
        oversampled: The class that has far more copies than another, and its share of distinct rows; or None.
    """

    twins: np.ndarray
    copied: np.ndarray
    originals: np.ndarray
    pasted: bool = False
    oversampled: tuple[int, float] | None = None

    @property
    def mask(self) -> np.ndarray:
        """Which rows are copies."""
        return self.originals != np.arange(len(self.originals))

    def announced(self) -> np.ndarray | None:
        """The `mask`, with a warning if the copies are many. None if there is none."""
        copies = self.mask
        if copies.mean() > _SHARE_TO_TELL:
            notices.warn(
                f"{copies.mean():.0%} of the rows are copies of other rows, more than chance explains. Each bound is "
                "the larger of those with and without the copies. If they were pasted or joined in, remove them for a "
                "tighter one."
            )
        return copies if copies.any() else None

    def added_to(self, sample: Sample) -> Sample:
        if (copies := self.announced()) is None:
            return sample
        return replace(sample, copies=copies, originals=self.originals, pasted=self.pasted and sample.groups is None)


def find_copies(table: Table, labels: np.ndarray, units: Units) -> Copies:
    """Identical rows within one of the `units` are no copies, since a unit counts once however many rows it has."""
    digests, classes, counted = table.digests + labels.astype(np.uint64), labels.max() + 1, np.arange(len(labels))
    if not count_repeats(digests):
        return Copies(counted, np.zeros(len(labels), bool), counted)
    twins = pd.factorize(digests)[0]
    if units.codes is not None:
        counted = counted[~pd.Index(units.codes * len(twins) + twins).duplicated()]
    sizes = np.bincount(labels[counted], minlength=classes)
    distinct = np.bincount(labels[first_rows(twins)], minlength=classes) / np.maximum(sizes, 1)
    surprising, copied, spread_out = np.zeros(classes, bool), np.zeros(classes, bool), np.ones(classes)
    one_score = len(table.features) == 1 and _ties_share_labels(table.features[0], labels, counted)
    for c in np.flatnonzero((distinct <= 1 - _LEAST_SHARE) & (sizes > 0)):
        rows = counted[labels[counted] == c]
        surprising[c] = one_score or _too_regular(twins[rows]) or _beyond_chance(table.features, rows, twins[rows])
        copied[c] = surprising[c] and not _few_kinds_at_random(table.features, rows, twins[rows])
        spread_out[c] = _distinct_share(twins[rows])
    originals, of_copied = _originals(twins, copied[labels], units), twins[copied[labels]]
    pasted = _too_regular(of_copied) or np.bincount(of_copied, minlength=1).max() <= 2
    found = Copies(twins, copied[labels], originals, bool(pasted))
    large = np.flatnonzero(sizes >= _FEWEST_ROWS)
    for c in sorted(large[surprising[large]], key=lambda c: spread_out[c]):
        limits = np.where(sizes[large] == sizes[c], _OVERSAMPLED_TO_BALANCE, _OVERSAMPLED)
        # Natural repeats also thin out as a class grows, so the other class must have few of them.
        if np.any((spread_out[c] < limits * distinct[large]) & (copied[large] | (distinct[large] > 0.8))):
            return found._replace(oversampled=(int(c), float(distinct[c])))
    return found


def _originals(twins: np.ndarray, copied: np.ndarray, units: Units) -> np.ndarray:
    """The first of identical rows is the original. If the split chose it, rows with copies would seldom test."""
    each = np.arange(len(twins))
    order = each if units.clock is None or units.codes is None else np.argsort(units.codes, kind="stable")
    first = order[np.unique(twins[order], return_index=True)[1]][twins]
    if units.codes is not None:
        copied = copied & (units.codes[first] != units.codes)
    return np.where(copied, first, each)


def _too_regular(twins: np.ndarray) -> bool:
    """Whether no independent draws, from any distribution, would repeat like this.

    If nₖ rows occur k times each, such draws have nₖ² ≤ (1 + 1/k)·nₖ₋₁·nₖ₊₁ in expectation, by the Cauchy–Schwarz
    inequality for a mixture of Poisson counts. Pasting makes many pairs, say, and no triples.
    """
    n = np.bincount(np.bincount(twins), minlength=3)
    n, k = np.append(n, 0), np.arange(2, len(n))
    # The square root of a count has a standard error of a half.
    low, high = np.square((np.sqrt(n) - 1).clip(0)), np.square(np.sqrt(n + 0.75) + 1)
    return bool(np.any(low[k] ** 2 > (1 + 1 / k) * high[k - 1] * high[k + 1]))


def _ties_share_labels(column: Values, labels: np.ndarray, rows: np.ndarray) -> bool:
    """For rows of one number, such as a score. Natural ties differ in their labels as often as near misses do."""
    if column.kind != "number":
        return False
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(column.values[rows], kind="stable")]
    values, own = column.values[rows], labels[rows]
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    tied = starts[:-1][np.diff(starts) > 1]
    within, between = np.sum(own[tied] != own[tied + 1]), np.sum(own[tied] != own[starts[1:][np.diff(starts) > 1]])
    return bool(between >= _FEWEST_NEAR_MISSES and within <= between / _FEWEST_NEAR_MISSES)


def _beyond_chance(columns: list[Values], rows: np.ndarray, twins: np.ndarray) -> bool:
    """Whether more of these rows are identical than the variety of their columns explains."""
    some = rows[:: math.ceil(len(rows) / _ROWS_FOR_CHANCE)]
    # Two rows agree by chance with the product of the columns' chances, if the columns are independent.
    # They never are, so only the three most varied count, or else half of all the variety.
    chances = np.sort([_chance_to_agree(column.values[some]) for column in columns])
    chance = min(np.prod(chances[:3]), np.sqrt(np.prod(chances)))
    return bool(_chance_to_agree(twins) > 3 * chance)


def _chance_to_agree(codes: np.ndarray) -> float:
    counts = np.bincount(pd.factorize(codes, use_na_sentinel=False)[0])
    return float(np.sum(counts * (counts - 1.0)) / max(1, len(codes) * (len(codes) - 1)))


def _distinct_share(twins: np.ndarray) -> float:
    """But for a few very common rows, such as one of zeros, which no oversampler makes."""
    counts = np.sort(np.unique(twins, return_counts=True)[1])
    return len(counts) / np.minimum(counts, counts[max(0, len(counts) - 1 - _COMMON_ROWS)]).sum()


def _few_kinds_at_random(columns: list[Values], rows: np.ndarray, twins: np.ndarray) -> bool:
    """Whether the rows look drawn from a short list. Pasting gives equal counts, and a join adjacent rows.

    A longer list counts only if its columns are coarse. Exact measurements that recur have been resampled.
    """
    _, firsts, counts = np.unique(twins, return_index=True, return_counts=True)
    if (
        len(counts) > 2 * math.sqrt(len(twins))
        or np.mean(twins[1:] == twins[:-1]) > 0.5
        or counts.var() < counts.mean() / 4
    ):
        return False
    coarse = all(len(np.unique(column.values[rows[firsts]])) <= len(counts) / 2 for column in columns)
    return len(counts) <= _SHORT_LIST or coarse


def find_interpolated(table: Table, labels: np.ndarray, distinct: np.ndarray) -> tuple[int, float] | None:
    """A class whose rows lie on the lines between their neighbours, as SMOTE's do, and the share that does."""
    columns = [column for column in table.features if column.kind == "number"]
    if len(columns) < 2:
        return None
    by_class = {c: rows for c in np.unique(labels) if len(rows := distinct[labels[distinct] == c]) >= _FEWEST_ROWS}
    if len(by_class) < 2:
        return None
    probes = int(np.clip(_PROBED_ROWS // len(by_class), *_PROBED_IN_A_CLASS))

    def points(rows: np.ndarray) -> np.ndarray:
        return np.hstack([column.points(rows) for column in columns]).clip(-1e6, 1e6)

    steps = _last_digits(points(distinct[:: math.ceil(len(distinct) / _ROWS_FOR_CHANCE)]))
    shares = {c: _share_between(_spokes(points, rows, probes, len(columns)), steps) for c, rows in by_class.items()}
    most = max(shares, key=lambda c: shares[c])
    synthetic = shares[most] >= max(_SYNTHETIC_SHARE, 5 / probes, _SYNTHETIC_RATIO * min(shares.values()))
    return (int(most), shares[most]) if synthetic else None


def _last_digits(points: np.ndarray) -> np.ndarray:
    """How finely each column is written: its least gap, or what float32 can tell apart."""
    gaps = np.diff(np.sort(points, axis=0), axis=0)
    return np.maximum(np.where(gaps > 0, gaps, np.inf).min(0).clip(max=10), 1e-6)


def _spokes(points: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, probes: int, width: int) -> np.ndarray:
    """(probes, neighbours, columns): from some of the rows to those that are nearest to them."""
    probed = rows[np.linspace(0, len(rows) - 1, min(probes, len(rows))).astype(int)]
    centres, count = points(probed), min(_NEIGHBOURS, len(rows) - 1)
    nearest, least = np.empty((len(probed), 0), int), np.empty((len(probed), 0))
    for part in np.array_split(rows, math.ceil(len(rows) * max(width, probes) / _CELLS_AT_ONCE)):
        others = points(part)
        distances = np.where(probed[:, None] == part, np.inf, np.square(others).sum(1) - 2 * centres @ others.T)
        least, nearest = np.hstack([least, distances]), np.hstack([nearest, np.broadcast_to(part, distances.shape)])
        kept = np.argpartition(least, count - 1)[:, :count]
        least, nearest = np.take_along_axis(least, kept, 1), np.take_along_axis(nearest, kept, 1)
    return points(nearest.ravel()).reshape(*nearest.shape, -1) - centres[:, None]


def _share_between(spokes: np.ndarray, steps: np.ndarray) -> float:
    probed, count = spokes.shape[:2]
    # The two neighbours that lie most nearly in opposite directions are the ends of the likeliest line.
    directions = spokes / np.linalg.norm(spokes, axis=2, keepdims=True).clip(1e-30)
    cosines = (directions @ directions.transpose(0, 2, 1)).reshape(probed, -1)
    a, b = (spokes[np.arange(probed), end] for end in np.divmod(cosines.argmin(1), count))
    line = b - a
    along = -(a * line / steps**2).sum(1) / np.square(line / steps).sum(1).clip(1e-30)
    on_line = (np.abs(a + along[:, None] * line) <= 1.5 * steps).all(1) & (along > 0) & (along < 1)
    # One column places the row on the line. Each other could have missed it, by as much as the line spans.
    spans = np.log(np.maximum(np.abs(line) / (3 * steps), 1))
    return float(np.mean(on_line & (spans.sum(1) - spans.max(1) > -math.log(_CHANCE_OF_A_LINE))))
