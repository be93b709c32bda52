"""Keeping the columns that name the units out of a model's features."""

from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet.errors import InputError
from pbgnet.learning.settings import TREES, Settings
from pbgnet.model.model import Model
from pbgnet.sample.inference import declared_kinds
from pbgnet.sample.names import locate
from pbgnet.sample.schema import has_names
from pbgnet.sample.units import Units


def without_unit_columns(X: Any, candidates: list[Settings], units: Units) -> tuple[Any, list[Settings]]:
    """The rows and the candidates, which drop any ids of groups, and where they can a column of times.

    Later times are beyond any that a model has seen, so they would only mislead it.
    """
    _require_two(units)
    positions = list(units.id_columns)
    if source := candidates[0].source:
        _refuse_if_read(source, X, positions)
        return X, candidates
    if not all(_can_drop_columns(s, X) for s in candidates):
        if units.group_column is not None:
            raise InputError(
                f"Column {positions[0] + 1} holds the groups' ids, which must not be a feature. Remove it from X, and "
                "pass the ids as groups=."
            )
        return X, candidates
    if not positions and units.time_column is None:
        return X, candidates
    X = pd.DataFrame(X)
    names = [str(name) for name in X.columns]
    positions += [] if units.time_column is None else [names.index(units.time_column)]

    def dropping(s: Settings) -> Settings:
        kinds = declared_kinds(s.column_types or {}, names) | dict.fromkeys(positions, "ignored")
        return replace(s, column_types={names[j]: kind for j, kind in kinds.items()})

    return X, [dropping(s) for s in candidates]


def _require_two(units: Units) -> None:
    if units.codes is None or units.codes.max() > 0:
        return
    if units.clock is None:
        raise InputError("Every row is in one group, which leaves none for the bound. Give more groups.")
    if units.clock.with_groups:
        raise InputError(
            "Nearly all the groups begin at the same time, which leaves no later ones for the bound. Give only the "
            "groups, to certify new groups, or the time and --independent, to certify later rows of these groups."
        )
    raise InputError(
        "Nearly all the rows have the same time, which leaves no later ones for the bound. Give finer times."
    )


def _can_drop_columns(s: Settings, X: Any) -> bool:
    return isinstance(s.preprocessor, str) and (isinstance(X, pd.DataFrame) or s.backbone in (None, TREES))


def _refuse_if_read(source: Model, X: Any, positions: list[int]) -> None:
    """A transfer reads its source's columns alone, so others may stay."""
    schema = source.schema
    if schema.names and has_names(X):
        read = [each.name for each in schema.columns if each.used] if schema.columns else schema.names
        positions = list(set(positions) & set(locate(read, [str(name) for name in X.columns])))
    elif schema.columns:
        positions = [j for j in positions if j >= len(schema.columns) or schema.columns[j].used]
    if positions:
        raise InputError("The model given as `prior` reads the groups' ids as a feature. Fit it without that column.")
