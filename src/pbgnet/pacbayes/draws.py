"""Networks drawn from a posterior, by noise that nobody can know before the posterior is final."""

import hashlib
import math
from functools import partial
from typing import Any

import numpy as np

from pbgnet import progress
from pbgnet.certify.theorems import DrawTerms
from pbgnet.claims.plan import OVERALL, Tally
from pbgnet.claims.predictors import NETWORK
from pbgnet.fitting.run import Deployable
from pbgnet.model.posterior import Posterior
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.predictors import operations
from pbgnet.predictors.layers import PlainNetwork
from pbgnet.predictors.predictor import Predictor
from pbgnet.records import stored_arrays
from pbgnet.tables.keys import derive_key, words


def frozen_seed(seed: int, posterior: Posterior, text: Any, fingerprint: str, prior_rows: int) -> int:
    """The seed of all noise that a claim rests on.

    It depends on the posterior, the prior, the features and the data. Noise from the user's seed alone would be
    known beforehand, and a posterior could be placed against it.
    """
    digest = hashlib.sha256(f"{fingerprint}/{prior_rows}".encode())
    for name, array in sorted(stored_arrays(posterior, text).items()):
        digest.update(name.encode() + array.tobytes())
    return derive_key(seed, digest.hexdigest())


def draw_predictors(posterior: Posterior, key: int, count: int, prior_rows: int) -> list[tuple[Predictor, float]]:
    """The first networks h of a key's stream, each with ln(Q(h)/P(h)). A tree's every copy is drawn, and counts."""
    values, log_ratios = posterior.network.drawn(words(key, np.arange(count)))
    arrays, draws = [each.flatten(1, 2).numpy() for each in values], []
    for index in range(count):
        network = PlainNetwork.of(posterior.architecture, [each[index].copy() for each in arrays], drawn=True)
        # Its outputs are in units of the weights' noise, and would all look certain as log-odds.
        scale = 1 / max(math.sqrt(np.square(network.weights[-1][0]).sum(1).mean()), 1.0)
        draws.append(
            (Predictor((*posterior.layers, network), prior_rows, index, log_odds_scale=scale), float(log_ratios[index]))
        )
    return draws


def best_draw(posterior: Posterior, data: PreparedRows, terms: DrawTerms, seed: int) -> Deployable:
    """Draws are ranked on training's features. The one that is kept is then measured as it will be run."""
    rows, n, shares = (
        data.bound_rows,
        data.bound_cells.unit_count,
        data.bound_cells.design.shares(len(data.bound_cells)),
    )
    draws = draw_predictors(posterior, derive_key(seed, "deployment"), terms.draws, data.set_aside)
    networks, errors = [predictor.network for predictor, _ in draws], np.zeros(len(draws))
    for part in progress.track(rows.in_order(networks[0].breadth) if len(draws) > 1 else [], "Choosing among draws"):
        x, labels = rows.features(part).astype(np.float64), rows.labels[part]
        for index, network in enumerate(networks):
            outputs = operations.run(network.operations, x)[0]
            predicted = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(1)
            errors[index] += shares[part] @ (predicted != labels)
    theorems = [partial(terms.claim, NETWORK, log_ratio=ratio, weights=networks[0].size) for _, ratio in draws]
    best = min(range(len(draws)), key=lambda index: theorems[index](Tally(OVERALL, float(errors[index]), n)).bound)
    return Deployable(draws[best][0], data, theorems[best])
