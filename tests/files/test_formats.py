"""Parquet, xlsx, .npz, LIBSVM and images."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from writers import write_arff, write_xls

from pbgnet.errors import DataWarning, InputError
from pbgnet.files import limits
from pbgnet.files.reading import ReadOptions, read_data
from pbgnet.tables.fingerprint import fingerprint

TABLE = pd.DataFrame(
    {
        "size": [1.234, np.nan, 3.0],
        "city": ["Lyon", "Nice", None],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-02"]),
        "member": [True, False, True],
        "label": [1, 0, 1],
    }
)
WRITERS = {
    "csv": lambda path: TABLE.to_csv(path, index=False),
    "parquet": lambda path: TABLE.set_axis([7, 3, 5]).to_parquet(path),
    "xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "ods": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "xls": lambda path: write_xls(TABLE, path),
    "arff": lambda path: write_arff(TABLE, path),
    "npz": lambda path: np.savez_compressed(path, X=np.eye(3), y=TABLE["label"]),
    "png": lambda path: Image.new("RGB", (9, 9)).save(path),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "ods", "xls", "arff"])
def test_every_table_format_gives_the_same_rows(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"t.{suffix}")
    data = read_data(tmp_path / f"t.{suffix}", target="Label")
    assert list(data.X.columns) == list(TABLE.columns[:-1])
    assert fingerprint(data.X, data.y) == fingerprint(TABLE.iloc[:, :-1], TABLE["label"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", WRITERS)
def test_damage_gives_no_other_error(tmp_path, suffix):
    path, rng, refused = tmp_path / f"t.{suffix}", np.random.default_rng(0), 0
    WRITERS[suffix](path)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for trial in range(30):
        damaged = whole[: rng.integers(1, len(whole))].copy() if trial % 3 == 0 else whole.copy()
        damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            read_data(path, target="label")
        except InputError:
            refused += 1
    assert refused > 0


def test_the_sheet_is_found_or_asked_for(tmp_path, monkeypatch):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Train", index=False)
        TABLE.iloc[:2, :-1].to_excel(book, sheet_name="New", index=False)
    assert len(read_data(path, target="label").X) == 3
    assert [len(read_data(path, options=ReadOptions(sheet=sheet)).X) for sheet in ("new", "2")] == [2, 3]
    for sheet in (None, "Old"):
        with pytest.raises(InputError, match="--sheet one of 'Notes', 'Train', 'New'"):
            read_data(path, options=ReadOptions(sheet=sheet))
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="unpacked bytes"):
        read_data(path)


@pytest.mark.parametrize(
    ("saved", "read"),
    [((2, 5), (2, 5)), ((2, 8, 9), (2, 1, 8, 9)), ((2, 8, 9, 3), (2, 3, 8, 9)), ((2, 3, 8, 3),) * 2],
)
def test_npz_images_have_their_channels_first(tmp_path, saved, read):
    np.savez(tmp_path / "a.npz", X=np.ones(saved, np.uint8), y=[b"cat", b"dog"])
    data = read_data(tmp_path / "a.npz")
    assert (data.X.shape, list(data.y)) == (read, ["cat", "dog"])


def test_a_sparse_npz_stays_sparse_and_its_indices_are_checked(tmp_path):
    path = tmp_path / "a.npz"
    sparse.save_npz(path, sparse.csc_matrix(np.eye(3)))
    assert read_data(path).y is None
    parts = dict(np.load(path), y=[0, 1, 0])
    np.savez(path, **parts)
    assert_array_equal(read_data(path).X.toarray(), np.eye(3))
    assert read_data(path).y.tolist() == [0, 1, 0]
    np.savez(path, **parts | {"indices": [0, 1, 99]})
    with pytest.raises(InputError, match="cannot be read"):
        read_data(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(2), "y": np.array([{}, {}])}, "pickled"),
        ({"a": np.eye(2), "b": [0, 1]}, "no array X"),
        ({"X": np.eye(2), "y": [0]}, "2 rows"),
        ({"X": [["a"]], "y": [0]}, "must hold numbers"),
    ],
)
def test_a_wrong_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / "a.npz")


def test_an_npz_header_cannot_claim_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**7,) * 2})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with pytest.raises(InputError, match="cut short"):
        read_data(tmp_path / "a.npz")


def test_libsvm(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"# note\r\n+1 1:0.5 3:2\r\n-1\r\n")
    data = read_data(path)
    assert (data.X.toarray().tolist(), data.y.tolist(), data.dialect.first_index) == (
        [[0.5, 0, 2], [0] * 3],
        [1, -1],
        1,
    )
    with pytest.warns(DataWarning, match="count from 1"):
        assert read_data(path, options=ReadOptions(features=5)).X.shape == (2, 5)
    assert read_data(path, options=ReadOptions(features=5, first_index=0)).X[0, 1] == 0.5
    with pytest.warns(DataWarning, match="Left out 1 value.*all 3, fit with --features"):
        assert read_data(path, options=ReadOptions(features=2)).X.toarray().tolist() == [[0.5, 0], [0, 0]]
    path.write_text("1 0:7 1:8\n")
    assert read_data(path).X.toarray().tolist() == [[7, 8]]
    path.write_text("1 2000000000:1\n")
    with pytest.raises(InputError, match="limit"):
        read_data(path)


def save(path, mode="L", size=(6, 4), colour=200):
    path.parent.mkdir(exist_ok=True)
    Image.new(mode, size, colour).save(path)


def test_a_folder_for_each_class(tmp_path):
    save(tmp_path / "dog" / "a.PNG")
    save(tmp_path / "cat" / "b.png", "I;16", colour=100 * 256)
    (tmp_path / "cat" / ".DS_Store").touch()
    data = read_data(tmp_path)
    assert (data.X.shape, data.X.dtype, data.X[:, 0, 0, 0].tolist()) == ((2, 1, 4, 6), np.uint8, [100, 200])
    assert (list(data.y), data.row_names) == (["cat", "dog"], ["cat/b.png", "dog/a.PNG"])

    save(tmp_path / "dog" / "c.png", "RGBA", (90, 70), (0, 0, 0, 0))
    assert read_data(tmp_path).X.shape == (3, 3, 64, 64)
    flat = read_data(tmp_path / "dog", options=ReadOptions(image_shape=(1, 4, 6)))
    assert (flat.X[:, 0, 0, 0].tolist(), flat.y, flat.row_names) == ([200, 255], None, ["a.PNG", "c.png"])


def test_a_wrong_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read_data(tmp_path)
    save(tmp_path / "cat" / "a.png")
    (tmp_path / "cat" / "b.png").write_text("no image")
    with pytest.raises(InputError, match=r"b\.png cannot be read as an image"):
        read_data(tmp_path)
    save(tmp_path / "stray.png")
    with pytest.raises(InputError, match=r"stray\.png lies beside"):
        read_data(tmp_path)
