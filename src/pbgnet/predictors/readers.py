"""From a user's rows to the cells that layers take: a table's columns and text, and any code from outside the file.

A model file holds no code, so it names an outside model, and pins it by its weights and by what it computes.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool
from scipy import sparse

from pbgnet.errors import InputError
from pbgnet.records import NOT_IN_JSON, Digest, Layout, Number, Positive, Record, Stored, Text, require
from pbgnet.tables.columns import Column, match_columns
from pbgnet.tables.rows import as_rows, dense, refuse_infinite
from pbgnet.tables.schema import has_names
from pbgnet.tables.texts import count_ngrams, ngram_features, table_cells, texts_of

# Enough buckets to tell two texts apart.
_IDENTIFYING_BUCKETS = 256

Pin = Annotated[tuple[Number, ...], Field(min_length=1, max_length=4096)]
TextWidth = Annotated[int, Field(strict=True, ge=1, le=1 << 20)]
Running = Annotated[Any, NOT_IN_JSON]
"""What runs an outside model, once that is loaded."""


@dataclass(frozen=True, eq=False)
class Ngrams(Stored):
    """Each text column becomes `width` buckets of hashed n-grams, which have `weights`."""

    width: TextWidth
    kind: Literal["n-grams"] = "n-grams"

    prefix, title = "text", "hashed word and character n-grams"

    def embed(self, column: int, texts: list[str], device: str = "cpu") -> Any:
        return ngram_features(texts, self.arrays["weights"][column])

    @property
    def columns(self) -> int:
        return np.size(self.arrays.get("weights", ())) // (2 * self.width)

    def layout(self) -> Layout:
        return {"weights": ("float32", (self.columns, 2, self.width))}


@dataclass(frozen=True, eq=False)
class Sentences(Record):
    """Each text column becomes a pretrained encoder's `width` features. `probe` holds those of some fixed sentences."""

    name: Annotated[Text, Field(min_length=1)]
    revision: Text | None
    digest: Digest
    width: TextWidth
    probe: Pin
    pooling: Literal["mean", "cls"] | None = None  # None is for `storage/old/`
    kind: Literal["sentences"] = "sentences"
    encoder: Running = None

    @property
    def title(self) -> str:
        return self.name

    def embed(self, column: int, texts: list[str], device: str = "cpu") -> np.ndarray:
        return self.encoder.embed(texts, device)


@dataclass(frozen=True)
class Probe(Record):
    """What a backbone from outside the file gave for some made-up rows, whose cells lie between `low` and `high`."""

    low: Number
    high: Number
    whole: StrictBool
    output: Pin


@dataclass(frozen=True, eq=False)
class PretrainedBackbone(Record):
    """A frozen torch module under the layers: a "pretrained" image model, or the user's own "module".

    Its inputs are (x − `shift`)·`gain`. `any_order` and `preprocessing` have other values only for `storage/old/`.
    """

    kind: Literal["pretrained", "module"]
    digest: Digest
    name: Text | None = None
    revision: Text | None = None
    gain: Positive = 1.0
    shift: Number = 0.0
    any_order: StrictBool = True
    preprocessing: Literal["own", "square"] = "own"
    probe: Probe | None = None
    module: Running = None

    @property
    def users_own(self) -> bool:
        return self.kind == "module"

    @property
    def title(self) -> str:
        return self.name or self.kind

    def features(self, rows: Any, device: str = "cpu") -> np.ndarray:
        """(rows, features) in float32."""
        from pbgnet.predictors.pretrained import run_backbone

        return run_backbone(self, dense(rows), device)

    def check(self) -> None:
        plain = not self.name and (self.gain, self.shift) == (1, 0)
        require(plain if self.users_own else self.name, "its backbone's name or gain does not fit its kind")


@dataclass(frozen=True, eq=False)
class Reader:
    """A table's cells as numbers. Without `columns`, the model was fitted on numbers, and an array passes as it is."""

    columns: tuple[Column, ...] | None = None
    text: Ngrams | Sentences | None = None

    def read(self, rows: Any, device: str = "cpu", *, new: bool = False) -> Any:
        """`rows` must be lined up by the schema. `new` ones may be written otherwise than the training rows were."""
        if not isinstance(rows, pd.DataFrame):
            return rows
        return table_cells(rows, self.columns, partial(self.text.embed, device=device) if self.text else None, new=new)

    def identities(self, rows: Any, cells: Any) -> Any:
        """What tells these rows apart, to the last bit in any batch. `cells` is what `read` gave for them."""
        if not isinstance(self.text, Sentences) or self.columns is None:
            return cells
        counts = [count_ngrams(texts, _IDENTIFYING_BUCKETS)[0].toarray() for texts in texts_of(rows, self.columns)]
        return np.hstack([cells[:, : len(self.categories or ())], *counts], dtype=np.float64)

    def views(self, rows: Any, cells: Any) -> list[Any]:
        """Each way in which a row can be recognised later. It is the same row with its text edited or left out."""
        others = [j for j, column in enumerate(c for c in self.columns or () if c.used) if column.kind != "text"]
        whole = self.identities(rows, cells)
        return [whole, dense(cells[:, others])] if self.text and others else [whole]

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns that it picks by name, if it does."""
        return None if self.columns is None else tuple(column.name for column in self.columns)

    @property
    def categories(self) -> tuple[int | None, ...] | None:
        """Of its cells, as in `Sample`."""
        if self.columns is None:
            return None
        return tuple(len(c.categories) if c.kind == "category" else None for c in self.columns if c.used)


@dataclass(frozen=True, eq=False)
class Transformer(Reader):
    """A user's fitted scikit-learn transformer, which no file can hold."""

    fitted: Any = None
    fitted_names: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.fitted_names

    @property
    def title(self) -> str:
        return type(self.fitted).__name__

    def read(self, rows: Any, device: str = "cpu", *, new: bool = False) -> Any:
        if self.fitted_names and has_names(rows):
            rows = match_columns(rows, self.fitted_names)
        try:
            cells = self.fitted.transform(rows)
        except ValueError as error:
            raise InputError(
                f"The preprocessor, which is fitted on the prior rows alone, cannot transform other rows: {error}. "
                "Let it accept unseen values, as with handle_unknown='ignore'."
            ) from error
        cells = as_rows(cells if sparse.issparse(cells) else np.asarray(cells, np.float64))
        refuse_infinite(cells)
        return cells
