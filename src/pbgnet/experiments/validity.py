"""Counting how often each bound falls below the truth.

A distribution here is uniform on a finite table, and training rows are drawn from it with replacement. The
true error of a predictor is then its error on the whole table. That is exact, except where the Gibbs risk is
sampled, when its standard error is below 0.002.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import binom

from pbgnet import progress
from pbgnet.bounds import Certificate, Measurement, certify
from pbgnet.bounds.theorems import DrawTerms
from pbgnet.claims.evidence import Drawn
from pbgnet.claims.risks import Tally
from pbgnet.estimators import GaussianNetClassifier, PBGNetClassifier
from pbgnet.learning.budget import Run
from pbgnet.learning.contenders import Contender
from pbgnet.learning.search import Result
from pbgnet.learning.settings import Settings

DELTA = 0.05
FAULTS = {"leak": "coin", "no-kl": "coin", "free-draws": "coin, few rows"}
"""Each planted fault, and the start of the names of the distributions on which it should show."""
BOUNDS = ("bound", "prediction_bound", "holdout_bound", "tandem_bound")

_TABLE_ROWS = 3000  # many times the rows of a fit, and quick to predict in full
_FALSE_ALARM = 1e-3  # how often a run may fail though every bound is true
_QUICK: dict[str, Any] = {"epochs": 40, "prior_epochs": 40, "passes": 50, "delta": DELTA, "verbose": False}
# These rows are independent draws, and allowing for their repeats would only hide a planted fault.
_QUICK |= {"independent": True}


@cache
def population(name: str, version: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """ "coin": every point comes with both labels, so any predictor's risk is ½. The others can be learned."""
    rng = np.random.default_rng(version)
    if name == "coin text":
        words = rng.choice(list("abcdefgh"), (_TABLE_ROWS // 2, 6, 4))
        texts = [[" ".join(map("".join, sentence))] for sentence in words]
        return np.array(2 * texts, object), np.arange(_TABLE_ROWS) * 2 // _TABLE_ROWS
    if name.startswith("coin"):
        X = np.tile(rng.normal(size=(_TABLE_ROWS // 2, 144)), (2, 1))
        return X.reshape(-1, 1, 12, 12) if "images" in name else X, np.arange(_TABLE_ROWS) * 2 // _TABLE_ROWS
    if name == "ring":
        X = rng.normal(size=(_TABLE_ROWS, 4))
        return X, ((np.hypot(X[:, 0], X[:, 1]) > 1.2) ^ (rng.random(_TABLE_ROWS) < 0.05)).astype(int)
    y = rng.choice(3, _TABLE_ROWS, p=[0.6, 0.3, 0.1]) if name == "three blobs" else rng.integers(2, size=_TABLE_ROWS)
    X = rng.normal(size=(_TABLE_ROWS, 36 if name == "images" else 6))
    X[:, :3] += 2.0 * np.eye(3)[y]
    return X.reshape(-1, 1, 6, 6) if name == "images" else X, y


@cache
def _source() -> Any:
    X, y = population("blobs", version=1)
    return PBGNetClassifier((8,), random_state=0, **_QUICK).fit(X[:500], y[:500])


@dataclass(frozen=True)
class Scenario:
    name: str
    distribution: str
    rows: int
    kind: type
    parameters: Callable[[], dict[str, Any]]


def _scenario(name: str, distribution: str, rows: int, kind: type, **parameters: Any) -> Scenario:
    return Scenario(name, distribution, rows, kind, lambda: parameters)


_SIGN = PBGNetClassifier
_GAUSSIAN = GaussianNetClassifier
_LISTED = [{"prior": prior, "prior_scale": scale} for prior in ("random", "learned") for scale in (0.5, 5.0)]

SCENARIOS = (
    _scenario("sign, random, auto", "coin", 100, _SIGN, prior="random"),
    _scenario("sign, learned, ensemble", "coin", 100, _SIGN),
    _scenario("sign, boosted trees", "coin", 100, _SIGN, backbone="trees"),
    _scenario("sign, hashed text", "coin text", 100, _SIGN),
    _scenario(
        "sign, linear loss",
        "coin",
        100,
        _SIGN,
        hidden_layer_sizes=(),
        prior="random",
        objective="linear",
        learning_rate=1.0,
    ),
    # With so few rows, the best of many draws often gets them all right.
    _scenario(
        "sign, best draw",
        "coin, few rows",
        12,
        _SIGN,
        prior="random",
        deploy="network",
        preprocessor=None,
        hidden_layer_sizes=(),
    ),
    _scenario("Gaussian, learned", "coin", 100, _GAUSSIAN, hidden_layer_sizes=(16,)),
    _scenario("sign, CNN backbone", "coin images", 100, _SIGN, backbone="cnn", prior_epochs=15),
    _scenario("sign, random, auto", "blobs", 250, _SIGN, prior="random"),
    _scenario("sign, random, best draw", "blobs", 250, _SIGN, prior="random", deploy="network"),
    _scenario("Gaussian, learned, vote", "blobs", 250, _GAUSSIAN, hidden_layer_sizes=(8,), deploy="posterior"),
    _scenario(
        "Dziugaite-Roy, best draw",
        "blobs",
        250,
        _GAUSSIAN,
        hidden_layer_sizes=(8,),
        prior="dziugaite-roy",
        deploy="network",
    ),
    _scenario("sign, listed candidates", "blobs", 250, _SIGN, hidden_layer_sizes=(), candidates=_LISTED),
    Scenario("sign, transfer", "blobs", 100, _SIGN, lambda: {"prior": _source()}),
    _scenario(
        "sign, paper's sampling",
        "blobs",
        100,
        _SIGN,
        hidden_layer_sizes=(4,),
        method="sample",
        deploy="posterior",
        pretraining="linear",
        prior_epochs=10,
    ),
    _scenario("Dziugaite-Roy", "blobs", 250, _GAUSSIAN, hidden_layer_sizes=(8,), prior="dziugaite-roy"),
    _scenario("Langford-Caruana", "blobs", 250, _GAUSSIAN, prior="langford-caruana", epochs=100),
    _scenario("sign, two hidden layers", "ring", 400, _SIGN, hidden_layer_sizes=(16, 4)),
    _scenario("sign, prior deployed", "ring", 400, _SIGN, deploy="prior"),
    _scenario("sign, learned", "three blobs", 250, _SIGN, hidden_layer_sizes=(8,)),
    _scenario(
        "Gaussian, random, tanh",
        "three blobs",
        250,
        _GAUSSIAN,
        hidden_layer_sizes=(6,),
        activation="tanh",
        prior="random",
    ),
    _scenario("Gaussian sign convolutions", "images", 250, _GAUSSIAN, conv_channels=(2,), activation="sign", passes=10),
)


def _with_fault(kind: type, fault: str | None) -> type:
    """The estimator with a bug planted in it, to show that the count would notice."""

    def search(self: Any, contenders: list[Contender], settings: Settings, run: Run) -> Result:
        if fault == "leak":
            contenders = [replace(c, data=replace(c.data, prior_rows=cast(Any, c.data.bound_rows))) for c in contenders]
        result = kind._search(self, contenders, settings, run)  # type: ignore[attr-defined]
        spoil = {"no-kl": _without_kl, "free-draws": _with_free_draws}.get(fault or "")
        return result if spoil is None else replace(result, certificate=spoil(result.certificate))

    return kind if fault is None else type(kind.__name__, (kind,), {"_search": search})


def _without_kl(c: Certificate) -> Certificate:
    measured = Measurement(c.empirical_risk, 0.0, c.n, c.terms, c.output_error)
    gibbs = certify(measured, c.delta, priors=c.priors, scale_index=c.scale_index).gibbs_claim
    return replace(c, claims=tuple(gibbs if claim is c.gibbs_claim else claim for claim in c.claims))


def _with_free_draws(c: Certificate) -> Certificate:
    """The best of m draws, certified as if it were the only one."""
    paid, draw = c.claim(), c.claim().evidence
    if not isinstance(draw, Drawn):
        return c
    tally, terms = Tally(paid.risk, draw.errors, paid.n), DrawTerms(c.delta, paid.priors, c.scale_index)
    free = terms.claim(paid.predictor, tally, draw.log_ratio, draw.weights)
    return replace(c, claims=tuple(free if claim is paid else claim for claim in c.claims))


def _gaps(index: int, seed: int, fault: str | None) -> dict[str, float]:
    """For one fit, each reported bound minus the true risk that it bounds."""
    scenario = SCENARIOS[index]
    X, y = population(scenario.distribution)
    drawn = np.random.default_rng([index, seed]).integers(len(y), size=scenario.rows)
    if len(set(y[drawn])) == 1:
        return {}  # no certificate is issued, so none is false
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model = _with_fault(scenario.kind, fault)(random_state=seed, **_QUICK | scenario.parameters())
        certificate = model.fit(X[drawn], y[drawn]).certificate_
    truths = dict.fromkeys(BOUNDS, 0.5)
    if not scenario.distribution.startswith("coin"):
        error = float(np.mean(model.predict(X) != y))
        truths = {"bound": model.gibbs_risk(X, y), "prediction_bound": error, "tandem_bound": error}
        if certificate.holdout_bound is not None:
            truths["holdout_bound"] = float(np.mean(model.predict_prior(X) != y))
    return {
        name: getattr(certificate, name) - truth
        for name, truth in truths.items()
        if getattr(certificate, name) is not None
    }


def count_violations(
    repeats: int, *, fault: str | None = None, seed: int = 0, only: str = "", jobs: int | None = None
) -> list[dict[str, Any]]:
    """Fit each scenario whose distribution starts with `only`, `repeats` times.

    A row's `alarm` is set if some bound failed so often that a true one would do so, in any row, in fewer than
    one run in a thousand.
    """
    chosen = [k for k, scenario in enumerate(SCENARIOS) if scenario.distribution.startswith(only)]
    fits = [(k, seed * repeats + repeat) for k in chosen for repeat in range(repeats)]
    gaps: dict[int, list[dict[str, float]]] = {k: [] for k in chosen}
    with progress.task(f"Fits with the fault {fault!r}" if fault else "Fits", len(fits)) as advance:
        outcomes = Parallel(jobs, return_as="generator")(delayed(_gaps)(*fit, fault) for fit in fits)
        for (k, _), outcome in zip(fits, outcomes, strict=True):
            gaps[k].append(outcome)
            advance(1)
    rows = []
    for k, found in gaps.items():
        violations = {
            name: sum(gap[name] < 0 for gap in found if name in gap)
            for name in BOUNDS
            if any(name in gap for gap in found)
        }
        chance = float(binom.sf(max(violations.values()) - 1, repeats, DELTA))
        rows.append(
            {
                "scenario": SCENARIOS[k].name,
                "distribution": SCENARIOS[k].distribution,
                "fits": repeats,
                "violations": violations,
                "least_gap": min(gap["bound"] for gap in found if gap),
                "alarm": chance < _FALSE_ALARM / (len(chosen) * len(BOUNDS)),
            }
        )
    return rows


def pooled_alarms(rows: list[dict[str, Any]], names: tuple[str, ...] = BOUNDS) -> list[str]:
    """The bounds that failed too often over all the rows together. A row's own `alarm` needs a far larger excess."""
    alarms = []
    for name in names:
        counted = [row for row in rows if name in row["violations"]]
        violations, fits = sum(row["violations"][name] for row in counted), sum(row["fits"] for row in counted)
        if binom.sf(violations - 1, fits, DELTA) < _FALSE_ALARM / len(names):
            alarms.append(name)
    return alarms
