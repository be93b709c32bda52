"""A user's scikit-learn transformer as a step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone

from pbgnet.errors import InputError
from pbgnet.features.encoding import Encoder
from pbgnet.features.step import Step
from pbgnet.features.styles import affine_encoder
from pbgnet.sample.columns import match_columns
from pbgnet.sample.rows import as_rows, refuse_infinite
from pbgnet.sample.sample import PriorSample
from pbgnet.sample.schema import has_names

SCALERS = {
    scaler.__name__: scaler
    for scaler in (
        preprocessing.StandardScaler,
        preprocessing.MinMaxScaler,
        preprocessing.MaxAbsScaler,
        preprocessing.RobustScaler,
    )
}


def is_affine(transformer: Any) -> bool:
    """Whether it is two vectors, which a model file can hold."""
    return type(transformer) in SCALERS.values() and not getattr(transformer, "clip", False)


@dataclass(frozen=True, eq=False)
class _UsersRecipe:
    """Two are equal only if they hold the very same object, which need not be hashable."""

    transformer: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and isinstance(other, _UsersRecipe) and other.transformer is self.transformer

    def __hash__(self) -> int:
        return id(self.transformer)


class FitScaler(_UsersRecipe):
    """The recipe that turns an affine scaler into an encoder."""

    def fit(self, prior: PriorSample) -> Encoder:
        cells = prior.take()
        with np.errstate(invalid="ignore"):  # a column without numbers has had its own warning
            fitted = clone(self.transformer).fit(cells)
        zero, one = np.asarray(fitted.inverse_transform(np.outer([0.0, 1.0], np.ones(cells.shape[1]))))
        return affine_encoder(np.nan_to_num(zero), np.nan_to_num(1 / (one - zero)))


class FitTransformer(_UsersRecipe):
    """The recipe for any other transformer. It gets the rows as the user gave them."""

    def fit(self, prior: PriorSample) -> "Transformer":
        rows = prior.take()
        named = isinstance(rows, pd.DataFrame) and all(isinstance(name, str) for name in rows.columns)
        fitted = clone(self.transformer).fit(rows, prior.classes[prior.labels])
        return Transformer(fitted, tuple(rows.columns) if named else None)


@dataclass(frozen=True, eq=False)
class Transformer(Step):
    fitted: Any
    fitted_names: tuple[str, ...] | None

    users_code = "preprocessor"

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.fitted_names

    @property
    def title(self) -> str:
        return type(self.fitted).__name__

    def transform(self, rows: Any, device: str = "cpu") -> Any:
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

    def check_savable(self) -> None:
        raise InputError(
            f"A model file holds no code, so it cannot hold this {self.title}. "
            "Fit with preprocessor='auto', 'standard', None or one of scikit-learn's scalers, or use pickle."
        )

    def check_exportable(self) -> None:
        raise InputError(
            f"This model reads its rows through a {self.title}, which the ONNX file cannot hold. "
            "Fit with preprocessor='auto', 'standard', None or one of scikit-learn's scalers."
        )
