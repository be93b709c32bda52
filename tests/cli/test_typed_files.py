"""Codes, lists and dates mean the same to each command, whichever way a typed file holds them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pbgnet.files.fitted import read_for_model
from pbgnet.files.options import ReadOptions
from pbgnet.storage import read_model_file

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=100)
ANSWERS = np.where(RNG.permutation(100) < 7, 1 - TRUTH, TRUTH)
OUTCOMES = {0: "survived", 1: "died"}
FIT = ["--target", "y", "--hidden", "none", "--epochs", 2, "--seed", 0, "--out", "m.pbg"]


def assert_seven_wrong(run, name, *flags):
    code, out, err = run("certify", name, "--truth", "y", "--prediction", "p", "--out", "c.pbg", "--force", *flags)
    assert code == 0 and " 7 of 100" in out, err
    assert run("verify", "c.pbg", name)[0] == 0


@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (ANSWERS, {"y": OUTCOMES}),
        (ANSWERS, {"p": OUTCOMES}),
        (ANSWERS, {"y": {1: "died"}, "p": OUTCOMES}),
        (2 - ANSWERS, {"y": OUTCOMES, "p": {1: "died", 2: "survived"}}),
    ],
)
def test_a_code_matches_its_label(run, answers, labels):
    pd.DataFrame({"y": TRUTH, "p": answers}).to_stata("t.dta", write_index=False, value_labels=labels)
    assert_seven_wrong(run, "t.dta")


@pytest.mark.parametrize("flags", [(), ("--regression", "--tolerance", 0.5)])
def test_a_list_of_one_answer_is_that_answer(run, flags):
    frame = pd.DataFrame(
        {"y": TRUTH, "p": ANSWERS[:, None].tolist(), "turns": [[{"role": "user"}, {"role": "a"}]] * 100}
    )
    frame.to_json("t.jsonl", orient="records", lines=True)
    frame.to_parquet("t.parquet")
    assert_seven_wrong(run, "t.jsonl", *flags)
    assert_seven_wrong(run, "t.parquet", *flags)


def test_a_list_of_no_answer_or_of_several_is_wrong(run):
    answers = [[y] if y == p else [0, 1][: 2 * y] for y, p in zip(TRUTH.tolist(), ANSWERS, strict=True)]
    pd.DataFrame({"y": TRUTH, "p": answers}).to_json("t.jsonl", orient="records", lines=True)
    assert_seven_wrong(run, "t.jsonl")


def test_later_files_are_read_with_the_models_choice_of_codes_or_labels(run):
    frame = pd.DataFrame({"scale": RNG.integers(11, size=100), "sex": RNG.integers(1, 3, 100), "y": TRUTH})
    labels = {"scale": {0: "never", 10: "always"}, "sex": {1: "F", 2: "M"}}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels)
    frame.to_csv("t.csv", index=False)
    pyreadstat.write_sav(pd.DataFrame({"scale": [0, 10], "sex": [1, 9]}), "later.sav", variable_value_labels=labels)

    def later(schema):
        return read_for_model("later.sav", schema, labelled=False, options=ReadOptions()).X.to_dict("list")

    for name, sex in [("t.csv", [1, 9]), ("t.sav", ["F", "9"])]:
        assert run("fit", name, *FIT)[0] == run("verify", "m.pbg", "t.sav")[0] == 0
        schema = read_model_file("m.pbg").parsed().schema
        assert later(schema) == {"scale": [0, 10], "sex": sex}
    of_format_3 = replace(schema, dialect=replace(schema.dialect, value_labels=None, read_every_value_label=True))
    assert later(of_format_3)["scale"] == ["never", "always"]


@pytest.mark.filterwarnings("ignore:.*epoch")
def test_pandas_dates_and_durations_in_json(run):
    frame = pd.DataFrame(
        {
            "born": pd.Timestamp("1968-01-01") + pd.to_timedelta(RNG.integers(1000, size=100), "D"),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(10**7, size=100), "s"),
            "stay": pd.to_timedelta(RNG.integers(1, 100, 100), "h"),
        }
    )
    frame = frame.mask(RNG.random(frame.shape) < 0.1).assign(y=TRUTH)
    frame.to_csv("t.csv", index=False)
    assert run("fit", "t.csv", *FIT, "--prior", "random", "--prior-fraction", 0.5)[0] == 0
    for style in ("epoch", "iso"):
        frame.to_json("t.json", date_format=style)
        assert run("predict", "m.pbg", "t.json", "--scores")[:2] == run("predict", "m.pbg", "t.csv", "--scores")[:2]
        assert run("verify", "m.pbg", "t.json")[0] == 0
    with open("seconds.json", "w") as stream:
        json.dump([{"born": None, "seen": 1_706_659_201, "stay": None}] * 5, stream)
    assert "held dates in training" in run("predict", "m.pbg", "seconds.json")[2]
