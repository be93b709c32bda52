"""Delimited text: its separator and its grid of cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from pbgnet.errors import InputError
from pbgnet.io import limits
from pbgnet.sample.cells import show, to_number

# On a tie the earlier wins: a semicolon file may be full of decimal commas, but hardly the reverse.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 22


class _Record(NamedTuple):
    line: int  # lines above it
    cells: list[str]


def _is_noise(cells: list[str]) -> bool:
    # "#1042" is an order number, and no comment.
    return not "".join(cells).strip() or bool(re.match(r"\s*#(?!\w*\d)", cells[0]))


def _records(text: str, separator: str) -> list[_Record]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records, line = [], 0
    try:
        for cells in reader:
            if cells:
                records.append(_Record(line, cells))
            line = reader.line_num
    except csv.Error:
        pass  # a field too long for this reader; the records so far are sample enough
    return records


def _usual_width(records: list[_Record]) -> tuple[int, float]:
    """The commonest number of fields, and the share of records that have it."""
    filled = [record.cells for record in records if "".join(record.cells).strip()]
    widths = Counter(map(len, [cells for cells in filled if not _is_noise(cells)] or filled))
    width = max(widths, key=lambda width: (widths[width] * (1 + (width > 1)), width), default=1)
    return width, widths[width] / max(1, widths.total())


def _sample(content: bytes) -> str:
    lines = islice(io.BytesIO(content[:_SAMPLE_BYTES]), _SAMPLE_LINES)
    return b"".join(line for line in lines if line.endswith(b"\n")).decode()


def _sniff(sample: str) -> str:
    shapes = {separator: _usual_width(_records(sample, separator)) for separator in _SEPARATORS}
    splitting = [separator for separator, (width, _) in shapes.items() if width > 1]
    if splitting:
        return max(splitting, key=lambda separator: shapes[separator][1])
    # Spaces also occur within one column's text, so they count only among numbers or in many columns.
    records = _records(sample, " ")
    width, share = _usual_width(records)
    numeric = any(to_number(cell) is not None for record in records for cell in record.cells)
    return " " if width > 1 and share > 0.5 and (numeric or width > 3) else ","


def read_grid(path: Path, content: bytes, separator: str | None) -> tuple[list[pa.ChunkedArray], str]:
    """The columns of text that `read_utf8` returned, header and title included, and the separator."""
    hint = re.match(rb'"?sep=([\t -!#-~])"?[\t,;]*\n', content, re.IGNORECASE)
    if hint:
        content, separator = content[hint.end() - 1 :], separator or hint[1].decode()
    if re.match(rb'\s*(\{\s*"|\[\s*[{\[]|<[?!a-zA-Z][^,;\t\n]*>|%PDF)', content[:4096]):
        raise InputError(f"{path} looks like JSON, HTML, XML or PDF. Export the table as CSV.")
    limits.check(path, content.find(b"\n"), _SAMPLE_BYTES - 1, "bytes in its first line")
    separator = separator or _sniff(_sample(content))
    if separator == " ":
        content = re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", re.sub(rb"[ \t]+", b" ", content))
    elif b' "' in content:
        # Arrow takes a quote after padding for text.
        content = re.sub(rb'(?m)(^|%s) *("[^"]*(?:""[^"]*)*")' % re.escape(separator.encode()), rb"\1\2", content)

    records = _records(_sample(content), separator)
    width, _ = _usual_width(records)
    limits.check_table(path, content.count(b"\n"), width)
    first = next((i for i, record in enumerate(records) if len(record.cells) == width), None)
    if first is None:
        raise InputError(f"{path} has no rows that can be read. Check that the export finished.")
    stream = io.BytesIO(content)
    offset = sum(map(len, islice(stream, records[first].line)))
    body = _parse(path, content, offset, separator, width)
    above = [_fit(path, record, body, separator) for record in records[:first]]
    return [
        pa.chunked_array([pa.array([row[j] for row in above], pa.string()), *body[j].chunks]) for j in range(width)
    ], separator


def _fit(path: Path, record: _Record, body: pa.Table, separator: str) -> list[str]:
    """A line above the first regular one, brought to the table's width if it cannot be a damaged row."""
    cells, width = list(record.cells), body.num_columns
    while cells and not cells[-1].strip():
        cells.pop()
    trailing = len(cells) == width - 1 and not "".join(body[width - 1][:_SAMPLE_LINES].to_pylist()).strip()
    if len(cells) != width and not trailing:
        numeric = bool(cells) and to_number(cells[0].strip()) is not None
        if not _is_noise(record.cells) and (numeric or len(cells) > max(2, width / 2)):
            raise _ragged(path, record.line + 1, len(record.cells), width, separator)
        cells = [" ".join(cells)]
    return cells + [""] * (width - len(cells))


def _ragged(path: Path, line: int, found: int, width: int, separator: str) -> InputError:
    return InputError(
        f"Line {line:,} of {path} has {found:,} field(s) where the table has {width:,}, parted by "
        f"{show(separator)}. Mend or remove that line, check its quotes, or give --separator."
    )


def _parse(path: Path, content: bytes, offset: int, separator: str, width: int) -> pa.Table:
    bad: list[arrow_csv.InvalidRow] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if _is_noise(row.text.replace('""', "").split(separator)):
            return "skip"
        bad.append(row)
        return "error"

    names = [str(j) for j in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[offset:]),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not bad:
            raise
        at = (b"\n" + content).find(b"\n" + bad[0].text.rstrip("\n").encode() + b"\n", offset)
        raise _ragged(path, content.count(b"\n", 0, at) + 1, bad[0].actual_columns, width, separator) from error
    # A quote left open in the last column swallows every later row without making any row ragged.
    last = table[width - 1][-1].as_py() if len(table) else ""
    if last.endswith("\n") and not content[-4096:].rstrip().endswith(b'"'):
        line = content.count(b"\n") - last.count("\n") + 1
        raise InputError(f"Line {line:,} of {path} opens a quote that is never closed. Close or remove it.")
    return table
