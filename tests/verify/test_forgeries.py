"""Cheap ways to a false certificate on coin flips, and what `verify` makes of each."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from samples import QUICK, blobs, images, table
from storage.model_files import FOLDER, as_format1, each_number_nudged, editable, path_of, put, rows_of, write_unchecked

import pbgnet
from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.bounds import Measurement, certify
from pbgnet.certify import core
from pbgnet.certify.counting import Truth
from pbgnet.certify.theorems import DrawTerms, holdout_claim
from pbgnet.claims.design import Design
from pbgnet.claims.plan import OVERALL, Tally, make_plan
from pbgnet.cli import main
from pbgnet.errors import InputError, ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.experiments.scenarios import _leaking
from pbgnet.export import export_onnx
from pbgnet.fitting.run import Run
from pbgnet.pacbayes.draws import draw_predictors, frozen_seed
from pbgnet.pacbayes.measurement import measure
from pbgnet.storage.model_file import VERSION, validated
from pbgnet.tables.keys import derive_key, words
from pbgnet.tables.sample import Sample
from pbgnet.training.rows import Rows
from pbgnet.verify import noise, verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLAIN_RANDOM = {"prior": "random", "preprocessor": None, "epochs": 1, "random_state": 0}


def coins(rows=200, columns=400):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, columns)), rng.integers(2, size=rows)


def failed(model, X, y):
    file = model if hasattr(model, "tensors") else to_model_file(model)
    return {check.name for check in verify(file, X, y).checks if not check.ok}


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code, *capsys.readouterr()


def test_a_posterior_placed_against_a_foretold_draw_gains_nothing(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    X, y = coins()
    model = PBGNetClassifier((), **PLAIN_RANDOM).fit(X, y)
    m, layer = model.model_, model.network_.layers[0]
    for part in (layer.weight, layer.bias):
        part.mean.data.zero_(), part.log_std.data.zero_()
    known = frozen_seed(0, m.posterior, None, m.fit.fingerprint, 0)
    foretold = draw_predictors(m.posterior, derive_key(known, "export"), 1, 0)[0][0].network.weights[0]
    # A short network that fits every coin, and a posterior whose foretold draw is that network.
    wanted = torch.tensor(np.linalg.lstsq(X, 2.0 * y - 1)[0][None])
    layer.weight.mean.data.copy_(wanted - torch.tensor(foretold[0]))
    layer.bias.mean.data.copy_(-torch.tensor(foretold[1]))
    assert export_onnx(model, X, y, tmp_path / "net.onnx").certificate.bound > 0.5
    monkeypatch.setattr("pbgnet.pacbayes.draws.frozen_seed", lambda *_: known)  # as if the seed alone keyed it
    assert export_onnx(model, X, y, tmp_path / "net.onnx").certificate.bound < 0.01


def fitted_to_the_noise(model, X, y, seed):
    """Each row has a column of its own, whose weight moves just enough to outweigh that row's foretold noise."""
    rows, layer = model.bound_rows_, model.network_.layers[0]
    for part in (layer.weight, layer.bias):
        part.mean.data.copy_(part.prior_mean), part.log_std.data.copy_(part.prior_log_std)
    signs = 2.0 * y[rows] - 1
    margins = signs * noise.normal(words(words(derive_key(seed, "measurement"), np.arange(len(y))), 0), 1)[:, 0]
    moves = np.where((margins > -0.9) & (margins < 0), signs * (0.01 - margins), 0)
    layer.weight.mean.data[0, rows] = torch.tensor(moves).float() * layer.weight.prior_log_std.exp()
    measured = measure(model.network_, Rows(Sample(X, y, model.classes_).split(0, 0)[1]), seed, 1)
    model.model_ = replace(model.model_, certificate=certify(measured, 0.05, rule="vote"))
    return model


def test_a_posterior_fitted_to_the_measurements_noise_fails_or_is_called_out():
    X, y = 1000 * np.eye(2000, dtype=np.float32), coins(2000, 1)[1]
    model = GaussianNetClassifier((), **PLAIN_RANDOM).fit(X, y)
    m = model.model_
    forged = fitted_to_the_noise(model, X, y, frozen_seed(0, m.posterior, None, m.fit.fingerprint, 0))
    assert forged.certificate_.gibbs_bound < 0.4 and failed(forged, X, y) == {"empirical risk"}

    as_old = to_model_file(fitted_to_the_noise(model, X, y, 0))
    assert failed(as_old, X, y) == {"empirical risk"}
    as_old.header["fit"]["noise"] = "seed"
    assert "keyed by the seed alone" in str(verify(as_old, X, y))


@pytest.mark.parametrize("name", ["gaussian", "sign"])
def test_a_released_file_says_that_the_seed_alone_keyed_it_also_after_migration(name):
    for file in (path_of(name), to_model_file(pbgnet.load(path_of(name)))):
        verdict = verify(file, *rows_of(name))
        assert verdict.ok and "keyed by the seed alone" in str(verdict)
    X, y = blobs()
    assert "seed alone" not in str(verify(to_model_file(GaussianNetClassifier((), **QUICK).fit(X, y)), X, y))


@pytest.fixture(scope="module")
def on_a_backbone():
    return PBGNetClassifier((), backbone="hog", **QUICK).fit(*images())


@pytest.mark.parametrize(("predictor", "check"), [("prior", "hold-out errors"), ("network", "prediction errors")])
def test_one_error_fewer_above_a_backbone(on_a_backbone, predictor, check):
    model = pbgnet.PBGNetClassifier()
    model.model_, c = on_a_backbone.model_, on_a_backbone.certificate_
    honest = c.claim(predictor=predictor)
    for change, failures in ((-1, {check}), (1, set())):  # one more only loosens the bound
        forged = holdout_claim(predictor, Tally(OVERALL, honest.evidence.errors + change, c.n), c.delta, 1)
        model.model_ = replace(
            model.model_, certificate=replace(c, claims=[forged if claim is honest else claim for claim in c.claims])
        )
        assert failed(model, *images()) == failures


def test_one_error_fewer_in_a_released_file():
    with np.load(FOLDER / "images.npz") as arrays:
        X, y = arrays["X"], arrays["y"]
    file = editable("hog")
    c = file.header["certificate"]
    measured = Measurement(c["empirical_risk"] - 1 / c["terms"], c["kl"], c["n"], c["terms"], c["output_error"])
    file.header["certificate"] = as_format1(
        certify(replace(measured, baseline_risk=c["baseline_risk"]), 0.05, rule="pairwise")
    )
    assert failed(file, X, y) == {"empirical risk"}


@pytest.mark.parametrize("lowered", [3e-5, 5e-8])
def test_no_tolerance_lowers_a_risk(on_a_backbone, lowered):
    X, y = images()
    model = PBGNetClassifier((), backbone="hog" if lowered > 1e-5 else None, deploy="posterior", **QUICK).fit(X, y)
    c = model.certificate_
    figures = (c.kl, c.n, None, c.output_error, c.tandem_risk, c.holdout_errors, c.baseline_risk)
    measured = Measurement(c.empirical_risk - lowered, *figures, c.gibbs_claim.evidence.feature_error)
    model.model_ = replace(model.model_, certificate=certify(measured, c.delta, rule=c.rule, catoni=True))
    assert failed(model, X, y) == {"empirical risk"}


def test_no_tolerance_lowers_a_bound():
    file = editable("sign")
    file.header["certificate"]["bound"] -= 5e-11
    assert failed(file, *rows_of("sign")) == {"bound"}


def test_a_prior_that_memorised_the_bound_rows_is_caught_by_refit(tmp_path, capsys):
    X, y = coins()
    np.savez(tmp_path / "coins.npz", X=X, y=y)
    settings = {"hidden_layer_sizes": (), "preprocessor": None, "prior_fraction": 0.5, "epochs": 1, "random_state": 0}
    forged = PBGNetClassifier(**settings)
    forged._list_priors = _leaking
    forged.fit(X, y)
    pbgnet.save(forged, tmp_path / "forged.pbg")
    pbgnet.save(PBGNetClassifier(**settings).fit(X, y), tmp_path / "honest.pbg")
    assert forged.certificate_.prediction_bound < 0.1 and any(
        "never saw the others" in each for each in forged.certificate_.assumptions
    )

    code, out, _ = command(capsys, "verify", tmp_path / "forged.pbg", tmp_path / "coins.npz")
    assert code == 0 and "memorised them would pass" in out and "--refit" in out
    code, out, _ = command(capsys, "verify", tmp_path / "forged.pbg", tmp_path / "coins.npz", "--refit", "--json")
    refit = json.loads(out)["refit"]
    assert code == 1 and not refit["same"] and refit["disagreement"] > 0.2 and refit["refitted_bound"] > 0.5
    code, out, _ = command(capsys, "verify", tmp_path / "honest.pbg", tmp_path / "coins.npz", "--refit", "--details")
    assert code == 0 and "the model is the same" in out and "prior saw the prior rows alone" not in out


def test_refit_is_not_disarmed_by_an_edited_file(tmp_path):
    X, y = blobs()
    X[:, 0] *= 1e-12  # its gain dwarfs the others
    honest = to_model_file(GaussianNetClassifier(**QUICK).fit(X, y))

    def refitted(place=None, value=None, gain=1.0):
        file = editable(honest)
        file.tensors["deployed.encoder.gain"][1] *= gain
        if place:
            put(file.header, place, value)
        return pbgnet.refit(write_unchecked(file, tmp_path / "m.pbg", VERSION), X, y)

    assert refitted().same and refitted().ok and not refitted(gain=2.0).same
    assert not refitted("parameters.prior_fraction", 0.99).ok
    assert not refitted("fit.search", lambda rows: [row for row in rows if row["outcome"] == "chosen"]).ok
    with pytest.raises(InputError, match="cannot be trained again"):
        refitted("parameters.preprocessor", {"scaler": "MinMaxScaler", "options": {"feature_range": "x"}})


def test_fitted_preprocessing_under_a_random_prior_is_taken_on_trust_too(drawn):
    assert "--refit" in str(verify(to_model_file(drawn), *blobs()))


def test_a_dropped_id_hides_no_copies():
    X, y = (np.repeat(part, 50, axis=0) for part in coins(20, 30))
    frame = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(1000))
    model = PBGNetClassifier((), column_types={"id": "ignored"}, **QUICK)
    assert model.fit(frame, y).certificate_.claim().fresh.n < 20
    model.set_params(independent=True).fit(frame, y)
    assert "copies of others" in verify(to_model_file(model), frame, y).warnings[0]


def test_refit_from_a_table_and_for_a_transfer(tmp_path, capsys):
    X, y = blobs()
    pd.DataFrame(X).assign(y=y).to_csv(tmp_path / "rows.csv", index=False, header=False)
    pbgnet.save(PBGNetClassifier(prior="random", deploy="network", **QUICK).fit(X, y), tmp_path / "m.pbg")
    code, out, _ = command(capsys, "verify", tmp_path / "m.pbg", tmp_path / "rows.csv", "--refit", "--json")
    assert code == 0 and json.loads(out)["refit"]["same"]
    code, _, message = command(capsys, "verify", path_of("transfer"), FOLDER / "transfer.csv", "--refit")
    assert code == 2 and "whose source no file holds" in message


def test_copied_rows_draw_the_warning_from_verify_too():
    X, y = (np.repeat(part, 50, axis=0) for part in coins(20, 30))
    file = to_model_file(PBGNetClassifier((), independent=True, **QUICK).fit(X, y))
    verdict = verify(file, X, y)
    assert "copies of others" in str(verdict) and verdict.to_dict()["warnings"]


def test_a_column_that_the_user_dropped_need_not_be_present(tmp_path, capsys):
    X, y = table()
    X.assign(name=[f"person {k}" for k in range(300)], label=y).to_csv(tmp_path / "all.csv", index=False)
    X.assign(label=y).to_csv(tmp_path / "anonymous.csv", index=False)
    X.assign(size=0, label=y).to_csv(tmp_path / "other.csv", index=False)
    fit = ["--target", "label", "--drop", "NAME", "--hidden", "none", "--out", tmp_path / "m.pbg"]
    assert command(capsys, "fit", tmp_path / "all.csv", *fit)[0] == 0
    for name, expected in (("all", 0), ("anonymous", 0), ("other", 1)):
        assert command(capsys, "verify", tmp_path / "m.pbg", tmp_path / f"{name}.csv", "--refit")[0] == expected
    assert verify(tmp_path / "m.pbg", X, y).ok


@pytest.fixture(scope="module")
def drawn():
    return PBGNetClassifier((3,), prior="random", deploy="network", **QUICK).fit(*blobs())


def test_a_deployed_draw_must_be_the_one_that_the_noise_gives(drawn):
    for place, change in (("predictor.draw", lambda index: (index + 1) % 1000), ("fit.seed", 1)):
        file = validated(to_model_file(drawn))
        put(file.header, place, change)
        assert "network's gap from its draw" in failed(file, *blobs())
    file = editable(to_model_file(drawn))
    file.tensors["deployed.layers.1.bias"] += 1e-9
    assert "network's gap from its draw" in failed(file, *blobs())


def test_a_draw_must_pay_for_all_draws_under_its_own_theorem(drawn):
    c, model = drawn.certificate_, PBGNetClassifier()
    model.model_, honest, draw = drawn.model_, c.claim(), c.claim().evidence
    for terms, log_ratio, check in (
        (DrawTerms(0.05, 1, draws=drawn.model_.predictor.draw + 1), draw.log_ratio, "draws"),
        (DrawTerms(0.05, 1, draws=1000), draw.log_ratio - 0.01, "log ratio"),
        (DrawTerms(0.05, 1, draws=1000, catoni=True), draw.log_ratio, "drawn from a prior that is"),
    ):
        forged = terms.claim("network", Tally(OVERALL, draw.errors, c.n), log_ratio, draw.weights)
        model.model_ = replace(
            model.model_, certificate=replace(c, claims=[forged if claim is honest else claim for claim in c.claims])
        )
        assert failed(model, *blobs()) == {check}


def test_a_built_network_cannot_count_its_own_rows(monkeypatch):
    def on_all_rows(run, options):
        ((predictor, _, theorem, _),) = options
        outputs, truth = predictor.outputs(run.sample.X, careful=True), Truth(run.sample.labels, (0, 1))
        certified = core.certify(make_plan("network", 0.05, (0, 1)), outputs, truth, Design(), theorem)
        return replace(predictor, prior_rows=0), certified

    monkeypatch.setattr(Run, "certify_best", on_all_rows)
    assert failed(PBGNetClassifier((), **QUICK).fit(*blobs()), *blobs()) == {"training rows"}


@pytest.mark.parametrize("prior", ["learned", "random"])
def test_every_number_about_a_deployed_network_matters(prior):
    original = validated(to_model_file(PBGNetClassifier((3,), prior=prior, deploy="network", **QUICK).fit(*blobs())))
    for place, file in each_number_nudged(original):
        with suppress(ModelFileError):  # a class that does not exist is refused outright
            assert failed(file, *blobs()), place
