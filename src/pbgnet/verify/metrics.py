"""Each metric once more, as docs/model-file.md specifies it. A new one in `claims/metrics.py` needs its twin here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Results(NamedTuple):
    """What a predictor did on the bound rows.

    Attributes:
        predicted: Each row's class. For numbers it is not read, and `wrong` says which are off by too much.
        unsure: The rows that rounding could turn.
        answered: The rows that get an answer, if the predictor abstains. Rounding could turn an `unsure_answer`.
    """

    true: np.ndarray
    predicted: np.ndarray
    wrong: np.ndarray
    unsure: np.ndarray
    answered: Any = None
    unsure_answer: Any = None
    covered: Any = None
    probabilities: Any = None


class Twin(NamedTuple):
    """From the results and a class, `losses` gives each row's loss, between `low` and `high`, and which rows count.

    Attributes:
        binary: Whether each loss is `low` or `high`.
        selects: Whether the predictor decides which rows count.
        abstentions: Whether it counts an abstention as one, and so changes with a threshold for answering.
    """

    losses: Callable[[Results, Any], tuple[Any, Any]]
    binary: bool = True
    selects: bool = False
    abstentions: bool = False
    low: float = 0.0
    high: float = 1.0


TWINS = {
    "error": Twin(lambda r, c: (r.wrong | r.unsure, True)),
    "miss": Twin(lambda r, c: (r.wrong | r.unsure, r.true == c)),
    "false_alarm": Twin(lambda r, c: ((r.predicted == c) | r.unsure, r.true != c)),
    "false_discovery": Twin(lambda r, c: (r.wrong | r.unsure, (r.predicted == c) | r.unsure), selects=True),
    "answered_error": Twin(
        lambda r, c: (r.wrong | r.unsure_answer, r.answered | r.unsure_answer), selects=True, abstentions=True
    ),
    "abstention": Twin(lambda r, c: (~r.answered | r.unsure_answer, True), abstentions=True),
    "uncovered": Twin(lambda r, c: (~r.covered, c is None or r.true == c)),
}


def of_classes(true: np.ndarray, predicted: np.ndarray, unsure: np.ndarray) -> Results:
    return Results(true, predicted, predicted != true, unsure)


def count(
    risk: str, c: int | None, results: Results, within: np.ndarray | bool, groups: np.ndarray | None
) -> tuple[float, int]:
    """The sum of the terms, each scaled to [0, 1], and their number. With `groups`, a term is a group's mean."""
    twin = TWINS[risk]
    losses, among = twin.losses(results, c)
    counted = np.broadcast_to(among & within, len(losses))
    losses = losses[counted] if losses.dtype == bool else (losses[counted] - twin.low) / (twin.high - twin.low)
    if groups is None:
        return int(losses.sum()) if losses.dtype == bool else math.fsum(losses), len(losses)
    sizes = np.bincount(groups[counted])
    return math.fsum(np.bincount(groups[counted], losses) / sizes.clip(1)), int(np.count_nonzero(sizes))
