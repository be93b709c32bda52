"""A learned prior with one wide layer of sign units, which imitates an ordinary network.

Sign units have no gradient, so they train poorly. But a ReLU unit is nearly a staircase: a sum of sign units that share
its direction, and have rising thresholds. So ReLU networks with one hidden layer are trained first, as the teacher.
Each of their units then gets sign units in proportion to its importance, and a regression on the teacher's
scores gives those their weights.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pbgnet.certify.decisions import Outputs
from pbgnet.pacbayes.layers import gaussian_tensors, standard_normal
from pbgnet.pacbayes.network import Network
from pbgnet.predictors.encoding import PLAIN
from pbgnet.tables.keys import derive_key
from pbgnet.training.blending import blending_layer
from pbgnet.training.folds import FittedMember, FoldedRows
from pbgnet.training.loop import Length
from pbgnet.training.networks import NetworkPlan, networks
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import PriorRows

_RELU = NetworkPlan("teacher", (), Length(60, 300, 3000), rate=0.02, decay=0.05, smoothing=0.05)
_LINEAR = NetworkPlan("linear teacher", (), Length(15, 200, 1000), rate=0.1, penalty=1.0)
# The teacher has a copy for each fold. With many rows, fewer and wider copies do better.
_FOLDS, _FEWER_FOLDS, _ROWS_FOR_FEWER_FOLDS = 5, 3, 5000
# All its copies together have about this share of the student's units.
_TEACHER_SHARE = 0.75
_MOST_CELLS = 30_000_000
# Where few rows are wrong, they are pushed towards the boundary by up to this part of their length, for a margin.
_MOST_PUSH, _MOST_PUSHED_ERROR = 0.12, 0.15

# The student is fitted on this many rows for each of its units. Those beyond the prior rows are made up:
_ROWS_A_UNIT = 16
# each is a row that has moved up to this part of the way to another, plus noise of this part of each input's spread.
_MOST_MIXING, _NOISE = 0.25, 0.1
_RIDGE = 0.003
# The thresholds span these quantiles of a unit's input, as so many rows give them.
_SPAN, _ROWS_FOR_SPANS = (0.02, 0.98), 2000
_ROWS_AT_ONCE = 4096


def distil(
    network: Network, rows: PriorRows, seed: int, *, epochs: float | None, rate: float | None, pushes: bool, quick: bool
) -> np.ndarray:
    """Set the network's means, with its scores in log-odds. Gives the teacher's cross-validated scores."""
    rows, (hidden, last) = rows[: max(1, _MOST_CELLS // rows.width)], network.stack
    folds = _FOLDS if len(rows) < _ROWS_FOR_FEWER_FOLDS else _FEWER_FOLDS
    folded = FoldedRows(rows.half, rows.encoder or PLAIN, folds, seed, quick)
    width = round(_TEACHER_SHARE * len(hidden.weight.mean) / folds)
    plan = replace(_RELU, hidden=(width,), epochs=epochs, rate=rate or _RELU.rate, quick=quick, device=rows.device)
    relu = networks(folded, plan)
    error = np.mean(Outputs.of(relu.held_out, None).values.argmax(1) != rows.labels)
    if pushes and error < _MOST_PUSHED_ERROR:
        relu = networks(folded, replace(plan, push=_MOST_PUSH * (1 - error / _MOST_PUSHED_ERROR)))
    linear = networks(folded, replace(_LINEAR, quick=quick, device=rows.device))
    held_out = np.hstack([relu.held_out, linear.held_out], dtype=np.float64)
    weight, bias = blending_layer(held_out, [relu.held_out.shape[1]] * 2, rows.labels)

    generator, x = torch_generator(derive_key(seed, "student"), "noise", rows.device), rows.take(slice(None))[0]
    teacher = _Teacher(relu, linear, x.new_tensor(weight), x.new_tensor(bias))
    with torch.no_grad():
        first = teacher.staircases(x[:_ROWS_FOR_SPANS], len(hidden.weight.mean), generator)
        second = _regress(teacher, *first, _with_made_up_rows(x, _ROWS_A_UNIT * len(first[1]), generator))
        for part, values in zip([*gaussian_tensors(hidden), *gaussian_tensors(last)], [*first, *second], strict=True):
            part.mean.copy_(values)
    return Outputs.of(held_out @ weight.T + bias, None).values


class _Teacher:
    """The blend of the ReLU networks and the linear model, as one hidden layer. A linear unit has no floor."""

    def __init__(self, relu: FittedMember, linear: FittedMember, blend: Tensor, bias: Tensor) -> None:
        own, line = ({name: blend.new_tensor(each) for name, each in k.member.arrays.items()} for k in (relu, linear))
        of_relu, of_linear = blend.chunk(2, 1)
        self.weight = torch.cat([own["layers.0.weight"].flatten(0, 1), line["layers.0.weight"][0]])
        self.bias = torch.cat([own["layers.0.bias"].flatten(), line["layers.0.bias"][0]])
        self.floor = torch.zeros_like(self.bias)
        self.floor[-of_linear.shape[1] :] = -torch.inf
        outgoing = own["layers.1.weight"].mT.flatten(0, 1) / len(own["layers.1.weight"])
        self.outgoing = torch.cat([outgoing @ of_relu.T, of_linear.T])
        self.last_bias = of_relu @ own["layers.1.bias"].mean(0) + bias

    def hidden(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight.T).maximum(self.floor)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.last_bias, self.hidden(x), self.outgoing)

    def staircases(self, x: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The weights and biases of so many sign units, whose inputs have a spread of one."""
        outputs, spread = self.hidden(x), (x @ self.weight.T).std(0, correction=0) + 1e-6
        importance = self.outgoing.norm(dim=1) * outputs.std(0, correction=0) + 1e-12
        ends = (importance / importance.sum()).cumsum(0)
        places = (torch.arange(count).to(x) + 0.5) / count
        unit = torch.searchsorted(ends, places).clamp(max=len(ends) - 1)
        # A unit's thresholds are evenly spaced from a random start, so none lies on a row.
        start = torch.rand(len(ends), generator=generator, dtype=x.dtype, device=x.device)
        height = ((ends[unit] - places) * importance.sum() / importance[unit] + start[unit]) % 1
        low, high = outputs.quantile(x.new_tensor(_SPAN), 0)
        threshold = torch.lerp(low[unit], high[unit], height)
        return self.weight[unit] / spread[unit, None], (self.bias[unit] - threshold) / spread[unit]


def _with_made_up_rows(x: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """So many rows, of which at least half are made up, so that the student also follows between the rows."""
    x = x[: count // 2]
    one, other = (x[torch.randint(len(x), (count - len(x),), generator=generator, device=x.device)] for _ in range(2))
    mixing = _MOST_MIXING * torch.rand(len(one), 1, generator=generator, dtype=x.dtype, device=x.device) ** 2
    return torch.cat([x, one.lerp(other, mixing) + _NOISE * x.std(0, correction=0) * standard_normal(one, generator)])


def _regress(teacher: _Teacher, weight: Tensor, bias: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The output layer that follows the teacher's scores best, by ridge regression on the signs."""
    products, targets = x.new_zeros(len(bias) + 1, len(bias) + 1), x.new_zeros(len(bias) + 1, len(teacher.last_bias))
    for batch in x.split(_ROWS_AT_ONCE):
        signs = torch.nn.functional.pad((torch.addmm(bias, batch, weight.T) > 0).to(x) * 2 - 1, (0, 1), value=1.0)
        products.addmm_(signs.T, signs)
        targets.addmm_(signs.T, teacher(batch))
    products.diagonal()[:-1] += _RIDGE * len(x)
    solved = torch.linalg.solve(products.cpu().double(), targets.cpu().double()).T
    return solved[:, :-1], solved[:, -1]
