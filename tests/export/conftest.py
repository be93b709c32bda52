import numpy as np
import pandas as pd
import pytest

from pbgnet import PBGNetClassifier


@pytest.fixture(scope="session")
def table():
    """Makes a table with numbers, missing cells, a category, a date and an id, and its labels."""

    def make(n=400, classes=2, seed=0):
        rng = np.random.default_rng(seed)
        size, colour = rng.normal(size=n), rng.choice(["Red", "green", "blue"], n)
        signal = size + (colour == "Red") + 0.3 * rng.normal(size=n)
        X = pd.DataFrame(
            {
                "id": [f"row {seed} {i}" for i in range(n)],
                "size": np.where(rng.random(n) < 0.1, np.nan, size),
                "colour": np.where(rng.random(n) < 0.1, "?", colour),
                "noise": rng.exponential(1000, n),
                "day": (np.datetime64("2020-01-01") + rng.integers(0, 900, n)).astype(str),
            }
        )
        return X, np.array(["low", "mittel ü", "top"])[np.digitize(signal, [0.0, 0.9][: classes - 1])]

    return make


@pytest.fixture(scope="session")
def fit():
    def fitted(X, y, hidden=(), kind=PBGNetClassifier, **settings):
        small = {"prior": "learned", "prior_fraction": 0.4, "epochs": 5}
        return kind(hidden, **{**small, "delta": 0.05, "random_state": 0, **settings}).fit(X, y)

    return fitted
