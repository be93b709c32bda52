"""Everything that a fit makes, in one frozen value. A model file holds this same record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self, cast

import numpy as np
from pydantic import Field, JsonValue

from pbgnet.certify.decisions import Outputs, Predictions, joined
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.questions import Target
from pbgnet.errors import InputError, NoCertificateError
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Fit
from pbgnet.model.rules_in_words import describe_predictions, describe_sets, describe_threshold
from pbgnet.predictors.architectures import Architecture
from pbgnet.predictors.given import Given
from pbgnet.predictors.layers import run_layers
from pbgnet.predictors.picked import PickedRows
from pbgnet.predictors.predictor import Backbone, Layers, Predictor
from pbgnet.predictors.readers import Ngrams, Outside, Reader, Sentences, Transformer
from pbgnet.records import NOT_IN_JSON, Record
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.rows import as_rows, flat, slices, take_rows
from pbgnet.tables.schema import Classes, Schema

_ROWS_AT_ONCE = 1 << 16  # so that a table's cells, or a backbone's features, are never all in memory


class Void(NamedTuple):
    """Why a model has no certificate, and the predictor that it deploys all the same."""

    reason: str
    rule: str | None


@dataclass(frozen=True, eq=False)
class Model(Record):
    """rows → `schema` → `reader` → any `outside` backbone → cells → `predictor` → predictions.

    Attributes:
        predictor: None where `predict` runs a rule of the `posterior`, such as its vote.
        parameters: The estimator's, once it is saved. Nothing that predicts reads them.
        void: Set in place of a certificate that would be false.
    """

    schema: Schema
    predictor: Predictor | None
    certificate: Certificate | None
    posterior: Posterior | None
    fit: Fit
    text: Annotated[Ngrams | Sentences, Field(discriminator="kind")] | None = None
    outside: Outside | None = None
    parameters: dict[str, JsonValue] = field(default_factory=dict)
    transformer: Annotated[Transformer | None, NOT_IN_JSON] = None
    void: Annotated[Void | None, NOT_IN_JSON] = None
    seen_by_old_file: Annotated[tuple[Any, ...], NOT_IN_JSON] = ()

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
    def backbone(self) -> Backbone | Outside | None:
        return self.outside or (self.layers[0] if self.layers and isinstance(self.layers[0], Backbone) else None)

    @property
    def given(self) -> Given | None:
        """If it is set, the model is from outside, and the rows that this one reads are that model's outputs."""
        return self.predictor.given if self.predictor else None

    @property
    def picks(self) -> PickedRows | None:
        return self.predictor.picks if self.predictor else None

    @property
    def uses_outside_code(self) -> bool:
        return self.outside is not None or isinstance(self.text, Sentences)

    @property
    def rough(self) -> bool:
        """Whether its features' last digits may vary with the batch and the processor."""
        return self.backbone is not None or self.uses_outside_code

    @property
    def read_cells(self) -> int:
        """How many cells a row has once it is read."""
        return self.schema.used_cells + (self.text.width * self.schema.text_columns if self.text else 0)

    @property
    def rule(self) -> str:
        """The name of the predictor that `predict` runs."""
        named = self.certificate or self.void
        return (named.rule if named else None) or self.require_posterior().architecture.predictor

    @property
    def prior_source(self) -> str:
        """Without a posterior, all that there is was learned on the prior rows."""
        return self.posterior.prior.source if self.posterior else "learned"

    @property
    def target(self) -> Target | None:
        return self.predictor.target if self.predictor else None

    @property
    def seen(self) -> tuple[Any, ...]:
        """What recognises its training rows, and those of each model that its prior was transferred from."""
        return self.fit.seen + self.seen_by_old_file

    @property
    def shown_certificate(self) -> Certificate | None:
        """The certificate, which also tells its reader the threshold and what the groups are called."""
        self.refuse_if_void()
        return self.certificate and replace(self.describe(self.certificate), run=self if self.given else None)

    def describe(self, certificate: Certificate, group_column: str | None = None) -> Certificate:
        """One of its certificates, with what a reader must know of the model's own decisions."""
        classes, predictor = self.schema.classes.values, self.predictor
        coverage, threshold = (predictor.coverage, predictor.threshold(classes)) if predictor else (None, None)
        told: dict[str, Any] = {"coverage": coverage}
        if threshold:
            told["threshold"], told["threshold_rule"] = describe_threshold(threshold, classes, self.given)
        if coverage and classes:
            told["set_rule"] = describe_sets(coverage.cutoffs, classes, self.given)
        if self.given and not self.seen:  # a wrapped estimator has seen rows, and its `predict` applies the rule itself
            told["prediction_rule"] = describe_predictions(self.given, self.schema, threshold)
        return certificate.described(group_column or self.fit.group_column, self.schema.target_unit, **told)

    def require_posterior(self) -> Posterior:
        if self.posterior is None:
            raise InputError("This model has no posterior. Use a PBGNetClassifier or a GaussianNetClassifier.")
        return self.posterior

    def require_own(self) -> Self:
        if self.given is not None:
            raise InputError(
                "This is a certificate of a model from outside pbgnet, and holds no model. `pbgnet verify` and "
                "`pbgnet report` take it. For new rows, run `pbgnet certify` on their predictions."
            )
        return self

    def refuse_if_void(self) -> None:
        if self.void is not None:
            raise NoCertificateError(self.void.reason)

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
            certificate = replace(certificate, claims=claims)
        if predictor is not None and (walk := predictor.walk) is not None:
            walk = replace(walk, target=replace(walk.target, label=names.get(walk.target.label)))
            predictor = replace(predictor, walk=walk)
        dialect = self.schema.dialect and replace(self.schema.dialect, label_spellings=())
        schema = replace(self.schema, classes=classes, dialect=dialect)
        return replace(self, schema=schema, certificate=certificate, predictor=predictor)

    def read(self, X: Any, device: str = "cpu") -> Any:
        """The cells before any backbone."""
        return self.reader.read(self.schema.align(X), device)

    def cells(self, read: Any, device: str = "cpu") -> Any:
        """From what the reader gave to what the layers take."""
        if self.outside is None:
            return read
        cells, source = self.outside.features(read, device), self.layers[0].arrays.get("source", np.zeros(1))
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
        if self.given is not None:
            return self.given.outputs(self.schema.align(X), self.schema)
        predictor, pieces = cast(Predictor, self.predictor), self._read_pieces(X, device)
        return joined([predictor.outputs(self.cells(read, device), careful=careful) for _, read in pieces])

    def predict(
        self, X: Any, rule: str | None = None, device: str = "cpu", *, careful: bool = False, scored: bool = True
    ) -> Predictions:
        """By its own rule or another. Only if `scored` need a vote go on once it is decided."""
        if self.predictor is not None and rule in (None, NETWORK):
            return self.predictor.decide(self.outputs(X, device, careful=careful), self.schema.classes.values)
        from pbgnet.pacbayes.rules import Rule

        posterior = self.require_posterior()
        run = Rule(rule or self.rule, posterior.network, posterior.encoder, self.rough, device, self.fit.seed, scored)
        pieces = self._read_pieces(X, device)
        return joined(
            [run(self.posterior_cells(read, device), self.reader.identities(rows, read)) for rows, read in pieces]
        )
