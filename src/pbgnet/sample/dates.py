"""Spellings of a date beyond those that a cell's key knows, which are part of the file's format and cannot grow."""

import re
from datetime import UTC, datetime

from dateutil import parser

from pbgnet.sample.cells import to_days

_YEAR = re.compile(r"(?<!\d)(?:1[89]|2[01])\d\d(?!\d)")
# Only a month's name, or the year in front, settles the order. dateutil would guess it for each cell.
_SETTLED = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}(?:[-/]\d|\.\d\d?\.)")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")


def read_date(text: str, order: str = "") -> float | None:
    """Days since 1970 in UTC of the date that tidy text spells, or None. `order` is as in `to_days`."""
    if (days := to_days(text, order)) is not None or len(text) > 60:
        return days
    text = re.sub(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3", _WEEKDAY.sub("", text))
    text = re.sub(
        r"(?:gmt|utc)([+-])(\d\d?)\b", lambda zone: f"{zone[1]}{zone[2]:0>2}", text
    )  # dateutil turns its sign
    if (days := to_days(text, order)) is not None or not (_YEAR.search(text) and _SETTLED.search(text)):
        return days
    try:
        # With a zone's name dateutil would ask this machine, so only offsets count.
        moment = parser.parse(text.upper(), default=datetime(1, 1, 1), tzinfos=lambda name, offset: offset or 0)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400 if moment.year > 1 else None
