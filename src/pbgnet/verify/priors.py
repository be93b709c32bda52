"""What can be checked about a prior: a random one is drawn again from the seed."""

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
