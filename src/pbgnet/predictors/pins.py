"""Pinning an outside model by its weights, and by what it computes, since the same weights can be run in many ways."""

import hashlib
import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.errors import VoidCertificateError
from pbgnet.predictors.readers import Probe
from pbgnet.tables.keys import derive_key, words

Run = Callable[[np.ndarray], np.ndarray]

_ROWS = 4
_KEPT_FEATURES = 256
_TOLERANCE = 1e-3  # of a feature's size, or the usual one's; float32's rounding differs far less between machines


def weights_digest(module: nn.Module) -> str:
    """Tells whether a module that is passed again is the one that was certified."""
    return joint_digest(each for each in module.state_dict().values() if isinstance(each, Tensor))


def pretrained_digest(module: nn.Module) -> str:
    """The same in any order of the weights, which transformers changes from one release to another."""
    return hashlib.sha256(
        "".join(sorted(joint_digest([each]) for each in pretrained_weights(module).values())).encode()
    ).hexdigest()


def pretrained_weights(module: nn.Module) -> dict[str, Tensor]:
    """Without the pooler, which is not run, and which a checkpoint may leave random."""
    return {name: each for name, each in module.state_dict().items() if ".pooler." not in f".{name}"}


def joint_digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        values = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        digest.update(values.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def require_same_weights(same: bool) -> None:
    if not same:
        raise VoidCertificateError(
            "This backbone's weights differ from those that the model was certified with. Use the same weights."
        )


def take_probe(run: Run, row_shape: tuple[int, ...], low: float, high: float, *, whole: bool) -> Probe:
    return Probe(low, high, whole, pin(lambda: run(_rows(row_shape, low, high, whole))))


def check_probe(run: Run, row_shape: tuple[int, ...], probe: Probe) -> None:
    check_pin(probe.output, run(_rows(row_shape, probe.low, probe.high, probe.whole)))


def pin(features: Callable[[], np.ndarray]) -> tuple[float, ...]:
    """A short record of the features, if they are the same twice."""
    with torch.random.fork_rng(devices=[]):  # even a random module must leave the generator as it was
        first, second = _shortened(features()), _shortened(features())
    if not _agree(first, second):
        raise VoidCertificateError(
            "The backbone is random even in eval mode, so it gives a row other features each time. Remove whatever "
            "is random, such as dropout or a mask of patches, or choose another backbone."
        )
    return tuple(first.tolist())


def is_pinned(pinned: tuple[float, ...], features: np.ndarray) -> bool:
    return _agree(np.array(pinned), _shortened(features))


def check_pin(pinned: tuple[float, ...], features: np.ndarray) -> None:
    if not is_pinned(pinned, features):
        raise VoidCertificateError(
            "This backbone has the certified weights, but computes other features from them. Use the same module, "
            "or the same configuration, preprocessor_config.json and release of transformers."
        )


def _agree(stored: np.ndarray, found: np.ndarray) -> bool:
    sizes = np.abs(stored) + np.sqrt(np.mean(np.square(stored)))
    return stored.shape == found.shape and bool(np.all(np.abs(found - stored) <= _TOLERANCE * sizes))


def _rows(row_shape: tuple[int, ...], low: float, high: float, whole: bool) -> np.ndarray:
    """Rows of noise on a slope, so that a crop, a flip or another order of the channels shows."""
    cells = math.prod(row_shape)
    noise = words(derive_key(0, "probe"), np.arange(_ROWS * cells)).reshape(_ROWS, cells) / 2.0**64
    noisy = np.linspace(0.25, 1, _ROWS)[:, None]
    rows = low + (high - low) * (noisy * noise + (1 - noisy) * np.linspace(0, 1, cells))
    return (rows.round() if whole else rows).reshape(_ROWS, *row_shape)


def _shortened(features: np.ndarray) -> np.ndarray:
    """Sums of neighbours, so that every feature counts."""
    parts = np.array_split(features.astype(np.float64), min(_KEPT_FEATURES, features.shape[1]), 1)
    return np.concatenate([part.sum(1) for part in parts])
