"""PBGNet as a torch module, for a training loop of your own; and a prior of your own."""

from pbgnet.estimators.own_loop import certify
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.kernels.layer_sum import expected_sign
from pbgnet.pacbayes.sign import DrawnSignNetwork, SignNetwork

__all__ = ["DrawnSignNetwork", "Prior", "SignNetwork", "certify", "expected_sign"]
