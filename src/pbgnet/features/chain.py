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
        """The step that a model file has a record of, or None."""
        return next((step for step in self.steps if not step.repeats_exactly), None)

    def cells(self, rows: Any, device: str, *, pixels: bool = False) -> Any:
        """`rows` must have been lined up by the model's schema. With `pixels`, it stops before the backbone."""
        if pixels:
            return self.steps[0].transform(rows)
        for step in self.steps:
            rows = step.transform(rows, device)
        if self.encoder.source is not None and self.encoder.source.max() >= math.prod(rows.shape[1:]):
            raise InputError("The model reads more features than its backbone gives. Use the original backbone.")
        return rows

    def identities(self, rows: Any, cells: Any) -> Any:
        """What tells rows apart. A backbone's rounding may vary with the batch, so there it is the pixels."""
        return cells if self.backbone is None else self.cells(rows, "cpu", pixels=True)
