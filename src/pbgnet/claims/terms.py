"""The independent terms that a theorem bounds the mean of. Some theorems read more than their sum."""

from typing import NamedTuple

import numpy as np


class Fractions(NamedTuple):
    """Draws from one distribution, for Gaffke's bound. They lie between −`margin` and 1 + `margin`."""

    values: np.ndarray
    counts: np.ndarray | None = None
    margin: float = 0.0

    def flipped(self) -> "Fractions":
        return self._replace(values=1 - self.values)


class Weighted(NamedTuple):
    """Values with `weights` of at most one, for the betting bound.

    `unseen` are the weights of classes that have no row. Each counts as one value that is as large as can be.
    """

    values: np.ndarray
    weights: np.ndarray
    counts: np.ndarray | None = None
    unseen: tuple[float, ...] = ()

    def flipped(self) -> "Weighted":
        return self._replace(values=1 - self.values)


class Stratum(NamedTuple):
    """One class, its `share` of new rows, and the `terms` that say how often its rows go wrong.

    A metric such as precision counts only the rows of a class that go `wrong`, or only those that go `right`.
    """

    share: float
    terms: "Terms"
    binomial: bool
    wrong: bool = True
    right: bool = True


class Strata(NamedTuple):
    """A risk at a given mix of classes, which grows with each class's own rate."""

    parts: tuple[Stratum, ...]

    def risk(self, rates: list[float]) -> float:
        lost = sum(part.share * rate * part.wrong for part, rate in zip(self.parts, rates, strict=True))
        kept = sum(part.share * (1 - rate) * part.right for part, rate in zip(self.parts, rates, strict=True))
        return lost / (lost + kept) if lost + kept else 1.0

    def flipped(self) -> "Strata":
        return Strata(tuple(k._replace(terms=k.terms.flipped(), wrong=k.right, right=k.wrong) for k in self.parts))


class Ranks(NamedTuple):
    """How many rows of a class, and how many `others`, have each score, from the lowest score up."""

    own: np.ndarray
    others: np.ndarray

    def flipped(self) -> "Ranks":
        return Ranks(self.others, self.own)


Detail = Fractions | Weighted | Strata | Ranks


class Terms(NamedTuple):
    """`n` terms whose mean, between 0 and 1, is `total` / `n`. The kind of their `detail` decides the theorem."""

    total: int | float
    n: int
    detail: Detail | None = None

    @property
    def mean(self) -> float:
        """One, if there are none."""
        return self.total / self.n if self.n else 1.0

    def flipped(self) -> "Terms":
        """One minus each. An upper bound on those gives a lower bound on these."""
        return Terms(self.n - self.total, self.n, self.detail and self.detail.flipped())
