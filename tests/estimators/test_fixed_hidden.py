"""A random prior's untrained hidden layer, on a table that needs it."""

import numpy as np
import pandas as pd
import pytest

from pbgnet import PBGNetClassifier, load, refit, save
from pbgnet.export import export_onnx
from pbgnet.pacbayes.fixed_layers import FixedGaussianLayer, FixedHiddenLayer
from pbgnet.tables.sample import Sample
from pbgnet.training.encoders import Style, fit_encoder
from pbgnet.verify import verify

SETTINGS = {"prior": "random", "epochs": 40, "random_state": 0}


def crossed(n, seed=0):
    """The class is the sign of a product, which no sum over the columns can tell."""
    rng = np.random.default_rng(seed)
    u, v = rng.normal(size=(2, n))
    X = pd.DataFrame({"u": np.where(rng.random(n) < 0.02, np.nan, u), "v": v, "kind": rng.choice(["a", "b"], n)})
    return X, np.where(u * v > 0, "same", "other")


@pytest.mark.parametrize("deploy", ["posterior", "network"])
def test_it_wins_saves_verifies_refits_and_exports(tmp_path, deploy):
    (X, y), (new, truth) = crossed(950), crossed(4000, seed=1)
    model = PBGNetClassifier(deploy=deploy, **SETTINGS).fit(X, y)
    assert model.model_.backbone.title == "fixed hidden units"
    assert model.gibbs_risk(new, truth) < model.certificate_.gibbs_bound < 0.3
    save(model, tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", X, y).failures == [] and refit(tmp_path / "m.pbg", X, y).same
    assert np.array_equal(load(tmp_path / "m.pbg").predict_proba(new), model.predict_proba(new))
    runtime = pytest.importorskip("onnxruntime")
    exported = export_onnx(model, X, y, tmp_path / "m.onnx")
    (labels,) = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(["label"], exported.inputs(new))
    assert labels.tolist() == exported.predict(new).tolist()


def test_no_bound_row_shapes_it(monkeypatch):
    layers, fit = [], FixedHiddenLayer.fit
    monkeypatch.setattr(FixedHiddenLayer, "fit", lambda *given: layers.append(fit(*given)) or layers[-1])
    (X, y), (other, _) = crossed(1200), crossed(1200, seed=1)
    quick = SETTINGS | {"epochs": 1}
    bound = np.isin(np.arange(len(X)), PBGNetClassifier(**quick).fit(X, y).bound_rows_)
    for replaced in (bound, ~bound):
        PBGNetClassifier(**quick).fit(pd.concat([X[~replaced], other[replaced]]).sort_index(), y)
    first, new_bound_rows, new_prior_rows = (layer.arrays["0.layers.0.bias"] for layer in layers)
    assert np.array_equal(first, new_bound_rows) and not np.array_equal(first, new_prior_rows)


def test_a_text_beside_it_and_a_transfer_from_it(tmp_path):
    (X, y), (later, later_y) = crossed(1200), crossed(300, seed=1)
    words = np.random.default_rng(0).choice(["late", "parcel", "never", "came", "thanks", "again"], (1200, 8))
    words[:, 0] = y
    for rows, labels, settings in (
        (X.assign(note=[" ".join(row) for row in words]), y, SETTINGS),
        (later, later_y, {"prior": PBGNetClassifier(**SETTINGS).fit(X, y), "random_state": 0}),
    ):
        model = PBGNetClassifier(**settings).fit(rows, labels)
        save(model, tmp_path / "m.pbg")
        assert model.score(rows, labels) > 0.85 and verify(tmp_path / "m.pbg", rows, labels).failures == []


def test_its_bends_do_not_give_the_prior_rows_away():
    X = np.random.default_rng(0).normal(size=(12, 3))
    (layer,) = FixedHiddenLayer(0).fit(Sample(X, np.arange(12) % 2, np.arange(2)).split(0, 11)[0]).parts
    weight, bias = layer.arrays["layers.0.weight"][0], layer.arrays["layers.0.bias"][0]
    at_rows = layer.encoder.transform(X) @ weight.T + bias
    assert (np.abs(at_rows).min(0) < 1e-4).mean() < 0.05


def rings(n, seed=0):
    """Two rings in a plane, among too many columns for ReLU units."""
    X = np.random.default_rng(seed).normal(size=(n, 2))
    return X @ np.random.default_rng(0).normal(size=(2, 120)), (np.hypot(*X.T) * 1.2).astype(int) % 2


def test_gaussian_units_win_on_tangled_classes_and_verify_and_export(tmp_path):
    (X, y), (new, truth) = rings(3000), rings(4000, seed=1)
    model = PBGNetClassifier(**SETTINGS | {"deploy": "network"}).fit(X, y)
    assert (
        model.model_.backbone.title == "fixed Gaussian units"
        and 1 - model.score(new, truth) < model.certificate_.prediction_bound < 0.4
    )
    save(model, tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", X, y).failures == []
    runtime, exported = pytest.importorskip("onnxruntime"), export_onnx(model, X, y, tmp_path / "m.onnx")
    (labels,) = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(["label"], exported.inputs(new))
    assert labels.tolist() == model.predict(new).tolist()


def test_no_gaussian_unit_sits_on_a_row_even_if_rows_repeat():
    X = np.repeat(np.random.default_rng(0).normal(size=(60, 3)), 3, axis=0)
    (layer,) = FixedGaussianLayer(1.0, 8).fit(Sample(X, np.arange(180) % 2, np.arange(2)).split(0, 179)[0]).parts
    assert np.abs(layer.encoder.transform(X)[:, None] - layer.arrays["centres"]).max(2).min() > 0.01


@pytest.mark.parametrize("columns", [150, 300])
def test_principal_axes_do_not_span_the_few_rows_that_they_came_from(columns):
    X = (np.random.default_rng(0).random((50, columns)) < 0.3) * 1.0
    encoder = fit_encoder(X, None, Style(rotate=True, least_variance_kept=0.0))
    rows, leading = encoder.features(X), encoder.basis[:, :49]
    assert np.linalg.norm(rows - rows @ leading @ leading.T, axis=1).min() > 1
