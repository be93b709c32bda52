"""The header of the file that holds a user's own module and its certificate. docs/model-file.md specifies it."""

import os
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, StrictBool

from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Seeger, SingleDraw
from pbgnet.claims.metrics import mix_of
from pbgnet.claims.predictors import NETWORK, VOTE
from pbgnet.limits import MAX_CLASSES
from pbgnet.records import Count, Digest, Positive, PositiveCount, Probability, Record, Text, parse, require, to_json
from pbgnet.storage import envelope

Output = Literal["auto", "logit", "probability"]


@dataclass(frozen=True)
class Varied(Record):
    """A Gaussian parameter. In a subspace it has the shape of its `coordinates`."""

    name: Text
    prior_std: Positive
    coordinates: tuple[PositiveCount, PositiveCount] | None


@dataclass(frozen=True)
class Argument(Record):
    """One argument of a model: a part of the batch ("rows"), all of it ("dict"), or a "constant" `value`.

    A constant that training changed is "varying".
    """

    name: Text
    by_keyword: StrictBool
    kind: Literal["rows", "dict", "constant", "varying"]
    value: StrictBool | int | float | Text | None = None

    def __str__(self) -> str:
        value = repr(self.value) if self.kind == "constant" else self.name
        return f"{self.name}={value}" if self.by_keyword else value


@dataclass(frozen=True)
class Call(Record):
    """How a model is called and read.

    Attributes:
        cast: Which of the inputs get the model's dtype.
        reading: What a single score is. One that may be "either" is a logit, whose row counts as wrong unless it
            would be right as the probability of class 1 too.
    """

    arguments: tuple[Argument, ...]
    cast: Literal["none", "floats", "all"] = "none"
    reading: Literal["logit", "probability", "either"] = "logit"

    def __str__(self) -> str:
        call = f"model({', '.join(map(str, self.arguments))})"
        return f"{call} > 0.5" if self.reading == "probability" else call


@dataclass(frozen=True)
class KeptDraw(Record):
    """The number of the network that was kept, and the key of its noise."""

    index: Count
    key: Annotated[int, Field(strict=True, ge=0, lt=2**64)]


@dataclass(frozen=True)
class ModuleRun(Record):
    """The record of one certification. The fields that a model file's `Fit` has too mean the same.

    Attributes:
        module: The name of its class.
        weights: How many numbers its parameters hold.
        coordinates: How many are Gaussian, in the parameters or in their subspaces.
        posterior: A digest of the Gaussian model's tensors.
        draw: None for the certificate of the whole posterior.
    """

    release: Text
    date: Annotated[Text, Field(pattern=r"^\d{4}-\d\d-\d\d$")]
    module: Text
    weights: PositiveCount
    coordinates: PositiveCount
    parameters: Annotated[tuple[Varied, ...], Field(min_length=1)]
    projection_seed: int
    output: Output
    posterior: Digest
    call: Call
    seed: int
    rows: PositiveCount
    groups: PositiveCount | None
    fingerprint: Digest
    class_counts: tuple[Count, ...]
    warnings: tuple[Text, ...]
    draw: KeptDraw | None
    confusion: tuple[tuple[Count, Count, Count], ...]

    @property
    def description(self) -> str:
        return f"the user's own torch module {self.module}, with Gaussian noise on its weights"


@dataclass(frozen=True)
class ModuleHeader(Record):
    run: ModuleRun
    baseline_risk: Probability
    claims: Annotated[tuple[Claim, ...], Field(min_length=2, max_length=MAX_CLASSES + 1)]
    basis: Basis = field(default_factory=Basis)  # version 1 had none

    @classmethod
    def of(cls, certificate: Certificate) -> "ModuleHeader":
        return cls(certificate.run, certificate.baseline_risk, certificate.claims, certificate.basis)

    @property
    def certificate(self) -> Certificate:
        rule = VOTE if self.run.draw is None else NETWORK
        return Certificate(
            self.claims,
            rule,
            self.baseline_risk,
            self.basis,
            run=self.run,
            description=self.run.description,
            class_mix=mix_of(range(len(self.run.class_counts)), self.run.class_counts),
        )

    def check(self) -> None:
        c, first = self.certificate, self.claims[0]
        if self.run.draw is None:
            whole = isinstance(first.evidence, Seeger) and first.evidence.terms and len(self.claims) == 2
        else:
            drawn = all(isinstance(claim.evidence, SingleDraw) for claim in self.claims)
            whole = drawn and len(self.claims) == 1 + len(self.run.class_counts)
        require(whole and first.n and first.empirical is not None and c.prediction_claim, "its claims are incomplete")
        c.check_ledgers()


def metadata_of(header: ModuleHeader) -> dict[str, str]:
    """Its tensors have a digest of their own, in the header."""
    return envelope.metadata(envelope.MODULE, to_json(header), {})


def read_module_header(path: str | os.PathLike[str]) -> ModuleHeader:
    with envelope.opened(path, envelope.MODULE) as (_, header, _):
        return parse(ModuleHeader, header, "header")
