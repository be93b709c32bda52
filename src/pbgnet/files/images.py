"""Image files, in a folder for each class or in one folder without labels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.files import limits

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"})
# Named, because some of Pillow's other formats are decoded by running a program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
SIDE = 64
MAX_PIXELS = 80_000_000
_MODES = {1: "L", 3: "RGB"}


def _entries(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted((e for e in entries if e.name.lower() not in ("thumbs.db", "desktop.ini")), key=lambda e: e.name)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and path.is_file()


def list_images(folder: Path) -> tuple[list[Path], list[str] | None]:
    """The image files in order of class and name, and their classes unless the folder is flat."""
    entries = _entries(folder)
    loose = [entry for entry in entries if _is_image(entry)]
    inner = [entry for subfolder in entries if subfolder.is_dir() for entry in _entries(subfolder)]
    labelled = [entry for entry in inner if _is_image(entry)]
    if loose and labelled:
        raise InputError(f"{loose[0]} lies beside the classes' folders. Move it into one of them, or away.")
    if not loose and not labelled:
        raise InputError(
            f"{folder} holds no images, directly or one folder down. Give a folder with a subfolder "
            "for each class, or a data file."
        )
    others = [entry for entry in inner if not _is_image(entry)] if labelled else []
    others += [entry for entry in entries if entry.is_file() and not _is_image(entry)] if loose else []
    if others:
        example = f", such as {others[0]}"
        notices.warn(
            f"Skipped {len(others):,} item(s) that are no image files of a known format{example}.", example=example
        )
    return (loose, None) if loose else (labelled, [file.parent.name for file in labelled])


def _open(path: Path) -> Image.Image:
    image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise InputError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    return image


def common_shape(files: list[Path]) -> tuple[int, int, int]:
    """The files' own (C, H, W) if it is shared and small, or else that of 64 × 64 RGB."""
    shapes = set()
    for file in files:
        with limits.reading(file, "an image"), _open(file) as image:
            shapes.add((1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width))
            if len(shapes) > 1 or max(image.size) > SIDE:
                return 3, SIDE, SIDE
    return shapes.pop() if shapes else (3, SIDE, SIDE)


def _pixels(file: Path, channels: int, height: int, width: int) -> np.ndarray:
    with limits.reading(file, "an image"), _open(file) as opened:
        image = ImageOps.exif_transpose(opened) or opened
        if image.mode == "F":
            raise InputError(f"{file} has floating-point pixels of unknown range. Put such images in an .npz.")
        if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits where it should scale them
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def read_images(path: Path, files: list[Path], shape: tuple[int, ...]) -> np.ndarray:
    """uint8 (n, C, H, W), brought to the given shape."""
    channels, height, width = shape
    if channels not in _MODES or min(height, width) < 1:
        raise InputError(
            f"Image files cannot give the shape {shape}. They have 1 or 3 channels; put others in an .npz."
        )
    limits.check(path, len(files) * channels * height * width, limits.MAX_BYTES, "bytes of pixels")
    X = np.empty((len(files), channels, height, width), np.uint8)
    for i, file in enumerate(files):
        X[i] = _pixels(file, channels, height, width)
    return X
