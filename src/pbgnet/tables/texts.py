"""A table with text columns as rows of numbers. Text becomes counts of hashed n-grams (Weinberger et al. 2009).

A hash needs no vocabulary, so a model holds no words.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.tables.cells import IDENTIFIER, read_texts
from pbgnet.tables.columns import Column, match_columns, number_columns, parse_columns

Embed = Callable[[int, list[str]], Any]
"""From a text column's number among the text columns, and its texts, to their features."""


def texts_of(frame: pd.DataFrame, columns: Sequence[Column]) -> list[list[str]]:
    frame = match_columns(frame, [c.name for c in columns], {c.name for c in columns if not c.used})
    return [read_texts(frame.iloc[:, j]) for j, column in enumerate(columns) if column.kind == "text"]


def table_cells(
    frame: pd.DataFrame, columns: Sequence[Column] | None, embed: Embed | None, *, new: bool = False
) -> Any:
    """They are sparse if the texts' features are. `new` is as in `parse_columns`."""
    cells = np.ascontiguousarray(parse_columns(frame, columns or number_columns(frame), new=new))
    if embed is None or columns is None:
        return cells
    parts = [embed(k, texts) for k, texts in enumerate(texts_of(frame, columns))]
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.hstack([sparse.csr_array(cells), *parts], format="csr"))
    return np.hstack([cells, *parts])


# Words add to the characters, which already spell most of them.
_WORD_WEIGHT = 0.6
# A text tells the labels if it does so by this many standard deviations of so many shuffles.
_STANDARD_DEVIATIONS = 3.5
_SHUFFLES = 40
_JUDGING_BUCKETS = 1 << 12


def count_ngrams(texts: list[str], buckets: int) -> tuple[Any, Any]:
    """For tidy texts, 1 + ln(count) of their runs of 1 to 4 characters, and of 1 or 2 words."""
    from sklearn.feature_extraction.text import HashingVectorizer

    def count(padded: list[str], **options: Any) -> Any:
        hasher = HashingVectorizer(n_features=buckets, lowercase=False, norm=None, alternate_sign=False, **options)
        counts = sparse.csr_array(hasher.transform(padded) if padded else (0, buckets))
        counts.data = 1 + np.log(counts.data)
        return counts

    characters = count([text and f" {text} " for text in texts], analyzer="char", ngram_range=(1, 4))
    return characters, count(texts, token_pattern=r"\w+", ngram_range=(1, 2))


def rarity(texts: list[str], buckets: int, groups: np.ndarray | None = None) -> np.ndarray:
    """(2, buckets): the smoothed inverse document frequency of the characters' buckets, and of the words'.

    It is zero where too few texts, or `groups` of them, fall. A model would otherwise show that a name had occurred.
    E-mail addresses, phone numbers and the like are not counted, however many texts have them.
    """
    texts = [IDENTIFIER.sub(" ", text) for text in texts]
    owners, weights = np.arange(len(texts)) if groups is None else groups[: len(texts)], []
    by_owner = sparse.csr_array((np.ones(len(texts)), (owners, np.arange(len(texts)))), shape=(len(texts), len(texts)))
    for counts in count_ngrams(texts, buckets):
        documents, owned = (np.bincount(each.indices, minlength=buckets) for each in (counts, by_owner @ counts))
        weights.append((1 + np.log((1 + len(texts)) / (1 + documents))) * (owned >= FEWEST_TO_KEEP))
    return np.array(weights, np.float32)


def ngram_features(texts: list[str], weights: np.ndarray) -> Any:
    """Sparse rows of length one, or zero for an empty text. `weights` are from `rarity`."""
    counts = count_ngrams(texts, weights.shape[1])
    for each, weight in zip(counts, weights, strict=True):
        each.data *= weight[each.indices]
    return _unit_rows(_unit_rows(counts[0]) + _WORD_WEIGHT * _unit_rows(counts[1]))


def tells_labels(texts: list[str], labels: np.ndarray) -> bool:
    """Whether the classes' texts lie further apart than they do when the labels are shuffled."""
    features, rng = ngram_features(texts, rarity(texts, _JUDGING_BUCKETS)), np.random.default_rng(0)
    weights = 1 / np.sqrt(np.maximum(np.bincount(labels), 1))

    def spread(labels: np.ndarray) -> float:
        sums = sparse.csr_array((weights[labels], (labels, np.arange(len(labels))))) @ features
        return float(np.square(sums.data).sum())

    by_chance = [spread(rng.permutation(labels)) for _ in range(_SHUFFLES)]
    return bool(spread(labels) > np.mean(by_chance) + _STANDARD_DEVIATIONS * np.std(by_chance) + 1e-9)


def _unit_rows(rows: Any) -> Any:
    lengths = np.sqrt(rows.multiply(rows).sum(axis=1))
    rows.data /= np.repeat(np.maximum(lengths, 1e-300), np.diff(rows.indptr))
    return rows
