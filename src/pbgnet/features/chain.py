"""The whole way from a model's rows to its network's inputs."""

import math
from dataclasses import dataclass
from typing import Any

from pbgnet.errors import InputError
from pbgnet.features.encoding import Encoder
from pbgnet.features.step import Step
from pbgnet.sample.columns import Column


@dataclass(frozen=True, eq=False)
class Features:
    """rows → `steps` → cells → `encoder` → features.

    The encoder stands apart because it can widen a row many times over, and so runs a batch at a time.
    """

    steps: tuple[Step, ...]
    encoder: Encoder

    @property
    def columns(self) -> tuple[Column, ...] | None:
        return self.steps[0].columns

    @property
    def backbone(self) -> Any:
        """The step above the one that reads the rows, or None."""
        return self.steps[1] if len(self.steps) > 1 else None

    @property
    def rough(self) -> bool:
        """Whether the last digits of a row's cells may vary with the batch and the processor."""
        return self.backbone is not None or not self.steps[0].repeats_exactly

    def read(self, rows: Any, device: str) -> Any:
        """The cells before any backbone. `rows` must have been lined up by the model's schema."""
        return self.steps[0].transform(rows, device)

    def above(self, read: Any, device: str) -> Any:
        """From what `read` gave to the cells that the encoder takes."""
        cells = read if self.backbone is None else self.backbone.transform(read, device)
        if self.encoder.source is not None and self.encoder.source.max() >= math.prod(cells.shape[1:]):
            raise InputError("The model reads more features than its backbone gives. Use the original backbone.")
        return cells
