"""All the rows of a fit, read once for the guards. Nothing that is read here reaches a model."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from pbgnet.tables.cells import BLANK, as_text, read_cells
from pbgnet.tables.columns import read_values
from pbgnet.tables.inference import declared_kinds, infer_column
from pbgnet.tables.names import is_id_name
from pbgnet.tables.rows import dense, flat, row_slices
from pbgnet.tables.times import as_dates

# Of wider rows, the guards look at so many columns, though all the columns tell copies apart.
_MOST_COLUMNS = 256
# Many images or sparse rows get fewer, to save memory.
_MOST_CELLS = 8_000_000
_FEWEST_COLUMNS = 24
_ROWS_TO_TELL_KINDS = 300
# A category, and each word of a text, stands for a random point in so many dimensions.
_CATEGORY_DIMENSIONS = 3
_TEXT_DIMENSIONS = 32
_WORDS_READ = 40
# An id such as 100_2 has a stem, 100, and then a short count.
_COUNTED_ID = r"^(.+?)[-_./# ]+[a-z]{0,6}\d{1,3}$|^(.*\d)[-_./# ]?[a-z]$"


@dataclass(frozen=True, eq=False)
class Values:
    """One column. `values` are its numbers, its days since 1970, or a number for each text; NaN where missing.

    Attributes:
        is_read: Whether a model would have it as a feature.
        is_numbered: Whether its texts are such as P1 and P2.
        stems: For ids such as 100_1 and 100_2, a number for each stem.
    """

    name: str
    kind: Literal["number", "date", "category", "text"]
    values: np.ndarray
    is_read: bool = True
    stems: np.ndarray | None = None
    texts: Any = None
    is_numbered: bool = False

    @cached_property
    def codes(self) -> np.ndarray:
        """A number from 0 for each distinct value, and −1 where it is missing."""
        return pd.factorize(self.values)[0].astype(np.int32)

    @cached_property
    def repeats(self) -> int:
        """How many cells have the value of an earlier one."""
        return count_repeats(self.values)

    @cached_property
    def is_whole(self) -> bool:
        fractions = (part != np.floor(part) for part in (self.values[:100], self.values))  # the first is quick
        return self.kind == "number" and not any(
            np.any(each, where=~np.isnan(self.values[: len(each)])) for each in fractions
        )

    @cached_property
    def is_serial(self) -> bool:
        """Whether it holds whole numbers that never repeat, as row numbers, ids and time stamps do."""
        return self.is_whole and not self.repeats and not np.isnan(self.values).any()

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the file is sorted by it, also within each class or site."""
        steps = np.diff(self.values[:: max(1, len(self.values) // 20_000)])
        return self.kind != "text" and bool(min(np.mean(steps < 0), np.mean(steps > 0)) < 0.01)

    @cached_property
    def _scale(self) -> tuple[float, float]:
        """A centre and a spread that a few wild cells do not move."""
        some = self.values[:: max(1, len(self.values) // 2000)]
        some = np.sort(some[np.isfinite(some)].astype(np.float64).clip(-1e100, 1e100))
        if len(some) == 0:
            return 0.0, 1.0
        low, middle, high = some[[len(some) // 20, len(some) // 2, -1 - len(some) // 20]]
        return middle, (high - low) / 3 or some.std() or 1.0

    def points(self, rows: Any) -> np.ndarray:
        """These rows as points whose distances are of order one, with a missing cell at the centre."""
        if self.kind == "text":
            return _word_points(self.texts.take(np.arange(len(self.values))[rows]))
        if self.kind == "category":
            return _random_points(np.nan_to_num(self.values[rows] + 1), _CATEGORY_DIMENSIONS)
        centre, spread = self._scale
        with np.errstate(over="ignore"):
            scaled = (self.values[rows].astype(np.float64) - centre) / spread
        return np.where(np.isfinite(scaled), scaled, 0.0)[:, None]


@dataclass(frozen=True, eq=False)
class Table:
    """`digests` are equal for rows that are equal in every column that a model reads, but for row numbers.

    Attributes:
        has_columns: Whether its columns each mean something, as pixels and the counts of words do not.
    """

    columns: list[Values]
    digests: np.ndarray
    has_columns: bool

    @property
    def features(self) -> list[Values]:
        """The columns by which rows resemble each other."""
        return [each for each in self.columns if each.is_read and each.kind != "date" and not each.is_serial]

    @classmethod
    def of(cls, X: Any, declared: Mapping[str, str] | None = None) -> "Table":
        """`declared` are the user's column types."""
        X = X if isinstance(X, pd.DataFrame) or sparse.issparse(X) else np.asarray(X)
        if not isinstance(X, pd.DataFrame) and (sparse.issparse(X) or X.ndim > 2 or X.shape[1] > _MOST_COLUMNS):
            return cls(list(_busiest_columns(flat(X))), row_digests(flat(X)), has_columns=False)
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X, columns=[f"column {j + 1}" for j in range(X.shape[1])], copy=False)
        kinds = declared_kinds(declared or {}, [str(name) for name in X.columns])
        kept = set(np.linspace(0, X.shape[1] - 1, _MOST_COLUMNS).round().tolist())
        columns: list[Values] = []
        digests = np.zeros(len(X), np.uint64)
        for j, (name, cells) in enumerate(X.items()):
            column = _read(str(name), cells, kinds.get(j))
            if column.is_read and not column.is_serial:
                digests = _mixed(digests + _bits(column.values))
            may_be_ids = column.kind != "number" or (column.is_whole and np.ptp(column.values) > 1)
            if j in kept or is_id_name(column.name) or (may_be_ids and len(columns) < 2 * _MOST_COLUMNS):
                columns.append(column)
        return cls(columns, digests, has_columns=True)


def count_repeats(values: np.ndarray) -> int:
    """Sorting is many times as fast as hashing where most values differ."""
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _read(name: str, series: pd.Series, declared: str | None) -> Values:
    wanted = declared != "ignored"
    if declared is None and _may_hold_periods(name, series) and (days := as_dates(series)) is not None:
        return Values(name, "date", days)
    if declared != "category" and series.dtype in (np.float32, np.float64):
        return Values(name, "number", series.to_numpy(), wanted)  # with no copy, as the rows may be memory-mapped
    cells = read_cells(series)
    exact = not np.any(np.abs(cells.numbers) > 2**53)  # long ids are not
    if declared != "category" and exact and BLANK.issuperset(cells.texts):
        return Values(name, "number", cells.numbers, wanted)
    # Evenly spaced rows would miss the repeats that tell a category from an id, and the first rows the variety.
    some = np.random.default_rng(0).choice(len(series), min(len(series), _ROWS_TO_TELL_KINDS), replace=False)
    column = infer_column(name, series.iloc[some], declared if wanted else None)
    if column.kind in ("number", "date"):
        return Values(name, column.kind, read_values(cells, column)[0], wanted)
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(series)))
    if column.kind == "text":
        return Values(name, "text", _numbered(texts), wanted, texts=texts)
    counted = not column.used and pc.mean(pc.match_substring_regex(texts[:100], _COUNTED_ID)).as_py() > 0.9
    numbered = pc.all(pc.match_substring_regex(texts[:100], r"^(?:[ps]|subj\w*|pat\w*|id)[ _#-]?\d+$")).as_py()
    stems = _numbered(pc.replace_substring_regex(texts, _COUNTED_ID, r"\1\2")) if counted else None
    return Values(name, "category", _numbered(texts), wanted and column.used, stems, is_numbered=numbered)


def _may_hold_periods(name: str, series: pd.Series) -> bool:
    """Such as 2019Q1 or 01.2019. Numbers are tried only under a name that suggests it, as most tables have many."""
    return series.dtype.kind not in "biuf" or bool(re.search("(?i)date|time|day|week|month|quarter|period", name))


def _numbered(texts: Any) -> np.ndarray:
    codes = texts.dictionary_encode().indices.to_numpy().astype(np.float64)
    return np.where(pc.equal(texts, "").to_numpy(zero_copy_only=False), np.nan, codes)


def _busiest_columns(X: Any) -> Iterator[Values]:
    """Those with the most cells that are not zero."""
    most = min(_MOST_COLUMNS, max(_FEWEST_COLUMNS, _MOST_CELLS // X.shape[0]))
    some = sparse.csr_array(X[:: max(1, X.shape[0] // 200)])
    used, counts = np.unique(some.indices, return_counts=True)
    chosen = np.sort(used[np.argsort(-counts, kind="stable")[:most]])
    cells = np.concatenate([dense(X[part][:, chosen]).T for part in row_slices(X)], axis=1)
    for j, values in zip(chosen, cells, strict=True):
        yield Values(f"column {j + 1}", "number", values if values.dtype.kind == "f" else values.astype(np.float32))


def row_digests(X: Any) -> np.ndarray:
    def weights(columns: np.ndarray) -> np.ndarray:
        return _mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)

    if not sparse.issparse(X):
        factors = weights(np.arange(X.shape[1]))
        return np.concatenate([_bits(X[part]) @ factors for part in row_slices(X)])
    X = sparse.csr_array(X)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(_bits(X.data) * weights(X.indices))])
    return np.diff(sums[X.indptr])


def _bits(values: np.ndarray) -> np.ndarray:
    """Zero for zero. A round number's low bits are all zero, so its high ones are folded into them."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    return bits ^ (bits >> np.uint64(32))


def _mixed(words: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(words.ravel()).reshape(words.shape)


def _random_points(keys: np.ndarray, dimensions: int) -> np.ndarray:
    """A point for each key. Two of them lie as far apart as two draws of a standard normal number do."""
    words = _mixed(keys.astype(np.uint64)[:, None] * np.uint64(dimensions) + np.arange(dimensions, dtype=np.uint64))
    return (words / 2.0**64 - 0.5) * np.sqrt(12 / dimensions)


def _word_points(texts: Any) -> np.ndarray:
    words = pc.list_slice(pc.utf8_split_whitespace(texts), 0, _WORDS_READ)
    rows, vocabulary = pc.list_parent_indices(words).to_numpy(), pc.list_flatten(words).dictionary_encode()
    shape = (len(texts), len(vocabulary.dictionary))
    counts = sparse.csr_array((np.ones(len(rows)), (rows, vocabulary.indices.to_numpy())), shape=shape)
    sums = counts @ _random_points(np.arange(shape[1]), _TEXT_DIMENSIONS)
    return sums / np.sqrt(np.maximum(counts.sum(1), 1))[:, None]
