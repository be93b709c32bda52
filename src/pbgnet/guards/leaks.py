"""One test for patients, replicates and time: do rows that belong together give each other's labels away?

A *suspect* says which rows may belong together: those that share a value, or that lie close in some order. Each row
takes the label of its nearest neighbour outside its own group or window. If that errs much more than it does with
the suspect shuffled within each class, a random split would flatter the model. The shuffle makes a file harmless
that is merely sorted by its label.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pbgnet.guards.suspects import (
    FEWEST_NAMED_VALUES,
    FEWEST_VALUES,
    MOST_VISITS,
    Kind,
    Suspect,
    group_sizes,
    is_named,
    list_suspects,
    looks_like_levels,
    may_be_a_clock,
)
from pbgnet.guards.table import Table, Values
from pbgnet.tables.names import names_a_person

_ROWS = 2000  # that one test compares with each other
_STRETCHES = 10  # of consecutive rows, where there are more
_FEWEST_GROUPS = 20  # in a sample of whole groups
_PAIRS = 300  # by which columns are ranked, so that only the likeliest few are tested
_LEAST_LIKENESS = 0.1
_MOST_TESTED = 3  # of each kind
_MOST_CLOCKS = 2

# A window reaches over these shares of the rows. The wide one finds a few long spells.
_NARROW, _WIDE = 0.02, 0.1

# A leak raises the error by this factor, by this much, and by so many of McNemar's standard errors.
_LEAST_RATIO = 1.25
_LEAST_RISE = 0.03
_LEAST_Z = 6.0
# A small table cannot reach that z, so for a gross leak less is enough.
_GROSS_RISE, _GROSS_Z = 0.2, 4.0

# Even with counts or a name like an id's, a few large groups may be the levels of a feature. They need this factor.
_RATIO_FOR_LEVELS = 3
# Rows that share a measured number are alike anyway, so numbers need more evidence than text does. They need least
# if the other columns tell the value this well (Cohen's kappa, between a row and its nearest neighbour),
_RECOGNISED = 0.8
# more if they have many values, none with over this share of the rows,
_MANY_VALUES, _RARE, _RISE_FOR_NUMBERS = 20, 0.1, 0.08
# and a gross leak if they have few. Those are no suspects at all below this kappa, as a digit's pixels are not.
_HALF_RECOGNISED = 0.5
# A column that alone gives the label away, by this factor, is a leak if it looks like an id, or like a trait of small
# groups. Otherwise it is a good feature.
_RATIO_ALONE = 4


class Leak(NamedTuple):
    """Rows that belong together by this `column`, and the `evidence` as a clause."""

    kind: Kind
    column: str
    evidence: str


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows to test, with exact copies once. Neighbours are never taken from a row's own one of the `units`."""

    table: Table
    labels: np.ndarray
    units: np.ndarray | None
    distinct: np.ndarray
    rng: np.random.Generator

    def is_a_feature(self, column: Values) -> bool:
        """Whether it holds a few large categories of uneven size, as text or numbered one by one."""
        if column.kind != "category" and not (column.is_whole and column.repeats):
            return False
        sizes = group_sizes(column.codes[self.distinct])
        span = np.ptp(column.values[column.codes >= 0]) if len(sizes) else 0
        return (column.kind == "category" or span < 2 * len(sizes)) and looks_like_levels(column, sizes)

    def in_order_of(self, clock: Values | None) -> np.ndarray:
        """The distinct rows that have a time, with ties in random order. Without a clock, in the file's order."""
        if clock is None:
            return self.distinct
        ordered = self.rng.permutation(self.distinct[~np.isnan(clock.values[self.distinct])])
        return ordered[np.argsort(clock.values[ordered], kind="stable")]


def find_leaks(rows: Rows, *, timed: bool, sorted_by_target: bool) -> list[Leak]:
    """The first leak among the ids, and the first among the clocks; or else among the repeated measurements.

    Rows that are `timed` are split by time already, so no clock is a suspect.
    """
    suspects = _shared_values(rows) if rows.table.has_columns else []
    ids = [each for each in suspects if each.kind != "measurement"][:_MOST_TESTED]
    measurements = [each for each in suspects if each.kind == "measurement"][:_MOST_TESTED]
    of_ids, of_clocks = (
        _first(_test_groups(rows, each) for each in ids),
        [] if timed else _first(_clocks(rows, sorted_by_target)),
    )
    return of_ids + of_clocks or _first(_test_groups(rows, each) for each in measurements)


def _first(leaks: Iterator[Leak | None]) -> list[Leak]:
    return next(([leak] for leak in leaks if leak), [])


def _shared_values(rows: Rows) -> list[Suspect]:
    """The columns whose values repeat, likeliest first: by how alike the rows are that share one."""
    suspects = [each for each in list_suspects(rows.table) if not rows.is_a_feature(each.column)]
    paired = [(each, pairs) for each in suspects if (pairs := _pairs(rows, each)) is not None]
    if not paired:
        return []
    sampled = np.unique(np.hstack([pairs for _, pairs in paired]))
    points, owners = _points(rows.table.features, sampled)
    between_any = 2 * points.var(0)

    def likelihood(suspect: Suspect, pairs: np.ndarray) -> float:
        first, second = points[np.searchsorted(sampled, pairs)]
        others = owners != suspect.column
        alike = 1 - np.square(first - second).mean(0)[others].sum() / max(between_any[others].sum(), 1e-9)
        agree = np.mean(rows.labels[pairs[0]] == rows.labels[pairs[1]]) if _may_be_an_id(suspect) else 0.0
        return max(alike, 2 * agree - 1) + is_named(suspect.column)

    scored = sorted(((likelihood(*each), each[0]) for each in paired), key=lambda pair: -pair[0])
    return [suspect for score, suspect in scored if score > _LEAST_LIKENESS]


def _may_be_an_id(suspect: Suspect) -> bool:
    """Whether it would be a leak for this column alone to tell the label."""
    kind, column, codes = suspect
    many = codes.max() + 1 >= _MANY_VALUES
    like_an_id = kind == "measurement" or is_named(column) or codes.max() + 1 >= len(codes) / MOST_VISITS
    return kind != "stem" and column.is_read and (names_a_person(column.name) or (many and like_an_id))


def _pairs(rows: Rows, suspect: Suspect) -> np.ndarray | None:
    """(2, pairs): rows that share a value and no unit. None if too few do, or if most rows have one value."""
    codes, fewest = suspect.codes, FEWEST_NAMED_VALUES if is_named(suspect.column) else FEWEST_VALUES
    filled = rows.distinct[codes[rows.distinct] >= 0]
    counts = np.bincount(codes[filled], minlength=1)
    if np.count_nonzero(counts) < fewest or counts.max() > len(filled) / 2:
        return None
    if counts[counts > 1].sum() < 0.1 * len(rows.distinct):
        return None
    # Each row meets whichever row of its group was written last.
    chosen, partners = rows.rng.choice(filled, min(len(filled), 3 * _PAIRS), replace=False), np.empty(len(counts), int)
    partners[codes[filled]] = filled
    pairs = np.stack([chosen, partners[codes[chosen]]])
    first, second = pairs if rows.units is None else rows.units[pairs]
    return pairs[:, first != second][:, :_PAIRS] if np.any(first != second) else None


def _test_groups(rows: Rows, suspect: Suspect) -> Leak | None:
    kind, column, codes = suspect
    sampled, codes = whole_groups(rows, codes, _ROWS), _with_loners(codes)
    groups = codes[sampled]
    distances = distances_of(rows, [each for each in rows.table.features if each is not column], sampled)
    counts = np.bincount(codes[rows.distinct])
    values = np.count_nonzero(counts)
    like_levels = values < (FEWEST_VALUES if is_named(column) else _MANY_VALUES) and counts.sum() > MOST_VISITS * values
    found = _compare(rows, sampled, distances, groups, 0, _least_rise(column, counts, _kappa(distances, groups)))
    if found and (not like_levels or found[1] >= _RATIO_FOR_LEVELS * found[0]):
        return Leak(kind, column.name, _evidence(*found))
    if _may_be_an_id(suspect):
        found = _compare(rows, sampled, distances_of(rows, [column], sampled), groups, 0, _GROSS_RISE / 2)
        if found and ((names_a_person(column.name) and not like_levels) or found[1] >= _RATIO_ALONE * found[0]):
            return Leak(kind, column.name, _evidence(*found))
    return None


def _least_rise(column: Values, counts: np.ndarray, kappa: float) -> float:
    if column.kind != "number" or is_named(column) or kappa >= _RECOGNISED:
        return _LEAST_RISE
    if np.count_nonzero(counts) >= _MANY_VALUES and counts.max() <= _RARE * counts.sum():
        return _RISE_FOR_NUMBERS
    return _GROSS_RISE if kappa >= _HALF_RECOGNISED else math.inf


def _with_loners(codes: np.ndarray) -> np.ndarray:
    """A row without a value stands alone."""
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def whole_groups(rows: Rows, codes: np.ndarray, size: int) -> np.ndarray:
    """About `size` rows, in random order. Large groups are cut short, so that it holds enough of them."""
    positions, codes = rows.distinct, _with_loners(codes)
    if len(positions) > size:
        groups, counts = codes[positions], np.bincount(codes[positions])
        most = size / min(_FEWEST_GROUPS, int(np.count_nonzero(counts)))
        order = rows.rng.permutation(len(counts))
        chosen = np.zeros(len(counts), bool)
        chosen[order[np.cumsum(np.minimum(counts, most)[order]) <= size + 1]] = True
        positions = positions[chosen[groups] & (rows.rng.random(len(groups)) * counts[groups] < most)]
    return rows.rng.permutation(positions)


def _kappa(distances: np.ndarray, groups: np.ndarray) -> float:
    by_chance = np.square(np.bincount(groups) / len(groups)).sum()
    return float(np.mean(groups[distances.argmin(1)] == groups) - by_chance) / max(1 - by_chance, 1e-9)


def _clocks(rows: Rows, sorted_by_target: bool) -> Iterator[Leak | None]:
    """Dates come before the file's order, since they make better advice."""
    columns = rows.table.columns if rows.table.has_columns else []
    for column in [each for each in columns if each.kind == "date"][:_MOST_CLOCKS]:
        yield _test_order(rows, "date", column)
    if not sorted_by_target:
        yield _test_order(rows, "order", None)
    for column in [each for each in columns if each.is_serial and not each.is_sorted][:_MOST_CLOCKS]:
        yield _test_order(rows, "date" if may_be_a_clock(column) else "size", column)


def _test_order(rows: Rows, kind: Kind, clock: Values | None) -> Leak | None:
    ordered, features = rows.in_order_of(clock), rows.table.features
    # Where rows are in the order of a feature, a window also hides the rows that are near by that feature.
    sorting = [each for each in features if clock is None and each.is_sorted and np.ptp(each.values) != 0]
    hides_features = bool(sorting) or (clock is not None and clock.kind == "number")
    views = [[each for each in features if each not in sorting]]
    # A file that is sorted by a feature's levels is as harmless as one that is sorted by its label.
    levels = next((each.codes for each in sorting if rows.is_a_feature(each)), None)
    if clock is not None and clock.kind == "date" and clock.is_read:
        views.append([clock])  # a model can look a date up
    for places, windows in _stretches(len(ordered)):
        ranks = rows.rng.permutation(len(places))
        sampled = ordered[places[ranks]]
        for view in views:
            distances = distances_of(rows, view, sampled)
            for share in windows:
                rise = _LEAST_RISE + 1.5 * share * (hides_features or view is not views[0] or share == _WIDE)
                if found := _compare(rows, sampled, distances, ranks, math.ceil(share * len(ranks)), rise, levels):
                    return Leak(kind, clock.name if clock else "", _evidence(*found))
    return None


def _stretches(count: int) -> Iterator[tuple[np.ndarray, tuple[float, ...]]]:
    """Samples of an order, each with its windows. Consecutive rows show short spells, and spaced rows long ones."""
    if count > _ROWS:
        length = _ROWS // _STRETCHES
        starts = np.linspace(0, count - length, _STRETCHES).astype(int)
        yield (starts[:, None] + np.arange(length)).ravel(), (_NARROW,)
    if count > 1:
        yield np.linspace(0, count - 1, min(count, _ROWS)).astype(int), (_NARROW, _WIDE)


def _points(columns: list[Values], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows as points, and the column that each coordinate is of."""
    parts = [column.points(rows) for column in columns]
    owners = np.repeat(np.array(columns, object), [part.shape[1] for part in parts])
    return np.hstack([np.empty((len(rows), 0)), *parts]).clip(-5, 5).astype(np.float32), owners


def distances_of(rows: Rows, columns: list[Values], sampled: np.ndarray) -> np.ndarray:
    """Each row's squared distances, less a constant; infinite to itself and within its unit."""
    points = _points(columns, sampled)[0]
    if len(columns) == 1:  # neighbours on a line are too close for float32
        points = points.astype(np.float64)
    distances = points @ (-2 * points.T)
    distances += np.square(points).sum(1)
    np.fill_diagonal(distances, np.inf)
    if rows.units is not None:
        distances[rows.units[sampled, None] == rows.units[sampled]] = np.inf
    return distances


def _compare(
    rows: Rows,
    sampled: np.ndarray,
    distances: np.ndarray,
    places: np.ndarray,
    window: int,
    least_rise: float,
    levels: np.ndarray | None = None,
) -> tuple[float, float] | None:
    """The errors inside and outside, if they show a leak. Rows belong together if their places are within a window.

    The baseline shuffles the places within each class, and within any `levels`.
    """
    labels, shuffled = rows.labels[sampled], np.empty_like(places)
    strata = labels if levels is None else levels[sampled] * (labels.max() + 1) + labels
    shuffled[np.argsort(strata, kind="stable")] = places[np.lexsort((rows.rng.random(len(labels)), strata))]
    inside, outside = (labels[_nearest_outside(distances, each, window)] != labels for each in (shuffled, places))
    rise = outside.mean() - inside.mean()
    z = rise * len(labels) / math.sqrt(max(1, int(np.sum(inside != outside))))
    sure = z > _LEAST_Z or (z > _GROSS_Z and rise > _GROSS_RISE)
    leaks = sure and rise >= least_rise and outside.mean() >= _LEAST_RATIO * inside.mean()
    return (float(inside.mean()), float(outside.mean())) if leaks else None


def _evidence(inside: float, outside: float) -> str:
    return (
        f"a row's most similar row has another label {inside:.0%} of the time, but {outside:.0%} of the time once "
        "those rows are left out"
    )


def _nearest_outside(distances: np.ndarray, places: np.ndarray, window: int) -> np.ndarray:
    nearest = distances.argmin(1)
    hidden = np.flatnonzero(np.abs(places[nearest] - places) <= window)
    places = places.astype(np.int32)
    nearest[hidden] = np.where(np.abs(places[hidden, None] - places) <= window, np.inf, distances[hidden]).argmin(1)
    return nearest
