"""Tests of rows that arrive in batches, and are looked at again and again."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from pbgnet.errors import DependentRowsError

_SHORTEST_BATCH = 10
# A repeated stretch is so unlikely, in nats, beyond what it takes to single out two of n rows.
_SURPRISE = 14.0
_BASE = 0x9E3779B97F4A7C15
_FEWEST_CHANGES = 40
_FEWEST_KINDS = 50
_FIRST_ROWS = 600


def row_digests(*columns: np.ndarray | None) -> np.ndarray:
    """Of each row's truth and outputs. The last digits of a score may vary with its batch, so they are left out."""
    with np.errstate(over="ignore"):
        cells = np.column_stack([each.astype(np.float32) for each in columns if each is not None])
    return pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy()


def unordered_digest(true: np.ndarray, values: np.ndarray) -> str | None:
    """The same for these rows in any order. None if they are so alike that chance could give them again."""
    digests = row_digests(true, values[:, :1], values[:, -1:])
    return f"{digests.sum():016x}" if len(pd.unique(digests)) >= _FEWEST_KINDS else None


def refuse_repeated_batch(digests: np.ndarray, batches: Sequence[tuple[str, int]] = ()) -> None:
    """Stop if a stretch of rows occurs twice, or one of the `batches`, by name and size, has another's rows."""
    seen: dict[bytes, str] = {}
    for (name, _), (start, stop) in zip(batches, pairwise(np.cumsum([0, *(size for _, size in batches)])), strict=True):
        rows = np.sort(digests[start:stop])
        # Where few rows are distinct, chance may give two batches the same ones.
        varied, key = len(np.unique(rows)) >= max(_SHORTEST_BATCH, len(rows) / 2), rows.tobytes()
        if varied and key in seen:
            raise _given_twice(f"{name} has the same rows as {seen[key]}")
        seen[key] = name
    if (found := _repeated_stretch(digests)) is not None:
        raise _given_twice(f"The rows from row {found[1] + 1:,} on repeat those from row {found[0] + 1:,} on")


def _given_twice(evidence: str) -> DependentRowsError:
    return DependentRowsError(f"{evidence}, so a batch seems to be given twice. Give each row once.")


def _repeated_stretch(digests: np.ndarray) -> tuple[int, int] | None:
    """From each row, take the shortest stretch that is too unlikely to recur, and compare their rolling hashes."""
    n, codes = len(digests), pd.factorize(digests)[0]
    # A row that is the same as the one before it is no surprise, since the rows may be sorted.
    surprise = np.log(n / np.bincount(codes))[codes] * (np.diff(codes, prepend=-1) != 0)
    total = np.cumsum(surprise)
    ends = np.maximum(np.searchsorted(total, total + 2 * math.log(n) + _SURPRISE) + 1, np.arange(n) + _SHORTEST_BATCH)
    starts = np.flatnonzero(ends <= n)
    powers, inverses = (np.cumprod(np.full(n, base, np.uint64)) for base in (_BASE, pow(_BASE, -1, 2**64)))
    sums = np.append(np.uint64(0), np.cumsum(digests * powers))
    kinds = pd.factorize((sums[ends[starts]] - sums[starts]) * inverses[starts])[0]
    # A stretch that occurs many times is a pattern, such as classes that take turns.
    repeated = np.flatnonzero(np.isin(np.bincount(kinds), (2, 3))[kinds])
    if len(repeated) == 0:
        return None
    first, second = starts[kinds == kinds[repeated[0]]][:2]
    return (int(first), int(second)) if second - first >= _SHORTEST_BATCH else None


def refuse_sorted(columns: dict[str, np.ndarray]) -> None:
    """In sorted rows the errors come together, which would look like a rise. A real outage begins with mixed rows."""
    for name, values in columns.items():
        values = values[~np.isnan(values)]
        beginnings = values[:_FIRST_ROWS], values[: len(values) // 4]
        if _is_sorted(values, _FEWEST_CHANGES) and all(_is_sorted(each, 0) for each in beginnings):
            raise DependentRowsError(
                f"The rows seem to be sorted by their {name}, which could raise a false alarm. Put them in the order "
                "in which they arrived, or shuffle each batch. If that is their order, give --independent "
                "(independent=True)."
            )


def _is_sorted(values: np.ndarray, fewest_changes: int) -> bool:
    """Whether they change far less often than shuffled ones would, or nearly always in one direction."""
    steps, shares = np.diff(values), np.unique(values, return_counts=True)[1] / max(1, len(values))
    ups, downs, expected = np.sum(steps > 0), np.sum(steps < 0), len(steps) * (1 - shares @ shares)
    return bool(
        expected >= fewest_changes and (ups + downs <= expected / 4 + 2 or min(ups, downs) < 0.03 * (ups + downs))
    )
