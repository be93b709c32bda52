"""Hold-out certificates for our own ensemble, or for any scikit-learn estimator. Only the former loads torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from pbgnet import progress
from pbgnet.devices import is_torch
from pbgnet.errors import InputError
from pbgnet.estimators.adapting import class_scores, fitted_copy, predict_rows, tags_of
from pbgnet.estimators.base import ModelClassifier, WithRequirements
from pbgnet.estimators.inputs import as_table
from pbgnet.estimators.probes import are_class_scores
from pbgnet.estimators.wrapping import Wrapper, indexable
from pbgnet.fitting.run import Learned, Run
from pbgnet.fitting.settings import Settings
from pbgnet.fitting.spreads import Spreads, usual_error
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.columns import Column
from pbgnet.tables.labels import answer_indices, label_indices, read_numbers
from pbgnet.tables.names import listing
from pbgnet.tables.sample import PriorSample
from pbgnet.tables.schema import Truths

# Each fold fits the user's regressor once more, to learn how large its errors are.
_FOLDS = 3
_SPREADS = ("spread_below", "spread_above")


def _having(*methods: str) -> Any:
    def has(wrapper: "CertifiedClassifier") -> bool:
        estimator = getattr(wrapper, "estimator_", wrapper.estimator)
        return (
            estimator is None or is_torch(estimator, "Module") or any(hasattr(estimator, method) for method in methods)
        )

    return available_if(has)


class CertifiedClassifier(Wrapper, WithRequirements):
    """A classifier with a certificate. It is fitted on part of the rows, and its errors are counted on the others.

    Without an `estimator` it is our ensemble of trees and ReLU networks, which gives the tightest bounds on tables. A
    Pipeline or a search goes inside it, so that no step and no choice sees the rows that certify it.

    Args:
        estimator: None for the ensemble, or a scikit-learn classifier, Pipeline or search. With
            `FrozenEstimator(model)` or a torch module, nothing is fitted and every row certifies.
        delta: The certificate holds with probability 1 − delta.
        prior_fraction: The share of the rows that it is fitted on; by default 0.6.
        max_miss_rate: Such as {"died": 0.1}: a threshold is set so that at most this share of that class is missed.
        min_precision: Such as {"spam": 0.99}: likewise, so that at least this share of those predictions is right.
        max_answered_error: The model `abstains` on the least sure rows, so that the rest have at most this error.
        metrics: Such as ["f1", "roc_auc"]: further metrics to bound, by scikit-learn's names. "recall:died" names a
            class.
        prevalence: Such as {"died": 0.08}: the classes' shares of new rows, if these rows have another mix.
        report_by: Columns whose values each get claims of their own, or a dict from columns to those values.
        coverage: Such as 0.9: `predict_set` gives sets of classes that hold the truth for at least this share of rows.
        for_each: "class" makes the coverage hold for each class. "subgroup" makes it, and `max_miss_rate`, hold
            within each subgroup of `report_by`.
        column_types: For the ensemble, kinds by column name: "number", "category", "date", "text" or "ignored".
        backbone: For the ensemble, the name of a pretrained sentence encoder for the text columns.
        independent: Your word that the rows are independent, which the certificate shows. Otherwise `fit` stops at
            rows that belong together and at an oversampled class, and allows for copied rows.
        pretrained_on: "other data" is your word that nothing which is trained already saw these rows. A frozen
            estimator or a torch module needs it, and so does any fitted model that the estimator uses.
        quick: For the ensemble, use fewer trees, units and steps. The bound is as true, and looser. None is False,
            unless the environment variable PBGNET_QUICK is 1.
        n_jobs: How many threads the ensemble trains on.
        device: The torch device that the ensemble's networks train on.
        random_state: The seed of the split and of training.
        verbose: Show progress: True, False, or "auto" for terminals and notebooks.

    A requirement or a `coverage` needs an estimator with `predict_proba` or `decision_function`.

    Attributes:
        certificate_ (Certificate): The bounds. With your own estimator, give `pbgnet.save` this, and store the
            estimator yourself.
        classes_ (ndarray): The sorted labels.
        bound_rows_ (ndarray): Which of the rows were held out to certify it.
        estimator_: Your estimator, fitted. It knows nothing of a requirement's threshold, so predict with this wrapper.
        predictions_ (DataFrame): Its outputs on the held-out rows, with the `truth`. `pbgnet verify` takes this table.
    """

    _has_class_scores = True
    _needs_ensemble = ("column_types", "backbone", "n_jobs")

    def __init__(
        self,
        estimator: Any = None,
        *,
        delta: float = 0.05,
        prior_fraction: float | None = None,
        max_miss_rate: Mapping[Any, float] | None = None,
        min_precision: Mapping[Any, float] | None = None,
        max_answered_error: float | None = None,
        metrics: Sequence[str] | None = None,
        prevalence: Mapping[Any, float] | None = None,
        report_by: Any = None,
        coverage: float | None = None,
        for_each: str | None = None,
        column_types: Mapping[str, str] | None = None,
        backbone: Any = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        quick: bool | None = None,
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, run: Run) -> Learned:
        from pbgnet.ensemble.fit import learn_classes

        return learn_classes(run)

    def _with_known_classes(self, X: Any, truths: Truths) -> Truths:
        """A trained model may know classes that these rows lack."""
        if (tags := tags_of(self.estimator)) and tags.estimator_type == "regressor":
            raise InputError("estimator predicts numbers, and not classes. Use CertifiedRegressor.")
        if not self._is_trained:
            return truths
        self.estimator_ = self._own_copy()
        if is_torch(self.estimator, "Module"):
            from pbgnet.estimators.modules import ModuleClassifier

            self.estimator_ = ModuleClassifier(self.estimator_, self._features(X), truths.classes)
        known = np.asarray(getattr(self.estimator_, "classes_", truths.classes))
        absent = answer_indices(known, truths.classes) == len(truths.classes)
        if absent.all():
            raise InputError(
                f"The model's classes are {listing(known)}, and the labels are {listing(truths.classes)}. Give the "
                "labels as the model spells them."
            )
        classes = np.unique(np.append(truths.classes, known[absent])) if absent.any() else truths.classes
        return Truths(label_indices(truths.classes, classes)[truths.labels], classes)

    def _train(self, X: Any, prior: PriorSample, s: Settings, seed: int) -> Settings:
        self._has_class_scores = True
        if self._is_trained:
            return s
        try:
            self.estimator_ = fitted_copy(self.estimator, X, prior.classes[prior.labels], prior.people, seed)
        except ValueError as error:
            absent = np.delete(prior.classes, prior.labels)
            if isinstance(error, InputError) or len(absent) == 0:
                raise
            raise InputError(
                f"The estimator failed on the {len(prior):,} training rows, which lack the rare class(es) "
                f"{listing(absent)}. Some estimators, such as XGBoost's, need every class: merge rare classes, or give "
                f"more rows of them. It said: {error}"
            ) from error
        return s

    def _tested_answers(self, X: Any, classes: np.ndarray, s: Settings) -> tuple[pd.DataFrame, PredictionColumns]:
        """No claim reads the scores unless a threshold is set, so leaving them out is no choice among predictors."""
        table, columns = super()._tested_answers(X, classes, s)
        if len(classes) == 2 or hasattr(self.estimator_, "predict_proba"):
            return table, columns
        predicted = label_indices(table["prediction"].to_numpy(), classes)
        if columns.scores and are_class_scores(predicted, table[list(columns.scores)].to_numpy()):
            return table, columns
        thresholded = s.has_level
        if thresholded and hasattr(self.estimator_, "decision_function"):
            raise InputError(
                "The estimator's decision_function does not give one score for each class, with the highest for the "
                "class that it predicts, so no threshold can be set on it. If it scores pairs of classes, as SVC can, "
                "set decision_function_shape='ovr'."
            )
        self._has_class_scores = False
        return table[["prediction"]].copy(), PredictionColumns("prediction")

    def _answers(self, X: Any, classes: np.ndarray) -> tuple[pd.DataFrame, PredictionColumns]:
        scores = self._scores(X, classes)
        # A torch module predicts by its scores. Another estimator may have a rule of its own.
        said = scores.argmax(1) if scores is not None and is_torch(self.estimator, "Module") else self._said(X, classes)
        table = pd.DataFrame({"prediction": classes[said]})
        if scores is None:
            return table, PredictionColumns("prediction")
        names, probabilities = tuple(f"score_{label}" for label in classes), hasattr(self.estimator_, "predict_proba")
        columns = PredictionColumns("prediction", names, probabilities=probabilities)
        return table.join(pd.DataFrame(scores, columns=names)), columns

    def _run_once(self, X: Any, *, scored: bool) -> tuple[np.ndarray | None, np.ndarray]:
        if scored and (scores := self._scores(X, self.classes_)) is not None:
            if np.isnan(scores).any():
                raise InputError(f"The estimator's score is NaN in row {np.isnan(scores).any(1).argmax() + 1:,}.")
            return None, scores
        said = self._said(X, self.classes_)
        return said, np.empty((len(said), 0))

    def _said(self, X: Any, classes: np.ndarray) -> np.ndarray:
        """The index of each row's class, by the estimator's own predict."""
        predicted = predict_rows(self.estimator_, X)
        indices = answer_indices(predicted, classes)
        if (unknown := indices == len(classes)).any():
            raise InputError(
                f"The estimator's predict gives {listing(predicted[unknown], 3)}, but the classes are "
                f"{listing(classes)}. If those are scores, as a Booster's are, use certify_predictions(scores=)."
            )
        return indices

    def _scores(self, X: Any, classes: np.ndarray) -> np.ndarray | None:
        has_scores = self._has_class_scores and hasattr(self.estimator_, "decision_function")
        return (
            class_scores(self.estimator_, X, classes)
            if has_scores or hasattr(self.estimator_, "predict_proba")
            else None
        )

    @_having("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """For each of `classes_`: your estimator's own, or the ensemble's, which are calibrated by cross-validation."""
        if self.estimator is None:
            return super().predict_proba(X)
        check_is_fitted(self)
        with self._working():
            return self._run_once(self._features(indexable(X)), scored=True)[1]

    decision_function = _having("predict_proba", "decision_function")(ModelClassifier.decision_function)


class CertifiedRegressor(RegressorMixin, Wrapper):
    """It predicts a number, with an interval whose width follows each row's uncertainty.

    Args:
        estimator: None for our own ensemble, which a model file can hold; or a scikit-learn regressor, Pipeline or
            search. With `FrozenEstimator(model)`, every row certifies and all the intervals have one width, unless
            `prior_fraction` sets some rows aside to learn the widths on. That needs `pretrained_on="other data"`.
        coverage: The share of new rows whose interval is to hold the true value, or None for no intervals.
        tolerance: The certificate bounds the share of rows that are off by more than this. By default it is a round
            figure near the usual error on the training rows.
        for_each: "subgroup" makes the coverage hold within each subgroup of `report_by`.
        prior_fraction: The share of the rows that it is fitted on; by default 0.6.

    The other parameters are those of `CertifiedClassifier`.

    Attributes:
        certificate_ (Certificate): `claim("uncovered")` is on the intervals, and `claim("error")` on the tolerance.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        coverage: float | None = 0.9,
        tolerance: float | None = None,
        delta: float = 0.05,
        prior_fraction: float | None = None,
        report_by: Any = None,
        for_each: str | None = None,
        column_types: Mapping[str, str] | None = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        quick: bool | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X).predicted

    def predict_interval(self, X: Any) -> np.ndarray:
        """(rows, 2): each row's low and high end."""
        return self._sets(X)

    def _read_truths(self, y: Any, checked: np.ndarray) -> Truths:
        return Truths.of_numbers(pd.Series(checked, name=getattr(y, "name", None)))

    def _learn(self, run: Run) -> Learned:
        from pbgnet.ensemble.fit import learn_numbers

        return learn_numbers(run)

    def _train(self, X: Any, prior: PriorSample, s: Settings, seed: int) -> Settings:
        if is_torch(self.estimator, "Module"):
            raise InputError("A torch module is no scikit-learn regressor. Use certify_predictions(regression=True).")
        self._spreads, y = None, prior.labels
        if self._is_trained:
            self.estimator_ = self._own_copy()
            if len(prior) == 0:
                return s
            predicted = predict_rows(self.estimator_, X)
        else:
            self.estimator_, predicted = fitted_copy(self.estimator, X, y, prior.people, seed), np.empty(len(y))
            for seen, held in progress.track(prior.folds(_FOLDS), "Measuring its errors"):
                fitted = fitted_copy(self.estimator, _safe_indexing(X, seen), y[seen], prior[seen].people, seed)
                predicted[held] = predict_rows(fitted, _safe_indexing(X, held))
        self._spreads = Spreads.of(as_table(X), predicted, prior, s.coverage, seed)
        return replace(s, tolerance=s.tolerance or usual_error(y - predicted, s.coverage))

    def _answers(self, X: Any, classes: np.ndarray) -> tuple[pd.DataFrame, PredictionColumns]:
        table = pd.DataFrame({"prediction": predict_rows(self.estimator_, X).astype(np.float64)})
        if self._spreads is None:
            return table, PredictionColumns("prediction")
        spreads = pd.DataFrame(self._spreads(as_table(X), table["prediction"].to_numpy()), columns=_SPREADS)
        return table.join(spreads), PredictionColumns("prediction", _SPREADS)

    def _run_once(self, X: Any, *, scored: bool) -> tuple[np.ndarray | None, np.ndarray]:
        table = self._answers(X, np.empty(0))[0]
        return read_numbers(table["prediction"], Column("prediction", "number")), table.to_numpy()[:, 1:]
