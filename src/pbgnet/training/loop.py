"""The one training loop, and `minimise`, the one way to train an ordinary network with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from pbgnet import progress
from pbgnet.training.adam import AdamState

# Enough points for a smooth curve.
_CHECKPOINTS = 40
# A mean over fewer steps is too noisy to plot or to stop on.
_FEWEST_STEPS_BETWEEN_CHECKPOINTS = 10
# A quick fit's least number of steps is this many times smaller.
_QUICK_SAVING = 5
# The rate warms up over one part in this many of the steps, while Adam's moments settle.
_WARM_UP_PARTS = 50


Batches = Iterator[tuple[Tensor, Tensor]]
Loss = Callable[[Tensor, Tensor, float], Tensor]
"""From a batch's rows, their targets and the fraction of training that is over."""
Checkpoints = Callable[[int, float], bool]
"""Now and then it is given the step and the mean loss since the last, and says whether to stop."""


class Objective(Protocol):
    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        """Take one step when a fraction `done` of training is over, and return the batch's loss."""


@dataclass(frozen=True)
class Schedule:
    """Adam's rate warms up briefly, and then falls to zero along a cosine.

    It has so many `checkpoints`, or else one after `every` so many steps.
    """

    steps: int
    batch_size: int
    learning_rate: float
    checkpoints: int = _CHECKPOINTS
    every: int | None = None

    def rate(self, step: int) -> float:
        warm_up = min(1.0, (step + 1) / (1 + self.steps / _WARM_UP_PARTS))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def steps_in(epochs: float, rows: int, batch_size: int) -> int:
    return math.ceil(epochs * -(-rows // batch_size))


@dataclass(frozen=True)
class Length:
    """A default length of training: so many epochs, but within these numbers of steps."""

    epochs: float
    fewest_steps: int
    most_steps: int

    def steps(self, rows: int, batch_size: int, epochs: float | None = None, *, quick: bool = False) -> int:
        """The user's own `epochs` are taken as they are."""
        if epochs is not None:
            return steps_in(epochs, rows, batch_size)
        fewest = self.fewest_steps // _QUICK_SAVING if quick else self.fewest_steps
        return min(max(steps_in(self.epochs, rows, batch_size), fewest), self.most_steps)


def train(
    objective: Objective, batches: Batches, schedule: Schedule, label: str, checkpoint: Checkpoints | None = None
) -> None:
    count = min(schedule.checkpoints, max(1, schedule.steps // _FEWEST_STEPS_BETWEEN_CHECKPOINTS))
    checkpoints, losses = {schedule.steps * k // count for k in range(1, count + 1)}, []
    if schedule.every:
        checkpoints = {*range(0, schedule.steps, schedule.every), schedule.steps}
    with torch.enable_grad():
        for step in progress.track(range(schedule.steps), label):
            losses.append(objective.step(*next(batches), schedule.rate(step), step / schedule.steps))
            if step + 1 in checkpoints:
                if checkpoint is not None and checkpoint(step + 1, sum(losses) / len(losses)):
                    return
                losses = []


class Weights(NamedTuple):
    """Some parameters, and how Adam moves them.

    Attributes:
        penalty: Adds penalty·‖w‖²/2 to the loss.
        decay: Shrinks them apart from the loss, by this times the rate (Loshchilov and Hutter 2019).
        speed: Multiplies the rate.
    """

    parameters: Sequence[Tensor]
    penalty: float = 0.0
    decay: float = 0.0
    speed: float = 1.0
    beta2: float = 0.999


class _Descent:
    def __init__(self, loss: Loss, weights: Sequence[Weights]) -> None:
        self.loss = loss
        self.states = [(AdamState(each, beta2=group.beta2), group) for group in weights for each in group.parameters]

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        loss = self.loss(x, labels, done)
        grads = torch.autograd.grad(loss, [state.parameter for state, _ in self.states])
        for (state, group), grad in zip(self.states, grads, strict=True):
            if group.decay:
                state.parameter.detach().mul_(1 - rate * group.speed * group.decay)
            state.update(grad, rate * group.speed, group.penalty)
        return loss.item()


def minimise(
    loss: Loss,
    weights: Sequence[Weights],
    batches: Batches,
    schedule: Schedule,
    label: str,
    checkpoint: Checkpoints | None = None,
) -> None:
    train(_Descent(loss, weights), batches, schedule, label, checkpoint)


def margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The log-odds of the true class."""
    if scores.shape[1] == 1:
        return (2 * labels - 1) * scores[:, 0]
    column = labels[:, None]
    return scores.gather(1, column)[:, 0] - scores.scatter(1, column, -math.inf).logsumexp(1)


def log_loss(scores: Tensor, labels: Tensor) -> Tensor:
    return functional.softplus(-margins(scores, labels)).mean()
