"""The scikit-learn classes, and their model files."""

from pbgnet.estimators.certified import CertifiedClassifier, CertifiedRegressor
from pbgnet.estimators.classifiers import GaussianNetClassifier, PBGNetClassifier, TanhMLPClassifier
from pbgnet.estimators.persistence import load, save
from pbgnet.estimators.picking import PickToLearnClassifier
from pbgnet.estimators.refitting import refit

__all__ = [
    "CertifiedClassifier",
    "CertifiedRegressor",
    "GaussianNetClassifier",
    "PBGNetClassifier",
    "PickToLearnClassifier",
    "TanhMLPClassifier",
    "load",
    "refit",
    "save",
]
