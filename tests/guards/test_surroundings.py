"""Pipelines, searches and cross-validation around a fit, and parts that were trained before it."""

import joblib
import numpy as np
import pytest
import sklearn
import torch
from samples import QUICK, blobs, visits
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, HalvingGridSearchCV, RandomizedSearchCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, Normalizer, PolynomialFeatures, StandardScaler

import pbgnet
from pbgnet import CertifiedClassifier, PBGNetClassifier
from pbgnet.bounds import clopper_pearson
from pbgnet.errors import VoidCertificateError
from pbgnet.export import export_onnx
from pbgnet.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = blobs()
FITTED = StandardScaler().fit(X)
GRID = {"prior_scale": [1.0, 2.0, 3.0]}


def quick(**parameters):
    return PBGNetClassifier((), **QUICK | parameters)


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        FrozenEstimator(FITTED),
        FunctionTransformer(FITTED.transform),
        make_column_transformer((Normalizer(), [0]), remainder=StandardScaler()),
    ],
)
def test_after_a_step_that_learns_it_predicts_but_has_no_certificate(step, tmp_path):
    pipeline = make_pipeline(step, make_pipeline(Normalizer(), quick())).fit(X, Y)
    model, path = pipeline[-1][-1], tmp_path / "out"
    assert pipeline.score(X, Y) > 0.8 and not hasattr(model, "certificate_") and pipeline._repr_html_()
    for ask in (
        lambda: model.certificate_,
        lambda: pbgnet.save(model, path),
        lambda: write_report(model, path),
        lambda: export_onnx(model, X, Y, path),
    ):
        with pytest.raises(VoidCertificateError, match="preprocessor="):
            ask()
    assert pbgnet.check(pipeline, *blobs(seed=1)).certificate.prediction_bound < 0.3 and model.fit(X, Y).certificate_


def test_steps_that_learn_nothing_leave_the_certificate():
    steps = FunctionTransformer(np.tanh), "passthrough", make_union(Normalizer(), PolynomialFeatures())
    assert make_pipeline(*steps, quick()).fit(X, Y)[-1].certificate_.prediction_bound < 0.3


@pytest.mark.parametrize(
    ("search", "k"),
    [
        (GridSearchCV(quick(), GRID, cv=2), 3),
        (RandomizedSearchCV(quick(), GRID, n_iter=2, cv=2, random_state=0), 2),
        (HalvingGridSearchCV(quick(), GRID, cv=2, random_state=0), 3),
        (GridSearchCV(GridSearchCV(quick(), GRID, cv=2), {"estimator__epochs": [1, 2]}, cv=2), 6),
    ],
)
def test_a_search_pays_for_its_candidates(search, k, tmp_path):
    model = search.fit(X, Y).best_estimator_
    model = getattr(model, "best_estimator_", model)
    c, rows = model.certificate_, model.bound_rows_
    errors = int((model.predict(X[rows]) != Y[rows]).sum())
    assert (c.delta, c.priors) == (0.05, k) and c.prediction_bound == clopper_pearson(errors, len(rows), 0.05 / k)
    pbgnet.save(model, tmp_path / "m.pbg")
    assert pbgnet.verify.verify(tmp_path / "m.pbg", X, Y).ok
    assert pbgnet.refit(tmp_path / "m.pbg", X, Y).refitted_bound == c.prediction_bound


@pytest.mark.parametrize("jobs", [None, 2])
def test_groups_that_reach_only_the_splitter_are_an_error(jobs):
    rows, y = visits()
    groups = rows.pop("patient")
    with pytest.raises(VoidCertificateError, match="enable_metadata_routing"):
        cross_validate(quick(), rows, y, groups=groups, cv=GroupKFold(2), n_jobs=jobs)
    with pytest.raises(VoidCertificateError, match="enable_metadata_routing"):
        GridSearchCV(make_pipeline(quick()), {}, cv=GroupKFold(2), n_jobs=jobs).fit(rows, y, groups=groups)


def test_routed_groups_reach_each_fit():
    rows, y = visits()
    groups = rows.pop("patient")
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(quick(), rows, y, params={"groups": groups}, cv=GroupKFold(2), return_estimator=True)
    assert all(model.certificate_.claim().grouped for model in found["estimator"])


@pytest.mark.parametrize(
    "nest", [lambda each: each, make_pipeline, lambda each: make_column_transformer((make_union(each), slice(5)))]
)
@pytest.mark.parametrize(
    "part",
    [
        FrozenEstimator(FITTED),
        FunctionTransformer(FITTED.transform),
        FunctionTransformer(lambda X: FITTED.transform(X)),
    ],
)
def test_a_fitted_preprocessor_needs_the_users_word(nest, part):
    for model in (quick(preprocessor=nest(part)), quick(candidates=[{}, {"preprocessor": nest(part)}])):
        with pytest.raises(VoidCertificateError, match="pretrained_on='other data'"):
            model.fit(X, Y)
    c = quick(preprocessor=nest(part), pretrained_on="other data").fit(*blobs(seed=1)).certificate_
    assert "saw only other data, which is the user's word" in " ".join(c.assumptions)


def test_so_does_a_backbone_with_weights(tmp_path):
    backbone = torch.nn.Linear(5, 5)
    with pytest.raises(VoidCertificateError, match="backbone is or uses a Linear"):
        quick(backbone=backbone).fit(X, Y)
    model = quick(backbone=backbone, pretrained_on="other data").fit(X, Y)
    # A file from a release that did not ask can still be fitted again.
    pbgnet.save(model.set_params(pretrained_on=None), tmp_path / "m.pbg")
    assert pbgnet.refit(tmp_path / "m.pbg", X, Y, backbone=backbone).same


OURS = CertifiedClassifier(LogisticRegression(), independent=True)


class OwnWrapper(BaseEstimator):
    def fit(self, X, y):
        self.estimator_ = clone(OURS).fit(X, y)
        return self


class OwnSearch(GridSearchCV):
    def _run_search(self, evaluate_candidates):
        evaluate_candidates([{"delta": 0.05}])


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (lambda: RFE(OURS, importance_getter="estimator_.coef_").fit(X, Y).estimator_, "inside RFE"),
        (lambda: OwnWrapper().fit(X, Y).estimator_, "inside OwnWrapper"),
        (lambda: BaggingClassifier(OURS, 1).fit(X, Y).estimators_[0], "inside BaggingClassifier"),
        (lambda: OwnSearch(OURS, {}, cv=2).fit(X, Y).best_estimator_, "steer its search"),
        (lambda: OneVsRestClassifier(OURS, n_jobs=2).fit(X, Y).estimators_[0], "n_jobs"),
    ],
)
def test_an_enclosing_estimator_that_is_not_known_to_be_harmless_leaves_no_certificate(inner, cause):
    with joblib.parallel_config("threading"), pytest.raises(VoidCertificateError, match=cause):
        _ = inner().certificate_


def test_nor_does_a_search_whose_candidates_cannot_be_counted(monkeypatch):
    def fit(self, X, y):
        return clone(self.estimator).fit(X, y)

    # As if a release of scikit-learn had renamed its list of candidates.
    renamed = type(fit)(fit.__code__, {"__name__": "sklearn.model_selection._search", "clone": clone})
    monkeypatch.setattr(GridSearchCV, "fit", renamed)
    with pytest.raises(VoidCertificateError, match="cannot count"):
        _ = GridSearchCV(OURS, {}).fit(X, Y).certificate_


class Subclass(CertifiedClassifier):
    def fit(self, X, y):
        return super().fit(X, y)


class Experiment:
    def fit(self):
        return clone(OURS).fit(X, Y)


def test_ordinary_code_and_harmless_wrappers_leave_the_certificate():
    with joblib.parallel_config("threading"):
        folds = cross_validate(make_pipeline(OURS), X, Y, cv=2, n_jobs=2, return_estimator=True)["estimator"]
    for model in (
        Subclass(LogisticRegression()).fit(X, Y),
        Experiment().fit(),
        OneVsRestClassifier(OURS).fit(X, Y).estimators_[0],
        VotingClassifier([("ours", OURS)]).fit(X, Y).estimators_[0],
        folds[0][-1],
    ):
        assert model.certificate_.priors == 1
