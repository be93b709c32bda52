"""Correlated weights for a linear model, so that its posterior narrows only where the boundary needs it to.

The bound is least when the covariance Σ has Σ⁻¹ = I/σ₀² + 2Cn·∂L̂/∂Σ. A row x has the variance xᵀΣx, so ∂L̂/∂Σ is the
mean of xxᵀ, weighted by what more variance would cost each row. Its eigenvectors are the best axes.
"""

from typing import Any

import torch
from torch import Tensor

from pbgnet.pacbayes.layers import GaussianLayer
from pbgnet.pacbayes.network import Network, error_probability
from pbgnet.pacbayes.objectives import Bound
from pbgnet.training.rows import BoundRows

# The points in training at which the axes follow the boundary. After the last, the variances need time to settle.
_TURNS = (0.0, 0.3, 0.5, 0.7)
# The means start from a convex fit, so ln σ need not wait for them as long as it usually does.
_VARIANCE_RATE = 0.25
# The axes hardly change with more rows.
_MOST_ROWS = 20_000
# With more than two classes, each row's cost is sampled.
_DRAWS = 4


class CorrelatedBound(Bound):
    """The bound, for a linear model whose classes share one set of axes. Adam finds the variance along each."""

    def __init__(
        self, network: Network, rows: BoundRows, delta: float, generator: torch.Generator, **more: Any
    ) -> None:
        (self.layer,) = network.stack
        self.axes = self.layer.weight.axes = torch.eye(rows.width).to(self.layer.weight.mean)
        self.rows, self.turns = rows[:_MOST_ROWS], list(_TURNS)
        super().__init__(network, rows.half.unit_count, delta, generator, variance_rate=_VARIANCE_RATE, **more)

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        if self.turns and done >= self.turns[0]:
            self.turns.pop(0)
            self._turn(_risk_by_covariance(self.layer, self.rows, self.generator))
        return super().step(x, labels, rate, done)

    @torch.no_grad()
    def _turn(self, slope: Tensor) -> None:
        if not slope.isfinite().all():  # training has diverged, which the search reports
            return
        axes, log_std = torch.linalg.eigh(slope).eigenvectors.to(self.axes), self.layer.weight.log_std
        # Each new axis starts from the precision that the posterior had along it.
        precision = (-2 * log_std).exp() @ (self.axes.T @ axes).square()
        log_std.copy_(-precision.log() / 2)
        self.axes.copy_(axes)


def _risk_by_covariance(layer: GaussianLayer, rows: BoundRows, generator: torch.Generator) -> Tensor:
    """∂L̂/∂Σ up to a factor, summed over the classes, in float64 on the CPU."""
    slope = torch.zeros(rows.width, rows.width, dtype=torch.float64)
    for part in rows.in_order(len(layer.weight.mean)):
        x, labels = rows.take(part)
        with torch.no_grad():
            mean, std = layer.moments(x)
        variance = std.square().requires_grad_()
        risks = [error_probability(mean, variance.sqrt(), labels, generator).sum() for _ in range(_DRAWS)]
        (costs,) = torch.autograd.grad(risks, variance)
        x = x.to_dense().cpu().double()
        slope += x.T @ (costs.sum(1, keepdim=True).cpu() * x)
    return slope
