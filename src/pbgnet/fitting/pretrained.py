"""Parts that were trained before the fit. A fit cannot know which rows they saw, so the user must say."""

import sys
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.fitting.reachable import Reached, reachable

_DECLARE = "pretrained_on='other data'"
# Set by set_output, set_fit_request and the like, and kept by `clone`.
_CONFIGURATION = ("_sklearn", "_skl_", "_metadata_request")


def pretrained_parts(value: Any, name: str) -> Reached:
    """What is still fitted in a clone of the value, or within its reach. `name` is what to call the value."""
    try:
        cloned = _as_fit_gets_it(value)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The {name} cannot be cloned ({error}). Give it parameters that can be copied, or run it yourself and use "
            "certify_predictions."
        ) from error
    return reachable(cloned, is_pretrained)


def _as_fit_gets_it(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_fit_gets_it(each) for each in value]
    return clone(value) if hasattr(value, "get_params") else value


def refuse_undeclared(parts: Reached, name: str) -> None:
    if parts.found:
        part = parts.found[0]
        part = part.estimator if isinstance(part, FrozenEstimator) else part
        state = "weights that may have been trained" if _has_weights(part) else "been fitted already"
        raise VoidCertificateError(
            f"The {name} is or uses a {type(part).__name__}, which has {state}. If it saw any of these rows, the "
            "certificate would be false: give other rows, or an unfitted estimator, which is then fitted on rows set "
            f"aside for it. If it never saw them, or is untrained, say so with {_DECLARE}."
        )
    if parts.failure:
        raise VoidCertificateError(
            f"The {name} uses an object that pbgnet cannot look into ({parts.failure}), so it may use a model that "
            f"has seen these rows. If nothing in it was trained on them, say so with {_DECLARE}."
        )


def is_pretrained(obj: Any) -> bool:
    """Whether it is a model, and cannot be shown to be unfitted."""
    kind = type(obj)
    if issubclass(kind, FrozenEstimator) or _has_weights(obj):
        return True
    if hasattr(kind, "fit") and hasattr(kind, "get_params"):
        return _differs_from_new(obj)
    # A Booster, say. Nothing would fit it again.
    predicts = any(hasattr(kind, method) for method in ("predict", "predict_proba", "decision_function"))
    return predicts or (hasattr(kind, "fit") and hasattr(kind, "transform"))


def _has_weights(obj: Any) -> bool:
    """Nothing tells trained weights from untrained ones, since they may have been loaded from a file."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if issubclass(type(obj), torch.nn.Module):
        return bool([*obj.parameters(), *obj.buffers(), *obj.state_dict()])
    return issubclass(type(obj), torch.Tensor) and obj.requires_grad


def _differs_from_new(estimator: Any) -> bool:
    """Not every estimator ends the names of its fitted attributes with an underscore."""
    try:
        new = type(estimator)(**estimator.get_params(deep=False))
        return bool(_filled_attributes(estimator) - _filled_attributes(new))
    except Exception:  # the user's constructor may raise anything
        return True


def _filled_attributes(estimator: Any) -> set[str]:
    def blank(value: Any) -> bool:
        return value is None or value is False or (isinstance(value, dict | list) and not value)

    return {name for name, value in vars(estimator).items() if not (blank(value) or name.startswith(_CONFIGURATION))}
