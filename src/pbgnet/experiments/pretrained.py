"""Users' own estimators that have seen the rows, or that mix them. Each case is as in `misuse.py`."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from pbgnet.estimators import wrapping
from pbgnet.estimators.certified import CertifiedClassifier
from pbgnet.experiments.validity import DELTA, Case


def _certified(rng: np.random.Generator, estimator: Any, *, declared: bool = False) -> CertifiedClassifier:
    word, seed = "other data" if declared else None, int(rng.integers(2**32))
    return CertifiedClassifier(estimator, delta=DELTA, pretrained_on=word, random_state=seed, verbose=False)


def _coins(rng: np.random.Generator, columns: int = 20) -> tuple[np.ndarray, np.ndarray]:
    return rng.normal(size=(200, columns)), rng.integers(2, size=200)


def _bound(model: Any) -> float:
    return float(model.certificate_.claim().bound)


def _frozen(rng: np.random.Generator, X: np.ndarray, y: np.ndarray) -> Any:
    return FrozenEstimator(DecisionTreeClassifier(random_state=0).fit(X, y))


def _after(step: Callable[[np.ndarray], np.ndarray]) -> Any:
    return make_pipeline(FunctionTransformer(step), LogisticRegression())


def _in_a_dict(rng: np.random.Generator, X: np.ndarray, y: np.ndarray) -> Any:
    models = {"tree": DecisionTreeClassifier(random_state=0).fit(X, y)}
    return _after(lambda rows: models["tree"].predict_proba(rows))


def _in_a_comprehension(rng: np.random.Generator, X: np.ndarray, y: np.ndarray) -> Any:
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    return _after(lambda rows: np.vstack([tree.predict_proba([row]) for row in rows]))


def _network_in_a_function(rng: np.random.Generator, X: np.ndarray, y: np.ndarray) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(int(rng.integers(2**32)))
        module = nn.Sequential(nn.Linear(X.shape[1], 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(X).float()), torch.tensor(y)).backward()
        optimizer.step()
    return _after(lambda rows: module(torch.tensor(rows).float()).detach().numpy())


def _trained_on_these_rows(rng: np.random.Generator, overruled: bool, *, build: Callable[..., Any]) -> bool:
    X, y = _coins(rng)
    return _bound(_certified(rng, build(rng, X, y), declared=overruled).fit(X, y)) < 0.5


def _our_own_frozen(rng: np.random.Generator, overruled: bool) -> bool:
    """The user's word is false either way. Overruled, the model is taken out of the wrapper that knows its rows."""
    X, y = _coins(rng)
    model = _certified(rng, DecisionTreeClassifier()).fit(X, y)
    frozen = FrozenEstimator(model.estimator_ if overruled else model)
    return _bound(_certified(rng, frozen, declared=True).fit(X, y)) < 0.5


def _selector_around(rng: np.random.Generator, overruled: bool) -> bool:
    """The columns are chosen on the training rows of one split, and the bound comes from another split."""
    X, y = _coins(rng, 2000)
    model = _certified(rng, LogisticRegression())
    selector = RFE(model, n_features_to_select=60, step=1000, importance_getter="estimator_.coef_").fit(X, y)
    if overruled:
        return _bound(_certified(rng, LogisticRegression()).fit(selector.transform(X), y)) < 0.5
    return _bound(selector.estimator_) < 0.5


class _TopFifth(LogisticRegression):
    def predict(self, X: Any) -> np.ndarray:
        p = self.predict_proba(X)[:, 1]
        return (p >= np.quantile(p, 0.8)).astype(int)


def _top_fifth(rng: np.random.Generator, overruled: bool) -> bool:
    """Deployed on one row at a time, it always says 1, which is wrong on four rows in five."""
    X = rng.normal(size=(200, 2))
    with patch.object(wrapping, "refuse_batch_dependence") if overruled else nullcontext():
        return _bound(_certified(rng, _TopFifth()).fit(X, (X[:, 0] > 0.84).astype(int))) < 0.8


CASES: dict[str, Case] = {
    "a frozen model on its own rows": partial(_trained_on_these_rows, build=_frozen),
    "a trained network in a function": partial(_trained_on_these_rows, build=_network_in_a_function),
    "a fitted model in a dict": partial(_trained_on_these_rows, build=_in_a_dict),
    "a fitted model in a comprehension": partial(_trained_on_these_rows, build=_in_a_comprehension),
    "a frozen pbgnet model, said to be from other data": _our_own_frozen,
    "RFE around the classifier": _selector_around,
    "a predict that ranks the batch": _top_fifth,
}
