"""`pbgnet.check` and `pbgnet check`."""

import json

import numpy as np
import pytest
from samples import QUICK, screening, visits
from scipy import stats
from sklearn.linear_model import LogisticRegression

import pbgnet
from pbgnet.cli import main
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = screening()
NEW, TRUTH = screening(1500, seed=1)


@pytest.fixture(scope="module")
def model():
    return pbgnet.PBGNetClassifier((), max_miss_rate={"ill": 0.2}, report_by=["sex"], **QUICK).fit(X, Y)


def test_fresh_claims_rest_on_the_new_rows_alone(model):
    result, wrong = pbgnet.check(model, NEW, TRUTH, delta=0.01), model.predict(NEW) != TRUTH
    c, ill = result.certificate, TRUTH == "ill"
    assert stats.binom.cdf(wrong.sum(), 1500, c.prediction_bound) == pytest.approx(0.01) and c.gibbs_claim is None
    assert stats.binom.cdf(wrong[ill].sum(), ill.sum(), c.claim("miss", label="ill").bound) == pytest.approx(0.01)
    assert c.claim(subgroup=("sex", "F")).n == (NEW["sex"] == "F").sum() and result.contradicted == ()


def test_only_the_claims_that_a_change_breaks_are_contradicted(model):
    shifted = NEW.assign(marker=NEW["marker"] - 3 * ((TRUTH == "ill") & (NEW["sex"] == "M")))
    result = pbgnet.check(model, shifted, TRUTH)
    broken = {(claim.risk, claim.label, claim.subgroup) for claim in result.contradicted}
    assert ("miss", "ill", None) in broken and not any(subgroup == ("sex", "F") for *_, subgroup in broken)
    trial = next(trial for trial in result.trials if trial.claim.section == "target")
    missed = (model.predict(shifted) != TRUTH)[TRUTH == "ill"]
    assert stats.binom.sf(missed.sum() - 1, len(missed), trial.at_least) == pytest.approx(0.05 / len(result.trials))


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(1000)])
def test_training_rows_are_refused(model, rows):
    with pytest.raises(VoidCertificateError, match="was fitted on these rows"):
        pbgnet.check(model, X[rows], Y[rows])
    with pytest.raises(VoidCertificateError, match="was fitted on these rows"):
        pbgnet.check(model, X.iloc[model.bound_rows_], Y[model.bound_rows_])


def test_a_model_from_elsewhere_gets_the_same_claims_and_page(tmp_path):
    other, rows = LogisticRegression().fit(X[["marker"]], Y), NEW[["marker"]]
    result = pbgnet.check(other, rows, TRUTH)
    assert result.certificate == pbgnet.check(other.predict, rows, TRUTH).certificate and result.contradicted == ()
    assert result.certificate.claim("miss", label="ill").empirical == np.mean(
        other.predict(rows)[TRUTH == "ill"] != "ill"
    )
    write_report(result, tmp_path / "page.html")
    assert "confusion matrix" in (tmp_path / "page.html").read_text("utf-8")
    assert pbgnet.check(lambda texts: [len(t) > 2 for t in texts], ["a", "bcd"], [False, False]).certificate.n == 2
    for function, message in [
        (other.predict_proba, "one label"),
        (lambda rows: rows["marker"], "mix text"),
        (3, "takes a"),
    ]:
        with pytest.raises(InputError, match=message):
            pbgnet.check(function, rows, TRUTH)


def test_scores_are_not_taken_for_classes():
    with pytest.raises(InputError, match="not scores"):
        pbgnet.check(lambda rows: rows["marker"].clip(0, 1), NEW[:50], (TRUTH[:50] == "ill") * 1)


def test_a_grouped_model_needs_groups():
    (X, y), (new, truth) = visits(), visits(seed=1)
    model = pbgnet.PBGNetClassifier((), **QUICK).fit(X.drop(columns="patient"), y, groups=X["patient"])
    assert pbgnet.check(model, new, truth, new["patient"]).certificate.claim().n == 150
    with pytest.raises(InputError, match="about groups"):
        pbgnet.check(model, new, truth)


def test_the_commands(tmp_path, monkeypatch, capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return stop.value.code, capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"old": visits(400), "new": visits(400, seed=1), "changed": visits(400, 2, signal=0)}.items():
        X.assign(sex=np.where(X["a"] > 0, "F", "M"), y=y).to_csv(f"{name}.csv", index=False)
    flags = [
        "--groups",
        "patient",
        "--max-answered-error",
        "0.1",
        "--report-by",
        "sex",
        "--drop",
        "sex",
        "--hidden",
        "none",
    ]
    code, out = run("fit", "old.csv", "--target", "y", "--out", "m.pbg", "--seed", "0", "--json", *flags)
    assert code == run("verify", "m.pbg", "old.csv")[0] == 0 and json.loads(out)["n"] == 240
    assert run("predict", "m.pbg", "new.csv")[1].startswith("prediction,abstain\n")
    code, out = run("check", "m.pbg", "new.csv", "--json", "--out", "page.html")
    assert (code, json.loads(out)["n"], json.loads(out)["contradicted"]) == (0, 400, [])
    code, out = run("check", "m.pbg", "changed.csv", "--out", "page.html")
    assert (
        code == 1 and out.startswith("CONTRADICTED") and "Contradicted" in (tmp_path / "page.html").read_text("utf-8")
    )
    assert run("check", "m.pbg", "old.csv")[0] == run("fit", "old.csv", "--out", "x", "--max-miss-rate", "0.1")[0] == 2


def test_a_claim_about_rows_is_tested_on_rows_also_when_they_come_in_groups():
    model = pbgnet.PBGNetClassifier((), **QUICK).fit(X, Y)
    wrong = model.predict(NEW) != TRUTH
    # The mean over these groups is near one, although the rate over rows is as certified.
    uneven = np.where(wrong, 20 + np.arange(1500), np.arange(1500) % 20)
    assert not pbgnet.check(model, NEW, TRUTH, groups=uneven, independent=True).contradicted
    all_ill, pairs = np.full(1500, "ill"), np.arange(1500) // 2
    assert model.certificate_.claim() in pbgnet.check(model, NEW, all_ill, pairs, independent=True).contradicted


def test_a_bound_on_runs_of_unequal_size_is_not_stated_for_rows():
    days = np.repeat(np.arange(400), np.where(np.arange(400) % 20, 5, 1000))
    busy = days % 20 == 0
    c = pbgnet.check(
        lambda rows: np.zeros(len(rows), bool), days[:, None], busy, time=days, independent=True
    ).certificate
    assert c.prediction_bound < busy.mean() and "stretch of time, on average" in str(c).splitlines()[0]
