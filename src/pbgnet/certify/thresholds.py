"""The search for a threshold that meets a requirement, by fixed-sequence testing (Angelopoulos et al. 2021).

The thresholds are tested in a fixed order, up to the first that fails. A false claim needs the first threshold whose
risk is too high to pass its test, which has probability δ at most. `coverage.py` does the same for sets and intervals.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from pbgnet.certify.counting import Evaluation
from pbgnet.certify.decisions import Threshold
from pbgnet.certify.holdout import growth_needed
from pbgnet.certify.theorems import Theorem
from pbgnet.claims.plan import REQUIRED, TRADE_OFF, Plan, Question, Tally
from pbgnet.claims.rule import Requirement, ThresholdSearch
from pbgnet.claims.terms import Terms
from pbgnet.claims.wording import SPENT_AGAIN, at_least, percent, subgroup_name
from pbgnet.errors import TargetError

_MOST_ROWS_TO_ASK_FOR = 10**9
# The curve is only drawn, so it needs few points.
_CURVE_STEP = 4
_FEWEST_ROWS_TO_MERGE = 5000
_FAR_FROM_ROUNDING = 1e-9


def search_threshold(plan: Plan, wanted: Requirement, rows: Evaluation, theorem: Theorem) -> ThresholdSearch:
    """From the plan's first threshold, or from each of several starts. Raises TargetError if none passes."""
    scale, count = plan.rule.log_odds_scale, len(wanted.thresholds)
    rows, tests = _merged(rows, wanted, scale), plan.section(REQUIRED)

    @cache
    def tallies(index: int) -> list[Tally]:
        """Of the tests, and last of the trade-off."""
        return _tallies([*tests, *plan.section(TRADE_OFF)], wanted, index, rows, scale)

    def last_from(index: int) -> int:
        while index < count and all(theorem(test).bound <= wanted.level for test in tallies(index)[:-1]):
            index += 1
        return index - 1

    starts = wanted.starts[::-1] if wanted.several_starts else [plan.first_threshold]
    for first in starts:  # the boldest start that passes leads furthest
        if (last := last_from(first)) >= first:
            pairs = ((tallies(k)[0], tallies(k)[-1]) for k in sorted({*range(0, count, _CURVE_STEP), last}))
            curve = ((risk.errors / risk.n, other.errors / other.n) for risk, other in pairs if risk.n and other.n)
            return ThresholdSearch(wanted, first, last, tuple(dict.fromkeys(curve)))
    worst = [max(tallies(k)[:-1], key=lambda test: theorem(test).bound) for k in range(count)]
    nearest = min((worst[k] for k in starts), key=lambda test: theorem(test).bound)
    raise TargetError(_why_not(wanted, worst, nearest, theorem))


def first_threshold(plan: Plan, wanted: Requirement, earlier: Evaluation, growth: float, theorem: Theorem) -> int:
    """Except for recall, the safest thresholds leave too few rows to pass. So start at the likeliest to pass.

    `earlier` are training rows with cross-validated outputs. The search will have `growth` times as many.
    """

    def expected_bound(index: int) -> float:
        (tally,) = _tallies(plan.section(REQUIRED)[:1], wanted, index, earlier, plan.rule.log_odds_scale)
        # As if one more row had been wrong, since a run without errors is partly luck.
        n = round(tally.n * growth)
        return theorem(tally.of(Terms(min(n, round((tally.errors + 1) * growth)), n))).bound

    return int(np.argmin([expected_bound(index) for index in range(len(wanted.thresholds))]))


def _tallies(questions: list[Question], wanted: Requirement, index: int, rows: Evaluation, scale: float) -> list[Tally]:
    return rows.tallies(questions, rows.at(Threshold.of(wanted, index, rows.truth.labels), scale))


def _merged(rows: Evaluation, wanted: Requirement, scale: float) -> Evaluation:
    """Fewer rows with the same tallies. Rows are alike if each threshold has the same effect on them."""
    if len(rows.truth.values) < _FEWEST_ROWS_TO_MERGE or not rows.can_merge:
        return rows
    (values, rounding), own = rows.outputs[:2], rows.at(None, scale)
    if wanted.label is None:
        leads = np.diff(np.partition(values, -2, axis=1)[:, -2:])[:, 0]
    else:
        c = list(rows.truth.labels).index(wanted.label)
        leads = values[:, c] - np.delete(values, c, axis=1).max(1)
    thresholds = np.sort(wanted.thresholds) / scale
    reach = 4 * (0 if rounding is None else rounding.max(1)) + _FAR_FROM_ROUNDING * (1 + np.abs(values).max(1))
    places = np.searchsorted(thresholds, leads - reach)
    # Rounding decides for a row near a threshold, so such a row stands for itself alone.
    alone = (np.append(thresholds, np.inf)[places] < leads + reach) | ~np.isfinite(leads)
    if wanted.label is not None and values.shape[1] > 2:  # or where the class's rivals nearly tie
        alone |= np.diff(np.partition(np.delete(values, c, axis=1), -2, axis=1)[:, -2:])[:, 0] <= reach
    return rows.merged(places, own.predicted, own.unsure, alone * alone.cumsum())[0]


def _why_not(wanted: Requirement, tallies: list[Tally], failed: Tally, theorem: Theorem) -> str:
    """What could be met must hold at every threshold at once, as the held-out rows choose among them."""
    everywhere = (each._replace(question=replace(each.question, thresholds=len(tallies))) for each in tallies)
    best, metric, advice = min(theorem(each).bound for each in everywhere), failed.question.metric, ""
    if best < 1 and metric.complement:
        name = metric.complement.format(label=wanted.label)
        advice = f"These {failed.unit}s can show that the {name} is at least {at_least(best)}. "
    elif best < 1:
        advice = f"These {failed.unit}s can show that the {metric.words} is at most {percent(best)}. "
    advice += shortfall(wanted.level, failed, theorem)
    return f"The requirement {wanted.parameter} could not be met, so nothing is certified. {advice} {SPENT_AGAIN}"


def shortfall(level: float, failed: Tally, theorem: Theorem) -> str:
    """How many rows a test that `failed` would take."""
    if failed.distinct is not None:  # copies show nothing
        failed = failed.of(failed.distinct)
    rate, question, bound = failed.errors / failed.n if failed.n else 0.0, failed.question, theorem(failed).bound

    def passes(n: int) -> bool:
        if failed.detail is not None and failed.n and rate < level:  # it takes real rows to compute such a bound
            return n >= failed.n * growth_needed(rate, bound, level)
        return theorem(failed.of(Terms(round(rate * n), n))).bound <= level

    if not passes(_MOST_ROWS_TO_ASK_FOR):
        return "Ask for less, or find better columns."
    needed = bisect_left(range(_MOST_ROWS_TO_ASK_FOR), True, failed.n, key=passes)
    of_a_class = question.section != REQUIRED and question.label is not None
    counted = f"of class {question.label!r}" if of_a_class else "that count for it"
    said = f"At the rate measured, the test takes {needed:,} held-out {failed.unit}s {counted}"
    if question.subgroup is None:
        return f"{said}, and there were {failed.n:,}."
    return (
        f"{said} where {subgroup_name(question.subgroup)}, and there were {failed.n:,}. To leave a subgroup out, "
        "declare the others, as in --report-by sex=F,M."
    )
