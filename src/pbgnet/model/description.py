"""What a model really is, in a few words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pbgnet.claims.predictors import POSTERIOR_RULES
from pbgnet.predictors.architectures import Architecture
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.layers import Encode

if TYPE_CHECKING:
    from pbgnet.model.model import Model

_MEMBERS = {
    "fixed hidden units": "fixed ReLU units",
    "networks": "ReLU networks",
    "linear model": "a linear model",
    "trees of spreads": None,
}
_UNITS = {"relu": "ReLU"}


def describe_model(model: "Model") -> str:
    """Such as "a linear classifier on 9 principal components"."""
    if (columns := model.prediction_columns) is not None:
        if columns.grade:
            return "from outside pbgnet, and known by its grades"
        return (
            f"the user's own {columns.estimator}"
            if columns.estimator
            else "from outside pbgnet, and known by its outputs"
        )
    if model.picks is not None:
        return f"a network with a Gaussian unit on each of {model.picks.breadth:,} training rows (Pick-to-Learn)"
    if model.deploys_ensemble and isinstance(model.backbone, Ensemble):
        return f"an ensemble of {_members(model.backbone)}"
    network = model.predictor.network.architecture if model.predictor else model.architecture
    described = f"{_network(network)} on {_inputs(model, network.sizes[0])}"
    if model.predictor is None and model.rule in POSTERIOR_RULES:
        return f"a majority vote over random weights of {described}"
    return described


def _members(ensemble: Ensemble) -> str:
    names = (_MEMBERS.get(member.name, member.name) for member in ensemble.members)
    return _and([name for name in dict.fromkeys(names) if name])


def _network(network: Architecture) -> str:
    hidden, units = network.sizes[1:-1], _UNITS.get(network.activation, network.activation)
    if network.channels:
        return f"a convolutional network of {units} units"
    if not hidden:
        return "a linear classifier"
    layers = "one hidden layer" if len(hidden) == 1 else f"{len(hidden)} hidden layers"
    return f"a network with {layers} of {_and([f'{width:,}' for width in hidden])} {units} units"


def _inputs(model: "Model", count: int) -> str:
    encoder = next(layer for layer in reversed(model.layers) if isinstance(layer, Encode)).encoder
    noun = "feature" if encoder.basis is None else "principal component"
    inputs = f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
    if encoder.pieces.any():
        inputs += " of a piecewise-linear encoding"
    if model.backbone is None:
        return inputs
    return f"{inputs} of {_members(model.backbone) if isinstance(model.backbone, Ensemble) else model.backbone.title}"


def _and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
