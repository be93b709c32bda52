"""How a converted model runs: for the length of a call, each Gaussian parameter's attribute holds a draw."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from pbgnet.custom.calls import Observer
from pbgnet.custom.parameters import GaussianParameter, is_plain_layer, places
from pbgnet.pacbayes.layers import GaussianLayer, TrainingNoise

_drawn_modules: ContextVar[frozenset[int]] = ContextVar("pbgnet_drawn_modules", default=frozenset())
_tracker = ModuleTracker()


def put_to_rest(model: nn.Module) -> None:
    for owner, name, part in places(model):
        vars(owner)[name] = part.at_rest
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            layer._init_flat_weights()  # or it would hold on to the last draw


@contextmanager
def drawn(model: nn.Module, draw: Callable[[GaussianParameter], Tensor]) -> Iterator[None]:
    """One draw of each parameter serves all its owners and all its uses in the block."""
    once = cache(draw)
    token = _drawn_modules.set(_drawn_modules.get() | set(map(id, model.modules())))
    try:
        for owner, name, part in places(model):
            vars(owner)[name] = once(part)
        yield
    finally:
        put_to_rest(model)
        _drawn_modules.reset(token)


def _fresh_draw(part: GaussianParameter) -> Tensor:
    # Gradient checkpointing runs a layer again in the backward pass, and must find the same weights.
    if _tracker.is_bw and part.latest is not None:
        return part.latest
    part.latest = part.values(part.draw(torch.randn_like(part.mean)))
    return part.latest


class NoisyForward:
    """The `forward` of a converted model, and of each owner of a Gaussian parameter. The outermost one draws.

    Attributes:
        dense: The layer's Gaussian twin, if it is a Linear that can train with noise on its outputs. That gives
            each row weights of its own, and so steadier gradients.
        observer: It notes how training calls the whole model.
    """

    def __init__(self, module: nn.Module, dense: GaussianLayer | None, observer: Observer | None) -> None:
        self.module, self.dense, self.observer = module, dense, observer
        self.replaced = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The ordinary `forward`, whose signature `inspect` then reports."""
        return self.replaced or type(self.module).forward.__get__(self.module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        if self.observer is not None and torch.is_grad_enabled():
            self.observer.saw(inspect.signature(self.__wrapped__), args, kwargs, module.training)
        if is_plain_layer(module) and args:
            args = (args[0].to(cast(Tensor, module.weight).dtype), *args[1:])
        # Noise on the outputs is that of real weights only if each row passes through the layer once.
        if self.dense is not None and module.training and len(args) == 1 and args[0].ndim == 2:
            return TrainingNoise()(self.dense, args[0])
        if id(module) in _drawn_modules.get():
            return self.__wrapped__(*args, **kwargs)
        with drawn(module, _fresh_draw):
            return self.__wrapped__(*args, **kwargs)
