"""A step of features, and a chain of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from pbgnet.errors import VoidCertificateError
from pbgnet.sample.columns import Column
from pbgnet.sample.rows import dense, take_rows
from pbgnet.sample.sample import PriorSample, Sample
from pbgnet.storage.steps import AnyStep

_PROBED_ROWS = 8
_PROBE_TOLERANCE = 1e-3  # of a feature's size; float32's rounding varies far less with the batch
_LAST_DIGITS = 1e-6


class Step(ABC):
    """One frozen stage between a user's rows and a network. It treats each row alone.

    Attributes:
        users_code: What messages call it, if it runs the user's own code. Such a step is probed.
        part: The prefix of its arrays' names in a model file.
        built_in: Whether it is a backbone that a fixed network can run by itself.
        columns: How it reads a table, if it is the step that does.
        held_out: Fresh from a fit, its output for the first prior rows as parts of it that never saw them give it.
    """

    users_code: ClassVar[str | None] = None
    part: ClassVar[str] = "backbone"
    built_in: ClassVar[bool] = False
    columns: tuple[Column, ...] | None = None
    held_out: np.ndarray | None = None

    def fit(self, prior: PriorSample) -> "Step":
        """A step that is frozen already has nothing to learn, so it is its own `Recipe`."""
        return self

    @abstractmethod
    def transform(self, rows: Any, device: str = "cpu") -> Any: ...

    def read_new(self, rows: Any, device: str) -> Any:
        """`transform`, for rows that may be written in another way than the training rows were."""
        return self.transform(rows, device)

    @property
    def repeats_exactly(self) -> bool:
        """Whether a row's output is the same to the last bit in any batch."""
        return True

    def identities(self, rows: Any, cells: Any) -> Any:
        """What tells these rows apart, to the last bit in any batch. `cells` is its output for them."""
        return cells

    def views(self, rows: Any, cells: Any) -> list[Any]:
        """Each way in which a row can be recognised later, as its `identities` are one."""
        return [self.identities(rows, cells)]

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns that it picks by name, if it does."""
        return None if self.columns is None else tuple(column.name for column in self.columns)

    @property
    def title(self) -> str | None:
        """What a report calls it, if a model file could not describe it."""
        return None

    @property
    def categories(self) -> tuple[int | None, ...] | None:
        """Of its output, as in `Sample`."""
        return None

    def record(self) -> AnyStep | None:
        """What a model file's header says about it, beyond the schema."""
        return None

    def arrays(self) -> dict[str, np.ndarray]:
        """What a model file holds of it."""
        return {}

    def check_savable(self) -> None:  # noqa: B027
        """Refuse a step that a model file cannot hold."""

    def check_exportable(self) -> None:  # noqa: B027
        """Refuse a step that an ONNX file cannot hold."""


class Recipe(Protocol):
    """What makes a step, from the prior rows and nothing else. Equal recipes are fitted once."""

    def fit(self, prior: PriorSample) -> Step: ...


@dataclass(frozen=True, eq=False)
class Stage:
    """Some steps, and the sample as it comes out of the first and out of the last of them.

    `held_out` is the last step's, if it has just been fitted.
    """

    steps: tuple[Step, ...]
    read: Sample
    sample: Sample
    held_out: np.ndarray | None = None

    def then(self, recipe: Recipe, prior: PriorSample, device: str) -> "Stage":
        """One more step, fitted on `prior`, which is this sample's prior half."""
        step = recipe.fit(prior)
        if step.users_code:
            _check_row_by_row(step, self.sample.X, device)
        sample = replace(self.sample, X=step.transform(self.sample.X, device), categories=step.categories)
        return Stage((*self.steps, step), self.read if self.steps else sample, sample, step.held_out)


def _check_row_by_row(step: Step, X: Any, device: str) -> None:
    """Refuse a step that is random, or lets one row affect another."""

    def output(rows: Any) -> np.ndarray:
        return np.nan_to_num(dense(step.transform(take_rows(X, rows), device))).astype(np.float64)

    together = output(slice(0, _PROBED_ROWS))
    count, sizes = len(together), np.abs(together).max(0)
    alone = np.concatenate([output(slice(k, k + 1)) for k in range(count)])
    # Among copies of itself a row is rounded as it was among the others, so each column can be judged by its own size.
    among_copies = np.stack([output(np.full(count, k))[k] for k in range(count)])
    by_column = _PROBE_TOLERANCE * np.ptp(together, axis=0) + _LAST_DIGITS * sizes
    if (np.abs(together - among_copies) > by_column).any() or np.abs(
        together - alone
    ).max() > _PROBE_TOLERANCE * sizes.max():
        raise VoidCertificateError(
            f"The {step.users_code} gives a row other features in a batch than alone. "
            "Remove whatever is random or mixes rows, such as a mean over the batch."
        )
