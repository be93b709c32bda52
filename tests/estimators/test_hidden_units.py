"""Hidden units under a random prior: they learn, and the prior that the rows choose for them is paid for."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from samples import blobs
from storage.model_files import editable

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, refit, save
from pbgnet.data.synthetic import TASKS
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.nn import SignNetwork
from pbgnet.pacbayes import relevance
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = {"prior": "random", "random_state": 0}


def task(name, rows=4000):
    X, y = TASKS[name](np.random.default_rng(0), 2 * rows)
    return (X[:rows], y[:rows]), (X[rows:], y[rows:])


@pytest.mark.full_size
@pytest.mark.parametrize(
    ("name", "hidden", "most"),
    [
        ("checkerboard", (16, 8), 0.19),
        ("parity4", (12, 8, 4), 0.22),
        ("parity3of20", "auto", 0.15),
        ("spirals", (16,), 0.05),
    ],
)
def test_they_learn_what_no_linear_model_can(name, hidden, most):
    rows, new = task(name)
    model = PBGNetClassifier(hidden, **RANDOM).fit(*rows)
    assert model.gibbs_risk(*new) < model.certificate_.gibbs_bound < most and "sign units" in str(model.certificate_)


def crossed(classes=2):
    """Two of six columns matter."""
    X = np.random.default_rng(0).normal(size=(1200, 6))
    return X, (X[:, 0] * X[:, 1] > 0) + (classes > 2) * (X[:, 0] > 0) * 1


@pytest.mark.parametrize("deploy", ["posterior", "network"])
@pytest.mark.parametrize(
    ("kind", "hidden", "classes"),
    [(PBGNetClassifier, (8, 4), 2), (PBGNetClassifier, (8,), 3), (GaussianNetClassifier, (8, 4), 2)],
)
def test_a_pruned_network_saves_verifies_refits_and_exports(tmp_path, kind, hidden, classes, deploy):
    X, y = crossed(classes)
    model = kind(hidden, deploy=deploy, epochs=60, **RANDOM).fit(X, y)
    assert sum(model.model_.architecture.sizes[1:-1]) < sum(hidden) and model.certificate_.gibbs_bound < 0.45
    save(model, path := tmp_path / "m.pbg")
    assert verify(path, X, y).failures == [] and refit(path, X, y).ok
    assert load(path).network_.kl().item() == pytest.approx(model.certificate_.kl, rel=1e-3)
    runtime, exported = pytest.importorskip("onnxruntime"), export_onnx(model, X, y, tmp_path / "m.onnx")
    (labels,) = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(["label"], exported.inputs(X))
    assert labels.tolist() == exported.predict(X).tolist()


def test_the_weights_of_all_the_priors_add_up_to_at_most_one():
    """By enumeration, for one input and one hidden layer of up to 30 units. Deeper networks have the other half."""
    total = 0.0
    for width in range(1, 31):
        first, last = SignNetwork([1, width, 1], seed=0).stack
        for levels in itertools.product(range(relevance.LEVELS), repeat=2):
            first.weight.prior_log_std, first.bias.prior_log_std = torch.tensor(levels) * -math.log(2)
            total += relevance.VOTE_LEVELS * math.exp(-relevance.cost([first, last], votes=True))
    assert total == pytest.approx(30 / 31 / 2)


@pytest.mark.parametrize(("deploy", "checks"), [("posterior", {"KL"}), ("network", {"KL", "log ratio"})])
def test_a_prior_that_is_not_paid_for_fails(monkeypatch, deploy, checks):
    monkeypatch.setattr(relevance, "cost", lambda layers, votes: 0.0)
    file = to_model_file(PBGNetClassifier((4,), deploy=deploy, epochs=10, **RANDOM).fit(*blobs()))
    assert {check.name for check in verify(file, *blobs()).checks if not check.ok} == checks


@pytest.mark.parametrize(
    ("array", "change"),
    [
        ("0.weight.prior_log_std", lambda each: each - 0.1),
        ("0.weight.prior_log_std", lambda each: each - math.log(2) * np.arange(len(each))[:, None]),
        ("0.bias.prior_log_std", lambda each: each - 20 * math.log(2)),
        ("0.weight.prior_mean", lambda each: each + 1e-7),
        ("1.weight.prior_mean", lambda each: 2 * each),
        ("1.bias.prior_log_std", lambda each: each - math.log(2)),
    ],
)
def test_a_prior_outside_the_family_fails(array, change):
    X, y = crossed()
    file = editable(to_model_file(PBGNetClassifier((4,), epochs=30, **RANDOM).fit(X, y)))
    file.tensors[f"network.layers.{array}"] = np.asarray(change(file.tensors[f"network.layers.{array}"]), np.float32)
    assert "prior's gap from its family" in {check.name for check in verify(file, X, y).checks if not check.ok}


def test_a_prior_scale_fixes_the_prior_and_the_widths():
    model = PBGNetClassifier((8, 2), prior_scale=10, epochs=100, **RANDOM).fit(*crossed())
    assert model.model_.architecture.sizes == (6, 8, 2, 1) and model.certificate_.empirical_risk < 0.3
    assert verify(to_model_file(model), *crossed()).failures == []


def test_a_callback_gets_a_copy_of_the_network_if_it_asks():
    kls, extra = [], []

    def watch(history, network):
        kls.append(network.kl().item() - history["kl"].iloc[-1])
        network.stack[0].weight.prior_mean.add_(1)

    model = PBGNetClassifier((4,), callback=watch, epochs=5, **RANDOM).fit(*blobs())
    assert kls == [0] * 5 and verify(to_model_file(model), *blobs()).ok
    model.set_params(callback=lambda history, store=extra: store.append(len(history))).fit(*blobs())
    assert extra == [1, 2, 3, 4, 5]


@pytest.mark.full_size
@pytest.mark.parametrize("classes", [2, 3])
def test_a_learned_prior_is_one_wide_layer_that_is_nearly_as_good_as_its_teacher(classes):
    X, y = crossed(classes)
    model = PBGNetClassifier(random_state=0).fit(X[:800], y[:800])
    assert (
        "one hidden layer of 512 sign units" in model.certificate_.description and model.score(X[800:], y[800:]) > 0.93
    )
    assert verify(to_model_file(model), X[:800], y[:800]).failures == []


def test_columns_that_never_vary_cost_little_kl():
    y = np.arange(300) % 2
    assert PBGNetClassifier((4,), **RANDOM).fit(np.ones((300, 4)), y).certificate_.kl < 100


def test_transfer_takes_the_widths_that_the_source_was_pruned_from():
    X, y = crossed()
    source = PBGNetClassifier((8,), **RANDOM).fit(X[:300], X[:300, 0] > 0)
    assert source.model_.architecture.sizes[1] < 8
    assert PBGNetClassifier((8,), prior=source).fit(X[300:600], X[300:600, 0] > 0).certificate_.gibbs_bound < 0.5
    with pytest.raises(ValueError, match="brings its own"):
        PBGNetClassifier((), prior=source).fit(X[300:600], y[300:600])


def test_the_columns_of_one_candidate_do_not_decide_how_many_priors_compete():
    rng, (X, y) = np.random.default_rng(0), blobs()
    candidates = [
        {"prior_fraction": 0.5},
        {"prior_fraction": 0.5, "hidden_layer_sizes": (64,)},
        {"prior_fraction": 0.2, "hidden_layer_sizes": ()},
    ]
    texts = [" ".join(f"word{k}" for k in rng.integers(80, size=8)) + f" class{label}" for label in y]
    for column in (texts, rng.choice(["a", "b"], len(y))):
        model = PBGNetClassifier(candidates=candidates, epochs=1, prior_epochs=1, random_state=0)
        assert model.fit(pd.DataFrame({"t": column, "a": X[:, 0]}), y).certificate_.priors == 3


def test_enumerating_an_automatic_layer_is_refused_before_training():
    with pytest.raises(ValueError, match="Name a narrow one"):
        PBGNetClassifier(method="enumerate").fit(*blobs())
