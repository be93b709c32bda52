"""An estimator's parameters as one checked record. A learner that has more of them adds a subclass."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, InstanceOf, StrictBool

from pbgnet.claims.basis import Pretraining
from pbgnet.devices import check_device
from pbgnet.errors import InputError
from pbgnet.model.goals import Fraction, Request
from pbgnet.model.model import Model
from pbgnet.records import must_be, require
from pbgnet.tables.seen import Seen

TRAINING_FRACTION = 0.6
"""The share of the rows that train a model with a hold-out bound. From 40% to 70%, the bound changes little."""
# The ensemble cannot train on more.
_MOST_TRAINING_ROWS = 300_000
IMAGE_BACKBONES = ("cnn", "hog")

_UNSAVED = re.compile(r"<\w+>")  # what a model file holds in place of an object


def _quick(value: Any) -> Any:
    return os.environ.get("PBGNET_QUICK", "0") not in ("", "0") if value is None else value


@dataclass(frozen=True)
class Settings(Request):
    """The fields are the estimators' parameters. A default is what an estimator that lacks the parameter behaves as."""

    prior_fraction: Fraction = None
    preprocessor: Any = "auto"
    column_types: Annotated[InstanceOf[Mapping] | None, must_be("a dict")] = None
    backbone: Any = None
    quick: Annotated[StrictBool, BeforeValidator(_quick), must_be("True, False or None")] = False
    pretrained_on: Literal["other data"] | None = None
    n_jobs: Any = None
    device: Annotated[str, BeforeValidator(check_device)] = "cpu"

    @classmethod
    def of_parameters(cls, parameters: dict[str, Any]) -> Self:
        for name, value in parameters.items():
            if isinstance(value, str) and _UNSAVED.fullmatch(value):
                raise InputError(
                    f"{name} was a {value[1:-1]}, which a model file does not hold. To fit a loaded model again, "
                    f"pass it once more: model.set_params({name}=...)."
                )
        return cls.of(parameters)

    def prior_units(self, n: int) -> int:
        """How many of n rows, or of n groups, are kept from the bound. At least one stays."""
        count = self._usual_prior_units(n) if self.prior_fraction is None else max(round(self.prior_fraction * n), 1)
        return min(count, n - 1)

    def _usual_prior_units(self, n: int) -> int:
        return min(round(TRAINING_FRACTION * n), _MOST_TRAINING_ROWS)

    @property
    def certified(self) -> bool:
        """Whether the fit gives a certificate."""
        return True

    @property
    def ignores_useless_text(self) -> bool:
        """Whether the learner can. Otherwise a text column that tells nothing is left out."""
        return True

    @property
    def source(self) -> Model | None:
        """The model that a prior is transferred from."""
        return None

    @property
    def origin(self) -> Pretraining | None:
        """What the user said that anything which was trained beforehand had seen."""
        return self.pretrained_on

    @property
    def seen(self) -> tuple[Seen, ...]:
        """What recognises the rows that a prior came from."""
        return ()

    @property
    def names_pretrained_model(self) -> bool:
        return isinstance(self.backbone, str | os.PathLike) and self.backbone not in IMAGE_BACKBONES

    def check(self) -> None:
        super().check()
        require(
            self.backbone != "trees",
            "There is no backbone 'trees', since the ensemble alone has a tighter bound. Use CertifiedClassifier(), or "
            "run `pbgnet fit` without --backbone",
        )


def fewest_prior_units(candidates: list[Settings], n: int) -> int:
    """How many of n rows or groups every candidate keeps from its bound."""
    return min(0 if s.source else s.prior_units(n) for s in candidates)
