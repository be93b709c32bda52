import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.utils.data import DataLoader, TensorDataset
from torch_modules import KINDS, loader_for, train

from pbgnet import custom
from pbgnet.errors import InputError


def wide():
    return nn.Sequential(nn.Linear(4, 300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 2))


def test_a_subspace_trains_few_coordinates_and_never_holds_its_projection(tmp_path):
    loader, plain = loader_for(KINDS["tied"], 300), wide()
    model = train(custom.make_gaussian(plain, subspace=200), loader, 60, rate=0.005)
    assert 190 <= sum(p.numel() for name, p in model.named_parameters() if name.endswith("mean")) <= 200
    assert sum(each.numel() for each in model.state_dict().values()) < 2 * 92_402 < 200 * 92_402
    network, c = custom.certify_network(model, loader, draws=2, seed=0)
    assert c.prediction_bound < 0.2 and custom.certify(model, loader, terms=50).empirical_risk < 0.1
    assert torch.linalg.matrix_rank(network[2].weight - plain[2].weight, rtol=1e-3) <= 7
    custom.save(model, c, tmp_path / "file")
    assert "The prior is centred on the weights" in str(custom.verify(tmp_path / "file", plain, loader))


def test_the_density_ratio_is_that_of_the_coordinates():
    plain, loader = nn.Linear(4, 6, bias=False).double(), loader_for(KINDS["tied"], 100)
    model = custom.make_gaussian(plain, 0.1, subspace=6, seed=3)
    network, c = custom.certify_network(train(model, loader, 30, lambda m, b: (m(b[0].double()), b[1])), loader)
    e = {key.removeprefix("weight."): value for key, value in model.state_dict().items()}
    projection = torch.kron(e["left"], e["right"])
    shift = (network.weight - plain.weight).detach().flatten()
    coordinates = torch.linalg.lstsq(projection, shift).solution
    torch.testing.assert_close(projection @ coordinates, shift)
    q, p = Normal(e["mean"].flatten(), e["log_std"].exp().flatten()), Normal(0, e["prior_log_std"].exp())
    assert c.claim().evidence.log_ratio == pytest.approx(
        float((q.log_prob(coordinates) - p.log_prob(coordinates)).sum())
    )


def test_the_seed_fixes_the_projection_and_parts_have_their_own_settings():
    a, b, c = (
        custom.make_gaussian(wide(), {"": 0.01, "4": 0.5}, subspace={"2.weight": 100}, seed=seed).state_dict()
        for seed in (1, 1, 2)
    )
    assert torch.equal(a["2.weight.left"], b["2.weight.left"]) and not torch.equal(
        a["2.weight.left"], c["2.weight.left"]
    )
    assert a["2.weight.mean"].shape == (10, 10) and a["4.weight.mean"].shape == (2, 300)
    assert [a[f"{k}.bias.prior_log_std"].exp() for k in (0, 4)] == pytest.approx([0.01, 0.5])
    with pytest.raises(InputError, match=r"names 'head', which holds no trainable parameter. The parts are '0', '2'"):
        custom.make_gaussian(wide(), subspace={"head": 10})
    with pytest.raises(InputError, match="at least one for each of the 6"):
        custom.make_gaussian(wide(), subspace=5)


@pytest.mark.parametrize("shared", [False, True])
def test_each_group_counts_once_however_many_rows_it_has(shared, tmp_path):
    layer = nn.Conv1d(1, 1, 1, bias=False) if shared else nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    plain = nn.Sequential(nn.Unflatten(1, (1, 1)), layer, nn.Flatten()) if shared else layer
    # One group holds most of the rows, and is right. Of the 40 others, of two rows each, 10 are half wrong.
    groups = np.array(["big"] * 400 + [f"p{k // 2}" for k in range(80)])
    labels = torch.ones(480, dtype=torch.long)
    labels[400:420:2] = 0
    loader, model = DataLoader(TensorDataset(1 + torch.rand(480, 1), labels), 100), custom.make_gaussian(plain)
    c = custom.certify_network(model, loader, groups=groups, draws=1)[1]
    assert (c.n, c.empirical_risk) == (41, pytest.approx(5 / 41)) and c.claim("miss", label=0).n == 10
    assert c.prediction_bound > 0.3 and "a new group's rows" in str(c)
    gibbs = custom.certify(model, loader, groups=groups, terms=410)
    assert (gibbs.n, gibbs.terms) == (41, 410) and gibbs.empirical_risk == pytest.approx(5 / 41, abs=0.02)
    for certificate in (c, gibbs):
        custom.save(model, certificate, tmp_path / "file")
        assert custom.verify(tmp_path / "file", plain, loader, groups=groups)
        assert not custom.verify(tmp_path / "file", plain, loader)
        assert not custom.verify(tmp_path / "file", plain, loader, groups=np.roll(groups, 1))
