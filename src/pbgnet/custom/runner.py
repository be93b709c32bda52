"""Running a converted model with chosen noise, and finding out which noise is exact for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.custom.conversion import copy_without_activations, using
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.kernels.noise import row_digests, torch_generator
from pbgnet.nn.evaluation import float64_device, frozen
from pbgnet.nn.layers import GaussianConv2d, GaussianLayer, GaussianLinear
from pbgnet.nn.noise import Noise, RowNoise, SharedNoise
from pbgnet.sample.keys import words

Take = Callable[[np.ndarray], list[Tensor]]


def input_digests(inputs: list[Tensor]) -> np.ndarray:
    """64 bits for each row, from its values alone."""
    return row_digests(torch.cat([x.detach().cpu().float().reshape(len(x), -1) for x in inputs], 1).numpy())


def as_scores(output: Any, rows: int) -> Tensor:
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or len(output) != rows:
        raise InputError("The model must return one tensor of scores: (rows, classes), or one logit for each row.")
    return output.reshape(rows, -1)


class _NotRowByRow(VoidCertificateError):
    pass


class EachLayerOnce(RowNoise):
    """Row noise that checks, at every call, the conditions under which it equals real weight draws."""

    def __init__(self, keys: np.ndarray) -> None:
        super().__init__(keys)
        self.used: set[int] = set()

    def __call__(self, layer: GaussianLayer, x: Tensor) -> Tensor:
        if (
            layer.position in self.used
            or len(x) != len(self.keys)
            or x.ndim != (2 if isinstance(layer, GaussianLinear) else 4)
        ):
            raise _NotRowByRow("The model uses its layers differently from batch to batch. Give every batch one path.")
        self.used.add(layer.position)
        return super().__call__(layer, x)


class Runner:
    """A frozen float64 copy of the model."""

    def __init__(self, model: nn.Module, device: Any) -> None:
        self.device = float64_device(next(model.parameters()).device if device is None else device)
        self.model = frozen(copy_without_activations(model), self.device)
        drawn = sum(layer.weight_count for layer in model.modules() if isinstance(layer, GaussianConv2d))
        self.batch_size = max(4, min(512, (1 << 22) // max(1, drawn)))

    def __call__(self, inputs: list[Tensor], noise: Noise) -> Tensor:
        moved = [x.to(self.device, torch.float64 if x.is_floating_point() else None) for x in inputs]
        with using(noise):
            return as_scores(self.model(*moved), len(inputs[0]))

    def _rows_stay_apart(self, take: Take, rows: int, noise_for: Callable[[np.ndarray], Noise]) -> bool:
        probe = np.arange(min(rows, 3))
        together, *alone = (self(take(which), noise_for(which)) for which in (probe, *probe[:, None]))
        return torch.allclose(together, torch.cat(alone), rtol=1e-6, atol=1e-8, equal_nan=True)

    def check_rows_stay_apart(self, take: Take, rows: int) -> None:
        one_network = SharedNoise(torch_generator(0, "probe", self.device))
        if not self._rows_stay_apart(take, rows, lambda which: one_network):
            raise VoidCertificateError(
                "With its weights fixed, the model scores a row differently in a batch than alone, even in eval mode. "
                "Remove whatever is random or mixes rows, in the model or the collate_fn, such as a batch mean."
            )

    def allows_row_noise(self, take: Take, rows: int) -> bool:
        """Whether each row uses each weight in one place only, so that it can have weights of its own."""
        try:
            return self._rows_stay_apart(take, rows, lambda which: EachLayerOnce(words(0, which)))
        except _NotRowByRow:
            return False
