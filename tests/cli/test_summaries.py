"""What the commands print by default is short, and no two of its figures seem to disagree."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import pbgnet
from pbgnet.bounds import percent

FIT = ["fit", "clinic.csv", "--target", "outcome", "--seed", "0", "--hidden", "none", "--out", "model.pbg"]
SCREENING = ["--groups", "patient", "--report-by", "sex", "--max-miss-rate", "ill=0.2"]


@pytest.fixture
def clinic(run):
    rng = np.random.default_rng(0)
    ill = rng.random(1500) < 0.2
    columns = {
        "patient": np.arange(1500),
        "sex": rng.choice(["F", "M"], 1500),
        "marker": rng.normal(size=1500) + 2 * ill,
    }
    pd.DataFrame(columns | {"outcome": np.where(ill, "ill", "well")}).to_csv("clinic.csv", index=False)
    return run


@pytest.mark.parametrize("flags", [[], SCREENING, ["--self-certified"], ["--prior", "random"]], ids=" ".join)
def test_fit_and_verify_state_the_claim_in_few_words(clinic, flags):
    code, fitted, _ = clinic(*FIT, *flags)
    claim = str(pbgnet.load("model.pbg").certificate_).splitlines()[0]
    verified = clinic("verify", "model.pbg", "clinic.csv")[1]
    assert code == 0 and claim.startswith("With 95% confidence") and "on trust" in verified
    for text in (fitted, verified):
        assert claim in text and len(text.split()) <= 170 and not re.search("δ|KL|Gibbs", text)
    assert "on its own" in fitted and "KL" in clinic("verify", "model.pbg", "clinic.csv", "--details")[1]


def test_a_requirement_has_one_figure_and_shows_its_threshold(clinic):
    out = clinic(*FIT, *SCREENING)[1]
    (missed,) = re.findall("^Recall for 'ill'.*", out, re.MULTILINE)
    assert missed.endswith("at least 80.00%") and "patient" in out and "group" not in out
    threshold = float(re.search(r"(0\.\d+)", out.split("\n\n")[-1])[1])
    clinic("predict", "model.pbg", "clinic.csv", "--scores", "--out", "predicted.csv")
    rows = pd.read_csv("predicted.csv").query("abs(score_ill - @threshold) > 0.001")
    assert ((rows["prediction"] == "ill") == (rows["score_ill"] > threshold)).all()
    assert "sex is 'F'" in clinic("verify", "model.pbg", "clinic.csv", "--details")[1]


def test_self_certified_is_a_random_prior_with_one_drawn_network(clinic):
    plain = json.loads(clinic(*FIT, "--self-certified", "--json")[1])
    spelled_out = json.loads(clinic(*FIT, "--prior", "random", "--deploy", "network", "--json")[1])
    assert plain == spelled_out and plain["kl"] > 0
    code, _, message = clinic(*FIT, "--self-certified", "--prior", "learned")
    assert code == 2 and "Leave out --prior" in message


def test_a_deployed_posterior_leads_with_its_pac_bayes_bound(clinic):
    clinic(*FIT, "--prior", "random")
    certificate = pbgnet.load("model.pbg").certificate_
    assert (
        percent(certificate.gibbs_bound) in str(certificate).splitlines()[0] and "<table>" in certificate._repr_html_()
    )
