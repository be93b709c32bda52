import csv
import io

import pandas as pd
import pytest

from pbgnet.errors import InputError
from pbgnet.files.output import write_csv, write_table


def written(frame):
    stream = io.BytesIO()
    write_csv(frame, stream)
    return list(csv.reader(io.StringIO(stream.getvalue().decode())))


def test_formulas_become_text_in_cells_and_header():
    risky = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1+1"]
    assert written(pd.DataFrame({"=name": risky})) == [["'" + text] for text in ["=name", *risky]]
    assert written(pd.DataFrame({"x": ["a;=1+1"]}))[1] == ["a;'=1+1"]


def test_numbers_and_ordinary_text_are_untouched():
    texts = ["-1", "+2.5e-3", "<=50K", "-", 'é, "q"\nz', ""]
    frame = pd.DataFrame({"text": texts, "n": -1}, index=[9, 9, 3, 2, 1, 0])
    assert written(frame) == [["text", "n"], *([text, "-1"] for text in texts)]


def saved(frame, name):
    stream = io.BytesIO()
    write_table(frame, stream, name)
    return io.BytesIO(stream.getvalue())


READERS = {
    "t.csv": lambda stream: pd.read_csv(stream, dtype=str),
    "t.xlsx": lambda stream: pd.read_excel(stream, dtype=str),
    "t.json": lambda stream: pd.read_json(stream, dtype=False),
    "t.jsonl": lambda stream: pd.read_json(stream, dtype=False, lines=True),
}


@pytest.mark.parametrize("name", READERS)
def test_cells_that_only_parquet_has_a_type_for_are_written_as_text(name):
    months = pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M")
    columns = {
        "uuid": ([b"\xff\x00", None, b"ab"], ["ff00", "", "6162"]),
        "bytes of text": ([b"caf\xc3\xa9", None, b"ab"], ["café", "", "ab"]),
        "month": (months, ["2024-01", "", "2024-03"]),
        "category": (pd.Categorical(months), ["2024-01", "", "2024-03"]),
        "band": (pd.cut([1, 9, 3], [0.5, 2.5, 4.5]), ["(0.5, 2.5]", "", "(2.5, 4.5]"]),
    }
    frame = pd.DataFrame({key: cells for key, (cells, _) in columns.items()}).assign(prediction="a")
    found = READERS[name](saved(frame, name)).fillna("")
    assert {key: found[key].tolist() for key in columns} == {key: texts for key, (_, texts) in columns.items()}


def test_lists_stay_lists_in_json_and_mixed_cells_are_text_in_parquet():
    frame = pd.DataFrame({"tags": [[b"\xff"], {"a": 1}, "b"]})
    assert saved(frame, "t.json").read() == b'[{"tags":["ff"]},{"tags":{"a":1}},{"tags":"b"}]'
    assert pd.read_parquet(saved(frame[1:], "t.parquet"))["tags"].tolist() == ["{'a': 1}", "b"]


def test_text_that_a_sheet_cannot_hold():
    frame = pd.DataFrame({"note": ["a\uffffb", "\ufffe\x01"]})
    assert pd.read_excel(saved(frame, "t.xlsx"))["note"].tolist() == ["a\ufffdb", "\ufffd\ufffd"]
    with pytest.raises(InputError, match="32,767 characters"):
        saved(pd.DataFrame({"note": ["a" * 40_000]}), "t.xlsx")
