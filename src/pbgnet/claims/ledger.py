"""The δ ledger: every way in which a claim could fail, and the probability set aside for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.records import Delta, Record, Text

THEOREM = "PAC-Bayes bound"
HOLDOUT = "hold-out bound"
COMPRESSION = "sample-compression bound"
SAMPLING = "sampled empirical risk"
OTHER_SCALES = "other prior scales"
OTHER_PRIORS = "other priors that competed"
OTHER_DRAWS = "other draws that competed"
OTHER_STOPS = "other rounds at which it could have stopped"
OTHER_CLAIMS = "other claims of its table"
OTHER_THRESHOLDS = "other thresholds that could have been chosen"

ROUND_DOWN = 1 - 1e-14
"""Shares are multiplied by this, so that they add up to at most δ in exact arithmetic."""


def check_delta(delta: float) -> float:
    """Return `delta` as a float, or refuse it."""
    try:
        valid = 0 < delta < 1
    except TypeError:
        valid = False
    if not valid:
        raise InputError(f"delta is {delta!r}, but must lie strictly between 0 and 1. 0.05 means 95% confidence.")
    return float(delta)


@dataclass(frozen=True)
class Share(Record):
    """One line of the ledger."""

    purpose: Text
    delta: Delta


@dataclass(frozen=True)
class Ledger:
    """Shares of a total `delta`. It cannot be built overspent.

    >>> tuple(share.delta for share in Ledger(0.5).spend("first", 0.25).spend("second", 0.125))
    (0.25, 0.125)
    """

    delta: float
    shares: tuple[Share, ...] = ()

    def __post_init__(self) -> None:
        check_delta(self.delta)
        if sum(Fraction(check_delta(share.delta)) for share in self.shares) > Fraction(self.delta):
            raise VoidCertificateError(
                f"The shares add up to {self.spent:.17g}, more than delta = {self.delta}. Make them smaller."
            )

    def spend(self, purpose: str, delta: float) -> "Ledger":
        """A new ledger with one more share."""
        return Ledger(self.delta, (*self.shares, Share(purpose, delta)))

    @property
    def spent(self) -> float:
        return math.fsum(share.delta for share in self.shares)

    def share(self, purpose: str) -> float:
        """What was set aside for `purpose`."""
        return math.fsum(share.delta for share in self.shares if share.purpose == purpose)

    def __iter__(self) -> Iterator[Share]:
        return iter(self.shares)

    def __len__(self) -> int:
        return len(self.shares)


def one_share(purpose: str, delta: float, parts: dict[str, float]) -> Ledger:
    """The ledger of one claim among rivals. δ is divided by each of the `parts` in turn; rivals get the rest."""
    kept, others = delta, []
    for rivals, count in parts.items():
        kept, before = kept / count, kept
        if kept < before:
            others.append(Share(rivals, (before - kept) * ROUND_DOWN))
    return Ledger(delta, (Share(purpose, kept), *others))
