"""Which rows and groups a model has seen, in a form that does not give them away.

A list of digests would let anyone test a guess at a row. So they go into a Bloom filter that says yes to half of all
guesses. One hit then says little, while m rows that were seen give m hits, against Bin(m, ½) for new ones.
"""

import base64
import hashlib
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse
from scipy.special import bdtrc

from pbgnet.records import Positive, PositiveCount, Probability, Record, Text, require
from pbgnet.tables.keys import word
from pbgnet.tables.rows import flat, row_slices

_FALSE_ALARM = 1e-6  # a refusal cannot be overruled, so it must hardly ever be wrong
# A row is known by where it lies along so many fixed directions, on a coarse grid, so rounding seldom moves it.
_DIRECTIONS = 8
_WEIGHTS = 4099  # further cells use them again
# The grid is the coarsest on which at most this share of the rows meet another, beyond those that are equal.
_MOST_MEETING = 0.01
_HALVINGS = 30


@dataclass(frozen=True)
class Filter(Record):
    """`size` bits in base64, each set if some digest leaves that remainder.

    Attributes:
        chance: The probability that an independent row has the digest of one that was seen.
        step: Of the grid, for a filter of rows.
    """

    bits: Annotated[Text, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]
    size: PositiveCount
    chance: Probability
    step: Positive = 1.0

    @classmethod
    def of(cls, digests: np.ndarray, chance: float, step: float = 1.0) -> "Filter":
        digests = pd.unique(digests)
        bits = np.zeros(math.ceil(len(digests) / math.log(2)), bool)
        bits[digests % np.uint64(len(bits))] = True
        return cls(base64.b64encode(np.packbits(bits).tobytes()).decode(), len(bits), chance, step)

    def share_seen(self, digests: np.ndarray) -> float | None:
        """An estimate of the share of these that went into the filter, or None if chance explains the hits."""
        bits, digests = (
            np.unpackbits(np.frombuffer(base64.b64decode(self.bits), np.uint8))[: self.size],
            pd.unique(digests),
        )
        hits, filled = int(bits[digests % np.uint64(self.size)].sum()), float(bits.mean())
        if bdtrc(hits - 1, len(digests), filled + (1 - filled) * self.chance) >= _FALSE_ALARM:
            return None
        return (hits / len(digests) - filled) / (1 - filled)

    def check(self) -> None:
        require(len(base64.b64decode(self.bits)) == -(-self.size // 8), "its filter of seen rows has the wrong length")


@dataclass(frozen=True)
class Seen(Record):
    """One fit's filters: for each way in which its rows can be recognised, and for its groups' ids."""

    rows: tuple[Filter, ...]
    groups: Filter | None = None

    @classmethod
    def of(cls, views: Sequence[Any], units: np.ndarray | None, ids: np.ndarray | None, *, copied: bool) -> "Seen":
        """If rows were `copied`, their repeats overstate how often a new row is like an old one."""
        rows = tuple(_row_filter(view, units, 0.5 if copied else 1.0) for view in views)
        return cls(rows, None if ids is None else Filter.of(_id_digests(ids), 0.0))

    def share_of_rows(self, views: Sequence[Any], groups: np.ndarray | None) -> float | None:
        shares = (
            each.share_seen(_grid_digests(_positions(view), each.step))
            for each, view in zip(self.rows, views, strict=False)
        )
        return max((share for share in shares if share is not None), default=None)

    def share_of_groups(self, ids: np.ndarray | None) -> float | None:
        return None if ids is None or self.groups is None else self.groups.share_seen(_id_digests(ids))


def _row_filter(cells: Any, units: np.ndarray | None, most_chance: float) -> Filter:
    positions = _positions(cells)
    some = positions[:: math.ceil(len(positions) / 5000)]
    spread = float(np.median(np.abs(some - np.median(some, axis=0)))) or float(positions.std()) or 1.0
    steps = [2.0 ** (math.ceil(math.log2(max(spread, 1e-100))) + 1 - k) for k in range(_HALVINGS)]

    @cache
    def meeting(step: float) -> float:
        """Good and Turing's estimate of the chance that a new row lies in an occupied cell of the grid."""
        codes = pd.factorize(_grid_digests(positions, step))[0]
        counts = np.bincount(codes if units is None else pd.unique(units * len(codes) + codes) % len(codes))
        return float(1 - np.sum(counts == 1) / counts.sum())

    step = steps[bisect_left(steps, True, key=lambda step: meeting(step) <= meeting(steps[-1]) + _MOST_MEETING)]
    chance = min(most_chance, meeting(step) + 3 / len(positions))
    # New rows may come more from the crowded parts than the old ones did.
    return Filter.of(_grid_digests(positions, step), chance + min(chance, 1 - chance) / 2, step)


@cache
def _weights() -> np.ndarray:
    """(cells, directions), uniform between −1 and 1, and the same on any machine."""
    words = np.frombuffer(hashlib.shake_128(b"pbgnet rows").digest(4 * _WEIGHTS * _DIRECTIONS), "<i4")
    return words.reshape(_WEIGHTS, _DIRECTIONS) / 2.0**31


def _positions(cells: Any) -> np.ndarray:
    """(rows, directions). A missing cell counts as zero."""

    def finite(values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values.astype(np.float64), copy=False).clip(-1e100, 1e100)

    if sparse.issparse(cells):
        cells = sparse.csr_array(cells)
        folded = (finite(cells.data), cells.indices % _WEIGHTS, cells.indptr)
        return sparse.csr_array(folded, shape=(cells.shape[0], _WEIGHTS)) @ _weights()
    cells = flat(cells)
    weights = _weights()[np.arange(cells.shape[1]) % _WEIGHTS]
    return np.concatenate([finite(cells[part]) @ weights for part in row_slices(cells)])


def _grid_digests(positions: np.ndarray, step: float) -> np.ndarray:
    digests = np.zeros(len(positions), np.uint64)
    for along in positions.T:
        digests = word(digests, (np.floor(along / step + 0.5) + 0.0).view(np.uint64))
    return digests


def _id_digests(ids: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(key.encode()).digest()[:8] for key in ids), "<u8")
