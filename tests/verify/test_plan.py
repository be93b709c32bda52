"""A file holds its plan of claims, so a new metric changes no saved model, and a forged plan fails."""

import html

import numpy as np
import pytest
from samples import blobs
from storage import model_files
from storage import test_released_format2 as format2
from storage import test_released_format3 as format3

import pbgnet
from pbgnet import bounds
from pbgnet.certify.theorems import holdout_claim
from pbgnet.claims.metrics import METRICS, Losses, Metric, Risk
from pbgnet.claims.plan import OVERALL, Tally
from pbgnet.report import write_report
from pbgnet.storage import read_model_file
from pbgnet.verify import verify
from pbgnet.verify.metrics import TWINS, Twin

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, INDEX = blobs(400, classes=3)
Y = np.array(["a", "b", "<c>"])[INDEX]


class FalseOmission(Risk):
    name, words = "false_omission", "share of the rows not called {label!r} that are"
    title, heading = "Wrongly ruled out", "Wrongly ruled out"
    by_class = selects_by_prediction = True

    def loss(self, rows, c):
        return rows.true == c

    def among(self, rows, c):
        return rows.predicted != c


class Distance(Metric):
    """A graded loss, with a range of its own."""

    name, words, title, heading = "distance", "mean distance from class {label!r}", "Distance", "Distance"
    by_class, range = True, (0.0, 2.0)

    def losses(self, rows, c):
        return Losses(np.where(rows.unsure, 2.0, np.abs(rows.predicted - c)), rows.true == c, rows.unsure)


@pytest.fixture
def new_metrics(monkeypatch):
    twins = {
        FalseOmission(): Twin(lambda r, c: ((r.true == c) | r.unsure, (r.predicted != c) | r.unsure), selects=True),
        Distance(): Twin(lambda r, c: (np.where(r.unsure, 2.0, abs(r.predicted - c)), r.true == c), False, high=2.0),
    }
    for metric, twin in twins.items():
        monkeypatch.setitem(METRICS, metric.name, metric)
        monkeypatch.setitem(TWINS, metric.name, twin)


def saved(folder, **parameters):
    pbgnet.save(pbgnet.CertifiedClassifier(random_state=0, **parameters).fit(X, Y), folder / "model.pbg")
    return folder / "model.pbg"


def test_a_new_metric_takes_one_class_and_its_twin(new_metrics, tmp_path):
    model = pbgnet.load(path := saved(tmp_path))
    true, said = INDEX[model.bound_rows_], model.predict(X[model.bound_rows_])
    claim, among = model.certificate_.claim("false_omission", label="<c>"), said != "<c>"
    errors = int((true == 2)[among].sum())
    assert (claim.n, claim.bound) == (among.sum(), bounds.clopper_pearson(errors, among.sum(), 0.05 / 12))
    assert f"wrongly ruled out at most {bounds.percent(claim.bound)}" in model.certificate_.details()

    graded, distances = (
        model.certificate_.claim("distance", label="b"),
        2 - np.searchsorted(model.classes_, said[true == 1]),
    )
    assert graded.empirical == pytest.approx(distances.mean()) and 0 < graded.empirical < graded.bound < 2

    write_report(path, tmp_path / "page.html")
    assert html.escape(claim.subject).replace("&#x27;", "&#39;") in (tmp_path / "page.html").read_text("utf-8")
    assert verify(path, X, Y).failures == []
    file = read_model_file(path)
    file.header["certificate"]["claims"][-1]["bound"] *= 0.99
    assert any("distance of 'b'" in failure for failure in verify(file, X, Y).failures)


def test_a_file_of_today_verifies_after_a_metric_is_added(request, tmp_path):
    path = saved(tmp_path, max_miss_rate={"a": 0.3})
    request.getfixturevalue("new_metrics")
    assert verify(path, X, Y).failures == []


def test_the_files_of_every_format_verify_after_a_metric_is_added(new_metrics):
    files = [(model_files.path_of(name), model_files.rows_of(name)) for name in model_files.CERTIFIED]
    files += [
        (format2.FOLDER / f"{name}.pbg", format2.rows_of(name))
        for name in format2.EXPECTED
        if "probabilities" in format2.EXPECTED[name]
    ]
    of_format3 = {*format3.names("model"), *format3.names("certificate")} - {"versus-tied-scores"}
    files += [(format3.FOLDER / f"{name}.pbg", format3.rows_of(name)) for name in sorted(of_format3)]
    assert {read_model_file(path).version for path, _ in files} == {1, 2, 3}
    assert [path.name for path, rows in files if verify(path, *rows).failures] == []


def drop_a_rival(header):
    """The rest of the table takes the share of a claim that is still made."""
    for question in header["plan"]["questions"]:
        question["table"] -= question["table"] > 1


FORGERIES = {
    "shares of the classes": drop_a_rival,
    "planned tables": lambda header: header["plan"]["questions"].pop(),
    "further claims": lambda header: header["certificate"]["claims"].pop(),
    "claims that do not pay for the threshold": lambda header: [
        k.update(thresholds=1) for k in header["plan"]["questions"]
    ],
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_plan_fails(name, tmp_path):
    file = read_model_file(saved(tmp_path, max_miss_rate={"a": 0.3}))
    FORGERIES[name](file.header)
    assert any(failure.startswith(name) for failure in verify(file, X, Y).failures)


def at_whole_delta(question, errors, n):
    """The claim at the whole of delta, with every sum right."""
    claim = holdout_claim("network", Tally(question, errors, n), 0.05, 1).to_dict()
    return {key: value for key, value in claim.items() if key not in ("theorem", "delta")}


def test_the_error_cannot_leave_the_plan_to_escape_paying_for_the_threshold(tmp_path):
    file = read_model_file(saved(tmp_path, max_miss_rate={"a": 0.3}))
    honest, claims = file.parsed().certificate.claim(), file.header["certificate"]["claims"]
    del file.header["plan"]["questions"][0]
    claims[0] = at_whole_delta(OVERALL, honest.evidence.errors, honest.n)
    assert claims[0]["bound"] < honest.bound and not verify(file, X, Y).ok


def test_the_luckiest_class_cannot_leave_its_table(tmp_path):
    file = read_model_file(saved(tmp_path))
    honest = file.parsed().certificate.claim("miss", label="a")
    file.header["plan"]["questions"].append({"risk": "miss", "label": "a"})
    file.header["certificate"]["claims"].append(at_whole_delta(honest.question, honest.evidence.errors, honest.n))
    assert [failure.split(":")[0] for failure in verify(file, X, Y).failures] == ["claims outside their table"]


def test_a_poor_column_cannot_be_dropped_from_a_table(tmp_path):
    file = read_model_file(saved(tmp_path))
    for listed in (file.header["plan"]["questions"], file.header["certificate"]["claims"]):
        listed[:] = [each for each in listed if each["risk"] != "false_discovery"]
    assert [failure.split(":")[0] for failure in verify(file, X, Y).failures] == ["planned tables"]
