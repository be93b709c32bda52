"""Each metric once more, as docs/model-file.md specifies it. A new one in `claims/metrics.py` needs its twin here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax


class Results(NamedTuple):
    """What a predictor did on the bound rows.

    Attributes:
        predicted: Each row's class. For numbers it is not read, and `wrong` says which are off by too much.
        unsure: The rows that rounding could turn.
        answered: The rows that get an answer, if the predictor abstains. Rounding could turn an `unsure_answer`.
        scores: In log-odds. Rounding could move them by `score_error`.
        grades: Each row's distance from the best grade, as a share of their range.
    """

    true: np.ndarray
    predicted: np.ndarray
    wrong: np.ndarray
    unsure: np.ndarray
    answered: Any = None
    unsure_answer: Any = None
    covered: Any = None
    scores: Any = None
    score_error: Any = None
    grades: Any = None

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.scores, axis=1)


class Twin(NamedTuple):
    """From the results and a class, `losses` gives each row's loss, between `low` and `high`, and which rows count.

    Attributes:
        binary: Whether each loss is `low` or `high`.
        selects: Whether the predictor decides which rows count.
        abstentions: Whether it counts an abstention as one, and so changes with a threshold for answering.
        of_scores: Whether it reads the scores alone, and so changes with no threshold.
        own: Whether the wrong and the right rows of its class count, and `others` likewise, if those settle it.
        mix: The fewest classes with which it depends on their mix.
        rounding: What its bound adds for the rounding of each loss.
    """

    losses: Callable[[Results, Any], tuple[Any, Any]]
    binary: bool = True
    selects: bool = False
    abstentions: bool = False
    low: float = 0.0
    high: float = 1.0
    of_scores: bool = False
    own: tuple[bool, bool] = (True, True)
    others: tuple[bool, bool] = (True, True)
    mix: float = 2
    rounding: float = 1e-9


def _jaccard(r: Results, c: int) -> tuple[Any, Any]:
    return r.wrong | r.unsure, (r.true == c) | (r.predicted == c) | r.unsure


def _squared_errors(r: Results) -> np.ndarray:
    return np.square(r.probabilities - (r.true[:, None] == np.arange(r.scores.shape[1]))).sum(1)


def _outside_top(k: int) -> Twin:
    def losses(r: Results, _: None) -> tuple[Any, Any]:
        own = r.true[:, None] == np.arange(r.scores.shape[1])
        rivals = np.where(own, -np.inf, r.scores + r.score_error)
        return np.sum(rivals >= (r.scores - r.score_error)[own][:, None], axis=1) >= k, True

    return Twin(losses, of_scores=True)


def _log_odds(r: Results, c: int) -> tuple[Any, Any]:
    """In place of losses: the scores to rank the rows by, and which rows are of the class."""
    rest = logsumexp(r.scores[:, np.arange(r.scores.shape[1]) != c], axis=1)
    return np.rint((r.scores[:, c] - rest) * 2**27), r.true == c


TWINS = {
    "error": Twin(lambda r, c: (r.wrong | r.unsure, True)),
    "miss": Twin(lambda r, c: (r.wrong | r.unsure, r.true == c), mix=math.inf),
    "false_alarm": Twin(lambda r, c: ((r.predicted == c) | r.unsure, r.true != c), own=(False, False), mix=3),
    "false_discovery": Twin(
        lambda r, c: (r.wrong | r.unsure, (r.predicted == c) | r.unsure),
        selects=True,
        own=(False, True),
        others=(True, False),
    ),
    "false_omission": Twin(
        lambda r, c: ((r.true == c) | r.unsure, (r.predicted != c) | r.unsure),
        selects=True,
        own=(True, False),
        others=(False, True),
    ),
    "jaccard": Twin(_jaccard, selects=True, others=(True, False)),
    "group_f1": Twin(_jaccard, selects=True),
    "balanced_error": Twin(lambda r, c: (r.wrong | r.unsure, True), mix=math.inf),
    "brier": Twin(lambda r, c: (_squared_errors(r) / 2, True), binary=False, of_scores=True, rounding=1e-5),
    "brier_sum": Twin(lambda r, c: (_squared_errors(r), True), binary=False, high=2.0, of_scores=True, rounding=1e-5),
    "misordered": Twin(_log_odds, binary=False, of_scores=True, mix=3, rounding=1e-5),
    "grade": Twin(lambda r, c: (r.grades, True), binary=False),
    **{f"outside_top_{k}": _outside_top(k) for k in range(1, 101)},
    "answered_error": Twin(
        lambda r, c: (r.wrong | r.unsure_answer, r.answered | r.unsure_answer), selects=True, abstentions=True
    ),
    "abstention": Twin(lambda r, c: (~r.answered | r.unsure_answer, True), abstentions=True),
    "uncovered": Twin(lambda r, c: (~r.covered, c is None or r.true == c)),
}


def of_classes(true: np.ndarray, predicted: np.ndarray, unsure: np.ndarray) -> Results:
    return Results(true, predicted, predicted != true, unsure)
