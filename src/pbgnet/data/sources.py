"""Where the benchmark files are found, and their download with checksums."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pbgnet.errors import InputError
from pbgnet.files.limits import reading
from pbgnet.files.text import read_bytes

DataDir = str | os.PathLike[str] | None

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Source:
    """A data set's public address, and for each file the checksum of its unzipped bytes."""

    url: str
    checksums: dict[str, str]
    system_folder: str | None = None


_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MNIST = (
    "sha256:ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "sha256:65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "sha256:0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "sha256:ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
_FASHION = (
    "sha256:c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "sha256:bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "sha256:5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "sha256:0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
SOURCES = {
    "mnist": Source("https://ossci-datasets.s3.amazonaws.com/mnist", dict(zip(IDX_FILES, _MNIST, strict=True))),
    "fashion-mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        dict(zip(IDX_FILES, _FASHION, strict=True)),
        "/usr/share/datasets/fashion-mnist",
    ),
    "adult": Source(
        f"{_UCI}/adult",
        {
            "adult.data": "sha256:5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            "adult.test": "sha256:a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        },
    ),
    # The git object id of the copy that Letarte et al. (2019) published with their code.
    "ads": Source(f"{_UCI}/internet_ads", {"ad.data": "git:4e776d192fd4418aa0724854673811cb71075ac8"}),
}


def checksum(content: bytes, algorithm: str = "sha256") -> str:
    """The checksum of `content`, as `SOURCES` writes it."""
    if algorithm == "git":
        return "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    return "sha256:" + hashlib.sha256(content).hexdigest()


def named_folder(data_dir: DataDir) -> Path | None:
    """The folder that the argument or PBGNET_DATA_DIR names, if either does."""
    folder = data_dir or os.environ.get("PBGNET_DATA_DIR")
    return Path(folder).expanduser() if folder else None


def _unzipped(path: Path) -> bytes:
    with reading(path, "a data set's file"):
        return read_bytes(path)


def fetch(dataset: str, name: str, data_dir: DataDir) -> bytes:
    """One file of a data set, unzipped. A named folder is taken on trust, and rules out any download."""
    source, folder = SOURCES[dataset], named_folder(data_dir)
    places = [folder / dataset] if folder else []
    places += [Path(source.system_folder)] if source.system_folder else []
    for place in places:
        for path in (place / name, place / name.removesuffix(".gz")):
            if path.is_file():
                return _unzipped(path)
    if folder:
        raise InputError(
            f"{folder / dataset / name} does not exist. Put {source.url}/{name} there, or give neither "
            "--data-dir nor PBGNET_DATA_DIR to have it downloaded."
        )
    return _download(dataset, name)


def _download(dataset: str, name: str) -> bytes:
    import pooch

    source = SOURCES[dataset]
    url, expected = f"{source.url}/{name}", source.checksums[name]
    cache = Path(os.environ.get("PBGNET_CACHE_DIR") or pooch.os_cache("pbgnet")) / dataset
    remedy = f"Try again, or put the file in DIR/{dataset}/ and pass --data-dir DIR."
    # pooch's own checksum is of the zipped bytes, which differ between mirrors.
    files = pooch.create(cache, source.url, registry={name: None})
    was_cached = (cache / name).exists()
    try:
        path = Path(files.fetch(name, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)))
    except OSError as error:
        raise InputError(f"{url} could not be downloaded ({error}). {remedy}") from error
    with suppress(InputError):
        if checksum(content := _unzipped(path), expected.partition(":")[0]) == expected:
            return content
    path.unlink()
    if was_cached:
        return _download(dataset, name)
    raise InputError(f"{url} does not have the expected checksum, {expected}. {remedy}")
