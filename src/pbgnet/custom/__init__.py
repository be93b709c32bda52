"""Certify your own torch model: `make_gaussian`, train on `training_bound`, and then `certify_network`."""

from pbgnet.custom.conversion import make_gaussian
from pbgnet.custom.gibbs import certify, predict
from pbgnet.custom.handover import Saved, load, save
from pbgnet.custom.network import certify_network
from pbgnet.custom.training import Rehearsal, rehearse, training_bound
from pbgnet.custom.verification import verify
from pbgnet.pacbayes.layers import total_kl as kl

__all__ = [
    "Rehearsal",
    "Saved",
    "certify",
    "certify_network",
    "kl",
    "load",
    "make_gaussian",
    "predict",
    "rehearse",
    "save",
    "training_bound",
    "verify",
]
