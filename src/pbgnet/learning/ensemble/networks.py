"""Ordinary networks and linear models, with one copy for each fold. The copies train together, as one batch."""

import math
import threading
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from sklearn.svm import LinearSVC
from torch import Tensor
from torch.nn import functional

from pbgnet import progress
from pbgnet.kernels.noise import torch_generator
from pbgnet.learning.ensemble.folds import Lesson, Trained
from pbgnet.learning.loop import Length, Schedule
from pbgnet.model.ensemble import Member
from pbgnet.sample.keys import derive_key
from pbgnet.storage.members import NetworksRecord

_BATCH_SIZE = 128
_LARGE_BATCH_SIZE = 512
_ROWS_FOR_LARGE_BATCHES = 50_000
# A short memory for Adam's second moment, and a faster rate for each input's own scale, which lets a network mute
# a useless column: both from RealMLP (Holzmüller et al. 2024).
_BETAS = (0.9, 0.95)
_INPUT_SCALE_RATE = 3.0
# The copies are kept as they were at the best of so many looks at the held-out rows,
_LOOKS = 15
# of which each look takes at most so many.
_ROWS_A_LOOK = 2000
# For rows of length four, as an encoder gives them. Text is nearly separable, and wants little regularisation.
_SVM_PENALTY = 0.25
_LIBLINEAR = threading.Lock()


@dataclass(frozen=True)
class Course:
    """How to train a member.

    Attributes:
        decay: Decoupled weight decay.
        penalty: The L2 penalty on the summed loss.
        smoothing: The share of each label that is spread over all the classes.
        push: How far each row is pushed towards the boundary (Goodfellow et al. 2015), as a part of its length.
    """

    name: str
    hidden: tuple[int, ...]
    length: Length
    rate: float
    decay: float = 0.0
    penalty: float = 0.0
    smoothing: float = 0.0
    push: float = 0.0
    epochs: float | None = None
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
        x = x * self.scale
        for k, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.relu() if k else x, weight)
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


def networks(lesson: Lesson, course: Course) -> Trained:
    X, labels = (torch.from_numpy(each).to(course.device) for each in (lesson.features(), lesson.labels))
    generator, splits = torch_generator(lesson.seed, "network", course.device), lesson.splits()
    copies = _Copies((lesson.inputs, *course.hidden, lesson.classes), len(splits), generator)
    with torch.enable_grad():
        _train(copies, X, labels, splits, course, lesson.seed)
    held_out = np.empty((len(X), lesson.classes), np.float32)
    with torch.no_grad():
        for rows in _side_by_side([held for _, held in splits]).split(1024, 1):
            held_out[rows.numpy()] = copies(X[rows]).cpu().numpy()
    held_out = np.diff(held_out) if lesson.classes == 2 else held_out
    return Trained(_member(course.name, lesson, copies.arrays()), held_out)


def _member(name: str, lesson: Lesson, arrays: dict[str, np.ndarray]) -> Member:
    biases = [arrays[f"layers.{k}.bias"] for k in range(len(arrays) // 2)]
    if len(biases) == 1:  # the mean of linear models is one
        arrays = {part: array.mean(0, keepdims=True) for part, array in arrays.items()}
    sizes = (lesson.inputs, *(bias.shape[1] for bias in biases))
    return Member(NetworksRecord(name, sizes, len(arrays["layers.0.bias"])), lesson.encoder, arrays)


def _side_by_side(folds: list[np.ndarray]) -> Tensor:
    """(copies, rows). A shorter fold starts again from its first row."""
    return torch.from_numpy(np.stack([np.resize(rows, max(map(len, folds))) for rows in folds]))


def _train(
    copies: _Copies, X: Tensor, labels: Tensor, splits: list[tuple[np.ndarray, np.ndarray]], course: Course, seed: int
) -> None:
    seen, unseen = (_side_by_side(list(each)) for each in zip(*splits, strict=True))
    rows, unseen = seen.shape[1], unseen[:, :_ROWS_A_LOOK]
    size = min(rows, _BATCH_SIZE if rows < _ROWS_FOR_LARGE_BATCHES else _LARGE_BATCH_SIZE)
    schedule = Schedule(course.length.steps(rows, size, course.epochs), size, course.rate)
    groups = [
        (copies.weights, course.decay, 1.0),
        (copies.biases, 0.0, 1.0),
        ([copies.scale], course.decay, _INPUT_SCALE_RATE),
    ]
    optimizer = torch.optim.AdamW(
        [{"params": each, "weight_decay": decay, "speed": speed} for each, decay, speed in groups],
        betas=_BETAS,
        fused=True,
    )
    push = course.push * float(X[:1000].square().sum(1).mean().sqrt())
    rng, order = np.random.default_rng(derive_key(seed, "batches")), seen[:, :0]
    best, kept = math.inf, [each.detach().clone() for each in copies.parameters]

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(copies(x).flatten(0, 1), y.flatten(), label_smoothing=course.smoothing) * len(x)

    with progress.task(f"Training the {course.name}", schedule.steps) as advance:
        for step in range(schedule.steps):
            if order.shape[1] < size:
                order = seen[:, rng.permutation(rows)]
            x, y, order = X[order[:, :size]], labels[order[:, :size]], order[:, size:]
            if push:
                slope = torch.autograd.grad(loss(x.requires_grad_(), y), x)[0]
                x = x.detach() + push * functional.normalize(slope, dim=2, eps=1e-20)
            optimizer.zero_grad()
            penalty = course.penalty / (2 * rows) * copies.weights[0].square().sum() if course.penalty else 0.0
            (loss(x, y) + penalty).backward()
            for group in optimizer.param_groups:
                group["lr"] = schedule.rate(step) * group["speed"]
            optimizer.step()
            advance(1)
            looks = (schedule.steps - 1 - step) % max(1, schedule.steps // _LOOKS) == 0
            if looks and (score := _brier_score(copies, X[unseen], labels[unseen])) < best:
                best, kept = score, [each.detach().clone() for each in copies.parameters]
    with torch.no_grad():
        for parameter, value in zip(copies.parameters, kept, strict=True):
            parameter.copy_(value)


@torch.no_grad()
def _brier_score(copies: _Copies, x: Tensor, labels: Tensor) -> float:
    probabilities = copies(x).softmax(2)
    return float((probabilities - functional.one_hot(labels, probabilities.shape[2])).square().sum(2).mean())


def linear_svm(lesson: Lesson) -> Trained:
    """For sparse rows, on which LIBLINEAR (Fan et al. 2008) is far faster than batches are."""
    X, splits = sparse.csr_matrix(lesson.sparse_features()), lesson.splits()
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    weights = np.zeros((len(splits), lesson.classes, lesson.inputs), np.float32)
    biases = np.full((len(splits), lesson.classes), -1.0, np.float32)  # the score of a class that a fold lacks
    held_out = np.empty((X.shape[0], lesson.classes))
    with progress.task("Training the linear model", len(splits)) as advance:
        for k, (rows, held) in enumerate(splits):
            present = np.unique(lesson.labels[rows])
            biases[k, present] = 1.0
            if len(present) > 1:
                model = LinearSVC(
                    C=_SVM_PENALTY,
                    dual=True,
                    tol=0.1,
                    intercept_scaling=4,
                    max_iter=10_000,
                    random_state=lesson.seed % 2**32,
                )
                # LIBLINEAR has one generator for the whole process.
                with _LIBLINEAR:
                    model.fit(X[rows], lesson.labels[rows])
                sides = np.array([-1.0, 1.0]) if len(present) == 2 else np.ones(1)
                weights[k, present], biases[k, present] = sides[:, None] * model.coef_, sides * model.intercept_
            held_out[held] = X[held] @ weights[k].T + biases[k]
            advance(1)
    parts = [np.diff(each, axis=1) if lesson.classes == 2 else each for each in (weights, biases, held_out)]
    return Trained(_member("linear model", lesson, {"layers.0.weight": parts[0], "layers.0.bias": parts[1]}), parts[2])
