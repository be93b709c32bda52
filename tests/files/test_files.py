"""Delimited text."""

import gzip
import itertools
import lzma
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbgnet.errors import DataWarning, InputError
from pbgnet.files import limits
from pbgnet.files.options import Expected
from pbgnet.files.reading import ReadOptions, read_data
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.schema import Classes, Schema

pytestmark = pytest.mark.filterwarnings("ignore::pbgnet.errors.DataWarning")

HEADER = "age,city,pay,label\n"
BODY = "31,Orléans,1250.5,yes\n45,Lyon,-3.25,no\n28,Lyon,?,no\n52,Orléans,980,yes\n"
CLEAN = HEADER + BODY
NAMES = ["age", "city", "pay"]
ROWS = [line.split(",")[:3] for line in BODY.splitlines()]
LABELS = ["yes", "no", "no", "yes"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def expecting(columns, dialect=None, labelled=True):
    return Expected(Schema((len(columns),), Classes(("no", "yes"), "str"), tuple(columns), dialect=dialect), labelled)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "data.csv"

    def read(content, columns=None, target_position=None, **keywords):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        expected = columns and expecting(
            columns, Dialect(target_position=target_position), bool(keywords.get("target"))
        )
        return read_data(path, expected=expected, **keywords)

    return read


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "separator hint": "sep=:\n" + CLEAN.replace(",", ":"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "title": "Staff report, 2024\n\n" + CLEAN,
    "padded title": "Staff report,,,\nYear:,2024,,\n,,,\n" + CLEAN,
    "comments": "# exported, by, someone, at, noon\n" + CLEAN + "# the end\n",
    "groups": "Person,,Money,Outcome\n" + CLEAN,
    "units": HEADER + "years,,EUR,\n" + BODY,
    "total": CLEAN + "Total,,2227.25,\n",
    "repeated header": CLEAN.replace("28,", HEADER + "28,"),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": re.sub(r"([^,\n]+)", r' "\1"', CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in header": HEADER.replace("\n", ",\n") + BODY,
    "margin": re.sub("(?m)^(?=.)", ",", CLEAN),
    "padded label": CLEAN.replace("980,yes", "980,yes "),
}


@pytest.mark.parametrize("target", ["LABEL", "last"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_the_clean_file(read, variant, target):
    data = read(VARIANTS[variant], target=target)
    assert (list(data.X.columns), data.X.to_numpy().tolist(), list(data.y)) == (NAMES, ROWS, LABELS)
    assert (data.dialect.target, data.dialect.target_position) == ("label", 4)


def test_skipped_rows_are_announced(read):
    with pytest.warns(DataWarning, match="Skipped 1 row.*Total"):
        read(VARIANTS["total"])


@pytest.mark.parametrize("target", ["4", "last", "-1", "column 4"])
def test_no_header(read, target):
    data = read(BODY, target=target)
    assert (data.X.to_numpy().tolist(), list(data.y), data.dialect.target) == (ROWS, LABELS, "column 4")


def test_a_models_columns_name_a_file_without_header(read):
    labels_first = "yes,31,Lyon,5\n"
    for content, target in [(labels_first, "label"), (labels_first, None), ("31,Lyon,5\n", None)]:
        data = read(content, columns=NAMES, target=target, target_position=1)
        assert data.X.to_dict("list") == {"age": ["31"], "city": ["Lyon"], "pay": ["5"]}
    assert read(labels_first, columns=["column 2", "column 3", "column 4"]).X.iloc[0, 0] == "31"
    assert read("31,Lyon,\n", columns=NAMES).X.shape == (1, 3)
    assert read("City\nNew York\nLe Mans\n", columns=["city"]).X.shape == (2, 1)
    with pytest.raises(InputError, match="needs the model's 3"):
        read("31,Lyon\n", columns=NAMES)


def test_columns_named_by_numbers(read):
    content = "0,1,2,y\n" + "5,3,8,a\n4,4,1,b\n" * 3
    assert list(read(content, target="last").X.columns) == ["0", "1", "2"]
    assert len(read(re.sub("(?m),[aby]$", "", content), columns=["0", "1", "2"]).X) == 6


def test_a_class_named_like_the_target_does_not_make_a_header(read):
    with pytest.raises(InputError, match="no header"):
        read("1,spam\n2,ham\n3,spam\n", target="spam")


@pytest.mark.parametrize(
    ("content", "options", "cell"),
    [
        ("x;y\n1,234;a\n", {"decimal": ","}, "1.234"),
        ("x;y\n1.234;a\n", {"decimal": ","}, "1234"),
        ("x;y\n1.234;a\n", {"decimal": "."}, "1.234"),
        ("x,z,y\n5,6,a\n", {"header": False}, "x"),
        ("x~y\n5~a\n", {"separator": "~"}, "5"),
        ("x,y\nКиев,a\n".encode("cp1251"), {"encoding": "cp1251"}, "Киев"),
    ],
)
def test_options_override_detection(read, content, options, cell):
    assert read(content, target="last", options=ReadOptions(**options)).X.iloc[0, 0] == cell


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "header but no rows"),
        (CLEAN + "\n1,2\n", "Line 7 .* 2 field"),
        (CLEAN + "1,2,3,4,5\n", "Line 6 .* 5 field"),
        (CLEAN + "#1042,2\n", "Line 6 .* 2 field"),
        ("1,2\n" + BODY, "Line 1 .* 2 field"),
        (CLEAN.replace("-3.25,no", '-3.25,"no'), "quote"),
        (CLEAN + BODY * 60 + '1,a,2,"no\n' + BODY, "Line 246 .* never closed"),
        (CLEAN.replace("?,no", "?,"), "Row 3 has no label"),
        (CLEAN.replace("pay", "label"), "more than one column"),
        ("x;label\n1,234;a\n", "--decimal"),
        ("n,7,b\n1,2,a\n3,4,b\n", "--header or --no-header"),
        ("label\na\nb\n", "--separator"),
        (b"x,label\n\x81\xff,a\n", "--encoding"),
        (bytes(range(32)) * 9, "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
        ('[{"a": 1, "b": 2}', "JSON"),
        (b"\x80\x04K\x01.", "pickle"),
        (",".join(["1"] * (limits.MAX_COLUMNS + 1)), "limit is 50,000"),
    ],
    ids=itertools.count(),  # xdist's workers must agree on ids, whatever the content holds
)
def test_a_bad_file_names_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, target="last")


def test_a_wrong_target_or_path_is_refused(read, tmp_path):
    for target in ("income", "0", "5", "-5"):
        with pytest.raises(InputError, match=r"'city'.*a position from 1"):
            read(CLEAN, target=target)
    with pytest.raises(InputError, match="does not exist"):
        read_data(tmp_path / "absent.csv")


def test_the_size_limit_holds_after_decompression(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    monkeypatch.setattr("pbgnet.files.text._CHUNK", 100)
    assert len(read(gzip.compress(b"1,2\n" * 2_000)).X) == 2_000
    with pytest.raises(InputError, match="unpacked bytes"):
        read(gzip.compress(b"1,2\n" * 10_000))


def test_adult_reads_as_it_is(data_dir):
    train = read_data(data_dir / "adult" / "adult.data", target="15")
    test = read_data(
        data_dir / "adult" / "adult.test", target=train.dialect.target, expected=expecting(train.X.columns)
    )
    assert (train.X.shape, test.X.shape) == ((32_561, 14), (16_281, 14))
    assert set(train.y) == {label.removesuffix(".") for label in test.y} == {"<=50K", ">50K"}


PIECES = st.sampled_from([*',,;\t |"\n\n\r#.:-10a?é\0', "label", "1,5", "Total", "sep=", "1:2", "age", BODY])


@settings(max_examples=300)
@given(
    st.lists(PIECES, max_size=30).map("".join) | st.binary(max_size=40),
    st.sampled_from([None, "label", "last"]),
    st.sampled_from([None, NAMES]),
)
def test_any_file_is_read_or_refused(read, content, target, columns):
    try:
        data = read(content, target=target, columns=columns)
    except InputError as error:
        # The reader turns every exception into an InputError, which must not hide a fault of its own.
        assert isinstance(error.__cause__, ValueError | None)
    else:
        assert len(data.X) > 0
        assert data.y is None or len(data.y) == len(data.X)


@given(
    st.lists(st.tuples(st.integers(), st.text('ab ,;|\t"\n#', max_size=6)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_quoted_text_survives_sniffing(read, rows, separator):
    lines = [("n", "text", "label")] + [(str(n), '"' + text.replace('"', '""') + '"', "x") for n, text in rows]
    data = read("\n".join(map(separator.join, lines)), target="label")
    assert data.X.to_numpy().tolist() == [[str(n), text.strip()] for n, text in rows]
