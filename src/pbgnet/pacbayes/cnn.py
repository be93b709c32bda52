"""Training the built-in convolutional backbone, on the prior rows alone."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.images import CNN_FEATURES, CNN_GRID, CNN_LAYERS, Cnn
from pbgnet.tables.keys import derive_key
from pbgnet.tables.rows import image_shape
from pbgnet.tables.sample import PriorSample
from pbgnet.training.loop import Length, Schedule, Weights, minimise
from pbgnet.training.noise import torch_generator
from pbgnet.training.rows import PriorRows, Rows, worth_caching

# Large enough for steady batch-norm statistics.
_BATCH_SIZE = 128
# With augmentation, it improves for many epochs. The cap keeps 60,000 images to minutes on a CPU.
_LENGTH = Length(epochs=25, fewest_steps=150, most_steps=2500)
# Batch norm tolerates a high rate.
_LEARNING_RATE = 5e-3
# Slight, because augmentation does most of the regularising.
_WEIGHT_DECAY = 1e-5
# Keeps the scores, and so the features, from growing without end.
_LABEL_SMOOTHING = 0.05
# The largest turn. More could make one digit look like another.
_TURN = math.radians(12)
# The largest zoom, in or out, which keeps a centred object in the frame.
_ZOOM = 0.12
# The largest shift, in half-widths: two pixels of 28.
_SHIFT = 0.15


class SmallCNN(nn.Module):
    """The layer `Cnn`, as it trains."""

    def __init__(self, image_shape: tuple[int, ...], generator: torch.Generator) -> None:
        super().__init__()
        depth, *size = image_shape
        empty: dict[str, Any] = {"device": "meta", "dtype": torch.float32}  # leaves the global generator alone
        self.input_norm = nn.BatchNorm2d(depth, affine=False, **empty)
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        for channels, stride in CNN_LAYERS:
            self.convolutions.append(nn.Conv2d(depth, channels, 3, stride, 1, bias=False, **empty))
            self.norms.append(nn.BatchNorm2d(channels, **empty))
            depth, size = channels, [-(-side // stride) for side in size]
        self.grid = (min(size[0], CNN_GRID), min(size[1], CNN_GRID))
        self.dense = nn.Linear(depth * math.prod(self.grid), CNN_FEATURES, bias=False, **empty)
        self.dense_norm = nn.BatchNorm1d(CNN_FEATURES, **empty)
        self.to_empty(device="cpu")
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5, generator=generator)
            elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.reset_parameters()

    def forward(self, images: Tensor) -> Tensor:
        x = self.input_norm(images)
        # Channels last is faster on a CPU. A permuted copy says so even where there is one channel.
        x = x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = norm(convolution(x)).relu_()
        if tuple(x.shape[2:]) != self.grid:
            x = functional.adaptive_avg_pool2d(x, self.grid)
        return self.dense_norm(self.dense(x.flatten(1))).relu_()


@dataclass(frozen=True)
class TrainCnn:
    """The recipe for `backbone="cnn"`."""

    epochs: float | None
    seed: int
    device: str
    quick: bool

    def fit(self, prior: PriorSample) -> Cnn:
        images = prior.take()
        shape, rows = image_shape(images.shape[1:]), Rows(prior.with_rows(images), PLAIN, self.device)
        rows = rows.cached() if worth_caching(images, PLAIN) else rows
        steps = _LENGTH.steps(len(rows), _BATCH_SIZE, self.epochs, quick=self.quick)
        trained = train_cnn(rows, shape, len(prior.classes), steps, self.seed).state_dict()
        return Cnn(shape, arrays={name: tensor.cpu().numpy() for name, tensor in trained.items()})


def augment(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Each image rotated, zoomed and shifted a little. Never mirrored, which can change a class."""
    draws = (
        torch.rand(4, len(images), generator=generator, dtype=images.dtype, device=images.device) * 2 - 1
    ) * strength
    turn, zoom = draws[0] * _TURN, 1 + draws[1] * _ZOOM
    cos, sin = zoom * turn.cos(), zoom * turn.sin()
    maps = torch.stack([cos, -sin, draws[2] * _SHIFT, sin, cos, draws[3] * _SHIFT], 1).view(-1, 2, 3)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def train_cnn(prior_rows: PriorRows, shape: tuple[int, ...], classes: int, steps: int, seed: int) -> SmallCNN:
    """A frozen network, whose batch-norm statistics also come from these rows only."""
    seed, device = derive_key(seed, "backbone"), prior_rows.device
    cnn = SmallCNN(shape, torch_generator(seed, "weights")).to(device)
    if len(prior_rows) < 2:
        return cnn.eval().requires_grad_(False)
    head = torch.zeros(classes, CNN_FEATURES + 1, dtype=torch.float32, device=device, requires_grad=True)
    generator = torch_generator(seed, "augmentation", device)

    def loss(x: Tensor, labels: Tensor, done: float) -> Tensor:
        # Augmentation fades towards the end, so that batch norm settles on images like those it will see.
        images = augment(x.view(len(x), *shape), min(1.0, 0.2 + 2 * (1 - done)), generator)
        scores = functional.linear(cnn(images), head[:, :-1], head[:, -1])
        return functional.cross_entropy(scores, labels, label_smoothing=_LABEL_SMOOTHING)

    weights, schedule = Weights([*cnn.parameters(), head], _WEIGHT_DECAY), Schedule(steps, _BATCH_SIZE, _LEARNING_RATE)
    minimise(loss, [weights], prior_rows.minibatches(schedule, seed), schedule, "Training the backbone")
    return cnn.eval().requires_grad_(False)
