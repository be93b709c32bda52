"""Which columns may say that rows belong together, going by their names and by how often each value occurs.

A car's make and a patient's id both make rows alike, but only the id is new in later rows.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtr

from pbgnet.guards.table import Table, Values
from pbgnet.tables.cells import tidy
from pbgnet.tables.names import is_id_name, names_a_category, names_a_person

# With fewer values a column is a category, whatever else it looks like.
FEWEST_VALUES, FEWEST_NAMED_VALUES = 5, 3
# Groups of up to this mean size are like a patient's visits.
MOST_VISITS = 12
# Large groups of uneven size, up to this many, are the levels of a feature.
_MOST_LEVELS = 50
# Counts were designed if independent draws would be as even with at most this probability.
_CHANCE_OF_EVEN_COUNTS = 1e-3
# Seconds since 1970, for the years 1990 to 2065.
_EPOCH_SECONDS = 6.3e8, 3e9

# These name ids only where they have many values: four animals are "cat", "dog" and so on.
MANY_GROUPS = 10
_UNIT = re.compile(
    r"(?:animal|rat|mouse|donor|volunteer|respondent|athlete|author|specimen|session|prompt|question"
    r"|site|hospital|clinic|school|cent(?:er|re))"
    r"[\W_]*(?:name|no|nr|num(?:ber)?|code|key)?|sid"
)
_TIME_WORD = re.compile(
    r"(?:^|[\W_])(?:date|time|timestamp|ts|t|day|week|month|year|period|step|tick|frame)(?:$|[\W_])"
)
_CALENDAR_WORD = re.compile(
    r"(?:^|[\W_])(?:second|minute|hour|hr|(?:week)?day|week|month|mnth|quarter|year|season)s?\b"
)
_TRAIT_WORD = re.compile(r"birth|(?<![a-z])dob(?![a-z])|born|built|founded|manufactur|hire|expir")

Kind = Literal["id", "stem", "date", "order", "measurement", "size"]
"""What rows share: an id or its first part, a date, a place in the file, a measured value, or nearly one size."""


class Suspect(NamedTuple):
    """A column, and for each row a number that it shares with the rows that it may belong with, or −1."""

    kind: Kind
    column: Values
    codes: np.ndarray


def list_suspects(table: Table) -> Iterator[Suspect]:
    for column in table.columns:
        if column.stems is not None:
            yield Suspect("stem", column, pd.factorize(column.stems)[0])
        if column.kind == "category" or (column.kind == "number" and column.repeats):
            yield Suspect("id" if column.kind == "category" or column.is_whole else "measurement", column, column.codes)
        elif column.kind == "text" and column.repeats and looks_like_ids(column, group_sizes(column.codes)):
            yield Suspect("id", column, column.codes)


def group_sizes(codes: np.ndarray) -> np.ndarray:
    sizes = np.bincount(codes[codes >= 0])
    return sizes[sizes > 0]


def is_named(column: Values) -> bool:
    """Whether its name, or values such as P1 and P2, announce ids."""
    if names_a_person(column.name) or is_id_name(column.name):
        return True
    if column.is_numbered:
        return bool(column.codes.max() + 1 >= FEWEST_VALUES)
    return bool(_UNIT.fullmatch(tidy(column.name)) and column.codes.max() + 1 >= MANY_GROUPS)


def is_designed(sizes: np.ndarray) -> bool:
    """Whether the groups are more even than independent draws make them, as 12 years for each country are."""
    if len(sizes) < FEWEST_VALUES or np.median(sizes) < 2:
        return False
    mostly_one_size = np.bincount(sizes).max() > 0.6 * len(sizes)
    dispersion = np.square(sizes - sizes.mean()).sum() / sizes.mean()
    return bool(mostly_one_size or chdtr(len(sizes) - 1, dispersion) < _CHANCE_OF_EVEN_COUNTS)


def looks_like_ids(column: Values, sizes: np.ndarray) -> bool:
    """By its name, by groups of one size, or by many small groups that hold most of the rows."""
    if is_named(column):
        return len(sizes) >= FEWEST_NAMED_VALUES
    if len(sizes) < FEWEST_VALUES or _CALENDAR_WORD.search(tidy(column.name)):
        return False
    if is_designed(sizes):
        return True
    small = sizes.mean() <= MOST_VISITS and sizes.max() <= max(MOST_VISITS, sizes.sum() / 20)
    return bool(small and sizes[sizes > 1].sum() >= sizes.sum() / 2) and not names_a_category(column.name)


def are_few_and_large(sizes: np.ndarray) -> bool:
    return bool(0 < len(sizes) <= _MOST_LEVELS and sizes.mean() > MOST_VISITS)


def looks_like_levels(column: Values, sizes: np.ndarray) -> bool:
    """A few large groups of uneven size, with no name like an id's."""
    return are_few_and_large(sizes) and not looks_like_ids(column, sizes)


def is_named_as_time(column: Values) -> bool:
    return bool(_TIME_WORD.search(tidy(column.name))) and not is_trait(column)


def is_trait(column: Values) -> bool:
    """Whether a date tells of the row's subject, as a birthday does, and not when the row was recorded."""
    return bool(_TRAIT_WORD.search(tidy(column.name)))


def may_be_a_clock(column: Values) -> bool:
    """Whether whole numbers that never repeat count time or rows. A head count or a price does not."""
    ordered = np.sort(column.values)
    gaps = np.diff(ordered)
    steady = len(gaps) > 0 and np.mean(gaps == gaps.min()) > 0.5
    low, high = _EPOCH_SECONDS
    stamps = any(low * unit < ordered[0] and ordered[-1] < high * unit for unit in (1, 1e3, 1e6, 1e9))
    return bool(steady or stamps) or is_named_as_time(column)
