"""Making a module's parameters Gaussian."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, get_args

import torch
from torch import Tensor, nn

from pbgnet.custom import state
from pbgnet.custom.calls import Observer
from pbgnet.custom.noisy import NoisyForward, put_to_rest
from pbgnet.custom.origin import read_origin
from pbgnet.custom.parameters import GaussianParameter, ProjectedParameter, places
from pbgnet.custom.plan import DEFAULT_PRIOR_STD, plan_parameters
from pbgnet.custom.record import Conversion, attach, conversion_of
from pbgnet.custom.twins import twins_of
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.nn.backbones import refuse_batch_statistics
from pbgnet.nn.layers import GaussianLinear, GaussianTensor
from pbgnet.sample.names import listing
from pbgnet.storage.module_file import Output, Varied

# Both kinds of spectral norm move these in train mode, as batch norm moves its statistics.
_SPECTRAL_BUFFERS = {"_u", "weight_u"}


def make_gaussian(
    model: nn.Module,
    prior_std: float | Mapping[str, float] = DEFAULT_PRIOR_STD,
    *,
    pretrained_on: Any = None,
    freeze_rest: bool = False,
    subspace: int | Mapping[str, int] | None = None,
    seed: int = 0,
    output: Output = "auto",
    device: Any = None,
) -> nn.Module:
    """A copy of `model` whose trainable parameters are Gaussian. It is called in the same way.

    The prior is centred on the present weights, so **they must never have seen the bound rows**. Each call draws
    a network. Running statistics are frozen, and parameters that need no gradient stay as they are.

    Args:
        prior_std: The prior's standard deviation for each weight, or a dict from the names of parts of the model
            to theirs. To try k settings, pass `priors=k` when you certify.
        pretrained_on: What the present weights were trained on, which the certificate records: "nothing", "other
            data", or a DataLoader of the rows that you set aside for that. It may be left out only for linear,
            convolutional and norm layers that are plainly as torch initialised them.
        freeze_rest: Make only plain Linear and Conv2d layers Gaussian, and freeze all other parameters.
        subspace: Train this many Gaussian coordinates in place of all the weights. A dict gives each part of the
            model that it names so many, and leaves the other parts whole.
        seed: Of the subspace's projection.
        output: Whether a single score is a "logit" or a "probability", where that cannot be told.
        device: Where the copy goes; by default, where `model` is.

    Raises:
        VoidCertificateError: For a layer or parameter that would void the certificate, by name.
    """
    if output not in get_args(Output):
        raise InputError(f"output is {output!r}, but must be one of {listing(get_args(Output))}.")
    _refuse_unsuitable(model)
    _refuse_closures(model)
    result = convert(model, plan_parameters(model, prior_std, subspace, freeze_rest), seed, output, freeze_rest)
    conversion = conversion_of(result)
    conversion.pretrained_on, conversion.prior_rows = read_origin(model, pretrained_on)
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


def _refuse_closures(model: nn.Module) -> None:
    own = {id(each) for each in (*model.modules(), *model.parameters())}
    for name, value in state.attributes(model).items():
        if inspect.isfunction(value) and own & set(map(id, inspect.getclosurevars(value).nonlocals.values())):
            raise VoidCertificateError(
                f"The function {name!r} holds a part of the original model, and every copy would go on calling that, "
                "without noise. Make the function a method."
            )


def convert(
    model: nn.Module, parameters: tuple[Varied, ...], seed: int, output: Output, freeze_rest: bool, quiet: bool = False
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
        if getattr(layer, "track_running_stats", False) or _SPECTRAL_BUFFERS & layer._buffers.keys():
            layer.register_forward_pre_hook(_stay_in_eval_mode, prepend=True)
        if layer is result or layer in owners:
            dense = twins[path] if isinstance(twins.get(path), GaussianLinear) else None
            vars(layer)["forward"] = NoisyForward(layer, dense, observer if layer is result else None)
    attach(result, Conversion(template, parameters, seed, output, observer))
    return result


def _emptied(tensor: Tensor) -> Tensor:
    empty = torch.empty(0)
    return nn.Parameter(empty, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else empty


def _replace_parameters(model: nn.Module, parameters: tuple[Varied, ...], seed: int) -> None:
    named, parts = dict(model.named_parameters()), {}
    for each in parameters:
        values = named[each.name]
        parts[id(values)] = (
            GaussianParameter(values, each.prior_std, each.name)
            if each.coordinates is None
            else ProjectedParameter(values, each.prior_std, each.name, each.coordinates, seed)
        )
    for owner in list(model.modules()):
        for name, own in list(owner._parameters.items()):
            if id(own) in parts:
                del owner._parameters[name]
                owner._modules[name] = parts[id(own)]
                if isinstance(owner, nn.Embedding | nn.EmbeddingBag):
                    parts[id(own)].padding = owner.padding_idx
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
