import pickle

import numpy as np
import pytest
import safetensors.numpy
from storage.model_files import editable, path_of, put, write_unchecked

from pbgnet.errors import ModelFileError
from pbgnet.storage import read_model_file
from pbgnet.storage.model_file import VERSION, write_model_file

WEIGHT = "network.layers.0.weight"


def refusal(path):
    with pytest.raises(ModelFileError) as caught:
        read_model_file(path)
    message = str(caught.value)
    assert str(path) in message and "\n" not in message and len(message) < 400 + len(str(path))
    return message


@pytest.mark.parametrize(
    ("name", "place", "value", "reason"),
    [
        ("sign", "network.sizes", [3, 10**6, 1], "wider than"),
        ("sign", "network.sizes", [10**8, 20_000, 1], "over 200,000,000 weights"),
        ("sign", "network.sizes", [3, 5, 1], "its header calls for"),
        ("sign", "network.activation", "relu", "must be one of 'sign'"),
        ("sign", "network.channels", [2], "convolutions do not fit"),
        ("sign", "classes.values", [0, 1, 2], "1 output(s) for 3 classes"),
        ("sign", "classes.values", [1, 1.0], "class twice"),
        ("sign", "classes.values", [0, 2**70], "not all of type int64"),
        ("sign", "classes.dtype", "U999999999", "plain NumPy type"),
        ("sign", "data.row_shape", [2], "source names a cell"),
        ("sign", "data.row_shape", [10**8, 10**8], "rows have over"),
        ("sign", "seed", True, "header.seed is True"),
        ("sign", "prior_rows", 160, "no row for the bound"),
        ("sign", "prior.scale", None, "no scale"),
        ("sign", "certificate", None, "has a certificate"),
        ("sign", "certificate.bound", -0.1, "header.certificate.bound is -0.1"),
        ("sign", "certificate.surprise", 1, "unknown key 'surprise'"),
        ("sign", "history.0.risk", "low", "header.history[0].risk"),
        ("table", "columns", lambda columns: columns[:3], "columns do not fit"),
        ("table", "columns.1.categories", ["red", "red"], "repeated"),
        ("table", "feature_names", ["a"], "feature names"),
        ("table", "feature_names.0", "\ud800", "Unicode text"),
    ],
)
def test_a_bad_header_is_named(tmp_path, name, place, value, reason):
    file = editable(name)
    put(file.header, place, value)
    assert reason in refusal(write_unchecked(file, tmp_path / "bad.pbg"))


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        (f"{WEIGHT}.mean", lambda a: a * np.nan, "not finite"),
        (f"{WEIGHT}.mean", lambda a: a.astype(np.float64), "float64"),
        (f"{WEIGHT}.mean", np.transpose, "calls for"),
        (f"{WEIGHT}.log_std", lambda a: a - 500, "beyond ±60"),
        (f"{WEIGHT}.prior_mean", None, "lacks the array"),
        ("encoder.source", lambda a: a - 1, "names a cell"),
        ("encoder.source", None, "unknown array"),
        ("encoder.low", lambda a: a + 100, "above its high"),
    ],
)
def test_a_bad_array_is_named(tmp_path, name, change, reason):
    file = editable("sign")
    old = file.tensors.pop(name)
    if change:
        file.tensors[name] = change(old)
    assert reason in refusal(write_unchecked(file, tmp_path / "bad.pbg"))


def test_extra_keys_are_kept_where_the_format_allows_them(tmp_path):
    file = editable("sign")
    for place in ("parameters", "data", "search.0", "history.0"):
        put(file.header, f"{place}.added", {"later": [1, "x"]})
    write_model_file(file, tmp_path / "more.pbg")
    assert read_model_file(tmp_path / "more.pbg").header == file.header


def test_files_that_are_no_model(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    good, path = path_of("sign").read_bytes(), tmp_path / "model.pbg"
    assert "does not exist" in refusal(path)
    assert "is a folder" in refusal(tmp_path)
    foreign = safetensors.numpy.save({"weight": np.ones(2)})
    for content in (b"", b"a,b\n1,2\n", foreign, good[:-1], b"\xff" * 8 + good[8:]):
        path.write_bytes(content)
        assert "is damaged, or is not a pbgnet model file" in refusal(path)
    path.write_bytes(pickle.dumps(Payload()))
    assert "seems to be a pickle" in refusal(path)
    assert not (tmp_path / "ran").exists()
    path.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    assert "checksum does not match" in refusal(path)


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    file = editable("sign")
    file.header.clear()
    assert "Upgrade pbgnet" in refusal(write_unchecked(file, tmp_path / "new.pbg", version=VERSION + 1))
