"""The header that release 0.2 wrote. It differs from the present one in what it gave away of the training rows.

Its digests of some rows, its titles and the dates that its notes quoted are never written again.
"""

import copy
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from pbgnet.records import Record, parse
from pbgnet.sample.dialect import mark_of
from pbgnet.storage.header import Header

RowSample = Annotated[
    tuple[Annotated[int, Field(strict=True, ge=0, lt=2**32)], ...], Field(min_length=1, max_length=1024)
]


@dataclass(frozen=True)
class _Digests(Record):
    __pydantic_config__ = ConfigDict(extra="ignore")

    row_sample: RowSample
    earlier_samples: tuple[RowSample, ...] = ()


def row_samples(fit: Any) -> tuple[tuple[int, ...], ...]:
    """The model's own digests, and then those of each model that it was transferred from."""
    digests = parse(_Digests, fit, "header.fit")
    return (digests.row_sample, *digests.earlier_samples)


def migrated(header: Any) -> Header:
    if not isinstance(header, dict) or not row_samples(header.get("fit")):
        return parse(Header, header, "header")
    header = copy.deepcopy(header)
    for key in ("row_sample", "earlier_samples"):
        header["fit"].pop(key, None)
    with suppress(TypeError, KeyError, AttributeError):  # damage is for `parse` to name
        for column in header["schema"]["columns"]:
            column.pop("optional", None)  # a text column could be absent, and the predictions were then wrong
    return without_quoted_cells(parse(Header, header, "header"))


def without_quoted_cells(header: Header) -> Header:
    def unquoted(text: str) -> str:
        return re.sub(r"'[^']*' may have the day first", "its dates may have the day first", text)

    schema, warnings = header.schema, header.fit.warnings
    columns = schema.columns and tuple(replace(column, note=unquoted(column.note)) for column in schema.columns)
    dialect = schema.dialect and replace(schema.dialect, titles=tuple(map(mark_of, schema.dialect.titles)))
    fit = replace(header.fit, warnings=warnings and tuple(map(unquoted, warnings)))
    return replace(header, schema=replace(schema, columns=columns, dialect=dialect), fit=fit)
