"""The learner of the PAC-Bayes classifiers: priors on the prior rows, and then a posterior on the bound rows."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from pbgnet.certify.core import certify
from pbgnet.certify.counting import Evaluation
from pbgnet.certify.decisions import Outputs, joined
from pbgnet.certify.theorems import DrawTerms, holdout_claim
from pbgnet.claims.metrics import MISS
from pbgnet.claims.plan import make_plan
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.errors import InputError
from pbgnet.fitting.run import Learned, Run
from pbgnet.limits import MAX_DRAWN_WEIGHTS
from pbgnet.model.goals import Goals
from pbgnet.model.posterior import Posterior
from pbgnet.pacbayes.draws import best_draw, frozen_seed
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.prior_mean import best_prior_mean
from pbgnet.pacbayes.priors import build_prior
from pbgnet.pacbayes.rules import Rule
from pbgnet.pacbayes.search import Budget, Candidate, search
from pbgnet.pacbayes.settings import NetworkSettings
from pbgnet.tables.names import listing
from pbgnet.training.runtime import run_jobs

# A backbone may run in float32, whose rounding moves a risk by about 10⁻⁷ from one processor to another.
_BACKBONE_ERROR = 1e-5


def learn_posterior(run: Run, list_priors: Callable[..., list[Candidate]]) -> Learned:
    s = cast(NetworkSettings, run.settings)
    _refuse_uncovered_goals(run.goals, s, cast(list[NetworkSettings], run.candidates))
    run.goals.require_covered(run.sample, drawn=any(each.prior != "learned" for each in cast(Any, run.candidates)))
    # Each candidate's reader, backbone and encoder are fitted here.
    candidates, searched = list_priors(run.sample, run.units, run.candidates, run.seed), run.searched
    seed, rule = run.seed, _rule(run.goals, s, candidates)
    # Each other prior may hand over a network of its own. The learned ones choose one among themselves.
    networks = len({"learned" if each.plan.source == "learned" else k for k, each in enumerate(candidates)})
    budget = Budget(s.delta, searched * len(candidates), searched * networks, s.sampling_delta, s.passes, s.quick)

    # On the prior rows: the priors, and the predictor that the learned ones hand over.
    source = s.source and copy.deepcopy(s.source.require_posterior().network).to(s.device)
    priors = run_jobs(build_prior, [(c.plan, c.data.prior_rows, seed, source) for c in candidates], "Priors", s.n_jobs)
    learned = [(c, prior) for c, prior in zip(candidates, priors, strict=True) if c.plan.source == "learned"]
    options, eligible = [], [True] * len(candidates)
    if rule == NETWORK and learned:
        held_out = partial(holdout_claim, NETWORK, delta=budget.delta, priors=budget.networks)
        options.append(best_prior_mean(learned, held_out, seed, s.n_jobs))
        # A model has one reader and one backbone, so a learned prior that needs others cannot win.
        eligible = [c.plan.source != "learned" or c.data.same_cells_as(options[0].data) for c in candidates]

    # On the bound rows: the posterior.
    of_prior = partial(holdout_claim, PRIOR, delta=budget.delta, priors=budget.priors)
    if rule == PRIOR and len(candidates) > 1:
        tallies = (_by_prior(run, c, p).overall() for c, p in zip(candidates, priors, strict=True))
        eligible = np.eye(len(candidates), dtype=bool)[np.argmin([of_prior(each).bound for each in tallies])].tolist()
    result = search(candidates, priors, eligible, budget, seed, s.n_jobs)
    plan, data, trained = result.candidate.plan, result.candidate.data, result.posterior
    plan = replace(plan, architecture=trained.architecture or plan.architecture)
    posterior = Posterior.of(data.layers(), plan.architecture, plan.record, trained.network)
    searching = Learned(data, posterior=posterior, search=result.rows, history=tuple(trained.history))
    if not plan.architecture.certified:
        return searching
    noise = frozen_seed(seed, posterior, data.reader.text, run.fingerprint, data.set_aside)
    measured = measure(
        trained.network, data.bound_rows, noise, budget.passes_for(trained.network, len(data.bound_rows))
    )
    if data.uses_float32:  # rounding may also turn one sampled term, which among few counts for more
        terms = (measured.distinct or measured).terms
        measured = replace(measured, feature_error=_BACKBONE_ERROR + (1 / terms if terms else 0))

    # The claims of whatever is deployed, and of an informed prior's own predictor.
    options = [each for each in options if data.same_cells_as(each.data)]
    if rule == NETWORK and plan.source != "learned":
        draws = plan.architecture.draw_count(data.bound_cells.unit_count)
        paid = DrawTerms(budget.delta, budget.networks, trained.scale_index, draws, catoni=plan.informed)
        options.append(best_draw(posterior, data, paid, noise))
    predictor, certified = run.certify_best(options) if options else (None, None)
    if rule == PRIOR:
        rows = _by_prior(run, result.candidate, result.prior)
        asked = make_plan(PRIOR, s.delta, rows.truth.labels, list(rows.truth.subgroups))
        certified = certify(asked, rows.outputs, rows.truth, rows.design, of_prior)
    claims = certified.claims if certified else ()
    if plan.informed and rule != PRIOR:
        claims += (of_prior(_by_prior(run, result.candidate, result.prior).overall()),)
    certificate = budget.certify(measured, trained, plan, rule or plan.architecture.predictor, claims)
    searching = searching._replace(predictor=predictor, certificate=certificate)
    if certified is None:
        return searching
    return searching._replace(plan=certified.plan, confusion=certified.confusion, curves=certified.curves)


def _by_prior(run: Run, candidate: Candidate, prior: Network) -> Evaluation:
    """What the prior's own predictor says of the bound rows."""
    data, bound = candidate.data, candidate.data.bound_cells
    rule = Rule(PRIOR, prior, data.encoder, data.uses_float32, data.bound_rows.device, run.seed, scored=False)
    found = joined([rule(bound.take(part)) for part in bound.batches()])
    return run.evaluation(Outputs.of_classes(found.predicted, found.unsure), data)


def _rule(goals: Goals, s: NetworkSettings, candidates: Sequence[Candidate]) -> str | None:
    """What to deploy, or None for the posterior's own rule. No row plays a part in this."""
    deploy = NETWORK if goals and s.deploy == "auto" else s.deploy
    drawn = [c.plan.architecture for c in candidates if c.plan.source != "learned"]
    if deploy == "auto":
        papers = all(c.plan.source == "random" for c in candidates)
        too_large = any(architecture.drawn_weight_count() > MAX_DRAWN_WEIGHTS for architecture in drawn)
        return None if papers or too_large else NETWORK
    if deploy == NETWORK:
        for architecture in drawn:
            architecture.check_drawable()
    return None if deploy == "posterior" else deploy


def _refuse_uncovered_goals(goals: Goals, s: NetworkSettings, candidates: list[NetworkSettings]) -> None:
    if (goals.requirement or goals.coverage) and s.deploy not in ("auto", "network"):
        name = goals.requirement.parameter if goals.requirement else "coverage (--coverage)"
        raise InputError(
            f"{name} sets one network's threshold, so it cannot go with deploy={s.deploy!r}. Leave deploy out."
        )
    if goals.beyond_accuracy and s.deploy not in ("auto", "network"):
        raise InputError(
            f"No theorem covers {goals.beyond_accuracy} with deploy={s.deploy!r}, whose bound is on the overall error "
            f"of these rows' class mix. Leave deploy out."
        )
    if goals.breakdowns and s.deploy == "posterior":
        raise InputError(
            "report_by (--report-by) counts one predictor's own errors, so it cannot go with "
            "deploy='posterior'. Leave deploy out."
        )
    if (
        goals.requirement
        and goals.requirement.risk != MISS.name
        and any(each.prior != "learned" for each in candidates)
    ):
        raise InputError(
            f"No theorem covers {goals.requirement.parameter} for a network that is drawn, as it is with a random or "
            "transferred prior. Use prior='learned', or max_miss_rate."
        )
    open_ended = [each.column for each in goals.breakdowns if not each.declared]
    if open_ended and (s.source or isinstance(s.prior, Prior)):
        raise InputError(
            f"A transfer may have no prior rows to take the subgroups of {listing(open_ended)} from. Declare "
            "their values: report_by={'sex': ['F', 'M']}, or --report-by sex=F,M."
        )
