"""Making a module's parameters Gaussian."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pbgnet.custom import state
from pbgnet.custom.calls import Observer
from pbgnet.custom.noisy import NoisyForward, put_to_rest
from pbgnet.custom.parameters import GaussianParameter, ProjectedParameter, places
from pbgnet.custom.plan import DEFAULT_PRIOR_STD, plan_parameters
from pbgnet.custom.record import Conversion, attach
from pbgnet.custom.twins import twins_of
from pbgnet.errors import InputError
from pbgnet.nn.backbones import refuse_batch_statistics
from pbgnet.nn.layers import GaussianLinear, GaussianTensor
from pbgnet.sample.names import listing
from pbgnet.storage.module_file import Varied


def make_gaussian(
    model: nn.Module,
    prior_std: float | Mapping[str, float] = DEFAULT_PRIOR_STD,
    *,
    freeze_rest: bool = False,
    subspace: int | Mapping[str, int] | None = None,
    seed: int = 0,
    device: Any = None,
) -> nn.Module:
    """A copy of `model` whose trainable parameters are Gaussian. It is called in the same way.

    The prior is centred on the present weights, so **they must never have seen the bound rows**. They may be
    random, or trained on other rows. Each call draws a network. Running statistics are frozen, and parameters that
    need no gradient stay as they are.

    Args:
        prior_std: The prior's standard deviation for each weight, or a dict from the names of parts of the model
            to theirs. To try k settings, pass `priors=k` when you certify.
        freeze_rest: Make only plain Linear and Conv2d layers Gaussian, and freeze all other parameters.
        subspace: Train this many Gaussian coordinates in place of all the weights. A dict gives each part of the
            model that it names so many, and leaves the other parts whole.
        seed: Of the subspace's projection.
        device: Where the copy goes; by default, where `model` is.

    Raises:
        VoidCertificateError: For a layer or parameter that would void the certificate, by name.
    """
    _refuse_unsuitable(model)
    result = convert(model, plan_parameters(model, prior_std, subspace, freeze_rest), seed, freeze_rest)
    return result if device is None else result.to(device)


def _refuse_unsuitable(model: nn.Module) -> None:
    for path, layer in model.named_modules():
        if isinstance(layer, GaussianTensor):
            raise InputError("This model is Gaussian already. Pass the ordinary model that it was made from.")
        if isinstance(layer, torch.jit.ScriptModule):
            raise InputError(f"{path or 'The model'} is compiled by TorchScript. Pass the module that it came from.")
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InputError(f"{path or 'The model'} is a lazy layer with no weights yet. Run one batch through it.")
    refuse_batch_statistics(model)


def convert(
    model: nn.Module, parameters: tuple[Varied, ...], seed: int, freeze_rest: bool, quiet: bool = False
) -> nn.Module:
    result = state.copy_of(model)
    for layer in result.modules():
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False  # that path gives padding other outputs than training saw
    template = state.copy_of(result, {id(each): _emptied(each) for each in state.registered_tensors(result).values()})

    _replace_parameters(result, parameters, seed)
    if freeze_rest:
        _freeze_rest(result, quiet)
    state.refuse_trainable(result)

    observer, twins, owners = Observer(), twins_of(result), {owner for owner, _, _ in places(result)}
    for path, layer in result.named_modules():
        if getattr(layer, "track_running_stats", False):
            layer.register_forward_pre_hook(_stay_in_eval_mode)
        if layer is result or layer in owners:
            dense = twins[path] if isinstance(twins.get(path), GaussianLinear) else None
            vars(layer)["forward"] = NoisyForward(layer, dense, observer if layer is result else None)
    attach(result, Conversion(template, parameters, seed, observer))
    return result


def _emptied(tensor: Tensor) -> Tensor:
    empty = torch.empty(0)
    return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty


def _replace_parameters(model: nn.Module, parameters: tuple[Varied, ...], seed: int) -> None:
    named, parts = dict(model.named_parameters()), {}
    for each in parameters:
        values = named[each.name]
        parts[id(values)] = (
            GaussianParameter(values, each.prior_std)
            if each.coordinates is None
            else ProjectedParameter(values, each.prior_std, each.coordinates, seed, each.name)
        )
    for owner in list(model.modules()):
        for name, own in list(owner._parameters.items()):
            if id(own) in parts:
                del owner._parameters[name]
                owner._modules[name] = parts[id(own)]
    put_to_rest(model)


def _freeze_rest(model: nn.Module, quiet: bool) -> None:
    rest = state.frozen_tensors(model) | state.attributes(model)
    rest = {name: value for name, value in rest.items() if isinstance(value, Tensor) and value.requires_grad}
    frozen = sum(value.requires_grad_(False).numel() for value in rest.values())
    if frozen and not quiet:
        total = frozen + sum(part.center.numel() for part in {part for _, _, part in places(model)})
        warnings.warn(
            f"freeze_rest froze {frozen:,} of the {total:,} trainable weights ({frozen / total:.0%}), in "
            f"{listing(list(rest))}. Without it, they are Gaussian and train too.",
            stacklevel=4,
        )


def _stay_in_eval_mode(module: nn.Module, arguments: Any) -> None:
    module.training = False
