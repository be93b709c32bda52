"""What every kind of file is: safetensors, with a JSON header, its version and a checksum in the metadata."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
from pydantic import ConfigDict

from pbgnet.errors import InputError, ModelFileError
from pbgnet.limits import MAX_MODEL_BYTES
from pbgnet.records import Arrays, PositiveCount, Record, parse, require

_LONGEST_REASON = 200
# ONNX has no magic number, but starts with its small IR version, and then its producer or its graph.
_ONNX = rb"\x08[\x03-\x20][\x12\x3a]"
# A pickle, bare or packed by joblib, or in torch's zip archive.
_PICKLE = rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|PK\x03\x04.*data\.pkl"


class Kind(NamedTuple):
    """A kind of file: the key of its metadata, the key of its header there, and its newest version.

    `elsewhere` is what a reader of another kind is told about it.
    """

    key: str
    header_key: str
    version: int
    noun: str
    elsewhere: str


MODEL = Kind("pbgnet", "model", 4, "a pbgnet model file", "is a model from `pbgnet fit`. Open it with pbgnet.load.")
MODULE = Kind(
    "pbgnet-module",
    "header",
    2,
    "from pbgnet.custom.save",
    "holds the weights of its author's own torch module, which need that module's code. Use pbgnet.custom.load and "
    "pbgnet.custom.verify in Python. `pbgnet report` makes its page.",
)
KINDS = (MODEL, MODULE)


@dataclass(frozen=True)
class _Versioned(Record):
    __pydantic_config__ = ConfigDict(extra="ignore")  # a later format must get as far as its version

    version: PositiveCount


def checksum(header: Any, arrays: Arrays) -> str:
    """It detects damage. Anyone can redo it, so it is no defence against tampering; `verify` is."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def metadata(kind: Kind, header: Any, arrays: Arrays, version: int | None = None) -> dict[str, str]:
    """The checksum covers the header and these `arrays`."""
    envelope = {"version": version or kind.version, "checksum": checksum(header, arrays), kind.header_key: header}
    return {kind.key: json.dumps(envelope)}


def kind_of(path: str | os.PathLike[str]) -> Kind | None:
    with suppress(safetensors.SafetensorError, OSError), safetensors.safe_open(os.fspath(path), "numpy") as file:
        return next((kind for kind in KINDS if kind.key in (file.metadata() or {})), None)
    return None


@contextmanager
def opened(path: str | os.PathLike[str], kind: Kind) -> Iterator[tuple[int, Any, Arrays]]:
    """Yield a file's version, its header and a model's arrays. What the block cannot make of them is damage too."""
    if Path(path).is_dir():
        raise ModelFileError(f"{path} is a folder. Give the model file that `pbgnet fit` wrote.")
    if not Path(path).is_file():
        raise ModelFileError(f"The model file {path} does not exist. Check its name, or make one with `pbgnet fit`.")
    if kind is MODEL and Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise ModelFileError(f"{path} is larger than a model file can be ({MAX_MODEL_BYTES:,} bytes). Check its name.")
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            envelope = json.loads((file.metadata() or {})[kind.key], parse_constant=_refuse_constant)
            if (version := parse(_Versioned, envelope, "envelope").version) > kind.version:
                raise ModelFileError(
                    f"{path} has format version {version}, which is newer than this release reads ({kind.version}). "
                    "Upgrade pbgnet."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()} if kind is MODEL else {}  # noqa: SIM118
        header = envelope[kind.header_key]
        require(checksum(header, arrays) == envelope["checksum"], "its checksum does not match")
        yield version, header, arrays
    except ModelFileError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ModelFileError(f"{path} {_what_it_is(path, kind, error)}") from error


def _what_it_is(path: str | os.PathLike[str], wanted: Kind, error: Exception) -> str:
    if (kind := kind_of(path)) not in (None, wanted):
        return kind.elsewhere
    if _starts_with(path, _PICKLE):
        return (
            "seems to be a pickle, or from joblib or torch.save. Opening it could run code, so pbgnet does not. If you "
            "trust it, load it in Python, and write it with pbgnet.save or certify it with pbgnet.check."
        )
    if _starts_with(path, _ONNX):
        return (
            "is an ONNX file, which ONNX Runtime runs. This command reads the model file that `pbgnet fit` wrote, and "
            "that the ONNX file was exported from."
        )
    damage = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:_LONGEST_REASON]
    return f"is damaged, or is not {wanted.noun} ({damage}). Copy it again, or fit the model again."


def _starts_with(path: str | os.PathLike[str], pattern: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as stream:
        start = stream.read(300)
        return re.match(pattern, start, re.DOTALL) is not None and start[8:10] != b'{"'
    return False


def _refuse_constant(name: str) -> None:
    raise InputError(f"its header holds {name}")
