"""What a header says about each kind of step between the cells and the encoder."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool

from pbgnet.errors import InputError
from pbgnet.records import Digest, Number, Positive, Record, Text
from pbgnet.storage.layout import CNN_FEATURES, HOG_DIRECTIONS, HOG_GRID, Layout, Shape, cnn_layout, encoder_layout
from pbgnet.storage.members import AnyMember


class StepRecord(Record):
    """A step, as far as it can be known without running it.

    Attributes:
        kind: Its name in the header.
        reads_tables: Whether it takes a table's cells, missing ones included.
        needs_images: Whether rows must have two or three dimensions.
        fitted_here: Whether it learned from the prior rows.
        in_file: Whether the file holds all that it takes to run it.
        users_own: Whether it is the user's own code, which must be passed again.
    """

    kind: str
    reads_tables: ClassVar[bool] = False
    needs_images: ClassVar[bool] = True
    fitted_here: ClassVar[bool] = False
    in_file: ClassVar[bool] = True
    users_own: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.kind

    @property
    def width(self) -> int | None:
        """How many features it gives, or None if only the step itself can tell."""
        return None

    def layout(self, row_shape: Shape, found: Layout) -> Layout:
        return {}

    def check_exportable(self) -> None:
        if not self.in_file:
            raise InputError(
                f"This model reads its rows through a backbone ({self.kind}), which the ONNX file cannot hold. "
                "Fit with backbone='cnn' or 'hog', or on the features of a backbone that never saw these rows."
            )


@dataclass(frozen=True)
class CnnRecord(StepRecord):
    digest: Digest
    kind: Literal["cnn"] = "cnn"

    fitted_here = True

    @property
    def width(self) -> int:
        return CNN_FEATURES

    def layout(self, row_shape: Shape, found: Layout) -> Layout:
        return cnn_layout(row_shape)


@dataclass(frozen=True)
class HogRecord(StepRecord):
    """With `waves`, the histograms are rotated by `features/waves.py`."""

    kind: Literal["hog"] = "hog"
    waves: StrictBool = False

    @property
    def width(self) -> int:
        return HOG_DIRECTIONS * HOG_GRID**2


@dataclass(frozen=True)
class Probe(Record):
    """What a backbone from outside the file gave for some made-up rows, whose cells lie between `low` and `high`."""

    low: Number
    high: Number
    whole: StrictBool
    output: Annotated[tuple[Number, ...], Field(min_length=1, max_length=4096)]


@dataclass(frozen=True)
class PretrainedRecord(StepRecord):
    """Pixels are taken to (x − `shift`)·`gain` first. `preprocessing` is the model's "own", or format 1's "square"."""

    name: Annotated[Text, Field(min_length=1)]
    revision: Text | None
    gain: Positive
    digest: Digest
    kind: Literal["pretrained"] = "pretrained"
    any_order: StrictBool = False  # whether the digest is the same in any order of the weights
    shift: Number = 0.0
    preprocessing: Literal["own", "square"] = "square"
    probe: Probe | None = None

    in_file = False

    @property
    def title(self) -> str:
        return self.name


@dataclass(frozen=True)
class ModuleRecord(StepRecord):
    digest: Digest
    kind: Literal["module"] = "module"
    probe: Probe | None = None

    needs_images = False
    in_file = False
    users_own = True


@dataclass(frozen=True)
class EnsembleRecord(StepRecord):
    """Learners side by side. Its features are their scores, in order."""

    members: Annotated[tuple[AnyMember, ...], Field(min_length=1, max_length=16)]
    kind: Literal["ensemble"] = "ensemble"

    reads_tables = True
    needs_images = False
    fitted_here = True

    @property
    def title(self) -> str:
        return ", ".join(member.name for member in self.members)

    @property
    def width(self) -> int:
        return sum(member.outputs for member in self.members)

    def layout(self, row_shape: Shape, found: Layout) -> Layout:
        layout: Layout = {}
        for k, member in enumerate(self.members):
            layout |= encoder_layout(f"backbone.{k}.encoder", member.inputs, found) | member.layout(f"backbone.{k}")
        return layout


AnyStep = Annotated[
    CnnRecord | HogRecord | PretrainedRecord | ModuleRecord | EnsembleRecord, Field(discriminator="kind")
]


@dataclass(frozen=True)
class NgramRecord(Record):
    """Each text column becomes `width` buckets of hashed n-grams."""

    width: Annotated[int, Field(strict=True, ge=1, le=1 << 20)]
    kind: Literal["n-grams"] = "n-grams"

    in_file: ClassVar[bool] = True

    @property
    def title(self) -> str:
        return "hashed word and character n-grams"

    def layout(self, columns: int) -> Layout:
        return {"text.weights": ("F32", (columns, 2, self.width))}


@dataclass(frozen=True)
class SentenceRecord(Record):
    """Each text column becomes a pretrained encoder's `width` features. `probe` holds those of some fixed sentences."""

    name: Annotated[Text, Field(min_length=1)]
    revision: Text | None
    digest: Digest
    width: Annotated[int, Field(strict=True, ge=1, le=1 << 20)]
    probe: Annotated[tuple[Number, ...], Field(min_length=1, max_length=4096)]
    kind: Literal["sentences"] = "sentences"
    pooling: Literal["mean", "cls"] | None = None  # format 2 has none, and a digest of the weights in order

    in_file: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.name

    def layout(self, columns: int) -> Layout:
        return {}


AnyText = Annotated[NgramRecord | SentenceRecord, Field(discriminator="kind")]
