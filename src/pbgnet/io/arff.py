"""The cells of Weka's ARFF files, as text."""

import re
from pathlib import Path

import pyarrow as pa

from pbgnet.io import limits
from pbgnet.io.grid import to_columns
from pbgnet.io.workbook import cell_text

_START = re.compile(rb"(?:[ \t]*(?:%[^\n]*)?\n)*+[ \t]*@relation\s", re.IGNORECASE)
# liac-arff knows no dates. As text, they are read like any other cell.
_AS_TEXT = re.compile(r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*$""")


def is_arff(content: bytes) -> bool:
    return bool(_START.match(content))


def read_arff(path: Path, content: bytes) -> tuple[list[pa.ChunkedArray], list[str]]:
    """The columns, and their names."""
    import arff

    file = arff.loads(_AS_TEXT.sub(r"\1string", content.decode()), return_type=arff.DENSE_GEN)
    names = [name for name, _ in file["attributes"]]
    limits.check_table(path, content.count(b"\n"), len(names))
    rows = [[cell_text(cell) for cell in row] for row in file["data"]]
    if not rows:
        raise ValueError("it has no rows")
    return to_columns(rows), names
