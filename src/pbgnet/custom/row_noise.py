"""Running a model with fresh weights for each row, where that is exact and quick."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet.custom.calls import Take
from pbgnet.custom.parameters import twins_of
from pbgnet.custom.runner import Runner, at_least_two
from pbgnet.errors import VoidCertificateError
from pbgnet.pacbayes.building import float64_device, frozen
from pbgnet.pacbayes.layers import GaussianLayer, GaussianLinear, RowNoise, weights_drawn_by_row
from pbgnet.tables.keys import words

# A convolution's weights are really drawn for each row. With more of them, draws that a batch shares are quicker.
_MOST_WEIGHTS_A_ROW = 250_000
_NUMBERS_AT_ONCE = 1 << 22
_HARMLESS = {Tensor.size, Tensor.dim, *(getattr(Tensor, name).__get__ for name in ("dtype", "device", "shape", "ndim"))}


class _NotRowByRow(VoidCertificateError):
    def __init__(self) -> None:
        super().__init__("The model uses its layers differently from batch to batch. Give every batch one path.")


class _Unreadable(Tensor):
    """It stands in for weights that differ from row to row, which no code but their layer's can use."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _HARMLESS:
            raise _NotRowByRow
        return super().__torch_function__(function, types, args, kwargs)


class RowRunner:
    """A float64 copy that checks, at every call, the conditions under which its noise equals real weight draws."""

    def __init__(self, runner: Runner, twins: dict[str, GaussianLayer]) -> None:
        self.runner = copy.copy(runner)
        self.runner.device, self.runner.dtype = torch.device(float64_device(runner.device)), torch.float64
        self.runner.call = replace(runner.call, cast="all" if runner.call.cast == "all" else "floats")
        self.runner.build({})
        self.runner.network.to(dtype=torch.float64)
        for path, twin in twins.items():
            layer: Any = self.runner.network.get_submodule(path)
            layer.forward = partial(self._run_layer, frozen(twin, self.runner.device))
            for name, values in list(layer.named_parameters(recurse=False)):
                layer._parameters[name] = torch.zeros_like(values).as_subclass(_Unreadable)
        self.batch_size = max(4, min(512, _NUMBERS_AT_ONCE // max(1, weights_drawn_by_row(twins.values()))))

    def scores(self, take: Take, positions: np.ndarray, keys: np.ndarray) -> Tensor:
        """Each row's scores, from the network that its key draws."""
        self._noise, self._used = RowNoise(at_least_two(keys)), set[int]()
        return self.runner.scores(take, positions)

    def _run_layer(self, twin: GaussianLayer, input: Tensor) -> Tensor:
        dimensions = 2 if isinstance(twin, GaussianLinear) else 4
        if twin.position in self._used or input.ndim != dimensions or len(input) != len(self._noise.keys):
            raise _NotRowByRow
        self._used.add(twin.position)
        return self._noise(twin, input.double())


def row_runner(runner: Runner, take: Take, rows: int) -> RowRunner | None:
    """None unless each row uses each Gaussian weight in one place only, so that it can have weights of its own."""
    twins = twins_of(runner.model)
    own_forward = any("forward" in vars(runner.network.get_submodule(path)) for path in twins)
    covered = sum(twin.weight_count for twin in twins.values()) == runner.coordinates
    if own_forward or not covered or weights_drawn_by_row(twins.values()) > _MOST_WEIGHTS_A_ROW:
        return None
    by_row, probe = RowRunner(runner, twins), np.arange(min(rows, 3))
    try:
        together, *alone = (by_row.scores(take, which, words(0, which)) for which in (probe, *probe[:, None]))
    except (_NotRowByRow, RuntimeError):  # the second comes from a model that insists on float32
        return None
    return by_row if torch.allclose(together, torch.cat(alone), rtol=1e-6, atol=1e-8, equal_nan=True) else None
