"""Which files a command may write. It replaces only an earlier output of its own kind."""

import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pbgnet.atomic import check_writable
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


MODEL = Kind("a model", {".pbg"}, _holding(rb'^\{"__metadata__":\{"pbgnet":', 8))
PAGE = Kind("a page", {".html", ".htm"}, _holding(rb"by pbgnet [\w.]+</footer>", -200))
ONNX = Kind("an ONNX file", {".onnx"}, _holding(rb"(?s)^\x08.\x12\x06pbgnet"))


def predictions(kept: Sequence[str]) -> Kind:
    """A table is an earlier one only if it holds nothing but predictions, and an id or the columns that are `kept`."""

    def is_earlier(path: Path) -> bool:
        from pbgnet import notices
        from pbgnet.tables.files.reading import ReadOptions, read_data

        with suppress(InputError), notices.muted():
            names = list(getattr(read_data(path, options=ReadOptions(header=True)).X, "columns", ()))
            at = names.index("prediction") if "prediction" in names else None
            if at is not None and all(re.fullmatch("abstain|set|low|high|score_.*", name) for name in names[at + 1 :]):
                return at <= 1 or set(names[:at]) <= set(kept)
        return False

    return Kind("predictions", TABLE_SUFFIXES, is_earlier)


def check_destination(out: Path, kind: Kind, force: bool, *inputs: Path) -> None:
    """Refuse, before any long work, an output that is misnamed, cannot be written or would destroy a file."""
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is also an input, which would be lost. Choose another name.")
    if out.suffix.lower() in _KNOWN_SUFFIXES - kind.suffixes:
        endings = ", ".join(sorted(kind.suffixes))
        raise InputError(f"--out {out} would hold {kind.name}, which is not what its name says. End it in: {endings}.")
    if out.is_file() and force:
        out.chmod(out.stat().st_mode | stat.S_IWUSR)
    elif out.is_file() and out.stat().st_size and not kind.is_earlier(out):
        raise InputError(
            f"--out {out} exists, and does not hold {kind.name} from pbgnet. Choose another name, or give --force."
        )
    if out.is_dir() or out.is_file() or not out.exists():
        check_writable(out)
