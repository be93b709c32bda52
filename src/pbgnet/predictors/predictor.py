"""One deterministic predictor. `predict`, the certificate, the model file and the ONNX file all use its layers.

The loss that is certified counts a row as an error if any order of the sums could get it wrong. That loss depends
on the layers and the row alone, so the theorems apply to it, and it is never below the loss of a float64 runtime.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

from pydantic import Field

from pbgnet.certify.decisions import Outputs, Predictions, decide
from pbgnet.claims.metrics import Label
from pbgnet.claims.rule import DecisionRule
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.images import Cnn, EdgeHistograms
from pbgnet.predictors.layers import Encode, PlainNetwork, run_layers
from pbgnet.predictors.picked import PickedRows
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.records import Count, require

Backbone = Ensemble | Cnn | EdgeHistograms
Layers = Annotated[
    tuple[Annotated[Backbone | Encode | PickedRows | PlainNetwork, Field(discriminator="kind")], ...],
    Field(max_length=4),
]
"""At most one backbone, then an encoder, and in a predictor then any picked rows and a network."""


@dataclass(frozen=True, eq=False)
class Predictor(DecisionRule):
    """A list of layers from cells to outputs, and the rule that makes predictions of those.

    Attributes:
        prior_rows: How many rows of the split's order do not count in its claims.
        draw: Its number among the networks drawn from the posterior, or None if the prior rows built it.
        prediction_columns: In place of layers, the columns that hold the outputs of a model from outside.
    """

    layers: Layers
    prior_rows: Count
    draw: Count | None = None
    prediction_columns: PredictionColumns | None = None

    @property
    def network(self) -> PlainNetwork:
        return cast(PlainNetwork, self.layers[-1])

    @property
    def picks(self) -> PickedRows | None:
        return next((layer for layer in self.layers if isinstance(layer, PickedRows)), None)

    def with_rule(self, rule: DecisionRule) -> "Predictor":
        """The same, with the threshold and the cutoffs that were found for it."""
        return replace(self, threshold_search=rule.threshold_search, coverage=rule.coverage)

    def outputs(self, cells: Any, *, careful: bool = False) -> Outputs:
        """Only if it is `careful` can any row be called a near-tie."""
        return Outputs.of(*run_layers(self.layers, cells, "Predicting", careful=careful))

    def predict(self, cells: Any, labels: Sequence[Label], *, careful: bool = False) -> Predictions:
        return decide(self, self.outputs(cells, careful=careful), labels)

    def check(self) -> None:
        last = self.layers[-1] if self.layers else None
        whole = isinstance(last, PlainNetwork) and last.drawn == (self.draw is not None)
        require(
            whole if self.prediction_columns is None else not self.layers and self.draw is None,
            "its predictor is incomplete",
        )
