"""Requirements such as f1>=0.8, which a certificate meets or not. Passing all of several needs no division of δ."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from pbgnet.certify.holdout import growth_needed
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.comparison import Comparison
from pbgnet.claims.reported import find
from pbgnet.claims.wording import counted, number
from pbgnet.errors import InputError

_FORM = re.compile(r"(.+?)\s*(>=?|<=?|≥|≤)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(%?)")
_MOST_GROWTH = 10_000


class Outcome(NamedTuple):
    """Whether a `requirement` was `met`. If not, about how many `more` rows or groups would do, unless none would."""

    requirement: str
    met: bool
    found: str
    more: int | None = None
    noun: str = "row"

    def __str__(self) -> str:
        if self.met:
            return f"PASSED {self.requirement}: {self.found}."
        if self.more is None:
            return f"FAILED {self.requirement}: {self.found}. More {self.noun}s like these would not settle it."
        more = counted(self.more, f"more {self.noun}")
        return f"FAILED {self.requirement}: {self.found}. About {more} like these would settle it."

    def to_dict(self) -> dict[str, Any]:
        return {"requirement": self.requirement, "met": self.met, "more_rows": self.more, "unit": self.noun}


@dataclass(frozen=True)
class Gate:
    """The `metric` is to be `at_least` the `level`, or else at most."""

    text: str
    metric: str
    at_least: bool
    level: float

    @classmethod
    def parse(cls, text: str, *, lower_is_better: bool = False) -> "Gate":
        """`lower_is_better` is about a mean grade."""
        if (match := _FORM.fullmatch(text.strip())) is None:
            raise InputError(
                f"--require {text!r} is no requirement. Write it in quotes, as in 'f1>=0.8' or 'error<=0.05'."
            )
        metric, sign, level, percent = match.groups()
        reported, at_least = find(metric)[0], sign[0] in ">≥"
        gate = cls(text.strip(), metric, at_least, float(level) / (100 if percent else 1))
        if at_least != (not lower_is_better if reported.name == "mean" else reported.higher_is_better):
            raise InputError(
                f"--require {text!r} points the wrong way: a certificate says how poor the {reported.words} can be. "
                f"Write {'<=' if at_least else '>='}."
            )
        largest = 2 if reported.name == "brier_score" else 1  # of many classes, the Brier score can reach 2
        if reported.name != "mean" and not 0 <= gate.level <= largest:
            raise InputError(f"--require {text!r} is out of range. Write a share, such as 0.8, or 80%.")
        return gate

    @property
    def name(self) -> str:
        return find(self.metric)[0].name

    @property
    def needs_claims(self) -> bool:
        """Whether it needs more than the overall claim, which every certificate has."""
        return self.name not in ("accuracy", "error", "mean")

    def outcome(self, c: Certificate, units: int) -> Outcome:
        """`units` is how many rows or groups the user gave."""
        metric, noun = c.metric(self.metric), _noun(c.main_claim)
        found = f"the {metric.subject} is {metric.stated}, and was measured as {metric.as_measured}"
        if metric.bound >= self.level if self.at_least else metric.bound <= self.level:
            return Outcome(self.text, True, found, noun=noun)
        if metric.measured is None:
            return Outcome(self.text, False, found, noun=noun)
        first = metric.claims[0]
        best, worst = (0.0, 1.0) if metric.name == "error" else map(first.reported, first.metric.range)
        growth = growth_needed(
            *((each - best) / (worst - best) for each in (metric.measured, metric.bound, self.level))
        )
        return Outcome(self.text, False, found, _more(units, growth), noun)


def margin_outcome(comparison: Comparison, c: Certificate, units: int) -> Outcome:
    """Of the requirement that a model is no worse than another by more than the comparison's margin."""
    margin, (_, measured, bound) = comparison.margin or 0.0, comparison.as_row()
    text = f"not worse than {comparison.names[1]!r} by more than {number(margin)}"
    found = f"the amount by which it is worse is {bound}, and was measured as {measured}"
    if comparison.within_margin or comparison.difference >= margin:
        return Outcome(text, comparison.within_margin, found, noun=_noun(c.main_claim))
    ratio = (comparison.high - comparison.difference) / (margin - comparison.difference)
    # Where the two never disagree, the bound falls as 1/n, and otherwise as 1/√n.
    growth = ratio**2 if comparison.only_a + comparison.only_b else ratio
    return Outcome(text, False, found, _more(units, growth), _noun(c.main_claim))


def _noun(claim: Claim) -> str:
    return "row" if claim.timed else claim.noun


def _more(units: int, growth: float) -> int | None:
    """To two digits."""
    return None if growth > _MOST_GROWTH else int(float(f"{max(1, math.ceil(units * (growth - 1))):.2g}"))
