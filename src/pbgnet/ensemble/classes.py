"""The ensemble for classes: which members train, and how they are blended. It sees only training rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pbgnet.certify.decisions import Outputs
from pbgnet.devices import torch_threads
from pbgnet.ensemble import sparse_members, trees
from pbgnet.ensemble.gaussian_units import gaussian_units
from pbgnet.predictors.architectures import GaussianArchitecture
from pbgnet.predictors.encoding import MOST_DENSE_COLUMNS, Encoder
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.layers import PlainNetwork
from pbgnet.tables.keys import derive_key
from pbgnet.tables.rows import cells_per_row, flat
from pbgnet.tables.sample import PriorSample
from pbgnet.threads import side_by_side
from pbgnet.training import networks
from pbgnet.training.blending import blend, blending_layer
from pbgnet.training.encoders import Style
from pbgnet.training.folds import FittedMember, FoldedRows, class_scores
from pbgnet.training.loop import Length
from pbgnet.training.networks import NetworkPlan
from pbgnet.training.runtime import thread_count

# Each member is the mean of its folds' copies, so more folds make a better ensemble, at a price in time.
_FOLDS = 5
_FEWER_FOLDS = 3
_ROWS_FOR_FEWER_FOLDS = 50_000
# The members train on at most so many cells, which is 120 MB in float32.
_MOST_CELLS = 30_000_000
# A member's features may be up to this many, since binning widens a row.
_MOST_FEATURES = 100_000_000
# So many columns of whole numbers may be codes, even if they are most of the table.
_FEW_CODES = 8
# Boosting grows a tree for each class in each round. With more classes it took long and added nothing.
_MOST_BOOSTED_CLASSES = 10
# A member with a smaller share of the blend's spread changes few predictions, and is not worth running.
_LEAST_SHARE = 0.03
# Wider rows are tried on their leading principal axes.
_MOST_UNROTATED_COLUMNS = 192
# Many categories make many inputs, and then a network's first layer narrows, to keep its time and its file small.
_MOST_FIRST_WEIGHTS = 200_000
_NARROWEST_LAYER = 16
_QUICK_WIDTH = 32
# So many cross-validated rows are enough to choose where the search for a threshold begins.
_MOST_RETURNED_ROWS = 12_000
# Wide sparse rows with a smaller share of non-zeros are like counts of words, and are treated as text is.
_SPARSE_SHARE = 0.05
# Rows of well-separated classes are pushed towards the boundary by up to this part of their length,
_MOST_PUSH = 0.12
# and not at all where the best member so far errs this often.
_MOST_PUSHED_ERROR = 0.15

_NETWORK = NetworkPlan("networks", (128, 128), Length(40, 150, 2500), rate=0.022, decay=0.045, smoothing=0.05)
_LINEAR = NetworkPlan("linear model", (), Length(15, 200, 1000), rate=0.1, penalty=1.0)


@dataclass(frozen=True)
class Trainer:
    """What an ensemble for classes and one for numbers share."""

    seed: int
    device: str
    quick: bool

    def _affordable(self, prior: PriorSample) -> tuple[PriorSample, bool]:
        """The rows to train on, and whether they are too sparse for any member but a linear one."""
        head = flat(prior.take(slice(256)))
        only_sparse = prior.categories is None and self._is_mostly_zeros(head)
        # Other sparse cells are made dense, but for a text's.
        width = cells_per_row(head) if only_sparse or prior.categories else head.shape[1]
        return prior[: max(1, _MOST_CELLS // max(1, width))], only_sparse

    def _is_mostly_zeros(self, rows: Any) -> bool:
        if not sparse.issparse(rows):
            return False
        like_words = rows.shape[1] > _MOST_UNROTATED_COLUMNS and cells_per_row(rows) < _SPARSE_SHARE * rows.shape[1]
        return bool(rows.shape[1] > MOST_DENSE_COLUMNS or like_words)

    def _folded(self, prior: PriorSample, encoder: Encoder, purpose: str, *, few_folds: bool = False) -> FoldedRows:
        folds = _FEWER_FOLDS if few_folds or len(prior) >= _ROWS_FOR_FEWER_FOLDS else _FOLDS
        return FoldedRows(prior, encoder, folds, derive_key(self.seed, purpose), self.quick)

    def _train(self, prior: PriorSample, encoder: Encoder, plan: NetworkPlan) -> FittedMember:
        plan = replace(plan, device=self.device)
        if self.quick:
            plan = replace(plan, hidden=tuple(min(width, _QUICK_WIDTH) for width in plan.hidden), quick=True)
        return networks.networks(self._folded(prior, encoder, plan.name), plan)

    def _network(self, table: PriorSample, plan: NetworkPlan) -> FittedMember:
        robust, columns = Style("robust").fit(table), flat(table.take(slice(1))).shape[1]
        first = int(np.clip(_MOST_FIRST_WEIGHTS // robust.width(columns), _NARROWEST_LAYER, plan.hidden[0]))
        return self._train(table, robust, replace(plan, hidden=(first, *plan.hidden[1:])))

    def _beside_network(
        self, table: PriorSample, plan: NetworkPlan, others: Callable[[], Sequence[FittedMember | None]]
    ) -> list[FittedMember]:
        """The `others`, and then the network. Each side gains little from a second thread, so they share the cores."""
        network, threads = partial(self._network, table, plan), thread_count()
        if threads == 1:
            return list(filter(None, [*others(), network()]))
        with torch_threads(threads // 2):
            trained, found = side_by_side(network, others)
        return list(filter(None, [*found, trained]))

    def _binned(self, table: PriorSample) -> Encoder:
        """For a linear model: each column cut at its quantiles, and an indicator for each value that may be a code."""
        binned = Style("robust", bins=True, codes=True).fit(table)
        fits = binned.width(flat(table.take(slice(1))).shape[1]) * len(table) <= _MOST_FEATURES
        return binned if fits else Style("robust").fit(table)

    def _gaussian_units(self, table: PriorSample) -> FittedMember:
        """Columns that share one scale may do better without a scale of their own."""
        plain = Style("range" if any(table.categories or ()) else "centered").fit(table)
        return gaussian_units(self._folded(table, Style("robust").fit(table), "Gaussian units"), [plain])


def without_text(prior: PriorSample) -> PriorSample:
    """The cells of a table's columns alone. The very same sample, if it has no text."""
    if prior.categories is None or len(prior.categories) == prior.take(slice(1)).shape[1]:
        return prior
    return replace(prior.with_rows(prior.take()[:, : len(prior.categories)]), categories=prior.categories)


def _has_codes(table: PriorSample, binned: Encoder, columns: int) -> bool:
    """Whether some columns of whole numbers may be codes, such as postcodes. If most are so, they are measurements."""
    if binned.source is None or binned.match is None:
        return False
    with_indicators = np.unique(binned.source[~np.isnan(binned.match)])
    count = sum(table.categories is None or table.categories[j] is None for j in with_indicators)
    return 0 < count <= max(_FEW_CODES, columns / 2)


class TrainClassifiers(Trainer):
    def fit(self, prior: PriorSample) -> tuple[Ensemble, PlainNetwork, np.ndarray]:
        """The members, the layer that blends their scores, and its cross-validated outputs for the first rows."""
        prior, only_sparse = self._affordable(prior)
        trained = list(self._members(prior, only_sparse=only_sparse))
        weights, _ = blend([each.held_out for each in trained], prior.labels)
        shares = weights * [class_scores(each.held_out).std(1).mean() for each in trained]
        kept = [each for each, share in zip(trained, shares, strict=True) if share >= _LEAST_SHARE * shares.sum()]
        held_out = np.hstack([each.held_out for each in kept], dtype=np.float64)
        weight, bias = blending_layer(held_out, [each.held_out.shape[1] for each in kept], prior.labels)
        layer = PlainNetwork.of(GaussianArchitecture(weight.shape[::-1]), [np.ascontiguousarray(weight), bias])
        outputs = Outputs.of(held_out[:_MOST_RETURNED_ROWS] @ weight.T + bias, None).values
        return Ensemble.of([each.member for each in kept]), layer, outputs

    def _members(self, prior: PriorSample, *, only_sparse: bool) -> Iterator[FittedMember]:
        row = flat(prior.take(slice(1)))
        columns = row.shape[1] if prior.categories is None else len(prior.categories)
        table = without_text(prior)
        if only_sparse or table is not prior:
            yield from self._for_text(prior, is_sparse=sparse.issparse(row))
        if only_sparse:
            return

        ordered = Style("order").fit(table)
        forest = partial(trees.extra_trees, self._folded(table, ordered, "extra trees"))
        like_pixels = columns > _MOST_UNROTATED_COLUMNS and ordered.width(columns) <= 3 * columns
        rotated = Style(rotate=True).fit(table) if like_pixels else None
        if rotated is not None and rotated.basis is not None:
            # Such columns are like pixels: each says little, which suits neither splits nor a scale for each.
            yield (grown := forest())
            error = float(np.mean(grown.held_out.argmax(1) != table.labels))
            push = _MOST_PUSH * max(0.0, 1 - error / _MOST_PUSHED_ERROR)
            yield self._train(table, replace(rotated, scale=rotated.scale * 2), replace(_NETWORK, push=push))
            yield gaussian_units(self._folded(table, rotated, "Gaussian units"))
            return

        def others() -> list[FittedMember | None]:
            units, boosted = self._gaussian_units(table), None
            if len(prior.classes) <= _MOST_BOOSTED_CLASSES:
                boosted = trees.boosted_trees(self._folded(table, ordered, "boosting", few_folds=True), rival=units)
            return [forest(), boosted, units]

        yield from self._beside_network(table, _NETWORK, others)
        if _has_codes(table, binned := self._binned(table), columns):
            yield self._train(table, binned, _LINEAR)

    def _for_text(self, prior: PriorSample, *, is_sparse: bool) -> Iterator[FittedMember]:
        """Members that read the columns and the texts' features together."""
        encoder = Style("robust" if prior.categories else "overall").fit(prior)
        yield sparse_members.linear_svm(self._folded(prior, encoder, "linear model"))
        if not is_sparse:
            yield self._train(prior, replace(encoder, scale=encoder.scale * 2), _NETWORK)
