"""Files of numbers that carry their own labels: NumPy's .npz and LIBSVM."""

import io
import math
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import limits
from pbgnet.tables.names import listing

_LIBSVM_LINE = re.compile(rb"[+-]?[0-9.][0-9.eE+-]*(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:[^\s:,;]+)*")


def _read_members(path: Path) -> dict[str, np.ndarray]:
    """An archive's arrays. Each header is checked against its member's size before any allocation."""
    limits.check_archive(path, limits.MAX_BYTES)
    arrays, npy = {}, np.lib.format
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                continue
            with archive.open(member) as stream:
                old = npy.read_magic(stream) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
                if dtype.hasobject:
                    raise InputError(
                        f"Array {name!r} in {path} holds pickled objects, which could run code. Save it as "
                        "numbers or, with .astype(str), as text."
                    )
                if math.prod(max(size, 1) for size in shape) * max(dtype.itemsize, 1) > member.file_size:
                    raise ValueError(f"array {name!r} is empty or cut short")
                stream.seek(0)
                arrays[name] = npy.read_array(stream, allow_pickle=False)
    return arrays


def _sparse_matrix(path: Path, arrays: dict[str, np.ndarray]) -> sparse.csr_matrix:
    rows, width = (int(size) for size in arrays["shape"])
    limits.check(path, max(rows, width), limits.MAX_SPARSE_FEATURES, "rows or features")
    matrix = sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # SciPy's C code trusts the indices
    return sparse.csr_matrix(matrix)


def read_npz(path: Path, target: str | None = None) -> tuple[Any, np.ndarray | None]:
    """The arrays X and y, or `target`, of an archive. X may be what `scipy.sparse.save_npz` wrote."""
    with limits.reading(path, "an .npz archive"):
        arrays = _read_members(path)
        named = {name.lower(): array for name, array in arrays.items()}
        y = named.get((target or "y").lower(), named.get("y"))
        X: Any = named.get("x")
        if X is None and {"format", "shape", "data"} <= arrays.keys():
            X = _sparse_matrix(path, arrays)
        elif X is None and len(arrays) == 1 and y is None:
            (X,) = arrays.values()
    if X is None:
        raise InputError(f"{path} has no array X; it has {listing(arrays)}. Save it with numpy.savez(path, X=X, y=y).")
    if X.dtype.kind not in "biuf" or not 2 <= X.ndim <= 4 or 0 in X.shape:
        raise InputError(
            f"X in {path} has shape {X.shape} and type {X.dtype}. It must hold numbers, with shape "
            "(rows, features), (rows, height, width) or (rows, channels, height, width)."
        )
    if y is not None and y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"y in {path} has shape {y.shape}, but X has {X.shape[0]:,} rows. Give each one label.")
    if X.ndim == 3:
        X = X[:, None]
    elif X.ndim == 4 and X.shape[3] in (1, 3, 4) and X.shape[1] not in (1, 3, 4):
        X = np.ascontiguousarray(X.transpose(0, 3, 1, 2))
    return X, y


def is_libsvm(content: bytes) -> bool:
    """Whether the first lines of UTF-8 text read `label index:value index:value ...`."""
    lines = [line.partition(b"#")[0].strip() for line in content[: 1 << 16].splitlines()[:50]]
    if len(content) > 1 << 16 and len(lines) < 50:
        lines[-1] = lines[-1].rpartition(b" ")[0].strip()  # it was cut in the middle
    lines = [line for line in lines if line]
    return any(b":" in line for line in lines[:20]) and all(map(_LIBSVM_LINE.fullmatch, lines[:20]))


def read_libsvm(
    path: Path, content: bytes, width: int | None, first_index: int | None, prior_rows: Callable[[int], np.ndarray]
) -> tuple[sparse.csr_matrix, np.ndarray, int]:
    """The matrix, labels and first index of LIBSVM text. That index is 1 unless given, or unless 0 occurs.

    Without a `width`, the last feature is the last that a prior row has. Later ones are left out.
    """
    from sklearn.datasets import load_svmlight_file

    with limits.reading(path, "LIBSVM lines, `label index:value index:value ...` with rising indices"):
        X, _ = load_svmlight_file(io.BytesIO(content), zero_based=True)
    limits.check(path, X.shape[1], limits.MAX_SPARSE_FEATURES, "features")
    uses_zero = bool(np.any(X.indices == 0))
    if uses_zero and first_index == 1:
        raise InputError(f"{path} uses the index 0, but features count from 1 here. Give --first-index 0.")
    if first_index is None:
        first_index = int(not uses_zero)
        if not uses_zero and width is not None and X.shape[1] <= width:
            message = f"The indices in {path} are taken to count from 1. If not, give --first-index 0."
            notices.warn(message, example=f" in {path}")
    width = width or max(1, int(X[prior_rows(X.shape[0])].indices.max(initial=0)) + 1 - first_index)
    if later := int(np.sum(X.indices >= width + first_index)):
        notices.warn(
            f"Left out {later:,} value(s) of features after the first {width:,}, which the model reads. That number "
            f"comes from the prior rows. To read all {X.shape[1] - first_index:,}, fit with --features."
        )
    X.resize(X.shape[0], width + first_index)
    labels = np.array(re.findall(rb"(?m)^[^\S\n]*([^\s#]+)", content))  # as they were typed
    return X[:, first_index:], labels, first_index
