"""Tests that the labelled rows are a plain random sample, or that their weights say how they are not."""

import shlex
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy.special import betainc

from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.tables.cells import first_rows, keys, read_cells, show
from pbgnet.tables.names import names_a_sampling_weight, names_any_weight

_FALSE_STOP = 1e-3  # how often a random sample is taken for a chosen one
_FEW_VALUES, _PARTS = 12, 5
# Classes are "almost exactly balanced" if their counts differ by at most this share of one class's.
_BALANCED = 0.02
_FEWEST_HEAVY_ROWS = 5
_CLEAR_Z = 5.0  # standard errors


def require_random_pick(
    picked: np.ndarray, columns: Mapping[str, pd.Series], groups: np.ndarray | None, what: str, remedy: str
) -> None:
    """Stop if having `what`, as the `picked` rows do, plainly depends on one of these columns."""
    rows = slice(None) if groups is None else first_rows(groups)
    for name, cells in columns.items():
        kinds, chosen = _kinds(cells)[rows], picked[rows]
        sizes, counts, share = np.bincount(kinds), np.bincount(kinds, chosen), chosen.mean()
        # These binomial tails are a little wider than the exact ones, so they stop no more often.
        more, fewer = (
            np.where(k > 0, betainc(k, sizes - k + 1, p), 1) for k, p in ((counts, share), (sizes - counts, 1 - share))
        )
        if np.minimum(more, fewer).min() < _FALSE_STOP / (2 * len(sizes) * len(columns)):
            k = int(np.minimum(more, fewer).argmin())
            example = cells.iloc[np.arange(len(cells))[rows][np.argmax(kinds == k)]]
            others = (counts.sum() - counts[k]) / (sizes.sum() - sizes[k])
            raise VoidCertificateError(
                f"The rows that have {what} are not a random sample, so a certificate from them would be false. Of the "
                f"rows whose {show(name)} is like {show(example)}, {counts[k] / sizes[k]:.1%} have one, against "
                f"{others:.1%} of the others. {remedy}"
            )


def require_fitting_weights(
    weights: np.ndarray, largest: float, columns: Mapping[str, pd.Series], groups: np.ndarray | None
) -> None:
    """The `weights`, which are zero for unlabelled rows, must add up in proportion to all the rows of each kind."""
    rows = slice(None) if groups is None else first_rows(groups)
    for name, cells in columns.items():
        kinds, own = _kinds(cells)[rows], weights[rows] / largest
        sizes, sums = np.bincount(kinds), np.bincount(kinds, own)
        # Each weight lies between 0 and 1, so its variance is at most its mean.
        gaps = np.abs(sums - sizes * own.mean()) - 1
        excess = gaps - _CLEAR_Z * np.sqrt(own.mean() * sizes * (1 - sizes / len(own)))
        if excess[k := int(excess.argmax())] > 0:
            example = cells.iloc[np.arange(len(cells))[rows][np.argmax(kinds == k)]]
            raise VoidCertificateError(
                f"The weights do not fit the rows that were labelled, so a certificate would be false. The rows whose "
                f"{show(name)} is like {show(example)} are {sizes[k] / len(own):.1%} of all, and have "
                f"{sums[k] / own.sum():.1%} of the labelled rows' weight. A weight is one over the row's chance to be "
                "labelled, such as 50 for 2%, and every row needs a chance."
            )


def _kinds(cells: pd.Series) -> np.ndarray:
    """A code for each row's value. Many distinct numbers are binned by quintile, with bins for the outer 3%."""
    numbers = read_cells(cells).numbers
    if len(np.unique(numbers[np.isfinite(numbers)])) <= _FEW_VALUES:
        codes, spelled = keys(cells)
        return pd.factorize(np.array(spelled, object)[codes])[0]
    edges = np.nanquantile(numbers, [0.03, *np.arange(1, _PARTS) / _PARTS, 0.97])
    return pd.factorize(np.searchsorted(edges, numbers))[0]


def refuse_unused_weights(table: pd.DataFrame, used: Collection[str | None]) -> None:
    for name, cells in table.items():
        if str(name) in used or not (names_a_sampling_weight(str(name)) or names_any_weight(str(name))):
            continue
        numbers = read_cells(cells).numbers
        values = np.unique(numbers[np.isfinite(numbers)])
        # A body's weight has many values, most of one order of magnitude.
        low, high = np.quantile(values, [0.1, 0.9]) if len(values) > _FEW_VALUES else (0, 0)
        measured = low > 1.5 and high < 6 * low
        if len(values) > 1 and not (measured and names_any_weight(str(name))):
            raise VoidCertificateError(
                f"The column {show(name)} is named like a sampling weight, and is not used. If some rows were likelier "
                f"to be labelled than others, a certificate without weights is false: give --weight "
                f"{shlex.quote(str(name))}, with one over each row's chance in that column. If it means something "
                "else, rename it."
            )


def largest_weight(weights: np.ndarray, declared: float | None) -> float:
    """The bound needs the largest weight that any row could have had. If few rows come near it, it may be larger."""
    largest = float(weights.max())
    if declared is not None and declared < largest:
        raise InputError(f"max_weight (--max-weight) is {declared:g}, but a row has the weight {largest:g}. Raise it.")
    heavy = int(np.sum(weights >= largest / 2))
    if declared is None and heavy < min(_FEWEST_HEAVY_ROWS, len(weights)):
        raise VoidCertificateError(
            f"Only {heavy} row(s) have a weight near the largest, {largest:g}, so rows with still larger weights may "
            f"have been missed. Give the largest weight that any row could have had: --max-weight (max_weight=)."
        )
    return largest if declared is None else float(declared)


def refuse_balanced_classes(sizes: np.ndarray) -> None:
    """For a requirement on precision, which such a sample flatters."""
    if len(sizes) > 1 and np.ptp(sizes) <= _BALANCED * sizes.mean():
        raise VoidCertificateError(
            "The classes are almost exactly balanced, as in a case-control or a resampled set. Precision depends on "
            "how common a class really is, so a requirement on it could be badly false. Give each class's share of "
            "new rows, as in --prevalence LABEL=0.08 (prevalence={LABEL: 0.08}), even if they are balanced too."
        )
