"""Columns of times: each spelling is put in its true order, or refused."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from pbgnet.errors import InputError
from pbgnet.tables.columns import Column
from pbgnet.tables.times import as_dates, read_times, spell_date, time_reading

DAYS = pd.date_range("2019-01-01", "2021-06-30")
MONTHS = pd.date_range("2019-01-01", "2021-06-30", freq="MS")
QUARTERS = pd.date_range("2019-01-01", "2021-06-30", freq="QS")
WEEKS = pd.date_range("2018-12-31", "2021-06-30", freq="7D")


def written(dates, form):
    return pd.Series([day.strftime(form.replace("%q", str(day.quarter))) for day in dates])


def days_of(dates):
    return (dates - pd.Timestamp(0)).days.to_numpy()


SPELLINGS = [
    *[(MONTHS, form, "2019-01") for form in ("%m.%Y", "%m%Y", "%Y%m", "%Y.%m", "%m/%Y", "%m-%Y", "%Y-%m", "%YM%m")],
    *[(MONTHS, form, "2019-01") for form in ("%b-%y", "%b %Y", "%B %Y", "%Y-%b", "%b'%y")],
    *[(QUARTERS, form, "2019-Q1") for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y", "Q%q-%y", "%qQ%y")],
    *[(WEEKS, form, "2019-W01") for form in ("%G-W%V", "%GW%V", "W%V %G", "%V.%G")],
    *[(DAYS, form, "2019-01-01") for form in ("%d%m%Y", "%m%d%Y", "%Y%m%d", "%d%b%Y", "%d/%m/%Y", "%G-W%V-%u")],
]


@pytest.mark.parametrize(("dates", "form", "first"), SPELLINGS, ids=[each[1] for each in SPELLINGS])
def test_a_spelling_is_read_as_its_dates_also_after_pandas_made_numbers_of_it(dates, form, first):
    text = written(dates, form)
    numbers = pd.to_numeric(text, errors="coerce")
    for cells in [text] if numbers.isna().any() else [text, numbers, numbers.astype(float), numbers.astype(str)]:
        reading = Column.from_dict(asdict(time_reading("t", cells, None)))
        assert np.array_equal(read_times(cells, reading), days_of(dates))
        assert np.array_equal(as_dates(cells), days_of(dates))
        assert spell_date(read_times(cells, reading)[0], reading) == first


def test_later_rows_are_read_as_the_first_were_though_they_settle_nothing():
    reading = time_reading("t", written(DAYS, "%d%m%Y"), None)
    later = pd.Series(["1022022", "02022022", "2022-02-03"])
    assert np.array_equal(read_times(later, reading), days_of(pd.date_range("2022-02-01", periods=3)))


def test_one_impossible_date_does_not_make_numbers_of_the_rest():
    cells = pd.Series([*written(DAYS, "%d%m%Y"), "99999999"])
    assert np.flatnonzero(np.isnan(read_times(cells, time_reading("t", cells, None)))).tolist() == [len(DAYS)]


@pytest.mark.parametrize(
    ("dates", "form", "kind"),
    [(DAYS, "%d%m%y", "date-dmy"), (MONTHS, "%d%m%Y", "date-dmy"), (MONTHS, "%m%d%Y", "date-mdy")],
)
def test_unclear_digits_are_refused_and_the_advice_works(dates, form, kind):
    cells = written(dates, form).astype(int)
    with pytest.raises(InputError, match=f"t={kind}"):
        time_reading("t", cells, None)
    assert np.array_equal(read_times(cells, time_reading("t", cells, kind)), days_of(dates))
    assert time_reading("t", cells, "number").kind == "number"


@pytest.mark.parametrize(
    "cells",
    [
        written(MONTHS, "%m.%y"),
        written(DAYS, "%d.%m"),
        written(DAYS, "%b-%d"),
        written(WEEKS[:9], "%b %d"),
        written(DAYS, "%d%m%Y1530"),
        pd.Series([f"{day.day}{day.month}{day.year}" for day in DAYS]),
        pd.Series([f"{day.year}.{day.month}" for day in MONTHS]),
    ],
)
def test_dates_with_no_clear_order_are_refused(cells):
    with pytest.raises(InputError, match="Write the times as 2019-01-31"):
        time_reading("t", cells, None)
    assert as_dates(cells) is None


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(1990, 2024),
        np.arange(2015, 2024, 0.25),
        np.arange(2015, 2024, 1 / 12).round(2),
        np.arange(2015, 2024, 0.1).round(1),
        np.arange(5000),
        np.arange(11950, 12050),
        np.arange(100101, 100125),
        np.arange(41001, 41290, 3),
        np.arange(1, 12, 0.25),
        np.arange(1, 12, 0.01).round(2),
        np.arange(12_000, 900_000, 10_000),
        1_546_300_800 + 86_400 * np.arange(900),
        1_546_300_800_000 + 1000 * np.arange(900),
        np.random.default_rng(0).normal(6, 2, 500).round(4),
        np.random.default_rng(0).integers(10_000, 900_000, 500),
    ],
)
def test_real_numbers_stay_numbers(numbers):
    cells = pd.Series(numbers)
    assert np.array_equal(read_times(cells, time_reading("t", cells, None)), numbers)
    assert as_dates(cells) is None


@pytest.mark.parametrize("cells", [["may", "june"], ["a", None], [None, None], ["1-2", "3-4"], ["q1", "q2"], []])
def test_other_columns_hold_no_dates(cells):
    assert as_dates(pd.Series(cells, dtype=object)) is None
