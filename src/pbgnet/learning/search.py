"""From contenders to one certified model. A single candidate is a search of one."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbgnet.bounds import Certificate, Measurement
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.kernels.noise import torch_generator
from pbgnet.learning.axes import CorrelatedBound
from pbgnet.learning.budget import Budget, Run
from pbgnet.learning.certification import Certified, Winner, certify_winner, prior_claim
from pbgnet.learning.contenders import Contender
from pbgnet.learning.deployment import Built, Offer, choose_network
from pbgnet.learning.jobs import run_jobs
from pbgnet.learning.measurement import default_passes, measure
from pbgnet.learning.objectives import RAMP, Bound
from pbgnet.learning.plans import PosteriorPlan, PriorPlan
from pbgnet.learning.posteriors import (
    Posterior,
    schedule_for,
    start_from_convex_fit,
    train_on_bound,
    train_on_linear_loss,
)
from pbgnet.learning.priors import build_prior
from pbgnet.learning.published import METHODS
from pbgnet.learning.rows import BoundRows
from pbgnet.learning.settings import Settings
from pbgnet.limits import MAX_DRAWN_WEIGHTS
from pbgnet.nn.base import Network
from pbgnet.sample.keys import derive_key
from pbgnet.storage.header import Candidate

# The share of its steps that every candidate gets, which is enough to rank them roughly.
_TRIAL_EFFORT = 0.2
# At most this share of them then trains in full,
_KEPT_FRACTION = 0.4
# and only those within this factor of the leader, since longer training seldom makes up more.
_KEPT_WITHIN = 1.15
# More rows would not change a ranking.
_MOST_RANKING_ROWS = 60_000
# A ranking certifies nothing, so it takes this many times fewer passes.
_RANKING_SAVING = 8


@dataclass(frozen=True)
class Result:
    """The winner, and each candidate's last score. Scores rank candidates; they are not certificates."""

    winner: Contender
    posterior: Posterior
    certificate: Certificate | None
    candidates: tuple[Candidate, ...]
    certified: Certified


def search(contenders: Sequence[Contender], s: Settings, run: Run) -> Result:
    """Try every candidate briefly, train the best in full, and certify the tightest.

    The priors, and any network that they deploy, are built first and never touched again. So bound rows can drop
    one but not alter it. Of the settings, it reads only those that no candidate can change.
    """
    rule, seed, budget = (
        _rule(NETWORK if run.goals and s.deploy == "auto" else s.deploy, contenders),
        run.seed,
        Budget.of(s, contenders, run.searched),
    )
    source = s.source and copy.deepcopy(s.source.weights.network).to(s.device)
    jobs = [(c.plan, c.data.prior_rows, seed, source) for c in contenders]
    priors: list[Network] = run_jobs(build_prior, jobs, "Priors", s.n_jobs)
    built = _build_network(contenders, priors, run, s.n_jobs) if rule == NETWORK else None

    candidates = alive = [(k, plan) for k, contender in enumerate(contenders) for plan in contender.posteriors]
    if built is not None:
        # A model has one chain of steps, so a learned prior that needs another cannot win.
        fits = [c.plan.source != "learned" or c.data.features.steps == built[0].data.features.steps for c in contenders]
        alive = [candidate for candidate in candidates if fits[candidate[0]]]
    if rule == PRIOR and len(contenders) > 1:
        holdouts = [prior_claim(c, prior, budget, run).bound for c, prior in zip(contenders, priors, strict=True)]
        alive = [candidate for candidate in candidates if candidate[0] == holdouts.index(min(holdouts))]

    best: dict[tuple[int, PosteriorPlan], tuple[float, Posterior]] = {}
    for effort in (_TRIAL_EFFORT, 1.0) if len(alive) > 1 else (1.0,):
        if effort == 1.0 and best:
            alive = sorted(alive, key=lambda candidate: best[candidate][0])[: math.ceil(_KEPT_FRACTION * len(alive))]
            alive = [candidate for candidate in alive if best[candidate][0] <= _KEPT_WITHIN * best[alive[0]][0]]
        trials = [
            (contenders[k].plan, contenders[k].data.bound_rows, priors[k], plan, effort, budget, seed)
            for k, plan in alive
        ]
        for candidate, outcome in zip(alive, run_jobs(_try, trials, "Candidates", s.n_jobs), strict=True):
            best[candidate] = min(outcome, best.get(candidate, outcome), key=lambda scored: scored[0])

    chosen = min(alive, key=lambda candidate: best[candidate][0])
    listed = tuple(
        Candidate(
            prior=k,
            source=contenders[k].plan.source,
            network=str(contenders[k].plan.architecture),
            encoding=contenders[k].data.encoding,
            prior_rows=contenders[k].data.set_aside,
            settings=plan.parameters(),
            score=best[k, plan][0] if (k, plan) in best and math.isfinite(best[k, plan][0]) else None,
            outcome="chosen" if (k, plan) == chosen else "finalist" if (k, plan) in alive else "dropped",
        )
        for k, plan in candidates
    )
    winner = Winner(contenders[chosen[0]], priors[chosen[0]], best[chosen][1])
    certificate, certified = certify_winner(winner, rule, built, budget, run)
    return Result(winner.contender, winner.posterior, certificate, listed, certified)


def _rule(deploy: str, contenders: Sequence[Contender]) -> str | None:
    """The predictor to deploy, or None for the posterior's own rule. No row plays a part in this."""
    drawn = [c.plan.architecture for c in contenders if c.plan.source != "learned"]
    if deploy == "auto":
        papers = all(c.plan.source == "random" for c in contenders)
        too_large = any(architecture.drawn_weight_count() > MAX_DRAWN_WEIGHTS for architecture in drawn)
        return None if papers or too_large else NETWORK
    if deploy == NETWORK:
        for architecture in drawn:
            architecture.check_drawable()
    return None if deploy == "posterior" else deploy


def _build_network(
    contenders: Sequence[Contender], priors: list[Network], run: Run, n_jobs: int | None
) -> tuple[Contender, Built] | None:
    """The network of the best learned prior, among those with the most prior rows, whose bound rows no other saw."""
    learned = [(c, prior) for c, prior in zip(contenders, priors, strict=True) if c.plan.source == "learned"]
    if not learned:
        return None
    most = max(c.data.set_aside for c, _ in learned)
    learned = [(c, prior) for c, prior in learned if c.data.set_aside == most]
    offers = [Offer(c.plan, c.data.prior_rows, c.data.features, prior) for c, prior in learned]
    index, network = choose_network(offers, run.sample.X.shape[1:], run.seed, n_jobs)
    return learned[index][0], network


def _try(
    prior_plan: PriorPlan,
    rows: BoundRows,
    prior: Network,
    plan: PosteriorPlan,
    effort: float,
    budget: Budget,
    seed: int,
) -> tuple[float, Posterior]:
    """Train one posterior, and score it by its bound or its validation loss."""
    seed = derive_key(seed, "posterior")
    network = prior.at_prior(plan.learn_variance and plan.objective == "bound").train()
    network.use_layer_sum(plan.method, plan.draws)
    if plan.objective == "linear":
        posterior = train_on_linear_loss(network, plan, prior_plan, rows, seed, effort)
        return math.inf if posterior.validation_loss is None else posterior.validation_loss, posterior

    schedule, delta = schedule_for(prior_plan, plan, len(rows), effort), budget.delta / budget.priors
    if prior_plan.recipe in METHODS:
        options = [METHODS[prior_plan.recipe].train(network, rows, schedule, delta, seed)]
    else:
        if prior_plan.source == "random" and len(network.stack) == 1:
            start_from_convex_fit(network, rows, schedule, seed)
        generator = torch_generator(seed, "noise", rows.device)
        objective: Bound
        if plan.correlated:
            objective = CorrelatedBound(network, rows, delta, generator)
        else:
            ramp = RAMP if prior_plan.source == "random" else 0
            objective = Bound(network, rows.half.unit_count, delta, generator, ramp=ramp)
        options = [train_on_bound(objective, rows, schedule, seed)]
    if prior_plan.source != "random":
        options.append(replace(options[0], network=prior.at_prior()))

    def score(posterior: Posterior) -> float:
        sample = rows[:_MOST_RANKING_ROWS]
        passes = max(1, (budget.passes or default_passes(posterior.network, len(sample))) // _RANKING_SAVING)
        measured = replace(
            measure(posterior.network, sample, derive_key(seed, "ranking"), passes), n=rows.half.unit_count
        )
        return _ranking_bound(measured, posterior, prior_plan, budget)

    return min(((score(option), option) for option in options), key=lambda scored: scored[0])


def _ranking_bound(measured: Measurement, posterior: Posterior, plan: PriorPlan, budget: Budget) -> float:
    """It leaves out the sampling slack, which the winner's longer measurement shrinks."""
    if not math.isfinite(measured.risk + measured.kl + measured.output_error):
        return math.inf
    return budget.certify(replace(measured, terms=None, fresh=None), posterior, plan).bound
