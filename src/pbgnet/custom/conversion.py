"""Making a module's parameters Gaussian: which of them, how wide their priors are, and in how many coordinates."""

import inspect
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, get_args

import torch
from torch import Tensor, nn

from pbgnet.custom import state
from pbgnet.custom.calls import Observer
from pbgnet.custom.noisy import NoisyForward, put_to_rest
from pbgnet.custom.origin import read_origin
from pbgnet.custom.parameters import GaussianParameter, ProjectedParameter, matrix_shape, places, twins_of
from pbgnet.custom.record import Conversion, attach, conversion_of
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.pacbayes.layers import GaussianLinear, GaussianTensor
from pbgnet.predictors.pretrained import refuse_batch_statistics
from pbgnet.storage.module_file import Output, Varied
from pbgnet.tables.names import listing

DEFAULT_PRIOR_STD = 0.03
# Both kinds of spectral norm move these in train mode, as batch norm moves its statistics.
_SPECTRAL_BUFFERS = {"_u", "weight_u"}


def make_gaussian(
    model: nn.Module,
    prior_std: float | Mapping[str, float] = DEFAULT_PRIOR_STD,
    *,
    pretrained_on: Any = None,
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
        subspace: Train this many Gaussian coordinates in place of all the weights. A dict gives each part of the
            model that it names so many, and leaves the other parts whole.
        seed: Of the subspace's projection.
        output: Whether a single score is a "logit" or a "probability", where that cannot be told.
        device: Where the copy goes; by default, where `model` is.

    Raises:
        VoidCertificateError: For a layer or parameter that would invalidate the certificate, by name.
    """
    if output not in get_args(Output):
        raise InputError(f"output is {output!r}, but must be one of {listing(get_args(Output))}.")
    _refuse_unsuitable(model)
    _refuse_closures(model)
    result = convert(model, plan_parameters(model, prior_std, subspace), seed, output)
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


def convert(model: nn.Module, parameters: tuple[Varied, ...], seed: int, output: Output) -> nn.Module:
    result = state.copy_of(model)
    for layer in result.modules():
        if isinstance(layer, nn.TransformerEncoder):
            layer.use_nested_tensor = False  # that path gives padding other outputs than training saw
    template = state.copy_of(result, {id(each): _emptied(each) for each in state.registered_tensors(result).values()})

    _replace_parameters(result, parameters, seed)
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


def _stay_in_eval_mode(module: nn.Module, arguments: Any) -> None:
    module.training = False


def plan_parameters(
    model: nn.Module,
    prior_std: float | Mapping[str, float],
    subspace: int | Mapping[str, int] | None,
) -> tuple[Varied, ...]:
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad and p.is_floating_point()}
    trainable = {name: p for name, p in trainable.items() if p.numel()}
    if not trainable:
        raise InputError("The model has no trainable parameter, so nothing can be made Gaussian. Unfreeze some.")

    stds = dict.fromkeys(trainable, DEFAULT_PRIOR_STD)
    for std, names in _by_part("prior_std", prior_std, trainable):
        if not 0 < std < math.inf:
            raise InputError(f"prior_std is {std!r}, but must be above zero.")
        stds |= dict.fromkeys(names, float(std))
    shapes: dict[str, tuple[int, int]] = {}
    for count, names in _by_part("subspace", {} if subspace is None else subspace, trainable):
        if not isinstance(count, Integral) or count < len(names):
            raise InputError(
                f"subspace is {count!r}, but must be a whole number of coordinates, and at least one for each of the "
                f"{len(names):,} parameters that share them."
            )
        shapes |= _share_coordinates(int(count), {name: trainable[name] for name in names})
    return tuple(Varied(name, stds[name], shapes.get(name)) for name in trainable)


def _by_part(option: str, setting: Any, parameters: Mapping[str, Tensor]) -> list[tuple[Any, list[str]]]:
    """Each value of a setting, with the parameters that it is for. The most specific part wins."""
    parts = setting if isinstance(setting, Mapping) else {"": setting}
    found: dict[str, list[str]] = {part: [] for part in parts}
    for name in parameters:
        if holders := [part for part in parts if not part or f"{name}.".startswith(f"{part}.")]:
            found[max(holders, key=len)].append(name)
    for part, names in found.items():
        if part and not names:
            known = ", ".join(map(repr, dict.fromkeys(name.partition(".")[0] for name in parameters)))
            raise InputError(f"{option} names {part!r}, which holds no trainable parameter. The parts are {known}.")
    return [(parts[part], names) for part, names in found.items()]


def _share_coordinates(count: int, parameters: Mapping[str, Tensor]) -> dict[str, tuple[int, int]]:
    """Equal shares, each as square as it can be. A parameter smaller than its share stays whole, and is left out."""
    shapes, waiting = {}, len(parameters)
    for name, values in sorted(parameters.items(), key=lambda item: item[1].numel()):
        share, (rows, columns) = count // waiting, matrix_shape(values)
        kept_columns = min(columns, share // min(rows, math.isqrt(share)))
        kept_rows = min(rows, share // kept_columns)
        if (kept_rows, kept_columns) != (rows, columns):
            shapes[name] = kept_rows, kept_columns
        count, waiting = count - kept_rows * kept_columns, waiting - 1
    return shapes
