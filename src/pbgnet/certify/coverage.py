"""Sets of classes and intervals that hold the truth for a given share of the rows (Wilks 1941; Vovk 2012).

A row's *misfit* is the least cutoff at which its truth is covered. The share of uncovered rows only falls as the cutoff
grows, so to take the least cutoff that passes its test is a walk from the safest end, and costs no δ.
"""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from pbgnet.certify.decisions import always_held, intervals, sum_error, surprises
from pbgnet.certify.outputs import Scored, Theorem, shortfall
from pbgnet.claims.claim import Claim
from pbgnet.claims.questions import Coverage, Question, complement
from pbgnet.claims.risks import Tally
from pbgnet.errors import TargetError

# A cutoff lies this far above the misfit that set it, so that the row stays covered in a file that was rounded.
_MARGIN = 1e-5
# Misfits that differ by less than this share are equal but for rounding.
_TIED = 1e-7
# A bin's means give no row away, and a plot needs few.
_FEWEST_ROWS_IN_A_BIN = 10
_MOST_BINS = 20


@np.errstate(all="ignore")
def _misfits(scored: Scored, coverage: Coverage) -> tuple[np.ndarray, np.ndarray]:
    """Each row's misfit, and the most that another runtime could make of it."""
    (values, doubt), true = scored.outputs[:2], scored.truth.true
    doubt = np.zeros(values.shape) if doubt is None else doubt
    if scored.truth.labels:
        own = surprises(scored.outputs, scored.log_odds_scale)[np.arange(len(true)), true]
        slack = 2 * doubt.max(1) + sum_error(values.shape[1]) * np.abs(values).max(1)
        most = own + slack * scored.log_odds_scale + sum_error(values.shape[1]) * (1 + own)
    else:
        to_reach = np.column_stack([np.floor(true), np.ceil(true)]) if coverage.whole else true[:, None]
        gaps = (to_reach - values[:, :1]) * (-1, 1)
        slack = doubt[:, :1] + sum_error(0) * (np.abs(true) + np.abs(values[:, 0]))[:, None]
        by_side, most_by_side = gaps / values[:, 1:], (gaps + slack) / (values - doubt)[:, 1:].clip(0)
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


def cover(wanted: Coverage, scored: Scored, theorem: Theorem) -> Coverage:
    """The same coverage, with the least cutoffs that meet it. Raises TargetError if there are too few rows."""
    truth, (measured, misfits), level = scored.truth, _misfits(scored, wanted), complement(wanted.level)

    def tallies(tests: list[Question], cutoff: float) -> list[Tally]:
        outcomes = truth.hits(misfits <= cutoff, misfits <= cutoff)
        return [test.tally(truth.labels, outcomes) for test in tests]

    def least_cutoff(tests: list[Question], rows: np.ndarray) -> float:
        cutoffs = np.unique(np.append(misfits[rows & np.isfinite(misfits)], 0.0))
        for test in tallies(tests, cutoffs[-1]):
            if theorem(test).bound > level:
                why = shortfall(level, test, lambda tally: replace(theorem(tally), timed=truth.timed))
                raise TargetError(f"There are too few rows for a coverage (--coverage) of {wanted.level:g}. {why}")
        at = bisect_left(cutoffs, True, key=lambda each: all(theorem(k).bound <= level for k in tallies(tests, each)))
        return _clear_of(float(cutoffs[at]), measured[rows], misfits[rows])

    by_class, tests = wanted.for_each == "class", wanted.tests(truth.labels, list(truth.subgroups))
    everywhere = np.ones(len(misfits), bool)
    cutoffs = tuple(least_cutoff(each, truth.true == c if by_class else everywhere) for c, each in enumerate(tests))
    if truth.labels:
        sets = surprises(scored.outputs, scored.log_odds_scale) <= cutoffs
        return replace(wanted, cutoffs=cutoffs, size=float(sets.sum(1).mean()))
    ends = intervals(scored.outputs, replace(wanted, cutoffs=cutoffs))
    table = np.column_stack([scored.outputs.values[:, 0], ends, truth.true])
    count = min(_MOST_BINS, len(table) // _FEWEST_ROWS_IN_A_BIN)
    bins = np.array_split(table[table[:, 0].argsort()], count) if count else []
    profile = tuple(tuple(each.mean(0).tolist()) for each in bins)
    return replace(wanted, cutoffs=cutoffs, size=float(np.diff(ends).mean()), profile=profile)


def coverage_tallies(coverage: Coverage, scored: Scored, questions: list[Question]) -> list[Tally]:
    truth, (own, most) = scored.truth, _misfits(scored, coverage)
    cutoffs = np.array(coverage.cutoffs)[truth.true if coverage.for_each == "class" else 0]
    outcomes = truth.hits(own <= cutoffs, most <= cutoffs)
    return [question.tally(truth.labels, outcomes) for question in questions]


def coverage_claims(coverage: Coverage, scored: Scored, theorem: Theorem, *, walked: bool) -> list[Claim]:
    """Cutoffs that were `walked` to on these same rows prove only the level that was asked for."""
    questions = [test for tests in coverage.tests(scored.truth.labels, list(scored.truth.subgroups)) for test in tests]
    if not walked:  # their own bounds hold jointly only if they divide δ
        questions = [question._replace(table=len(questions)) for question in questions]
    claims = map(theorem, coverage_tallies(coverage, scored, questions))
    return [replace(claim, bound=complement(coverage.level)) if walked else claim for claim in claims]
