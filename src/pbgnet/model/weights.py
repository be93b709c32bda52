"""A network's posterior and prior, which stay plain arrays until something needs torch."""

from typing import TYPE_CHECKING

import numpy as np

from pbgnet.families import Architecture
from pbgnet.features.chain import Features

if TYPE_CHECKING:
    from pbgnet.nn.base import Network


class Weights:
    def __init__(self, architecture: Architecture, held: "Network | dict[str, np.ndarray]") -> None:
        self.architecture, self._held = architecture, held

    @property
    def network(self) -> "Network":
        """The torch module. From its first use on, it is what holds the weights."""
        if isinstance(self._held, dict):
            from pbgnet.nn.building import rebuild

            self._held = rebuild(self.architecture, self._held)
        return self._held

    def arrays(self) -> dict[str, np.ndarray]:
        if isinstance(self._held, dict):
            return self._held
        return {name: tensor.cpu().numpy() for name, tensor in self._held.state_dict().items()}


def named_arrays(weights: Weights, features: Features) -> dict[str, np.ndarray]:
    """The posterior, the prior and their features, by their names in a model file."""
    parts = {"network": weights.arrays(), "encoder": features.encoder.arrays()}
    parts |= {step.part: step.arrays() for step in features.steps}
    return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
