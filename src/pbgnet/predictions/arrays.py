"""`certify_predictions` and `compare`, which make a table of the arrays that they are given."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.comparison import Comparison
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.model.goals import Request
from pbgnet.predictions.certifying import certify_table
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.cells import tidy
from pbgnet.tables.labels import are_open_answers, as_series, clean_labels
from pbgnet.tables.rows import from_arrow, require_same_index
from pbgnet.tables.schema import Truths


def certify_predictions(
    y_true: Any,
    y_pred: Any = None,
    groups: Any = None,
    report_by: Any = None,
    delta: float = 0.05,
    *,
    scores: Any = None,
    score_scale: str | None = None,
    versus: Any = None,
    time: Any = None,
    max_miss_rate: Mapping[Any, float] | None = None,
    min_precision: Mapping[Any, float] | None = None,
    max_answered_error: float | None = None,
    coverage: float | None = None,
    for_each: str | None = None,
    regression: bool = False,
    tolerance: float | None = None,
    independent: bool = False,
) -> Certificate:
    """Certify any model from its outputs on labelled rows that it never saw. `pbgnet.save` takes the result.

    Args:
        y_true: Each row's class. Labels that are too varied to be classes are open answers, which `y_pred` must match.
        y_pred: Each row's predicted class. One that is no class of `y_true` counts as wrong. Scores may stand here.
        report_by: Each row's subgroup, or a DataFrame or dict of such columns. A Categorical declares its values.
        scores: Of two classes, one score for each row; or a column for each class, in sorted order or named by a
            DataFrame or a dict. A requirement and a coverage need them.
        score_scale: "probability", "percent" or "log-odds", which is any score that changes class at zero. By default
            the values tell. A single column on an unknown scale serves only for `max_miss_rate` and `min_precision`.
        versus: A second model's predictions, for `comparison`.
        regression: The truth and the predictions are numbers. Give a `coverage`, a `tolerance` or both.

    The other arguments are those of `PBGNetClassifier` and its `fit`.

    >>> round(certify_predictions(["ham", "spam"] * 50, ["Ham", "spam"] * 50).prediction_bound, 4)
    0.0295
    """
    if y_pred is None and scores is None:
        raise InputError("Give the model's predictions (y_pred), its scores (scores=), or both.")
    y_true, y_pred, scores = map(_plain, (y_true, y_pred, scores))
    truths = _read_truths(y_true, regression)
    if scores is None and len(truths.classes) and _are_scores(y_pred, truths.classes):
        y_pred, scores = None, y_pred
    own = {name: cells for name, cells in (("prediction", y_pred), ("versus", _plain(versus))) if cells is not None}
    scored, subgroups = _score_columns(scores, truths.classes), _columns(_plain(report_by), "subgroup")
    own |= {name: cells for name, (_, cells) in scored.items()}
    if clash := own.keys() & subgroups.keys():
        raise InputError(f"report_by has a column called {clash.pop()!r}, as the model's outputs do. Rename it.")
    table = _table(y_true, own | subgroups, groups=groups, time=time)

    declared = {
        str(name): list(cells.categories) if isinstance(cells := table[str(name)].dtype, pd.CategoricalDtype) else None
        for name in subgroups
    }
    required = {
        "max_miss_rate": max_miss_rate,
        "min_precision": min_precision,
        "max_answered_error": max_answered_error,
    }
    others = {"coverage": coverage, "for_each": for_each, "tolerance": tolerance, "independent": independent}
    asked = Request.of({"delta": delta, "report_by": declared or None, **required, **others})
    labelled = {name: label for name, (label, _) in scored.items()}
    given = PredictionColumns(None if y_pred is None else "prediction", versus=None if versus is None else "versus")
    model = certify_table(table, truths, given, labelled, asked, groups, time, score_scale)
    return cast(Certificate, model.shown_certificate)


def compare(
    y_true: Any, y_pred_a: Any, y_pred_b: Any, groups: Any = None, delta: float = 0.05, **more: Any
) -> Comparison:
    """Bound a's error less b's from both sides, on rows that neither saw. It takes `certify_predictions`' arguments.

    >>> compare([0, 1] * 50, [0, 1] * 50, [1, 1] * 50).high < 0
    True
    """
    if y_pred_a is None or y_pred_b is None:
        raise InputError("compare takes the true labels, and then both models' predictions.")
    with warnings.catch_warnings(action="ignore", category=WeakCertificateWarning):
        certificate = certify_predictions(y_true, y_pred_a, groups, delta=delta, versus=y_pred_b, **more)
    return replace(cast(Comparison, certificate.comparison), names=("a", "b"))


def _plain(values: Any) -> Any:
    """A torch tensor as an array, and Arrow's and Polars' types as pandas'."""
    return np.array(values.tolist()) if hasattr(values, "detach") else from_arrow(values)


def _read_truths(y: Any, regression: bool) -> Truths:
    cells = as_series(y)
    if len(cells) == 0:
        raise InputError("There are no rows to certify. Give some labelled rows.")
    if regression:
        return Truths.of_numbers(cells)
    if cells.isna().any() or cells.eq("").any():
        clean_labels(cells, exact=True)  # which says what is missing
    labels, declared = cells.infer_objects().to_numpy(), isinstance(cells.dtype, pd.CategoricalDtype)
    if are_open_answers(labels, declared=declared):
        return Truths.of_open_answers(cells)
    truths = Truths.of_classes(labels, declared=declared)
    if len({tidy(str(label)) for label in truths.classes}) < len(truths.classes):
        notices.warn("Some true labels differ only by case or padding, and count as different classes.")
    return truths


def _are_scores(answers: Any, classes: np.ndarray) -> bool:
    if isinstance(answers, Mapping) or _is_wide(answers):
        return True
    cells = as_series(answers).infer_objects()
    return cells.dtype.kind == "f" and bool((cells[~cells.isin(classes)] % 1 > 0).any())


def _is_wide(values: Any) -> bool:
    return np.shape(np.array(values, object) if isinstance(values, list) else values)[1:] not in ((), (1,))


def _score_columns(scores: Any, classes: np.ndarray) -> dict[str, tuple[Any, Any]]:
    """Each column by its name, with its class if that is known."""
    columns = _columns(scores, "score")
    labels: list[Any] = list(columns) if isinstance(scores, Mapping) else [None] * len(columns)
    if len(columns) > 1 and not isinstance(scores, Mapping) and list(columns) == list(range(len(columns))):
        labels = classes.tolist() if len(classes) == len(columns) else list(columns)  # positions are no names
    keeps_its_name = (
        len(columns) == 1 and not isinstance(scores, Mapping) and not {"prediction", "versus"} & set(columns)
    )
    prefix = "" if keeps_its_name else "score_"
    pairs = zip(labels, columns.items(), strict=True)
    return {f"{prefix}{name if label is None else label}": (label, cells) for label, (name, cells) in pairs}


def _columns(values: Any, name: str) -> dict[Any, Any]:
    """One column, or several by their names or positions."""
    if values is None or isinstance(values, Mapping | pd.DataFrame):
        return {} if values is None else dict(values.items())
    if _is_wide(values):
        return dict(enumerate(np.asarray(values).T))
    return {getattr(values, "name", None) or name: values}


def _table(y: Any, columns: dict[Any, Any], **units: Any) -> pd.DataFrame:
    columns = {str(name): cells for name, cells in columns.items()}
    require_same_index(**{"y_true": y} | units | columns)
    for name, cells in columns.items():
        if (count := len(cells) if hasattr(cells, "__len__") else 1) != len(y):
            raise InputError(f"y_true has {len(y):,} rows, but {name} has {count:,}. Give one value for each row.")
    index = y.index if isinstance(y, pd.Series) else None
    arrays = {
        name: cells if isinstance(cells, pd.Categorical) else as_series(cells).array for name, cells in columns.items()
    }
    return pd.DataFrame(arrays, index=index)
