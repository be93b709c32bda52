"""A learned prior at its mean weights, as a predictor. It is chosen inside the prior rows, so it costs no δ."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from pbgnet.certify.decisions import Outputs
from pbgnet.certify.theorems import Theorem
from pbgnet.fitting.run import Deployable
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.priors import PriorPlan, build_prior
from pbgnet.pacbayes.search import Candidate
from pbgnet.predictors import operations
from pbgnet.predictors.layers import Layer, PlainNetwork
from pbgnet.predictors.predictor import Predictor
from pbgnet.tables.sample import PriorSample
from pbgnet.training.rows import PriorRows
from pbgnet.training.runtime import run_jobs

# Each fold trains the recipe once more, so there are few.
_FOLDS = 3
# Folds are trained until they have held out this many rows, which is enough to choose among a few networks.
_ENOUGH_HELD_ROWS = 500
# No fold holds out more, so that with many rows its network is nearly the final one.
_MOST_HELD_ROWS = 4000
# With fewer prior rows, a fold says nothing.
_FEWEST_ROWS = 10
# The scale is sought within this factor of one, as its logarithm. Pretraining on the linear loss leaves any scale.
_LOG_SCALE_RANGE = math.log(1000)


def best_prior_mean(
    learned: Sequence[tuple[Candidate, Network]], theorem: Theorem, seed: int, n_jobs: int | None
) -> Deployable:
    """The one that does best on prior rows that it did not train on. Those also scale its outputs to log-odds.

    Only the priors with the most prior rows compete, since no other saw their bound rows.
    """
    most = max(candidate.data.set_aside for candidate, _ in learned)
    learned = [(candidate, prior) for candidate, prior in learned if candidate.data.set_aside == most]
    first = learned[0][0].data
    # A backbone that trained on the prior rows has seen every fold, and would make its head look sure of them.
    seen = isinstance(first.backbone, Layer) and first.backbone.fitted_here
    at_hand = [vars(prior).pop("cross_validated", None) for _, prior in learned]
    folds = _folds(first.prior_rows.half) if len(learned) > 1 or not seen else []
    if len(learned) == 1 and (outputs := at_hand[0]) is not None:
        best, scale, held = 0, 1.0, np.arange(min(len(outputs), _FOLDS * _MOST_HELD_ROWS))
        outputs = outputs[held]
    elif folds:
        jobs = [(each.plan, each.data.prior_rows, fold, seed) for each, _ in learned for fold in folds]
        found, held = run_jobs(_held_out_outputs, jobs, "Choosing the network", n_jobs), np.concatenate(folds)
        by_prior = [np.concatenate(found[k : k + len(folds)]) for k in range(0, len(found), len(folds))]
        scales, losses = zip(*(_calibrate(each, first.prior_rows.labels[held]) for each in by_prior), strict=True)
        best = int(np.argmin(losses))
        scale, outputs = 1.0 if seen else scales[best], by_prior[best]
    else:
        held = np.arange(min(len(first.prior_rows), _FOLDS * _MOST_HELD_ROWS))
        best, scale, outputs = 0, 1.0, _outputs(learned[0][0].plan, learned[0][1], first.prior_rows[held])
    (candidate, prior), data = learned[best], learned[best][0].data
    predictor = Predictor(
        (*data.layers("deployed.encoder"), _at_means(candidate.plan, prior)), most, log_odds_scale=scale
    )
    return Deployable(predictor, data, theorem, (data.prior_rows.half[held], outputs))


def _at_means(plan: PriorPlan, prior: Network) -> PlainNetwork:
    """The ordinary network that the prior was trained as, with its outputs in the units that they had then."""
    parts = [part.prior_mean.cpu().numpy().astype(np.float64) for part in gaussian_tensors(prior)]
    return PlainNetwork.of(plan.architecture, [*parts[:-2], *(part * prior.output_unit for part in parts[-2:])])


def _folds(prior: PriorSample) -> list[np.ndarray]:
    """The rows to hold out in turn, in whole groups. Prior rows are in random order already, or in order of time."""
    if prior.unit_count < _FEWEST_ROWS:
        return []
    ranks = prior.ranks
    starts = np.searchsorted(ranks, [part[0] for part in np.array_split(np.arange(prior.unit_count), _FOLDS)])
    folds = np.split(np.arange(len(prior)), starts[1:])[: math.ceil(_ENOUGH_HELD_ROWS / starts[1])]
    return [fold[ranks[fold] <= ranks[fold[:_MOST_HELD_ROWS][-1]]] for fold in folds]


def _held_out_outputs(plan: PriorPlan, rows: PriorRows, held: np.ndarray, seed: int) -> np.ndarray:
    """The outputs of the same recipe, trained without these rows."""
    return _outputs(plan, build_prior(plan, rows[np.setdiff1d(np.arange(len(rows)), held)], seed), rows[held])


def _outputs(plan: PriorPlan, prior: Network, rows: PriorRows) -> np.ndarray:
    """(rows, classes)."""
    chain = _at_means(plan, prior).operations
    values = [operations.run(chain, rows.features(part).astype(np.float64))[0] for part in rows.in_order()]
    return Outputs.of(np.concatenate(values), None).values


def _calibrate(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The scale with the least log loss (Platt 1999; Guo et al. 2017), and the Brier score that it leaves.

    That score ranks networks much as their errors would, with less noise.
    """
    if not np.isfinite(outputs).all():
        return 1.0, math.inf
    rows, classes = outputs.shape
    truth = np.eye(classes)[labels]
    # As if one more row had been wrong, so that no fold without errors asks for certainty.
    targets = (rows * truth + 2 / classes) / (rows + 2)

    def log_loss(log_scale: float) -> float:
        return -float((targets * log_softmax(outputs * math.exp(log_scale), axis=1)).sum())

    scale = math.exp(minimize_scalar(log_loss, bounds=(-_LOG_SCALE_RANGE, _LOG_SCALE_RANGE), method="bounded").x)
    return scale, float(np.square(softmax(outputs * scale, axis=1) - truth).sum())
