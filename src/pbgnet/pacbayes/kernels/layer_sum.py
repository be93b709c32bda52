"""The layer sum, three ways behind one interface."""

import math
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pbgnet.errors import InputError
from pbgnet.pacbayes.kernels import numba_kernel, torch_kernel
from pbgnet.pacbayes.kernels.plan import MAX_NODES, Plan, error_bound, make_plan
from pbgnet.training.runtime import as_arrays

METHODS = ("exact", "enumerate", "sample")
MAX_ENUMERATED_WIDTH = 20
_DEFAULT_TOLERANCE = {torch.float32: 1e-6, torch.float64: 1e-12}
_ENUMERATED_TERMS_AT_ONCE = 1 << 22


@overload
def expected_sign(
    mean: Tensor, weight: Tensor, method: str = ..., *, return_error: Literal[False] = ..., **options: Any
) -> Tensor: ...
@overload
def expected_sign(
    mean: Tensor, weight: Tensor, method: str = ..., *, return_error: Literal[True], **options: Any
) -> tuple[Tensor, float]: ...
def expected_sign(
    mean: Tensor,
    weight: Tensor,
    method: str = "exact",
    *,
    bias: Tensor | None = None,
    return_error: bool = False,
    **options: Any,
) -> Tensor | tuple[Tensor, float]:
    """The average output of sign units with N(weight, I) weights, on independent ±1 inputs.

        F = Σ over s in {−1, 1}ᵈ of erf(w·s / √(2d)) · Πᵢ (1 + sᵢmᵢ)/2      (Letarte et al. 2019)

    Args:
        mean: (n, d), the inputs' averages m, in [−1, 1].
        weight: (out, d), the means w of the weights.
        method: "exact" (quadrature, any width), "enumerate" (width 20 at most) or "sample".
        bias: (out,), a noisy weight on a constant input; d becomes d + 1.
        return_error: Also return a bound on the absolute error of "exact".
        **options: `tol`, `backend`, `draws` and `generator`, as for `layer_sum`.

    >>> round(expected_sign(torch.ones(1, 1), torch.ones(1, 1)).item(), 4)  # erf(1/√2)
    0.6827
    """
    if mean.ndim != 2 or weight.ndim != 2 or mean.shape[1] != weight.shape[1] or mean.shape[1] == 0:
        raise InputError(
            f"expected_sign takes mean (n, d) and weight (out, d), but got {tuple(mean.shape)} "
            f"and {tuple(weight.shape)}."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise InputError(f"bias must have shape ({len(weight)},), one for each unit, not {tuple(bias.shape)}.")
    dtype = torch.promote_types(mean.dtype, weight.dtype)
    if dtype not in _DEFAULT_TOLERANCE:
        raise InputError(f"expected_sign works in float32 and float64, not {dtype}. Convert its inputs.")
    if mean.dtype != weight.dtype:
        mean, weight = mean.to(dtype), weight.to(dtype)
    if not np.abs(mean.numpy(force=True)).max(initial=0) <= 1:
        raise InputError("mean holds averages of ±1 inputs, so each must lie in [−1, 1].")
    if return_error and method != "exact":
        raise InputError(f"Only method='exact' reports an error bound, not {method!r}.")
    noise = math.sqrt(weight.shape[1] + (bias is not None))
    a = weight / noise
    b = a.new_zeros(len(a)) if bias is None else bias.to(dtype) / noise
    output = layer_sum(mean, a, b, method, **options)
    if return_error:
        return output, error_bound(a, b, options.get("tol") or _DEFAULT_TOLERANCE[dtype])
    return output


def layer_sum(
    mean: Tensor,
    a: Tensor,
    b: Tensor,
    method: str = "exact",
    *,
    tol: float | None = None,
    backend: Literal["auto", "torch"] = "auto",
    draws: int = 100,
    generator: torch.Generator | None = None,
) -> Tensor:
    """E sgn(a·s + b + Z), for Z standard normal and independent signs s with averages `mean`.

    Args:
        tol: The quadrature's error; by default 1e-6 in float32 and 1e-12 in float64.
        backend: "torch" uses the plain torch twin even on a CPU.
        draws: The number T of draws for "sample".
        generator: The source of those draws; by default torch's global one.
    """
    if method == "sample":
        return _sample(mean, a, b, draws, generator)
    if method == "enumerate":
        return _enumerate(mean, a, b)
    if method != "exact":
        raise InputError(f"method is {method!r}, but must be one of {', '.join(METHODS)}.")
    tol = _DEFAULT_TOLERANCE[mean.dtype] if tol is None else tol
    if not 0 < tol <= 0.1:
        raise InputError(f"tol is {tol!r}, but must be above 0 and at most 0.1.")
    plan = make_plan(mean, a, b, tol)
    if plan.nodes.max(initial=0) > MAX_NODES:
        if a.shape[1] <= MAX_ENUMERATED_WIDTH:
            return _enumerate(mean, a, b)
        raise InputError(
            f"These weights are not finite, or so large beside their noise that the sum needs over "
            f"{MAX_NODES:,} nodes. Scale them down, or lower the learning rate."
        )
    use_numba = backend == "auto" and mean.is_cpu
    if use_numba and not (torch.is_grad_enabled() and (mean.requires_grad or a.requires_grad or b.requires_grad)):
        means, weights, biases = as_arrays(mean, a, b)
        return torch.from_numpy(numba_kernel.forward(means, weights, biases, plan))
    return _Quadrature.apply(mean, a, b, plan, use_numba)


class _Quadrature(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mean: Tensor, a: Tensor, b: Tensor, plan: Plan, use_numba: bool) -> Tensor:
        ctx.save_for_backward(mean, a, b)
        ctx.plan, ctx.use_numba = plan, use_numba
        if not use_numba:
            return torch_kernel.forward(mean, a, b, plan)
        means, weights, biases = as_arrays(mean, a, b)
        output, ctx.kept = numba_kernel.forward_and_keep(means, weights, biases, plan)
        return torch.from_numpy(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        mean, a, b = ctx.saved_tensors
        if not ctx.use_numba:
            return *torch_kernel.backward(mean, a, b, ctx.plan, grad), None, None
        means, weights, biases, upstream = as_arrays(mean, a, b, grad)
        kept, ctx.kept = ctx.kept, None  # or a loss that the caller holds on to would hold it too
        return (
            *map(torch.from_numpy, numba_kernel.backward(means, weights, biases, ctx.plan, upstream, kept)),
            None,
            None,
        )


def _enumerate(mean: Tensor, a: Tensor, b: Tensor) -> Tensor:
    width = mean.shape[1]
    if width > MAX_ENUMERATED_WIDTH:
        raise InputError(
            f"method='enumerate' would sum 2^{width} terms; it stops at width {MAX_ENUMERATED_WIDTH}. "
            "method='exact' gives the same sum at any width."
        )
    activations = b[None, :]
    for i in range(width):
        activations = torch.cat([activations - a[:, i], activations + a[:, i]])
    outputs = torch.erf(activations / math.sqrt(2))
    sums = []
    for rows in mean.split(max(1, _ENUMERATED_TERMS_AT_ONCE >> width)):
        chance = rows.new_ones(len(rows), 1)
        for m in rows.split(1, dim=1):
            chance = torch.cat([chance * (1 - m) / 2, chance * (1 + m) / 2], dim=1)
        sums.append(chance @ outputs)
    total = torch.cat(sums)
    return total + (total.clamp(-1, 1) - total).detach()


def _sample(mean: Tensor, a: Tensor, b: Tensor, draws: int, generator: torch.Generator | None) -> Tensor:
    """The paper's estimator: ∂F/∂mᵢ ≈ the mean of sᵢ·erf(…) / (1 + sᵢmᵢ)."""
    if draws < 1:
        raise InputError(f"method='sample' needs at least one draw, but got {draws!r}.")
    m = mean[:, None, :]
    device = mean.device if generator is None else generator.device
    uniform = torch.rand(len(mean), draws, mean.shape[1], generator=generator, dtype=mean.dtype, device=device)
    signs = (uniform.to(mean.device) < (1 + m.detach()) / 2).to(mean.dtype) * 2 - 1
    # Zero in value, and the score function in gradient.
    score = ((m - m.detach()) * (signs / (1 + signs * m.detach()))).sum(2, keepdim=True)
    return (torch.erf((signs @ a.T + b) / math.sqrt(2)) * (1 + score)).mean(1)
