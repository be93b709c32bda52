"""Running the user's own module, with ordinary weights that are drawn from the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.custom import state
from pbgnet.custom.calls import Inputs, Take, bind, map_tensors
from pbgnet.custom.outputs import Decisions, are_probabilities, as_scores, decide
from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.custom.record import ordinary
from pbgnet.errors import InputError
from pbgnet.kernels import noise
from pbgnet.kernels.runtime import without_autocast
from pbgnet.sample.keys import words
from pbgnet.storage.module_file import Call


class Runner:
    """A network that holds no mean and no variance, so that nothing but a draw can reach its scores.

    Attributes:
        network: The user's own class, in its own dtype and in eval mode. `load` gives it its weights.
        call: How it is called, and how its scores are read.
        rebuilds: Whether each draw gets a new network, as one that caches a function of its weights must.
    """

    def __init__(self, model: nn.Module, device: Any = None) -> None:
        self.model, self.parts = model, gaussian_parameters(model)
        first = next(iter(self.parts.values())).mean
        self.device, self.dtype = torch.device(first.device if device is None else device), first.dtype
        self.call, self.rebuilds = Call(()), True
        self.build({})
        self.weights = {name: values for name, values in self.network.named_parameters() if name in self.parts}

    def build(self, parameters: Mapping[str, Tensor]) -> None:
        """A network that has never run. It has the given `parameters`, and copies of the rest."""
        blank = ordinary(self.model)
        given = {id(values): parameters[name] for name, values in blank.named_parameters() if name in parameters}
        self.network = state.copy_of(blank, given).to(self.device)

    def forget(self) -> None:
        """Drop whatever the network has kept from its calls."""
        if self.rebuilds:
            self.build(dict(self.network.named_parameters()))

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
        self.forget()
        log_ratio = 0.0
        for position, (name, part) in enumerate(self.parts.items()):
            mean, log_std = part.mean.cpu(), part.log_std.cpu().double()
            normal = noise.normal(words(key, position), mean.numel()).view(mean.shape)
            coordinates = log_std.exp().mul_(normal).add_(mean)
            self.weights[name].copy_(part.values(coordinates))
            if with_ratio:
                log_ratio += part.log_ratio(normal)
        return log_ratio

    def raw_scores(self, inputs: Inputs, rows: int | None = None, module: nn.Module | None = None) -> Tensor:
        """The model's own scores for a batch, or those of another `module` that is called in the same way."""

        def moved(value: Any) -> Any:
            cast = self.call.cast == "all" or (self.call.cast == "floats" and value.data.is_floating_point())
            # A copy, since a model may change its input in place.
            return value.to(device=self.device, dtype=self.dtype if cast else None, copy=True)

        args, kwargs = bind(self.call.arguments, map_tensors(moved, inputs))
        with torch.no_grad(), without_autocast():
            return as_scores((self.network if module is None else module)(*args, **kwargs), rows)

    def scores(self, take: Take, positions: np.ndarray, module: nn.Module | None = None) -> Tensor:
        """Scores for these rows. A single one is above zero for the second class."""
        batch = at_least_two(positions)
        scores = self.raw_scores(take(batch), len(batch), module)[: len(positions)]
        if self.call.reading != "probability":
            return scores
        if not are_probabilities(scores):
            raise InputError("The model's score was taken for a probability, but has left [0, 1]. Return a logit.")
        return scores - 0.5

    def decide(self, scores: Tensor, caution: float) -> Decisions:
        found = decide(scores, caution)
        if self.call.reading != "either":
            return found
        other = decide(scores - 0.5, caution)
        return found._replace(unsure=found.unsure | other.unsure | (found.classes != other.classes))


def at_least_two(positions: np.ndarray) -> np.ndarray:
    """A row alone is run twice, since many models squeeze a batch of one out of shape."""
    return positions.repeat(2) if len(positions) == 1 else positions
