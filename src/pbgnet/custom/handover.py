"""Saving a module's certificate with its weights, and opening it again with the module's code."""

import os
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from pbgnet.atomic import atomic_write
from pbgnet.claims.certificate import Certificate
from pbgnet.custom import state
from pbgnet.custom.conversion import convert
from pbgnet.custom.record import check_frozen, conversion_of, ordinary, posterior_digest
from pbgnet.custom.runner import Runner
from pbgnet.errors import InputError, ModelFileError
from pbgnet.storage.module_file import ModuleHeader, ModuleRun, metadata_of, read_module_header

GAUSSIAN, DRAWN = "gaussian.", "network."


class Saved(NamedTuple):
    """What `load` gives.

    Attributes:
        network: The certified network, if the certificate is from `certify_network`.
        model: The Gaussian model.
    """

    network: nn.Module | None
    certificate: Certificate
    model: nn.Module


def save(model: nn.Module, certificate: Certificate, path: str | os.PathLike[str]) -> None:
    """Write a certificate, its Gaussian `model`, any network that it covers, and the data's fingerprint.

    The file is in the safetensors format, and holds no code. `pbgnet report` makes its page.
    """
    run = getattr(certificate, "run", None)
    if not isinstance(run, ModuleRun):
        raise InputError("save takes the very certificate that certify or certify_network returned, after the model.")
    if posterior_digest(model, check_frozen(model)) != run.posterior:
        raise InputError("The model has changed since it was certified. Save it before you train it further.")
    tensors = _entries(model, GAUSSIAN)
    if run.draw is not None:
        runner = Runner(model, "cpu")
        runner.load(run.draw.key)
        tensors |= _entries(runner.network, DRAWN)
    content = safetensors.torch.save(tensors, metadata_of(ModuleHeader.of(certificate)))
    with atomic_write(path) as stream:
        stream.write(content)


def _entries(module: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Copies, since the format cannot hold tensors that share their memory."""
    entries = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
    return {prefix + name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in entries.items()}


def load(path: str | os.PathLike[str], module: nn.Module) -> Saved:
    """Open a file from `save`. It checks that the file is whole; `verify` checks that its certificate is true.

    Args:
        module: An ordinary instance of the certified class, in the same dtype. It is copied, and its weights are
            not used.
    """
    header = read_module_header(path)
    run, tensors = header.run, safetensors.torch.load_file(path)
    model = conversion_for(run, module)
    _fill(model, tensors, GAUSSIAN, run)
    if posterior_digest(model, state.digests(state.frozen_tensors(model))) != run.posterior:
        raise ModelFileError(f"{path} is damaged: its weights are not those that were certified. Copy it again.")
    conversion_of(model).pretrained_on = header.basis.pretrained_on
    network = None
    if run.draw is not None:
        network = state.copy_of(ordinary(model))
        _fill(network, tensors, DRAWN, run)
        if not is_draw(network, model, run.draw.key):
            raise ModelFileError(f"{path} is damaged: its network is not the one that was drawn. Copy it again.")
    return Saved(network, header.certificate, model)


def conversion_for(run: ModuleRun, module: nn.Module) -> nn.Module:
    """The module, converted as the certified one was."""
    shapes = {name: values.numel() for name, values in module.named_parameters()}
    for each in run.parameters:
        if each.name not in shapes or (
            each.coordinates and each.coordinates[0] * each.coordinates[1] > shapes[each.name]
        ):
            raise _misfit(run, f"it has no parameter {each.name!r} of the right size")
    module, varied = state.copy_of(module), {each.name for each in run.parameters}
    for name, values in (state.registered_tensors(module) | state.attributes(module)).items():
        if isinstance(values, Tensor) and name not in varied:  # its author froze these
            values.requires_grad_(False)
    return convert(module, run.parameters, run.projection_seed, run.output)


def _fill(module: nn.Module, tensors: dict[str, Tensor], prefix: str, run: ModuleRun) -> None:
    stored = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
    own = module.state_dict()
    for name in own.keys() | stored.keys():
        kinds = [(each[name].shape, each[name].dtype) if name in each else None for each in (own, stored)]
        if isinstance(own.get(name, stored.get(name)), Tensor) and kinds[0] != kinds[1]:
            raise _misfit(run, f"its {name!r} has another shape or dtype, or is missing from one of them")
    module.load_state_dict(own | stored)


def _misfit(run: ModuleRun, reason: str) -> InputError:
    return InputError(f"This module does not fit the file: {reason}. Pass a {run.module!r}, built as its author did.")


def is_draw(network: nn.Module, model: nn.Module, key: int) -> bool:
    """Whether the network has this draw's weights, but for the last digit, which another processor may round apart."""
    runner = Runner(model)
    runner.load(key)
    due = runner.network.state_dict()
    for name, values in network.state_dict().items():
        if isinstance(values, Tensor) and state.digest(values) != state.digest(due[name]):
            if (drawn := runner.network.state_dict(keep_vars=True)[name]) not in set(runner.weights.values()):
                return False
            last_digit = torch.finfo(drawn.dtype).eps
            if not torch.allclose(values, due[name], rtol=last_digit, atol=1e-14 * float(due[name].abs().max())):
                return False
    return True
