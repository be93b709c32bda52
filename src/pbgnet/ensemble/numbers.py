"""The ensemble for numbers: members that predict them and their spread, and one small network that joins those."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from pbgnet.ensemble import sparse_members, trees
from pbgnet.ensemble.classes import Trainer, without_text
from pbgnet.fitting.spreads import SPREAD_LEAF, USUAL_COVERAGE, error_sizes, usual_error, weigh_clues
from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.predictors.architectures import GaussianArchitecture
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.layers import PlainNetwork
from pbgnet.tables.sample import PriorSample
from pbgnet.training.encoders import Style, coarse
from pbgnet.training.folds import FittedMember
from pbgnet.training.loop import Length
from pbgnet.training.networks import NetworkPlan

_NETWORK = NetworkPlan("networks", (64, 64), Length(60, 400, 2500), rate=0.03, decay=0.05)
_LINEAR = NetworkPlan("linear model", (), Length(15, 250, 1000), rate=0.05, penalty=0.1)
# Beside the interval's own ends, these say how wide the bulk of the errors is, whatever outliers do.
_INNER_QUANTILES = (0.2, 0.8)
# The trees of spreads have two outputs and large leaves, so they can be fewer.
_SPREAD_TREES = 0.5
# The blend weighs errors beyond this quantile by their size, and not by its square (Huber 1964).
_ROBUST_BEYOND = 0.7
_REWEIGHTINGS = 6
# So that float32 holds an outlier's square.
_LARGEST_SCALED = 1e12


class TrainRegressors(Trainer):
    def fit(self, prior: PriorSample, coverage: float | None) -> tuple[Ensemble, PlainNetwork, float]:
        """The members; the network from their scores to a prediction and its two spreads; and a usual error."""
        prior, only_sparse = self._affordable(prior)
        # The median is stored, and so are leaves, which may hold one person's rows alone.
        rounded = coarse(prior.labels, prior.people)
        centre = float(np.median(rounded))
        scale = float(np.abs(rounded - centre).mean()) * np.sqrt(np.pi / 2) or 1.0
        y, rounded = _scaled(prior.labels, centre, scale), _scaled(rounded, centre, scale).astype(np.float32)
        prior, rest = replace(prior, labels=y.astype(np.float32)), (1 - (coverage or USUAL_COVERAGE)) / 2
        quantiles, table, members = (rest, 1 - rest, *_INNER_QUANTILES), without_text(prior), []

        if only_sparse or table is not prior:
            encoder = Style("robust" if prior.categories else "overall").fit(prior)
            members.append(sparse_members.ridge(self._folded(prior, encoder, "linear model")))
        if not only_sparse:
            ordered = Style("order").fit(table)
            # Trees and units get rounded numbers, since a model file must hold no row's own.
            coarser = replace(table, labels=rounded)

            def others() -> list[FittedMember | None]:
                folded = self._folded(table, ordered, "extra trees")
                return [
                    trees.averaging_trees(folded, "extra trees", rounded[:, None], FEWEST_TO_KEEP),
                    trees.boosted_trees(self._folded(coarser, ordered, "boosting", few_folds=True)),
                    self._gaussian_units(coarser),
                ]

            members += self._beside_network(table, replace(_NETWORK, quantiles=quantiles), others)
            members.append(self._train(table, self._binned(table), replace(_LINEAR, quantiles=quantiles)))
        weights, bias = _blend(np.column_stack([each.held_out[:, 0] for each in members]), y)
        errors = y - bias - sum(weight * each.held_out[:, 0] for weight, each in zip(weights, members, strict=True))
        if not only_sparse:
            folded = self._folded(table, ordered, "spread")
            members.append(
                trees.averaging_trees(folded, "trees of spreads", error_sizes(errors), SPREAD_LEAF, _SPREAD_TREES)
            )

        hidden, last = _joining_layers(members, weights, bias, errors, coverage)
        parts = [hidden[:, :-1], hidden[:, -1], last[:, :-1] * scale, last[:, -1] * scale + (centre, 0, 0)]
        head = PlainNetwork.of(
            GaussianArchitecture((hidden.shape[1] - 1, len(hidden), 3)), [each.copy() for each in parts]
        )
        return Ensemble.of([each.member for each in members]), head, usual_error(errors * scale, coverage)


def _scaled(numbers: np.ndarray, centre: float, scale: float) -> np.ndarray:
    return ((numbers - centre) / scale).clip(-_LARGEST_SCALED, _LARGEST_SCALED)


def _blend(predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights of zero or more, and a bias."""
    columns, row_weights = np.column_stack([predictions, np.ones(len(y)), -np.ones(len(y))]), np.ones(len(y))
    for _ in range(_REWEIGHTINGS):
        found = nnls(columns * row_weights[:, None], y * row_weights, maxiter=1000)[0]
        sizes = np.abs(y - columns @ found) + 1e-12
        row_weights = np.sqrt(np.minimum(1, np.quantile(sizes, _ROBUST_BEYOND) / sizes))
    return found[:-2], float(found[-2] - found[-1])


def _joining_layers(
    members: list[FittedMember], weights: np.ndarray, bias: float, errors: np.ndarray, coverage: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """A hidden layer and an output layer, each with its biases as the last column.

    The first members have the `weights`, and any other gives spreads. A clue to a row's spread is a sum of ReLU units,
    such as the gap from the prediction up to a member's high quantile.
    """
    scores = np.column_stack([*(each.held_out for each in members), np.ones(len(errors))]).astype(np.float64)
    *own, (one,) = np.split(np.eye(scores.shape[1]), np.cumsum([each.held_out.shape[1] for each in members]))
    predicting = own[: len(weights)]
    prediction = weights @ [each[0] for each in predicting] + bias * one
    low, high = np.quantile(scores @ prediction, [0.02, 0.98])

    disagreement = [side * (each[0] - prediction) for each in predicting for side in (-1, 1)]
    shared = [disagreement, [prediction - low * one], [high * one - prediction]]
    shared += [[unit] for each in own[len(weights) :] for unit in each]
    below = [[prediction - unit] for each in predicting for unit in each[1::2]]
    above = [[unit - prediction] for each in predicting for unit in each[2::2]]
    sides = [below + shared, above + shared]

    clues = np.array([[(scores @ np.transpose(clue)).clip(0).sum(1) for clue in side] for side in sides])
    clue_weights, constants = weigh_clues(clues.transpose(2, 0, 1), errors, coverage)
    units, outputs = [prediction, -prediction], [(1, 0, 0), (-1, 0, 0)]
    for output, side, side_weights in zip(np.eye(3)[1:], sides, clue_weights, strict=True):
        for clue, weight in zip(side, side_weights, strict=True):
            units += clue
            outputs += [output * weight] * len(clue)
    return np.array(units), np.column_stack([np.transpose(outputs), (0, *constants)])
