"""An ensemble's scores, as docs/model-file.md specifies them."""

from typing import Any

import numpy as np

from pbgnet.sample.rows import dense
from pbgnet.storage import ModelFile
from pbgnet.storage.members import ForestRecord, NetworksRecord
from pbgnet.storage.steps import EnsembleRecord
from pbgnet.verify.encoding import encode

_VOTE_FLOOR = 0.02


def ensemble_scores(file: ModelFile, record: EnsembleRecord, cells: Any) -> np.ndarray:
    scores = []
    for k, member in enumerate(record.members):
        x, arrays = encode(file.arrays(f"backbone.{k}.encoder"), cells), file.arrays(f"backbone.{k}")
        scores.append(
            _forest(member, arrays, dense(x)) if isinstance(member, ForestRecord) else _networks(member, arrays, x)
        )
    return np.hstack(scores)


def working_numbers(record: EnsembleRecord) -> int:
    """For each row."""
    return max(m.trees if isinstance(m, ForestRecord) else max(m.sizes[1:]) for m in record.members)


def _forest(record: ForestRecord, arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    feature, right, value = arrays["feature"], arrays["right"], arrays["value"].astype(np.float64)
    rows = np.repeat(np.arange(len(x)), record.trees)
    nodes = np.tile(arrays["roots"], len(x))
    moving = np.flatnonzero(feature[nodes] >= 0)
    while len(moving):
        at = nodes[moving]
        nodes[moving] = np.where(x[rows[moving], feature[at]] <= value[at], at + 1, right[at])
        moving = moving[feature[nodes[moving]] >= 0]
    sums = np.zeros((len(x), record.outputs))
    np.add.at(sums, (rows, -1 - feature[nodes]), value[nodes])
    return np.log(np.maximum(sums, 0) + _VOTE_FLOOR) if record.votes else sums


def _networks(record: NetworksRecord, arrays: dict[str, np.ndarray], x: Any) -> np.ndarray:
    total, layers = np.zeros((x.shape[0], record.outputs)), len(record.sizes) - 1
    for copy in range(record.copies):
        values = x
        for k in range(layers):
            values = values @ arrays[f"layers.{k}.weight"][copy].T.astype(np.float64) + arrays[f"layers.{k}.bias"][copy]
            values = np.maximum(values, 0) if k + 1 < layers or record.cut else values
        total += values
    return total / record.copies
