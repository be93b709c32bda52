"""Finding a start from which a random prior's hidden units can train on the bound.

A hidden unit is useless until several have moved together, while each move costs KL at once. So training on the bound
alone stays at the prior. Here several networks start sharp and fit the rows first. The KL's weight then rises, and the
units that are not worth their KL are pruned. The network with the least bound is kept. It shapes only the posterior and
the choice that `relevance.py` pays for, so the restarts cost no δ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from pbgnet.certify.inequalities import seeger_bound
from pbgnet.pacbayes import relevance
from pbgnet.pacbayes.building import build
from pbgnet.pacbayes.layers import dense, gaussian_tensors, standard_normal
from pbgnet.pacbayes.network import Network, error_probability
from pbgnet.pacbayes.objectives import kl_weight
from pbgnet.pacbayes.priors import PriorPlan
from pbgnet.predictors.architectures import Architecture
from pbgnet.training.adam import AdamState
from pbgnet.training.loop import Schedule, train
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import BoundRows

# Small networks cost little more together than one alone, since a step's time goes into calls.
_MOST_RESTARTS, _FEWEST_RESTARTS, _WEIGHTS_IN_ALL = 8, 2, 6000
# The noise starts at this share of the weights' size.
_FIRST_NOISE = 0.1
# The loss passes from a log loss to the error over this part of training,
_FITTING = 0.4
# and the KL's weight rises from this share to the whole, as a square, over this part.
_FIRST_KL_SHARE, _KL_RAMP = 0.02, 0.45
# The log loss is −ln(1 − this·error), so that a hopeless row has a finite loss.
_NEARLY_ONE = 0.98
# Until pruning has had its chance, a tree's layer counts as at most so many copies, or its KL would crush it.
_FIRST_COPIES, _COPIES_GROW_FROM, _GROWTH_OF_COPIES = 6.0, 0.6, 16.0
# Units are pruned in this part of training, at so many points, by their effect on so many rows.
_PRUNING, _PRUNINGS, _PRUNING_ROWS = (0.3, 0.85), 24, 768
_STEPS_BETWEEN_REWEIGHTING, _STEPS_BETWEEN_PRIORS = 48, 8
_MOST_RANKING_ROWS = 8192
# Gradients change quickly as units sharpen, so Adam forgets sooner than usual.
_BETA2 = 0.99


@dataclass
class _Layer:
    """One layer of every restart.

    Attributes:
        values: (2, restarts, inputs + 1, units): the means and ln σ, with the biases as the last input.
        reads: (restarts, inputs + 1, 1): 0 for an input that was pruned, and otherwise 1.
        alive: (restarts, 1, units): likewise for its units. It is a view of what the next layer `reads`.
    """

    values: Tensor
    reads: Tensor
    alive: Tensor


class Restarts:
    """Several posteriors that train at once, with each unit's sum taken for a Gaussian."""

    def __init__(
        self, prior: PriorPlan, rows: BoundRows, delta: float, seed: int, own: Callable[..., Tensor] | None
    ) -> None:
        self.architecture, self.prunes, self.rows = prior.architecture, prior.recipe == "ard", rows
        self.n, self.delta, self.own = rows.half.unit_count, delta, own
        self.generator, self.steps = torch_generator(seed, "restarts", rows.device), 0
        self.is_tree = self.architecture.family == "sign"
        sizes, count = self.architecture.sizes, _WEIGHTS_IN_ALL // self.architecture.weight_count()
        count = min(max(count, _FEWEST_RESTARTS), _MOST_RESTARTS if len(sizes) > 2 else _FEWEST_RESTARTS)
        self.risk = torch.full((count,), 0.5, dtype=torch.float32, device=rows.device)
        reads = [self.risk.new_ones(count, size + 1, 1) for size in sizes]
        self.layers = [
            _Layer(self._first_values(k, count), own, above[:, :-1].mT)
            for k, (own, above) in enumerate(pairwise(reads))
        ]
        self.states = [AdamState(layer.values, beta2=_BETA2) for layer in self.layers]
        # Half of the restarts give each input a prior variance of its own. That pays only if some inputs are idle.
        self.by_input = (torch.arange(count, device=rows.device)[:, None, None] % 2 == 0) & self.prunes
        self.pruned = 0
        self._reweight(0.0)

    def _first_values(self, k: int, count: int) -> Tensor:
        """The output layer starts at zero, and the first layer's hyperplanes go through the rows."""
        inputs, units = self.architecture.sizes[k : k + 2]
        mean = standard_normal(self.risk.new_empty(count, inputs + 1, units), self.generator)
        sizes = torch.full_like(mean, inputs**-0.5)
        if k == 0:
            x = self.rows.take(slice(_PRUNING_ROWS))[0]
            sizes[:, :-1] = (len(x) / max(float(x.square().sum()), 1e-12)) ** 0.5
            picked = torch.randint(len(x), (count * units,), generator=self.generator, device=x.device)
            through = x.index_select(0, picked).to_dense().view(count, units, -1).mT
            mean[:, -1] = -(through * (mean * sizes)[:, :-1]).sum(1) / sizes[:, -1]
        is_output = k == len(self.architecture.sizes) - 2
        return torch.stack([mean * sizes * (not is_output), (_FIRST_NOISE * sizes).log()]).requires_grad_()

    def _run(self, x: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """Each hidden layer's mean outputs, and the scores' means and variances: (restarts, rows, units)."""
        mean, log_std = self.layers[0].values
        mean, variance = _affine(x, mean), _affine(x * x, (2 * log_std).exp())
        hidden = []
        for layer in self.layers[1:]:
            weight, log_std = layer.values
            weight, noise = weight * layer.reads, (2 * log_std).exp() * layer.reads
            if self.architecture.activation == "relu":
                outputs = torch.addcmul(mean, variance.sqrt(), standard_normal(mean, self.generator)).relu()
                hidden.append(outputs)
                variance = torch.baddbmm(noise[:, -1:], outputs.square(), noise[:, :-1])
            else:
                hidden.append(outputs := torch.erf(mean * (2 * variance).rsqrt()))
                variance, flips = noise.sum(1, keepdim=True), 1.0001 - outputs.square()
                if layer is self.layers[-1] and weight.shape[-1] > 1:  # the classes share these signs' noise
                    outputs = torch.addcmul(outputs, flips.sqrt(), standard_normal(flips, self.generator))
                else:
                    variance = torch.baddbmm(variance, flips, weight[:, :-1].square())
            mean = torch.baddbmm(weight[:, -1:], outputs, weight[:, :-1])
        return hidden, mean, variance

    def _errors(self, x: Tensor, labels: Tensor) -> Tensor:
        _, mean, variance = self._run(x)
        return error_probability(mean, variance.sqrt(), labels, self.generator)

    def _copies(self) -> list[Tensor]:
        """Of each layer, in each restart."""
        widths = [layer.alive.sum(2, keepdim=True) for layer in self.layers]
        above = [widths[k + 1 : -1] if self.is_tree else [] for k in range(len(widths))]
        return [math.prod(each, start=torch.ones_like(widths[0])) for each in above]

    @torch.no_grad()
    def _best_priors(self) -> list[tuple[Tensor, Tensor]]:
        """For each layer, the prior's means and variances that give the least KL."""
        found = []
        for layer in self.layers:
            weights, log_std = layer.values
            mean = torch.zeros_like(weights)
            votes = self.prunes and self.architecture.has_votes and layer is self.layers[-1] and self.pruned > 0
            if votes:
                sizes, counted = weights[:, :-1].abs(), layer.reads[:, :-1]
                usual = (sizes * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True)
                mean[:, :-1] = weights[:, :-1].sign() * usual
            shift = weights - mean
            moments = torch.addcmul((2 * log_std).exp(), shift, shift).mul_(layer.alive).sum(2, keepdim=True)
            moments /= layer.alive.sum(2, keepdim=True)
            # These have a variance for their biases alone.
            pooled = slice(-1) if votes or (self.prunes and layer is self.layers[0]) else slice(None)
            variance, counted = moments.clone(), layer.reads[:, pooled]
            variance[:, pooled] = (moments[:, pooled] * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True)
            if layer is self.layers[0]:
                least = moments.amax(1, keepdim=True) / 4 ** (relevance.LEVELS - 1)
                variance = torch.where(self.by_input, moments.maximum(least), variance)
            found.append((mean, variance))
        return found

    @torch.no_grad()
    def _kl(self) -> Tensor:
        """At the best variances, each weight's is ln(σ₀/σ)."""
        by_layer = zip(self.layers, self._best_priors(), self._copies(), strict=True)
        terms = (
            (variance.log() / 2 - layer.values[1]) * layer.reads * layer.alive * copies
            for layer, (_, variance), copies in by_layer
        )
        return torch.stack([each.sum((1, 2)) for each in terms]).sum(0)

    def _reweight(self, done: float) -> None:
        found = zip(self.risk.tolist(), self._kl().tolist(), strict=True)
        weights = self.risk.new_tensor([kl_weight(risk, kl, self.n, self.delta, self.own) for risk, kl in found])
        # Near chance, the bound's own weight would keep a network there.
        share = _FIRST_KL_SHARE + (1 - _FIRST_KL_SHARE) * min(1.0, done / _KL_RAMP) ** 2
        self.kl_weights = share * weights.clamp(max=2 / self.n)
        self.most_copies = _FIRST_COPIES * math.exp(_GROWTH_OF_COPIES * max(0.0, done - _COPIES_GROW_FROM))
        self._follow_priors()

    @torch.no_grad()
    def _follow_priors(self) -> None:
        """For each layer: its prior's mean, the KL's weight with and without its precision, and steps' units."""
        self.pulls = []
        for layer, copies, (mean, variance) in zip(self.layers, self._copies(), self._best_priors(), strict=True):
            weight = self.kl_weights[:, None, None] * copies.clamp(max=self.most_copies) * layer.reads * layer.alive
            # An idle input's weights move in smaller steps, but can still come back.
            units = (variance * variance.amax(1, keepdim=True)) ** 0.25
            if layer is self.layers[-1]:
                units = units.maximum(layer.values[0].square().mean((1, 2), keepdim=True).sqrt())
            self.pulls.append((mean, (weight / variance, weight), torch.stack([units, torch.ones_like(units)])))

    def step(self, x: Tensor, labels: Tensor, rate: float, done: float) -> float:
        errors = loss = self._errors(x, labels)
        if done < _FITTING:
            loss = torch.lerp(-torch.log1p(-_NEARLY_ONE * errors), errors, done / _FITTING)
        grads = torch.autograd.grad(loss.sum() / len(labels), [layer.values for layer in self.layers])
        with torch.no_grad():
            self.risk.lerp_(errors.mean(1), 1 / _STEPS_BETWEEN_REWEIGHTING)
            if self.steps % _STEPS_BETWEEN_PRIORS == 0:
                self._follow_priors()
            for layer, state, grad, (mean, pull, units) in zip(
                self.layers, self.states, grads, self.pulls, strict=True
            ):
                grad[0].addcmul_(pull[0], layer.values[0] - mean)
                grad[1].addcmul_(pull[0], (2 * layer.values[1]).exp_()).sub_(pull[1])
                state.update_in_units(grad, rate, units)
            self.steps += 1
            due = self.prunes and self.pruned < _PRUNINGS * (min(done, _PRUNING[1]) - _PRUNING[0]) / (
                _PRUNING[1] - _PRUNING[0]
            )
            if due:
                self._prune()
            if due or self.steps % _STEPS_BETWEEN_REWEIGHTING == 0:
                self._reweight(done)
        return float(self.risk.min())

    def _prune(self) -> None:
        self.pruned += 1
        which = torch.randint(len(self.rows), (_PRUNING_ROWS,), generator=self.generator, device=self.rows.device)
        x, labels = self.rows.take(which.cpu().numpy())
        for k in reversed(range(1, len(self.layers))):
            # A wide layer has many units to lose. A narrow one also tries a unit that is not the likeliest.
            for _ in range(self.layers[k].reads.shape[1] // 8 + 1):
                if not self._drop_a_unit(k, x, labels, likeliest=True):
                    break
            self._drop_a_unit(k, x, labels, likeliest=False)

    def _drop_a_unit(self, k: int, x: Tensor, labels: Tensor, *, likeliest: bool) -> bool:
        """In each restart where that lowers the bound, the other inputs of layer k take over from one.

        They do so by regression, as in the optimal brain surgeon (Hassibi and Stork 1993).
        """
        layer, noise, restarts = self.layers[k], self.generator.get_state(), torch.arange(len(self.risk))

        def objective() -> tuple[list[Tensor], Tensor]:
            self.generator.set_state(noise)
            hidden, mean, variance = self._run(x)
            risk = error_probability(mean, variance.sqrt(), labels, self.generator).mean(1)
            return hidden, risk + self.kl_weights * self._kl()

        hidden, before = objective()
        inputs = torch.nn.functional.pad(hidden[k - 1], (0, 1), value=1.0) * layer.reads.mT
        products = inputs.mT @ inputs / len(labels)
        ridge = 1e-3 * products.diagonal(dim1=1, dim2=2).amax(1)[:, None, None]
        inverse = torch.linalg.inv_ex(products + ridge * torch.eye(products.shape[1]).to(products)).inverse
        weights, reads = layer.values[0], layer.reads.clone()
        shares = (weights * reads).square() / ((weights * reads).square().sum(1, keepdim=True) + 1e-12)
        importance = (shares * layer.alive).sum(2) / inverse.diagonal(dim1=1, dim2=2)
        if not likeliest:
            importance *= standard_normal(importance, self.generator) ** 4
        unit = importance.masked_fill(reads[..., 0] == 0, math.inf)[:, :-1].argmin(1)

        saved = weights.clone()
        taken_over = inverse[restarts, :, unit] / inverse[restarts, unit, unit][:, None]
        weights -= taken_over[:, :, None] * saved[restarts, unit][:, None, :]
        layer.reads[restarts, unit] = 0
        kept = ~(objective()[1] < before) | (layer.reads[:, :-1].sum((1, 2)) == 0)
        weights[kept], layer.reads[kept] = saved[kept], reads[kept]
        return not bool(kept.all())

    @torch.no_grad()
    def best(self, prior: Network) -> tuple[Architecture, Network]:
        """The restart with the least bound, as a network with its prior."""
        rows = self.rows[:_MOST_RANKING_ROWS]
        breadth = len(self.risk) * max(self.architecture.sizes[1:])
        risks = sum(self._errors(*rows.take(part)).sum(1) for part in rows.in_order(breadth)) / len(rows)
        found = [self._network(k, prior) for k in range(len(self.risk))]
        figures = zip(torch.as_tensor(risks).tolist(), (float(network.kl()) for _, network in found), strict=True)
        bounds = [
            seeger_bound(min(max(risk, 0.0), 1.0), kl, self.n, self.delta) if math.isfinite(risk + kl) else math.inf
            for risk, kl in figures
        ]
        return found[bounds.index(min(bounds))]

    def _network(self, restart: int, prior: Network) -> tuple[Architecture, Network]:
        kept = [
            layer.values.detach()[:, restart][:, layer.reads[restart, :, 0] > 0][..., layer.alive[restart, 0] > 0]
            for layer in self.layers
        ]
        while self.prunes and self.architecture.has_votes and len(kept) > 2 and kept[-2].shape[2] == 1:
            kept[-2][0] *= -1 if kept[-1][0, 0, 0] < 0 else 1  # an output that reads one unit only repeats it
            kept.pop()
        architecture = replace(self.architecture, sizes=(self.architecture.sizes[0], *(each.shape[2] for each in kept)))
        if self.prunes:
            prior = build(architecture).to(self.rows.device)
            prior.set_standard_prior()
        network = prior.at_prior(learn_variance=True).train()
        if self.prunes and architecture.has_votes:
            signs = torch.where(kept[-1][0, :-1, 0] < 0, -1, 1)
            kept[-1][0, :-1, 0] *= signs
            kept[-2][0] *= signs
        for layer, (mean, log_std) in zip(network.stack, kept, strict=True):
            for part, columns in zip(gaussian_tensors(layer), (slice(-1), -1), strict=True):
                part.mean.copy_(mean.T[:, columns])
                part.log_std.copy_(log_std.T[:, columns])
        network.scale_to_prior()
        return architecture, network


def _affine(x: Tensor, weights: Tensor) -> Tensor:
    """(restarts, rows, units), from dense or sparse rows."""
    flat = weights.mT.flatten(0, 1)
    return dense(x, flat[:, :-1], flat[:, -1]).unflatten(1, (len(weights), -1)).transpose(0, 1)


def find_start(
    network: Network,
    prior: PriorPlan,
    rows: BoundRows,
    schedule: Schedule,
    delta: float,
    seed: int,
    own: Callable[..., Tensor] | None,
) -> tuple[Architecture, Network]:
    """`network` is at its prior. What it gives may have fewer units."""
    restarts = Restarts(prior, rows, delta, seed, own)
    train(restarts, rows.minibatches(schedule, seed), schedule, "Finding a start")
    return restarts.best(network)
