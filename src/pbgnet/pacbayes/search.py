"""Priors that compete, their shares of δ, and the search for the posterior with the least bound."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pbgnet.certify.theorems import Measurement, gibbs_certificate
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.model.record import SearchRow
from pbgnet.pacbayes.gaussian import VOTES
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.measurement import default_passes, measure
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.pacbayes.priors import PriorPlan
from pbgnet.pacbayes.published import METHODS
from pbgnet.pacbayes.training import PosteriorPlan, TrainedPosterior, schedule_for, train_posterior
from pbgnet.tables.keys import derive_key
from pbgnet.training.rows import BoundRows
from pbgnet.training.runtime import run_jobs

# The share of its steps that every candidate gets, which is enough to rank them roughly.
_TRIAL_EFFORT = 0.2
# At most this share of them then trains in full,
_KEPT_FRACTION = 0.3
# and only those within this factor of the leader, since longer training seldom makes up more.
_KEPT_WITHIN = 1.1
# More rows would not change a ranking.
_MOST_RANKING_ROWS = 60_000
# A ranking certifies nothing, so it takes this many times fewer passes.
_RANKING_SAVING = 8


@dataclass(frozen=True)
class Candidate:
    """One prior, which has one share of δ, with its rows and the posteriors to try from it."""

    plan: PriorPlan
    data: PreparedRows
    posteriors: tuple[PosteriorPlan, ...]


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
    quick: bool = False

    def passes_for(self, network: Network, rows: int) -> int:
        """Over the bound rows, where the empirical risk is sampled."""
        return self.passes or default_passes(network, rows, quick=self.quick)

    def certify(
        self,
        measured: Measurement,
        posterior: TrainedPosterior,
        plan: PriorPlan,
        rule: str | None = None,
        claims: Iterable[Claim] = (),
    ) -> Certificate:
        return gibbs_certificate(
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
class SearchResult:
    """The best candidate with its prior and posterior, and each one's last score. Scores are not certificates."""

    candidate: Candidate
    prior: Network
    posterior: TrainedPosterior
    rows: tuple[SearchRow, ...]


def search(
    candidates: Sequence[Candidate],
    priors: Sequence[Network],
    eligible: Sequence[bool],
    budget: Budget,
    seed: int,
    n_jobs: int | None,
) -> SearchResult:
    """Try each `eligible` candidate's posteriors briefly, and train the best in full. One alone is a search of one.

    The `priors` are built already and never touched again, so bound rows can drop one but not alter it.
    """
    trials = [(k, plan) for k, candidate in enumerate(candidates) for plan in candidate.posteriors]
    alive = [trial for trial in trials if eligible[trial[0]]]
    best: dict[tuple[int, PosteriorPlan], tuple[float, TrainedPosterior]] = {}
    for effort in (_TRIAL_EFFORT, 1.0) if len(alive) > 1 else (1.0,):
        if effort == 1.0 and best:
            alive = sorted(alive, key=lambda trial: best[trial][0])[: math.ceil(_KEPT_FRACTION * len(alive))]
            alive = [trial for trial in alive if best[trial][0] <= _KEPT_WITHIN * best[alive[0]][0]]
        starts = {trial: posterior.start for trial, (_, posterior) in best.items()}
        jobs = [
            (
                candidates[k].plan,
                candidates[k].data.bound_rows,
                priors[k],
                plan,
                effort,
                budget,
                seed,
                starts.get((k, plan)),
            )
            for k, plan in alive
        ]
        for trial, outcome in zip(alive, run_jobs(_try, jobs, "Candidates", n_jobs), strict=True):
            best[trial] = min(outcome, best.get(trial, outcome), key=lambda scored: scored[0])

    chosen = min(alive, key=lambda trial: best[trial][0])
    listed = tuple(
        SearchRow(
            prior=k,
            source=candidates[k].plan.source,
            network=str(candidates[k].plan.architecture),
            encoding=candidates[k].data.encoding,
            prior_rows=candidates[k].data.set_aside,
            settings=plan.parameters(),
            score=best[k, plan][0] if (k, plan) in best and math.isfinite(best[k, plan][0]) else None,
            outcome="chosen" if (k, plan) == chosen else "finalist" if (k, plan) in alive else "dropped",
        )
        for k, plan in trials
    )
    return SearchResult(candidates[chosen[0]], priors[chosen[0]], best[chosen][1], listed)


def _try(
    prior_plan: PriorPlan,
    rows: BoundRows,
    prior: Network,
    plan: PosteriorPlan,
    effort: float,
    budget: Budget,
    seed: int,
    start: Any,
) -> tuple[float, TrainedPosterior]:
    """Train one posterior, and score it by its bound or its validation loss."""
    seed = derive_key(seed, "posterior")
    network = prior.at_prior(plan.learn_variance and plan.objective != "linear").train()
    network.use_layer_sum(plan.method, plan.draws)
    delta = budget.delta / budget.priors
    if plan.trained is not None:  # it brings the posterior alone, so the prior stays the one that was declared
        for own, theirs in zip(gaussian_tensors(network), gaussian_tensors(plan.trained), strict=True):
            own.reset(theirs.learns_variance)
            own.mean.data.copy_(theirs.mean.data)
            own.log_std.data.copy_(theirs.log_std.data)
        network.choose_prior()
        trained = TrainedPosterior(network)
    elif prior_plan.recipe in METHODS:
        schedule = schedule_for(prior_plan, plan, len(rows), effort)
        trained = METHODS[prior_plan.recipe].train(network, plan, rows, schedule, delta, seed)
    else:
        trained = train_posterior(network, prior_plan, plan, rows, effort, delta, seed, start)
    if plan.objective == "linear":
        return math.inf if trained.validation_loss is None else trained.validation_loss, trained

    def score(posterior: TrainedPosterior) -> float:
        sample = rows[:_MOST_RANKING_ROWS]
        passes = max(1, budget.passes_for(posterior.network, len(sample)) // _RANKING_SAVING)
        measured = measure(posterior.network, sample, derive_key(seed, "ranking"), passes)
        return _ranking_bound(replace(measured, n=rows.half.unit_count), posterior, prior_plan, budget)

    ours = prior_plan.informed and plan.objective == "bound" and not plan.trained  # a researcher's posterior stands
    options = [trained, replace(trained, network=prior.at_prior())] if ours else [trained]
    return min(((score(option), option) for option in options), key=lambda scored: scored[0])


def _ranking_bound(measured: Measurement, posterior: TrainedPosterior, plan: PriorPlan, budget: Budget) -> float:
    """It leaves out the sampling slack, which the winner's longer measurement shrinks."""
    if not math.isfinite(measured.risk + measured.kl + measured.output_error):
        return math.inf
    return budget.certify(replace(measured, terms=None, distinct=None), posterior, plan).gibbs_bound
