"""The bounds of `certify/inequalities.py` on tensors, with gradients. They train, and no certificate rests on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet.certify import inequalities
from pbgnet.claims.evidence import CATONI_GRID
from pbgnet.pacbayes.building import float64_device

# The slope of kl⁻¹ is infinite at a risk of 0 or 1, and at a budget of 0.
_EDGE = 1e-12


def binary_kl(q: Tensor, p: Tensor) -> Tensor:
    q = q + (q.clamp(_EDGE, 1 - _EDGE) - q).detach()
    return q * (q / p).log() + (1 - q) * ((1 - q) / (1 - p)).log()


def kl_inverse(q: Tensor, budget: Tensor) -> Tensor:
    """Its value is the plain one. Its gradient is implicit: that of a Newton step on kl(q‖p) = budget, at the root."""
    values = (each.detach().cpu().numpy() for each in (q.clamp(0, 1), budget))
    root = torch.as_tensor(np.vectorize(inequalities.kl_inverse, "d")(*values)).to(q)
    p = root.clamp(_EDGE, 1 - _EDGE)
    step = (budget - binary_kl(q, p)) * p * (1 - p) / (p - q.detach()).clamp(min=_EDGE)
    return root + (step - step.detach())


def complexity(kl: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    return (kl + (2 * n.sqrt() / delta).log()) / n


def seeger_bound(risk: Tensor, kl: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    return kl_inverse(risk, complexity(kl, n, delta))


def catoni_bound(risk: Tensor, kl: Tensor, n: Tensor, delta: Tensor, c: Tensor) -> Tensor:
    return _at_most_one(_catoni_form(risk, complexity(kl, n, delta), c))


def catoni_grid_bound(risk: Tensor, cost: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    budget = (cost + math.log(len(CATONI_GRID)) - delta.log()).clamp(min=0) / n
    return _at_most_one(torch.stack([_catoni_form(risk, budget, c / n.sqrt()) for c in CATONI_GRID]).amin(0))


def mcallester_bound(risk: Tensor, kl: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    return _at_most_one(risk + (complexity(kl, n, delta) / 2).sqrt())


def tandem_bound(tandem_risk: Tensor, kl: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    return _at_most_one(4 * seeger_bound(tandem_risk, 2 * kl, n, delta))


def single_draw_bound(risk: Tensor, log_ratio: Tensor, n: Tensor, delta: Tensor) -> Tensor:
    return kl_inverse(risk, complexity(log_ratio, n, delta).clamp(min=0))


def sampled_risk_bound(mean: Tensor, terms: Tensor, delta: Tensor) -> Tensor:
    return kl_inverse(mean, -delta.log() / terms)


def _catoni_form(risk: Tensor, budget: Tensor, c: Tensor) -> Tensor:
    return (-c * risk - budget).expm1() / (-c).expm1()


def _at_most_one(bound: Tensor) -> Tensor:
    """It keeps its gradient, so that training can leave a start at which the bound says nothing."""
    return bound - (bound - 1).relu().detach()


def on_tensors(function: Callable[..., Tensor], arguments: Sequence[Any]) -> Tensor:
    """One of these functions, in float64. The result has the type and the device of the first tensor."""
    first = next(each for each in arguments if isinstance(each, Tensor))
    tensors = (torch.as_tensor(each, dtype=torch.float64, device=float64_device(first.device)) for each in arguments)
    return function(*tensors).to(first.device, first.dtype if first.is_floating_point() else torch.float64)
