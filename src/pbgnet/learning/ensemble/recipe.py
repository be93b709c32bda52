"""Which learners train, and which of them stay. Only prior rows play a part, so none of it costs δ."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from pbgnet.errors import InputError
from pbgnet.features.encoding import MOST_DENSE_COLUMNS, Encoder
from pbgnet.features.styles import Style
from pbgnet.learning.ensemble import networks, trees
from pbgnet.learning.ensemble.blending import blend, class_scores
from pbgnet.learning.ensemble.folds import Lesson, Trained
from pbgnet.learning.ensemble.networks import Course
from pbgnet.learning.loop import Length
from pbgnet.model.ensemble import Ensemble
from pbgnet.sample.keys import derive_key
from pbgnet.sample.rows import cells_per_row, flat
from pbgnet.sample.sample import PriorSample

# Each member is the mean of its folds' copies, so more folds make a better ensemble, at a price in time.
_FOLDS = 5
_FEWER_FOLDS = 3
_ROWS_FOR_FEWER_FOLDS = 50_000
# The members train on at most so many cells, which is 120 MB in float32.
_MOST_CELLS = 30_000_000
# A member's features may be up to this many, since some encodings widen a row.
_MOST_FEATURES = 100_000_000
# Boosting grows a tree for each class in each round. With more classes it took long and added nothing.
_MOST_BOOSTED_CLASSES = 10
# A member with a smaller share of the blend's spread changes few predictions, and is not worth running.
_LEAST_SHARE = 0.03
# Wider rows are tried on their leading principal axes.
_MOST_UNROTATED_COLUMNS = 192
# Many categories make many inputs, and then a network's first layer narrows, to keep its time and its file small.
_MOST_FIRST_WEIGHTS = 200_000
_NARROWEST_LAYER = 16
# Wide sparse rows with a smaller share of non-zeros are like counts of words, and are treated as text is.
_SPARSE_SHARE = 0.05
# Rows that lie apart are pushed towards the boundary by up to this part of their length,
_MOST_PUSH = 0.12
# and not at all where the best member so far errs this often.
_MOST_PUSHED_ERROR = 0.15

_NETWORK = Course("networks", (128, 128), Length(60, 300, 2500), rate=0.02, decay=0.05, smoothing=0.05)
_LINEAR = Course("linear model", (), Length(15, 200, 1000), rate=0.1, penalty=1.0)


@dataclass(frozen=True)
class TrainEnsemble:
    """The recipe for the default's backbone, or with `trees_only` for `backbone="trees"`."""

    trees_only: bool
    epochs: float | None
    learning_rate: float | None
    seed: int
    device: str

    def fit(self, prior: PriorSample) -> Ensemble:
        head = flat(prior.take(slice(256)))
        only_sparse = prior.categories is None and self._is_mostly_zeros(head)
        # Other sparse cells are made dense, but for a text's.
        width = cells_per_row(head) if only_sparse or prior.categories else head.shape[1]
        prior = prior[: max(1, _MOST_CELLS // max(1, width))]
        trained = list(self._members(prior, only_sparse=only_sparse))
        weights, _ = blend([each.held_out for each in trained], prior.labels)
        shares = weights * [class_scores(each.held_out).std(1).mean() for each in trained]
        kept = [each for each, share in zip(trained, shares, strict=True) if share >= _LEAST_SHARE * shares.sum()]
        return Ensemble(
            tuple(each.member for each in kept), np.hstack([each.held_out for each in kept], dtype=np.float64)
        )

    def _is_mostly_zeros(self, rows: Any) -> bool:
        if not sparse.issparse(rows):
            return False
        like_words = rows.shape[1] > _MOST_UNROTATED_COLUMNS and cells_per_row(rows) < _SPARSE_SHARE * rows.shape[1]
        return bool(rows.shape[1] > MOST_DENSE_COLUMNS or (like_words and not self.trees_only))

    def _members(self, prior: PriorSample, *, only_sparse: bool) -> Iterator[Trained]:
        row = flat(prior.take(slice(1)))
        columns = row.shape[1] if prior.categories is None else len(prior.categories)
        if self.trees_only and only_sparse:
            raise InputError(
                f"backbone='trees' reads at most {MOST_DENSE_COLUMNS:,} sparse columns, and these rows have "
                f"{columns:,}. Leave it out, or choose fewer columns."
            )
        has_text = columns < row.shape[1]
        if only_sparse or has_text:
            yield from self._for_text(prior, is_sparse=sparse.issparse(row))
        if only_sparse:
            return

        table = replace(prior.with_rows(prior.take()[:, :columns]), categories=prior.categories) if has_text else prior
        ordered = Style("order").fit(table)
        if self.trees_only:
            yield trees.boosted_trees(self._lesson(table, ordered, "boosting", few_folds=True))
            return
        forest = trees.extra_trees(self._lesson(table, ordered, "extra trees"))
        yield forest
        like_pixels = columns > _MOST_UNROTATED_COLUMNS and ordered.width(columns) <= 3 * columns
        rotated = Style(rotate=True).fit(table) if like_pixels else None
        if rotated is not None and rotated.basis is not None:
            # Such columns are like pixels: each says little, which suits neither splits nor a scale for each.
            error = float(np.mean(forest.held_out.argmax(1) != table.labels))
            push = _MOST_PUSH * max(0.0, 1 - error / _MOST_PUSHED_ERROR)
            yield self._train(table, replace(rotated, scale=rotated.scale * 2), replace(_NETWORK, push=push))
            yield self._train(table, rotated, _LINEAR)
            return
        if len(prior.classes) <= _MOST_BOOSTED_CLASSES:
            yield trees.boosted_trees(self._lesson(table, ordered, "boosting", few_folds=True))
        robust = Style("robust").fit(table)
        first = int(np.clip(_MOST_FIRST_WEIGHTS // robust.width(columns), _NARROWEST_LAYER, _NETWORK.hidden[0]))
        yield self._train(table, robust, replace(_NETWORK, hidden=(first, *_NETWORK.hidden[1:])))
        binned = Style("robust", bins=True, codes=True).fit(table)
        yield self._train(table, binned if binned.width(columns) * len(table) <= _MOST_FEATURES else robust, _LINEAR)

    def _for_text(self, prior: PriorSample, *, is_sparse: bool) -> Iterator[Trained]:
        """Members that read the columns and the texts' features together."""
        encoder = Style("robust" if prior.categories else "overall").fit(prior)
        yield networks.linear_svm(self._lesson(prior, encoder, "linear model"))
        if not is_sparse:
            yield self._train(prior, replace(encoder, scale=encoder.scale * 2), _NETWORK)

    def _lesson(self, prior: PriorSample, encoder: Encoder, purpose: str, *, few_folds: bool = False) -> Lesson:
        folds = _FEWER_FOLDS if few_folds or len(prior) >= _ROWS_FOR_FEWER_FOLDS else _FOLDS
        return Lesson(prior, encoder, folds, derive_key(self.seed, purpose))

    def _train(self, prior: PriorSample, encoder: Encoder, course: Course) -> Trained:
        course = replace(course, epochs=self.epochs, rate=self.learning_rate or course.rate, device=self.device)
        return networks.networks(self._lesson(prior, encoder, course.name), course)
