"""Distributions whose true risks are known.

Each is uniform on a finite table of rows or of groups, and training rows are drawn from it with replacement. A
predictor's true risk is then its risk on the whole table.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet.claims.claim import Claim

_ROWS = 3000  # many times the rows of a fit, and quick to predict in full
_UNITS = 6000


class Population(NamedTuple):
    """The rows, their labels, and the unit that each belongs to."""

    X: Any
    y: np.ndarray
    units: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows of so many units, and each row's place among those."""
        drawn = rng.integers(self.units[-1] + 1, size=count)
        starts, sizes = np.searchsorted(self.units, drawn), np.bincount(self.units)[drawn]
        rows = np.concatenate([np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)])
        return rows, np.repeat(np.arange(count), sizes)


def array(name: str, version: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """ "coin": every point comes with both labels, so any predictor's risk is ½. The others can be learned."""
    rng = np.random.default_rng(version)
    if name == "coin text":
        words = rng.choice(list("abcdefgh"), (_ROWS // 2, 6, 4))
        texts = [[" ".join(map("".join, sentence))] for sentence in words]
        return np.array(2 * texts, object), np.arange(_ROWS) * 2 // _ROWS
    if name == "coin, many columns":
        X = rng.choice(np.array([-1, 1], np.float32), (_ROWS // 2, 2000))
        return np.tile(X, (2, 1)), np.arange(_ROWS) * 2 // _ROWS
    if name.startswith("coin"):
        X = np.tile(rng.normal(size=(_ROWS // 2, 144)), (2, 1))
        return X.reshape(-1, 1, 12, 12) if "images" in name else X, np.arange(_ROWS) * 2 // _ROWS
    if name == "ring":
        X = rng.normal(size=(_ROWS, 4))
        return X, ((np.hypot(X[:, 0], X[:, 1]) > 1.2) ^ (rng.random(_ROWS) < 0.05)).astype(int)
    y = rng.choice(3, _ROWS, p=[0.6, 0.3, 0.1]) if name == "three blobs" else rng.integers(2, size=_ROWS)
    X = rng.normal(size=(_ROWS, 36 if name == "images" else 6))
    X[:, :3] += 2.0 * np.eye(3)[y]
    return X.reshape(-1, 1, 6, 6) if name == "images" else X, y


def _table(name: str) -> Population:
    """Three classes, one of them rare, with columns to report by."""
    rng = np.random.default_rng(0)
    sizes = rng.choice([1, 2, 12], _UNITS) if name.startswith("groups") else np.ones(_UNITS, int)
    y = rng.choice(3, _UNITS, p=[0.6, 0.32, 0.08])
    # Groups of one row are harder, so that a mean over rows would flatter.
    apart = np.where(sizes == 1, 1.0, 2.0) if name.startswith("groups") else np.full(_UNITS, 2.0)
    X = rng.normal(size=(_UNITS, 3)) + apart[:, None] * np.eye(3)[y]
    if name == "groups of coins":
        X, y = rng.normal(size=(_UNITS, 3)), rng.integers(2, size=_UNITS)
    units = np.repeat(np.arange(_UNITS), sizes)
    X = X[units] + 0.02 * rng.normal(size=(len(units), 3))
    frame = pd.DataFrame(X.round() if name == "ties" else X, columns=["a", "b", "c"])
    frame = frame.assign(site=rng.integers(12, size=_UNITS)[units], sex=np.where(X[:, 0] > 0.5, "F", "M"))
    if name.endswith(("numbers", "ratings")):  # those of one sex are far harder to predict
        numbers = X[:, 1] + np.where(frame["sex"] == "F", 2.0, 0.5) * rng.standard_t(4, _UNITS)[units]
        return Population(frame, numbers.round() if name.endswith("ratings") else numbers, units)
    return Population(frame, y[units], units)


@cache
def population(name: str) -> Population:
    return _table(name) if name.startswith(("rare", "ties", "groups")) else Population(*array(name), np.arange(_ROWS))


class Said(NamedTuple):
    """What a model says of each row of a population."""

    predicted: np.ndarray
    abstains: np.ndarray
    covered: np.ndarray

    @classmethod
    def by(cls, estimator: Any, table: Population) -> "Said":
        X, y, _ = table
        abstains = estimator.abstains(X) if hasattr(estimator, "abstains") else np.zeros(len(y), bool)
        covered = np.ones(len(y), bool)
        if hasattr(estimator, "predict_interval"):
            low, high = estimator.predict_interval(X).T
            covered = (low <= y) & (y <= high)
        elif estimator.certificate_.coverage:
            covered = estimator.predict_set(X)[np.arange(len(y)), y]
        return cls(estimator.predict(X), abstains, covered)


def true_risk(claim: Claim, table: Population, answers: Said) -> float:
    """From the definitions, with none of the code that makes claims."""
    (frame, y, units), (said, abstains, covered) = table, answers
    c, everything = claim.label, np.ones(len(y), bool)
    loss, among = {
        "error": (said != y if claim.tolerance is None else np.abs(said - y) > claim.tolerance, everything),
        "miss": (said != c, y == c),
        "false_discovery": (y != c, said == c),
        "false_alarm": (said == c, y != c),
        "answered_error": (said != y, ~abstains),
        "abstention": (abstains, everything),
        "uncovered": (~covered, everything if c is None else y == c),
    }[claim.risk]
    if claim.subgroup is not None:
        among = among & (frame[claim.subgroup[0]].astype(str) == claim.subgroup[1]).to_numpy()
    rows = np.bincount(units[among])
    return float(np.mean(np.bincount(units[among], loss[among])[rows > 0] / rows[rows > 0])) if among.any() else 0.0
