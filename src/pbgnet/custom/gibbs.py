"""The certificate of the whole posterior, and the vote that it covers."""

import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils import data

from pbgnet import bounds, notices, progress
from pbgnet.claims.predictors import VOTE
from pbgnet.custom.bound_rows import input_digests
from pbgnet.custom.calls import Inputs, leaves, slicer, without_labels
from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.custom.preparation import Prepared, prepare
from pbgnet.custom.probes import PROBE_KEY, OneSidedScore, settle_call
from pbgnet.custom.record import converted_within
from pbgnet.custom.row_noise import row_runner
from pbgnet.custom.runner import Runner
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.pacbayes.building import frozen
from pbgnet.pacbayes.gaussian import VOTES
from pbgnet.pacbayes.measurement import MEASUREMENT
from pbgnet.pacbayes.network import predicted
from pbgnet.tables.keys import derive_key, words

# As many terms as Dziugaite and Roy's draws, where each row's own noise makes a term.
_DEFAULT_ROW_TERMS = 150_000
_FEWEST_DEFAULT_PASSES = 3
# Far fewer where each term needs a network of its own,
_MOST_SHARED_TERMS = 5000
# and for a large network fewer still, so that drawing them takes minutes.
_MOST_DRAWN_WEIGHTS = 10_000_000_000
_FEWEST_SHARED_TERMS = 1000
# A few rows cost little more than one, beside drawing the weights.
_ROWS_IN_A_SHARED_TERM = 16
# Fewer rows to predict may well all be of one class.
_ROWS_OF_BOTH_CLASSES = 32


def certify(
    model: nn.Module,
    loader: data.DataLoader,
    delta: float = 0.05,
    *,
    priors: int = 1,
    terms: int | None = None,
    groups: Any = None,
    independent: bool = False,
    constants: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: Any = None,
    verbose: bool | str = "auto",
) -> bounds.Certificate:
    """The certificate of a model from `make_gaussian`. Its `prediction_bound` covers `predict`.

    Args:
        loader: Its data set holds exactly the bound rows, with no augmentation. A batch is (input, …, labels), or a
            dict with "labels". Each row counts once, whatever the loader's shuffling and `drop_last`.
        priors: How many priors (scales, architectures, seeds) you tried on these rows, in all.
        terms: At least how many independent terms estimate the empirical risk. More make the bound tighter.
        groups: Each row's patient, customer or the like, in the data set's order. The groups are then what counts.
        independent: Your word that the rows are independent, which the certificate shows. Otherwise it tests that.
        constants: Values for the model's arguments that are not in a batch, in place of training's.
        seed: Of the weight draws. Call this once, on the final model: each further call is another run.
        device: Where to measure; by default, where the model is.
    """
    bounds.divide_delta(delta, priors)
    if terms is not None and terms < 1:
        raise InputError(f"terms is {terms!r}, but must be at least 1.")
    with notices.keeping() as warnings, progress.showing(verbose):
        prepared = prepare(model, loader, groups, seed, device, constants)
        basis, sampling = prepared.guarded(independent=independent), Sampling(prepared, terms)
        with progress.announced(f"Measuring {sampling.terms:,} terms", sampling.seconds(), verbose):
            measured = sampling.measure()
    run = prepared.run(warnings)
    return replace(gibbs_certificate(measured, delta, priors), basis=basis, run=run, description=run.description)


def gibbs_certificate(measured: bounds.Measurement, delta: float, priors: int) -> bounds.Certificate:
    # Each prior may have been certified in turn, so each pays for its own sampling.
    return bounds.certify(measured, delta, priors=priors, each_sampled=True, rule=VOTE, votes=VOTES)


class Sampling:
    """The estimate of the empirical Gibbs risk. Its number of `terms` is fixed before any is drawn."""

    def __init__(self, prepared: Prepared, terms: int | None) -> None:
        self.prepared, self.runner, self.rows = prepared, prepared.runner, prepared.rows
        self.by_row = row_runner(self.runner, self.rows.inputs, self.rows.n)
        if self.by_row is None:
            drawn = sum(values.numel() for values in self.runner.weights.values())
            self.terms = terms or min(_MOST_SHARED_TERMS, max(_FEWEST_SHARED_TERMS, _MOST_DRAWN_WEIGHTS // drawn))
        else:
            default = max(_FEWEST_DEFAULT_PASSES, math.ceil(_DEFAULT_ROW_TERMS / self.rows.n))
            self.terms = (math.ceil(terms / self.rows.units) if terms else default) * self.rows.units

    def seconds(self) -> float:
        """An estimate, from one batch."""
        start = time.perf_counter()
        if self.by_row is None:
            self.runner.load(PROBE_KEY)
            self.runner.scores(self.rows.inputs, np.arange(_ROWS_IN_A_SHARED_TERM) % self.rows.n)
            return (time.perf_counter() - start) * self.terms
        batch = self.rows.in_order(self.by_row.batch_size)[0]
        self.by_row.scores(self.rows.inputs, batch, words(PROBE_KEY, batch))
        return (time.perf_counter() - start) * self.terms / self.rows.units * self.rows.n / len(batch)

    @torch.no_grad()
    def measure(self, caution: float = 1.0) -> bounds.Measurement:
        total = self._by_draw(caution) if self.by_row is None else self._by_row(caution)
        kl = math.fsum(float(frozen(part, "cpu").kl()) for part in self.runner.parts.values())
        risk, grouped = min(1.0, total / self.terms), self.rows.groups is not None
        baseline = self.prepared.baseline_risk
        return bounds.Measurement(risk, kl, self.rows.units, self.terms, baseline_risk=baseline, grouped=grouped)

    def _losses(self, scores: Tensor, positions: np.ndarray, caution: float) -> np.ndarray:
        found = self.runner.decide(scores, caution)
        return (found.predicted != self.prepared.survey.labels[positions]) | found.unsure

    def _by_row(self, caution: float) -> float:
        """Fresh weights for each row make every row, or group, of every pass a term (Biggs 2022)."""
        assert self.by_row is not None
        rows, shares, key, total = self.rows, self.rows.shares, self.prepared.key(MEASUREMENT), 0.0
        for positions in progress.track(rows.in_order(self.by_row.batch_size), "Measuring"):
            take = rows.cached()
            for index in range(self.terms // rows.units):
                scores = self.by_row.scores(take, positions, words(key, index * rows.n + positions))
                total += float(shares[positions] @ self._losses(scores, positions, caution))
        return total

    def _by_draw(self, caution: float) -> float:
        """A term is one real network's error on an independent batch, in which every row, or group, is as likely."""
        rows, total = self.rows, 0.0
        ends, batch_key = np.cumsum(rows.shares), self.prepared.key("batches")
        keys = words(self.prepared.key(MEASUREMENT), np.arange(self.terms)).tolist()
        for index, key in enumerate(progress.track(keys, "Measuring")):
            uniform = words(words(batch_key, index), np.arange(_ROWS_IN_A_SHARED_TERM)) / 2.0**64
            positions = np.searchsorted(ends, uniform * ends[-1])
            self.runner.load(key)
            total += float(self._losses(self.runner.scores(rows.inputs, positions), positions, caution).mean())
        return total


@torch.no_grad()
def predict(
    model: nn.Module,
    *inputs: Any,
    constants: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: Any = None,
    **named: Tensor,
) -> Tensor:
    """Each row's class, by a vote of networks drawn afresh for that row. A `seed` makes a row's vote repeat.

    The inputs are a batch's, with the rows first in each: in order, by name, or as one dict.
    """
    if inputs and named:
        raise InputError("Give predict the model's inputs all in order, or all by name.")
    one_dict = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    batch: Inputs = without_labels(inputs[0] if one_dict else named) if one_dict or named else list(inputs)
    first = next((leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)), None)
    if first is None or not gaussian_parameters(model):
        raise InputError("predict takes a model from make_gaussian, and tensors that have the rows first.")
    runner = _runner_for(model, device)
    take, positions = slicer(batch), np.arange(len(first))
    try:
        settle_call(runner, take, len(first), constants)
    except OneSidedScore as error:
        if len(first) >= _ROWS_OF_BOTH_CLASSES:
            raise
        notices.warn(str(error))
    by_row, votes = row_runner(runner, take, len(first)), []
    row_keys = words(
        derive_key(secrets.randbits(48) if seed is None else seed, "vote"), input_digests(batch, positions)
    )
    for vote in range(VOTES):
        keys, parts = words(row_keys, vote), []
        for which in np.array_split(positions, -(-len(first) // by_row.batch_size) if by_row else len(first)):
            if by_row is None:
                runner.load(int(keys[which[0]]))
            parts.append(by_row.scores(take, which, keys[which]) if by_row else runner.scores(take, which))
        votes.append(predicted(torch.cat(parts)))
    return functional.one_hot(torch.stack(votes)).sum(0).argmax(1).to(first.device)


def _runner_for(model: nn.Module, device: Any) -> Runner:
    converted = converted_within(model)
    if converted is None or converted is model:
        return Runner(model, device)
    # torch's own wrappers, for compiling and for several devices, leave the function as it is.
    if converted is getattr(model, "_orig_mod", None) or isinstance(model, nn.DataParallel | DistributedDataParallel):
        return _runner_for(next(model.children()), device)
    raise VoidCertificateError(
        "The certificate covers the model that make_gaussian returned, and not what is wrapped around it. Pass that "
        "model, or convert the whole."
    )
