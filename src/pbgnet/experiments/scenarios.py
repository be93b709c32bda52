"""Fits whose true risks are known, and faults to plant in them.

The true risks are exact, except where the Gibbs risk is sampled, when its standard error is below 0.002.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from pbgnet.certify.core import certify
from pbgnet.certify.counting import Truth
from pbgnet.certify.theorems import DrawTerms, Measurement, gibbs_certificate, holdout_claim
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.design import Design
from pbgnet.claims.evidence import Drawn
from pbgnet.claims.plan import SEARCHED, TABLES, TRADE_OFF, Tally, make_plan
from pbgnet.claims.predictors import GIBBS, PRIOR
from pbgnet.claims.rule import DecisionRule
from pbgnet.estimators.certified import CertifiedClassifier, CertifiedRegressor
from pbgnet.estimators.networks import GaussianNetClassifier, PBGNetClassifier
from pbgnet.estimators.picking import PickToLearnClassifier
from pbgnet.experiments import outputs, samples
from pbgnet.experiments.populations import Population, Said, array, population, true_risk
from pbgnet.experiments.validity import DELTA, Trial
from pbgnet.model.model import Model
from pbgnet.pacbayes import relevance
from pbgnet.pacbayes.candidates import list_candidates
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.preparation import Preparer
from pbgnet.pacbayes.priors import build_prior
from pbgnet.pacbayes.search import Candidate
from pbgnet.pacbayes.training import PosteriorPlan
from pbgnet.tables.rows import take_rows
from pbgnet.tables.sample import Sample
from pbgnet.training.rows import Rows

# These rows are independent draws, and allowing for their repeats would only hide a planted fault.
_COMMON: dict[str, Any] = {"independent": True, "delta": DELTA, "verbose": False}


def _short(kind: Any, **parameters: Any) -> Any:
    """A network that trains briefly. It gets only the parameters that have an effect, since others are refused."""
    short: dict[str, Any] = {"epochs": 40}
    if parameters.get("prior", "learned") == "learned":
        short["prior_epochs"] = 40
    if kind is GaussianNetClassifier:
        short["passes"] = 50
    return kind(**short | parameters)


_SIGN, _GAUSSIAN = partial(_short, PBGNetClassifier), partial(_short, GaussianNetClassifier)
_LINEAR = partial(_SIGN, hidden_layer_sizes=(), epochs=10)


@cache
def _source() -> Any:
    X, y = array("blobs", version=1)
    return _SIGN(hidden_layer_sizes=(8,), random_state=0, **_COMMON).fit(X[:500], y[:500])


def _transfer(**parameters: Any) -> Any:
    return _SIGN(prior=_source(), prior_epochs=40, **parameters)


def _picking_columns(**parameters: Any) -> Any:
    """It votes with the columns that fit its rows best. Ordinary training does not exploit a prior's choice so hard."""
    model = _SIGN(**parameters | {"epochs": 1})

    def with_posterior(*arguments: Any) -> list[Candidate]:
        (candidate,) = list_candidates(*arguments)
        x, labels = candidate.data.bound_rows.take(slice(None))
        agreement = (2.0 * labels - 1).to(x) @ x
        chosen = agreement.abs() >= agreement.abs().topk(20).values[-1]
        network = build_prior(candidate.plan, candidate.data.prior_rows, 0).at_prior(learn_variance=True)
        first, last = network.stack
        first.weight.mean.data[0], first.weight.log_std.data[0] = agreement.sign() * chosen, chosen * 5.5 - 6.2
        last.weight.mean.data.fill_(1.0)
        for part in gaussian_tensors(last):
            part.log_std.data.fill_(-1.3)
        return [replace(candidate, posteriors=(PosteriorPlan(trained=network),))]

    model._list_priors = with_posterior
    return model


@dataclass(frozen=True)
class Scenario:
    """An estimator that `build` makes, fitted on so many `units` of a distribution."""

    distribution: str
    units: int
    build: Callable[..., Any]
    parameters: dict[str, Any] = field(default_factory=dict)


_LISTED = [{"prior": prior, "prior_scale": scale} for prior in ("random", "learned") for scale in (0.5, 5.0)]
_RANDOM, _BY_SEX = {"prior": "random"}, {"report_by": ["sex"]}
_DRAWN, _MISS = _RANDOM | {"deploy": "network"}, {"max_miss_rate": {2: 0.25}}
_PAPERS = {"method": "sample", "deploy": "posterior", "pretraining": "linear", "prior_epochs": 10}
_ON_LINEAR_LOSS = {"objective": "linear", "learning_rate": 1.0}


_SETS, _EACH_SEX = {"coverage": 0.85}, _BY_SEX | {"for_each": "subgroup"}


def _own(kind: Any, estimator: Any, **parameters: Any) -> Any:
    return kind(make_pipeline(make_column_transformer(("passthrough", ["a", "b", "c"])), estimator), **parameters)


_OWN = partial(_own, CertifiedClassifier, LogisticRegression())
_OWN_NUMBERS = partial(_own, CertifiedRegressor, DecisionTreeRegressor())


_OWN_PRIOR = Prior([[[-1, 1, 0, 0, 0, 0]], [0]], [[[1, 1, 0.1, 0.1, 0.1, 0.1]], 1], pretrained_on="other data")


def _risk_alone(risk: Any, kl: Any, n: int) -> Any:
    return risk


def _hidden(*widths: int, **parameters: Any) -> dict[str, Any]:
    return {"hidden_layer_sizes": widths, **parameters}


SCENARIOS = {
    "coins: sign, random": Scenario("coin", 100, _SIGN, _RANDOM),
    "coins: ensemble": Scenario("coin", 100, CertifiedClassifier),
    "coins: sign, learned": Scenario("coin", 100, _SIGN),
    "coins: hashed text": Scenario("coin text", 100, CertifiedClassifier),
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
    "abstention": Scenario("rare", 1000, _LINEAR, {"max_answered_error": 0.08}),
    "abstention, tied scores": Scenario("ties", 1000, _LINEAR, {"max_answered_error": 0.08}),
    "groups, unequal": Scenario("groups", 400, _LINEAR, _BY_SEX),
    "groups, miss rate": Scenario("groups", 600, _LINEAR, {"max_miss_rate": {1: 0.3}}),
    "groups, abstention": Scenario("groups", 600, _LINEAR, {"max_answered_error": 0.2}),
    "groups, drawn": Scenario("groups", 200, _LINEAR, _DRAWN),
    "groups, coin flips": Scenario("groups of coins", 40, _LINEAR, {"hidden_layer_sizes": (64,), "prior_epochs": 200}),
    "miss rate, each subgroup": Scenario("rare", 2000, _OWN, {"max_miss_rate": {0: 0.2}} | _EACH_SEX),
    "own model, precision": Scenario("rare", 2000, _OWN, {"min_precision": {1: 0.9}}),
    "own model, abstention": Scenario("ties", 1000, _OWN, {"max_answered_error": 0.08} | _BY_SEX),
    "sets": Scenario("rare", 500, _LINEAR, _SETS),
    "sets, drawn": Scenario("rare", 500, _LINEAR, _SETS | _DRAWN),
    "sets, each class": Scenario("rare", 2000, _OWN, _SETS | {"for_each": "class"}),
    "sets, each subgroup, tied scores": Scenario("ties", 1000, _OWN, _SETS | _EACH_SEX),
    "sets, groups": Scenario("groups", 400, _OWN, _SETS),
    "coins: Pick-to-Learn": Scenario("coin", 100, PickToLearnClassifier, {"preprocessor": None}),
    "Pick-to-Learn": Scenario("ring", 400, PickToLearnClassifier),
    "Pick-to-Learn, three classes": Scenario("three blobs", 250, PickToLearnClassifier, {"preprocessor": None}),
    "fixed Gaussian units": Scenario("ring", 2000, _SIGN, _RANDOM | {"epochs": 5}),
    "own prior and objective": Scenario("blobs", 100, _SIGN, {"prior": _OWN_PRIOR, "objective": _risk_alone}),
    "intervals": Scenario("rare numbers", 300, CertifiedRegressor, {"quick": True} | _BY_SEX),
    "intervals, own model": Scenario("rare numbers", 400, _OWN_NUMBERS, {"tolerance": 1.0}),
    "intervals, ratings, each subgroup": Scenario("rare ratings", 600, _OWN_NUMBERS, _EACH_SEX),
    "intervals, groups": Scenario("groups of numbers", 200, _OWN_NUMBERS),
    # Among so many columns, a few fit so few rows by chance.
    "coins: chosen columns": Scenario(
        "coin, many columns", 120, _picking_columns, _hidden(1, **_RANDOM, preprocessor=None)
    ),
    "pruned units, two layers, best draw": Scenario("ring", 400, _SIGN, _hidden(8, 4, **_DRAWN)),
    "pruned units, three classes": Scenario("three blobs", 250, _SIGN, _hidden(6, **_RANDOM)),
    "pruned ReLU units": Scenario("ring", 400, _GAUSSIAN, _hidden(8, **_RANDOM)),
}


def trial(name: str, seed: int, fault: str | None = None) -> dict[str, bool]:
    scenario = SCENARIOS[name]
    table = X, y, _ = population(scenario.distribution)
    rows, groups = table.draw(scenario.units, np.random.default_rng([list(SCENARIOS).index(name), seed]))
    sample, grouped = take_rows(X, rows), scenario.distribution.startswith("groups") and fault != "groups-as-rows"
    estimator = scenario.build(random_state=seed, **_COMMON | scenario.parameters)
    if fault == "leak":
        estimator._list_priors = _leaking
    if fault == "seen-rows":
        estimator.estimator = FrozenEstimator(clone(estimator.estimator).fit(sample, y[rows]))
        estimator.pretrained_on = "other data"
    with _PATCHES[fault]() if fault in _PATCHES else nullcontext():
        estimator.fit(sample, y[rows], groups if grouped else None)
    c, coins = estimator.certificate_, scenario.distribution.startswith("coin")
    if fault in _THRESHOLD_FAULTS:
        bound = estimator.bound_rows_
        estimator.model_ = _settled_wrongly(estimator, take_rows(sample, bound), y[rows][bound], fault)

    said, false = Said.by(estimator, table), dict[str, bool]()
    for claim in c.claims:
        if claim.predictor == GIBBS:
            kind, truth = "gibbs", 0.5 if coins else _gibbs_risk(estimator.model_, table, seed)
        elif claim.predictor != c.rule:
            kind, truth = PRIOR, true_risk(claim, table, said._replace(predicted=estimator.predict_prior(X)))
        else:
            kind = "tandem" if claim is c.tandem_claim else "tolerance" if claim.tolerance else "error"
            kind, truth = claim.section or kind, true_risk(claim, table, said)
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


def _prepare_leaking(*arguments: Any, prepare: Any = Preparer.prepare) -> Any:
    """A learner that starts from the bound rows, and so need pick none."""
    data = prepare(*arguments)
    return replace(data, prior_rows=data.bound_rows)


def _settled_wrongly(estimator: Any, X: Any, y: np.ndarray, fault: str) -> Model:
    """A threshold or a cutoff at which the rate on these bound rows is met, with no test; or for all rows together."""
    model, claim = estimator.model_, estimator.certificate_.promises[0]
    predictor, pooled = model.predictor, fault.startswith("pooled")

    def theorem(tally: Tally) -> Claim:
        return (
            holdout_claim(claim.predictor, tally, DELTA, 1)
            if pooled
            else replace(claim, bound=tally.errors / max(tally.n, 1))
        )

    labels, wanted, coverage = model.schema.classes.values, predictor.requirement, predictor.coverage
    plan = make_plan(
        claim.predictor,
        DELTA,
        labels,
        rule=DecisionRule(log_odds_scale=predictor.log_odds_scale),
        requirement=wanted,
        coverage=coverage and replace(coverage, for_each=None),
        of_numbers=not labels,
    )
    plan = replace(plan, questions=tuple(each for each in plan.questions if each.section in (*SEARCHED, TRADE_OFF)))
    outputs = model.outputs(estimator._read(X))
    found = certify(plan, outputs, Truth(y, labels, of_numbers=not labels), Design(), theorem).rule
    return replace(model, predictor=predictor.with_rule(replace(found, tolerance=predictor.tolerance)))


def _stated_bound(claim: Claim, c: Certificate, fault: str | None) -> float:
    """What the claim would say with this fault in its arithmetic."""
    evidence = claim.evidence
    if fault == "no-kl" and claim.predictor == GIBBS:
        measured = Measurement(c.empirical_risk, 0.0, c.n, c.terms, c.output_error)
        return gibbs_certificate(measured, c.delta, priors=c.priors, scale_index=c.scale_index).gibbs_claim.bound
    tally = Tally(claim.question, getattr(evidence, "errors", 0), claim.n)
    if fault == "free-draws" and isinstance(evidence, Drawn):  # the best of many, as if it were the only one
        return DrawTerms(c.delta, claim.priors).claim(claim.predictor, tally, evidence.log_ratio, 0).bound
    if fault == "undivided-table" and claim.section in TABLES:
        return holdout_claim(claim.predictor, tally, DELTA, 1).bound
    return claim.bound


_PATCHES: dict[str | None, Callable[[], Any]] = {
    "unpicked-rows": lambda: patch.object(Preparer, "prepare", _prepare_leaking),
    "free-prior": lambda: patch.object(relevance, "_urn_cost", lambda counts: 0.0),
}
_THRESHOLD_FAULTS = {
    "measured-threshold": "miss rate, rare class",
    "measured-sets": "sets",
    "measured-intervals": "intervals, own model",
    "pooled-subgroups": "miss rate, each subgroup",
    "pooled-classes": "sets, each class",
}
_FAULTS = {
    "leak": "coins: Gaussian, learned",
    "no-kl": "coins: linear loss",
    "free-draws": "coins: best draw",
    "free-prior": "coins: chosen columns",
    **_THRESHOLD_FAULTS,
    "unpicked-rows": "coins: Pick-to-Learn",
    "seen-rows": "intervals, own model",
    "undivided-table": "subgroups, many",
    "groups-as-rows": "groups, coin flips",
}

TRIALS: dict[str, Trial] = {name: partial(trial, name) for name in SCENARIOS} | outputs.TRIALS | samples.TRIALS
PLANTED: dict[str, Trial] = {fault: partial(trial, name, fault=fault) for fault, name in _FAULTS.items()}
"""Each fault, in a scenario in which it must show."""
PLANTED |= outputs.PLANTED | samples.PLANTED
