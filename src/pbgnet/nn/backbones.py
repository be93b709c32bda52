"""Frozen feature extractors for images, which sit under a certified head."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbgnet.errors import VoidCertificateError
from pbgnet.storage.layout import CNN_FEATURES, CNN_GRID, CNN_LAYERS, HOG_DIRECTIONS, HOG_GRID

OTHER_WEIGHTS = "This backbone's weights differ from those that the model was certified with. Use the same weights."


class SmallCNN(nn.Module):
    """Four 3×3 convolutions and a dense layer, each with batch norm and ReLU."""

    def __init__(self, image_shape: tuple[int, ...], generator: torch.Generator) -> None:
        super().__init__()
        depth, *size = image_shape
        empty: dict[str, Any] = {
            "device": "meta",
            "dtype": torch.float32,
        }  # leaves the global generator alone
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


class GradientHistograms(nn.Module):
    """Edge directions, pooled on a grid, after Dalal and Triggs (2005). It has no weights and sees no data."""

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images.mean(1, keepdim=True), (1, 1, 1, 1))
        across, down = (
            padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
            padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
        )
        angles = torch.arange(HOG_DIRECTIONS).to(images)[:, None, None] * (2 * math.pi / HOG_DIRECTIONS)
        along = (across * angles.cos() + down * angles.sin()).relu()
        energy = along**4 / ((across**2 + down**2) ** 1.5 + 1e-12)
        rows, columns = (self._windows(side).to(images) for side in images.shape[2:])
        pooled = (rows @ energy @ columns.T).flatten(1).sqrt()
        pooled = pooled - pooled.mean(1, keepdim=True)
        return 4 * pooled / (pooled.norm(dim=1, keepdim=True) + 1e-12)

    def _windows(self, side: int) -> Tensor:
        centers = (torch.arange(HOG_GRID, dtype=torch.float64) + 1) / (HOG_GRID + 1)
        distance = ((torch.arange(side, dtype=torch.float64) + 0.5) / side - centers[:, None]) * (HOG_GRID + 1)
        return torch.exp(-2 * distance**2)


def weights_digest(module: nn.Module) -> str:
    """Tells whether a module that is passed again is the one that was certified."""
    return _digest(each for each in module.state_dict().values() if isinstance(each, Tensor))


def pretrained_digest(module: nn.Module) -> str:
    """The same in any order of the weights, which transformers changes from one release to another."""
    return hashlib.sha256(
        "".join(sorted(_digest([each]) for each in _pretrained_weights(module).values())).encode()
    ).hexdigest()


def require_same_weights(module: nn.Module, digest: str, revision: str | None, *, any_order: bool) -> None:
    """Files of formats 1 and 2 have a digest of the weights in the order that transformers then gave them."""
    if any_order:
        same = digest == pretrained_digest(module)
    else:
        weights = _pretrained_weights(module)
        orders = (weights, sorted(weights, key=partial(_place_in_transformers_4, list(weights))))
        # A revision names the very files, whatever order they were then read in.
        same = revision is not None or any(digest == _digest(weights[name] for name in order) for order in orders)
    if not same:
        raise VoidCertificateError(OTHER_WEIGHTS)


def _place_in_transformers_4(names: list[str], name: str) -> float:
    """It had a ViT layer's two norms after the rest of that layer, and DeiT's two tokens side by side."""
    layer, is_norm, _ = name.partition("layernorm_")
    if is_norm:
        return max(k for k, other in enumerate(names) if other.startswith(layer)) + 0.5
    return 0.5 if name.endswith("distillation_token") else names.index(name)


def _pretrained_weights(module: nn.Module) -> dict[str, Tensor]:
    """Without the pooler, which is not run, and which a checkpoint may leave random."""
    return {name: each for name, each in module.state_dict().items() if ".pooler." not in f".{name}"}


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        values = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        digest.update(values.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def exact_float32() -> Iterator[None]:
    """A GPU's TF32 would give other features than a checker's CPU does.

    torch refuses its older switches once anything has used the newer ones, so this uses those where they exist.
    """
    cudnn: Any = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):
        with cudnn.flags(True, deterministic=True, allow_tf32=False):
            yield
        return
    matmul = torch.backends.cuda.matmul
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic, matmul.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = matmul.fp32_precision = "ieee"
    cudnn.deterministic = True
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic = before[:3]
        # One that was only inherited must go on following the global switch.
        matmul.fp32_precision = "none" if before[3] == torch.backends.fp32_precision else before[3]  # type: ignore[attr-defined]


def refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise VoidCertificateError(
                f"Layer {name!r} ({type(layer).__name__}) normalises by each batch's own statistics, so a row's "
                "output depends on other rows. Give it track_running_stats=True, or use GroupNorm or LayerNorm."
            )
