"""What a claim can be about. To claim another risk, define it here and list it in `RISKS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Label = bool | int | float | str
Event = Callable[[Any, Any, Any], Any]
"""From the rows' true classes, their predicted classes and the class in question, all as indices, to a mask."""


class Outcomes(NamedTuple):
    """What a deterministic predictor did on some rows. `unsure` marks those that rounding could flip."""

    true: np.ndarray
    predicted: np.ndarray
    unsure: np.ndarray


class Tally(NamedTuple):
    """Of the `n` rows that meet a risk's condition, `errors` have its loss or are `near_ties`.

    `table` claims share one δ.
    """

    risk: str
    errors: int
    n: int
    near_ties: int = 0
    label: Label | None = None
    table: int = 1


@dataclass(frozen=True)
class Risk:
    """A loss of 0 or 1, averaged over the rows that meet a condition.

    Attributes:
        name: Its key in `RISKS`, in claims and in model files.
        words: What a reader is told that it is. "{label}" stands for the class.
        loss: Which rows are a loss.
        among: Which rows count; by default, all.
        by_class: Whether it is claimed for each class, as one table that holds jointly.

    >>> miss = Risk("miss", "share of {label} that is missed", loss=lambda true, predicted, c: predicted != c,
    ...             among=lambda true, predicted, c: true == c, by_class=True)
    >>> outcomes = Outcomes(np.array([0, 1, 1]), np.array([0, 0, 1]), np.zeros(3, bool))
    >>> [(tally.label, tally.errors, tally.n) for tally in miss.tallies(outcomes, ["no", "yes"])]
    [('no', 0, 1), ('yes', 1, 2)]
    """

    name: str
    words: str
    loss: Event
    among: Event = lambda true, predicted, c: True
    by_class: bool = False

    def tallies(self, outcomes: Outcomes, labels: Sequence[Label]) -> Iterator[Tally]:
        """Its count on these rows, or its count for each class."""
        if not self.by_class:
            yield Tally(self.name, *self._count(outcomes, len(labels), None))
            return
        for c, label in enumerate(labels):
            yield Tally(self.name, *self._count(outcomes, len(labels), c), label, len(labels))

    def _count(self, outcomes: Outcomes, classes: int, c: int | None) -> tuple[int, int, int]:
        true, predicted, unsure = outcomes
        counted = np.broadcast_to(self.among(true, predicted, c), true.shape).copy()
        # Another runtime could predict any class for an unsure row, so it is a loss wherever it could count.
        every = np.arange(classes)
        could_count = np.asarray(np.broadcast_to(self.among(every[:, None], every, c), (classes, classes)).any(1))
        counted[unsure] = could_count[true[unsure]]
        return (
            int((counted & (self.loss(true, predicted, c) | unsure)).sum()),
            int(counted.sum()),
            int((counted & unsure).sum()),
        )


ERROR = Risk("error", "error", loss=lambda true, predicted, c: predicted != true)

RISKS = {risk.name: risk for risk in (ERROR,)}
"""A predictor that was built without the bound rows gets a claim on each of these."""


def tally_risks(outcomes: Outcomes, labels: Sequence[Label]) -> list[Tally]:
    return [tally for risk in RISKS.values() for tally in risk.tallies(outcomes, labels)]
