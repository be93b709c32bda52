"""Correlated weights in the first layer, so that a unit's posterior narrows only where its boundary needs it to.

The bound is least when a unit's covariance Σ has Σ⁻¹ = Σ₀⁻¹ + 2·(∂L̂/∂Σ)/λ, where Σ₀ is the prior's and λ is the KL's
weight. A row x has the variance xᵀΣx, so ∂L̂/∂Σ is the mean of xxᵀ, weighted by what more variance would cost each row.
The eigenvectors of that sum are the best axes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pbgnet.limits import MAX_CORRELATED_INPUTS
from pbgnet.pacbayes import relevance
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.objectives import Bound
from pbgnet.training.adam import AdamState
from pbgnet.training.rows import BoundRows

# The points in training at which the axes follow the boundary. After the last, the variances need time to settle.
_ROTATIONS = (0.0, 0.2, 0.45, 0.7)
# The axes hardly change with more rows.
_MOST_ROWS = 8000
# Sampled slopes are averaged over at least this many draws of a row.
_FEWEST_DRAWS = 6000
# Every row is multiplied by all the axes, so more numbers than this in them would take too long.
_MOST_NUMBERS = 450_000


def can_correlate(network: Network) -> bool:
    units, inputs = network.stack[0].weight.mean.shape
    return inputs <= MAX_CORRELATED_INPUTS and units * (inputs + 1) ** 2 <= _MOST_NUMBERS


class CorrelatedBound(Bound):
    """The bound, where each unit of the first layer has axes of its own. Adam finds the variance along each.

    That layer's means move at `noise_rate` times the rate, in units of their noise.
    """

    def __init__(
        self,
        network: Network,
        rows: BoundRows,
        delta: float,
        generator: torch.Generator,
        noise_rate: float,
        **more: Any,
    ) -> None:
        self.layer = network.stack[0]
        units, inputs = self.layer.weight.mean.shape
        self.axes = self.layer.axes = torch.eye(inputs + 1).repeat(units, 1, 1).to(self.layer.weight.mean)
        self.rows, self.rotations = rows[:_MOST_ROWS], list(_ROTATIONS)
        self.prior_mean, self.noise_rate = self.layer.joined("prior_mean"), noise_rate
        self.prior_precision = (-2 * self.layer.joined("prior_log_std")).exp()
        self.along = AdamState(torch.zeros_like(self.prior_mean))
        super().__init__(network, rows.half.unit_count, delta, generator, **more)

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        risk = super().step(x, labels, rate, done)
        if self.rotations and done >= self.rotations[0]:
            self.rotations.pop(0)
            self._rotate(self._risk_by_covariance())
        return risk

    @torch.no_grad()
    def _reweight(self) -> None:
        """A linear model's scale changes no prediction, and descent would be slow to find the one with the least KL."""
        if len(self.network.stack) == 1:
            moments = self.layer.joined("mean").square() + self.layer.marginal_variance()
            relevance.scale(self.layer, float((moments * self.prior_precision).mean()) ** -0.5)
        super()._reweight()

    @torch.no_grad()
    def _move_means(self, grads: Sequence[Tensor], rate: float, weight: float, first: int = 0) -> None:
        """The first layer moves along its axes, in units of its noise there. That is nearly Newton's method."""
        super()._move_means(grads, rate, weight, first=2)
        weights, biases = self.parts[:2]
        by_kl = (torch.column_stack([weights.mean, biases.mean]) - self.prior_mean).mul_(self.prior_precision)
        grad = torch.column_stack(list(grads[:2])).add_(by_kl, alpha=weight * weights.copies)
        self.along.update((grad[:, None] @ self.axes)[:, 0], rate * self.noise_rate, 0.0)
        along = self.along.parameter
        move = (self.axes @ along.mul_(torch.column_stack([weights.log_std, biases.log_std]).exp_())[..., None])[..., 0]
        weights.mean.add_(move[:, :-1])
        biases.mean.add_(move[:, -1])
        along.zero_()

    def _risk_by_covariance(self) -> Tensor:
        """∂L̂/∂Σ for each unit. Since Σ = A·diag(σ²)·Aᵀ, the slope in the axes A is 2·(∂L̂/∂Σ)·A·diag(σ²)."""
        rows, slope = self.rows, torch.zeros_like(self.axes)
        passes = 1 if self.network.exact else -(-_FEWEST_DRAWS // len(rows))
        self.axes.requires_grad_()
        for part in passes * rows.in_order(self.axes[..., 0].numel()):
            risk = self.network.training_risk(*rows.take(part), self.generator).sum()
            slope += torch.autograd.grad(risk, self.axes)[0]
        self.axes.requires_grad_(False)
        variance = (2 * self.layer.joined("log_std").detach()).exp()
        return (slope / variance[:, None]) @ self.axes.mT / (2 * passes * len(rows))

    @torch.no_grad()
    def _rotate(self, slope: Tensor) -> None:
        weight = self.kl_weight * self.layer.weight.copies
        wanted = (weight * torch.diag_embed(self.prior_precision) + slope + slope.mT).cpu().double()
        if not wanted.isfinite().all():  # training has diverged, which the search reports
            return
        axes = torch.linalg.eigh(wanted).eigenvectors.to(self.axes)
        # Each new axis starts from the precision that the posterior had along it.
        precision = (-2 * self.layer.joined("log_std")).exp()[:, None] @ (self.axes.mT @ axes).square()
        weights, biases = gaussian_tensors(self.layer)
        weights.log_std.copy_(-precision[:, 0, :-1].log() / 2)
        biases.log_std.copy_(-precision[:, 0, -1].log() / 2)
        self.axes.copy_(axes)
        self.along = AdamState(self.along.parameter)
        self.follow_prior()
