"""Delimited text: its separator and its grid of cells."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import limits
from pbgnet.files.options import Expected, Grid, ReadOptions
from pbgnet.tables.cells import MISSING, show, tidy, to_number
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.names import locate

# On a tie the earlier wins: a semicolon file may be full of decimal commas, but hardly the reverse.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 22
_HEADER_LINES = 30
_QUOTE_REMEDY = "Close or remove it. If no field of the file is in quotes, give --quote none."
# A tag counts only with a closing one, since columns may be called <OPEN> or <VOL>.
_OTHER_FORMAT = re.compile(rb"\s*(<[?!]|<html|<[a-z][^<>]*>(?![,;\t|]).*</|%PDF)", re.I | re.S)


class _QuoteError(InputError):
    """A fault in a file's rows that a stray quotation mark could explain."""


class _Record(NamedTuple):
    line: int  # lines above it
    cells: list[str]


def _is_noise(cells: list[str]) -> bool:
    # "#1042" is an order number, and no comment.
    return not "".join(cells).strip() or bool(re.match(r"\s*#(?!\w*\d)", cells[0]))


def _records(text: str, separator: str, quote: str) -> list[_Record]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, quotechar=quote or None, skipinitialspace=True)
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


def _sniff(sample: str, quote: str) -> str:
    shapes = {separator: _usual_width(_records(sample, separator, quote)) for separator in _SEPARATORS}
    splitting = [separator for separator, (width, _) in shapes.items() if width > 1]
    if splitting:
        return max(splitting, key=lambda separator: shapes[separator][1])
    # Spaces also occur within one column's text, so they count only among numbers or in many columns.
    records = _records(sample, " ", quote)
    width, share = _usual_width(records)
    numeric = any(to_number(cell) is not None for record in records for cell in record.cells)
    return " " if width > 1 and share > 0.5 and (numeric or width > 3) else ","


def _separator_for(expected: Expected, sample: str, quote: str) -> str:
    """The one that shows the model's names, or else its number of columns. On a tie, the model's own holds."""
    own, sniffed, count = expected.dialect.separator, _sniff(sample, quote), len(expected.names)

    def fit(separator: str) -> tuple[int, bool, float]:
        records = _records(sample, separator, quote)
        width, share = _usual_width(records)
        regular = (record.cells for record in records[:_HEADER_LINES] if len(record.cells) == width)
        named = max((count - locate(expected.names, cells).count(None) for cells in regular), default=0)
        fits = bool(named) or width in (count, count + 1)
        return named, fits, share if fits else float(separator == sniffed)

    return max(dict.fromkeys([own or sniffed, sniffed, *_SEPARATORS]), key=fit)


def _quote_for(path: Path, sample: bytes, fitted: str | None) -> str:
    """The model's mark holds unless fields open with double quotes alone."""
    double, single = (re.search(rb"(?m)(^|[,;\t|] *)%s[^\n]*%s *($|[,;\t|])" % (q, q), sample) for q in (b'"', b"'"))
    if fitted == "none":
        return ""
    if fitted == "'" and (single or not double):
        return "'"
    if re.match(rb"'[^'\n]*' *[,;\t|\n]", sample):
        message = f'The first field of {path} is in single quotes, which are kept. To drop them, give --quote "\'".'
        notices.warn(message, example=f" of {path}")
    return '"'


def read_grid(path: Path, content: bytes, options: ReadOptions, expected: Expected | None) -> Grid:
    """The cells of text that `read_utf8` returned, header and title included."""
    separator, hint = options.separator, re.match(rb'"?sep=([\t -!#-~])"?[\t,;]*\n', content, re.IGNORECASE)
    if hint:
        content, separator = content[hint.end() - 1 :], separator or hint[1].decode()
    if _OTHER_FORMAT.match(content[:4096]):
        raise InputError(f"{path} looks like HTML, XML or PDF. Export the table as CSV.")
    limits.check(path, content.find(b"\n"), _SAMPLE_BYTES - 1, "bytes in its first line")
    fitted = expected.dialect.quote if expected else None
    quote = options.quote.replace("none", "") if options.quote else _quote_for(path, content[:4096], fitted)
    if separator is None:
        separator = _separator_for(expected, _sample(content), quote) if expected else _sniff(_sample(content), quote)
    if separator == " ":
        content = re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", re.sub(rb"[ \t]+", b" ", content))
    dialect = Dialect(separator=separator, quote=quote or "none")  # type: ignore[arg-type]
    try:
        return _grid(path, content, dialect, quote, after_hint=bool(hint))
    except _QuoteError as error:
        # Many programs write a text as it is, so that its quotation marks are only characters. A label has none.
        quoted = re.findall(f'(?m)(?:^|{re.escape(separator)})"[^"\n]*"(?=$|{re.escape(separator)})', _sample(content))
        opens_a_word = re.search(rb'(?m)(?:^|%s)"[^"\s%s]*(?:$|%s)' % ((re.escape(separator).encode(),) * 3), content)
        if options.quote is None and not opens_a_word and len(quoted) <= _sample(content).count("\n") // 20:
            with suppress(_QuoteError):
                return _grid(path, content, dialect, "", after_hint=bool(hint))
        raise error


def _grid(path: Path, content: bytes, dialect: Dialect, quote: str, *, after_hint: bool) -> Grid:
    separator = dialect.separator or ","
    if quote and separator != " " and b" " + quote.encode() in content:
        # Arrow takes a quote after padding for text.
        quoted = '("[^"]*(?:""[^"]*)*")'.replace('"', quote)
        content = re.sub(f"(?m)(^|{re.escape(separator)}) *{quoted}".encode(), rb"\1\2", content)
    records = _records(_sample(content), separator, quote)
    width, _ = _usual_width(records)
    limits.check_table(path, content.count(b"\n"), width)
    first = next((i for i, record in enumerate(records) if len(record.cells) == width), None)
    if first is None:
        raise InputError(f"{path} has no rows that can be read. Check that the export finished.")
    # In one column, an empty line is a missing cell.
    lines_above = records[first].line if width > 1 or first else after_hint
    body = _parse(path, content, sum(map(len, islice(io.BytesIO(content), lines_above))), separator, quote, width)
    above = [_fit(path, record, body, separator) for record in records[:first]]
    columns = [
        pa.chunked_array([pa.array([row[j] for row in above], pa.string()), *body[j].chunks]) for j in range(width)
    ]
    short_lines = len(list(takewhile(lambda row: not any(row[1:]), above)))
    return Grid(columns, dialect, short_lines)


def _fit(path: Path, record: _Record, body: pa.Table, separator: str) -> list[str]:
    """A line above the first regular one, brought to the table's width if it cannot be a damaged row."""
    cells, width = list(record.cells), body.num_columns
    while cells and not cells[-1].strip():
        cells.pop()
    trailing = len(cells) == width - 1 and not "".join(body[width - 1][:_SAMPLE_LINES].to_pylist()).strip()
    if len(cells) != width and not trailing:
        numeric = bool(cells) and to_number(cells[0].strip()) is not None
        if not _is_noise(record.cells) and (numeric or len(cells) > max(2, width / 2)):
            raise _ragged(path, record.line + 1, separator.join(record.cells), len(record.cells), width, separator)
        cells = [" ".join(cells)]
    return cells + [""] * (width - len(cells))


def _ragged(path: Path, line: int, text: str, found: int, width: int, separator: str) -> InputError:
    remedy = "Mend or remove that line, check its quotes (see --quote), or give --separator."
    if re.search(f"(^|{re.escape(separator)}) *'.*' *($|{re.escape(separator)})", text):
        remedy = 'It has a field in single quotes, so give --quote "\'".'
    return _QuoteError(
        f"Line {line:,} of {path} has {found:,} field(s) where the table has {width:,}, parted by "
        f"{show(separator)}. {remedy}"
    )


def _parse(path: Path, content: bytes, offset: int, separator: str, quote: str, width: int) -> pa.Table:
    bad: list[arrow_csv.InvalidRow] = []
    skipped: list[str] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if _is_noise(row.text.replace(2 * quote, "").split(separator)):
            skipped.append(row.text.strip())
            return "skip"
        bad.append(row)
        return "error"

    names = [str(j) for j in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[offset:]),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quote or False,
                ignore_empty_lines=width > 1,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not bad:
            raise
        at = (b"\n" + content).find(b"\n" + bad[0].text.rstrip("\n").encode() + b"\n", offset)
        raise _ragged(
            path, content.count(b"\n", 0, at) + 1, bad[0].text, bad[0].actual_columns, width, separator
        ) from error
    if like_rows := [text for text in skipped if text and all(tidy(c) in MISSING for c in text.split(separator))]:
        notices.warn(f"Skipped {len(like_rows):,} line(s) of missing cells whose number of fields is not the table's.")
    # A quote left open in the last column swallows every later row without making any row ragged.
    last = table[width - 1][-1].as_py() if len(table) else ""
    if quote and last.endswith("\n") and not content[-4096:].rstrip().endswith(quote.encode()):
        line = content.count(b"\n") - last.count("\n") + 1
        raise _QuoteError(f"Line {line:,} of {path} opens a quote that is never closed. {_QUOTE_REMEDY}")
    if quote and quote.encode() in content and table.num_rows < content.count(b"\n", offset):
        _refuse_swallowed_rows(path, content, table, separator)
    return table


def _refuse_swallowed_rows(path: Path, content: bytes, table: pa.Table, separator: str) -> None:
    """Two stray quotes make one cell of all the rows between them. Its lines then look like the table's rows."""
    broken = [pc.match_substring(column, "\n") for column in table.columns]
    if not any(pc.any(each).as_py() for each in broken):
        return
    if table.num_columns == 1:
        notices.warn(
            "Some cells in quotes run over several lines, and count as one row each. If not, give --quote none."
        )
        return
    usual = [{_shape(cell) for cell in column[:2000].to_pylist()} for column in table.columns]

    def is_row(cells: list[str], j: int) -> bool:
        return len(cells) == len(usual) and all(_shape(c) in usual[k] for k, c in enumerate(cells) if k != j)

    for j, flags in enumerate(broken):
        for row in table.filter(flags)[:10_000].to_pylist():
            cells = list(row.values())
            lines = separator.join(cells).split("\n")
            # The quoted text may hold separators too, so the other cells are taken from each line's two ends.
            parts = [next(csv.reader([line], delimiter=separator), []) for line in lines if line]
            ends = [each[:j] + each[len(each) - len(usual) + j :] for each in parts if len(each) >= len(usual)]
            if len(parts) > 1 and sum(is_row(each, j) for each in ends) > len(parts) / 2:
                line = content.count(b"\n", 0, content.find(cells[j].split("\n")[0].encode() + b"\n")) + 1
                raise _QuoteError(
                    f"Line {line:,} of {path} opens a quote that makes one cell of {len(parts):,} rows. {_QUOTE_REMEDY}"
                )


def _shape(cell: str) -> str:
    """The same for all numbers, and for all ids and dates of one pattern."""
    return re.sub(r"[-+]?[\d.,]*\d", "0", cell.strip())
