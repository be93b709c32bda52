"""A two-class sign network's risk and gradients on a CPU, derived by hand.

At ordinary batch sizes, autograd's bookkeeping costs more than the arithmetic does. Matrix products stay in
torch, whose threads the kernel shares, and the small steps between them use NumPy, whose calls are cheaper.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbgnet.learners.runtime import ON_AMD, thread_count
from pbgnet.pacbayes.kernels import numba_kernel
from pbgnet.pacbayes.kernels.plan import MAX_NODES, plan_from_arrays
from pbgnet.pacbayes.layers import GaussianLayer

Array = np.ndarray


class Layer(NamedTuple):
    """Views of a layer's parameters. They follow changes that are made in place."""

    weight: Array
    bias: Array
    weight_log_std: Array
    bias_log_std: Array
    axes: Array | None

    @classmethod
    def of(cls, layer: GaussianLayer) -> "Layer":
        weight, bias = layer.weight, layer.bias
        assert bias is not None
        views = [each.detach().numpy() for each in (weight.mean, bias.mean, weight.log_std, bias.log_std)]
        return cls._make([*views, None if weight.axes is None else weight.axes.numpy()])


class _Moments(NamedTuple):
    weight: Array
    bias: Array
    weight_variance: Array
    bias_variance: Array


def _moments(layers: list[Layer]) -> list[_Moments]:
    with np.errstate(over="ignore"):
        return [_Moments(k.weight, k.bias, np.exp(2 * k.weight_log_std), np.exp(2 * k.bias_log_std)) for k in layers]


def _product(a: Array, b: Array) -> Array:
    return torch.mm(torch.from_numpy(a), torch.from_numpy(b)).numpy()


def _product_by_units(a: Array, b: Array) -> Array:
    """a·b, where a has a row for each unit. Each thread takes the units that it also updates, and has in its cache."""
    # On Intel's processors, torch's own division of the work is faster.
    parts = math.gcd(len(a), thread_count()) if ON_AMD else 1
    if parts == 1:
        return _product(a, b)
    left, right = a.reshape(parts, -1, len(b)), torch.from_numpy(b).expand(parts, -1, -1)
    return torch.bmm(torch.from_numpy(left), right).numpy().reshape(len(a), -1)


def risk_and_gradients(layers: list[Layer], x: Tensor, labels: Tensor, tol: float) -> tuple[float, list[Tensor]] | None:
    """The mean of (1 − yF(x))/2, and its gradients in the order of `Network.trained_parameters`.

    None if the weights are beyond the quadrature, which the general path then deals with.
    """
    first, *rest = _moments(layers)
    rows, learned = x.detach().numpy(), first.weight_variance.ndim > 0
    if learned:
        axes = layers[0].axes
        squares = np.square(rows if axes is None else _product(rows, axes))
        variance = _product_by_units(first.weight_variance, squares.T).T + first.bias_variance
    else:
        variance = np.einsum("ij,ij->i", rows, rows)[:, None] * first.weight_variance + first.bias_variance
    scale = 1 / np.sqrt(2 * variance)
    ratio = np.add(_product_by_units(first.weight, rows.T).T, first.bias, order="C") * scale
    averages = torch.from_numpy(ratio).erf().numpy()

    sums = []
    for layer in rest:
        total = layer.weight_variance.sum(1) if learned else layer.weight_variance * layer.weight.shape[1]
        unit_scale = np.reshape(1 / np.sqrt(total + layer.bias_variance), -1)
        a, b = layer.weight * unit_scale[:, None], layer.bias * unit_scale
        plan = plan_from_arrays(_product(averages, a.T) + b, a, b, tol)
        if plan.nodes.max() > MAX_NODES:
            return None
        outputs, kept = numba_kernel.forward_and_keep(averages, a, b, plan)
        sums.append((layer, unit_scale, (averages, a, b, plan, kept)))
        averages = outputs

    upstream = np.array([[0.5 / len(rows)], [-0.5 / len(rows)]], rows.dtype)[labels.numpy()]
    risk = 0.5 + float((upstream * averages).sum())

    by_means: list[Array] = []
    by_log_stds: list[Array] = []
    for layer, unit_scale, (inputs, a, b, plan, kept) in reversed(sums):
        upstream, by_a, by_b = numba_kernel.backward(inputs, a, b, plan, upstream, kept)
        by_means[:0] = by_a * unit_scale[:, None], by_b * unit_scale
        if learned:
            by_spread = -((by_a * a).sum(1) + by_b * b) * unit_scale**2
            by_log_stds[:0] = by_spread[:, None] * layer.weight_variance, by_spread * layer.bias_variance

    # The cap keeps the exponential out of slow denormals.
    by_sum = upstream * np.exp(-np.minimum(ratio * ratio, 36)) * (2 / math.sqrt(math.pi) * scale)
    by_means[:0] = _product_by_units(by_sum.T, rows), by_sum.sum(0)
    if learned:
        by_spread = -2 * by_sum * ratio * scale
        by_variance = _product_by_units(by_spread.T, squares)
        by_log_stds[:0] = by_variance * first.weight_variance, by_spread.sum(0) * first.bias_variance
    return risk, [torch.from_numpy(grad) for grad in by_means + by_log_stds]
