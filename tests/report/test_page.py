import copy
import hashlib
import html
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from storage.model_files import path_of

from pbgnet import PBGNetClassifier, TanhMLPClassifier, save
from pbgnet.bounds import percent
from pbgnet.cli import main
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def sections(tmp_path):
    """The text of each section of a model's page."""

    def read(model):
        write_report(model, tmp_path / "page.html")
        found = re.findall(r'<section id="(\w+)".*?>(.*?)</section>', (tmp_path / "page.html").read_text("utf-8"), re.S)
        return {key: " ".join(html.unescape(re.sub("<.*?>", " ", body)).split()) for key, body in found}

    return read


def test_the_page_states_the_certificate(models, hostile, sections, tmp_path):
    model = models["table"]
    save(model, tmp_path / "my model.pbg")
    c, page = model.certificate_, sections(tmp_path / "my model.pbg")
    assert "With 95% confidence" in page["guarantee"] and "is weak" not in page["guarantee"]
    assert re.findall(r"at most (\S+%)", page["guarantee"]) == [percent(c.prediction_bound)]
    bounds = [c.prediction_bound, c.gibbs_bound, c.holdout_bound]
    assert re.findall(r"\d+\.\d\d%", page["bounds"]) == [percent(bound) for bound in bounds]
    assert all(assumption in page["assumptions"] for assumption in c.assumptions)
    assert f"{c.claim().evidence.errors} of those 300" in page["basis"]
    assert "running averages" in page["training"] and "Sampling slack" not in page["parts"]
    assert "Other priors that competed 0.025 Total 0.05" in page["ledger"]
    assert "not certificates" in page["candidates"] and "rate: 0.02" in page["candidates"]
    used, left_out = page["data"].split("Columns left out")
    assert all(name in used for name in hostile["columns"] + hostile["labels"])
    assert hostile["left out"] in left_out and "Dropped on request" in left_out
    assert model.model_.fit.fingerprint in page["check"] and "pbgnet verify 'my model.pbg' DATA" in page["check"]


def test_a_weak_certificate_with_no_holdout_bound(models, sections):
    page = sections(models["weak"])
    assert "This guarantee is weak." in page["guarantee"] and "a vote of a trained spread" in page["basis"]
    assert "Hold-out" not in page["bounds"]


def test_a_sampled_risk_shows_its_slack(models, sections):
    page = sections(models["sampled"])
    assert "Sampling slack The error was estimated from 1,200 random draws" in page["parts"]
    assert "Sampled empirical risk" in page["ledger"] and "a vote of freshly drawn" in page["bounds"]


def test_a_deployed_prior_is_not_credited_with_the_tandem_bound(models, sections):
    page = sections(models["prior"])
    assert "Tandem" not in page["bounds"] and "predictions: the prior's own predictor" in page["bounds"]
    assert re.search("Tandem bound .* does not predict with it", sections(path_of("deployed-prior"))["bounds"])


def test_histories_without_a_kl_or_without_anything(models, sections):
    model = copy.copy(models["linear"])
    training = sections(model)["training"]
    assert "running averages" in training and "moved from the prior" not in training
    model.model_ = replace(model.model_, fit=replace(model.model_.fit, history=()))
    assert "No training curves" in sections(model)["training"]


def test_a_transformer_and_unusual_labels(sections):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = np.array(["2020-01-01", "2021-06-01"], "datetime64[D]")[np.arange(40) % 2]
    page = sections(PBGNetClassifier((), prior="random", preprocessor=PCA(2), epochs=1, random_state=0).fit(X, y))
    assert "PCA" in page["data"] and "2021-06-01" in page["data"] and "cannot check" in page["check"]


def test_text_that_has_no_utf8(models, sections):
    model = copy.copy(models["weak"])
    model.classes_ = np.array(["a\ud800", "b\x00c"], object)
    assert re.search("a\ufffd .* b\ufffdc", sections(model)["data"])


def test_the_page_has_the_date_the_classes_the_warnings_and_the_files_digest_but_no_ids(sections, tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.normal(size=400).round(2).astype(str), "colour": rng.choice(["red", "blue"], 400)})
    rows["patient"], rows["case_id"] = (rng.choice([f"{code}{k}" for k in range(15)], 400) for code in ("zq", "wq"))
    rows["surname"] = rng.choice([f"mac{a}{b}" for a in "abcdef" for b in "abcdef"], 400)
    rows.loc[7, "size"], rows["label"] = "secret", ["no"] * 300 + ["yes"] * 100
    data, path = tmp_path / "rows.csv", tmp_path / "model.pbg"
    data.write_text("Private title\n" + rows.to_csv(index=False))
    before = datetime.now(UTC).date().isoformat()
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(data), "--target", "label", "--out", str(path), "--hidden", "none", "--seed", "0"])
    page, whole = sections(path), (tmp_path / "page.html").read_text("utf-8")
    assert before <= re.search("<time>(.*)</time>", whole)[1] <= datetime.now(UTC).date().isoformat()
    assert "no (300 rows) yes (100 rows)" in page["data"] and "blue , red" in page["data"]
    assert all(part in page["warnings"] for part in ("Skipped 1 row", "'size' has 1 cell"))
    assert hashlib.sha256(path.read_bytes()).hexdigest() in page["check"]
    assert not re.search(r"zq\d|wq\d|mac[a-f]{2}\b|secret|Private", " ".join(page.values()))
    assert "record says" in page["basis"] and "--deploy" not in whole


def test_threads_write_the_same_page(models, tmp_path):
    paths = [tmp_path / f"{k}.html" for k in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: write_report(models["linear"], path), paths))
    assert len({path.read_bytes() for path in paths}) == 1


def test_the_command_needs_no_torch(models, tmp_path):
    save(models["sampled"], tmp_path / "model.pbg")
    code = "import sys; sys.modules['torch'] = None; from pbgnet.cli import main; main()"
    arguments = [sys.executable, "-c", code, "report", "model.pbg", "--out", "page.html"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert percent(models["sampled"].certificate_.gibbs_bound) in (tmp_path / "page.html").read_text("utf-8")


def test_refusals(models, tmp_path, capsys):
    path, out = tmp_path / "model.pbg", tmp_path / "page.html"
    save(TanhMLPClassifier((2,), epochs=1, random_state=0).fit(np.eye(20), np.arange(20) % 2), path)
    for destination, reason in [(out, "tanh network, which has no certificate"), (path, "also an input")]:
        with pytest.raises(SystemExit, match="2"):
            main(["report", str(path), "--out", str(destination)])
        assert reason in capsys.readouterr().err
    with pytest.raises(InputError, match="model file itself"):
        write_report(path, path)
    with pytest.raises(InputError, match="no fitted pbgnet model"):
        write_report(PBGNetClassifier(), out)
    impossible, c = copy.copy(models["weak"]), models["weak"].certificate_
    impossible.model_ = replace(
        impossible.model_, certificate=replace(c, claims=[replace(claim, bound=0.001) for claim in c.claims])
    )
    with pytest.raises(VoidCertificateError, match="below its own empirical risk"):
        write_report(impossible, out)
    assert not out.exists()
