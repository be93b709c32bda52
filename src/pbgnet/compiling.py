"""Numba's compiler, as every kernel uses it."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, cached on disk wherever a cache can be written."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def compiled_parallel(function: Callable[..., Any]) -> Any:
    return compiled(function, parallel=True)
