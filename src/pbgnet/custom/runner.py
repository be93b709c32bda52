"""Running the user's own module, with ordinary weights that are drawn from the posterior."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.custom import state
from pbgnet.custom.calls import Arguments, Inputs, Take, bind, map_tensors
from pbgnet.custom.outputs import are_probabilities, as_scores
from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.custom.record import ordinary
from pbgnet.errors import InputError
from pbgnet.kernels import noise
from pbgnet.sample.keys import words
from pbgnet.storage.module_file import Call


class Runner:
    """A network that holds no mean and no variance, so that nothing but a draw can reach its scores.

    Attributes:
        network: The user's own class, in its own dtype and in eval mode. `load` gives it its weights.
        caller: What is called: the network, or the user's wrapper with the network inside.
        call: How it is called, and how its scores are read.
    """

    def __init__(self, model: nn.Module, device: Any = None, wrapper: nn.Module | None = None) -> None:
        self.model, self.parts = model, gaussian_parameters(model)
        first = next(iter(self.parts.values())).mean
        self.device, self.dtype = torch.device(first.device if device is None else device), first.dtype
        self.network = state.copy_of(ordinary(model)).to(self.device)
        self.caller = state.copy_of(wrapper or model, {id(model): self.network}).to(self.device).eval()
        self.weights = {name: values for name, values in self.network.named_parameters() if name in self.parts}
        self.call = Call(())

    @property
    def coordinates(self) -> int:
        return sum(part.mean.numel() for part in self.parts.values())

    @property
    def weight_count(self) -> int:
        return sum(values.numel() for values in self.network.parameters())

    @torch.no_grad()
    def load(self, key: int, *, with_ratio: bool = False) -> float:
        """Give the network the weights of the draw with this key, and return their ln(Q/P) if it is asked for.

        The draw is made in float64, and the network is what that rounds to.
        """
        log_ratio = 0.0
        for position, (name, part) in enumerate(self.parts.items()):
            mean, log_std = part.mean.cpu(), part.log_std.cpu().double()
            normal = noise.normal(words(key, position), mean.numel()).view(mean.shape)
            coordinates = log_std.exp().mul_(normal).add_(mean)
            self.weights[name].copy_(part.values(coordinates))
            if with_ratio:
                prior_log_std = part.prior_log_std.cpu().double()
                under_prior = (coordinates - part.prior_mean.cpu()) / prior_log_std.exp()
                log_ratio += float(((under_prior**2 - normal**2) / 2 + prior_log_std - log_std).sum())
        return log_ratio

    def use(self, arguments: Arguments, *, cast: bool = False, probability: bool = False) -> None:
        self.call = Call(arguments, cast, probability)

    def raw_scores(self, inputs: Inputs, rows: int | None = None, module: nn.Module | None = None) -> Tensor:
        """The model's own scores for a batch, or those of another `module` that is called in the same way."""

        def moved(value: Any) -> Any:
            floating = self.call.cast and value.data.is_floating_point()
            return value.to(self.device, self.dtype) if floating else value.to(self.device)

        args, kwargs = bind(self.call.arguments, map_tensors(moved, inputs))
        with torch.no_grad():
            return as_scores((self.caller if module is None else module)(*args, **kwargs), rows)

    def scores(self, take: Take, positions: np.ndarray, module: nn.Module | None = None) -> Tensor:
        """Scores for these rows. A single one is above zero for the second class."""
        batch = at_least_two(positions)
        scores = self.raw_scores(take(batch), len(batch), module)[: len(positions)]
        if self.call.probability and not are_probabilities(scores):
            raise InputError("The model's score looked like a probability, but has left [0, 1]. Let it return a logit.")
        return scores - 0.5 if self.call.probability else scores


def at_least_two(positions: np.ndarray) -> np.ndarray:
    """A row alone is run twice, since many models squeeze a batch of one out of shape."""
    return positions.repeat(2) if len(positions) == 1 else positions
