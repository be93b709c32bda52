"""Numbers as they are written with either decimal mark, and their rewriting with a point."""

import pyarrow as pa
import pyarrow.compute as pc

_SPACE = "[ \u00a0\u202f'’]"
_LEAD = r"[1-9]\d{0,2}"


def _number(digits: str) -> str:
    # Signs, brackets, currencies and units may stand around the digits.
    return rf"^[^\pL\d.,]{{0,3}}(?:{digits})(?:[eE][+-]?\d+|[^\d.,]{{0,9}})$"


def _with_mark(mark: str, group: str) -> str:
    return _number(rf"(?:\d*|{_LEAD}(?:(?:{group}|{_SPACE})\d{{3}})+){mark}\d+")


DECIMAL = {",": _with_mark(",", r"\."), ".": _with_mark(r"\.", ",")}
"""Cells in which this mark can part decimals."""
EITHER = {mark: rf"^\D{{0,3}}{_LEAD}[{mark}]\d{{3}}\D{{0,9}}$" for mark in ",."}
"""Cells in which this mark may part decimals or thousands."""
GROUPED_BY_POINTS = _number(rf"{_LEAD}(?:\.\d{{3}})+")


def matches(cells: pa.ChunkedArray, pattern: str, but: str | None = None) -> pa.ChunkedArray:
    found = pc.match_substring_regex(cells, pattern)
    return pc.and_not(found, pc.match_substring_regex(cells, but)) if but and pc.any(found).as_py() else found


def with_points(cells: pa.ChunkedArray, pattern: str = DECIMAL[","], but: str | None = None) -> pa.ChunkedArray:
    """The cells that match, such as 12,5 and 1.234,5, become 12.5 and 1234.5."""
    pointed = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    return pc.if_else(matches(cells, pattern, but), pointed, cells)
