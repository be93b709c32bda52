"""Noticing that a transferred prior has seen the rows that it is about to be certified on."""

from typing import Any

import numpy as np
from scipy.stats import binom

from pbgnet.errors import VoidCertificateError
from pbgnet.kernels.noise import row_digests
from pbgnet.sample.keys import words
from pbgnet.sample.rows import row_slices

SAMPLED_ROWS = 128  # enough to notice an overlap of a few in a hundred
_BITS = 32  # too few to rebuild a row from
_FALSE_ALARM = 1e-6  # a refusal cannot be overruled, so it must hardly ever be wrong


def short_digests(rows: Any) -> np.ndarray:
    digests = np.concatenate([row_digests(rows[part]) for part in row_slices(rows)])
    return words(digests, 0) >> np.uint64(64 - _BITS)


def shared_rows(
    samples: tuple[tuple[int, ...], ...], views: list[Any], groups: np.ndarray | None
) -> tuple[int, int, int] | None:
    """The first of the samples that the rows, in any of their `views`, hold more of than their repeats explain.

    It gives that sample's number, how many of its digests were found, and how many it has.
    """
    for rows in views:
        digests = short_digests(rows)
        if groups is not None:  # a group's repeats of its own rows say nothing of another group's
            digests = np.unique(np.column_stack([groups.astype(np.uint64), digests]), axis=0)[:, 1]
        n, (digests, counts) = len(digests), np.unique(digests, return_counts=True)
        # Good and Turing's estimate of the chance that an independent row is among these.
        chance = min(1.0, 1 - (int((counts == 1).sum()) - 1) / n + n / 2**_BITS)
        for generation, listed in enumerate(samples):
            sample = np.unique(np.array(listed, np.uint64))
            most = binom.isf(_FALSE_ALARM, min(len(sample), SAMPLED_ROWS), chance)
            if (found := int(np.isin(sample, digests).sum())) > most:
                return generation, found, len(sample)
    return None


def refuse_overlap(samples: tuple[tuple[int, ...], ...], views: list[Any], groups: np.ndarray | None) -> None:
    """The `samples` are of the source's rows, and then of the rows of each model that it was transferred from."""
    if shared := shared_rows(samples, views, groups):
        generation, found, size = shared
        how = "was transferred from one that was fitted" if generation else "was fitted"
        raise VoidCertificateError(
            f"The model given as `prior` {how} on some of these very rows: {found} of a sample of {size} "
            "are here. Leave out the rows that it saw, or use prior='learned', which sets some aside."
        )
