"""No command destroys a file, misnames one, or gives away a person's cells."""

import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from samples import notes, table

import pbgnet
from pbgnet.storage import read_model_file
from pbgnet.tables.texts import count_ngrams

FIT = ["--target", "label", "--hidden", "none", "--epochs", "2", "--seed", "0"]


def test_only_an_earlier_output_of_the_same_kind_is_replaced(run):
    commands = {
        "m.pbg": ["fit", "rows.csv", *FIT],
        "p.csv": ["predict", "m.pbg", "rows.csv", "--scores", "--keep", "size", "--keep", "colour"],
        "r.html": ["report", "m.pbg"],
        "n.onnx": ["export", "m.pbg", "rows.csv"],
    }
    precious = Path("rows.csv").read_text().replace("label", "prediction")
    for name, command in commands.items():
        assert run(*command, "--out", name)[0] == run(*command, "--out", name)[0] == 0
        other = Path(f"other{Path(name).suffix}")
        other.write_text(precious)
        code, _, err = run(*command, "--out", str(other))
        assert code == 2 and "--force" in err and other.read_text() == precious
        Path(name).chmod(0o444)
        assert "write-protected" in run(*command, "--out", name)[2]
        assert run(*command, "--out", name, "--force")[0] == run(*command, "--out", str(other), "--force")[0] == 0
        assert "not what its name says" in run(*command, "--out", "out.pdf")[2]


@pytest.fixture
def model(run):
    assert run("fit", "rows.csv", *FIT, "--out", "m.pbg")[0] == 0
    return "m.pbg"


def assert_refused(run, *command):
    """The command's last word is the file that it must leave alone."""
    before = Path(command[-1]).read_bytes()
    code, _, err = run(*command)
    assert code == 2 and "--force" in err and Path(command[-1]).read_bytes() == before


def test_a_table_with_anything_of_the_users_own_is_not_replaced(run, model):
    own = {
        "labels.csv": "label,prediction\na,b\n",
        "scores.csv": "prediction,score_reviewer\na,3\n",
        "titled.csv": "Checked by me\nprediction\na\n",
        "wrapped.json": '{"note": "mine", "rows": [{"prediction": "a"}]}',
        "later.jsonl": '{"prediction": "a"}\n{"prediction": "a", "note": "mine"}\n',
    }
    for name, content in own.items():
        Path(name).write_text(content)
    with pd.ExcelWriter("sheets.xlsx") as book:
        for sheet in ("predictions", "notes"):
            pd.DataFrame({"prediction": ["a"]}).to_excel(book, sheet_name=sheet, index=False)
    pd.DataFrame({"prediction": ["a", "b"], "": [None, "mine"]}).to_excel("margin.xlsx", index=False)
    for name in [*own, "sheets.xlsx", "margin.xlsx"]:
        assert_refused(run, "predict", model, "rows.csv", "--out", name)
    assert run("predict", model, "rows.csv", "--scores", "--out", "p.json")[0] == 0
    assert run("predict", model, "rows.csv", "--keep", "size", "--out", "p.json")[0] == 0


def test_one_command_does_not_replace_anothers_file(run, model):
    X, y = table(seed=1)
    X.assign(label=y).to_csv("new.csv", index=False)
    pd.DataFrame({"y": y, "p": np.random.default_rng(0).permutation(y)}).to_csv("answers.csv", index=False)
    certify = ["certify", "answers.csv", "--truth", "y", "--prediction", "p", "--out"]
    check = ["check", model, "new.csv", "--out"]
    for command in ([*certify, "c.pbg"], [*check, "c.html"], ["report", model, "--out", "r.html"]):
        assert run(*command)[0] == run(*command)[0] == 0
    assert_refused(run, *certify, model)
    assert_refused(run, "fit", "rows.csv", *FIT, "--out", "c.pbg")
    assert_refused(run, *check, "r.html")
    assert_refused(run, "report", model, "--out", "c.html")


def test_force_leaves_write_protection_in_place(run, model):
    out = Path("p.csv")
    out.write_text("mine")
    out.chmod(0o444)
    assert run("predict", model, "absent.csv", "--out", out, "--force")[0] == 2
    assert (out.read_text(), out.stat().st_mode & 0o777) == ("mine", 0o444)
    assert run("predict", model, "rows.csv", "--out", out, "--force")[0] == 0
    assert out.read_text().startswith("prediction") and out.stat().st_mode & 0o777 == 0o444


def test_predictions_are_written_as_their_name_says(run):
    pd.read_csv("rows.csv").assign(note="=1+1").to_csv("rows.csv", index=False)
    run("fit", "rows.csv", *FIT, "--out", "m.pbg")
    expected = pbgnet.load("m.pbg").predict(pd.read_csv("rows.csv")).tolist()
    readers = {
        "p.xlsx": pd.read_excel,
        "p.parquet": pd.read_parquet,
        "p.csv.gz": pd.read_csv,
        "p.tsv.xz": pd.read_table,
        "p.jsonl": lambda path: pd.read_json(path, lines=True),
    }
    for name, read in readers.items():
        assert [run("predict", "m.pbg", "rows.csv", "--keep", "note", "--out", name)[0] for _ in range(2)] == [0, 0]
        assert read(name)["prediction"].tolist() == expected and read(name)["note"][0].endswith("=1+1")


def test_a_pickle_is_called_one(run):
    joblib.dump([1], "a.pbg")
    joblib.dump([1], "b.pbg", compress=3)
    torch.save([1], "c.pbg")
    assert all("a pickle" in run("predict", f"{name}.pbg", "rows.csv")[2] for name in "abc")


def test_labels_that_may_be_one_class_wait_for_the_user(run):
    pd.read_csv("rows.csv").assign(label=np.resize(["1.1", "1.10", "2"], 300)).to_csv("rows.csv", index=False)
    assert "--merge-labels" in run("fit", "rows.csv", *FIT, "--out", "m.pbg")[2]
    for flag, classes in [("--merge-labels", 2), ("--exact-labels", 3)]:
        assert run("fit", "rows.csv", *FIT, "--out", "m.pbg", flag)[0] == 0
        assert len(pbgnet.load("m.pbg").classes_) == classes


def planted(seed):
    """Every tenth name is someone's own, and so are all the salaries and birthdays."""
    rng, (X, y) = np.random.default_rng(seed), notes(80, seed)
    own = [f"zq{letter}{'abcdefgh'[seed]}@example.org" for letter in "abcdefgh"]
    X["owner"] = rng.permutation([*own, *np.resize(["desk", "phone"], 72)])
    X["note"] += " " + X["owner"]
    X["salary"] = rng.integers(2_000_000, 9_000_000, 80) / 100
    X["born"] = [f"{rng.integers(1, 13):02}/{rng.integers(1, 13):02}/19{rng.integers(50, 99)}" for _ in range(80)]
    return X.assign(label=y), own


def test_no_shared_file_holds_anyones_own_value(run):
    (old, names), (new, new_names) = planted(0), planted(1)
    old.to_csv("old.csv", index=False)
    new.assign(colour=new["id"] + "zq").to_csv("new.csv", index=False)
    for line in (
        "fit old.csv --target label --out m.pbg --report-by owner=desk,phone --seed 0",
        "report m.pbg --out m.html",
        "check m.pbg new.csv --out c.html",
        "export m.pbg old.csv --out m.onnx --text-categories",
    ):
        code, _, err = run(*line.split())
        assert code in (0, 1), err
    shared = b"".join(
        re.sub(rb"base64,[^\"]*", b"", Path(name).read_bytes()) for name in ("m.pbg", "m.html", "c.html", "m.onnx")
    )
    assert b"unknown categories" in shared and not re.search(rb"u1-\d+zq", shared)
    assert not [each for each in [*names, *new_names, *old["born"]] if each.encode() in shared]

    file, salaries = read_model_file("m.pbg"), old["salary"].to_numpy()
    summary = file.parsed().schema.summary
    low, high = summary.low[-1], summary.high[-1]
    stored = [a.ravel() for name, a in file.tensors.items() if "encoder" in name and a.dtype == np.float64]
    stored = np.concatenate([*stored, [low, high, low + (high - low) / 22, high - (high - low) / 22]])
    assert not np.isclose(stored[:, None], salaries, rtol=0, atol=0.5).any()
    words = count_ngrams([name.partition("@")[0] for name in names], file.tensors["text.weights"].shape[2])[1]
    assert np.count_nonzero(file.tensors["text.weights"][0, 1, words.indices]) <= 1  # a common word may share a bucket
