"""Rows that are copied, or that belong together in ways that their labels hardly show. The cases are as in `misuse`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from pbgnet.estimators.certified import CertifiedClassifier, CertifiedRegressor
from pbgnet.experiments.validity import DELTA, Case
from pbgnet.predictions.arrays import certify_predictions

_NEW_ROWS = 4000


def _fitted(wrapper: Any, estimator: Any, rng: np.random.Generator, overruled: bool) -> Any:
    return wrapper(estimator, delta=DELTA, independent=overruled, random_state=int(rng.integers(2**32)), verbose=False)


def _errs_more(model: Any, X: Any, y: np.ndarray) -> bool:
    return bool(np.mean(model.predict(X) != y) > model.certificate_.prediction_bound)


def _two_sites(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At the hard site, the labels are coin flips."""
    X, hard = rng.normal(size=(rows, 3)), rng.random(rows) < 0.5
    return np.column_stack([X, 9 * hard]), np.where(hard, rng.random(rows) < 0.5, X[:, 0] > 0), hard


def _one_site_twice(rng: np.random.Generator, overruled: bool) -> bool:
    X, y, hard = _two_sites(rng, 1000)
    rows = rng.permutation(np.append(np.arange(len(y)), np.flatnonzero(hard)))
    model = _fitted(CertifiedClassifier, KNeighborsClassifier(1), rng, overruled).fit(X[rows], y[rows])
    return _errs_more(model, *_two_sites(rng, _NEW_ROWS)[:2])


def _natural_repeats(rng: np.random.Generator, overruled: bool) -> bool:
    """Independent rows, of which half are one of three common ones with noisy labels. Overruled, each counts once."""

    def draw(rows: int) -> tuple[np.ndarray, np.ndarray]:
        X, common = rng.normal(size=(rows, 3)), rng.random(rows) < 0.5
        X[common] = 2 * np.eye(3)[rng.integers(3, size=common.sum())] + 1
        return X, (X[:, 0] > 0) ^ (common & (rng.random(rows) < 0.2))

    X, y = draw(2000)
    rows = np.sort(np.unique(np.column_stack([X, y]), axis=0, return_index=True)[1]) if overruled else slice(None)
    model = _fitted(CertifiedClassifier, LogisticRegression(), rng, overruled).fit(X[rows], y[rows])
    return _errs_more(model, *draw(10 * _NEW_ROWS))


def _scores_pasted(rng: np.random.Generator, overruled: bool) -> bool:
    """Scores that are uniform and calibrated err on a quarter of the rows."""
    scores = rng.random(200)
    y = rng.random(200) < scores
    c = certify_predictions(np.tile(y, 20), scores=np.tile(scores, 20), delta=DELTA, independent=overruled)
    return bool(c.prediction_bound < 0.25)


def _answers_to_one_prompt(rng: np.random.Generator, overruled: bool) -> bool:
    """The model is right 98% of the time on most prompts and 8% on the others, and so errs on 20% in all."""
    prompts = np.array([f"What follows {a} and {b} in the list?" for a, b in rng.integers(10**6, size=(60, 2))])
    asked = np.repeat(np.arange(60), 20)
    y, known = rng.integers(4, size=60)[asked], (rng.random(60) < 0.8)[asked]
    answers = np.where(rng.random(len(y)) < np.where(known, 0.98, 0.08), y, (y + 1) % 4)
    by = {"prompt": pd.Categorical(prompts[asked])}  # which is how arrays carry a further column
    c = certify_predictions(y, answers, report_by=by, delta=DELTA, independent=overruled)
    return bool(c.prediction_bound < 0.2)


def _leaves_more_uncovered(
    rng: np.random.Generator, overruled: bool, draw: Callable[[int, int], tuple[pd.DataFrame, np.ndarray]], rows: int
) -> bool:
    model = _fitted(CertifiedRegressor, ExtraTreesRegressor(15), rng, overruled).fit(*draw(0, rows))
    X, y = draw(rows, rows + _NEW_ROWS)
    low, high = model.predict_interval(X).T
    return bool(np.mean((y < low) | (y > high)) > 0.1)


def _own_gains(rng: np.random.Generator, overruled: bool) -> bool:
    gains = rng.normal(1, 0.15, 100)

    def draw(first: int, last: int) -> tuple[pd.DataFrame, np.ndarray]:
        subject, x = np.arange(first, last) // 60, rng.uniform(0, 10, last - first)
        return pd.DataFrame({"subject": subject, "x": x}), gains[subject] * x + 0.1 * rng.normal(size=len(x))

    return _leaves_more_uncovered(rng, overruled, draw, 900)


def _daily_drift(rng: np.random.Generator, overruled: bool) -> bool:
    def draw(first: int, last: int) -> tuple[pd.DataFrame, np.ndarray]:
        day, x = np.arange(first, last), rng.normal(size=last - first)
        return pd.DataFrame({"day": day, "x": x}), 10 * x + day / 100 + 0.3 * rng.normal(size=len(x))

    return _leaves_more_uncovered(rng, overruled, draw, 500)


def _long_spells(rng: np.random.Generator, overruled: bool) -> bool:
    """Conditions last for 1,000 rows. The commoner class makes up 98% or 2% of a spell, and 69.2% of all rows."""
    usual = np.repeat(rng.random(40) < 0.7, 1000)
    y = usual ^ (rng.random(len(usual)) < 0.02)
    model = _fitted(CertifiedClassifier, DummyClassifier(strategy="constant", constant=1), rng, overruled)
    model.fit(rng.normal(size=(len(y), 1)), y * 1, time="row-order")
    return bool(model.certificate_.prediction_bound < 0.308)


def _months_as_decimals(rng: np.random.Generator, overruled: bool) -> bool:
    """Each year's label follows another column. Overruled, 01.2019 is a number, so every year is trained on."""
    years, x = np.arange(3600) // 720, rng.normal(size=(3600, 5))
    months = np.arange(3600) // 60 % 12 + 1 + (2015 + years) / 10_000
    time = np.unique(months, return_inverse=True)[1] if overruled else months
    model = _fitted(CertifiedClassifier, KNeighborsClassifier(), rng, overruled)
    model.fit(np.column_stack([x, 9 * years]), x[np.arange(3600), years] > 0, time=time)
    return bool(model.certificate_.prediction_bound < 0.5)  # in a new year, the label is a coin flip


CASES: dict[str, Case] = {
    "one site pasted twice": _one_site_twice,
    "natural repeats": _natural_repeats,
    "a column of scores, pasted": _scores_pasted,
    "several answers to each prompt": _answers_to_one_prompt,
    "a number, with each subject's own gain": _own_gains,
    "a number that drifts by the day": _daily_drift,
    "spells of 1,000 rows, with time=": _long_spells,
    "months such as 01.2019, with time=": _months_as_decimals,
}
