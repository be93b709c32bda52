"""The header that release 0.1 wrote, and its migration."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, StrictInt

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim, Shares
from pbgnet.claims.evidence import ClopperPearson, OutputError, Seeger, Tandem, Terms, TwiceGibbs
from pbgnet.claims.ledger import HOLDOUT, OTHER_PRIORS, one_share
from pbgnet.claims.metrics import ERROR
from pbgnet.claims.predictors import AVERAGE, GIBBS, PRIOR
from pbgnet.model.record import Checkpoint, PriorOrigin, SearchRow, Seed
from pbgnet.predictors.architectures import AnyArchitecture
from pbgnet.records import (
    Count,
    Delta,
    Digest,
    Magnitude,
    Positive,
    PositiveCount,
    Probability,
    Record,
    Text,
    parse,
    require,
    to_json,
)
from pbgnet.storage.old.format2 import RowSample
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.schema import Classes, Columns, Names, RowShape, Schema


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

    def to_step(self) -> dict[str, Any]:
        return to_json(self) if self.kind == "pretrained" else {"kind": self.kind, "digest": self.digest}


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

    def to_record(self) -> Certificate:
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
        return Certificate(tuple(claims), self.rule, self.baseline_risk)


@dataclass(frozen=True)
class _Header(Record):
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
    prior: PriorOrigin
    certificate: _Certificate | None
    search: Annotated[tuple[Annotated[SearchRow, _ignoring_other_keys(SearchRow)], ...], Field(min_length=1)]
    history: tuple[Annotated[Checkpoint, _ignoring_other_keys(Checkpoint)], ...]


def as_format2(header: Any) -> Any:
    old = parse(_Header, header, "header")
    data, dialect = old.data, None if old.data.file is None else old.data.file.to_dialect()
    fit = {name: getattr(old, name) for name in ("seed", "prior_rows", "search", "history")}
    fit |= {name: getattr(data, name) for name in ("rows", "fingerprint", "row_sample")}
    return to_json(
        {
            "parameters": _with_scalers(old.parameters),
            "schema": Schema(data.row_shape, old.classes, old.feature_names, old.columns, dialect),
            "steps": [] if old.backbone is None else [old.backbone.to_step()],
            "network": old.network,
            "prior": old.prior,
            "certificate": old.certificate and old.certificate.to_record(),
            "fit": fit | {"release": old.written_by, "noise": "seed"},
        }
    )


_SCALERS = ("<StandardScaler>", "<MinMaxScaler>", "<MaxAbsScaler>", "<RobustScaler>")


def _with_scalers(parameters: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a scaler's name and not its options, so it comes back with its defaults."""
    parameters = dict(parameters)
    if parameters.get("preprocessor") in _SCALERS:
        parameters["preprocessor"] = {"scaler": parameters["preprocessor"][1:-1], "options": {}}
    if isinstance(listed := parameters.get("candidates"), list):
        parameters["candidates"] = [_with_scalers(each) if isinstance(each, dict) else each for each in listed]
    return parameters
