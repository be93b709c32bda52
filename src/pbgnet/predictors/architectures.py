"""The families of network: each one's shape as a record, and what sets it apart. No torch.

`pacbayes/building.py` makes a family's torch module, and `verify/checker.py` its NumPy twin.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from pbgnet.claims.predictors import AVERAGE, PAIRWISE, VOTE
from pbgnet.errors import InputError
from pbgnet.limits import MAX_DRAWN_WEIGHTS, MAX_DRAWS, MAX_HIDDEN_LAYERS, MAX_WEIGHTS, MAX_WIDTH
from pbgnet.records import Record, require

KERNEL_SIZE = 5
STRIDE = 2

# A random prior's noise, over the size of its initial weights. Units that saturate can take much more.
SATURATING_PRIOR_SCALE = 10.0
_GROWING_PRIOR_SCALE = 3.0

# These are part of the file's format. There is a draw for every two rows, since each tenfold gains less than the last
# and a short fit should stay short, but at least this many.
_FEWEST_DRAWS = 1000
# Draws are fewer where running them all on the bound rows would take
# more multiplications than this, which is some seconds,
_MOST_DRAWN_PRODUCTS = 20_000_000_000
# or where their weights would take more than 80 MB.
_MOST_DRAWN_NUMBERS = 10_000_000

MEAN = "mean"
"""The predictor of a family with no certificate: the network at its mean weights."""

Size = Annotated[int, Field(strict=True, ge=1, le=MAX_WEIGHTS)]
Width = Annotated[int, Field(strict=True, ge=1, le=MAX_WIDTH)]
Activation = Literal["relu", "tanh", "sigmoid", "sign"]


@dataclass(frozen=True)
class Architecture(Record):
    """A network's shape. `sizes` are its dense widths, from the inputs to the outputs.

    Attributes:
        noun: What messages call it.
        certified: Whether it has a posterior, and so a certificate.
        recipes: The published priors that it can have.
        linear_loss_rate: Adam's default rate on the linear loss.
    """

    sizes: Annotated[tuple[Size, ...], Field(min_length=2, max_length=MAX_HIDDEN_LAYERS + 2)]
    activation: str = ""
    channels: Annotated[tuple[Width, ...], Field(max_length=MAX_HIDDEN_LAYERS)] = ()
    image_shape: Annotated[tuple[Size, ...], Field(max_length=3)] = ()
    family: str = ""

    noun: ClassVar[str]
    certified: ClassVar[bool] = True
    recipes: ClassVar[tuple[str, ...]] = ()
    linear_loss_rate: ClassVar[float] = 0.01

    @classmethod
    def of(
        cls, sizes: tuple[int, ...], activation: Activation, channels: tuple[int, ...], image_shape: tuple[int, ...]
    ) -> Self:
        """This family's network for these settings, of which it may have no use for some."""
        return cls(sizes)

    @property
    def predictor(self) -> str:
        """The name of the posterior's rule for `predict`."""
        raise NotImplementedError

    @property
    def random_prior_scale(self) -> float:
        return _GROWING_PRIOR_SCALE

    @property
    def units(self) -> str:
        """What its units are, for a reader."""
        return f"Gaussian weights, {self.activation} units"

    @property
    def ignores_scale(self) -> bool:
        """Whether it is dense, and multiplying a layer by a positive number need change no prediction."""
        return not self.channels and (len(self.sizes) == 2 or self.activation in ("sign", "relu"))

    @property
    def has_votes(self) -> bool:
        """Whether it is a PBGNet whose one output is a weighted vote of hidden units."""
        return self.family == "sign" and self.sizes[-1] == 1 and len(self.sizes) > 2

    def copies(self) -> list[int]:
        """How many independent draws of each layer one network from the posterior holds."""
        return [1] * len(self.weight_shapes())

    def drawn_weight_count(self) -> int:
        layers = zip(self.copies(), self.weight_shapes(), strict=True)
        return sum(copies * (math.prod(shape) + shape[0]) for copies, shape in layers)

    def draw_count(self, n: int) -> int:
        """How many networks `deploy="network"` draws. It depends on sizes alone, so it is fixed beforehand."""
        weights = self.drawn_weight_count()
        # A convolution uses each weight at every position, of which the first has the most.
        products = weights * (math.prod(self.image_shape[1:]) // STRIDE**2 or 1)
        wanted = min(max(n // 2, _FEWEST_DRAWS), MAX_DRAWS)
        return max(1, min(wanted, _MOST_DRAWN_PRODUCTS // (products * n), _MOST_DRAWN_NUMBERS // weights))

    def check_drawable(self) -> None:
        """Refuse a posterior from which no network can be drawn."""
        if not self.certified:
            raise InputError(
                f"This model is {self.noun} to draw from. Fit a PBGNetClassifier or a GaussianNetClassifier."
            )
        if (count := self.drawn_weight_count()) > MAX_DRAWN_WEIGHTS:
            raise InputError(
                f"One network drawn from this posterior has {count:,} weights, and the limit is {MAX_DRAWN_WEIGHTS:,}. "
                "Fit one with fewer or narrower hidden layers: each sign unit has its own copy of the layers below it."
            )

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """Each layer's weight shape, convolutions first."""
        shapes: list[tuple[int, ...]] = []
        width = self.sizes[0]
        if self.channels:
            depth, *sides = self.image_shape
            for out in self.channels:
                shapes.append((out, depth, KERNEL_SIZE, KERNEL_SIZE))
                depth, sides = out, [-(-side // STRIDE) for side in sides]
            width = depth * math.prod(sides)
        for out in self.sizes[1:]:
            shapes.append((out, width))
            width = out
        return shapes

    def weight_count(self) -> int:
        return sum(math.prod(shape) + shape[0] for shape in self.weight_shapes())

    def check(self) -> None:
        require(max(self.sizes[1:-1], default=1) <= MAX_WIDTH, f"it has a layer wider than {MAX_WIDTH:,}")
        require(self._convolutions_fit(), "its convolutions do not fit its family or its inputs")
        require(self.weight_count() <= MAX_WEIGHTS, f"it has over {MAX_WEIGHTS:,} weights")

    def _convolutions_fit(self) -> bool:
        return not self.channels and not self.image_shape

    def __str__(self) -> str:
        convolutions = [f"conv{count}" for count in self.channels]
        return "–".join(map(str, [self.sizes[0], *convolutions, *self.sizes[1:]]))


@dataclass(frozen=True)
class SignArchitecture(Architecture):
    """PBGNet: a tree of sign units, whose average output is exact."""

    activation: Literal["sign"] = "sign"
    family: Literal["sign"] = "sign"

    noun = "a sign network"
    linear_loss_rate = 0.1  # its weights are in units of their noise, and so are larger

    @property
    def predictor(self) -> str:
        return AVERAGE if self.sizes[-1] == 1 else PAIRWISE

    @property
    def random_prior_scale(self) -> float:
        return SATURATING_PRIOR_SCALE

    @property
    def units(self) -> str:
        return "Sign units (PBGNet)"

    def copies(self) -> list[int]:
        return [math.prod(self.sizes[k + 2 : -1]) for k in range(len(self.sizes) - 1)]


@dataclass(frozen=True)
class GaussianArchitecture(Architecture):
    """An ordinary network with Gaussian noise on every weight. Convolutions, if any, come first."""

    activation: Activation = "relu"
    family: Literal["gaussian"] = "gaussian"

    noun = "a Gaussian network"
    recipes = ("dziugaite-roy", "langford-caruana")

    @classmethod
    def of(
        cls, sizes: tuple[int, ...], activation: Activation, channels: tuple[int, ...], image_shape: tuple[int, ...]
    ) -> Self:
        return cls(sizes, activation, channels, image_shape)

    @property
    def predictor(self) -> str:
        return VOTE

    @property
    def random_prior_scale(self) -> float:
        return _GROWING_PRIOR_SCALE if self.activation == "relu" else SATURATING_PRIOR_SCALE

    def _convolutions_fit(self) -> bool:
        if not self.channels:
            return not self.image_shape
        return len(self.image_shape) == 3 and math.prod(self.image_shape) == self.sizes[0]


@dataclass(frozen=True)
class TanhArchitecture(Architecture):
    """The paper's baseline, an ordinary tanh network."""

    activation: Literal["tanh"] = "tanh"
    family: Literal["tanh"] = "tanh"

    noun = "a tanh network, which has no posterior"
    certified = False

    @property
    def predictor(self) -> str:
        return MEAN


AnyArchitecture = Annotated[SignArchitecture | GaussianArchitecture | TanhArchitecture, Field(discriminator="family")]
