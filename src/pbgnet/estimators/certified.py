"""Certificates for any scikit-learn classifier, and for numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import nn

from pbgnet import progress
from pbgnet.errors import InputError
from pbgnet.estimators.adapting import fitted_copy, predict_rows, tags_of
from pbgnet.estimators.base import ModelClassifier, WithTargets
from pbgnet.estimators.inputs import as_table
from pbgnet.estimators.modules import ModuleClassifier
from pbgnet.estimators.probes import are_class_scores
from pbgnet.estimators.wrapping import Wrapper
from pbgnet.fitting.regression import learn_numbers
from pbgnet.fitting.run import Learned, Run
from pbgnet.fitting.settings import Settings
from pbgnet.learners.folds import FoldedRows
from pbgnet.learners.spreads import Spreads, usual_error
from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.given import Given
from pbgnet.tables.labels import answer_indices, label_indices
from pbgnet.tables.names import listing
from pbgnet.tables.sample import PriorSample
from pbgnet.tables.schema import Truths

# Each fold fits the user's regressor once more, to learn how large its errors are.
_FOLDS = 3
_LEAST_SCORE = -1e6
_SPREADS = ("spread_below", "spread_above")


def _having(*methods: str) -> Any:
    def has(wrapper: "CertifiedClassifier") -> bool:
        estimator = getattr(wrapper, "estimator_", wrapper.estimator)
        return isinstance(estimator, nn.Module) or any(hasattr(estimator, method) for method in methods)

    return available_if(has)


class CertifiedClassifier(Wrapper, WithTargets):
    """Any classifier with a certificate. It is fitted on part of the rows, and its errors are counted on the others.

    A Pipeline or a search goes inside it, so that no step and no choice sees the rows that certify it.

    Args:
        estimator: A scikit-learn classifier, Pipeline or search. With `FrozenEstimator(model)` or a torch module,
            nothing is fitted and every row certifies.
        pretrained_on: "other data" is your word that nothing which is trained already saw these rows. A frozen
            estimator or a torch module needs it, and so does any fitted model that the estimator uses.
        prior_fraction: The share of the rows that it is fitted on; by default 0.6.

    The other parameters are those of `PBGNetClassifier`. Targets and `coverage` need an estimator with `predict_proba`
    or `decision_function`.

    Attributes:
        certificate_ (Certificate): The bounds. `pbgnet.save` takes it; the estimator is yours to store.
        estimator_: The fitted estimator. It knows nothing of a target's threshold, so predict with this wrapper.
        predictions_ (DataFrame): Its outputs on the bound rows, with the `truth`. `pbgnet verify` takes this table.
    """

    _has_class_scores = True

    def __init__(
        self,
        estimator: Any,
        *,
        delta: float = 0.05,
        prior_fraction: float | None = None,
        max_miss_rate: Mapping[Any, float] | None = None,
        min_precision: Mapping[Any, float] | None = None,
        max_error: float | None = None,
        report_by: Any = None,
        coverage: float | None = None,
        for_each: str | None = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _learn(self, run: Run) -> Learned:
        raise InputError("estimator is None. Give a scikit-learn classifier, or use PBGNetClassifier for our own.")

    def _with_known_classes(self, X: Any, truths: Truths) -> Truths:
        """A trained model may know classes that these rows lack."""
        if (tags := tags_of(self.estimator)) and tags.estimator_type == "regressor":
            raise InputError("estimator predicts numbers, and not classes. Use CertifiedRegressor.")
        if not self._is_trained:
            return truths
        self.estimator_ = self._own_copy()
        if isinstance(self.estimator, nn.Module):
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

    def _tested_answers(self, X: Any, classes: np.ndarray, s: Settings) -> tuple[pd.DataFrame, Given]:
        """No claim reads the scores unless a threshold is set, so leaving them out is no choice among predictors."""
        table, given = super()._tested_answers(X, classes, s)
        if len(classes) == 2 or hasattr(self.estimator_, "predict_proba"):
            return table, given
        predicted = label_indices(table["prediction"].to_numpy(), classes)
        if given.scores and are_class_scores(predicted, table[list(given.scores)].to_numpy()):
            return table, given
        thresholded = s.max_miss_rate or s.min_precision or s.max_error or s.coverage
        if thresholded and hasattr(self.estimator_, "decision_function"):
            raise InputError(
                "The estimator's decision_function does not give one score for each class, with the highest for the "
                "class that it predicts, so no threshold can be set on it. If it scores pairs of classes, as SVC can, "
                "set decision_function_shape='ovr'."
            )
        self._has_class_scores = False
        return table[["prediction"]].copy(), Given("prediction")

    def _answers(self, X: Any, classes: np.ndarray) -> tuple[pd.DataFrame, Given]:
        """A class that the estimator never met gets the least score."""
        estimator = self.estimator_
        predicted = predict_rows(estimator, X)
        indices = answer_indices(predicted, classes)
        if (unknown := indices == len(classes)).any():
            raise InputError(
                f"The estimator's predict gives {listing(predicted[unknown], 3)}, but the classes are "
                f"{listing(classes)}. If those are scores, as a Booster's are, use certify_predictions(scores=)."
            )
        table = pd.DataFrame({"prediction": classes[indices]})
        probabilities = hasattr(estimator, "predict_proba")
        if not probabilities and not (self._has_class_scores and hasattr(estimator, "decision_function")):
            return table, Given("prediction")
        own = np.asarray((estimator.predict_proba if probabilities else estimator.decision_function)(X), np.float64)
        own = np.column_stack([np.zeros(len(own)), own]) if own.ndim == 1 else own
        known = label_indices(getattr(estimator, "classes_", classes), classes)
        if own.shape[1] != len(known):  # such as one score for each pair of classes
            return table, Given("prediction")
        scores = np.full((len(table), len(classes)), 0.0 if probabilities else _LEAST_SCORE)
        scores[:, known] = own.clip(0, 1) if probabilities else own
        names = tuple(f"score_{label}" for label in classes)
        return table.join(pd.DataFrame(scores, columns=names)), Given("prediction", names, probabilities=probabilities)

    @_having("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """The estimator's own probabilities, for each of `classes_`."""
        check_is_fitted(self)
        return self._read(X).iloc[:, 1:].to_numpy()

    decision_function = _having("predict_proba", "decision_function")(ModelClassifier.decision_function)


class CertifiedRegressor(RegressorMixin, Wrapper):
    """It predicts a number, with an interval whose width follows each row's uncertainty.

    Args:
        estimator: None for our own ensemble, which a model file can hold; or a scikit-learn regressor, Pipeline or
            search. With `FrozenEstimator(model)`, every row certifies and all the intervals have one width, unless
            `prior_fraction` sets some rows aside to learn the widths on. That needs `pretrained_on="other data"`.
        coverage: The share of new rows whose interval is to hold the true value, or None for no intervals.
        tolerance: The certificate bounds the share of rows that are off by more than this. By default it is a round
            figure near the usual error on the prior rows.
        for_each: "subgroup" makes the coverage hold within each subgroup of `report_by`.
        prior_fraction: The share of the rows that it is fitted on; by default 0.6.

    The other parameters are those of `PBGNetClassifier`.

    Attributes:
        certificate_ (Certificate): `claim("uncovered")` is on the intervals, and `claim("error")` on the tolerance.
    """

    fixed: ClassVar = {"learner": "regression"}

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
        return learn_numbers(run)

    def _train(self, X: Any, prior: PriorSample, s: Settings, seed: int) -> Settings:
        if isinstance(self.estimator, nn.Module):
            raise InputError("A torch module is no scikit-learn regressor. Use certify_predictions(regression=True).")
        self._spreads, y = None, prior.labels
        if self._is_trained:
            self.estimator_ = self._own_copy()
            if len(prior) == 0:
                return s
            predicted = predict_rows(self.estimator_, X)
        else:
            self.estimator_, predicted = fitted_copy(self.estimator, X, y, prior.people, seed), np.empty(len(y))
            for seen, held in progress.track(FoldedRows(prior, PLAIN, _FOLDS, seed).splits(), "Measuring its errors"):
                fitted = fitted_copy(self.estimator, _safe_indexing(X, seen), y[seen], prior[seen].people, seed)
                predicted[held] = predict_rows(fitted, _safe_indexing(X, held))
        self._spreads = Spreads.of(as_table(X), predicted, prior, s.coverage, seed)
        return replace(s, tolerance=s.tolerance or usual_error(y - predicted, s.coverage))

    def _answers(self, X: Any, classes: np.ndarray) -> tuple[pd.DataFrame, Given]:
        table = pd.DataFrame({"prediction": predict_rows(self.estimator_, X).astype(np.float64)})
        if self._spreads is None:
            return table, Given("prediction")
        spreads = pd.DataFrame(self._spreads(as_table(X), table["prediction"].to_numpy()), columns=_SPREADS)
        return table.join(spreads), Given("prediction", _SPREADS)
