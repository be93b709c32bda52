"""Trials of the reported metrics, of grades, of samples that are not plain, and of the alarm.

The true figures come from scikit-learn's metrics on a whole population, or from the generator's own parameters.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.special import softmax
from sklearn import metrics

from pbgnet.certify import differences, holdout, theorems
from pbgnet.certify.inequalities import clopper_pearson
from pbgnet.certify.ranks import misordered
from pbgnet.checking.monitoring import monitor
from pbgnet.claims.certificate import Certificate
from pbgnet.experiments.populations import population
from pbgnet.experiments.validity import DELTA, Trial
from pbgnet.predictions.arrays import certify_grades, certify_predictions

_COMMON: dict[str, Any] = {"delta": DELTA, "independent": True}
_OF_PREDICTIONS = [
    "accuracy",
    "precision:1",
    "recall:1",
    "specificity:1",
    "npv:1",
    "f1:1",
    "f1_macro",
    "balanced_accuracy",
]


def _model(classes: int, name: str = "rare") -> tuple[np.ndarray, np.ndarray]:
    """A population's labels, and a fixed model's probabilities."""
    X, y, _ = population(name)
    p = softmax(1.5 * X[["a", "b", "c"]].to_numpy(), axis=1)
    return (y, p) if classes == 3 else ((y == 1) * 1, np.column_stack([1 - p[:, 1], p[:, 1]]))


def true_metrics(y: np.ndarray, p: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """By scikit-learn. Those of one class are for class 1."""
    said, w = p.argmax(1), {"sample_weight": weights}
    one, scores = (y == 1, said == 1), p if p.shape[1] > 2 else p[:, 1]
    found = {
        "accuracy": metrics.accuracy_score(y, said, **w),
        "precision": metrics.precision_score(*one, **w),
        "recall": metrics.recall_score(*one, **w),
        "specificity": metrics.recall_score(*one, pos_label=False, **w),
        "npv": metrics.precision_score(*one, pos_label=False, **w),
        "f1": metrics.f1_score(*one, **w),
        "f1_macro": metrics.f1_score(y, said, average="macro", **w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, said, **w),
        "roc_auc": metrics.roc_auc_score(y, scores, multi_class="ovr", **w),
        "brier_score": np.average(np.square(p - np.eye(p.shape[1])[y]).sum(1), weights=weights)
        / (1 + (p.shape[1] == 2)),
        "top_2_accuracy": np.average(p.argmin(1) != y, weights=weights),
    }
    return {name: float(value) for name, value in found.items()}


def _false(c: Certificate, truth: dict[str, float]) -> dict[str, bool]:
    """Each metric holds on its own, so each is counted apart."""
    return {each.name: (truth[each.name] < each.bound) == each.higher_is_better for each in c.metrics}


_FAULTS = {
    "measured": lambda: patch.object(theorems, "upper_bound", lambda terms, *_, **__: terms.mean),
    "difference": lambda: patch.object(differences, "upper_bound", lambda terms, _: terms.mean),
    "all pairs": lambda: patch.object(
        holdout,
        "ranking_bound",
        lambda own, others, delta: clopper_pearson(
            round(misordered(own, others) * (n := own.sum() * others.sum())), n, delta
        ),
    ),
    # The normal approximation, which gives no weight to a value that it has not seen.
    "unseen": lambda: patch.object(
        holdout, "gaffke_bound", lambda values, *_: values.mean() + 1.645 * values.std() / len(values) ** 0.5
    ),
}


def _planting(fault: str | None) -> Any:
    return _FAULTS[fault]() if fault else nullcontext()


def _metrics(classes: int, seed: int, fault: str | None = None) -> dict[str, bool]:
    (y, p), rng = _model(classes), np.random.default_rng(seed)
    rows, names = rng.integers(len(y), size=600), [*_OF_PREDICTIONS, "roc_auc", "brier_score"]
    if classes > 2:
        names.append("top_2_accuracy")
    with _planting(fault):
        return _false(certify_predictions(y[rows], scores=p[rows], metrics=names, **_COMMON), true_metrics(y, p))


def _auc_of_groups(seed: int, *, as_rows: bool = False) -> dict[str, bool]:
    (y, p), table = _model(2, "groups"), population("groups")
    rows, groups = table.draw(400, np.random.default_rng(seed))
    c = certify_predictions(y[rows], scores=p[rows], groups=None if as_rows else groups, metrics=["roc_auc"], **_COMMON)
    return _false(c, true_metrics(y, p, 1 / np.bincount(table.units)[table.units]))


def _case_control(classes: int, seed: int, *, declared: bool = True) -> dict[str, bool]:
    (y, p), rng = _model(classes), np.random.default_rng(seed)
    rows = np.concatenate([rng.choice(np.flatnonzero(y == k), 250) for k in range(classes)])
    shares = np.array([0.95, 0.05] if classes == 2 else [0.85, 0.05, 0.1])
    prevalence = dict(enumerate(shares)) if declared else None
    c = certify_predictions(
        y[rows], scores=p[rows], metrics=["precision:1", "f1:1", "brier_score"], prevalence=prevalence, **_COMMON
    )
    return _false(c, true_metrics(y, p, (shares / np.bincount(y))[y]))


def _flagged_first(seed: int, *, weighted: bool = True) -> dict[str, bool]:
    """All the flagged rows are labelled, and a twentieth of the others."""
    (y, p), rng = _model(2), np.random.default_rng(seed)
    rows = rng.integers(len(y), size=8000)
    chances = np.where(p[rows, 1] > 0.5, 1.0, 0.05)
    labelled = rng.random(len(rows)) < chances
    rows, weights = rows[labelled], 1 / chances[labelled] if weighted else None
    c = certify_predictions(y[rows], p[rows].argmax(1), weights=weights, metrics=["recall", "accuracy"], **_COMMON)
    return _false(c, true_metrics(y, p))


def _looks(seed: int, *, sequential: bool = True) -> dict[str, bool]:
    """More rows are graded until the bound is good enough, which it never truly is."""
    passed = np.random.default_rng(seed).random(30_000) > 0.0501
    sizes = np.unique(np.geomspace(60, 30_000, 50).astype(int))
    looks = (certify_grades(passed[:n], sequential=sequential, **_COMMON) for n in sizes)
    return {"any look": any(c.metric("mean").bound >= 0.95 for c in looks)}


def _rare_costs(seed: int, fault: str | None = None) -> dict[str, bool]:
    """Three values, of which the largest is often absent: the hardest kind of case for Gaffke's bound."""
    values, chances = np.array([0.0, 2.0, 100.0]), np.array([0.69, 0.3, 0.01])
    costs = np.random.default_rng(seed).choice(values, 100, p=chances)
    with _planting(fault):
        c = certify_grades(costs, (0, 100), lower_is_better=True, **_COMMON)
    return {"mean grade": c.metric("mean").bound < values @ chances}


def _judged(seed: int, *, corrected: bool = True) -> dict[str, bool]:
    """The judge misses two failures in five."""
    rng = np.random.default_rng(seed)
    passed = rng.random(5000) > 0.12
    judge = passed | (rng.random(5000) < 0.4)
    known = np.where(rng.permutation(5000) < 300, passed, np.nan)
    c = certify_grades(known, judge=judge, **_COMMON) if corrected else certify_grades(judge, **_COMMON)
    return {"mean grade": c.metric("mean").bound > 0.88}


def _margin(seed: int, fault: str | None = None) -> dict[str, bool]:
    """The new model is worse than each of three others by just over the margin."""
    rng = np.random.default_rng(seed)
    y, luck = rng.integers(2, size=1500), rng.random(1500)
    others = {f"old {k}": y ^ ((luck + k / 50) % 1 < 0.0899) for k in (1, 2, 3)}
    with _planting(fault):
        c = certify_predictions(y, y ^ (luck < 0.1), versus=others, margin=0.01, **_COMMON)
    return {"comparison": any(each.within_margin for each in c.comparisons)}


def _quiet_year(seed: int, *, weekly: bool = False) -> dict[str, bool]:
    """The true rate is exactly the certified one. A `weekly` test spends all of δ every week."""
    rng = np.random.default_rng(seed)
    c = certify_grades(np.arange(1000) % 7 > 0, **_COMMON)
    failed = rng.random((52, 300)) < c.prediction_bound
    if weekly:
        return {"alarm": any(1 - clopper_pearson(300 - k, 300, DELTA) > c.prediction_bound for k in failed.sum(1))}
    return {"alarm": monitor(c, ~failed.ravel()).alarm is not None}


TRIALS: dict[str, Trial] = {
    "metrics, two classes": partial(_metrics, 2),
    "metrics, three classes": partial(_metrics, 3),
    "ROC AUC, groups": _auc_of_groups,
    "case-control, two classes": partial(_case_control, 2),
    "case-control, three classes": partial(_case_control, 3),
    "sampling weights": _flagged_first,
    "repeated looks": _looks,
    "rare large costs": _rare_costs,
    "a judge": _judged,
    "three models, a margin": _margin,
    "a quiet year": _quiet_year,
}
PLANTED: dict[str, Trial] = {
    "measured-metrics": partial(_metrics, 3, fault="measured"),
    "independent-pairs": partial(_metrics, 2, fault="all pairs"),
    "auc-groups-as-rows": partial(_auc_of_groups, as_rows=True),
    "sample-prevalence": partial(_case_control, 2, declared=False),
    "unweighted": partial(_flagged_first, weighted=False),
    "peeking": partial(_looks, sequential=False),
    "unseen-values": partial(_rare_costs, fault="unseen"),
    "judge-alone": partial(_judged, corrected=False),
    "measured-margin": partial(_margin, fault="difference"),
    "weekly-checks": partial(_quiet_year, weekly=True),
}
