"""`predict` reads a file as `fit` did, gives each row one prediction, or says that it cannot."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from samples import QUICK, blobs
from writers import write_xls

import pbgnet

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 9, 200).round(3)
HIGH = np.where(X > 5, "hi", "lo")
NOISE = RNG.normal(size=200).round(2)
FRAME = pd.DataFrame({"x": X, "smoker": RNG.choice(["yes", "no"], 200), "y": HIGH})


@pytest.fixture
def fit(run):
    def fit(content, *flags, name="train"):
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        quick = ["--hidden", "none", "--epochs", "2", "--seed", "0", "--target", "last"]
        code, out, err = run("fit", name, "--out", "m.pbg", *quick, *flags)
        assert code == 0, err
        assert run("verify", "m.pbg", name)[0] == 0
        return out, err

    return fit


@pytest.fixture
def predict(run):
    def predict(content, *flags, name="later"):
        """The predictions, or None after an error; and the messages."""
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        code, out, err = run("predict", "m.pbg", name, *flags)
        return out.splitlines()[1:] if code == 0 else None, err

    return predict


def csv(frame, **options):
    return frame.to_csv(**{"index": False} | options)


def fit_in_python(X, y):
    model = pbgnet.PBGNetClassifier((), **QUICK).fit(X, y)
    pbgnet.save(model, "m.pbg")
    return model


def test_a_told_decimal_mark_holds_also_against_what_the_file_shows(fit, predict):
    frame = pd.DataFrame({"x": [f"{x:.3f}".replace(".", ",") for x in X], "w": NOISE, "y": HIGH})
    fit(csv(frame), "--decimal", ",")
    assert predict('x,w\n"1,500",0.1\n"8,500",0.1\n') == (["lo", "hi"], "")
    assert list(pbgnet.load("m.pbg").predict(pd.DataFrame({"x": ["1,500", "8,500"], "w": 0.1}))) == ["lo", "hi"]


def test_the_models_decimal_mark_holds_until_a_file_shows_another(fit, predict):
    frame = pd.DataFrame({"price": [f"{x:.3f}" for x in X], "rooms": RNG.choice(["2,5", "3"], 200), "y": HIGH})
    fit(csv(frame, sep="\t"))
    for later in (
        "price\trooms\n1.500\t3\n8.500\t3\n",
        "price;rooms\n1.500;3\n8.500;3\n",
        "price,rooms\n1500,2.5\n8500,3\n",
        'price,rooms\n"1,500",2.5\n"8,500",3\n',
    ):
        assert predict(later) == (["lo", "hi"], "")
    for conflict in ("price\trooms\n1.500\t2.5\n8.500\t3\n", "price,rooms\n1.500,3\n8.500,3\n"):
        found, message = predict(conflict)
        assert found is None and "--decimal" in message
        assert predict(conflict, "--decimal", ",")[0] == ["lo", "hi"]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16-le"])
def test_the_models_encoding_separator_and_quote_hold(fit, predict, encoding):
    frame = pd.DataFrame({"город": np.where(X > 5, "Киев~1", "Омск"), "y": HIGH})
    fit(csv(frame, sep="~", quotechar="'").encode(encoding), "--encoding", encoding, "--separator", "~", "--quote", "'")
    later = "город~n\n'Киев~1'~1\nОмск~2\n"
    for content in (later.encode(encoding), later.encode(), later.encode("utf-16"), 'город,n\n"Киев~1",1\nОмск,2\n'):
        assert predict(content) == (["hi", "lo"], "")


def test_a_header_of_numbers_holds(fit, predict):
    frame = pd.DataFrame({0: X, 1: NOISE, 2: (X > 5).astype(int)})
    fit(frame.to_csv(), "--header")
    assert len(predict(None, name="train")[0]) == 200
    assert predict("1,0\n0.1,1.5\n0.1,8.5\n")[0] == ["0", "1"]


def test_the_models_sheet_holds(fit, predict):
    with pd.ExcelWriter("book.xlsx") as book:
        FRAME.head(5).to_excel(book, sheet_name="Old", index=False)
        FRAME.to_excel(book, sheet_name="All", index=False)
    fit(None, "--sheet", "2", name="book.xlsx")
    found, message = predict(None, name="book.xlsx")
    assert len(found) == 200 and "--sheet" in message


@pytest.mark.parametrize(
    ("later", "rows"),
    [
        ("x,smoker\n1.5,no\n,\n8.5,no\n", 3),
        ("x,smoker\n,\n1.5,no\n8.5,no\n", 3),
        ("x,smoker\n1.5,no\n\n8.5,no\n\n", 2),
        ("x,smoker\n<0.1,\n1.5,no\n8.5,no\n", 3),
        ("x,smoker\npending,\n1.5,no\n8.5,no\n", 3),
        ("x,smoker\n(kg),\n1.5,no\n8.5,no\n", 2),
        ("Report\n,\nx,smoker\n1.5,no\n8.5,no\n", 2),
        ("Report\n1.5,no\n1.5,no\n8.5,no\n", 3),
        ("pending,\n1.5,no\n8.5,no\n", 3),
        ("#N/A,\n1.5,no\n8.5,no\n", 3),
        (",\n1.5,no\n8.5,no\n", 3),
    ],
)
def test_every_row_gets_one_prediction(fit, predict, later, rows):
    fit(csv(FRAME))
    found, _ = predict(later)
    assert len(found) == rows and found[-1] == "hi"


def test_missing_cells_are_rows_in_one_column_and_in_workbooks(fit, predict):
    fit(csv(FRAME[["x", "y"]], sep=";", decimal=","), "--decimal", ",")
    for later in ("x\n1,5\n\n8,5\n", 'x\n1.5\n""\n8.5\n', "x\nNA\n1.5\n8.5\n", "\n1.5\n8.5\n", "1,5\n\n8,5\n"):
        found, _ = predict(later)
        assert len(found) == 3 and found[-1] == "hi", later
    for name in ("later.xlsx", "later.ods"):
        pd.DataFrame({"x": [np.nan, 8.5, np.nan, 1.5, np.nan]}).to_excel(name, index=False)
        found, _ = predict(None, name=name)
        assert len(found) == 5 and found[1::2] == ["hi", "lo"]


def test_a_row_of_units_is_skipped_again_and_other_units_are_refused(fit, predict):
    fit(csv(FRAME).replace("y\n", "y\nkg,,\n", 1))
    assert predict("smoker,x\n,kg\nno,8.5\nno,1.5\n")[0] == ["hi", "lo"]
    found, message = predict("smoker,x\n,lb\nno,8.5\nno,1.5\n")
    assert found is None and "'lb'" in message and "'kg'" in message


def test_a_model_without_a_header_drops_no_first_row(fit, predict):
    fit("Export,,\n" + csv(FRAME, header=False))
    assert len(predict(None, name="train")[0]) == 200
    assert len(predict("<0.1,\n1.5,no\n8.5,no\n")[0]) == len(predict("pending,no\n1.5,no\n8.5,no\n")[0]) == 3
    assert "--header" in predict("size,smokes\n1.5,no\n8.5,no\n")[1]


def test_a_renamed_header_is_no_row(fit, predict):
    fit(csv(FRAME[["smoker", "y"]]))
    found, message = predict("smokes\nyes\nno\n")
    assert found is None and "lacks the column 'smoker'" in message
    assert len(predict("yes\nno\n")[0]) == 2


def test_an_arrays_model_tells_an_index_from_a_feature_or_refuses(run, predict):
    X, y = blobs(columns=3)
    X[:, 2] = X[:, 2] > 0  # so that it looks like the labels
    right = [str(label) for label in fit_in_python(X, y).predict(X)]
    frame = pd.DataFrame(X)
    for later in (frame.to_csv(), csv(frame), csv(frame, header=False), csv(frame.assign(y=y), header=False)):
        assert predict(later) == (right, "")
    for spare in (frame.to_csv(header=False), csv(frame.assign(weight=X[:, 0]), header=False)):
        found, message = predict(spare)
        assert found is None and "--target" in message
    assert predict(frame.to_csv(header=False), "--target", "1")[0] == right


def test_names_that_are_numbers_match_by_name(run, predict):
    X, y = blobs(columns=3)
    frame = pd.DataFrame(X)
    model = fit_in_python(frame, y)
    right = model.predict(frame)
    for reordered in (frame[[2, 0, 1]], frame[[2, 0, 1]].assign(id="a"), frame[[2, 0, 1]].rename(columns=str)):
        assert np.array_equal(model.predict(reordered), right)
    assert np.array_equal(model.predict(frame.set_axis([7, 8, 9], axis=1)), right)
    assert predict(csv(frame[[2, 0, 1]]))[0] == [str(label) for label in right]


def test_long_codes_stay_exact_beside_a_null(fit, predict):
    codes = pd.array(np.where(X > 5, 2**62 + 1, 2**62 + 2), "Int64")
    pd.DataFrame({"shop": codes, "y": HIGH}).to_parquet("train")
    fit(None, "--type", "shop=category")
    codes[0] = pd.NA
    pd.DataFrame({"shop": codes}).to_parquet("later")
    assert predict(None)[0][1:] == list(HIGH[1:])


def write_percentages(frame, name):
    if name.endswith(".xls"):
        return write_xls(frame, name, percent=["rate"])
    if name.endswith(".ods"):
        import odfdo

        document, table = odfdo.Document("spreadsheet"), odfdo.Table("Sheet1")
        table.set_values([list(frame.columns), *frame.to_numpy().tolist()])
        for i, rate in enumerate(frame["rate"], 1):
            table.set_value((0, i), rate, cell_type="percentage")
        document.body.clear()
        document.body.append(table)
        return document.save(name)
    frame.to_excel(name, index=False)
    book = openpyxl.load_workbook(name)
    for cell in book.active["A"][1:]:
        cell.number_format = "0.0%"
    return book.save(name)


@pytest.mark.parametrize("name", ["book.xlsx", "book.xls", "book.ods"])
def test_a_percentage_means_what_the_sheet_shows(run, fit, predict, name):
    fractions = pd.DataFrame({"rate": (X / 10).round(3), "y": HIGH})
    write_percentages(fractions, name)
    Path("shown.csv").write_text(csv(fractions.assign(rate=[f"{100 * rate:.1f}%" for rate in fractions["rate"]])))
    Path("fractions.csv").write_text(csv(fractions))
    for train, other in [("shown.csv", name), (name, "shown.csv"), ("fractions.csv", name), (name, "fractions.csv")]:
        fit(None, name=train)
        assert predict(None, "--scores", name=other) == predict(None, "--scores", name=train)
        assert run("verify", "m.pbg", other)[0] == 0
    fit(None, name="shown.csv")
    assert "Multiply them by 100" in run("predict", "m.pbg", "fractions.csv")[2]


@pytest.mark.parametrize("written", ["to_csv", "to_parquet"])
@pytest.mark.parametrize(
    "cells",
    [
        pd.to_timedelta(X, "h"),
        pd.to_timedelta(X.round(), "D"),
        pd.to_timedelta(X - 5, "s"),
        (pd.Timestamp(0) + pd.to_timedelta(X, "h")).time,
        pd.PeriodIndex.from_ordinals(X.astype(int), freq="M"),
        pd.PeriodIndex.from_ordinals(X.astype(int), freq="D"),
        X.astype(np.float16),
        [[int(x), 2] for x in X],
        [["a", "b"][: int(x > 5) + 1] for x in X],
        np.where(X > 5, "1,5", "2,5"),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_a_frame_verifies_and_predicts_as_its_files_do(run, predict, cells, written):
    frame, y = pd.DataFrame({"cells": cells, "w": NOISE}), np.where(X > 5, "A", "a")
    frame.loc[3, "cells"] = None
    model = fit_in_python(frame, y)
    getattr(frame.assign(y=y), written)("later")
    assert model.score(frame, y) > 0.85 and run("verify", "m.pbg", "later")[0] == 0
    found = pd.read_csv(io.StringIO("\n".join(predict(None, "--scores")[0])), header=None)
    np.testing.assert_allclose(found[[1, 2]], model.predict_proba(frame), atol=1e-9)


@pytest.mark.parametrize("pair", [("010", "007"), ("+1", "-1"), ("1.0", "0.0"), ("U.S.", "Other"), ("1,5", "2,5")])
def test_labels_come_back_as_typed(fit, predict, pair):
    out, _ = fit(csv(FRAME.assign(y=np.where(X > 5, *pair))))
    assert [label.strip('"') for label in predict("x,smoker\n8.5,no\n1.5,no\n")[0]] == list(pair)
    assert all(repr(label) in out for label in pair) and "1 category" in out


@pytest.mark.parametrize(
    "labels", [("1.1", "1.10", "1.2"), ("Aaa", "AAA", "Baa"), ("NA", "EU", "AS"), ("1", "01", "2")]
)
def test_merged_labels_are_named_and_can_be_kept_apart(run, fit, predict, labels):
    Path("train").write_text(csv(FRAME.assign(y=np.array(labels)[(X > 3.6) * 1 + (X > 6.3)])))
    message = run("fit", "train", "--target", "y", "--out", "m.pbg", "--epochs", 1)[2]
    assert "--exact-labels" in message and repr(labels[0]) in message
    assert "--exact-labels" not in fit(None, "--exact-labels")[1]
    assert predict("x,smoker\n1.5,no\n5,no\n8.5,no\n")[0] == list(labels)


def test_many_whole_numbers_look_continuous(run, fit):
    Path("prices.csv").write_text(csv(FRAME.assign(y=RNG.integers(60, size=200) * 500)))
    code, _, err = run("fit", "prices.csv", "--target", "y", "--out", "m.pbg")
    assert code == 2 and "continuous target" in err and "Warning" not in err and not Path("m.pbg").exists()


def test_angle_brackets_and_single_quotes(run, fit):
    fit(csv(FRAME.rename(columns={"x": "<OPEN>"})))
    Path("train").write_text(csv(FRAME, quotechar="'", quoting=2))
    assert "--quote" in run("fit", "train", "--target", "y", "--out", "m.pbg")[2].splitlines()[-1]
    assert "'hi', 'lo'" in fit(None, "--quote", "'")[0]


def test_a_first_row_of_small_whole_numbers_is_data(fit, predict):
    answers = pd.DataFrame(RNG.integers(4, size=(200, 4))).assign(y=HIGH)
    for first in ([3, 0, 1, 2], [0, 1, 2, 3]):
        answers.iloc[0, :4] = first
        fit(csv(answers, header=False), "--no-header")
        assert len(predict(None, name="train")[0]) == 200


def test_categories_with_commas_read_as_in_training(run, fit, predict):
    choices = np.array(["1,2", "a,b", "2,3", "x"])[(X > 5) * 2 + (NOISE > 0)]
    fit(csv(pd.DataFrame({"choice": choices, "y": HIGH})))
    assert predict(None, name="train") == (list(HIGH), "")
    frame = pd.DataFrame({"x": X, "code": [f"{k},{k % 50}" for k in range(200)]})
    with pytest.warns(UserWarning, match="Left out column 'code'"):
        fit_in_python(frame, HIGH)
    Path("later").write_text(csv(frame.assign(y=HIGH)))
    assert run("verify", "m.pbg", "later")[0] == 0


def test_labels_of_workbooks_and_libsvm_files_come_back_as_typed(fit, predict):
    FRAME.assign(y=np.where(X > 5, 1.125, 2.5)).to_excel("train.xlsx", index=False)
    fit(None, name="train.xlsx")
    assert set(predict(None, name="train.xlsx")[0]) == {"1.125", "2.5"}
    fit("# made up\n" + "".join(f"{'+-'[int(x > 5)]}1 1:{x}\n" for x in X))
    assert set(predict(None, name="train")[0]) == {"+1", "-1"}
