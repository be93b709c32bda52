"""Neural networks with PAC-Bayes risk certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from pbgnet.certify.planning import rows_needed
    from pbgnet.checking.checkup import check
    from pbgnet.checking.monitoring import monitor
    from pbgnet.claims.certificate import Certificate
    from pbgnet.estimators.certified import CertifiedClassifier, CertifiedRegressor
    from pbgnet.estimators.networks import GaussianNetClassifier, PBGNetClassifier, TanhMLPClassifier
    from pbgnet.estimators.persistence import load, save
    from pbgnet.estimators.picking import PickToLearnClassifier
    from pbgnet.estimators.refitting import refit
    from pbgnet.predictions.arrays import certify_grades, certify_predictions, compare

__all__ = [
    "Certificate",
    "CertifiedClassifier",
    "CertifiedRegressor",
    "GaussianNetClassifier",
    "PBGNetClassifier",
    "PickToLearnClassifier",
    "TanhMLPClassifier",
    "certify_grades",
    "certify_predictions",
    "check",
    "compare",
    "load",
    "monitor",
    "refit",
    "rows_needed",
    "save",
]

_HOMES = {
    "Certificate": "bounds",
    "CertifiedClassifier": "estimators.certified",
    "CertifiedRegressor": "estimators.certified",
    "GaussianNetClassifier": "estimators.networks",
    "PBGNetClassifier": "estimators.networks",
    "PickToLearnClassifier": "estimators.picking",
    "TanhMLPClassifier": "estimators.networks",
    "load": "estimators.persistence",
    "refit": "estimators.refitting",
    "save": "estimators.persistence",
    "certify_predictions": "predictions.arrays",
    "certify_grades": "predictions.arrays",
    "check": "checking.checkup",
    "monitor": "checking.monitoring",
    "compare": "predictions.arrays",
    "rows_needed": "certify.planning",
}
_SUBMODULES = ("bounds", "custom", "data", "errors", "export", "nn", "report", "verify")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `import pbgnet` does not load torch.
    if name in _SUBMODULES:
        return import_module(f"pbgnet.{name}")
    if name in __all__:
        return getattr(import_module(f"pbgnet.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'pbgnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
