"""An objective, a prior, a callback and a training loop of one's own."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from samples import blobs
from torch.distributions import Normal, kl_divergence

import pbgnet
from pbgnet import GaussianNetClassifier, PBGNetClassifier, bounds
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.nn import Prior, SignNetwork, certify
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, Y = blobs(400)
RANDOM = {"prior": "random", "epochs": 100, "random_state": 0}
LINEAR = [np.array([[-2.0, 2, 0, 0, 0]]), np.zeros(1)]

ARGUMENTS = {
    "binary_kl": (0.1, 0.3),
    "kl_inverse": (0.1, 0.05),
    "complexity": (20.0, 1000, 0.05),
    "seeger_bound": (0.1, 20.0, 1000, 0.05),
    "catoni_bound": (0.1, 20.0, 1000, 0.05, 0.7),
    "catoni_grid_bound": (0.1, 20.0, 1000, 0.05),
    "mcallester_bound": (0.1, 20.0, 1000, 0.05),
    "tandem_bound": (0.01, 20.0, 1000, 0.05),
    "single_draw_bound": (0.1, 20.0, 1000, 0.05),
    "sampled_risk_bound": (0.1, 1000, 0.05),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_bound_takes_arrays_and_tensors_and_its_gradient_is_its_slope(name):
    bound, (first, second, *rest) = getattr(bounds, name), ARGUMENTS[name]
    assert pickle.loads(pickle.dumps(bound)) is bound
    firsts = first * np.array([1, 0.5])
    assert bound(firsts, second, *rest).tolist() == [bound(each, second, *rest) for each in firsts]
    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (firsts, second)]
    assert bound(*tensors, *rest).tolist() == pytest.approx(bound(firsts, second, *rest), abs=1e-10)
    assert torch.autograd.gradcheck(lambda *each: bound(*each, *rest), tensors, eps=1e-5, atol=1e-6)


def test_tensors_get_the_plain_checks():
    with pytest.raises(InputError, match="delta is 95"):
        bounds.seeger_bound(torch.tensor(0.05), 10, 1000, 95)


def test_the_gradient_of_kl_inverse_is_finite_at_its_edges():
    q, budget = (torch.tensor(each, requires_grad=True) for each in ([0.0, 1.0, 0.3, 0.3], [0.1, 0.1, 0.0, 1e3]))
    assert all(each.isfinite().all() for each in torch.autograd.grad(bounds.kl_inverse(q, budget).sum(), (q, budget)))


def saved_and_verified(model, path):
    pbgnet.save(model, path)
    return verify(path, X, Y).ok and pbgnet.load(path).certificate_ == model.certificate_


@pytest.mark.parametrize("hidden", [(), (3,)])
def test_an_objective_steers_training_and_the_certificate_stays_ours(hidden, tmp_path):
    def fit(objective):
        return PBGNetClassifier(hidden, objective=objective, **RANDOM).fit(X, Y)

    ours, same = fit("bound"), fit(lambda risk, kl, n: bounds.seeger_bound(risk, kl, n, 0.05))
    light, heavy = (fit(lambda risk, kl, n, weight=weight: risk + weight * kl / n) for weight in (0.01, 10))
    assert same.certificate_.gibbs_bound == pytest.approx(ours.certificate_.gibbs_bound, rel=0.01)
    assert light.certificate_.kl > 1.5 * ours.certificate_.kl > 2 * heavy.certificate_.kl
    assert min(light.certificate_.gibbs_bound, heavy.certificate_.gibbs_bound) > ours.certificate_.gibbs_bound
    assert saved_and_verified(light, tmp_path / "m.pbg") and pbgnet.refit(tmp_path / "m.pbg", X, Y).ok


@pytest.mark.parametrize(
    "objective", [lambda risk, kl, n: risk + math.sqrt(kl), bounds.seeger_bound, lambda risk, kl, n: kl - risk, "least"]
)
def test_an_objective_that_cannot_train_is_refused(objective):
    with pytest.raises(InputError, match="objective"):
        PBGNetClassifier((), objective=objective, **RANDOM).fit(X, Y)


def test_the_history_has_each_epoch_and_a_callback_sees_it_grow_and_can_stop():
    seen = []
    model = PBGNetClassifier((), callback=seen.append, **RANDOM | {"epochs": 7}).fit(X, Y)
    assert model.history_["epoch"].tolist() == list(range(1, 8)) == [len(each) for each in seen]
    risk, kl, bound = model.history_[["risk", "kl", "bound"]].iloc[-1]
    assert seen[-1].equals(model.history_) and bound == bounds.seeger_bound(risk, kl, model.certificate_.n, 0.05)
    assert len(model.set_params(callback=lambda history: len(history) == 3).fit(X, Y).history_) == 3


@pytest.mark.parametrize("kind", [PBGNetClassifier, GaussianNetClassifier])
@pytest.mark.parametrize("variances", [0.5, [np.array([[4, 4, 0.01, 0.01, 0.01]]), 0.1]], ids=["one", "each"])
def test_the_kl_is_to_the_prior_that_was_given(kind, variances, tmp_path):
    prior = Prior([-LINEAR[0] / 4, LINEAR[1]], variances, pretrained_on="other data")
    model = kind(prior=prior, epochs=300, random_state=0).fit(X, Y)
    (layer,), c = model.network_.layers, model.certificate_
    parts = zip((layer.weight, layer.bias), prior.means, prior.variances, strict=True)
    due = sum(
        kl_divergence(Normal(k.mean, k.log_std.exp()), Normal(mean, variance.sqrt())).sum()
        for k, mean, variance in parts
    )
    assert c.kl == pytest.approx(due.item(), rel=1e-4) and c.kl > 1 and c.n == 400 and c.gibbs_bound < 0.2
    assert "user's word" in str(c) and saved_and_verified(model, tmp_path / "m.pbg")


def test_a_priors_origin_is_declared_and_tested():
    with pytest.raises(VoidCertificateError, match="pretrained_on"):
        Prior(LINEAR)
    PBGNetClassifier(prior=Prior(LINEAR, pretrained_on=blobs(seed=1)[0])).fit(X, Y)
    declared = Prior(LINEAR, pretrained_on=X[:20])
    with pytest.raises(VoidCertificateError, match="of these rows"):
        PBGNetClassifier(prior=declared).fit(X, Y)
    with pytest.raises(InputError, match="cannot be tested"):
        PBGNetClassifier(prior=declared, preprocessor="standard").fit(X, Y)
    with pytest.raises(InputError, match="rows of 5 numbers"):
        Prior(LINEAR, pretrained_on=np.c_[X, Y])
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        pbgnet.check(PBGNetClassifier(prior=Prior(LINEAR, pretrained_on=X)).fit(*blobs(seed=1)), X, Y)
    among_others = {"prior": Prior(LINEAR, pretrained_on="other data"), "candidates": [{"prior": "random"}, {}]}
    assert PBGNetClassifier((), **among_others).fit(X, Y).certificate_.basis.pretrained_on == "other data"
    coins = np.random.default_rng(0).normal(size=(100, 200))
    memorised = [np.linalg.lstsq(coins, 2.0 * Y[:100] - 1)[0][None], np.zeros(1)]
    with pytest.raises(VoidCertificateError, match="said to be untrained"):
        PBGNetClassifier(prior=Prior(memorised, pretrained_on="nothing")).fit(coins, Y[:100])
    with pytest.raises(InputError, match="these rows and classes need"):
        PBGNetClassifier(prior=Prior(memorised, pretrained_on="nothing")).fit(X, Y)


@pytest.mark.parametrize(
    ("means", "variances"), [(LINEAR[:1], 1), (LINEAR, 0), (LINEAR, [np.ones(3), 1]), (LINEAR, math.nan)]
)
def test_a_prior_that_is_no_network_is_refused(means, variances):
    with pytest.raises(InputError, match=r"means|variances"):
        Prior(means, variances, pretrained_on="nothing")


def trained(network):
    x, signs = torch.tensor(X).float(), torch.tensor(2.0 * Y - 1)
    optimizer = torch.optim.Adam(network.parameters(), 0.1)
    for _ in range(80):
        risk = ((1 - signs * network(x)[:, 0]) / 2).mean()
        bound = bounds.seeger_bound(risk, network.kl(), 400, 0.05)
        optimizer.zero_grad()
        bound.backward()
        optimizer.step()
    return risk.item(), bound.item()


@pytest.mark.parametrize(
    "options",
    [{}, {"learn_variance": True}, {"prior": Prior(LINEAR, [np.ones((1, 5)), 2], pretrained_on="other data")}],
)
def test_a_network_from_ones_own_loop_is_certified_as_it_is(options, tmp_path):
    network = SignNetwork([5, 1] if "prior" in options else [5, 4, 1], seed=3, **options)
    risk, bound = trained(network)
    model = certify(network, X, Y, deploy="posterior")
    c = model.certificate_
    assert c.kl == pytest.approx(network.kl().item(), rel=1e-4) and c.empirical_risk == pytest.approx(risk, abs=0.003)
    assert c.gibbs_bound < bound + 0.005 < 0.3 and saved_and_verified(model, tmp_path / "m.pbg")
    assert saved_and_verified(certify(network, X, Y, deploy="network"), tmp_path / "m.pbg")


def test_a_network_whose_prior_was_moved_is_refused():
    network, other = SignNetwork([5, 4, 1], seed=0), SignNetwork([5, 4, 1], seed=1)
    other.load_state_dict(network.state_dict())
    network.layers[0].weight.prior_mean += 1
    for each in (network, other):
        with pytest.raises(InputError, match="not the one that it was built with"):
            certify(each, X, Y)


def test_a_loop_of_ones_own_loads_no_estimator():
    program = "import sys, pbgnet.nn; assert 'pbgnet.estimators' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
