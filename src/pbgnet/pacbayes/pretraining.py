"""Ordinary training of a network's mean weights."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from pbgnet.pacbayes.gaussian import ACTIVATIONS, run_layers
from pbgnet.pacbayes.layers import GaussianLayer, gaussian_tensors, no_noise, standard_normal
from pbgnet.pacbayes.network import Network, predicted
from pbgnet.training.loop import Schedule, Weights, log_loss, margins, minimise
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import Rows

PROBE_ROWS = 512
"""Enough rows to tell the typical size of a layer's inputs."""

# The margin is judged by this quantile of the rows' distances from the boundary, which a few errors cannot move.
_NEAREST_ROWS = 0.1
# Rows are pushed by this part of that margin, so that most stay on their own side.
_PUSH_OF_MARGIN = 0.7
# No push is longer than this part of a row's length.
_MOST_PUSH = 0.12
# Classes that overlap by this error have no margin to widen, and get no push.
_MOST_PUSHED_ERROR = 0.15
# The L2 penalty on the summed loss. It is slight, since pushes and noise regularise a hidden layer.
_DECAY = 0.2
# A linear model has only its penalty, which is that of a standard normal prior.
_LINEAR_DECAY = 1.0
# The hidden units' noise for each unit of the gap between unseen and seen rows' errors.
_NOISE_OF_GAP = 15.0
# Less noise than this is not worth drawing.
_LEAST_NOISE = 0.4
# More would drown the units, whose inputs are about one in size.
_MOST_NOISE = 1.5
# The trial's errors are measured on at most this many rows, which is precise enough to choose a regulariser.
_MOST_TRIAL_ROWS = 4096
# The trial takes this many times fewer steps than the training that follows.
_TRIAL_SAVING = 4
# A sign unit trains as tanh for this part of the steps,
_STEEPEN_FROM = 0.5
# steepens for this part, and is a true sign for the rest, so that the last steps train the network that is used.
_STEEPEN_FOR = 0.3
# Its slope grows by this much. A steeper one would leave too few rows with a gradient.
_ADDED_STEEPNESS = 3


def means(network: Network) -> list[Tensor]:
    return [part.mean for part in gaussian_tensors(network)]


def _activation(name: str, done: float) -> Callable[[Tensor], Tensor]:
    """A sign starts as tanh, steepens, and ends as a sign with a steep tanh's gradient."""
    if name != "sign":
        return ACTIVATIONS[name]
    steepness = 1 + _ADDED_STEEPNESS * min(1.0, max(0.0, (done - _STEEPEN_FROM) / _STEEPEN_FOR))

    def softened(values: Tensor) -> Tensor:
        soft = torch.tanh(values * steepness)
        return soft if done < _STEEPEN_FROM + _STEEPEN_FOR else soft + (ACTIVATIONS["sign"](values) - soft).detach()

    return softened


def mean_scores(network: Network, x: Tensor, done: float = 1.0, noise: Callable[..., Tensor] = no_noise) -> Tensor:
    activate = _activation(network.activation, done)
    return run_layers(network.stack, x, noise, activate, network.image_shape)


@torch.no_grad()
def unit_noise_gains(network: Network, x: Tensor) -> list[float]:
    """For each layer, the typical noise in its outputs if each of its weights had variance one."""
    gains = []

    def record(layer: GaussianLayer, inputs: Tensor) -> Tensor:
        ones = torch.ones_like(layer.weight.mean[:1])
        gains.append(math.sqrt(1 + float(layer.apply_weights(inputs * inputs, ones, None).mean())))
        return layer.at_mean(inputs)

    mean_scores(network, x, noise=record)
    return gains


def fit_means(
    network: Network, rows: Rows, schedule: Schedule, seed: int, *, weight_decay: float, head_only: bool = False
) -> None:
    """Minimise the log loss."""

    def loss(x: Tensor, labels: Tensor, done: float) -> Tensor:
        return log_loss(mean_scores(network, x, done), labels)

    weights = Weights(means(network)[-2:] if head_only else means(network), weight_decay)
    minimise(loss, [weights], rows.minibatches(schedule, seed), schedule, "Training the means")


def _start_afresh(network: Network, sample: Tensor, seed: int) -> None:
    """Hidden units that start in the bend of their activation, on rows like these."""
    generator = torch_generator(seed, "pretraining", sample.device)
    *hidden, last = network.stack
    with torch.no_grad():
        for layer in network.stack:
            weight = layer.weight.mean
            spread = weight[0].numel() ** -0.5 if layer.position else 0.5 / unit_noise_gains(network, sample)[0]
            weight.copy_(standard_normal(weight, generator) * (spread if hidden else 0))
            assert layer.bias is not None
            layer.bias.mean.copy_(standard_normal(layer.bias.mean, generator) * (0 if layer is last else 4 * spread))


def _learn(
    network: Network, rows: Rows, schedule: Schedule, seed: int, label: str, push: float = 0.0, noise: float = 0.0
) -> None:
    """`push` caps how far a row moves, as a part of its length. `noise` is added to the hidden units at first."""
    sample, generator = rows.take(slice(PROBE_ROWS))[0], torch_generator(seed, "hidden noise", rows.device)
    _start_afresh(network, sample, seed)
    most_push = 0.0 if sample.is_sparse else push * float(sample.norm()) / math.sqrt(len(sample))

    def loss(x: Tensor, labels: Tensor, done: float) -> Tensor:
        def noisy(layer: GaussianLayer, inputs: Tensor) -> Tensor:
            values = layer.at_mean(inputs)
            if layer is network.layers[-1] or noise < _LEAST_NOISE:
                return values
            return values + noise * min(1.0, 2 * (1 - done)) * standard_normal(values, generator)

        if most_push:
            x = x.detach().requires_grad_()
            margin = margins(mean_scores(network, x, done), labels)
            slope = torch.autograd.grad(margin.sum(), x)[0]
            steepness = slope.norm(dim=1) + 1e-12
            distance = float((margin.detach() / steepness).quantile(_NEAREST_ROWS))
            x = x.detach() - slope * (min(max(0.0, _PUSH_OF_MARGIN * distance), most_push) / steepness)[:, None]
        return log_loss(mean_scores(network, x, done, noisy), labels)

    decay = _DECAY if len(network.stack) > 1 else _LINEAR_DECAY
    minimise(loss, [Weights(means(network), decay / len(rows))], rows.minibatches(schedule, seed), schedule, label)


@torch.no_grad()
def _error(network: Network, rows: Rows) -> float:
    parts = (rows.take(part) for part in rows.in_order())
    return sum(int((predicted(mean_scores(network, x)) != labels).sum()) for x, labels in parts) / len(rows)


def fit_regularised(network: Network, rows: Rows, schedule: Schedule, seed: int) -> None:
    """Minimise the log loss, regularised in the way that a short trial on four fifths of the rows suggests.

    Classes that lie apart get a margin: each row is pushed towards the boundary (Goodfellow et al. 2015), by
    a part of the nearest rows' distance from it. A network that learns rows by heart gets noisy hidden units.
    """
    held, push, noise = rows.half.cut_before(min(len(rows) // 5, _MOST_TRIAL_ROWS)), 0.0, 0.0
    if held and len(network.stack) > 1:
        _learn(
            network, rows[held:], replace(schedule, steps=1 + schedule.steps // _TRIAL_SAVING), seed, "Sizing the prior"
        )
        unseen, seen = _error(network, rows[:held]), _error(network, rows[held : held + _MOST_TRIAL_ROWS])
        push = _MOST_PUSH * max(0.0, 1 - unseen / _MOST_PUSHED_ERROR)
        noise = min(_MOST_NOISE, _NOISE_OF_GAP * (unseen - seen))
    _learn(network, rows, schedule, seed, "Learning the prior", push, noise)
