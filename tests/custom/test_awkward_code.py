"""Code that once gave a false certificate, or none."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_modules import KINDS, answers, loader_for, padded, train

from pbgnet import custom
from pbgnet.errors import InputError, VoidCertificateError


def test_a_noise_too_small_to_add_to_its_mean_earns_no_negative_density_ratio():
    model = custom.make_gaussian(nn.Linear(4, 2), 1e-25)
    c = custom.certify_network(model, loader_for(KINDS["tied"], 20), draws=1)[1]
    assert c.claim().evidence.log_ratio == pytest.approx(0, abs=1e-9)


class Caches(nn.Linear):
    cache = None

    def forward(self, x):
        if self.cache is None:
            self.cache = self.weight.detach().clone()
        return x @ self.cache.T


def test_a_cache_of_the_weights_is_filled_afresh_for_each_draw():
    model, loader = custom.make_gaussian(Caches(4, 2), 30.0), loader_for(KINDS["tied"], 50)
    for seed in range(4):
        network, c = custom.certify_network(model, loader, draws=3, seed=seed)
        assert torch.ne(*answers(network, loader)).sum() == c.claim().evidence.errors
    assert custom.certify(model, loader, terms=300, seed=0).empirical_risk == pytest.approx(0.5, abs=0.08)


def test_a_model_may_change_its_input_in_place():
    class Shifts(nn.Sequential):
        def forward(self, x):
            return super().forward(x.sub_(1))

    plain = Shifts(nn.Linear(1, 1, bias=False))
    nn.init.ones_(plain[0].weight)
    loader = DataLoader(TensorDataset(1.1 + torch.rand(20, 1).double(), torch.zeros(20)))
    assert custom.certify(custom.make_gaussian(plain, output="logit"), loader, terms=200).empirical_risk == 1


class Pairs(nn.Linear):
    def forward(self, x, y, shift=0.0):
        return super().forward(x - y + shift)


def pairs():
    return DataLoader(TensorDataset(torch.randn(40, 4), torch.randn(40, 4), torch.arange(40) % 2), 20)


def test_an_input_may_be_called_y_and_keywords_out_of_order_are_not_guessed():
    model = train(custom.make_gaussian(Pairs(4, 2)), loader := pairs(), 1)
    assert str(custom.certify_network(model, loader, draws=1)[1].run.call) == "model(x, y)"
    train(model, loader, 1, lambda m, b: (m(y=b[1], x=b[0]), b[2]))
    with pytest.raises(InputError, match="in another order"):
        custom.certify_network(model, loader)


def test_torchs_own_wrappers_keep_trainings_constants_and_others_are_refused():
    model = train(custom.make_gaussian(Pairs(4, 2)), loader := pairs(), 1, lambda m, b: (m(*b[:2], shift=9.0), b[2]))
    inputs = [each[:2] for each in loader.dataset.tensors[:2]]
    for wrapper in (nn.DataParallel(model), torch.compile(model)):
        assert torch.equal(custom.predict(wrapper, *inputs, seed=0), custom.predict(model, *inputs, seed=0))
    with pytest.raises(VoidCertificateError, match="wrapped around"):
        custom.predict(nn.Sequential(custom.make_gaussian(nn.Linear(4, 2))), inputs[0])


class Sums(nn.Module):
    """It relies on the padding's zeros, and shares a bias with its child."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(12, 4, padding_idx=0), nn.Linear(4, 2)
        self.bias = self.out.bias

    def forward(self, tokens):
        return self.out(self.words(tokens).sum(1))


@pytest.mark.parametrize("subspace", [None, 20])
def test_padding_stays_zero_and_a_parent_may_share_its_childs_parameter(subspace, tmp_path):
    loader = DataLoader(loader_for(KINDS["recurrent"], 40).dataset, 20, collate_fn=padded)
    model = train(custom.make_gaussian(Sums(), subspace=subspace, pretrained_on="nothing"), loader, 3)
    network, c = custom.certify_network(model, loader, draws=1)
    custom.save(model, c, tmp_path / "file")
    assert not network.words.weight[0].any() and network.bias is network.out.bias
    assert custom.verify(tmp_path / "file", Sums(), loader)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
def test_a_spectral_norm_learns_nothing_outside_the_kl(norm):
    model = train(
        custom.make_gaussian(nn.Sequential(norm(nn.Linear(4, 2))), pretrained_on="nothing"),
        loader := loader_for(KINDS["tied"], 40),
        3,
    )
    assert custom.certify_network(model, loader, draws=1)[1].n == 40


def test_a_closure_over_the_original_is_refused():
    plain = nn.Linear(4, 2)
    plain.shortcut = lambda x: plain(x)
    with pytest.raises(VoidCertificateError, match="'shortcut' holds a part of the original"):
        custom.make_gaussian(plain)
