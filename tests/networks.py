"""Predictors and posteriors that are built by hand."""

import numpy as np

from pbgnet.model.posterior import Posterior
from pbgnet.model.record import PriorOrigin
from pbgnet.pacbayes.draws import draw_predictors
from pbgnet.predictors.architectures import SignArchitecture
from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.layers import Encode, PlainNetwork
from pbgnet.predictors.predictor import Predictor


def sign_predictor(weights, biases, encoder=PLAIN):
    shape = SignArchitecture((len(weights[0][0]), *map(len, biases)))
    network = PlainNetwork.of(shape, [np.array(part) for pair in zip(weights, biases, strict=True) for part in pair])
    return Predictor((Encode(arrays=encoder.arrays()), network), 0)


def classify(predictor, cells):
    return predictor.predict(cells, (0, 1), careful=True)


def keyed_draws(network, count):
    """Pairs of a predictor and its ln(Q/P)."""
    layers, prior = (Encode(arrays=PLAIN.arrays()),), PriorOrigin("random", "bound", 1.0)
    return draw_predictors(Posterior.of(layers, SignArchitecture(network.sizes), prior, network), 0, count, 0)
