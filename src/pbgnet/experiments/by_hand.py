"""The rival of the default: the guarantee that ten lines of scikit-learn give."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from pbgnet.certify.inequalities import clopper_pearson
from pbgnet.tables.sample import shuffled

_TRAINING_SHARE = 0.6
_FOLDS = 3
_DELTA = 0.05


class ByHand(ClassifierMixin, BaseEstimator):
    """The best of four learners by cross-validation on 60% of the rows, and Clopper–Pearson on the other 40%.

    The same seed gives it the same split as the default has, so that the two are measured on the same rows.
    """

    def __init__(self, random_state: int = 0, n_jobs: int | None = None, verbose: bool = False) -> None:
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        train, test = np.split(shuffled(len(y), self.random_state), [round(_TRAINING_SHARE * len(y))])
        encoder = make_column_transformer(
            (SimpleImputer(strategy="median", add_indicator=True), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        ).fit(X.iloc[train])
        features = encoder.transform(X.iloc[train])
        learners = {
            "logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
            "SVC": make_pipeline(StandardScaler(), SVC(C=3)),
            "random forest": RandomForestClassifier(random_state=self.random_state),
            "boosted trees": HistGradientBoostingClassifier(random_state=self.random_state),
        }

        def accuracy(name: str) -> float:
            return cross_val_score(learners[name], features, y[train], cv=_FOLDS, n_jobs=self.n_jobs).mean()

        self.learner_ = max(learners, key=accuracy)
        self.pipeline_ = make_pipeline(encoder, learners[self.learner_].fit(features, y[train]))
        errors = int(np.sum(self.predict(X.iloc[test]) != y[test]))
        self.prediction_bound_ = clopper_pearson(errors, len(test), _DELTA)
        self.certificate_ = None
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.pipeline_.predict(X)
