"""Tests of a user's estimator, on the answers that it gave for the held-out rows. They only ever refuse or drop."""

from collections.abc import Callable

import numpy as np

from pbgnet.errors import VoidCertificateError
from pbgnet.fitting.probes import PROBE_TOLERANCE, check_row_by_row

Answers = tuple[np.ndarray | None, np.ndarray]
"""Each row's predicted class, unless the target is a number; and (rows, columns) of scores or numbers."""

_PLACES = 4  # each costs two calls of the estimator
_NEIGHBOURS = 32
_FEWEST_TO_JUDGE = 5  # rows of one predicted class


def refuse_batch_dependence(answer: Callable[[np.ndarray], Answers], together: Answers) -> None:
    """`answer` takes the positions of some rows. `together` is what it gave for all of them in one batch.

    Rows are asked again alone, and among rows with like answers, where a rule such as "the top fifth" must give way.
    """
    classes, numbers = together
    order = np.lexsort([*numbers.T[:2], np.zeros(len(numbers)) if classes is None else classes])
    if numbers.shape[1]:
        spread = order[np.linspace(0, len(order) - 1, 8).astype(int)]
        check_row_by_row(lambda rows: answer(rows[:, 0])[1], spread[:, None], "estimator")
    varying = np.ptp(numbers, axis=0) > 0
    allowance = PROBE_TOLERANCE * np.abs(numbers[:, varying]).max(initial=0)
    # Rounding varies with the batch, and may decide between two classes whose scores are almost equal.
    tied = np.zeros(len(numbers), bool)
    if classes is not None and varying.any():
        usual_size = np.median(np.abs(numbers[:, varying]).max(axis=1))
        tied = np.ptp(np.sort(numbers, axis=1)[:, -2:], axis=1) <= PROBE_TOLERANCE * usual_size
    for place in np.linspace(0, len(order) - 1, _PLACES).astype(int):
        around = order[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
        for rows in (order[[place]], around):
            again, numbers_again = answer(rows)
            moved = (np.abs(numbers_again - numbers[rows])[:, varying] > allowance).any()
            if moved or (classes is not None and ((again != classes[rows]) & ~tied[rows]).any()):
                raise VoidCertificateError(
                    "The estimator gives a row other outputs in one batch than in another. Remove whatever is random "
                    "or mixes rows, in predict too, such as a quantile of the batch. For a threshold, set "
                    "max_miss_rate or min_precision."
                )


def are_class_scores(predicted: np.ndarray, scores: np.ndarray) -> bool:
    """Whether each class mostly has the highest score where it is predicted. Scores for pairs of classes do not."""
    best = scores[np.arange(len(scores)), predicted] == scores.max(axis=1)
    counts, agreeing = np.bincount(predicted), np.bincount(predicted, best)
    return bool(best.mean() >= 0.5 and not ((counts >= _FEWEST_TO_JUDGE) & (agreeing < counts / 2)).any())
