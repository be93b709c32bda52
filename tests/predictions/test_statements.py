"""What a certificate of predictions prints and stores is what it certified."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax, softmax
from storage.model_files import editable, put

from pbgnet import certify_predictions, compare, load
from pbgnet.errors import InputError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.storage.model_file import validated
from pbgnet.verify import verify

RNG = np.random.default_rng(0)
Y = (RNG.random(1000) < 0.4) * 1
ODDS = 1.5 * RNG.normal(size=1000) + np.where(Y, 1.5, -1.5)
VOTES = np.round(4 * expit(ODDS)) / 4
CREDIT = np.round(600 + 40 * ODDS)


def errors(c, risk="error"):
    return c.claim(risk).evidence.errors


@pytest.mark.parametrize("groups", [None, np.arange(1000) // 2], ids=["rows", "groups"])
def test_a_comparison_holds_whichever_way_tied_scores_fall(groups):
    old = (VOTES > 0.5) * 1
    c = certify_predictions(Y, VOTES, groups, versus=old)
    found = c.comparison
    assert found.low < 0 == found.difference < found.high and found.near_ties == np.sum(VOTES == 0.5)
    assert found.low == compare(Y, np.where(VOTES == 0.5, Y, old), old, groups).low
    assert found.high == compare(Y, np.where(VOTES == 0.5, 1 - Y, old), old, groups).high
    assert verify(to_model_file(c), pd.DataFrame({"versus": old, "score": VOTES}), Y, groups=groups).ok


@pytest.mark.parametrize(("field", "value"), [("names", ["versus", "prediction"]), ("near_ties", 1), ("n", 999)])
def test_a_changed_comparison_fails_to_verify(field, value):
    table = pd.DataFrame({"prediction": (ODDS > 0) * 1, "versus": (ODDS > 1) * 1})
    file = editable(validated(to_model_file(certify_predictions(Y, table["prediction"], versus=table["versus"]))))
    assert verify(file, table, Y).ok
    put(file.header, f"certificate.comparisons.0.{field}", lambda _: value)
    assert not verify(file, table, Y).ok


def test_a_released_comparison_of_tied_scores_loses_its_false_low_end():
    folder = Path(__file__).parents[1] / "storage" / "format3"
    assert "cannot tell which is better" in str(load(folder / "versus-tied-scores.pbg"))
    assert "'new' is better than 'old'" in str(load(folder / "versus.pbg"))


ONE_COLUMN = {
    "probabilities": (expit(ODDS), {}),
    "tied": (VOTES, {}),
    "saturated": (expit(30 * ODDS), {}),
    "zeros and ones": ((ODDS > 0) * 1.0, {}),
    "percentages": (np.round(100 * expit(ODDS), 1), {}),
    "log-odds": (ODDS, {}),
    "large margins": (1000 * ODDS, {"score_scale": "log-odds"}),
    "own scale": (CREDIT, {"max_miss_rate": {1: 0.2}}),
}


@pytest.mark.parametrize("kind", ONE_COLUMN)
@pytest.mark.parametrize("for_each", [None, "class"])
@pytest.mark.parametrize("positive", [0, 1])
def test_following_the_printed_rule_for_one_column_gives_the_certified_sets(kind, for_each, positive):
    (scores, asked), y = ONE_COLUMN[kind], Y if positive else 1 - Y
    c = certify_predictions(y, scores={positive: scores}, coverage=0.93, for_each=for_each, **asked)
    rules, rows = re.findall(r"\d whenever '\w+' is (above|below) (\S+)[,.]", c.set_rule), c.run.fit.bound_rows
    sets = np.column_stack([scores > float(v) if side == "above" else scores < float(v) for side, v in rules])[rows]
    assert c.set_rule in str(c) and sets.sum(1).mean() == c.coverage.size
    assert np.sum(~sets[np.arange(len(rows)), y[rows]]) == sum(k.evidence.errors for k in c.section("coverage"))


@pytest.mark.parametrize("kind", ["probabilities", "votes", "log-odds", "large margins"])
def test_following_the_printed_rule_for_several_columns_gives_the_certified_sets(kind):
    y = np.arange(900) % 3
    logits = np.random.default_rng(0).normal(size=(900, 3)) + np.eye(3)[y]
    shares = softmax(logits, axis=1)
    scores = {"probabilities": shares, "votes": np.round(200 * shares), "log-odds": logits}.get(kind, 5000 * logits)
    c = certify_predictions(y, scores=scores, coverage=0.9, independent=True)
    named = log_softmax(scores, axis=1) if "log-softmax" in c.set_rule else scores / scores.sum(1, keepdims=True)
    sets = named >= float(re.search(r"at least (\S+)\.$", c.set_rule)[1])
    assert np.sum(~sets[np.arange(900), y]) == errors(c, "uncovered") and sets.sum(1).mean() == c.coverage.size


def test_the_summary_says_what_is_left_out():
    c = certify_predictions(
        Y, (ODDS > 0) * 1, None, np.arange(1000) % 2, scores=expit(ODDS), max_miss_rate={1: 0.2}, for_each="subgroup"
    )
    for said in ("replaces the predictions in 'prediction'", "rare or undeclared values", "nothing was selected"):
        assert said in str(c)


def test_percentages_are_read_as_probabilities():
    percent = np.round(100 * expit(ODDS), 1)
    expected = certify_predictions(Y, scores=percent / 100, max_miss_rate={1: 0.1})
    for scores in (percent, [f"{each}%" for each in percent]):
        c = certify_predictions(Y, scores=scores, max_miss_rate={1: 0.1})
        assert c.claims == expected.claims and c.threshold == pytest.approx(100 * expected.threshold, rel=1e-5)
    low = certify_predictions(Y, scores=percent / 2.1, score_scale="percent", coverage=0.9)
    assert errors(low) == Y.sum()


@pytest.mark.parametrize("asked", [{}, {"coverage": 0.9}, {"max_answered_error": 0.2}, {"coverage": 0.9, "y_pred": Y}])
def test_an_unknown_scale_serves_only_for_a_claim_on_its_order(asked):
    scores = np.where(np.arange(1000) % 20 == 0, -1, CREDIT)
    with pytest.raises(InputError, match="--score-scale"):
        certify_predictions(Y, scores=scores, **asked)
    assert 400 < certify_predictions(Y, scores=scores, max_miss_rate={1: 0.2}).threshold < 800


@pytest.mark.parametrize("rows", [25, 110])
def test_the_shift_is_no_score_of_a_row(rows):
    scores = 600 + 40 * ODDS[:rows]
    c = certify_predictions(Y[:rows], scores=scores, max_miss_rate={0: 0.6})
    assert (
        np.abs(scores - c.run.prediction_columns.shift).min() > 1e-6 and verify(to_model_file(c), scores, Y[:rows]).ok
    )


def test_only_the_rounding_of_decimals_is_forgiven():
    y = np.round(np.random.default_rng(0).uniform(50, 90, 200), 1)
    for predicted, wrong in ((np.round(y + 0.1, 1), 0), (np.round(y - 0.1, 1), 0), (y + 0.1 + 1e-12, 199)):
        predicted[0] = y[0]
        c = certify_predictions(y, predicted, regression=True, tolerance=0.1, independent=True)
        assert errors(c) == wrong and verify(to_model_file(c), predicted, y).ok
    assert errors(certify_predictions(y + 2**53, y + 2**53 + 4, regression=True, tolerance=1, independent=True)) == 200


@pytest.mark.parametrize("step", [1, 0.1])
def test_rows_whose_errors_tie_at_the_cutoff_are_all_covered(step):
    rng = np.random.default_rng(0)
    y = rng.integers(50, 5000, 500)
    y, predicted = np.round(y * step, 1), np.round((y + rng.integers(-2, 3, 500)) * step, 1)
    c = certify_predictions(y, predicted, regression=True, coverage=0.9)
    assert errors(c, "uncovered") == 0 and c.coverage.cutoffs[0] == pytest.approx(2 * step, rel=1e-3)
    assert verify(to_model_file(c), predicted, y).ok


@pytest.mark.parametrize(
    ("truth", "said", "scale"), [("{}%", "{}", 0.01), ("{}", "{}%", 1), ("{} kg", "{} g", 1000), ("{}:00", "{}", 1)]
)
def test_predictions_in_another_unit_are_refused(truth, said, scale):
    values = range(10, 90)
    y, predicted = [truth.format(k) for k in values], [said.format(k * scale) for k in values]
    with pytest.raises(InputError, match="unit"):
        certify_predictions(y, predicted, regression=True, tolerance=1)


def test_bare_predictions_are_in_the_unit_of_the_truth():
    c = certify_predictions([f"{k}%" for k in range(80)], range(80), regression=True, tolerance=1, independent=True)
    assert errors(c) == 0 and "more than 1 percentage point " in str(c)


def test_an_open_answer_must_be_the_label():
    y = [f"town {k}" for k in range(100)] + ["375", "0.5", "3.14159265", "-4", "10"]
    said = [f" Town  {k}." for k in range(100)] + [375.0, "0.50", "3.14159266", "4", "100"]
    assert errors(certify_predictions(y, said)) == 3
    with pytest.raises(InputError, match="too varied"):
        certify_predictions(y, said, coverage=0.9)
    with pytest.raises(InputError, match="--regression"):
        certify_predictions(ODDS, ODDS)
