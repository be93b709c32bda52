"""Networks drawn from a posterior, by noise that nobody can know before the posterior is final."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from pbgnet.families import Architecture
from pbgnet.features.chain import Features
from pbgnet.model.backbones import backbone_layers
from pbgnet.model.fixed import FixedNetwork
from pbgnet.model.weights import Weights, named_arrays
from pbgnet.sample.keys import derive_key, words


def frozen_seed(seed: int, weights: Weights, features: Features, fingerprint: str, prior_rows: int) -> int:
    """The seed of all noise that a claim rests on.

    It depends on the posterior, the prior, the features and the data. Noise from the user's seed alone would be
    known beforehand, and a posterior could be placed against it.
    """
    digest = hashlib.sha256(f"{fingerprint}/{prior_rows}".encode())
    for name, array in sorted(named_arrays(weights, features).items()):
        digest.update(name.encode() + array.tobytes())
    return derive_key(seed, digest.hexdigest())


@dataclass(frozen=True)
class Draw:
    """A network h, its number in its stream, and ln(Q(h)/P(h))."""

    network: FixedNetwork
    index: int
    log_ratio: float


class Drawer:
    """The stream of networks that a `frozen_seed` gives for one `purpose`."""

    def __init__(
        self, weights: Weights, features: Features, row_shape: tuple[int, ...], seed: int, purpose: str
    ) -> None:
        self.architecture: Architecture = weights.architecture
        self.arrays = {name: array.astype(np.float64) for name, array in weights.arrays().items()}
        self.key = derive_key(seed, purpose)
        self.axes = self.arrays.get("layers.0.weight.axes")
        # It would be 0 if the axes were not rounded.
        self.log_volume = 0.0 if self.axes is None else self.architecture.sizes[1] * np.linalg.slogdet(self.axes)[1]
        shape, backbone = self.architecture, backbone_layers(features.backbone, row_shape)
        self.blank = FixedNetwork(features.encoder, (), (), shape.activation, shape.image_shape, backbone)

    def draw(self, index: int) -> Draw:
        """A tree's every copy is drawn, and counts in the density ratio."""
        drawn: dict[str, list[np.ndarray]] = {"weight": [], "bias": []}
        log_ratio = -float(self.log_volume)
        for k, copies in enumerate(self.architecture.copies()):
            for p, part in enumerate(drawn):
                mean, log_std, prior_mean, prior_log_std = (
                    self.arrays[f"layers.{k}.{part}.{name}"]
                    for name in ("mean", "log_std", "prior_mean", "prior_log_std")
                )
                normal = _normal(words(words(self.key, index), 2 * k + p), (copies, *mean.shape))
                deviation = np.exp(log_std) * normal
                if self.axes is not None and (k, part) == (0, "weight"):
                    deviation = deviation @ self.axes.T
                values = mean + deviation
                # Not from the values themselves, in which a large mean can swallow a small noise.
                under_prior = (mean - prior_mean + deviation) / np.exp(prior_log_std)
                log_ratio += float(((under_prior**2 - normal**2) / 2 + prior_log_std - log_std).sum())
                drawn[part].append(values.reshape(-1, *mean.shape[1:]))
        # Its outputs are in units of the weights' noise, and would all look certain as log-odds.
        scale = 1 / max(math.sqrt(np.square(drawn["weight"][-1]).sum(1).mean()), 1.0)
        network = replace(self.blank, weights=tuple(drawn["weight"]), biases=tuple(drawn["bias"]), log_odds_scale=scale)
        return Draw(network, index, log_ratio)


def _normal(key: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    top = words(key, np.arange(math.prod(shape))) >> np.uint64(12)
    return ndtri((top.astype(np.float64) + 0.5) * 2.0**-52).reshape(shape)
