"""The sizes past which a file is refused, and the one way in which reading a file fails."""

import bz2
import gzip
import lzma
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pbgnet.errors import InputError

MAX_BYTES = 8 << 30  # of a file, and of what it unpacks to
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked; a workbook's cells each become a Python object
MAX_COLUMNS = 50_000
MAX_CELLS = 1_000_000_000
MAX_SPARSE_FEATURES = 50_000_000

_CHUNK = 1 << 24
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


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


def check_archive(path: Path, limit: int) -> list[str]:
    """Refuse a zip archive that unpacks to too much, and otherwise list its members."""
    with zipfile.ZipFile(path) as archive:
        check(path, sum(member.file_size for member in archive.infolist()), limit, "unpacked bytes")
        return archive.namelist()


def read_bytes(path: Path) -> bytes:
    """A file's bytes, decompressed if they are gzip, bzip2 or xz."""
    with open(path, "rb") as raw:
        start = raw.peek(10)
        opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
        stream = opener(raw) if opener else raw
        chunks, kept = _chunks(path, stream), []
        for chunk in chunks:
            kept.append(chunk)
            if len(kept) == 16 and opener and raw.seekable():
                # Measure the rest first, so that a small file cannot fill the memory on its way to the limit.
                deque(chunks, maxlen=0)
                stream.seek(0)
                return stream.read()
        return b"".join(kept)


def _chunks(path: Path, stream: Any) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        check(path, size, MAX_BYTES, "unpacked bytes")
        yield chunk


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
