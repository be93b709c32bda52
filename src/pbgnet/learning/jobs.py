"""Running independent jobs, through joblib."""

from collections.abc import Callable, Sequence
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from pbgnet import progress
from pbgnet.kernels.runtime import plain_torch


def run_jobs(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], label: str, n_jobs: int | None
) -> list[Any]:
    if len(jobs) == 1:
        return [function(*jobs[0])]
    results = []
    as_they_come = get_active_backend()[0].supports_return_generator  # the multiprocessing backend gives all at once
    with progress.task(label, len(jobs)) as advance:
        for result in Parallel(n_jobs, return_as="generator" if as_they_come else "list")(
            delayed(_run)(function, job) for job in jobs
        ):
            results.append(result)
            advance(1)
    return results


def _run(function: Callable[..., Any], job: tuple[Any, ...]) -> Any:
    with plain_torch():
        return function(*job)
