"""Groups of rows as the independent draws."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import QUICK, visits
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from pbgnet import CertifiedClassifier, GaussianNetClassifier, PBGNetClassifier, check, load, refit, save
from pbgnet.errors import DependentRowsError, InputError, VoidCertificateError
from pbgnet.export import export_onnx
from pbgnet.pacbayes import candidates as contenders
from pbgnet.report import write_report
from pbgnet.tables.sample import Sample
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = visits()
MODELS = {
    "default": PBGNetClassifier,
    "average": lambda: PBGNetClassifier(prior="random"),
    "drawn": lambda: PBGNetClassifier((), prior="random", deploy="network"),
    "vote": lambda: GaussianNetClassifier((4,), deploy="posterior"),
    "prior": lambda: PBGNetClassifier((), deploy="prior"),
    "target": lambda: PBGNetClassifier((), max_miss_rate={"ill": 0.3}),
    "transfer": lambda: PBGNetClassifier(prior=PBGNetClassifier((), **QUICK).fit(*visits(seed=9), groups="patient")),
}


def group_mean(values, rows):
    return pd.Series(values).groupby(X["patient"].to_numpy()[rows]).mean()


@pytest.mark.parametrize("name", MODELS)
def test_the_group_is_the_unit_everywhere(tmp_path, name):
    model, path = MODELS[name]().set_params(**QUICK).fit(X, Y, groups=X["patient"]), tmp_path / "m.pbg"
    c, bound = model.certificate_, set(X["patient"].iloc[model.bound_rows_])
    assert X["patient"].isin(bound).sum() == len(model.bound_rows_) and c.n == len(bound) < 151
    assert c.terms in (None, 20 * c.n) and not model.model_.schema.columns[-1].used
    assert "new patient" in c.sentences()[0] and "independent patients" in str(c)
    save(model, path)
    assert verify(path, X, Y).failures == [] and np.array_equal(load(path).bound_rows_, model.bound_rows_)
    assert not verify(path, X, Y, groups=np.arange(len(Y))).ok and (name == "transfer" or refit(path, X, Y).same)
    write_report(path, tmp_path / "page.html")
    assert "150 patients" in (tmp_path / "page.html").read_text("utf-8")
    pytest.importorskip("onnx")
    assert export_onnx(model, X, Y, tmp_path / "m.onnx").certificate.n == c.n


def test_a_groups_loss_is_its_mean_under_gaffkes_bound():
    model = PBGNetClassifier((), **QUICK).fit(X, Y, groups="patient")
    rows, c = model.bound_rows_, model.certificate_
    losses, claim = group_mean(model.predict(X.iloc[rows]) != Y[rows], rows), c.claim()
    assert (claim.theorem, claim.n, claim.empirical) == ("gaffke", 90, pytest.approx(losses.mean()))
    means = np.random.default_rng(0).dirichlet(np.ones(91), 40_000) @ np.append(losses, 1)
    assert claim.bound == pytest.approx(np.quantile(means, 0.95), abs=1e-3)
    assert c.claim("miss", label="ill").n == X["patient"].iloc[rows][Y[rows] == "ill"].nunique()


def test_the_gibbs_risk_weighs_each_group_alike():
    model = PBGNetClassifier((), prior="random", **QUICK).fit(X, Y, groups="patient")
    rows = model.bound_rows_
    losses = (1 - np.where(Y[rows] == "well", 1, -1) * model.decision_function(X.iloc[rows])) / 2
    assert model.certificate_.empirical_risk == pytest.approx(group_mean(losses, rows).mean(), abs=1e-6)
    assert abs(model.certificate_.empirical_risk - losses.mean()) > 1e-4


def test_more_rows_in_the_bound_groups_change_no_prior_and_no_bound():
    model = PBGNetClassifier(**QUICK).fit(X, Y, groups="patient")
    rows = np.r_[np.arange(len(Y)), np.tile(model.bound_rows_, 2)]
    again = PBGNetClassifier(**QUICK).fit(X.iloc[rows], Y[rows], groups="patient")
    assert np.array_equal(again.predict_proba(X), model.predict_proba(X))
    assert again.certificate_.prediction_bound == pytest.approx(model.certificate_.prediction_bound)


@pytest.mark.parametrize("fractions", [(None,), (0.2, 0.3)])
def test_more_rows_in_the_bound_groups_change_no_candidate(monkeypatch, fractions):
    monkeypatch.setattr(contenders, "_MOST_ROWS_FOR_FIXED_LAYERS", 2 * len(Y))
    settings = {"prior": "random", "candidates": [{"prior_fraction": each} for each in fractions], **QUICK}
    model = PBGNetClassifier(**settings).fit(X, Y, groups="patient")
    rows = np.r_[np.arange(len(Y)), np.tile(model.bound_rows_[-100:], 2 * len(Y) // 100)]
    again = PBGNetClassifier(**settings).fit(X.iloc[rows], Y[rows], groups="patient")
    assert [row.network for row in again.model_.fit.search] == [row.network for row in model.model_.fit.search]


def test_folds_keep_groups_whole():
    groups = pd.factorize(X["patient"])[0]
    sample = Sample(np.zeros((len(Y), 1)), groups % 2, np.arange(2), groups=groups)
    prior, _ = sample.split(0, sample.rows_in(0, 60))
    for rows, held in prior.folds(5):
        assert len(set(prior.ranks[held])) == 12 and not set(prior.ranks[held]) & set(prior.ranks[rows])


def test_coin_flips_by_patient_are_not_certified_with_groups_and_are_stopped_without(tmp_path):
    X, y = visits(60, signal=0.0)
    y = np.random.default_rng(5).choice(["a", "b"], 60)[pd.factorize(X["patient"])[0]]
    grouped = CertifiedClassifier(random_state=0).fit(X, y, groups="patient").certificate_
    with pytest.raises(DependentRowsError, match=r"--groups patient .*--independent"):
        CertifiedClassifier(random_state=0).fit(X, y)
    model = CertifiedClassifier(independent=True, random_state=0).fit(X, y)
    assert model.certificate_.prediction_bound < 0.3 < 0.5 <= grouped.prediction_bound
    assert model.certificate_.independent and "the user's word (--independent)" in str(model.certificate_)
    save(model, tmp_path / "m.pbg")
    write_report(tmp_path / "m.pbg", tmp_path / "page.html")
    assert "word (--independent)" in (tmp_path / "page.html").read_text("utf-8")
    assert "--groups patient" in str(verify(tmp_path / "m.pbg", X, y))


def test_groups_apart_from_the_columns_must_be_given_again(tmp_path):
    array, ids = X[list("abcd")].to_numpy(), pd.factorize(X["patient"])[0]
    save(PBGNetClassifier((), **QUICK).fit(array, Y, groups=ids), tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", array, Y, groups=X["patient"]).ok
    with pytest.raises(InputError, match="Pass them: groups="):
        verify(tmp_path / "m.pbg", array, Y)
    assert PBGNetClassifier((), **QUICK).fit(np.c_[array, ids], Y, groups=ids).model_.posterior.architecture.sizes == (
        4,
        1,
    )


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("nobody", "no column 'nobody'"),
        ([1, 2], "one for each row"),
        (["a"] * len(Y), "one group"),
        ([None] * len(Y), "Row 1 has no group"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        PBGNetClassifier().fit(X, Y, groups=groups)


def test_a_models_own_groups_are_known_however_many_rows_each_has():
    groups = np.repeat(np.arange(40), 150)
    X, y = np.random.default_rng(0).normal(size=(40, 5))[groups], groups % 2
    model = PBGNetClassifier((), **QUICK).fit(X, y, groups)
    for rows in (groups % 4 < 2, model.bound_rows_):
        with pytest.raises(VoidCertificateError):
            check(model, X[rows], y[rows], groups[rows])
        with pytest.raises(VoidCertificateError):
            PBGNetClassifier(prior=model, **QUICK).fit(X[rows], y[rows], groups[rows])


def test_an_id_is_no_feature_when_recoded_in_an_array_or_in_a_transfer(tmp_path):
    codes = pd.factorize(X["patient"])[0]
    numbered = X.assign(patient=7 * codes + 3)
    assert not PBGNetClassifier((), **QUICK).fit(numbered, Y, groups=codes).model_.schema.columns[-1].used
    array = numbered.to_numpy()
    save(PBGNetClassifier((), **QUICK).fit(array, Y, groups=array[:, 4]), tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", array, Y).ok and refit(tmp_path / "m.pbg", array, Y).same
    other, labels = visits(seed=9)
    source = PBGNetClassifier((), column_types={"patient": "category"}, independent=True, **QUICK).fit(other, labels)
    with pytest.raises(InputError, match="reads the groups' ids"):
        PBGNetClassifier(prior=source).fit(X, Y, groups="patient")


def test_a_pipeline_can_route_the_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(PBGNetClassifier((), **QUICK).set_fit_request(groups=True))
        found = cross_validate(pipeline, X, Y, cv=GroupKFold(2), params={"groups": X["patient"]}, return_estimator=True)
    assert found["estimator"][0][-1].certificate_.n == 45
