"""Claims by class and by subgroup, and thresholds that meet a target."""

import math

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, blobs, screening
from scipy import stats
from storage.model_files import editable, write_unchecked

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, refit, save
from pbgnet.bounds import clopper_pearson, single_draw_bound
from pbgnet.errors import DataWarning, InputError, ModelFileError, TargetError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.report import write_report
from pbgnet.storage.model_file import VERSION
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = screening()
NEW, TRUTH = screening(20_000, seed=1)


def fit(X=X, y=Y, hidden=(), **settings):
    return PBGNetClassifier(hidden, **QUICK | settings).fit(X, y)


def binomial(loss, among, delta):
    errors, n = int(loss[among].sum()), int(among.sum())
    return pytest.approx(stats.beta.ppf(1 - delta, errors + 1, n - errors) if errors < n else 1.0, abs=1e-9)


def test_the_class_table_divides_delta_and_a_missed_class_draws_a_warning():
    with pytest.warns(DataWarning, match=r"misses \d+% of class 'ill'.*max_miss_rate.*delta/k"):
        model = fit()
    c, true, said = model.certificate_, Y[model.bound_rows_], model.predict(X.iloc[model.bound_rows_])
    for label in ("ill", "well"):
        assert c.claim("miss", label=label).bound == binomial(said != label, true == label, 0.05 / 4)
        assert c.claim("false_discovery", label=label).bound == binomial(true != label, said == label, 0.05 / 4)
    assert c.prediction_bound == binomial(said != true, true == true, 0.05)


def test_a_drawn_network_pays_its_density_ratio_for_each_class_and_has_no_precision():
    c = fit(prior="random", deploy="network").certificate_
    claim = c.claim("miss", label="ill")
    draw, delta = claim.evidence, 0.05 / 2 / claim.evidence.draws
    assert claim.bound == pytest.approx(
        single_draw_bound(draw.errors / claim.n, draw.log_ratio, claim.n, delta), abs=1e-6
    )
    with pytest.raises(InputError, match="no claim on 'false_discovery'"):
        c.claim("false_discovery", label="ill")


def test_subgroups_are_the_prior_rows_values():
    rare = X.assign(ward=np.where(X["w"] > 2.2, None, "a"))
    rows = fit(rare).bound_rows_
    rare.loc[rows[:3], "ward"] = "new"
    model = fit(rare, report_by=["SEX", "ward"], column_types={"sex": "ignored"})
    c, true, said, sex = (
        model.certificate_,
        Y[rows],
        model.predict(rare.iloc[rows].drop(columns="sex")),
        X["sex"].to_numpy()[rows],
    )
    among = (true == "ill") & (sex == "F")
    assert c.claim("miss", label="ill", subgroup=("sex", "f")).bound == binomial(said != true, among, 0.05 / 12)
    assert {k.subgroup[1] for k in c.section("subgroups")} == {"F", "M", "a", ""}  # no δ goes to an empty subgroup
    assert "ward is missing" in str(c) and "'new'" not in str(c)
    seen_once = rare.copy()
    seen_once.loc[np.setdiff1d(np.arange(len(X)), rows)[0], "ward"] = "rare"
    c = fit(seen_once, report_by=["ward"]).certificate_
    assert c.claim(subgroup=("ward", None)).n == 3 and "ward is any other value" in str(c)
    assert fit(rare, report_by={"ward": ["new"]}).certificate_.claim(subgroup=("ward", "new")).n == 3


TARGETS = {
    "miss": {"max_miss_rate": {"ill": 0.2}},
    "miss, drawn": {"max_miss_rate": {"ill": 0.4}, "prior": "random"},
    "precision": {"min_precision": {"well": 0.95}},
    "abstention": {"max_answered_error": 0.06},
}


@pytest.mark.parametrize("hidden", [(), "auto"])
@pytest.mark.parametrize("name", TARGETS)
def test_a_target_is_met_saved_verified_reported_and_exported(tmp_path, name, hidden):
    model = fit(hidden=hidden, report_by="sex", **TARGETS[name])
    said, answered, (target,) = model.predict(NEW), ~model.abstains(NEW), model.certificate_.section("target")
    among = {"precision": said == "well", "abstention": answered}.get(name, TRUTH == "ill")
    # It gives little away: the risk is near the target, unless a draw's ratio must be paid for.
    assert (0 if "drawn" in name else target.bound / 3) < np.mean(said[among] != TRUTH[among]) <= target.bound
    assert np.array_equal(model.decision_function(NEW) > 0, said == "well") and answered.all() == (name != "abstention")

    path = tmp_path / "m.pbg"
    save(model, path)
    assert np.array_equal(load(path).predict(NEW), said) and np.array_equal(load(path).abstains(NEW), ~answered)
    assert verify(path, X, Y).failures == [] and (hidden != () or refit(path, X, Y).same)
    write_report(path, tmp_path / "page.html")
    assert "An estimate, and no guarantee" in (tmp_path / "page.html").read_text("utf-8")
    runtime = pytest.importorskip("onnxruntime")
    exported = export_onnx(model, X, Y, tmp_path / "m.onnx")
    labels, _, scores, *abstains = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(None, exported.inputs(NEW))
    assert np.array_equal(labels, said) and np.array_equal(abstains, [~answered] * (name == "abstention"))
    np.testing.assert_allclose(scores, model.predict_proba(NEW), atol=1e-6)
    assert str(exported.certificate).splitlines()[0] == str(model.certificate_).splitlines()[0]


def test_a_threshold_moves_no_probability_and_other_claims_pay_for_it():
    model = fit(max_miss_rate={"ill": 0.2})
    c, true, said = model.certificate_, Y[model.bound_rows_], model.predict(X.iloc[model.bound_rows_])
    assert np.array_equal(model.predict_proba(NEW), fit().predict_proba(NEW))
    assert (
        c.claim("miss", label="ill").bound == 0.2
        and "(sensitivity) for class 'ill' is at least 80.00%" in c.sentences()[0]
    )
    assert clopper_pearson(int(np.sum(said[true == "ill"] != "ill")), int(np.sum(true == "ill")), 0.05) <= 0.2
    assert c.prediction_bound == binomial(said != true, true == true, 0.05 / 400)
    assert c.claim("false_discovery", label="ill").bound == binomial(said != true, said == "ill", 0.05 / 4 / 400)
    assert c.claim("false_alarm", label="ill").bound == binomial(said != true, true == "well", 0.05)  # the exception
    assert fit(min_precision={"well": 0.95}).certificate_.claim("false_discovery", label="well").bound == 0.05


def test_one_class_against_several():
    X, y = blobs(1500, classes=3)
    model = GaussianNetClassifier((), max_miss_rate={2: 0.03}, **QUICK).fit(X, y)
    new, truth = blobs(20_000, classes=3, seed=1)
    assert 0.005 < np.mean(model.predict(new)[truth == 2] != 2) <= 0.03
    assert np.array_equal(model.decision_function(new).argmax(1), model.predict(new))


def test_a_target_out_of_reach_says_what_it_would_take():
    assert math.ceil(math.log(0.05) / math.log(0.95)) == 59
    with pytest.raises(TargetError, match=r"nothing was trained.*takes 59 held-out rows"):
        fit(X[:400], Y[:400], max_miss_rate={"ill": 0.05})
    with pytest.raises(TargetError, match=r"min_precision.*can show that the precision .* is at least \d"):
        fit(min_precision={"ill": 0.99})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_answered_error": 0.1, "prior": "random"}, "No theorem covers max_answered_error"),
        ({"min_precision": {"ill": 0.5}, "candidates": [{"prior": "random"}, {}]}, "No theorem covers min_precision"),
        ({"max_answered_error": 0.1, "deploy": "posterior"}, "cannot go with deploy='posterior'"),
        ({"report_by": ["sex"], "deploy": "posterior"}, "cannot go with deploy='posterior'"),
        ({"max_answered_error": 0.1, "max_miss_rate": {"ill": 0.2}}, "Choose one"),
        ({"max_miss_rate": {"dead": 0.2}}, "classes are 'ill', 'well'"),
        ({"max_miss_rate": {"ill": 0.2, "well": 0.2}}, "one class to a rate"),
        ({"max_miss_rate": 0.2}, "one class to a rate"),
        ({"report_by": ["marker"]}, "limits are 100"),
        ({"report_by": ["age"]}, "no column 'age'"),
    ],
)
def test_what_cannot_be_proved_is_refused_by_name(settings, message):
    with pytest.raises(InputError, match=message):
        fit(**settings)


def claims(header, section):
    return [claim for claim in header["certificate"]["claims"] if claim["section"] == section]


def lower_the_target(header):
    header["predictor"]["threshold_search"]["requirement"]["level"] = claims(header, "target")[0]["bound"] = 0.15


FORGERIES = {
    "a lower target": lower_the_target,
    "a bolder threshold": lambda h: h["predictor"]["threshold_search"].update(
        last=h["predictor"]["threshold_search"]["last"] + 10
    ),
    "another scale": lambda h: h["predictor"].update(log_odds_scale=h["predictor"]["log_odds_scale"] * 2),
    "a claim left out": lambda h: h["certificate"]["claims"].remove(claims(h, "subgroups")[1]),
    "a table left out": lambda h: [h["certificate"]["claims"].remove(claim) for claim in claims(h, "classes")],
    "a subgroup left out": lambda h: h["fit"]["breakdowns"][0]["values"].pop(),
    "a tighter class": lambda h: claims(h, "classes")[2].update(bound=claims(h, "classes")[2]["bound"] - 1e-4),
    "a tighter price": lambda h: claims(h, "price")[0].update(bound=claims(h, "price")[0]["bound"] - 1e-4),
    "a table's claim made to stand alone": lambda h: claims(h, "classes")[0].update(section=""),
    "a kinder confusion": lambda h: h["fit"]["confusion"][1].__setitem__(2, 0),
    "no walk": lambda h: h["predictor"].update(walk=None),
}


@pytest.fixture(scope="module")
def honest():
    return to_model_file(fit(max_miss_rate={"ill": 0.2}, report_by=["sex"]))


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_claim_does_not_verify(tmp_path, honest, forgery):
    file = editable(honest)
    FORGERIES[forgery](file.header)
    try:
        passed = verify(write_unchecked(file, tmp_path / "m.pbg", VERSION), X, Y).ok
    except ModelFileError:
        passed = False
    assert not passed


def test_a_subgroups_column_is_needed_to_verify_though_it_is_no_feature(tmp_path):
    save(fit(report_by=["sex"], column_types={"sex": "ignored"}), tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", X, Y).ok and not verify(tmp_path / "m.pbg", X.assign(sex=pd.NA), Y).ok


def test_a_start_that_the_prior_rows_did_not_choose_is_named_and_fails_a_refit(tmp_path):
    file = editable(to_model_file(fit(min_precision={"well": 0.95})))
    file.header["predictor"]["threshold_search"]["first"] += 1
    path = write_unchecked(file, tmp_path / "m.pbg", VERSION)
    assert "where the search for a threshold began" in str(verify(path, X, Y)) and not refit(path, X, Y).ok


def test_a_transfer_needs_its_subgroups_declared():
    source = fit(*screening(seed=2))
    with pytest.raises(InputError, match="Declare their values"):
        fit(prior=source, hidden="auto", report_by="sex")
    assert fit(prior=source, hidden="auto", report_by={"sex": ["F"]}).certificate_.claim(subgroup=("sex", "F")).n > 500


def test_renamed_classes_keep_their_claims(tmp_path):
    model = fit(y=(Y == "well") * 1, max_miss_rate={0: 0.2})
    model.classes_ = ["ill", "well"]
    save(model, tmp_path / "m.pbg")
    assert load(tmp_path / "m.pbg").certificate_.claim("miss", label="ill").bound == 0.2
    assert verify(tmp_path / "m.pbg", X, Y).ok
