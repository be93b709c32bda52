"""One deterministic predictor. `predict`, the certificate, the model file and the ONNX file all use its layers.

The loss that is certified counts a row as an error if any order of the sums could get it wrong. That loss depends
on the layers and the row alone, so the theorems apply to it, and it is never below the loss of a float64 runtime.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import Field

from pbgnet.certify.decisions import Outputs, Predictions, Threshold, decide
from pbgnet.claims.questions import Walk
from pbgnet.claims.risks import Label
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.images import Cnn, EdgeHistograms
from pbgnet.predictors.layers import Encode, PlainNetwork, run_layers
from pbgnet.records import Count, Positive, Record, require

Backbone = Ensemble | Cnn | EdgeHistograms
Layers = Annotated[
    tuple[Annotated[Backbone | Encode | PlainNetwork, Field(discriminator="kind")], ...],
    Field(min_length=1, max_length=3),
]
"""At most one backbone, then an encoder, and in a predictor then a network."""


@dataclass(frozen=True, eq=False)
class Predictor(Record):
    """A list of layers from cells to outputs, and the rule that makes predictions of those.

    Attributes:
        prior_rows: How many rows of the split's order do not count in its claims.
        log_odds_scale: Takes the outputs to log-odds. It is the unit of a threshold, and changes nothing else.
        draw: Its number among the networks drawn from the posterior, or None if the prior rows built it.
        walk: How its threshold was chosen, if it has a target.
    """

    layers: Layers
    prior_rows: Count
    log_odds_scale: Positive = 1.0
    draw: Count | None = None
    walk: Walk | None = None

    @property
    def network(self) -> PlainNetwork:
        return cast(PlainNetwork, self.layers[-1])

    def outputs(self, cells: Any, *, careful: bool = False) -> Outputs:
        """Only if it is `careful` can any row be called a near-tie."""
        return Outputs.of(*run_layers(self.layers, cells, "Predicting", careful=careful))

    def threshold(self, labels: Sequence[Label]) -> Threshold | None:
        return Threshold.of(self.walk.target, self.walk.last, labels) if self.walk else None

    def predict(self, cells: Any, labels: Sequence[Label], *, careful: bool = False) -> Predictions:
        return decide(self.outputs(cells, careful=careful), self.log_odds_scale, self.threshold(labels))

    def check(self) -> None:
        last = self.layers[-1]
        require(isinstance(last, PlainNetwork) and last.drawn == (self.draw is not None), "its predictor is incomplete")
