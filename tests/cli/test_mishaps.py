"""A full disk and a closed pipe, and rows that must not shape the prior."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pbgnet

FIT = ["--out", "m.pbg", "--hidden", "none", "--epochs", "2", "--seed", "0"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failed_save_loses_neither_the_certificate_nor_the_model(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code, out, err = run("fit", "rows.csv", "--target", "label", *FIT[2:], "--out", "/dev/full", "--json")
    kept = re.search(r"kept in (\S+);", err)[1]
    assert code == 2 and json.loads(out)["model"] == kept
    assert pbgnet.load(kept).certificate_.prediction_bound == json.loads(out)["prediction_bound"]


def test_a_closed_pipe_changes_no_exit_code(run):
    def without_a_reader(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as pipe:
            return subprocess.run([sys.executable, "-m", "pbgnet", *arguments], stdout=pipe, stderr=pipe).returncode

    assert without_a_reader("fit", "rows.csv", "--target", "label", *FIT) == 0
    assert without_a_reader("verify", "m.pbg", "rows.csv") == without_a_reader("predict", "m.pbg", "rows.csv") == 0
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("red", "blue", 1))
    assert without_a_reader("verify", "m.pbg", "rows.csv") == 1


@pytest.mark.parametrize("error", [ZeroDivisionError, EOFError])
def test_an_unexpected_error_is_no_failed_check(run, monkeypatch, error):
    def fail(path):
        raise error("planted")

    monkeypatch.setattr("pbgnet.storage.read_model_file", fail)
    code, _, err = run("verify", "m.pbg", "rows.csv")
    assert code == 4 and f"{error.__name__}: planted" in err and "Traceback" not in err
    monkeypatch.setenv("PBGNET_TRACEBACK", "1")
    code, _, err = run("verify", "m.pbg", "rows.csv")
    assert code == 4 and "Traceback" in err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_gives_one_message(run):
    import resource

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    assert run("fit", "rows.csv", "--target", "label", *FIT)[0] == 0
    Path("full.xlsx").symlink_to("/dev/full")
    predict = [sys.executable, "-B", "-m", "pbgnet", "predict", "m.pbg", "rows.csv"]
    # The first fills the output's disk, and the second that of openpyxl's temporary file.
    for out, limit in [("full.xlsx", None), ("p.xlsx", limit_files)]:
        done = subprocess.run([*predict, "--out", out], capture_output=True, text=True, preexec_fn=limit)
        assert done.returncode == 2 and "disk space" in done.stderr and "Traceback" not in done.stderr
    with open("/dev/full", "wb") as full:
        assert subprocess.run(predict, stdout=full, stderr=full).returncode == 2


def fitted(run, data, *flags):
    assert run("fit", data, *FIT, *flags)[0] == run("verify", "m.pbg", data)[0] == 0
    return pbgnet.load("m.pbg")


@pytest.mark.parametrize("prior", ["learned", "random"])
def test_a_bound_row_does_not_set_a_libsvm_files_width(run, prior):
    def width(wide_row, *flags):
        Path("rows.svm").write_text("".join(f"{k % 2} 1:{k} 3:1{' 9:1' * int(k == wide_row)}\n" for k in range(60)))
        return fitted(run, "rows.svm", "--prior", prior, *flags).n_features_in_

    assert width(None) == 3
    bound = pbgnet.load("m.pbg").bound_rows_
    assert (width(bound[0]), width(min(set(range(60)) - set(bound))), width(bound[0], "--features", 12)) == (3, 9, 12)


def test_a_bound_row_does_not_set_a_folders_image_size(run):
    files = [Path(f"images/{k // 15}/{k:02}.png") for k in range(30)]
    for k, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(k).integers(256, size=(4, 5), dtype=np.uint8)).save(file)
    Image.new("RGB", (90, 90)).save(files[fitted(run, "images").bound_rows_[0]])
    assert fitted(run, "images").model_.schema.row_shape == (1, 4, 5)
    assert fitted(run, "images", "--image-shape", "3,6,7").model_.schema.row_shape == (3, 6, 7)
