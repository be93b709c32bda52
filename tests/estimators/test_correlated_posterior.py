"""A random prior's automatic search gives its linear models correlated weights."""

import numpy as np
import pytest
from samples import QUICK, blobs
from scipy import stats
from storage.model_files import editable, write_unchecked

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, save
from pbgnet.errors import ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.estimators.refitting import refit
from pbgnet.export import export_onnx
from pbgnet.storage import VERSION
from pbgnet.storage.layout import AXES
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = QUICK | {"prior": "random"}


@pytest.mark.parametrize("deploy", ["posterior", "network"])
@pytest.mark.parametrize(
    ("kind", "classes"), [(PBGNetClassifier, 2), (PBGNetClassifier, 3), (GaussianNetClassifier, 2)]
)
def test_they_are_saved_verified_and_cannot_be_swapped(tmp_path, kind, classes, deploy):
    X, y = blobs(classes=classes)
    model = kind(deploy=deploy, **RANDOM).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert np.array_equal(load(tmp_path / "m.pbg").predict_proba(X), model.predict_proba(X))
    assert verify(tmp_path / "m.pbg", X, y).ok
    file = editable(to_model_file(model))
    file.tensors[AXES] = stats.ortho_group.rvs(len(file.tensors[AXES]), random_state=0).astype(np.float32)
    assert not verify(file, X, y).ok


def test_they_export_transfer_and_refit(tmp_path):
    pytest.importorskip("onnx")
    X, y = blobs()
    model = PBGNetClassifier(**RANDOM).fit(X, y)
    assert export_onnx(model, X, y, tmp_path / "net.onnx").certificate.bound < 0.4
    assert AXES not in to_model_file(PBGNetClassifier(**QUICK | {"prior": model}).fit(*blobs(seed=1))).tensors
    save(model, tmp_path / "m.pbg")
    assert refit(tmp_path / "m.pbg", X, y).ok


def test_they_tighten_the_bound_where_columns_move_together():
    rng = np.random.default_rng(0)
    y, shared = rng.integers(2, size=1000), rng.normal(size=(1000, 1))
    X = shared + 0.3 * rng.normal(size=(1000, 12)) + 0.6 * np.outer(y, np.resize([1, -1], 12))
    settings = {"prior": "random", "preprocessor": None, "random_state": 0}
    named, automatic = PBGNetClassifier((), **settings).fit(X, y), PBGNetClassifier(**settings).fit(X, y)
    assert AXES not in to_model_file(named).tensors and AXES in to_model_file(automatic).tensors
    assert automatic.certificate_.bound < 0.9 * named.certificate_.bound


@pytest.mark.parametrize(
    ("settings", "stretch", "message"),
    [
        ({}, 1.01, "not orthogonal"),
        ({"hidden_layer_sizes": (3,)}, 1, "unknown"),
        ({"learn_variance": False}, 1, "unknown"),
    ],
)
def test_a_file_is_refused_if_the_checks_do_not_cover_its_axes(tmp_path, settings, stretch, message):
    model = PBGNetClassifier(**RANDOM | settings).fit(*blobs())
    file = editable(to_model_file(model))
    file.tensors[AXES] = stretch * np.eye(model.model_.architecture.sizes[0], dtype=np.float32)
    with pytest.raises(ModelFileError, match=message):
        load(write_unchecked(file, tmp_path / "m.pbg", VERSION))
