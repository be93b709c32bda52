"""Vision models from the Hugging Face hub or a folder. None of them runs remote code."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from pbgnet.errors import InputError

_CLASS_TOKENS = ("cls_token", "class_embedding", "class_token")


def import_transformers(name: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"backbone={name!r} needs the transformers extra: pip install 'pbgnet[transformers]'. "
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


class SquarePretrained(Pretrained):
    """As format 1 ran one: resized to a square, always normalised, and with its first token for a class token."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        super().__init__(name, revision)
        self.has_class_token = True

    def _read_settings(self, transformers: Any, path: Path) -> None:
        settings = json.loads(path.read_text(encoding="utf-8"))
        size = settings.get("crop_size") or settings.get("size") or 224
        self.side = int(min(size.values()) if isinstance(size, dict) else size)
        self.pixel_mean, self.pixel_std = settings.get("image_mean", [0.5] * 3), settings.get("image_std", [0.5] * 3)

    def _preprocess(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images, (self.side, self.side), mode="bilinear", antialias=True)
        return (x - x.new_tensor(self.pixel_mean).view(-1, 1, 1)) / x.new_tensor(self.pixel_std).view(-1, 1, 1)
