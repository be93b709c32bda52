"""Metrics and a prevalence, for pbgnet's own models, a user's estimator and `check`."""

import pytest
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import pbgnet
from pbgnet import CertifiedClassifier, PBGNetClassifier, PickToLearnClassifier
from pbgnet.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ALL_X, ALL_Y = make_classification(1400, 6, weights=[0.7], random_state=0)
X, Y, NEW_X, NEW_Y = ALL_X[:800], ALL_Y[:800], ALL_X[800:], ALL_Y[800:]
ASKED = {"metrics": ["f1", "roc_auc", "brier_score"], "random_state": 0, "verbose": False}
MODELS = {
    "ensemble": CertifiedClassifier,
    "estimator": lambda **more: CertifiedClassifier(LogisticRegression(), **more),
    "sign network": PBGNetClassifier,
}


def by_scikit_learn(model, X, y):
    p = model.predict_proba(X)[:, 1]
    found = metrics.f1_score(y, model.predict(X)), metrics.roc_auc_score(y, p), metrics.brier_score_loss(y, p)
    return pytest.approx(found, abs=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_bounds_the_metrics_of_its_own_predictions(kind):
    model = MODELS[kind](**ASKED).fit(X, Y)
    held = model.bound_rows_
    assert tuple(k.measured for k in model.certificate_.metrics) == by_scikit_learn(model, X[held], Y[held])
    again = pbgnet.check(model, NEW_X, NEW_Y, metrics=["npv"])
    assert not again.contradicted and again.certificate.metric("npv").bound > 0.7
    found = tuple(again.certificate.metric(name).measured for name in ASKED["metrics"])
    assert found == by_scikit_learn(model, NEW_X, NEW_Y)


@pytest.mark.parametrize("kind", ["ensemble", "sign network"])
def test_a_model_with_metrics_and_a_prevalence_saves_verifies_and_exports(kind, tmp_path):
    model = MODELS[kind](prevalence={1: 0.1}, **ASKED).fit(X, Y)
    pbgnet.save(model, tmp_path / "m.pbg")
    loaded = pbgnet.load(tmp_path / "m.pbg")
    assert loaded.certificate_.metrics == model.certificate_.metrics and loaded.prevalence == {1: 0.1}
    assert (verdict := pbgnet.verify.verify(tmp_path / "m.pbg", X, Y)).ok, verdict
    assert "10%" in str(pbgnet.export.export_onnx(model, X, Y, tmp_path / "m.onnx").certificate)


def test_check_bounds_the_metrics_of_any_classifier():
    model = LogisticRegression().fit(X, Y)
    c = pbgnet.check(model, NEW_X, NEW_Y, metrics=ASKED["metrics"]).certificate
    assert tuple(k.measured for k in c.metrics) == by_scikit_learn(model, NEW_X, NEW_Y)


@pytest.mark.parametrize("model", [PickToLearnClassifier(), PBGNetClassifier(prior="random")], ids=["picks", "random"])
def test_a_model_without_held_out_rows_refuses_auc_and_says_why(model):
    with pytest.raises(InputError, match=r"No theorem covers the metric roc_auc.*Use "):
        model.set_params(metrics=["roc_auc"]).fit(X, Y)
