"""Progress on standard error: a bar in a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import TypeVar, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10
# Work that takes longer is shown even where there is no terminal, unless the user has said not to.
_LONG_SECONDS = 30

_display: ContextVar[Progress | None] = ContextVar("pbgnet_progress", default=None)
stop_signal: ContextVar[Event | None] = ContextVar("pbgnet_stop", default=None)
"""Ctrl-C reaches only the main thread. Once this is set, another thread stops at the next item that it tracks."""


@contextmanager
def showing(verbose: bool | str = True) -> Iterator[None]:
    """Show what this thread tracks in the block; "auto" shows them in a terminal or notebook."""
    console = Console(stderr=True)
    interactive = console.is_terminal or console.is_jupyter
    if _display.get() is not None or not (interactive if verbose == "auto" else verbose):
        yield
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    display = Progress(*columns, console=console, transient=True, disable=not interactive, redirect_stdout=False)
    token = _display.set(display)
    if interactive:
        display.start()
    try:
        yield
    finally:
        _display.reset(token)
        if interactive:
            display.stop()


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """The items, with the share of them that is done shown. `total` is needed only if they have no length."""
    display = _display.get()
    if display is None:
        yield from _until_stopped(items)
        return
    total = total or len(cast(Sized, items))
    identifier, last_line = display.add_task(label, total=total), time.monotonic()
    try:
        for done, item in enumerate(_until_stopped(items), 1):
            yield item
            display.update(identifier, completed=done)
            if display.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                print(f"{label}: {done / total:.0%}", file=sys.stderr, flush=True)
                last_line = time.monotonic()
    finally:
        display.remove_task(identifier)


def _until_stopped(items: Iterable[T]) -> Iterator[T]:
    stop = stop_signal.get()
    for item in items:
        if stop is not None and stop.is_set():
            raise KeyboardInterrupt
        yield item


@contextmanager
def announced(label: str, seconds: float, verbose: bool | str) -> Iterator[None]:
    """Say how long the block will take, and show its progress."""
    with showing(True if verbose == "auto" and seconds > _LONG_SECONDS else verbose):
        if verbose and (display := _display.get()) is not None:
            display.console.print(f"{label} will take {duration(seconds)}.", markup=False, highlight=False)
        yield


def duration(seconds: float) -> str:
    unit, size = ("hour", 3600) if seconds >= 5400 else ("minute", 60) if seconds >= 90 else ("second", 1)
    count = max(1, round(seconds / size))
    return f"about {count:,} {unit}s" if count > 1 else f"about {count} {unit}"
