import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from storage.model_files import FOLDER, editable, path_of, rows_of, write_unchecked

from pbgnet import PBGNetClassifier, save
from pbgnet.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        return caught.value.code, *capsys.readouterr()

    return run


def fitted(path, X, y, **options):
    save(PBGNetClassifier((), prior="learned", epochs=5, prior_epochs=30, random_state=0, **options).fit(X, y), path)
    return path


def test_it_needs_none_of_the_training_code():
    script = """
import sys
from pbgnet.cli import main
try:
    main(sys.argv[1:])
finally:
    training = ("torch", "numba", "sklearn", "pbgnet.certify.inequalities", "pbgnet.pacbayes", "pbgnet.training")
    assert not [name for name in training if name in sys.modules]
"""
    command = [sys.executable, "-c", script, "verify", path_of("table"), FOLDER / "table.csv", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    recorded = editable("table").header["certificate"]
    assert result["ok"] and result["unchecked"] and result["certificate"]["gibbs_bound"] == recorded.pop("bound")
    assert result["certificate"].items() >= recorded.items()


@pytest.mark.parametrize("header", [True, False])
def test_a_fit_from_the_command(run, tmp_path, header):
    data, model = tmp_path / "rows.csv", tmp_path / "model.pbg"
    pd.read_csv(FOLDER / "table.csv")[["colour", "label", "size"]].to_csv(data, index=False, header=header, sep=";")
    assert run("fit", data, "--target", 2, "--out", model, "--hidden", 3, "--epochs", 2, "--seed", 1)[0] == 0
    code, out, _ = run("verify", model, data, "--details")
    assert code == 0 and out.startswith("Verified") and "It cannot check" in out


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_array_verifies_against_its_files(run, tmp_path, dtype):
    X, y = rows_of("sign")
    X = (X / 7 + 1000).astype(dtype)  # so that float32's rounding shows in the risk
    model, frame = fitted(tmp_path / "model.pbg", X, y), pd.DataFrame(X, columns=list("abc"))
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    frame.assign(y=y).to_csv(tmp_path / "last.csv", index=False)
    frame.assign(y=y).to_csv(tmp_path / "bare.csv", index=False, header=False)
    frame.assign(y=y)[list("yabc")].to_csv(tmp_path / "first.csv", index=False)
    for name, *flags in (["rows.npz"], ["last.csv"], ["bare.csv"], ["first.csv", "--target", "y"]):
        assert run("verify", model, tmp_path / name, *flags)[0] == 0, name


def test_a_frame_verifies_against_its_files(run, tmp_path):
    X, y = rows_of("table")
    X = X.assign(day=pd.to_datetime(X["day"]), colour=X["colour"].astype("category"), big=X["size"] > 10)
    model, frame = fitted(tmp_path / "model.pbg", X, y == "yes"), X.assign(label=y == "yes")
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.iloc[:, ::-1].rename(columns=str.upper).to_csv(tmp_path / "reordered.csv", index=False)
    frame.to_csv(tmp_path / "indexed.csv")
    for name, *flags in (["rows.parquet"], ["reordered.csv"], ["indexed.csv", "--target", "label"]):
        assert run("verify", model, tmp_path / name, *flags)[0] == 0, name


@pytest.mark.parametrize("shape", [(6, 5), (6, 5, 3)])
def test_images_verify_against_their_npz(run, tmp_path, shape):
    X, y = np.random.default_rng(0).integers(256, size=(60, *shape), dtype=np.uint8), np.arange(60) % 2
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    assert run("verify", fitted(tmp_path / "model.pbg", X, y), tmp_path / "rows.npz")[0] == 0


def test_differences_exit_with_1(run, tmp_path):
    frame, data = pd.read_csv(FOLDER / "table.csv"), tmp_path / "rows.csv"
    changed = {
        "rows: recorded 160, recomputed 159": frame[1:],
        "fingerprint": frame.assign(label=frame["label"][::-1].to_numpy()),
        "'maybe'": frame.replace({"label": {"no": "maybe"}}),
    }
    for reason, rows in changed.items():
        rows.to_csv(data, index=False)
        code, out, _ = run("verify", path_of("table"), data)
        assert code == 1 and out.startswith("FAILED") and reason in out
    file = editable("table")
    file.header["certificate"]["bound"] /= 2
    code, out, _ = run("verify", write_unchecked(file, tmp_path / "model.pbg"), FOLDER / "table.csv", "--json")
    assert code == 1 and [failure.split(":")[0] for failure in json.loads(out)["failures"]] == ["bound"]


def test_bad_input_exits_with_2(run, tmp_path):
    table, own = FOLDER / "table.csv", editable("sign")
    rows_of("table")[0].to_csv(tmp_path / "unlabelled.csv", index=False)
    own.header["backbone"] = {"kind": "module", "gain": 1.0, "name": None, "revision": None, "digest": "0" * 64}
    for model, data, reason in (
        (path_of("tanh"), table, "no certificate"),
        (table, table, "not a pbgnet model file"),
        (path_of("table"), tmp_path / "absent.csv", "does not exist"),
        (path_of("table"), tmp_path / "unlabelled.csv", "Give --target"),
        (write_unchecked(own, tmp_path / "own.pbg"), table, "Verify it in Python"),
    ):
        code, out, err = run("verify", model, data, "--json")
        assert (code, out) == (2, "") and reason in err and err.count("\n") == 1


def test_a_pretrained_backbone_is_rebuilt(run, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.ResNetModel(config).save_pretrained(tmp_path / "tiny")
    (tmp_path / "tiny" / "preprocessor_config.json").write_text('{"size": 16}')
    X, y = np.random.default_rng(0).integers(256, size=(60, 3, 8, 8), dtype=np.uint8), np.arange(60) % 2
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    model = fitted(tmp_path / "model.pbg", X, y, backbone=str(tmp_path / "tiny"))
    assert run("verify", model, tmp_path / "rows.npz")[0] == 0
