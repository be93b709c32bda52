"""Correlated weights, against full covariance matrices that share no code with them."""

import mpmath
import numpy as np
import pytest
import torch
from networks import keyed_draws
from scipy import stats
from torch.distributions import MultivariateNormal, kl_divergence

from pbgnet.nn import SignNetwork
from pbgnet.verify.weights import read_layers, total_kl

WIDTH = 4
X = np.random.default_rng(0).normal(size=(6, WIDTH))
X1 = np.c_[X, np.ones(6)]


def correlated(*widths, skew=0.3):
    """The axes are far from orthogonal, so that the terms that correct for rounding are tested too."""
    rng, network = np.random.default_rng(1), SignNetwork([WIDTH, *widths], learn_variance=True, seed=0).double()
    layer, shape = network.stack[0], (widths[0], WIDTH + 1, WIDTH + 1)
    axes = stats.ortho_group.rvs(WIDTH + 1, widths[0], random_state=rng).reshape(shape)
    layer.axes = torch.tensor(axes + skew * rng.normal(size=shape))
    for part in (layer.weight, layer.bias):
        part.mean.data = torch.tensor(rng.normal(size=part.mean.shape))
        part.log_std.data = torch.tensor(rng.normal(-0.5, 1, size=part.mean.shape))
    layer.weight.prior_log_std = torch.tensor(rng.normal(size=WIDTH)).expand(widths[0], -1).clone()
    return network, layer


@torch.no_grad()
def posterior_and_prior(layer):
    covariance = layer.axes @ torch.diag_embed((2 * layer.joined("log_std")).exp()) @ layer.axes.mT
    prior = MultivariateNormal(layer.joined("prior_mean"), torch.diag_embed((2 * layer.joined("prior_log_std")).exp()))
    return MultivariateNormal(layer.joined("mean"), covariance), prior


@pytest.mark.parametrize(("widths", "copies"), [((1,), 1), ((3,), 1), ((3, 2, 1), 2)])
def test_training_and_the_checker_have_the_kl_of_the_full_covariance(widths, copies):
    network, layer = correlated(*widths)
    expected = pytest.approx(copies * kl_divergence(*posterior_and_prior(layer)).sum().item(), rel=1e-10)
    stored = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    layers = (read_layers(stored, len(widths), prior=prior) for prior in (False, True))
    assert network.kl().item() == expected and total_kl(*layers, tree=True) == expected


def test_the_average_output_is_that_of_real_draws():
    (network, layer), rng = correlated(1), np.random.default_rng(2)
    q = posterior_and_prior(layer)[0]
    scores = rng.multivariate_normal(q.mean[0].numpy(), q.covariance_matrix[0].numpy(), 40_000) @ X1.T
    assert np.abs(network(torch.tensor(X)).detach().numpy()[:, 0] - np.sign(scores).mean(0)).max() < 4 / 200


def test_a_trees_average_output_is_that_of_its_draws():
    (network, _), x, generator = correlated(3, 2, 1), torch.tensor(X), torch.Generator().manual_seed(0)
    for layer in network.stack[1:]:
        layer.weight.mean.data *= 40
    drawn = torch.stack([network.draw(generator)(x) for _ in range(1600)]).mean(0)
    assert (network(x) - drawn).abs().max() < 4 / 40 < drawn.abs().max()


def by_torch(network, count):
    draws = (network.draw(generator) for generator in [torch.Generator().manual_seed(0)] for _ in range(count))
    return [(torch.column_stack([draw.weights[0][0], draw.biases[0][0]]), draw.log_ratio) for draw in draws]


def for_deployment(network, count):
    return [(torch.tensor(np.column_stack(k.network.weights[0])), ratio) for k, ratio in keyed_draws(network, count)]


@pytest.mark.parametrize("draw", [by_torch, for_deployment])
def test_draws_have_the_full_covariance_and_its_density_ratio(draw):
    network, layer = correlated(3)
    (q, p), (drawn, log_ratios) = posterior_and_prior(layer), zip(*draw(network, 1500), strict=True)
    drawn = torch.stack(drawn)
    np.testing.assert_allclose(log_ratios, (q.log_prob(drawn) - p.log_prob(drawn)).sum(1), rtol=0, atol=1e-8)
    whitened = torch.linalg.solve(q.scale_tril, (drawn - q.mean)[..., None]).flatten(1)
    assert np.abs(whitened.T.cov().numpy() - np.eye(3 * (WIDTH + 1))).max() < 0.15


def test_the_density_ratio_of_a_tree_counts_every_copy():
    network, layer = correlated(3, 2, 1)
    draw, (q, p) = network.draw(torch.Generator().manual_seed(0)), posterior_and_prior(layer)
    copies = torch.dstack([draw.weights[0], draw.biases[0]])
    assert len(copies) == 2 and draw.log_ratio == pytest.approx((q.log_prob(copies) - p.log_prob(copies)).sum().item())


@pytest.mark.parametrize("widths", [(1,), (3, 1)])
def test_the_gradients_derived_by_hand_are_autograds(widths):
    (network, _), x, labels = correlated(*widths), torch.tensor(X), torch.arange(6) % 2
    expected = torch.autograd.grad(network.training_risk(x, labels, None).mean(), network.trained_parameters())
    torch.testing.assert_close(tuple(network.risk_and_gradients(x, labels, None)[1]), expected)


def test_the_allowance_covers_rounding_on_a_row_along_a_very_narrow_axis():
    network, layer = correlated(1, skew=0.0)
    layer.weight.log_std.data = torch.tensor([[-25.0, 5.0, 5.0, 5.0]], dtype=torch.float64)
    narrow = layer.axes[0, :, 0]
    layer.weight.mean.data, layer.bias.mean.data = 1e-11 * narrow[None, :-1], 1e-11 * narrow[-1:]
    x = narrow[None] / narrow[-1]
    with mpmath.workdps(60):
        row, mean, axes = (mpmath.matrix(each.tolist()) for each in (x, layer.joined("mean"), layer.axes[0]))
        along = zip(row * axes, layer.joined("log_std")[0].tolist(), strict=True)
        exact = float(mpmath.erf((row * mean.T)[0] / mpmath.sqrt(2 * sum((z * mpmath.exp(s)) ** 2 for z, s in along))))
    assert 1e-12 < abs(network(x[:, :-1]).item() - exact) <= network.output_error() < 0.5


def test_a_layers_own_draws_have_the_full_covariance():
    _, layer = correlated(1)
    roots = (torch.dstack(layer.draw(torch.eye(WIDTH + 1, dtype=torch.float64))) - layer.joined("mean"))[:, 0].detach()
    torch.testing.assert_close(roots.T @ roots, posterior_and_prior(layer)[0].covariance_matrix[0])


def test_a_state_dict_brings_its_axes_or_takes_them_away():
    (network, layer), x = correlated(1), torch.tensor(X)
    twin = SignNetwork([WIDTH, 1], learn_variance=True, seed=0).double()
    plain = {name: tensor.clone() for name, tensor in twin.state_dict().items()}
    layer.weight.prior_log_std = twin.stack[0].weight.prior_log_std
    twin.load_state_dict(network.state_dict())
    assert torch.equal(twin(x), network(x))
    twin.load_state_dict(plain)
    assert twin.stack[0].axes is None


def test_the_prior_has_no_axes():
    assert correlated(1)[0].at_prior(learn_variance=True).stack[0].axes is None
