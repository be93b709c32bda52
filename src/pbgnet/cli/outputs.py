"""Which files a command may write. It replaces only an earlier output of its own kind."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from pbgnet.atomic import allow_replacing, check_writable
from pbgnet.errors import InputError

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".bz2", ".xz", ".parquet", ".xlsx", ".json", ".jsonl"}
_KNOWN_SUFFIXES = TABLE_SUFFIXES | {".pbg", ".onnx", ".html", ".htm"} | {
    *(".xls", ".ods", ".npz", ".npy", ".arff", ".dta", ".sav", ".feather", ".zip", ".zst"),
    *(".pdf", ".docx", ".md", ".png", ".pkl", ".pickle", ".joblib", ".pt", ".pth"),
}  # fmt: skip


class Kind(NamedTuple):
    """What a command writes, the endings that may name it, and how to recognise an earlier one."""

    name: str
    suffixes: set[str]
    is_earlier: Callable[[Path], bool]


def _holding(pattern: bytes, start: int = 0) -> Callable[[Path], bool]:
    def holds(path: Path) -> bool:
        with open(path, "rb") as stream:
            stream.seek(max(0, path.stat().st_size + start) if start < 0 else start)
            return bool(re.search(pattern, stream.read(200)))

    return holds


def _model_file(*, trained: bool) -> Callable[[Path], bool]:
    """`fit` and `certify` write the same format, but only `fit` saves a model that predicts."""

    def holds(path: Path) -> bool:
        from pbgnet.storage import read_model_file

        try:
            return (read_model_file(path).parsed().prediction_columns is None) == trained
        except InputError:
            return False

    return holds


TRAINED_MODEL = Kind("a trained model", {".pbg"}, _model_file(trained=True))
CERTIFICATE = Kind("a certificate of predictions", {".pbg"}, _model_file(trained=False))
REPORT = Kind("a model's report", {".html", ".htm"}, _holding(rb"Page by pbgnet [\w.]+</footer>", -200))
CHECKUP = Kind("the page of a check", {".html", ".htm"}, _holding(rb"Written by pbgnet [\w.]+</footer>", -200))
MONITORING = Kind("a monitor's page", {".html", ".htm"}, _holding(rb"Monitored by pbgnet [\w.]+</footer>", -200))
ONNX = Kind("an ONNX file", {".onnx"}, _holding(rb"(?s)^\x08.\x12\x06pbgnet"))


def predictions(columns: Collection[str]) -> Kind:
    """A table is an earlier one only if it holds predictions, and nothing but `columns` that can be written again."""

    def is_earlier(path: Path) -> bool:
        from pbgnet.files.output import written_columns
        from pbgnet.tables.names import locate

        found = list(written_columns(path))
        return "prediction" in found and None not in locate(found, list(columns))

    return Kind("predictions", TABLE_SUFFIXES, is_earlier)


def check_destination(out: Path, kind: Kind, force: bool, *inputs: Path) -> None:
    """Refuse, before any long work, an output that is misnamed, cannot be written or would destroy a file."""
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is also an input, which would be lost. Choose another name.")
    if out.suffix.lower() in _KNOWN_SUFFIXES - kind.suffixes:
        endings = ", ".join(sorted(kind.suffixes))
        raise InputError(f"--out {out} would hold {kind.name}, which is not what its name says. End it in: {endings}.")
    if force:
        allow_replacing(out)
    elif out.is_file() and out.stat().st_size and not kind.is_earlier(out):
        raise InputError(
            f"--out {out} exists, and holds something other than {kind.name} from this command, which would be lost. "
            "Choose another name, or give --force."
        )
    if out.is_dir() or out.is_file() or not out.exists():
        check_writable(out)
