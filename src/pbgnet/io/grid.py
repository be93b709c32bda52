"""A file's cells as text, before its header and its rows are told apart."""

from dataclasses import dataclass
from itertools import zip_longest

import pyarrow as pa

from pbgnet.sample.dialect import Dialect


@dataclass(frozen=True)
class Grid:
    """`dialect` holds what the reader resolved. The first `short_lines` rows had too few fields to be data."""

    columns: list[pa.ChunkedArray]
    dialect: Dialect
    short_lines: int = 0


def to_columns(rows: list[list[str]]) -> list[pa.ChunkedArray]:
    columns = list(zip_longest(*rows, fillvalue="")) or [("",)]
    return [pa.chunked_array([column], pa.string()) for column in columns]
