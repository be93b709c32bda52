import hashlib
import io
import struct

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pbgnet.tables import fingerprint as module
from pbgnet.tables.fingerprint import fingerprint

Y = np.array([0, 1, 1])
TABLE = pd.DataFrame(
    {
        "number": [0.1, np.nan, -0.0],
        "large": [2**40, 0, 3],
        "flag": [True, False, True],
        "word": ["a", None, "b"],
        "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
    }
)


def as_text(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str, keep_default_na=False)


def test_the_container_and_the_block_size_do_not_matter(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(90, 20)) * (rng.random((90, 20)) < 0.3), rng.integers(0, 3, 90)
    X[3, 3], X[20:50] = np.nan, 0
    np.save(tmp_path / "X.npy", X)
    forms = [X.astype(np.float32), np.asfortranarray(X), X.astype(object), sparse.csr_matrix(X)]
    forms += [sparse.coo_array(X), np.load(tmp_path / "X.npy", mmap_mode="r"), as_text(pd.DataFrame(X))]
    expected, of_table = fingerprint(X, y), fingerprint(TABLE, Y)
    monkeypatch.setattr(module, "_BLOCK", 50)
    monkeypatch.setattr(module, "_FRAME_BLOCK", 900)
    assert {fingerprint(form, y) for form in forms} == {expected}
    monkeypatch.setattr(module, "_FRAME_BLOCK", 5)
    assert fingerprint(as_text(TABLE).rename(columns=str.upper).replace("a", " A"), Y) == of_table


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("number", [0.1001, np.nan, 0]),
        ("number", [0.1, 0, np.nan]),
        ("large", [2**40 + 1, 0, 3]),
        ("word", ["a", "b", None]),
        ("word", ["a", None, "c"]),
        ("day", ["2024-01-31 00:00:01", None, "2024-02-01"]),
    ],
)
def test_every_cell_counts(column, cells):
    assert fingerprint(TABLE.assign(**{column: cells}), Y) != fingerprint(TABLE, Y)


def test_labels_order_and_shape_count():
    X = np.arange(12).reshape(3, 4)
    cases = [(X, Y), (X, 1 - Y), (X[[0, 2, 1]], Y), (X.reshape(3, 2, 2), Y)]
    assert len({fingerprint(*case) for case in cases}) == len(cases)


def test_a_huge_sparse_matrix_stays_sparse():
    def with_one_at(column):
        return sparse.csr_matrix(([1.0], ([2], [column])), shape=(3, 10**11))

    assert fingerprint(with_one_at(10**10), Y) != fingerprint(with_one_at(10**10 + 1), Y)


def test_the_manuals_steps_give_the_fingerprint():
    rows = [["1.5", " Red.", "$3"], ["0", "?", "2 days"], *[["0"] * 3] * 90, ["123456789", "1 Mar 2024", "(2)"]]
    readings = {"1.5": 1.5, "0": 0, "2 days": 2, "123456789": 123456789, "(2)": -2}
    keys = {" Red.": "red", "$3": "3 $", "1 Mar 2024": "2024-03-01"}
    labels = [k % 2 for k in range(len(rows))]

    def sha(parts):
        return hashlib.sha256(b"".join(parts)).digest()

    cells = [readings.get(cell, float("nan")) for row in rows for cell in row]
    positions = [k for k, value in enumerate(cells) if value != 0]
    gaps = [b - a for a, b in zip([-1, *positions], positions, strict=False)]
    parts = [
        b"pbgnet rows 1 (93, 3)\n",
        sha(struct.pack("<q", label) for label in labels),
        sha(bytes([min(gap, 255)]) for gap in gaps),
        sha(struct.pack("<q", gap) for gap in gaps if gap >= 255),
        sha(struct.pack("<f", cells[k]) for k in positions),
        sha(struct.pack("<d", value) for value in cells if abs(value) >= 2**24),
    ]
    for j in (1, 2):
        keyed = [(r, keys[row[j]]) for r, row in enumerate(rows) if row[j] in keys]
        parts += [struct.pack("<q", j), sha(struct.pack("<q", r) + sha([key.encode()]) for r, key in keyed)]
    assert max(gaps) > 255 and fingerprint(pd.DataFrame(rows), np.array(labels), plain=True) == sha(parts).hex()


def test_lakhs_keep_the_digest_that_released_files_hold():
    table = pd.DataFrame({"a": ["6,24,000", "₹6,24,000", "18,000"]})
    assert fingerprint(table, np.arange(3), plain=True).startswith("d7e2932f357d683647d36e86520a15f2")
