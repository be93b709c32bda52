"""Two published ways to a posterior. Both choose the prior's scale from a grid, and pay for that in δ."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pbgnet.certify.theorems import gibbs_certificate
from pbgnet.pacbayes.layers import GaussianLayer, gaussian_tensors, standard_normal
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.objectives import Bound
from pbgnet.pacbayes.pretraining import fit_means, mean_scores
from pbgnet.pacbayes.training import PosteriorPlan, TrainedPosterior, train_on_bound
from pbgnet.predictors.architectures import Activation
from pbgnet.tables.keys import derive_key
from pbgnet.training.loop import Length, Schedule, margins
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import BoundRows


@dataclass(frozen=True)
class ScaleGrid:
    """Prior number j ≥ 1 has variance top·exp(−j/rate), and 6/(π²j²) of δ."""

    top: float
    rate: float

    @torch.no_grad()
    def move_prior(self, network: Network) -> int:
        """Give the prior the grid's scale that is nearest the one with the least KL, and return its j."""
        parts = list(gaussian_tensors(network))
        spread = sum(float((part.variance() + (part.mean - part.prior_mean) ** 2).sum()) for part in parts)
        best = spread / sum(part.mean.numel() for part in parts)
        index = max(1, round(self.rate * math.log(self.top / best))) if 0 < best < math.inf else 1
        for part in parts:
            part.prior_log_std.fill_((math.log(self.top) - index / self.rate) / 2)
        return index


GRIDS = {"dziugaite-roy": ScaleGrid(0.1, 100.0), "langford-caruana": ScaleGrid(100.0, 10.0)}

# Ordinary training is only a start, so it is short, and never longer than the training on the bound.
_ORDINARY_EPOCHS = 10
_FEWEST_ORDINARY_STEPS = 300
_ORDINARY_BATCH_SIZE = 256
# Adam's usual rate, which keeps a wide network near its initial weights and so near its prior.
_WIDE_RATE = 1e-3
# The noise that training on the bound starts from: about the size of the initial weights.
_INITIAL_STD = 0.05
# A few sigmoid units have further to go.
_NARROW_RATE = 0.01
# The L2 penalty on the summed loss. Langford and Caruana's prior is centred on zero, so large weights cost KL.
_NARROW_DECAY = 10
# The amounts to try, in nats over all rows, for each weight.
_LOSS_INCREASES = [2.0**power for power in range(-4, 4)]
# Passes to rank them by, which certify nothing.
_TRIAL_PASSES = 3
# The cap on the noise and the prior's scale depend on each other, and settle well within so many rounds.
_MOST_ROUNDS = 200


def _ordinary_schedule(rows: BoundRows, schedule: Schedule, rate: float) -> Schedule:
    length = Length(_ORDINARY_EPOCHS, _FEWEST_ORDINARY_STEPS, most_steps=schedule.steps)
    return Schedule(length.steps(len(rows), _ORDINARY_BATCH_SIZE), _ORDINARY_BATCH_SIZE, rate)


def dziugaite_roy(
    network: Network, plan: PosteriorPlan, rows: BoundRows, schedule: Schedule, delta: float, seed: int
) -> TrainedPosterior:
    """Train as usual; then train the means, the variances and the prior's variance on the bound."""
    grid = GRIDS["dziugaite-roy"]
    fit_means(network, rows, _ordinary_schedule(rows, schedule, _WIDE_RATE), seed, weight_decay=0.0)
    with torch.no_grad():
        for part in gaussian_tensors(network):
            part.log_std.fill_(math.log(_INITIAL_STD))

    def follow() -> None:
        grid.move_prior(network)

    generator = torch_generator(seed, "noise", rows.device)
    objective = Bound(network, len(rows), delta, generator, update_prior=follow)
    posterior = train_on_bound(objective, plan, rows, schedule, seed)
    return replace(posterior, scale_index=grid.move_prior(network))


def langford_caruana(
    network: Network, plan: PosteriorPlan, rows: BoundRows, schedule: Schedule, delta: float, seed: int
) -> TrainedPosterior:
    """Train as usual; then give each weight the noise that raises the training loss by a set amount.

    Noise of variance σ² raises the loss by about H·σ²/2, with H the loss's curvature in that weight.
    No weight gets more noise than the prior has. The amount shapes only the posterior, so the bound picks it.
    """
    grid, parts = GRIDS["langford-caruana"], list(gaussian_tensors(network))
    generator = torch_generator(seed, "noise", rows.device)
    with torch.no_grad():
        for layer in network.stack:
            weight = layer.weight.mean
            weight.copy_(standard_normal(weight, generator) / math.sqrt(weight[0].numel()))
    fit_means(
        network, rows, _ordinary_schedule(rows, schedule, _NARROW_RATE), seed, weight_decay=_NARROW_DECAY / len(rows)
    )
    curvatures = _curvatures(network, rows)

    def spread(increase: float) -> int:
        index = 1
        for part in parts:
            part.prior_log_std.fill_(math.log(grid.top) / 2)
        for _ in range(_MOST_ROUNDS):
            for part, curvature in zip(parts, curvatures, strict=True):
                wanted = (2 * increase / (curvature + 1e-30)).log() / 2
                part.log_std.data.copy_(torch.minimum(wanted, part.prior_log_std - 1 / grid.rate))
            index, before = grid.move_prior(network), index
            if index == before:
                break
        return index

    def bound(increase: float) -> float:
        index = spread(increase)
        return gibbs_certificate(
            measure(network, rows, derive_key(seed, "trial"), _TRIAL_PASSES), delta, scale_index=index
        ).gibbs_bound

    return TrainedPosterior(network, scale_index=spread(min(_LOSS_INCREASES, key=bound)))


def _curvatures(network: Network, rows: BoundRows) -> list[Tensor]:
    """The Gauss–Newton diagonal of the summed log loss, for each weight and bias tensor of a dense network."""
    totals = [torch.zeros_like(part.mean) for part in gaussian_tensors(network)]
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def record(layer: GaussianLayer, x: Tensor) -> Tensor:
        inputs.append(x.detach())
        outputs.append(layer.at_mean(x))
        return outputs[-1]

    for part in rows.in_order():
        inputs.clear()
        outputs.clear()
        x, labels = rows.take(part)
        with torch.enable_grad():
            margin = margins(mean_scores(network, x, noise=record), labels)
            slopes = torch.autograd.grad(margin.sum(), outputs)
        chance = margin.detach().sigmoid()[:, None]
        for k, (below, slope) in enumerate(zip(inputs, slopes, strict=True)):
            weighted = chance * (1 - chance) * slope**2
            totals[2 * k] += ((below * below).t() @ weighted).T
            totals[2 * k + 1] += weighted.sum(0)
    return totals


@dataclass(frozen=True)
class Method:
    """A paper's way to a posterior, and the hidden layer that it used."""

    train: Callable[[Network, PosteriorPlan, BoundRows, Schedule, float, int], TrainedPosterior]
    width: int
    activation: Activation


METHODS = {
    "dziugaite-roy": Method(dziugaite_roy, 600, "relu"),
    "langford-caruana": Method(langford_caruana, 4, "sigmoid"),
}
