"""How a column of times is read. A date written as 01.2019 or 31012019 must never be put in order as a number."""

import re
from dataclasses import replace
from datetime import date
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.tables.cells import BLANK, MONTH, MONTHS, Cells, full_year, read_cells, show
from pbgnet.tables.columns import Column, TimeFormat, read_date, read_values
from pbgnet.tables.inference import infer_column

T = TypeVar("T")

# A format is the column's if it fits this share of the distinct cells. The others are then slips, which get an error.
_MOST = 0.9
# Formats are tried on about this many distinct cells,
_TRIED = 500
# and `as_dates` first looks at this many rows.
_FIRST_LOOK = 30
# Fewer distinct numbers may look like dates by chance.
_FEWEST_DATES = 3
# Digits are taken for a year only in these ranges, so that a counter is not.
_FOUR_DIGIT_YEARS = range(1900, 2100)
_TWO_DIGIT_YEARS = range(1980, 2046)
# The numbers in Jan-01 to Jan-28 are days rather than years.
_SHORTEST_MONTH = 28
_EPOCH = date(1970, 1, 1)
_REWRITE = "Write the times as 2019-01-31 or 2019-01"

_YEAR, _LONG_YEAR, _GAP = r"(?P<y>\d{4}|\d\d)", r"(?P<y>\d{4})", r"[-/. _']{0,2}"
_QUARTER, _HALF, _WEEK = r"(?:q|qtr|quarter) ?0?(?P<q>[1-4])", r"[hs](?P<h>[12])", r"(?:[ck]?w|wk|week) ?(?P<w>\d\d?)"
_IN_WORDS: dict[TimeFormat, tuple[str, ...]] = {
    "month": (
        rf"{_LONG_YEAR}(?:[-/ _]|-?m)(?P<m>\d\d?)",
        rf"(?P<m>\d\d?)[-/ _]{_LONG_YEAR}",
        rf"{MONTH},?{_GAP}{_YEAR}",
        rf"{_LONG_YEAR}{_GAP}{MONTH}",
        rf"{_LONG_YEAR} ?[年년] ?(?P<m>\d\d?) ?[月월]",
    ),
    "quarter": (rf"{_YEAR}{_GAP}{_QUARTER}", rf"{_QUARTER}{_GAP}{_YEAR}", rf"(?P<q>[1-4])q{_GAP}{_YEAR}"),
    "half": (rf"{_LONG_YEAR}{_GAP}{_HALF}", rf"{_HALF}{_GAP}{_YEAR}"),
    "week": (rf"{_LONG_YEAR}{_GAP}{_WEEK}", rf"{_WEEK}[-/. _]{_YEAR}"),
    "day": (
        rf"{_LONG_YEAR}-?w(?P<w>\d\d)-?(?P<weekday>[1-7])",
        rf"(?P<d>\d\d?){MONTH}{_YEAR}",
        rf"{_LONG_YEAR}-(?P<m>\d\d)-(?P<d>\d\d)/\d{{4}}-\d\d-\d\d",  # a week, as pandas writes it
    ),
}
_PATTERNS = {name: [re.compile(each) for each in patterns] for name, patterns in _IN_WORDS.items()}

# Formats of digits alone. The first rank that fits is taken, and within a rank the cells must leave one meaning.
_RANKS: tuple[tuple[TimeFormat, ...], ...] = (
    ("yyyymmdd", "ddmmyyyy", "mmddyyyy", "yyyymm", "mmyyyy", "mm.yyyy", "yyyy.mm"),
    ("ww.yyyy", "wwyyyy"),
    ("ddmmyy", "mmddyy", "yymmdd"),
)
_DIGITS = {
    name: re.compile(re.sub(r"([ymdw])\1+", lambda run: rf"(?P<{run[1]}>\d{{{len(run[0])}}})", re.escape(name)))
    for rank in _RANKS
    for name in rank
}
_RULED_OUT = {"date-dmy": ("mmdd", "yymmdd"), "date-mdy": ("ddmm", "yymmdd")}


class _Meaning(NamedTuple):
    """What a format makes of some distinct numbers, with None for each that it does not fit."""

    format: TimeFormat
    dates: tuple[date | None, ...]

    @property
    def fitting(self) -> int:
        return sum(each is not None for each in self.dates)


def time_reading(name: str, cells: pd.Series, declared: str | None) -> Column:
    """How to read these times, for `read_times`. `declared` is a kind, as in `infer_columns`.

    Raises:
        InputError: If they are dates whose meaning the column does not settle.
    """
    cells = _without_periods(cells)
    read, as_number = read_cells(cells), infer_column(name, cells, "number")
    numbers = read_values(read, as_number)[0]
    if np.isnan(numbers[:100]).all():
        return _of_words(name, cells, read, declared)
    if declared == "number" or as_number.unit or as_number.durations or np.isinf(numbers).any():
        return as_number
    if found := _digit_format(name, np.unique(numbers[np.isfinite(numbers)]), declared):
        return Column(name, "date", any_date=True, time_format=found)
    return as_number


def read_times(cells: pd.Series, reading: Column) -> np.ndarray:
    """Each cell's number, or its days since 1970, or NaN if it does not fit. A period counts as its first day."""
    read = read_cells(_without_periods(cells))
    times = read_values(read, reading)[0]
    if not reading.time_format:
        return times
    periods = np.array([_days(_period(text)[1]) for text in read.texts], np.float64)[read.codes]
    times[read.rows] = np.where(np.isnan(periods), times[read.rows], periods)
    if reading.time_format in _DIGITS:
        rows = np.flatnonzero(np.isfinite(read.numbers))
        numbers, codes = np.unique(read.numbers[rows], return_inverse=True)
        times[rows] = np.array([_days(_from_digits(each, reading.time_format)) for each in numbers.tolist()])[codes]
    return times


def as_dates(cells: pd.Series) -> np.ndarray | None:
    """Each cell's days since 1970, or NaN, if the column plainly holds dates or periods. Otherwise None."""
    first = read_cells(_without_periods(cells.dropna().iloc[:_FIRST_LOOK]))
    numbers = np.unique(first.numbers[np.isfinite(first.numbers)]).tolist()
    in_digits = any(_from_digits(number, each) for number in numbers for each in (*_RANKS[0], *_RANKS[1]))
    in_words = any(_period(text)[1] or _is_date(text) for text in first.texts)
    if not (in_digits or in_words):
        return None
    try:
        reading = time_reading("", cells, None)
    except InputError:
        return None
    if reading.kind != "date" or reading.time_format in _RANKS[-1]:
        return None
    days = read_times(cells, reading)
    known = days[~np.isnan(days)]
    if len(known) <= len(days) / 2 or (reading.time_format in _DIGITS and len(np.unique(known)) < _FEWEST_DATES):
        return None
    return days


def spell_date(days: float, reading: Column) -> str:
    """A time of a date column, no finer than the column gave it: 2019-01 for a month, and 2019-Q1 for a quarter."""
    moment = np.datetime64(round(days * 86400), "s")
    if reading.time_format in ("month", "yyyymm", "mmyyyy", "mm.yyyy", "yyyy.mm"):
        return str(moment.astype("datetime64[M]"))
    if reading.time_format == "quarter":
        return f"{moment.item().year}-Q{(moment.item().month + 2) // 3}"
    if reading.time_format == "half":
        return f"{moment.item().year}-H{(moment.item().month + 5) // 6}"
    if reading.time_format in ("week", "ww.yyyy", "wwyyyy"):
        year, week, _ = moment.item().isocalendar()
        return f"{year}-W{week:02}"
    return str(moment).replace("T", " ").removesuffix(" 00:00:00")


def _without_periods(cells: pd.Series) -> pd.Series:
    return cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells


def _is_date(text: str) -> bool:
    return any(read_date(text, order) is not None for order in ("dmy", "mdy"))


def _days(day: date | None) -> float:
    return np.nan if day is None else (day - _EPOCH).days


def _first_day(parts: dict[str, str]) -> date | None:
    year = full_year(parts["y"])
    try:
        if "w" in parts:
            return date.fromisocalendar(year, int(parts["w"]), int(parts.get("weekday", 1)))
        if "q" in parts:
            return date(year, 3 * int(parts["q"]) - 2, 1)
        if "h" in parts:
            return date(year, 6 * int(parts["h"]) - 5, 1)
        month = int(parts["m"]) if parts["m"].isdigit() else MONTHS.index(parts["m"]) + 1
        return date(year, month, int(parts.get("d", 1)))
    except ValueError:
        return None


def _period(text: str) -> tuple[TimeFormat, date | None]:
    """The kind of period that tidy text spells, and its first day."""
    for name, patterns in _PATTERNS.items():
        for pattern in patterns:
            if found := pattern.fullmatch(text):
                return name, _first_day(found.groupdict())
    return "", None


def _from_digits(number: float, form: TimeFormat) -> date | None:
    """From the number and not its text, since pandas drops the zeros of 01.2020."""
    places = len(form.partition(".")[2])
    text = f"{number:0{len(form)}.{places}f}"
    found = _DIGITS[form].fullmatch(text)
    if found is None or abs(float(text) - number) > 0.02 * 10**-places:  # room for float32's rounding
        return None
    day = _first_day(found.groupdict())
    return day if day and day.year in _FOUR_DIGIT_YEARS else None


def _some(values: list[T]) -> list[T]:
    return values[:: len(values) // _TRIED + 1]


def _of_words(name: str, cells: pd.Series, read: Cells, declared: str | None) -> Column:
    reading = infer_column(name, cells, declared if declared in _RULED_OUT else "date")
    texts = _some([text for text in read.texts if text not in BLANK])
    periods = [_period(text) for text in texts]
    kinds = {kind for kind, day in periods if day}
    if not kinds:
        return reading
    if _lacks_years(texts):
        raise InputError(
            f"In column {show(name)}, the number in {show(texts[0])} may be a day or a year, so the order of the rows "
            f"is unclear. {_REWRITE}."
        )
    of_one_kind = len(kinds) == 1 and all(day for _, day in periods)
    return replace(reading, time_format=kinds.pop() if of_one_kind else "day")


def _lacks_years(texts: list[str]) -> bool:
    """Whether cells such as Jan-19 run through the days of the month, rather than the months of the year."""
    found = [match for text in texts if (match := re.fullmatch(rf"{MONTH},?{_GAP}(?P<n>\d\d?)", text))]
    numbers, months = {int(each["n"]) for each in found}, {each["m"] for each in found}
    if not numbers or min(numbers) < 1 or max(numbers) > 31:
        return False
    years = max(numbers) - min(numbers) + 1
    # Monthly or quarterly rows have each of their months in most of their years.
    mostly_gaps = len(found) < years * len(months) / 2
    return years >= _SHORTEST_MONTH or mostly_gaps or len(months) < min(len(numbers), _FEWEST_DATES)


def _digit_format(name: str, numbers: np.ndarray, declared: str | None) -> TimeFormat:
    """The format of the dates that these sorted, distinct numbers stand for, or "" if they are plain numbers."""
    tried, said_to_be_dates = _some(numbers.tolist()), declared in ("date", *_RULED_OUT)
    for rank in _RANKS:
        forms = [each for each in rank if not each.startswith(_RULED_OUT.get(declared or "", ()))]
        meanings = [_meaning(tried, each) for each in forms]
        best = max(each.fitting for each in meanings)
        if best < _MOST * len(tried) or (not said_to_be_dates and _is_counter(numbers, rank)):
            continue
        meanings = [each for each in meanings if each.fitting == best]
        if len({each.dates for each in meanings}) > 1:
            raise InputError(
                f"Column {show(name)} holds dates such as {tried[-1]:.0f}, which may be "
                f"{' or '.join(each.format for each in meanings)}, so the order of the rows is unclear. {_REWRITE}, or "
                f"declare the column's kind with --type {name}=date-dmy (day first) or {name}=date-mdy (month first). "
                f"If a larger number is always later, give --type {name}=number."
            )
        return meanings[0].format
    if said_to_be_dates or _end_in_years(numbers) or _lack_zeros(numbers) or _have_months_in_two_decimals(numbers):
        raise InputError(
            f"Column {show(name)} seems to hold dates such as {tried[-1]:.15g}, in a spelling that leaves their order "
            f"unclear. {_REWRITE}. If a larger number is always later, give --type {name}=number."
        )
    return ""


def _meaning(numbers: list[float], form: TimeFormat) -> _Meaning:
    years = _FOUR_DIGIT_YEARS if "yyyy" in form else _TWO_DIGIT_YEARS
    dates = (_from_digits(number, form) for number in numbers)
    return _Meaning(form, tuple(day if day and day.year in years else None for day in dates))


def _is_counter(numbers: np.ndarray, rank: tuple[TimeFormat, ...]) -> bool:
    """Whether the numbers differ only in their last digits, as 12001 to 12050 or 1.2001 to 1.2050 do."""
    if rank is _RANKS[-1]:
        return bool(np.ptp(numbers) < 100)
    if np.all(numbers % 1 == 0):
        return bool(np.ptp(numbers) < 200 and numbers[-1] < 130_000)
    return bool(np.ptp(numbers) < 0.02 and numbers[-1] < 100)


def _hundredths(numbers: np.ndarray) -> np.ndarray:
    """The two decimals of each number, or −1 if it has more."""
    scaled = numbers % 1 * 100
    return np.where(np.abs(scaled - scaled.round()) < 0.02, scaled.round(), -1)


def _end_in_years(numbers: np.ndarray) -> bool:
    """As 112019 to 31122019 do, without their zeros, or 31.012019, or 310120191530 with its time of day."""
    if numbers[0] < 1:
        return False
    for shift in (1, 1e4, 1e6, 1e-2, 1e-4, 1e-6):
        digits = np.floor(numbers * shift + 0.01)
        heads, years = np.divmod(digits, 10_000)
        # Round numbers end in 2000, and those of a short range differ in their last digits alone.
        dated = (years >= 1950) & (years < 2050) & (heads > 0) & (heads <= 3112)
        if dated.mean() >= _MOST and len(np.unique(heads)) >= _FEWEST_DATES and np.any(years[dated] != 2000):
            return True
    return False


def _lack_zeros(numbers: np.ndarray) -> bool:
    """As 201852 and 20191 do, which are a year and then a week or a month of one or two digits."""
    if np.any(numbers % 1) or not 19_000 < numbers[0] < 21_000 or not 190_000 < numbers[-1] < 210_000:
        return False
    years, periods = np.divmod(numbers, np.where(numbers < 100_000, 10, 100))
    return bool(np.all((years >= 1900) & (years < 2100) & (periods >= 1) & (periods <= 53)))


def _have_months_in_two_decimals(numbers: np.ndarray) -> bool:
    """As 31.01 has, or 01.19, or 2019.1 to 2019.12, where October and January are the same number."""
    whole, decimals = np.floor(numbers), _hundredths(numbers)
    if whole[0] >= _FOUR_DIGIT_YEARS.start and whole[-1] < _FOUR_DIGIT_YEARS.stop:
        return {11, 90} <= set(decimals) <= {11, 12, *range(10, 100, 10)}
    if whole[0] < 1 or len(np.unique(whole)) < _FEWEST_DATES or len(np.unique(decimals)) < 2:
        return False
    day_and_month = whole[-1] <= 31 and decimals.min() >= 1 and decimals.max() <= 12
    next_years = np.any(np.diff(np.unique(decimals)) == 1)
    return bool(day_and_month or (whole[-1] <= 12 and decimals.min() >= 1 and decimals.max() <= 45 and next_years))
