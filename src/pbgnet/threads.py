"""Batches on several threads. NumPy and the compiled kernels release Python's lock."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

A = TypeVar("A")
B = TypeVar("B")

# Fewer batches would not repay the milliseconds that it takes to find the libraries' thread pools.
_FEWEST_BATCHES = 4
_sharing = threading.Lock()


def in_threads(function: Callable[[A], B], batches: Sequence[A]) -> Generator[B, None, None]:
    """Each batch's result, in order. It takes over BLAS's threads, so whatever limits those limits these too."""
    # BLAS has one setting for the whole process, so only one caller at a time may change it.
    if len(batches) < _FEWEST_BATCHES or not _sharing.acquire(blocking=False):
        yield from map(function, batches)
        return
    try:
        blas = ThreadpoolController().select(user_api="blas")
        count = min((each["num_threads"] for each in blas.info()), default=1)
        with blas.limit(limits=1), ThreadPoolExecutor(count) as pool:
            yield from pool.map(function, batches)
    finally:
        _sharing.release()
