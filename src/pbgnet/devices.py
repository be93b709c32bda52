"""torch's device, threads and modes. Nothing here imports torch unless the program or a device needs it already."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from pbgnet.errors import InputError

_IMPORTING_PROCESS = os.getpid()


def forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS


def check_device(device: Any) -> str:
    if isinstance(device, str) and device == "cpu":
        return device
    import torch

    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except Exception as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"device is {device!r}, which torch cannot use here ({reason}). Try 'cpu'.") from error
    return str(probe.device)


@contextmanager
def without_autocast() -> Iterator[None]:
    import torch

    with ExitStack() as stack:
        for device in ("cpu", "cuda", "mps", "xpu"):
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def plain_torch() -> Iterator[None]:
    """torch as it is by default, whatever mode, precision and device the caller has set."""
    if (torch := sys.modules.get("torch")) is None:  # so the caller has set nothing
        yield
        return
    # A device's context slows every call, so it is entered only if needed.
    device = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
    # In a forked process, GNU OpenMP's thread pool would hang.
    with torch_threads(1 if forked() else None), torch.inference_mode(False), without_autocast(), device:
        yield


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """So many threads within the block, which also governs the trees and the kernels. None leaves them as they are."""
    import torch

    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def is_torch(value: Any, kind: str) -> bool:
    """Whether it is a "Tensor" or a "Module". Nothing can be one while torch is not imported."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor if kind == "Tensor" else torch.nn.Module)
