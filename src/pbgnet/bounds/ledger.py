"""How δ is divided for a PAC-Bayes bound."""

import math

from pbgnet.claims.ledger import OTHER_PRIORS, OTHER_SCALES, ROUND_DOWN, SAMPLING, THEOREM, Ledger, check_delta
from pbgnet.errors import InputError

# The sampled term is far less sensitive to its δ than the theorem is.
_SAMPLING_FRACTION = 0.1


def divide_delta(
    delta: float,
    priors: int = 1,
    *,
    sampled: bool = False,
    scale_index: int | None = None,
    sampling_delta: float | None = None,
    each_sampled: bool = False,
) -> Ledger:
    """The ledger of the winner among `priors` priors with equal shares.

    A `sampled` risk is drawn afresh for the winner alone, so it is paid for once, unless the winner was
    picked after `each_sampled` its own. A prior whose scale is number j = `scale_index` of an endless grid
    keeps 6/(π²j²) of its share.
    """
    ledger = Ledger(check_delta(delta))
    if priors < 1 or (scale_index is not None and scale_index < 1):
        raise InputError("The number of priors and the index of a prior scale both start at 1.")
    sampling = 0.0
    if sampled:
        sampling = _SAMPLING_FRACTION * delta if sampling_delta is None else sampling_delta
        if not 0 < sampling < delta:
            raise InputError(f"sampling_delta is {sampling!r}, but it is a part of delta = {delta}. Lower it.")
    each = (delta - sampling) / priors
    kept = each if scale_index is None else each * 6 / (math.pi * scale_index) ** 2
    rivals_sampling = sampling * (priors - 1) / priors if each_sampled else 0.0
    parts = {
        THEOREM: kept,
        OTHER_SCALES: each - kept,
        OTHER_PRIORS: each * (priors - 1) + rivals_sampling,
        SAMPLING: sampling - rivals_sampling,
    }
    parts = {purpose: part for purpose, part in parts.items() if part > 0}
    shrink = 1.0 if len(parts) == 1 else ROUND_DOWN
    for purpose, part in parts.items():
        ledger = ledger.spend(purpose, part * shrink)
    return ledger
