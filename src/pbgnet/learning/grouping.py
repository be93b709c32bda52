"""Taking the user's groups into a fit. A group's id is never a feature."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.learning.settings import TREES, Settings
from pbgnet.model.model import Model
from pbgnet.sample.groups import read_groups
from pbgnet.sample.inference import declared_kinds
from pbgnet.sample.names import locate
from pbgnet.sample.schema import has_names


class Grouped(NamedTuple):
    """The rows and the candidates with any ids dropped; each row's group from 0; and the column that names them."""

    X: Any
    candidates: list[Settings]
    groups: np.ndarray | None = None
    column: str | None = None


def take_groups(X: Any, candidates: list[Settings], groups: Any) -> Grouped:
    """`groups` are ids, a column's name or None."""
    if groups is None:
        return Grouped(X, candidates)
    codes, positions = read_groups(groups, X)
    if codes.max() == 0:
        raise InputError("Every row is in one group, which leaves none for the bound. Give more groups.")
    if not positions:
        return Grouped(X, candidates, codes)
    if source := candidates[0].source:
        _refuse_if_read(source, X, positions)
        return Grouped(X, candidates, codes, str(X.columns[positions[0]]))
    if not all(_can_drop_columns(s, X) for s in candidates):
        raise InputError(
            f"Column {positions[0] + 1} holds the groups' ids, which must not be a feature. Remove it from X, and pass "
            "the ids as groups=."
        )
    X = pd.DataFrame(X)
    names = [str(name) for name in X.columns]

    def dropping(s: Settings) -> Settings:
        kinds = declared_kinds(s.column_types or {}, names) | dict.fromkeys(positions, "ignored")
        return replace(s, column_types={names[j]: kind for j, kind in kinds.items()})

    return Grouped(X, [dropping(s) for s in candidates], codes, names[positions[0]])


def _can_drop_columns(s: Settings, X: Any) -> bool:
    return isinstance(s.preprocessor, str) and (isinstance(X, pd.DataFrame) or s.backbone in (None, TREES))


def _refuse_if_read(source: Model, X: Any, positions: list[int]) -> None:
    """A transfer reads its source's columns alone, so others may stay."""
    schema = source.schema
    if schema.names and has_names(X):
        read = [each.name for each in schema.columns if each.used] if schema.columns else schema.names
        if not set(positions) & set(locate(read, [str(name) for name in X.columns])):
            return
    raise InputError("The model given as `prior` reads the groups' ids as a feature. Fit it without that column.")
