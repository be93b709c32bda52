"""The manual's examples run as they are written, each page in an empty folder."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import torch

from pbgnet.cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """Python blocks share one namespace. In a console block, each line after "$ pbgnet" must succeed."""
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            with torch.random.fork_rng():
                exec(code, namespace)
        for arguments in re.findall(r"^\$ pbgnet (.*)", code, re.MULTILINE) if language == "console" else ():
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(arguments))
            assert stop.value.code == 0, arguments


def test_the_example_of_an_own_model_is_short_and_certifies(capsys):
    example = ROOT / "examples/own_model.py"
    with torch.random.fork_rng():
        runpy.run_path(str(example))
    assert len(example.read_text().splitlines()) < 40
    assert float(re.search(r"at most ([\d.]+)%", capsys.readouterr().out)[1]) < 12


def test_the_manual_names_every_command_and_flag(capsys):
    manual = (ROOT / "docs/commands.md").read_text()
    for command in [
        "demo",
        "fit",
        "certify",
        "plan",
        "predict",
        "verify",
        "check",
        "monitor",
        "report",
        "export",
        "reproduce",
        "validate",
    ]:
        with pytest.raises(SystemExit):
            main([command, "--help"])
        flags = set(re.findall(r"^ +(--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)) - {"--help"}
        assert f"pbgnet {command}" in manual and flags and not [flag for flag in flags if flag not in manual]
