"""Work on several threads. NumPy, torch and the compiled kernels release Python's lock."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from pbgnet import progress

A = TypeVar("A")
B = TypeVar("B")

# Fewer batches would not repay the milliseconds that it takes to find the libraries' thread pools.
_FEWEST_BATCHES = 4
# BLAS has one setting for the whole process, so the last user must be the one who puts it back.
_lock, _users = threading.Lock(), 0
_limit: tuple[int, Any] = (1, None)


def _after_fork() -> None:
    """The threads that held the lock, or would have lifted the limit, do not exist in the child."""
    global _lock, _users
    if _users:
        _limit[1].restore_original_limits()
    _lock, _users = threading.Lock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def thread_pools(kind: str) -> Any:
    """Those of the libraries for "blas" or for "openmp"."""
    return ThreadpoolController().select(user_api=kind)


def in_threads(function: Callable[[A], B], batches: Sequence[A]) -> Generator[B, None, None]:
    """Each batch's result, in order. It takes over BLAS's threads, so whatever limits those limits these too."""
    if len(batches) < _FEWEST_BATCHES:
        yield from map(function, batches)
        return
    with one_blas_thread() as count, ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, batches)


@contextmanager
def one_blas_thread() -> Iterator[int]:
    """BLAS keeps to one thread in the block, which is told how many it had. Blocks on several threads may overlap."""
    global _limit, _users
    with _lock:
        if _users == 0:
            blas = thread_pools("blas")
            _limit = min((each["num_threads"] for each in blas.info()), default=1), blas.limit(limits=1)
        _users += 1
        count, limiter = _limit
    try:
        yield count
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                limiter.restore_original_limits()


def side_by_side(own: Callable[[], A], other: Callable[[], B]) -> tuple[A, B]:
    """Run `own` on this thread, and `other` on a second one. If this one is interrupted, so is the other."""
    context, stop = copy_context(), threading.Event()
    context.run(progress.stop_signal.set, stop)
    with one_blas_thread(), ThreadPoolExecutor(1) as pool:
        try:
            result = pool.submit(context.run, other)
            return own(), result.result()
        finally:
            stop.set()
