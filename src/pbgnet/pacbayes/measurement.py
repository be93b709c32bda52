"""Measuring the Gibbs predictor of a frozen network, in float64."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet import progress
from pbgnet.certify.theorems import Measurement
from pbgnet.model.model import Model
from pbgnet.pacbayes.building import float64_device, frozen, working_breadth
from pbgnet.pacbayes.layers import RowNoise
from pbgnet.pacbayes.network import Network, predicted
from pbgnet.tables.keys import derive_key, words
from pbgnet.tables.sample import Half, Sample
from pbgnet.training.rows import BoundRows, Rows

MEASUREMENT = "measurement"

# With this many terms, sampling adds less than a tenth of a point to a bound.
_MOST_TERMS = 4_000_000
# A large network gets fewer terms, so that measuring takes seconds.
_MOST_RANDOM_NUMBERS = 200_000_000
# Beyond this, sampling adds little beside what the number of rows does.
_MOST_PASSES, _MOST_QUICK_PASSES = 200, 20
# On 55,000 rows, these match Dziugaite and Roy's 150,000 draws.
_FEWEST_PASSES = 3
# `gibbs_risk` certifies nothing, so it takes this many times fewer passes.
_ESTIMATE_SAVING = 4


def default_passes(network: Network, n: int, *, quick: bool = False) -> int:
    """Passes over the rows for a sampled risk. It depends on sizes alone, so it is fixed beforehand."""
    terms = min(_MOST_TERMS, _MOST_RANDOM_NUMBERS // network.sampling_cost())
    return min(_MOST_QUICK_PASSES if quick else _MOST_PASSES, max(_FEWEST_PASSES, terms // n))


@torch.no_grad()
def measure(network: Network, rows: BoundRows, seed: int, passes: int | None = None) -> Measurement:
    """L̂, the plain mean over exactly these rows or groups, with the KL and the numerical error that go with it."""
    network, rows, n = frozen(network, rows.device), replace(rows, device=float64_device(rows.device)), len(rows)
    passes = passes or default_passes(network, n)
    key, losses = derive_key(seed, MEASUREMENT), np.zeros(n)
    for part in progress.track(rows.in_order(working_breadth(network)), "Measuring"):
        x, labels = rows.take(part, torch.float64)
        if network.exact:
            losses[part] = _expected_losses(network(x)[:, 0], labels).cpu().numpy()
        else:
            draw, errors = network.sampler(x), torch.zeros_like(labels)
            for index in range(passes):
                scores = draw(RowNoise(words(key, index * n + np.arange(part.start, part.stop))))
                errors += (predicted(scores) != labels) | scores.isnan().any(1)
            losses[part] = errors.cpu().numpy() / passes
    kl, output_error = float(network.kl()), network.output_error()

    def on(half: Half, losses: np.ndarray) -> Measurement:
        shares, units = half.design.shares(len(half)), half.unit_count
        return Measurement(
            risk=min(float(shares @ losses) / units, 1.0),
            kl=kl,
            n=units,
            terms=None if network.exact else passes * units,
            output_error=output_error,
            tandem_risk=min(float(shares @ losses**2) / units, 1.0) if network.exact else None,
            baseline_risk=half.design.baseline_risk(half.labels),
            grouped=half.design.groups is not None,
        )

    copies = rows.half.design.copies
    distinct = None if copies is None or copies.all() else on(rows.half[~copies], losses[~copies])
    return replace(on(rows.half, losses), distinct=distinct)


def _expected_losses(average: Tensor, labels: Tensor) -> Tensor:
    """A draw predicts the second of two classes with probability (1 + F)/2."""
    return torch.where(labels == 1, 1 - average, 1 + average) / 2


def gibbs_risk(model: Model, X: Any, labels: np.ndarray, device: str) -> float:
    """An estimate of a model's Gibbs risk on any labelled rows."""
    posterior, total = model.require_posterior(), 0.0
    network = posterior.network
    passes = max(1, default_passes(network, len(labels)) // _ESTIMATE_SAVING)
    for part, piece in model.pieces(X):
        sample = Sample(
            model.posterior_cells(model.read(piece, device), device), labels[part], model.schema.classes.labels
        )
        seed = derive_key(model.fit.seed, f"gibbs risk from row {part.start}")
        total += measure(network, Rows(sample.whole(), posterior.encoder, device), seed, passes).risk * len(sample)
    return total / len(labels)
