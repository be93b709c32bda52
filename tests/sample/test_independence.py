import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets

from pbgnet.data.datasets import load_adult, load_mnist
from pbgnet.errors import DataWarning
from pbgnet.sample.independence import warn_if_dependent

# A test that expects silence fails on any warning.
pytestmark = pytest.mark.filterwarnings("error")
CONTAINERS = [np.asarray, pd.DataFrame, sparse.csr_matrix]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("n", [100, 30_000])
def test_copied_rows_are_noticed(container, n):
    X = np.tile(np.random.default_rng(0).normal(size=(n, 4)), (2, 1))
    with pytest.warns(DataWarning, match=r"About (4[7-9]|5[0-3])% of the rows"):
        warn_if_dependent(container(X), X[:, 0] > 0)


@pytest.mark.parametrize("container", CONTAINERS)
def test_few_discrete_columns_explain_their_copies(container):
    X = np.random.default_rng(0).integers(0, 3, (2000, 4))
    warn_if_dependent(container(np.hstack([X, X[:, :2]])), X[:, 0])


def test_a_repeated_id_is_noticed():
    frame = pd.DataFrame({"patient_id": np.arange(100), "x": np.random.default_rng(0).normal(size=100)})
    warn_if_dependent(frame, np.zeros(100, int))
    with pytest.warns(DataWarning, match=r"'patient_id'.*only 25 values"):
        warn_if_dependent(frame.assign(patient_id=np.arange(100) // 4), np.zeros(100, int))


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_breast_cancer, datasets.load_digits])
def test_quiet_on_small_real_data(load):
    warn_if_dependent(*load(return_X_y=True))


@pytest.mark.parametrize("load", [load_adult, load_mnist])
def test_quiet_on_the_benchmarks(load, data_dir):
    X, y = load(data_dir)
    warn_if_dependent(X, pd.factorize(y)[0])
