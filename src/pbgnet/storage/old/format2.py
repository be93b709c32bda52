"""The header that release 0.2 wrote, and its migration.

It had `steps`, a `network` and a `deployed` one in place of lists of layers. What it gave away of the training rows is
never written again: its digests of some rows, its titles and the dates that its notes quoted.
"""

import copy
import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field
from scipy.special import bdtrc

from pbgnet.model.model import Model
from pbgnet.records import Record, parse
from pbgnet.tables.dialect import mark_of
from pbgnet.tables.keys import row_digests, words
from pbgnet.tables.rows import row_slices
from pbgnet.tables.schema import Schema

RowSample = Annotated[
    tuple[Annotated[int, Field(strict=True, ge=0, lt=2**32)], ...], Field(min_length=1, max_length=1024)
]
Fields = dict[str, Any]


@dataclass(frozen=True)
class _Digests(Record):
    __pydantic_config__ = ConfigDict(extra="ignore")

    row_sample: RowSample
    earlier_samples: tuple[RowSample, ...] = ()


@dataclass(frozen=True)
class _Header(Record):
    parameters: Fields
    schema: Fields
    steps: Annotated[tuple[Fields, ...], Field(max_length=1)]
    network: Fields
    prior: Fields
    certificate: Fields | None
    fit: Fields
    deployed: Fields | None = None
    text: Fields | None = None


def as_format3(header: Any) -> tuple[Fields, tuple["SeenSample", ...]]:
    """The header, and what recognises its training rows."""
    old = parse(_Header, copy.deepcopy(header), "header")
    digests = parse(_Digests, old.fit, "header.fit")
    for key in ("row_sample", "earlier_samples"):
        old.fit.pop(key, None)
    for column in columns if isinstance(columns := old.schema.get("columns"), list) else ():
        if isinstance(column, dict):
            column.pop("optional", None)  # a text column could be absent, and the predictions were then wrong
    below, outside = _backbone(old)
    posterior = {"layers": [*below, {"kind": "encoder"}], "architecture": old.network, "prior": old.prior}
    fields = {name: getattr(old, name) for name in ("parameters", "schema", "certificate", "fit", "text")}
    fields |= {
        "posterior": posterior,
        "predictor": old.deployed and _predictor(old.deployed, below),
        "outside": outside,
    }
    return fields, tuple(map(SeenSample, (digests.row_sample, *digests.earlier_samples)))


def _backbone(old: _Header) -> tuple[list[Fields], Fields | None]:
    """Its layer, or else the record of one from outside the file."""
    for step in old.steps:
        if step.get("kind") in ("pretrained", "module"):
            return [], {"preprocessing": "square"} | step | {"any_order": False}
        if step.get("kind") in ("cnn", "hog"):
            step.pop("digest", None)  # of arrays that the file holds anyway
            step["shape"] = (1, *parse(Schema, old.schema, "header.schema").row_shape)[-3:]
    return list(old.steps), None


def _predictor(deployed: Fields, below: list[Fields]) -> Fields:
    drawn = deployed.get("draw") is not None
    encoder = {"kind": "encoder", "prefix": "encoder" if drawn else "deployed.encoder"}
    network = {"kind": "network", "architecture": deployed.pop("network", None), "drawn": drawn}
    return deployed | {"layers": [*below, encoder, network]}


def without_quoted_cells(model: Model) -> Model:
    def unquoted(text: str) -> str:
        return re.sub(r"'[^']*' may have the day first", "its dates may have the day first", text)

    schema, warnings = model.schema, model.fit.warnings
    columns = schema.columns and tuple(replace(column, note=unquoted(column.note)) for column in schema.columns)
    dialect = schema.dialect and replace(schema.dialect, titles=tuple(map(mark_of, schema.dialect.titles)))
    fit = replace(model.fit, warnings=warnings and tuple(map(unquoted, warnings)))
    return replace(model, schema=replace(schema, columns=columns, dialect=dialect), fit=fit)


@dataclass(frozen=True)
class SeenSample:
    """32-bit digests of up to 128 training rows, which stand in for a `Seen`."""

    digests: tuple[int, ...]

    def share_of_rows(self, views: list[Any], groups: np.ndarray | None) -> float | None:
        return max((share for view in views if (share := self._share(view, groups))), default=None)

    def share_of_groups(self, ids: np.ndarray | None) -> None:
        return None

    def _share(self, rows: Any, groups: np.ndarray | None) -> float | None:
        """Of the sample that is among the rows, if their repeats do not explain that."""
        digests = words(np.concatenate([row_digests(rows[part]) for part in row_slices(rows)]), 0) >> np.uint64(32)
        if groups is not None:  # a group's repeats of its own rows say nothing of another group's
            digests = np.unique(np.column_stack([groups.astype(np.uint64), digests]), axis=0)[:, 1]
        n, (digests, counts) = len(digests), np.unique(digests, return_counts=True)
        chance = min(1.0, 1 - (int((counts == 1).sum()) - 1) / n + n / 2**32)
        listed = np.unique(np.array(self.digests, np.uint64))
        tried = min(len(listed), 128)
        found = min(int(np.isin(listed, digests).sum()), tried)
        return found / tried if bdtrc(found - 1, tried, chance) < 1e-6 else None
