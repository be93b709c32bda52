"""A random prior's automatic search correlates each unit's weights and bias."""

import numpy as np
import pytest
import torch
from samples import QUICK, blobs
from storage.model_files import editable, write_unchecked

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, save
from pbgnet.errors import ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.estimators.refitting import refit
from pbgnet.export import export_onnx
from pbgnet.limits import MAX_CORRELATED_INPUTS
from pbgnet.pacbayes import training
from pbgnet.pacbayes.layers import GaussianLayer
from pbgnet.storage.model_file import VERSION
from pbgnet.verify import verify

AXES = "network.layers.0.axes"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = QUICK | {"prior": "random"}
KINDS = [(PBGNetClassifier, 2), (PBGNetClassifier, 3), (GaussianNetClassifier, 2)]


def moving_together(classes=2):
    """Columns that share most of their noise, so that a posterior has wide axes and narrow ones."""
    rng = np.random.default_rng(0)
    y, shared = rng.integers(classes, size=1000), rng.normal(size=(1000, 1))
    return shared + 0.3 * rng.normal(size=(1000, 12)) + 0.6 * np.tile(np.eye(classes), 12 // classes)[y], y


@pytest.mark.parametrize("deploy", ["posterior", "network"])
@pytest.mark.parametrize(("kind", "classes"), KINDS)
def test_they_are_saved_and_verified(tmp_path, kind, classes, deploy):
    X, y = blobs(classes=classes)
    model = kind(deploy=deploy, **RANDOM).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert np.array_equal(load(tmp_path / "m.pbg").predict_proba(X), model.predict_proba(X))
    assert AXES in to_model_file(model).tensors and verify(tmp_path / "m.pbg", X, y).ok


@pytest.mark.parametrize(("kind", "classes"), KINDS)
def test_swapped_axes_keep_the_kl_but_not_the_risk(kind, classes):
    """The risk must change by far more than its sampling does, or the two counts could agree by chance."""
    X, y = moving_together(classes)
    file = editable(to_model_file(kind(preprocessor=None, **RANDOM | {"epochs": 60}).fit(X, y)))
    assert verify(file, X, y).ok
    file.tensors[AXES] = file.tensors[AXES][..., ::-1].copy()
    checks = {check.name: check for check in verify(file, X, y).checks}
    kl, risk = checks["KL"], checks["empirical risk"]
    # Rounded axes differ a little in length, so the KL's last digits move, and its own check may go either way.
    assert kl.recomputed == pytest.approx(kl.recorded, abs=1e-3)
    assert not risk.ok and risk.recomputed > risk.recorded + 0.03


def test_they_export_transfer_and_refit(tmp_path):
    pytest.importorskip("onnx")
    X, y = blobs()
    model = PBGNetClassifier(**RANDOM).fit(X, y)
    assert export_onnx(model, X, y, tmp_path / "net.onnx").certificate.bound < 0.4
    assert AXES not in to_model_file(PBGNetClassifier(**QUICK | {"prior": model}).fit(*blobs(seed=1))).tensors
    file = editable(to_model_file(model))
    file.tensors[AXES] = -file.tensors[AXES]  # they are the posterior's, so another run may find others
    assert refit(write_unchecked(file, tmp_path / "m.pbg", VERSION), X, y).same


@pytest.mark.parametrize("kind", [PBGNetClassifier, GaussianNetClassifier])
def test_noise_that_only_rounding_makes_certifies_nothing(monkeypatch, kind):
    """The rows lie exactly along two narrow axes, where every draw is wrong. Rounding leaks in the wide axes' noise."""
    rng, (c, s) = np.random.default_rng(0), np.array([np.cos(0.7), np.sin(0.7)]) / 2**0.5
    y, sizes = rng.integers(2, size=2000), rng.uniform(1, 2, (2000, 2))
    X, train = np.tile(sizes * np.column_stack([2 * y - 1, np.full(2000, 1e-3)]), 2), training.train_on_bound

    def crafted(*arguments):
        posterior = train(*arguments)
        (layer,) = posterior.network.stack
        axes = torch.tensor([[c, s, -c, -s], [-s, c, s, -c], [c, s, c, s], [-s, c, -s, c]]).float().T
        layer.axes = torch.block_diag(axes, torch.ones(1, 1))[None]
        layer.weight.log_std.data = torch.tensor([[0.0, 0, -59, -59]])
        layer.weight.mean.data = torch.tensor([[-1e-23, 0, -1e-23, 0]])
        layer.bias.mean.data.zero_(), layer.bias.log_std.data.fill_(-59)
        return posterior

    monkeypatch.setattr(training, "train_on_bound", crafted)
    model = kind((), preprocessor=None, **RANDOM | {"epochs": 1})
    assert model.fit(X, y).certificate_.gibbs_bound == 1
    monkeypatch.setattr(GaussianLayer, "rounding_error", lambda layer: 0.0)
    assert "output error" in {
        check.name for check in verify(to_model_file(model.fit(X, y)), X, y).checks if not check.ok
    }


def test_a_wider_model_keeps_independent_weights_and_the_search_lists_only_parameters():
    model = PBGNetClassifier(preprocessor=None, **RANDOM).fit(*blobs(60, MAX_CORRELATED_INPUTS + 1))
    assert AXES not in to_model_file(model).tensors
    assert model.search_results_[0]["settings"].keys() <= model.get_params().keys()


@pytest.mark.full_size
def test_they_tighten_the_bound_where_columns_move_together():
    X, y = moving_together()
    settings = {"prior": "random", "preprocessor": None, "random_state": 0}
    named, automatic = PBGNetClassifier((), **settings).fit(X, y), PBGNetClassifier(**settings).fit(X, y)
    assert AXES not in to_model_file(named).tensors and AXES in to_model_file(automatic).tensors
    assert automatic.certificate_.gibbs_bound < 0.9 * named.certificate_.gibbs_bound


@pytest.mark.parametrize(
    ("settings", "stretch", "message"),
    [
        ({}, 1.01, "not orthogonal"),
        ({"learn_variance": False}, 1, "unknown"),
    ],
)
def test_a_file_is_refused_if_the_checks_do_not_cover_its_axes(tmp_path, settings, stretch, message):
    model = PBGNetClassifier(**RANDOM | settings).fit(*blobs())
    file = editable(to_model_file(model))
    file.tensors[AXES] = stretch * np.eye(model.model_.posterior.architecture.sizes[0] + 1, dtype=np.float32)[None]
    with pytest.raises(ModelFileError, match=message):
        load(write_unchecked(file, tmp_path / "m.pbg", VERSION))


def test_a_file_is_refused_if_its_noise_was_known_before_its_axes(tmp_path):
    file = editable(to_model_file(PBGNetClassifier(**RANDOM).fit(*blobs())))
    file.header["fit"]["noise"] = "seed"
    with pytest.raises(ModelFileError, match="not keyed"):
        load(write_unchecked(file, tmp_path / "m.pbg", VERSION))
