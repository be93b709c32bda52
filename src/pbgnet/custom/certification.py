"""The bound to train on, the certificate and the vote, for a model from `make_gaussian`."""

import math
import secrets
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils import data

from pbgnet import bounds, progress
from pbgnet.claims.predictors import VOTE
from pbgnet.claims.risks import ERROR
from pbgnet.custom.bound_rows import BoundRows
from pbgnet.custom.conversion import check_untouched
from pbgnet.custom.runner import EachLayerOnce, Runner, as_scores, input_digests
from pbgnet.errors import InputError
from pbgnet.kernels.noise import torch_generator
from pbgnet.learning.measurement import MEASUREMENT
from pbgnet.learning.objectives import MOST_CATONI_C
from pbgnet.learning.pretraining import margins
from pbgnet.nn.backbones import weights_digest
from pbgnet.nn.base import predicted
from pbgnet.nn.gaussian import VOTES
from pbgnet.nn.layers import total_kl
from pbgnet.nn.noise import SharedNoise
from pbgnet.sample.keys import derive_key, words

# As many terms as Dziugaite and Roy's draws, where each row's own noise makes a term.
_DEFAULT_ROW_TERMS = 150_000
# Far fewer where each term needs a network of its own.
_DEFAULT_SHARED_TERMS = 5000
# A few rows cost little more than one, beside drawing the weights.
_ROWS_IN_A_SHARED_TERM = 16
# As a fraction of the typical margin: sharp enough to follow the error, and smooth enough to give a gradient.
_TEMPERATURE = 0.2


def training_bound(model: nn.Module, scores: Tensor, labels: Tensor, n: int, delta: float = 0.05) -> Tensor:
    """A differentiable estimate of the bound from one batch, to minimise in your own loop. It certifies nothing.

        (1 − exp(−C·L̂ − (KL + ln(2√n/δ))/n)) / (1 − exp(−C))        (Letarte et al. 2019)

    Here C is at its optimum, and L̂ is a smooth stand-in for the error: one minus the label's probability,
    at a temperature that suits the scores.

    Args:
        scores: The model's output in train mode: (rows, classes), or one logit a row for two classes.
        labels: Class indices from 0.
        n: The number of bound rows in all, not in the batch.
    """
    ends_in_sigmoid = type(getattr(scores, "grad_fn", None)).__name__.startswith("Sigmoid")
    scores, labels = _checked(scores, labels)
    if scores.shape[1] == 1 and ends_in_sigmoid:
        raise InputError("The model ends in a sigmoid, but a single score must be a logit. Remove the sigmoid.")
    margin = margins(scores, labels)
    # The error ignores the scores' scale, so small scores are not taken for doubt.
    temperature = min(1.0, _TEMPERATURE * float(margin.detach().square().mean().sqrt()) + 1e-12)
    risk, kl = torch.sigmoid(-margins(scores / temperature, labels)).mean(), total_kl(model)
    c = min(MOST_CATONI_C, bounds.best_catoni_c(min(max(risk.item(), 1 / n), 0.5), kl.item(), n, delta))
    return torch.expm1(-c * risk - kl / n - bounds.complexity(0.0, n, delta)) / math.expm1(-c)


def certify(
    model: nn.Module,
    loader: data.DataLoader,
    delta: float = 0.05,
    *,
    priors: int = 1,
    terms: int | None = None,
    seed: int | None = None,
    device: Any = None,
    verbose: bool | str = "auto",
) -> bounds.Certificate:
    """The certificate of a model from `make_gaussian`. Its `prediction_bound` covers `predict`.

    Args:
        loader: Its data set holds exactly the bound rows, as (input, label) or (input, …, label), with no
            augmentation. Each row counts once, whatever the loader's shuffling and `drop_last`.
        priors: How many priors (scales, architectures, seeds) you tried on these rows, in all.
        terms: At least how many independent terms estimate the empirical risk. More make the bound tighter.
        seed: Of the weight draws. Call this once, on the final model: each further call is another run.
        device: Where to measure; by default, where the model is.
    """
    bounds.divide_delta(delta, priors)
    check_untouched(model)
    if terms is not None and terms < 1:
        raise InputError(f"terms is {terms!r}, but must be at least 1.")
    seed = secrets.randbits(48) if seed is None else seed
    rows, runner = BoundRows(loader), Runner(model, device)
    with torch.no_grad(), progress.showing(verbose):
        baseline, fingerprint = rows.survey()
        # Noise from the seed alone would be known beforehand, and a posterior could be placed against it.
        seed = derive_key(seed, f"{weights_digest(runner.model)}/{fingerprint}")
        runner.check_rows_stay_apart(rows.inputs, rows.n)
        if runner.allows_row_noise(rows.inputs, rows.n):
            passes = max(3 if terms is None else 1, math.ceil((terms or _DEFAULT_ROW_TERMS) / rows.n))
            risk, terms = _risk_by_row(runner, rows, passes, seed), passes * rows.n
        else:
            terms = terms or _DEFAULT_SHARED_TERMS
            risk = _risk_by_draw(runner, rows, terms, seed)
        kl = float(total_kl(runner.model))
    measured = bounds.Measurement(risk, kl, rows.n, terms, baseline_risk=baseline)
    # Each prior may have been certified in turn, so each pays for its own sampling.
    return bounds.certify(measured, delta, priors=priors, each_sampled=True, rule=VOTE, votes=VOTES)


@torch.no_grad()
def predict(model: nn.Module, *inputs: Tensor, seed: int | None = None, device: Any = None) -> Tensor:
    """Each row's class, by a vote of networks drawn afresh for that row. A `seed` makes a row's vote repeat."""
    runner, seed = Runner(model, device), secrets.randbits(48) if seed is None else seed
    rows, row_keys, votes = len(inputs[0]), words(derive_key(seed, "vote"), input_digests(list(inputs))), []

    def take(which: np.ndarray) -> list[Tensor]:
        return [x[torch.from_numpy(which)] for x in inputs]

    by_row = runner.allows_row_noise(take, rows)
    for vote in range(VOTES):
        keys, parts = words(row_keys, vote), []
        for which in np.array_split(np.arange(rows), -(-rows // runner.batch_size) if by_row else rows):
            own = SharedNoise(torch_generator(int(keys[which[0]]), "vote", runner.device))
            parts.append(runner(take(which), EachLayerOnce(keys[which]) if by_row else own))
        votes.append(predicted(torch.cat(parts)))
    return functional.one_hot(torch.stack(votes)).sum(0).argmax(1).to(inputs[0].device)


def _risk_by_row(runner: Runner, rows: BoundRows, passes: int, seed: int) -> float:
    """Fresh weights for each row make every row of every pass a term (Biggs 2022)."""
    key, errors = derive_key(seed, MEASUREMENT), 0
    with progress.task("Measuring", rows.n) as advance:
        for positions in rows.in_order(runner.batch_size):
            inputs, labels = rows.take(positions)
            for index in range(passes):
                noise = EachLayerOnce(words(key, index * rows.n + positions))
                errors += _errors(runner(inputs, noise), labels)
            advance(len(positions))
    return errors / (passes * rows.n)


def _risk_by_draw(runner: Runner, rows: BoundRows, terms: int, seed: int) -> float:
    """A term is one real network's error on an independent uniform batch."""
    rng, generator = (
        np.random.default_rng(derive_key(seed, "batches")),
        torch_generator(seed, MEASUREMENT, runner.device),
    )
    errors = 0
    with progress.task("Measuring", terms) as advance:
        for _ in range(terms):
            inputs, labels = rows.take(rng.integers(rows.n, size=_ROWS_IN_A_SHARED_TERM))
            errors += _errors(runner(inputs, SharedNoise(generator)), labels)
            advance(1)
    return errors / (terms * _ROWS_IN_A_SHARED_TERM)


def _errors(scores: Tensor, labels: Tensor) -> int:
    scores, labels = _checked(scores, labels)
    return int((ERROR.loss(labels, predicted(scores), None) | scores.isnan().any(1)).sum())


def _checked(output: Any, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores, classes = as_scores(output, len(labels)), labels.reshape(-1).long()
    most = max(2, scores.shape[1]) - 1
    if (
        len(classes) != len(scores)
        or (classes != labels.reshape(-1)).any()
        or classes.min() < 0
        or classes.max() > most
    ):
        raise InputError(f"Each row's label must be one class index from 0 to {most}. Convert the labels.")
    return scores, classes.to(scores.device)
