"""What a fit finds out about its rows before it trains: copies, the length of a run, and whether they are enough."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pbgnet.claims.metrics import MISS
from pbgnet.claims.wording import complement
from pbgnet.errors import TargetError
from pbgnet.guards import guard
from pbgnet.guards.runs import require_runs, trial_run_length
from pbgnet.model.goals import Goals
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Classes
from pbgnet.tables.units import Units


def guarded(sample: Sample, X: Any, units: Units, declared: Mapping[str, str] | None, prior_units: int) -> Sample:
    """The sample with its copies and its length of a run, unless a guard stops the fit. X are its rows."""
    sample = guard(X, sample.labels, sample.classes, units, declared).added_to(sample)
    if sample.times is None:
        return sample
    runs = sample.units
    length = trial_run_length(X, sample.labels, len(sample.classes), runs, prior_units, declared)
    require_runs(runs[runs >= prior_units], length)
    return replace(sample, run_length=length)


def require_enough(sample: Sample, goals: Goals, delta: float, seed: int, prior_units: int) -> None:
    """Refuse a coverage or a requirement that even a perfect model could not meet on these bound rows."""
    wanted: list[tuple[str, float, float, int | None]] = []
    if (coverage := goals.coverage) is not None:
        cutoffs = len(sample.classes) if coverage.for_each == "class" else 1
        wanted.append(
            (f"a coverage (--coverage) of {coverage.level:g}", complement(coverage.level), delta / cutoffs, None)
        )
    if (required := goals.requirement) is not None:
        label = Classes.of(sample.classes).values.index(required.label) if required.risk == MISS.name else None
        wanted.append((f"the requirement {required.parameter}", required.level, delta, label))
    for name, level, share, label in wanted:
        needed, count = math.ceil(math.log(share) / math.log1p(-level)), _count(sample, seed, prior_units, label)
        if count >= needed:
            continue
        unit = sample.design.unit
        of_class = "" if label is None else f" with class {sample.classes.tolist()[label]!r}"
        ways = [f"give more {'rows' if unit == 'run' else f'{unit}s'}"]
        if count and (reachable := math.ceil(100 * (1 - share ** (1 / count)))) <= 50:
            milder = (
                f"--coverage {1 - reachable / 100:g}" if "coverage" in name else f"a rate of errors of {reachable}%"
            )
            ways.append(f"ask for less, such as {milder}")
        if fraction := _largest_fraction(sample, seed, prior_units, label, needed):
            ways.append(f"train on less, with --prior-fraction {fraction:g} (prior_fraction={fraction:g})")
        raise TargetError(
            f"There are too few {unit}s for {name}, so nothing was trained. Even without an error, it takes {needed:,} "
            f"held-out {unit}s{of_class}, and there are {count:,}. You can {'; or '.join(ways)}."
        )


def _count(sample: Sample, seed: int, prior_units: int, label: int | None) -> int:
    """The bound's units that have a distinct row, of this class if one is given."""
    rows = sample.order(seed)[sample.rows_in(seed, prior_units) :]
    design, counted = sample.bound_design(rows), np.ones(len(rows), bool)
    if label is not None:
        counted = sample.labels[rows] == label
    return len(design.by_unit(counted, counted if design.copies is None else counted & ~design.copies))


def _largest_fraction(sample: Sample, seed: int, prior_units: int, label: int | None, needed: int) -> float | None:
    for fraction in (0.5, 0.4, 0.3, 0.2, 0.1):
        units = max(1, round(fraction * sample.unit_count))
        if units < prior_units and _count(sample, seed, units, label) >= needed:
            return fraction
    return None
