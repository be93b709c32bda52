"""Gates, grades and weights from the command line; `check` on a certificate; and `monitor`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import table
from scipy.special import expit

import pbgnet

SCORED = ["certify", "scores.csv", "--truth", "label", "--score", "p_ill"]


def scores(n=1000, seed=0, gap=1.5, share=0.3):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < share
    p = expit(1.5 * rng.normal(size=n) + np.where(ill, gap, -1.5))
    return pd.DataFrame({"label": np.where(ill, "ill", "well"), "p_ill": p})


def saved(name, frame):
    frame.to_csv(name, index=False)
    return name


def test_a_requirement_decides_the_exit_code_and_says_how_many_rows_would_settle_it(run):
    saved("scores.csv", scores())
    code, out, _ = run(*SCORED, "--require", "f1:ill>=0.6", "--require", "error<=25%", "--json")
    found = json.loads(out)
    assert code == 0 and [each["met"] for each in found["requirements"]] == [True, True]
    level = found["metrics"][0]["measured"] - 0.015
    code, out, _ = run(*SCORED, "--require", f"f1:ill>={level}", "--json")
    more = json.loads(out)["requirements"][0]["more_rows"]
    assert code == 1 and more > 1000
    for factor, expected in ((0.7, 1), (1.3, 0)):
        saved("scores.csv", pd.concat([scores()] * round(factor * (1 + more / 1000))))
        assert run(*SCORED, "--require", f"f1:ill>={level}", "--independent")[0] == expected
    assert "would not settle it" in run(*SCORED, "--require", "f1:ill>=0.99", "--independent")[1]
    for bad in ("f1", "f1<=0.8", "f1>=80", "mcc>=0.5"):
        assert run(*SCORED, "--require", bad)[0] == 2


def test_fit_takes_metrics_and_requirements_and_saves_the_model_either_way(run):
    code, out, _ = run(
        "fit", "rows.csv", "--target", "label", "--metric", "roc_auc", "--require", "accuracy>=0.999", "--out", "m.pbg"
    )
    assert code == 1 and "ROC AUC" in out and "FAILED" in out
    assert run("verify", "m.pbg", "rows.csv")[0] == 0


def test_a_margin_is_a_gate(run):
    rows = scores()
    said = {name: np.where(rows["p_ill"] > k, "ill", "well") for name, k in {"new": 0.5, "a": 0.52, "b": 0.95}.items()}
    saved("models.csv", rows[["label"]].assign(**said))
    common = ["certify", "models.csv", "--truth", "label", "--margin", "0.02"]
    assert run(*common, "--prediction", "new", "--versus", "a", "--versus", "b", "--out", "c.pbg")[0] == 0
    assert run("verify", "c.pbg", "models.csv")[0] == 0
    assert run(*common, "--prediction", "b", "--versus", "new")[0] == 1


def test_a_column_that_is_named_like_a_weight_must_be_used(run):
    saved("scores.csv", scores().assign(sampling_weight=np.arange(1000) % 2 * 9 + 1))
    code, _, err = run(*SCORED)
    assert code == 2 and "--weight sampling_weight" in err
    assert run(*SCORED, "--weight", "sampling_weight", "--out", "c.pbg")[0] == 0
    assert run("verify", "c.pbg", "scores.csv")[0] == 0


def test_grades_with_a_judge_are_certified_verified_checked_and_watched(run):
    def grades(seed, quality):
        rng = np.random.default_rng(seed)
        stars = rng.binomial(4, quality, 2000) + 1
        return pd.DataFrame({"stars": np.where(rng.random(2000) < 0.2, stars, np.nan), "judge": stars.clip(3)})

    flags = ["certify", saved("grades.csv", grades(0, 0.8)), "--grade", "stars", "--judge", "judge"]
    assert "outside the range" in run(*flags)[2]
    assert run(*flags, "--range", "1,5", "--require", "mean>=4", "--out", "c.pbg")[0] == 0
    assert run("verify", "c.pbg", "grades.csv")[0] == run("report", "c.pbg", "--out", "c.html")[0] == 0
    for command in ("check", "monitor"):
        assert run(command, "c.pbg", saved("same.csv", grades(1, 0.8)), "--out", f"{command}.html")[0] == 0
        assert run(command, "c.pbg", saved("worse.csv", grades(2, 0.6)))[0] == 1


def test_check_keeps_the_saved_threshold(run):
    saved("scores.csv", scores(2000))
    threshold = json.loads(run(*SCORED, "--max-miss-rate", "ill=0.1", "--out", "c.pbg", "--json")[1])["threshold"]
    assert run("check", "c.pbg", saved("same.csv", scores(seed=1)))[0] == 0
    assert "these very rows" in run("check", "c.pbg", "scores.csv")[2]
    worse = scores(2000, seed=2, gap=0.5)
    assert run("check", "c.pbg", saved("worse.csv", worse), "--out", "check.html")[0] == 1
    claim = pbgnet.check("c.pbg", worse["p_ill"], worse["label"]).certificate.claim("miss", label="ill")
    assert claim.empirical == pytest.approx(np.mean(worse["p_ill"][worse["label"] == "ill"] <= threshold))


def test_the_monitor_is_quiet_until_the_model_gets_worse(run):
    saved("scores.csv", scores(2000))
    run(*SCORED, "--out", "c.pbg")
    weeks = [saved(f"week{k}.csv", scores(300, k, gap=1.5 if k <= 10 else -0.5)) for k in range(1, 15)]
    code, out, _ = run("monitor", "c.pbg", *weeks[:10])
    assert code == 0 and "No alarm" in out and "mix has not changed" in out
    code, out, _ = run("monitor", "c.pbg", *weeks, "--json", "--out", "page.html")
    alarm = json.loads(out)["alarm"]
    assert code == 1 and 3000 <= alarm < 3600 and "ALARM" in Path("page.html").read_text()
    rows = pd.concat(map(pd.read_csv, weeks))
    for count, expected in ((alarm, None), (alarm + 1, alarm)):
        assert pbgnet.monitor(pbgnet.load("c.pbg"), rows["p_ill"][:count], rows["label"][:count]).alarm == expected
    assert "mix has changed" in run("monitor", "c.pbg", saved("epidemic.csv", scores(seed=20, share=0.6)))[1]
    for again in (weeks[0], saved("copy.csv", pd.read_csv(weeks[0]).sample(frac=1, random_state=0))):
        code, _, err = run("monitor", "c.pbg", *weeks[:3], again)
        assert code == 2 and "given twice" in err
    assert "sorted" in run("monitor", "c.pbg", saved("sorted.csv", scores(seed=21).sort_values("label")))[2]


def test_the_monitor_watches_a_model_and_refuses_its_training_rows(run):
    run("fit", "rows.csv", "--target", "label", "--out", "m.pbg")
    X, y = table(seed=5)
    assert run("monitor", "m.pbg", saved("new.csv", X.assign(label=y)))[0] == 0
    assert run("monitor", "m.pbg", saved("wrong.csv", X.assign(label=np.roll(y, 1))))[0] == 1
    assert run("monitor", "m.pbg", "rows.csv")[0] == 2


def test_a_log_of_lm_evaluation_harness_is_read_as_it_is(run):
    rng, lines = np.random.default_rng(0), []
    for k in range(200):
        doc = {"id": f"Mercury_{k}", "question": f"Which is {k}?", "choices": {"text": ["a", "b"]}, "answerKey": "A"}
        asked = {"gen_args_0": {"arg_0": f"Question: {doc['question']}\nAnswer:", "arg_1": " a"}}
        said = [[str(-rng.random()), "False"] for _ in range(2)]
        line = {"doc_id": k, "doc": doc, "target": "0", "arguments": asked, "resps": [said], "filtered_resps": said}
        lines.append(line | {"filter": "none", "metrics": ["acc"], "acc": float(rng.random() < 0.8)})
    Path("samples.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    code, out, _ = run("certify", "samples.jsonl", "--grade", "acc", "--out", "c.pbg", "--json")
    assert code == 0 and json.loads(out)["metrics"][0]["measured"] == pytest.approx(np.mean([k["acc"] for k in lines]))
    assert run("verify", "c.pbg", "samples.jsonl")[0] == 0


def test_a_file_may_hold_the_grades_alone(run):
    first, second = (pd.DataFrame({"stars": np.random.default_rng(k).integers(3, 6, 200)}) for k in (0, 1))
    flags = ["--grade", "stars", "--range", "1,5"]
    assert run("certify", saved("stars.csv", first), *flags, "--out", "c.pbg")[0] == 0
    assert run("verify", "c.pbg", "stars.csv")[0] == run("check", "c.pbg", saved("later.csv", second))[0] == 0
    Path("gap.csv").write_text("stars\n5\n\n4\n")
    assert "has no grade" in run("certify", "gap.csv", *flags)[2]
