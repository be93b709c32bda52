"""The hidden layer of Pick-to-Learn, which holds training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pbgnet.predictors.architectures import Size
from pbgnet.predictors.layers import Layer
from pbgnet.predictors.operations import Bumps, Fold, Operation
from pbgnet.records import Layout, Positive, require

MOST_STARTING_ROWS = 2000
MOST_PICKS = 4000
_MOST_COORDINATES = 1024


def fold_for(inputs: int) -> Fold:
    """Many inputs, such as the features of text, are folded into fewer. That roughly keeps the rows' distances."""
    return Fold(inputs, min(inputs, _MOST_COORDINATES))


@dataclass(frozen=True, eq=False)
class PickedRows(Layer):
    """A Gaussian unit on each of the `starting` rows, which were set aside, and then on each row that was `picked`.

    Its arrays are the units' `centres` and their rows' `labels`. For each picked row they also give its
    position among the bound `rows` and its `round`, of so many `rounds`, so that the run can be replayed.
    """

    inputs: Size
    starting: Annotated[int, Field(strict=True, ge=0, le=MOST_STARTING_ROWS)]
    picked: Annotated[int, Field(strict=True, ge=0, le=MOST_PICKS)]
    rounds: Annotated[int, Field(strict=True, ge=1, le=MOST_PICKS)]
    sharpness: Positive
    kind: Literal["picked"] = "picked"

    prefix = "deployed.picked"

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        return fold_for(self.inputs), Bumps(self.arrays["centres"], self.sharpness)

    def layout(self) -> Layout:
        coordinates, picks = fold_for(self.inputs).outputs, ("int64", (self.picked,))
        centres = ("float64", (self.breadth, coordinates))
        return {"centres": centres, "labels": ("int64", (self.breadth,)), "rows": picks, "round": picks}

    def check(self) -> None:
        require(self.breadth and np.all(np.diff(self.arrays["round"]) >= 0), "its picks are out of order")

    def width(self, inputs: int | None) -> int:
        require(inputs in (None, self.inputs), "its picked rows do not fit its rows")
        return self.breadth

    @cached_property
    def breadth(self) -> int:
        return self.starting + self.picked
