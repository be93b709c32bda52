"""The earlier rows train, and runs of the latest give the bounds."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, screening
from scipy.special import rel_entr

import pbgnet
from pbgnet import CertifiedClassifier, PBGNetClassifier
from pbgnet.cli import main
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def hours(rows=2500, start="2024-01-01", seed=0):
    """Shuffled, so that only the column tells the time."""
    X, y = screening(rows, seed)
    return X.assign(when=np.random.default_rng(0).permutation(pd.date_range(start, periods=rows, freq="h"))), y


X, Y = hours()


def test_the_bound_is_hoeffdings_on_runs_of_the_latest_rows(tmp_path):
    model = CertifiedClassifier(random_state=0).fit(X, Y, time="when")
    c, latest = model.certificate_, X["when"].argsort().to_numpy()[1500:]
    assert set(model.bound_rows_) == set(latest) and c.n == 20 and not model.model_.schema.columns[-1].used
    q, p = np.mean(model.predict(X.iloc[latest].drop(columns="when")) != Y[latest]), c.prediction_bound
    assert rel_entr(q, p) + rel_entr(1 - q, 1 - p) == pytest.approx(math.log(20) / 20)
    assert (c.period.start, c.period.end) == ("2024-03-03 12:00:00", "2024-04-14 03:00:00") and str(c.period) in str(c)
    assert str(c.period) in str(export_onnx(model, X, Y, tmp_path / "m.onnx").certificate)


def test_the_latest_rows_shape_nothing():
    late = (X["when"] >= "2024-03-03 12:00").to_numpy()
    other = X.assign(marker=np.where(late, X["w"] * 9, X["marker"]))
    first, second = (
        PBGNetClassifier(**QUICK).fit(*rows, time="when") for rows in ((X, Y), (other, np.where(late, Y[::-1], Y)))
    )
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_rows_of_one_day_stay_together():
    days = X["when"].dt.strftime("%d/%m/%Y")
    model = PBGNetClassifier((), **QUICK).fit(X.assign(when=days), Y, time="when")
    assert not set(days.iloc[model.bound_rows_]) & set(days.drop(model.bound_rows_))


def test_with_groups_no_group_and_no_time_lies_on_both_sides():
    group = (X["when"].rank() // 10 - np.random.default_rng(0).integers(30, size=len(X))).astype(int)
    rows = X.assign(patient=group)
    model = PBGNetClassifier((), **QUICK).fit(rows, Y, groups="patient", time="when")
    bound, start = np.isin(np.arange(len(X)), model.bound_rows_), pd.Timestamp(model.certificate_.period.start)
    assert not set(group[bound]) & set(group[~bound]) and verify(to_model_file(model), rows, Y).ok
    overlapping = ~bound & (X["when"] >= start)
    changed = PBGNetClassifier((), **QUICK).fit(rows.assign(w=X["w"] + overlapping), Y, groups="patient", time="when")
    assert overlapping.any() and np.array_equal(model.predict_proba(rows), changed.predict_proba(rows))
    with pytest.raises(InputError, match="begin at the same time"):
        PBGNetClassifier().fit(X, Y, groups=np.arange(2500) % 50, time=np.arange(2500) // 50)


@pytest.mark.parametrize("time", ["row-order", np.arange(2500)], ids=["named", "numbered"])
def test_a_file_whose_only_clock_is_its_order(time):
    rows, (new, truth) = X[["marker", "w"]].to_numpy(), screening(400, seed=1)
    model = PBGNetClassifier((), prior="random", **QUICK).fit(rows, Y, time=time)
    assert str(model.certificate_.period) == "row 501 to row 2,500" and verify(to_model_file(model), rows, Y).ok
    assert pbgnet.check(model, new[["marker", "w"]].to_numpy(), truth).certificate.n == 20


def test_verify_needs_the_same_times_and_period(tmp_path):
    rows = X.drop(columns="when")
    model = PBGNetClassifier((), **QUICK).fit(rows, Y, time=X["when"])
    pbgnet.save(model, tmp_path / "m.pbg")
    file = to_model_file(model)
    assert verify(file, rows, Y, time=X["when"]).ok and pbgnet.refit(tmp_path / "m.pbg", rows, Y).same
    assert not verify(file, rows, Y, time=X["when"].to_numpy()[::-1]).ok
    with pytest.raises(InputError, match="Pass them: time="):
        verify(file, rows, Y)
    file.header["certificate"]["basis"]["period"]["end"] = "2030-01-01"
    assert "period" in verify(file, rows, Y, time=X["when"]).failures[0]


def test_check_takes_later_rows_and_no_others():
    model = PBGNetClassifier((), **QUICK).fit(X, Y, time="when")
    assert pbgnet.check(model, *hours(900, "2024-05-01", seed=1)).certificate.period.start == "2024-05-01"
    with pytest.raises(VoidCertificateError, match="lie in the period that the model was fitted on"):
        pbgnet.check(model, *hours(900, "2024-03-01", seed=1))


@pytest.mark.parametrize(
    ("time", "message"),
    [("sex", "no date"), ("nothing", "no column"), ([1, 2], "one for each row"), ([1] * 2500, "same time")],
)
def test_bad_times_are_refused(time, message):
    with pytest.raises(InputError, match=message):
        PBGNetClassifier().fit(X, Y, time=time)


def test_the_commands_with_a_target_and_subgroups(tmp_path, monkeypatch, capfd):
    def run(line):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
        return capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    for name, (rows, labels) in {"old": (X, Y), "new": hours(900, "2024-05-01", seed=1)}.items():
        rows.assign(y=labels).to_csv(f"{name}.csv", index=False)
    flags = "--time when --max-miss-rate ill=0.4 --report-by sex --hidden none --epochs 5 --seed 0 --json"
    end = json.loads(run(f"fit old.csv --target y --out m.pbg {flags}"))["period"]["end"]
    assert "Verified" in run("verify m.pbg old.csv --refit") and "2024-05-01" in run("check m.pbg new.csv --out c.html")
    run("report m.pbg --out page.html")
    assert end in (tmp_path / "page.html").read_text("utf-8")


def spells(count, length=500, seed=0):
    """In every other spell, the label has nothing to do with the column."""
    rng = np.random.default_rng(seed)
    x, hard = rng.normal(size=count * length), np.arange(count * length) // length % 2 == 1
    return pd.DataFrame({"x": x}), np.where(hard, rng.random(len(x)) < 0.5, x > 0) * 1


def test_runs_are_as_long_as_the_prior_rows_spells(tmp_path):
    rows, y = spells(40)
    model = PBGNetClassifier((), **QUICK).fit(rows, y, time="row-order")
    assert 5 <= model.certificate_.n <= 24  # the bound rows are 16 spells, and 57 runs of √n rows
    calm = np.where(np.arange(len(y)) < 12_000, y, rows["x"] > 0)
    assert PBGNetClassifier((), **QUICK).fit(rows, calm, time="row-order").certificate_.n == model.certificate_.n
    pbgnet.save(model, tmp_path / "m.pbg")
    verdict = verify(tmp_path / "m.pbg", rows, y)
    assert verdict.ok and not verdict.warnings and pbgnet.refit(tmp_path / "m.pbg", rows, y).same
    assert export_onnx(model, rows, y, tmp_path / "m.onnx").certificate.n == model.certificate_.n
    # Within one spell, new rows cannot show how long it lasts.
    assert pbgnet.check(model, *spells(1, seed=1)).certificate.n == 1
    unguarded = PBGNetClassifier((), independent=True, **QUICK).fit(*spells(20, 2000), time="row-order")
    assert "outlast the runs" in verify(to_model_file(unguarded), *spells(20, 2000)).warnings[0]


def test_a_file_of_predictions_gets_long_runs_too_or_is_too_small(tmp_path):
    rows, y = spells(40)
    said = (rows["x"] > 0) * 1
    c = pbgnet.certify_predictions(y, said, time="row-order")
    pbgnet.save(c, tmp_path / "c.pbg")
    assert c.n <= 50 and verify(tmp_path / "c.pbg", said.to_numpy(), y).ok
    with pytest.raises(InputError, match="too small for a certificate by time"):
        pbgnet.certify_predictions(y[:1500], said[:1500], time="row-order")
