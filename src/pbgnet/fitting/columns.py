"""What a fit settles about its columns: which name the units and are no features, and what the schema keeps."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.fitting.reading import ReadRows, is_affine
from pbgnet.fitting.settings import Settings
from pbgnet.model.goals import Goals
from pbgnet.model.model import Model
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.readers import Transformer
from pbgnet.tables.drift import Summary
from pbgnet.tables.inference import declared_kinds
from pbgnet.tables.names import locate
from pbgnet.tables.rows import dense
from pbgnet.tables.schema import Schema, has_names
from pbgnet.tables.units import Units

# Shares and ranges hardly change with more rows, and wide rows get fewer, to save memory.
_SUMMARY_ROWS = 5000
_SUMMARY_CELLS = 5_000_000
_WIDEST_SUMMARY = 50_000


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
    return isinstance(s.preprocessor, str) and (isinstance(X, pd.DataFrame) or s.backbone is None)


def rows_for_transfer(X: Any, labels: Any, source: Model) -> Any:
    """X, in the source's layout if it has no layout of its own by which the source could read it."""
    aligned = source.schema.align(X)
    read = source.reader.names
    by_name = source.schema.names and has_names(X)
    reorders = source.schema.names and read and read != source.schema.names
    if Schema.of(X, labels).names is None and (by_name or reorders or len(source.schema.row_shape) > 1):
        return aligned
    return X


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


def reads_plain_cells(candidates: list[Settings]) -> bool:
    """A user's transformer gets the table as it is, and a transfer reads it as its source did."""
    return all(
        s.source.schema.plain if s.source else isinstance(s.preprocessor, str | None) or is_affine(s.preprocessor)
        for s in candidates
    )


def summary_of(data: ReadRows) -> Summary | None:
    """Of the columns that the user gave, so not of pixels, sparse rows or a transformer's output."""
    bound, reader, backbone = data.bound_read, data.reader, data.backbone
    row = bound.take(slice(1))
    width = len(reader.categories) if reader.categories else row.shape[1]
    is_table = reader.columns is not None or (isinstance(row, np.ndarray) and row.ndim == 2)
    if (
        not is_table
        or isinstance(reader, Transformer)
        or width > _WIDEST_SUMMARY
        or not isinstance(backbone, Ensemble | None)
    ):
        return None
    cells = bound.take(slice(min(_SUMMARY_ROWS, _SUMMARY_CELLS // width)))
    return Summary.of(dense(cells[:, :width]), reader.categories)


def dropped_columns(X: Any, s: Settings, goals: Goals, units: Units) -> tuple[int, ...]:
    """The positions of the columns that the user left out, and that no claim reads either."""
    if not isinstance(X, pd.DataFrame) or s.source:
        return ()
    names = [str(name) for name in X.columns]
    read = {units.group_column, units.time_column, *(each.column for each in goals.breakdowns)}
    kinds = declared_kinds(s.column_types or {}, names)
    return tuple(sorted(j for j, kind in kinds.items() if kind == "ignored" and names[j] not in read))
