"""What stops a fit, with which advice, and what must not."""

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, blobs, visits
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import LogisticRegression

import pbgnet
from pbgnet import PBGNetClassifier
from pbgnet.errors import DependentRowsError, InputError
from pbgnet.experiments.catalog import GROUPS
from pbgnet.guards import guard
from pbgnet.tables.units import Units

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def copies_in(X, y):
    """The guards alone, since a fit of every table here would take minutes."""
    classes, labels = np.unique(y, return_inverse=True)
    return guard(X, labels, classes, Units(), None).copied.any()


def people(count, each, noise=0.1):
    rng = np.random.default_rng(0)
    person = rng.permutation(np.repeat(np.arange(count), each))
    X = rng.normal(size=(count, 6))[person] + noise * rng.normal(size=(len(person), 6))
    return pd.DataFrame(X).add_prefix("x"), rng.permutation(count)[person] % 2, person


@pytest.mark.parametrize(("count", "each"), [(9, 60), (15, 4), (200, 2), (20_000, 3)])
@pytest.mark.parametrize("spell", [lambda k: 7919 * k, "name {}".format], ids=["numbers", "text"])
def test_an_id_is_found_whatever_it_is_called(count, each, spell):
    X, y, person = people(count, each)
    with pytest.raises(DependentRowsError, match="--groups 'the col'"):
        PBGNetClassifier().fit(X.assign(**{"the col": list(map(spell, person))}), y)


def test_an_id_that_alone_gives_the_label_away_and_one_that_was_dropped():
    X, y, person = people(100, 6, noise=50)
    with pytest.raises(DependentRowsError, match="--groups code"):
        PBGNetClassifier().fit(X.assign(code=person), y)
    with pytest.raises(DependentRowsError, match="--groups patient"):
        PBGNetClassifier(column_types={"patient": "ignored"}).fit(*visits(signal=0))


def test_ids_that_many_other_columns_would_hide():
    X, y, person = people(100, 20, noise=0)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(2000, 400))).add_prefix("n")
    for rows in (noise.assign(device_id=person), noise.iloc[:, :40].assign(height=X["x0"])):
        with pytest.raises(DependentRowsError, match="--groups"):
            PBGNetClassifier().fit(rows.iloc[:, np.roll(np.arange(rows.shape[1]), 2)], y)
    X, y, person = people(4, 200)
    with pytest.raises(DependentRowsError, match="--groups subject"):
        PBGNetClassifier().fit(X.assign(subject=person), y)


def test_a_common_row_is_no_oversampling_but_a_resampled_table_is_copies():
    rng = np.random.default_rng(0)
    idle, again = rng.random(2000) < 0.2, rng.integers(100, size=2000)
    copies_in(rng.random((2000, 5)) * ~idle[:, None], rng.random(2000) < np.where(idle, 0.6, 0.15))
    assert copies_in(rng.normal(size=(100, 20))[again], again % 2)


def test_groups_that_are_too_fine_are_stopped_too():
    X, y, person = people(80, 4)
    X["animal"] = [f"{100 + k}_{visit}" for k, visit in zip(person, X.groupby(person).cumcount(), strict=True)]
    with pytest.raises(DependentRowsError, match="first part of 'animal'"):
        PBGNetClassifier().fit(X, y, groups="animal")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, lambda X: X.to_numpy().reshape(-1, 2, 3)])
@pytest.mark.parametrize(("count", "each"), [(50, 8), (8, 5000)])
def test_runs_of_like_rows_in_any_container(container, count, each):
    X, y, person = people(count, each)
    order = np.argsort(person, kind="stable")
    with pytest.raises(DependentRowsError, match="--time row-order"):
        PBGNetClassifier().fit(container(X.iloc[order]), y[order])


@pytest.mark.parametrize("clock", [lambda t: pd.to_datetime(t, unit="h").astype(str), lambda t: 1_700_000_000 + 60 * t])
def test_a_clock_is_found_in_shuffled_rows(clock):
    X, y, person = people(50, 12)
    with pytest.raises(DependentRowsError, match="--time when"):
        PBGNetClassifier().fit(X.assign(when=clock(np.argsort(np.argsort(person)))), y)


def test_check_stops_too_and_takes_the_same_ways_on():
    X, y, person = people(60, 6)
    model = LogisticRegression().fit(X[:20] + 1, y[:20])
    rows = X.assign(who=person)
    with pytest.raises(DependentRowsError, match="--groups who"):
        pbgnet.check(lambda rows: model.predict(rows[X.columns]), rows, y)
    assert pbgnet.check(model, X, y, groups=person).certificate.n == 60
    assert pbgnet.check(model, X, y, independent=True).certificate.independent


@pytest.mark.parametrize("name", ["y", "groups", "time"])
def test_a_series_in_another_order_is_an_error(name):
    X, y, person = people(30, 4)
    given = {"y": pd.Series(y), "groups": pd.Series(person), "time": pd.Series(person)}
    given[name] = given[name][::-1]
    with pytest.raises(InputError, match=f"index of {name} differs from that of .*has 0 and {name} has 119"):
        PBGNetClassifier().fit(X, **given)


@pytest.mark.parametrize("seed", range(5))
def test_innocent_tables_pass(seed):
    rng, (X, y) = np.random.default_rng(seed), blobs(1000, seed=seed)
    idle = pd.DataFrame(X).assign(day=pd.date_range("2020", periods=1000), postcode=rng.integers(10_000, 10_150, 1000))
    by_label, by_feature, few = np.argsort(y), np.argsort(X[:, 0]), rng.integers(3, size=(2000, 4))
    town, kind, born = rng.integers(40, size=1000), rng.integers(25, size=2000), rng.integers(-9000, 9000, 1000)
    for rows, labels in [
        (idle, y),
        (idle.assign(day=idle["day"].to_numpy()[np.argsort(by_label)]).iloc[by_label], y[by_label]),
        (X[by_feature][:, [0, 0, 1]], X[by_feature, 0] > 1),
        (few, few[:, 0] + rng.integers(2, size=2000) > 1),
        (rng.normal(size=(25, 5))[kind], kind % 2),
        (
            pd.DataFrame(X + rng.normal(size=(8, 5))[town % 8] * 2).assign(kind=list(map(chr, 65 + town % 8))),
            rng.random(1000) < 0.15 + 0.7 * (town % 2),
        ),
        (idle.assign(town=[f"town {k}" for k in town]), town % 2),
        (idle.assign(born=pd.to_datetime(born, unit="D")), born > 0),
    ]:
        assert not copies_in(rows, labels)


@pytest.mark.parametrize("load", ["load_iris", "load_wine", "load_breast_cancer", "load_digits"])
def test_scikit_learns_data_sets_pass(load):
    copies_in(*getattr(datasets, load)(return_X_y=True))
    assert not PBGNetClassifier((), **QUICK).fit(*getattr(datasets, load)(return_X_y=True)).certificate_.independent


FILES = [f"{group}/{name}.csv.gz" for group in ("tables", "text") for name in GROUPS[group]]


@pytest.mark.parametrize("name", [*FILES, "clinical/flchain.csv", "adult/adult.data"])
def test_real_tables_pass_as_they_come_and_shuffled(name, data_dir):
    frame = pd.read_csv(data_dir / name, header=None if "adult" in name else 0)
    natural_repeats = {"hypothyroid", "letter", "magic", "phoneme", "segment", "spambase", "splice", "sms"}
    for rows in (frame, frame.sample(frac=1, random_state=0)):
        assert not copies_in(rows.iloc[:, :-1], rows.iloc[:, -1]) or name.split("/")[1][:-7] in natural_repeats


@pytest.mark.parametrize(
    ("name", "advice"), [("clinical/pbcseq.csv", "--groups patient"), ("ordered/electricity.csv.gz", "--time time")]
)
def test_real_visits_and_a_real_series_are_stopped(name, advice, data_dir):
    frame = pd.read_csv(data_dir / name)
    with pytest.raises(DependentRowsError, match=advice) as stop:
        PBGNetClassifier().fit(frame.drop(columns="label"), frame["label"])
    assert ("--groups" in str(stop.value)) != ("--time" in str(stop.value))
