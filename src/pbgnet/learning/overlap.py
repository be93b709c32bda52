"""Noticing that a model has seen the rows that it is about to be certified on, as a prior or by `check`."""

from typing import Any

import numpy as np
from scipy.special import bdtrc

from pbgnet.errors import VoidCertificateError
from pbgnet.kernels.noise import row_digests
from pbgnet.model.model import Model
from pbgnet.sample.keys import words
from pbgnet.sample.rows import row_slices
from pbgnet.sample.units import Units


def refuse_seen(model: Model, views: list[Any], units: Units, subject: str, remedy: str) -> None:
    """`views` are the new rows, as the model's first step recognises them. `subject` is what to call the model."""
    for generation, seen in enumerate(model.fit.seen):
        fitted = f"{subject} {'was transferred from one that was' if generation else 'was'} fitted"
        if share := seen.share_of_rows(views):
            raise VoidCertificateError(f"{fitted} on these rows, or on about {share:.0%} of them. {remedy}")
        if share := seen.share_of_groups(units.ids):
            raise VoidCertificateError(
                f"{fitted} on these groups, or on about {share:.0%} of them, going by their ids. Give groups that it "
                "never saw. If these are other groups whose numbering starts again, give them ids of their own."
            )
    if any(_holds_sample(view, sample, units) for sample in model.old_row_samples for view in views):
        raise VoidCertificateError(f"{subject} was fitted on these rows, or on many of them. {remedy}")


def _holds_sample(rows: Any, sample: tuple[int, ...], units: Units) -> bool:
    """Whether the rows hold more of an old file's 32-bit digests, of up to 128 rows, than their repeats explain."""
    digests = words(np.concatenate([row_digests(rows[part]) for part in row_slices(rows)]), 0) >> np.uint64(32)
    if units.codes is not None:  # a group's repeats of its own rows say nothing of another group's
        digests = np.unique(np.column_stack([units.codes.astype(np.uint64), digests]), axis=0)[:, 1]
    n, (digests, counts) = len(digests), np.unique(digests, return_counts=True)
    chance = min(1.0, 1 - (int((counts == 1).sum()) - 1) / n + n / 2**32)
    listed = np.unique(np.array(sample, np.uint64))
    tried = min(len(listed), 128)
    return bool(bdtrc(min(int(np.isin(listed, digests).sum()), tried) - 1, tried, chance) < 1e-6)
