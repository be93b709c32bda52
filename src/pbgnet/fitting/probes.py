"""A test that the user's code treats each row alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pbgnet.errors import VoidCertificateError
from pbgnet.tables.rows import dense, take_rows

_PROBED_ROWS = 8
PROBE_TOLERANCE = 1e-3  # of a feature's size; float32's rounding varies far less with the batch
_LAST_DIGITS = 1e-6


def check_row_by_row(run: Callable[[Any], Any], X: Any, name: str) -> None:
    """Refuse the user's code if it is random, or lets one row affect another."""

    def output(rows: Any) -> np.ndarray:
        return np.nan_to_num(dense(run(take_rows(X, rows)))).astype(np.float64)

    together = output(slice(0, _PROBED_ROWS))
    count, sizes = len(together), np.abs(together).max(0)
    alone = np.concatenate([output(slice(k, k + 1)) for k in range(count)])
    # Among copies of itself a row is rounded as it was among the others, so each column can be judged by its own size.
    among_copies = np.stack([output(np.full(count, k))[k] for k in range(count)])
    by_column = PROBE_TOLERANCE * np.ptp(together, axis=0) + _LAST_DIGITS * sizes
    if (np.abs(together - among_copies) > by_column).any() or np.abs(
        together - alone
    ).max() > PROBE_TOLERANCE * sizes.max():
        raise VoidCertificateError(
            f"The {name} gives a row other outputs in a batch than alone. "
            "Remove whatever is random or mixes rows, such as a mean over the batch."
        )
