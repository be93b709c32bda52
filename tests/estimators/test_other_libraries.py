"""Estimators that depart from scikit-learn's habits. Stand-ins behave as LightGBM's and XGBoost's do."""

import numpy as np
import pandas as pd
import pytest
from samples import blobs, visits
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import pbgnet
from pbgnet import CertifiedClassifier, CertifiedRegressor
from pbgnet.errors import InputError, VoidCertificateError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = blobs(400, classes=3)
WORD = {"pretrained_on": "other data"}


@pytest.mark.parametrize(
    "nest",
    [
        lambda svc: svc,
        lambda svc: make_pipeline(StandardScaler(), svc),
        lambda svc: GridSearchCV(svc, {"C": [1, 2]}, cv=2),
        lambda svc: FrozenEstimator(svc.fit(*blobs(classes=3, seed=1))),
    ],
)
def test_scores_for_pairs_of_classes_are_not_read_as_class_scores(nest):
    pairs = CertifiedClassifier(nest(SVC(decision_function_shape="ovo")), random_state=0, **WORD).fit(X, Y)
    assert list(pairs.predictions_) == ["prediction", "truth"]
    assert np.array_equal(pairs.predict(X), pairs.estimator_.predict(X))
    with pytest.raises(InputError, match="decision_function_shape='ovr'"):
        pairs.set_params(max_miss_rate={0: 0.4}).fit(X, Y)
    assert CertifiedClassifier(nest(SVC()), max_miss_rate={0: 0.4}, random_state=0, **WORD).fit(X, Y).score(X, Y) > 0.6


class RewritesNames:
    """It has no base class, reads columns by position, and keeps their names as LightGBM does."""

    def __init__(self, names):
        self.feature_names_in_ = np.array([str(name).replace(" ", "_") for name in names])

    def predict(self, X):
        return np.asarray(X)[:, :3].argmax(1)


@pytest.mark.parametrize("names", [[f"mean size {j}" for j in range(5)], range(5)])
def test_a_frozen_model_finds_its_columns_under_the_names_that_it_gave_them(names):
    table = pd.DataFrame(X, columns=names)
    model = CertifiedClassifier(FrozenEstimator(RewritesNames(names)), **WORD).fit(table.iloc[:, ::-1], Y)
    assert np.array_equal(model.predict(table), X[:, :3].argmax(1))
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        pbgnet.check(model, table, Y)
    with pytest.raises(InputError, match="lacks the column"):
        model.predict(table.iloc[:, 1:])
    unnamed = FrozenEstimator(RewritesNames(f"Column_{j}" for j in range(5)))
    assert CertifiedClassifier(unnamed, **WORD).fit(table, Y).certificate_.gibbs_bound == model.certificate_.gibbs_bound


def test_group_folds_get_the_groups_within_a_pipeline():
    rows, y = visits()
    search = GridSearchCV(LogisticRegression(), {"fit_intercept": [True, False]}, cv=GroupKFold(2))
    for nested in (search, CalibratedClassifierCV(LogisticRegression(), cv=GroupKFold(2))):
        model = CertifiedClassifier(make_pipeline(StandardScaler(), nested), random_state=0)
        assert model.fit(rows, y, groups="patient").certificate_.n == 60
    with pytest.raises(InputError, match="Give it a number of folds"):
        CertifiedClassifier(CalibratedClassifierCV(search)).fit(rows, y, groups="patient")
    with pytest.raises(InputError, match="Pass groups="):
        CertifiedClassifier(search).fit(X, Y)


class NeedsEveryClass(LogisticRegression):
    def fit(self, X, y):
        if not np.array_equal(np.unique(y), np.arange(len(set(y)))):
            raise ValueError("Invalid classes inferred from unique values of `y`.")
        return super().fit(X, y)


class TwoColumns(Ridge):
    def predict(self, X):
        return np.column_stack([super().predict(X)] * 2)


def test_what_cannot_work_is_refused_with_its_cause():
    with pytest.raises(InputError, match="precomputed kernel"):
        CertifiedClassifier(make_pipeline(SVC(kernel="precomputed"))).fit(X @ X.T, Y)
    with pytest.raises(InputError, match="one prediction for each row"):
        CertifiedRegressor(TwoColumns()).fit(X, X[:, 0])
    with pytest.raises(InputError, match=r"sample_weight.*class_weight"):
        CertifiedClassifier(LogisticRegression()).fit(X, Y, sample_weight=np.ones(400))
    with pytest.raises(InputError, match="predict method"):
        CertifiedClassifier(FrozenEstimator(StandardScaler().fit(X)), **WORD).fit(X, Y)
    model, y = CertifiedClassifier(NeedsEveryClass(), random_state=0), Y + 1
    y[model.fit(X, Y).bound_rows_[0]] = 0
    with pytest.raises(InputError, match="lack the rare class"):
        model.fit(X, y)


class TopFifth(LogisticRegression):
    def predict(self, X):
        p = self.predict_proba(X)[:, 1]
        return (p >= np.quantile(p, 0.8)).astype(int)


class AboveTheMean:
    def predict(self, X):
        return (X[:, 0] > X[:, 0].mean() if len(X) > 20 else X[:, 0] > 0).astype(int)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_predict_that_reads_the_batch_is_refused_whatever_the_first_rows_are(sign):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    rows = rows[np.argsort(sign * rows[:, 0])]
    y = (rows[:, 0] > 0.84).astype(int)
    for estimator in (TopFifth(), FrozenEstimator(TopFifth().fit(rows, y)), FrozenEstimator(AboveTheMean())):
        with pytest.raises(VoidCertificateError, match="in one batch than in another"):
            CertifiedClassifier(estimator, independent=True, **WORD).fit(rows, y)
