"""Between a `Model` and its file. Reading runs no code from it."""

import json
import os
import reprlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from pbgnet.atomic import atomic_write
from pbgnet.errors import InputError, ModelFileError
from pbgnet.model.model import Model
from pbgnet.records import Arrays, parse, stored_arrays, to_json
from pbgnet.storage import envelope, old
from pbgnet.storage.consistency import check_model

VERSION = envelope.MODEL.version


@dataclass(frozen=True)
class ModelFile:
    """A file's contents as they were written: its header as JSON in the format of that `version`, and its arrays."""

    header: dict[str, Any]
    tensors: Arrays
    version: int = VERSION

    @classmethod
    def of(cls, model: Model) -> "ModelFile":
        model.refuse_if_invalid()
        labels = model.schema.classes.values
        if odd := [label for label in labels if not isinstance(label, str | int | float)]:
            raise InputError(f"A model file cannot hold labels such as {odd[0]!r}. Fit with text or numbers as labels.")
        if model.transformer is not None:
            raise InputError(
                f"A model file holds no code, so it cannot hold this {model.transformer.title}. "
                "Fit with preprocessor='auto', 'standard', None or one of scikit-learn's scalers, or use pickle."
            )
        return cls(to_json(model), stored_arrays(model))

    def parsed(self) -> Model:
        """The checked model, just as the file states it. `open_model` makes one that can run outside code."""
        if self.version < VERSION:
            model = old.migrated(self.header, self.tensors, self.version)
        else:
            model = parse(Model, self.header, "header", self.tensors)
        for name in self.tensors.keys() - stored_arrays(model).keys():
            raise InputError(f"it has the unknown array {reprlib.repr(name)}")
        check_model(model)
        return old.with_legacy(model)


def validated(file: ModelFile) -> ModelFile:
    """A file's contents from memory, as `read_model_file` would return them."""
    try:
        file = replace(file, header=json.loads(json.dumps(file.header, allow_nan=False)))
        file.parsed()
    except (ValueError, TypeError) as error:
        raise ModelFileError(f"A model file cannot hold this model: {error}. Correct that, and fit again.") from error
    return file


def write_model_file(file: ModelFile, path: str | os.PathLike[str]) -> None:
    """Write atomically. A model that could not be read back is refused, and never replaces a good file."""
    file = validated(file)
    tensors = {name: np.array(value, order="C") for name, value in file.tensors.items()}
    content = safetensors.numpy.save(tensors, envelope.metadata(envelope.MODEL, file.header, tensors, file.version))
    with atomic_write(path) as stream:
        stream.write(content)


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    """Read a model file, and check that it is whole."""
    with envelope.opened(path, envelope.MODEL) as (version, header, tensors):
        file = ModelFile(header, tensors, version)
        file.parsed()
    return file
