"""Evidence that a claim no longer holds, which may be looked at after every row.

If each new loss has an expectation of at most the bound b, then Π (1 + λ(ℓ − b)) is a supermartingale for each bet
λ < 1/b. A new such product starts at every row, with a weight of its own, so a long quiet time does not dull the
alarm. The weights add up to one, so by Ville's inequality the total ever reaches 1/δ with probability δ at most.
"""

import math
from typing import NamedTuple, cast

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


def stream_of(question: Question, rows: Evaluation, outcomes: Outcomes) -> Stream | None:
    """Groups come in the order in which they begin. None if the claim needs a plain sample, and this is none."""
    metric, design, true, classes = question.metric, rows.design, rows.truth.values, len(rows.truth.labels)
    c = None if question.label is None else list(rows.truth.labels).index(question.label)
    if metric is MISORDERED:
        return _of_pairs(true == c, MISORDERED.ranking(outcomes, cast(int, c))) if design.is_plain else None
    losses, counted, _ = metric.losses(outcomes, c)
    counted = counted & ~np.isnan(losses) & rows.truth.subgroups.get(question.subgroup, True)  # type: ignore[arg-type]
    if metric is BALANCED_ERROR or metric.depends_on_mix(question.label, len(rows.prevalence)):
        shares = np.full(classes, 1 / classes) if metric is BALANCED_ERROR else [k for _, k in rows.prevalence]
        return _at_mix(metric.scaled(losses), counted, true, np.array(shares)) if design.is_plain else None
    values = metric.of_group(design.by_unit(metric.scaled(losses), counted))
    weights = np.ones(len(values)) if design.weights is None else design.by_unit(design.weights, counted)
    if design.groups is None:
        return Stream(values, weights, np.flatnonzero(counted))
    last = np.zeros(design.groups.max() + 1, int)
    last[design.groups] = np.arange(len(true))
    return Stream(values, weights, np.maximum.accumulate(last[np.unique(design.groups[counted])]))


def _of_pairs(own: np.ndarray, scores: np.ndarray) -> Stream:
    """Each loss takes the next of the class's `own` rows, and the next other row."""
    count = min(own.sum(), np.sum(~own))
    first, second = np.flatnonzero(own)[:count], np.flatnonzero(~own)[:count]
    return Stream((np.sign(scores[second] - scores[first]) + 1) / 2, np.ones(count), np.maximum(first, second))


def _at_mix(losses: np.ndarray, counted: np.ndarray, true: np.ndarray, shares: np.ndarray) -> Stream:
    """The rows are cut into the shortest blocks that have every class, and in each the classes get these `shares`.

    The cuts read only the labels, given which the rows of each class are still independent draws from it.
    """
    ends, seen = [], set()
    for row, label in enumerate(true.tolist()):
        seen.add(label)
        if len(seen) == len(shares):
            ends.append(row)
            seen.clear()
    blocks = np.searchsorted(ends, np.arange(len(true)))
    cells = blocks * len(shares) + true
    mass = shares[true] / np.bincount(cells)[cells] * counted
    lost, weights = (np.bincount(blocks, each)[: len(ends)] for each in (np.nan_to_num(losses) * mass, mass))
    return Stream(lost / weights.clip(1e-300), weights.clip(max=1), np.array(ends, int))
