"""From a file, compressed or not, to UTF-8 text."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bs4 import UnicodeDammit
from xopen import xopen

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.io import limits

_CHUNK = 1 << 24
# A file that unpacks to more is measured before it is kept, so that it cannot fill the memory on its way to the limit.
_MOST_UNMEASURED_BYTES = 1 << 28
_REMEDY = "Save it as UTF-8, or name its encoding with --encoding."
_WINDOWS = "windows-1252"
_BYTE_ORDER_MARKS = codecs.BOM_UTF8 + codecs.BOM_UTF32
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x19]")


def read_bytes(path: Path) -> bytes:
    """A file's bytes, decompressed if need be."""
    kept = []
    for chunk in _chunks(path):
        kept.append(chunk)
        if len(kept) == _MOST_UNMEASURED_BYTES // _CHUNK and path.is_file():
            sum(map(len, _chunks(path)))
    return b"".join(kept)


def _chunks(path: Path) -> Iterator[bytes]:
    # Given no name, xopen goes by the content. A browser may unpack a file and leave it called .gz.
    with open(os.open(path, os.O_RDONLY), "rb") as unnamed, xopen(unnamed, "rb", threads=0) as stream:
        size = 0
        while chunk := stream.read(_CHUNK):
            size += len(chunk)
            limits.check(path, size, limits.MAX_BYTES, "unpacked bytes")
            yield chunk


class Text(NamedTuple):
    """UTF-8 with no byte-order mark and a line feed after every line, and the encoding that it was read from."""

    content: bytes
    encoding: str


def read_utf8(path: Path, encoding: str | None, fitted: str | None = None) -> Text:
    """`encoding` is the user's word. `fitted` is a model's, which holds unless the file shows that it is Unicode."""
    content = read_bytes(path)
    if not content.lstrip(_BYTE_ORDER_MARKS):
        raise InputError(f"{path} has no rows. Check that the export finished.")
    text, encoding = _decode(path, content, encoding or _still_holding(fitted, content))
    content = text.removeprefix("\ufeff").encode()
    del text
    if _is_binary(content[:4096]):
        raise InputError(
            f"{path} is not text, nor Parquet, a workbook or .npz. Export it as one of those, or give --encoding."
        )
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    content = content.removesuffix(b"\x1a")  # the end-of-file mark of DOS
    return Text(content if content.endswith(b"\n") else content + b"\n", encoding)


def _still_holding(fitted: str | None, content: bytes) -> str | None:
    if fitted is None or json.detect_encoding(content) != "utf-8":
        return None
    name = codecs.lookup(fitted).name
    if name.startswith("utf-") and name != "utf-7":
        return fitted if b"\0" in content and not name.startswith("utf-8") else None
    is_utf8 = not content.isascii() and content.decode(errors="ignore").encode() == content
    return None if is_utf8 else fitted


def _is_binary(start: bytes) -> bool:
    """Any table has few control characters, and some ASCII: separators, digits or line ends."""
    no_ascii = len(start) > 100 and not re.search(rb"[\t\n -~]", start)
    return no_ascii or len(_CONTROL_CHARACTER.findall(start)) > 4 + len(start) / 50


def _decode(path: Path, content: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding:
        try:
            return content.decode(encoding), codecs.lookup(encoding).name
        except LookupError as error:
            raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{_first_fault(path, content, encoding)} {_REMEDY}") from error
    # Tried in a fixed order, because guessers err on short files: charset-normalizer takes some for Chinese,
    # and chardet takes any table that starts with "BMI" for a bitmap.
    unicode = json.detect_encoding(content)
    decoded = UnicodeDammit(content, user_encodings=[unicode, _WINDOWS])
    marked = decoded.detector.sniffed_encoding
    if (
        decoded.original_encoding not in ([marked] if marked else [unicode, _WINDOWS])
        or decoded.contains_replacement_characters
    ):
        raise InputError(f"{_first_fault(path, content, unicode)} {_REMEDY}")
    if decoded.original_encoding == _WINDOWS:
        advice = "The file is read as Windows-1252; give --encoding if that is wrong."
        notices.warn(f"{_first_fault(path, content, unicode)} {advice}", example=f" of {path}")
    return decoded.unicode_markup or "", decoded.original_encoding or unicode


def _first_fault(path: Path, content: bytes, encoding: str) -> str:
    end = len(content)
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        end = error.start
    line = content[:end].decode(encoding, "replace").count("\n") + 1
    return f"Line {line:,} of {path} is not {encoding.upper().removesuffix('-SIG')} text."
