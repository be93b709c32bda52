"""Adam's update (Kingma and Ba 2015), with a pull towards an anchor in the same pass over memory."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pbgnet.compiling import compiled, compiled_parallel
from pbgnet.training.runtime import run_parts, thread_count

Array = np.ndarray

_BETA1, _EPSILON = 0.9, 1e-12
# Each thread of a large product has its part of the weights in its own cache, so it updates that part too.
_FEWEST_WEIGHTS_TO_SHARE = 30_000


class AdamState:
    """The moments of one float32 parameter. Each update adds pull·(parameter − anchor) to its gradient."""

    def __init__(self, parameter: Tensor, anchor: Tensor | None = None, beta2: float = 0.999) -> None:
        self.parameter, self.beta2, self.steps = parameter, beta2, 0
        value = parameter.detach()
        anchor = torch.zeros_like(value) if anchor is None else anchor.expand_as(value).contiguous()
        self.tensors = (value, anchor, torch.zeros_like(value), torch.zeros_like(value))
        fused = value.device.type == "cpu" and value.dtype == torch.float32 and value.is_contiguous()
        self.arrays = [tensor.view(-1).numpy() for tensor in self.tensors] if fused else None

    def update(self, grad: Tensor, rate: float, pull: float) -> None:
        self.steps += 1
        rate *= math.sqrt(1 - self.beta2**self.steps) / (1 - _BETA1**self.steps)
        if self.arrays is not None:
            arrays = (*self.arrays, grad.numpy().ravel())
            parts = thread_count() if len(arrays[0]) >= _FEWEST_WEIGHTS_TO_SHARE else 1
            run_parts(_update_part, _update_parts, parts, arrays, np.array([rate, pull, 1 - self.beta2], np.float32))
            return
        value, anchor, first, second = self.tensors
        grad = grad + pull * (value - anchor)
        first.lerp_(grad, 1 - _BETA1)
        second.lerp_(grad * grad, 1 - self.beta2)
        value.addcdiv_(first, second.sqrt() + _EPSILON, value=-rate)

    def update_in_units(self, grad: Tensor, rate: float, units: Tensor) -> None:
        """Each weight's step is multiplied by its own unit."""
        value = self.tensors[0]
        before = value.clone()
        self.update(grad, rate, 0.0)
        value.sub_(before).mul_(units).add_(before)


@compiled
def _update_part(part: int, parts: int, arrays: tuple[Array, ...], settings: Array) -> None:
    rate, pull, forgotten = settings[0], settings[1], settings[2]
    own = slice(len(arrays[0]) * part // parts, len(arrays[0]) * (part + 1) // parts)
    value, anchor, first, second, grad = arrays[0][own], arrays[1][own], arrays[2][own], arrays[3][own], arrays[4][own]
    single = np.float32
    for i in range(len(value)):
        g = grad[i] + pull * (value[i] - anchor[i])
        # A weight with no gradient would decay its moments into slow denormals.
        g = g if abs(g) > single(1e-17) else single(0)
        m = single(_BETA1) * first[i] + single(1 - _BETA1) * g
        m = m if abs(m) > single(1e-20) else single(0)
        v = (single(1) - forgotten) * second[i] + (forgotten * g * g + single(1e-36))
        first[i], second[i] = m, v
        value[i] -= rate * m / (np.sqrt(v) + single(_EPSILON))


@compiled_parallel
def _update_parts(parts: int, arrays: tuple[Array, ...], settings: Array) -> None:
    for part in prange(parts):
        _update_part(np.intp(part), parts, arrays, settings)
