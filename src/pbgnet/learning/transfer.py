"""Priors that come from a model of another task. Its steps and hidden layers carry over."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.features.chain import Features
from pbgnet.features.step import Stage
from pbgnet.features.tables import ReadCells
from pbgnet.learning.overlap import refuse_seen
from pbgnet.learning.plans import PriorPlan
from pbgnet.learning.preparation import Prepared, SplitCells
from pbgnet.learning.settings import Settings
from pbgnet.model.ensemble import Ensemble
from pbgnet.model.model import Model
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema, has_names
from pbgnet.sample.units import Units, read_units

# A softened output layer's noise, as a fraction of its weights' norm: enough for the posterior to turn it cheaply.
_SOFT_HEAD = 0.2
# The share of the rows on which an output layer is learned anew. One layer needs fewer than a whole network.
_HEAD_FRACTION = 0.3


def rows_for_transfer(X: Any, labels: Any, source: Model) -> Any:
    """X, in the source's layout if it has no layout of its own by which the source's steps could read it."""
    aligned = source.schema.align(X)
    read = source.features.steps[0].names
    by_name = source.schema.names and has_names(X)
    reorders = source.schema.names and read and read != source.schema.names
    if Schema.of(X, labels).names is None and (by_name or reorders or len(source.schema.row_shape) > 1):
        return aligned
    return X


class Transfer:
    """One sample, read by the source's features."""

    def __init__(self, source: Model, sample: Sample, units: Units, seed: int, device: str) -> None:
        self.source, self.seed, self.device = source, seed, device
        self.features, self.inputs = _for_another_task(_renamed(source, sample.X), source.architecture.sizes[0])
        schema = replace(Schema.of(sample.X, sample.classes), columns=self.features.columns)
        self.rows, first = schema.align(sample.X), self.features.steps[0]
        self.read = replace(sample, X=first.read_new(self.rows, device), categories=first.categories)
        self.cells = replace(sample, X=self.features.above(self.read.X, device))
        if units.ids is None and source.fit.group_column in list(map(str, getattr(sample.X, "columns", ()))):
            units = read_units(sample.X, source.fit.group_column)
        remedy = "Leave out the rows that it saw, or use prior='learned', which sets some aside."
        refuse_seen(source, first.views(self.rows, self.read.X), units, "The model given as `prior`", remedy)
        self._prepared: dict[int, Prepared] = {}

    def priors(self, s: Settings, outputs: int) -> Iterator[tuple[PriorPlan, Prepared]]:
        """The output layer is reused in a few ways, or learned anew."""
        architecture = replace(
            self.source.architecture, sizes=(self.inputs, *self.source.architecture.sizes[1:-1], outputs)
        )
        for head, scale in _heads(self.source.schema.classes.labels.tolist(), self.cells.classes.tolist()):
            yield PriorPlan(architecture, "transfer", scale, head=head), self._split(0)
        n = self.cells.unit_count
        count = min(max(round((s.prior_fraction or _HEAD_FRACTION) * n), 1), n - 1)
        plan = PriorPlan(
            architecture, "transfer", s.prior_scale, epochs=s.prior_epochs, learning_rate=s.prior_learning_rate
        )
        yield plan, self._split(self.cells.rows_in(self.seed, count))

    def _split(self, prior_rows: int) -> Prepared:
        if prior_rows not in self._prepared:
            split = SplitCells(
                self.rows, Stage(self.features.steps, self.read, self.cells), self.seed, prior_rows, self.device
            )
            self._prepared[prior_rows] = split.through(self.features.encoder, "the source's")
        return self._prepared[prior_rows]


def check_transfer(s: Settings, source: Model) -> None:
    if not isinstance(source.architecture, s.family):
        raise InputError(f"prior is {source.architecture.noun}. Transfer needs a model of the same class.")
    own_layers = s.hidden_layer_sizes not in ("auto", source.architecture.sizes[1:-1])
    if own_layers or s.backbone is not None or s.column_types or s.preprocessor != "auto":
        raise InputError(
            "A transferred prior brings its own columns, preprocessing, backbone and layers. Leave those out."
        )


def _renamed(source: Model, X: Any) -> Features:
    """A source whose columns had no names reads a table by position, and takes on its names."""
    first, columns = source.features.steps[0], source.features.columns
    if not isinstance(first, ReadCells) or columns is None or source.schema.names or not isinstance(X, pd.DataFrame):
        return source.features
    renamed = tuple(replace(column, name=str(name)) for column, name in zip(columns, X.columns, strict=True))
    return replace(source.features, steps=(replace(first, columns=renamed), *source.features.steps[1:]))


def _for_another_task(features: Features, inputs: int) -> tuple[Features, int]:
    """The features that carry over, and how many inputs they give the network."""
    if not isinstance(features.backbone, Ensemble):
        return features, inputs
    wider = features.backbone.with_hidden_units()
    added = wider.record().width - features.backbone.record().width
    return replace(features, steps=(features.steps[0], wider)), inputs + added


def _heads(theirs: list[Any], ours: list[Any]) -> Iterator[tuple[tuple[int | None, ...], float | None]]:
    """Ways to start the output layer: by label, either way round for two classes, or afresh."""
    heads: list[tuple[int | None, ...]] = [tuple(theirs.index(label) if label in theirs else None for label in ours)]
    if len(theirs) == len(ours) == 2:
        heads = [(0, 1), (1, 0)]
    for head in heads:
        if any(k is not None for k in head):
            yield from ((head, None), (head, _SOFT_HEAD))
    yield (None,) * len(ours), None
