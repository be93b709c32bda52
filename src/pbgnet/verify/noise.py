"""The keyed random numbers of docs/model-file.md."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pbgnet.model.model import Model
from pbgnet.model.record import Fit
from pbgnet.records import stored_arrays

_AT_ONCE = 1 << 15  # numbers; their working arrays stay in the cache


def key(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:8], "little")


def word(keys: ArrayLike, positions: ArrayLike) -> np.ndarray:
    """SplitMix64, broadcast. The result is an array, whose arithmetic wraps without a warning."""
    z = np.array(keys, np.uint64, ndmin=1) + (np.array(positions, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15
    z ^= z >> 30
    z *= 0xBF58476D1CE4E5B9
    z ^= z >> 27
    z *= 0x94D049BB133111EB
    z ^= z >> 31
    return z


def unit(keys: np.ndarray, count: int) -> np.ndarray:
    """(keys, count) numbers in (0, 1): exactly (1 + uniform)/2."""
    result, step, positions = np.empty((len(keys), count)), max(1, _AT_ONCE // count), np.arange(count)
    for start in range(0, len(keys), step):
        top = word(keys[start : start + step, None], positions) >> 12
        result[start : start + step] = (top.view(np.int64) + 0.5) * 2.0**-52
    return result


def normal(keys: np.ndarray, count: int) -> np.ndarray:
    """(keys, count) standard normal numbers: √2·erf⁻¹(u) is Φ⁻¹((1 + u)/2)."""
    return ndtri(unit(keys, count))


def bound_rows(fit: Fit, prior_rows: int, groups: np.ndarray | None) -> np.ndarray:
    """The bound rows' positions in the data, in the order that numbers their sampled terms."""
    units = np.arange(fit.rows) if groups is None else groups
    if fit.pasted:
        units[fit.arrays["copies"]] = fit.arrays["originals"]
    return np.lexsort((units,) if fit.clock else (units, word(key(fit.seed, "split"), units)))[prior_rows:]


def bound_groups(fit: Fit, groups: np.ndarray) -> np.ndarray:
    """What counts as one independent draw, from the bound rows' groups or runs."""
    if fit.run_length == 1:
        return groups
    runs = len(np.unique(groups))
    return (groups - groups.min()) * max(runs // fit.run_length, 1) // runs


def frozen_seed(model: Model) -> int:
    """The seed of the noise that claims rest on."""
    fit, arrays = model.fit, stored_arrays(model)
    if model.legacy.noise_seed is not None:
        return model.legacy.noise_seed
    frozen = sorted(name for name in arrays if not name.startswith(("deployed.", "split.")))
    content = (name.encode() + arrays[name].tobytes() for name in frozen)
    digest = hashlib.sha256(f"{fit.fingerprint}/{fit.prior_rows}".encode())
    for part in content:
        digest.update(part)
    return key(fit.seed, digest.hexdigest())
