"""Keeping people's ids off a page that is meant to be passed around."""

from pbgnet.sample.columns import Column
from pbgnet.sample.names import is_id_name

_MOST_SHOWN = 6  # enough to tell what a column is about
# A real category seldom has more values than this. Names, addresses and accounts do.
_MOST_VALUES = 20
# Nor this many that hold digits, as numbered patients or orders do.
_MOST_CODES = 5


def looks_like_an_id(column: Column) -> bool:
    codes = sum(any(character.isdigit() for character in category) for category in column.categories)
    return is_id_name(column.name) or len(column.categories) > _MOST_VALUES or codes > _MOST_CODES


def shown_categories(column: Column) -> tuple[str, ...]:
    return () if looks_like_an_id(column) else column.categories[:_MOST_SHOWN]
