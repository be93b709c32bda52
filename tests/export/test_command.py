"""The command, and what is refused."""

import json
import sys

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from pbgnet import PBGNetClassifier, TanhMLPClassifier, save
from pbgnet.bounds import percent
from pbgnet.cli import main
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.export import export_onnx
from pbgnet.predictors.architectures import SignArchitecture

pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["export", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command_gives_the_functions_certificate(table, fit, tmp_path, capsys):
    X, y = table()
    model, path, data, out = fit(X, y, (3,)), tmp_path / "model.pbg", tmp_path / "data.csv", tmp_path / "net.onnx"
    save(model, path)
    X.assign(label=y).iloc[:, ::-1].to_csv(data, index=False, sep=";", decimal=",")
    expected = export_onnx(model, X, y, tmp_path / "other.onnx").certificate
    code, printed, _ = command(capsys, path, data, "--out", out, "--json", "--separator", ";", "--decimal", ",")
    assert (code, json.loads(printed)) == (0, expected.to_dict() | {"file": str(out)})
    assert out.read_bytes() == (tmp_path / "other.onnx").read_bytes()
    assert "This assumes independent rows" in command(capsys, path, data, "--out", out)[1]
    printed = command(capsys, path, data, "--out", out, "--details")[1]
    assert f"at most {percent(expected.bound)}" in printed
    assert all(assumption in printed for assumption in expected.assumptions)
    assert command(capsys, path, data, "--out", out, "--seed", 1)[0] == 2
    code, _, message = command(capsys, path, data, "--out", data)
    assert code == 2 and "also an input" in message


def test_other_data_is_refused_and_the_old_file_stays(table, fit, tmp_path):
    X, y = table()
    model, out = fit(X, y), tmp_path / "net.onnx"
    out.write_text("old")
    changed, relabelled = X.copy(), y.copy()
    changed.loc[5, "noise"] += 1
    relabelled[np.argmax(y != "low")] = "low"
    swapped = X.rename(columns={"size": "noise", "noise": "size"})
    for rows, labels in [(changed, y), (X, relabelled), (X[::-1], y[::-1]), (X[1:], y[1:]), (swapped, y)]:
        with pytest.raises(VoidCertificateError, match="not the training data"):
            export_onnx(model, rows, labels, out)
    with pytest.raises(InputError, match="lacks the column 'id'"):
        export_onnx(model, X.drop(columns="id"), y, out)
    assert out.read_text() == "old"


def test_models_that_cannot_be_exported(fit, tmp_path, capsys):
    X, y = np.random.default_rng(0).random((40, 1, 16, 16)), np.arange(40) % 2
    flat, out = X.reshape(40, -1)[:, :4], tmp_path / "net.onnx"
    save(fit(X, y, backbone=torch.nn.Flatten()), tmp_path / "own.pbg")
    code, _, message = command(capsys, tmp_path / "own.pbg", tmp_path / "never read.csv", "--out", out)
    assert code == 2 and "backbone (module)" in message
    savable = {"tanh network": TanhMLPClassifier((2,), epochs=1, random_state=0).fit(flat, y)}
    others = {"through a PCA": fit(flat, y, preprocessor=PCA(2)), "fitted pbgnet classifier": PBGNetClassifier()}
    for reason, model in (savable | others).items():
        with pytest.raises(InputError, match=reason):
            export_onnx(model, flat, y, out)
    for reason, model in savable.items():
        save(model, tmp_path / "model.pbg")
        code, _, message = command(capsys, tmp_path / "model.pbg", tmp_path / "never read.csv", "--out", out)
        assert code == 2 and reason.replace("\\", "") in message
    assert not out.exists()


def test_a_large_tree_is_refused():
    SignArchitecture((100, 100, 100, 1)).check_drawable()
    with pytest.raises(InputError, match=r"102,020,201 weights, and the limit is 50,000,000"):
        SignArchitecture((100, 100, 100, 100, 1)).check_drawable()


def test_a_missing_extra_names_the_remedy(table, fit, tmp_path, monkeypatch):
    X, y = table()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match="pip install onnx"):
        export_onnx(fit(X, y), X, y, tmp_path / "net.onnx")
