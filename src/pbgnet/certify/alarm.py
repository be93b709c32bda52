"""Evidence that a claim no longer holds, which may be looked at after every row.

If each new loss has an expectation of at most the bound b, then Π (1 + λ(ℓ − b)) is a supermartingale for each bet
λ < 1/b. A new such product starts at every row, with a weight of its own, so a long quiet time does not dull the
alarm. The weights add up to one, so by Ville's inequality the total ever reaches 1/δ with probability δ at most.
"""

import math
from typing import NamedTuple

import numpy as np

from pbgnet.certify.counting import Evaluation
from pbgnet.claims.metrics import BALANCED_ERROR, MISORDERED, Outcomes
from pbgnet.claims.plan import Question

# The rises that the bets suit, in standard deviations of one loss.
_RISES = 0.02 * 2.0 ** np.arange(7)
_MOST_STAKED = 0.9
# After t losses, the weight that is left for later starts is 1/√(1 + t/this).
_HORIZON = 2000


class Stream(NamedTuple):
    """Independent `losses` in order, with `weights` of at most one. Each is known once the row at its position is."""

    losses: np.ndarray
    weights: np.ndarray
    positions: np.ndarray


def log_evidence(stream: Stream, bound: float) -> np.ndarray:
    """The logarithm of the total after each loss."""
    left = 1 / np.sqrt(1 + np.arange(len(stream.losses) + 1) / _HORIZON)
    starts, total = np.log(-np.diff(left)), np.log(left[1:])
    gains = stream.weights * (stream.losses - bound)
    for bet in np.minimum(_RISES / math.sqrt(bound * (1 - bound)), _MOST_STAKED / bound):
        steps = np.log1p(bet * gains)
        wealth = np.cumsum(steps)
        total = np.logaddexp(total, wealth + np.logaddexp.accumulate(starts - wealth + steps) - math.log(len(_RISES)))
    return total


def stream_of(question: Question, rows: Evaluation, outcomes: Outcomes) -> Stream:
    """Groups come in the order in which they begin."""
    metric, design, true = question.metric, rows.design, rows.truth.values
    c = None if question.label is None else list(rows.truth.labels).index(question.label)
    if metric in (MISORDERED, BALANCED_ERROR):
        return _across_classes(c, rows, outcomes)
    losses, counted, _ = metric.losses(outcomes, c)
    counted = counted & ~np.isnan(losses) & rows.truth.subgroups.get(question.subgroup, True)  # type: ignore[arg-type]
    values = metric.of_group(design.by_unit(metric.scaled(losses), counted))
    weights = np.ones(len(values)) if design.weights is None else design.by_unit(design.weights, counted)
    if design.groups is None:
        return Stream(values, weights, np.flatnonzero(counted))
    last = np.zeros(design.groups.max() + 1, int)
    last[design.groups] = np.arange(len(true))
    return Stream(values, weights, np.maximum.accumulate(last[np.unique(design.groups[counted])]))


def _across_classes(c: int | None, rows: Evaluation, outcomes: Outcomes) -> Stream:
    """Each loss takes the next row of every class; or for ROC AUC, the next of the class `c` and the next other one."""
    true, design = rows.truth.values, rows.design
    kinds = [true == k for k in range(len(rows.truth.labels))] if c is None else [true == c, true != c]
    queues = [np.flatnonzero(each) for each in kinds]
    count = min(map(len, queues)) if design.is_plain else 0
    tuples = np.array([each[:count] for each in queues])
    if c is None:
        losses = BALANCED_ERROR.loss(outcomes)[tuples].mean(0)
    else:
        own, other = MISORDERED.ranking(outcomes, c)[tuples]
        losses = (np.sign(other - own) + 1) / 2
    return Stream(losses, np.ones(count), tuples.max(0))
