"""What else has seen the rows: the Pipeline or search that a fit runs in, and parts that were trained beforehand.

scikit-learn tells an estimator nothing of what it is nested in, so this reads the call stack.
"""

import inspect
from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import get_tags
from torch import nn

from pbgnet.errors import VoidCertificateError
from pbgnet.fitting.settings import Settings

# These fix their candidates before they see a score. Any other search lets the rows steer it.
_FIXED_SEARCHES = {"GridSearchCV", "RandomizedSearchCV", "BaseSuccessiveHalving"}
# Initialising or loading a weight writes to it a few times, and training once in each step.
_MOST_WRITES = 8


class Surroundings(NamedTuple):
    """Why no certificate would be true here, if so; and how many candidates the searches around the fit had."""

    void: str | None = None
    candidates: int = 1


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def surroundings_of(estimator: Any) -> Surroundings:
    """To be called within the estimator's `fit`."""
    candidates, in_a_fold = 1, False
    for frame in _frames():
        if "fit" not in frame.f_code.co_name:
            continue
        owner = frame.f_locals.get("self")
        if reason := _voided_by(owner, estimator):
            return Surroundings(f"This model has no certificate. {reason}")
        in_a_fold |= frame.f_code.co_name == "_fit_and_score"
        # Only a search's last fit is the chosen one. It lists a candidate again for each round that it survived.
        if not in_a_fold and is_search(owner) and (tried := frame.f_locals.get("all_candidate_params")):
            candidates *= len({id(each) for each in tried})
    return Surroundings(None, candidates)


def is_search(owner: Any) -> bool:
    return any(kind.__name__.endswith("SearchCV") for kind in type(owner).__mro__)


def _voided_by(owner: Any, estimator: Any) -> str | None:
    name = type(owner).__name__
    if (
        isinstance(owner, Pipeline)
        and (step := next(filter(_learns, dict(owner.steps[:-1]).values()), None)) is not None
    ):
        return (
            f"The step {type(step).__name__} before it in the Pipeline learned from all the rows, also from those that "
            "were to test the model. Use CertifiedClassifier(pipeline), or pass the steps as the classifier's "
            "preprocessor=. Both fit the steps without those rows. In place of resampling, set max_miss_rate."
        )
    if is_search(owner) and not _FIXED_SEARCHES & {kind.__name__ for kind in type(owner).__mro__}:
        return (
            f"{name} lets all the rows steer its search. Use CertifiedClassifier(search), which searches without the "
            "rows that test it, or list the settings as the classifier's candidates=."
        )
    if name == "SelfTrainingClassifier" or getattr(owner, "final_estimator_", None) is estimator:
        return f"{name} made its rows from other models' predictions. Fit the classifier on the rows as they came."
    return None


def _learns(step: Any) -> bool:
    """Whatever does not say that it needs no fit is taken to learn."""
    if step is None or isinstance(step, str | PolynomialFeatures):
        return False
    if isinstance(step, Pipeline | FeatureUnion | ColumnTransformer):
        parts = next(
            getattr(step, name) for name in ("steps", "transformer_list", "transformers") if hasattr(step, name)
        )
        return any(_learns(part[1]) for part in parts) or _learns(getattr(step, "remainder", None))
    needs_no_fit = isinstance(step, BaseEstimator) and not get_tags(step).requires_fit
    return not needs_no_fit or hasattr(step, "fit_resample") or _fitted_part(step) is not None


def refuse_lost_groups() -> None:
    """To be called as an estimator is cloned, which cross-validation does before it hands any fit to a worker."""
    for frame in _frames():
        if not frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            continue
        routed = frame.f_locals.get("routed_params") or {}
        of_splitter, of_fit = routed.get("splitter", {}).get("split", {}), routed.get("estimator", {}).get("fit", {})
        if of_splitter.get("groups") is not None and not any(name.endswith("groups") for name in of_fit):
            raise VoidCertificateError(
                "scikit-learn gives these groups to the splitter alone, so each fit would take a group's rows for "
                "independent, and its certificate would be false. Call "
                "sklearn.set_config(enable_metadata_routing=True), and pass params={'groups': groups}, or "
                "groups=groups to a search's fit. If the groups are only for splitting, set independent=True."
            )


def refuse_pretrained_parts(candidates: list[Settings]) -> None:
    """A fit cannot know which rows these saw, so the user must say."""
    for s in (s for s in candidates if s.pretrained_on is None):
        refuse_fitted_part(s.preprocessor, "preprocessor")
        if isinstance(s.backbone, nn.Module) and trained_in_this_process(s.backbone):
            raise VoidCertificateError(
                "The backbone has been trained in this program. If it saw any of these rows, the certificate would be "
                "false: fit on other rows, or use backbone='cnn'. If it never saw them, say so with "
                "pretrained_on='other data'."
            )


def refuse_fitted_part(value: Any, name: str) -> None:
    if (part := _fitted_part(value)) is not None:
        raise VoidCertificateError(
            f"The {name} holds a {type(part).__name__} that is fitted already, and would stay so. If it "
            "saw any of these rows, the certificate would be false: pass it unfitted, and fit sets rows aside for "
            "it. If it never saw them, say so with pretrained_on='other data'."
        )


def _fitted_part(value: Any) -> Any:
    """What keeps its fit through `clone`, at any depth: a frozen estimator, or one that a function calls."""
    if isinstance(value, FrozenEstimator):
        return value
    if callable(value) and not isinstance(value, BaseEstimator):
        fitted = (each for each in _held_by(value) if isinstance(each, BaseEstimator))
        return next((each for each in fitted if any(name.endswith("_") for name in vars(each))), None)
    if isinstance(value, BaseEstimator):
        value = value.get_params(deep=False)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return next((found for part in parts if (found := _fitted_part(part)) is not None), None)


def _held_by(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [*_held_by(function.func), *function.args, *function.keywords.values()]
    if inspect.isfunction(function):
        found = inspect.getclosurevars(function)
        return [*found.nonlocals.values(), *found.globals.values()]
    return [getattr(function, "__self__", None)]


def trained_in_this_process(module: nn.Module) -> bool:
    weights = [each for each in module.parameters() if not each.is_inference()]
    return any(each.grad is not None or each._version > _MOST_WRITES for each in weights)
