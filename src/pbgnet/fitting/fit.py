"""The path that every fit takes.

    table → sample → split ─┬─ a learner, on the prior rows ─┬─ predictor → claims → model
                            └─ a posterior, on the bound rows ┘

The default's learner is `learners/ensemble.py`, and `certify/outputs.py` makes a predictor's claims.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbgnet import __version__, notices, progress
from pbgnet.certify.decisions import Outputs, Predictions
from pbgnet.certify.outputs import Certified, Scored, Truth, make_claims, starting_point, walk
from pbgnet.certify.theorems import DrawTerms, holdout_claim
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import NETWORK, PRIOR
from pbgnet.claims.risks import MISS
from pbgnet.fitting.columns import dropped_columns, reads_plain_cells, summary_of, without_unit_columns
from pbgnet.fitting.goals import Goals, warn_if_poor
from pbgnet.fitting.settings import Settings
from pbgnet.fitting.surroundings import Surroundings, refuse_pretrained_parts
from pbgnet.fitting.transfer import rows_for_transfer
from pbgnet.learners.rows import PreparedRows
from pbgnet.learners.runtime import run_jobs
from pbgnet.limits import MAX_DRAWN_WEIGHTS
from pbgnet.model.model import Model, Void
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Fit
from pbgnet.pacbayes.draws import best_draw, frozen_seed
from pbgnet.pacbayes.measurement import measure
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.prior_mean import Deployable, best_prior_mean
from pbgnet.pacbayes.priors import build_prior
from pbgnet.pacbayes.rules import Rule
from pbgnet.pacbayes.search import Budget, Candidate, SearchResult, search
from pbgnet.predictors.predictor import Predictor
from pbgnet.predictors.readers import Outside, Transformer
from pbgnet.records import Arrays
from pbgnet.tables.guards import guard
from pbgnet.tables.plain import plain_cells
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Classes, Schema
from pbgnet.tables.seen import Seen
from pbgnet.tables.subgroups import Breakdown, subgroup_masks
from pbgnet.tables.units import Units, read_units

# A backbone may run in float32, whose rounding moves a risk by about 10⁻⁷ from one processor to another.
_BACKBONE_ERROR = 1e-5


def fit_model(
    X: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    settings: list[Settings],
    seed: int,
    groups: Any,
    time: Any,
    surroundings: Surroundings,
    list_candidates: Callable[..., list[Candidate]],
) -> Model:
    """`labels` are indices into `classes`. `groups` and `time` are a value for each row, or a column's name."""
    units = read_units(X, groups, time, settings[0].column_types)
    X, settings = without_unit_columns(X, settings, units)
    s = next((each for each in settings if each.source), settings[0])  # for what no candidate can change
    X = rows_for_transfer(X, classes, s.source) if s.source else X
    plain = isinstance(X, pd.DataFrame) and reads_plain_cells(settings)
    X = plain_cells(X) if plain else X
    goals = Goals.of(settings, X, classes)
    schema = replace(Schema.of(X, classes), dropped=dropped_columns(X, s, goals, units), plain=plain)
    sample = Sample(X, labels, classes, groups=units.codes, times=units.times)

    with notices.keeping() as warnings:
        if s.family.certified and surroundings.void is None:
            refuse_pretrained_parts(settings)
            if not s.independent:
                copies = guard(X, labels, classes, units, s.column_types)
                sample = replace(sample, copies=copies.later(labels, sample.units, sample.order(seed)))
        run = _Run(sample, schema.fingerprint(X, labels), seed, goals, s)
        # Each candidate's reader, backbone and encoder are fitted here. The default has one, with the ensemble.
        learned = _learn(run, list_candidates(sample, units, settings, seed), surroundings.candidates)
        certificate, void = _issue(learned, run, units, surroundings)

    data = learned.result.candidate.data
    fit = Fit(
        release=__version__,
        seed=seed,
        rows=len(labels),
        prior_rows=data.set_aside,
        fingerprint=run.fingerprint,
        search=learned.result.rows,
        history=tuple(learned.result.posterior.history),
        noise="posterior",
        date=datetime.now(UTC).date().isoformat(),
        class_counts=tuple(np.bincount(labels).tolist()),
        warnings=tuple(warnings),
        groups=None if units.codes is None else sample.unit_count,
        group_column=units.group_column,
        clock=units.clock,
        copies=0 if sample.copies is None else int(sample.copies.sum()),
        searched=surroundings.candidates,
        quick=s.quick,
        seen=(
            Seen.of(data.views(), units.codes, units.ids, copied=sample.copies is not None),
            *(s.source.fit.seen if s.source else ()),
        ),
        breakdowns=run.breakdowns(learned.predictor.prior_rows if learned.predictor else data.set_aside),
        confusion=learned.confusion,
        arrays=_split_arrays(sample),
    )
    return Model(
        replace(schema, columns=data.reader.columns, summary=summary_of(data)),
        learned.predictor,
        certificate,
        learned.posterior,
        fit,
        text=data.reader.text,
        outside=data.backbone if isinstance(data.backbone, Outside) else None,
        transformer=data.reader if isinstance(data.reader, Transformer) else None,
        void=void,
        seen_by_old_file=s.source.seen_by_old_file if s.source else (),
    )


@dataclass(frozen=True)
class _Run:
    """What is fixed before anything trains."""

    sample: Sample
    fingerprint: str
    seed: int
    goals: Goals
    settings: Settings

    def breakdowns(self, set_aside: int) -> tuple[Breakdown, ...]:
        """Subgroups that were not declared are those that the prior rows hold."""
        sample, rows = self.sample, self.sample.order(self.seed)[:set_aside]
        people = sample.groups[rows] if sample.groups is not None and sample.times is None else None
        return tuple(each.settled(sample.X.iloc[rows], people) for each in self.goals.breakdowns)

    def truth(self, data: PreparedRows) -> Truth:
        """Of the bound rows."""
        bound, rows = data.bound_cells, self.sample.order(self.seed)[data.set_aside :]
        subgroups = subgroup_masks(self.breakdowns(data.set_aside), self.sample.X, rows)
        return Truth(bound.labels, Classes.of(bound.classes).values, bound.groups, bound.copies, bound.timed, subgroups)


class _Learned(NamedTuple):
    result: SearchResult
    posterior: Posterior
    predictor: Predictor | None = None
    certificate: Certificate | None = None
    confusion: tuple[tuple[int, int, int], ...] = ()


def _learn(run: _Run, candidates: Sequence[Candidate], searched: int) -> _Learned:
    s, seed, rule = run.settings, run.seed, _rule(run, candidates)
    sources = [each.plan.source for each in candidates]
    networks = len(sources) - sources.count("learned") + ("learned" in sources)
    budget = Budget(s.delta, searched * len(candidates), searched * networks, s.sampling_delta, s.passes)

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
        tallies = (run.truth(c.data).overall(_by_prior(c, p, seed)) for c, p in zip(candidates, priors, strict=True))
        eligible = np.eye(len(candidates), dtype=bool)[np.argmin([of_prior(each).bound for each in tallies])].tolist()
    result = search(candidates, priors, eligible, budget, seed, s.n_jobs)
    plan, data, trained = result.candidate.plan, result.candidate.data, result.posterior
    posterior = Posterior.of(data.layers(), plan.architecture, plan.record, trained.network)
    if not plan.architecture.certified:
        return _Learned(result, posterior)
    noise = frozen_seed(seed, posterior, data.reader.text, run.fingerprint, data.set_aside)
    measured = measure(trained.network, data.bound_rows, noise, budget.passes)
    if data.rough:  # rounding may also turn one sampled term, which among few counts for more
        terms = (measured.fresh or measured).terms
        measured = replace(measured, feature_error=_BACKBONE_ERROR + (1 / terms if terms else 0))

    # The claims of whatever is deployed, and of an informed prior's own predictor.
    options = [each for each in options if each.data.same_cells_as(data)]
    if rule == NETWORK and plan.source != "learned":
        draws = plan.architecture.draw_count(data.bound_cells.unit_count)
        paid = DrawTerms(budget.delta, budget.networks, trained.scale_index, draws, catoni=plan.informed)
        options.append(best_draw(posterior, data, paid, noise))
    predictor, (claims, confusion) = _certify_best(options, run) if options else (None, Certified())
    if rule == PRIOR:
        claims, confusion = make_claims(_by_prior(result.candidate, result.prior, seed), run.truth(data), of_prior)
    elif plan.informed:
        claims += (of_prior(run.truth(data).overall(_by_prior(result.candidate, result.prior, seed))),)
    certificate = budget.certify(measured, trained, plan, rule or plan.architecture.predictor, claims)
    return _Learned(result, posterior, predictor, certificate, confusion)


def _certify_best(options: list[Deployable], run: _Run) -> tuple[Predictor, Certified]:
    """The option with the least bound on its error is kept first. Only then does it get a threshold."""
    option, scored = min(
        ((each, _on_bound_rows(each, run)) for each in options),
        key=lambda pair: pair[0].theorem(pair[1].truth.overall(pair[1].predictions())).bound,
    )
    if (target := run.goals.target) is None:
        return option.predictor, make_claims(scored.predictions(), scored.truth, option.theorem)
    first = 0
    if target.risk != MISS.name and option.held_out is not None:  # a drawn network can have no other target
        rows, outputs = option.held_out
        held = Scored(
            Outputs(outputs, None), scored.log_odds_scale, Truth(rows.labels, scored.truth.labels, rows.groups)
        )
        first = starting_point(target, held, option.data.bound_cells.unit_count / rows.unit_count, option.theorem)
    walked = walk(target, scored, first, option.theorem)
    claims = make_claims(scored.predictions(target, walked.last), scored.truth, option.theorem, target)
    return replace(option.predictor, walk=walked), claims


def _on_bound_rows(option: Deployable, run: _Run) -> Scored:
    predictor, data = option.predictor, option.data
    bound = data.bound_cells if isinstance(data.backbone, Outside) else data.bound_read
    parts = [predictor.outputs(bound.take(part), careful=True) for part in progress.track(bound.batches(), "Measuring")]
    return Scored(Outputs(*map(np.concatenate, zip(*parts, strict=True))), predictor.log_odds_scale, run.truth(data))


def _by_prior(candidate: Candidate, prior: Network, seed: int) -> Predictions:
    """What the prior's own predictor says of the bound rows."""
    data, bound = candidate.data, candidate.data.bound_cells
    rule = Rule(PRIOR, prior, data.encoder, data.rough, data.bound_rows.device, seed)
    return Predictions.joined([rule(bound.take(part)) for part in bound.batches()])


def _rule(run: _Run, candidates: Sequence[Candidate]) -> str | None:
    """What to deploy, or None for the posterior's own rule. No row plays a part in this."""
    deploy = NETWORK if run.goals and run.settings.deploy == "auto" else run.settings.deploy
    drawn = [c.plan.architecture for c in candidates if c.plan.source != "learned"]
    if deploy == "auto":
        papers = all(c.plan.source == "random" for c in candidates)
        too_large = any(architecture.drawn_weight_count() > MAX_DRAWN_WEIGHTS for architecture in drawn)
        return None if papers or too_large else NETWORK
    if deploy == NETWORK:
        for architecture in drawn:
            architecture.check_drawable()
    return None if deploy == "posterior" else deploy


def _issue(
    learned: _Learned, run: _Run, units: Units, surroundings: Surroundings
) -> tuple[Certificate | None, Void | None]:
    """The certificate with what it rests on, or else why there is none."""
    if learned.certificate is None:
        return None, None
    if surroundings.void is not None:
        return None, Void(surroundings.void, learned.certificate.rule)
    set_aside = learned.predictor.prior_rows if learned.predictor else learned.result.candidate.data.set_aside
    period = units.period(run.sample.order(run.seed)[set_aside:])
    certificate = learned.certificate.resting_on(Basis(run.settings.independent, period, run.settings.pretrained_on))
    warn_if_poor(certificate)
    return certificate, None


def _split_arrays(sample: Sample) -> Arrays:
    copies = None if sample.copies is None else np.flatnonzero(sample.copies)
    arrays = {"groups": sample.groups, "copies": copies}
    return {name: array.astype(np.int64) for name, array in arrays.items() if array is not None and len(array)}
