"""A file's decimal mark, and the rewriting of its numbers with a decimal point."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pbgnet.errors import InputError
from pbgnet.sample.cells import show

_SPACE = "[ \u00a0\u202f'’]"
_LEAD = r"[1-9]\d{0,2}"


def _number(digits: str) -> str:
    # Signs, brackets, currencies and units may stand around the digits.
    return rf"^[^\pL\d.,]{{0,3}}(?:{digits})(?:[eE][+-]?\d+|[^\d.,]{{0,9}})$"


def _with_mark(mark: str, group: str) -> str:
    return _number(rf"(?:\d*|{_LEAD}(?:(?:{group}|{_SPACE})\d{{3}})+){mark}\d+")


_COMMA = _with_mark(",", r"\.")
_POINT = _with_mark(r"\.", ",")
_EITHER_COMMA = rf"^\D{{0,3}}{_LEAD},\d{{3}}\D{{0,9}}$"
_EITHER_POINT = rf"^\D{{0,3}}{_LEAD}\.\d{{3}}\D{{0,9}}$"
_GROUPED_BY_POINTS = _number(rf"{_LEAD}(?:\.\d{{3}})+")


def _matches(column: pa.ChunkedArray, pattern: str, but: str | None = None) -> pa.ChunkedArray:
    found = pc.match_substring_regex(column, pattern)
    return pc.and_not(found, pc.match_substring_regex(column, but)) if but and pc.any(found).as_py() else found


def _count(columns: list[pa.ChunkedArray], pattern: str, but: str) -> int:
    return sum(pc.sum(_matches(column, pattern, but), min_count=0).as_py() for column in columns)


def _detect(path: Path, columns: list[pa.ChunkedArray], with_comma: list[pa.ChunkedArray], sep: str) -> str:
    """The mark that most of the unambiguous numbers use."""
    commas, points = _count(with_comma, _COMMA, _EITHER_COMMA), 0
    for column in columns:
        points += _count([column], _POINT, _EITHER_POINT)
        if points > commas:
            return "."
    if commas > points:
        return ","
    if sep == ",":
        return "."
    for pattern in (_EITHER_COMMA, _EITHER_POINT) if sep == ";" else (_EITHER_COMMA,):
        for column in columns:
            unclear = column.filter(_matches(column, pattern))
            if len(unclear):
                raise InputError(
                    f"In {path}, the mark in {show(unclear[0].as_py())} may part decimals or thousands. "
                    "Name the decimal mark with --decimal '.' or --decimal ','."
                )
    return "."


def with_points(
    path: Path, columns: list[pa.ChunkedArray], decimal: str | None, separator: str
) -> list[pa.ChunkedArray]:
    """The columns with 12,5 and 1.234,5 rewritten. The file's mark settles only cells such as 1,234."""
    has_comma = [pc.any(pc.match_substring(column, ",")).as_py() for column in columns]
    if decimal == "." or not (decimal or any(has_comma) or separator == ";"):
        return columns
    with_comma = [column for column, has in zip(columns, has_comma, strict=True) if has]
    mark = decimal or _detect(path, columns, with_comma, separator)
    rewritten = []
    for column, has in zip(columns, has_comma, strict=True):
        if mark == "," or has:
            chosen = (
                _matches(column, f"{_COMMA}|{_GROUPED_BY_POINTS}")
                if mark == ","
                else _matches(column, _COMMA, _EITHER_COMMA)
            )
            pointed = pc.replace_substring(pc.replace_substring(column, ".", ""), ",", ".")
            column = pc.if_else(chosen, pointed, column)
        rewritten.append(column)
    return rewritten
