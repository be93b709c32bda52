"""An encoder's features, as docs/model-file.md specifies them."""

from typing import Any

import numpy as np
from scipy import sparse

from pbgnet.sample.rows import dense

_LARGEST = 1e12


def encode(e: dict[str, np.ndarray], cells: Any) -> Any:
    """Sparse rows stay sparse where they can."""
    if "source" not in e:
        return _scale(e, cells, fill=True)
    x = dense(cells[:, e["source"]]).astype(np.float64)
    x = np.where(np.isnan(e["match"]), x, x == e["match"])
    x = np.where(np.isnan(x), e["fill"], ((x - e["shift"]) * e["gain"]).clip(e["low"], e["high"])) - e["center"]
    x = _scale(e, x @ e["basis"] if "basis" in e else x)
    if "tail" not in e:
        return x
    tail = _scale(e, cells[:, e["tail"][0] : e["tail"][1]], fill=True)
    return (
        sparse.csr_array(sparse.hstack([sparse.csr_array(x), tail])) if sparse.issparse(tail) else np.hstack([x, tail])
    )


def _scale(e: dict[str, np.ndarray], values: Any, *, fill: bool = False) -> Any:
    values = values.astype(np.float64)
    if sparse.issparse(values):
        values.sum_duplicates()
        values.data = _scale(e, values.data, fill=fill)
        return values
    values = np.nan_to_num(values) if fill else values
    return (values * e["scale"]).clip(-_LARGEST, _LARGEST).astype(np.float32).astype(np.float64)
