"""Building a prior, from its plan. Its types admit no bound row."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pbgnet.model.record import PriorOrigin, PriorRecipe, Source
from pbgnet.pacbayes.building import build
from pbgnet.pacbayes.distillation import distil
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.layers import GaussianLayer
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.objectives import LinearLoss
from pbgnet.pacbayes.pretraining import PROBE_ROWS, fit_means, fit_regularised, unit_noise_gains
from pbgnet.predictors.architectures import Architecture
from pbgnet.tables.keys import derive_key
from pbgnet.training.loop import Length, Schedule, steps_in, train
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import PriorRows


@dataclass(frozen=True)
class PriorPlan:
    """How to build one prior. These choices cost δ. None stands for a default that depends on sizes alone.

    Attributes:
        source: "random", "learned" or "transfer".
        scale: How noisy the prior is; each source says in what units.
        recipe: "bound" for a fixed prior; "ard" for `relevance.py`; or a published method, with its grid of scales.
        pretraining: "auto", or "linear" for the paper's PBGNetpre.
        distilled: Whether a learned prior imitates a ReLU network. With `pushes`, that one trains for a wide margin.
        head: For a transfer, the source's class that each class starts from, or None to start afresh.
            If it is empty, the output layer is learned on the prior rows.
        given: The user's own prior, whose source counts as "transfer".
    """

    architecture: Architecture
    source: Source
    scale: float | None = None
    recipe: PriorRecipe = "bound"
    pretraining: str = "auto"
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    distilled: bool = False
    pushes: bool = False
    head: tuple[int | None, ...] = ()
    given: Prior | None = None
    quick: bool = False

    @property
    def informed(self) -> bool:
        """Whether the prior has learned from data. Its KL is then small, and Catoni's grid is the cheaper theorem."""
        return self.source != "random"

    @property
    def record(self) -> PriorOrigin:
        has_scale = self.source == "random" and self.recipe == "bound"
        return PriorOrigin(self.source, self.recipe, float(self.random_scale) if has_scale else None)

    @property
    def random_scale(self) -> float:
        """A random prior's standard deviation, over that of its initial weights."""
        return self.scale or self.architecture.random_prior_scale


# The noise in a learned prior's scores, in log-odds. It flips only rows that are close calls anyway.
_LEARNED_SCALE = 0.3
# A linear prior has few weights, so more noise buys its posterior room to move at little risk.
_LINEAR_SCALE = 0.5
# Hidden units get this fraction of that noise, since their flips add up.
_HIDDEN_FRACTION = 0.1

# Hidden layers need longer than a linear model. The cap keeps a million rows to minutes.
_DEEP_LENGTH = Length(epochs=40, fewest_steps=600, most_steps=8000)
_LINEAR_LENGTH = Length(epochs=15, fewest_steps=150, most_steps=8000)
# Small batches regularise, and with many rows larger ones save time.
_BATCH_SIZE = 128
_LARGE_BATCH_SIZE = 256
_ROWS_FOR_LARGE_BATCHES = 15_000
# A linear model's loss is convex, so it takes a high rate, and needs one to converge in its fewest steps.
_LINEAR_RATE = 0.15
# The rate with hidden layers, for up to `_RATE_WIDTH` inputs.
_DEEP_RATE = 0.015
# Adam moves every weight alike, so with more inputs the rate falls as their square root.
_RATE_WIDTH = 192
# An output layer that is learned alone: its rate and its L2 penalty, for inputs of length one.
_HEAD_RATE = 0.2
_HEAD_DECAY = 1 / 16

# The paper's PBGNetpre.
_PAPER_EPOCHS = 20
_PAPER_BATCH_SIZE = 32
_PAPER_RATE = 0.01
# It starts from weights about as large as their noise. From a tenth of that, bounds are a third looser.
_PAPER_SCALE = 1.0


def build_prior(plan: PriorPlan, prior_rows: PriorRows, seed: int, source: Network | None = None) -> Network:
    """A network whose posterior equals its prior. `source` is the network to transfer from."""
    network = build(plan.architecture).to(prior_rows.device)
    if plan.given is not None:
        plan.given.apply_to(network)
        return network
    if plan.source == "transfer":
        assert source is not None
        _keep_hidden_layers(network, source)
        if plan.head:
            _reuse_head(network, source, plan)
        else:
            _learn_head(network, plan, prior_rows, derive_key(seed, "prior"))
        return network
    if plan.recipe == "ard":
        network.set_standard_prior()
        return network
    network.set_random_prior(seed, _starting_scale(plan), centered=plan.recipe == "langford-caruana")
    if plan.source == "random":
        return network
    seed = derive_key(seed, "prior")
    if plan.distilled:
        settings = {"epochs": plan.epochs, "rate": plan.learning_rate}
        network.cross_validated = distil(network, prior_rows, seed, **settings, pushes=plan.pushes, quick=plan.quick)
        stds = _noise(network, plan, prior_rows)
    elif plan.pretraining == "auto":
        _learn_log_loss(network, plan, prior_rows, seed)
        stds = _noise(network, plan, prior_rows)
    else:
        stds = _learn_linear_loss(network, plan, prior_rows, seed)
    for layer, std in zip(network.stack, stds, strict=True):
        network.set_prior(layer, *_means(layer), std)
    return network


def _starting_scale(plan: PriorPlan) -> float:
    """The noise over the size of the initial weights."""
    if plan.source == "random":
        return plan.random_scale
    if plan.pretraining == "auto":
        return math.sqrt(plan.architecture.sizes[-2])  # weights of the usual size
    return plan.scale or min(plan.random_scale, _PAPER_SCALE)


def _means(layer: GaussianLayer) -> tuple[Tensor, Tensor]:
    assert layer.bias is not None
    return layer.weight.mean.detach().clone(), layer.bias.mean.detach().clone()


def _learn_log_loss(network: Network, plan: PriorPlan, rows: PriorRows, seed: int) -> None:
    deep = len(network.stack) > 1
    batch_size = plan.batch_size or (_BATCH_SIZE if len(rows) < _ROWS_FOR_LARGE_BATCHES else _LARGE_BATCH_SIZE)
    steps = (_DEEP_LENGTH if deep else _LINEAR_LENGTH).steps(len(rows), batch_size, plan.epochs, quick=plan.quick)
    rate = plan.learning_rate or (_DEEP_RATE * min(1.0, math.sqrt(_RATE_WIDTH / rows.width)) if deep else _LINEAR_RATE)
    fit_regularised(network, rows, Schedule(steps, batch_size, rate), seed)


def _noise(network: Network, plan: PriorPlan, rows: PriorRows) -> list[float]:
    """The σ of each layer of a learned prior."""
    *hidden, last = unit_noise_gains(network, rows.take(slice(PROBE_ROWS))[0])
    scale = plan.scale or (_LEARNED_SCALE if hidden else _LINEAR_SCALE)
    return [*(scale * _HIDDEN_FRACTION / gain for gain in hidden), scale / last]


def _learn_linear_loss(network: Network, plan: PriorPlan, rows: PriorRows, seed: int) -> list[float]:
    """The paper's PBGNetpre: the prior is the posterior after 20 epochs on the linear loss."""
    generator, batch_size = torch_generator(seed, "noise", rows.device), plan.batch_size or _PAPER_BATCH_SIZE
    objective = LinearLoss(network, generator)
    steps = steps_in(plan.epochs or _PAPER_EPOCHS, len(rows), batch_size)
    schedule = Schedule(steps, batch_size, plan.learning_rate or _PAPER_RATE)
    train(objective, rows.minibatches(schedule, seed), schedule, "Learning the prior")
    return [layer.weight.prior_std for layer in network.stack]


def _usual_noise(layer: GaussianLayer) -> float:
    """The geometric mean of a posterior's σ, which its means were trained to bear."""
    return math.exp(layer.weight.log_std.detach().mean())


def _keep_hidden_layers(network: Network, source: Network) -> None:
    for layer, theirs in zip(network.stack[:-1], source.stack, strict=False):
        network.set_prior(layer, *_means(theirs), _usual_noise(theirs))


def _learn_head(network: Network, plan: PriorPlan, rows: PriorRows, seed: int) -> None:
    """Fit the output layer alone on the prior rows."""
    last = network.stack[-1]
    weight, bias = _means(last)
    network.set_prior(last, weight.zero_(), bias.zero_(), 1.0)
    gain = unit_noise_gains(network, rows.take(slice(PROBE_ROWS))[0])[-1]
    decay = _HEAD_DECAY * gain**2 / len(rows)
    length = replace(_LINEAR_LENGTH, epochs=plan.epochs or _LINEAR_LENGTH.epochs)
    steps = length.steps(len(rows), _BATCH_SIZE, quick=plan.quick)
    schedule = Schedule(steps, _BATCH_SIZE, plan.learning_rate or _HEAD_RATE / gain)
    fit_means(network, rows, schedule, seed, weight_decay=decay, head_only=True)
    network.set_prior(last, *_means(last), (plan.scale or _LINEAR_SCALE) / gain)


def _reuse_head(network: Network, source: Network, plan: PriorPlan) -> None:
    """Start each class from the source's class that `head` names.

    With a `scale`, the output layer's noise is that fraction of its weights' norm, so it is cheap to move.
    """
    weight, bias = _means(source.stack[-1])
    known = torch.cat([weight, bias[:, None]], 1)
    if len(known) == 1:
        known = torch.cat([-known, known]) / 2
    rows = torch.stack([torch.zeros_like(known[0]) if k is None else known[k] for k in plan.head])
    if network.outputs == 1:
        rows = rows[1:] - rows[:1]
    std = _usual_noise(source.stack[-1])
    if plan.scale is not None:
        std = max(std, plan.scale * float(rows.norm()) / math.sqrt(len(rows)))
    network.set_prior(network.stack[-1], rows[:, :-1], rows[:, -1], std)
