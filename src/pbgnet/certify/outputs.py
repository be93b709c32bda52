"""From a predictor's outputs on rows that it never saw to its claims. Every way to certify a predictor ends here.

A target's threshold comes from fixed-sequence testing (Bates et al. 2021; Angelopoulos et al. 2021). The thresholds are
tested in a fixed order, up to the first that fails. A false claim needs the first threshold whose risk is too high to
pass its test, which has probability δ at most.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pbgnet.certify.decisions import Outputs, Predictions, Threshold, decide
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Drawn
from pbgnet.claims.questions import OVERALL, TARGET, Question, Target, Walk, list_questions
from pbgnet.claims.risks import ABSTAINS, FALSE_DISCOVERY, RISKS, Label, Outcomes, Subgroup, Tally, confusion
from pbgnet.claims.wording import SPENT_AGAIN, at_least, percent
from pbgnet.errors import TargetError

Theorem = Callable[[Tally], Claim]
"""A theorem, with its predictor and its δ fixed beforehand."""

_MOST_ROWS_TO_ASK_FOR = 10**9
# The curve is only drawn, so it needs few points.
_CURVE_STEP = 4


@dataclass(frozen=True)
class Truth:
    """All that is known of some rows without a predictor. The fields but `labels` and `timed` are as in `Outcomes`."""

    true: np.ndarray
    labels: Sequence[Label]
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    timed: bool = False
    subgroups: Mapping[Subgroup, np.ndarray] = field(default_factory=dict)

    def outcomes(self, found: Predictions) -> Outcomes:
        return Outcomes(self.true, found.classes, found.unsure, self.groups, self.subgroups, self.copies)

    def tallies(self, found: Predictions, questions: Sequence[Question]) -> list[Tally]:
        outcomes, answers = self.outcomes(found), None
        if found.abstains is not None and found.may_abstain is not None:
            unsure = found.may_abstain | (found.unsure & ~found.abstains)
            answers = outcomes._replace(predicted=np.where(found.abstains, ABSTAINS, found.classes), unsure=unsure)
        return [question.tally(self.labels, outcomes, answers) for question in questions]

    def overall(self, found: Predictions) -> Tally:
        return self.tallies(found, [OVERALL])[0]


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
        questions = [question._replace(thresholds=1) for question in questions]
    claims = [theorem(tally) for tally in truth.tallies(found, questions)]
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
        """Of the target's risk and of its price."""
        return self.truth.tallies(self.predictions(target, index), target.questions)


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
    """Raises TargetError if not even the `first` threshold passes."""
    tallies, last = cache(lambda index: bound.tallies(target, index)), first - 1
    while last + 1 < len(target.thresholds) and theorem(tallies(last + 1)[0]).bound <= target.level:
        last += 1
    if last < first:
        every = [tallies(k)[0] for k in range(len(target.thresholds))]
        raise TargetError(_why_not(target, every, first, lambda k: replace(theorem(k), timed=bound.truth.timed)))
    pairs = (tallies(k) for k in sorted({*range(0, len(target.thresholds), _CURVE_STEP), last}))
    curve = ((risk.errors / risk.n, price.errors / price.n) for risk, price in pairs if risk.n and price.n)
    return Walk(target, first, last, tuple(dict.fromkeys(curve)))


def _why_not(target: Target, tallies: list[Tally], first: int, theorem: Theorem) -> str:
    """What could be met must hold at every threshold at once, as the bound rows choose among them."""
    best = min(theorem(tally._replace(thresholds=len(tallies))).bound for tally in tallies)
    subject = RISKS[target.risk].words.format(label=target.label)
    shown = (
        f"a precision of {at_least(best)}"
        if target.risk == FALSE_DISCOVERY.name
        else f"that the {subject} is at most {percent(best)}"
    )
    tally, units = tallies[first], f"{theorem(tallies[first]).unit}s"
    if tally.fresh is not None:  # copies show nothing
        tally = tally._replace(errors=tally.fresh[0], n=tally.fresh[1], fresh=None)
    needed = _rows_needed(target, tally, theorem)
    remedy = "Ask for less, or find better columns."
    if needed is not None:
        remedy = (
            f"At the rate measured, the test takes {needed:,} bound {units} that count for it, and there were "
            f"{tally.n:,}."
        )
    advice = f"These {units} can show {shown}. " * (best < 1) + f"{remedy} {SPENT_AGAIN}"
    return f"The target {target.parameter} could not be met, so nothing is certified. " + advice


def _rows_needed(target: Target, tally: Tally, theorem: Theorem) -> int | None:
    rate = tally.errors / tally.n if tally.n else 0.0

    def passes(n: int) -> bool:
        return theorem(tally._replace(errors=round(rate * n), n=n)).bound <= target.level

    low, high = tally.n, _MOST_ROWS_TO_ASK_FOR
    if not passes(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
