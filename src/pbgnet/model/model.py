"""Everything that a fit makes, in one frozen value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.targets import Target
from pbgnet.errors import NoCertificateError
from pbgnet.families import Architecture
from pbgnet.features.chain import Features
from pbgnet.model.fixed import FixedNetwork
from pbgnet.model.predictors import Predictions, Predictor
from pbgnet.model.weights import Weights
from pbgnet.sample.dialect import Dialect
from pbgnet.sample.rows import as_rows, flat, slices, take_rows
from pbgnet.sample.sample import row_order
from pbgnet.sample.schema import Classes, Schema
from pbgnet.storage.header import Deployed, Fit, Prior

_ROWS_AT_ONCE = 1 << 16  # so that a table's cells, or a backbone's features, are never all in memory


@dataclass(frozen=True, eq=False)
class DeployedNetwork:
    """The network that `deploy="network"` runs, and where it came from."""

    record: Deployed
    network: FixedNetwork


class Void(NamedTuple):
    """Why a model has no certificate, and the predictor that it deploys all the same."""

    reason: str
    rule: str | None


@dataclass(frozen=True, eq=False)
class Model:
    """rows → `schema` → `features` → the deployed predictor, which the `certificate` is first about.

    That predictor runs the posterior or the prior in `weights`, or else it is the `deployed_network`, which reads
    the same cells through an encoder of its own.

    Attributes:
        groups: Of the training rows, as in `Sample`. So are the `copies`.
        void: Set in place of a certificate that would be false.
        old_row_samples: From a file of format 1 or 2, which has no filter of seen rows. They are not saved again.
    """

    schema: Schema
    features: Features
    weights: Weights
    prior: Prior
    certificate: Certificate | None
    fit: Fit
    deployed_network: DeployedNetwork | None = None
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    void: Void | None = None
    old_row_samples: tuple[tuple[int, ...], ...] = ()

    @property
    def architecture(self) -> Architecture:
        return self.weights.architecture

    @property
    def deployed(self) -> str:
        """The name of the predictor that `predict` runs."""
        named = self.certificate or self.void
        return (named.rule if named else None) or self.architecture.predictor

    def refuse_if_void(self) -> None:
        if self.void is not None:
            raise NoCertificateError(self.void.reason)

    @property
    def target(self) -> Target | None:
        walk = self.deployed_network.record.walk if self.deployed_network else None
        return walk.target if walk else None

    @property
    def bound_rows(self) -> np.ndarray:
        """The positions in the training data of the rows that the certificate was measured on."""
        return row_order(self.fit.rows, self.groups, self.fit.seed, timed=bool(self.fit.clock))[self.fit.prior_rows :]

    def read_as(self, dialect: Dialect, warnings: Sequence[str]) -> "Model":
        """The same model, remembering how its training file was read, and the warnings that this gave."""
        fit = replace(self.fit, warnings=(*warnings, *(self.fit.warnings or ())))
        return replace(self, schema=replace(self.schema, dialect=dialect), fit=fit)

    def with_classes(self, classes: Classes) -> "Model":
        """The same model, with other names for its classes."""
        names: dict[Any, Any] = dict(zip(self.schema.classes.values, classes.values, strict=False))
        certificate, deployed = self.certificate, self.deployed_network
        if certificate is not None:
            claims = tuple(replace(k, label=names.get(k.label)) for k in certificate.claims)
            certificate = replace(certificate, claims=claims)
        if deployed is not None and (walk := deployed.record.walk) is not None:
            walk = replace(walk, target=replace(walk.target, label=names.get(walk.target.label)))
            deployed = replace(deployed, record=replace(deployed.record, walk=walk))
        dialect = self.schema.dialect and replace(self.schema.dialect, label_spellings=())
        schema = replace(self.schema, classes=classes, dialect=dialect)
        return replace(self, schema=schema, certificate=certificate, deployed_network=deployed)

    def predictor(self, name: str | None = None, device: str = "cpu") -> Predictor:
        """The deployed predictor, or the one of that `name`."""
        name = name or self.deployed
        if name == NETWORK and self.deployed_network is not None:
            return self.deployed_network.network
        from pbgnet.model.averages import BY_NAME

        return BY_NAME[name](self.weights.network, self.features, self.fit.seed, device)

    def read(self, X: Any) -> Any:
        """The cells before any backbone."""
        return self.features.read(self.schema.align(X), "cpu")

    def cells(self, X: Any, device: str = "cpu") -> Any:
        return self.features.above(self.features.read(self.schema.align(X), device), device)

    def pieces(self, X: Any) -> Iterator[tuple[slice, Any]]:
        """The rows in order, a bounded number at a time."""
        X = as_rows(X)
        if X.shape[0] <= _ROWS_AT_ONCE:  # slicing a wide table is slow
            return iter([(slice(0, X.shape[0]), X)])
        return ((part, take_rows(X, part)) for part in slices(X.shape[0], _ROWS_AT_ONCE))

    def predict(self, X: Any, predictor: Predictor, device: str = "cpu", *, careful: bool = False) -> Predictions:
        """It warns if the rows are unlike the training rows. Only if `careful` does it look for near-ties."""
        parts, counts, summary = [], [], self.schema.summary
        for _, piece in self.pieces(X):
            rows = self.schema.align(piece)
            read = self.features.steps[0].read_new(rows, device)
            cells = read if predictor.runs_backbone else self.features.above(read, device)
            parts.append(
                (predictor.classify if careful else predictor.predict)(
                    cells, self.features.steps[0].identities(rows, read)
                )
            )
            if summary is not None and (isinstance(read, np.ndarray) or self.schema.columns):
                counts.append(summary.count(flat(read)))
        if summary is not None and counts:
            summary.warn_of_changes(counts, self.schema.columns, rows)
        return Predictions.joined(parts)
