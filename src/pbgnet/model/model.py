"""Everything that a fit makes, in one frozen value. A model file holds this same record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self, cast

import numpy as np
from pydantic import Field, JsonValue

from pbgnet.certify.decisions import Outputs, Predictions, decide, joined, threshold_of
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.metrics import Prevalence, mix_of
from pbgnet.claims.plan import Plan
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.rule import Requirement
from pbgnet.errors import InputError, NoCertificateError
from pbgnet.model.description import describe_model
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Fit
from pbgnet.model.rules_in_words import describe_predictions, describe_sets, describe_threshold
from pbgnet.predictors.architectures import Architecture
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.layers import run_layers
from pbgnet.predictors.picked import PickedRows
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.predictors.predictor import Backbone, Layers, Predictor
from pbgnet.predictors.readers import Ngrams, PretrainedBackbone, Reader, Sentences, Transformer
from pbgnet.records import NOT_IN_JSON, Record
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.rows import as_rows, flat, slices, take_rows
from pbgnet.tables.schema import Classes, Schema

_ROWS_AT_ONCE = 1 << 16  # so that a table's cells, or a backbone's features, are never all in memory


class Invalid(NamedTuple):
    """Why a model has no certificate, and the predictor that it deploys all the same."""

    reason: str
    rule: str | None


@dataclass(frozen=True)
class Legacy:
    """How a model from an earlier release differs. `storage/old/` fills this in, and a new model has the defaults.

    Attributes:
        noise_seed: The seed of the noise that its claims rest on, if the posterior has no say in it.
        unpaid_rounding: How far its risks may be too low, since it paid nothing for float32's rounding.
        always_seeger: Whether a learned prior has Seeger's bound too.
        without_tables: Whether it has no claims by class.
        caveats: What a reader must know about all that.
        seen: What recognises its training rows, in place of `Fit.seen`.
    """

    noise_seed: int | None = None
    unpaid_rounding: float = 0.0
    always_seeger: bool = False
    without_tables: bool = False
    caveats: tuple[str, ...] = ()
    seen: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Model(Record):
    """rows → `schema` → `reader` → any `pretrained` backbone → cells → `predictor` → predictions.

    Attributes:
        predictor: None where `predict` runs a rule of the `posterior`, such as its vote.
        plan: The claims about `predict`, with their shares of δ. A posterior's own rule has none.
        parameters: The estimator's, once it is saved. Nothing that predicts reads them.
        invalid: Set in place of a certificate that would be false.
    """

    schema: Schema
    predictor: Predictor | None
    certificate: Certificate | None
    posterior: Posterior | None
    fit: Fit
    text: Annotated[Ngrams | Sentences, Field(discriminator="kind")] | None = None
    pretrained: PretrainedBackbone | None = None
    plan: Plan | None = None
    parameters: dict[str, JsonValue] = field(default_factory=dict)
    transformer: Annotated[Transformer | None, NOT_IN_JSON] = None
    invalid: Annotated[Invalid | None, NOT_IN_JSON] = None
    legacy: Annotated[Legacy, NOT_IN_JSON] = field(default_factory=Legacy)

    @property
    def reader(self) -> Reader:
        return self.transformer or Reader(self.schema.columns, self.text)

    @property
    def layers(self) -> Layers:
        """Those of whatever `predict` runs."""
        return cast(Predictor, self.predictor or self.posterior).layers

    @property
    def architecture(self) -> Architecture:
        """Of the posterior, or else of the predictor's last layers."""
        return (self.posterior or cast(Predictor, self.predictor).network).architecture

    @property
    def backbone(self) -> Backbone | PretrainedBackbone | None:
        return self.pretrained or (self.layers[0] if self.layers and isinstance(self.layers[0], Backbone) else None)

    @property
    def prediction_columns(self) -> PredictionColumns | None:
        """If it is set, the model is from outside, and the rows that this one reads are that model's outputs."""
        return self.predictor.prediction_columns if self.predictor else None

    @property
    def is_ensemble(self) -> bool:
        """Whether its backbone is a trained ensemble, and not a layer of fixed units."""
        return isinstance(self.backbone, Ensemble) and not self.backbone.members[0].name.startswith("fixed")

    @property
    def deploys_ensemble(self) -> bool:
        """Whether `predict` runs that ensemble's blend, and no network above it."""
        if not self.is_ensemble or self.predictor is None or self.predictor.draw is not None or self.picks:
            return False
        return self.posterior is None or len(self.predictor.network.architecture.sizes) == 2

    @property
    def picks(self) -> PickedRows | None:
        return self.predictor.picks if self.predictor else None

    @property
    def uses_pretrained_code(self) -> bool:
        return self.pretrained is not None or isinstance(self.text, Sentences)

    @property
    def uses_float32(self) -> bool:
        """Whether its features' last digits may vary with the batch and the processor."""
        return self.backbone is not None or self.uses_pretrained_code

    @property
    def read_cells(self) -> int:
        """How many cells a row has once it is read."""
        return self.schema.used_cells + (self.text.width * self.schema.text_columns if self.text else 0)

    @property
    def rule(self) -> str:
        """The name of the predictor that `predict` runs."""
        named = self.certificate or self.invalid
        return (named.rule if named else None) or self.require_posterior().architecture.predictor

    @property
    def prior_source(self) -> str:
        """Without a posterior, all that there is was learned on the prior rows."""
        return self.posterior.prior.source if self.posterior else "learned"

    @property
    def requirement(self) -> Requirement | None:
        return self.predictor.requirement if self.predictor else None

    @property
    def class_mix(self) -> Prevalence:
        """The mix of classes that its claims are about. Release 0.1 kept no record of it."""
        if self.certificate is not None and self.certificate.basis.prevalence:
            return self.certificate.basis.prevalence
        sizes = self.fit.class_weights or self.fit.class_counts
        return mix_of(self.schema.classes.values, sizes) if sizes else ()

    @property
    def gives_probabilities(self) -> bool:
        """Whether its scores are meant as those. A drawn network's, or Pick-to-Learn's, serve only to rank by."""
        if self.prediction_columns is not None:
            return bool(self.prediction_columns.scores) and self.prediction_columns.probabilities
        return self.predictor is not None and self.predictor.draw is None and self.picks is None

    @property
    def seen(self) -> tuple[Any, ...]:
        """What recognises its training rows, and those of each model that its prior was transferred from."""
        return self.fit.seen + self.legacy.seen

    @property
    def shown_certificate(self) -> Certificate | None:
        """The certificate, which also tells its reader the threshold and what the groups are called."""
        self.refuse_if_invalid()
        return self.certificate and replace(
            self.describe(self.certificate), run=self if self.prediction_columns else None
        )

    def describe(self, certificate: Certificate, group_column: str | None = None) -> Certificate:
        """One of its certificates, with what a reader must know of the model's own decisions."""
        classes, predictor = self.schema.classes.values, self.predictor
        coverage, threshold = (predictor.coverage, threshold_of(predictor, classes)) if predictor else (None, None)
        told: dict[str, Any] = {"coverage": coverage, "description": describe_model(self), "class_mix": self.class_mix}
        if threshold:
            told["threshold"], told["threshold_rule"] = describe_threshold(threshold, classes, self.prediction_columns)
        if coverage and classes:
            told["set_rule"] = describe_sets(coverage.cutoffs, classes, self.prediction_columns)
        if (
            self.prediction_columns and not self.seen
        ):  # a wrapped estimator has seen rows, and its `predict` applies the rule itself
            told["prediction_rule"] = describe_predictions(self.prediction_columns, self.schema, threshold)
        return certificate.described(group_column or self.fit.group_column, self.schema.target_unit, **told)

    def require_posterior(self) -> Posterior:
        if self.posterior is None:
            raise InputError("This model has no posterior. Use a PBGNetClassifier or a GaussianNetClassifier.")
        return self.posterior

    def require_own(self) -> Self:
        if self.prediction_columns is not None:
            raise InputError(
                "This is a certificate of a model from outside pbgnet, and holds no model. `pbgnet verify` and "
                "`pbgnet report` take it. For the model's outputs on new rows, use `pbgnet check` or `pbgnet monitor`."
            )
        return self

    def refuse_if_invalid(self) -> None:
        if self.invalid is not None:
            raise NoCertificateError(self.invalid.reason)

    def read_as(self, dialect: Dialect, warnings: Sequence[str]) -> "Model":
        """The same model, remembering how its training file was read, and the warnings that this gave."""
        fit = replace(self.fit, warnings=(*warnings, *(self.fit.warnings or ())))
        return replace(self, schema=replace(self.schema, dialect=dialect), fit=fit)

    def with_classes(self, classes: Classes) -> "Model":
        """The same model, with other names for its classes."""
        names: dict[Any, Any] = dict(zip(self.schema.classes.values, classes.values, strict=False))
        certificate, predictor = self.certificate, self.predictor
        if certificate is not None:
            claims = tuple(replace(k, label=names.get(k.label)) for k in certificate.claims)
            prevalence = tuple((names[label], share) for label, share in certificate.basis.prevalence)
            certificate = replace(certificate, claims=claims, basis=replace(certificate.basis, prevalence=prevalence))
        if predictor is not None and (search := predictor.threshold_search) is not None:
            search = replace(search, requirement=replace(search.requirement, label=names.get(search.requirement.label)))
            predictor = replace(predictor, threshold_search=search)
        if (plan := self.plan) is not None:
            plan = replace(plan, questions=tuple(replace(k, label=names.get(k.label)) for k in plan.questions))
        dialect = self.schema.dialect and replace(self.schema.dialect, label_spellings=())
        schema = replace(self.schema, classes=classes, dialect=dialect)
        return replace(self, schema=schema, certificate=certificate, predictor=predictor, plan=plan)

    def read(self, X: Any, device: str = "cpu") -> Any:
        """The cells before any backbone."""
        return self.reader.read(self.schema.align(X), device)

    def cells(self, read: Any, device: str = "cpu") -> Any:
        """From what the reader gave to what the layers take."""
        if self.pretrained is None:
            return read
        cells, source = self.pretrained.features(read, device), self.layers[0].arrays.get("source", np.zeros(1))
        if source.max() >= cells.shape[1]:
            raise InputError("The model reads more features than its backbone gives. Use the original backbone.")
        return cells

    def posterior_cells(self, read: Any, device: str = "cpu") -> Any:
        """From what the reader gave to what the posterior's encoder takes."""
        cells, below = self.cells(read, device), self.require_posterior().layers[:-1]
        return run_layers(below, cells, "Computing the backbone's features")[0] if below else cells

    def pieces(self, X: Any) -> Iterator[tuple[slice, Any]]:
        """The rows in order, a bounded number at a time."""
        X = as_rows(X)
        if X.shape[0] <= _ROWS_AT_ONCE:  # slicing a wide table is slow
            return iter([(slice(0, X.shape[0]), X)])
        return ((part, take_rows(X, part)) for part in slices(X.shape[0], _ROWS_AT_ONCE))

    def _read_pieces(self, X: Any, device: str) -> Iterator[tuple[Any, Any]]:
        """Each piece's rows and cells. At the end, it warns if they are unlike the training rows."""
        counts, summary = [], self.schema.summary
        for _, piece in self.pieces(X):
            rows = self.schema.align(piece)
            yield rows, (read := self.reader.read(rows, device, new=True))
            if summary is not None and (isinstance(read, np.ndarray) or self.schema.columns):
                counts.append(summary.count(flat(read)))
        if summary is not None and counts:
            summary.warn_of_changes(counts, self.schema.columns, rows)

    def outputs(self, X: Any, device: str = "cpu", *, careful: bool = False) -> Outputs:
        """Of its predictor. Only if `careful` need it look for near-ties."""
        if self.prediction_columns is not None:
            return self.prediction_columns.outputs(self.schema.align(X), self.schema)
        predictor, pieces = cast(Predictor, self.predictor), self._read_pieces(X, device)
        return joined([predictor.outputs(self.cells(read, device), careful=careful) for _, read in pieces])

    def predict(
        self, X: Any, rule: str | None = None, device: str = "cpu", *, careful: bool = False, scored: bool = True
    ) -> Predictions:
        """By its own rule or another. Only if `scored` need a vote go on once it is decided."""
        if self.predictor is not None and rule in (None, NETWORK):
            return decide(self.predictor, self.outputs(X, device, careful=careful), self.schema.classes.values)
        from pbgnet.pacbayes.rules import Rule

        posterior = self.require_posterior()
        run = Rule(
            rule or self.rule, posterior.network, posterior.encoder, self.uses_float32, device, self.fit.seed, scored
        )
        pieces = self._read_pieces(X, device)
        return joined(
            [run(self.posterior_cells(read, device), self.reader.identities(rows, read)) for rows, read in pieces]
        )
