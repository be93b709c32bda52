"""Models that were trained before the fit, wherever they hide."""

import functools
import importlib
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from samples import QUICK, blobs
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import pbgnet
from pbgnet import CertifiedClassifier, CertifiedRegressor, PBGNetClassifier
from pbgnet.errors import VoidCertificateError
from pbgnet.fitting.pretrained import is_pretrained, pretrained_parts
from pbgnet.fitting.reachable import reachable

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = blobs(400)
WORD = {"pretrained_on": "other data"}
HELPERS = """
import dataclasses, enum, functools, logging, typing
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import StandardScaler

scaler = StandardScaler().fit(np.eye(5))
log = logging.getLogger(__name__)

def scale(X):
    return scaler.transform(X)

def indirectly(X):
    return np.vstack([scale([row]) for row in X])

@functools.cache
def load():
    return scaler

class Scale(TransformerMixin, BaseEstimator):
    @functools.cached_property
    def inner(self):
        return scaler

class Side(enum.Enum):
    LEFT = 1

class Pair(typing.NamedTuple):
    side: Side

@dataclasses.dataclass
class Options:
    pairs: list = dataclasses.field(default_factory=list)

class Clean(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.scaler_ = StandardScaler().fit(X)
        return self

    def transform(self, X):
        log.debug("%s", Options([Pair(Side.LEFT)]))
        return self.scaler_.transform(X)

def clean(X):
    return np.tanh(X)
"""


def after(step):
    return make_pipeline(FunctionTransformer(step), LogisticRegression())


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    (tmp_path / "own_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_helpers")
    del sys.modules["own_helpers"]


def test_a_fitted_global_of_an_importable_module_is_found(helpers):
    def imports(X):
        from own_helpers import scaler

        return scaler.transform(X)

    for each in (
        helpers.scale,
        helpers.indirectly,
        helpers.Scale(),
        imports,
        lambda X: helpers.scaler.transform(X),
        lambda X: helpers.load().transform(X),
        lambda X, step=helpers.scaler: step.transform(X),
        functools.partial(helpers.scale),
        torch.no_grad()(helpers.scale),
        np.array([helpers.scaler]),
    ):
        assert reachable(each, is_pretrained) == ([helpers.scaler], None), each


def test_ordinary_code_needs_no_word(helpers):
    lock = threading.Lock()
    function = FunctionTransformer(lambda X: lock and helpers.clean(X))
    steps = helpers.Clean(), function, StandardScaler().set_output(transform="pandas"), LogisticRegression()
    fitted = make_pipeline(*steps).fit(X, Y)  # a clone forgets this fit
    assert CertifiedClassifier(fitted).fit(X, Y).certificate_.prediction_bound < 0.3


class Booster:
    def predict(self, X):
        return X


class NoUnderscores(BaseEstimator):
    def __init__(self):
        self.weights = None

    def fit(self, X, y):
        self.weights = X.mean(0)
        return self


class TakesAModule(LogisticRegression):
    def __init__(self, module=None):
        self.module = module


def test_models_of_other_kinds_are_found():
    for model in (Booster(), NoUnderscores().fit(X, Y), torch.nn.Linear(5, 2), torch.ones(5, requires_grad=True)):
        assert pretrained_parts(after(lambda X, model=model: model), "estimator").found[0] is model
    for model in (NoUnderscores(), torch.nn.Flatten(), torch.ones(5)):
        assert not any(pretrained_parts(after(lambda X, model=model: model), "estimator"))
    assert pretrained_parts(TakesAModule(torch.nn.Linear(5, 2)), "estimator").found
    assert not any(pretrained_parts(TakesAModule(torch.nn.Linear), "estimator"))


def test_what_cannot_be_looked_into_needs_the_users_word():
    opaque = (each for each in ())
    model = CertifiedClassifier(after(lambda X: opaque and X))
    with pytest.raises(VoidCertificateError, match=r"cannot look into.*generator.*pretrained_on"):
        model.fit(X, Y)
    assert model.set_params(**WORD).fit(X, Y).certificate_


def test_the_walk_copies_no_array_and_needs_no_torch():
    big = np.zeros((2000, 2000))[:, ::2]
    tracemalloc.start()
    reachable(lambda: big, is_pretrained)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 10
    code = (
        "import sys, pbgnet.fitting.pretrained as p; p.pretrained_parts(p.clone, ''); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_trained_model_needs_the_users_word():
    for model in (
        CertifiedClassifier(FrozenEstimator(LogisticRegression().fit(*blobs(seed=1)))),
        CertifiedClassifier(torch.nn.Linear(5, 2)),
        CertifiedRegressor(FrozenEstimator(Ridge().fit(*blobs(seed=1)))),
    ):
        with pytest.raises(VoidCertificateError, match="pretrained_on='other data'"):
            model.fit(X, Y)
        assert model.set_params(**WORD).fit(X, Y).certificate_.n == 400


@pytest.mark.parametrize("ours", [PBGNetClassifier((), **QUICK), CertifiedClassifier(LogisticRegression())])
def test_a_model_of_ours_knows_its_rows_whatever_the_user_says(ours):
    behind_a_step = make_pipeline(FunctionTransformer(np.tanh), ours).fit(X, Y)
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        CertifiedClassifier(FrozenEstimator(behind_a_step), **WORD).fit(X, Y)
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        pbgnet.check(behind_a_step, X, Y)
    ours.fit(X, Y)
    for model in (
        CertifiedClassifier(FrozenEstimator(ours), **WORD),
        CertifiedClassifier(after(lambda X: ours.predict_proba(X)), **WORD),
        PBGNetClassifier((), preprocessor=FunctionTransformer(ours.predict_proba), **QUICK | WORD),
    ):
        with pytest.raises(VoidCertificateError, match="fitted on these rows"):
            model.fit(X, Y)
        assert model.fit(*blobs(seed=1)).certificate_


def test_a_model_in_a_filled_cache_is_found():
    @functools.cache
    def load():
        return StandardScaler().fit(X)

    load()
    steps = make_pipeline(FunctionTransformer(lambda rows: load().transform(rows)), LogisticRegression())
    with pytest.raises(VoidCertificateError, match="StandardScaler"):
        CertifiedClassifier(steps).fit(X, Y)
