"""What can be checked about a prior: a random one is drawn again from the seed, or is of a family that is paid for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.model.model import Model
from pbgnet.model.record import PriorOrigin
from pbgnet.verify import noise
from pbgnet.verify.posterior import Network
from pbgnet.verify.verdict import Check, compare

PRIOR_TOLERANCE = 1e-6  # the file holds float32

_LEVELS, _VOTE_LEVELS = 10, 5
_GRIDS = {"dziugaite-roy": (0.1, 100), "langford-caruana": (100, 10)}


def check_prior(model: Model, c: Certificate, prior: Network) -> list[Check]:
    stated = model.require_posterior().prior
    source, recipe, index, rows = stated.source, stated.recipe, c.scale_index, model.fit.prior_rows
    needed = source != "transfer" and (
        source == "learned" or has_fitted_preprocessing(model, model.require_posterior().layers)
    )
    note = "A learned prior and fitted preprocessing need rows of their own, outside the bound."
    checks = [Check("prior rows", rows, "1 or more", rows > 0, note=note)] if needed else []
    if (index is None) == (recipe in _GRIDS):
        note = "A prior pays for its place in a grid of scales if, and only if, it was chosen from one."
        return [*checks, Check("scale index", index, "1 or more" if index is None else None, False, note=note)]
    if source != "random":
        return checks
    if recipe == "ard":
        note = "The prior is not of the family whose members are paid for."
        return [*checks, compare("prior's gap from its family", 0.0, _gap_from_family(prior), PRIOR_TOLERANCE, note)]

    mean_gaps, scale_gaps = [], []
    for k, layer in enumerate(prior.layers):
        weight, log_std = _random_layer(stated, model.fit.seed, index or 0, prior, k)
        for part, mean in ((layer.weight, weight), (layer.bias, np.zeros(1))):
            mean_gaps.append((np.abs(part.mean - mean) / np.maximum(np.abs(mean), 1e-30)).max())
            scale_gaps.append(abs(part.log_std - log_std) / max(1, abs(log_std)))
    mean_note = "The prior's weights are not those that the seed gives."
    scale_note = "The prior's variance is not the one that its scale or its place in the grid gives."
    return [
        *checks,
        compare("prior's gap from the seed", 0.0, float(np.max(mean_gaps)), PRIOR_TOLERANCE, mean_note),
        compare("prior's gap from its scale", 0.0, float(np.max(scale_gaps)), PRIOR_TOLERANCE, scale_note),
    ]


def prior_cost(model: Model, prior: Network) -> float:
    """The nats that the KL and a draw's log ratio must include, if the bound rows chose the prior."""
    if model.require_posterior().prior.recipe != "ard":
        return 0.0
    urn, cost = np.array([1 / 4] + [1 / 36] * (_LEVELS - 1)), 0.0
    for level in _levels(prior.layers[0].joined.log_std[0], _LEVELS):
        cost -= math.log(urn[level] / urn.sum())
        urn[level] += 1
    cost += sum(math.log(k * (k + 1)) for k in (len(layer.bias.mean) for layer in prior.layers[:-1]))
    return cost + (math.log(_VOTE_LEVELS) + (len(prior.layers) - 1) * math.log(2) if _has_votes(prior) else 0.0)


def _has_votes(prior: Network) -> bool:
    return prior.exact and len(prior.layers) > 1


def _levels(log_stds: np.ndarray, count: int) -> np.ndarray:
    return np.round(log_stds / -math.log(2)).clip(0, count - 1).astype(int)


def _gap_from_family(prior: Network) -> float:
    """How far its means and ln σ are from those of the member that `prior_cost` pays for."""
    gaps = []
    for layer in prior.layers:
        own = layer.joined
        mean, log_std = np.zeros((2, own.mean.shape[1]))
        if layer is prior.layers[0]:
            log_std = -math.log(2) * _levels(own.log_std[0], _LEVELS)
        elif layer is prior.layers[-1] and _has_votes(prior):
            mean[:-1], log_std[:-1] = 1.0, -math.log(2) * _levels(own.log_std[0, :1], _VOTE_LEVELS)
            log_std[-1] = math.log(2)
        # A mean must be exact, since it is measured against a σ that may be tiny.
        gaps += [float(np.any(own.mean != mean)), np.abs(own.log_std - log_std).max()]
    return float(np.max(gaps))


def has_fitted_preprocessing(model: Model, layers: Sequence[Any]) -> bool:
    *below, encoder = layers
    return (
        "source" in encoder.arrays
        or bool(encoder.arrays["scale"][0] != 1)
        or any(column.kind != "number" for column in model.schema.columns or ())
        or any(layer.fitted_here for layer in below)
    )


def _random_layer(stated: PriorOrigin, seed: int, scale_index: int, prior: Network, k: int) -> tuple[np.ndarray, float]:
    """Layer k's weight means and its ln σ."""
    recipe, shape = stated.recipe, prior.layers[k].weight.mean.shape
    weight, root = np.zeros(shape), math.sqrt(math.prod(shape[1:]))
    if len(prior.layers) > 1 and recipe != "langford-caruana":
        key = noise.word(noise.key(seed, "initial weights"), k)
        weight = noise.normal(key, weight.size).reshape(shape) / root
    if recipe in _GRIDS:
        top, rate = _GRIDS[recipe]
        return weight, (math.log(top) - scale_index / rate) / 2
    weight, std = prior.in_stored_units(weight, np.divide(stated.scale or 0.0, root))
    return weight, np.log(std)
