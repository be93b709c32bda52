"""A hidden layer that is never trained. It costs no KL, and lets the one layer above it draw a curved boundary."""

from dataclasses import dataclass

import numpy as np

from pbgnet.features.styles import Style, fit_encoder
from pbgnet.model.ensemble import Ensemble, Member
from pbgnet.sample.keys import derive_key
from pbgnet.sample.rows import flat
from pbgnet.sample.sample import PriorSample
from pbgnet.storage.members import NetworksRecord

# With fewer, the leading components are noisy. More take longer, and gain little.
_UNITS = 384


@dataclass(frozen=True)
class FixedHiddenLayer:
    """The recipe: ReLU units in random directions, which bend where the prior rows lie. It reads no label, nor text."""

    seed: int

    def fit(self, prior: PriorSample) -> Ensemble:
        cells = flat(prior.take(slice(_UNITS)))
        if prior.categories is not None:
            cells = cells[:, : len(prior.categories)]
        encoder = fit_encoder(cells, prior.categories, Style(), None if prior.people is None else prior.people[:_UNITS])
        rows, rng = encoder.transform(cells), np.random.default_rng(derive_key(self.seed, "fixed hidden layer"))
        weight = rng.standard_normal((_UNITS, rows.shape[1]), np.float32)
        # Only a mean and a spread go in. From bends at the rows themselves, a model file would give the rows away.
        sums = rows @ weight.T
        bias = (sums.std(0) * rng.standard_normal(_UNITS) - sums.mean(0)).astype(np.float32)
        record = NetworksRecord("fixed hidden units", (rows.shape[1], _UNITS), copies=1, cut=True)
        return Ensemble((Member(record, encoder, {"layers.0.weight": weight[None], "layers.0.bias": bias[None]}),))
