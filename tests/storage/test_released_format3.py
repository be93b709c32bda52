"""Files that release 0.3 wrote. Every later release must open them: never regenerate these."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pbgnet
from pbgnet import custom
from pbgnet.report import write_report
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOLDER = Path(__file__).parent / "format3"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
METHODS = {"probabilities": "predict_proba", "intervals": "predict_interval", "sets": "predict_set"}


def names(kind):
    return [name for name, expected in EXPECTED.items() if expected["kind"] == kind]


def rows_of(name):
    frame = pd.read_csv(FOLDER / f"{EXPECTED[name]['data']}.csv")
    return frame.drop(columns="label"), frame["label"].to_numpy()


def as_released_and_saved_again(name, tmp_path):
    pbgnet.save(pbgnet.load(FOLDER / f"{name}.pbg"), tmp_path / "again.pbg")
    return FOLDER / f"{name}.pbg", tmp_path / "again.pbg"


@pytest.mark.parametrize("name", names("model"))
def test_a_model_predicts_and_verifies_before_and_after_it_is_saved_again(name, tmp_path):
    (X, y), expected = rows_of(name), EXPECTED[name]
    for path in as_released_and_saved_again(name, tmp_path):
        model = pbgnet.load(path)
        assert model.predict(X[:16]).tolist() == pytest.approx(expected["predictions"])
        for key in METHODS.keys() & expected.keys():
            np.testing.assert_allclose(getattr(model, METHODS[key])(X[:16]), expected[key], atol=1e-5)
        assert [claim.bound for claim in model.certificate_.claims] == expected["bounds"]
        assert verify(path, X, y).failures == []


@pytest.mark.parametrize("name", [name for name in names("certificate") if name != "versus-tied-scores"])
def test_a_certificate_verifies_before_and_after_it_is_saved_again(name, tmp_path):
    X, y = rows_of(name)
    for path in as_released_and_saved_again(name, tmp_path):
        assert [claim.bound for claim in pbgnet.load(path).claims] == EXPECTED[name]["bounds"]
        assert verify(path, X, y).failures == []


def test_a_comparison_that_was_false_opens_without_its_false_end_and_does_not_verify():
    path = FOLDER / "versus-tied-scores.pbg"
    assert pbgnet.load(path).comparison.low == -1
    assert "tied scores" in " ".join(verify(path, *rows_of("versus-tied-scores")).failures)


def test_copies_that_were_split_apart_get_a_warning():
    assert "Fit the model again" in " ".join(verify(FOLDER / "copies.pbg", *rows_of("copies")).warnings)


def test_a_module_predicts_and_verifies_before_and_after_it_is_saved_again(tmp_path):
    X, y = rows_of("module")
    x = torch.tensor(X.to_numpy(), dtype=torch.float32)
    loader = DataLoader(TensorDataset(x, torch.tensor(y)), batch_size=50)
    with torch.random.fork_rng():
        module = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    first = custom.load(FOLDER / "module.pbg", module)
    custom.save(first.model, first.certificate, tmp_path / "again.pbg")
    for path in (FOLDER / "module.pbg", tmp_path / "again.pbg"):
        network, certificate, _ = custom.load(path, module)
        assert network(x[:16]).argmax(1).tolist() == EXPECTED["module"]["predictions"]
        assert [claim.bound for claim in certificate.claims] == EXPECTED["module"]["bounds"]
        assert custom.verify(path, module, loader).failures == []


@pytest.mark.parametrize("name", ["text-and-subgroups", "regression", "drawn", "versus", "module"])
def test_a_report_is_written(name, tmp_path):
    write_report(FOLDER / f"{name}.pbg", tmp_path / "page.html")
    assert "Risk certificate" in (tmp_path / "page.html").read_text("utf-8")


def test_an_old_default_is_an_ensemble_that_keeps_its_posterior(tmp_path):
    for path in as_released_and_saved_again("text-and-subgroups", tmp_path):
        model = pbgnet.load(path)
        assert type(model) is pbgnet.CertifiedClassifier and model.model_.posterior is not None
        assert model.certificate_.gibbs_bound in EXPECTED["text-and-subgroups"]["bounds"]
        assert "an ensemble of" in str(model.certificate_)
