"""How two models' errors differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import Literal

from pydantic import StrictBool

from pbgnet.claims.rule import Grading
from pbgnet.claims.wording import confidence, number
from pbgnet.records import Count, Delta, Magnitude, Number, Record, Text, to_json


@dataclass(frozen=True)
class Comparison(Record):
    """With probability 1 − `delta`, `low` ≤ model a's error − model b's error ≤ `high`.

    For grades it is by how much a's mean grade is worse than b's, in the grades' own unit.

    Attributes:
        difference: That difference, as measured on `n` rows or, if it is `grouped`, on average over `n` groups.
        only_a: On how many rows a is the worse, and `only_b` likewise.
        names: What the two are called.
        near_ties: How many rows have tied scores. They count against each end in turn.
        margin: By how much a may be worse. If it is given, `high` gets all of δ, and `low` is the least possible.
        theorem: As in a claim, or "discordant", which bounds each kind of disagreement apart.
    """

    low: Number
    high: Number
    difference: Number
    only_a: Count
    only_b: Count
    n: Count
    delta: Delta
    grouped: StrictBool = False
    names: tuple[Text, Text] = ("a", "b")
    near_ties: Count = 0
    margin: Magnitude | None = None
    theorem: Literal["discordant", "gaffke", "bets", "by-class"] = "discordant"
    grading: Grading | None = None

    @property
    def within_margin(self) -> bool:
        """Whether a is certified to be no worse than b by more than the `margin`."""
        return self.high <= (self.margin or 0.0)

    @property
    def _in_points(self) -> bool:
        return self.grading is None or self.grading.as_percent

    @property
    def _unit(self) -> str:
        return " points" if self._in_points else ""

    def _rounded(self, value: float, *, up: bool) -> str:
        if not self._in_points:
            return number(value, ROUND_CEILING if up else ROUND_FLOOR)
        return f"{(math.ceil if up else math.floor)(value * 10_000) / 100:.2f}"

    def _finding(self) -> str:
        (a, b), sure, unit = self.names, f"With {confidence(self.delta)} confidence", self._unit
        what, less, more = ("error", "lower", "higher") if self.grading is None else ("mean grade", "better", "worse")
        most_better, most_worse = self._rounded(-self.low, up=True), self._rounded(self.high, up=True)
        least_better, least_worse = self._rounded(-self.high, up=False), self._rounded(self.low, up=False)
        if self.margin is not None and self.high < 0:
            return f"{sure}, {a!r} is better than {b!r}: its {what} is {less} by at least {least_better}{unit}"
        if self.margin is not None:
            return f"{sure}, the {what} of {a!r} is at most {most_worse}{unit} {more} than that of {b!r}"
        if self.high < 0:
            return f"{sure}, {a!r} is better than {b!r}: its {what} is {less} by {least_better} to {most_better}{unit}"
        if self.low > 0:
            return f"{sure}, {a!r} is worse than {b!r}: its {what} is {more} by {least_worse} to {most_worse}{unit}"
        return (
            f"These rows cannot tell which is better. {sure}, the {what} of {a!r} is between "
            f"{most_better}{unit} {less} and {most_worse}{unit} {more} than that of {b!r}"
        )

    def __str__(self) -> str:
        (a, b), over = self.names, ", on average over groups" if self.grouped else ""
        counts = f"Only {a!r} is wrong on {self.only_a:,} rows, and only {b!r} on {self.only_b:,}."
        if self.grading is not None:
            counts = f"{a!r} has the worse grade on {self.only_a:,} rows, and {b!r} on {self.only_b:,}."
        if self.near_ties:
            counts += f" The interval allows for either answer on the {self.near_ties:,} rows with tied scores."
        return f"{self._finding()}{over}. {counts}"

    def as_row(self) -> tuple[str, str, str]:
        """For a table: the other model, by how much a was worse, and the bounds on that."""
        high = self._rounded(self.high, up=True)
        bounds = f"{self._rounded(self.low, up=False)} to {high}" if self.margin is None else f"at most {high}"
        measured = f"{100 * self.difference:.2f}" if self._in_points else number(self.difference)
        return f"Worse than {self.names[1]!r} by", measured + self._unit, bounds + self._unit

    def to_dict(self) -> dict[str, object]:
        return dict(to_json(self))


def jointly(comparisons: Sequence[Comparison], delta: float) -> str:
    """What several comparisons of one model say together."""
    verdicts = {
        "better than": [k.names[1] for k in comparisons if k.high < 0],
        "worse than": [k.names[1] for k in comparisons if k.low > 0],
    }
    found = [f"{verdict} {', '.join(map(repr, names))}" for verdict, names in verdicts.items() if names]
    shown = f"{comparisons[0].names[0]!r} is {' and '.join(found)}" if found else "none shows which model is better"
    return f"The {len(comparisons)} comparisons hold together with {confidence(delta)} confidence: {shown}."
