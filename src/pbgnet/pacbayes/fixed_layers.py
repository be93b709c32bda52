"""Hidden layers that are never trained, and read no label and no text.

They cost no KL, and let the one layer above them draw a curved boundary.
"""

from dataclasses import dataclass

import numpy as np

from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.ensemble import Ensemble, GaussianUnits, Member, Networks
from pbgnet.predictors.operations import Bumps
from pbgnet.tables.keys import derive_key
from pbgnet.tables.rows import flat
from pbgnet.tables.sample import PriorSample
from pbgnet.training.centres import means_of_neighbours, one_row_each, rounded_rows
from pbgnet.training.encoders import Style, fit_encoder

# With fewer ReLU units, the leading components are noisy. More take longer, and gain little.
_RELU_UNITS = 384
ROWS_FOR_GAUSSIAN_UNITS = 2500
# Keeps the whitening of units that are nearly alike within float32.
_LEAST_EIGENVALUE = 1e-3


def _encoded(prior: PriorSample, most: int, style: Style) -> tuple[Encoder, np.ndarray]:
    cells = flat(prior.take(slice(most)))
    cells = cells if prior.categories is None else cells[:, : len(prior.categories)]
    people = None if prior.people is None else prior.people[:most]
    encoder = fit_encoder(cells, prior.categories, style, people)
    return encoder, rounded_rows(prior, most, encoder)


@dataclass(frozen=True)
class FixedHiddenLayer:
    """ReLU units in random directions, which bend where the prior rows lie."""

    seed: int

    def fit(self, prior: PriorSample) -> Ensemble:
        encoder, rows = _encoded(prior, _RELU_UNITS, Style())
        rng = np.random.default_rng(derive_key(self.seed, "fixed hidden layer"))
        weight = rng.standard_normal((_RELU_UNITS, rows.shape[1]), np.float32)
        # Only a mean and a spread go in. From bends at the rows themselves, a model file would give the rows away.
        sums = rows @ weight.T
        bias = (sums.std(0) * rng.standard_normal(_RELU_UNITS) - sums.mean(0)).astype(np.float32)
        record = Networks("fixed hidden units", (rows.shape[1], _RELU_UNITS), copies=1, cut=True)
        arrays = {"layers.0.weight": weight[None], "layers.0.bias": bias[None]}
        return Ensemble.of([Member(record, encoder, arrays)])


@dataclass(frozen=True)
class FixedGaussianLayer:
    """Gaussian units among the prior rows, whitened so that a prior above them is a Gaussian process's (Nyström).

    A unit's exponent is `sharpness` times the squared distance, over the rows' variance. It keeps so many `components`.
    """

    sharpness: float
    components: int

    def fit(self, prior: PriorSample) -> Ensemble:
        encoder, rows = _encoded(
            one_row_each(prior), ROWS_FOR_GAUSSIAN_UNITS, Style(rotate=True, least_variance_kept=0.0)
        )
        rows = rows.astype(np.float64)
        units = Bumps(means_of_neighbours(rows), float(self.sharpness / (rows.var(0).sum() or 1)))
        values, vectors = np.linalg.eigh(units(units.centres))
        whitening, outputs = vectors / np.sqrt(values.clip(0) + _LEAST_EIGENVALUE), units(rows)
        white = (outputs - outputs.mean(0)) @ whitening
        weight = (whitening @ np.linalg.eigh(white.T @ white)[1][:, ::-1][:, : self.components]).T
        arrays = {"centres": units.centres, "weight": weight, "bias": -weight @ outputs.mean(0)}
        record = GaussianUnits("fixed Gaussian units", rows.shape[1], len(units.centres), len(weight), units.sharpness)
        single = {name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}
        return Ensemble.of([Member(record, encoder, single)])
