"""The benchmark data sets, and the tasks that Letarte et al. (2019) make of them."""

import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet.data.sources import IDX_FILES, DataDir, fetch, named_folder
from pbgnet.errors import InputError
from pbgnet.files.arrays import read_npz
from pbgnet.files.limits import reading
from pbgnet.tables.labels import clean_labels

ADULT_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country"),
)
_ADS_COLUMNS = 1558
_ADS_SUBSET = Path("ads", "internet-ads-subset.npz")
_SKLEARN = ("breast_cancer", "wine", "digits")


class Task(NamedTuple):
    """A data set split at random into 75% for training and 25% for testing."""

    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def _read_idx(dataset: str, name: str, data_dir: DataDir) -> np.ndarray:
    content = fetch(dataset, name, data_dir)
    ndim = 3 if "images" in name else 1
    start = 4 + 4 * ndim
    shape = [int.from_bytes(content[i : i + 4], "big") for i in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, ndim]) or len(content) != start + math.prod(shape):
        raise InputError(f"{dataset}/{name} is not a whole IDX file. Replace it with a fresh copy.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _load_idx(dataset: str, data_dir: DataDir) -> tuple[np.ndarray, np.ndarray]:
    train, train_labels, test, test_labels = (_read_idx(dataset, name, data_dir) for name in IDX_FILES)
    if (len(train), len(test), train.shape[1:]) != (len(train_labels), len(test_labels), test.shape[1:]):
        raise InputError(f"The four files of {dataset} do not belong together. Replace them.")
    return np.concatenate([train, test])[:, None], np.concatenate([train_labels, test_labels], dtype=np.int64)


def load_mnist(data_dir: DataDir = None) -> tuple[np.ndarray, np.ndarray]:
    """MNIST (LeCun, Cortes and Burges) as uint8 (70000, 1, 28, 28) and digits, training rows first."""
    return _load_idx("mnist", data_dir)


def load_fashion_mnist(data_dir: DataDir = None) -> tuple[np.ndarray, np.ndarray]:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf), in the form of `load_mnist`."""
    return _load_idx("fashion-mnist", data_dir)


def _read_uci(dataset: str, name: str, data_dir: DataDir, width: int) -> tuple[pd.DataFrame, np.ndarray]:
    stream = io.BytesIO(fetch(dataset, name, data_dir))
    problem = f"{dataset}/{name} is not in UCI's form, {width} values and a label on each line. Replace it."
    try:
        frame = pd.read_csv(stream, header=None, skipinitialspace=True, na_values="?", comment="|", low_memory=False)
    except ValueError as error:
        raise InputError(problem) from error
    if frame.shape[1] != width + 1:
        raise InputError(problem)
    return frame.iloc[:, :-1], clean_labels(frame.iloc[:, -1].astype(str).str.removesuffix("."))


def load_adult(data_dir: DataDir = None) -> tuple[pd.DataFrame, np.ndarray]:
    """UCI Adult (Becker and Kohavi): 48,842 unencoded rows, labelled "<=50K" or ">50K"."""
    parts = [_read_uci("adult", name, data_dir, len(ADULT_COLUMNS)) for name in ("adult.data", "adult.test")]
    X = pd.concat([frame for frame, _ in parts], ignore_index=True).set_axis(ADULT_COLUMNS, axis=1)
    return X, np.concatenate([y for _, y in parts])


def load_ads(data_dir: DataDir = None) -> tuple[np.ndarray, np.ndarray]:
    """UCI Internet Advertisements (Kushmerick), labelled "ad" or "nonad".

    As in the paper, the first four columns, which have missing values, are left out.
    """
    frame, y = _read_uci("ads", "ad.data", data_dir, _ADS_COLUMNS)
    try:
        return frame.iloc[:, 4:].to_numpy(np.float32), y
    except ValueError as error:
        raise InputError(f"ads/ad.data holds text among its numbers ({error}). Replace it.") from error


def load_ads_subset(data_dir: DataDir = None) -> tuple[np.ndarray, np.ndarray]:
    """ADBench's 1,966 distinct rows of `load_ads` (Han et al. 2022). Results on the two do not compare."""
    path = (named_folder(data_dir) or "DIR") / _ADS_SUBSET
    if named_folder(data_dir) is None or not path.is_file():
        raise InputError(
            f"ads-subset is not downloaded. Put ADBench's InternetAds arrays at {path}, and name the "
            "folder with --data-dir or PBGNET_DATA_DIR."
        )
    X, y = read_npz(path)
    if y is None:
        raise InputError(f"{path} has no array y. Replace it with a fresh copy.")
    return X.astype(np.float32), np.where(y == 1, "ad", "nonad").astype(object)


def load_table(folder: str, name: str, data_dir: DataDir = None) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of FOLDER/NAME.csv.gz in the data folder, whose labels are in the column `label`."""
    path = (named_folder(data_dir) or "DIR") / Path(folder, f"{name}.csv.gz")
    if named_folder(data_dir) is None or not path.is_file():
        raise InputError(f"{name} is not downloaded. Put it at {path}, and name the folder with --data-dir.")
    with reading(path, "a CSV with a column `label`"):
        frame = pd.read_csv(path)
        return frame.drop(columns="label"), frame["label"].to_numpy()


def _task_rows(name: str, data_dir: DataDir) -> tuple[Any, np.ndarray]:
    images = re.fullmatch(r"(mnist|fashion)(?:LH|([0-9])(?!\2)([0-9]))", name)
    if images:
        X, y = (load_mnist if images[1] == "mnist" else load_fashion_mnist)(data_dir)
        positive = y >= 5
        if images[2]:
            kept = np.isin(y, [int(images[2]), int(images[3])])
            X, positive = X[kept], y[kept] == int(images[3])
        return X.reshape(len(X), -1), np.where(positive, 1, -1)
    if name == "adult":
        frame, y = load_adult(data_dir)
        return frame, np.where(y == ">50K", 1, -1)
    if name in ("ads", "ads-subset"):
        X, y = (load_ads if name == "ads" else load_ads_subset)(data_dir)
        return X, np.where(y == "ad", -1, 1)
    if name in (*_SKLEARN, "digitsLH"):
        from sklearn import datasets

        X, y = getattr(datasets, f"load_{name.removesuffix('LH')}")(return_X_y=True)
        return X, np.where(y >= 5, "5 to 9", "0 to 4") if name == "digitsLH" else y
    raise InputError(
        f"There is no task {name!r}. The tasks are mnistAB and fashionAB for two different digits A and B, "
        f"mnistLH, fashionLH, adult, ads, ads-subset, digitsLH, {', '.join(_SKLEARN)}."
    )


def load_task(name: str, data_dir: DataDir = None, seed: int = 0) -> Task:
    """A task's pooled rows, split at random. Nothing is standardised: that is fitted on the prior rows."""
    X, y = _task_rows(name, data_dir)
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 4])

    def take(rows: np.ndarray) -> Any:
        if isinstance(X, pd.DataFrame):
            return X.iloc[rows].reset_index(drop=True)
        return X[rows] / np.float32(255) if X.dtype == np.uint8 else X[rows]

    return Task(take(train), y[train], take(test), y[test])
