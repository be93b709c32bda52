"""Warnings that are also kept, so that a model can tell its reviewer what its author was told."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pbgnet.errors import DataWarning

_kept: ContextVar[list[str] | None] = ContextVar("pbgnet_notices", default=None)
_muted = ContextVar("pbgnet_muted", default=False)


def warn(message: str, category: type[Warning] = DataWarning, *, example: str = "") -> None:
    """`example` is a part of the message that quotes the user's cells or files. It is shown, but not kept."""
    if _muted.get():
        return
    if (kept := _kept.get()) is not None and (general := message.replace(example, "")) not in kept:
        kept.append(general)
    warnings.warn(message, category, stacklevel=3)


@contextmanager
def keeping() -> Iterator[list[str]]:
    """Yield the list of this thread's warnings since the outermost such block began, whatever the filters."""
    outer = _kept.get()
    kept = [] if outer is None else outer
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """Neither show nor keep this thread's warnings in the block."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)
