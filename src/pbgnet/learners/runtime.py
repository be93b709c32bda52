"""How work runs: torch's settings, Numba's compiled code and threads, and joblib's workers."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numba
import numpy as np
import torch
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from llvmlite import binding

from pbgnet import progress
from pbgnet.errors import InputError

ON_AMD = binding.get_host_cpu_name().startswith("znver")

_IMPORTING_PROCESS = os.getpid()
_launch_lock = threading.Lock()
_layer: str | None = None


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, cached on disk wherever a cache can be written."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def compiled_parallel(function: Callable[..., Any]) -> Any:
    return compiled(function, parallel=True)


def as_arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    """Contiguous arrays on the CPU. Each takes one call into torch, since such calls are much of a small job's time."""
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def _forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS


def thread_count() -> int:
    """torch's thread count, so that one setting governs both libraries."""
    return 1 if _forked() else min(torch.get_num_threads(), getattr(numba.config, "NUMBA_NUM_THREADS", 1))


@contextmanager
def without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in ("cpu", "cuda", "mps", "xpu"):
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def plain_torch() -> Iterator[None]:
    """torch as it is by default, whatever mode, precision and device the caller has set."""
    # A device's context slows every call, so it is entered only if needed.
    device = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    with _fork_safe(), torch.inference_mode(False), without_autocast(), device:
        yield


@contextmanager
def _fork_safe() -> Iterator[None]:
    """Keep torch to one thread in a forked process, where GNU OpenMP's thread pool would hang."""
    before = torch.get_num_threads()
    if not _forked() or before == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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


def check_device(device: Any) -> str:
    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except Exception as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"device is {device!r}, which torch cannot use here ({reason}). Try 'cpu'.") from error
    return str(probe.device)
