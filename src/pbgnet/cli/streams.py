"""Standard output and error that outlast their readers, so that `| head` changes no result and no exit code."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _Forgiving:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Forgiving":
        return _Forgiving(self._stream.buffer)

    def write(self, content: Any) -> int:
        self._attempt(self._stream.write, content)
        return len(content)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> None:
        try:
            action(*arguments)
        except OSError as error:
            # Otherwise Python would flush the rest at exit, fail again, and change the exit code.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):
                raise


@contextmanager
def forgiving_streams() -> Iterator[None]:
    originals = sys.stdout, sys.stderr
    for stream in originals:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.stdout, sys.stderr = [stream and _Forgiving(stream) for stream in originals]
    try:
        yield
    finally:
        sys.stdout, sys.stderr = originals
