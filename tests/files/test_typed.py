"""JSON's layouts and limits, and files of SPSS, Stata and SAS."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pbgnet.errors import InputError
from pbgnet.files.reading import ReadOptions, read_data

FRAME = pd.DataFrame({"y": ["a", "b", "a"], "p": ["u", "v", "w"]})
ROWS = FRAME.to_dict("records")
LAYOUTS = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
    "table": FRAME.to_json(orient="table", index=False),
    "named index": FRAME.set_axis(["k", "l", "m"]).to_json(orient="index"),
    "named columns": FRAME.set_axis(["k", "l", "m"]).to_json(),
    "lines with remarks": f"```json\n// exported\n{FRAME.to_json(orient='records', lines=True)}# the end\n```",
    "lists": json.dumps(FRAME.to_dict("list")),
    "wrapped": json.dumps({"model": "m", "results": ROWS}),
    "wrapped beside its name": json.dumps({"y": "the truth", "results": ROWS}),
    "wrapped alone": json.dumps({"results": ROWS}),
    "wrapped twice": json.dumps({"run": {"seed": 1, "rows": ROWS}, "errors": [{"code": 3}]}),
    "wrapped lists": json.dumps({"config": {"seed": 1}, "data": FRAME.to_dict("list")}),
    "wrapped index": json.dumps({"model": "m", "results": FRAME.to_dict("index")}),
    "wrapped split": json.dumps({"model": "m", "results": FRAME.to_dict("split")}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_json_gives_the_same_rows(path, layout):
    path.write_text(LAYOUTS[layout])
    data = read_data(path, target="y")
    assert (data.X.to_dict("list"), data.y.tolist()) == ({"p": ["u", "v", "w"]}, ["a", "b", "a"])


def test_one_row_that_holds_objects_is_still_one_row(path):
    path.write_text(json.dumps({"y": "a", "turns": [{"role": "user"}, {"role": "model"}]}))
    assert read_data(path, target="y").y.tolist() == ["a"]


def test_broken_json_names_its_line(path):
    path.write_text('{"y": 1}\n{"y": 2}\n{"y": }\n')
    with pytest.raises(InputError, match="line 3"):
        read_data(path)


def test_two_tables_in_one_json_file_are_named(path):
    path.write_text(json.dumps({"train": ROWS, "test": ROWS}))
    with pytest.raises(InputError, match="each of 'train', 'test'"):
        read_data(path, target="y")


@pytest.mark.parametrize(("rows", "limit"), [(5_000, "absent cells"), (50_001, "columns or more")])
def test_json_with_new_keys_in_each_row_is_refused(path, rows, limit):
    records = [{"more": {f"k{i}": 1}} for i in range(rows)]
    columns = {f"k{i}": {f"r{i}": 1} for i in range(rows)}
    ragged = [[1] * rows, *[[1]] * rows]
    for content in ("\n".join(map(json.dumps, records)), *map(json.dumps, (records, columns, ragged))):
        path.write_text(content)
        with pytest.raises(InputError, match=limit):
            read_data(path)


def write_spss(frame, path, labels):
    pyreadstat.write_sav(frame, str(path), variable_value_labels=labels)


def write_stata(frame, path, labels):
    pyreadstat.write_dta(frame, str(path), variable_value_labels=labels)


@pytest.mark.parametrize("write", [write_spss, write_stata])
def test_value_labels_are_read_only_if_they_lose_nothing(path, write):
    labels = {
        "whole": {1: "a", 2: "b", 3: "c"},
        "ends": {1: "never", 3: "always"},
        "shared": {1: "lo", 2: "lo", 3: "hi"},
    }
    write(pd.DataFrame(dict.fromkeys(["plain", *labels], (1, 2, 3))), path, labels)
    numbers = dict.fromkeys(["plain", "ends", "shared"], [1, 2, 3])  # noqa: RUF024
    assert read_data(path).X.to_dict("list") == numbers | {"whole": ["a", "b", "c"]}
    assert read_data(path, target="whole", options=ReadOptions(regression=True)).y.tolist() == [1, 2, 3]


@pytest.mark.parametrize("length", [1, 7, 80, 160])
def test_a_sas_transport_file_that_is_cut_short_is_refused(path, length):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=list("abc"))
    for version in (5, 8):
        pyreadstat.write_xport(frame, str(path), file_format_version=version)
        assert len(read_data(path).X) == 50
        path.write_bytes(path.read_bytes()[:-length])
        with pytest.raises(InputError, match="cut short"):
            read_data(path)


def test_version_8_of_sas_transport_counts_its_rows(path):
    pyreadstat.write_xport(pd.DataFrame({"a": np.arange(50.0)}), str(path), file_format_version=8)
    start, header, rest = path.read_bytes().partition(b"OBSV8   HEADER RECORD!!!!!!!")
    path.write_bytes(start + header + b"%15d" % 50 + rest[15:-80])  # older releases of pyreadstat leave the count out
    with pytest.raises(InputError, match="cut short"):
        read_data(path)
