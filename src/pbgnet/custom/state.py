"""What a module holds besides its posterior, and whether that has changed."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.errors import VoidCertificateError

CONVERSION = "_pbgnet"
"""The converted model's attribute, and the entry of its `state_dict`, that holds pbgnet's own record."""

_BOOKKEEPING = {*vars(nn.Module()), CONVERSION}


def registered_tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def frozen_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Every parameter and buffer but the posterior's means and variances."""
    free = {id(each) for part in gaussian_parameters(model).values() for each in (part.mean, part.log_std)}
    return {name: tensor for name, tensor in registered_tensors(model).items() if id(tensor) not in free}


def attributes(model: nn.Module) -> dict[str, Any]:
    """All else that its modules hold, by name, down to the items of lists and dicts."""
    seen = {id(each) for each in (*registered_tensors(model).values(), *gaussian_parameters(model).values())}

    def walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if id(value) in seen:
            return
        if isinstance(value, nn.Module | dict | list | tuple):
            seen.add(id(value))
            for key, item in _contents(value):
                yield from walk(f"{name}.{key}".lstrip("."), item)
        elif not _is_activation(value):
            yield name, value

    return dict(walk("", model))


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, nn.Module):
        own = {key: item for key, item in vars(value).items() if key not in _BOOKKEEPING}
        return (own | value._parameters | value._buffers | value._modules).items()
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()


def _is_activation(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_leaf


def copy_of(model: nn.Module, replacements: Mapping[int, Any] | None = None) -> nn.Module:
    """A deep copy, with `replacements` for the objects of those ids. Kept activations, which have none, become None."""
    kept = [
        item
        for module in model.modules()
        for value in vars(module).values()
        for item in (value, *dict(_contents(value)).values())
    ]
    return copy.deepcopy(model, {id(item): None for item in kept if _is_activation(item)} | dict(replacements or {}))


def digest(value: Any) -> str:
    """Of a tensor's, an array's or a number's values, whatever its device and however wide its floats."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.to(torch.float64) if value.is_floating_point() else value).numpy()
    array = np.asarray(value, order="C")
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.reshape(-1).view(np.uint8).data
    return hashlib.sha256(content).hexdigest()


def digests(values: Mapping[str, Any]) -> dict[str, str]:
    """Of those values that are numbers which training could move."""
    return {name: digest(value) for name, value in values.items() if isinstance(value, Tensor | np.ndarray | float)}


def joint_digest(by_name: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(by_name.items())).encode()).hexdigest()


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def refuse_trainable(model: nn.Module) -> None:
    owners = {path: type(module).__name__ for path, module in model.named_modules()}
    for name, value in (frozen_tensors(model) | attributes(model)).items():
        if isinstance(value, Tensor) and value.requires_grad:
            raise VoidCertificateError(
                f"The parameter {name!r} (in {owners.get(name.rpartition('.')[0], 'a plain container')}) can be "
                "trained but has no noise and is not in the KL, which would invalidate the certificate. Make it a "
                "parameter of the module before make_gaussian, or freeze it with requires_grad_(False)."
            )


def refuse_changes(names: list[str]) -> None:
    if names:
        what = f"{names[0]!r} (and {len(names) - 1:,} more)" if len(names) > 1 else repr(names[0])
        raise VoidCertificateError(
            f"{what} has changed since make_gaussian, but is not in the KL, which voids the certificate. "
            "Convert the model again from the same weights, and train only its Gaussian parameters."
        )
