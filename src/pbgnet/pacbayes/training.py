"""Training a posterior from its prior, on the bound or on the linear loss. `train_posterior` is the whole of it."""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet.certify.inequalities import seeger_bound
from pbgnet.model.record import Checkpoint, history_table
from pbgnet.pacbayes.axes import CorrelatedBound, can_correlate
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.objectives import RAMP, Bound, LinearLoss
from pbgnet.pacbayes.pretraining import means
from pbgnet.pacbayes.priors import PriorPlan
from pbgnet.pacbayes.restarts import find_start
from pbgnet.predictors.architectures import Architecture
from pbgnet.training.loop import Length, Schedule, Weights, log_loss, minimise, steps_in, train
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import BoundRows

# The paper's share of the rows for choosing a checkpoint on the linear loss.
_VALIDATION_FRACTION = 0.2
# Checkpoints without progress before that training stops: a quarter of them.
_PATIENCE = 10
# A longer history skips epochs evenly. Each entry takes the whole KL, which costs about as much as a step.
_MOST_EPOCHS_RECORDED, _MOST_EPOCHS_ASKED_FOR = 100, 2000
# Smaller batches make the noisy risk's gradient noisier, and save little time.
_BATCH_SIZE = 256
# Steps are capped, so a large data set needs larger batches for all its rows to be seen.
_LARGE_BATCH_SIZE = 1024
_ROWS_FOR_LARGE_BATCHES = 200_000

# Each is a length of training and Adam's rate, in units of the prior's standard deviation.
# Far from the prior, a linear model converges fast and takes a high rate.
_LINEAR = Length(epochs=20, fewest_steps=600, most_steps=3000), 0.3
# Correlated weights have their axes and variances to settle too.
_CORRELATED = Length(epochs=25, fewest_steps=500, most_steps=2500), 0.3
# Hidden units must first leave their symmetric start.
_DEEP = Length(epochs=40, fewest_steps=1200, most_steps=6000), 0.15
# A learned prior is already close to the best posterior.
_LINEAR_FROM_LEARNED = Length(epochs=10, fewest_steps=150, most_steps=2000), 0.1
# It is wide too, so even a small move of every weight costs much KL.
_DEEP_FROM_LEARNED = Length(epochs=10, fewest_steps=100, most_steps=600), 0.01
# Early stopping ends it sooner. The rate is the family's.
_ON_LINEAR_LOSS = Length(epochs=50, fewest_steps=400, most_steps=8000)

# The search for a start takes small batches, since it needs many steps more than it needs exact ones.
_START = Length(epochs=50, fewest_steps=1000, most_steps=1800)
_START_BATCH_SIZE, _START_RATE = 128, 0.05
# That start is near the best posterior, so its means then move at this share of that rate, and ln σ this much faster.
_AFTER_START = Length(epochs=25, fewest_steps=400, most_steps=2000)
_RATE_AFTER_START, _VARIANCE_RATE_AFTER_START, _NOISE_RATE_AFTER_START = 0.4, 3.0, 8.0
# A linear model has such a start only with many classes. Each step's gradient is then noisy,
# since few of a batch's rows lie near each boundary.
_AFTER_START_WITH_CLASSES = Length(epochs=60, fewest_steps=1200, most_steps=4500)

# The means start from a convex fit, so ln σ need not wait for them as long as it usually does.
_VARIANCE_RATE_AFTER_CONVEX_FIT = 0.25
# The convex start only has to find the right basin, so it gets this part of the steps,
_CONVEX_PART = 0.2
# a high rate, in units of the prior's standard deviation,
_CONVEX_RATE = 1.0
# and a tenth of the prior's pull.
_CONVEX_DECAY = 0.1
# A margin of one standard deviation counts as these log-odds.
_LOG_ODDS_OF_NOISE = 1.5


@dataclass(frozen=True)
class PosteriorPlan:
    """How to train a posterior, which costs no δ. Its `parameters` are saved as the search's settings.

    `trained` is a posterior from the user's own loop, which then takes the place of training.
    """

    objective: str | Callable[..., Tensor] = "bound"
    learn_variance: bool = True
    method: str = "exact"
    draws: int | None = 100
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    weight_decay: float = 0.0
    correlated: bool = False
    callback: Callable[..., Any] | None = field(default=None, compare=False)
    trained: Network | None = None

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name not in ("correlated", "callback", "trained")]

    def parameters(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in self.parameter_names()}
        return named | {"objective": "the user's own"} if callable(self.objective) else named

    def stops(self, history: list[Checkpoint], network: Network) -> bool:
        """Whether the user's callback says so. It gets a copy of the network, so it cannot change the prior."""
        if self.callback is None:
            return False
        name = _network_parameter(self.callback)
        answer = self.callback(history_table(history), **({name: copy.deepcopy(network)} if name else {}))
        return isinstance(answer, bool | np.bool_) and bool(answer)


def _network_parameter(callback: Callable[..., Any]) -> str | None:
    """The name of its parameter for the network: one that is called so, or a second one that it cannot do without."""
    try:
        parameters = list(inspect.signature(callback).parameters.values())[1:]
    except ValueError:  # some built-in functions do not say
        return None
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return next((each.name for each in named if each.name == "network" or each.default is each.empty), None)


@dataclass
class TrainedPosterior:
    """A trained network. `history` holds running averages, which draw curves and certify nothing.

    Where training began from a `start` that was searched for, the `architecture` may have fewer units than the prior's.
    """

    network: Network
    history: list[Checkpoint] = field(default_factory=list)
    scale_index: int | None = None
    validation_loss: float | None = None
    architecture: Architecture | None = None
    start: tuple[Architecture, Network] | None = None


def train_posterior(
    network: Network,
    prior: PriorPlan,
    plan: PosteriorPlan,
    rows: BoundRows,
    effort: float,
    delta: float,
    seed: int,
    start: tuple[Architecture, Network] | None = None,
) -> TrainedPosterior:
    """Move a `network` that is at its prior, for a fraction `effort` of the usual steps.

    A search for a `start` is no use if it is cut short. So it always runs in full, and can be given back here.
    """
    if plan.objective == "linear":
        return train_on_linear_loss(network, plan, prior, rows, seed, effort)
    schedule, own = schedule_for(prior, plan, len(rows), effort), plan.objective if callable(plan.objective) else None
    linear, options = len(network.stack) == 1, dict[str, Any](own=own, ramp=0 if prior.informed else RAMP)
    noise_rate = 1.0
    if _searches_for_start(prior, plan):
        steps = _START.steps(len(rows), _START_BATCH_SIZE, plan.epochs, quick=prior.quick)
        searching = Schedule(steps, _START_BATCH_SIZE, plan.learning_rate or _START_RATE)
        start = start or find_start(network, prior, rows, searching, delta, seed, own)
        network = copy.deepcopy(start[1])
        network.use_layer_sum(plan.method, plan.draws)
        schedule = replace(schedule, learning_rate=searching.learning_rate * _RATE_AFTER_START)
        options |= {"ramp": 0, "variance_rate": _VARIANCE_RATE_AFTER_START}
        noise_rate = _NOISE_RATE_AFTER_START
    elif prior.source == "random" and linear:
        start_from_convex_fit(network, rows, schedule, seed)
        options |= {"ramp": 0, "variance_rate": _VARIANCE_RATE_AFTER_CONVEX_FIT} if plan.correlated else {}
    generator = torch_generator(seed, "noise", rows.device)
    if plan.correlated and can_correlate(network):
        objective: Bound = CorrelatedBound(network, rows, delta, generator, noise_rate, **options)
    else:
        objective = Bound(network, rows.half.unit_count, delta, generator, **options)
    posterior = train_on_bound(objective, plan, rows, schedule, seed)
    network.choose_prior()
    return replace(posterior, architecture=start and start[0], start=start)


def _searches_for_start(prior: PriorPlan, plan: PosteriorPlan) -> bool:
    """The papers' unit variances cannot start sharp."""
    hidden_signs = prior.architecture.family == "sign" and len(prior.architecture.sizes) > 2
    return prior.recipe == "ard" or (prior.source == "random" and plan.learn_variance and hidden_signs)


def schedule_for(prior: PriorPlan, plan: PosteriorPlan, rows: int, effort: float) -> Schedule:
    """The plan's schedule, with defaults from sizes alone, cut to a fraction `effort` of its steps."""
    deep = len(prior.architecture.sizes) + len(prior.architecture.channels) > 2
    batch_size = plan.batch_size or (_BATCH_SIZE if rows < _ROWS_FOR_LARGE_BATCHES else _LARGE_BATCH_SIZE)
    length, rate = _DEEP if deep else _CORRELATED if plan.correlated else _LINEAR
    if _searches_for_start(prior, plan):
        length = _AFTER_START if deep else _AFTER_START_WITH_CLASSES
    if plan.objective == "linear":
        length, rate = _ON_LINEAR_LOSS, prior.architecture.linear_loss_rate
    elif prior.source == "learned" and prior.pretraining == "auto":
        length, rate = _DEEP_FROM_LEARNED if deep else _LINEAR_FROM_LEARNED
    steps = length.steps(rows, batch_size, plan.epochs, quick=prior.quick)
    return Schedule(math.ceil(steps * effort), batch_size, plan.learning_rate or rate)


def start_from_convex_fit(network: Network, rows: BoundRows, schedule: Schedule, seed: int) -> None:
    """Fit a linear model's means to the log loss. On the bound alone, it can give up a whole cluster for good."""
    (layer,) = network.stack
    std = layer.weight.prior_std

    def loss(x: Tensor, labels: Tensor, done: float) -> Tensor:
        mean, noise = layer.moments(x)
        return log_loss(_LOG_ODDS_OF_NOISE * mean / noise.detach(), labels)

    weights = Weights(means(network), _CONVEX_DECAY / (len(rows) * std**2))
    schedule = Schedule(math.ceil(schedule.steps * _CONVEX_PART), schedule.batch_size, _CONVEX_RATE * std)
    minimise(loss, [weights], rows.minibatches(schedule, seed), schedule, "Finding a start")


def train_on_bound(
    objective: Bound, plan: PosteriorPlan, rows: BoundRows, schedule: Schedule, seed: int
) -> TrainedPosterior:
    posterior, n = TrainedPosterior(objective.network), rows.half.unit_count
    epoch = steps_in(1, len(rows), schedule.batch_size)
    most = _MOST_EPOCHS_ASKED_FOR if plan.epochs else _MOST_EPOCHS_RECORDED
    schedule = replace(schedule, every=epoch * math.ceil(schedule.steps / epoch / most))

    def record(step: int, risk: float) -> bool:
        with torch.no_grad():
            kl = float(objective.network.kl())
        if not math.isfinite(risk + kl):
            return True
        bound = seeger_bound(min(max(risk, 0.0), 1.0), kl, n, objective.delta)
        posterior.history.append(Checkpoint(step, risk, kl, bound, epoch=step / epoch))
        return plan.stops(posterior.history, objective.network)

    train(objective, rows.minibatches(schedule, seed), schedule, "Training on the bound", record)
    return posterior


def train_on_linear_loss(
    network: Network, plan: PosteriorPlan, prior: PriorPlan, rows: BoundRows, seed: int, effort: float
) -> TrainedPosterior:
    """The linear loss with L2 on four fifths of the rows. The other fifth picks the checkpoint."""
    cut = rows.half.cut_before(int(len(rows) * (1 - _VALIDATION_FRACTION))) or len(rows)
    training, validation = rows[:cut], rows[cut:] if cut < len(rows) else rows
    generator = torch_generator(seed, "noise", rows.device)
    best, stale = TrainedPosterior(network, validation_loss=math.inf), 0

    def record(step: int, risk: float) -> bool:
        nonlocal best, stale
        same_noise = torch_generator(seed, "validation", rows.device)
        network.eval()
        with torch.no_grad():
            parts = (network.training_risk(*validation.take(part), same_noise) for part in validation.in_order())
            loss = sum(float(part.sum()) for part in parts) / len(validation)
        network.train()
        if not math.isfinite(risk + loss):
            return True
        best.history.append(Checkpoint(step, risk, validation=loss, epoch=step / steps_in(1, cut, schedule.batch_size)))
        stale += 1
        if best.validation_loss is None or loss <= best.validation_loss:
            best, stale = replace(best, network=copy.deepcopy(network), validation_loss=loss), 0
        return plan.stops(best.history, network) or stale >= _PATIENCE

    objective, schedule = LinearLoss(network, generator, plan.weight_decay), schedule_for(prior, plan, cut, effort)
    train(objective, training.minibatches(schedule, seed), schedule, "Training on the linear loss", record)
    return best
