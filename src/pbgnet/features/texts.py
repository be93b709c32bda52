"""The two ways from a text column to features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbgnet.sample.ngrams import ngram_features, rarity
from pbgnet.storage.steps import AnyText, NgramRecord, SentenceRecord

# More buckets gained nothing on 13,000 texts.
_BUCKETS = 1 << 14
# Many text columns get fewer each, so that a network above them stays small.
_MOST_BUCKETS_IN_ALL = 1 << 16
_FEWEST_BUCKETS = 1 << 10
# Frequencies hardly change with more texts.
_MOST_COUNTED_TEXTS = 50_000


class TextFeatures(ABC):
    @abstractmethod
    def embed(self, column: int, texts: list[str], device: str) -> Any: ...

    @abstractmethod
    def record(self) -> AnyText: ...

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True, eq=False)
class Ngrams(TextFeatures):
    """`weights` are (columns, 2, buckets)."""

    weights: np.ndarray

    @classmethod
    def fit(cls, columns: list[list[str]], groups: np.ndarray | None) -> "Ngrams":
        buckets = max(_FEWEST_BUCKETS, min(_BUCKETS, _MOST_BUCKETS_IN_ALL // len(columns)))
        return cls(np.stack([rarity(texts[:_MOST_COUNTED_TEXTS], buckets, groups) for texts in columns]))

    def embed(self, column: int, texts: list[str], device: str) -> Any:
        return ngram_features(texts, self.weights[column])

    def record(self) -> NgramRecord:
        return NgramRecord(self.weights.shape[2])

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights}


class Sentences(TextFeatures):
    """A pretrained encoder: the one of that name, or the very one that a record describes."""

    def __init__(self, source: str | SentenceRecord) -> None:
        from pbgnet.nn.sentences import SentenceEncoder

        self.encoder = SentenceEncoder(source) if isinstance(source, str) else SentenceEncoder.restore(source)

    def embed(self, column: int, texts: list[str], device: str) -> np.ndarray:
        return self.encoder.embed(texts, device)

    def record(self) -> SentenceRecord:
        return self.encoder.record()


def restore_text(record: AnyText | None, arrays: dict[str, np.ndarray]) -> TextFeatures | None:
    if record is None:
        return None
    return Ngrams(arrays["weights"]) if isinstance(record, NgramRecord) else Sentences(record)
