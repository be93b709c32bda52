"""The bound to train on, and the rehearsals that find before training whatever would fail after it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import data

from pbgnet import bounds, notices, progress
from pbgnet.custom import gibbs, network
from pbgnet.custom.calls import Arguments, leaves, slicer
from pbgnet.custom.preparation import prepare
from pbgnet.custom.probes import PROBE_KEY, OneSidedScore, check_attributes, flipped_scores, settle_call
from pbgnet.custom.record import check_frozen, conversion_of, converted_within
from pbgnet.custom.runner import Runner, are_probabilities, as_scores, class_indices
from pbgnet.errors import InputError
from pbgnet.pacbayes.layers import total_kl
from pbgnet.pacbayes.objectives import MOST_CATONI_C
from pbgnet.storage.module_file import Call
from pbgnet.training.loop import margins

# As a fraction of the typical margin: sharp enough to follow the error, and smooth enough to give a gradient.
_TEMPERATURE = 0.15
# Probabilities are kept this far from 0 and 1, where they have no logarithm.
_LEAST_PROBABILITY = 1e-7
_RESHAPING = ("View", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy", "Clone")


def training_bound(model: nn.Module, scores: Any, labels: Tensor, n: int, delta: float = 0.05) -> Tensor:
    """A differentiable estimate of the bound from one batch, to minimise in your own loop. It certifies nothing.

        (1 − exp(−C·L̂ − (KL + ln(2√n/δ))/n)) / (1 − exp(−C))        (Letarte et al. 2019)

    Here C is at its optimum, and L̂ is a smooth stand-in for the error: one minus the label's probability,
    at a temperature that suits the scores. The first call also tries the model in eval mode, and raises whatever
    error the model would give when it is certified.

    Args:
        scores: The model's output: (rows, classes), one logit or probability a row, or an object with `logits`.
        labels: Class indices from 0.
        n: The number of bound rows in all, or of their groups; not of those in the batch.
    """
    scores = as_scores(scores, len(labels) if labels.ndim else 1)
    labels = class_indices(labels, *scores.shape).to(scores.device)
    scores = _as_logits(scores, _note_call(model))
    margin = margins(scores, labels)
    # The error ignores the scores' scale, so small scores are not taken for doubt, nor larger ones for progress.
    temperature = (_TEMPERATURE * (margin.square().mean() + 1e-24).sqrt()).clamp(max=1.0)
    risk, kl = torch.sigmoid(-margins(scores / temperature, labels)).mean(), total_kl(model)
    usual = _running_risk(model, risk.item())
    c = min(MOST_CATONI_C, bounds.best_catoni_c(min(max(usual, 1 / n), 0.5), kl.item(), n, delta))
    # The tangent at the running risk. The curve itself would weigh a small batch less for having errors.
    exponent = -c * usual - kl.item() / n - bounds.complexity(0.0, n, delta)
    change = c * (risk - usual) + (kl - kl.detach()) / n
    return (math.expm1(exponent) - math.exp(exponent) * change) / math.expm1(-c)


def _running_risk(model: nn.Module, risk: float) -> float:
    """The mean over recent batches. A small one often has no errors, and would switch the KL off."""
    converted = converted_within(model)
    if converted is None or not math.isfinite(risk):
        return risk
    recent = conversion_of(converted).recent_risks
    recent.append(risk)
    return math.fsum(recent) / len(recent)


def _as_logits(scores: Tensor, probability: bool) -> Tensor:
    if scores.shape[1] > 1:
        sums = scores.detach().sum(1)
        from_softmax = are_probabilities(scores) and torch.allclose(sums, torch.ones_like(sums))
        return scores.clamp(min=_LEAST_PROBABILITY).log() if from_softmax else scores
    if probability and are_probabilities(scores):
        return torch.logit(scores, _LEAST_PROBABILITY)
    step: Any = scores.grad_fn
    while type(step).__name__.startswith(_RESHAPING):
        step = step.next_functions[0][0]
    if type(step).__name__.startswith("Sigmoid"):
        raise InputError("The scores have had a sigmoid that is not the model's. Pass the model's own output.")
    return scores


def _note_call(model: nn.Module) -> bool:
    """Take the model's latest call as training's. It returns whether the model gives a probability."""
    converted = converted_within(model)
    if converted is None:
        return False
    conversion = conversion_of(converted)
    latest, conversion.observer.latest = conversion.observer.latest, None
    if latest is not None:
        conversion.observer.accept(latest[0])
        if conversion.probability is None and converted is model:
            conversion.probability = _rehearse_call(model, *latest)
    return bool(conversion.probability) if conversion.output == "auto" else conversion.output == "probability"


def _rehearse_call(model: nn.Module, arguments: Arguments, inputs: list[Any]) -> bool:
    check_frozen(model)
    runner = Runner(model)
    shapes = [leaf.shape if isinstance(leaf, Tensor) else () for leaf in leaves(inputs)]
    rows = shapes[0][0] if shapes and shapes[0] else 0
    runner.load(PROBE_KEY)
    runner.call = Call(arguments)
    scored = _output_rows(runner, inputs)
    # A batch can be taken apart only where it is plain that its rows come first.
    if not rows or scored not in (None, rows) or any(shape[:1] != (rows,) or shape[1:2] == (rows,) for shape in shapes):
        return scored is not None and are_probabilities(flipped_scores(runner, lambda: runner.raw_scores(inputs)))
    try:
        settle_call(runner, slicer(inputs), rows)
    except OneSidedScore as error:  # other batches may have the other sign
        notices.warn(str(error))
    check_attributes(runner, slicer(inputs), rows)
    return runner.call.reading == "probability"


def _output_rows(runner: Runner, inputs: list[Any]) -> int | None:
    """None if the call fails, which `settle_call` then explains."""
    try:
        return len(runner.raw_scores(inputs))
    except Exception:
        return None


@dataclass(frozen=True)
class Rehearsal:
    """What certifying will take, with the default settings.

    Attributes:
        call: How the model will be called.
        network_seconds: An estimate for `certify_network`, with its `draws`.
        certify_seconds: An estimate for `certify`, with its `terms`.
    """

    call: str
    draws: int
    network_seconds: float
    terms: int
    certify_seconds: float

    def __str__(self) -> str:
        return (
            f"The model can be certified as {self.call}. certify_network will take "
            f"{progress.duration(self.network_seconds)} (draws={self.draws:,}), and certify "
            f"{progress.duration(self.certify_seconds)} (terms={self.terms:_})."
        )


def rehearse(
    model: nn.Module,
    loader: data.DataLoader,
    *,
    groups: Any = None,
    independent: bool = False,
    constants: Mapping[str, Any] | None = None,
    device: Any = None,
) -> Rehearsal:
    """Before training, raise whatever error certifying would raise, and estimate its time.

    It measures no error, so it spends no `delta`. The arguments are those of `certify`.
    """
    prepared = prepare(model, loader, groups, 0, device, constants, by_class=True)
    prepared.guarded(independent=independent)
    draws, sampling = network.default_draws(prepared), gibbs.Sampling(prepared, None)
    seconds = draws * network.seconds_a_pass(prepared)
    return Rehearsal(str(prepared.runner.call), draws, seconds, sampling.terms, sampling.seconds())
