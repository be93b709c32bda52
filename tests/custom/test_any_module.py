"""Modules of every kind train, certify and reload."""

import copy
import inspect
import io
import math
import runpy

import numpy as np
import pytest
import torch
from scipy.special import rel_entr
from torch import nn
from torch.distributions import Normal
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from torch_modules import KINDS, Shares, answers, loader_for, train

from pbgnet import custom
from pbgnet.custom import network as drawing
from pbgnet.custom.runner import as_scores
from pbgnet.errors import InputError, VoidCertificateError


def log_ratio_by_torch(model, network):
    entries, total = {key: value.double() for key, value in model.state_dict().items()}, 0.0
    for name, weights in network.named_parameters():
        q = Normal(entries[f"{name}.mean"], entries[f"{name}.log_std"].exp())
        p = Normal(entries[f"{name}.prior_mean"], entries[f"{name}.prior_log_std"].exp())
        total += float((q.log_prob(weights.detach().double()) - p.log_prob(weights.detach().double())).sum())
    return total


def through_a_checkpoint(model, module, **options):
    stream = io.BytesIO()
    torch.save(model.state_dict(), stream)
    fresh = custom.make_gaussian(module, pretrained_on="nothing", **options)
    fresh.load_state_dict(torch.load(io.BytesIO(stream.getvalue()), weights_only=True))
    return fresh


@pytest.mark.parametrize("name", KINDS)
def test_it_trains_certifies_and_reloads(name, tmp_path):
    kind, threshold = KINDS[name], 0.5 * (name == "probability")
    plain, loader = kind.module(), loader_for(kind, 640)
    model = train(custom.make_gaussian(plain, 0.15, pretrained_on="nothing"), loader, 120, kind.call)
    network, c = custom.certify_network(model, loader, draws=3, seed=0)

    assert type(network) is type(plain) and not network.training
    assert network.state_dict().keys() == plain.state_dict().keys()
    assert all(type(p) is nn.Parameter and p.dtype == torch.float32 for p in network.parameters())
    predicted, labels = answers(network, loader, kind.call, threshold)
    evidence = c.claim().evidence
    assert 0 <= evidence.errors - int((predicted != labels).sum()) <= evidence.near_ties <= 1
    assert c.claim("miss", label=1).n == labels.sum()
    assert evidence.log_ratio == pytest.approx(log_ratio_by_torch(model, network), abs=1e-3)
    q, p = c.empirical_risk, c.prediction_bound
    budget = (evidence.log_ratio + math.log(2 * math.sqrt(640) * 3 / 0.05)) / 640
    assert rel_entr(q, p) + rel_entr(1 - q, 1 - p) == pytest.approx(budget, rel=1e-5)
    fresh_predicted, fresh_labels = answers(network, loader_for(kind, 1000), kind.call, threshold)
    assert (fresh_predicted != fresh_labels).double().mean() < c.prediction_bound < 0.35

    gibbs = custom.certify(model, loader, terms=150, seed=0)
    assert gibbs.empirical_risk < 0.2 and gibbs.kl == pytest.approx(custom.kl(model).item(), rel=1e-4)
    assert custom.certify_network(through_a_checkpoint(model, kind.module()), loader, draws=3, seed=0)[1] == c
    for certificate in (gibbs, c):
        custom.save(model, certificate, tmp_path / "file")
        saved = custom.load(tmp_path / "file", kind.module())
        assert saved.certificate == certificate and custom.verify(tmp_path / "file", kind.module(), loader).ok
    assert all(map(torch.equal, saved.network.state_dict().values(), network.state_dict().values()))


def memorised(name, rows=12):
    """A posterior that has learned coin flips by heart, with no regard for its KL."""
    kind = KINDS[name]
    loader, model = (
        loader_for(kind, rows, coin_flips=True),
        custom.make_gaussian(kind.module(), 0.01, pretrained_on="nothing"),
    )

    def loss(output, labels):
        scores = as_scores(output, len(labels))
        if scores.shape[1] > 1:
            return nn.functional.cross_entropy(scores, labels)
        fit = (
            nn.functional.binary_cross_entropy
            if name == "probability"
            else nn.functional.binary_cross_entropy_with_logits
        )
        return fit(scores[:, 0], labels.float())

    return train(model, loader, 100, kind.call, loss=loss), loader


@pytest.mark.parametrize("name", KINDS)
def test_coin_flips_are_not_certified(name):
    model, loader = memorised(name, 24)
    c = custom.certify_network(model, loader, draws=2, seed=0)[1]
    assert c.empirical_risk < 0.45 and c.prediction_bound >= 0.5
    assert custom.certify(model, loader, terms=100, seed=0).gibbs_bound >= 0.5


def test_that_test_catches_a_draw_that_does_not_pay_its_density_ratio(monkeypatch):
    model, loader = memorised("recurrent", 24)
    honest = drawing.measure_draw
    monkeypatch.setattr(drawing, "measure_draw", lambda *given: honest(*given)._replace(log_ratio=0.0))
    assert custom.certify_network(model, loader, draws=2, seed=0)[1].prediction_bound < 0.5


def test_the_modules_that_people_reported_train_and_certify(data_dir, tmp_path):
    if not (cases := data_dir.parent / "cases").is_dir():
        pytest.skip("there is no folder of cases beside the data")
    for name, (plain, x) in runpy.run_path(str(cases / "torch_models.py"))["CASES"].items():
        loader = DataLoader(TensorDataset(x[:129], torch.randint(2, (129,))), 64)  # the last batch has one row
        model = train(custom.make_gaussian(plain, pretrained_on="nothing"), loader, 6)
        network, c = custom.certify_network(model, loader, draws=2, seed=0)
        predicted, labels = answers(network, DataLoader(loader.dataset, 129), threshold=0.5 * (name == "probability"))
        assert 0 <= c.claim().evidence.errors - (predicted != labels).sum() <= c.claim().evidence.near_ties
        assert c.claim().evidence.log_ratio == pytest.approx(log_ratio_by_torch(model, network), abs=1e-3)
        assert min(c.prediction_bound, custom.certify(model, loader, terms=60, seed=0).gibbs_bound) >= 0.5
        assert custom.predict(model, x[:1], seed=0).shape == (1,)
        custom.save(model, c, tmp_path / name)
        assert custom.verify(tmp_path / name, plain, loader).ok


@pytest.mark.parametrize("name", ["recurrent", "tied", "residual", "probability"])
def test_the_sampled_risk_and_a_call_match_real_draws_of_every_parameter(name):
    kind, threshold = KINDS[name], 0.5 * (name == "probability")
    plain, loader = kind.module().eval(), loader_for(kind, 32)
    labels = answers(plain, loader, kind.call, threshold)[0].tolist()
    loader = DataLoader([(x, y) for (x, _), y in zip(loader.dataset, labels, strict=True)], 32, collate_fn=kind.collate)
    model, batches = custom.make_gaussian(plain, 0.2, pretrained_on="nothing").eval(), list(loader)

    def real_draw(*inputs):
        weights = {key: p + 0.2 * torch.randn_like(p) for key, p in plain.named_parameters()}
        return torch.func.functional_call(plain, weights, inputs)

    expected, called = (
        np.mean([torch.ne(*answers(run, batches, kind.call, threshold)).double().mean() for _ in range(1000)])
        for run in (real_draw, model)
    )
    assert expected > 0.1 and called == pytest.approx(expected, abs=0.05)
    assert custom.certify(model, loader, terms=1000, seed=0).empirical_risk == pytest.approx(expected, abs=0.05)


def test_tied_weights_stay_tied_and_count_once():
    model, loader = custom.make_gaussian(Shares(), 0.1), loader_for(KINDS["tied"], 50)
    assert isinstance(model.a.weight, torch.Tensor) and model.a.weight is model.b.weight
    with torch.no_grad():
        model.a.weight.add_(0.1)
    assert custom.kl(model).item() == pytest.approx(16 / 2, rel=1e-4)
    network = custom.certify_network(model, loader, draws=1)[0]
    assert network.a.weight is network.b.weight


def test_rows_get_weights_of_their_own_only_where_no_other_code_reads_them():
    class Peeks(nn.Module):
        def __init__(self, peeks):
            super().__init__()
            self.layer, self.peeks = nn.Linear(4, 2), peeks

        def forward(self, x):
            x = x.to(self.layer.weight.device, self.layer.weight.dtype)
            return x @ self.layer.weight.T if self.peeks else self.layer(x)

    loader = loader_for(KINDS["tied"], 50)
    by_row, shared = (custom.certify(custom.make_gaussian(Peeks(each)), loader, terms=70) for each in (False, True))
    assert (by_row.terms, shared.terms) == (100, 70)


def test_a_large_convolution_shares_its_draws():
    plain = nn.Sequential(nn.Conv2d(1, 30_000, 3), nn.Flatten(), nn.Linear(30_000, 2))
    loader = DataLoader(TensorDataset(torch.randn(9, 1, 3, 3), torch.arange(9) % 2))
    assert custom.certify(custom.make_gaussian(plain), loader, terms=4).terms == 4


def test_a_dense_layer_trains_with_noise_for_each_row_and_others_with_one_draw():
    dense, other = custom.make_gaussian(nn.Linear(4, 2)), custom.make_gaussian(nn.Conv1d(4, 2, 1))
    assert len(dense(torch.ones(5, 4)).unique(dim=0)) == 5
    assert len(dense.eval()(torch.ones(5, 4)).unique(dim=0)) == len(other(torch.ones(5, 4, 1)).unique(dim=0)) == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_gradients(reentrant):
    class Saves(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.saves = nn.Sequential(nn.Conv1d(2, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 2)), False

        def forward(self, x):
            return checkpoint(self.body, x, use_reentrant=reentrant) if self.saves else self.body(x)

    model, x, gradients = custom.make_gaussian(Saves(), 0.5), torch.randn(3, 2, 3, requires_grad=True), []
    for model.saves in (False, True):
        torch.manual_seed(1)
        model.zero_grad()
        model(x).square().sum().backward()
        gradients.append([p.grad.clone() for p in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_a_trained_model_can_be_copied_and_keeps_its_signature():
    kind = KINDS["recurrent"]
    model = train(custom.make_gaussian(kind.module(), pretrained_on="nothing"), loader := loader_for(kind, 20), 2)
    twin = copy.deepcopy(model)
    assert list(inspect.signature(twin.forward).parameters) == ["tokens", "lengths"]
    train(twin, loader, 2)
    assert custom.kl(twin) != custom.kl(model) and twin.gru.weight_hh_l0 is not model.gru.weight_hh_l0


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_network_has_the_models_own_dtype(dtype, tmp_path):
    x = torch.randn(50, 4).to(dtype)
    loader, model = DataLoader(TensorDataset(x, (x[:, 0] > 0).long())), custom.make_gaussian(nn.Linear(4, 2).to(dtype))
    network, c = custom.certify_network(model, loader, draws=1)
    custom.save(model, c, tmp_path / "file")
    assert network.weight.dtype == dtype and custom.verify(tmp_path / "file", nn.Linear(4, 2).to(dtype), loader)
    with pytest.raises(InputError, match="dtype"):
        custom.load(tmp_path / "file", nn.Linear(4, 2))


def test_certifying_repeats_and_leaves_the_model_and_the_global_generator_alone():
    kind = KINDS["waves"]
    loader, model = loader_for(kind, 30), custom.make_gaussian(kind.module()).train()
    before, entries = torch.get_rng_state(), copy.deepcopy(model.state_dict())
    first, second, other = (custom.certify_network(model, loader, draws=2, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first[0].out.weight, second[0].out.weight) and first[1] == second[1]
    assert not torch.equal(first[0].out.weight, other[0].out.weight)
    assert torch.equal(before, torch.get_rng_state()) and model.training
    assert all(torch.equal(value, entries[key]) for key, value in model.state_dict().items())


def test_a_model_that_reads_its_means_past_the_noise_is_refused():
    class Reads(nn.Linear):
        def forward(self, x):
            return x @ next(self.parameters()).T

    with pytest.raises(VoidCertificateError):
        custom.certify_network(custom.make_gaussian(Reads(4, 2)), loader_for(KINDS["tied"], 9))
