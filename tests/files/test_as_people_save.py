"""Files and frames as they really come. Each gives the right cells, or a message that names the cause."""

import datetime
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import torch
import xlwt
from samples import QUICK, blobs, notes, table

from pbgnet import PBGNetClassifier
from pbgnet.errors import InputError
from pbgnet.files import limits, text
from pbgnet.files.fitted import read_for_model
from pbgnet.files.reading import ReadOptions, read_data
from pbgnet.tables.columns import parse_columns, read_date
from pbgnet.tables.inference import infer_columns
from pbgnet.tables.units import read_units

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = table()


@pytest.fixture
def written(tmp_path):
    def write(content, name="rows.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


def rows_at_predict(training, later, target):
    data = read_data(training, target=target)
    model = PBGNetClassifier((), **QUICK).fit(data.X, data.y).model_.read_as(data.dialect, ())
    return len(read_for_model(later, model.schema, labelled=False, options=ReadOptions()).X)


SURVEYS = {
    "one": "",
    "two": ",Tea,Coffee,Milk,Open,Response\n",
    "three": "Id,What?,More?,Else?,How old?,Joined?\n" + ",".join(['"{""ImportId"":""Q1""}"'] * 6) + "\n",
}


@pytest.mark.parametrize("target", ["Member", "last", "6"])
@pytest.mark.parametrize("further", SURVEYS.values(), ids=SURVEYS)
def test_a_surveys_header_rows_are_no_data_in_fit_or_in_predict(written, further, target):
    rng = np.random.default_rng(0)
    ticks = [",".join(rng.choice([drink, ""]) for drink in ("Tea", "Coffee", "Milk")) for _ in range(80)]
    rows = [f"{k},{ticks[k]},{rng.integers(20, 50)},{'NY'[k % 2]}\n" for k in rng.permutation(80)]
    head = "Id,Drinks?,,,,Member\n" + further
    training = written(head + "".join(rows))
    data = read_data(training, target=target)
    assert (len(data.X), set(data.y)) == (80, {"N", "Y"})
    assert rows_at_predict(training, written(head + "".join(rows[:10]), "new.csv"), "Member") == 10


def test_a_second_title_and_header_are_skipped(written):
    block = "temp,wet\n" + "20,a\n21,b\n" * 5
    assert len(read_data(written(f"North,\n{block},\nSouth,\n{block}"), target="wet").X) == 20


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize("closed", [True, False])
def test_stray_quotes_lose_no_row(written, separator, text_first, closed):
    texts = [f"The room was cold on day {k}" for k in range(60)]
    texts[10], texts[30] = '"' + texts[10], texts[30] + '"' * closed
    rows = [("comment", "liked"), *((each, str(k % 2)) for k, each in enumerate(texts))]
    path = written("".join(separator.join(row if text_first else row[::-1]) + "\n" for row in rows))
    assert read_data(path, target="liked").X["comment"].tolist() == texts


def test_stray_quotes_among_real_ones_are_named_and_real_line_breaks_stay(written):
    rows = [f'"Well, day {k}",{k % 2}\n' for k in range(20)]
    broken = [*rows, '"It was cold,0\n', "It was warm,1\n", 'It was fine",0\n']
    with pytest.raises(InputError, match=r"Line 22 .*opens a quote"):
        read_data(written("comment,liked\n" + "".join(broken)), target="liked")
    assert (
        len(read_data(written("comment,liked\n" + "".join(rows) + '"Hello, Bob\nthanks",1\n'), target="liked").X) == 21
    )


def test_single_quotes_are_advised(written):
    with pytest.raises(InputError, match='--quote "\'"'):
        read_data(written("a;plain\nb;plain\n" * 5 + "a;'one; two'\n"), target="1")


def test_a_file_cut_inside_its_last_label(written):
    with pytest.raises(InputError, match="cut off within 'yes'"):
        read_data(written("x,y\n" + "1,yes\n2,no\n" * 5 + "3,ye"), target="y")


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (["EU", "NA", "APAC"], None),
        (["3.1", "3.10", "3.9"], None),
        (["3.1", "3.10", "3.9"], {"c": "category"}),
        ([str(10**18 + k) for k in range(6)], {"c": "category"}),
        ([10**18 + k for k in range(6)], {"c": "category"}),
    ],
)
def test_codes_stay_apart(values, declared):
    frame = pd.DataFrame({"c": values * 10})
    assert set(parse_columns(frame, infer_columns(frame, declared)).ravel()) == set(range(len(values)))
    assert read_units(frame, "c").codes.max() + 1 == len(values)


def test_subgroups_stay_apart_and_na_is_otherwise_missing():
    rows = X.assign(region=np.resize(["EU", "NA", "APAC"], 300), version=np.resize(["3.1", "3.10"], 300))
    c = PBGNetClassifier((), report_by=["region", "version"], **QUICK).fit(rows, Y).certificate_
    assert all(c.claim(subgroup=each).n > 30 for each in [("region", "NA"), ("version", "3.1"), ("version", "3.10")])
    assert infer_columns(pd.DataFrame({"c": ["red", "NA", "blue"] * 5}))[0].categories == ("blue", "red")


def test_ids_that_look_like_exponents():
    frame = pd.DataFrame({"case": [f"2019{k:02}E{10_000 + k}" for k in range(60)], "x": 1.0})
    assert not infer_columns(frame)[0].used and read_units(frame, "case").codes.max() == 59


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        ("06jul2020", "2020-07-06"),
        ("2020/07/06 07:43:00 am gmt+1", "2020-07-06T06:43"),
        ("monday, july 06, 2020", "2020-07-06"),
        ("2020年07月06日", "2020-07-06"),
        ("july 6th, 2020", "2020-07-06"),
        ("mon, 06 jul 2020 10:00:00 -0200", "2020-07-06T12:00"),
        ("2020-07", "2020-07-01"),
        ("order 2020", None),
        ("2020", None),
        ("6 7 2020", None),
    ],
)
def test_spellings_of_dates(spelled, meant):
    assert read_date(spelled) == (meant and pytest.approx(pd.Timestamp(meant).timestamp() / 86400, abs=1e-6))


DAYS = pd.Series(np.random.default_rng(0).permutation(pd.date_range("2024-01-01", periods=300)))


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.strftime("%m/%d/%Y"), "had the day first"),
        (DAYS, DAYS.dt.strftime("%m/%d/%Y"), "written in another way"),
        (X["size"].astype(str) + "%", X["size"] / 100, "seems to hold fractions"),
        (X["size"], X["size"].astype(str) + " kg", "most of its cells"),
    ],
)
def test_a_column_that_would_be_misread_stops_predict(trained, later, message):
    model = PBGNetClassifier((), **QUICK).fit(X.assign(c=trained), Y)
    with pytest.raises(InputError, match=message) as error:
        model.predict(X.assign(c=later))
    assert "--type" not in str(error.value)


WRITERS = {
    "rows.json": lambda frame, path: frame.to_json(path, orient="records", indent=1),
    "columns.json": lambda frame, path: frame.to_json(path),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "rows.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "new.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "old.dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "rows.sav": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
    "rows.xpt": lambda frame, path: pyreadstat.write_xport(frame, str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_give_the_same_cells(name, tmp_path):
    rows = X.assign(zero=0.0)
    WRITERS[name](rows.assign(label=Y), tmp_path / name)
    data, columns = read_data(tmp_path / name, target="label"), infer_columns(rows)
    np.testing.assert_allclose(parse_columns(data.X, columns), parse_columns(rows, columns), rtol=1e-13)
    assert data.y.tolist() == Y.tolist()


def test_json_keeps_long_numbers_beside_a_null(written):
    rows = [{"id": 10**18 + 1, "y": "a", "more": {"x": 1}}, {"id": None, "y": "b"}]
    assert read_data(written(json.dumps(rows)), target="y").X.iloc[0].tolist() == [str(10**18 + 1), "1"]


def test_int96_and_arff_cells(written, tmp_path):
    end = pa.table({"t": pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))})
    pyarrow.parquet.write_table(end, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_data(tmp_path / "t.parquet").X.iloc[0, 0].year == 9999
    assert read_data(written("@relation r\n@attribute n integer\n@data\n0.75\n")).X.iloc[0, 0] == 0.75


def test_workbook_cells(tmp_path):
    def saved(*cells):
        book = openpyxl.Workbook()
        book.active.append(["a", "b"])
        book.active.append(cells)
        book.active["A2"].number_format = "mm-dd-yy"
        book.save(tmp_path / "first.xlsx")
        with zipfile.ZipFile(tmp_path / "first.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b'numFmtId="14"', b'numFmtId="31"'))
        return tmp_path / "b.xlsx"

    assert read_data(saved(45292, "one_x000D_two")).X.iloc[0].tolist() == ["2024-01-01", "one\rtwo"]
    with pytest.raises(InputError, match="formula whose value was never saved"):
        read_data(saved(45292, "=1+1"))
    book, style = xlwt.Workbook(), xlwt.XFStyle()
    sheet = book.add_sheet("s")
    book._Workbook__styles._num_formats["east"], style.num_format_str = 31, "east"
    sheet.write(0, 0, "day")
    sheet.write(1, 0, 45292, style)
    book.save(str(tmp_path / "b.xls"))
    assert read_data(tmp_path / "b.xls").X.iloc[0, 0] == "2024-01-01"


def test_too_many_cells_are_refused_before_the_file_is_held(written, monkeypatch):
    for module, name, value in [
        (limits, "MAX_CELLS", 5000),
        (text, "_CHUNK", 1024),
        (text, "_MOST_UNMEASURED_BYTES", 2048),
    ]:
        monkeypatch.setattr(module, name, value)
    with pytest.raises(InputError, match="cells or more"):
        text.read_bytes(written("0,0,0,0\n" * 2000))


@pytest.mark.parametrize(
    "odd",
    [
        lambda X: X.astype({"weight": pd.SparseDtype(float)}),
        lambda X: X.astype({"size": ">f8"}),
        lambda X: X.assign(colour=pd.arrays.ArrowExtensionArray(pa.array(X["colour"].tolist(), pa.string_view()))),
    ],
)
def test_odd_columns_of_a_frame(odd):
    plain, other = (PBGNetClassifier((), **QUICK).fit(rows, Y) for rows in (X, odd(X)))
    np.testing.assert_array_equal(plain.predict_proba(X), other.predict_proba(odd(X)))


def test_masks_bfloat16_texts_and_nullable_labels():
    rows, y = blobs()
    model, mask = PBGNetClassifier((), **QUICK).fit(torch.tensor(rows).bfloat16(), y), rows > 2
    np.testing.assert_array_equal(
        model.predict_proba(np.ma.array(rows, mask=mask)), model.predict_proba(np.where(mask, np.nan, rows))
    )
    for dtype, classes in [("boolean", "[False, True]"), ("Int64", "[0, 1]")]:
        assert str(model.fit(rows, pd.DataFrame({"y": y}).astype(dtype)).classes_.tolist()) == classes
    frame, y = notes()
    assert model.fit(frame["note"].tolist(), y).score(notes(seed=1)[0]["note"].tolist(), notes(seed=1)[1]) > 0.9


def test_a_continuous_target_stops_and_numbered_classes_do_not():
    rows, prices = blobs(400)[0], np.random.default_rng(0).integers(100, 220, 400)
    with pytest.raises(InputError, match=r"continuous target.*Categorical"):
        PBGNetClassifier().fit(rows, prices)
    for y in (np.arange(400) % 40, pd.Categorical(prices % 40 * 3)):
        assert len(PBGNetClassifier((), **QUICK).fit(rows, y).classes_) == 40
