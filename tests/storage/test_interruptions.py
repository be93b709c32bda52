"""A save that fails leaves the old file as it was."""

import os
import signal
import subprocess
import sys

import pytest
from storage.model_files import editable, path_of

from pbgnet.errors import ModelFileError
from pbgnet.storage import read_model_file
from pbgnet.storage.model_file import write_model_file

OLD = path_of("tanh").read_bytes()
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def target(tmp_path):
    (tmp_path / "model.pbg").write_bytes(OLD)
    return tmp_path / "model.pbg"


def save_in_a_process(target, preparation):
    script = f"""
import os, resource, signal, sys
from pbgnet.storage.model_file import write_model_file
from pbgnet.storage import read_model_file
model = read_model_file(sys.argv[1])
{preparation}
write_model_file(model, sys.argv[2])
"""
    return subprocess.run([sys.executable, "-c", script, path_of("sign"), target], capture_output=True, text=True)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_ctrl_c(target, monkeypatch, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_model_file(editable("sign"), target)
    assert target.read_bytes() == OLD and list(target.parent.iterdir()) == [target]


@posix
def test_a_kill(target):
    done = save_in_a_process(target, "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert done.returncode == -signal.SIGKILL and target.read_bytes() == OLD
    write_model_file(editable("sign"), target)
    assert read_model_file(target).header["network"]["family"] == "sign"


@posix
def test_a_full_disk(target):
    done = save_in_a_process(target, "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))")
    assert "OSError" in done.stderr
    assert target.read_bytes() == OLD and list(target.parent.iterdir()) == [target]


def test_a_model_that_could_not_be_read_back_is_not_written(target):
    file = editable("sign")
    file.tensors["encoder.scale"][0] = float("nan")
    with pytest.raises(ModelFileError, match=r"encoder\.scale holds a value that is not finite"):
        write_model_file(file, target)
    assert target.read_bytes() == OLD
