"""The choices that make a candidate. Those in a `PriorPlan` cost δ; those in a `PosteriorPlan` are free."""

from dataclasses import dataclass, fields
from typing import Any

from pbgnet.families import Architecture
from pbgnet.storage.header import Recipe, Source


@dataclass(frozen=True)
class PriorPlan:
    """How to build one prior. None stands for a default that depends on sizes alone.

    Attributes:
        source: "random", "learned" or "transfer".
        scale: How noisy the prior is; each source says in what units.
        recipe: "bound", or a published method that picks the prior's scale from a grid.
        pretraining: "auto", or "linear" for the paper's PBGNetpre.
        head: For a transfer, the source's class that each class starts from, or None to start afresh.
            If it is empty, the output layer is learned on the prior rows.
        members: If it blends an ensemble, how many scores each member gives.
    """

    architecture: Architecture
    source: Source
    scale: float | None = None
    recipe: Recipe = "bound"
    pretraining: str = "auto"
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    head: tuple[int | None, ...] = ()
    members: tuple[int, ...] = ()

    @property
    def informed(self) -> bool:
        """Whether the prior has learned from data. Its KL is then small, and Catoni's grid is the cheaper theorem."""
        return self.source != "random"

    @property
    def random_scale(self) -> float:
        """A random prior's standard deviation, over that of its initial weights."""
        return self.scale or self.architecture.random_prior_scale


@dataclass(frozen=True)
class PosteriorPlan:
    """How to train a posterior. All fields but `correlated` are the estimators' parameters of the same names."""

    objective: str = "bound"
    learn_variance: bool = True
    method: str = "exact"
    draws: int | None = 100
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    weight_decay: float = 0.0
    correlated: bool = False

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "correlated"]

    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_names()}
