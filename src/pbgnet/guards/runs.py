"""How long a run of consecutive rows must be, for neighbouring runs to have errors that are not correlated.

The rows are first cut into about √n runs, which the split keeps whole. A bound then counts several of those as one.
That changes no model, and fewer runs only widen a bound, so where there are no prior rows the others may be read.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pbgnet.errors import DependentRowsError
from pbgnet.guards import smooth
from pbgnet.guards.errors import large_errors
from pbgnet.guards.table import Table
from pbgnet.tables.rows import take_rows

_MOST_ROWS = 10_000
_FOLDS = 5
# With a smaller share of the runs, the prior rows would show no long spell, so all the rows are read.
_LEAST_SHARE_OF_RUNS = 1 / 3
_FEWEST_RUNS_TO_TEST = 8
# Neighbours are correlated if their correlation is this many standard errors above zero.
_LEAST_Z = 2.33
# An estimate from a few spells is too low.
_MARGIN = 1.5
# With fewer runs, even a model that is never wrong gets a bound above 50%.
_FEWEST_RUNS = 5


def run_length(wrong: np.ndarray, runs: np.ndarray) -> int:
    """How many of the `runs` to count as one, if these of their rows were `wrong`.

    It follows the integrated autocorrelation time of the runs' error rates (Geyer 1992), which for spells of one
    length is that length.
    """
    sizes = np.bincount(runs)
    rates = np.bincount(runs, wrong)[sizes > 0] / sizes[sizes > 0]
    count, rates = len(rates), rates - rates.mean()
    if count < _FEWEST_RUNS_TO_TEST or not rates.any():
        return 1
    correlations = np.correlate(rates, rates, "full")[count:] / (rates @ rates)
    if correlations[0] * math.sqrt(count) < _LEAST_Z:
        return 1
    positive = correlations[: np.argmax(correlations <= 0)]
    return math.ceil(_MARGIN * (1 + 2 * positive.sum()))


def trial_run_length(
    X: Any, labels: np.ndarray, classes: int, runs: np.ndarray, prior_runs: int, declared: Mapping[str, str] | None
) -> int:
    """`run_length` for the held-out errors of a quick model on the prior rows, so it is known before training."""
    enough = prior_runs >= _LEAST_SHARE_OF_RUNS * (runs.max() + 1)
    rows = np.flatnonzero(runs < prior_runs) if enough else np.arange(len(runs))
    rows = rows[np.argsort(runs[rows], kind="stable")][:: math.ceil(len(rows) / _MOST_ROWS)]
    functions = smooth.basis(Table.of(take_rows(X, rows), declared).features, np.arange(len(rows)))
    labels, folds = labels[rows], np.arange(len(rows)) * _FOLDS // len(rows)
    if classes:
        wrong = smooth.held_out(functions, np.eye(classes)[labels], folds).argmax(1) != labels
    else:
        wrong = large_errors(smooth.residuals(functions, labels, folds))
    return run_length(wrong, runs[rows])


def run_length_like(runs: np.ndarray, rows_in_a_run: float) -> int:
    """How many of these `runs` it takes to make one of so many rows."""
    return max(1, round(rows_in_a_run * (np.ptp(runs) + 1) / len(runs)))


def require_runs(runs: np.ndarray, length: int) -> None:
    """Stop if the bound rows, which lie in these `runs`, are too few once `length` runs count as one."""
    count = len(np.unique(runs))
    if length > 1 and count // length < _FEWEST_RUNS:
        rows = round(len(runs) / count * length)
        raise DependentRowsError(
            f"The data is too small for a certificate by time. Errors come in spells, so about {rows:,} consecutive "
            f"rows count as one test. The {len(runs):,} rows that would certify the model make {count // length} such "
            f"tests, and a bound takes at least {_FEWEST_RUNS}. Give a longer period, or add a column that explains "
            "the spells."
        )
