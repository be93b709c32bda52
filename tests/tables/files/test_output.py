import csv
import io

import pandas as pd

from pbgnet.tables.files.output import write_csv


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
