"""The quadrature in plain torch, for any device, a bounded piece at a time."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pbgnet.pacbayes.kernels.plan import Plan

_PIECE_FACTORS = 1 << 21


def forward(mean: Tensor, a: Tensor, b: Tensor, plan: Plan) -> Tensor:
    settled = torch.from_numpy(plan.settled).to(mean.device)
    sums = torch.zeros_like(settled)
    for rows, units, u, weights in _pieces(mean, plan):
        sums[rows, units] += _partial_sum(mean[rows], a[units], b[units], u, weights)
    return torch.where(settled == 0, sums.clamp(-1, 1), settled)


def backward(mean: Tensor, a: Tensor, b: Tensor, plan: Plan, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    grad = grad * torch.from_numpy(plan.settled == 0).to(mean.device)
    grad_mean, grad_a, grad_b = torch.zeros_like(mean), torch.zeros_like(a), torch.zeros_like(b)
    for rows, units, u, weights in _pieces(mean, plan):
        # Each piece is computed again, so that only one piece's graph is ever alive.
        piece = [part.detach().requires_grad_() for part in (mean[rows], a[units], b[units])]
        with torch.enable_grad():
            sums = _partial_sum(piece[0], piece[1], piece[2], u, weights)
        by_mean, by_a, by_b = torch.autograd.grad(sums, piece, grad[rows, units])
        grad_mean[rows] += by_mean
        grad_a[units] += by_a
        grad_b[units] += by_b
    return grad_mean, grad_a, grad_b


def _partial_sum(mean: Tensor, a: Tensor, b: Tensor, u: Tensor, weights: Tensor) -> Tensor:
    angle = u[:, :, None] * a[:, None, :]
    imaginary = mean[:, None, None, :] * angle.sin()
    product = torch.complex(angle.cos().expand_as(imaginary), imaginary).prod(-1)
    phase = u * b[:, None]
    return ((product.real * phase.sin() + product.imag * phase.cos()) * weights).sum(-1)


def _pieces(mean: Tensor, plan: Plan) -> Iterator[tuple[Tensor, slice, Tensor, Tensor]]:
    """Rows, units, and those units' nodes and weights."""
    if len(plan.rows) == 0:
        return
    width, most = max(1, mean.shape[1]), int(plan.nodes.max())
    node_count = max(1, min(most, _PIECE_FACTORS // width))
    unit_count = max(1, min(len(plan.nodes), _PIECE_FACTORS // (width * node_count)))
    row_count = max(1, _PIECE_FACTORS // (width * node_count * unit_count))
    active = torch.from_numpy(plan.rows).to(mean.device)
    for first_unit in range(0, len(plan.nodes), unit_count):
        units = slice(first_unit, first_unit + unit_count)
        step, nodes = torch.from_numpy(plan.step[units, None]), torch.from_numpy(plan.nodes[units, None])
        for first_node in range(0, int(nodes.max()), node_count):
            middle = torch.arange(first_node, min(most, first_node + node_count), dtype=torch.float64) + 0.5
            u = middle * step
            weights = (2 / math.pi * torch.exp(-u * u / 2) / middle * (middle < nodes)).to(mean)
            u = u.to(mean)
            for rows in active.split(row_count):
                yield rows, units, u, weights
