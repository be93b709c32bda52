"""Running the user's own module with weights that are drawn from the posterior, and reading what it returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.certify.decisions import Predictions
from pbgnet.custom import state
from pbgnet.custom.calls import Inputs, Take, bind, map_tensors
from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.custom.record import ordinary
from pbgnet.devices import without_autocast
from pbgnet.errors import InputError
from pbgnet.pacbayes.layers import draw_networks
from pbgnet.storage.module_file import Call

# Two scores this close, as a share of their size, may change places in another batch or on another processor.
_ROUNDING = 1e-4
# Scores near zero come from sums of larger terms, whose rounding they keep.
_ROUNDING_NEAR_ZERO = 1e-6


def as_scores(output: Any, rows: int | None) -> Tensor:
    """(rows, classes), or (rows, 1). The number of `rows` is checked where it is known."""
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if isinstance(output, Tensor) and rows == 1 and output.ndim < 2:
        output = output.reshape(1, -1)  # a bare squeeze() drops a batch of one
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or rows not in (None, len(output)):
        raise InputError(
            "The model must return scores, or an object with them as `logits`: one tensor of (rows, classes), or one "
            "logit or probability for each row. Wrap a model that returns more."
        )
    return output.reshape(len(output), -1)


def class_indices(labels: Tensor, rows: int, outputs: int | None = None) -> Tensor:
    """`outputs` is the number of scores in a row, where it is known."""
    classes, most = labels.reshape(-1).long(), None if outputs is None else max(2, outputs) - 1
    whole = len(classes) == rows and (classes == labels.reshape(-1)).all()
    if not whole or classes.min() < 0 or (most is not None and classes.max() > most):
        up_to = "" if most is None else f" to {most}"
        raise InputError(f"Each row's label must be one class index from 0{up_to}. Convert the labels.")
    return classes


def are_probabilities(scores: Tensor) -> bool:
    return not bool(((scores < 0) | (scores > 1)).any())


def allowance(scores: Tensor) -> Tensor:
    """How far rounding may move each score. A graphics card may multiply float32 with float16's digits."""
    least_exact = torch.float16 if scores.is_cuda and scores.dtype == torch.float32 else scores.dtype
    share = max(_ROUNDING, 4 * torch.finfo(least_exact).eps) if scores.is_floating_point() else 0.0
    sizes = scores.cpu().double().abs().nan_to_num(0, posinf=0)
    return share * (sizes + sizes.median()) + _ROUNDING_NEAR_ZERO


def decide(scores: Tensor, caution: float = 1.0) -> Predictions:
    """One score is a logit. A checker has less `caution`, so that its count of errors is never the larger."""
    if scores.shape[1] == 1:
        classes, gap, slack = scores[:, 0] > 0, scores[:, 0].cpu().double().abs(), allowance(scores)[:, 0]
    else:
        best = scores.topk(2).values
        first, second = best.cpu().double().T
        classes, gap, slack = scores.argmax(1), first - second, allowance(best).sum(1)
    unsure = ~(gap > caution * slack) | scores.isnan().any(1).cpu()
    return Predictions.certain(classes.long().cpu().numpy())._replace(unsure=unsure.cpu().numpy())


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
        drawn = draw_networks(self.parts.values(), np.array([key], np.uint64), with_ratio=with_ratio)
        for (name, part), (coordinates, ratios) in zip(self.parts.items(), drawn, strict=True):
            self.weights[name].copy_(part.values(coordinates[0, 0]))
            log_ratio += float(ratios[0])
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

    def decide(self, scores: Tensor, caution: float) -> Predictions:
        found = decide(scores, caution)
        if self.call.reading != "either":
            return found
        other = decide(scores - 0.5, caution)
        return found._replace(unsure=found.unsure | other.unsure | (found.predicted != other.predicted))


def at_least_two(positions: np.ndarray) -> np.ndarray:
    """A row alone is run twice, since many models squeeze a batch of one out of shape."""
    return positions.repeat(2) if len(positions) == 1 else positions
