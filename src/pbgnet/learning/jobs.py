"""Running independent jobs, through joblib."""

from collections.abc import Callable, Sequence
from typing import Any

from joblib import Parallel, delayed

from pbgnet import progress


def run_jobs(
    function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], label: str, n_jobs: int | None
) -> list[Any]:
    if len(jobs) == 1:
        return [function(*jobs[0])]
    results = []
    with progress.task(label, len(jobs)) as advance:
        for result in Parallel(n_jobs, return_as="generator")(delayed(function)(*job) for job in jobs):
            results.append(result)
            advance(1)
    return results
