"""Writing tables in which a user's text stays text when a spreadsheet opens them."""

import bz2
import gzip
import lzma
import re
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.tables.cells import PLAIN_NUMBER, as_text, distinct

# A spreadsheet set to another separator starts new cells within ours, so those places are guarded too.
_FORMULA = re.compile(rf"(^|[;\t\n])(?!{PLAIN_NUMBER}\Z)(?=\s*[=+\-@＝＋－＠].)", re.DOTALL)
_PACKERS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_EXCEL_ROWS = 1 << 20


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
        frame.to_parquet(stream, index=False)
    elif last == "xlsx":
        _write_workbook(frame, stream)
    elif last in ("json", "jsonl"):
        stream.write(
            frame.to_json(orient="records", lines=last == "jsonl", date_format="iso", double_precision=15).encode()
        )
    else:
        write_csv(frame, stream, "\t" if last == "tsv" else ",")


def _write_workbook(frame: pd.DataFrame, stream: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(frame) >= _EXCEL_ROWS:
        raise InputError(
            f"A sheet holds under {_EXCEL_ROWS:,} rows, and there are {len(frame):,}. Write CSV or Parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if (
            isinstance(value, float)
            or value is None
            or value is pd.NA
            or (isinstance(value, int) and abs(value) < 1e15)
        ):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        text.data_type = "s"  # never a formula
        return text

    for row in chain([frame.columns], frame.astype(object).itertuples(index=False)):
        sheet.append([cell(value) for value in row])
    book.save(stream)


def write_csv(frame: pd.DataFrame, stream: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 CSV without the index, with an apostrophe before any text that could start a formula."""
    guarded = {}
    for j, (_, cells) in enumerate(frame.reset_index(drop=True).items()):
        if cells.dtype.kind not in "biufM":
            codes, texts = distinct(as_text(cells))
            cells = np.array([_guard(text) for text in texts], object)[codes]
        guarded[j] = cells
    table = pd.DataFrame(guarded).set_axis([_guard(name) for name in frame.columns], axis=1)
    table.to_csv(stream, sep=separator, index=False, mode="wb", encoding="utf-8", errors="replace", lineterminator="\n")
