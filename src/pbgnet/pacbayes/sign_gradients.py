"""A two-class sign network's risk and gradients on a CPU, derived by hand.

At ordinary batch sizes, autograd's bookkeeping costs more than the arithmetic does. Matrix products stay in
torch, whose threads the kernel shares, and the small steps between them use NumPy and Numba, whose calls are cheaper.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbgnet.compiling import compiled
from pbgnet.pacbayes.kernels import numba_kernel
from pbgnet.pacbayes.kernels.plan import MAX_NODES, plan_from_arrays
from pbgnet.pacbayes.layers import GaussianLayer, squares_along
from pbgnet.training.runtime import ON_AMD, thread_count

Array = np.ndarray


class Layer(NamedTuple):
    """Views of a layer's parameters. They follow changes that are made in place."""

    weight: Array
    bias: Array
    weight_log_std: Array
    bias_log_std: Array
    axes: Tensor | None

    @classmethod
    def of(cls, layer: GaussianLayer) -> "Layer":
        weight, bias = layer.weight, layer.bias
        assert bias is not None
        views = [each.detach().numpy() for each in (weight.mean, bias.mean, weight.log_std, bias.log_std)]
        return cls._make([*views, layer.axes])


class _Moments(NamedTuple):
    weight: Array
    bias: Array
    weight_variance: Any
    bias_variance: Any


def _moments(layers: list[Layer]) -> list[_Moments]:
    if layers[0].weight_log_std.ndim == 0:
        return [
            _Moments(k.weight, k.bias, math.exp(2 * k.weight_log_std.item()), math.exp(2 * k.bias_log_std.item()))
            for k in layers
        ]
    with np.errstate(over="ignore"):
        return [_Moments(k.weight, k.bias, np.exp(2 * k.weight_log_std), np.exp(2 * k.bias_log_std)) for k in layers]


def _product(a: Array, b: Array) -> Array:
    if b.shape[1] == 1:  # too little work for a call into torch
        return np.einsum("ij,jk->ik", a, b)
    return torch.mm(torch.from_numpy(a), torch.from_numpy(b)).numpy()


def _product_by_units(a: Array, b: Array) -> Array:
    """a·b, where a has a row for each unit. Each thread takes the units that it also updates, and has in its cache."""
    # On Intel's processors, torch's own division of the work is faster.
    parts = math.gcd(len(a), thread_count()) if ON_AMD else 1
    if parts == 1:
        return _product(a, b)
    left, right = a.reshape(parts, -1, len(b)), torch.from_numpy(b).expand(parts, -1, -1)
    return torch.bmm(torch.from_numpy(left), right).numpy().reshape(len(a), -1)


def _squared_lengths(rows: Array) -> Array:
    lengths = np.zeros((len(rows), 1), rows.dtype)
    for r in range(len(rows)):
        row, total = rows[r], lengths[r, 0]
        for i in range(len(row)):
            total += row[i] * row[i]
        lengths[r, 0] = total
    return lengths


_squared_lengths = compiled(_squared_lengths, fastmath={"reassoc", "contract"})


@compiled
def _ratios(sums_by_unit: Array, bias: Array, scale: Array) -> tuple[Array, Array]:
    """Each erf's argument r, and −r² for its slope. The cap keeps that exponential out of slow denormals."""
    units, rows = sums_by_unit.shape
    ratio, exponent = np.empty((rows, units), bias.dtype), np.empty((rows, units), bias.dtype)
    for r in range(rows):
        for j in range(units):
            ratio[r, j] = value = (sums_by_unit[j, r] + bias[j]) * scale[r, min(j, scale.shape[1] - 1)]
            exponent[r, j] = -min(value * value, bias.dtype.type(36))
    return ratio, exponent


@compiled
def _risk_and_slopes(outputs: Array, labels: Array) -> tuple[float, Array]:
    risk, slopes = 0.5, np.empty_like(outputs)
    for r in range(len(outputs)):
        slopes[r, 0] = (0.5 - labels[r]) / len(outputs)
        risk += slopes[r, 0] * outputs[r, 0]
    return risk, slopes


@compiled
def _through_erf(upstream: Array, bells: Array, scale: Array) -> tuple[Array, Array]:
    """The gradient in each unit's sum, and its total over the rows."""
    by_sum, by_bias = np.empty_like(bells), np.zeros(bells.shape[1], bells.dtype)
    peak = bells.dtype.type(2 / math.sqrt(math.pi))
    for r in range(len(bells)):
        for j in range(bells.shape[1]):
            by_sum[r, j] = upstream[r, j] * bells[r, j] * peak * scale[r, min(j, scale.shape[1] - 1)]
            by_bias[j] += by_sum[r, j]
    return by_sum, by_bias


def risk_and_gradients(layers: list[Layer], x: Tensor, labels: Tensor, tol: float) -> tuple[float, list[Tensor]] | None:
    """The mean of (1 − yF(x))/2, and its gradients in the order of `Network.trained_parameters`.

    None if the weights are beyond the quadrature, which the general path then deals with.
    """
    first, *rest = _moments(layers)
    rows, learned = np.ascontiguousarray(x.numpy(force=True)), layers[0].weight_log_std.ndim > 0
    if (axes := layers[0].axes) is not None:
        squares, variances = squares_along(x, axes).numpy(), np.c_[first.weight_variance, first.bias_variance]
        variance = np.einsum("uar,ua->ru", squares, variances)
    elif learned:
        squares = np.square(rows)
        variance = _product_by_units(first.weight_variance, squares.T).T + first.bias_variance
    else:
        variance = _squared_lengths(rows) * first.weight_variance + first.bias_variance
    scale = np.ascontiguousarray(1 / np.sqrt(2 * variance))
    ratio, exponent = _ratios(_product_by_units(first.weight, rows.T), first.bias, scale)
    averages = torch.from_numpy(ratio).erf().numpy()

    sums = []
    for layer in rest:
        if learned:
            unit_scale = (layer.weight_variance.sum(1) + layer.bias_variance) ** -0.5
            by_unit = unit_scale[:, None]
        else:
            by_unit = unit_scale = (layer.weight_variance * layer.weight.shape[1] + layer.bias_variance) ** -0.5
        a, b = layer.weight * by_unit, layer.bias * unit_scale
        plan = plan_from_arrays(_product(averages, a.T) + b, a, b, tol)
        if plan.nodes.max() > MAX_NODES:
            return None
        outputs, kept = numba_kernel.forward_and_keep(averages, a, b, plan)
        sums.append((layer, unit_scale, by_unit, (averages, a, b, plan, kept)))
        averages = outputs

    risk, upstream = _risk_and_slopes(averages, labels.numpy())

    by_means: list[Array] = []
    by_log_stds: list[Array] = []
    for layer, unit_scale, by_unit, (inputs, a, b, plan, kept) in reversed(sums):
        upstream, by_a, by_b = numba_kernel.backward(inputs, a, b, plan, upstream, kept)
        by_means[:0] = by_a * by_unit, by_b * unit_scale
        if learned:
            by_spread = -((by_a * a).sum(1) + by_b * b) * unit_scale**2
            by_log_stds[:0] = by_spread[:, None] * layer.weight_variance, by_spread * layer.bias_variance

    by_sum, by_bias = _through_erf(upstream, np.exp(exponent), scale)
    by_means[:0] = _product_by_units(by_sum.T, rows), by_bias
    if axes is not None:
        by_axis = np.einsum("ru,uar->ua", -2 * by_sum * ratio * scale, squares) * variances
        by_log_stds[:0] = by_axis[:, :-1].copy(), by_axis[:, -1].copy()
    elif learned:
        by_spread = -2 * by_sum * ratio * scale
        by_variance = _product_by_units(by_spread.T, squares)
        by_log_stds[:0] = by_variance * first.weight_variance, by_spread.sum(0) * first.bias_variance
    return risk, [torch.from_numpy(grad) for grad in by_means + by_log_stds]
