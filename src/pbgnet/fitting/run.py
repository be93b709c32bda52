"""What a learner is given and what it gives back, and the step that all learners share: from a predictor to claims."""

from dataclasses import dataclass
from typing import NamedTuple

from pbgnet import progress
from pbgnet.certify.decisions import Outputs, joined
from pbgnet.certify.outputs import Certified, Scored, Truth, starting_point
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.risks import MISS
from pbgnet.fitting.settings import Settings
from pbgnet.learners.rows import Deployable, PreparedRows
from pbgnet.model.goals import Goals
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Checkpoint, SearchRow
from pbgnet.predictors.predictor import Predictor
from pbgnet.predictors.readers import Outside
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Classes
from pbgnet.tables.subgroups import Breakdown, settle, subgroup_masks
from pbgnet.tables.units import Units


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

    def truth(self, data: PreparedRows) -> Truth:
        """Of the bound rows."""
        bound, rows = data.bound_cells, self.sample.order(self.seed)[data.set_aside :]
        subgroups = subgroup_masks(self.breakdowns(data.set_aside), self.sample.X, rows)
        return Truth(bound.labels, Classes.of(bound.classes).values, bound.groups, bound.copies, bound.timed, subgroups)

    def scored(self, predictor: Predictor, data: PreparedRows) -> Scored:
        """The bound rows, by the very operations that `predict` will run."""
        bound = data.bound_cells if isinstance(data.backbone, Outside) else data.bound_read
        batches = progress.track(bound.batches(), "Measuring")
        outputs = joined([predictor.outputs(bound.take(part), careful=True) for part in batches])
        return Scored(outputs, predictor.log_odds_scale, self.truth(data))

    def certify_best(self, options: list[Deployable]) -> tuple[Predictor, Certified]:
        """The option with the least bound on its error is kept first. Only then does it get a threshold or cutoffs."""
        pairs = [(each, self.scored(each.predictor, each.data)) for each in options]
        if len(pairs) > 1:
            pairs.sort(key=lambda pair: pair[0].theorem(pair[1].truth.overall(pair[1].predictions())).bound)
        (option, scored), target, first = pairs[0], self.goals.target, 0
        if target and target.risk != MISS.name and option.held_out is not None:  # a drawn network has no other target
            rows, outputs = option.held_out
            held = Scored(
                Outputs(outputs, None), scored.log_odds_scale, Truth(rows.labels, scored.truth.labels, rows.groups)
            )
            first = starting_point(target, held, option.data.bound_cells.unit_count / rows.unit_count, option.theorem)
        bound = scored.outputs, scored.truth, option.theorem
        predictor = option.predictor.settled(*bound, target, self.goals.coverage, first)
        return predictor, predictor.claims(*bound)


class Learned(NamedTuple):
    """`data` are the rows as the posterior reads them, or else the predictor."""

    data: PreparedRows
    predictor: Predictor | None = None
    certificate: Certificate | None = None
    confusion: tuple[tuple[int, int, int], ...] = ()
    posterior: Posterior | None = None
    search: tuple[SearchRow, ...] = ()
    history: tuple[Checkpoint, ...] = ()

    @property
    def set_aside(self) -> int:
        """How many rows do not count in the claims about `predict`."""
        return self.predictor.prior_rows if self.predictor else self.data.set_aside
