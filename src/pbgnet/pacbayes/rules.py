"""Predicting with a whole distribution of networks, in torch."""

from typing import Any

import numpy as np
import torch

from pbgnet import progress
from pbgnet.certify.decisions import Predictions
from pbgnet.claims.predictors import PRIOR, VOTE
from pbgnet.pacbayes.building import float64_device, frozen, working_breadth
from pbgnet.pacbayes.network import Network
from pbgnet.predictors.encoding import Encoder
from pbgnet.tables.keys import derive_key, row_digests, words
from pbgnet.training.rows import batch_slices, to_tensor, torch_matmul

TIE = 1e-7
"""A class must lead by this much for its row to be sure, so that rounding cannot hide an error."""

BACKBONE_TIE = 1e-4
"""The same, above a backbone that ran in float32."""


class Rule:
    """A posterior's rule, or its prior's own, on a frozen float64 copy of the network.

    That is a sign network's exact averages, another network at its mean weights, or a vote. Each row's voters are keyed
    by the `seed` and its values alone, so that its vote repeats in any batch. Unless `scored`, it stops once decided.
    """

    def __init__(
        self,
        name: str,
        network: Network,
        encoder: Encoder,
        uses_float32: bool,
        device: str,
        seed: int,
        scored: bool = True,
    ) -> None:
        self.network: Any = frozen(network.at_prior() if name == PRIOR else network, device)
        self.name, self.encoder, self.seed, self.scored = name, encoder, seed, scored
        self.tie, self.device = BACKBONE_TIE if uses_float32 else TIE, float64_device(device)

    @torch.no_grad()
    def __call__(self, cells: Any, identities: Any = None) -> Predictions:
        breadth = max(self.encoder.width(int(np.prod(cells.shape[1:]))), working_breadth(self.network))
        scores = np.empty((cells.shape[0], max(2, self.network.outputs)))
        for part in progress.track(batch_slices(len(scores), breadth), "Predicting"):
            x = to_tensor(self.encoder.transform(cells[part], matmul=torch_matmul), torch.float64, self.device)
            if self.name == VOTE:
                keys = words(derive_key(self.seed, "vote"), row_digests(identities[part]))
                scores[part] = self.network.vote_shares(x, keys, not self.scored).cpu().numpy()
            else:
                run = self.network.deterministic_scores if self.scored else self.network.leading_scores
                scores[part] = run(x).cpu().numpy()
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        # Written so that NaN is unsure.
        return Predictions(scores.argmax(1), ~(first - second > self.tie), scores)
