"""The header that release 0.1 wrote, and its migration."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, StrictInt

from pbgnet.claims.claim import Claim, Shares
from pbgnet.claims.evidence import ClopperPearson, OutputError, Seeger, Tandem, Terms, TwiceGibbs
from pbgnet.claims.ledger import HOLDOUT, OTHER_PRIORS, one_share
from pbgnet.claims.predictors import AVERAGE, GIBBS, PRIOR
from pbgnet.claims.risks import ERROR
from pbgnet.families import AnyArchitecture
from pbgnet.records import Count, Delta, Digest, Magnitude, Positive, PositiveCount, Probability, Record, Text, require
from pbgnet.sample.dialect import Dialect
from pbgnet.sample.schema import Classes, Columns, Names, RowShape, Schema
from pbgnet.storage.header import Candidate, Checkpoint, Claims, Fit, Header, Prior, Seed
from pbgnet.storage.old.format2 import RowSample, without_quoted_cells
from pbgnet.storage.steps import AnyStep, CnnRecord, HogRecord, ModuleRecord, PretrainedRecord


def _ignoring_other_keys(kind: type) -> BeforeValidator:
    """Format 1 allowed more keys in a few places. Release 0.1 wrote none."""
    known = {each.name for each in fields(kind)}
    return BeforeValidator(
        lambda value: {k: value[k] for k in known & set(value)} if isinstance(value, dict) else value
    )


@dataclass(frozen=True)
class _File(Record):
    target: Text | None = None
    target_position: PositiveCount | None = None
    first_index: Annotated[StrictInt, Field(ge=0, le=1)] | None = None

    def to_dialect(self) -> Dialect:
        return Dialect(self.target, self.target_position, self.first_index)


@dataclass(frozen=True)
class _Data(Record):
    rows: PositiveCount
    row_shape: RowShape
    fingerprint: Digest
    row_sample: RowSample
    file: Annotated[_File, _ignoring_other_keys(_File)] | None = None


@dataclass(frozen=True)
class _Backbone(Record):
    kind: Literal["cnn", "hog", "pretrained", "module"]
    gain: Positive
    name: Text | None
    revision: Text | None
    digest: Digest

    def check(self) -> None:
        fits = self.name if self.kind == "pretrained" else self.gain == 1
        require(fits, "its backbone's name or gain does not fit its kind")

    def to_step(self) -> AnyStep:
        steps: dict[str, AnyStep] = {
            "cnn": CnnRecord(self.digest),
            "hog": HogRecord(),
            "pretrained": PretrainedRecord(self.name or "", self.revision, self.gain, self.digest),
            "module": ModuleRecord(self.digest),
        }
        return steps[self.kind]


@dataclass(frozen=True)
class _Certificate(Record):
    """Eighteen fields, and no list of claims."""

    bound: Probability
    prediction_bound: Probability | None
    holdout_bound: Probability | None
    tandem_bound: Probability | None
    empirical_risk: Probability
    risk_ceiling: Probability
    kl: Magnitude
    n: PositiveCount
    delta: Delta
    ledger: Shares
    priors: PositiveCount
    scale_index: PositiveCount | None
    rule: Literal["average", "pairwise", "vote", "prior"]
    terms: Terms | None
    output_error: OutputError
    tandem_risk: Probability | None
    holdout_errors: Count | None
    baseline_risk: Probability
    claims: Any = field(default=None, repr=False)  # the other fields say the same

    def check(self) -> None:
        for bound, measured in ((self.holdout_bound, self.holdout_errors), (self.tandem_bound, self.tandem_risk)):
            require((bound is None) == (measured is None), "a bound lacks its measurement, or a measurement its bound")

    def to_record(self) -> Claims:
        """It copies every number and recomputes no bound, so that a false one is still there for `verify` to find."""
        claim = partial(Claim, risk=ERROR.name, n=self.n, total_delta=self.delta, priors=self.priors)
        pac_bayes = partial(claim, shares=tuple(self.ledger), empirical=None)
        seeger = Seeger(self.kl, self.risk_ceiling, self.terms, self.output_error, self.scale_index, self.tandem_risk)
        claims = [pac_bayes(GIBBS, evidence=seeger, empirical=self.empirical_risk, bound=self.bound)]
        if self.rule != PRIOR and self.prediction_bound is not None:
            claims.append(pac_bayes(self.rule, evidence=TwiceGibbs(), bound=self.prediction_bound))
        if self.tandem_bound is not None:
            claims.append(pac_bayes(AVERAGE, evidence=Tandem(), bound=self.tandem_bound))
        if self.holdout_errors is not None:
            evidence, empirical = ClopperPearson(self.holdout_errors), self.holdout_errors / self.n
            shares = one_share(HOLDOUT, self.delta, {OTHER_PRIORS: self.priors}).shares
            # A deployed prior's bound stood in two fields. They make one claim, unless they disagree.
            bounds = dict.fromkeys([self.prediction_bound if self.rule == PRIOR else None, self.holdout_bound])
            holdout = partial(claim, PRIOR, evidence=evidence, empirical=empirical, shares=shares)
            claims += [holdout(bound=bound) for bound in bounds if bound is not None]
        return Claims(self.rule, self.baseline_risk, tuple(claims))


@dataclass(frozen=True)
class Format1Header(Record):
    written_by: Text
    parameters: dict[str, JsonValue]
    classes: Classes
    data: Annotated[_Data, _ignoring_other_keys(_Data)]
    feature_names: Names | None
    seed: Seed
    prior_rows: Count
    columns: Columns | None
    backbone: _Backbone | None
    network: AnyArchitecture
    prior: Prior
    certificate: _Certificate | None
    search: Annotated[tuple[Annotated[Candidate, _ignoring_other_keys(Candidate)], ...], Field(min_length=1)]
    history: tuple[Annotated[Checkpoint, _ignoring_other_keys(Checkpoint)], ...]

    def migrated(self) -> Header:
        data = self.data
        dialect = None if data.file is None else data.file.to_dialect()
        header = Header(
            parameters=_with_scalers(self.parameters),
            schema=Schema(data.row_shape, self.classes, self.feature_names, self.columns, dialect),
            steps=() if self.backbone is None else (self.backbone.to_step(),),
            network=self.network,
            prior=self.prior,
            certificate=None if self.certificate is None else self.certificate.to_record(),
            fit=Fit(
                release=self.written_by,
                seed=self.seed,
                rows=data.rows,
                prior_rows=self.prior_rows,
                fingerprint=data.fingerprint,
                search=self.search,
                history=self.history,
                noise="seed",
            ),
        )
        for record in (header.schema, header.fit, header.certificate, header):
            if record is not None:
                record.check()
        return without_quoted_cells(header)


_SCALERS = ("<StandardScaler>", "<MinMaxScaler>", "<MaxAbsScaler>", "<RobustScaler>")


def _with_scalers(parameters: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a scaler's name and not its options, so it comes back with its defaults."""
    parameters = dict(parameters)
    if parameters.get("preprocessor") in _SCALERS:
        parameters["preprocessor"] = {"scaler": parameters["preprocessor"][1:-1], "options": {}}
    if isinstance(listed := parameters.get("candidates"), list):
        parameters["candidates"] = [_with_scalers(each) if isinstance(each, dict) else each for each in listed]
    return parameters
