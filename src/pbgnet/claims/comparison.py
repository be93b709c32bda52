"""How two models' errors differ."""

import math
from dataclasses import dataclass

from pydantic import StrictBool

from pbgnet.claims.wording import confidence
from pbgnet.records import Count, Delta, Number, Record, Text, to_json


@dataclass(frozen=True)
class Comparison(Record):
    """With probability 1 − `delta`, `low` ≤ model a's error − model b's error ≤ `high`.

    Attributes:
        difference: That difference, as measured on `n` rows or, if it is `grouped`, on average over `n` groups.
        only_a: How many rows a alone gets wrong, and `only_b` likewise.
        names: What the two are called.
        near_ties: How many rows have tied scores. They count against each end in turn.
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

    def __str__(self) -> str:
        (a, b), sure = self.names, f"With {confidence(self.delta)} confidence"
        low, high = math.floor(self.low * 10_000) / 100, math.ceil(self.high * 10_000) / 100
        if self.high < 0:
            found = f"{sure}, {a!r} is better than {b!r}: its error is lower by {abs(high):.2f} to {-low:.2f} points"
        elif self.low > 0:
            found = f"{sure}, {a!r} is worse than {b!r}: its error is higher by {low:.2f} to {high:.2f} points"
        else:
            found = (
                f"These rows cannot tell which is better. {sure}, the error of {a!r} is between "
                f"{-low:.2f} points lower and {high:.2f} points higher than that of {b!r}"
            )
        counts = f"Only {a!r} is wrong on {self.only_a:,} rows, and only {b!r} on {self.only_b:,}."
        if self.grouped:
            found += ", on average over groups"
        if self.near_ties:
            counts += f" The interval allows for either answer on the {self.near_ties:,} rows with tied scores."
        return f"{found}. {counts}"

    def to_dict(self) -> dict[str, object]:
        return dict(to_json(self))
