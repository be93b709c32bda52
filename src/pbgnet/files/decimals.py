"""Which decimal mark a file has. That settles only cells such as 1,234, which could be read either way."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pbgnet.errors import InputError
from pbgnet.tables.cells import show
from pbgnet.tables.dialect import Mark, Marks
from pbgnet.tables.plain import DECIMAL, EITHER, GROUPED_BY_POINTS, matches, with_points

_OTHER: dict[str, Mark] = {".": ",", ",": "."}
# Fewer cells with another mark than the model's may be slips of the hand.
_CELLS_BEYOND_DOUBT = 3
_CELLS_AT_ONCE = 50_000


class Numbers:
    """What the cells of some columns show about their marks."""

    def __init__(self, path: Path, columns: list[pa.ChunkedArray]) -> None:
        self.path = path
        self.columns = {mark: [column for column in columns if _has(column, mark)] for mark in ",."}
        commas, points = self._count(","), 0
        for part in (
            k[start:][:_CELLS_AT_ONCE] for k in self.columns["."] for start in range(0, len(k), _CELLS_AT_ONCE)
        ):
            points += _count(part, DECIMAL["."], EITHER["."])
            if points > commas + _CELLS_BEYOND_DOUBT:  # a large file need not be read to its end
                break
        self.clear = {",": commas, ".": points}
        self.shown: Mark | None = None if commas == points else "," if commas > points else "."

    def _count(self, mark: str) -> int:
        return sum(_count(column, DECIMAL[mark], EITHER[mark]) for column in self.columns[mark])

    def unclear(self, mark: str) -> str | None:
        """A cell in which this mark may part decimals or thousands."""
        cells = (column.filter(matches(column, EITHER[mark])) for column in self.columns[mark])
        return next((found[0].as_py() for found in cells if len(found)), None)

    def refuse_unclear(self, marks: str, why: str = "") -> None:
        for cell in filter(None, map(self.unclear, marks)):
            raise InputError(
                f"In {self.path}, the mark in {show(cell)} may part decimals or thousands.{why} "
                "Name the decimal mark with --decimal '.' or --decimal ','."
            )


def _has(column: pa.ChunkedArray, text: str) -> bool:
    """Whether it may. Searching a chunk's bytes at once is ten times as fast as searching each cell."""
    return any(text.encode() in bytes(chunk.buffers()[-1] or b"") for chunk in column.chunks)


def _count(column: pa.ChunkedArray, pattern: str, but: str) -> int:
    return pc.sum(matches(column, pattern, but), min_count=0).as_py()


def detect(numbers: Numbers, told: Mark | None, separator: str | None) -> Marks | None:
    """From the file alone. None if no number in it has a mark."""
    mark = told or numbers.shown
    if mark is None:
        numbers.refuse_unclear({",": "", ";": ",."}.get(separator or "", ","))
        if not (numbers.unclear(".") or numbers.unclear(",")):
            return None
    mark = mark or "."
    return Marks(mark, told is not None, numbers.shown, numbers.unclear(_OTHER[mark]) is not None)


def reconcile(numbers: Numbers, fitted: Marks, separator: str | None, *, same_separator: bool) -> Marks:
    """The model's marks, unless the file shows the other beyond doubt."""
    shown, other = numbers.shown, _OTHER[fitted.decimal]
    conflict = f" The model's training file had the decimal mark {fitted.decimal!r}, but this one seems to differ."
    if shown == other and shown != fitted.shown:
        slips = same_separator and numbers.clear[other] < _CELLS_BEYOND_DOUBT
        if slips or numbers.clear[fitted.decimal]:
            numbers.refuse_unclear(",.", conflict)
        return Marks(other)
    if shown is None and (not same_separator or separator == "\t"):
        # A program that chose another separator may have chosen the other mark with it. Tabs go with either.
        if separator == ",":
            numbers.refuse_unclear(",." if fitted.decimal == "," else "", conflict)
        elif not fitted.thousands:
            numbers.refuse_unclear(other, conflict)
    return fitted


def rewrite(column: pa.ChunkedArray, marks: Marks | None, fitted: Marks | None) -> pa.ChunkedArray:
    """The cells with a decimal point, and in a spelling that a model with the `fitted` marks cannot misread."""
    if marks is not None and marks.decimal == ",":
        return with_points(column, f"{DECIMAL[',']}|{GROUPED_BY_POINTS}")
    if not _has(column, ","):
        return column
    if fitted is not None and fitted.decimal == ",":
        column = pc.if_else(matches(column, EITHER[","]), pc.replace_substring(column, ",", ""), column)
    return column if marks is not None and marks.told else with_points(column, but=EITHER[","])
