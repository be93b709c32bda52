"""The one network that a model deploys: its errors and, if it was drawn, that very draw."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Drawn
from pbgnet.model.model import Model
from pbgnet.tables.rows import dense
from pbgnet.verify import noise
from pbgnet.verify.gaussian import ACTIVATIONS, STRIDE
from pbgnet.verify.picks import check_picks
from pbgnet.verify.posterior import Network
from pbgnet.verify.priors import prior_cost
from pbgnet.verify.rows import Inputs
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import ROUNDING
from pbgnet.verify.thresholds import Decisions, check_decisions
from pbgnet.verify.verdict import Check, compare, no_less
from pbgnet.verify.weights import ULP, convolve

DRAW_TOLERANCE = 1e-12  # of a weight's size; libraries differ in the last digits of Φ⁻¹


def check_set_aside(model: Model) -> list[Check]:
    """A predictor that is no draw must have rows of its own."""
    if (deployed := model.predictor) is None or deployed.draw is not None:
        return []
    learned = [row.prior_rows for row in model.fit.search if row.source == "learned"]
    due = (max(learned, default=0) or None) if model.posterior else model.fit.prior_rows
    note = "No row that it was built from may count in the deployed model's bound."
    return [compare("training rows", deployed.prior_rows, due, note=note)]


def check_draw(model: Model, c: Certificate, posterior: Network, prior: Network, n: int) -> list[Check]:
    """A drawn network must be the one that the frozen posterior's noise gives."""
    if (deployed := model.predictor) is None or deployed.draw is None:
        return []
    key, arrays = noise.word(noise.key(noise.frozen_seed(model), "deployment"), deployed.draw), deployed.network.weights
    gap, log_ratio = 0.0, prior_cost(model, prior)
    for k, (q, p) in enumerate(zip(posterior.layers, prior.layers, strict=True)):
        kept = [array.reshape(-1, *own.mean.shape) for array, own in zip(arrays[k], (q.weight, q.bias), strict=True)]
        normals = [
            noise.normal(noise.word(key, 2 * k + j), each.size).reshape(each.shape) for j, each in enumerate(kept)
        ]
        if q.axes is not None:
            kept, normals = ([np.dstack(pair)] for pair in (kept, normals))
        for (own, priors), stored, normal in zip(q.beside(p), kept, normals, strict=True):
            deviation, size = own.deviation(normal), np.abs(own.mean) + own.weight_std
            gap = np.max([gap, (np.abs(own.mean + deviation - stored) / size).max()])
            under_prior = np.square(own.mean - priors.mean + deviation) / priors.variance
            log_ratio += float(((under_prior - np.square(normal)) / 2 + priors.log_std - own.log_std).sum())
            log_ratio -= len(stored) * own.log_volume
    weights = sum(array.size for layer in arrays for array in layer)
    paid, note = (
        ROUNDING * (1 + abs(log_ratio) + weights) / 2,
        "The deployed network is not the draw that it claims to be.",
    )
    due = deployed.network.architecture.draw_count(n)
    checks = [compare("network's gap from its draw", 0.0, float(gap), DRAW_TOLERANCE, note)]
    # The scale sets the thresholds' list and the probabilities, so to choose it would be to choose those.
    if deployed.threshold_search is not None or any(claim.metric.reads_scores for claim in c.claims):
        scale = 1 / max(math.sqrt(np.square(arrays[-1][0]).sum(1).mean()), 1.0)
        checks.append(compare("scale of the outputs", deployed.log_odds_scale, scale, 1e-14 * scale, note))
    for draw in (claim.evidence for claim in c.claims if isinstance(claim.evidence, Drawn)):
        checks += [
            Check(
                "draw",
                deployed.draw,
                f"below {draw.draws}",
                deployed.draw < draw.draws,
                note="Not all draws are paid for.",
            ),
            compare("draws", draw.draws, due, note="The number of draws is fixed by the sizes, and may not be chosen."),
            no_less("log ratio", draw.log_ratio, log_ratio, paid, note, paid),
            compare("drawn weights", draw.weights, weights, note=note),
        ]
    return checks


def check_errors(model: Model, c: Certificate, inputs: Inputs, split: Split) -> list[Check]:
    """`split` is the posterior's. The deployed network may have fewer bound rows."""
    deployed = model.predictor
    if deployed is None:
        return []
    split, network = replace(split, prior_rows=deployed.prior_rows), deployed.network
    positions = math.prod(network.architecture.image_shape[1:])
    breadth = max(max(len(w), positions * w[0].size * (w.ndim == 4)) for w, _ in network.weights)
    width = model.picks.inputs if model.picks else network.architecture.sizes[0]
    batches = inputs.batches(split.rows, deployed.layers[:-1], width, 2 * breadth)
    parts = [_outputs(network, x) for _, x in batches]
    decisions = Decisions(model, split, *map(np.concatenate, zip(*parts, strict=True)))
    return check_decisions(c, decisions) + (check_picks(model, c, inputs, split) if model.picks else [])


def _outputs(network: Any, x: Any) -> tuple[np.ndarray, np.ndarray]:
    """(rows, classes), and how far another order of the sums could move them."""
    activation, shape = network.architecture.activation, network.architecture.image_shape
    x = dense(x).reshape(-1, *shape) if shape else x
    error = 0 * x
    for k, (weight, bias) in enumerate(network.weights):
        if k:
            low, x, high = (ACTIVATIONS[activation](x + side * error) for side in (-1, 0, 1))
            error = np.maximum(high - x, x - low)
        rounding = (weight[0].size + 1) * ULP
        x, error = _layer(x, weight, bias), _layer(error + rounding * abs(x), np.abs(weight), rounding * np.abs(bias))
    padding = [(0, 0), (int(x.shape[1] == 1), 0)]
    return np.pad(x, padding), np.pad(error, padding)


def _layer(x: Any, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    if weight.ndim == 4:
        return convolve(x, weight, STRIDE) + bias[:, None, None]
    x = x if x.ndim == 2 else x.reshape(len(x), -1)
    if x.shape[1] > weight.shape[1]:  # in a tree, each unit has inputs of its own
        return (x.reshape(len(x), *weight.shape) * weight).sum(2) + bias
    return x @ weight.T + bias
