import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import blobs, images, table
from sklearn.datasets import dump_svmlight_file

import pbgnet

QUICK = ["--hidden", "none", "--epochs", "30", "--seed", "0"]


def fit(run, *arguments, data="rows.csv"):
    code, out, err = run("fit", data, "--out", "m.pbg", "--json", *QUICK, *arguments)
    assert code == 0, err
    return json.loads(out), err


@pytest.mark.full_size
def test_demo_certifies_real_data(run):
    code, out, _ = run("demo", "--json")
    assert code == 0 and json.loads(out)["test_error"] < json.loads(out)["prediction_bound"] < 0.15
    assert json.loads(out)["rule"] == "network" and json.loads(out)["prediction_bound"] < 0.1
    assert "sign units" in json.loads(out)["self_certified"]["description"]


def test_fit_predict_and_verify_a_table(run):
    certificate, messages = fit(run, "--target", "LABEL")
    assert (
        certificate["gibbs_bound"] == pbgnet.load("m.pbg").certificate_.gibbs_bound < 0.2 and "--deploy" not in messages
    )
    X, y = table(50, seed=1)
    X[["weight", "colour", "size"]].to_csv("new.tsv", sep="\t", index=False)
    assert run("predict", "m.pbg", "new.tsv", "--out", "p.csv")[0] == 0
    predictions = pd.read_csv("p.csv")["prediction"]
    assert list(predictions) == list(pbgnet.load("m.pbg").predict(X)) and (predictions == y).mean() > 0.9
    assert run("predict", "m.pbg", "new.tsv")[1].split() == ["prediction", *predictions]
    assert run("verify", "m.pbg", "rows.csv")[0] == 0


def test_a_spreadsheets_export_gives_the_same_certificate(run, tmp_path):
    clean, _ = fit(run, "--target", "label")
    text = pd.read_csv("rows.csv").to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n", na_rep="NA")
    (tmp_path / "export.csv").write_bytes(("Quarterly report\r\n\r\n" + text).encode("utf-16"))
    assert fit(run, "--target", "label", data="export.csv")[0] == clean


def test_types_dropped_columns_and_deploying_the_prior(run):
    certificate, messages = fit(
        run, "--target", "label", "--drop", "weight", "--type", "size=number", "--deploy", "prior"
    )
    assert [column.kind for column in pbgnet.load("m.pbg").model_.schema.columns] == ["number", "category", "ignored"]
    assert certificate["prediction_bound"] == certificate["holdout_bound"] and "--deploy" not in messages


def test_transfer_from_a_model_file(run, tmp_path):
    fit(run, "--target", "label", "--family", "gaussian")
    (tmp_path / "m.pbg").rename("source.pbg")
    X, y = table(100, seed=1)
    X.assign(label=y).to_csv("few.csv", index=False)
    assert fit(run, "--target", "label", "--prior", "source.pbg", data="few.csv")[0]["gibbs_bound"] < 0.25
    assert run("verify", "m.pbg", "few.csv")[0] == 0


@pytest.mark.parametrize("options", [["--backbone", "cnn"], ["--conv", "2", "--activation", "sign"]])
@pytest.mark.parametrize("form", ["images.npz", "folder"])
def test_images_of_several_classes(run, tmp_path, form, options):
    X, y = images(60, classes=3)
    X = (X * 30 + 100).clip(0, 255).astype(np.uint8)
    np.savez("images.npz", X=X, y=y)
    for k, (image, label) in enumerate(zip(X, y, strict=True)):
        (tmp_path / "folder" / f"class {label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"folder/class {label}/{k}.png")
    assert fit(run, *options, data=form)[0]["terms"] > 0
    assert len(run("predict", "m.pbg", form)[1].splitlines()) == 61 and run("verify", "m.pbg", form)[0] == 0


def test_libsvm(run):
    dump_svmlight_file(*blobs(), "rows.svm")
    assert fit(run, data="rows.svm")[0]["gibbs_bound"] < 0.3 and run("verify", "m.pbg", "rows.svm")[0] == 0


def test_too_few_rows_are_weak_and_no_error(run):
    pd.read_csv("rows.csv").head(8).to_csv("few.csv", index=False)
    certificate, messages = fit(run, "--target", "label", data="few.csv")
    assert certificate["weak"] and "Warning: The certificate is weak" in messages


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, ["nowhere.csv", "--target", "label"], "does not exist"),
        (None, ["rows.csv"], "--target"),
        (None, ["rows.csv", "--target", "outcome"], "no column 'outcome'"),
        (None, ["rows.csv", "--target", "size"], "continuous"),
        (None, ["rows.csv", "--target", "label", "--delta", "1.5"], "delta is 1.5"),
        (None, ["rows.csv", "--target", "label", "--hidden", "wide"], "--hidden"),
        (None, ["rows.csv", "--target", "label", "--prior", "flat"], "--prior"),
        (None, ["rows.csv", "--target", "label", "--drop", "height"], "height"),
        (None, ["rows.csv", "--target", "label", "--out", "rows.csv"], "also an input"),
        (None, ["rows.csv", "--target", "label", "--out", "no/m.pbg"], "does not exist"),
        (None, ["rows.csv", "--max-miss-rate", "yes=0.1", "--max-miss-rate=no=0.1"], "given 2 times"),
        (None, ["rows.csv", "--target", "label", "--groups", "a", "--groups", "b"], "--groups is given 2 times"),
        (None, ["rows.csv", "--target", "label", "--header", "--no-header"], "--header is given 2 times"),
        (None, ["rows.csv", "--target", "label", "--type", "size=text", "--drop", "size"], "both text and ignored"),
        (None, ["rows.csv", "--report-by", "colour", "--report-by", "colour=red"], "with and without its values"),
        ({"label": "yes"}, ["rows.csv", "--target", "label"], "one class"),
        ({"size": np.r_[np.arange(299) / 7, np.inf]}, ["rows.csv", "--target", "label"], "infinite"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_file(run, tmp_path, change, arguments, message):
    pd.read_csv("rows.csv").assign(**change or {}).to_csv("rows.csv", index=False)
    code, out, err = run("fit", *arguments, *["--out", "m.pbg"] * ("--out" not in arguments))
    assert (code, out, err.count("Error: ")) == (2, "", 1) and message in err
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


def test_other_columns_and_a_damaged_model_are_refused_at_prediction(run, tmp_path):
    fit(run, "--target", "label")
    pd.read_csv("rows.csv").rename(columns={"size": "length"}).to_csv("other.csv", index=False)
    code, _, err = run("predict", "m.pbg", "other.csv", "--out", "p.csv")
    assert code == 2 and "size" in err
    (tmp_path / "m.pbg").write_bytes((tmp_path / "m.pbg").read_bytes()[:-9])
    code, _, err = run("predict", "m.pbg", "rows.csv", "--out", "p.csv")
    assert code == 2 and "damaged" in err and not (tmp_path / "p.csv").exists()


def test_help_imports_nothing_heavy():
    code = "import sys, pbgnet.cli; sys.exit(bool({'torch', 'numpy', 'pandas', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.full_size
def test_adult_as_it_is_downloaded(run, data_dir):
    code, out, _ = run(
        "fit",
        data_dir / "adult/adult.data",
        "--target",
        "last",
        "--prior",
        "random",
        "--seed",
        0,
        "--out",
        "m.pbg",
        "--json",
    )
    assert code == 0 and json.loads(out)["gibbs_bound"] < 0.195
    assert run("predict", "m.pbg", data_dir / "adult/adult.test", "--out", "p.csv")[0] == 0
    truth = pd.read_csv(data_dir / "adult/adult.test", header=None)[14].str.strip(" .")
    assert (pd.read_csv("p.csv")["prediction"] != truth).mean() < 0.16


def test_reproduce_writes_its_results_and_resumes(run, tmp_path, monkeypatch):
    arguments = ["reproduce", "wine", "--model", "learned prior", "--json"]
    (first,) = json.loads(run(*arguments, "--splits", 1)[1])["results"]
    (both,) = json.loads(run(*arguments, "--splits", 2)[1])["results"]
    assert both["runs"][0] == first["runs"][0] and both["gibbs_bound"] == np.mean(
        [r["gibbs_bound"] for r in both["runs"]]
    )
    assert json.loads((tmp_path / "results/results.json").read_text())["results"] == [both]
    assert Image.open(tmp_path / "results/results.png").format == "PNG"
    assert f"{both['test_error']:.4f}" in run(*arguments[:-1], "--splits", 2)[1]
    assert run("reproduce", "cifar")[0] == run("reproduce", "adult", "--data-dir", tmp_path)[0] == 2


def test_reproduce_finds_missing_data_before_it_fits(run, tmp_path):
    code, _, err = run("reproduce", "wine", "adult", "--model", "learned prior", "--data-dir", tmp_path)
    assert code == 2 and "adult.data does not exist" in err
    assert not (tmp_path / "results").exists()
