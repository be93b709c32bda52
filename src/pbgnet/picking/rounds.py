"""Pick-to-Learn (Paccagnan, Campi and Garatti 2023): pick rows that the model gets wrong, and train on those alone.

Its theorem needs that a run on any subset of the rows which keeps the picked ones is the same run. So the learner
draws no random number and reads no other row, and the size of each round is fixed by the numbers of rows.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pbgnet.predictors.operations import Bumps
from pbgnet.tables.rows import slices
from pbgnet.threads import in_threads

# These are part of the file's format, as `verify` replays the run.
ROUNDS_BETWEEN_STOPS = 4
# A round picks this percentage of all that earlier ones could, and at least this percentage of the starting rows.
_GROWTH, _OF_START = 6, 1
_ENOUGH_PICKS = 3000
# A row whose class leads by no more is picked. Rows that are far from every unit tie, and rounding must not decide.
_LEAST_LEAD = 1e-3
# A unit's exponent is this times the squared distance, over the variance of the centres.
_SHARPNESS = 0.4
_RIDGE = 0.1
# The last picks swing the weights, so a running mean takes their place. It keeps this share in each round.
_MEMORY = 0.75
_ROWS_AT_ONCE = 256
_ERRORS_TO_ESTIMATE_BY, _PARTS = 4000, 16

Features = Callable[[slice], np.ndarray]


def round_sizes(rows: int, starting: int) -> list[int]:
    """The most rows that each round may pick."""
    sizes: list[int] = []
    while sum(sizes) < min(rows, _ENOUGH_PICKS) or len(sizes) % ROUNDS_BETWEEN_STOPS:
        sizes.append(max(100, _OF_START * starting, _GROWTH * sum(sizes)) // 100)
    return sizes


@dataclass(frozen=True)
class Learner:
    """A Gaussian unit on each of its rows, and a last layer by ridge regression."""

    units: Bumps
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def blank(cls, inputs: int, classes: int) -> "Learner":
        return cls(Bumps(np.empty((0, inputs)), 1.0), np.empty(0, np.int64), np.empty((0, classes)))

    def with_rows(self, x: np.ndarray, labels: np.ndarray) -> "Learner":
        centres, labels = np.vstack([self.units.centres, x]), np.append(self.labels, labels)
        variance, classes = (centres - centres[0]).var(0).sum() or 1.0, self.weights.shape[1]
        units = Bumps(centres, float(_SHARPNESS / variance))
        gram = np.empty((len(centres), len(centres)))
        parts = slices(len(gram), _ROWS_AT_ONCE)
        for part, block in zip(parts, in_threads(lambda k: units(centres[k]), parts), strict=True):
            gram[part] = block
        gram[np.diag_indices_from(gram)] += _RIDGE
        factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        latest = cho_solve(factor, np.eye(classes)[labels] - 1 / classes, check_finite=False)
        return Learner(units, labels, _MEMORY * np.pad(self.weights, [(0, len(x)), (0, 0)]) + (1 - _MEMORY) * latest)

    def gets_wrong(self, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
        scores, rows = self.units(x) @ self.weights, np.arange(len(x))
        own = scores[rows, labels]
        scores[rows, labels] = -np.inf
        return own - scores.max(1) <= _LEAST_LEAD


@dataclass(frozen=True)
class Stop:
    """A run after so many `rounds`. It picked the `rows`, each in its `round`.

    `kept` is the number of picked rows, plus an estimate of how many other rows are still wrong.
    """

    learner: Learner
    rounds: int
    rows: np.ndarray
    round: np.ndarray
    kept: int


def run_rounds(
    learner: Learner, features: Features, labels: np.ndarray, sizes: list[int], copies: np.ndarray | None = None
) -> Iterator[Stop]:
    """The rows are in the split's random order. One that the learner holds already is not picked again.

    Nor is any of the `copies` picked, so the run on the distinct rows alone is this run, and has its own bound.
    """
    pickable = np.ones(len(labels), bool) if copies is None else ~copies
    batches, rows, rounds = slices(len(labels), _ROWS_AT_ONCE), list[int](), list[int]()
    held = {(x.tobytes(), label) for x, label in zip(learner.units.centres, learner.labels, strict=True)}

    def wrong_rows(learner: Learner) -> Iterator[tuple[int, np.ndarray]]:
        for part in batches:
            x, own = features(part), labels[part]
            for k in np.flatnonzero(learner.gets_wrong(x, own) & pickable[part]):
                if (key := (x[k].tobytes(), own[k])) not in held:
                    held.add(key)
                    yield part.start + k, x[k]

    for number, size in enumerate(sizes):
        picked = dict(islice(wrong_rows(learner), size))
        rows, rounds = [*rows, *picked], rounds + [number] * len(picked)
        x = np.reshape(list(picked.values()), (len(picked), learner.units.centres.shape[1]))
        learner = learner.with_rows(x, labels[list(picked)])
        if (number + 1) % ROUNDS_BETWEEN_STOPS == 0:
            picks = np.array(rows, np.int64)
            kept = len(picks) + _others_wrong(learner, features, labels, picks)
            yield Stop(learner, number + 1, picks, np.array(rounds, np.int64), kept)


def _others_wrong(learner: Learner, features: Features, labels: np.ndarray, picks: np.ndarray) -> int:
    """How many unpicked rows are wrong. A large count is estimated from some of the rows.

    It only chooses among the stops. Each stop has its share of δ, and the bound counts the errors exactly.
    """
    others, wrong, seen = ~np.isin(np.arange(len(labels)), picks), 0, 0
    # Most wrong rows near the start have been picked, so the batches are interleaved to keep the estimate fair.
    batches = sorted(slices(len(labels), _ROWS_AT_ONCE), key=lambda part: part.start // _ROWS_AT_ONCE % _PARTS)
    with closing(in_threads(lambda k: learner.gets_wrong(features(k), labels[k]), batches)) as results:
        for part, found in zip(batches, results, strict=True):
            wrong, seen = wrong + int(found[others[part]].sum()), seen + int(others[part].sum())
            if wrong >= _ERRORS_TO_ESTIMATE_BY:
                return round(wrong * others.sum() / seen)
    return wrong
