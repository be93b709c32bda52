"""From a family's record to its torch module, and from a module to plain arrays or a frozen float64 copy."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from pbgnet.errors import InputError, ModelFileError
from pbgnet.limits import MAX_WEIGHTS
from pbgnet.pacbayes.gaussian import GaussianNetwork, TanhNetwork
from pbgnet.pacbayes.layers import GaussianTensor, weights_drawn_by_row
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.sign import SignNetwork
from pbgnet.predictors.architectures import Architecture, GaussianArchitecture, SignArchitecture, TanhArchitecture

Module = TypeVar("Module", bound=nn.Module)

_BUILDERS: dict[type[Architecture], Callable[[Any], Network]] = {
    SignArchitecture: lambda a: SignNetwork(a.sizes, seed=0),
    TanhArchitecture: lambda a: TanhNetwork(a.sizes, seed=0),
    GaussianArchitecture: lambda a: GaussianNetwork(
        a.sizes, a.activation, channels=a.channels, image_shape=a.image_shape, learn_variance=False, seed=0
    ),
}


def build(architecture: Architecture) -> Network:
    if architecture.weight_count() > MAX_WEIGHTS:
        raise InputError(f"The network {architecture} has more than {MAX_WEIGHTS:,} weights, the limit. Narrow it.")
    return _BUILDERS[type(architecture)](architecture)


def rebuild(architecture: Architecture, arrays: dict[str, np.ndarray], *, learns_prior: bool) -> Network:
    """The network whose state these `arrays` are."""
    network = build(architecture)
    network.learns_prior = learns_prior
    for name, part in network.named_modules():
        if isinstance(part, GaussianTensor):
            part.prior_log_std = torch.zeros(arrays[f"{name}.prior_log_std"].shape).to(part.mean)
            part.reset(learn_variance=arrays[f"{name}.log_std"].ndim > 0)
    return restore(network, arrays).eval()


def restore(module: Module, arrays: dict[str, np.ndarray]) -> Module:
    try:
        module.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
    except RuntimeError as error:
        raise ModelFileError("The model file is damaged: its arrays do not fit its network. Copy it again.") from error
    return module


def float64_device(device: torch.device | str) -> str:
    return "cpu" if torch.device(device).type == "mps" else str(torch.device(device))


def frozen(module: Module, device: torch.device | str) -> Module:
    """A float64 copy in eval mode."""
    return copy.deepcopy(module).to(float64_device(device)).double().eval().requires_grad_(False)


def working_breadth(network: Network) -> int:
    """About how many working numbers a row takes."""
    first = network.stack[0]
    if first.axes is not None:
        return 2 * first.weight_count
    return 2 * (weights_drawn_by_row(network.stack) + sum(len(layer.weight.mean) for layer in network.stack))
