"""Signs that rows are not independent draws, which every certificate assumes."""

import math
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet import notices
from pbgnet.sample.cells import as_text, keys, show
from pbgnet.sample.groups import is_place, repeating_ids
from pbgnet.sample.names import is_id_name
from pbgnet.sample.rows import take_rows

_SHARE = 0.05  # of the rows; fewer repeats than this hardly move a bound
_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 8_000_000
_JUDGED_COLUMNS = 300
_ADVICE = "The certificate assumes independent rows, and may promise too much if they are not."


def warn_if_dependent(
    X: Any, label_index: np.ndarray, dropped: tuple[int, ...] = (), groups: np.ndarray | None = None
) -> None:
    """Warn of an id that repeats, and of more duplicate rows than the columns' variety explains.

    The columns at the `dropped` positions do not tell rows apart, since the model never reads them. With `groups`,
    it looks at each group's first row.
    """
    if not isinstance(X, pd.DataFrame) and not sparse.issparse(X):
        X = np.asarray(X)
    if groups is not None:
        firsts = np.unique(groups, return_index=True)[1]
        X, label_index = take_rows(X, firsts), np.asarray(label_index)[firsts]
    if X.shape[0] < 10 or 0 in X.shape:
        return
    if isinstance(X, pd.DataFrame):
        resembling = repeating_ids(X, np.asarray(label_index))
        for j, name in enumerate(map(str, X.columns.tolist())):
            if j in resembling or (is_id_name(name) and not is_place(name)):
                _check_id(name, X.iloc[:, j])
        X = X.iloc[:, np.delete(np.arange(X.shape[1]), dropped)] if 0 < len(dropped) < X.shape[1] else X
    share = _duplicate_share(X, np.asarray(label_index))
    if share > _SHARE:
        notices.warn(
            f"About {share:.0%} of the rows are copies of other rows. {_ADVICE} If they come from a join, "
            "oversampling or augmentation, fit on the original rows."
        )


def _check_id(name: str, cells: pd.Series) -> None:
    codes, spelled = keys(cells)
    filled = int(np.array([bool(key) for key in spelled])[codes].sum())
    ids = len(set(spelled) - {""})
    # A handful of values is a code for a category, whatever the column is called.
    if ids >= 10 and filled - ids > max(2, _SHARE * len(cells)):
        notices.warn(
            f"Column {show(name)} looks like an id, yet its {filled:,} cells hold only {ids:,} values. "
            f"{_ADVICE} If rows that share an id belong together, give --groups {shlex.quote(name)} "
            "(groups= in Python)."
        )


def _duplicate_share(X: Any, labels: np.ndarray) -> float:
    """An estimate of the share of rows that copy another, or 0 if chance explains the copies."""
    n, width = X.shape[0], math.prod(X.shape[1:])
    per_row = X.nnz // n + 1 if sparse.issparse(X) else width
    size = min(n, _SAMPLE_ROWS, max(100, _SAMPLE_CELLS // per_row))
    rows = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    row_bytes, column_counts = _sample_sparse(X, rows) if sparse.issparse(X) else _sample_dense(X, rows)
    hashes = [hash(row) for row in zip(row_bytes, labels[rows].tolist(), strict=True)]
    groups = np.unique(hashes, return_counts=True)[1]
    if size - len(groups) < 5:
        return 0.0
    # Two rows agree by chance with the product of the columns' chances, if the columns are independent.
    # They never are, so only the three most varied count, or else half of all the variety.
    chances = np.sort([_pairs(counts) / math.comb(size, 2) for counts in column_counts])
    chance = min(np.prod(chances[:3]), np.sqrt(np.prod(chances)))
    if _pairs(groups) <= 3 * chance * math.comb(size, 2):
        return 0.0
    # A pair survives sampling with the square of the sampled share, and a large group in proportion.
    copies = np.sum(groups == 2) * n / size + np.sum(groups[groups > 2] - 1)
    return min(copies / size, 0.99)


def _pairs(counts: np.ndarray) -> int:
    return int(np.sum(counts * (counts - 1) // 2))


def _sample_dense(X: Any, rows: np.ndarray) -> tuple[Iterable[bytes], Iterable[np.ndarray]]:
    """The sampled rows as bytes, and for some columns how often each value occurs."""
    if isinstance(X, np.ndarray):
        X = X[rows].reshape(len(rows), -1)
        sample = X if X.dtype.kind in "biuf" else _codes(pd.DataFrame(X))
    else:
        sample = _codes(X.iloc[rows])
    judged = sample.T[:: math.ceil(sample.shape[1] / _JUDGED_COLUMNS)]
    return (row.tobytes() for row in sample), (np.unique(c, return_counts=True)[1] for c in judged)


def _codes(frame: pd.DataFrame) -> np.ndarray:
    return np.column_stack(
        [
            pd.factorize(cells)[0] if cells.dtype.kind in "biuf" else as_text(cells).dictionary_encode().indices
            for _, cells in frame.items()
        ]
    )


def _sample_sparse(X: Any, rows: np.ndarray) -> tuple[Iterable[bytes], Iterable[np.ndarray]]:
    sample = X.tocsr()[rows]
    sample.sum_duplicates()
    sample.eliminate_zeros()
    spans = map(slice, sample.indptr[:-1], sample.indptr[1:])
    used, filled = np.unique(sample.indices, return_counts=True)
    judged = sample[:, used[np.argsort(-filled)[:_JUDGED_COLUMNS]]].tocsc()
    values = np.split(judged.data, judged.indptr[1:-1])
    return (
        (sample.indices[span].tobytes() + sample.data[span].tobytes() for span in spans),
        (np.append(np.unique(v, return_counts=True)[1], len(rows) - len(v)) for v in values),
    )
