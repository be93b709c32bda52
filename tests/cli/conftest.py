import pytest
from samples import table

from pbgnet.cli import main


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Runs the command in a folder that holds rows.csv, and returns its exit code, output and messages."""
    monkeypatch.chdir(tmp_path)
    X, y = table()
    X.assign(label=y).to_csv("rows.csv", index=False)

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capfd.readouterr()

    return command
