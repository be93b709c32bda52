"""`CertifiedClassifier`, and prediction sets."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from samples import QUICK, blobs, notes, screening, visits
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import pbgnet
from pbgnet import CertifiedClassifier, GaussianNetClassifier, PBGNetClassifier
from pbgnet.errors import DependentRowsError, InputError, NoCertificateError, VoidCertificateError
from pbgnet.export import export_onnx
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on_numbers(estimator):
    return make_pipeline(make_column_transformer((StandardScaler(), ["marker", "w"])), estimator)


def verifies(model, path):
    pbgnet.save(model.certificate_, path)
    return verify(path, model.predictions_.drop(columns="truth"), model.predictions_["truth"]).ok


def test_a_search_over_a_pipeline_that_selects_features_cannot_certify_coin_flips():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3000)), rng.integers(2, size=200)
    search = GridSearchCV(make_pipeline(SelectKBest(), LogisticRegression()), {"selectkbest__k": [30, 100]}, cv=2)
    assert CertifiedClassifier(search, random_state=0).fit(X, y).certificate_.prediction_bound > 0.5
    leaked = FrozenEstimator(search.fit(X, y))
    assert CertifiedClassifier(leaked, pretrained_on="other data").fit(X, y).certificate_.prediction_bound < 0.3


def test_the_estimator_gets_the_prior_rows_and_the_others_are_counted():
    X, y = blobs(300)
    model = CertifiedClassifier(KNeighborsClassifier(1), random_state=0).fit(X, y)
    bound = model.bound_rows_
    assert sorted(model.estimator_._fit_X[:, 0]) == sorted(np.delete(X[:, 0], bound)) and len(bound) == 120
    assert model.certificate_.claim().evidence.errors == np.sum(model.predict(X[bound]) != y[bound]) > 0
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), DecisionTreeClassifier(max_depth=4)], ids=str)
def test_predict_uses_the_threshold_that_met_the_target(estimator, tmp_path):
    X, y = screening()
    model = CertifiedClassifier(
        on_numbers(estimator), max_miss_rate={"ill": 0.2}, report_by=["sex"], random_state=0
    ).fit(X, y)
    rows, claim = model.bound_rows_, model.certificate_.claim("miss", label="ill")
    assert np.sum((y[rows] == "ill") & (model.predict(X.iloc[rows]) != "ill")) == claim.evidence.errors
    assert claim.bound == 0.2 and model.certificate_.claim(subgroup=("sex", "F")).n == np.sum(X["sex"][rows] == "F")
    assert verifies(model, tmp_path / "c.pbg") and not pbgnet.check(model, *screening(seed=1)).contradicted
    with pytest.raises(InputError, match="holds no code"):
        pbgnet.save(model, tmp_path / "m.pbg")


def test_dependent_rows_are_stopped_until_their_groups_or_times_are_named(tmp_path):
    X, y = visits(signal=0.3)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 25]})
    with pytest.raises(DependentRowsError, match="groups='patient'"):
        CertifiedClassifier(search).fit(X, y)
    model = CertifiedClassifier(search, random_state=0).fit(X, y, groups="patient")
    assert (
        model.certificate_.n == 60 and "patient" not in model.feature_names_in_ and model.estimator_.best_score_ < 0.8
    )
    assert not set(X["patient"][model.bound_rows_]) & set(X["patient"].drop(model.bound_rows_))
    assert verifies(model, tmp_path / "c.pbg") and len(model.predict(X)) == len(X)

    timed = CertifiedClassifier(LogisticRegression(), random_state=0).fit(*blobs(400), time="row-order")
    assert sorted(timed.bound_rows_) == list(range(240, 400)) and timed.certificate_.n == 13
    assert verifies(timed, tmp_path / "c.pbg")


def test_rows_that_were_pasted_twice_gain_nothing():
    def bound(seed, **word):
        rng = np.random.default_rng(seed)
        X, y = np.tile(rng.normal(size=(300, 5)), (2, 1)), np.tile(rng.integers(2, size=300), 2)
        return (
            CertifiedClassifier(KNeighborsClassifier(1), random_state=0, **word).fit(X, y).certificate_.prediction_bound
        )

    assert sum(bound(seed) < 0.5 for seed in range(20)) <= 3 and bound(0, independent=True) < 0.3


def test_a_list_of_texts_goes_to_the_pipeline_as_it_is():
    X, y = notes()
    model = CertifiedClassifier(make_pipeline(TfidfVectorizer(), LogisticRegression()), random_state=0)
    assert model.fit(list(X["note"]), y).certificate_.prediction_bound < 0.1


def test_what_would_void_the_certificate_is_refused():
    X, y = blobs()
    centred = make_pipeline(FunctionTransformer(lambda X: X - X.mean(0)), LogisticRegression())
    with pytest.raises(VoidCertificateError, match="estimator gives a row other outputs"):
        CertifiedClassifier(centred).fit(X, y)
    with pytest.raises(InputError, match="pretrained_on"):
        CertifiedClassifier(make_pipeline(FrozenEstimator(StandardScaler().fit(X)), LogisticRegression())).fit(X, y)
    outside = make_pipeline(SelectKBest(k=2), CertifiedClassifier(LogisticRegression())).fit(X, y)
    with pytest.raises(NoCertificateError, match="CertifiedClassifier"):
        _ = outside[-1].certificate_
    with pytest.raises(VoidCertificateError, match=r"seen|fitted on"):
        pbgnet.check(CertifiedClassifier(LogisticRegression()).fit(X, y), X, y)


def test_a_torch_module_is_taken_as_it_is_and_left_as_it_was():
    X, y = blobs(400, classes=3)
    module = torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.Linear(5, 3, bias=False))
    module[1].weight.data = torch.eye(3, 5)
    errors = np.sum(X[:, :3].argmax(1) != y)
    for c in (
        pbgnet.check(module, torch.tensor(X), y).certificate,
        CertifiedClassifier(module, coverage=0.9, pretrained_on="other data").fit(X, y).certificate_,
    ):
        assert (c.claim().evidence.errors, c.n) == (errors, 400)
    assert module.training and module[0].training


@pytest.mark.parametrize("for_each", [None, "class"])
@pytest.mark.parametrize(
    "model",
    [
        PBGNetClassifier(**QUICK),
        PBGNetClassifier((), prior="random", **QUICK),
        GaussianNetClassifier((4,), **QUICK),
        CertifiedClassifier(LogisticRegression(), random_state=0),
    ],
    ids=["default", "drawn", "Gaussian", "own"],
)
def test_the_sets_are_those_that_were_counted(model, for_each, tmp_path):
    X, y = blobs(1500, classes=3)
    model.set_params(coverage=0.9, for_each=for_each).fit(X, y)
    own = isinstance(model, CertifiedClassifier)
    rows = model.bound_rows_
    missed = ~model.predict_set(X[rows])[np.arange(len(rows)), y[rows]]
    for label in range(3) if for_each else [None]:
        claim = model.certificate_.claim("uncovered", label=label)
        assert claim.bound == 0.1 and claim.evidence.errors == missed[y[rows] == label if for_each else ...].sum()
    if not own:
        pbgnet.save(model, tmp_path / "m.pbg")
        assert verify(tmp_path / "m.pbg", X, y).ok
        assert np.array_equal(pbgnet.load(tmp_path / "m.pbg").predict_set(X), model.predict_set(X))
        runtime, exported = pytest.importorskip("onnxruntime"), export_onnx(model, X, y, tmp_path / "m.onnx")
        (sets,) = runtime.InferenceSession(tmp_path / "m.onnx").run(["set"], exported.inputs(X))
        assert np.array_equal(sets, model.predict_set(X))
    assert not pbgnet.check(model, *blobs(600, classes=3, seed=1)).contradicted


def test_what_was_certified_is_what_predicts():
    (X, y), module = blobs(400), torch.nn.Linear(5, 2, bias=False)
    module.weight.data, X = torch.eye(2, 5), pd.DataFrame(X, columns=list("abcde"))
    model = CertifiedClassifier(module, pretrained_on="other data").fit(X, y)
    module.weight.data *= -1
    assert 1 - model.score(X[list("edcba")].assign(more=1), y) == pytest.approx(model.certificate_.empirical_risk)


@pytest.mark.parametrize("change", [lambda X: X.round(6).iloc[:, ::-1], lambda X: X.to_numpy("float32")])
def test_check_knows_the_fits_rows_in_another_form_and_says_what_it_cannot_know(change):
    X, y = blobs(400)
    model = CertifiedClassifier(DecisionTreeClassifier()).fit(X := pd.DataFrame(X, columns=list("abcde")), y)
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        pbgnet.check(model, change(X), y)
    assert "user's word" in str(pbgnet.check(model, *blobs(seed=1)))


def test_a_column_of_the_users_cannot_take_the_place_of_the_models_outputs():
    X, y = screening()
    with pytest.raises(InputError, match="Rename yours"):
        CertifiedClassifier(on_numbers(LinearSVC()), report_by=["prediction"]).fit(X.assign(prediction=y), y)
    model = CertifiedClassifier(on_numbers(LinearSVC()), report_by=["group"])
    model.fit(X.rename(columns={"sex": "group"}), y, groups=np.arange(len(y)) // 2)
    assert model.certificate_.claim(subgroup=("group", "F")).n > 100


def test_a_fit_that_fails_leaves_no_certificate_for_the_estimator_that_it_trained():
    model = CertifiedClassifier(LogisticRegression()).fit(*blobs())
    with pytest.raises(InputError, match="too few rows"):
        model.set_params(coverage=0.999).fit(*blobs(seed=1))
    assert not hasattr(model, "certificate_")


def test_sets_need_a_coverage():
    with pytest.raises(InputError, match=r"coverage=0\.9"):
        CertifiedClassifier(LogisticRegression()).fit(*blobs()).predict_set(blobs()[0])


def test_a_reviewer_gets_codes_and_no_ids(tmp_path):
    X, y = visits()
    X["patient"] = [f"person{each}@example.org" for each in X["patient"]]
    model = CertifiedClassifier(LogisticRegression(), random_state=0).fit(X, y, groups="patient")
    certificate, tested = tmp_path / "c.pbg", tmp_path / "tested.csv"
    pbgnet.save(model.certificate_, certificate)
    model.predictions_.to_csv(tested, index=False)
    assert b"example.org" not in tested.read_bytes() + certificate.read_bytes()
    pairs = set(zip(model.predictions_["patient"], X["patient"][model.bound_rows_], strict=True))
    assert len(pairs) == model.predictions_["patient"].nunique() == model.certificate_.n
    subprocess.run([sys.executable, "-m", "pbgnet", "verify", certificate, tested], check=True, capture_output=True)

    later = X.assign(**{name: X[name] + 10 for name in X.columns.drop("patient")})
    with pytest.raises(VoidCertificateError, match="these groups"):
        pbgnet.check(model, later, y)
    with pytest.raises(InputError, match="give the ids away"):
        model.set_params(report_by={"patient": list(X["patient"][:1])}).fit(X, y, groups="patient")


def test_a_scikit_learn_estimator_needs_neither_torch_nor_numba():
    program = """
import sys, numpy as np, pbgnet
from sklearn.linear_model import LogisticRegression, Ridge
X = np.random.default_rng(0).normal(size=(400, 3))
classifier = pbgnet.CertifiedClassifier(LogisticRegression(), max_miss_rate={True: 0.2}).fit(X, X[:, 0] > 0)
classifier.predict(X), str(classifier.certificate_), pbgnet.check(classifier, X + 1e-3 * np.pi + X[::-1], X[:, 0] > 0)
pbgnet.CertifiedRegressor(Ridge()).fit(X[:, :2], X.sum(1)).predict_interval(X[:, :2])
assert not {"torch", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class Counting(LogisticRegression):
    runs = 0

    def decision_function(self, X):  # both predict and predict_proba call it
        Counting.runs += 1
        return super().decision_function(X)


@pytest.mark.parametrize("asked", [{}, {"max_miss_rate": {1: 0.2}}, {"max_answered_error": 0.1}, {"coverage": 0.9}])
def test_a_wrapped_model_runs_once_for_each_batch(asked):
    X, y = blobs(600)
    model = CertifiedClassifier(Counting(), random_state=0, **asked).fit(X, y)
    for method in [
        "predict",
        "predict_proba",
        "decision_function",
        "abstains",
        *(["predict_set"] if "coverage" in asked else []),
    ]:
        Counting.runs = 0
        getattr(model, method)(X)
        assert Counting.runs == 1, method


def test_the_ensembles_parameters_are_refused_beside_an_estimator():
    with pytest.raises(InputError, match="column_types is for pbgnet's own ensemble"):
        CertifiedClassifier(LogisticRegression(), column_types={"a": "ignored"}).fit(*blobs())
