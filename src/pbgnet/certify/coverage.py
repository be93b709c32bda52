"""Sets of classes and intervals that hold the truth for a given share of the rows (Wilks 1941; Vovk 2012).

A row's *misfit* is the least cutoff at which its truth is covered. The share of uncovered rows only falls as the cutoff
grows, so to take the least cutoff that passes its test is a search from the safest end, and costs no δ.
"""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from pbgnet.certify.counting import Evaluation
from pbgnet.certify.decisions import always_held, intervals, sum_error, surprises
from pbgnet.certify.theorems import Theorem
from pbgnet.certify.thresholds import shortfall
from pbgnet.claims.metrics import Outcomes
from pbgnet.claims.plan import COVERAGE, Plan, Question, Tally
from pbgnet.claims.rule import Coverage, DecisionRule
from pbgnet.claims.wording import complement
from pbgnet.errors import TargetError

# A cutoff lies this far above the misfit that set it, so that the row stays covered in a file that was rounded.
_MARGIN = 1e-5
# Misfits that differ by less than this share are equal but for rounding.
_TIED = 1e-7
# A bin's means give no row away, and a plot needs few.
_FEWEST_ROWS_IN_A_BIN = 10
_MOST_BINS = 20


@np.errstate(all="ignore")
def _misfits(rows: Evaluation, coverage: Coverage, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's misfit, and the most that another runtime could make of it."""
    (values, rounding), true = rows.outputs[:2], rows.truth.values
    rounding = np.zeros(values.shape) if rounding is None else rounding
    if rows.truth.labels:
        own = surprises(rows.outputs, scale)[np.arange(len(true)), true]
        slack = 2 * rounding.max(1) + sum_error(values.shape[1]) * np.abs(values).max(1)
        most = own + slack * scale + sum_error(values.shape[1]) * (1 + own)
    else:
        to_reach = np.column_stack([np.floor(true), np.ceil(true)]) if coverage.whole else true[:, None]
        gaps = (to_reach - values[:, :1]) * (-1, 1)
        slack = rounding[:, :1] + sum_error(0) * (np.abs(true) + np.abs(values[:, 0]))[:, None]
        by_side, most_by_side = gaps / values[:, 1:], (gaps + slack) / (values - rounding)[:, 1:].clip(0)
        if coverage.holds_prediction:
            for misfits, moved in ((by_side, 0.0), (most_by_side, slack[:, 0])):
                misfits[true >= always_held(values[:, 0] + moved, coverage)[0], 0] = 0.0
                misfits[true <= always_held(values[:, 0] - moved, coverage)[1], 1] = 0.0
        own, most = by_side.max(1), most_by_side.max(1)
    return own, np.where(np.isnan(most), np.inf, most * (1 + sum_error(0)))


def _clear_of(least: float, measured: np.ndarray, most: np.ndarray) -> float:
    """A cutoff just above the `least` that passes, and above every misfit that is tied with it.

    Equal misfits have unequal allowances for rounding. A cutoff among those would count covered rows as uncovered.
    """
    limit = least + _MARGIN * (1 + least)
    last = most[(measured <= least * (1 + _TIED)) & (most <= limit)].max(initial=least)
    return float(min(limit, (last + most[most > last].min(initial=np.inf)) / 2))


def search_cutoffs(plan: Plan, wanted: Coverage, rows: Evaluation, theorem: Theorem) -> Coverage:
    """The same coverage, with the least cutoffs that meet it. Raises TargetError if there are too few rows."""
    truth, scale, level = rows.truth, plan.rule.log_odds_scale, complement(wanted.level)
    (measured, misfits), outcomes = _misfits(rows, wanted, scale), rows.outcomes(plan.rule)

    def tallies(tests: list[Question], cutoff: float) -> list[Tally]:
        covered = misfits <= cutoff
        return rows.tallies(tests, replace(outcomes, covered=covered, surely_covered=covered))

    def least_cutoff(tests: list[Question], own: np.ndarray) -> float:
        cutoffs = np.unique(np.append(misfits[own & np.isfinite(misfits)], 0.0))
        for test in tallies(tests, cutoffs[-1]):
            if theorem(test).bound > level:
                why = shortfall(level, test, theorem)
                raise TargetError(f"There are too few rows for a coverage (--coverage) of {wanted.level:g}. {why}")
        at = bisect_left(cutoffs, True, key=lambda each: all(theorem(k).bound <= level for k in tallies(tests, each)))
        return _clear_of(float(cutoffs[at]), measured[own], misfits[own])

    tests = plan.section(COVERAGE)
    if wanted.for_each == "class":
        cutoffs = tuple(least_cutoff([test], truth.values == c) for c, test in enumerate(tests))
    else:
        cutoffs = (least_cutoff(tests, np.ones(len(misfits), bool)),)
    if truth.labels:
        sets = surprises(rows.outputs, scale) <= cutoffs
        return replace(wanted, cutoffs=cutoffs, size=float(sets.sum(1).mean()))
    ends = intervals(rows.outputs, replace(wanted, cutoffs=cutoffs))
    table = np.column_stack([rows.outputs.values[:, 0], ends, truth.values])
    count = min(_MOST_BINS, len(table) // _FEWEST_ROWS_IN_A_BIN)
    bins = np.array_split(table[table[:, 0].argsort()], count) if count else []
    profile = tuple(tuple(each.mean(0).tolist()) for each in bins)
    return replace(wanted, cutoffs=cutoffs, size=float(np.diff(ends).mean()), profile=profile)


def with_coverage(outcomes: Outcomes, rule: DecisionRule, rows: Evaluation) -> Outcomes:
    """The same, and whose truth lies in the rule's sets or intervals, if it has any."""
    if (coverage := rule.coverage) is None:
        return outcomes
    own, most = _misfits(rows, coverage, rule.log_odds_scale)
    cutoffs = np.array(coverage.cutoffs)[rows.truth.values if coverage.for_each == "class" else 0]
    return replace(outcomes, covered=own <= cutoffs, surely_covered=most <= cutoffs)
