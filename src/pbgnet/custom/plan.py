"""Which of a module's parameters become Gaussian, how wide their priors are, and how many coordinates they get."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from torch import Tensor, nn

from pbgnet.custom.parameters import matrix_shape
from pbgnet.errors import InputError
from pbgnet.storage.module_file import Varied

DEFAULT_PRIOR_STD = 0.03


def is_plain_layer(layer: nn.Module) -> bool:
    """Whether it is a Linear or a Conv2d, and no subclass, which may do something else with the weights."""
    return type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "padding_mode", "zeros") == "zeros"


def plan_parameters(
    model: nn.Module,
    prior_std: float | Mapping[str, float],
    subspace: int | Mapping[str, int] | None,
    freeze_rest: bool,
) -> tuple[Varied, ...]:
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad and p.is_floating_point()}
    if freeze_rest:
        kept = {id(p) for layer in model.modules() if _kept_by_freeze_rest(layer) for p in layer.parameters()}
        trainable = {name: p for name, p in trainable.items() if id(p) in kept}
    trainable = {name: p for name, p in trainable.items() if p.numel()}
    if not trainable:
        what = "Linear or Conv2d layer, and freeze_rest=True froze the rest" if freeze_rest else "parameter"
        raise InputError(f"The model has no trainable {what}, so nothing can be made Gaussian. Unfreeze some.")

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


def _kept_by_freeze_rest(layer: nn.Module) -> bool:
    hooked = layer._forward_pre_hooks or layer._forward_hooks
    return is_plain_layer(layer) and not hooked and all(p.requires_grad for p in layer.parameters())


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
