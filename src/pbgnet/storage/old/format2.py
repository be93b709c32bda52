"""The header that release 0.2 wrote. It is the present one, but for its digests of some training rows.

Those let anyone test a guess at a row, so they are never written again.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from pbgnet.records import Record, parse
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
    if isinstance(header, dict) and row_samples(header.get("fit")):
        fit = {key: value for key, value in header["fit"].items() if key not in ("row_sample", "earlier_samples")}
        header = header | {"fit": fit}
    return parse(Header, header, "header")
