"""What a posterior's training minimises: the bound, or the paper's linear loss."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pbgnet.certify.inequalities import best_catoni_c
from pbgnet.errors import InputError
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.network import Network
from pbgnet.training.adam import AdamState

RAMP = 1 / 3
"""The part of training over which the KL's weight is ramped in, so that a random start can learn first."""

MOST_CATONI_C = 5.0
"""Where the risk is near zero the best C is huge, and would all but switch the KL off."""

# Finding C takes the whole KL, which costs about as much as a step, and C moves slowly.
_STEPS_BETWEEN_REWEIGHTING = 25
# ln σ moves at this fraction of the means' rate, or the noise would shrink before the means have learned.
_VARIANCE_RATE = 0.1
_LEAST_KL, _MOST_KL_WEIGHT = 1.0, 1e6
_TORCH_ONLY = "It gets two tensors, the risk and the KL, and the int n. Use torch's functions on the tensors."


class LinearLoss:
    """The Gibbs risk + weight_decay·‖w‖²/2, for a network whose variances are fixed."""

    def __init__(self, network: Network, generator: torch.Generator, weight_decay: float = 0.0) -> None:
        self.risk_and_gradients = network.gradient_function()
        self.generator, self.weight_decay = generator, weight_decay
        self.states = [AdamState(parameter) for parameter in network.trained_parameters()]

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        risk, grads = self.risk_and_gradients(x, labels, self.generator)
        for state, grad in zip(self.states, grads, strict=True):
            state.update(grad, rate, self.weight_decay)
        return risk


class Bound:
    """The Catoni form of the bound (Letarte et al. 2019). For a fixed C it is least where this is:

        L̂ + KL / (C·n)

    C follows its optimum for the running risk and KL. The KL's gradient is added in closed form, and is
    ramped in over the first `ramp` of training, so that the network learns before it is pulled back.
    Means move in units of the prior's standard deviation.

    A user's `own` function of the risk, the KL and n gives the KL its weight in the same way, by its two slopes.
    """

    def __init__(
        self,
        network: Network,
        n: int,
        delta: float,
        generator: torch.Generator,
        *,
        ramp: float = RAMP,
        variance_rate: float = _VARIANCE_RATE,
        update_prior: Callable[[], None] | None = None,
        own: Callable[..., Tensor] | None = None,
    ) -> None:
        self.network, self.n, self.delta, self.generator, self.own = network, n, delta, generator, own
        self.ramp, self.variance_rate, self.update_prior = ramp, variance_rate, update_prior
        self.parts = list(gaussian_tensors(network))
        self.spread_parts = [part for part in self.parts if part.learns_variance]
        self.means = [AdamState(part.mean, part.prior_mean) for part in self.parts]
        self.spreads = [AdamState(part.log_std) for part in self.spread_parts]
        self.risk_and_gradients = network.gradient_function()
        self.steps, self.risk = 0, 0.0

    def follow_prior(self) -> None:
        """Note what the KL's gradient takes from the prior and the axes, which seldom change."""
        self.prior_stds = [
            part.prior_log_std.exp() if part.prior_log_std.ndim else part.prior_std for part in self.parts
        ]
        self.prior_precisions = [(-2 * part.prior_log_std).exp() for part in self.spread_parts]
        first = self.network.stack[0]
        if first.axes is not None:
            along = ((-2 * first.joined("prior_log_std")).exp()[:, None] @ first.axes.square())[:, 0]
            self.prior_precisions[:2] = along[:, :-1], along[:, -1]

    def _reweight(self) -> None:
        if self.update_prior is not None:
            self.update_prior()
        self.follow_prior()
        with torch.no_grad():
            self.kl_weight = kl_weight(self.risk, float(self.network.kl()), self.n, self.delta, self.own)

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        risk, grads = self.risk_and_gradients(x, labels, self.generator)
        self.risk += (risk - self.risk) / min(self.steps + 1, _STEPS_BETWEEN_REWEIGHTING)
        if self.steps % _STEPS_BETWEEN_REWEIGHTING == 0:
            self._reweight()
        self.steps += 1

        weight = self.kl_weight * (done / self.ramp if done < self.ramp else 1.0)
        self._move_means(grads, rate, weight)
        for_spreads = self.spread_parts, self.spreads, grads[len(self.parts) :], self.prior_precisions
        for part, state, grad, precision in zip(*for_spreads, strict=True):
            by_kl = part.log_std.detach().mul(2).exp_().mul_(precision).sub_(1)
            state.update(grad.add(by_kl, alpha=weight * part.copies), rate * self.variance_rate, 0.0)
        return risk

    def _move_means(self, grads: Sequence[Tensor], rate: float, weight: float, first: int = 0) -> None:
        """Of the parts from the `first` on. `weight` is the KL's."""
        for part, state, grad, std in list(zip(self.parts, self.means, grads, self.prior_stds, strict=False))[first:]:
            if isinstance(std, Tensor):
                by_kl = (part.mean.detach() - part.prior_mean).div_(std.square())
                state.update_in_units(grad.add(by_kl, alpha=weight * part.copies), rate, std)
            else:
                state.update(grad, rate * std, weight * part.copies / std**2)


def kl_weight(risk: float, kl: float, n: int, delta: float, own: Callable[..., Tensor] | None = None) -> float:
    """The λ for which L̂ + λ·KL has the bound's direction of descent, or that of the user's `own` function."""
    # A batch with no errors must not switch the KL off, nor a hopeless start let it crush the risk.
    risk = min(max(risk, 1 / n), 0.5)
    if not math.isfinite(kl + risk):
        return 1 / n
    if own is not None:
        return _ratio_of_slopes(own, risk, kl, n)
    return 1 / (min(best_catoni_c(risk, max(kl, 0.0), n, delta), MOST_CATONI_C) * n)


@torch.enable_grad()
def _ratio_of_slopes(objective: Callable[..., Tensor], risk: float, kl: float, n: int) -> float:
    """The KL's over the risk's. The KL starts at zero, where its square root would have no slope."""
    point = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (risk, max(kl, _LEAST_KL))]
    try:
        value = objective(*point, n)
        slopes = torch.autograd.grad(value, point, allow_unused=True)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"objective failed ({error}). {_TORCH_ONLY}") from error
    doubled = (2 * point[0], point[1]), (point[0], 2 * point[1])
    if any(slope is None and objective(*each, n) != value for slope, each in zip(slopes, doubled, strict=True)):
        raise InputError(f"objective depends on the risk or the KL, and has no gradient in it. {_TORCH_ONLY}")
    by_risk, by_kl = (0.0 if slope is None else float(slope) for slope in slopes)
    if not (0 <= by_risk < math.inf and math.isfinite(by_kl)):
        raise InputError(
            f"objective has the slopes {by_risk:g} and {by_kl:g} at a risk of {risk:g} and a KL of {kl:g}. They must "
            "be finite, and it must not fall as the risk grows."
        )
    return by_kl / (max(by_risk, abs(by_kl) / _MOST_KL_WEIGHT) or 1.0)
