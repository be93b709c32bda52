"""What makes a `Model` a scikit-learn estimator."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from pbgnet import notices, progress
from pbgnet.certify.decisions import Predictions
from pbgnet.claims.certificate import Certificate
from pbgnet.devices import check_device, plain_torch
from pbgnet.errors import InputError
from pbgnet.estimators.inputs import check_labels, check_rows
from pbgnet.estimators.seen_rows import refuse_rows_seen_by
from pbgnet.fitting.enclosure import Enclosure, enclosure_of, refuse_lost_groups
from pbgnet.fitting.fit import fit_model
from pbgnet.fitting.pretrained import pretrained_parts
from pbgnet.fitting.run import Learned, Run
from pbgnet.fitting.settings import Settings, fewest_prior_units
from pbgnet.model.model import Model
from pbgnet.tables.sample import shuffled
from pbgnet.tables.schema import Classes, Truths
from pbgnet.tables.units import cut_into_runs, read_units

_NO_SETTINGS = ("candidates", "estimator", "random_state", "verbose")


def of_model(path: str, read: Callable[[Any], Any] = lambda x: x) -> Any:
    """A fitted attribute that is a view of `path` in the estimator's model."""

    def get(estimator: "ModelEstimator") -> Any:
        if "model_" not in vars(estimator):
            raise AttributeError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
        return read(attrgetter(path)(estimator.model_))

    return property(get)


def _rename_classes(estimator: "ModelEstimator", labels: Any) -> None:
    """Some of scikit-learn's wrappers fit on class indices, and then set `classes_`."""
    estimator.model_ = estimator.model_.with_classes(Classes.of(np.asarray(labels)))


def _names(names: tuple[str, ...] | None) -> np.ndarray:
    if names is None:
        raise AttributeError("The model was fitted on columns without names, so it has no feature_names_in_.")
    return np.array(names, object)


class ModelEstimator(BaseEstimator):
    """A fit sets `model_`, and the other fitted attributes are views of it."""

    model_: Model
    random_state: Any
    device: Any = "cpu"
    verbose: bool | str = "auto"

    n_features_in_: int = of_model("schema.width")
    feature_names_in_: np.ndarray = of_model("schema.names", _names)
    bound_rows_: np.ndarray = of_model("fit.bound_rows")
    seed_: int = of_model("fit.seed")

    # With metadata routing switched on, cross-validation and searches then pass these without being asked.
    __metadata_request__fit: ClassVar = {"groups": True, "time": True}

    @property
    def certificate_(self) -> Certificate | None:
        return self.model_.shown_certificate

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None) -> Self:
        """Train on the rows, and set `certificate_`.

        X is an array, a sparse matrix, a DataFrame, or images of shape (n, C, H, W). It must be as it was
        collected: after a step that learns from these rows, there is no certificate. Give that as `preprocessor`.

        `groups` gives each row's patient, customer or the like, or names the column that does. The groups are then
        the independent draws, and every bound is about a new group.

        `time` gives each row's date or number, or names the column that does, or is "row-order". The earlier rows
        then train, and the latest ones give the bounds.
        """
        return self._fit_within(enclosure_of(self), X, y, groups, time)

    def _fit_within(self, enclosure: Enclosure, X: Any, y: Any, groups: Any, time: Any) -> Self:
        X = check_rows(X)
        truths = self._read_truths(y, check_labels(y, X, groups=groups, time=time))
        candidates, seed = self._candidates(X, len(truths.classes)), read_seed(self.random_state)
        with self._working():
            declared = [s.preprocessor for s in candidates if s.pretrained_on]
            if parts := pretrained_parts(declared, "preprocessor").found:
                refuse_rows_seen_by(parts, X, read_units(X, groups))
            self.model_ = fit_model(X, truths, candidates, seed, groups, time, enclosure, self._learn)
        return self

    def _read_truths(self, y: Any, checked: np.ndarray) -> Truths:
        raise NotImplementedError

    def _learn(self, run: Run) -> Learned:
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params(deep=False).items() if name not in _NO_SETTINGS}

    def _candidates(self, X: Any = None, classes: int | None = None) -> list[Any]:
        """The `Settings` of each candidate, for these rows and so many classes if those are known."""
        return [Settings.of_parameters(self._parameters())]

    def _prior_rows(self, rows: int, *, timed: bool = False) -> np.ndarray:
        """Which rows of an array every candidate of a fit will keep from its bound, if the seed is fixed."""
        runs = cut_into_runs(np.arange(rows)) if timed else None
        units = rows if runs is None else int(runs[-1]) + 1
        count = fewest_prior_units(self._candidates(), units)
        return shuffled(rows, read_seed(self.random_state))[:count] if runs is None else np.flatnonzero(runs < count)

    def _read(self, X: Any) -> Any:
        """The rows that `model_` takes."""
        return check_rows(X)

    def _views_of(self, X: Any) -> list[Any]:
        """The rows as the model's filter of seen rows knows them."""
        with notices.muted():  # predicting gives the same warnings
            rows, reader = self.model_.schema.align(check_rows(X)), self.model_.reader
            return reader.views(rows, reader.read(rows))

    def _fingerprint(self, X: Any, labels: np.ndarray) -> str | None:
        with notices.muted():
            return self.model_.schema.fingerprint(self.model_.schema.align(check_rows(X)), labels)

    def _predict(self, X: Any, rule: str | None = None, *, scored: bool = True) -> Predictions:
        check_is_fitted(self)
        X, device = self._read(X), check_device(self.device)
        with self._working():
            return self.model_.predict(X, rule, device, scored=scored)

    def _sets(self, X: Any) -> np.ndarray:
        if (sets := self._predict(X).sets) is None:
            raise InputError("This model was fitted without a coverage. Fit it again with one, such as coverage=0.9.")
        return sets

    @contextmanager
    def _working(self) -> Iterator[None]:
        with plain_torch(), progress.showing(self.verbose):
            yield

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_clone__(self) -> Self:
        if not getattr(self, "independent", True):
            refuse_lost_groups()
        # The default would clone a transferred prior too, which forgets its weights.
        parameters = self.get_params(deep=False)
        kept = ("prior", "backbone", "callback")
        twin = type(self)(**{k: v if k in kept else clone(v, safe=False) for k, v in parameters.items()})
        if hasattr(self, "_metadata_request"):  # from set_fit_request
            twin._metadata_request = clone(self._metadata_request, safe=False)
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class ModelClassifier(ClassifierMixin, ModelEstimator):
    classes_: np.ndarray = of_model("schema.classes.labels").setter(_rename_classes)

    def _read_truths(self, y: Any, checked: np.ndarray) -> Truths:
        truths = Truths.of_classes(checked, declared=isinstance(getattr(y, "dtype", None), pd.CategoricalDtype))
        if len(classes := truths.classes) < 2:
            raise InputError(
                f"Every row has the label {classes.tolist()[0]!r}, so there is only one class. A classifier needs two."
            )
        return truths

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class, by the rule that `certificate_.prediction_bound` covers."""
        found = self._predict(X, scored=False)
        return self.classes_[found.predicted]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability.

        For the ensemble, and for the network of a learned prior, it is calibrated by cross-validation. For a drawn
        network it is a score to rank by, and for the other predictors a share of their vote.
        """
        return self._predict(X).probabilities

    def decision_function(self, X: Any) -> np.ndarray:
        """A score in [−1, 1] for two classes, whose sign is `predict`, and otherwise one for each class.

        With deploy="posterior" and two classes, a sign network's is its average output F(x).
        """
        scores = self._predict(X).scores
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else 2 * scores - 1


class WithRequirements(ModelClassifier):
    """A classifier that takes `max_answered_error` and `coverage`."""

    def abstains(self, X: Any) -> np.ndarray:
        """Which rows are too close a call for `max_answered_error`. `predict` gives them a class all the same."""
        found = self._predict(X)
        return np.zeros(len(found.predicted), bool) if found.abstains is None else found.abstains

    def predict_set(self, X: Any) -> np.ndarray:
        """(rows, classes): which classes are in each row's set, which holds the truth as often as `coverage` says."""
        return self._sets(X)


def read_seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(48)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(6), "little")
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64:
        return int(random_state)
    raise InputError(
        f"random_state is {random_state!r}, but must be None, a whole number from 0, or a NumPy generator."
    )
