"""Measuring the winner of a search on its bound rows, for every claim that its certificate makes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pbgnet import progress
from pbgnet.bounds import Certificate, Claim, Measurement, certify
from pbgnet.bounds.theorems import DrawTerms, holdout_claim
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.claims.risks import ERROR, Outcomes, Tally, tally_risks
from pbgnet.learning.contenders import Contender
from pbgnet.learning.measurement import measure
from pbgnet.learning.plans import PriorPlan
from pbgnet.learning.posteriors import Posterior
from pbgnet.learning.preparation import Prepared
from pbgnet.learning.settings import Settings
from pbgnet.model import layers
from pbgnet.model.averages import PriorsOwn
from pbgnet.model.draws import Draw, Drawer, frozen_seed
from pbgnet.model.fixed import FixedNetwork
from pbgnet.model.model import DeployedNetwork
from pbgnet.model.weights import Weights
from pbgnet.nn.base import Network
from pbgnet.nn.gaussian import VOTES
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Classes
from pbgnet.storage.header import Deployed

# A backbone runs in float32, whose rounding moves a risk by about 10⁻⁷ from one processor to another.
_BACKBONE_ERROR = 1e-5


@dataclass(frozen=True)
class Run:
    """The rows of one fit, and what fixes its randomness."""

    sample: Sample
    fingerprint: str
    seed: int


@dataclass(frozen=True)
class Budget:
    """What every candidate's claims are paid from.

    Attributes:
        priors: How many priors compete.
        networks: How many ways to a deployed network do. The learned priors count as one, since they hand over one.
    """

    delta: float
    priors: int
    networks: int
    sampling_delta: float | None
    passes: int | None

    @classmethod
    def of(cls, s: Settings, contenders: Sequence[Contender]) -> "Budget":
        learned = sum(contender.plan.source == "learned" for contender in contenders)
        return cls(s.delta, len(contenders), len(contenders) - learned + min(learned, 1), s.sampling_delta, s.passes)

    def certify(
        self,
        measured: Measurement,
        posterior: Posterior,
        plan: PriorPlan,
        rule: str | None = None,
        claims: Iterable[Claim] = (),
    ) -> Certificate:
        return certify(
            measured,
            self.delta,
            priors=self.priors,
            scale_index=posterior.scale_index,
            sampling_delta=self.sampling_delta,
            rule=rule,
            catoni=plan.informed,
            votes=VOTES,
            claims=claims,
        )


@dataclass(frozen=True)
class Winner:
    contender: Contender
    prior: Network
    posterior: Posterior


def certify_winner(
    winner: Winner, rule: str | None, built: tuple[Contender, FixedNetwork] | None, budget: Budget, run: Run
) -> tuple[Certificate | None, DeployedNetwork | None]:
    """`rule` is None to deploy the posterior. `built` is the network that the learned priors handed over, if any."""
    plan, data = winner.contender.plan, winner.contender.data
    if not plan.architecture.certified:
        return None, None
    weights = Weights(plan.architecture, winner.posterior.network)
    seed = frozen_seed(run.seed, weights, data.features, run.fingerprint, len(data.prior_rows))
    measured = measure(winner.posterior.network, data.bound_rows, seed, budget.passes)
    measured = replace(measured, feature_error=_BACKBONE_ERROR if data.features.rough else 0.0)
    claims = prior_claims(winner.contender, winner.prior, budget, run.seed) if plan.informed else []

    options = []
    if built is not None and built[0].data.features.steps == data.features.steps:
        options.append(_certify_built(*built, budget, run))
    if rule == NETWORK and plan.source != "learned":
        drawer = Drawer(weights, data.features, run.sample.X.shape[1:], seed, "deployment")
        options.append(_certify_best_draw(winner, drawer, budget, run))
    deployed, own_claims = min(options, key=lambda option: option[1][0].bound) if options else (None, [])
    rule = rule or plan.architecture.predictor
    return budget.certify(measured, winner.posterior, plan, rule, [*own_claims, *claims]), deployed


def prior_claims(contender: Contender, prior: Network, budget: Budget, seed: int) -> list[Claim]:
    """Those about the prior's own predictor, the one on its error first."""
    data = contender.data
    outcomes = PriorsOwn(prior, data.features, seed, data.bound_rows.device).outcomes(data.bound_cells)
    tallies = tally_risks(outcomes, Classes.of(data.bound_cells.classes).values)
    return [holdout_claim(PRIOR, tally, budget.delta, budget.priors) for tally in tallies]


def _outcomes(network: FixedNetwork, data: Prepared) -> Outcomes:
    return network.outcomes(data.bound_read if network.runs_backbone else data.bound_cells)


def _certify_built(
    contender: Contender, network: FixedNetwork, budget: Budget, run: Run
) -> tuple[DeployedNetwork, list[Claim]]:
    tallies = tally_risks(_outcomes(network, contender.data), Classes.of(run.sample.classes).values)
    record = Deployed(contender.plan.architecture, len(contender.data.prior_rows), None, network.log_odds_scale)  # type: ignore[arg-type]
    return DeployedNetwork(record, network), [holdout_claim(NETWORK, t, budget.delta, budget.networks) for t in tallies]


def _certify_best_draw(winner: Winner, drawer: Drawer, budget: Budget, run: Run) -> tuple[DeployedNetwork, list[Claim]]:
    plan, rows = winner.contender.plan, winner.contender.data.bound_rows
    count = plan.architecture.draw_count(len(rows))
    terms = DrawTerms(budget.delta, budget.networks, winner.posterior.scale_index, count, catoni=plan.informed)

    def claim(draw: Draw, tally: Tally) -> Claim:
        return terms.claim(NETWORK, tally, draw.log_ratio, draw.network.size)

    # They are ranked on training's features. The one that is kept is then measured as it will be run.
    draws, errors = [drawer.draw(index) for index in range(count)], np.zeros(count, int)
    with progress.task("Choosing among draws", len(rows)) as advance:
        for part in rows.in_order(draws[0].network.breadth) if count > 1 else ():
            x, labels = rows.features(part).astype(np.float64), rows.labels[part]
            for draw in draws:
                outputs = layers.run(draw.network.layers, x)[0]
                predicted = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(1)
                errors[draw.index] += np.count_nonzero(ERROR.loss(labels, predicted, None))
            advance(len(labels))
    best = min(draws, key=lambda draw: claim(draw, Tally(ERROR.name, int(errors[draw.index]), len(rows))).bound)
    (tally,) = ERROR.tallies(_outcomes(best.network, winner.contender.data), run.sample.classes.tolist())
    record = Deployed(plan.architecture, len(run.sample) - len(rows), best.index, best.network.log_odds_scale)  # type: ignore[arg-type]
    return DeployedNetwork(record, best.network), [claim(best, tally)]
