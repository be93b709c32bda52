"""From contenders to one certified posterior. A single candidate is a search of one."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from joblib import Parallel, delayed

from pbgnet import progress
from pbgnet.bounds import Certificate, Measurement, certify
from pbgnet.bounds.theorems import holdout_claim
from pbgnet.claims.risks import ERROR, Outcomes, Tally, tally_risks
from pbgnet.kernels.noise import torch_generator
from pbgnet.learning.contenders import Contender
from pbgnet.learning.measurement import default_passes, measure
from pbgnet.learning.objectives import RAMP, Bound
from pbgnet.learning.plans import PosteriorPlan, PriorPlan
from pbgnet.learning.posteriors import Posterior, schedule_for, train_on_bound, train_on_linear_loss
from pbgnet.learning.priors import build_prior
from pbgnet.learning.published import METHODS
from pbgnet.learning.rows import BoundRows
from pbgnet.learning.settings import Settings
from pbgnet.model.averages import PriorsOwn
from pbgnet.nn.base import Network
from pbgnet.sample.keys import derive_key
from pbgnet.sample.schema import Classes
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
class Budget:
    """What every candidate's certificate is paid from."""

    delta: float
    priors: int
    sampling_delta: float | None
    passes: int | None

    def certify(
        self, measured: Measurement, posterior: Posterior, rule: str | None = None, tallies: Iterable[Tally] = ()
    ) -> Certificate:
        return certify(
            measured,
            self.delta,
            priors=self.priors,
            scale_index=posterior.scale_index,
            sampling_delta=self.sampling_delta,
            rule=rule,
            tallies=tallies,
        )


@dataclass(frozen=True)
class Result:
    """The winner, and each candidate's last score. Scores rank candidates; they are not certificates."""

    winner: Contender
    posterior: Posterior
    certificate: Certificate | None
    candidates: tuple[Candidate, ...]


def search(contenders: Sequence[Contender], s: Settings, seed: int) -> Result:
    """Try every candidate briefly, train the best in full, and certify the tightest.

    The priors are built first and never touched again, so bound rows can drop one but not alter it.
    Of the settings, it reads only those that no candidate can change.
    """
    budget = Budget(s.delta, len(contenders), s.sampling_delta, s.passes)
    source = s.source and copy.deepcopy(s.source.weights.network).to(s.device)
    jobs = [(c.plan, c.data.prior_rows, seed, source) for c in contenders]
    priors: list[Network] = _run(build_prior, jobs, "Priors", s.n_jobs)
    candidates = alive = [(k, plan) for k, contender in enumerate(contenders) for plan in contender.posteriors]
    if s.deploy == "prior" and len(contenders) > 1:
        holdouts = [_holdout_bound(c, prior, budget, seed) for c, prior in zip(contenders, priors, strict=True)]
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
        for candidate, outcome in zip(alive, _run(_try, trials, "Candidates", s.n_jobs), strict=True):
            best[candidate] = min(outcome, best.get(candidate, outcome), key=lambda scored: scored[0])

    chosen = min(alive, key=lambda candidate: best[candidate][0])
    listed = tuple(
        Candidate(
            prior=k,
            source=contenders[k].plan.source,
            network=str(contenders[k].plan.architecture),
            encoding=contenders[k].data.encoding,
            prior_rows=len(contenders[k].data.prior_rows),
            settings=asdict(plan),
            score=best[k, plan][0] if (k, plan) in best and math.isfinite(best[k, plan][0]) else None,
            outcome="chosen" if (k, plan) == chosen else "finalist" if (k, plan) in alive else "dropped",
        )
        for k, plan in candidates
    )
    winner, prior, posterior = contenders[chosen[0]], priors[chosen[0]], best[chosen][1]
    return Result(winner, posterior, _final_certificate(winner, prior, posterior, s, budget, seed), listed)


def _run(function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]], label: str, n_jobs: int | None) -> list[Any]:
    if len(jobs) == 1:
        return [function(*jobs[0])]
    results = []
    with progress.task(label, len(jobs)) as advance:
        for result in Parallel(n_jobs, return_as="generator")(delayed(function)(*job) for job in jobs):
            results.append(result)
            advance(1)
    return results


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
        generator = torch_generator(seed, "noise", rows.device)
        objective = Bound(network, len(rows), delta, generator, ramp=RAMP if prior_plan.source == "random" else 0)
        options = [train_on_bound(objective, rows, schedule, seed)]
    if prior_plan.source != "random":
        options.append(replace(options[0], network=prior.at_prior()))

    def score(posterior: Posterior) -> float:
        sample = rows[:_MOST_RANKING_ROWS]
        passes = max(1, (budget.passes or default_passes(posterior.network, len(sample))) // _RANKING_SAVING)
        measured = replace(measure(posterior.network, sample, derive_key(seed, "ranking"), passes), n=len(rows))
        return _ranking_bound(measured, posterior, budget)

    return min(((score(option), option) for option in options), key=lambda scored: scored[0])


def _ranking_bound(measured: Measurement, posterior: Posterior, budget: Budget) -> float:
    """It leaves out the sampling slack, which the winner's longer measurement shrinks."""
    if not math.isfinite(measured.risk + measured.kl + measured.output_error):
        return math.inf
    return budget.certify(replace(measured, terms=None), posterior).bound


def _prior_outcomes(contender: Contender, prior: Network, seed: int) -> Outcomes:
    data = contender.data
    return PriorsOwn(prior, data.features.encoder, seed, data.bound_rows.device).outcomes(data.bound_cells)


def _holdout_bound(contender: Contender, prior: Network, budget: Budget, seed: int) -> float:
    (tally,) = ERROR.tallies(_prior_outcomes(contender, prior, seed), contender.data.bound_cells.classes.tolist())
    return holdout_claim(tally, budget.delta, budget.priors).bound


def _final_certificate(
    contender: Contender, prior: Network, posterior: Posterior, s: Settings, budget: Budget, seed: int
) -> Certificate | None:
    architecture, data = contender.plan.architecture, contender.data
    if not architecture.certified:
        return None
    # This seed's noise has not been used before, so no choice was fitted to it.
    measured = measure(posterior.network, data.bound_rows, seed, budget.passes)
    tallies = []
    if contender.plan.source != "random":
        tallies = tally_risks(_prior_outcomes(contender, prior, seed), Classes.of(data.bound_cells.classes).values)
    return budget.certify(measured, posterior, s.deployed(architecture), tallies)
