"""Freshly fitted models of every kind recompute."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from storage.model_files import editable, path_of, rows_of

from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.errors import InputError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.verify import rows as checker_rows
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUICK = {"epochs": 4, "random_state": 5}
Sign, Gaussian = partial(PBGNetClassifier, **QUICK), partial(GaussianNetClassifier, **QUICK)


def blobs(classes=2, shape=(5,), seed=0, n=200):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    return rng.normal(size=(n, *shape)) + np.random.default_rng(0).normal(size=(classes, *shape))[y] * 0.6, y


def recomputes(model, X, y, **options):
    file = to_model_file(model.fit(X, y))
    verdict = verify(file, X, y, **options)
    assert verdict.failures == []
    found = {check.name: check.recomputed for check in verdict.checks}
    assert found["empirical risk"] == pytest.approx(model.certificate_.empirical_risk, abs=1e-4)
    return file


@pytest.mark.parametrize("prior", ["random", "learned"])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("hidden", [(), (24,), (9, 7, 3)])
def test_sign_networks(hidden, classes, prior):
    recomputes(Sign(hidden, prior=prior), *blobs(classes))


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "sign"])
def test_gaussian_networks(activation):
    recomputes(Gaussian((6, 5), activation=activation, prior="learned"), *blobs(3))
    convolutional = Gaussian((4,), activation=activation, conv_channels=(3, 2), prior="random")
    recomputes(convolutional, *blobs(2, (2, 7, 6), n=80))


@pytest.mark.parametrize(
    "model",
    [
        Sign((6,), learn_variance=False, method="sample", prior="random", preprocessor=None),
        Sign((6,), prior="learned", pretraining="linear", objective="linear", preprocessor="standard"),
        Sign((6,), prior="learned", deploy="prior", preprocessor=StandardScaler(), delta=1e-9),
        Sign((), candidates=[{"prior": "learned"}, {"prior": "random"}, {"prior": "random", "epochs": 2}]),
        Gaussian((6,), prior="dziugaite-roy", sampling_delta=0.01),
        Gaussian((), prior="dziugaite-roy", candidates=[{}, {"hidden_layer_sizes": (3,)}]),
        Gaussian((3,), prior="langford-caruana"),
        Gaussian((), prior="learned", deploy="prior", learn_variance=False),
    ],
)
def test_other_settings(model):
    X, y = blobs()
    X[::7, 1] = np.nan
    recomputes(model, X, y)


def test_batches_leave_no_trace(monkeypatch):
    monkeypatch.setattr(checker_rows, "_MOST_ROWS_AT_ONCE", 7)
    for name in ("deep-sign", "multi-class", "gaussian"):
        assert verify(path_of(name), *rows_of(name)).ok


@pytest.mark.parametrize("kind", [Sign, Gaussian])
def test_transfer_with_reordered_and_extra_columns(kind):
    X, y = blobs()
    source = kind((6,), prior="learned").fit(pd.DataFrame(X, columns=list("abcde")), y)
    X, y = blobs(3, seed=1)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(f=1.0)[list("fedcba")]
    assert recomputes(kind((6,), prior=source), frame, y).header["posterior"]["prior"]["source"] == "transfer"


@pytest.mark.parametrize(("backbone", "shape"), [("cnn", (3, 33, 10)), ("cnn", (8, 8)), ("hog", (3, 9, 12))])
def test_built_in_backbones(backbone, shape):
    X, y = blobs(2, shape, n=80)
    file = recomputes(Sign((), backbone=backbone, prior="learned", prior_epochs=2), X, y)
    if backbone == "cnn":
        file = editable(file)
        file.tensors["backbone.dense.weight"][:] *= -1
        assert verify(file, X, y).failures


def test_learned_convolutions():
    recomputes(Gaussian((), conv_channels=(2,), prior="learned", learn_variance=False), *blobs(3, (6, 6), n=80))


def test_a_users_module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = torch.nn.Linear(5, 8).requires_grad_(False)

    def features(rows):
        return module(torch.tensor(rows, dtype=torch.float32))

    X, y = blobs()
    file = recomputes(Sign((), backbone=module, prior="learned", pretrained_on="other data"), X, y, backbone=features)
    assert not verify(file, X, y, backbone=lambda rows: -features(rows))
    for wrong in (None, module):
        with pytest.raises(InputError, match="backbone=function"):
            verify(file, X, y, backbone=wrong)
    with pytest.raises(InputError, match="reads 8 features"):
        verify(file, X, y, backbone=lambda rows: rows)


@pytest.mark.parametrize(
    ("kind", "width", "variance"), [(Sign, 30, True), (Sign, 50_000, True), (Gaussian, 50_000, False)]
)
def test_sparse_rows_stay_sparse(kind, width, variance):
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix((rng.normal(size=3000), (np.arange(3000) // 5, rng.integers(width, size=3000))), (600, width))
    y = rng.integers(2, size=600)
    file = recomputes(kind((2,), prior="random", learn_variance=variance), X, y)
    tracemalloc.start()
    assert verify(file, X, y).ok
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # dense, the wide rows would take 240 MB


@pytest.mark.parametrize(
    "classes", [[False, True], [0.5, 1.5], ["1", "01"], np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")]
)
def test_kinds_of_label(classes):
    X, y = blobs()
    recomputes(Sign((), prior="random"), X, np.array(classes)[y])
