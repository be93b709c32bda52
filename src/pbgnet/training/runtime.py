"""How work runs: Numba's threads, and joblib's workers."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numba
import numpy as np
import torch
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from llvmlite import binding

from pbgnet import progress
from pbgnet.devices import forked, plain_torch

ON_AMD = binding.get_host_cpu_name().startswith("znver")

_launch_lock = threading.Lock()
_layer: str | None = None


def as_arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    """Contiguous arrays on the CPU. Each takes one call into torch, since such calls are much of a small job's time."""
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def thread_count() -> int:
    """torch's thread count, so that one setting governs both libraries."""
    return 1 if forked() else min(torch.get_num_threads(), getattr(numba.config, "NUMBA_NUM_THREADS", 1))


def _start_threads() -> str:
    global _layer
    with _launch_lock:
        if _layer is None:
            # Numba shares torch's OpenMP runtime, and resets its thread count on starting.
            before = torch.get_num_threads()
            numba.get_num_threads()
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)
            _layer = str(numba.threading_layer())
        return _layer


def run_parts(one_part: Any, all_parts: Any, parts: int, *arguments: Any) -> None:
    """Run `one_part(0, 1, ...)` on this thread, or `all_parts(parts, ...)` on `parts` threads."""
    if parts == 1:
        one_part(0, 1, *arguments)
        return
    layer = _layer or _start_threads()
    # Setting the number takes as long as a small job's start does.
    before, wanted = numba.get_num_threads(), thread_count()
    if wanted != before:
        numba.set_num_threads(wanted)
    try:
        # Numba's fallback layer aborts the process if two threads enter it at once.
        with _launch_lock if layer == "workqueue" else nullcontext():
            all_parts(parts, *arguments)
    finally:
        if wanted != before:
            numba.set_num_threads(before)


def run_jobs(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], label: str, n_jobs: int | None
) -> list[Any]:
    if len(jobs) == 1:
        return [function(*jobs[0])]
    as_they_come = get_active_backend()[0].supports_return_generator  # the multiprocessing backend gives all at once
    results = Parallel(n_jobs, return_as="generator" if as_they_come else "list")(
        delayed(_run)(function, job) for job in jobs
    )
    return list(progress.track(results, label, len(jobs)))


def _run(function: Callable[..., Any], job: tuple[Any, ...]) -> Any:
    with plain_torch():
        return function(*job)
