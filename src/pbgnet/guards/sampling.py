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


def _kinds(cells: pd.Series) -> np.ndarray:
    """Each row's value, or of many numbers its fifth of them. The highest and the lowest few are set apart."""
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
        # A body's weight has many values, all of one order of magnitude.
        measured = len(values) > _FEW_VALUES and values[0] > 1.5 and values[-1] < 10 * values[0]
        if len(values) > 1 and not (measured and names_any_weight(str(name))):
            raise VoidCertificateError(
                f"The column {show(name)} is named like a sampling weight, and is not used. If some rows were likelier "
                f"to be labelled than others, a certificate without weights is false: give --weight "
                f"{shlex.quote(str(name))}, with one over each row's chance in that column. If it means something "
                "else, rename it."
            )


def largest_weight(weights: np.ndarray, declared: float | None) -> float:
    """The bound needs the largest weight that any row could have had. A design's largest is on many rows."""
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
            "how "
            "common a class really is, so a requirement on it could be badly false. Give each class's share of new "
            "rows, as in --prevalence LABEL=0.08 (prevalence={LABEL: 0.08}), even if they are balanced too."
        )
