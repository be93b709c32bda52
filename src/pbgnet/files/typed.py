"""Formats that name their columns and type their cells. A library reads each, and no cell depends on another row."""

import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.files import json_layouts, limits
from pbgnet.files.value_labels import ValueLabels

# As floats, which is what pandas makes of them beside a null, these would lose their last digits.
_EXACT = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_ARFF = re.compile(rb"(?:[ \t]*(?:%[^\n]*)?\n)*+[ \t]*@relation\s", re.IGNORECASE)
# liac-arff knows no dates, and cuts the fraction off a cell of an integer column.
_ARFF_KIND = re.compile(r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|integer)\b.*$""")
_TRANSPORT_RECORD = 80  # bytes


class TypedTable(NamedTuple):
    """`value_labels` has those of each column, or is empty. A labelled column holds its codes."""

    frame: pd.DataFrame
    value_labels: Sequence[ValueLabels] = ()
    is_json: bool = False


def _parquet(path: Path) -> TypedTable:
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
    return TypedTable(table.replace_schema_metadata().to_pandas(types_mapper=_EXACT.get, integer_object_nulls=True))


def _stata(path: Path) -> TypedTable:
    with pd.read_stata(path, convert_categoricals=False, iterator=True) as reader:
        frame, labels = reader.read(), reader.value_labels()
        # pandas has no public way to tell which set of labels a column uses.
        return TypedTable(frame, [labels.get(name, {}) for name in reader._lbllist])


def _readstat(path: Path, function: str) -> tuple[pd.DataFrame, Any]:
    try:
        import pyreadstat
    except ImportError as error:
        raise InputError(f"{path} is from SPSS or SAS. To read it, run: pip install pyreadstat") from error
    return getattr(pyreadstat, function)(str(path))


def _spss(path: Path) -> TypedTable:
    frame, about = _readstat(path, "read_sav")
    return TypedTable(frame, [about.variable_value_labels.get(name, {}) for name in frame.columns])


def _sas(path: Path) -> TypedTable:
    return TypedTable(_readstat(path, "read_sas7bdat")[0])


def _sas_transport(path: Path) -> TypedTable:
    """A whole file ends in a full record, padded with spaces after a row. Only version 8 also counts its rows."""
    frame, about = _readstat(path, "read_xport")
    with open(path, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = content.find(b"HEADER RECORD*******OBS")
        stated_rows = int(content[header + 48 : header + 63].strip() or 0)
        rows, spare = divmod(len(content) - header - _TRANSPORT_RECORD, sum(about.variable_storage_width.values()))
        if len(content) % _TRANSPORT_RECORD or content[len(content) - spare :].strip(b" \0") or rows < stated_rows:
            raise InputError(f"{path} is a SAS transport file that is cut short. Copy or export it again.")
    return TypedTable(frame)


READERS: dict[str, tuple[bytes, Callable[[Path], TypedTable]]] = {
    "Parquet": (rb"PAR1", _parquet),
    "Stata": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", _stata),
    "SPSS": (rb"\$FL[23]", _spss),
    "SAS": (rb"\0{12}\xc2\xea\x81\x60", _sas),
    "SAS transport": (rb"HEADER RECORD\*{7}LIB", _sas_transport),
}
"""For each binary format, the pattern that its files start with, and its reader."""


def read_typed(path: Path, form: str, content: bytes | None, wanted: Sequence[str]) -> TypedTable | None:
    """None unless the file is of such a format. `content` is its text, if any. `wanted` names some of its columns."""
    if content is None:
        table = READERS[form][1](path) if form in READERS else None
    elif json_layouts.START.match(content):
        with limits.reading(path, "JSON"):
            table = TypedTable(json_layouts.read_json(path, content, wanted), is_json=True)
    elif _ARFF.match(content):
        with limits.reading(path, "ARFF"):
            table = TypedTable(_arff(path, content))
    else:
        return None
    if table is not None and 0 in table.frame.shape:
        raise InputError(f"{path} has no rows. Check that the export finished.")
    return table


def _arff(path: Path, content: bytes) -> pd.DataFrame:
    import arff

    text = _ARFF_KIND.sub(
        lambda line: line[1] + ("string" if line[2].lower() == "date" else "numeric"), content.decode()
    )
    file = arff.loads(text, return_type=arff.DENSE_GEN)
    limits.check_table(path, content.count(b"\n"), len(file["attributes"]))
    return pd.DataFrame(file["data"], columns=[name for name, _ in file["attributes"]])
