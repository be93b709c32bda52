"""The parameters of the networks, and which of them have an effect together."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, StrictBool, StrictInt
from pydantic_core import PydanticKnownError

from pbgnet.claims.basis import Pretraining
from pbgnet.errors import InputError
from pbgnet.fitting.settings import Settings
from pbgnet.limits import MAX_HIDDEN_LAYERS, MAX_PASSES, MAX_WIDTH
from pbgnet.model.goals import AboveZero, Amount, plain
from pbgnet.model.model import Model
from pbgnet.model.record import PriorRecipe
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.predictors.architectures import Activation, Architecture, GaussianArchitecture, SignArchitecture, Width
from pbgnet.records import must_be, require
from pbgnet.tables.names import listing
from pbgnet.tables.seen import Seen

SEARCHABLE = (
    "hidden_layer_sizes",
    "activation",
    "conv_channels",
    "prior",
    "prior_fraction",
    "prior_scale",
    "pretraining",
    "prior_epochs",
    "prior_learning_rate",
    "preprocessor",
    "learn_variance",
    "method",
    "draws",
    "learning_rate",
    "epochs",
    "batch_size",
    "weight_decay",
)

# The share of the rows for a learned prior. More would improve it a little, and leave fewer rows for the bound.
_LEARNED_FRACTION = 0.4
# Convolutions gain more from each further row.
_CNN_FRACTION = 0.55
# A random prior's preprocessing needs at least this many rows to tell a column's kind.
_FEWEST_PREPROCESSING_ROWS = 10


def _as_widths(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return tuple(map(plain, value)) if hasattr(value, "__iter__") else (value,)


def _having(method: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not hasattr(value, method):
            raise PydanticKnownError("callable_type")
        return value

    return AfterValidator(check)


_WIDTHS = must_be(f"a tuple of at most {MAX_HIDDEN_LAYERS} widths, each from 1 to {MAX_WIDTH:,}")
Widths = Annotated[tuple[Width, ...], Field(max_length=MAX_HIDDEN_LAYERS)]
Draws = Annotated[Annotated[StrictInt, Field(ge=1, le=10**7)] | None, must_be("a whole number from 1 to 10,000,000")]
BatchSize = Annotated[Annotated[StrictInt, Field(ge=1, le=10**9)] | None, must_be("a whole number from 1 to 10⁹")]
Passes = Annotated[
    Annotated[StrictInt, Field(ge=1, le=MAX_PASSES)] | None, must_be(f"a whole number from 1 to {MAX_PASSES:,}")
]
Function = Callable[..., Any]
Preprocessor = Annotated[
    Literal["auto", "standard"] | Annotated[Any, _having("transform")] | None,
    must_be("'auto', 'standard', None or a scikit-learn transformer"),
]
Backbone = Annotated[
    InstanceOf[str] | InstanceOf[os.PathLike] | InstanceOf[torch.nn.Module] | None,
    must_be("'cnn', 'hog', a torch module or a pretrained model's name"),
]


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """The fields are `PBGNetClassifier`'s and `GaussianNetClassifier`'s parameters."""

    family: type[Architecture] = GaussianArchitecture
    hidden_layer_sizes: Annotated[Literal["auto"] | Widths, BeforeValidator(_as_widths), _WIDTHS] = "auto"
    activation: Activation | None = None
    conv_channels: Annotated[Widths, BeforeValidator(_as_widths), _WIDTHS] = ()
    prior: Any = "random"  # a name that the family knows, a `Prior`, or the `Model` to transfer from
    objective: Annotated[
        Literal["bound", "linear"] | Function, must_be("'bound', 'linear' or a function of the risk, the KL and n")
    ] = "linear"
    callback: Annotated[Function | None, must_be("a function of the history, or of that and the network")] = None
    learn_variance: Annotated[StrictBool | Literal[0, 1], must_be("True or False")] = False
    method: Literal["exact", "enumerate", "sample"] = "exact"
    draws: Draws = 100
    backbone: Backbone = None
    deploy: Literal["auto", "network", "posterior", "prior"] = "posterior"
    prior_scale: AboveZero = None
    pretraining: Literal["auto", "linear"] = "auto"
    prior_epochs: AboveZero = None
    prior_learning_rate: AboveZero = None
    passes: Passes = None
    sampling_delta: AboveZero = None
    preprocessor: Preprocessor = "auto"
    learning_rate: AboveZero = None
    epochs: AboveZero = None
    batch_size: BatchSize = None
    weight_decay: Annotated[Amount, Field(ge=0, lt=math.inf), must_be("zero or more")] = 0.0

    def _usual_prior_units(self, n: int) -> int:
        if self.distils:
            return max(super()._usual_prior_units(n), 1)
        if self.trains_cnn or self.prior == "learned":
            return max(round((_CNN_FRACTION if self.trains_cnn else _LEARNED_FRACTION) * n), 1)
        if self.preprocessor is None:
            return 0
        return max(min(max(math.ceil(n ** (2 / 3) / 2), _FEWEST_PREPROCESSING_ROWS), n // 4), 1)

    @property
    def certified(self) -> bool:
        return self.family.certified

    @property
    def ignores_useless_text(self) -> bool:
        return False

    @property
    def source(self) -> Model | None:
        """The model that the prior is transferred from."""
        return self.prior if isinstance(self.prior, Model) else None

    @property
    def origin(self) -> Pretraining | None:
        """What the user said that anything which was trained beforehand had seen."""
        return self.pretrained_on or (self.prior.origin if isinstance(self.prior, Prior) else None)

    @property
    def seen(self) -> tuple[Seen, ...]:
        """What recognises the rows that the prior came from."""
        return self.source.fit.seen if self.source else self.prior.seen if isinstance(self.prior, Prior) else ()

    @property
    def recipe(self) -> PriorRecipe | None:
        """The published method that the prior names."""
        return self.prior if self.prior in self.family.recipes else None

    @property
    def distils(self) -> bool:
        """Whether a learned prior is one wide layer of sign units that imitates a ReLU network, for dense rows."""
        own_choice = self.hidden_layer_sizes == self.pretraining == "auto" and self.backbone is None
        return self.family is SignArchitecture and self.prior == "learned" and own_choice

    @property
    def trains_cnn(self) -> bool:
        return self.backbone == "cnn"

    def idle_parameters(self, classes: int) -> dict[str, str]:
        """The parameters that would have no effect with these settings, each with what it would need."""
        trains_a_prior = self.prior == "learned" or self.source is not None
        sampled = self.family is not SignArchitecture or classes > 2
        hidden = self.hidden_layer_sizes != () and not (isinstance(self.prior, Prior) and len(self.prior.sizes) == 2)
        effects = {
            "method": (hidden, "a hidden layer"),
            "draws": (self.method == "sample", "method='sample'"),
            "weight_decay": (self.objective == "linear", "objective='linear'"),
            "pretraining": (self.prior == "learned", "prior='learned'"),
            "prior_epochs": (trains_a_prior or self.trains_cnn, "prior='learned', or backbone='cnn'"),
            "prior_learning_rate": (trains_a_prior, "prior='learned'"),
            "prior_scale": (self.recipe is None, "a prior whose scale is not chosen by the published method"),
            "passes": (sampled, "more than two classes, since the risk of two is computed exactly"),
            "sampling_delta": (sampled, "more than two classes, since the risk of two is computed exactly"),
        }
        return {name: needs for name, (has_effect, needs) in effects.items() if not has_effect}

    def check(self) -> None:
        named = ("learned", "random", *self.family.recipes)
        require(
            not (self.source and self.source.is_ensemble),
            "An ensemble cannot be a prior. Fit CertifiedClassifier() on the new rows, which gives a tighter bound",
        )
        require(
            isinstance(self.prior, Model | Prior) or (isinstance(self.prior, str) and self.prior in named),
            f"prior is {self.prior!r}, but must be {listing(named)}, a Prior, or a model fitted on another task",
        )
        super().check()
        if isinstance(self.prior, Prior):
            same = self.hidden_layer_sizes in ("auto", self.prior.sizes[1:-1]) and not self.conv_channels
            require(same and not self.prior_scale, "A Prior brings its own layers and variances. Leave those out")
            require(
                self.prior.origin == "other data" or (self.preprocessor is None and self.backbone is None),
                "Behind a preprocessor or a backbone, a Prior's origin cannot be tested. Leave those out; or if the "
                "prior never saw these rows, give it pretrained_on='other data'",
            )
            require(
                not self.prior.by_weight or (self.learn_variance and self.objective != "linear"),
                "A Prior with a variance for each weight needs learn_variance=True, and an objective with a KL",
            )
        require(
            self.method != "enumerate" or not self.distils,
            "method='enumerate' sums over every pattern of a hidden layer, and the automatic one is far too wide for "
            "that. Name a narrow one, such as hidden_layer_sizes=(8,)",
        )
        require(
            self.sampling_delta is None or self.sampling_delta < self.delta,
            f"sampling_delta is {self.sampling_delta!r}, but must be below delta, of which it is a part",
        )
        require(
            self.deploy != "prior" or self.prior == "learned" or isinstance(self.prior, Model | Prior),
            "deploy='prior' predicts with a learned prior. Set prior='learned', or leave deploy out",
        )
        require(
            not self.recipe or (self.objective == "bound" and self.learn_variance and not self.conv_channels),
            f"prior={self.recipe!r} is a dense method with objective='bound' and learn_variance=True",
        )
        require(
            self.backbone is None or not self.conv_channels,
            "conv_channels reads images, and a backbone leaves none. Choose one of the two",
        )


def _settings(parameters: dict[str, Any]) -> NetworkSettings:
    fields = dict(parameters)
    if callable(fields.get("objective")):  # a plan must be hashable, and a user's object need not be
        fields["objective"] = partial(fields["objective"])
    if "prior" in fields:
        fields["prior"] = getattr(fields["prior"], "model_", fields["prior"])
    if isinstance(fields.get("prior"), Prior) and fields["preprocessor"] == "auto":  # its weights are for X as it is
        fields["preprocessor"] = None
    return NetworkSettings.of_parameters(fields)


def candidate_settings(parameters: dict[str, Any], listed: Any) -> list[NetworkSettings]:
    """The settings of each candidate that the user `listed`, or of the estimator alone."""
    if listed is None:
        return [_settings(parameters)]
    if not (hasattr(listed, "__len__") and len(listed) > 0 and all(isinstance(c, Mapping) for c in listed)):
        raise InputError(
            f"candidates is {listed!r}, but must be a list of dicts, such as [{{'hidden_layer_sizes': (8,)}}], "
            "or a ParameterGrid."
        )
    allowed = [name for name in SEARCHABLE if name in parameters]
    for name in (name for candidate in listed for name in candidate if name not in allowed):
        raise InputError(f"A candidate's key is {name!r}, but must be one of {', '.join(allowed)}.")
    if any(not isinstance(candidate.get("prior", ""), str) for candidate in listed):
        raise InputError("A fitted model cannot be a candidate's prior. Pass it as the estimator's own `prior`.")
    return [_settings({**parameters, **candidate}) for candidate in listed]


def refuse_idle_parameters(candidates: list[NetworkSettings], classes: int) -> None:
    """A parameter that was set must have an effect on at least one candidate."""
    idle, unset = [s.idle_parameters(classes) for s in candidates], NetworkSettings()
    for name, needs in idle[0].items():
        values = [getattr(s, name) for s in candidates if getattr(s, name) != getattr(unset, name)]
        if values and all(name in each for each in idle):
            raise InputError(f"{name}={values[0]!r} would have no effect here. It needs {needs}. Leave it out.")
