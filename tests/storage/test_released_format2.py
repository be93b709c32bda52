"""Files that release 0.2 wrote. Every later release must open them: never regenerate these."""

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

FOLDER = Path(__file__).parent / "format2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
MODULES = [name for name in EXPECTED if name.startswith("module")]
MODELS = [name for name in EXPECTED if name not in MODULES]


def rows_of(name):
    if (data := EXPECTED[name]["data"]) == "images":
        with np.load(FOLDER / "images.npz") as arrays:
            return arrays["X"], arrays["y"]
    frame = pd.read_csv(FOLDER / f"{data}.csv")
    return frame.drop(columns="label"), frame["label"].to_numpy()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_and_verifies_before_and_after_it_is_saved_again(name, tmp_path):
    (X, y), expected = rows_of(name), EXPECTED[name]
    pbgnet.save(pbgnet.load(FOLDER / f"{name}.pbg"), tmp_path / "again.pbg")
    for path in (FOLDER / f"{name}.pbg", tmp_path / "again.pbg"):
        model = pbgnet.load(path)
        assert model.predict(X[:16]).tolist() == expected["predictions"]
        np.testing.assert_allclose(model.predict_proba(X[:16]), expected["probabilities"], atol=1e-5)
        assert [claim.bound for claim in model.certificate_.claims] == expected["bounds"]
        assert verify(path, X, y).failures == []


@pytest.mark.parametrize("name", MODULES)
def test_a_module_predicts_and_verifies_before_and_after_it_is_saved_again(name, tmp_path):
    X, y = rows_of(name)
    x = torch.tensor(X.to_numpy(), dtype=torch.float32)
    loader = DataLoader(TensorDataset(x, torch.tensor(y)), batch_size=50)
    with torch.random.fork_rng():
        module = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    first = custom.load(FOLDER / f"{name}.pbg", module)
    custom.save(first.model, first.certificate, tmp_path / "again.pbg")
    for path in (FOLDER / f"{name}.pbg", tmp_path / "again.pbg"):
        network, certificate, model = custom.load(path, module)
        said = custom.predict(model, x[:16], seed=0) if network is None else network(x[:16]).argmax(1)
        assert said.tolist() == EXPECTED[name]["predictions"]
        assert [claim.bound for claim in certificate.claims] == EXPECTED[name]["bounds"]
        assert custom.verify(path, module, loader).failures == []


@pytest.mark.parametrize("name", ["ensemble", "groups", "module-network"])
def test_a_report_is_written(name, tmp_path):
    write_report(FOLDER / f"{name}.pbg", tmp_path / "page.html")
    assert "Risk certificate" in (tmp_path / "page.html").read_text("utf-8")
