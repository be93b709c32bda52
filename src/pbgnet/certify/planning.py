"""How many labelled rows a requirement will take, by the exact binomial."""

import math
from bisect import bisect_left

import numpy as np
from scipy.stats import binom, norm

from pbgnet.claims.ledger import check_delta
from pbgnet.errors import InputError

MAX_PLANNED_ROWS = 500_000  # that count for the requirement
_LEAST_PREVALENCE = 1e-6


def rows_needed(
    max_error: float | None = None,
    expected_error: float | None = None,
    power: float = 0.8,
    *,
    max_miss_rate: float | None = None,
    expected_miss_rate: float | None = None,
    prevalence: float | None = None,
    delta: float = 0.05,
) -> int:
    """The fewest test rows on which a model of the expected error is certified at the limit, with probability `power`.

    For one class's misses, give `max_miss_rate`, `expected_miss_rate` and the class's `prevalence`, which is its share
    of the rows. The answer counts the rows of all the classes.

    >>> rows_needed(max_error=0.05, expected_error=0.0)
    59
    """
    of_error, of_misses = (max_error, expected_error), (max_miss_rate, expected_miss_rate, prevalence)
    if max_error is not None and expected_error is not None and of_misses == (None,) * 3:
        limit, expected, share = max_error, expected_error, 1.0
    elif max_miss_rate is not None and expected_miss_rate is not None and prevalence is not None and not any(of_error):
        limit, expected, share = max_miss_rate, expected_miss_rate, prevalence
    else:
        raise InputError(
            "Give max_error and expected_error (--max-error, --expected-error); or else max_miss_rate, "
            "expected_miss_rate and prevalence (--max-miss-rate, --expected-miss-rate, --prevalence)."
        )
    if not (0 < limit < 1 and expected >= 0 and 0 < power < 1 and _LEAST_PREVALENCE <= share <= 1):
        raise InputError(
            "The rates and the power must lie between 0 and 1, as in 0.05 for 5%, and a prevalence must be at "
            f"least {_LEAST_PREVALENCE:f}."
        )
    if expected >= limit:
        raise InputError(
            f"No number of rows can show a rate of at most {limit:g} for a model whose rate is {expected:g}. "
            "Set the limit above the rate that you expect."
        )
    return _least_total(_chances(limit, expected, power, check_delta(delta)), share, power)


def _chances(limit: float, expected: float, power: float, delta: float) -> np.ndarray:
    """The chance to pass on 0, 1, 2, … rows, up to well past where it reaches the `power`."""
    sure = norm.isf(min(delta, 0.3)) * math.sqrt(limit * (1 - limit))
    usual = ((sure + norm.ppf(max(power, 0.5)) * math.sqrt(expected * (1 - expected))) / (limit - expected)) ** 2
    usual += -math.log(delta * (1 - power)) / (limit - expected)  # where errors are few, the normal curve is far off
    if usual > MAX_PLANNED_ROWS:
        raise InputError(
            f"That takes about {usual:,.0f} rows that count, and plans stop at {MAX_PLANNED_ROWS:,}. "
            "Leave a wider gap between the limit and the rate that you expect."
        )
    rows = np.arange(int(1.5 * usual) + 200)
    return binom.cdf(binom.ppf(delta, rows, limit) - 1, rows, expected)


def _least_total(chances: np.ndarray, share: float, power: float) -> int:
    """Each row counts with the probability `share`. The chance falls a little between the sizes that allow one more
    error, so bisection finds only where to start looking.
    """

    def chance(total: int, by_rows: np.ndarray) -> float:
        reach = 10 * math.sqrt(total * share * (1 - share)) + 20
        rows = np.arange(max(0, int(total * share - reach)), int(total * share + reach))
        return float(binom.pmf(rows, total, share) @ by_rows[rows.clip(max=len(by_rows) - 1)])

    ceiling = np.maximum.accumulate(chances)
    total = bisect_left(range(int(len(chances) / share)), power, key=lambda total: chance(total, ceiling))
    most_for_a_row = share * np.diff(chances[int(total * share) // 2 * (total * share > 200) :]).max()
    while (gap := power - chance(total, chances)) > 0:
        total += max(1, int(gap / most_for_a_row))
    return total
