"""Backbones from outside a model file: a Hugging Face vision model, which runs no remote code, or the user's module."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pbgnet import notices, progress
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.predictors.pins import pretrained_digest, take_probe, weights_digest
from pbgnet.predictors.readers import PretrainedBackbone
from pbgnet.tables.rows import image_shape, slices

_CLASS_TOKENS = ("cls_token", "class_embedding", "class_token")
_BRIGHTEST_UNIT_PIXEL = 2  # an image with a brighter one is taken to run to 255
# A pretrained model grows each image to 224 × 224 or so, and the size of the user's own is unknown.
_ROWS_AT_ONCE = {"pretrained": 16, "module": 64}


def import_transformers(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"backbone={name!r} needs the transformers package: pip install transformers. "
            "The built-in backbones are 'cnn' and 'hog'."
        ) from error
    return transformers


class Pretrained(nn.Module):
    """It reads pixels in [0, 1] through the model's own image processor, and gives the pooled last layer."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        super().__init__()
        transformers = import_transformers(name)
        try:
            path = Path(str(transformers.utils.cached_file(name, "preprocessor_config.json", revision=revision)))
            # The hub's cache names each snapshot's folder after its commit.
            self.revision = None if Path(name).is_dir() else path.parent.name
            with torch.random.fork_rng(devices=[]):
                self.model = transformers.AutoModel.from_pretrained(
                    name, revision=self.revision, use_safetensors=True, trust_remote_code=False
                ).float()
            self._read_settings(transformers, path)
        except Exception as error:
            raise InputError(
                f"The backbone {name!r} cannot be loaded ({str(error).strip().partition(chr(10))[0]}). Give 'cnn', "
                "'hog', or the name or folder of a Hugging Face vision model with safetensors weights."
            ) from error
        if self.model.main_input_name != "pixel_values":
            raise InputError(f"The backbone {name!r} does not read images. Choose a vision model.")
        self.has_class_token = any(part.endswith(_CLASS_TOKENS) for part, _ in self.model.named_parameters())

    def _read_settings(self, transformers: Any, path: Path) -> None:
        self.processor = transformers.AutoImageProcessor.from_pretrained(path.parent, trust_remote_code=False)

    def _preprocess(self, images: Tensor) -> Tensor:
        in_bytes = (images * 255).round().clamp(0, 255).to("cpu", torch.uint8).expand(-1, 3, -1, -1)
        pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in in_bytes]
        return self.processor(pictures, return_tensors="pt")["pixel_values"].to(images)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] not in (1, 3):
            raise InputError(f"This backbone reads images with 1 or 3 channels, not {images.shape[1]}.")
        # Not the pooler, whose weights a checkpoint may leave random.
        hidden = self.model(pixel_values=self._preprocess(images)).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self.has_class_token else hidden.mean(1)


def pretrained_backbone(name: str, images: np.ndarray) -> PretrainedBackbone:
    low, high = float(np.nanmin(images, initial=0)), float(np.nanmax(images, initial=0))
    if low == 0:  # otherwise they were standardised, and their own range is all there is to go by
        high = 255.0 if images.dtype == np.uint8 or high > _BRIGHTEST_UNIT_PIXEL else 1.0
    module = Pretrained(name).eval().requires_grad_(False)
    digest, gain = pretrained_digest(module), 1 / (high - low)
    backbone = PretrainedBackbone("pretrained", digest, name, module.revision, gain, low, module=module)
    return replace(backbone, probe=take_probe(backbone.features, images.shape[1:], low, high, whole=False))


def frozen_copy(module: nn.Module) -> nn.Module:
    refuse_batch_statistics(module)
    return copy.deepcopy(module).eval().requires_grad_(False)


def own_backbone(module: nn.Module, rows: np.ndarray) -> PretrainedBackbone:
    module, cells = frozen_copy(module), np.nan_to_num(rows.astype(np.float64))
    backbone = PretrainedBackbone("module", weights_digest(module), module=module)
    whole = cells.size > 0 and bool(np.all(cells % 1 == 0))
    # A module may read its cells as indices, and then refuse some mixtures of them.
    for low, high in [*([(float(cells.min()), float(cells.max()))] if cells.size else []), (0.0, 1.0)]:
        try:
            return replace(backbone, probe=take_probe(backbone.features, rows.shape[1:], low, high, whole=whole))
        except VoidCertificateError:
            raise
        except (InputError, IndexError):
            continue
    if len(rows):
        backbone.features(rows[:1])  # its own error, if it reads no real row either
    notices.warn("The backbone refuses made-up rows, so loading can check its weights but not what it computes.")
    return backbone


@torch.no_grad()
def run_backbone(backbone: PretrainedBackbone, X: np.ndarray, device: str) -> np.ndarray:
    module, parts = backbone.module.to(device), []
    shape = X.shape[1:] if backbone.users_own else image_shape(X.shape[1:])
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
    for part in progress.track(slices(len(X), _ROWS_AT_ONCE[backbone.kind]), "Computing the backbone's features"):
        block = (np.nan_to_num(np.array(X[part], np.float64)) - backbone.shift) * backbone.gain
        x = torch.from_numpy(block).to(device, dtype).reshape(-1, *shape)
        try:
            with exact_float32() if x.is_cuda else nullcontext():
                output = module(x)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"The backbone cannot read rows of shape {tuple(x.shape[1:])}: {error}") from error
        if not isinstance(output, torch.Tensor) or output.shape[:1] != x.shape[:1] or not output.isfinite().all():
            raise InputError("The backbone must return one tensor of finite features, with a row for each input.")
        parts.append(output.reshape(len(x), -1).float().cpu().numpy())
    return np.concatenate(parts)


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
