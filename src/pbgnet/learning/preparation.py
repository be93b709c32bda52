"""From a sample to the rows that each candidate trains on. Every step is fitted on the prior half alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.errors import DependentRowsError, InputError
from pbgnet.features.backbones import GivenBackbone
from pbgnet.features.chain import Features
from pbgnet.features.encoding import Encoder
from pbgnet.features.step import Recipe, Stage, Step
from pbgnet.features.styles import Style
from pbgnet.features.tables import InferColumns, ReadCells
from pbgnet.features.transformers import FitScaler, FitTransformer, is_affine
from pbgnet.learning.cnn import TrainCnn
from pbgnet.learning.ensemble.recipe import TrainEnsemble
from pbgnet.learning.fixed_hidden import FixedHiddenLayer
from pbgnet.learning.rows import BoundRows, PriorRows, Rows, worth_caching
from pbgnet.learning.settings import TREES, Settings
from pbgnet.sample.columns import number_columns
from pbgnet.sample.sample import BoundSample, Sample

_FIXED_HIDDEN = "principal components of fixed hidden units"


@dataclass(frozen=True, eq=False)
class Prepared:
    """One split of the sample, through one chain of features.

    Attributes:
        bound_read: The bound rows before any backbone.
        bound_cells: The bound rows before the encoder, as a predictor takes them.
        encoding: What the features are, for a reader.
        set_aside: How many rows are no bound rows. A split by time and group may use fewer than that as prior rows.
        views: Gives all the rows, in each way that they can be recognised later.
    """

    features: Features
    prior_rows: PriorRows
    bound_rows: BoundRows
    bound_read: BoundSample
    bound_cells: BoundSample
    encoding: str
    set_aside: int
    views: Callable[[], list[Any]]


class SplitCells:
    """A sample's cells, split once, for any number of encoders to read."""

    def __init__(self, rows: Any, stage: Stage, seed: int, prior_rows: int, device: str) -> None:
        self.steps, self.cells, self.device = stage.steps, stage.sample.X, device
        self.prior, self.bound = stage.sample.split(seed, prior_rows)
        self.bound_read = self.bound if stage.read is stage.sample else stage.read.split(seed, prior_rows)[1]
        if stage.held_out is not None:
            # On rows that it was fitted to, a step's scores are too sure for a head to learn from.
            self.prior = self.prior.with_rows(
                np.concatenate([stage.held_out, self.prior.take(slice(len(stage.held_out), None))])
            )
        if self.bound.copies is not None and self.bound.copies.all():
            raise DependentRowsError(
                "Every row that was set apart for the bound is a copy of another row, so none can test the model. "
                "Remove the copies. If identical rows are real, separate cases, give --independent (independent=True)."
            )
        self.set_aside, self.views = prior_rows, partial(self.steps[0].views, rows, stage.read.X)
        self.prepared: dict[Any, Prepared] = {}

    def through(self, encoder: Encoder, encoding: str) -> Prepared:
        prior, bound = Rows(self.prior, encoder, self.device), Rows(self.bound, encoder, self.device)
        if worth_caching(self.cells, encoder):
            prior, bound = prior.cached(), bound.cached()
        return Prepared(
            Features(self.steps, encoder),
            prior,
            bound,
            self.bound_read,
            self.bound,
            encoding,
            self.set_aside,
            self.views,
        )


class Preparer:
    """Prepares one sample for many candidates, and does what they have in common once.

    With `merge_twins`, two styles that come to the same encoder give the same `Prepared`.
    """

    def __init__(self, sample: Sample, seed: int, *, merge_twins: bool) -> None:
        self.sample, self.seed, self.merge_twins = sample, seed, merge_twins
        self._splits: dict[tuple[int, tuple[Recipe, ...]], SplitCells] = {}
        self._stages: dict[tuple[int, tuple[Recipe, ...]], Stage] = {}

    def prepare(self, s: Settings, prior_rows: int, wanted: Style, *, fixed_hidden: bool = False) -> Prepared:
        """`wanted` is the encoding to use if the settings leave it open."""
        steps, last = _step_recipes(s, self.sample.X, self.seed, prior_rows), _encoder_recipe(s, self.sample.X, wanted)
        steps += (FixedHiddenLayer(self.seed),) * fixed_hidden
        if (prior_rows, steps) not in self._splits:
            stage = self._stage(prior_rows, steps, s.device)
            self._splits[prior_rows, steps] = SplitCells(self.sample.X, stage, self.seed, prior_rows, s.device)
        split = self._splits[prior_rows, steps]
        if last not in split.prepared:
            encoder = last.fit(split.prior)
            twins = (other for other in split.prepared.values() if other.features.encoder.same_as(encoder))
            twin = next(twins, None) if self.merge_twins else None
            split.prepared[last] = twin or split.through(
                encoder, _FIXED_HIDDEN if fixed_hidden else _describe(encoder, last, split.steps[-1])
            )
        return split.prepared[last]

    def _stage(self, prior_rows: int, steps: tuple[Recipe, ...], device: str) -> Stage:
        if not steps:
            return Stage((), self.sample, self.sample)
        if (prior_rows, steps) not in self._stages:
            below = self._stage(prior_rows, steps[:-1], device)
            self._stages[prior_rows, steps] = below.then(
                steps[-1], below.sample.split(self.seed, prior_rows)[0], device
            )
        return self._stages[prior_rows, steps]


def _step_recipes(s: Settings, X: Any, seed: int, prior_rows: int) -> tuple[Recipe, ...]:
    """Everything before the encoder."""
    table, own = isinstance(X, pd.DataFrame), not isinstance(s.preprocessor, str | None)
    infers = table and isinstance(s.preprocessor, str)
    if s.column_types and not infers:
        raise InputError("Column types apply to a table with the built-in preprocessing. Leave them out here.")
    embeds = infers and s.names_pretrained_model
    if s.backbone is not None and not (embeds or (s.backbone == TREES and not own)):
        if table or sparse.issparse(X) or own:
            raise InputError(
                "This backbone reads a dense array, such as images, and goes with no other transformer. For a table, "
                "give 'trees' or a sentence encoder's name."
            )
        if s.trains_cnn:
            return ReadCells(), TrainCnn(s.prior_epochs, seed, s.device)
        return ReadCells(), GivenBackbone(s.backbone, alone=s.backbone == "hog" and s.preprocessor is None)
    if own and not _is_scaler(s, X):
        return (FitTransformer(s.preprocessor),)
    declared = tuple((str(name), str(kind)) for name, kind in (s.column_types or {}).items())
    ensemble = s.backbone == TREES or s.blends(table, prior_rows)
    first: Recipe = InferColumns(declared, str(s.backbone) if embeds else None, choosy=not (ensemble or embeds))
    if not infers:
        first = ReadCells(tuple(number_columns(X)) if table else None)
    if ensemble:
        return first, TrainEnsemble(s.backbone == TREES, s.prior_epochs, s.prior_learning_rate, seed, s.device)
    return (first,)


def _is_scaler(s: Settings, X: Any) -> bool:
    return is_affine(s.preprocessor) and not sparse.issparse(X) and X.ndim == 2


def _encoder_recipe(s: Settings, X: Any, wanted: Style) -> Style | FitScaler:
    if wanted.scaling == "none":
        return wanted
    if not isinstance(s.preprocessor, str):
        return FitScaler(s.preprocessor) if _is_scaler(s, X) else Style("none")
    if s.conv_channels:
        return Style("overall")
    return Style("standard") if s.preprocessor == "standard" else wanted


def _describe(encoder: Encoder, recipe: Style | FitScaler, step: Step) -> str:
    if step.held_out is not None and encoder.source is None:
        return "the ensemble's scores"
    source = encoder.source
    binned = isinstance(recipe, Style) and recipe.bins and source is not None and len(set(source)) < len(source)
    return "binned " * binned + ("columns" if encoder.basis is None else "principal components")
