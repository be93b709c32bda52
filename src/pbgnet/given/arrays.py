"""`certify_predictions` and `compare`, which make a table of the arrays that they are given."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.comparison import Comparison
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.given.certifying import certify_table
from pbgnet.model.goals import Request
from pbgnet.predictors.given import Given
from pbgnet.tables.labels import as_series, clean_labels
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
    versus: Any = None,
    time: Any = None,
    max_miss_rate: Mapping[Any, float] | None = None,
    min_precision: Mapping[Any, float] | None = None,
    max_error: float | None = None,
    coverage: float | None = None,
    for_each: str | None = None,
    regression: bool = False,
    tolerance: float | None = None,
    independent: bool = False,
) -> Certificate:
    """Certify any model from its outputs on labelled rows that it never saw. `pbgnet.save` takes the result.

    Args:
        y_pred: Each row's predicted class. One that is no class of `y_true` counts as wrong. Scores may stand here.
        report_by: Each row's subgroup, or a DataFrame or dict of such columns. A Categorical declares its values.
        scores: Of two classes, one score for each row; or a column for each class, in sorted order or named by a
            DataFrame or a dict. A target and a coverage need them.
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
    if scores is None and not regression and _are_scores(y_pred, truths.classes):
        y_pred, scores = None, y_pred
    own = {"prediction": y_pred, "versus": _plain(versus)}
    own = {name: cells for name, cells in own.items() if cells is not None}
    scored, subgroups = _columns(scores, "score"), _columns(_plain(report_by), "subgroup")
    if clash := own.keys() & subgroups.keys():
        raise InputError(f"report_by has a column called {clash.pop()!r}. Give it another name.")
    named = {f"score_{name}" if len(scored) > 1 or isinstance(scores, Mapping) else str(name): name for name in scored}
    table = _table(y_true, own | dict(zip(named, scored.values(), strict=True)) | subgroups, groups=groups, time=time)

    declared = {
        str(name): list(cells.categories) if isinstance(cells := table[str(name)].dtype, pd.CategoricalDtype) else None
        for name in subgroups
    }
    targets = {"max_miss_rate": max_miss_rate, "min_precision": min_precision, "max_error": max_error}
    others = {"coverage": coverage, "for_each": for_each, "tolerance": tolerance, "independent": independent}
    asked = Request.of({"delta": delta, "report_by": declared or None, **targets, **others})
    labelled = {column: name if isinstance(scores, Mapping) else None for column, name in named.items()}
    given = Given(None if y_pred is None else "prediction", versus=None if versus is None else "versus")
    return cast(Certificate, certify_table(table, truths, given, labelled, asked, groups, time).shown_certificate)


def compare(
    y_true: Any, y_pred_a: Any, y_pred_b: Any, groups: Any = None, delta: float = 0.05, **more: Any
) -> Comparison:
    """Bound a's error less b's from both sides, on rows that neither saw. It takes `certify_predictions`' arguments.

    >>> compare([0, 1] * 50, [0, 1] * 50, [1, 1] * 50).high < 0
    True
    """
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
    # Text is read as a file's is, so that Ham is ham. That also refuses a missing label.
    is_text = pd.api.types.infer_dtype(cells) in ("string", "categorical") or cells.isna().any()
    labels = clean_labels(cells) if is_text else cells.infer_objects().to_numpy()
    return Truths.of_classes(labels, declared=isinstance(cells.dtype, pd.CategoricalDtype))


def _are_scores(answers: Any, classes: np.ndarray) -> bool:
    if isinstance(answers, Mapping) or np.shape(answers)[1:] not in ((), (1,)):
        return True
    cells = as_series(answers).infer_objects()
    return cells.dtype.kind == "f" and bool((cells[~cells.isin(classes)] % 1 > 0).any())


def _columns(values: Any, name: str) -> dict[Any, Any]:
    """One column, or several by their names or positions."""
    if values is None or isinstance(values, Mapping | pd.DataFrame):
        return {} if values is None else dict(values.items())
    if np.shape(values)[1:] not in ((), (1,)):
        return dict(enumerate(np.asarray(values).T))
    return {getattr(values, "name", None) or name: values}


def _table(y: Any, columns: dict[Any, Any], **units: Any) -> pd.DataFrame:
    columns = {str(name): cells for name, cells in columns.items()}
    require_same_index(**{"y_true": y} | units | columns)
    for name, cells in columns.items():
        if np.shape(cells)[:1] != (len(y),):
            count = np.size(cells) if np.ndim(cells) < 2 else len(cells)
            raise InputError(f"y_true has {len(y):,} rows, but {name} has {count:,}. Give one value for each row.")
    index = y.index if isinstance(y, pd.Series) else None
    arrays = {
        name: cells if isinstance(cells, pd.Categorical) else as_series(cells).array for name, cells in columns.items()
    }
    return pd.DataFrame(arrays, index=index)
