import warnings

import numpy as np
import pytest
from samples import QUICK, blobs, table

import pbgnet
from pbgnet.errors import DataWarning


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "m.pbg"
    pbgnet.save(pbgnet.PBGNetClassifier((), **QUICK).fit(*table()), path)
    return pbgnet.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colour": "R"}, "'colour' has changed: 100% of its cells are unknown categories, against 0% .* 'r'"),
        ({"colour": None}, "'colour' has changed: 100% of its cells are missing, against 0%"),
        ({"weight": np.nan}, r"'weight' has changed: 100% of its cells are missing, against \d+%"),
        ({"size": lambda X: X["size"] * 12}, "'size' has changed: 100% of its cells are outside its usual range"),
        ({"size": lambda X: X["size"] / 100}, "'size' has changed: 100% of its cells are outside its usual range"),
    ],
)
def test_a_changed_column_is_named(model, change, message):
    with pytest.warns(DataWarning, match=message) as caught:
        model.predict(table(20, seed=1)[0].assign(**change))
    assert len(caught) == 1


def test_fresh_rows_and_single_rows_draw_no_warning(model):
    with warnings.catch_warnings(action="error"):
        for seed in range(1, 101):
            model.predict(table([1, 3, 10, 100, 3000][seed % 5], seed)[0])
        model.predict(table(1)[0].assign(size=500.0, colour="teal", weight=np.nan))


def test_a_column_with_many_rare_categories_draws_none():
    def rows(count, seed):
        X, y = table(count, seed)
        return X.assign(colour=np.random.default_rng(seed).zipf(1.2, count).astype(str)), y

    model = pbgnet.PBGNetClassifier((), prior_fraction=0.9, column_types={"colour": "category"}, **QUICK)
    with warnings.catch_warnings(action="ignore"):
        model.fit(*rows(200, 0))
    with warnings.catch_warnings(action="error"):
        model.predict(rows(3000, 1)[0])


def test_an_arrays_columns_are_watched_too():
    X, y = blobs()
    with pytest.warns(DataWarning, match="'column 2' has changed"):
        pbgnet.PBGNetClassifier((), **QUICK).fit(X, y).predict(X * [1, 100, 1, 1, 1])
