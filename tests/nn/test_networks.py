"""Networks against simulations that draw every weight, and share no code with them."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.nn import functional

from pbgnet.errors import InputError
from pbgnet.nn import SignNetwork
from pbgnet.pacbayes import sign_gradients
from pbgnet.pacbayes.gaussian import GaussianNetwork
from pbgnet.pacbayes.layers import GaussianConv2d, gaussian_tensors
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.objectives import Bound
from pbgnet.tables.sample import Sample
from pbgnet.training.rows import Rows

X = np.vstack([np.zeros(3), np.random.default_rng(0).normal(size=(5, 3))])


def moved(network, spread=1.5):
    """The network in float64, with a posterior some way from its prior."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for part in gaussian_tensors(network):
            part.mean += spread * part.prior_log_std.exp() * torch.randn(part.mean.shape, generator=generator)
            if part.learns_variance:
                part.log_std += 0.3 * torch.randn(part.mean.shape, generator=generator) - 0.3
    return network.double()


class Trees:
    """Many real sign networks, in which each unit draws its own copy of everything below it."""

    def __init__(self, network, count):
        self.layers, self.count, self.rng = network.stack, count, np.random.default_rng(2)
        self.log_ratio = np.zeros(count)
        top = len(self.layers) - 1
        shared = self.inputs(top)
        self.scores = np.stack([self.unit(top, j, shared) for j in range(network.outputs)], -1)

    def inputs(self, k):
        if k == 0:
            return X[None]
        width = self.layers[k].weight.mean.shape[1]
        return np.stack([np.where(self.unit(k - 1, j, self.inputs(k - 1)) > 0, 1.0, -1.0) for j in range(width)], -1)

    def unit(self, k, j, inputs):
        return (inputs * self.draw(self.layers[k].weight, j)[:, None]).sum(-1) + self.draw(self.layers[k].bias, j)

    def draw(self, part, j):
        mean, prior = np.atleast_1d(part.mean[j].detach()), np.atleast_1d(part.prior_mean[j])
        std = np.atleast_1d(part.log_std.exp().expand_as(part.mean)[j].detach())
        drawn = self.rng.normal(mean, std, (self.count, len(mean)))
        self.log_ratio += (norm.logpdf(drawn, mean, std) - norm.logpdf(drawn, prior, 1.0)).sum(1)
        return drawn


@pytest.mark.parametrize("learn_variance", [False, True])
@pytest.mark.parametrize("hidden", [(), (4,), (3, 2), (2, 3, 2)])
def test_output_and_kl_match_real_weight_draws(hidden, learn_variance):
    network = moved(SignNetwork([3, *hidden, 1], learn_variance=learn_variance, seed=0))
    trees = Trees(network, 40_000)
    assert np.abs(network(torch.tensor(X)).detach().numpy() - np.sign(trees.scores).mean(0)).max() < 4 / 200
    assert abs(network.kl().item() - trees.log_ratio.mean()) < 4 * trees.log_ratio.std() / 200


def rows_of(features, labels):
    return Rows(Sample(features.astype(np.float32), labels, np.unique(labels)).whole())


@pytest.mark.parametrize("hidden", [(), (4,), (2, 3)])
def test_many_classes_match_real_weight_draws(hidden):
    network, labels = moved(SignNetwork([3, *hidden, 3], learn_variance=True, seed=0)), np.arange(6) % 3
    scores = Trees(network, 40_000).scores
    assert measure(network, rows_of(X, labels), 0, 3000).risk == pytest.approx(
        (scores.argmax(-1) != labels).mean(), abs=0.015
    )
    wins = (scores[..., :, None] > scores[..., None, :]).mean(0) + np.eye(3)
    assert np.abs(network.deterministic_scores(torch.tensor(X)).detach().numpy() - wins.min(-1)).max() < 0.01


@pytest.mark.parametrize("channels", [(), (2,), (2, 3)])
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "sign"])
def test_a_sampled_risk_matches_real_weight_draws(activation, channels):
    network = moved(GaussianNetwork([25, 4, 3], activation, channels=channels, image_shape=(1, 5, 5), seed=0))
    features, generator = np.random.default_rng(0).normal(size=(4, 25)), torch.Generator().manual_seed(0)
    activate = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid, "sign": torch.sign}[activation]

    def scores(weights):
        x = torch.tensor(features).view(4, 1, 5, 5)
        for k, (w, b) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
            x = activate(x) if k else x
            x = functional.conv2d(x, w, b, 2, 2) if w.ndim == 4 else functional.linear(x.flatten(1), w, b)
        return x

    with torch.no_grad():
        parts = list(gaussian_tensors(network))
        labels = scores([part.mean for part in parts]).argmax(1)
        drawn = [p.mean + p.log_std.exp() * torch.randn(20_000, *p.mean.shape, generator=generator) for p in parts]
        expected = (torch.vmap(scores)(drawn).argmax(-1) != labels).double().mean().item()
    measured = measure(network, rows_of(np.tile(features, (100, 1)), np.tile(labels.numpy(), 100)), 0, 100)
    assert 0.02 < expected < 0.66
    assert measured.risk == pytest.approx(expected, abs=0.015) and measured.terms == 40_000


def test_the_kl_is_torchs_own_summed():
    network = moved(GaussianNetwork([25, 4, 1], channels=(2,), image_shape=(1, 5, 5), seed=0))
    normal = torch.distributions.Normal
    expected = sum(
        torch.distributions.kl_divergence(
            normal(p.mean, p.log_std.exp()), normal(p.prior_mean, p.prior_log_std.exp())
        ).sum()
        for p in gaussian_tensors(network)
    )
    assert network.kl().item() == pytest.approx(expected.item(), rel=1e-12)


@pytest.mark.parametrize("learn_variance", [False, True])
@pytest.mark.parametrize("hidden", [(), (5,), (6,), (3, 2)])
def test_the_gradients_derived_by_hand_are_autograds(monkeypatch, hidden, learn_variance):
    monkeypatch.setattr(sign_gradients, "ON_AMD", True)
    monkeypatch.setattr(sign_gradients, "thread_count", lambda: 3)  # some widths divide among them, and some do not
    network, x, labels = (
        moved(SignNetwork([3, *hidden, 1], learn_variance=learn_variance, seed=0)),
        torch.tensor(X),
        torch.arange(6) % 2,
    )
    objective = Bound(network, 50, 0.05, torch.Generator(), ramp=0)
    assert objective.step(x, labels, 0.0, 0.5) == pytest.approx(network.training_risk(x, labels, None).mean().item())
    loss = network.training_risk(x, labels, None).mean() + objective.kl_weight * network.kl()
    for state, expected in zip(
        objective.means + objective.spreads, torch.autograd.grad(loss, network.trained_parameters()), strict=True
    ):
        torch.testing.assert_close(state.tensors[2] * 10, expected)  # Adam's first moment after one step


def test_a_row_with_a_nan_spoils_no_other():
    network, x = moved(SignNetwork([3, 30, 1], seed=0), spread=20), torch.tensor(X)
    found = network(torch.cat([x[:5], x[:1] * math.nan, x[5:]]))
    assert found[5].isnan() and torch.allclose(found[[0, 1, 2, 3, 4, 6]], network(x))


def test_sampling_only_trains():
    network = moved(SignNetwork([3, 4, 3, 1], method="sample", draws=3, seed=0))
    exact = moved(SignNetwork([3, 4, 3, 1], method="enumerate", seed=0))(torch.tensor(X))
    assert not torch.allclose(network(torch.tensor(X)), exact, atol=1e-3)
    assert (network.eval()(torch.tensor(X)) - exact).abs().max() <= network.output_error() < 1e-9


def test_a_wide_network_trains_with_an_ordinary_optimiser():
    network, x = SignNetwork([3, 1000, 1], seed=0), torch.tensor(X).float()
    optimizer, before = torch.optim.Adam(network.parameters(), 0.1), network(x).mean().item()
    for _ in range(10):
        optimizer.zero_grad()
        (network.kl() / 1e4 - network(x).mean()).backward()
        optimizer.step()
    assert network(x).shape == (6, 1) and network(x).mean().item() > before + 0.5 and math.isfinite(network.kl().item())


def test_a_tree_too_large_to_draw_is_refused():
    with pytest.raises(InputError, match="limit"):
        SignNetwork([784, 100, 100, 100, 1], seed=0).draw()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "geometry",
    [
        {},
        {"stride": (2, 1), "padding": (1, 2)},
        {"padding": "same", "dilation": (1, 3)},
        {"groups": 2, "padding": "valid"},
    ],
)
def test_each_row_is_convolved_with_its_own_weights(geometry):
    generator, shape = torch.Generator().manual_seed(0), (6, 4 // geometry.get("groups", 1), 3, 2)
    x, weights, biases = (torch.randn(5, *size, generator=generator) for size in ((4, 7, 8), shape, (6,)))
    expected = [functional.conv2d(*parts, **geometry) for parts in zip(x, weights, biases, strict=True)]
    found = GaussianConv2d.zeros(shape, 0, **geometry).apply_weights(x, weights, biases)
    torch.testing.assert_close(found, torch.stack(expected))
