"""Training the built-in convolutional backbone, on the prior rows alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pbgnet.features.backbones import CnnBackbone
from pbgnet.features.encoding import PLAIN
from pbgnet.kernels.noise import torch_generator
from pbgnet.learning.loop import Length, Schedule, train
from pbgnet.learning.objectives import PenalisedLoss
from pbgnet.learning.rows import PriorRows, Rows, worth_caching
from pbgnet.nn.backbones import SmallCNN
from pbgnet.sample.keys import derive_key
from pbgnet.sample.rows import image_shape
from pbgnet.sample.sample import PriorSample
from pbgnet.storage.layout import CNN_FEATURES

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


@dataclass(frozen=True)
class TrainCnn:
    """The recipe for `backbone="cnn"`."""

    epochs: float | None
    seed: int
    device: str

    def fit(self, prior: PriorSample) -> CnnBackbone:
        images = prior.take()
        shape, rows = image_shape(images.shape[1:]), Rows(prior.with_rows(images), PLAIN, self.device)
        rows = rows.cached() if worth_caching(images, PLAIN) else rows
        return CnnBackbone(train_cnn(rows, shape, len(prior.classes), self.epochs, self.seed))


def augment(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Each image turned, zoomed and shifted a little. Never mirrored, which can change a class."""
    draws = (
        torch.rand(4, len(images), generator=generator, dtype=images.dtype, device=images.device) * 2 - 1
    ) * strength
    turn, zoom = draws[0] * _TURN, 1 + draws[1] * _ZOOM
    cos, sin = zoom * turn.cos(), zoom * turn.sin()
    maps = torch.stack([cos, -sin, draws[2] * _SHIFT, sin, cos, draws[3] * _SHIFT], 1).view(-1, 2, 3)
    grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def train_cnn(prior_rows: PriorRows, shape: tuple[int, ...], classes: int, epochs: float | None, seed: int) -> SmallCNN:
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

    steps = _LENGTH.steps(len(prior_rows), _BATCH_SIZE, epochs)
    objective = PenalisedLoss(loss, [*cnn.parameters(), head], _WEIGHT_DECAY)
    train(objective, prior_rows, Schedule(steps, _BATCH_SIZE, _LEARNING_RATE), seed, "Training the backbone")
    return cnn.eval().requires_grad_(False)
