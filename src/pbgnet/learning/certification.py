"""Measuring the winner of a search on its bound rows, for every claim that its certificate makes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pbgnet import progress
from pbgnet.bounds import Certificate, Claim
from pbgnet.bounds.theorems import DrawTerms, holdout_claim
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.claims.questions import OVERALL, TARGET, list_questions
from pbgnet.claims.risks import ERROR, MISS, Outcomes, Tally, confusion
from pbgnet.claims.targets import Target
from pbgnet.learning.budget import Budget, Run
from pbgnet.learning.contenders import Contender
from pbgnet.learning.deployment import Built, HeldOut
from pbgnet.learning.measurement import measure, unit_shares
from pbgnet.learning.posteriors import Posterior
from pbgnet.learning.preparation import Prepared
from pbgnet.learning.thresholds import Certify, Scored, starting_point, walk
from pbgnet.model import layers
from pbgnet.model.averages import PriorsOwn
from pbgnet.model.decisions import Outputs
from pbgnet.model.draws import Draw, Drawer, frozen_seed
from pbgnet.model.fixed import FixedNetwork
from pbgnet.model.model import DeployedNetwork
from pbgnet.model.predictors import batches
from pbgnet.model.weights import Weights
from pbgnet.nn.base import Network
from pbgnet.sample.sample import Half
from pbgnet.sample.schema import Classes
from pbgnet.sample.subgroups import Breakdown, subgroup_masks
from pbgnet.storage.header import Deployed

# A backbone runs in float32, whose rounding moves a risk by about 10⁻⁷ from one processor to another.
_BACKBONE_ERROR = 1e-5


@dataclass(frozen=True)
class Winner:
    contender: Contender
    prior: Network
    posterior: Posterior


class Certified(NamedTuple):
    """The claims about a deterministic predictor, with what the model's record keeps beside them."""

    claims: list[Claim]
    breakdowns: tuple[Breakdown, ...] = ()
    confusion: tuple[tuple[int, int, int], ...] = ()
    deployed: DeployedNetwork | None = None


class _Option(NamedTuple):
    """A network that could be deployed, and the theorem that covers it."""

    record: Deployed
    network: FixedNetwork
    data: Prepared
    certify: Certify
    held_out: HeldOut | None = None


def certify_winner(
    winner: Winner, rule: str | None, built: tuple[Contender, Built] | None, budget: Budget, run: Run
) -> tuple[Certificate | None, Certified]:
    """`rule` is None to deploy the posterior. `built` is the network that the learned priors handed over, if any."""
    plan, data = winner.contender.plan, winner.contender.data
    if not plan.architecture.certified:
        return None, Certified([])
    weights = Weights(plan.architecture, winner.posterior.network)
    seed = frozen_seed(run.seed, weights, data.features, run.fingerprint, data.set_aside)
    measured = measure(winner.posterior.network, data.bound_rows, seed, budget.passes)
    if data.features.rough:  # rounding may also turn one sampled term, which among few counts for more
        terms = (measured.fresh or measured).terms
        measured = replace(measured, feature_error=_BACKBONE_ERROR + (1 / terms if terms else 0))

    options = []
    if built is not None and built[0].data.features.steps == data.features.steps:
        options.append(_built(*built, budget))
    if rule == NETWORK and plan.source != "learned":
        drawer = Drawer(weights, data.features, run.sample.X.shape[1:], seed, "deployment")
        options.append(_best_draw(winner, drawer, budget))
    own = _certify_network(options, run) if options else Certified([])
    of_prior = []
    if rule == PRIOR:
        outcomes, breakdowns = _with_subgroups(_prior_outcomes(winner.contender, winner.prior, run.seed), data, run)
        certify_prior = partial(holdout_claim, PRIOR, delta=budget.delta, priors=budget.priors)
        questions = list_questions(_labels(run), list(outcomes.subgroups))
        own = Certified(
            [certify_prior(q.tally(_labels(run), outcomes)) for q in questions], breakdowns, confusion(outcomes)
        )
    elif plan.informed:
        of_prior = [prior_claim(winner.contender, winner.prior, budget, run)]
    rule = rule or plan.architecture.predictor
    return budget.certify(measured, winner.posterior, plan, rule, [*own.claims, *of_prior]), own


def prior_claim(contender: Contender, prior: Network, budget: Budget, run: Run) -> Claim:
    """On the error of the prior's own predictor."""
    tally = OVERALL.tally(_labels(run), _prior_outcomes(contender, prior, run.seed))
    return holdout_claim(PRIOR, tally, budget.delta, budget.priors)


def _labels(run: Run) -> tuple[Any, ...]:
    return Classes.of(run.sample.classes).values


def _prior_outcomes(contender: Contender, prior: Network, seed: int) -> Outcomes:
    data = contender.data
    return PriorsOwn(prior, data.features, seed, data.bound_rows.device).outcomes(data.bound_cells)


def _with_subgroups(outcomes: Outcomes, data: Prepared, run: Run) -> tuple[Outcomes, tuple[Breakdown, ...]]:
    if not run.goals.breakdowns:
        return outcomes, ()
    prior_rows, bound_rows = np.split(run.sample.order(run.seed), [data.set_aside])
    people = run.sample.groups[prior_rows] if run.sample.groups is not None and run.sample.times is None else None
    breakdowns = tuple(each.settled(run.sample.X.iloc[prior_rows], people) for each in run.goals.breakdowns)
    return outcomes._replace(subgroups=subgroup_masks(breakdowns, run.sample.X, bound_rows)), breakdowns


def _built(contender: Contender, built: Built, budget: Budget) -> _Option:
    data, network = contender.data, built.network
    record = Deployed(contender.plan.architecture, data.set_aside, None, network.log_odds_scale)  # type: ignore[arg-type]
    certify_network = partial(holdout_claim, NETWORK, delta=budget.delta, priors=budget.networks)
    return _Option(record, network, data, certify_network, built.held_out)


def _best_draw(winner: Winner, drawer: Drawer, budget: Budget) -> _Option:
    plan, data = winner.contender.plan, winner.contender.data
    rows, n = data.bound_rows, data.bound_cells.unit_count
    count, shares = plan.architecture.draw_count(n), unit_shares(rows.half)
    terms = DrawTerms(budget.delta, budget.networks, winner.posterior.scale_index, count, catoni=plan.informed)

    def certifier(draw: Draw) -> Certify:
        return partial(terms.claim, NETWORK, log_ratio=draw.log_ratio, weights=draw.network.size)

    # They are ranked on training's features. The one that is kept is then measured as it will be run.
    draws, errors = [drawer.draw(index) for index in range(count)], np.zeros(count)
    with progress.task("Choosing among draws", len(rows)) as advance:
        for part in rows.in_order(draws[0].network.breadth) if count > 1 else ():
            x, labels = rows.features(part).astype(np.float64), rows.labels[part]
            for draw in draws:
                outputs = layers.run(draw.network.layers, x)[0]
                predicted = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(1)
                errors[draw.index] += shares[part] @ ERROR.loss(labels, predicted, None)
            advance(len(labels))
    best = min(draws, key=lambda draw: certifier(draw)(Tally(ERROR.name, errors[draw.index], n)).bound)
    record = Deployed(plan.architecture, data.set_aside, best.index, best.network.log_odds_scale)  # type: ignore[arg-type]
    return _Option(record, best.network, data, certifier(best))


def _scored(option: _Option, run: Run) -> Scored:
    network = option.network
    bound = option.data.bound_read if network.runs_backbone else option.data.bound_cells
    parts = []
    with progress.task("Measuring", len(bound)) as advance:
        for part in batches(bound):
            parts.append(network.run(bound.take(part), careful=True))
            advance(part.stop - part.start)
    outputs = Outputs(*map(np.concatenate, zip(*parts, strict=True)))
    return Scored(outputs, network.log_odds_scale, _unpredicted(bound), _labels(run))


def _unpredicted(rows: Half) -> Outcomes:
    return Outcomes(rows.labels, np.zeros(len(rows), int), np.ones(len(rows), bool), rows.groups, copies=rows.copies)


def _certify_network(options: list[_Option], run: Run) -> Certified:
    """The option with the least bound on its error is kept first. Only then does it get a threshold."""
    labels, target = _labels(run), run.goals.target
    option, scored = min(
        ((each, _scored(each, run)) for each in options),
        key=lambda pair: pair[0].certify(OVERALL.tally(labels, *pair[1].outcomes(None))).bound,
    )
    record, network = option.record, option.network
    if target is not None:
        first, timed = _starting_point(target, option, labels), run.sample.times is not None
        record = replace(record, walk=walk(target, scored, first, lambda k: replace(option.certify(k), timed=timed)))
        assert record.walk is not None
        network = replace(network, threshold=scored.threshold(target, record.walk.last))
    outcomes, answers = scored.outcomes(network.threshold)
    outcomes, breakdowns = _with_subgroups(outcomes, option.data, run)
    drawn, grouped = record.draw is not None, outcomes.groups is not None
    questions = list_questions(labels, list(outcomes.subgroups), target, drawn=drawn, grouped=grouped)
    claims = [option.certify(question.tally(labels, outcomes, answers)) for question in questions]
    # The test at the deployed threshold was chosen for passing, so only the target itself is proved.
    claims = [replace(claim, bound=target.level) if target and claim.section == TARGET else claim for claim in claims]
    return Certified(claims, breakdowns, confusion(outcomes), DeployedNetwork(record, network))


def _starting_point(target: Target, option: _Option, labels: tuple[Any, ...]) -> int:
    if target.risk == MISS.name:
        return 0
    assert option.held_out is not None  # a drawn network can have no other target
    held = option.data.prior_rows.half[option.held_out.rows]
    outputs = Outputs(option.held_out.outputs, None)
    scored = Scored(outputs, option.network.log_odds_scale, _unpredicted(replace(held, copies=None)), labels)
    return starting_point(target, scored, option.data.bound_cells.unit_count / held.unit_count, option.certify)
