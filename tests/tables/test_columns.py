import io
import json
import warnings
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pbgnet.errors import DataWarning, InputError
from pbgnet.tables.cells import to_key
from pbgnet.tables.columns import MAX_CATEGORIES, Column, match_columns, parse_columns
from pbgnet.tables.inference import infer_columns

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan


def one(cells, name="x"):
    return pd.DataFrame({name: pd.Series(cells, dtype=object)})


def parse(cells, column):
    return parse_columns(one(cells), [column])[:, 0]


def test_native_dtypes_and_their_text_read_alike():
    rng, n = np.random.default_rng(0), 40
    native = pd.DataFrame(
        {
            "float": rng.normal(size=n),
            "nullable": pd.array([None, *rng.integers(0, 5, n - 1)], "Int64"),
            "bool": rng.random(n) < 0.5,
            "maybe": pd.array([None, True, False, True] * 10, "boolean"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta([None, *rng.integers(0, 900, n - 1)], "D"),
            "moment": pd.date_range("2020-01-01", periods=n, freq="61min", tz="Europe/Paris"),
            "kind": pd.Categorical(rng.choice(["b", "a"], n), categories=["never seen", "b", "a"]),
            "mixed": [1, "1.0", " A ", None] * 10,
            "code": np.float32([0.1, 0.7] * 20),
        }
    )
    text = pd.read_csv(io.StringIO(native.to_csv(index=False)), dtype=str, keep_default_na=False)
    columns = infer_columns(native, {"code": "category"})
    assert columns == infer_columns(text, {" CODE": "category"})
    assert [column.kind for column in columns] == ["number"] * 4 + ["date"] * 2 + ["category"] * 3
    assert [column.categories for column in columns[6:]] == [("a", "b"), ("1", "a"), ("0.1", "0.7")]
    assert_array_equal(parse_columns(native, columns), parse_columns(text, columns))


@pytest.mark.parametrize(
    ("text", "number"),
    [(" 1e3 ", 1000), ("−2", -2), ("(2.5)", -2.5), ("7-", -7), ("1,234.5", 1234.5), ("１２", 12), ("TRUE", 1)]
    + [(missing, nan) for missing in ("?", "NA", "", "n/a", "#DIV/0!", "-", None)],
)
def test_spellings_of_numbers(text, number):
    assert_array_equal(parse([text], Column("x", "number")), [number])


@pytest.mark.parametrize(
    "text",
    ["1970-02-01", "1970/2/1", "01.02.1970", "1 Feb 1970", "February 1, 1970", "1970-02-01T05:30+05:30"],
)
def test_spellings_of_dates(text):
    assert parse([text], Column("x", "date")) == [31]


def test_a_shared_unit_is_read_and_another_is_not():
    (column,) = infer_columns(one(["3 kg", "4.5 kg", "12kg"]))
    with pytest.warns(DataWarning, match="'300 g' in row 3"):
        assert_array_equal(parse(["2 KG", "5", "300 g"], column), [2, 5, nan])


def test_the_order_of_day_and_month_is_never_guessed():
    unclear = one(["01/02/1970", "03/04/1970"])
    with pytest.warns(DataWarning, match="date-dmy"):
        assert infer_columns(unclear)[0].kind == "ignored"
    with pytest.raises(InputError, match="date-mdy"):
        infer_columns(unclear, {"x": "date"})
    assert parse(["01/02/1970"], infer_columns(unclear, {"x": "date-mdy"})[0]) == [1]
    assert parse(["01/02/1970"], infer_columns(one(["01/02/1970", "13/04/1970"]))[0]) == [31]
    with pytest.warns(DataWarning, match="no clear date"):
        assert np.isnan(parse(["01/02/1970"], Column("x", "date"))).all()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("n", np.random.default_rng(0).permutation(1000)[:300]),
        ("PassengerId", [5, 80_001, 377]),
        ("code", [f"u{i}" for i in range(30)]),
        ("name", [f"Ann{chr(97 + i % 26)} Lee{chr(97 + i // 26)}" for i in range(30)]),
        ("key", [f"{i:04x} 9f3a-{i * 7919:x} b{i}" for i in range(30)]),
        ("empty", ["", "?"]),
    ],
)
def test_ids_and_names_are_left_out_unless_declared(name, cells):
    with pytest.warns(DataWarning, match=f"Left out column '{name}'"):
        assert infer_columns(one(cells, name))[0].kind == "ignored"
    assert infer_columns(one(cells, name), {name: "number"})[0].kind == "number"


@pytest.mark.parametrize("n", [0, 1, 5, 30, 1000])
def test_whole_measurements_are_not_taken_for_ids(n):
    rng = np.random.default_rng(n)
    frame = pd.DataFrame({f"paid {top}": rng.integers(0, top, n) for top in (2, 40, 1000, 10**5, 10**9)})
    assert {column.kind for column in infer_columns(frame)} == {"number"}


def test_categories_are_capped_to_the_commonest():
    with pytest.warns(DataWarning, match="commonest"):
        (column,) = infer_columns(one([f"k{i}" for i in range(500)] * 5 + ["z"] * 6))
    assert len(column.categories) == MAX_CATEGORIES
    assert_array_equal(parse([" Z.", "unseen"], column), [MAX_CATEGORIES - 1, nan])


def test_an_infinite_value_is_refused_with_its_place():
    for frame in (one(["1", "2", "-inf"]), pd.DataFrame({"x": [1, 2, np.inf]})):
        with pytest.raises(InputError, match=r"'x'.*row 3"):
            parse_columns(frame.iloc[1:], [Column("x", "number")])


@pytest.mark.parametrize("declared", [{"y": "number"}, {"x": "integer"}])
def test_a_wrong_declaration_is_refused(declared):
    with pytest.raises(InputError, match="'x'"):
        infer_columns(one([1]), declared)


CELLS = st.none() | st.booleans() | st.integers() | st.dates() | st.text("0123456789.,-+/: ()$aN\0", max_size=10)


@given(st.lists(CELLS, min_size=1, max_size=8), st.sampled_from([None, "number", "date-dmy", "category"]))
def test_each_cell_is_read_on_its_own(cells, kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        columns = infer_columns(one(cells), {"x": kind} if kind else None)
        alone = [parse_columns(one([cell]), columns) for cell in cells]
        assert_array_equal(parse_columns(one(cells), columns), np.vstack(alone))
    assert Column.from_dict(json.loads(json.dumps(asdict(columns[0])))) == columns[0]


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "code"},
        {"name": 3},
        {"categories": "ab"},
        {"categories": ["a", "a"]},
        {"categories": [["a"]]},
        {"kind": "number"},
        {"date_order": "ymd"},
        {"surprise": ""},
    ],
)
def test_a_bad_record_is_refused(change):
    with pytest.raises(InputError):
        Column.from_dict(asdict(Column("x", "category", ("a",))) | change)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame([[1, 2, 3, 4, 5]], columns=["extra", "Net Pay ", "a", "A", " AGE"])
    matched = match_columns(frame, ["age", "A", "id", "net_pay"], optional={"id"})
    assert list(matched.columns) == ["age", "A", "id", "net_pay"]
    assert_array_equal(matched.to_numpy(float), [[5, 4, nan, 2]])
    with pytest.raises(InputError, match=r"lacks the column 'id'.*'extra'"):
        match_columns(frame, ["age", "id"])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"called {i} times about the bill" for i in range(30)], "text"),
        ([f"我的卡第{i}次被拒绝了" for i in range(30)], "text"),
        ([f"the parcel came late on day {i % 15} again" for i in range(90)], "text"),
        (["I do not agree with that at all", "I agree with most of that view"] * 20, "category"),
        (pd.Categorical([10, 20, 35] * 10), "category"),
        (["01234", "75001", "00501"] * 10, "category"),
        (["0.5", "0", "10"] * 10, "number"),
        ([f"{i * 37 % 1000:04}" for i in range(30)], "number"),
    ],
)
def test_text_and_codes_are_told_from_categories_and_numbers(cells, kind):
    assert infer_columns(pd.DataFrame({"x": cells}))[0].kind == kind


def test_digits_grouped_in_lakhs_are_numbers():
    frame = pd.DataFrame({"price": ["6,24,000", "18,000", "1,20,50,000.5", "-1,00,000", "950"]})
    for cells in (frame, "₹" + frame):
        parsed = parse_columns(cells, infer_columns(cells), new=True)
        assert parsed.ravel().tolist() == [624_000, 18_000, 12_050_000.5, -100_000, 950]


def test_a_column_of_an_earlier_format_still_reads_no_lakhs():
    assert Column.from_dict({"name": "price", "kind": "number"}).read("6,24,000") is None
    assert to_key("6,24,000") == "6,24,000"
