"""Priors that come from a model of another task, which must never have seen these rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.fitting.reading import Cells
from pbgnet.fitting.seen import refuse_seen
from pbgnet.model.model import Model
from pbgnet.pacbayes.preparation import backbone_features, encodable_split
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.pacbayes.priors import PriorPlan
from pbgnet.pacbayes.settings import NetworkSettings
from pbgnet.predictors.readers import Reader
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Schema
from pbgnet.tables.units import Units, read_units

# A softened output layer's noise, as a fraction of its weights' norm: enough for the posterior to turn it cheaply.
_SOFT_HEAD = 0.2
# The share of the rows on which an output layer is learned anew. One layer needs fewer than a whole network.
_HEAD_FRACTION = 0.3


class Transfer:
    """One sample, read as the source reads it. Its backbone, encoder and hidden layers carry over."""

    def __init__(self, source: Model, sample: Sample, units: Units, seed: int, device: str) -> None:
        self.source, self.seed, self.device = source, seed, device
        self.posterior, reader, backbone = source.require_posterior(), _renamed(source, sample.X), source.backbone
        rows = replace(Schema.of(sample.X, sample.classes), columns=reader.columns).align(sample.X)
        read = replace(sample, X=reader.read(rows, device, new=True), categories=reader.categories)
        self.cells = Cells(rows, reader, backbone, read, replace(sample, X=backbone_features(backbone, read.X, device)))
        if units.ids is None and source.fit.group_column in list(map(str, getattr(sample.X, "columns", ()))):
            units = read_units(sample.X, source.fit.group_column)
        remedy = "Leave out the rows that it saw, or use prior='learned', which sets some aside."
        refuse_seen(source, reader.views(rows, read.X), units, "The model given as `prior`", remedy)
        self._prepared: dict[int, PreparedRows] = {}

    def priors(self, s: NetworkSettings, outputs: int) -> Iterator[tuple[PriorPlan, PreparedRows]]:
        """The output layer is reused in a few ways, or learned anew."""
        sample, theirs = self.cells.sample, self.posterior.architecture
        architecture = replace(theirs, sizes=(*theirs.sizes[:-1], outputs))
        for head, scale in _heads(self.source.schema.classes.labels.tolist(), sample.classes.tolist()):
            yield PriorPlan(architecture, "transfer", scale, head=head), self._split(0)
        n = sample.unit_count
        count = min(max(round((s.prior_fraction or _HEAD_FRACTION) * n), 1), n - 1)
        plan = PriorPlan(
            architecture, "transfer", s.prior_scale, epochs=s.prior_epochs, learning_rate=s.prior_learning_rate
        )
        yield plan, self._split(sample.rows_in(self.seed, count))

    def _split(self, prior_rows: int) -> PreparedRows:
        if prior_rows not in self._prepared:
            through = encodable_split(self.cells, self.seed, prior_rows, self.device)[1]
            self._prepared[prior_rows] = through(self.posterior.encoder, "the source's")
        return self._prepared[prior_rows]


def check_transfer(s: NetworkSettings, source: Model) -> None:
    architecture = source.require_posterior().architecture
    if not isinstance(architecture, s.family):
        raise InputError(f"prior is {architecture.noun}. Transfer needs a model of the same class.")
    named, kept = s.hidden_layer_sizes, architecture.sizes[1:-1]
    own_layers = named not in ("auto", kept)
    if isinstance(named, tuple) and source.require_posterior().prior.recipe == "ard":  # training prunes those
        own_layers = len(named) < len(kept) or any(most < width for most, width in zip(named, kept, strict=False))
    if own_layers or s.backbone is not None or s.column_types or s.preprocessor != "auto":
        raise InputError(
            "A transferred prior brings its own columns, preprocessing, backbone and layers. Leave those out."
        )


def _renamed(source: Model, X: Any) -> Reader:
    """A source whose columns had no names reads a table by position, and takes on its names."""
    reader = source.reader
    if reader.columns is None or source.schema.names or not isinstance(X, pd.DataFrame):
        return reader
    renamed = tuple(replace(column, name=str(name)) for column, name in zip(reader.columns, X.columns, strict=True))
    return replace(reader, columns=renamed)


def _heads(theirs: list[Any], ours: list[Any]) -> Iterator[tuple[tuple[int | None, ...], float | None]]:
    """Ways to start the output layer: by label, either way round for two classes, or afresh."""
    heads: list[tuple[int | None, ...]] = [tuple(theirs.index(label) if label in theirs else None for label in ours)]
    if len(theirs) == len(ours) == 2:
        heads = [(0, 1), (1, 0)]
    for head in heads:
        if any(k is not None for k in head):
            yield from ((head, None), (head, _SOFT_HEAD))
    yield (None,) * len(ours), None
