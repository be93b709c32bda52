"""Correlated weights, against full covariance matrices that share no code with them."""

import mpmath
import numpy as np
import pytest
import torch
from networks import keyed_draws
from scipy import stats
from torch.distributions import MultivariateNormal, kl_divergence

from pbgnet.nn import SignNetwork
from pbgnet.verify.weights import Gaussian

WIDTH = 4
X = np.random.default_rng(0).normal(size=(6, WIDTH))


def correlated(outputs, skew=0.3):
    """The axes are far from orthogonal, so that the terms that correct for rounding are tested too."""
    rng, network = np.random.default_rng(1), SignNetwork([WIDTH, outputs], learn_variance=True, seed=0).double()
    weight = network.stack[0].weight
    weight.axes = torch.tensor(stats.ortho_group.rvs(WIDTH, random_state=rng) + skew * rng.normal(size=(WIDTH, WIDTH)))
    weight.mean.data = torch.tensor(rng.normal(size=(outputs, WIDTH)))
    weight.log_std.data = torch.tensor(rng.normal(-0.5, 1, size=(outputs, WIDTH)))
    return network, weight


def posterior_and_prior(weight):
    covariance = weight.axes @ torch.diag_embed(weight.variance()) @ weight.axes.T
    prior = MultivariateNormal(weight.prior_mean, torch.eye(WIDTH, dtype=torch.float64))
    return MultivariateNormal(weight.mean.detach(), covariance.detach()), prior


@pytest.mark.parametrize("outputs", [1, 3])
def test_training_and_the_checker_have_the_kl_of_the_full_covariance(outputs):
    network, weight = correlated(outputs)
    expected = pytest.approx(kl_divergence(*posterior_and_prior(weight)).sum().item(), rel=1e-10)
    mean, log_std, axes = (each.detach().numpy() for each in (weight.mean, weight.log_std, weight.axes))
    assert network.kl().item() == expected
    assert Gaussian(mean, log_std, axes).kl_to(Gaussian(0 * mean, np.zeros(()))) == expected


def test_the_average_output_is_that_of_real_draws():
    (network, weight), rng = correlated(1), np.random.default_rng(2)
    q = posterior_and_prior(weight)[0]
    drawn = rng.multivariate_normal(q.mean[0].numpy(), q.covariance_matrix[0].numpy(), 40_000)
    scores = drawn @ X.T + rng.normal(size=(40_000, 1))
    assert np.abs(network(torch.tensor(X)).detach().numpy()[:, 0] - np.sign(scores).mean(0)).max() < 4 / 200


def by_torch(network, count):
    generator = torch.Generator().manual_seed(0)
    return [(draw.weights[0][0], draw.log_ratio) for draw in (network.draw(generator) for _ in range(count))]


def for_deployment(network, count):
    return [(torch.tensor(drawn.network.weights[0][0]), log_ratio) for drawn, log_ratio in keyed_draws(network, count)]


@pytest.mark.parametrize("draw", [by_torch, for_deployment])
def test_draws_have_the_full_covariance_and_its_density_ratio(draw):
    network, weight = correlated(3)
    (q, p), (drawn, log_ratios) = posterior_and_prior(weight), zip(*draw(network, 1500), strict=True)
    drawn = torch.stack(drawn)
    np.testing.assert_allclose(log_ratios, (q.log_prob(drawn) - p.log_prob(drawn)).sum(1), rtol=0, atol=1e-8)
    whitened = torch.linalg.solve(q.scale_tril, (drawn - q.mean)[..., None]).flatten(1)
    assert np.abs(whitened.T.cov().numpy() - np.eye(3 * WIDTH)).max() < 0.15


def test_the_gradients_derived_by_hand_are_autograds():
    (network, _), x, labels = correlated(1), torch.tensor(X), torch.arange(6) % 2
    expected = torch.autograd.grad(network.training_risk(x, labels, None).mean(), network.trained_parameters())
    torch.testing.assert_close(tuple(network.risk_and_gradients(x, labels, None)[1]), expected)


def test_the_allowance_covers_rounding_on_a_row_along_a_very_narrow_axis():
    network, weight = correlated(1, skew=0.0)
    weight.log_std.data = torch.tensor([[-25.0, 5.0, 5.0, 5.0]], dtype=torch.float64)
    network.stack[0].bias.log_std.data.fill_(-25)
    weight.mean.data = 1e-11 * weight.axes[:, :1].T
    x = weight.axes[:, :1].T
    with mpmath.workdps(60):
        row, mean, axes = (mpmath.matrix(each.tolist()) for each in (x, weight.mean, weight.axes))
        turned, log_stds = row * axes, weight.log_std[0].tolist()
        variance = mpmath.exp(-50) + sum((z * mpmath.exp(s)) ** 2 for z, s in zip(turned, log_stds, strict=True))
        exact = float(mpmath.erf((row * mean.T)[0] / mpmath.sqrt(2 * variance)))
    assert 1e-12 < abs(network(x).item() - exact) <= network.output_error() < 0.5


def test_a_layers_own_draws_have_the_full_covariance():
    _, weight = correlated(3)
    units = torch.eye(WIDTH, dtype=torch.float64)[:, None].expand(-1, 3, -1)
    roots = (weight.draw(units) - weight.mean).permute(1, 2, 0).detach()
    torch.testing.assert_close(roots @ roots.mT, posterior_and_prior(weight)[0].covariance_matrix)


def test_a_state_dict_brings_its_axes_or_takes_them_away():
    (network, _), x = correlated(1), torch.tensor(X)
    twin = SignNetwork([WIDTH, 1], learn_variance=True, seed=0).double()
    plain = {name: tensor.clone() for name, tensor in twin.state_dict().items()}
    twin.load_state_dict(network.state_dict())
    assert torch.equal(twin(x), network(x))
    twin.load_state_dict(plain)
    assert twin.stack[0].weight.axes is None


def test_the_prior_has_no_axes():
    network, _ = correlated(1)
    assert network.at_prior(learn_variance=True).stack[0].weight.axes is None
