"""The one simulator: it repeats a trial whose truth is known, and counts how often each kind of claim is false."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import binom

from pbgnet import progress
from pbgnet.errors import InputError

DELTA = 0.05
_FALSE_ALARM = 1e-3  # how often a run may fail though every bound is true

Trial = Callable[[int], Mapping[str, bool]]
"""From a seed to whether each kind of claim is false. A table of claims is false if any of them is."""
Case = Callable[[np.random.Generator, bool], bool]
"""A misuse: from a source of rows, and whether its guard is overruled, to whether the certificate is false."""


def outcome(trial: Trial, seed: int) -> Mapping[str, bool] | None:
    """None if the trial was stopped, so that nothing was claimed."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            return trial(seed)
        except InputError:
            return None


def simulate(
    trials: Mapping[str, Trial], repeats: int, *, seed: int = 0, jobs: int | None = None, label: str = "Fits"
) -> list[dict[str, Any]]:
    """One row for each trial.

    Its `alarm` is set if some kind of claim failed so often that true ones would do so, in any row, in fewer than one
    run in a thousand.
    """
    runs = [(name, seed * repeats + k) for name in trials for k in range(repeats)]
    found = Parallel(jobs, return_as="generator")(delayed(outcome)(trials[name], k) for name, k in runs)
    rows: dict[str, dict[str, Any]] = {
        name: {"scenario": name, "fits": repeats, "stopped": 0, "violations": Counter()} for name in trials
    }
    for (name, _), false in zip(runs, progress.track(found, label, len(runs)), strict=True):
        rows[name]["stopped"] += false is None
        rows[name]["violations"].update({kind: int(each) for kind, each in (false or {}).items()})
    counts = sum(len(row["violations"]) for row in rows.values())
    return [
        row | {"alarm": any(_too_many(false, repeats, counts) for false in row["violations"].values())}
        for row in rows.values()
    ]


def totals(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each kind of claim over all the rows together, which notices a far smaller excess than one row does."""
    kinds, found = dict.fromkeys(kind for row in rows for kind in row["violations"]), {}
    for kind in kinds:
        counted = [row for row in rows if kind in row["violations"]]
        false, fits = sum(row["violations"][kind] for row in counted), sum(row["fits"] for row in counted)
        found[kind] = {"fits": fits, "false": false, "alarm": _too_many(false, fits, len(kinds))}
    return found


def _too_many(false: int, fits: int, counts: int) -> bool:
    return bool(binom.sf(false - 1, fits, DELTA) < _FALSE_ALARM / counts)
