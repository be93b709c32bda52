"""More files that release 0.1 wrote, one for each kind of input and prior. Never regenerate these."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from storage.model_files import FOLDER, path_of, rows_of

import pbgnet
from pbgnet.cli import main
from pbgnet.verify import verify

EXPECTED = json.loads((FOLDER / "expected-more.json").read_text())
BOUNDS = ("gibbs_bound", "prediction_bound", "holdout_bound", "tandem_bound")


def images():
    with np.load(FOLDER / "images.npz") as arrays:
        return arrays["X"], arrays["y"]


def sparse_rows():
    X, y = load_svmlight_file(str(FOLDER / "sparse.svm"), zero_based=False)
    return X, y.astype(int)


def shop():
    """Its columns are in another order than its source's. It lacks one that the source left out, and has a new one."""
    frame = pd.read_csv(FOLDER / "transfer.csv")
    return frame.drop(columns="label"), frame["label"]


def parcels():
    frame = pd.read_csv(FOLDER / "parcels.csv", sep=";", dtype=str).replace(",", ".", regex=True)
    return frame.drop(columns="late"), frame["late"]


ROWS = {
    "cnn": images,
    "hog": images,
    "convolutions": images,
    "transfer": shop,
    "deployed-prior": lambda: rows_of("sign"),
    "sparse": sparse_rows,
    "scaler": lambda: rows_of("sign"),
    "command": parcels,
}


@pytest.fixture(params=["as released", "saved again"])
def path(request, name, tmp_path):
    if request.param == "as released":
        return path_of(name)
    pbgnet.save(pbgnet.load(path_of(name)), tmp_path / "again.pbg")
    return tmp_path / "again.pbg"


@pytest.mark.parametrize("name", ROWS)
def test_predictions_and_bounds_are_the_released_ones(name, path):
    model, X, expected = pbgnet.load(path), ROWS[name]()[0][:16], EXPECTED[name]
    assert model.predict(X).tolist() == expected["predictions"]
    # A backbone runs in float32, whose rounding differs between processors.
    tolerance = 1e-3 if name in ("cnn", "hog") else 1e-7
    np.testing.assert_allclose(model.predict_proba(X), expected["probabilities"], atol=tolerance)
    assert [getattr(model.certificate_, bound) for bound in BOUNDS] == [
        expected[k.removeprefix("gibbs_")] for k in BOUNDS
    ]


@pytest.mark.parametrize("name", ROWS)
def test_verifies(name, path):
    assert verify(path, *ROWS[name]()).failures == []


@pytest.mark.parametrize("name", ["command"])
def test_the_command_reads_units_and_dates_as_it_did(path, capfd):
    for command in ("predict", "verify"):
        with pytest.raises(SystemExit, match="0"):
            main([command, str(path), str(FOLDER / "parcels.csv")])
    assert capfd.readouterr().out.splitlines()[1:17] == EXPECTED["command"]["predictions"]


def test_a_labelled_files_row_of_units_is_still_skipped(tmp_path, capfd):
    header, *rows = (FOLDER / "parcels.csv").read_text(encoding="utf-8").splitlines()
    number = next(c.name for c in pbgnet.load(path_of("command")).model_.schema.columns if c.kind == "number")
    units = ";".join("m2" * (name == number) for name in header.split(";"))
    (tmp_path / "later.csv").write_text("\n".join([header, units, *rows]), encoding="utf-8")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(path_of("command")), str(tmp_path / "later.csv")])
    assert capfd.readouterr().out.splitlines()[1:17] == EXPECTED["command"]["predictions"]
