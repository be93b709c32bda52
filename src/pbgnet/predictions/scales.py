"""What scale a model's outputs are on: probabilities, percentages or log-odds, or the unit of a number."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.tables.cells import read_cells, show
from pbgnet.tables.inference import infer_column
from pbgnet.tables.names import listing
from pbgnet.tables.schema import Truths, unit_of

Scale = Literal["probability", "percent", "log-odds"]

# If no more scores than this lie outside [0, 1], the others are probabilities, and those few are mistakes.
_MOST_STRAYS = 0.01
_SAME_SUM = 0.95
# Scores that span less of 0 to 100 may as well be points or degrees.
_LEAST_PERCENT_RANGE = 25
# Nine log-odds in ten are smaller than this.
_LARGE_LOG_ODDS = 30
# Fewer different negative scores may be codes for a missing one, such as −1.
_FEWEST_NEGATIVE_VALUES = 5
# Bare numbers that are so many times larger or smaller than the truth are in another unit. A day has 24 hours.
_OTHER_UNIT = 10


def are_probabilities(scores: np.ndarray) -> bool:
    """Or in proportion to them, as percentages and votes are, whose rows have one sum."""
    sums = scores.sum(1)
    shares = scores.shape[1] > 1 and scores.min() >= 0 and sums.min() > _SAME_SUM * sums.max()
    return bool(shares or np.mean((scores < 0) | (scores > 1)) <= _MOST_STRAYS)


def has_percent_signs(cells: pd.Series) -> bool:
    return any(text.endswith("%") for text in read_cells(cells).texts)


def find_scale(scores: np.ndarray, declared: str | None, *, percent_signs: bool) -> Scale | None:
    """None if the scale of a single column is unknown. Several columns are compared with each other, on any scale."""
    scales: tuple[Scale, ...] = get_args(Scale)
    if declared is not None:
        if declared not in scales:
            raise InputError(f"score_scale (--score-scale) is {show(declared)}, but must be one of {listing(scales)}.")
        return scales[scales.index(declared)]
    if percent_signs:
        return "percent"
    if are_probabilities(scores):
        return "probability"
    if scores.shape[1] > 1:
        return "log-odds"
    if 0 <= scores.min() < 50 < scores.max() <= 100 and np.ptp(scores) >= _LEAST_PERCENT_RANGE:
        return "percent"
    negative, positive = (len(np.unique(scores[side])) for side in (scores < 0, scores > 0))
    around_zero = positive > 0 and negative >= min(_FEWEST_NEGATIVE_VALUES, positive)
    if around_zero and np.quantile(np.abs(scores), 0.9) < _LARGE_LOG_ODDS:
        return "log-odds"
    return None


def unknown_scale(column: str, scores: np.ndarray) -> InputError:
    return InputError(
        f"The scores in {show(column)} run from {scores.min():g} to {scores.max():g}. As far as pbgnet can tell, they "
        "are neither probabilities nor log-odds, so they do not say which class is predicted, or how surely. A miss "
        "rate or a precision needs only their order: give --max-miss-rate or --min-precision. If you know their scale, "
        "name it with --score-scale (score_scale=): percent, or log-odds for any score that changes class at zero."
    )


def require_same_unit(table: pd.DataFrame, columns: Sequence[str], truths: Truths) -> None:
    """Refuse predicted numbers in another unit than the truth's, such as 0.827 for 82.7%."""
    assert truths.number is not None
    unit = unit_of(truths.number)
    of_truth = f"the true values are in {unit}" if unit else "the true values have no unit"
    for name in columns:
        own = unit_of(infer_column(name, table[name], "number"))
        if own and own != unit:
            raise InputError(f"The predictions in {show(name)} are in {own}, but {of_truth}. Write both in one unit.")
        numbers = read_cells(table[name]).numbers
        bare = np.isfinite(numbers) & (numbers != 0)
        if not unit or not bare.any():
            continue
        predicted, true = np.abs(numbers[bare]).mean(), np.abs(truths.labels[bare]).mean()
        if max(predicted, true) > _OTHER_UNIT * min(predicted, true):
            raise InputError(
                f"The predictions in {show(name)} have no unit and are around {predicted:.3g}, but {of_truth} and "
                f"around {true:.3g}. Convert the predictions to {unit}, and write that unit beside each."
            )
