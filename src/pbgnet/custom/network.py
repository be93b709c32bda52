"""One ordinary network, drawn from the posterior, and its certificate."""

import time
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import data

from pbgnet import bounds, notices, progress
from pbgnet.certify.core import certify
from pbgnet.certify.decisions import Predictions
from pbgnet.certify.theorems import DrawTerms, Theorem
from pbgnet.claims.metrics import mix_of
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.wording import counted
from pbgnet.custom.preparation import Prepared, prepare
from pbgnet.custom.runner import Runner
from pbgnet.errors import InputError
from pbgnet.limits import MAX_DRAWS
from pbgnet.storage.module_file import KeptDraw
from pbgnet.tables.keys import words

# More draws gain little, as each one costs a share of δ.
_MOST_DEFAULT_DRAWS = 20
# Weights times rows, over all the passes. It keeps the default to seconds, and a large model to one draw.
_DEFAULT_WORK = 10_000_000_000


def certify_network(
    model: nn.Module,
    loader: data.DataLoader,
    delta: float = 0.05,
    *,
    priors: int = 1,
    draws: int | None = None,
    groups: Any = None,
    independent: bool = False,
    constants: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: Any = None,
    verbose: bool | str = "auto",
) -> tuple[nn.Module, bounds.Certificate]:
    """An instance of your own class, with ordinary weights drawn from the posterior, and that network's certificate.

    The certificate covers the network in eval mode, called with training's arguments: the class with the largest
    score, or for one score, class 1 where a logit is above 0 or a probability above ½. It has claims by class.

    Args:
        draws: How many networks to draw, each for one pass over the rows and a share of `delta`. The best is kept.
            By default from 1 to 20, by the sizes of the model and the data.

    The other arguments are those of `certify`.
    """
    bounds.divide_delta(delta, priors)
    if draws is not None and not (isinstance(draws, Integral) and 1 <= draws <= MAX_DRAWS):
        raise InputError(f"draws is {draws!r}, but must be a whole number from 1 to {MAX_DRAWS:,}.")
    with notices.keeping() as warnings, progress.showing(verbose):
        prepared = prepare(model, loader, groups, seed, device, constants, by_class=True)
        basis = prepared.guarded(independent=independent)
        terms = DrawTerms(float(delta), priors, draws=int(draws or default_draws(prepared)))

        def theorem(draw: Draw) -> Theorem:
            return partial(terms.claim, NETWORK, log_ratio=draw.log_ratio, weights=prepared.runner.coordinates)

        label = f"Measuring {counted(terms.draws, 'network')}"
        with progress.announced(label, terms.draws * seconds_a_pass(prepared), verbose):
            drawn = (measure_draw(prepared, index) for index in range(terms.draws))
            best = min(drawn, key=lambda draw: theorem(draw)(prepared.evaluation(draw.found).overall()).bound)
    rows = prepared.evaluation(best.found)
    certified = certify(prepared.plan(terms.delta), rows.outputs, rows.truth, rows.design, theorem(best))
    fresh = Runner(model, device)  # the one that was run may have kept something of the rows
    fresh.load(best.key)
    run = prepared.run(warnings, KeptDraw(best.number, best.key), certified.confusion)
    return fresh.network, bounds.Certificate(
        certified.claims,
        NETWORK,
        prepared.baseline_risk,
        basis,
        run=run,
        description=run.description,
        class_mix=mix_of(range(len(run.class_counts)), run.class_counts),
    )


class Draw(NamedTuple):
    """A network's number and key, its ln(Q/P), and what it did on the bound rows."""

    number: int
    key: int
    log_ratio: float
    found: Predictions


def default_draws(prepared: Prepared) -> int:
    return min(_MOST_DEFAULT_DRAWS, max(1, _DEFAULT_WORK // (prepared.runner.weight_count * prepared.rows.n)))


def seconds_a_pass(prepared: Prepared) -> float:
    """An estimate, from one batch."""
    rows, start = prepared.rows, time.perf_counter()
    batch = rows.in_order(rows.batch_size)[0]
    prepared.runner.scores(rows.inputs, batch)
    return (time.perf_counter() - start) * rows.n / len(batch)


def measure_draw(prepared: Prepared, index: int, caution: float = 1.0) -> Draw:
    prepared.runner.rebuilds = True  # beside a pass it costs nothing
    key = int(words(prepared.key("deployment"), index)[0])
    return Draw(index, key, prepared.runner.load(key, with_ratio=True), measure_network(prepared, caution))


def measure_network(prepared: Prepared, caution: float) -> Predictions:
    """One pass, with the weights that the runner has."""
    rows = prepared.rows
    scores = [
        prepared.runner.scores(rows.inputs, each)
        for each in progress.track(rows.in_order(rows.batch_size), "Measuring")
    ]
    return prepared.runner.decide(torch.cat(scores), caution)
