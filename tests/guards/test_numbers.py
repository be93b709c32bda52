"""Rows that belong together where the target is a number or the errors are known, and rows that only seem to."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import pbgnet
from pbgnet import CertifiedRegressor
from pbgnet.errors import DependentRowsError, TargetError
from pbgnet.guards import guard
from pbgnet.tables.units import Units

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def guarded(X, y):
    return guard(X, np.asarray(y, float), np.empty(0), Units(), None)


def panel(sizes, seed=0):
    """A steep trend, and a small offset for each unit."""
    rng = np.random.default_rng(seed)
    unit = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = pd.DataFrame(rng.normal(size=(len(unit), 3))).add_prefix("x")
    return X, 10 * X["x0"] + rng.normal(size=len(sizes))[unit] + 0.5 * rng.normal(size=len(unit)), unit


UNEVEN = np.random.default_rng(0).integers(15, 120, 20)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("subject", UNEVEN), ("country", [12] * 80), ("site", [300] * 12), ("code", UNEVEN.repeat(9) // 15)],
)
def test_an_id_is_known_by_its_name_or_by_its_counts(name, sizes):
    X, y, unit = panel(sizes)
    with pytest.raises(DependentRowsError, match=f"--groups {name}"):
        guarded(X.assign(**{name: [f"k{k}x" for k in unit]}), y)


@pytest.mark.parametrize("spell", ["make {}".format, int], ids=["text", "numbers"])
@pytest.mark.parametrize("by", ["x1", "make", "y", None])
def test_a_good_categorical_feature_passes_however_the_file_is_sorted(spell, by):
    X, _, make = panel(UNEVEN)
    rng = np.random.default_rng(1)
    X += 3 * rng.normal(size=(20, 3))[make]
    rows = X.assign(make=list(map(spell, make)), y=X["x0"] + 9 * rng.normal(size=20)[make] + rng.normal(size=len(X)))
    rows = rows.sort_values(by, kind="stable") if by else rows
    y = rows.pop("y")
    assert not guarded(rows, y).copied.any()
    if by != "y":  # the classes do not show that the file is sorted by that number
        assert not guard(rows, (y > y.median()).to_numpy() * 1, np.arange(2), Units(), None).copied.any()


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-W%V", "%m/%Y"])
def test_a_slow_drift_is_stopped_and_a_birthday_is_not(spelling):
    X, _, _ = panel([600])
    days = np.random.default_rng(0).permutation(600)
    y = 10 * X["x0"] + days / 200 + 0.3 * X["x1"].to_numpy()[::-1]
    dates = (pd.Timestamp("2020-01-06") + pd.to_timedelta(days, "D")).strftime(spelling)
    with pytest.raises(DependentRowsError, match="--time when"):
        guarded(X.assign(when=dates), y)
    assert not guarded(X.assign(date_of_birth=dates), y).copied.any()


def test_a_head_count_is_no_clock():
    rng, country = np.random.default_rng(0), np.arange(1200) // 12
    people = np.exp(rng.normal(16, 1.5, 100))[country] * 1.004 ** (np.arange(1200) % 12)
    X = pd.DataFrame(rng.normal(size=(100, 2))[country] + 0.03 * rng.normal(size=(1200, 2))).add_prefix("x")
    X = X.assign(population=people.round(), y=rng.normal(size=100)[country]).sample(frac=1, random_state=0)
    with pytest.raises(DependentRowsError, match="--groups") as stop:
        guarded(X.drop(columns="y"), X["y"])
    assert "--time" not in str(stop.value)


@pytest.mark.parametrize("name", ["concrete", "energy", "insurance", "power-plant", "protein", "wine-red"])
def test_real_tables_pass_shuffled_and_most_as_they_come(name, data_dir):
    frame = pd.read_csv(data_dir / f"regression/{name}.csv.gz")
    for rows in [frame.sample(frac=1, random_state=0), frame][: 1 if name in ("concrete", "energy") else 2]:
        assert guarded(rows.drop(columns="target"), rows["target"]).mask.mean() < 0.2


def test_too_few_groups_are_refused_before_training_with_advice_that_works():
    X, y, unit = panel([10] * 42)

    class Untouched(LinearRegression):
        def fit(self, X, y):
            raise AssertionError("it was trained")

    with pytest.raises(TargetError, match=r"29 held-out groups, and there are 17.*--coverage 0\.83.*fraction=0\.3"):
        CertifiedRegressor(Untouched()).fit(X, y, groups=unit)
    for advice in ({"coverage": 0.83}, {"prior_fraction": 0.3}):
        assert CertifiedRegressor(DecisionTreeRegressor(), **advice).fit(X, y, groups=unit).certificate_.coverage


def test_check_stops_at_several_tries_at_one_prompt_but_not_at_pasted_rows():
    rng, asked = np.random.default_rng(0), np.arange(1000) // 10
    X, y = pd.DataFrame({"text": [f"What is the answer to riddle {k}?" for k in asked]}), asked % 4
    chances = rng.choice([0.02, 0.7], 100)[asked]
    with pytest.raises(DependentRowsError, match="--groups text"):
        pbgnet.check(lambda rows: (y + (rng.random(1000) < chances)) % 4, X, y)
    assert pbgnet.check(lambda rows: (y + (chances > 0.5)) % 4, X, y).certificate.claim().fresh.n == 100


@pytest.mark.parametrize(
    ("name", "sizes"), [("animal", [500, 300, 90, 40]), ("treatment", [100] * 6), ("city", UNEVEN.repeat(9) // 15)]
)
def test_a_few_kinds_an_experiments_arms_and_a_common_category_are_features(name, sizes):
    X, y, unit = panel(sizes)
    assert not guarded(X.assign(**{name: [f"k{k}x" for k in unit]}), y).copied.any()


def test_subjects_with_their_own_leaning_to_a_class_are_stopped():
    X, y, unit = panel([50] * 20)
    labels = (y - 9.3 * X["x0"] > 0).to_numpy() * 1
    with pytest.raises(DependentRowsError, match="--groups subject"):
        guard(X.assign(subject=unit), labels, np.arange(2), Units(), None)


def test_pasted_predictions_of_numbers_count_once():
    X, y, _ = panel([200])
    c = pbgnet.certify_predictions(np.tile(y, 5), np.tile(10 * X["x0"], 5), regression=True, tolerance=1)
    assert c.claim().fresh.n == 200


def test_errors_that_come_in_spells_of_dates_stop_a_check():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"date": pd.date_range("2020", periods=900)}), rng.integers(2, size=900)
    wrong = rng.random(900) < np.repeat(rng.choice([0.02, 0.6], 18), 50)
    with pytest.raises(DependentRowsError, match="--time date"):
        pbgnet.check(lambda rows: y ^ wrong, X, y)


def test_weeks_without_their_zero_are_not_put_in_order_as_numbers():
    weeks = [int(f"{year}{week}") for year in (2018, 2019) for week in range(1, 53)]
    with pytest.raises(pbgnet.errors.InputError, match="order unclear"):
        pbgnet.certify_predictions([0, 1] * 52, [0, 1] * 52, time=weeks)
