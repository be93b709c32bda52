"""What a learner is given and what it gives back, and the step that all learners share: from a predictor to claims."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pbgnet import progress
from pbgnet.certify.core import Certified, certify
from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.decisions import Outputs, joined
from pbgnet.certify.theorems import Theorem, holdout_claim
from pbgnet.certify.thresholds import first_threshold
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.curves import Curves
from pbgnet.claims.metrics import MISS
from pbgnet.claims.plan import Plan
from pbgnet.claims.predictors import NETWORK
from pbgnet.fitting.reading import ReadRows
from pbgnet.fitting.settings import Settings
from pbgnet.model.goals import Goals
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Checkpoint, SearchRow
from pbgnet.predictors.predictor import Predictor
from pbgnet.predictors.readers import PretrainedBackbone
from pbgnet.tables.sample import PriorSample, Sample
from pbgnet.tables.schema import Classes
from pbgnet.tables.subgroups import Breakdown, settle, subgroup_masks
from pbgnet.tables.units import Units


class Deployable(NamedTuple):
    """A predictor that could be deployed, and the rows that would certify it.

    Attributes:
        theorem: By default the hold-out bound.
        cross_validated: Some training rows, with the outputs of a like predictor that never saw them.
    """

    predictor: Predictor
    data: ReadRows
    theorem: Theorem | None = None
    cross_validated: tuple[PriorSample, np.ndarray] | None = None


class Learned(NamedTuple):
    """`data` are the rows as the posterior reads them, or else the predictor."""

    data: ReadRows
    predictor: Predictor | None = None
    certificate: Certificate | None = None
    plan: Plan | None = None
    confusion: tuple[tuple[int, int, int], ...] = ()
    curves: Curves | None = None
    posterior: Posterior | None = None
    search: tuple[SearchRow, ...] = ()
    history: tuple[Checkpoint, ...] = ()

    @classmethod
    def of(cls, data: ReadRows, predictor: Predictor, certified: Certified) -> "Learned":
        """Of a learner that has no posterior."""
        certificate = Certificate(certified.claims, NETWORK, certified.baseline_risk)
        return cls(data, predictor, certificate, certified.plan, certified.confusion, certified.curves)

    @property
    def set_aside(self) -> int:
        """How many rows do not count in the claims about `predict`."""
        return self.predictor.prior_rows if self.predictor else self.data.set_aside


@dataclass(frozen=True)
class Run:
    """What is fixed before anything trains.

    Attributes:
        settings: Of one of the `candidates`, for what none of them can change.
        searched: How many candidates a search around the estimator has, each with its share of δ.
    """

    sample: Sample
    units: Units
    fingerprint: str
    seed: int
    goals: Goals
    settings: Settings
    candidates: list[Settings]
    searched: int

    def breakdowns(self, set_aside: int) -> tuple[Breakdown, ...]:
        return settle(self.goals.breakdowns, self.sample, self.sample.order(self.seed)[:set_aside])

    def evaluation(self, outputs: Outputs, data: ReadRows) -> Evaluation:
        """Of these outputs on the bound rows."""
        bound, rows = data.bound_cells, self.sample.order(self.seed)[data.set_aside :]
        labels, subgroups = (
            Classes.of(bound.classes).values,
            subgroup_masks(self.breakdowns(data.set_aside), self.sample.X, rows),
        )
        return Evaluation(outputs, Truth(bound.labels, labels, subgroups, of_numbers=not labels), bound.design)

    def evaluate(self, predictor: Predictor, data: ReadRows) -> Evaluation:
        """On the bound rows, by the very operations that `predict` will run."""
        bound = data.bound_cells if isinstance(data.backbone, PretrainedBackbone) else data.bound_read
        batches = progress.track(bound.batches(), "Measuring")
        return self.evaluation(joined([predictor.outputs(bound.take(part), careful=True) for part in batches]), data)

    def learned(self, option: Deployable) -> Learned:
        return Learned.of(option.data, *self.certify_best([option]))

    def certify_best(self, options: list[Deployable]) -> tuple[Predictor, Certified]:
        """The option with the least bound on its error is kept first. Only then does it get a threshold or cutoffs."""
        held_out = partial(holdout_claim, NETWORK, delta=self.settings.delta, priors=self.searched)
        tried = [(each, each.theorem or held_out, self.evaluate(each.predictor, each.data)) for each in options]
        if len(tried) > 1:
            tried.sort(key=lambda each: each[1](each[2].overall()).bound)
        option, theorem, rows = tried[0]
        plan = self._plan(option, rows, theorem)
        certified = certify(plan, rows.outputs, rows.truth, rows.design, theorem)
        return option.predictor.with_rule(certified.rule), certified

    def _plan(self, option: Deployable, rows: Evaluation, theorem: Theorem) -> Plan:
        """It reads how many bound rows there are, and none of their cells or labels."""
        truth, drawn = rows.truth, option.predictor.draw is not None
        plan = self.goals.plan(
            NETWORK, self.settings.delta, truth, rows.design, rule=option.predictor, drawn=drawn, with_scores=True
        )
        wanted = plan.requirement
        if wanted is None or wanted.risk == MISS.name or wanted.several_starts or option.cross_validated is None:
            return plan
        training, outputs = option.cross_validated
        earlier = Evaluation(
            Outputs(outputs, None), Truth(training.labels, truth.labels), replace(training.design, copies=None)
        )
        growth = option.data.bound_cells.unit_count / training.unit_count
        return replace(plan, first_threshold=first_threshold(plan, wanted, earlier, growth, theorem))
