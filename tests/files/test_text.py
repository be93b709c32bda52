"""Bytes to text, above all in short files, where guessers err."""

import bz2
import gzip
import lzma
import os
import tracemalloc
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbgnet.errors import DataWarning, InputError
from pbgnet.files import limits, text
from pbgnet.files.text import read_bytes, read_utf8

WESTERN = ["é", "Orléans", "Köln", "€5", "£3", "–", "“q”", "µg", "°C", "½", "Ærø", "ß", "ÅÄÖ", "12", "yes"]
OTHERS = ["Киев", "東京", "😀", "שלום"]
# "BM", "MZ" and "ID3" are also how bitmaps, programs and MP3 files start.
HEADERS = ["a", "BMI", "MZ", "ID3", "<meta charset=utf-16>"]
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "data.csv"


def tables(words):
    return st.tuples(st.sampled_from(HEADERS), st.lists(st.sampled_from(words), min_size=1, max_size=3)).map(
        lambda parts: "\n".join([parts[0], *parts[1], ""])
    )


@settings(max_examples=300)
@given(tables(WESTERN + OTHERS), st.sampled_from(MARKED), st.booleans())
def test_short_unicode_files_are_read_without_a_word(path, table, encoding, marked):
    path.write_bytes(("\ufeff" * (marked or encoding != "utf-8") + table).encode(encoding))
    with warnings.catch_warnings(action="error"):
        assert read_utf8(path, None).content.decode() == table


@settings(max_examples=200)
@given(tables(WESTERN).filter(lambda table: not table.isascii()))
def test_short_windows_files_are_read_with_a_warning(path, table):
    path.write_bytes(table.encode("cp1252"))
    with pytest.warns(DataWarning, match="windows-1252"):
        assert read_utf8(path, None).content.decode() == table


def test_one_accent_far_down_a_file_is_found(path):
    path.write_bytes(b"a,b\n" * 100_000 + b"caf\xe9,b\n")
    with pytest.warns(DataWarning, match="not UTF-8"):
        assert read_utf8(path, None).content.decode().endswith("café,b\n")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"a\nb\ncaf\xe9\n", "utf-8", "cannot be read with --encoding 'utf-8'"),
        ("a,b\n1,2\n".encode("utf-16-le"), None, "--encoding"),
        (b"a\n", "runic", "unknown encoding"),
    ],
)
def test_other_encodings_are_not_guessed(path, content, encoding, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_utf8(path, encoding)


@pytest.mark.parametrize("name", ["data", "data.csv.gz", "data.xz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress], ids=["plain", "gz", "bz2", "xz"])
def test_the_content_decides_how_a_file_is_unpacked(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b"a,b\n") + pack(b"1,2\n"))
    assert read_bytes(tmp_path / name) == b"a,b\n1,2\n"


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_compressed_pipe():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(b"a,b\n"))
    os.close(writer)
    assert read_bytes(Path(f"/dev/fd/{reader}")) == b"a,b\n"
    os.close(reader)


def test_a_small_file_that_unpacks_past_the_limit_does_not_fill_the_memory(path, monkeypatch):
    path.write_bytes(gzip.compress(bytes(1 << 20)) * 100)
    monkeypatch.setattr(limits, "MAX_BYTES", 90 << 20)
    monkeypatch.setattr(text, "_CHUNK", 1 << 20)
    monkeypatch.setattr(text, "_MOST_UNMEASURED_BYTES", 4 << 20)
    tracemalloc.start()
    with pytest.raises(InputError, match="unpacked bytes"):
        read_bytes(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
