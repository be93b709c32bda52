"""Checkpoints, the file, its page, and a checker that cannot be fooled cheaply."""

import re
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torch_modules import KINDS, loader_for, residual, train

import pbgnet
from pbgnet import custom
from pbgnet.certify.theorems import DrawTerms
from pbgnet.claims.plan import Tally
from pbgnet.errors import InputError, ModelFileError, VoidCertificateError
from pbgnet.report import write_report
from pbgnet.storage.module_file import ModuleHeader, metadata_of


@pytest.fixture
def trained():
    loader = loader_for(KINDS["residual"], 100, coin_flips=True)
    return train(custom.make_gaussian(residual(), 0.1), loader, 5), loader


def test_a_checkpoint_cannot_move_the_prior_or_the_running_statistics(trained):
    model, loader = trained
    for key, value in [("6.weight.prior_mean", model.state_dict()["6.weight.mean"]), ("1.running_mean", torch.ones(4))]:
        fresh = custom.make_gaussian(residual())
        fresh.load_state_dict({**model.state_dict(), key: value})
        with pytest.raises(VoidCertificateError, match="has changed since make_gaussian"):
            custom.certify_network(fresh, loader)


def test_a_checkpoint_of_the_first_release_loads_into_a_conversion_of_the_same_weights():
    plain, loader = nn.Sequential(nn.Linear(4, 2)), loader_for(KINDS["tied"], 30)
    entries = {}
    for name, values in plain.state_dict().items():
        entries |= {f"{name}.mean": values + 0.03, f"{name}.log_std": torch.full_like(values, 0.03).log()}
        entries |= {f"{name}.prior_mean": values, f"{name}.prior_log_std": torch.tensor(0.03).double().log().float()}
    model = custom.make_gaussian(plain)
    model.load_state_dict(entries)
    assert custom.certify(model, loader, terms=30).kl == pytest.approx(10 / 2, rel=1e-3)


def test_the_draw_cannot_be_known_before_the_posterior_is_final(trained):
    model, loader = trained
    before = custom.certify_network(model, loader, draws=1, seed=0)[0][6].weight - model[6].weight
    with torch.no_grad():
        model[0].bias[0] += 1e-6
    after = custom.certify_network(model, loader, draws=1, seed=0)[0][6].weight - model[6].weight
    assert (before - after).abs().max() > 0.05


def rewrite(path, certificate, tensors=None):
    stored = {key: value.clone() for key, value in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(stored | (tensors or {}), path, metadata_of(ModuleHeader.of(certificate)))


def remade(c, *, fewer_errors=0, less_ratio=0.0, draws=3):
    """The certificate that other figures would give, with every sum right."""
    claims = []
    for claim in c.claims:
        e, table = claim.evidence, 2 if claim.section else 1
        tally = Tally(
            replace(claim.question, section=claim.section, table=table), max(0, e.errors - fewer_errors), claim.n
        )
        claims.append(DrawTerms(c.delta, 1, draws=draws).claim("network", tally, e.log_ratio - less_ratio, e.weights))
    return replace(c, claims=claims)


def with_first(c, **changes):
    return replace(c, claims=[replace(c.claims[0], **changes), *c.claims[1:]])


def test_a_false_network_certificate_fails(trained, tmp_path):
    (model, loader), path = trained, tmp_path / "file"
    c = next(c for k in range(20) if (c := custom.certify_network(model, loader, draws=3, seed=k)[1]).run.draw.index)
    custom.save(model, c, path)
    rewrite(path, remade(c))
    assert "The prior is taken on trust" in str(custom.verify(path, residual(), loader))
    forgeries = {
        "prediction errors": remade(c, fewer_errors=1),
        "log ratio": remade(c, less_ratio=1e-3),
        "draw:": remade(c, draws=1),
        "prediction bound": with_first(c, bound=c.prediction_bound - 1e-11),
        "claims": with_first(c, n=1000),
        "draw's key": replace(c, run=replace(c.run, seed=99)),
        "confusion": replace(c, run=replace(c.run, confusion=((0, 0, 50), (1, 1, 50)))),
        "call": replace(c, run=replace(c.run, call=replace(c.run.call, reading="probability"))),
    }
    for name, forged in forgeries.items():
        rewrite(path, forged)
        assert any(name in failure for failure in custom.verify(path, residual(), loader).failures), name
    rewrite(path, c)
    assert "fingerprint" in str(custom.verify(path, residual(), DataLoader(Subset(loader.dataset, range(99, -1, -1)))))
    assert custom.verify(path, residual(), DataLoader(loader.dataset, 7, shuffle=True))
    for key, message in [("network.6.bias", "not the one that was drawn"), ("gaussian.6.bias.mean", "not those")]:
        rewrite(path, c, {key: torch.zeros(2)})
        with pytest.raises(ModelFileError, match=message):
            custom.verify(path, residual(), loader)


def test_a_false_gibbs_certificate_fails(trained, tmp_path):
    (model, loader), path = trained, tmp_path / "file"
    c = custom.certify(model, loader, terms=40, seed=0)
    custom.save(model, c, path)
    evidence = c.claims[0].evidence
    forgeries = {
        "empirical risk": with_first(c, empirical=c.empirical_risk - 0.002),
        "KL": with_first(c, evidence=replace(evidence, kl=c.kl - 1e-3)),
        "bound": with_first(c, bound=c.gibbs_bound - 1e-9),
        "claims": with_first(c, priors=2),
    }
    for name, forged in forgeries.items():
        rewrite(path, forged)
        assert any(name in failure for failure in custom.verify(path, residual(), loader).failures), name


@pytest.mark.parametrize("one_network", [True, False])
def test_the_file_and_the_certificate_give_a_certificates_page(trained, tmp_path, one_network):
    (model, loader), path = trained, tmp_path / "<b>.pbg"
    c = custom.certify_network(model, loader, draws=2)[1] if one_network else custom.certify(model, loader, terms=9)
    custom.save(model, c, path)
    for source in (c, path):
        write_report(source, tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert f"at most {pbgnet.bounds.percent(c.prediction_bound)}" in page and c.run.fingerprint in page
        sections = set(re.findall('<section id="([a-z]+)"', page))
        assert sections >= {"guarantee", "basis", "assumptions", "data", "check", "bounds", "ledger"}
        assert ("classes" in sections, "parts" in sections) == (one_network, not one_network) and "<b>" not in page
    assert ("`predict`" in c.details()) != one_network and "this is one run" in c.details()


def test_a_wrong_file_module_or_model_gets_a_message(trained, tmp_path):
    (model, loader), path = trained, tmp_path / "file"
    c = custom.certify_network(model, loader, draws=1)[1]
    custom.save(model, c, path)
    with pytest.raises(InputError, match=r"does not fit the file.*'Sequential'"):
        custom.load(path, nn.Linear(2, 2))
    with pytest.raises(ModelFileError, match=r"pbgnet\.custom\.load"):
        pbgnet.load(path)
    with pytest.raises(InputError, match="changed since it was certified"):
        custom.save(train(model, loader, 1), c, path)
    whole = path.read_bytes()
    for content, message in [(whole[:-9], "damaged"), (whole.replace(b'version\\": 2', b'version\\": 9'), "newer")]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=message):
            custom.load(path, residual())
