"""Certificates from a model's outputs alone."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import beta
from storage.model_files import each_number_nudged, editable, put

import pbgnet
from pbgnet import certify_predictions, compare
from pbgnet.errors import DataWarning, DependentRowsError, InputError, ModelFileError, TargetError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.storage.model_file import validated
from pbgnet.verify import verify


def scored(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    spam = rng.random(rows) < 0.3
    return np.where(spam, "spam", "ham"), rng.normal(size=rows) * 1.5 + np.where(spam, 2, -2)


def said(odds):
    return np.where(odds > 0, "spam", "ham")


def test_the_bound_is_clopper_pearson_on_all_the_rows():
    y, odds = scored()
    c, errors = certify_predictions(y, said(odds)), np.sum(y != said(odds))
    assert c.prediction_bound == pytest.approx(beta.ppf(0.95, errors + 1, 2000 - errors), abs=1e-8)
    assert c.n == 2000 and "user's word" in str(c)
    for same in (
        np.char.title(said(odds)),
        list(said(odds)),
        expit(odds),
        odds,
        torch.tensor(odds),
        np.c_[-odds, odds],
    ):
        assert certify_predictions(y, same).prediction_bound == c.prediction_bound


def test_an_answer_that_is_no_class_is_wrong_and_reported():
    y = ["ham", "spam"] * 50
    with pytest.warns(DataWarning, match="3 answer.*I cannot tell"):
        c = certify_predictions(y, ["I cannot tell", None, "", *y[3:]])
    assert c.no_class == c.claim().evidence.errors == 3 and "There were 3" in str(c)
    assert {claim.label for claim in c.section("classes")} == {"ham", "spam"}


SCALES = {
    "probabilities": expit,
    "points": lambda odds: 600 + 40 * odds,
    "saturated": lambda odds: expit(200 * (odds + 1)),
    "nearly saturated": lambda odds: expit(odds + 33),
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("label", ["spam", "ham"])
def test_the_printed_threshold_is_the_one_that_was_certified(scale, label):
    y, odds = scored()
    scores = SCALES[scale](odds)
    c = certify_predictions(y, scores={"spam": scores}, max_miss_rate={label: 0.07})
    side, value = re.search(rf"says '{label}' whenever 'score_spam' is (above|below) (\S+)\.\n", str(c)).groups()
    flagged, rows = scores > float(value) if side == "above" else scores < float(value), c.run.fit.bound_rows
    assert np.sum((y == label)[rows] & ~flagged[rows]) == c.claim("miss", label=label).evidence.errors
    assert np.sum((y != label)[rows] & flagged[rows]) == c.claim("false_alarm", label=label).evidence.errors
    assert float(value) == c.threshold


@pytest.mark.parametrize("total", [np.linspace(0.4, 0.9, 2000), 100.0], ids=["any sum", "percentages"])
def test_columns_that_do_not_add_up_to_one_get_a_rule_on_their_shares(total):
    y, odds = scored()
    asked = {"max_miss_rate": {"spam": 0.1}, "coverage": 0.95}
    c = certify_predictions(y, scores={"spam": total * expit(odds), "ham": total * expit(-odds)}, **asked)
    assert c.threshold == certify_predictions(y, expit(odds), **asked).threshold
    assert "as a share of both classes' scores" in str(c) and "share of the row's scores" in str(c)


def test_sets_that_must_hold_classes_of_no_probability_say_so():
    y, odds = scored()
    assert "is at least 0. That was 2 classes" in str(certify_predictions(y, np.eye(2)[(odds > 0) * 1], coverage=0.99))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_true_labels_are_never_merged():
    y = np.array(list("cCoO") * 100)
    assert certify_predictions(y, np.char.lower(y)).empirical_risk == 0.5


def test_each_column_of_scores_finds_its_class():
    y, odds = scored()
    p, error, numbered = expit(odds), np.mean(y != said(odds)), (y == "spam") + 1
    assert certify_predictions(y, pd.DataFrame({"p_spam": p, "p_ok": 1 - p})).empirical_risk == error
    for scores in (p, pd.DataFrame(np.c_[1 - p, p]), {0: 0 * p, 1: 1 - p, 2: p}, np.c_[0 * p, 1 - p, p]):
        assert certify_predictions(numbered, scores=scores).claim("miss", label=2).empirical < 0.2
    with pytest.raises(InputError, match="Name its class"):  # too few rows to tell, and the habit is the other way
        certify_predictions(numbered[:40], scores=p[:40], max_miss_rate={1: 0.4})
    texts = np.arange(12).astype(str)[np.arange(600) % 12]
    assert certify_predictions(texts, (texts[:, None] == np.unique(texts)) * 1.0).empirical_risk == 0


def test_sets_hold_the_classes_above_the_printed_probability():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1000)
    p = softmax(rng.normal(size=(1000, 4)) + 2 * np.eye(4)[y], axis=1)
    c = certify_predictions(y, p, coverage=0.9)
    sets = p >= np.exp(-c.coverage.cutoffs[0])
    assert np.sum(~sets[np.arange(1000), y]) == c.claim("uncovered").evidence.errors == 84
    assert c.coverage.size == sets.sum(1).mean()


def test_a_miss_rate_holds_in_each_subgroup_if_that_is_asked():
    y, odds = scored(6000)
    sex = pd.Series(np.where(np.arange(6000) % 2, "F", "M"), name="sex")
    odds -= 1.5 * (sex == "F").to_numpy()
    asked = {"report_by": sex, "max_miss_rate": {"spam": 0.2}}
    pooled, each = (certify_predictions(y, expit(odds), **asked, for_each=each) for each in (None, "subgroup"))
    women = {"label": "spam", "subgroup": ("sex", "F")}
    assert (
        pooled.claim("miss", **women).empirical
        > 0.2
        == each.claim("miss", **women).bound
        > each.claim("miss", **women).empirical
    )
    assert {claim.subgroup for claim in pooled.section("subgroups")} == {("sex", "F"), ("sex", "M")}
    assert sum(claim.delta for claim in each.section("subgroups")) <= 0.05


def test_two_models_that_mostly_agree_are_told_apart():
    y, odds = scored()
    old = said(odds)
    new = np.where((old != y) & (np.arange(2000) % 14 == 0), y, old)
    d, gap = compare(y, new, old), np.mean(new != y) - np.mean(old != y)
    assert d.low < gap == pytest.approx(d.difference) and gap < d.high < 0 and "'a' is better than 'b'" in str(d)
    assert certify_predictions(y, new).prediction_bound > np.mean(old != y)  # separate bounds could not
    turned = compare(y, old, new)
    assert (turned.low, turned.high) == pytest.approx((-d.high, -d.low))
    assert compare(y, old, old).low < 0 < compare(y, old, old).high


def test_errors_that_cluster_by_an_id_stop_it():
    y, patient = scored()[0], np.arange(2000) // 40
    answers = np.where(patient % 7 == 0, np.where(y == "ham", "spam", "ham"), y)
    with pytest.raises(DependentRowsError, match="--groups patient"):
        certify_predictions(y, answers, report_by={"patient": patient})
    assert certify_predictions(y, answers, groups=patient).n == 50


Y, ODDS = scored(200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y_pred": said(ODDS)[:-1]}, "y_true has 200 rows, but prediction has 199"),
        ({"scores": np.where(np.arange(200) == 4, np.nan, ODDS)}, "[Rr]ow 5"),
        ({"y_pred": said(ODDS), "coverage": 0.9}, "only predictions"),
        ({"y_pred": (ODDS > 0) * 1}, "not among the classes"),
        ({"scores": expit(-ODDS)}, "higher for 'ham'"),
        ({"scores": 600 + ODDS}, "neither probabilities nor log-odds"),
        ({"scores": np.c_[ODDS, ODDS, ODDS]}, "one column for each"),
        ({"y_pred": said(ODDS), "regression": True}, "number"),
        ({"scores": ODDS, "report_by": {"score": ODDS > 0}}, "Rename it"),
        ({"scores": expit(ODDS), "versus": Y, "max_miss_rate": {"spam": 0.2}}, "without the requirement"),
        ({}, "Give the model's predictions"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        certify_predictions(Y, **arguments)


def test_a_coverage_needs_enough_rows():
    with pytest.raises(TargetError, match="takes 299 held-out rows"):
        certify_predictions(Y, expit(ODDS), coverage=0.99)


@pytest.mark.parametrize(
    "asked",
    [
        {"coverage": 0.9, "for_each": "class"},
        {"min_precision": {"spam": 0.85}},
        {"max_answered_error": 0.06},
        {"groups": np.arange(600) // 3},
    ],
    ids=lambda asked: next(iter(asked)),
)
def test_a_saved_certificate_verifies_and_every_number_in_it_matters(asked, tmp_path):
    y, odds = scored(600)
    table = pd.DataFrame({"versus": said(odds + 1), "score": odds})
    c = certify_predictions(y, scores=odds, versus=None if "min_precision" in asked else table["versus"], **asked)
    table = table if c.comparison else table[["score"]]
    pbgnet.save(c, tmp_path / "c.pbg")
    assert pbgnet.load(tmp_path / "c.pbg") == c and str(pbgnet.load(tmp_path / "c.pbg")) == str(c)
    units = {"groups": asked.get("groups")}
    assert verify(tmp_path / "c.pbg", table, y, **units).ok
    assert not verify(tmp_path / "c.pbg", table.assign(score=-odds), y, **units).ok
    original = validated(to_model_file(c))
    for place, file in each_number_nudged(original):
        with suppress(ModelFileError):
            assert not verify(file, table, y, **units).ok or place.endswith("comparisons.0.high"), place


def test_a_cutoff_that_was_lowered_afterwards_fails_to_verify():
    rng = np.random.default_rng(0)
    y, predicted = rng.normal(size=500), np.zeros(500)
    file = editable(validated(to_model_file(certify_predictions(y, predicted, regression=True, coverage=0.9))))
    assert verify(file, predicted, y).ok
    put(file.header, "predictor.coverage.cutoffs.0", lambda cutoff: 0.9 * cutoff)
    assert not verify(file, predicted, y).ok
