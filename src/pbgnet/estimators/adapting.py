"""How a user's estimator is fitted and given its columns, whichever library it is from."""

import re
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags

from pbgnet.errors import InputError
from pbgnet.fitting.enclosure import is_search
from pbgnet.tables.keys import derive_key
from pbgnet.tables.labels import label_indices
from pbgnet.tables.names import listing

_FOLDS = 5

_LEAST_SCORE = -1e6


def tags_of(estimator: Any) -> Tags | None:
    """None if it has no scikit-learn base class, or wraps an object that has none."""
    try:
        return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    except AttributeError:
        return None


def fitted_copy(estimator: Any, X: Any, y: np.ndarray, groups: np.ndarray | None, seed: int) -> Any:
    """Parts without a seed get ours. A search keeps each group within one of its folds."""
    copy = clone(estimator)
    unset = [name for name, value in copy.get_params().items() if value is None]
    unseeded = [name for name in unset if name.split("__")[-1] == "random_state"]
    copy.set_params(**{name: derive_key(seed, name) % 2**31 for name in unseeded})
    copy.set_params(**_folds_by_group(copy, y, groups))
    copy.fit(X, y)
    return copy


def _folds_by_group(estimator: Any, y: np.ndarray, groups: np.ndarray | None) -> dict[str, Any]:
    """The folds for each `cv` parameter that should follow the groups. Lists of rows need no metadata routing."""
    parameters, folds = {"": estimator} | estimator.get_params(), {}
    for name, cv in parameters.items():
        *path, last = name.split("__")
        if last != "cv":
            continue
        *outer, owner = (parameters.get("__".join(path[:k])) for k in range(len(path) + 1))
        gets_all_rows = all(isinstance(each, Pipeline) and not _resamples(each) for each in outer)
        if "Group" in type(cv).__name__:
            if groups is None:
                raise InputError(
                    f"The estimator's {name} is a {type(cv).__name__}, which needs groups. Pass groups= to fit."
                )
            if not gets_all_rows:
                raise InputError(
                    f"The estimator's {name} is a {type(cv).__name__}, but it gets only some of the rows, and pbgnet "
                    "cannot tell it their groups. Give it a number of folds. The certificate still keeps groups apart."
                )
        elif groups is not None and gets_all_rows and is_search(owner) and isinstance(cv, int | None):
            cv = GroupKFold(min(cv or _FOLDS, len(set(groups))))
        else:
            continue
        folds[name] = list(cv.split(np.empty((len(y), 0)), y, groups))
    return folds


def _resamples(pipeline: Pipeline) -> bool:
    return any(hasattr(step, "fit_resample") for _, step in pipeline.steps)


def find_columns(names: list[Any], columns: list[Any]) -> list[Any]:
    """The column for each of a model's names. Libraries keep a name as text, and LightGBM rewrites its spaces."""
    present, respelled = set(columns), {_spelling(column): column for column in columns}
    found = [name if name in present else respelled.get(_spelling(name)) for name in names]
    if missing := [name for name, column in zip(names, found, strict=True) if column is None]:
        raise InputError(f"X lacks the column(s) {listing(missing)}, which the model was fitted with. Add them.")
    return found


def own_column_names(model: Any) -> list[Any] | None:
    """None if it was fitted on an array, for which LightGBM makes up names."""
    names = getattr(model, "feature_names_in_", None)
    if names is None or list(names) == [f"Column_{j}" for j in range(len(names))]:
        return None
    return list(names)


def _spelling(name: Any) -> str:
    return re.sub(r"\s", "_", str(name))


def predict_rows(estimator: Any, X: Any) -> np.ndarray:
    """One prediction for each row."""
    try:
        predicted = np.asarray(estimator.predict(X))
    except TypeError as error:
        if tags_of(estimator):  # scikit-learn's conventions call for this very error
            raise
        raise InputError(
            f"The estimator's predict cannot take these rows ({error}). Give them in the form that it reads, or run "
            "it yourself and use certify_predictions."
        ) from error
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if predicted.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"The estimator's predict gives the shape {predicted.shape} for {rows:,} rows, but a certificate is about "
            "one prediction for each row. Make predict give one column, and certify each target on its own."
        )
    return predicted.ravel()


def class_scores(estimator: Any, X: Any, classes: np.ndarray) -> np.ndarray | None:
    """(rows, classes): its probabilities, or else its decision function. A class that it never met gets the least."""
    probabilities = hasattr(estimator, "predict_proba")
    own = np.asarray((estimator.predict_proba if probabilities else estimator.decision_function)(X), np.float64)
    own = np.column_stack([np.zeros(len(own)), own]) if own.ndim == 1 else own
    known = label_indices(getattr(estimator, "classes_", classes), classes)
    if own.shape[1] != len(known):  # such as one score for each pair of classes
        return None
    scores = np.full((len(own), len(classes)), 0.0 if probabilities else _LEAST_SCORE)
    scores[:, known] = own.clip(0, 1) if probabilities else own
    return scores
