"""A digest of labelled rows that does not depend on the container they come in."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.tables.cells import read_cells, split_unit, to_duration, to_key, to_number

_BLOCK = 1 << 18  # cells hashed at a time; the digest does not depend on it
_FRAME_BLOCK = 1 << 23  # larger, because each column of a block costs a call into pandas


class _Streams:
    """Hashes the non-zero cells in row order. Streams only concatenate, so blocks leave no trace."""

    def __init__(self, plain: bool) -> None:
        self.plain = plain
        self.gaps, self.long_gaps, self.values, self.large_values = (hashlib.sha256() for _ in range(4))
        self.texts: dict[int, Any] = {}
        self.last = -1

    def add_dense(self, block: np.ndarray, start: int) -> None:
        flat = block.ravel()
        kept = flat != 0
        self.add(np.flatnonzero(kept) + start, flat if kept.all() else flat[kept])

    def add(self, positions: np.ndarray, values: np.ndarray) -> None:
        if values.dtype.kind in "iu" and values.dtype.itemsize > 4:
            values = values.astype(np.float64)  # the same two roundings that their text goes through
        with np.errstate(over="ignore"):
            rounded = values.astype("<f4")
        kept = rounded != 0
        if not kept.all():
            positions, values, rounded = positions[kept], values[kept], rounded[kept]
        if len(positions) == 0:
            return
        rounded[np.isnan(rounded)] = np.nan  # one bit pattern for every NaN
        self.values.update(rounded.data)
        # float32 holds every integer below 2²⁴. Larger numbers, such as times, are also hashed to the unit.
        large = np.abs(rounded) >= 2**24
        exact = values[large].astype(np.float64)
        self.large_values.update(np.round(exact).astype("<f8").data)
        gaps = np.diff(positions, prepend=self.last)
        self.gaps.update(np.minimum(gaps, 255).astype(np.uint8).data)
        self.long_gaps.update(gaps[gaps >= 255].astype("<i8").data)
        self.last = int(positions[-1])

    def read_column(self, series: pd.Series, column: int, first_row: int) -> np.ndarray:
        """Hash a column's text cells, and return its numbers with NaN in their place."""
        cells = read_cells(series)
        if not cells.texts:
            return cells.numbers
        numbers = [self._number(text) for text in cells.texts]
        spelled = [self._key(t) if n is None else "" for t, n in zip(cells.texts, numbers, strict=True)]
        cells.numbers[cells.rows] = np.array(numbers, np.float64)[cells.codes]
        is_text = np.array([bool(key) for key in spelled])[cells.codes]
        if is_text.any():
            digests = np.array([hashlib.sha256(key.encode()).digest() for key in spelled], "S32")
            records = np.empty(is_text.sum(), [("row", "<i8"), ("text", "S32")])
            records["row"], records["text"] = cells.rows[is_text] + first_row, digests[cells.codes[is_text]]
            self.texts.setdefault(column, hashlib.sha256()).update(records.tobytes())
        return cells.numbers

    def _number(self, text: str) -> float | None:
        days = to_duration(text) if self.plain else None
        return to_number(text, lakhs=False) if days is None else days

    def _key(self, text: str) -> str:
        bare, unit = split_unit(text) if self.plain else (text, "")
        return f"{to_key(bare)} {unit}" if unit and to_number(bare, lakhs=False) is not None else to_key(text)

    def digest(self) -> bytes:
        numeric = b"".join(s.digest() for s in (self.gaps, self.long_gaps, self.values, self.large_values))
        return numeric + b"".join(j.to_bytes(8, "little") + self.texts[j].digest() for j in sorted(self.texts))


def _starts(rows: int, width: int, cells: int) -> Iterator[tuple[int, int]]:
    step = max(1, cells // max(1, width))
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


def fingerprint(X: Any, label_index: np.ndarray, *, plain: bool = False) -> str:
    """SHA-256 of the shape, every cell in order and every label, but not of the columns' names.

    A whole number up to 2⁵³ counts exactly, another number to float32 precision or to the unit, and text without
    its case and padding. So an array, a sparse matrix, a DataFrame and its CSV's text give the same digest.
    With `plain`, durations and times of day count as numbers of days, and 41.0% is 41%.
    """
    if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
        X = np.asarray(X)
    shape, streams = tuple(int(size) for size in X.shape), _Streams(plain)
    rows, width = shape[0], math.prod(shape[1:])
    if isinstance(X, np.ndarray) and X.dtype.kind not in "biuf":
        X = pd.DataFrame(X.reshape(rows, width))
    if isinstance(X, pd.DataFrame):
        for start, stop in _starts(rows, width, _FRAME_BLOCK):
            part, block = X.iloc[start:stop], np.empty((width, stop - start))
            for j, (_, series) in enumerate(part.items()):
                block[j] = streams.read_column(series, j, start)
            for low, high in _starts(stop - start, width, _BLOCK):
                streams.add_dense(block[:, low:high].T, (start + low) * width)
    elif isinstance(X, np.ndarray):
        for start, stop in _starts(rows, width, _BLOCK):
            streams.add_dense(X[start:stop], start * width)
    else:
        X = X.tocsr()
        for start, stop in _starts(rows, X.nnz // max(1, rows), _BLOCK):
            part = X[start:stop].copy()
            part.sum_duplicates()
            first = np.repeat(np.arange(start, stop, dtype=np.int64) * width, np.diff(part.indptr))
            streams.add(first + part.indices, part.data)
    labels = hashlib.sha256(np.ascontiguousarray(label_index, "<i8").tobytes()).digest()
    return hashlib.sha256(f"pbgnet rows 1 {shape}\n".encode() + labels + streams.digest()).hexdigest()
