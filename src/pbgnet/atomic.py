"""Writing a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from pbgnet.errors import InputError

_forced: ContextVar[Path | None] = ContextVar("pbgnet_forced", default=None)


def allow_replacing(path: str | os.PathLike[str]) -> None:
    """In this context, replace that file even if it is write-protected. Its permissions never change."""
    _forced.set(Path(path).resolve())


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a destination that cannot be written, before any long work is spent on it."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it, or write somewhere else.")
    is_protected = target.is_file() and not target.stat().st_mode & 0o222
    if is_protected and target != _forced.get():  # renaming over it would succeed
        raise InputError(f"{path} is write-protected. Choose another name, or make it writable (or give --force).")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"The folder {target.parent} is read-only. Write somewhere else.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once it is complete and on disk."""
    if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
        # A pipe or a device must be written to, not replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:64]}.{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
