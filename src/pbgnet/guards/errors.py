"""Do rows that belong together have errors in common?

A subject's own gain, a site's own offset or a slow drift is small beside the trend of a number, so it hardly shows in
the number itself. It shows in the errors of a model that never saw that subject, site or period.
"""

import math
from collections.abc import Iterator

import numpy as np

from pbgnet.guards import smooth
from pbgnet.guards.leaks import Leak, Rows, distances_of, whole_groups
from pbgnet.guards.suspects import (
    FEWEST_VALUES,
    MANY_GROUPS,
    Suspect,
    are_few_and_large,
    group_sizes,
    is_designed,
    is_named,
    is_named_as_time,
    is_trait,
    list_suspects,
    looks_like_ids,
    may_be_a_clock,
)
from pbgnet.guards.table import Table, Values
from pbgnet.limits import LARGE_ERRORS
from pbgnet.tables.names import names_a_person
from pbgnet.tables.units import cut_into_runs

_ROWS, _FEWEST_ROWS = 1000, 40
_FOLDS = 5
_STRETCHES = 25  # of consecutive rows, which take turns in the folds
_MOST_IDS, _MOST_CLOCKS = 3, 2
_MANY_VALUES = 20  # for a column of numbers to be an id or a time
_NEIGHBOURS = 4
# Rows belong together if their errors explain this share of each other's variance. The file's order is no more than a
# hint, and a few groups may be the levels of a feature, so those need more.
_LEAST_SHARE, _LEAST_SHARE_OF_A_HINT = 0.1, 0.3
_LEAST_SHARE_OF_A_PERSON = 0.03  # new rows are almost always of new people
_LEAST_Z = 6.0

# Errors cluster if that adds this share to the variance of their count, by so many standard errors.
_LEAST_CLUSTERING, _LEAST_CLUSTERING_Z = 0.25, 5.0
# With fewer errors that share a value, z is far from normal.
_FEWEST_CLUSTERED_ERRORS = 8
_WRONG_TOGETHER = "the model tends to get them wrong together"


def find_shared_errors(rows: Rows, numbers: np.ndarray, *, timed: bool) -> list[Leak]:
    """The first leak among the ids, and the first among the clocks. Rows that are `timed` are split by time already."""
    if len(rows.distinct) < _FEWEST_ROWS:
        return []
    found = next(filter(None, (_test_groups(rows, numbers, each) for each in _likely_ids(rows)[:_MOST_IDS])), None)
    # With groups, rows that follow each other are often of one group, which is allowed for already.
    clocks = [] if timed else [each for each in _clocks(rows, numbers) if each is not None or rows.units is None]
    in_time = next(filter(None, (_test_order(rows, numbers, each) for each in clocks)), None)
    return [leak for leak in (found, in_time) if leak]


def find_shared_mistakes(rows: Rows) -> list[Leak]:
    """The same for classes, by whether a row has the commonest one. Only a column that names people is tested."""
    if not any(names_a_person(column.name) for column in rows.table.columns):
        return []
    people = [each for each in _likely_ids(rows) if names_a_person(each.column.name)][:1]
    commonest = (rows.labels == np.bincount(rows.labels).argmax()) * 1.0
    return [leak for each in people if (leak := _test_groups(rows, commonest, each))]


def _likely_ids(rows: Rows) -> list[Suspect]:
    """Named columns first, then designed ones, and text before numbers."""
    ranked = []
    for suspect in list_suspects(rows.table) if rows.table.has_columns else ():
        column, codes = suspect.column, suspect.codes[rows.distinct]
        sizes = group_sizes(codes)
        if (
            suspect.kind == "measurement"
            or not looks_like_ids(column, sizes)
            or sizes[sizes > 1].sum() < len(codes) / 10
        ):
            continue
        if not is_named(column) and len(sizes) <= MANY_GROUPS:
            continue  # the levels of an experiment
        if rows.units is None or _spans_units(codes, rows.units[rows.distinct]):
            ranked.append(((not is_named(column), not is_designed(sizes), column.kind == "number"), suspect))
    return [suspect for _, suspect in sorted(ranked, key=lambda pair: pair[0])]


def _spans_units(codes: np.ndarray, units: np.ndarray) -> bool:
    return len(np.unique(codes.astype(np.int64) * (units.max() + 1) + units)) > len(np.unique(codes))


def _test_groups(rows: Rows, numbers: np.ndarray, suspect: Suspect) -> Leak | None:
    kind, column, codes = suspect
    sampled = whole_groups(rows, codes, _ROWS)
    sampled = sampled[codes[sampled] >= 0]
    if len(sampled) < _FEWEST_ROWS:
        return None
    groups = np.unique(codes[sampled], return_inverse=True)[1]
    # A column of numbers may be a measurement, whose smooth effect is no leak.
    measured = column.kind == "number" and not is_named(column)
    features = [each for each in rows.table.features if each is not column or measured]
    errors = smooth.residuals(smooth.basis(features, sampled), numbers[sampled], groups % _FOLDS)
    distances = distances_of(rows, features, sampled)
    together = groups[:, None] == groups
    mates = together & np.isfinite(distances)
    by_mates = [_mean_of(mates, errors), _mean_of(_nearest(distances, together), errors)]
    share = _explained(errors, by_mates, _mean_of(_nearest(distances, ~together), errors))
    least = _LEAST_SHARE_OF_A_PERSON if names_a_person(column.name) else _LEAST_SHARE
    if share >= (_LEAST_SHARE_OF_A_HINT if measured or groups.max() + 1 < FEWEST_VALUES else least):
        return Leak(kind, column.name, _evidence(share))
    if rows.units is None and is_named(column) and errors_cluster(groups, large_errors(errors), 0):
        return Leak(kind, column.name, "some of them have far larger errors than others")
    return None


def _clocks(rows: Rows, numbers: np.ndarray) -> Iterator[Values | None]:
    """Columns, and then None for the file's order, unless it is sorted by its target or by its only feature."""

    def tells_time(column: Values) -> bool:
        if column.kind == "date":
            return not is_trait(column)
        if column.kind != "number" or column.is_serial:
            return column.is_serial and not column.is_sorted and may_be_a_clock(column)
        many = len(column.values) - column.repeats >= _MANY_VALUES
        return is_named_as_time(column) and many and np.nanmax(column.values) > 1  # a time of day is a share of one

    columns = rows.table.columns if rows.table.has_columns else []
    yield from sorted(filter(tells_time, columns), key=lambda each: each.kind != "date")[:_MOST_CLOCKS]
    steps = np.diff(numbers[rows.distinct])
    fewer, more = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    features = rows.table.features
    if fewer > more / 4 and not (len(features) == 1 and features[0].is_sorted):
        yield None


def _test_order(rows: Rows, numbers: np.ndarray, clock: Values | None) -> Leak | None:
    ordered = rows.in_order_of(clock)
    if len(ordered) < _FEWEST_ROWS:
        return None
    length = min(len(ordered), _ROWS) // _STRETCHES
    starts = np.linspace(0, len(ordered) - length, _STRETCHES).astype(int)
    sampled = ordered[(starts[:, None] + np.arange(length)).ravel()]
    places = np.arange(len(sampled))
    features = rows.table.features + [each for each in rows.table.columns if each.kind == "date" and is_trait(each)]
    errors = smooth.residuals(smooth.basis(features, sampled), numbers[sampled], places // length % _FOLDS)
    for column in (each for each in features if each.is_sorted and rows.is_a_feature(each)):
        levels = column.codes[sampled] + 1  # a fold may hide a whole level, whose effect is no leak
        errors = errors - (np.bincount(levels, errors) / np.bincount(levels).clip(1))[levels]
    distances = distances_of(rows, features, sampled)
    apart, others = np.abs(places[:, None] - places), np.isfinite(distances)
    by_mates = [_mean_of(others & (apart <= reach), errors) for reach in (1, 2 * _NEIGHBOURS)]
    share = _explained(errors, by_mates, _mean_of(_nearest(distances, apart > 2 * _NEIGHBOURS), errors))
    if share < (_LEAST_SHARE_OF_A_HINT if clock is None or clock.kind != "date" else 2 * _LEAST_SHARE):
        return None
    return Leak("date", clock.name, _evidence(share)) if clock else Leak("order", "", _evidence(share))


def _nearest(distances: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """(rows, rows): for each row, which are the nearest of those that it is `allowed`."""
    distances, chosen = np.where(allowed, distances, np.inf), np.zeros(allowed.shape, bool)
    each = np.arange(len(distances))
    for _ in range(_NEIGHBOURS):
        nearest = distances.argmin(1)
        chosen[each, nearest] |= np.isfinite(distances[each, nearest])
        distances[each, nearest] = np.inf
    return chosen


def _mean_of(chosen: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return chosen.astype(np.float32) @ errors.astype(np.float32) / chosen.sum(1).clip(1)


def _explained(errors: np.ndarray, by_mates: list[np.ndarray], by_others: np.ndarray) -> float:
    """The share of the errors' variance that a row's mates explain and similar rows do not; or 0, if chance could."""

    def left(*guesses: np.ndarray) -> tuple[float, float]:
        x = np.column_stack([np.ones(len(errors)), *guesses])
        weights = np.linalg.lstsq(x, errors, rcond=None)[0]
        return float(np.mean(np.square(errors - x @ weights))), float(weights[-1])

    before = left(by_others)[0]
    # The mean of the others in a group runs against a row's own error if the groups are all alike.
    after = min((variance for variance, slope in (left(by_others, each) for each in by_mates) if slope > 0), default=1)
    share = 1 - after / before if before > 1e-6 else 0.0
    return share if share > 0 and math.sqrt(share * len(errors)) > _LEAST_Z else 0.0


def _evidence(share: float) -> str:
    return f"they account for {share:.0%} of the variance of each other's errors in a quick trial model"


def find_clustered_errors(table: Table, wrong: np.ndarray, classes: int) -> Leak | None:
    """A column of ids or dates whose rows a finished model gets wrong together. It needs no features."""
    for kind, column, codes in list_suspects(table):
        sizes = group_sizes(codes)
        # Many measurements have few rows for each value, and a model errs more at some than at others.
        designed = kind == "id" and len(sizes) >= _MANY_VALUES and is_designed(sizes)
        measured = column.kind == "number" and not (is_named(column) or designed)
        # A test set often has the same number of rows for each of a few topics.
        topics = column.kind != "text" and not is_named(column) and are_few_and_large(sizes)
        if not (measured or topics) and looks_like_ids(column, sizes) and errors_cluster(codes, wrong, classes):
            return Leak(kind, column.name, _WRONG_TOGETHER)
    for column in [each for each in table.columns if each.kind == "date" and not is_trait(each)][:_MOST_CLOCKS]:
        dated = ~np.isnan(column.values)
        if dated.any() and errors_cluster(cut_into_runs(column.values[dated]), wrong[dated], 0):
            return Leak("date", column.name, _WRONG_TOGETHER)
    return None


def errors_cluster(codes: np.ndarray, wrong: np.ndarray, classes: int) -> bool:
    """As few groups as there are `classes` may be those classes."""
    centred, known = wrong - wrong.mean(), codes >= 0
    sums, squares, fourths, errors = (
        np.bincount(codes[known], each[known]) for each in (centred, centred**2, centred**4, wrong)
    )
    together, spread = np.sum(sums**2 - squares), np.sqrt(2 * max(0, np.sum(squares**2 - fourths)))
    enough = len(sums) > max(classes, FEWEST_VALUES - 1) and np.sum(errors[errors > 1]) >= _FEWEST_CLUSTERED_ERRORS
    return bool(enough and together > max(_LEAST_CLUSTERING_Z * spread, _LEAST_CLUSTERING * squares.sum()))


def large_errors(errors: np.ndarray) -> np.ndarray:
    """Which of a number's errors are among the largest."""
    return np.abs(errors) > np.quantile(np.abs(errors), 1 - LARGE_ERRORS)
