"""The predictors that run a whole distribution of networks, in torch."""

import copy
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet import progress
from pbgnet.claims.predictors import AVERAGE, PAIRWISE, PRIOR, VOTE
from pbgnet.families import MEAN
from pbgnet.features.chain import Features
from pbgnet.kernels.noise import row_digests
from pbgnet.model.predictors import Predictions, Predictor
from pbgnet.nn.base import Network
from pbgnet.nn.evaluation import batch_slices, float64_device, frozen, to_tensor, torch_matmul, working_breadth
from pbgnet.sample.keys import derive_key, words

TIE = 1e-7
"""A class must lead by this much for its row to be sure, so that rounding cannot hide an error."""

BACKBONE_TIE = 1e-4
"""The same, above a backbone that ran in float32."""


class NetworkPredictor(Predictor):
    """It runs a frozen float64 copy of the network."""

    def __init__(self, network: Network, features: Features, seed: int, device: str) -> None:
        self.network: Any = frozen(network, device)
        self.encoder, self.seed, self.device = features.encoder, seed, float64_device(device)
        self.tie = BACKBONE_TIE if features.rough else TIE

    @abstractmethod
    def _scores(self, x: Tensor, identities: Any) -> Tensor: ...

    @torch.no_grad()
    def classify(self, cells: Any, identities: Any = None) -> Predictions:
        n, known_by = cells.shape[0], cells if identities is None else identities
        breadth = max(self.encoder.width(int(np.prod(cells.shape[1:]))), working_breadth(self.network))
        scores = np.empty((n, max(2, self.network.outputs)))
        with progress.task("Predicting", n) as advance:
            for part in batch_slices(n, breadth):
                x = to_tensor(self.encoder.transform(cells[part], matmul=torch_matmul), torch.float64, self.device)
                scores[part] = self._scores(x, known_by[part]).cpu().numpy()
                advance(len(x))
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        # Written so that NaN is unsure.
        return Predictions(scores.argmax(1), ~(first - second > self.tie), scores)


class Deterministic(NetworkPredictor):
    """A sign network's exact averages, or another network at its mean weights."""

    def _scores(self, x: Tensor, identities: Any) -> Tensor:
        return self.network.deterministic_scores(x)


class PriorsOwn(Deterministic):
    """The same rule, at the prior."""

    def __init__(self, network: Network, features: Features, seed: int, device: str) -> None:
        super().__init__(network.at_prior(), features, seed, device)


class Vote(NetworkPredictor):
    """Each row's networks are keyed by its values alone, so that its vote repeats in any batch."""

    stops_when_decided = False

    def for_classes(self) -> "Vote":
        quicker = copy.copy(self)
        quicker.stops_when_decided = True
        return quicker

    def _scores(self, x: Tensor, identities: Any) -> Tensor:
        keys = words(derive_key(self.seed, "vote"), row_digests(identities))
        return self.network.vote_shares(x, keys, self.stops_when_decided)


BY_NAME: dict[str, type[NetworkPredictor]] = {
    AVERAGE: Deterministic,
    PAIRWISE: Deterministic,
    MEAN: Deterministic,
    PRIOR: PriorsOwn,
    VOTE: Vote,
}
