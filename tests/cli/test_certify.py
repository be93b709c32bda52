"""`certify`, `plan`, and `fit` with a coverage or for numbers."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import prices

import pbgnet

CERTIFY = ["certify", "answers.csv", "--truth", "label"]


@pytest.fixture
def answers(run):
    rng = np.random.default_rng(0)
    spam = rng.random(600) < 0.3
    p = (1 / (1 + np.exp(-1.5 * rng.normal(size=600) - np.where(spam, 2, -2)))).round(4)
    table = pd.DataFrame(
        {"label": np.where(spam, "spam", "ham"), "new": np.where(p > 0.5, "Spam", "Ham "), "p_spam": p}
    )
    table = table.assign(old=np.where(p > 0.9, "spam", "ham"), site=rng.choice(["x", "y"], 600))
    table.loc[:4, "new"] = "I cannot tell"
    table.to_csv("answers.csv", index=False)
    return table


def test_a_file_of_answers_is_certified_saved_verified_and_reported(run, answers):
    code, out, err = run(
        *CERTIFY, "--prediction", "new", "--versus", "old", "--report-by", "site", "--out", "c.pbg", "--json"
    )
    found = json.loads(out)
    assert code == 0 and "I cannot tell" in err and found["no_class"] == 5
    assert found["empirical_risk"] == np.mean(answers["new"].str.strip().str.lower() != answers["label"])
    assert found["comparison"]["low"] < found["comparison"]["difference"] < found["comparison"]["high"]
    assert run("verify", "c.pbg", "answers.csv")[0] == run("report", "c.pbg", "--out", "c.html")[0] == 0
    assert "never saw these rows" in Path("c.html").read_text()
    answers.assign(new=answers["label"]).to_csv("better.csv", index=False)
    assert run("verify", "c.pbg", "better.csv")[0] == 1
    for command in (
        ["predict", "c.pbg", "answers.csv"],
        ["export", "c.pbg", "answers.csv", "--out", "c.onnx"],
    ):
        code, _, err = run(*command)
        assert code == 2 and "holds no model" in err


def test_scores_give_the_same_threshold_however_the_file_was_saved(run, answers):
    flags = ["--truth", "label", "--score", "p_spam", "--max-miss-rate", "Spam=0.1", "--json"]
    answers.to_csv("excel.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    answers.to_parquet("answers.parquet")
    found = [json.loads(run("certify", name, *flags)[1]) for name in ("answers.csv", "excel.csv", "answers.parquet")]
    assert found[0] == found[1] == found[2]
    assert 0.02 < np.mean(answers["p_spam"][answers["label"] == "spam"] <= found[0]["threshold"]) < 0.1


def test_certify_and_plan_load_no_torch(answers):
    program = (
        "import sys; from pbgnet.cli import main\ntry: main(sys.argv[1:])\nfinally: assert 'torch' not in sys.modules"
    )
    for arguments in (
        [*CERTIFY, "--score", "p_spam", "--coverage", "0.9", "--out", "c.pbg"],
        ["plan", "--max-error", ".1", "--expected-error", "0"],
    ):
        subprocess.run([sys.executable, "-c", program, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--prediction or --score"),
        (["--prediction", "nothing"], "no column 'nothing'"),
        (["--prediction", "label"], "column of true labels"),
        (["--prediction", "p_spam"], "give them as --score"),
        (["--score", "new"], "no number"),
        (["--score", "p_spam", "--coverage", "0.999"], "too few rows"),
        (["--score", "p_spam", "--coverage", "90"], "between 0 and 1"),
    ],
)
def test_a_mistake_gets_one_message(run, answers, flags, message):
    code, out, err = run(*CERTIFY, *flags)
    assert (code, out) == (2, "") and message in err


def test_percentages_with_a_sign_are_certified_and_verified(run, answers):
    answers.assign(pct=[f"{100 * p:.2f}%" for p in answers["p_spam"]]).drop(columns="p_spam").to_csv(
        "answers.csv", index=False
    )
    code, out, _ = run(*CERTIFY, "--score", "pct", "--coverage", 0.9, "--out", "c.pbg")
    assert code == 0 and "'spam' whenever 'pct' is above 50.0." in out
    assert run("verify", "c.pbg", "answers.csv")[0] == 0


def test_durations_name_their_unit_everywhere(run):
    pd.DataFrame({"label": [f"{k}:30" for k in range(60)], "p": [f"{k + 10}:30" for k in range(60)]}).to_csv(
        "answers.csv", index=False
    )
    flags = [*CERTIFY, "--prediction", "p", "--regression", "--independent"]
    assert "tolerance in days" in run(*flags)[2]
    flags += ["--tolerance", 1, "--coverage", 0.9]
    for out in (run(*flags, "--out", "c.pbg")[1], run(*flags, "--details")[1]):
        assert "ff by more than 1 day " in out and "0.4167 days to either side" in out
    assert json.loads(run(*flags, "--json")[1])["target_unit"] == "days"
    assert run("report", "c.pbg", "--out", "c.html")[0] == 0 and "more than 1 day" in Path("c.html").read_text()


@pytest.mark.parametrize("spell", ["{}", "The town of Zürich{}", "v3.{}"])
def test_open_answers_are_certified_saved_verified_and_reported_and_never_listed(run, spell):
    numbers = np.random.default_rng(0).integers(10_000, 99_999, 1500)
    right = [spell.format(k) for k in numbers]
    said = [
        "",
        "I cannot tell",
        *(spell.format(k + 1) for k in numbers[2:100]),
        *(f"{k.upper()}." for k in right[100:]),
    ]
    pd.DataFrame({"label": right, "new": said, "old": right, "site": numbers % 2}).to_csv("answers.csv", index=False)
    flags = ["--prediction", "new", "--versus", "old", "--report-by", "site", "--out", "c.pbg", "--json"]
    code, out, err = run(*CERTIFY, *flags)
    assert code == 0, err
    assert json.loads(out)["empirical_risk"] == 100 / 1500 and json.loads(out)["comparison"]["only_a"] == 100
    assert run("verify", "c.pbg", "answers.csv")[0] == run("report", "c.pbg", "--out", "c.html")[0] == 0
    assert "open answers" in Path("c.html").read_text() and "too varied" in str(pbgnet.load("c.pbg"))
    assert not any(f'"{k}"'.encode() in Path("c.pbg").read_bytes().replace(b"\\", b"") for k in right[:50])
    pd.DataFrame({"label": said[2:4] + right[2:], "new": said, "old": right, "site": numbers % 2}).to_csv(
        "other.csv", index=False
    )
    assert run("verify", "c.pbg", "other.csv")[0] == 1


def test_plan_prints_the_rows(run):
    rows = pbgnet.rows_needed(0.05, 0.03)
    assert f"You need {rows:,} labelled rows" in run("plan", "--max-error", 0.05, "--expected-error", 0.03)[1]


def test_a_regression_goes_through_every_command(run):
    for name, seed in (("old.csv", 0), ("new.csv", 1)):
        X, y = prices(seed=seed)
        X.assign(price=y).to_csv(name, index=False)
    fit = ["fit", "old.csv", "--target", "price", "--seed", 0, "--out", "m.pbg"]
    code, _, err = run(*fit)
    assert code == 2 and "--regression" in err
    code, out, _ = run(*fit, "--regression", "--tolerance", 25)
    assert code == 0 and "at least 90.00% of new rows" in out and "ff by more than 25" in out
    written = pd.read_csv(io.StringIO(run("predict", "m.pbg", "new.csv")[1]))
    assert written[["low", "high"]].to_numpy() == pytest.approx(pbgnet.load("m.pbg").predict_interval(X))
    for command in (
        ["verify", "m.pbg", "old.csv", "--refit"],
        ["check", "m.pbg", "new.csv"],
        ["report", "m.pbg", "--out", "m.html"],
        ["export", "m.pbg", "old.csv", "--out", "m.onnx"],
    ):
        assert run(*command)[0] == 0, command
    X.assign(price=y + 40).to_csv("dearer.csv", index=False)
    assert run("check", "m.pbg", "dearer.csv")[0] == 1 and run("check", "m.pbg", "old.csv")[0] == 2


def test_predict_writes_each_rows_set(run):
    assert run("fit", "rows.csv", "--target", "label", "--coverage", 0.95, "--seed", 0, "--out", "m.pbg")[0] == 0
    written = pd.read_csv(io.StringIO(run("predict", "m.pbg", "rows.csv")[1]), keep_default_na=False)
    sets = pbgnet.load("m.pbg").predict_set(pd.read_csv("rows.csv").drop(columns="label"))
    assert written["set"].tolist() == [" | ".join(np.array(["no", "yes"])[each]) for each in sets]


def test_pick_to_learn_from_the_command(run):
    fit = ["fit", "rows.csv", "--target", "label", "--pick-to-learn", "--seed", 0, "--out", "m.pbg"]
    code, out, err = run(*fit)
    assert code == 0 and "Picked or wrong" in out and "of its training rows" in err
    assert run("verify", "m.pbg", "rows.csv")[0] == run("predict", "m.pbg", "rows.csv")[0] == 0
    for flags in (
        ["--max-answered-error", 0.1],
        ["--report-by", "colour"],
        ["--coverage", 0.9],
        ["--prior", "random"],
        ["--self-certified"],
    ):
        code, _, err = run(*fit, *flags)
        assert code == 2 and "--pick-to-learn" in err, flags
