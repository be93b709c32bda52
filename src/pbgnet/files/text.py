"""From a file, compressed or not, to UTF-8 text."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit
from xopen import xopen

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import limits

_CHUNK = 1 << 24
# A file that unpacks to more is measured before it is kept, so that it cannot fill the memory on its way to a limit.
_MOST_UNMEASURED_BYTES = 1 << 28
_WINDOWS = "windows-1252"


class Text(NamedTuple):
    """UTF-8 with a line feed after every line, the encoding that it was read from, and whether it lacked the last."""

    content: bytes
    encoding: str
    open_ended: bool


def read_bytes(path: Path) -> bytes:
    """A file's bytes, decompressed if need be."""
    kept = []
    for chunk in _chunks(path):
        kept.append(chunk)
        if len(kept) == _MOST_UNMEASURED_BYTES // _CHUNK and path.is_file():
            _measure(path)
    return b"".join(kept)


def _measure(path: Path) -> None:
    """Each cell ends in a line feed or in the separator, which is the commonest of those that could be one."""
    counts: Counter[bytes] = Counter()
    for chunk in _chunks(path):
        counts.update({mark: chunk.count(mark) for mark in (b"\n", b",", b";", b"\t", b"|", b" ")})
        separators = max(count for mark, count in counts.items() if mark != b"\n")
        limits.check(path, counts[b"\n"] + separators, limits.MAX_CELLS, "cells")


def _chunks(path: Path) -> Iterator[bytes]:
    # Given no name, xopen goes by the content. A browser may unpack a file and leave it called .gz.
    with open(os.open(path, os.O_RDONLY), "rb") as unnamed, xopen(unnamed, "rb", threads=0) as stream:
        size = 0
        while chunk := stream.read(_CHUNK):
            size += len(chunk)
            limits.check(path, size, limits.MAX_BYTES, "unpacked bytes")
            yield chunk


def read_utf8(path: Path, encoding: str | None, fitted: str | None = None) -> Text:
    """`encoding` is the user's word. `fitted` is a model's, which is tried if the file is not Unicode."""
    content = read_bytes(path)
    try:
        if encoding:
            text = content.decode(encoding)
        else:
            # A byte-order mark decides, and else this order. Guessers take some short files for Chinese.
            first = fitted if fitted and b"\0" in content else "utf-8"  # UTF-16 can pass for UTF-8
            decoded = UnicodeDammit(content, user_encodings=[first, fitted or _WINDOWS, _WINDOWS])
            text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
            guessed = not encoding.startswith("utf") and encoding not in (fitted, _WINDOWS)
            if content and (guessed or decoded.contains_replacement_characters):
                raise InputError(f"{path} is not UTF-8 text. Save it as that, or name its encoding with --encoding.")
            if not encoding.startswith("utf") and encoding != fitted:
                notices.warn(f"The file is not UTF-8, and is read as {encoding}. If that is wrong, give --encoding.")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read with --encoding {encoding!r} ({error}). Give another.") from error
    content = text.removeprefix("\ufeff").removesuffix("\x1a").encode()  # the second is DOS's end of file
    del text
    if not content or content.isspace():
        raise InputError(f"{path} has no rows. Check that the export finished.")
    if len(re.findall(rb"[\0-\x08\x0e-\x19]", content[:4096])) > len(content[:4096]) / 50 + 1:
        raise InputError(
            f"{path} is not text, and in no format that pbgnet reads. Export it as CSV, or give --encoding."
        )
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    open_ended = not content.endswith(b"\n")
    return Text(content + b"\n" if open_ended else content, encoding, open_ended)
