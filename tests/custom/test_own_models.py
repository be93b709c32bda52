import copy
import pickle

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, WeightedRandomSampler, default_collate

from pbgnet import custom
from pbgnet.claims.ledger import SAMPLING, THEOREM
from pbgnet.errors import InputError, VoidCertificateError


class Reused(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = self.same_step = nn.Linear(16, 16)

    def forward(self, x, gain=1.0):
        return self.same_step(self.step(x.flatten(1)).tanh())[:, :3] * gain


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.each = nn.Linear(2, 3, bias=False)
        self.each.weight.data *= 0.2

    def forward(self, x):
        return self.each(x.reshape(-1, 2).abs()).view(len(x), -1, 3).mean(1)


MODELS = {
    "dense": lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 1)),
    "convolutional": lambda: nn.Sequential(
        nn.Conv2d(1, 4, 2),
        nn.BatchNorm2d(4).requires_grad_(False),
        nn.ReLU(),
        nn.Conv2d(4, 2, 2, groups=2),
        nn.Flatten(),
        nn.Linear(8, 3),
    ),
    "a layer used twice": Reused,
    "a layer used for each token": Tokens,
}


def classes(scores):
    return (scores[:, 0] > 0).long() if scores.shape[1] == 1 else scores.argmax(1)


def rows(count=40):
    return TensorDataset(torch.randn(count, 1, 4, 4), torch.arange(count) % 2)


@pytest.mark.parametrize("name", MODELS)
def test_the_sampled_risk_matches_real_draws_of_the_original_models_weights(name):
    plain, x = MODELS[name]().eval(), torch.randn(40, 1, 4, 4)
    model = custom.make_gaussian(plain, 0.1)
    noisy = {
        f"{path}.{key}": p
        for path, m in plain.named_modules()
        if type(m) in (nn.Linear, nn.Conv2d)
        for key, p in m.named_parameters()
    }
    with torch.no_grad():
        labels = classes(plain(x))
        draws = [{key: p + 0.1 * torch.randn_like(p) for key, p in noisy.items()} for _ in range(3000)]
        errors = [classes(torch.func.functional_call(plain, draw, x)) != labels for draw in draws]
    expected, by_row = torch.stack(errors).double().mean().item(), name in ("dense", "convolutional")
    c = custom.certify(
        model, DataLoader(TensorDataset(x, labels), 7, drop_last=True), terms=20_000 if by_row else 3000, seed=0
    )
    assert expected > 0.03 and c.empirical_risk == pytest.approx(expected, abs=0.025)
    assert (c.n, c.kl, c.terms) == (40, 0, 20_000 if by_row else 3000)


def test_the_copy_keeps_its_signature_and_the_original_is_untouched():
    plain = Reused()
    model, x = custom.make_gaussian(plain, 1e-6).eval(), torch.randn(5, 16)
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(x, gain=2.0), plain(x, gain=2.0), atol=1e-4, rtol=0)
    assert type(plain.step) is nn.Linear and model.step is model.same_step and not torch.equal(model(x), model(x))


def train(model, data, steps):
    optimizer, (x, y) = torch.optim.Adam(model.train().parameters(), 0.03), data.tensors
    for _ in range(steps):
        optimizer.zero_grad()
        custom.training_bound(model, model(x), y, len(y)).backward()
        optimizer.step()
    return model


def test_training_on_the_bound_tightens_it_and_the_vote_is_covered():
    data = rows(600)
    data.tensors[0][:, 0, 0, 0] += 5 * data.tensors[1] - 2.5
    model = train(custom.make_gaussian(nn.Sequential(nn.Flatten(), nn.Linear(16, 2)), 0.3), data, 200)
    c = custom.certify(model, DataLoader(data, 64, shuffle=True), priors=2, terms=30_000, seed=0)
    assert c.gibbs_bound < 0.2 and c.priors == 2 and c.kl == pytest.approx(custom.kl(model).item(), rel=1e-4)
    assert (custom.predict(model, data.tensors[0], seed=0) != data.tensors[1]).double().mean() < c.prediction_bound


def test_coin_flips_are_not_certified_and_batch_norm_learns_nothing_from_them():
    for seed in range(5):
        model = custom.make_gaussian(MODELS["convolutional"](), 0.1)
        before, data = copy.deepcopy(model[1].state_dict()), rows(14)
        assert custom.certify(train(model, data, 40), DataLoader(data), terms=500, seed=seed).gibbs_bound >= 0.5
        assert all(torch.equal(before[name], value) for name, value in model[1].state_dict().items())


def test_a_layer_that_would_void_the_certificate_is_named():
    with pytest.raises(VoidCertificateError, match="Layer '1'"):
        custom.make_gaussian(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, track_running_stats=False)))
    holder = Holder()
    holder.offsets[0].requires_grad_()
    with pytest.raises(VoidCertificateError, match=r"'offsets\.0' .in a plain container"):
        custom.make_gaussian(holder)


@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (lambda model: model[1].running_mean.add_(1), "1.running_mean"),
        (lambda model: model[1].weight.requires_grad_(), "1.weight"),
        (lambda model: model.state_dict()["0.weight.prior_mean"].add_(1), "0.weight.prior_mean"),
        (lambda model: model.append(nn.Linear(3, 3)), "6.weight"),
    ],
)
def test_a_later_change_outside_the_kl_is_named(spoil, name):
    model = custom.make_gaussian(MODELS["convolutional"]())
    spoil(model)
    with pytest.raises(VoidCertificateError, match=name):
        custom.certify(model, DataLoader(rows()))


class Augmented(Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return torch.randn(1, 4, 4), 0


def test_loaders_that_weight_or_augment_rows_and_bad_labels_are_refused():
    model = custom.make_gaussian(MODELS["dense"]())
    with pytest.raises(VoidCertificateError, match="WeightedRandomSampler"):
        custom.certify(model, DataLoader(rows(), sampler=WeightedRandomSampler(torch.ones(40), 40)))
    with pytest.raises(VoidCertificateError, match="augmentation"):
        custom.certify(model, DataLoader(Augmented()))
    with pytest.raises(InputError, match="class index"):
        custom.certify(model, DataLoader(TensorDataset(torch.randn(4, 16), torch.tensor([-1, 1, 1, -1]))))


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.offsets, self.threshold = nn.Linear(16, 1), [torch.zeros(1)], 0.0

    def forward(self, x):
        self.kept = self.layer(x.flatten(1).float())
        return self.kept + self.offsets[0] - self.threshold


@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (lambda model: model.offsets[0].add_(1), "offsets.0"),
        (lambda model: model.offsets[0].requires_grad_(), "offsets.0"),
        (lambda model: setattr(model, "threshold", 0.5), "threshold"),
        (lambda model: setattr(model, "centres", torch.ones(2)), "centres"),
    ],
)
def test_state_outside_parameters_and_buffers_is_guarded_but_kept_activations_are_not(spoil, name):
    data = rows()
    model = train(custom.make_gaussian(Holder()), data, 2)
    assert custom.certify(model, DataLoader(data), terms=40).n == 40
    spoil(model)
    with pytest.raises(VoidCertificateError, match=name):
        custom.certify(model, DataLoader(data))


def test_repeated_rows_and_a_collate_that_mixes_rows_are_refused():
    model, data = custom.make_gaussian(MODELS["dense"]()), rows()
    for repeated in (Subset(data, [0, 1, 2, 1]), data + Subset(data, [5])):
        with pytest.raises(VoidCertificateError, match="repeats rows"):
            custom.certify(model, DataLoader(repeated))
    with pytest.raises(VoidCertificateError, match="Only 40 of the 120"):
        custom.certify(model, DataLoader(TensorDataset(*(torch.cat([t] * 3) for t in data.tensors))), terms=9)

    def centre(batch):
        x, y = default_collate(batch)
        return x - x.mean(0), y

    with pytest.raises(VoidCertificateError, match="collate_fn"):
        custom.certify(model, DataLoader(data, collate_fn=centre))


def test_each_of_several_priors_pays_for_its_own_sampling():
    ledger = custom.certify(custom.make_gaussian(MODELS["dense"]()), DataLoader(rows()), priors=10, terms=9).ledger
    assert 10 * (ledger.share(THEOREM) + ledger.share(SAMPLING)) == pytest.approx(0.05)


@pytest.mark.parametrize("name", ["dense", "a layer used twice"])
def test_a_seeded_vote_depends_on_the_row_and_not_its_position(name):
    model, x = custom.make_gaussian(MODELS[name](), 30.0), torch.randn(12, 16)
    together = custom.predict(model, x, seed=0)
    assert len(together.unique()) > 1 and torch.equal(custom.predict(model, x.flip(0), seed=0), together.flip(0))


def test_the_default_prior_learns_an_easy_problem():
    x = torch.randn(1000, 4)
    data = TensorDataset(x, (x[:, 0] > 0).long())
    plain = nn.Linear(4, 1)
    nn.init.zeros_(plain.weight), nn.init.zeros_(plain.bias)
    assert (
        custom.certify(train(custom.make_gaussian(plain), data, 300), DataLoader(data), terms=20_000).gibbs_bound < 0.15
    )


def test_a_transformer_layer_certifies_with_its_attention_frozen():
    plain = nn.Sequential(
        nn.Flatten(1, 2), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.Flatten(), nn.Linear(16, 2)
    )
    plain[1].self_attn.requires_grad_(False)
    assert (
        custom.certify(custom.make_gaussian(plain, pretrained_on="nothing"), DataLoader(rows()), terms=20).terms == 20
    )
