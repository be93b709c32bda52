"""A risk that a threshold is to keep below a level, and the fixed lists of thresholds that may be tried."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pbgnet.claims.risks import ABSTENTION, ANSWERED_ERROR, FALSE_ALARM, FALSE_DISCOVERY, MISS, Label
from pbgnet.records import Count, Delta, Probability, Record, require

# Part of the file's format. They are leads in log-odds: dense where most decisions fall, and never zero, where ties do.
_LEADS = np.round(0.6 * np.sinh(np.linspace(-5, 5, 400)), 6)
_LEADS[[0, -1]] = -1e9, 1e9

_THRESHOLDS = {
    MISS.name: _LEADS,
    FALSE_DISCOVERY.name: _LEADS[::-1],
    ANSWERED_ERROR.name: np.append(_LEADS[_LEADS > 0][::-1], -1.0),
}
_PRICES = {MISS.name: FALSE_ALARM.name, FALSE_DISCOVERY.name: MISS.name, ANSWERED_ERROR.name: ABSTENTION.name}
_PARAMETERS = {MISS.name: "max_miss_rate", FALSE_DISCOVERY.name: "min_precision", ANSWERED_ERROR.name: "max_error"}


@dataclass(frozen=True)
class Target(Record):
    """The `risk`, of the class `label` if it has one, is to be at most `level`."""

    risk: Literal["miss", "false_discovery", "answered_error"]
    level: Delta
    label: Label | None = None

    @property
    def abstains(self) -> bool:
        return self.risk == ANSWERED_ERROR.name

    @property
    def thresholds(self) -> np.ndarray:
        """Safest first. The class is predicted, or a row is answered, if it leads every other class by more."""
        return _THRESHOLDS[self.risk]

    @property
    def price(self) -> str:
        """The risk that grows as this one is pressed down."""
        return _PRICES[self.risk]

    @property
    def parameter(self) -> str:
        """How a message names it."""
        return f"{_PARAMETERS[self.risk]} (--{_PARAMETERS[self.risk].replace('_', '-')})"

    def check(self) -> None:
        require((self.label is None) == self.abstains, "its target's label does not fit its risk")


def complement(share: float) -> float:
    """1 − 0.99 is 0.01, as it is on paper."""
    return float(1 - Decimal(repr(float(share))))


@dataclass(frozen=True)
class Walk(Record):
    """How a target was met: every threshold from the `first` to the `last`, which is deployed, passed its test.

    `curve` holds the target's risk and its price at some thresholds, as measured. It is an estimate, and no claim.
    """

    target: Target
    first: Count
    last: Count
    curve: Annotated[tuple[tuple[Probability, Probability], ...], Field(max_length=len(_LEADS))] = ()

    @property
    def threshold(self) -> float:
        return float(self.target.thresholds[self.last])

    def check(self) -> None:
        require(self.first <= self.last < len(self.target.thresholds), "its threshold is not on the list")
        require(self.first == 0 or self.target.risk != MISS.name, "its walk does not start at the safest threshold")
