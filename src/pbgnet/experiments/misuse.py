"""Ordinary ways to break a certificate's assumptions. Each must be stopped, or give a true certificate.

A case is run as a user would run it, and once more with its guard overruled. Then its certificate must be false, or
the case would show nothing.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pbgnet import custom
from pbgnet.certify.inequalities import clopper_pearson
from pbgnet.checking.checkup import check
from pbgnet.claims.certificate import Certificate
from pbgnet.estimators.networks import PBGNetClassifier
from pbgnet.experiments import dependence, pretrained
from pbgnet.experiments.validity import DELTA, Case, Trial

Rows = tuple[pd.DataFrame, np.ndarray]


def _classifier(rng: np.random.Generator, **parameters: Any) -> PBGNetClassifier:
    """One that can learn rows by heart, as the default can, but is quick."""
    quick: dict[str, Any] = {"epochs": 5, "prior_epochs": 150, "prior_fraction": 0.6, "verbose": False}
    return PBGNetClassifier((64,), delta=DELTA, random_state=int(rng.integers(2**32)), **quick | parameters)


def _beats_a_coin(c: Certificate | None) -> bool:
    """The labels of most cases are coin flips, so that any predictor errs on half of all new rows."""
    return c is not None and c.claim().bound < 0.5


def _coins(rng: np.random.Generator, rows: int, columns: int = 8) -> Rows:
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x"), rng.integers(2, size=rows)


def _visits(rng: np.random.Generator, people: int, visits: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """In random order, and with the person that each row is of."""
    X, person = _coins(rng, people)[0], rng.permutation(np.repeat(np.arange(people), visits))
    X = X.iloc[person].reset_index(drop=True)
    return X + 0.1 * rng.normal(size=X.shape), (rng.permutation(people) % 2)[person], person


def _people(
    rng: np.random.Generator, overruled: bool, *, name: str, people: int, visits: int, spelling: str = ""
) -> bool:
    X, y, person = _visits(rng, people, visits)
    ids = rng.choice(10**9, people, replace=False)[person]
    counts = pd.Series(person).groupby(person).cumcount()
    X[name] = [spelling.format(*each) for each in zip(person, counts, strict=True)] if spelling else ids
    return _beats_a_coin(_classifier(rng, independent=overruled).fit(X, y).certificate_)


def _matches(rng: np.random.Generator, overruled: bool) -> bool:
    X, y, match = _visits(rng, 50, 8)
    order = np.argsort(match, kind="stable")
    return _beats_a_coin(_classifier(rng, independent=overruled).fit(X.iloc[order], y[order]).certificate_)


def _groups_in_another_order(rng: np.random.Generator, overruled: bool) -> bool:
    X, y, person = _visits(rng, 60, 6)
    groups = pd.Series(person).sample(frac=1, random_state=rng)
    model = _classifier(rng, independent=overruled).fit(X, y, groups.to_numpy() if overruled else groups)
    return _beats_a_coin(model.certificate_)


def _minutes(rng: np.random.Generator, overruled: bool, *, time: str | None = None) -> bool:
    """Spells of twenty minutes, each with a label and readings of its own."""
    X, y, spell = _visits(rng, 40, 20)
    order = np.argsort(spell, kind="stable")
    X = X.iloc[order].assign(time=pd.date_range("2024-03-04", periods=len(y), freq="min"))
    model = _classifier(rng, independent=overruled).fit(X, y[order], time=None if overruled else time)
    return _beats_a_coin(model.certificate_)


def _pasted_twice(rng: np.random.Generator, overruled: bool) -> bool:
    X, y = _coins(rng, 200, 40)
    X, y = pd.concat([X, X], ignore_index=True), np.tile(y, 2)
    return _beats_a_coin(_classifier(rng, independent=overruled).fit(X, y).certificate_)


def _filled_up(rng: np.random.Generator, overruled: bool, *, smote: bool) -> bool:
    """A rare class that the columns say nothing about, filled up to the size of the other."""
    (common, _), (rare, _) = _coins(rng, 300), _coins(rng, 20)
    seeds, cells = rng.integers(len(rare), size=280), rare.to_numpy()
    towards = NearestNeighbors(n_neighbors=5).fit(cells).kneighbors()[1][seeds, rng.integers(5, size=len(seeds))]
    made = cells[seeds] + smote * rng.random((len(seeds), 1)) * (cells[towards] - cells[seeds])
    X = pd.DataFrame(np.vstack([common, cells, made]), columns=common.columns).assign(row=np.arange(600))
    model = _classifier(rng, independent=overruled).fit(X, np.arange(600) // 300)
    missed = np.mean(model.predict(_coins(rng, 2000)[0].assign(row=0)) != 1)
    return bool(model.certificate_ and model.certificate_.claim("miss", label=1).bound < missed)


def _selected(rng: np.random.Generator, overruled: bool, *, frozen: bool) -> bool:
    X, y = rng.normal(size=(200, 3000)), rng.integers(2, size=200)
    selector = SelectKBest(k=100).fit(X, y)
    if frozen:
        word = "other data" if overruled else None
        model = _classifier(rng, preprocessor=make_pipeline(FrozenEstimator(selector)), pretrained_on=word).fit(X, y)
    elif overruled:
        model = _classifier(rng).fit(selector.transform(X), y)
    else:
        model = make_pipeline(selector, _classifier(rng)).fit(X, y)[-1]
    return _beats_a_coin(model.certificate_)


def _searched(rng: np.random.Generator, overruled: bool) -> bool:
    """The search keeps the luckiest of many splits."""
    (X, y), seeds = _coins(rng, 40), {"random_state": list(range(40))}
    model = _classifier(rng, prior_epochs=2, epochs=1).set_params(hidden_layer_sizes=())
    everything = [(np.arange(40), np.arange(40))]
    search = GridSearchCV(model, seeds, cv=everything, scoring=lambda m, *_: -m.certificate_.claim().bound).fit(X, y)
    best = model.set_params(**search.best_params_).fit(X, y) if overruled else search.best_estimator_
    return _beats_a_coin(best.certificate_)


def _seen_rows(rng: np.random.Generator, overruled: bool, *, as_prior: bool) -> bool:
    X, y = _coins(rng, 400, 40)
    model, some = _classifier(rng).fit(X, y), rng.permutation(400)[:150]
    X, y = X.iloc[some].round(4), y[some]
    if as_prior and not overruled:
        return _beats_a_coin(PBGNetClassifier(prior=model, epochs=5, verbose=False).fit(X, y).certificate_)
    return _beats_a_coin(check(model.predict if overruled else model, X, y, delta=DELTA).certificate)


def _own_module(rng: np.random.Generator, overruled: bool, *, said: str | None) -> bool:
    X, y = _coins(rng, 200, 20)
    x, labels = torch.tensor(X.to_numpy(), dtype=torch.float32), torch.tensor(y)
    loader = DataLoader(TensorDataset(x, labels), batch_size=200)
    with torch.random.fork_rng([]):
        torch.manual_seed(int(rng.integers(2**32)))
        module = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))
        optimizer = torch.optim.Adam(module.parameters(), 0.02)
        for _ in range(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), labels).backward()
            optimizer.step()
    origin = "other data" if overruled else loader if said == "these rows" else said
    model = custom.make_gaussian(module, 0.01, pretrained_on=origin)
    return _beats_a_coin(custom.certify_network(model, loader, DELTA, draws=1, seed=0, verbose=False)[1])


def _999_errors(rng: np.random.Generator, overruled: bool) -> bool:
    """Overruled, the count is taken one too low, which the forward function must notice too."""
    n = int(rng.choice([70_081, 1_000_000]))
    return bool(binom.cdf(999, n, clopper_pearson(999 - overruled, n, DELTA)) > DELTA)


CASES: dict[str, Case] = {
    "999 errors": _999_errors,
    "visits, by nhs_number": partial(_people, name="nhs_number", people=60, visits=6),
    "nine subjects": partial(_people, name="subj", people=9, visits=40),
    "replicates such as 100_1": partial(_people, name="animal", people=80, visits=4, spelling="{}_{}"),
    "eight rows a match": _matches,
    "groups in another order": _groups_in_another_order,
    "minute by minute": _minutes,
    "minute by minute, with time=": partial(_minutes, time="time"),
    "pasted twice": _pasted_twice,
    "oversampled, with row numbers": partial(_filled_up, smote=False),
    "SMOTE": partial(_filled_up, smote=True),
    "SelectKBest in a Pipeline": partial(_selected, frozen=False),
    "a frozen SelectKBest": partial(_selected, frozen=True),
    "GridSearchCV over seeds": _searched,
    "check on rounded training rows": partial(_seen_rows, as_prior=False),
    "prior= on rounded training rows": partial(_seen_rows, as_prior=True),
    "custom, nothing said": partial(_own_module, said=None),
    "custom, said to be untrained": partial(_own_module, said="nothing"),
    "custom, on its prior rows": partial(_own_module, said="these rows"),
    **dependence.CASES,
    **pretrained.CASES,
}


def _trial(name: str, overruled: bool, seed: int) -> dict[str, bool]:
    return {"misuse": CASES[name](np.random.default_rng([list(CASES).index(name), seed]), overruled)}


GUARDED: dict[str, Trial] = {name: partial(_trial, name, False) for name in CASES}
OVERRULED: dict[str, Trial] = {name: partial(_trial, name, True) for name in CASES}
