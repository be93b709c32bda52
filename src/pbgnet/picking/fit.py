"""The learner of `PickToLearnClassifier`: from the run in `rounds.py` to a predictor and its one claim."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from pbgnet import progress
from pbgnet.certify.core import certify
from pbgnet.certify.decisions import Outputs
from pbgnet.certify.theorems import compression_claim
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Compression
from pbgnet.claims.plan import OVERALL, Plan, Tally
from pbgnet.errors import InputError
from pbgnet.fitting.run import Learned, Run
from pbgnet.pacbayes.preparation import Preparer
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.pacbayes.settings import NetworkSettings
from pbgnet.picking.rounds import ROUNDS_BETWEEN_STOPS, Learner, Stop, round_sizes, run_rounds
from pbgnet.predictors.architectures import GaussianArchitecture
from pbgnet.predictors.layers import PlainNetwork
from pbgnet.predictors.picked import MOST_STARTING_ROWS, PickedRows, fold_for
from pbgnet.predictors.predictor import Predictor
from pbgnet.training.encoders import Style

# A piecewise-linear encoding lets the learner find which part of a column's range matters.
_STYLE = Style(bins=True)
# The run ends after so many stops without progress, once the picks are this share of the best count.
_PATIENCE, _LEAST_PICKED = 3, 0.2
# The scores estimate shares, and this spreads their softmax about as widely.
_LOG_ODDS_SCALE = 5.0
# It starts from the rows that fit its preprocessing, and those cost nothing in its bound.
_STARTING_FRACTION = 0.2


@dataclass(frozen=True)
class PickingSettings(NetworkSettings):
    """It reads its rows as the networks do, through their backbones and preprocessors."""

    def _usual_prior_units(self, n: int) -> int:
        if self.trains_cnn or self.preprocessor is None:
            return super()._usual_prior_units(n)
        return max(min(round(_STARTING_FRACTION * n), MOST_STARTING_ROWS), 1)

    @property
    def ignores_useless_text(self) -> bool:
        return True


def learn_by_picking(run: Run) -> Learned:
    if run.sample.groups is not None:
        raise InputError(
            "Pick-to-Learn's theorem is for independent rows, and covers neither groups nor times. Use "
            "CertifiedClassifier(), or leave out --pick-to-learn."
        )
    if name := run.goals.beyond_accuracy:
        raise InputError(
            f"No theorem covers {name} for Pick-to-Learn, whose bound counts the rows that it learned from, and so is "
            "on the overall error alone. Use CertifiedClassifier(), or leave out --pick-to-learn."
        )
    s, sample = cast(PickingSettings, run.settings), run.sample
    set_aside = s.prior_units(len(sample))
    data = Preparer(sample, run.seed, s.device, merge_twins=False).prepare(s, set_aside, _STYLE)
    start, rows, fold = data.prior_rows[:MOST_STARTING_ROWS], data.bound_rows, fold_for(data.bound_rows.width)
    learner, sizes = Learner.blank(fold.outputs, len(sample.classes)), round_sizes(len(rows), len(start))
    if len(start):
        learner = learner.with_rows(fold(start.features(slice(None))), start.labels)
    stops = run_rounds(learner, lambda part: fold(rows.features(part)), rows.labels, sizes, rows.half.design.copies)
    count = len(sizes) // ROUNDS_BETWEEN_STOPS
    best = _best(progress.track(stops, "Picking rows", count))

    predictor = _predictor(best, data, len(start))
    measured = run.evaluate(predictor, data)
    found, picked = measured.outcomes(predictor), np.isin(np.arange(len(rows)), best.rows)
    evidence = Compression(0, picked=len(best.rows), starting=len(start), stops=count)

    def theorem(tally: Tally) -> Claim:
        return compression_claim(tally._replace(near_ties=int(found.unsure.sum())), evidence, s.delta, run.searched)

    # Each picked row counts as an error, as a near-tie does.
    outputs, plan = Outputs.of_classes(found.predicted, found.unsure | picked), Plan(s.delta, (OVERALL,))
    return Learned.of(data, predictor, certify(plan, outputs, measured.truth, measured.design, theorem))


def _best(stops: Iterable[Stop]) -> Stop:
    """Every stop has its share of δ, whether or not the run gets there."""
    best, stale = None, 0
    for stop in stops:
        best, stale = (stop, 0) if best is None or stop.kept < best.kept else (best, stale + 1)
        if len(stop.rows) >= best.kept or (stale >= _PATIENCE and len(stop.rows) >= _LEAST_PICKED * best.kept):
            break
    assert best is not None
    return best


def _predictor(stop: Stop, data: PreparedRows, starting: int) -> Predictor:
    units, weights = stop.learner.units, stop.learner.weights.T
    weights = weights[1:] - weights[:1] if len(weights) == 2 else weights.copy()
    arrays = {
        "centres": units.centres,
        "labels": stop.learner.labels,
        "rows": stop.rows,
        "round": stop.round,
    }
    picked = PickedRows(data.bound_rows.width, starting, len(stop.rows), stop.rounds, units.sharpness, arrays=arrays)
    last = PlainNetwork.of(GaussianArchitecture(weights.shape[::-1]), [weights, np.zeros(len(weights))])
    return Predictor((*data.layers("deployed.encoder"), picked, last), data.set_aside, log_odds_scale=_LOG_ODDS_SCALE)
