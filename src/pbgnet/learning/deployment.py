"""The network that a learned prior deploys. It is built and chosen inside the prior rows, so it costs no δ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from pbgnet.features.chain import Features
from pbgnet.features.encoding import PLAIN, Encoder
from pbgnet.learning.jobs import run_jobs
from pbgnet.learning.plans import PriorPlan
from pbgnet.learning.priors import build_prior
from pbgnet.learning.rows import PriorRows
from pbgnet.model.backbones import backbone_layers
from pbgnet.model.decisions import Outputs
from pbgnet.model.fixed import FixedNetwork
from pbgnet.nn.base import Network
from pbgnet.nn.building import arrays_of
from pbgnet.sample.rows import flat
from pbgnet.sample.sample import PriorSample

# Each fold trains the recipe once more, so there are few.
_FOLDS = 3
# Folds are trained until they have held out this many rows, which is enough to choose among a few networks.
_ENOUGH_HELD_ROWS = 500
# No fold holds out more, so that with many rows its network is nearly the final one.
_MOST_HELD_ROWS = 4000
# With fewer prior rows, a fold says nothing.
_FEWEST_ROWS = 10
# The scale is sought within this factor of one, as its logarithm. Pretraining on the linear loss leaves any scale.
_LOG_SCALE_RANGE = math.log(1000)


@dataclass(frozen=True)
class Offer:
    """A learned prior, with all that it was built from."""

    plan: PriorPlan
    rows: PriorRows
    features: Features
    prior: Network


class HeldOut(NamedTuple):
    """Some prior `rows`, and the (rows, classes) outputs there of a like network that never saw them."""

    rows: np.ndarray
    outputs: np.ndarray


class Built(NamedTuple):
    network: FixedNetwork
    held_out: HeldOut


def choose_network(
    offers: Sequence[Offer], row_shape: tuple[int, ...], seed: int, n_jobs: int | None
) -> tuple[int, Built]:
    """Which offer does best on prior rows that it did not train on, and its network at its mean weights.

    The same held-out outputs set the scale that makes its outputs log-odds. All offers have the same rows.
    """
    labels = offers[0].rows.labels
    folds, best, scale, held_out = _folds(offers[0].rows.half), 0, 1.0, None
    # A backbone that trained on the prior rows has seen every fold, and would make its head look sure of them.
    backbone = offers[0].features.backbone
    seen = backbone is not None and backbone.built_in and backbone.record().fitted_here
    if folds and (len(offers) > 1 or not seen):
        jobs = [(offer.plan, offer.rows, held, seed) for offer in offers for held in folds]
        outputs = run_jobs(_held_out_outputs, jobs, "Choosing the network", n_jobs)
        by_offer = [np.concatenate(outputs[k : k + len(folds)]) for k in range(0, len(outputs), len(folds))]
        scales, losses = zip(*(_calibrate(each, labels[np.concatenate(folds)]) for each in by_offer), strict=True)
        best = int(np.argmin(losses))
        scale, held_out = 1.0 if seen else scales[best], HeldOut(np.concatenate(folds), by_offer[best])
    chosen = offers[best]
    network = at_means(chosen.prior, chosen.features.encoder)
    network = replace(network, backbone=backbone_layers(chosen.features.backbone, row_shape), log_odds_scale=scale)
    if held_out is None:  # an ensemble's features of the prior rows are held out already
        rows = chosen.rows[: _FOLDS * _MOST_HELD_ROWS]
        held_out = HeldOut(np.arange(len(rows)), _outputs(chosen.prior, rows))
    return best, Built(network, held_out)


def at_means(prior: Network, encoder: Encoder) -> FixedNetwork:
    """The ordinary network that a learned prior was trained as, with its outputs in the units that they had then."""
    arrays, last = arrays_of(prior), len(prior.layers) - 1
    weights, biases = (
        tuple(
            arrays[f"layers.{k}.{part}.prior_mean"].astype(np.float64) * (prior.output_unit if k == last else 1.0)
            for k in range(last + 1)
        )
        for part in ("weight", "bias")
    )
    return FixedNetwork(encoder, weights, biases, prior.activation, prior.image_shape)


def _folds(prior: PriorSample) -> list[np.ndarray]:
    """The rows to hold out in turn, in whole groups. Prior rows are in random order already, or in order of time."""
    if prior.unit_count < _FEWEST_ROWS:
        return []
    ranks = prior.ranks
    starts = np.searchsorted(ranks, [part[0] for part in np.array_split(np.arange(prior.unit_count), _FOLDS)])
    folds = np.split(np.arange(len(prior)), starts[1:])[: math.ceil(_ENOUGH_HELD_ROWS / starts[1])]
    return [fold[ranks[fold] <= ranks[fold[:_MOST_HELD_ROWS][-1]]] for fold in folds]


def _held_out_outputs(plan: PriorPlan, rows: PriorRows, held: np.ndarray, seed: int) -> np.ndarray:
    """The outputs of the same recipe, trained without these rows."""
    return _outputs(build_prior(plan, rows[np.setdiff1d(np.arange(len(rows)), held)], seed), rows[held])


def _outputs(prior: Network, rows: PriorRows) -> np.ndarray:
    """(rows, classes)."""
    network = at_means(prior, rows.encoder or PLAIN)
    return Outputs.of(
        np.concatenate([network.outputs(flat(rows.half.take(part))) for part in rows.in_order()]), None
    ).values


def _calibrate(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The scale with the least log loss (Platt 1999; Guo et al. 2017), and the Brier score that it leaves.

    That score ranks networks much as their errors would, with less noise.
    """
    if not np.isfinite(outputs).all():
        return 1.0, math.inf
    rows, classes = outputs.shape
    truth = np.eye(classes)[labels]
    # As if one more row had been wrong, so that no fold without errors asks for certainty.
    targets = (rows * truth + 2 / classes) / (rows + 2)

    def log_loss(log_scale: float) -> float:
        return -float((targets * log_softmax(outputs * math.exp(log_scale), axis=1)).sum())

    scale = math.exp(minimize_scalar(log_loss, bounds=(-_LOG_SCALE_RANGE, _LOG_SCALE_RANGE), method="bounded").x)
    return scale, float(np.square(softmax(outputs * scale, axis=1) - truth).sum())
