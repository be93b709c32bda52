"""Reading and writing the file. Reading runs no code from it."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pbgnet.atomic import atomic_write
from pbgnet.errors import InputError, ModelFileError
from pbgnet.limits import MAX_MODEL_BYTES
from pbgnet.records import parse, require
from pbgnet.storage.envelope import Envelope, damage
from pbgnet.storage.header import COPIES, Header
from pbgnet.storage.module_file import is_module_file
from pbgnet.storage.old import format2
from pbgnet.storage.old.format1 import Format1Header

VERSION = 3
_KEY = "pbgnet"
# ONNX has no magic number, but starts with its small IR version, and then its producer or its graph.
_ONNX = rb"\x08[\x03-\x20][\x12\x3a]"
# A pickle, bare or packed by joblib, or in torch's zip archive.
_PICKLE = rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|PK\x03\x04.*data\.pkl"
_TYPE_NAMES = {"float32": "F32", "float64": "F64", "int32": "I32", "int64": "I64"}


@dataclass(frozen=True)
class _Envelope(Envelope):
    model: Any = None


@dataclass(frozen=True)
class ModelFile:
    """A file's contents as they were written: its header as JSON in the format of that `version`, and its arrays."""

    header: dict[str, Any]
    tensors: dict[str, np.ndarray]
    version: int = VERSION

    def parsed(self) -> Header:
        """The header as checked records of the present format."""
        if self.version == 1:
            return parse(Format1Header, self.header, "header").migrated()
        return format2.migrated(self.header) if self.version == 2 else parse(Header, self.header, "header")

    def old_row_samples(self) -> tuple[tuple[int, ...], ...]:
        """The digests by which a file of an earlier format recognises its rows."""
        return (
            () if self.version == VERSION else format2.row_samples(self.header["data" if self.version == 1 else "fit"])
        )

    def copies(self, header: Header) -> np.ndarray | None:
        """Which training rows are copies, if any is."""
        return np.isin(np.arange(header.fit.rows), self.tensors[COPIES]) if header.fit.copies else None

    def arrays(self, part: str) -> dict[str, np.ndarray]:
        """The arrays of a part, such as "network" or "encoder", by their names within it."""
        return {
            name.removeprefix(f"{part}."): array for name, array in self.tensors.items() if name.startswith(f"{part}.")
        }


def checksum(model: ModelFile) -> str:
    """It detects damage. Anyone can redo it, so it is no defence against tampering; `verify` is."""
    digest = hashlib.sha256(json.dumps(model.header, sort_keys=True).encode())
    for name in sorted(model.tensors):
        digest.update(name.encode())
        digest.update(model.tensors[name].tobytes())
    return digest.hexdigest()


def validated(model: ModelFile) -> ModelFile:
    """A model from memory, as `read_model_file` would return it."""
    layout = {k: (_TYPE_NAMES.get(v.dtype.name, v.dtype.name), v.shape) for k, v in model.tensors.items()}
    try:
        model = replace(model, header=json.loads(json.dumps(model.header, allow_nan=False)))
        header = model.parsed()
        header.check_layout(layout)
        header.check_values(model.tensors)
    except (ValueError, TypeError) as error:
        raise ModelFileError(f"A model file cannot hold this model: {error}. Correct that, and fit again.") from error
    return model


def write_model_file(model: ModelFile, path: str | os.PathLike[str]) -> None:
    """Write atomically. A model that could not be read back is refused, and never replaces a good file."""
    model = validated(model)
    envelope = {"version": model.version, "checksum": checksum(model), "model": model.header}
    tensors = {name: np.array(value, order="C") for name, value in model.tensors.items()}
    content = safetensors.numpy.save(tensors, {_KEY: json.dumps(envelope)})
    with atomic_write(path) as stream:
        stream.write(content)


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    """Read a model file. Its header is checked against its arrays' shapes before any array is read."""
    if Path(path).is_dir():
        raise ModelFileError(f"{path} is a folder. Give the model file that `pbgnet fit` wrote.")
    if not Path(path).is_file():
        raise ModelFileError(f"The model file {path} does not exist. Check its name, or make one with `pbgnet fit`.")
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise ModelFileError(f"{path} is larger than a model file can be ({MAX_MODEL_BYTES:,} bytes). Check its name.")
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            text = (file.metadata() or {})[_KEY]
            envelope = parse(_Envelope, json.loads(text, parse_constant=_refuse_constant), "envelope")
            if envelope.version > VERSION:
                raise ModelFileError(
                    f"{path} has format version {envelope.version}, which is newer than this release reads "
                    f"({VERSION}). Upgrade pbgnet."
                )
            header = ModelFile(envelope.model, {}, envelope.version).parsed()
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            header.check_layout({k: (v.get_dtype(), tuple(v.get_shape())) for k, v in slices.items()})
            model = ModelFile(envelope.model, {name: file.get_tensor(name) for name in slices}, envelope.version)
        require(checksum(model) == envelope.checksum, "its checksum does not match")
        header.check_values(model.tensors)
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        if is_module_file(path):
            raise ModelFileError(
                f"{path} holds the weights of its author's own torch module, which need that module's code. Use "
                "pbgnet.custom.load and pbgnet.custom.verify in Python. `pbgnet report` makes its page."
            ) from error
        if _starts_with(path, _PICKLE):
            raise ModelFileError(
                f"{path} seems to be a pickle, or from joblib or torch.save. Opening it could run code, so pbgnet "
                "does not. If you trust it, load it in Python, and write it "
                "with pbgnet.save or certify it with pbgnet.check."
            ) from error
        if _starts_with(path, _ONNX):
            raise ModelFileError(
                f"{path} is an ONNX file, which ONNX Runtime runs. This command reads the model file that "
                "`pbgnet fit` wrote, and that the ONNX file was exported from."
            ) from error
        raise ModelFileError(
            f"{path} is damaged, or is not a pbgnet model file ({damage(error)}). "
            "Copy it again, or fit the model again."
        ) from error
    return model


def _starts_with(path: str | os.PathLike[str], pattern: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as stream:
        start = stream.read(300)
        return re.match(pattern, start, re.DOTALL) is not None and start[8:10] != b'{"'
    return False


def _refuse_constant(name: str) -> None:
    raise InputError(f"its header holds {name}")
