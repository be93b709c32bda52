"""What else has seen the rows: the Pipeline or search that a fit runs in, and parts that were trained beforehand.

scikit-learn tells an estimator nothing of what it is nested in, so this reads the call stack.
"""

import inspect
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import get_tags

from pbgnet.errors import VoidCertificateError
from pbgnet.fitting.pretrained import pretrained_parts, refuse_undeclared
from pbgnet.fitting.settings import Settings

# These fix their candidates before they see a score. Any other search lets the rows steer it.
_FIXED_SEARCHES = {"GridSearchCV._run_search", "RandomizedSearchCV._run_search", "BaseSuccessiveHalving._run_search"}
# These pass on rows as they came, each at most once, and choose nothing about the fit by them.
_HARMLESS = (
    CalibratedClassifierCV,
    FixedThresholdClassifier,
    MultiOutputClassifier,
    MultiOutputRegressor,
    OneVsOneClassifier,
    OneVsRestClassifier,
    OutputCodeClassifier,
    TunedThresholdClassifierCV,
    VotingClassifier,
    VotingRegressor,
)
_TURN_INSIDE_OUT = (
    "Put that estimator inside CertifiedClassifier or CertifiedRegressor, which fit it without the rows that test it, "
    "or certify it on new rows with pbgnet.check."
)


class Enclosure(NamedTuple):
    """Why no certificate would be true here, if so; and how many candidates the searches around the fit had."""

    invalid: str | None = None
    candidates: int = 1


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def enclosure_of(estimator: Any) -> Enclosure:
    """To be called within the estimator's `fit`."""
    frames = list(_frames())
    counts: dict[int, int] = {}  # of each search's candidates, or 0 while they are unknown
    in_a_fold, reason = False, _hidden_by_a_worker(frames)
    for frame in frames:
        if "fit" not in frame.f_code.co_name:
            continue
        in_a_fold |= frame.f_code.co_name == "_fit_and_score"
        owner = frame.f_locals.get("self")
        if owner is estimator or not _is_estimator(owner):
            continue
        reason = reason or _invalidated_by(owner, frame)
        # Only a search's last fit is the chosen one. It lists a candidate again for each round that it survived.
        if is_search(owner) and not in_a_fold:
            tried = {id(each) for each in frame.f_locals.get("all_candidate_params", ())}
            counts[id(owner)] = counts.get(id(owner)) or len(tried)
    if not reason and 0 in counts.values():
        reason = f"pbgnet cannot count the candidates of the search that fitted it. {_TURN_INSIDE_OUT}"
    if reason:
        return Enclosure(f"This model has no certificate. {reason}")
    return Enclosure(None, math.prod(counts.values()))


def is_search(owner: Any) -> bool:
    return any(kind.__name__.endswith("SearchCV") for kind in type(owner).__mro__)


def _is_estimator(owner: Any) -> bool:
    kind = type(owner)
    return hasattr(kind, "fit") and any(hasattr(kind, method) for method in ("get_params", "predict", "transform"))


def _hidden_by_a_worker(frames: list[FrameType]) -> str | None:
    """A worker's stack starts at its task. Only cross-validation's tasks are known to have no estimator around them."""
    modules = [name for name in map(_module, frames) if name.startswith("sklearn.")]
    if len(modules) < 2 or modules[-1] != "sklearn.utils.parallel":
        return None
    task = next((name for name in reversed(modules) if not name.startswith("sklearn.utils")), None)
    if task is None or task.startswith(("sklearn.model_selection", "sklearn.pipeline")):
        return None
    return (
        f"An estimator of {task} fitted it in another process or thread, where pbgnet cannot see what else had the "
        "rows. Leave out that estimator's n_jobs."
    )


def _invalidated_by(owner: Any, frame: FrameType) -> str | None:
    """`frame` runs a method of the enclosing estimator `owner`. A subclass's own `fit` could do anything."""
    name, inherited = type(owner).__name__, _module(frame).startswith(("sklearn.", "imblearn."))
    if isinstance(owner, Pipeline) and inherited:
        if (step := next(filter(_learns, dict(owner.steps[:-1]).values()), None)) is None:
            return None
        return (
            f"The step {type(step).__name__} before it in the Pipeline learned from all the rows, also from those that "
            "were to test the model. Use CertifiedClassifier(pipeline), or pass the steps as the classifier's "
            "preprocessor=. Both fit the steps without those rows. In place of resampling, set max_miss_rate."
        )
    if is_search(owner) and inherited:
        if getattr(getattr(owner, "_run_search", None), "__qualname__", None) in _FIXED_SEARCHES:
            return None
        return (
            f"{name} lets all the rows steer its search. Use CertifiedClassifier(search), which searches without the "
            "rows that test it, or list the settings as the classifier's candidates=."
        )
    if isinstance(owner, _HARMLESS) and inherited:
        return None
    return (
        f"It was fitted inside {name}, which may have used all the rows to choose its columns, rows or settings. "
        f"{_TURN_INSIDE_OUT}"
    )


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
    return not needs_no_fit or hasattr(step, "fit_resample") or any(pretrained_parts(step, "Pipeline's step"))


def refuse_lost_groups() -> None:
    """To be called as an estimator is cloned, which cross-validation does before it hands any fit to a worker."""
    for frame in _frames():
        if not _module(frame).startswith("sklearn.model_selection"):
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
    for name in ("preprocessor", "backbone"):
        undeclared = {id(getattr(s, name)): getattr(s, name) for s in candidates if s.pretrained_on is None}
        for value in undeclared.values():
            refuse_undeclared(pretrained_parts(value, name), name)
