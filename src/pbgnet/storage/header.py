"""The header of format 3, as records. Whether its claims are true is for `verify` to say."""

import reprlib
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Drawn, Tandem
from pbgnet.claims.predictors import DRAW, GIBBS, NETWORK, TESTED, Rule
from pbgnet.claims.questions import TARGET
from pbgnet.claims.targets import Walk
from pbgnet.families import AnyArchitecture
from pbgnet.limits import MAX_SUBGROUPS
from pbgnet.records import Count, Digest, Number, Positive, PositiveCount, Probability, Record, Text, require
from pbgnet.sample.schema import Schema
from pbgnet.sample.seen import Seen
from pbgnet.sample.subgroups import Breakdown
from pbgnet.sample.units import Clock
from pbgnet.storage.layout import (
    AXES,
    Layout,
    check_encoder,
    check_values,
    encoder_layout,
    fixed_layout,
    network_layout,
)
from pbgnet.storage.steps import AnyStep, AnyText, EnsembleRecord, StepRecord

GROUPS = "split.groups"
"""The array of each training row's group or run."""
COPIES = "split.copies"
"""The array of the positions of the rows that are copies."""

Source = Literal["random", "learned", "transfer"]
Recipe = Literal["bound", "dziugaite-roy", "langford-caruana"]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**64)]


@dataclass(frozen=True)
class Prior(Record):
    """Where the prior came from. `scale` is a random prior's, unless its `recipe` took one from a grid."""

    source: Source
    recipe: Recipe
    scale: Positive | None


@dataclass(frozen=True)
class Candidate(Record):
    """One row of the search. Rows with the same `prior` number share one part of δ."""

    prior: Count
    source: Source
    network: Text
    encoding: Text
    prior_rows: Count
    settings: dict[str, JsonValue]
    score: Number | None
    outcome: Literal["chosen", "finalist", "dropped"]


@dataclass(frozen=True)
class Checkpoint(Record):
    """Running averages from training, which draw curves and certify nothing."""

    step: Count
    risk: Number
    kl: Number | None = None
    bound: Number | None = None
    validation: Number | None = None


@dataclass(frozen=True)
class Fit(Record):
    """The record of one fit.

    Attributes:
        release: Of pbgnet.
        prior_rows: How many of the `rows` were kept from the bound.
        fingerprint: Of all the rows and labels.
        noise: What keys the noise that claims rest on: the "posterior" and the seed, or the "seed" alone.
        date: The day of the fit, in UTC.
        class_counts: How many of the rows have each class.
        warnings: Those that the fit gave, without the cells that they quoted.
        groups: How many groups the rows came in, if groups are the independent draws.
        group_column: The column that names them, if one does.
        clock: Where the rows' times came from, if the `groups` are runs of consecutive rows.
        copies: How many rows are copies, which every claim is also computed without.
        searched: How many candidates a search around the estimator chose among. Each has its share of δ.
        seen: The filters of its rows and groups, and then those of each model that its prior was transferred from.
        breakdowns: The subgroups that the deployed predictor has claims on.
        confusion: How often it took one class for another on its bound rows, as (true, predicted, rows).
    """

    release: Text
    seed: Seed
    rows: PositiveCount
    prior_rows: Count
    fingerprint: Digest
    search: Annotated[tuple[Candidate, ...], Field(min_length=1)]
    history: tuple[Checkpoint, ...]
    noise: Literal["seed", "posterior"]
    date: Annotated[Text, Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None = None
    class_counts: tuple[Count, ...] | None = None
    warnings: tuple[Text, ...] | None = None
    groups: PositiveCount | None = None
    group_column: Text | None = None
    clock: Clock | None = None
    copies: Count = 0
    searched: PositiveCount = 1
    seen: tuple[Seen, ...] = ()
    breakdowns: Annotated[tuple[Breakdown, ...], Field(max_length=MAX_SUBGROUPS)] = ()
    confusion: tuple[tuple[Count, Count, Count], ...] = ()

    def check(self) -> None:
        require(self.prior_rows < self.rows, "its prior rows leave no row for the bound")
        require(self.groups or not self.clock, "it is split by time, but has no runs")

    @property
    def needs_groups(self) -> bool:
        """Whether the user gave groups. Runs are counted as groups too."""
        return self.clock.with_groups if self.clock else bool(self.groups)


@dataclass(frozen=True)
class Deployed(Record):
    """The one network that `deploy="network"` runs.

    Attributes:
        prior_rows: How many rows of the split's order do not count in its claims.
        draw: Its number among the networks drawn from the posterior, or None if the prior rows built it.
        log_odds_scale: Takes its outputs to log-odds.
        walk: How its threshold was chosen, if it has a target.
    """

    network: AnyArchitecture
    prior_rows: Count
    draw: Count | None
    log_odds_scale: Positive
    walk: Walk | None = None


@dataclass(frozen=True)
class Claims(Record):
    """All that a `Certificate` holds."""

    rule: Rule
    baseline_risk: Probability
    claims: tuple[Claim, ...]
    basis: Basis = field(default_factory=Basis)

    @classmethod
    def of(cls, certificate: Certificate) -> "Claims":
        rule: Any = certificate.rule
        return cls(rule, certificate.baseline_risk, certificate.claims, certificate.basis)

    def to_certificate(self) -> Certificate:
        return Certificate(self.claims, self.rule, self.baseline_risk, self.basis)

    def check(self) -> None:
        gibbs = [claim for claim in self.claims if claim.predictor == GIBBS]
        require(len(gibbs) == 1 and gibbs[0].n and gibbs[0].empirical is not None, "it needs one measured Gibbs claim")
        require(
            all(claim.predictor not in (DRAW, TESTED) for claim in self.claims),
            "it makes a claim about a network that it lacks",
        )
        deployed = self.to_certificate().prediction_claim
        require(deployed and not isinstance(deployed.evidence, Tandem), "it makes no claim about its own predictions")


@dataclass(frozen=True)
class Header(Record):
    """All of a model but its arrays. `parameters` are the estimator's, and nothing that predicts reads them."""

    parameters: dict[str, JsonValue]
    schema: Schema
    steps: Annotated[tuple[AnyStep, ...], Field(max_length=1)]
    network: AnyArchitecture
    prior: Prior
    certificate: Claims | None
    fit: Fit
    deployed: Deployed | None = None
    text: AnyText | None = None

    @property
    def backbone(self) -> StepRecord | None:
        return self.steps[0] if self.steps else None

    @property
    def rough(self) -> bool:
        """Whether its features' last digits may vary with the batch and the processor."""
        return self.backbone is not None or self.uses_outside_code

    @property
    def uses_outside_code(self) -> bool:
        return any(not part.in_file for part in (*self.steps, self.text) if part is not None)

    @property
    def text_columns(self) -> int:
        return sum(column.kind == "text" for column in self.schema.columns or ())

    @property
    def read_cells(self) -> int:
        """How many cells a row has once it is read."""
        return self.schema.used_cells + (self.text.width * self.text_columns if self.text else 0)

    @property
    def cells(self) -> int | None:
        """How many cells of a row reach the encoder, or None where only the backbone itself can tell."""
        return self.read_cells if self.backbone is None else self.backbone.width

    def check(self) -> None:
        network, prior, schema, classes = self.network, self.prior, self.schema, len(self.schema.classes)
        outputs = network.sizes[-1]
        require(outputs == (1 if classes == 2 else classes), f"it has {outputs:,} output(s) for {classes:,} classes")
        require((self.certificate is not None) == network.certified, "every family but tanh has a certificate")
        if prior.recipe != "bound":
            fits = prior.recipe in network.recipes and prior.source == "random"
            require(fits, "its prior's recipe does not fit the model")
        elif prior.source == "random":
            require(prior.scale is not None, "its random prior has no scale")
        fits = schema.columns is None or schema.row_shape == (len(schema.columns),) or prior.source == "transfer"
        require(fits and self.read_cells != 0, "its columns do not fit its rows")
        for step in self.steps:
            fits = schema.columns is None and (len(schema.row_shape) in (2, 3) or not step.needs_images)
            require(step.reads_tables or (fits and schema.summary is None), "its backbone does not fit its rows")
        require(bool(self.text) == bool(self.text_columns), "its text features do not fit its columns")
        require(len(self.fit.class_counts or schema.classes) == classes, "its class counts do not fit its classes")
        require(all(max(true, said) < classes for true, said, _ in self.fit.confusion), "its confusions name no class")
        claims = self.certificate.claims if self.certificate else ()
        require(all(claim.label in (None, *schema.classes.values) for claim in claims), "a claim names no class")
        require(all(claim.grouped == bool(self.fit.groups) for claim in claims), "a claim counts the wrong units")
        timed = {claim.timed for claim in claims} | {bool(self.fit.clock)}
        timed |= {bool(self.certificate.basis.period)} if self.certificate else set()
        require(len(timed) == 1, "its period does not fit its split")
        self._check_deployed()

    def _check_deployed(self) -> None:
        deployed, c = self.deployed, self.certificate
        claims = [claim for claim in (c.claims if c else ()) if claim.predictor == NETWORK]
        require(
            bool(claims) == bool(deployed) == bool(c and c.rule == NETWORK), "its claims do not fit what it deploys"
        )
        target = deployed.walk.target if deployed and deployed.walk else None
        stated = [(k.risk, k.label, k.bound) for k in (c.claims if c else ()) if k.section == TARGET]
        require(
            stated == ([(target.risk, target.label, target.level)] if target else []), "its target is not its claim"
        )
        if deployed is None:
            return
        drawn = deployed.draw is not None
        require(
            all(isinstance(claim.evidence, Drawn) == drawn for claim in claims), "a theorem does not fit its network"
        )
        require(deployed.prior_rows < self.fit.rows, "its deployed network leaves no row for the bound")
        alike = type(deployed.network) is type(self.network) and deployed.network.sizes[-1] == self.network.sizes[-1]
        same = (deployed.network, deployed.prior_rows, self.fit.noise) == (
            self.network,
            self.fit.prior_rows,
            "posterior",
        )
        require(same if drawn else alike, "its deployed network does not fit its posterior")

    @property
    def _encoders(self) -> dict[str, int]:
        """The name of each encoder above the backbone, and the inputs of the network that it feeds."""
        own = self.deployed is not None and self.deployed.draw is None
        deployed = {"deployed.encoder": self.deployed.network.sizes[0]} if self.deployed and own else {}
        return {"encoder": self.network.sizes[0]} | deployed

    def check_layout(self, found: Layout) -> None:
        """Raise InputError unless the arrays that were `found` are those that the header calls for."""
        expected = network_layout(self.network, found) | (self.text.layout(self.text_columns) if self.text else {})
        require(AXES not in found or self.fit.noise == "posterior", "its noise is not keyed by its axes")
        if self.fit.groups:
            expected[GROUPS] = ("I64", (self.fit.rows,))
        if self.fit.copies:
            expected[COPIES] = ("I64", (self.fit.copies,))
        if (deployed := self.deployed) is not None:
            expected |= fixed_layout(deployed.network, drawn=deployed.draw is not None)
        for name, inputs in self._encoders.items():
            expected |= encoder_layout(name, inputs, found)
        for step in self.steps:
            expected |= step.layout(self.schema.row_shape, found)
        for name in found:
            require(name in expected, f"it has the unknown array {reprlib.repr(name)}")
        for name, entry in expected.items():
            require(name in found, f"it lacks the array {name}")
            require(found[name] == entry, f"the array {name} is {found[name]}, but its header calls for {entry}")

    def check_values(self, tensors: dict[str, np.ndarray]) -> None:
        """Raise InputError unless arrays of the right layout are usable."""
        check_values(tensors)
        if self.fit.groups:
            numbers = np.unique(tensors[GROUPS])
            require(
                len(numbers) == self.fit.groups == numbers[-1] + 1 and numbers[0] == 0, "its groups are misnumbered"
            )
        if self.fit.copies:
            require(
                0 <= tensors[COPIES].min() <= tensors[COPIES].max() < self.fit.rows, "its copies are no rows of its"
            )
        for name, inputs in self._encoders.items():
            check_encoder(tensors, name, self.cells, inputs)
        for k, member in enumerate(self.backbone.members if isinstance(self.backbone, EnsembleRecord) else ()):
            check_encoder(tensors, f"backbone.{k}.encoder", self.read_cells, member.inputs)
            prefix = f"backbone.{k}."
            member.check_values({n.removeprefix(prefix): a for n, a in tensors.items() if n.startswith(prefix)})
