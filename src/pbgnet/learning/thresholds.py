"""The threshold that meets a target, by fixed-sequence testing (Bates et al. 2021; Angelopoulos et al. 2021).

The thresholds are tested in a fixed order, up to the first that fails. A false claim needs the first threshold whose
risk is too high to pass its test, which has probability δ at most.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from pbgnet.bounds import Claim, percent
from pbgnet.claims.questions import PRICE, TARGET, Question
from pbgnet.claims.risks import FALSE_DISCOVERY, RISKS, Label, Outcomes, Tally
from pbgnet.claims.targets import Target, Walk
from pbgnet.claims.wording import SPENT_AGAIN, at_least
from pbgnet.errors import TargetError
from pbgnet.model.decisions import Outputs, Threshold, decide

Certify = Callable[[Tally], Claim]

_MOST_ROWS_TO_ASK_FOR = 10**9
# The curve is only drawn, so it needs few points.
_CURVE_STEP = 4


@dataclass(frozen=True)
class Scored:
    """A network's outputs on some labelled rows. `rows` holds all that `Outcomes` does but the predictions."""

    outputs: Outputs
    log_odds_scale: float
    rows: Outcomes
    labels: Sequence[Label]

    def threshold(self, target: Target, index: int) -> Threshold:
        label = None if target.label is None else list(self.labels).index(target.label)
        return Threshold(float(target.thresholds[index]), label)

    def outcomes(self, threshold: Threshold | None) -> tuple[Outcomes, Outcomes | None]:
        """Without and with any abstentions."""
        found = decide(self.outputs, self.log_odds_scale, threshold, scored=False)
        outcomes = self.rows._replace(predicted=found.classes, unsure=found.unsure)
        return outcomes, found.answers(outcomes)

    def tallies(self, target: Target, index: int) -> tuple[Tally, Tally]:
        """Of the target's risk and of its price."""
        outcomes = self.outcomes(self.threshold(target, index))
        risk, price = (
            Question(target.risk, target.label, section=TARGET),
            Question(target.price, target.label, section=PRICE),
        )
        return risk.tally(self.labels, *outcomes), price.tally(self.labels, *outcomes)


def starting_point(target: Target, held_out: Scored, bound_share: float, certify: Certify) -> int:
    """Except for a miss rate, the safest thresholds leave too few rows to pass. So start at the likeliest to pass.

    `held_out` is of prior rows, and there are `bound_share` times as many bound rows or groups.
    """

    def expected_bound(index: int) -> float:
        tally = held_out.tallies(target, index)[0]
        # As if one more row had been wrong, since a run without errors is partly luck.
        n = round(tally.n * bound_share)
        return certify(tally._replace(errors=min(n, round((tally.errors + 1) * bound_share)), n=n)).bound

    return int(np.argmin([expected_bound(index) for index in range(len(target.thresholds))]))


def walk(target: Target, bound: Scored, first: int, certify: Certify) -> Walk:
    """Raises TargetError if not even the `first` threshold passes."""
    tallies, last = cache(lambda index: bound.tallies(target, index)), first - 1
    while last + 1 < len(target.thresholds) and certify(tallies(last + 1)[0]).bound <= target.level:
        last += 1
    if last < first:
        raise TargetError(_why_not(target, [tallies(k)[0] for k in range(len(target.thresholds))], first, certify))
    pairs = (tallies(k) for k in sorted({*range(0, len(target.thresholds), _CURVE_STEP), last}))
    curve = ((risk.errors / risk.n, price.errors / price.n) for risk, price in pairs if risk.n and price.n)
    return Walk(target, first, last, tuple(dict.fromkeys(curve)))


def _why_not(target: Target, tallies: list[Tally], first: int, certify: Certify) -> str:
    """What could be met must hold at every threshold at once, as the bound rows choose among them."""
    best = min(certify(tally._replace(thresholds=len(tallies))).bound for tally in tallies)
    subject = RISKS[target.risk].words.format(label=target.label)
    shown = (
        f"a precision of {at_least(best)}"
        if target.risk == FALSE_DISCOVERY.name
        else f"that the {subject} is at most {percent(best)}"
    )
    tally, units = tallies[first], f"{certify(tallies[first]).unit}s"
    if tally.fresh is not None:  # copies show nothing
        tally = tally._replace(errors=tally.fresh[0], n=tally.fresh[1], fresh=None)
    needed = _rows_needed(target, tally, certify)
    remedy = "Ask for less, or find better columns."
    if needed is not None:
        remedy = (
            f"At the rate measured, the test takes {needed:,} bound {units} that count for it, and there were "
            f"{tally.n:,}."
        )
    advice = f"These {units} can show {shown}. " * (best < 1) + f"{remedy} {SPENT_AGAIN}"
    return f"The target {target.parameter} could not be met, so nothing is certified. " + advice


def _rows_needed(target: Target, tally: Tally, certify: Certify) -> int | None:
    rate = tally.errors / tally.n if tally.n else 0.0

    def passes(n: int) -> bool:
        return certify(tally._replace(errors=round(rate * n), n=n)).bound <= target.level

    low, high = tally.n, _MOST_ROWS_TO_ASK_FOR
    if not passes(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high
