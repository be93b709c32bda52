"""A posterior and its prior, which stay plain arrays until something needs torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pbgnet.limits import MAX_CORRELATED_INPUTS
from pbgnet.model.record import PriorOrigin
from pbgnet.predictors.architectures import AnyArchitecture
from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.layers import Encode
from pbgnet.predictors.predictor import Layers
from pbgnet.records import Layout, Stored, require

if TYPE_CHECKING:
    from pbgnet.pacbayes.network import Network

_MAX_LOG_STD = 60.0  # so that ratios of variances stay well within float64
# A checker's allowance for rounding holds only for axes that are nearly orthogonal.
_MOST_SKEW = 1e-3

_AXES = "layers.0.axes"
_SHARED_AXES = "layers.0.weight.axes"  # up to format 3, for the weights of a linear model


@dataclass(frozen=True, eq=False)
class Posterior(Stored):
    """A distribution over networks, which read what the frozen `layers` give."""

    layers: Layers
    architecture: AnyArchitecture
    prior: PriorOrigin

    prefix = "network"

    @classmethod
    def of(cls, layers: Layers, architecture: Any, prior: PriorOrigin, network: "Network") -> "Posterior":
        arrays = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        posterior = cls(layers, architecture, prior, arrays=arrays)
        vars(posterior)["network"] = network.eval()
        return posterior

    @cached_property
    def network(self) -> "Network":
        from pbgnet.pacbayes.building import rebuild

        return rebuild(self.architecture, self._state(), learns_prior=self.prior.recipe == "ard")

    def _state(self) -> dict[str, np.ndarray]:
        state = dict(self.arrays)
        if (shared := state.pop(_SHARED_AXES, None)) is not None:
            state[_AXES] = np.eye(len(shared) + 1, dtype=np.float32)[None]
            state[_AXES][0, :-1, :-1] = shared
        return state

    @property
    def encoder(self) -> Encoder:
        return cast(Encode, self.layers[-1]).encoder

    @property
    def correlated(self) -> bool:
        return _AXES in self.arrays or _SHARED_AXES in self.arrays

    def layout(self) -> Layout:
        """The arrays settle whether a variance is one number, and whether the first layer's weights are correlated."""
        layout: Layout = {}
        shapes, inputs = self.architecture.weight_shapes(), self.architecture.sizes[0]
        for k, weight in enumerate(shapes):
            for name, shape in ((f"layers.{k}.weight", weight), (f"layers.{k}.bias", weight[:1])):
                learned = np.ndim(self.arrays.get(f"{name}.log_std", 0)) > 0
                layout[f"{name}.mean"] = layout[f"{name}.prior_mean"] = ("float32", shape)
                layout[f"{name}.log_std"] = ("float32", shape if learned else ())
                by_weight = (
                    learned
                    and _SHARED_AXES not in self.arrays
                    and np.ndim(self.arrays.get(f"{name}.prior_log_std", 0)) > 0
                )
                by_weight &= self.prior.source == "transfer" or (self.prior.recipe, name) == ("ard", "layers.0.weight")
                layout[f"{name}.prior_log_std"] = ("float32", shape if by_weight else ())
        small = len(shapes[0]) == 2 and inputs <= MAX_CORRELATED_INPUTS and layout["layers.0.weight.log_std"][1]
        if small and _AXES in self.arrays and layout["layers.0.bias.log_std"][1]:
            layout[_AXES] = ("float32", (shapes[0][0], inputs + 1, inputs + 1))
        elif small and _SHARED_AXES in self.arrays and len(shapes) == 1:
            layout[_SHARED_AXES] = ("float32", (inputs, inputs))
        return layout

    def check(self) -> None:
        for name, array in self.arrays.items():
            if name.endswith("log_std"):
                require(np.abs(array).max() <= _MAX_LOG_STD, f"the array {name} holds a value beyond ±{_MAX_LOG_STD:g}")
        if (axes := self._state().get(_AXES)) is not None:
            skew = np.linalg.norm(axes.mT.astype(np.float64) @ axes - np.eye(axes.shape[1]), axis=(1, 2))
            require(skew.max() <= _MOST_SKEW, "its axes are not orthogonal")
        if self.prior.recipe == "ard":
            require(
                self.prior.source == "random" and self.architecture.ignores_scale, "its prior does not fit the model"
            )
        elif self.prior.recipe != "bound":
            fits = self.prior.recipe in self.architecture.recipes and self.prior.source == "random"
            require(fits, "its prior's recipe does not fit the model")
        elif self.prior.source == "random":
            require(self.prior.scale is not None, "its random prior has no scale")
