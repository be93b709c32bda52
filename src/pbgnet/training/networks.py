"""Ordinary networks and linear models, with one copy for each fold. The copies train together, as one batch."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pbgnet.predictors.ensemble import Member, Networks
from pbgnet.tables.keys import derive_key
from pbgnet.training.folds import FittedMember, FoldedRows
from pbgnet.training.loop import Batches, Length, Schedule, Weights, minimise
from pbgnet.training.noise import torch_generator

_BATCH_SIZE = 128
_LARGE_BATCH_SIZE = 512
_ROWS_FOR_LARGE_BATCHES = 50_000
# A short memory for Adam's second moment, and a faster rate for each input's own scale, which lets a network mute
# a useless column: both from RealMLP (Holzmüller et al. 2024).
_BETA2 = 0.95
_INPUT_SCALE_RATE = 3.0
# The copies are kept as they were at the best of so many looks at the held-out rows,
_LOOKS = 15
# of which each look takes at most so many.
_ROWS_A_LOOK = 2000
# For numbers of spread one. Beyond it an error counts by its size, so that outliers do not set the fit.
_HUBER = 0.3


@dataclass(frozen=True)
class NetworkPlan:
    """How to train a member.

    Attributes:
        decay: Decoupled weight decay.
        penalty: The L2 penalty on the summed loss.
        smoothing: The share of each label that is spread over all the classes.
        push: How far each row is pushed towards the boundary (Goodfellow et al. 2015), as a part of its length.
        epochs: The user's own, in place of the `length`.
        quantiles: For a number, which quantiles the outputs after the first one estimate.
    """

    name: str
    hidden: tuple[int, ...]
    length: Length
    rate: float
    decay: float = 0.0
    penalty: float = 0.0
    smoothing: float = 0.0
    push: float = 0.0
    quantiles: tuple[float, ...] = ()
    epochs: float | None = None
    quick: bool = False
    device: str = "cpu"


class _Copies:
    """Weights of shape (copies, inputs, units), for batches of shape (copies, rows, inputs)."""

    def __init__(self, sizes: tuple[int, ...], copies: int, generator: torch.Generator) -> None:
        def normal(*shape: int) -> Tensor:
            return torch.randn(copies, *shape, generator=generator, device=generator.device, dtype=torch.float32)

        last = len(sizes) - 2
        self.weights = [
            normal(a, b) * (1.0 if k < last else 0.1) / math.sqrt(a) for k, (a, b) in enumerate(pairwise(sizes))
        ]
        self.biases = [normal(1, units) * (0.5 if k == 0 < last else 0.0) for k, units in enumerate(sizes[1:])]
        self.scale = torch.ones_like(normal(1, sizes[0]))
        self.parameters = [*self.weights, *self.biases, self.scale]
        for parameter in self.parameters[: None if last else -1]:
            parameter.requires_grad_()

    def __call__(self, x: Tensor) -> Tensor:
        x = torch.baddbmm(self.biases[0], x, self.weights[0] * self.scale.mT)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            x = torch.baddbmm(bias, x.relu_(), weight)
        return x

    def arrays(self) -> dict[str, np.ndarray]:
        """With the inputs' scales folded in, and the two scores of two classes made one."""
        weights = [weight.detach().mT for weight in (self.weights[0] * self.scale.mT, *self.weights[1:])]
        biases = [bias.detach()[:, 0] for bias in self.biases]
        if biases[-1].shape[1] == 2:
            weights[-1], biases[-1] = weights[-1].diff(dim=1), biases[-1].diff(dim=1)
        named = {f"layers.{k}.weight": each for k, each in enumerate(weights)}
        named |= {f"layers.{k}.bias": each for k, each in enumerate(biases)}
        return {name: np.ascontiguousarray(tensor.cpu().numpy()) for name, tensor in named.items()}


def networks(data: FoldedRows, plan: NetworkPlan) -> FittedMember:
    X, labels = (torch.from_numpy(each).to(plan.device) for each in (data.features(), data.labels))
    generator, splits = torch_generator(data.seed, "network", plan.device), data.splits()
    outputs = data.classes or 1 + len(plan.quantiles)
    copies = _Copies((data.inputs, *plan.hidden, outputs), len(splits), generator)
    _train(copies, X, labels, splits, plan, data.seed)
    held_out = np.empty((len(X), outputs), np.float32)
    with torch.no_grad():
        for rows in _side_by_side([held for _, held in splits]).split(1024, 1):
            held_out[rows.numpy()] = copies(X[rows]).cpu().numpy()
    held_out = np.diff(held_out) if data.classes == 2 else held_out
    return FittedMember(as_member(plan.name, data, copies.arrays()), held_out)


def as_member(name: str, data: FoldedRows, arrays: dict[str, np.ndarray]) -> Member:
    biases = [arrays[f"layers.{k}.bias"] for k in range(len(arrays) // 2)]
    if len(biases) == 1:  # the mean of linear models is one
        arrays = {part: array.mean(0, keepdims=True) for part, array in arrays.items()}
    sizes = (data.inputs, *(bias.shape[1] for bias in biases))
    return Member(Networks(name, sizes, len(arrays["layers.0.bias"])), data.encoder, arrays)


def _side_by_side(folds: list[np.ndarray]) -> Tensor:
    """(copies, rows). A shorter fold starts again from its first row."""
    return torch.from_numpy(np.stack([np.resize(rows, max(map(len, folds))) for rows in folds]))


def _train(
    copies: _Copies,
    X: Tensor,
    labels: Tensor,
    splits: list[tuple[np.ndarray, np.ndarray]],
    plan: NetworkPlan,
    seed: int,
) -> None:
    seen, unseen = (_side_by_side(list(each)) for each in zip(*splits, strict=True))
    rows, unseen = seen.shape[1], unseen[:, :_ROWS_A_LOOK]
    size = min(rows, _BATCH_SIZE if rows < _ROWS_FOR_LARGE_BATCHES else _LARGE_BATCH_SIZE)
    steps = plan.length.steps(rows, size, plan.epochs, quick=plan.quick)
    push = plan.push * float(X[:1000].square().sum(1).mean().sqrt())
    best, kept = math.inf, [each.detach().clone() for each in copies.parameters]

    def batches() -> Batches:
        rng = np.random.default_rng(derive_key(seed, "batches"))
        while True:
            for order in seen[:, rng.permutation(rows)].split(size, 1)[: rows // size]:
                yield X.index_select(0, order.flatten().to(X.device)).unflatten(0, order.shape), labels[order]

    def log_loss(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(copies(x).flatten(0, 1), y.flatten(), label_smoothing=plan.smoothing) * len(x)

    def loss(x: Tensor, y: Tensor, done: float) -> Tensor:
        if plan.quantiles:
            return _number_loss(copies(x), y, plan.quantiles) * len(x)
        if push:
            slope = torch.autograd.grad(log_loss(x.requires_grad_(), y), x)[0]
            x = x.detach() + push * functional.normalize(slope, dim=2, eps=1e-20)
        return log_loss(x, y)

    def keep_the_best(step: int, mean_loss: float) -> bool:
        nonlocal best, kept
        with torch.no_grad():
            outputs, y = copies(X[unseen]), labels[unseen]
        score = float(_number_loss(outputs, y, plan.quantiles) if plan.quantiles else _brier_score(outputs, y))
        if score < best:
            best, kept = score, [each.detach().clone() for each in copies.parameters]
        return False

    weights = [
        Weights(copies.weights, plan.penalty / rows, plan.decay, beta2=_BETA2),
        Weights(copies.biases, beta2=_BETA2),
        Weights([copies.scale] if plan.hidden else [], decay=plan.decay, speed=_INPUT_SCALE_RATE, beta2=_BETA2),
    ]
    schedule = Schedule(steps, size, plan.rate, _LOOKS)
    minimise(loss, weights, batches(), schedule, f"Training the {plan.name}", keep_the_best)
    with torch.no_grad():
        for parameter, value in zip(copies.parameters, kept, strict=True):
            parameter.copy_(value)


def _brier_score(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs.softmax(2) - functional.one_hot(labels, outputs.shape[2])).square().sum(2).mean()


def _number_loss(outputs: Tensor, y: Tensor, quantiles: tuple[float, ...]) -> Tensor:
    """Huber's loss for the first output, and the pinball loss (Koenker and Bassett 1978) for the others."""
    gaps = y[..., None] - outputs[..., 1:]
    pinball = gaps * (outputs.new_tensor(quantiles) - (gaps < 0).to(gaps.dtype))
    return functional.smooth_l1_loss(outputs[..., 0], y, beta=_HUBER) + 2 * pinball.mean()
