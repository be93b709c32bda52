"""The one training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pbgnet import progress
from pbgnet.learning.rows import Rows
from pbgnet.sample.keys import derive_key

# Enough points for a smooth curve.
_CHECKPOINTS = 40
# A mean over fewer steps is too noisy to plot or to stop on.
_FEWEST_STEPS_BETWEEN_CHECKPOINTS = 10
# The rate warms up over one part in this many of the steps, while Adam's moments settle.
_WARM_UP_PARTS = 50


class Objective(Protocol):
    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        """Take one step when a fraction `done` of training is over, and return the batch's loss."""


@dataclass(frozen=True)
class Schedule:
    """Adam's rate warms up briefly, and then falls to zero along a cosine."""

    steps: int
    batch_size: int
    learning_rate: float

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

    def steps(self, rows: int, batch_size: int, epochs: float | None = None) -> int:
        """The user's own `epochs` are taken as they are."""
        if epochs is not None:
            return steps_in(epochs, rows, batch_size)
        return min(max(steps_in(self.epochs, rows, batch_size), self.fewest_steps), self.most_steps)


def train(
    objective: Objective,
    rows: Rows,
    schedule: Schedule,
    seed: int,
    label: str,
    checkpoint: Callable[[int, float], bool] | None = None,
) -> None:
    """Run the schedule. Now and then `checkpoint(step, mean loss since the last)` is asked whether to stop."""
    batches = rows.minibatches(schedule.batch_size, np.random.default_rng(derive_key(seed, "batches")))
    count = min(_CHECKPOINTS, max(1, schedule.steps // _FEWEST_STEPS_BETWEEN_CHECKPOINTS))
    checkpoints, losses = {schedule.steps * k // count for k in range(1, count + 1)}, []
    with torch.enable_grad(), progress.task(label, schedule.steps) as advance:
        for step in range(schedule.steps):
            losses.append(objective.step(*next(batches), schedule.rate(step), step / schedule.steps))
            if step + 1 in checkpoints:
                advance(len(losses))
                if checkpoint is not None and checkpoint(step + 1, sum(losses) / len(losses)):
                    return
                losses = []
