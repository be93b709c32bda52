"""Fits whose true risks are known, and faults to plant in them.

A distribution here is uniform on a finite table of rows or of groups, and training rows are drawn from it with
replacement. A predictor's true risk is then its risk on the whole table. That is exact, except where the Gibbs risk
is sampled, when its standard error is below 0.002.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet.certify.outputs import Scored, Truth, walk
from pbgnet.certify.theorems import DrawTerms, Measurement, certify, holdout_claim
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Drawn
from pbgnet.claims.predictors import GIBBS, PRIOR
from pbgnet.claims.questions import TABLES, TARGET
from pbgnet.claims.risks import Tally
from pbgnet.estimators import GaussianNetClassifier, PBGNetClassifier
from pbgnet.experiments.validity import DELTA, Trial
from pbgnet.fitting.candidates import list_candidates
from pbgnet.learners.rows import Rows
from pbgnet.model.model import Model
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.search import Candidate
from pbgnet.tables.rows import take_rows
from pbgnet.tables.sample import Sample

_ROWS = 3000  # many times the rows of a fit, and quick to predict in full
_UNITS = 6000
# These rows are independent draws, and allowing for their repeats would only hide a planted fault.
_COMMON: dict[str, Any] = {"independent": True, "delta": DELTA, "verbose": False}
_SHORT: dict[str, Any] = {"epochs": 40, "prior_epochs": 40, "passes": 50}


class Population(NamedTuple):
    """The rows, their labels, and the unit that each belongs to."""

    X: Any
    y: np.ndarray
    units: np.ndarray


def _array(name: str, version: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """ "coin": every point comes with both labels, so any predictor's risk is ½. The others can be learned."""
    rng = np.random.default_rng(version)
    if name == "coin text":
        words = rng.choice(list("abcdefgh"), (_ROWS // 2, 6, 4))
        texts = [[" ".join(map("".join, sentence))] for sentence in words]
        return np.array(2 * texts, object), np.arange(_ROWS) * 2 // _ROWS
    if name.startswith("coin"):
        X = np.tile(rng.normal(size=(_ROWS // 2, 144)), (2, 1))
        return X.reshape(-1, 1, 12, 12) if "images" in name else X, np.arange(_ROWS) * 2 // _ROWS
    if name == "ring":
        X = rng.normal(size=(_ROWS, 4))
        return X, ((np.hypot(X[:, 0], X[:, 1]) > 1.2) ^ (rng.random(_ROWS) < 0.05)).astype(int)
    y = rng.choice(3, _ROWS, p=[0.6, 0.3, 0.1]) if name == "three blobs" else rng.integers(2, size=_ROWS)
    X = rng.normal(size=(_ROWS, 36 if name == "images" else 6))
    X[:, :3] += 2.0 * np.eye(3)[y]
    return X.reshape(-1, 1, 6, 6) if name == "images" else X, y


def _table(name: str) -> Population:
    """Three classes, one of them rare, with columns to report by."""
    rng = np.random.default_rng(0)
    sizes = rng.choice([1, 2, 12], _UNITS) if name.startswith("groups") else np.ones(_UNITS, int)
    y = rng.choice(3, _UNITS, p=[0.6, 0.32, 0.08])
    # Groups of one row are harder, so that a mean over rows would flatter.
    apart = np.where(sizes == 1, 1.0, 2.0) if name.startswith("groups") else np.full(_UNITS, 2.0)
    X = rng.normal(size=(_UNITS, 3)) + apart[:, None] * np.eye(3)[y]
    if name == "groups of coins":
        X, y = rng.normal(size=(_UNITS, 3)), rng.integers(2, size=_UNITS)
    units = np.repeat(np.arange(_UNITS), sizes)
    X = X[units] + 0.02 * rng.normal(size=(len(units), 3))
    frame = pd.DataFrame(X.round() if name == "ties" else X, columns=["a", "b", "c"])
    frame = frame.assign(site=rng.integers(12, size=_UNITS)[units], sex=np.where(X[:, 0] > 0.5, "F", "M"))
    return Population(frame, y[units], units)


@cache
def population(name: str) -> Population:
    return _table(name) if name.startswith(("rare", "ties", "groups")) else Population(*_array(name), np.arange(_ROWS))


@cache
def _source() -> Any:
    X, y = _array("blobs", version=1)
    return PBGNetClassifier((8,), random_state=0, **_SHORT, **_COMMON).fit(X[:500], y[:500])


def _transfer(**parameters: Any) -> Any:
    return PBGNetClassifier(prior=_source(), **_SHORT | parameters)


@dataclass(frozen=True)
class Scenario:
    """An estimator that `build` makes, fitted on so many `units` of a distribution."""

    distribution: str
    units: int
    build: Callable[..., Any]
    parameters: dict[str, Any] = field(default_factory=dict)


_SIGN, _GAUSSIAN = partial(PBGNetClassifier, **_SHORT), partial(GaussianNetClassifier, **_SHORT)
_LINEAR = partial(PBGNetClassifier, hidden_layer_sizes=(), epochs=10, prior_epochs=30, passes=20)
_LISTED = [{"prior": prior, "prior_scale": scale} for prior in ("random", "learned") for scale in (0.5, 5.0)]
_RANDOM, _BY_SEX = {"prior": "random"}, {"report_by": ["sex"]}
_DRAWN, _MISS = _RANDOM | {"deploy": "network"}, {"max_miss_rate": {2: 0.25}}
_PAPERS = {"method": "sample", "deploy": "posterior", "pretraining": "linear", "prior_epochs": 10}
_ON_LINEAR_LOSS = {"objective": "linear", "learning_rate": 1.0}


def _hidden(*widths: int, **parameters: Any) -> dict[str, Any]:
    return {"hidden_layer_sizes": widths, **parameters}


SCENARIOS = {
    "coins: sign, random": Scenario("coin", 100, _SIGN, _RANDOM),
    "coins: ensemble": Scenario("coin", 100, _SIGN),
    "coins: boosted trees": Scenario("coin", 100, _SIGN, {"backbone": "trees"}),
    "coins: hashed text": Scenario("coin text", 100, _SIGN),
    "coins: linear loss": Scenario("coin", 100, _SIGN, _hidden(**_RANDOM, **_ON_LINEAR_LOSS)),
    # With so few rows, the best of many draws often gets them all right.
    "coins: best draw": Scenario("coin", 12, _SIGN, _hidden(**_DRAWN, preprocessor=None)),
    "coins: Gaussian, learned": Scenario("coin", 100, _GAUSSIAN, _hidden(16)),
    "coins: CNN backbone": Scenario("coin images", 100, _SIGN, {"backbone": "cnn", "prior_epochs": 15}),
    "sign, random": Scenario("blobs", 250, _SIGN, _RANDOM),
    "sign, best draw": Scenario("blobs", 250, _SIGN, _DRAWN),
    "sign, listed candidates": Scenario("blobs", 250, _SIGN, _hidden(candidates=_LISTED)),
    "sign, transfer": Scenario("blobs", 100, _transfer),
    "sign, paper's sampling": Scenario("blobs", 100, _SIGN, _hidden(4, **_PAPERS)),
    "sign, two hidden layers": Scenario("ring", 400, _SIGN, _hidden(16, 4)),
    "sign, prior deployed": Scenario("ring", 400, _SIGN, {"deploy": "prior"}),
    "sign, three classes": Scenario("three blobs", 250, _SIGN, _hidden(8)),
    "Gaussian, vote": Scenario("blobs", 250, _GAUSSIAN, _hidden(8, deploy="posterior")),
    "Gaussian, random, tanh": Scenario("three blobs", 250, _GAUSSIAN, _hidden(6, activation="tanh", **_RANDOM)),
    "Gaussian convolutions": Scenario(
        "images", 250, _GAUSSIAN, {"conv_channels": (2,), "activation": "sign", "passes": 10}
    ),
    "Dziugaite-Roy": Scenario("blobs", 250, _GAUSSIAN, _hidden(8, prior="dziugaite-roy")),
    "Dziugaite-Roy, best draw": Scenario("blobs", 250, _GAUSSIAN, _hidden(8, prior="dziugaite-roy", deploy="network")),
    "Langford-Caruana": Scenario("blobs", 250, _GAUSSIAN, {"prior": "langford-caruana", "epochs": 100}),
    "subgroups, many": Scenario("rare", 2500, _LINEAR, {"report_by": ["site", "sex"]}),
    "subgroups, drawn": Scenario("rare", 600, _LINEAR, _DRAWN | _BY_SEX),
    "miss rate, rare class": Scenario("rare", 2000, _LINEAR, _MISS | _BY_SEX),
    "miss rate, tied scores": Scenario("ties", 2000, _LINEAR, _MISS),
    "miss rate, drawn": Scenario("rare", 600, _LINEAR, {"max_miss_rate": {1: 0.4}} | _DRAWN),
    "precision": Scenario("rare", 2000, _LINEAR, {"min_precision": {1: 0.9}} | _BY_SEX),
    "precision, tied scores": Scenario("ties", 2000, _LINEAR, {"min_precision": {1: 0.9}}),
    "abstention": Scenario("rare", 1000, _LINEAR, {"max_error": 0.08}),
    "abstention, tied scores": Scenario("ties", 1000, _LINEAR, {"max_error": 0.08}),
    "groups, unequal": Scenario("groups", 400, _LINEAR, _BY_SEX),
    "groups, miss rate": Scenario("groups", 600, _LINEAR, {"max_miss_rate": {1: 0.3}}),
    "groups, abstention": Scenario("groups", 600, _LINEAR, {"max_error": 0.2}),
    "groups, drawn": Scenario("groups", 200, _LINEAR, _DRAWN),
    "groups, coin flips": Scenario("groups of coins", 40, _LINEAR, {"hidden_layer_sizes": (64,), "prior_epochs": 200}),
}


def true_risk(claim: Claim, table: Population, said: np.ndarray, abstains: np.ndarray) -> float:
    """From the definitions, with none of the code that makes claims."""
    frame, y, units = table
    c, everything = claim.label, np.ones(len(y), bool)
    loss, among = {
        "error": (said != y, everything),
        "miss": (said != c, y == c),
        "false_discovery": (y != c, said == c),
        "false_alarm": (said == c, y != c),
        "answered_error": (said != y, ~abstains),
        "abstention": (abstains, everything),
    }[claim.risk]
    if claim.subgroup is not None:
        among = among & (frame[claim.subgroup[0]].astype(str) == claim.subgroup[1]).to_numpy()
    rows = np.bincount(units[among])
    return float(np.mean(np.bincount(units[among], loss[among])[rows > 0] / rows[rows > 0])) if among.any() else 0.0


def trial(name: str, seed: int, fault: str | None = None) -> dict[str, bool]:
    scenario = SCENARIOS[name]
    table = X, y, units = population(scenario.distribution)
    drawn = np.random.default_rng([list(SCENARIOS).index(name), seed]).integers(units[-1] + 1, size=scenario.units)
    starts, sizes = np.searchsorted(units, drawn), np.bincount(units)[drawn]
    rows = np.concatenate([np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)])
    grouped = scenario.distribution.startswith("groups") and fault != "groups-as-rows"
    estimator = scenario.build(random_state=seed, **_COMMON | scenario.parameters)
    if fault == "leak":
        estimator._list_priors = _leaking
    estimator.fit(take_rows(X, rows), y[rows], np.repeat(np.arange(len(drawn)), sizes) if grouped else None)
    if fault == "measured-threshold":
        estimator.model_ = _by_measured_rate(estimator.model_, take_rows(X, rows), y[rows])

    c, coins = estimator.certificate_, scenario.distribution.startswith("coin")
    said, abstains, false = estimator.predict(X), estimator.abstains(X), dict[str, bool]()
    for claim in c.claims:
        if claim.predictor == GIBBS:
            kind, truth = "gibbs", 0.5 if coins else _gibbs_risk(estimator.model_, table, seed)
        elif claim.predictor != c.rule:
            kind, truth = PRIOR, true_risk(claim, table, estimator.predict_prior(X), abstains)
        else:
            kind = "tandem" if claim is c.tandem_claim else claim.section or "error"
            truth = true_risk(claim, table, said, abstains)
        false[kind] = false.get(kind, False) or truth > _stated_bound(claim, c, fault)
    return false


def _gibbs_risk(model: Model, table: Population, seed: int) -> float:
    posterior, cells = model.require_posterior(), model.posterior_cells(model.read(table.X))
    whole = Sample(cells, table.y, model.schema.classes.labels, groups=table.units).whole()
    return measure(posterior.network, Rows(whole, posterior.encoder), seed, 25).risk


def _leaking(*arguments: Any) -> list[Candidate]:
    """Priors that learn from the bound rows."""
    found: list[Any] = list_candidates(*arguments)
    return [replace(each, data=replace(each.data, prior_rows=each.data.bound_rows)) for each in found]


def _by_measured_rate(model: Model, X: pd.DataFrame, y: np.ndarray) -> Model:
    """The threshold at which the rate on the bound rows meets the target, with no test."""
    assert model.certificate and model.predictor and model.target
    (claim,), predictor, rows = model.certificate.section(TARGET), model.predictor, model.bound_rows
    outputs, truth = predictor.outputs(model.read(X.iloc[rows])), Truth(y[rows], model.schema.classes.values)
    scored = Scored(outputs, predictor.log_odds_scale, truth)
    walked = walk(model.target, scored, 0, lambda tally: replace(claim, bound=tally.errors / tally.n))
    return replace(model, predictor=replace(predictor, walk=walked))


def _stated_bound(claim: Claim, c: Certificate, fault: str | None) -> float:
    """What the claim would say with this fault in its arithmetic."""
    evidence = claim.evidence
    if fault == "no-kl" and claim.predictor == GIBBS:
        measured = Measurement(c.empirical_risk, 0.0, c.n, c.terms, c.output_error)
        return certify(measured, c.delta, priors=c.priors, scale_index=c.scale_index).bound
    tally = Tally(claim.risk, getattr(evidence, "errors", 0), claim.n)
    if fault == "free-draws" and isinstance(evidence, Drawn):  # the best of many, as if it were the only one
        return DrawTerms(c.delta, claim.priors).claim(claim.predictor, tally, evidence.log_ratio, 0).bound
    if fault == "undivided-table" and claim.section in TABLES:
        return holdout_claim(claim.predictor, tally, DELTA, 1).bound
    return claim.bound


_FAULTS = {
    "leak": "coins: Gaussian, learned",
    "no-kl": "coins: linear loss",
    "free-draws": "coins: best draw",
    "measured-threshold": "miss rate, rare class",
    "undivided-table": "subgroups, many",
    "groups-as-rows": "groups, coin flips",
}

TRIALS: dict[str, Trial] = {name: partial(trial, name) for name in SCENARIOS}
PLANTED: dict[str, Trial] = {fault: partial(trial, name, fault=fault) for fault, name in _FAULTS.items()}
"""Each fault, in a scenario in which it must show."""
