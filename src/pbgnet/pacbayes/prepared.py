"""One split of the rows, as a network trains on them."""

from dataclasses import dataclass
from typing import Any

from pbgnet.fitting.reading import ReadRows
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.layers import Encode
from pbgnet.predictors.predictor import Backbone, Layers
from pbgnet.predictors.readers import Sentences
from pbgnet.training.rows import BoundRows, PriorRows


@dataclass(frozen=True, eq=False)
class PreparedRows(ReadRows):
    """The same split, through one `encoder` too. `encoding` says what the features are, for a reader."""

    encoder: Encoder
    prior_rows: PriorRows
    bound_rows: BoundRows
    encoding: str

    def layers(self, encoder_prefix: Any = "encoder") -> Layers:
        below = (self.backbone,) if isinstance(self.backbone, Backbone) else ()
        return *below, Encode(encoder_prefix, arrays=self.encoder.arrays())

    @property
    def uses_float32(self) -> bool:
        """As in `Model`."""
        return self.backbone is not None or isinstance(self.reader.text, Sentences)

    def same_cells_as(self, other: ReadRows) -> bool:
        return self.reader is other.reader and self.backbone is other.backbone
