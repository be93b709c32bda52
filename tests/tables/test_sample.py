"""The split, and lining up rows with a schema."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, blobs
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

from pbgnet import PBGNetClassifier
from pbgnet.errors import InputError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.tables import sample as module
from pbgnet.tables.columns import Column
from pbgnet.tables.rows import dense
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Schema
from pbgnet.verify import verify

X = np.arange(1.0, 61.0).reshape(20, 3) * np.pi
LABELS, CLASSES = np.arange(20) % 2, np.array(["a", "b"])
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])


@CONTAINERS
@pytest.mark.parametrize("copied_cells", [0, 1000])
def test_no_index_of_one_half_reaches_the_other(monkeypatch, container, copied_cells):
    monkeypatch.setattr(module, "_MOST_COPIED_CELLS", copied_cells)
    prior, bound = Sample(container(X), LABELS, CLASSES).split(seed=3, prior_rows=8)
    order = module.shuffled(20, 3)
    for half, rows in ((prior, order[:8]), (bound, order[8:]), (prior[2:100], order[2:8])):
        for which in (slice(None), slice(-100, 100), np.array([-1, 0])):
            assert np.array_equal(dense(half.take(which)), X[rows[which]])
        assert np.array_equal(half.labels, LABELS[rows])
        with pytest.raises(IndexError):
            half.take(np.array([len(half)]))


@CONTAINERS
def test_a_prior_half_holds_no_bound_cell(container):
    prior, _ = Sample(container(X), LABELS, CLASSES).split(seed=3, prior_rows=8)
    held = pickle.dumps(prior)
    assert all(cell.tobytes() in held for cell in X[module.shuffled(20, 3)[:8]].ravel())
    assert not any(cell.tobytes() in held for cell in X[module.shuffled(20, 3)[8:]].ravel())


def test_tables_and_arrays_are_lined_up_alike():
    frame = pd.DataFrame(X, columns=["id", "Net pay", "age"])
    columns = (Column("age", "number"), Column("net_pay", "number"))
    schema = replace(Schema.of(frame, CLASSES), columns=columns)
    for rows in (frame.iloc[:, ::-1].rename(columns=str.upper).assign(z=0), pd.DataFrame(X), X, sparse.coo_matrix(X)):
        assert schema.align(rows).equals(frame)
    assert schema.align(frame.drop(columns="id"))["id"].isna().all()
    with pytest.raises(InputError, match="lacks the column 'id'"):
        schema.align(frame.drop(columns="id"), training=True)
    with pytest.raises(InputError, match="X has 2 features"):
        schema.align(X[:, :2])


def test_images_are_reshaped_but_moved_only_where_a_fingerprint_will_tell():
    images = np.arange(120.0).reshape(4, 5, 2, 3)
    schema, moved = Schema.of(images, CLASSES), np.moveaxis(images, 3, 1)
    for rows in (images.reshape(4, -1), pd.DataFrame(images.reshape(4, -1))):
        assert np.array_equal(schema.align(rows), images)
    assert np.array_equal(schema.align(moved, training=True), images)
    with pytest.raises(InputError, match="Transpose X"):
        schema.align(moved)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("preprocessor", ["auto", PCA(2)])
def test_a_chain_of_transfers_predicts_with_the_columns_that_it_was_certified_on(preprocessor):
    def table(seed, order):
        cells, y = blobs(columns=3, seed=seed)
        return pd.DataFrame(cells, columns=list("abc"))[list(order)], y

    first = PBGNetClassifier((), preprocessor=preprocessor, **QUICK).fit(*table(1, "abc"))
    second = PBGNetClassifier(prior=first, **QUICK).fit(*table(2, "bca"))
    frame, y = table(3, "bca")
    third = PBGNetClassifier(prior=second, **QUICK).fit(frame.to_numpy(), y)
    for model, (rows, labels) in ((second, table(2, "bca")), (third, (frame.to_numpy(), y))):
        on_bound_rows = model.gibbs_risk(np.asarray(rows)[model.bound_rows_], labels[model.bound_rows_])
        assert on_bound_rows == pytest.approx(model.certificate_.empirical_risk, abs=1e-6) and on_bound_rows < 0.2


@dataclass
class Doubling(BaseEstimator):
    """As a dataclass, it cannot be hashed."""

    factor: float = 2.0

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return self.factor * np.asarray(X)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("preprocessor", ["auto", Doubling()], ids=["auto", "transformer"])
@pytest.mark.parametrize(
    ("names", "later"), [("abcd", (2, 2)), ("abcd", [0, 1, 2, 3]), ([0, 1, 2, 3], ["a", 1, "c", 3])]
)
def test_a_transfer_to_rows_without_names_goes_by_position(preprocessor, names, later):
    first, (cells, y) = blobs(columns=4, seed=1), blobs(columns=4)
    source = PBGNetClassifier((), preprocessor=preprocessor, **QUICK).fit(
        pd.DataFrame(first[0], columns=list(names)), first[1]
    )
    rows = cells.reshape(-1, *later) if isinstance(later, tuple) else pd.DataFrame(cells, columns=later)
    model = PBGNetClassifier(prior=source, **QUICK).fit(rows, y)
    assert model.score(rows, y) > 0.85 and not hasattr(model, "feature_names_in_")
    assert preprocessor != "auto" or verify(to_model_file(model), rows, y).failures == []
