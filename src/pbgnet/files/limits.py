"""The sizes past which a file is refused, and the one way in which reading a file fails."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pbgnet.errors import InputError

MAX_BYTES = 8 << 30  # of a file, and of what it unpacks to
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked; a workbook's cells each become a Python object
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_ABSENT_CELLS = 20_000_000  # these take memory, and no room in a JSON file
MAX_SPARSE_FEATURES = 50_000_000


def check(path: Path, count: int, limit: int, what: str) -> None:
    """Refuse a file that has more of something than the limit."""
    if count > limit:
        raise InputError(
            f"{path} has {count:,} {what} or more, and the limit is {limit:,}. Use a part of it, or pass an "
            "array, a memory map or a sparse matrix to the estimator in Python."
        )


def check_table(path: Path, rows: int, columns: int) -> None:
    """Refuse a table that is too wide or too large."""
    check(path, columns, MAX_COLUMNS, "columns")
    check(path, rows * columns, MAX_CELLS, "cells")


def check_ragged_table(path: Path, rows: int, columns: int, filled: int) -> None:
    """Also refuse a large table of which the file holds under a tenth, because its rows each have other keys."""
    check_table(path, rows, columns)
    if rows * columns - filled > max(MAX_ABSENT_CELLS, 9 * filled):
        raise InputError(
            f"{path} has {rows:,} rows and {columns:,} columns, but only {filled:,} cells, and the limit is "
            f"{MAX_ABSENT_CELLS:,} absent cells. Give every row the same keys, or save sparse rows as LIBSVM or .npz."
        )


def check_archive(path: Path, limit: int) -> list[str]:
    """Refuse a zip archive that unpacks to too much, and otherwise list its members."""
    with zipfile.ZipFile(path) as archive:
        check(path, sum(member.file_size for member in archive.infolist()), limit, "unpacked bytes")
        return archive.namelist()


@contextmanager
def reading(path: Path, form: str) -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory. Use a part of it.") from error
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {form} ({reason}). Check that it is whole, or export it again."
        ) from error
