"""Forests, grown by scikit-learn and kept as arrays."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from pbgnet import progress
from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.predictors import operations
from pbgnet.predictors.ensemble import Member
from pbgnet.predictors.forests import MAX_DEPTH, Forest
from pbgnet.tables.keys import derive_key
from pbgnet.threads import thread_pools
from pbgnet.training.folds import FittedMember, FoldedRows, class_scores
from pbgnet.training.runtime import thread_count

# More trees gain little, and each costs time at prediction.
_EXTRA_TREES = 100
_QUICK_EXTRA_TREES = 15
# Grown whole, a forest has about as many leaves in each tree as rows.
_MOST_ROWS_FOR_EXTRA_TREES = 20_000
_FEWEST_ROWS_FOR_THREADS = 5000
# The share of the features among which a tree of numbers picks each split.
_SPLIT_AMONG = 0.7

# Boosting ends after so many rounds without a gain on the held-out fold.
_PATIENCE, _PATIENCE_FOR_NUMBERS = 10, 25
_QUICK_ROUNDS = 12
# Each round grows a tree for each class, so many classes get fewer rounds.
_MOST_BOOSTED_TREES = 400
_BOOSTING = {"max_features": 0.5, "max_depth": 12, "l2_regularization": 0.1}
# With many rows or classes each round is slow, so the learning rate is higher.
_RATE, _FASTER_RATE, _ROWS_FOR_FASTER_RATE = 0.1, 0.2, 10_000
# Boosting is given up if it makes this many times a rival's errors on the first fold, and this many more.
_HOPELESS_RATIO, _HOPELESS_EXCESS = 1.3, 5
# Boosting reads every feature at every split, so of more it gets the most telling.
_MOST_BOOSTED_FEATURES = 1000
_MOST_ROWS_FOR_BOOSTING, _ROWS_TO_STOP_BY = 100_000, 4000
# With more rows, the folds' forests agree, and one predicts as well as their mean.
_MOST_ROWS_FOR_AVERAGING = 50_000
# With fewer cells, threads wait for each other longer than they work.
_FEWEST_CELLS_FOR_THREADS = 500_000


class _Tree(NamedTuple):
    """As in `WalkTrees`, with nodes that count from 0."""

    feature: np.ndarray
    right: np.ndarray
    value: np.ndarray


def _tree(is_leaf: np.ndarray, feature: Any, threshold: Any, right: Any, output: Any, value: Any) -> _Tree:
    """Features are float32, so a threshold that is rounded down to float32 parts them as before."""
    rounded = threshold.astype(np.float32)
    rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    feature = np.where(is_leaf, -1 - output, feature.astype(np.int64))
    return _Tree(feature, np.where(is_leaf, 0, right.astype(np.int64)), np.where(is_leaf, value, rounded))


def _leaf(output: int, value: float) -> _Tree:
    return _Tree(np.array([-1 - output]), np.zeros(1, np.int64), np.array([value]))


def _member(name: str, data: FoldedRows, folds: list[list[_Tree]], outputs: int, *, votes: bool) -> Member:
    """The mean of the folds' forests."""
    trees = [tree for forest in folds for tree in forest]
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, right, value = map(np.concatenate, zip(*trees, strict=True))
    arrays = {
        "roots": roots.astype(np.int32),
        "feature": feature.astype(np.int32),
        "right": np.where(feature < 0, 0, right + np.repeat(roots, sizes)).astype(np.int32),
        "value": np.where(feature < 0, value / len(folds), value).astype(np.float32),
    }
    return Member(Forest(name, data.inputs, outputs, len(trees), len(feature), votes), data.encoder, arrays)


def _scores(data: FoldedRows, forest: list[_Tree], X: np.ndarray, outputs: int, *, votes: bool) -> np.ndarray:
    learner, _, arrays = _member("forest", data, [forest], outputs, votes=votes)
    return operations.run(learner.operations(arrays), X)[0]


def _trained(
    name: str, data: FoldedRows, X: np.ndarray, folds: list[list[_Tree]], outputs: int, *, votes: bool
) -> FittedMember:
    held_out = np.empty((len(X), outputs))
    for forest, (_, held) in zip(folds, data.splits(), strict=True):
        held_out[held] = _scores(data, forest, X[held], outputs, votes=votes)
    kept = folds if len(X) <= _MOST_ROWS_FOR_AVERAGING else folds[:1]
    return FittedMember(_member(name, data, kept, outputs, votes=votes), held_out)


def _seed(data: FoldedRows, fold: int) -> int:
    return derive_key(data.seed, f"fold {fold}") % 2**32


def _tree_count(data: FoldedRows) -> int:
    """Over all the folds. With many rows a forest adds little to the other members, and costs the most."""
    if data.quick:
        return _QUICK_EXTRA_TREES
    return _EXTRA_TREES if len(data.prior) < _MOST_ROWS_FOR_EXTRA_TREES else _EXTRA_TREES // (3 if data.classes else 2)


def _threads(rows: np.ndarray) -> int:
    return thread_count() if len(rows) > _FEWEST_ROWS_FOR_THREADS else 1


def extra_trees(data: FoldedRows) -> FittedMember:
    """Geurts, Ernst and Wehenkel (2006). Each leaf votes for its commonest class."""
    X, splits, folds = data.features(), data.splits(), []
    count = _tree_count(data) // len(splits)
    for fold, (rows, _) in enumerate(progress.track(splits, "Growing the extra trees")):
        rows = rows[:_MOST_ROWS_FOR_EXTRA_TREES]
        forest = ExtraTreesClassifier(count, max_depth=MAX_DEPTH, random_state=_seed(data, fold), n_jobs=_threads(rows))
        forest.fit(X[rows], data.labels[rows])
        folds.append([_voting(tree.tree_, forest.classes_, 1 / count) for tree in forest.estimators_])
    return _trained("extra trees", data, X, folds, data.classes, votes=True)


def _voting(tree: Any, classes: np.ndarray, vote: float) -> _Tree:
    winners = classes[tree.value[:, 0].argmax(1)]
    return _tree(tree.children_left < 0, tree.feature, tree.threshold, tree.children_right, winners, vote)


def averaging_trees(
    data: FoldedRows, name: str, numbers: np.ndarray, fewest_rows: int, share: float = 1.0
) -> FittedMember:
    """Extra trees whose leaves hold the means of (rows, outputs) `numbers`. There are a `share` of the usual count."""
    X, splits, folds = data.features(), data.splits(), []
    count = max(1, int(share * _tree_count(data)) // len(splits))
    options = {"max_depth": MAX_DEPTH, "min_samples_leaf": fewest_rows, "max_features": _SPLIT_AMONG}
    for fold, (rows, _) in enumerate(progress.track(splits, f"Growing the {name}")):
        rows = rows[:_MOST_ROWS_FOR_EXTRA_TREES]
        forest = ExtraTreesRegressor(count, **options, random_state=_seed(data, fold), n_jobs=_threads(rows))
        forest.fit(X[rows], numbers[rows] if numbers.shape[1] > 1 else numbers[rows, 0])
        folds.append([_averaging(tree.tree_, k, count) for tree in forest.estimators_ for k in range(numbers.shape[1])])
    return _trained(name, data, X, folds, numbers.shape[1], votes=False)


def _averaging(tree: Any, output: int, count: int) -> _Tree:
    means = tree.value[:, output, 0] / count
    return _tree(tree.children_left < 0, tree.feature, tree.threshold, tree.children_right, output, means)


def boosted_trees(data: FoldedRows, rival: FittedMember | None = None) -> FittedMember | None:
    """Gradient boosting (Friedman 2001). None if it is plainly worse than the `rival`, a classifier."""
    X, folds = data.features(), []
    # threadpool_limits would also put BLAS's setting back, which another fit may be changing.
    with thread_pools("openmp").limit(limits=thread_count() if X.size >= _FEWEST_CELLS_FOR_THREADS else 1):
        for fold, (rows, held) in enumerate(progress.track(data.splits(), "Boosting trees")):
            rows, held = rows[:_MOST_ROWS_FOR_BOOSTING], held[:_ROWS_TO_STOP_BY]
            folds.append(_between_rows(_boost(data, X, rows, held, _seed(data, fold)), X[rows]))
            if fold == 0 and rival is not None:
                scores = _scores(data, folds[0], X[held], data.outputs, votes=False), rival.held_out[held]
                own, other = (np.sum(class_scores(each).argmax(1) != data.labels[held]) for each in scores)
                if own > _HOPELESS_RATIO * other + _HOPELESS_EXCESS:
                    return None
    return _trained("boosted trees", data, X, folds, data.outputs, votes=False)


def _boost(data: FoldedRows, X: np.ndarray, rows: np.ndarray, held: np.ndarray, seed: int) -> list[_Tree]:
    """One fold's trees. It trains on the `rows`, and uses the `held` ones for early stopping."""
    labels, rare = data.labels, np.log(len(rows) + 1.0)
    if np.ptp(labels[rows]) == 0:
        only = labels[rows[0]]
        if data.classes > 2:
            return [_leaf(only, rare)]
        return [_leaf(0, rare * (2 * only - 1) if data.classes else only)]
    columns = np.arange(X.shape[1])
    if len(columns) > _MOST_BOOSTED_FEATURES:
        columns = _telling_features(X[rows], labels[rows])
    if data.classes:  # it can be tested only on classes that it has seen
        held = held[np.isin(labels[held], labels[rows])]
    held = held if len(held) else rows
    model = (HistGradientBoostingClassifier if data.classes else HistGradientBoostingRegressor)(
        **_BOOSTING,
        learning_rate=_FASTER_RATE if data.outputs > 1 or len(rows) >= _ROWS_FOR_FASTER_RATE else _RATE,
        max_iter=_QUICK_ROUNDS if data.quick else _MOST_BOOSTED_TREES // data.outputs,
        min_samples_leaf=int(np.clip(len(X) // 50, 2 if data.classes else FEWEST_TO_KEEP, 20)),
        early_stopping=True,
        n_iter_no_change=_PATIENCE if data.classes else _PATIENCE_FOR_NUMBERS,
        random_state=seed,
    )
    model.fit(X[np.ix_(rows, columns)], labels[rows], X_val=X[np.ix_(held, columns)], y_val=labels[held])
    return _boosted(model, labels[rows], data.classes, columns)


def _between_rows(forest: list[_Tree], X: np.ndarray) -> list[_Tree]:
    """Move each threshold to a round number in its gap between these rows, which it then parts as before.

    Boosting splits at quantiles, and a quantile is some row's own value.
    """
    features, values = (np.concatenate([getattr(tree, part) for tree in forest]) for part in ("feature", "value"))
    for j in np.unique(features[features >= 0]):
        nodes, distinct = np.flatnonzero(features == j), np.unique(X[:, j]).astype(np.float64)
        above = np.searchsorted(distinct, values[nodes], side="right").clip(1, len(distinct) - 1)
        low, high = distinct[above - 1], distinct[above]
        step = 2 ** np.floor(np.log2((high - low) / 2))
        moved = (np.round((low + high) / 2 / step) * step).astype(np.float32)
        values[nodes] = np.where(moved < high, moved, low)  # no float32 may lie between the two
    ends = np.cumsum([len(tree.value) for tree in forest])
    return [tree._replace(value=each) for tree, each in zip(forest, np.split(values, ends[:-1]), strict=True)]


def _telling_features(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Those whose means differ most between the classes. Each fold picks its own, so held-out scores stay honest."""
    labels = labels > np.median(labels) if labels.dtype.kind == "f" else labels
    centered, present = X - X.mean(0), np.unique(labels)
    between = sum(np.square(centered[labels == c].sum(0)) / np.sum(labels == c) for c in present)
    return np.sort(np.argsort(-between / (np.square(centered).sum(0) + 1e-12), kind="stable")[:_MOST_BOOSTED_FEATURES])


def _boosted(model: Any, labels: np.ndarray, classes: int, columns: np.ndarray) -> list[_Tree]:
    """A class that the fold lacks gets the score of one row in all of them. The model read these `columns`."""
    present, rare = np.unique(labels), np.log(len(labels) + 1.0)
    outputs = [0] if classes in (0, 2) else present[1:] if len(present) == 2 else present
    # scikit-learn has no public way to its trees. A test compares these arrays with its own scores.
    baseline, stages = np.ravel(model._baseline_prediction), model._predictors
    trees = [_leaf(output, value) for output, value in zip(outputs, baseline, strict=True)]
    trees += [_leaf(absent, -2 * rare) for absent in np.setdiff1d(np.arange(classes), present)]
    for stage in stages:
        for output, nodes in zip(outputs, (predictor.nodes for predictor in stage), strict=True):
            feature, threshold = columns[nodes["feature_idx"]], nodes["num_threshold"]
            trees.append(_tree(nodes["is_leaf"] > 0, feature, threshold, nodes["right"], output, nodes["value"]))
    return trees
