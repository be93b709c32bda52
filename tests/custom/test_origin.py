"""Where the prior's weights came from is said, tested and recorded."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from pbgnet import custom
from pbgnet.errors import DependentRowsError, InputError, VoidCertificateError


def coins():
    return TensorDataset(torch.randn(200, 20), torch.randint(2, (200,)))


def build():
    return nn.Sequential(nn.Linear(20, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 2))


def trained(rows, steps=60):
    module, (x, y) = build(), rows[:]
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(steps):
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    return module


def test_only_a_module_that_is_plainly_untrained_needs_no_word():
    assert (
        custom.certify_network(custom.make_gaussian(build()), DataLoader(coins()))[1].basis.pretrained_on == "nothing"
    )
    small = build()
    small[0].weight.data /= 10
    for module in (trained(coins(), steps=1), small, nn.Embedding(3, 2)):
        with pytest.raises(VoidCertificateError, match="pretrained_on='other data'"):
            custom.make_gaussian(module)
    with pytest.raises(InputError, match="pretrained_on is 'imagenet'"):
        custom.make_gaussian(build(), pretrained_on="imagenet")


@pytest.mark.parametrize("certify", [custom.certify, custom.certify_network, custom.rehearse])
def test_a_false_word_is_found_where_it_can_be(certify):
    rows = coins()
    half = Subset(rows, range(100))
    with pytest.raises(VoidCertificateError, match="said to be untrained"):
        certify(custom.make_gaussian(trained(rows), pretrained_on="nothing"), DataLoader(rows))
    with pytest.raises(VoidCertificateError, match="20 of the bound rows are among those"):
        model = custom.make_gaussian(trained(half), pretrained_on=DataLoader(half, 7, shuffle=True))
        certify(model, DataLoader(Subset(rows, range(80, 200))))


def test_the_word_travels_with_a_checkpoint_and_a_file(tmp_path):
    first, loader = coins(), DataLoader(coins(), 50)
    model = custom.make_gaussian(build())
    model.load_state_dict(custom.make_gaussian(trained(first), pretrained_on=first).state_dict())
    custom.save(model, custom.certify_network(model, loader)[1], tmp_path / "m.pbg")
    assert "set aside for that" in " ".join(custom.verify(tmp_path / "m.pbg", build(), loader).unchecked)


def test_visits_are_stopped_here_too():
    person = torch.arange(60).repeat_interleave(6)
    rows = TensorDataset(torch.randn(60, 20)[person] + 0.1 * torch.randn(360, 20), torch.randint(2, (60,))[person])
    model, loader = custom.make_gaussian(build()), DataLoader(rows, 100)
    with pytest.raises(DependentRowsError, match="groups="):
        custom.certify_network(model, loader)
    assert custom.certify_network(model, loader, groups=person)[1].n == 60
    assert custom.certify_network(model, loader, independent=True)[1].independent
