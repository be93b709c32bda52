"""From a predictor's outputs on rows that it never saw to its claims. Every way to certify a predictor ends here.

A target's threshold comes from fixed-sequence testing (Bates et al. 2021; Angelopoulos et al. 2021). The thresholds are
tested in a fixed order, up to the first that fails. A false claim needs the first threshold whose risk is too high to
pass its test, which has probability δ at most. `coverage.py` does the same for sets and intervals.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet.certify.decisions import Outputs, Predictions, R, Threshold, decide
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Drawn
from pbgnet.claims.questions import OVERALL, TARGET, Question, Target, Walk, list_questions
from pbgnet.claims.risks import ABSTAINS, FALSE_DISCOVERY, RISKS, Label, Outcomes, Subgroup, Tally, confusion, hits
from pbgnet.claims.wording import SPENT_AGAIN, at_least, percent, subgroup_name
from pbgnet.errors import TargetError

Theorem = Callable[[Tally], Claim]
"""A theorem, with its predictor and its δ fixed beforehand."""

_MOST_ROWS_TO_ASK_FOR = 10**9
# The curve is only drawn, so it needs few points.
_CURVE_STEP = 4
_FEWEST_ROWS_TO_CONDENSE = 5000
_FAR_FROM_ROUNDING = 1e-9


@dataclass(frozen=True)
class Truth:
    """All that is known of some rows without a predictor. The fields but `labels` and `timed` are as in `Outcomes`.

    Without `labels`, the truth is a number.
    """

    true: np.ndarray
    labels: Sequence[Label]
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    timed: bool = False
    subgroups: Mapping[Subgroup, np.ndarray] = field(default_factory=dict)
    repeats: np.ndarray | None = None

    def outcomes(self, found: Predictions) -> Outcomes:
        return Outcomes(
            self.true, found.predicted, found.unsure, self.groups, self.subgroups, self.copies, self.repeats
        )

    def hits(self, hit: np.ndarray, surely: np.ndarray) -> Outcomes:
        """For a set, an interval or a tolerance. All numbers count as one class."""
        classes = self.true if self.labels else np.zeros(len(hit), int)
        return hits(self.outcomes(Predictions.certain(classes))._replace(true=classes), hit, surely)

    def tallies(self, found: Predictions, questions: Sequence[Question]) -> list[Tally]:
        outcomes, answers = self.outcomes(found), None
        if found.abstains is not None and found.may_abstain is not None:
            unsure = found.may_abstain | (found.unsure & ~found.abstains)
            answers = outcomes._replace(predicted=np.where(found.abstains, ABSTAINS, found.predicted), unsure=unsure)
        return [question.tally(self.labels, outcomes, answers) for question in questions]

    def overall(self, found: Predictions) -> Tally:
        return self.tallies(found, [OVERALL])[0]

    def condensed(self, of_rows: R, *keys: np.ndarray | None) -> tuple[R, "Truth"]:
        """One row for all that agree in their truth and in these `keys`, which makes many counts quick."""
        if self.groups is not None:
            return of_rows, self
        kinds = self.true
        for key in (each for each in (*keys, self.copies, *self.subgroups.values()) if each is not None):
            kinds = pd.factorize(kinds * (int(key.max()) + 1) + key)[0]
        repeats = np.bincount(kinds)
        rows = np.empty(len(repeats), int)
        rows[kinds] = np.arange(len(kinds))
        fields: Any = (None if each is None else each[rows] for each in (self.copies, *of_rows))
        subgroups = {name: mask[rows] for name, mask in self.subgroups.items()}
        truth = replace(self, true=self.true[rows], copies=next(fields), subgroups=subgroups, repeats=repeats)
        return type(of_rows)(*fields), truth


class Certified(NamedTuple):
    claims: tuple[Claim, ...] = ()
    confusion: tuple[tuple[int, int, int], ...] = ()


def make_claims(
    found: Predictions, truth: Truth, theorem: Theorem, target: Target | None = None, *, walked: bool = True
) -> Certified:
    """The error, any target with its price, and the tables of classes and subgroups.

    A target's threshold was either `walked` to on these same rows, or fixed without them, so that no claim pays for it.
    """
    drawn, grouped = isinstance(theorem(truth.overall(found)).evidence, Drawn), truth.groups is not None
    questions = list_questions(truth.labels, list(truth.subgroups), target, drawn=drawn, grouped=grouped)
    if not walked:
        tests = sum(question.section == TARGET for question in questions)
        questions = [k._replace(thresholds=1, table=tests if k.section == TARGET else k.table) for k in questions]
    few, of_few = truth.condensed(found, found.predicted, found.unsure, found.abstains, found.may_abstain)
    claims = [theorem(tally) for tally in of_few.tallies(few, questions)]
    if walked and target is not None:
        # The test at the deployed threshold was chosen for passing, so only the target itself is proved.
        claims = [replace(claim, bound=target.level) if claim.section == TARGET else claim for claim in claims]
    return Certified(tuple(claims), confusion(truth.outcomes(found)))


@dataclass(frozen=True)
class Scored:
    """A predictor's outputs on some labelled rows."""

    outputs: Outputs
    log_odds_scale: float
    truth: Truth

    def predictions(self, target: Target | None = None, index: int = 0) -> Predictions:
        """Without a threshold, or with number `index` on a target's list."""
        threshold = Threshold.of(target, index, self.truth.labels) if target else None
        return decide(self.outputs, self.log_odds_scale, threshold, scored=False)

    def tallies(self, target: Target, index: int) -> list[Tally]:
        """Of the target's tests, and last of its price."""
        questions = [*target.tests(list(self.truth.subgroups)), target.price_question]
        return self.truth.tallies(self.predictions(target, index), questions)

    def condensed(self, target: Target) -> "Scored":
        """Fewer rows with the same `tallies`. Rows are alike if each threshold has the same effect on them."""
        if len(self.truth.true) < _FEWEST_ROWS_TO_CONDENSE:
            return self
        values, doubt = self.outputs[:2]
        own = self.predictions()
        if target.label is None:
            leads = np.diff(np.partition(values, -2, axis=1)[:, -2:])[:, 0]
        else:
            c = list(self.truth.labels).index(target.label)
            leads = values[:, c] - np.delete(values, c, axis=1).max(1)
        thresholds = np.sort(target.thresholds) / self.log_odds_scale
        reach = 4 * (0 if doubt is None else doubt.max(1)) + _FAR_FROM_ROUNDING * (1 + np.abs(values).max(1))
        places = np.searchsorted(thresholds, leads - reach)
        # Rounding decides for a row near a threshold, so such a row stands for itself alone.
        alone = (np.append(thresholds, np.inf)[places] < leads + reach) | ~np.isfinite(leads)
        if target.label is not None and values.shape[1] > 2:  # or where the class's rivals nearly tie
            alone |= np.diff(np.partition(np.delete(values, c, axis=1), -2, axis=1)[:, -2:])[:, 0] <= reach
        outputs, truth = self.truth.condensed(self.outputs, places, own.predicted, own.unsure, alone * alone.cumsum())
        return Scored(outputs, self.log_odds_scale, truth)


def starting_point(target: Target, held_out: Scored, bound_share: float, theorem: Theorem) -> int:
    """Except for a miss rate, the safest thresholds leave too few rows to pass. So start at the likeliest to pass.

    `held_out` is of prior rows, and there are `bound_share` times as many bound rows or groups.
    """

    def expected_bound(index: int) -> float:
        tally = held_out.tallies(target, index)[0]
        # As if one more row had been wrong, since a run without errors is partly luck.
        n = round(tally.n * bound_share)
        return theorem(tally._replace(errors=min(n, round((tally.errors + 1) * bound_share)), n=n)).bound

    return int(np.argmin([expected_bound(index) for index in range(len(target.thresholds))]))


def walk(target: Target, bound: Scored, first: int, theorem: Theorem) -> Walk:
    """From the `first` threshold, or from each of the target's several starts. Raises TargetError if none passes."""
    bound = bound.condensed(target)
    tallies, count = cache(lambda index: bound.tallies(target, index)), len(target.thresholds)

    def last_from(index: int) -> int:
        while index < count and all(theorem(test).bound <= target.level for test in tallies(index)[:-1]):
            index += 1
        return index - 1

    starts = target.starts[::-1] if target.several_starts else [first]
    for first in starts:  # the boldest start that passes leads furthest
        if (last := last_from(first)) >= first:
            pairs = ((tallies(k)[0], tallies(k)[-1]) for k in sorted({*range(0, count, _CURVE_STEP), last}))
            curve = ((risk.errors / risk.n, price.errors / price.n) for risk, price in pairs if risk.n and price.n)
            return Walk(target, first, last, tuple(dict.fromkeys(curve)))
    worst = [max(tallies(k)[:-1], key=lambda test: theorem(test).bound) for k in range(count)]
    nearest = min((worst[k] for k in starts), key=lambda test: theorem(test).bound)
    raise TargetError(_why_not(target, worst, nearest, lambda k: replace(theorem(k), timed=bound.truth.timed)))


def _why_not(target: Target, tallies: list[Tally], failed: Tally, theorem: Theorem) -> str:
    """What could be met must hold at every threshold at once, as the bound rows choose among them."""
    best = min(theorem(tally._replace(thresholds=len(tallies))).bound for tally in tallies)
    subject = RISKS[target.risk].words.format(label=target.label)
    shown = (
        f"a precision of {at_least(best)}"
        if target.risk == FALSE_DISCOVERY.name
        else f"that the {subject} is at most {percent(best)}"
    )
    advice = f"These {theorem(failed).unit}s can show {shown}. " * (best < 1) + shortfall(target.level, failed, theorem)
    return f"The target {target.parameter} could not be met, so nothing is certified. {advice} {SPENT_AGAIN}"


def shortfall(level: float, failed: Tally, theorem: Theorem) -> str:
    """How many rows a test that `failed` would take."""
    if failed.fresh is not None:  # copies show nothing
        failed = failed._replace(errors=failed.fresh[0], n=failed.fresh[1], fresh=None)
    rate = failed.errors / failed.n if failed.n else 0.0

    def passes(n: int) -> bool:
        return theorem(failed._replace(errors=round(rate * n), n=n)).bound <= level

    if not passes(_MOST_ROWS_TO_ASK_FOR):
        return "Ask for less, or find better columns."
    needed = bisect_left(range(_MOST_ROWS_TO_ASK_FOR), True, failed.n, key=passes)
    counted = "that count for it" if failed.section == TARGET or failed.label is None else f"of class {failed.label!r}"
    said = f"At the rate measured, the test takes {needed:,} bound {theorem(failed).unit}s {counted}"
    if failed.subgroup is None:
        return f"{said}, and there were {failed.n:,}."
    return (
        f"{said} where {subgroup_name(failed.subgroup)}, and there were {failed.n:,}. To leave a subgroup out, declare "
        "the others, as in --report-by sex=F,M."
    )
