"""PBGNet as a torch module, for a training loop of your own."""

from pbgnet.pacbayes.kernels.layer_sum import expected_sign
from pbgnet.pacbayes.sign import DrawnSignNetwork, SignNetwork

__all__ = ["DrawnSignNetwork", "SignNetwork", "expected_sign"]
