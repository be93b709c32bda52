"""The committed format-1 models with their rows, and a way to write a file without any check."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from pbgnet.storage import read_model_file
from pbgnet.storage.envelope import checksum
from pbgnet.storage.model_file import ModelFile

FOLDER = Path(__file__).parent / "format1"
# Each model's data file, and its column of labels.
MODELS = {
    "sign": ("numbers", "two"),
    "deep-sign": ("numbers", "two"),
    "multi-class": ("numbers", "three"),
    "gaussian": ("numbers", "two"),
    "table": ("table", "label"),
    "tanh": ("numbers", "three"),
}
CERTIFIED = [name for name in MODELS if name != "tanh"]


def path_of(name):
    return FOLDER / f"{name}.pbg"


def rows_of(name):
    data, target = MODELS[name]
    frame = pd.read_csv(FOLDER / f"{data}.csv")
    return frame.drop(columns=target) if data == "table" else frame[["a", "b", "c"]].to_numpy(), frame[
        target
    ].to_numpy()


def editable(file):
    """A copy of a model file, given by name or in memory."""
    return copy.deepcopy(read_model_file(path_of(file)) if isinstance(file, str) else file)


def write_unchecked(file, path, version=1):
    """Write whatever it is given, with the checksum redone."""
    file = ModelFile(file.header, {name: np.array(value, order="C") for name, value in file.tensors.items()})
    envelope = {"version": version, "checksum": checksum(file.header, file.tensors), "model": file.header}
    path.write_bytes(safetensors.numpy.save(file.tensors, {"pbgnet": json.dumps(envelope)}))
    return path


def put(header, place, value):
    """Set the value at a dotted place such as "search.0.prior". A function is applied to the old value."""
    *parents, last = (int(key) if key.isdigit() else key for key in place.split("."))
    for key in parents:
        header = header[key]
    header[last] = value(header[last]) if callable(value) else value


def numbers(value, place):
    """The places of the numbers that are not zero."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers(item, f"{place}.{key}")
    elif isinstance(value, int | float) and value:
        yield place


def each_number_nudged(original):
    """For each number in the certificate, its place, and a copy of the file in which it is a little off."""
    for place in numbers(original.header["certificate"], "certificate"):
        file = editable(original)
        factor = 0.5 if place.endswith("output_error") else 1 - 1e-5
        put(file.header, place, lambda value, factor=factor: value + 1 if isinstance(value, int) else value * factor)
        yield place, file


def as_format1(certificate):
    """The certificate's fields, as format 1 names them."""
    return {"bound" if name == "gibbs_bound" else name: value for name, value in certificate.named_fields().items()}
