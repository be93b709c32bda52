"""Frozen torch modules as steps: one small class for each kind."""

import copy
from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from pbgnet import notices, progress
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.features.step import Step
from pbgnet.features.waves import wave_basis
from pbgnet.nn.backbones import (
    OTHER_WEIGHTS,
    GradientHistograms,
    SmallCNN,
    exact_float32,
    pretrained_digest,
    refuse_batch_statistics,
    require_same_weights,
    weights_digest,
)
from pbgnet.nn.building import arrays_of, restore
from pbgnet.nn.pretrained import Pretrained, SquarePretrained
from pbgnet.nn.probes import check_probe, take_probe
from pbgnet.sample.rows import dense, image_shape, slices
from pbgnet.sample.sample import PriorSample
from pbgnet.storage.steps import AnyStep, CnnRecord, HogRecord, ModuleRecord, PretrainedRecord, Probe

_ROWS_FOR_RANGE = 1000
_BRIGHTEST_UNIT_PIXEL = 2  # an image with a brighter one is taken to run to 255


@dataclass(frozen=True, eq=False)
class Backbone(Step):
    """A module in eval mode, whose inputs are (x − `shift`)·`gain`."""

    module: nn.Module
    gain: float = 1.0
    shift: float = 0.0

    rows_at_once: ClassVar[int] = 256  # suits the built-in ones, which are small

    def transform(self, rows: Any, device: str = "cpu") -> np.ndarray:
        return self.features(dense(rows), device)

    @torch.no_grad()
    def features(self, X: np.ndarray, device: str) -> np.ndarray:
        """(n, features) in float32."""
        module, shape, parts = self.module.to(device), self._input_shape(X.shape[1:]), []
        dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        with progress.task("Computing the backbone's features", len(X)) as advance:
            for part in slices(len(X), self.rows_at_once):
                block = (np.nan_to_num(np.array(X[part], np.float64)) - self.shift) * self.gain
                parts.append(self._run(module, torch.from_numpy(block).to(device, dtype).reshape(-1, *shape)))
                advance(len(block))
        return np.concatenate(parts)

    def _input_shape(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        return image_shape(row_shape)

    @staticmethod
    def _run(module: nn.Module, x: torch.Tensor) -> np.ndarray:
        try:
            with exact_float32() if x.is_cuda else nullcontext():
                output = module(x)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"The backbone cannot read rows of shape {tuple(x.shape[1:])}: {error}") from error
        if not isinstance(output, torch.Tensor) or output.shape[:1] != x.shape[:1] or not output.isfinite().all():
            raise InputError("The backbone must return one tensor of finite features, with a row for each input.")
        return output.reshape(len(x), -1).float().cpu().numpy()

    @abstractmethod
    def record(self) -> AnyStep: ...

    def check_exportable(self) -> None:
        self.record().check_exportable()


class CnnBackbone(Backbone):
    """The built-in convolutions, which `learning/cnn.py` trains."""

    built_in = True

    def record(self) -> CnnRecord:
        return CnnRecord(weights_digest(self.module))

    def arrays(self) -> dict[str, np.ndarray]:
        return arrays_of(self.module)


class HogBackbone(Backbone):
    built_in = True

    def __init__(self, waves: bool) -> None:
        super().__init__(GradientHistograms())
        self.waves = waves

    def features(self, X: np.ndarray, device: str) -> np.ndarray:
        histograms = super().features(X, device)
        return (histograms @ wave_basis().T).astype(np.float32) if self.waves else histograms

    def record(self) -> HogRecord:
        return HogRecord(waves=self.waves)


class OutsideBackbone(Backbone):
    """One that a model file does not hold, and so pins by its weights and by its `probe`."""

    probe: Probe | None = None

    def pin(self, row_shape: tuple[int, ...], low: float, high: float, *, whole: bool = False) -> None:
        with torch.random.fork_rng(devices=[]):  # even a random module must leave the generator as it was
            self.probe = take_probe(self.transform, row_shape, low, high, whole=whole)


class PretrainedBackbone(OutsideBackbone):
    rows_at_once = 16  # each image grows to 224 × 224 or so

    def __init__(self, module: Pretrained, name: str, gain: float, shift: float) -> None:
        super().__init__(module.eval().requires_grad_(False), gain, shift)
        self.name, self.revision = name, module.revision

    def record(self) -> PretrainedRecord:
        return PretrainedRecord(
            self.name,
            self.revision,
            self.gain,
            pretrained_digest(self.module),
            any_order=True,
            shift=self.shift,
            preprocessing="square" if isinstance(self.module, SquarePretrained) else "own",
            probe=self.probe,
        )


class OwnBackbone(OutsideBackbone):
    """A copy of the user's module, which gets its rows as they are."""

    rows_at_once = 64  # its size is unknown
    users_code = "backbone"

    def __init__(self, module: nn.Module) -> None:
        refuse_batch_statistics(module)
        super().__init__(copy.deepcopy(module).eval().requires_grad_(False))

    def _input_shape(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        return row_shape

    def record(self) -> ModuleRecord:
        return ModuleRecord(weights_digest(self.module), probe=self.probe)


@dataclass(frozen=True)
class GivenBackbone:
    """The recipe for a backbone that is not trained here: "hog", a pretrained model's name, or a module.

    With `alone`, no preprocessing follows that could find its features' principal components.
    """

    backbone: Any
    alone: bool

    def fit(self, prior: PriorSample) -> Backbone:
        if isinstance(self.backbone, nn.Module):
            return _own(self.backbone, prior.take(slice(_ROWS_FOR_RANGE)))
        return HogBackbone(self.alone) if self.backbone == "hog" else _pretrained(str(self.backbone), prior.take())


def _pretrained(name: str, images: np.ndarray) -> PretrainedBackbone:
    low, high = float(np.nanmin(images, initial=0)), float(np.nanmax(images, initial=0))
    if low == 0:  # otherwise they were standardised, and their own range is all there is to go by
        high = 255.0 if images.dtype == np.uint8 or high > _BRIGHTEST_UNIT_PIXEL else 1.0
    backbone = PretrainedBackbone(Pretrained(name), name, 1 / (high - low), low)
    backbone.pin(images.shape[1:], low, high)
    return backbone


def _own(module: nn.Module, rows: np.ndarray) -> OwnBackbone:
    backbone, cells = OwnBackbone(module), np.nan_to_num(rows.astype(np.float64))
    whole = cells.size > 0 and bool(np.all(cells % 1 == 0))
    # A module may read its cells as indices, and then refuse some mixtures of them.
    for low, high in [(float(cells.min()), float(cells.max()))] * (cells.size > 0) + [(0.0, 1.0)]:
        try:
            backbone.pin(rows.shape[1:], low, high, whole=whole)
        except VoidCertificateError:
            raise
        except (InputError, IndexError):
            continue
        return backbone
    if len(rows):
        backbone.transform(rows[:1])  # its own error, if it reads no real row either
    notices.warn("The backbone refuses made-up rows, so loading can check its weights but not what it computes.")
    return backbone


def restore_backbone(record: AnyStep, arrays: dict[str, np.ndarray], row_shape: tuple[int, ...], own: Any) -> Backbone:
    """A file's backbone: rebuilt, fetched by name and revision, or the user's `own` module."""
    match record:
        case CnnRecord():
            cnn = restore(SmallCNN(image_shape(row_shape), torch.Generator()), arrays)
            return CnnBackbone(cnn.eval().requires_grad_(False))
        case HogRecord():
            return HogBackbone(record.waves)
        case PretrainedRecord():
            kind = Pretrained if record.preprocessing == "own" else SquarePretrained
            backbone: OutsideBackbone = PretrainedBackbone(
                kind(record.name, record.revision), record.name, record.gain, record.shift
            )
            require_same_weights(backbone.module, record.digest, record.revision, any_order=record.any_order)
        case ModuleRecord():
            backbone = OwnBackbone(own)
            if weights_digest(backbone.module) != record.digest:
                raise VoidCertificateError(OTHER_WEIGHTS)
        case _:
            raise AssertionError(record.kind)
    if record.probe is not None:
        check_probe(backbone.transform, row_shape, record.probe)
    backbone.probe = record.probe
    return backbone
