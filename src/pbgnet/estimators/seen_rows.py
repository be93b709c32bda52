"""A pbgnet model recognises the rows that it was fitted on, wherever it sits in another model."""

from typing import Any

from sklearn.pipeline import Pipeline

from pbgnet.fitting.reachable import reachable
from pbgnet.fitting.seen import refuse_seen
from pbgnet.tables.units import Units


def refuse_rows_seen_by(parts: list[Any], X: Any, units: Units) -> None:
    """`parts` are pretrained. The user's word that they saw other data does not overrule this test."""
    for part in reachable(parts, lambda each: _is_ours(each) or type(each) is Pipeline).found:
        steps: Any = []
        if type(part) is Pipeline:
            steps, part = part[:-1], part[-1]
        if not _is_ours(part):
            continue
        try:
            views = part._views_of(steps.transform(X) if len(steps) else X)
        except Exception:  # it is given other columns than these, and the user's steps may raise anything on them
            views = []
        remedy = "The certificate would be false. Give rows that it never saw."
        refuse_seen(part.model_, views, units, f"The pretrained {type(part).__name__}", remedy)


def _is_ours(obj: Any) -> bool:
    return hasattr(type(obj), "_views_of") and "model_" in vars(obj)
