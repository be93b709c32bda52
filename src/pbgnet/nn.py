"""PBGNet as a torch module, for a training loop of your own; and a prior of your own."""

from typing import TYPE_CHECKING, Any

from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.kernels.layer_sum import expected_sign
from pbgnet.pacbayes.sign import DrawnSignNetwork, SignNetwork

if TYPE_CHECKING:
    from pbgnet.estimators.own_loop import certify

__all__ = ["DrawnSignNetwork", "Prior", "SignNetwork", "certify", "expected_sign"]


def __getattr__(name: str) -> Any:
    """`certify` loads the estimators and scikit-learn, which training does not need."""
    if name != "certify":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pbgnet.estimators.own_loop import certify

    return certify
