"""Writing tables in which a user's text stays text when a spreadsheet opens them."""

import bz2
import gzip
import io
import json
import lzma
import re
import tempfile
import zipfile
from contextlib import suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from pbgnet.errors import InputError
from pbgnet.files import limits
from pbgnet.files.text import read_bytes
from pbgnet.tables.cells import PLAIN_NUMBER, as_text, distinct, show

# A spreadsheet set to another separator starts new cells within ours, so those places are guarded too.
_FORMULA = re.compile(rf"(^|[;\t\n])(?!{PLAIN_NUMBER}\Z)(?=\s*[=+\-@＝＋－＠].)", re.DOTALL)
_PACKERS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_EXCEL_ROWS = 1 << 20
_EXCEL_CHARACTERS = 32_767  # in a cell
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BARE_WORKBOOK = re.compile(
    r"(?!xl/).*|xl/(workbook|styles|sharedStrings|theme/theme1|worksheets/sheet1)\.xml|xl/_rels/.*"
)


def _guard(text: Any) -> str:
    return _FORMULA.sub(r"\1'", re.sub(r"\r\n?", "\n", str(text)))


def write_table(frame: pd.DataFrame, stream: BinaryIO, name: str) -> None:
    """In the format that the file's `name` says, which is CSV unless it says another."""
    name, _, last = name.lower().rpartition(".")
    if last in _PACKERS:
        if name.endswith((".parquet", ".xlsx", ".xls", ".ods")):
            raise InputError(f"Only text is written packed. Leave .{last} out of the name.")
        with _PACKERS[last](stream, "wb") as packed:
            write_table(frame, packed, name)
    elif last == "parquet":
        _for_parquet(frame).to_parquet(stream, index=False)
    elif last == "xlsx":
        _write_workbook(_spelled(frame), stream)
    elif last in ("json", "jsonl"):
        text = _spelled(frame).to_json(orient="records", lines=last == "jsonl", date_format="iso", double_precision=15)
        stream.write(text.encode())
    else:
        write_csv(frame, stream, "\t" if last == "tsv" else ",")


def written_columns(path: Path) -> set[str]:
    """The columns of a file that is laid out as `write_table` would, and holds nothing else. Otherwise none."""
    name, _, last = path.name.lower().rpartition(".")
    if last in _PACKERS:
        last = name.rpartition(".")[2]
    with suppress(InputError), limits.reading(path, "a table"):
        if last == "parquet":
            from pyarrow import parquet

            return set(parquet.read_schema(path).names)
        if last == "xlsx":
            with zipfile.ZipFile(path) as archive:  # a second sheet, a chart or a comment is a further member
                is_bare = all(map(_BARE_WORKBOOK.fullmatch, archive.namelist()))
            return set(map(str, pd.read_excel(path).columns)) if is_bare else set()
        content = read_bytes(path)
        if last in ("json", "jsonl"):
            rows = json.loads(content) if last == "json" else map(json.loads, content.splitlines())
            return {key for row in rows for key in row.keys()}  # noqa: SIM118, as only an object is a row
        return set(pd.read_csv(io.BytesIO(content), sep="\t" if last == "tsv" else ",", nrows=0).columns)
    return set()


def _spelled(frame: pd.DataFrame) -> pd.DataFrame:
    """With text in place of the cells that only Parquet has a type for, such as periods and binary ids."""
    frame = frame.copy(deep=False)
    for j, (_, cells) in enumerate(list(frame.items())):
        if cells.dtype.kind in "biufmM" or pd.api.types.infer_dtype(cells) == "string":
            continue
        values = cells.tolist()
        # One choice for the column, since a few random ids would pass for text.
        are_text = all(_is_text(value) for value in values if isinstance(value, bytes))
        spelled = [value.decode() if are_text and isinstance(value, bytes) else _plain(value) for value in values]
        frame.isetitem(j, pd.Series(spelled, frame.index, object))
    return frame


def _is_text(value: bytes) -> bool:
    text = value.decode(errors="replace")
    return "\ufffd" not in text and not _NOT_IN_XML.search(text)


def _plain(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if pd.isna(value):
        return None
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float | date) else str(value)


def _for_parquet(frame: pd.DataFrame) -> pd.DataFrame:
    """A Parquet column has one type, so a column of JSON that mixes them becomes text."""
    frame = frame.copy(deep=False)
    for j, (_, cells) in enumerate(list(frame.items())):
        try:
            pa.array(cells, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            frame.isetitem(j, cells.map(str, na_action="ignore"))
    return frame


def _write_workbook(frame: pd.DataFrame, stream: BinaryIO) -> None:
    from lxml.etree import SerialisationError
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(frame) >= _EXCEL_ROWS:
        raise InputError(
            f"A sheet holds under {_EXCEL_ROWS:,} rows, and there are {len(frame):,}. Write CSV or Parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and np.isnan(value)):
            return None
        if (isinstance(value, float) and np.isfinite(value)) or (isinstance(value, int) and abs(value) < 1e15):
            return value
        if len(str(value)) > _EXCEL_CHARACTERS:
            raise InputError(
                f"A sheet's cell holds {_EXCEL_CHARACTERS:,} characters, and {show(value)} has more. "
                "Write CSV or Parquet."
            )
        text = WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", str(value)))
        text.data_type = "s"  # never a formula
        return text

    # Saved to a full disk, the half-written archive would print a traceback when it is collected.
    content = io.BytesIO()
    try:
        for row in chain([frame.columns], frame.astype(object).itertuples(index=False)):
            sheet.append([cell(value) for value in row])
        book.save(content)
    except SerialisationError as error:
        raise InputError(
            f"A sheet is first written in {tempfile.gettempdir()}, and that failed ({error}). Free some disk space "
            "there, or write CSV or Parquet."
        ) from error
    finally:
        with suppress(Exception):  # so would an open sheet
            sheet.close()
    stream.write(content.getbuffer())


def write_csv(frame: pd.DataFrame, stream: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV without the index, with an apostrophe before any text that could start a formula."""
    guarded = {}
    for j, (_, cells) in enumerate(_spelled(frame).reset_index(drop=True).items()):
        if cells.dtype.kind not in "biufM":
            codes, texts = distinct(as_text(cells))
            cells = np.array([_guard(text) for text in texts], object)[codes]
        guarded[j] = cells
    table = pd.DataFrame(guarded).set_axis([_guard(name) for name in frame.columns], axis=1)
    table.to_csv(stream, sep=separator, index=False, mode="wb", encoding="utf-8", errors="replace", lineterminator="\n")
