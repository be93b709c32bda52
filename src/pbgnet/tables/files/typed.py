"""Formats that name their columns and type their cells. A library reads each, and no cell depends on another row."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.tables.files import limits

# As floats, which is what pandas makes of them beside a null, these would lose their last digits.
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_JSON = re.compile(rb'\s*(\{\s*"|\[\s*[{\[])')
_ARFF = re.compile(rb"(?:[ \t]*(?:%[^\n]*)?\n)*+[ \t]*@relation\s", re.IGNORECASE)
# liac-arff knows no dates, and cuts the fraction off a cell of an integer column.
_ARFF_KIND = re.compile(r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|integer)\b.*$""")


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    pa.array(pd.array([], "period[D]"))  # pandas tells Arrow of its own types on first use
    with open(path, "rb") as stream:
        file = parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us")  # nanoseconds end in 2262
        about = file.metadata
        limits.check_table(path, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        limits.check(path, size, limits.MAX_BYTES, "unpacked bytes")
        table = file.read()
    table = table.select([j for j, name in enumerate(table.column_names) if not name.startswith("__index_level_")])
    table.validate(full=True)
    return table.replace_schema_metadata().to_pandas(types_mapper=_EXACT.get, integer_object_nulls=True)


def _through_readstat(function: str, **options: Any) -> Callable[[Path], pd.DataFrame]:
    def read(path: Path) -> pd.DataFrame:
        try:
            import pyreadstat
        except ImportError as error:
            raise InputError(f"{path} is from SPSS or SAS. To read it, run: pip install pyreadstat") from error
        return getattr(pyreadstat, function)(str(path), **options)[0]

    return read


READERS: dict[str, tuple[bytes, Callable[[Path], pd.DataFrame]]] = {
    "Parquet": (rb"PAR1", _parquet),
    "Stata": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", pd.read_stata),
    "SPSS": (rb"\$FL[23]", _through_readstat("read_sav", apply_value_formats=True)),
    "SAS": (rb"\0{12}\xc2\xea\x81\x60", _through_readstat("read_sas7bdat")),
    "SAS transport": (rb"HEADER RECORD\*{7}LIB", _through_readstat("read_xport")),
}
"""For each binary format, the pattern that its files start with, and its reader."""


def read_frame(path: Path, form: str, content: bytes | None) -> pd.DataFrame | None:
    """None unless the file is of such a format. `content` is its text, if it is text."""
    if content is None:
        frame = READERS[form][1](path) if form in READERS else None
    elif _JSON.match(content):
        with limits.reading(path, "JSON"):
            frame = _json(content)
    elif _ARFF.match(content):
        with limits.reading(path, "ARFF"):
            frame = _arff(path, content)
    else:
        return None
    if frame is not None and 0 in frame.shape:
        raise InputError(f"{path} has no rows. Check that the export finished.")
    return frame


def _json(content: bytes) -> pd.DataFrame:
    """A list of rows, one row a line, or what pandas writes. Numbers stay as they were typed."""
    parsed = json.loads(
        b"[" + re.sub(rb"(?<=[}\]])\s*\n\s*(?=[{\[])", b",", content) + b"]", parse_int=str, parse_float=str
    )
    table = parsed[0] if len(parsed) == 1 else parsed
    if isinstance(table, dict) and isinstance(table.get("data"), list) and len(table) <= 3:
        table = (
            [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
            if "columns" in table
            else table["data"]
        )
    if isinstance(table, dict) and all(isinstance(column, list | dict) for column in table.values()):
        return pd.DataFrame(table)
    return (
        pd.DataFrame(table)
        if table and isinstance(table, list) and isinstance(table[0], list)
        else pd.json_normalize(table)
    )


def _arff(path: Path, content: bytes) -> pd.DataFrame:
    import arff

    text = _ARFF_KIND.sub(
        lambda line: line[1] + ("string" if line[2].lower() == "date" else "numeric"), content.decode()
    )
    file = arff.loads(text, return_type=arff.DENSE_GEN)
    limits.check_table(path, content.count(b"\n"), len(file["attributes"]))
    return pd.DataFrame(file["data"], columns=[name for name, _ in file["attributes"]])
