"""The draw and its certificate, against independent computations."""

import math

import numpy as np
import pytest
import torch
from networks import classify, keyed_draws, sign_predictor
from scipy import optimize, special, stats

from pbgnet import load, save
from pbgnet.export import export_onnx
from pbgnet.nn import SignNetwork
from pbgnet.predictors import layers, operations
from pbgnet.predictors.encoding import Encoder
from pbgnet.tables import sample

pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def posterior(sizes, learn_variance=True):
    network, generator = SignNetwork(sizes, learn_variance=learn_variance, seed=0), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            parameter += torch.randn(parameter.shape, generator=generator) * (0.3 if "log_std" in name else 2)
    return network


@pytest.mark.parametrize("learn_variance", [True, False])
def test_the_log_ratio_is_scipys_over_every_copy(learn_variance):
    network = posterior([3, 4, 3, 2, 3], learn_variance).double()
    drawn, expected = network.draw(torch.Generator().manual_seed(1)), 0.0
    assert [len(weight) for weight in drawn.weights] == [6, 2, 1, 1]
    for layer, weight, bias in zip(network.stack, drawn.weights, drawn.biases, strict=True):
        for part, h in ((layer.weight, weight.numpy()), (layer.bias, bias.numpy())):
            p = {name: value.numpy() for name, value in part.state_dict().items()}
            expected += stats.norm.logpdf(h, p["mean"], np.exp(p["log_std"])).sum()
            expected -= stats.norm.logpdf(h, p["prior_mean"], np.exp(p["prior_log_std"])).sum()
    assert drawn.log_ratio == pytest.approx(expected, rel=1e-12)
    (keyed, log_ratio), expected = keyed_draws(network, 4)[3], 0.0
    for layer, (weight, bias) in zip(network.stack, keyed.network.weights, strict=True):
        for part, h in ((layer.weight, weight), (layer.bias, bias)):
            p, h = {name: value.numpy() for name, value in part.state_dict().items()}, h.reshape(-1, *part.mean.shape)
            assert len(h) == part.copies
            expected += stats.norm.logpdf(h, p["mean"], np.exp(p["log_std"])).sum()
            expected -= stats.norm.logpdf(h, p["prior_mean"], np.exp(p["prior_log_std"])).sum()
    assert log_ratio == pytest.approx(expected, rel=1e-12)


def test_each_unit_reads_its_own_copy():
    network = SignNetwork([1, 1, 3, 1], seed=0).double().eval()
    for layer, weight in zip(network.stack, (0.5, 100.0, 100.0), strict=True):
        layer.weight.mean.data.fill_(weight)
    x = np.ones((1, 1))
    share = np.mean([classify(drawn, x).predicted for drawn, _ in keyed_draws(network, 1500)])
    # A majority of three independent signs. With one shared copy it would be p, five standard errors less.
    p = stats.norm.cdf(0.5 / math.sqrt(2))
    majority = stats.binom.sf(1, 3, p)
    assert (1 + network(torch.tensor(x)).item()) / 2 == pytest.approx(majority)
    assert share == pytest.approx(majority, abs=0.03)


def test_many_trees_average_to_the_exact_output_and_kl():
    network = posterior([2, 4, 3, 1]).double().eval()
    x = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    draws, ratios = zip(*keyed_draws(network, 1000), strict=True)
    mean = np.mean([2 * classify(drawn, x).predicted - 1 for drawn in draws], 0)
    with torch.no_grad():
        exact, kl = network(torch.tensor(x).double())[:, 0].numpy(), float(network.kl())
    assert np.ptp(exact) > 0.2
    assert (np.abs(mean - exact) < 4 * np.sqrt((1 - exact**2) / len(draws))).all()
    assert abs(np.mean(ratios) - kl) < 4 * stats.sem(ratios)


@pytest.mark.parametrize("hidden", [(), (4, 3, 2)])
def test_the_certificate_recomputes_from_the_bound_rows(table, fit, tmp_path, hidden):
    X, y = table(classes=3)
    scales = [{"prior_scale": scale} for scale in (0.1, 0.2, 0.4)]
    model = fit(X, y, hidden, delta=0.1, deploy="posterior", candidates=scales, prior="random", epochs=100)
    exported = export_onnx(model, X, y, tmp_path / "net.onnx")
    c, rows, wrong = exported.certificate, model.bound_rows_, exported.predict(X) != y
    assert wrong.sum() > wrong[rows].sum() == c.errors > 0
    assert (c.n, c.near_ties, c.delta, c.priors, c.draw_delta) == (240, 0, 0.1, 3, 0.1 / 3)
    assert 0 != c.log_ratio < c.log_ratio_ceiling
    q, budget = c.errors / 240, max(0, c.log_ratio + math.log(2 * math.sqrt(240) * 3 / 0.1)) / 240
    exact = optimize.brentq(lambda p: special.rel_entr([q, 1 - q], [p, 1 - p]).sum() - budget, q, 1 - 1e-15, xtol=1e-15)
    assert exact <= c.bound < exact + 1e-7
    new, new_labels = table(5000, classes=3, seed=1)
    assert (exported.predict(new) != new_labels).mean() < c.bound


def test_one_model_has_one_draw_in_any_batches(table, fit, tmp_path, monkeypatch):
    X, y = table()
    model = fit(X, y, (4,), deploy="posterior")
    first = export_onnx(model, X, y, tmp_path / "first.onnx")
    before = first.predict(X)
    save(model, tmp_path / "model.pbg")
    monkeypatch.setattr(sample, "_CELLS_AT_ONCE", 350)
    monkeypatch.setattr(layers, "_NUMBERS_AT_ONCE", 50)
    torch.manual_seed(99)
    export_onnx(load(tmp_path / "model.pbg"), X, y, tmp_path / "second.onnx")
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "second.onnx").read_bytes()
    model.fit(X[["noise"]], y)
    assert np.array_equal(first.predict(X), before)


def test_a_transferred_prior_reads_columns_in_its_own_order(table, fit, tmp_path):
    (X, y), source = table(seed=2), fit(*table())
    X = X[X.columns[::-1]]
    model = fit(X, y, prior=source, prior_fraction=None)
    named = export_onnx(model, X, y, tmp_path / "net.onnx").certificate
    assert named.n == 400 and named.empirical_risk < 0.3
    assert export_onnx(model, X.to_numpy(), y, tmp_path / "net.onnx").certificate == named


@pytest.mark.parametrize(
    ("weights", "biases"),
    [
        ([[[1.0]]], [[-1 + 1e-15]]),
        ([[[1.0], [2.0]]], [[1.0, 1e-15]]),
        ([[[1.0], [0.0]], [[5.0, 1.0]]], [[-1 + 1e-15, 1.0], [0.0]]),
        ([[[1.0]], [[1.0]], [[1.0]]], [[0.0], [-1 + 1e-15], [0.0]]),
    ],
    ids=["output", "two classes level", "first layer", "later layer"],
)
def test_near_ties_are_found_in_every_layer(weights, biases):
    assert classify(sign_predictor(weights, biases), np.array([[1.0], [-2.0]]))[1].tolist() == [True, False]


def test_a_unit_that_could_flip_but_not_change_the_class_is_no_near_tie():
    weights, biases = ([[1.0], [0.0]], [[1.0, 5.0]]), ([-1 + 1e-15, 1.0], [0.0])
    assert not classify(sign_predictor(weights, biases), np.array([[1.0]])).unsure.any()


def test_a_feature_that_could_round_either_way_is_a_near_tie():
    # The unit's threshold lies between two float32 numbers, and the first row halfway between them.
    tree = sign_predictor([[[1.0]]], [[-1 - 2.0**-25]], Encoder(np.ones(1), basis=np.ones((2, 1))))
    assert classify(tree, np.array([[1, 2.0**-24], [1, 2.0**-26]]))[1].tolist() == [True, False]


def test_near_ties_count_as_errors(table, fit, tmp_path, monkeypatch):
    X, y = table()
    monkeypatch.setattr(operations, "sum_error", lambda terms: 10.0)
    c = export_onnx(fit(X, y), X, y, tmp_path / "net.onnx").certificate
    assert (c.errors, c.near_ties, c.bound) == (c.n, c.n, 1.0)
    assert "rounding could flip" in c.details() and "weak" in str(c)
