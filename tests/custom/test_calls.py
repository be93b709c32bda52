"""How a model is called and read, and what is found before training."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_modules import KINDS, answers, loader_for, padded, sentence, train

from pbgnet import custom
from pbgnet.errors import DataWarning, InputError, VoidCertificateError


class Own(nn.Module):
    def __init__(self, run, outputs=2):
        super().__init__()
        self.layer, self.run = nn.Linear(4, outputs), run

    def forward(self, x, flip=False, mask=None, labels=None):
        assert labels is None or torch.is_grad_enabled()
        return self.run(self.layer(x if mask is None else x * mask)) * (-1 if flip else 1)


def easy(count=300):
    x = torch.randn(count, 4)
    x[:, 0] += 2 * x[:, 0].sign()
    return x, (x[:, 0] > 0).long()


def loader_of(*tensors):
    return DataLoader(TensorDataset(*tensors), 100)


def gaussian(run=torch.clone, outputs=2):
    return custom.make_gaussian(Own(run, outputs), 0.2)


def test_trainings_constants_and_keywords_are_repeated_but_never_its_labels():
    (x, y), mask = easy(), torch.ones(300, 4)
    loader = loader_of(x, mask, y)

    def call(model, batch):
        return model(batch[0], mask=batch[1], flip=True, labels=batch[2] if model.training else None), batch[2]

    model, fresh = train(gaussian(), loader, 90, call), gaussian()
    fresh.load_state_dict(model.state_dict())
    network, c = custom.certify_network(fresh, loader, seed=0)
    assert str(c.run.call) == "model(x, mask=mask, flip=True)"
    assert c.prediction_bound < 0.2 and torch.ne(*answers(network, loader, call)).sum() == c.claim().evidence.errors
    assert custom.certify(model, loader, terms=3000).gibbs_bound < 0.25
    assert (custom.predict(model, x, mask) != y).double().mean() < 0.05
    assert torch.equal(custom.predict(model, x=x, mask=mask, seed=0), custom.predict(model, x, mask, seed=0))
    assert custom.certify_network(model, loader, constants={"flip": False})[1].empirical_risk > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, b: (m(b[0], mask=b[0] > -9), b[1]), "called with 'x', 'mask', but a batch holds 'input 1'"),
        (lambda m, b: (m(b[0], flip=float(b[0][0, 0])), b[1]), "changed the model's argument 'flip'"),
    ],
)
def test_a_call_that_cannot_be_repeated_gives_no_certificate(call, message):
    model = train(gaussian(), loader := loader_of(*easy()), 3, call)
    with pytest.raises(InputError, match=message):
        custom.certify_network(model, loader)
    with pytest.raises(InputError, match=message):
        custom.certify(model, loader, terms=9)


@pytest.mark.parametrize("trained", [False, True])
def test_a_model_may_take_the_whole_dict_and_gets_it_without_labels(trained):
    class TakesDict(nn.Linear):
        def forward(self, batch):
            assert self.training or set(batch) == {"a", "b"}
            return {"logits": super().forward(torch.cat([batch["a"], batch["b"]], 1))}

    loader = DataLoader([{"a": x[:2], "b": x[2:], "y": y} for x, y in zip(*easy(), strict=True)], 50)
    model = train(custom.make_gaussian(TakesDict(4, 2)), loader, 2 * trained, lambda m, b: (m(b), b["y"]))
    assert str(custom.certify_network(model, loader, draws=1)[1].run.call) == "model(batch)"


def test_rows_are_cast_only_for_a_model_that_needs_it():
    x, y = easy()
    for rows, cast in [(x, "none"), (x.double(), "floats"), (x.long(), "all")]:
        model = train(gaussian(), loader_of(rows, y), 1)
        assert model.eval()(rows).shape == (300, 2)
        assert custom.certify_network(model, loader_of(rows, y), draws=1)[1].run.call.cast == cast


@pytest.mark.parametrize(
    ("run", "outputs"),
    [
        (torch.sigmoid, 1),
        (lambda z: z.softmax(1)[:, 1], 2),
        (lambda z: (1 + z.tanh().squeeze()) / 2, 1),
        (lambda z: z.softmax(1), 2),
    ],
)
def test_a_probability_is_read_as_one_in_every_function(run, outputs):
    x, y = easy()
    model = train(gaussian(run, outputs), loader := loader_of(x, y), 90)
    assert custom.certify_network(model, loader)[1].prediction_bound < 0.2
    assert custom.certify(model, loader, terms=3000).gibbs_bound < 0.25
    assert (custom.predict(model, x) != y).double().mean() < 0.05
    # Read as logits, these would all be right.
    ones = loader_of(x, torch.ones_like(y))
    assert (
        min(custom.certify(model, ones, terms=900).gibbs_bound, custom.certify_network(model, ones)[1].prediction_bound)
        > 0.4
    )


def test_a_score_that_could_be_either_must_be_right_as_both_until_the_user_says():
    plain = nn.Linear(4, 1)
    nn.init.zeros_(plain.weight), nn.init.constant_(plain.bias, 0.2)
    ones = loader_of(easy()[0], torch.ones(300, dtype=torch.long))
    for certify in (lambda m: custom.certify_network(m, ones)[1], lambda m: custom.certify(m, ones, terms=9)):
        with pytest.warns(DataWarning, match="may be a logit or a probability"):
            assert certify(custom.make_gaussian(plain, 1e-3)).empirical_risk == 1
        told = [certify(custom.make_gaussian(plain, 1e-3, output=each)) for each in ("logit", "probability")]
        assert [c.empirical_risk for c in told] == [0, 1]


def test_scores_that_are_neither_are_refused():
    x, y = easy()
    for certify in (custom.certify, custom.certify_network, custom.rehearse):
        with pytest.raises(InputError, match="never changes its sign"):
            certify(gaussian(nn.functional.logsigmoid, 1), loader_of(x, y))
    model = gaussian(outputs=1)
    with pytest.raises(InputError, match="a sigmoid that is not the model's"):
        custom.training_bound(model, model(x).sigmoid().squeeze(1), y, 300)
    with pytest.raises(InputError, match="Wrap a model"):
        custom.certify_network(custom.make_gaussian(nn.GRU(4, 2), pretrained_on="nothing"), loader_of(x, y))


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda z: z - z.mean(0), "in a batch than alone"),
        (nn.functional.dropout, "in a batch than alone"),
        (lambda z: z.view(100, 2), "fails on a batch: RuntimeError"),
    ],
)
def test_the_first_step_of_training_finds_what_would_fail_after_the_last(run, message):
    with pytest.raises(InputError, match=message):
        train(gaussian(run), loader_of(*easy()), 1)


def test_padding_that_is_not_masked_is_found_by_a_rehearsal():
    class Averages(nn.Embedding):
        def forward(self, tokens):
            return super().forward(tokens).mean(1)

    loader = DataLoader([(sentence(k % 2), k % 2) for k in range(40)], 8, collate_fn=padded)
    with pytest.raises(VoidCertificateError, match="padding that is not masked"):
        custom.rehearse(custom.make_gaussian(Averages(12, 2), pretrained_on="nothing"), loader)


def test_it_says_how_long_it_will_take(capsys):
    kind = KINDS["attention"]
    model, loader = custom.make_gaussian(kind.module(), pretrained_on="nothing"), loader_for(kind, 40)
    rehearsal = custom.rehearse(model, loader)
    assert (rehearsal.call, rehearsal.terms, rehearsal.draws) == ("model(padding=padding, tokens=tokens)", 5000, 20)
    assert rehearsal.certify_seconds > rehearsal.network_seconds > 0 and "will take about" in str(rehearsal)
    custom.certify(model, loader, terms=5, verbose=True)
    assert "Measuring 5 terms will take about" in capsys.readouterr().err


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.memory, self.calls = nn.Linear(1, 2), None, 0

    def forward(self, x):
        self.calls += 1
        self.kept = self.layer(x)
        if self.memory is None:
            return self.kept
        return self.kept * 0 + torch.eye(2)[[int(self.memory[int(row)]) for row in x]]


@pytest.mark.parametrize("certify", [custom.certify, custom.certify_network])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda model, labels: setattr(model, "memory", labels),
        lambda model, labels: setattr(model, "memory", "".join(map(str, labels))),
        lambda model, labels: setattr(model, "memory", bytes(labels)),
        lambda model, labels: setattr(model, "memory", dict(enumerate(map(bool, labels)))),
        lambda model, labels: model.register_forward_hook(lambda m, x, _: torch.eye(2)[[labels[int(k)] for k in x[0]]]),
    ],
)
def test_labels_kept_in_the_module_certify_nothing(certify, spoil):
    model, labels = custom.make_gaussian(Remembers()), torch.randint(2, (100,))
    spoil(model, labels.tolist())
    with pytest.raises(VoidCertificateError, match=r"(memory|a hook).* has changed since make_gaussian"):
        certify(model, loader_of(torch.arange(100.0)[:, None], labels))


def test_state_that_hides_from_the_probe_is_not_measured_and_harmless_state_is_no_obstacle():
    loader = loader_of(x := torch.arange(1000.0)[:, None], labels := torch.randint(2, (1000,)))
    model, probed = train(custom.make_gaussian(Remembers()), loader, 2), torch.linspace(0, 999, 32).round()
    with torch.no_grad():
        model(x)
    cheat = torch.eye(2)[labels]
    model.register_forward_hook(lambda m, x, z: torch.where(torch.isin(x[0], probed), z, cheat[x[0][:, 0].long()]))
    assert torch.eq(*answers(model, loader)).double().mean() > 0.95
    network, c = custom.certify_network(model, loader, draws=1)
    assert min(c.prediction_bound, custom.certify(model, loader, terms=9).gibbs_bound) > 0.5 and network.calls == 0


@pytest.mark.parametrize("steps", [3, 6])
def test_rows_may_come_second_and_a_step_may_join_several_calls(steps):
    class TimeFirst(nn.Linear):
        def forward(self, x):
            return super().forward(x).mean(0).sigmoid()

    def collate(rows):
        return torch.stack([x for x, _ in rows], 1), torch.tensor([y for _, y in rows])

    def in_halves(model, batch):
        return torch.cat([model(half) for half in batch[0].chunk(2, 1)]), batch[1]

    loader = DataLoader([(x.expand(steps, 4), int(y)) for x, y in zip(*easy(), strict=True)], 12, collate_fn=collate)
    model = train(custom.make_gaussian(TimeFirst(4, 1), 0.2), loader, 75, in_halves)
    assert custom.certify_network(model, loader, draws=2)[1].prediction_bound < 0.25
