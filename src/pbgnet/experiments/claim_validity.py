"""Counting how often the claims by class, by subgroup, on a target and on groups are false.

As in `validity.py`, a distribution is uniform on a finite table, here of rows or of groups, so the truth is known.
A table of claims fails if any of them does. A refusal counts as a trial in which nothing false was claimed.
"""

import warnings
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binom

from pbgnet import progress
from pbgnet.bounds import Claim
from pbgnet.bounds.theorems import holdout_claim
from pbgnet.claims.predictors import GIBBS
from pbgnet.claims.questions import TABLES, TARGET
from pbgnet.claims.risks import Outcomes, Tally
from pbgnet.errors import TargetError
from pbgnet.estimators import PBGNetClassifier
from pbgnet.learning.measurement import measure
from pbgnet.learning.rows import Rows
from pbgnet.learning.thresholds import Scored, walk
from pbgnet.model.model import DeployedNetwork, Model
from pbgnet.sample.sample import Sample

DELTA = 0.05
KINDS = ("error", "classes", "subgroups", "target", "price", "gibbs")
FAULTS = {
    "measured-threshold": "miss rate, rare class",
    "undivided-table": "subgroups, many",
    "groups-as-rows": "groups, coin flips",
}
"""Each planted fault, and the scenario in which it should show."""

_UNITS = 6000
_FALSE_ALARM = 1e-3
_QUICK: dict[str, Any] = {"epochs": 10, "prior_epochs": 30, "passes": 20, "delta": DELTA, "verbose": False}
# The theorems are on trial here, and the guards in `misuse.py`.
_QUICK |= {"independent": True}


@cache
def population(name: str) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The rows, their labels, and the unit that each belongs to."""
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
    return (
        frame.assign(site=rng.integers(12, size=_UNITS)[units], sex=np.where(X[:, 0] > 0.5, "F", "M")),
        y[units],
        units,
    )


@dataclass(frozen=True)
class Scenario:
    name: str
    distribution: str
    units: int
    parameters: dict[str, Any] = field(default_factory=dict)


_MISS, _DRAWN, _BY_SEX = {"max_miss_rate": {2: 0.25}}, {"prior": "random", "deploy": "network"}, {"report_by": ["sex"]}

SCENARIOS = (
    Scenario("subgroups, many", "rare", 2500, {"report_by": ["site", "sex"]}),
    Scenario("subgroups, drawn", "rare", 600, _DRAWN | _BY_SEX),
    Scenario("miss rate, rare class", "rare", 2000, _MISS | _BY_SEX),
    Scenario("miss rate, tied scores", "ties", 2000, _MISS),
    Scenario("miss rate, drawn", "rare", 600, {"max_miss_rate": {1: 0.4}} | _DRAWN),
    Scenario("precision", "rare", 2000, {"min_precision": {1: 0.9}} | _BY_SEX),
    Scenario("precision, tied scores", "ties", 2000, {"min_precision": {1: 0.9}}),
    Scenario("abstention", "rare", 1000, {"max_error": 0.08}),
    Scenario("abstention, tied scores", "ties", 1000, {"max_error": 0.08}),
    Scenario("groups, unequal", "groups", 400, _BY_SEX),
    Scenario("groups, miss rate", "groups", 600, {"max_miss_rate": {1: 0.3}}),
    Scenario("groups, abstention", "groups", 600, {"max_error": 0.2}),
    Scenario("groups, drawn", "groups", 200, _DRAWN),
    Scenario("groups, coin flips", "groups of coins", 40, {"hidden_layer_sizes": (64,), "prior_epochs": 200}),
)


def true_risk(
    claim: Claim, frame: pd.DataFrame, y: np.ndarray, units: np.ndarray, said: np.ndarray, abstains: np.ndarray
) -> float:
    """From the definitions, with none of the code that makes claims."""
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


def _by_measured_rate(model: Model, X: pd.DataFrame, y: np.ndarray) -> Model:
    """The threshold at which the rate on the bound rows meets the target, with no test."""
    assert model.certificate and model.deployed_network and model.target
    (claim,), network, rows = model.certificate.section(TARGET), model.deployed_network.network, model.bound_rows
    outputs, unsure = network.run(model.cells(X.iloc[rows]), careful=False), np.zeros(len(rows), bool)
    scored = Scored(outputs, network.log_odds_scale, Outcomes(y[rows], y[rows], unsure), model.schema.classes.values)
    last = walk(model.target, scored, 0, lambda tally: replace(claim, bound=tally.errors / tally.n)).last
    network = replace(network, threshold=scored.threshold(model.target, last))
    return replace(model, deployed_network=DeployedNetwork(model.deployed_network.record, network))


def _undivided(claim: Claim) -> Claim:
    tally = Tally(claim.risk, getattr(claim.evidence, "errors", 0), claim.n)
    return (
        replace(claim, bound=holdout_claim(claim.predictor, tally, DELTA, 1).bound)
        if claim.section in TABLES
        else claim
    )


def _failures(index: int, seed: int, fault: str | None) -> dict[str, bool] | None:
    """For one fit, whether each kind of claim is false. None if it was refused."""
    scenario = SCENARIOS[index]
    frame, y, units = population(scenario.distribution)
    drawn = np.random.default_rng([index, seed]).integers(_UNITS, size=scenario.units)
    starts, sizes = np.searchsorted(units, drawn), np.bincount(units)[drawn]
    rows = np.concatenate([np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)])
    grouped = scenario.distribution.startswith("groups") and fault != "groups-as-rows"
    estimator = PBGNetClassifier((), random_state=seed).set_params(**_QUICK | scenario.parameters)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            estimator.fit(frame.iloc[rows], y[rows], np.repeat(np.arange(len(drawn)), sizes) if grouped else None)
        except TargetError:
            return None
        if fault == "measured-threshold":
            estimator.model_ = _by_measured_rate(estimator.model_, frame.iloc[rows], y[rows])
        model, said, abstains = estimator.model_, estimator.predict(frame), estimator.abstains(frame)
    assert model.certificate is not None
    failures: dict[str, bool] = {}
    for claim in model.certificate.claims:
        claim = _undivided(claim) if fault == "undivided-table" else claim
        if claim.predictor == model.deployed:
            kind, truth = claim.section or "error", true_risk(claim, frame, y, units, said, abstains)
            failures[kind] = failures.get(kind, False) or truth > claim.bound
        elif claim.predictor == GIBBS and grouped:
            whole = Sample(model.cells(frame), y, model.schema.classes.labels, groups=units).whole()
            failures["gibbs"] = (
                measure(model.weights.network, Rows(whole, model.features.encoder), seed, 3).risk > claim.bound
            )
    return failures


def count_violations(
    repeats: int, *, fault: str | None = None, seed: int = 0, jobs: int | None = None
) -> list[dict[str, Any]]:
    """Fit each scenario, or only a `fault`'s, `repeats` times. `alarm` is as in `validity.count_violations`."""
    chosen = [k for k, scenario in enumerate(SCENARIOS) if fault is None or scenario.name == FAULTS[fault]]
    fits = [(k, seed * repeats + repeat) for k in chosen for repeat in range(repeats)]
    found: dict[int, list[dict[str, bool]]] = {k: [] for k in chosen}
    with progress.task(f"Fits with the fault {fault!r}" if fault else "Fits with further claims", len(fits)) as advance:
        outcomes = Parallel(jobs, return_as="generator")(delayed(_failures)(*fit, fault) for fit in fits)
        for (k, _), outcome in zip(fits, outcomes, strict=True):
            found[k] += [] if outcome is None else [outcome]
            advance(1)
    rows = []
    for k, issued in found.items():
        violations = {kind: sum(each[kind] for each in issued) for kind in KINDS if issued and kind in issued[0]}
        chance = float(binom.sf(max(violations.values(), default=0) - 1, repeats, DELTA))
        row = {
            "scenario": SCENARIOS[k].name,
            "fits": repeats,
            "refused": repeats - len(issued),
            "violations": violations,
        }
        rows.append(row | {"alarm": chance < _FALSE_ALARM / (len(chosen) * len(KINDS))})
    return rows
