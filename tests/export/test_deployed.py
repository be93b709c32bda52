"""`predict`, the saved file and the ONNX file are one function, under one claim."""

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, images

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, save
from pbgnet.cli import main
from pbgnet.errors import DataWarning
from pbgnet.export import export_onnx
from pbgnet.verify import verify

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODELS = {
    "sign": lambda: PBGNetClassifier((5, 3)),
    "cnn": lambda: PBGNetClassifier((), backbone="cnn"),
    "hog": lambda: PBGNetClassifier((4,), backbone="hog"),
    "hog as waves": lambda: PBGNetClassifier((), backbone="hog", preprocessor=None),
    "relu": lambda: GaussianNetClassifier((4,)),
    **{
        f"{name} convolutions": lambda name=name: GaussianNetClassifier((3,), conv_channels=(2, 1), activation=name)
        for name in ("relu", "tanh", "sigmoid", "sign")
    },
}


def run(path, inputs):
    onnx.checker.check_model(str(path), full_check=True)
    return runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(["label", "scores"], inputs)


@pytest.mark.parametrize(("prior", "classes"), [("learned", 2), ("random", 3)])
@pytest.mark.parametrize("name", MODELS)
def test_all_three_agree_row_for_row(name, prior, classes, tmp_path):
    (X, y), new = images(classes=classes), images(500, classes, seed=1)[0]
    new[0], new[1, 0, 2] = 0, np.nan
    model = MODELS[name]().set_params(prior=prior, deploy="network", **QUICK).fit(X, y)
    save(model, tmp_path / "m.pbg")
    loaded = load(tmp_path / "m.pbg")
    exported = export_onnx(loaded, X, y, tmp_path / "net.onnx")
    labels, scores = run(tmp_path / "net.onnx", exported.inputs(new))
    assert (
        labels.tolist() == model.predict(new).tolist() == loaded.predict(new).tolist() == exported.predict(new).tolist()
    )
    np.testing.assert_allclose(scores, model.predict_proba(new), atol=1e-6)
    c, own = exported.certificate, model.certificate_.claim()
    assert (c.claims, c.bound, c.theorem, c.draw_delta) == ((own,), own.bound, own.theorem, own.delta)
    assert (c.log_ratio == 0) == (prior == "learned") and c.near_ties == 0
    assert verify(tmp_path / "m.pbg", X, y).failures == []


@pytest.mark.parametrize("name", ["cnn", "hog", "tanh convolutions"])
def test_other_modes_export_a_draw(name, tmp_path):
    X, y = images()
    model = MODELS[name]().set_params(deploy="posterior", **QUICK).fit(X, y)
    exported = export_onnx(model, X, y, tmp_path / "net.onnx")
    labels, c = run(tmp_path / "net.onnx", exported.inputs(X))[0], exported.certificate
    assert (c.theorem, c.errors) == ("single-draw", (labels != y)[model.bound_rows_].sum()) and "do not apply" in str(c)


@pytest.mark.parametrize("columns", [["size", "colour", "day"], ["colour"]])
def test_categories_as_text_in_the_spellings_that_training_saw(table, fit, tmp_path, columns):
    X, y = table()
    X.loc[::5, "colour"] = " RED."
    model, new = fit(X[columns], y), table(500, seed=1)[0]
    new.loc[::7, "colour"], new.loc[::9, "colour"], new.loc[::11, "colour"] = " RED.", "mauve", None
    exported = export_onnx(model, X, y, tmp_path / "net.onnx", text_categories=True)
    inputs = exported.inputs(new)
    assert exported.certificate.claims == (model.certificate_.claim(),)
    assert inputs["categories"][7].tolist() == [" RED."] and ("cells" in inputs) == (len(columns) > 1)
    labels, scores = run(tmp_path / "net.onnx", inputs)
    assert labels.tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(scores, model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("command", [["predict", "d.csv"], ["verify", "d.csv"], ["report", "--out", "r.html"]])
def test_other_commands_say_what_an_onnx_file_is(table, fit, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    export_onnx(fit(*table()), *table(), "net.bin")
    with pytest.raises(SystemExit, match="2"):
        main([command[0], "net.bin", *command[1:]])
    message = capsys.readouterr().err
    assert "is an ONNX file" in message and "damaged" not in message


@pytest.mark.parametrize("settings", [{}, {"prior": "random", "deploy": "network"}, {"deploy": "posterior"}])
def test_spellings_that_only_bound_rows_have_count_against_the_file(fit, tmp_path, settings):
    def rows(seed):
        rng = np.random.default_rng(seed)
        y, padding = rng.choice(["red", "blue"], 400), rng.integers(60, size=(400, 2))
        return pd.DataFrame({"colour": [" " * a + word + " " * b for word, (a, b) in zip(y, padding, strict=True)]}), y

    model, (new, labels) = fit(*rows(0), epochs=100, **settings), rows(1)
    with pytest.warns(DataWarning, match="in a way that no prior row does"):
        exported = export_onnx(model, *rows(0), tmp_path / "net.onnx", text_categories=True)
    error = np.mean(run(tmp_path / "net.onnx", exported.inputs(new))[0] != labels)
    assert model.score(new, labels) == 1 and model.certificate_.prediction_bound < error < exported.certificate.bound
