"""`certify_predictions`, `certify_grades` and `compare`, which make a table of the arrays that they are given."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.comparison import Comparison
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.predictions.sampling import check_labelling
from pbgnet.predictions.table import TableRequest, certify_table
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.cells import tidy
from pbgnet.tables.labels import are_open_answers, as_series, has_label, only_labelled
from pbgnet.tables.rows import from_arrow, require_same_index
from pbgnet.tables.schema import Truths

_WEIGHT = "sample_weight"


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
    metrics: Sequence[str] | None = None,
    prevalence: Mapping[Any, float] | None = None,
    weights: Any = None,
    max_weight: float | None = None,
    sequential: bool = False,
    margin: float | None = None,
) -> Certificate:
    """Certify any model from its outputs on labelled rows that it never saw. `pbgnet.save` takes the result.

    Args:
        y_true: Each row's class. Labels that are too varied to be classes are open answers, which `y_pred` must match.
            A row without one is left out, unless having one plainly depends on the prediction and there are no weights.
        y_pred: Each row's predicted class. One that is no class of `y_true` counts as wrong. Scores may stand here.
        report_by: Each row's subgroup, or a DataFrame or dict of such columns. A Categorical declares its values.
        scores: Of two classes, one score for each row; or a column for each class, in sorted order or named by a
            DataFrame or a dict. A requirement and a coverage need them.
        score_scale: "probability", "percent" or "log-odds", which is any score that changes class at zero. By default
            the values tell. A single column on an unknown scale serves only for `max_miss_rate` and `min_precision`.
        versus: A second model's predictions, for `comparison`; or a dict or DataFrame of several, for `comparisons`.
        margin: By how much the model's error may exceed theirs, such as 0.01. The comparisons are then one-sided.
        weights: If rows had unequal chances to be labelled, one over each row's chance.
        max_weight: The largest weight that any row could have had. By default it is the largest of the `weights`.
        sequential: The bounds stay true if you add rows and certify again, until they are low enough.
        regression: The truth and the predictions are numbers. Give a `coverage`, a `tolerance` or both.

    The other arguments are those of `CertifiedClassifier` and its `fit`.

    >>> round(certify_predictions(["ham", "spam"] * 50, ["Ham", "spam"] * 50).prediction_bound, 4)
    0.0295
    """
    if y_pred is None and scores is None:
        raise InputError("Give the model's predictions (y_pred), its scores (scores=), or both.")
    asked = {name: value for name, value in locals().items() if name in TableRequest.__dataclass_fields__}
    y_true, y_pred, scores = map(_plain, (y_true, y_pred, scores))
    labelled = has_label(y_true)
    truths = _read_truths(only_labelled(labelled, as_series(y_true))[0], regression)
    if scores is None and len(truths.classes) and _are_scores(y_pred, truths.classes):
        y_pred, scores = None, y_pred
    scored, rivals = _score_columns(scores, truths.classes), _rivals(versus)
    own = {"prediction": y_pred, _WEIGHT: _plain(weights)} | {name: cells for name, (_, cells) in scored.items()}
    table, asked["report_by"] = _table(y_true, own, rivals, report_by, groups=groups, time=time)
    given = PredictionColumns(
        None if y_pred is None else "prediction", versus=tuple(rivals), weight=None if weights is None else _WEIGHT
    )
    outputs = [name for name in own if name != _WEIGHT and name in table]
    asked["max_weight"] = check_labelling(table, labelled, outputs, groups, given.weight, max_weight)
    table, groups, time = only_labelled(labelled, table, groups, time)
    classes = {name: label for name, (label, _) in scored.items()}
    model = certify_table(table, truths, given, classes, TableRequest.of(asked), groups, time, int(np.sum(~labelled)))
    return cast(Certificate, model.shown_certificate)


def certify_grades(
    grades: Any,
    range: tuple[float, float] = (0, 1),
    groups: Any = None,
    report_by: Any = None,
    weights: Any = None,
    sequential: bool = False,
    lower_is_better: bool = False,
    judge: Any = None,
    *,
    delta: float = 0.05,
    versus: Any = None,
    margin: float | None = None,
    max_weight: float | None = None,
    time: Any = None,
    independent: bool = False,
) -> Certificate:
    """Bound the mean of any score that each row has: pass or fail, 1 to 5, a cost, a capped error.

    The result's `metric("mean")` has the `measured` mean, and its `bound` on the bad side. `pbgnet.save` takes it.

    Args:
        range: The least and the largest grade that are possible. They must not be taken from these rows.
        lower_is_better: Bound the mean from above, as for a cost.
        judge: A cheap grade for every row, in the same range. `grades` is then NaN but for a random few rows.
        versus: Another model's grades on the same rows, or a dict or DataFrame of several.

    The other arguments are those of `certify_predictions`.

    >>> round(certify_grades([5, 4, 4, 3, 5] * 40, range=(1, 5)).metric("mean").bound, 2)
    4.09
    """
    asked = {name: value for name, value in locals().items() if name in TableRequest.__dataclass_fields__}
    grades, rivals = as_series(_plain(grades)), _rivals(versus)
    own = {"grade": grades, "judge": _plain(judge), _WEIGHT: _plain(weights)}
    table, asked["report_by"] = _table(grades, own, rivals, report_by, groups=groups, time=time)
    named: dict[str, Any] = {name: name for name in ("grade", "judge") if name in table}
    given = PredictionColumns(**named, versus=tuple(rivals), weight=None if weights is None else _WEIGHT)
    truths = Truths.of_grades(len(table), range, lower_is_better)
    return cast(
        Certificate, certify_table(table, truths, given, {}, TableRequest.of(asked), groups, time).shown_certificate
    )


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


def _rivals(versus: Any) -> dict[str, Any]:
    versus = _plain(versus)
    if versus is None or not isinstance(versus, Mapping | pd.DataFrame):
        return {} if versus is None else {"versus": versus}
    return {str(name): _plain(cells) for name, cells in versus.items()}


def _table(
    y: Any, own: dict[str, Any], rivals: dict[str, Any], report_by: Any, **units: Any
) -> tuple[pd.DataFrame, Any]:
    """The table of all these columns, and `report_by` as a request takes it."""
    own = {name: cells for name, cells in own.items() if cells is not None}
    subgroups = {str(name): cells for name, cells in _columns(_plain(report_by), "subgroup").items()}
    for whose, clash in (
        ("versus", own.keys() & rivals.keys()),
        ("report_by", (own | rivals).keys() & subgroups.keys()),
    ):
        if clash:
            raise InputError(f"{whose} has a column called {clash.pop()!r}, as the model's outputs do. Rename it.")
    columns, first = own | rivals | subgroups, "grades" if "grade" in own else "y_true"
    require_same_index(**{first: y} | units | columns)
    for name, cells in columns.items():
        if (count := len(cells) if hasattr(cells, "__len__") else 1) != len(y):
            raise InputError(f"{first} has {len(y):,} rows, but {name} has {count:,}. Give one value for each row.")
    arrays = {
        name: cells if isinstance(cells, pd.Categorical) else as_series(cells).array for name, cells in columns.items()
    }
    table = pd.DataFrame(arrays, index=y.index if isinstance(y, pd.Series) else None)
    kinds = {name: table[name].dtype for name in subgroups}
    declared = {
        name: list(kind.categories) if isinstance(kind, pd.CategoricalDtype) else None for name, kind in kinds.items()
    }
    return table, declared or None
