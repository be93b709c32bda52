"""Kernel ridge regression on a few hundred Gaussian units (Williams and Seeger 2001). It does what an RBF SVM does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pbgnet.predictors.encoding import Encoder
from pbgnet.predictors.ensemble import GaussianUnits, Member
from pbgnet.predictors.operations import Bumps
from pbgnet.tables.rows import slices
from pbgnet.threads import one_blas_thread
from pbgnet.training.centres import means_of_neighbours, one_row_each, rounded_rows
from pbgnet.training.encoders import stretched
from pbgnet.training.folds import FittedMember, FoldedRows

# A unit's exponent is the squared distance over the rows' variance, times one of these.
_SHARPNESSES = (0.04, 0.16, 0.64, 2.5)
_RIDGES = (0.002, 0.03, 0.4, 5.0)
# Those are chosen on so many rows and units. The member itself then gets more of both.
_TRIAL_ROWS, _TRIAL_UNITS = 1200, 100
_MOST_ROWS, _MOST_UNITS, _QUICK_UNITS = 8000, 400, 40
_JITTER = 1e-6  # keeps the weights of units that are nearly alike within float32
# Features get weights of their own only if that saves this share of the loss, beyond what so many weights gain by
# having seen every fold (Akaike 1974).
_WORTHWHILE = 0.05

Folds = list[np.ndarray]


class _Fit(NamedTuple):
    """`weights` are (folds, units + 1, outputs), with the biases last."""

    loss: float
    units: Bumps
    ridge: float
    weights: np.ndarray


@one_blas_thread()  # NumPy's and SciPy's threads would wait for each other
def gaussian_units(data: FoldedRows, others: Sequence[Encoder] = ()) -> FittedMember:
    """It reads the rows through their own encoder or one of the `others`, whichever does best."""
    trial, folds = _at_most(data, _TRIAL_ROWS)
    fit, encoder = min(
        ((_best(replace(trial, encoder=each), folds), each) for each in (data.encoder, *others)),
        key=lambda found: found[0].loss,
    )
    if encoder.source is not None and encoder.basis is None:
        weighted = stretched(encoder, _relevance(fit, replace(trial, encoder=encoder).features()))
        gain = _WORTHWHILE + 2 * len(encoder.source) / len(trial.prior)
        if gain < 1 and (again := _best(replace(trial, encoder=weighted), folds)).loss < (1 - gain) * fit.loss:
            fit, encoder = again, weighted

    data = replace(data, encoder=encoder)
    some, folds = _at_most(data, _MOST_ROWS)
    X, units = data.features(), Bumps(_centres(some, _MOST_UNITS), fit.units.sharpness)
    weights = _ridge(units, some, some.features(), folds, (fit.ridge, fit.ridge / 8)).weights
    held_out = np.empty((len(X), data.outputs))
    for own, (_, held) in zip(weights, data.splits(), strict=True):
        for part in slices(len(held), 1024):
            held_out[held[part]] = units(X[held[part]]) @ own[:-1] + own[-1]
    mean = weights.mean(0)
    arrays = {"centres": units.centres, "weight": mean[:-1].T, "bias": mean[-1]}
    record = GaussianUnits("Gaussian units", data.inputs, len(units.centres), data.outputs, units.sharpness)
    single = {name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}
    return FittedMember(Member(record, encoder, single), held_out)


def _targets(data: FoldedRows) -> np.ndarray:
    """The numbers; or for each output, 1 if it is the row's class and otherwise −1."""
    if data.classes == 0:
        return data.labels[:, None].astype(np.float64)
    return (2 * np.eye(data.classes) - 1)[data.labels, -data.outputs :]


def _centres(data: FoldedRows, most: int) -> np.ndarray:
    rows = rounded_rows(one_row_each(data.prior), 3 * (_QUICK_UNITS if data.quick else most), data.encoder)
    return means_of_neighbours(rows).astype(np.float32).astype(np.float64)


def _at_most(data: FoldedRows, most: int) -> tuple[FoldedRows, Folds]:
    """Some of the rows, and which of them each fold holds out. Groups and times are in order, so those are thinned."""
    count = min(most, len(data.prior))
    chosen = np.arange(count) if data.prior.design.unit == "row" else np.arange(count) * len(data.prior) // count
    return replace(data, prior=data.prior[chosen]), [np.flatnonzero(np.isin(chosen, held)) for _, held in data.splits()]


def _best(data: FoldedRows, folds: Folds) -> _Fit:
    X, centres = data.features(), _centres(data, _TRIAL_UNITS)
    variance = float(X.var(0, np.float64).sum())
    all_units = (Bumps(centres, each / (variance if variance > 1e-30 else 1)) for each in _SHARPNESSES)
    return min((_ridge(units, data, X, folds, _RIDGES) for units in all_units), key=lambda fit: fit.loss)


def _ridge(units: Bumps, data: FoldedRows, X: np.ndarray, folds: Folds, ridges: Sequence[float]) -> _Fit:
    """For the best of these `ridges`. A fold's sums are those of all the rows, less those of the rows it holds out."""
    count, targets = len(units.centres), _targets(data)
    # Not Cholesky, which fails where outlying centres have lost digits.
    values, vectors = np.linalg.eigh(units(units.centres))
    whitening = vectors / np.sqrt(values.clip(0) + _JITTER)
    features = np.column_stack([units(X) @ whitening, np.ones(len(X))])
    parts = [(features[held], targets[held]) for held in folds]
    grams, sums = np.array([x.T @ x for x, _ in parts]), np.array([x.T @ y for x, y in parts])
    if len(folds) > 1:
        grams, sums = grams.sum(0) - grams, sums.sum(0) - sums

    def fit(ridge: float) -> _Fit:
        penalty = ridge * np.eye(count + 1)
        weights = np.array([cho_solve(cho_factor(a + penalty), b) for a, b in zip(grams, sums, strict=True)])
        gaps = [(y - x @ own, y) for (x, y), own in zip(parts, weights, strict=True)]
        # A class's score that overshoots is no mistake.
        loss = sum(np.square((gap * y).clip(0) if data.classes else gap).sum() for gap, y in gaps)
        return _Fit(float(loss), units, ridge, weights)

    best = min(map(fit, ridges), key=lambda each: each.loss)
    best.weights[:, :-1] = whitening @ best.weights[:, :-1]
    return best


def _relevance(fit: _Fit, X: np.ndarray) -> np.ndarray:
    """For each feature, the root mean square of the fit's slope along it (Radhakrishnan et al. 2024)."""
    X, centres = X[:300].astype(np.float64), fit.units.centres
    heights, squares = fit.units(X), np.zeros(X.shape[1])
    for weights in fit.weights.mean(0)[:-1].T[:30]:
        terms = heights * weights
        squares += np.square(terms @ centres - terms.sum(1, keepdims=True) * X).sum(0)
    return np.sqrt(squares / squares.max()).clip(1e-3) if squares.max() > 0 else np.ones(len(squares))
