from contextlib import suppress
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import torch
from samples import blobs, images, notes, table
from scipy import sparse
from storage.model_files import each_number_nudged, editable

import pbgnet
from pbgnet import PickToLearnClassifier
from pbgnet.bounds import compression_bound
from pbgnet.errors import DataWarning, InputError, ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.picking import fit as fitting
from pbgnet.picking import rounds as picking
from pbgnet.report import write_report
from pbgnet.storage.model_file import validated
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def failed(model, X, y):
    return {
        check.name
        for check in verify(model if hasattr(model, "tensors") else to_model_file(model), X, y).checks
        if not check.ok
    }


@pytest.mark.parametrize(
    ("k", "n", "delta"),
    [(0, 1, 0.05), (0, 50, 0.05), (7, 60, 1e-9), (59, 60, 0.5), (124, 2310, 0.002), (999, 6000, 0.05)],
)
def test_the_bound_is_just_above_the_root_of_the_papers_formula(k, n, delta):
    def formula(epsilon):
        terms = (mpmath.binomial(m, k) / (1 - mpmath.mpf(epsilon)) ** (n - m) for m in range(k, n))
        return delta / mpmath.mpf(n) * mpmath.fsum(terms) / mpmath.binomial(n, k)

    with mpmath.workdps(40):
        bound = compression_bound(k, n, delta)
        assert formula(bound - 1e-9) < 1 <= formula(bound)
    assert compression_bound(n, n, delta) == 1


def last_stop(X, y, sizes):
    return list(picking.run_rounds(picking.Learner.blank(X.shape[1], 3), lambda part: X[part], y, sizes))[-1]


def is_same_on_a_subset():
    X, y = blobs(900, classes=3)
    whole = last_stop(X, y, sizes := picking.round_sizes(900, 0)[:48])
    kept = np.union1d(whole.rows, np.arange(0, 900, 3))
    part = last_stop(X[kept], y[kept], sizes)
    return np.array_equal(kept[part.rows], whole.rows) and np.array_equal(part.learner.weights, whole.learner.weights)


def test_a_run_on_any_subset_that_keeps_the_picks_is_the_same_run(monkeypatch):
    assert is_same_on_a_subset()
    honest = picking.run_rounds

    def centred(learner, features, *rest):
        return honest(learner, lambda part: features(part) - features(slice(None)).mean(0), *rest)

    monkeypatch.setattr(picking, "run_rounds", centred)
    assert not is_same_on_a_subset()


def test_the_picks_and_the_other_errors_are_counted():
    X, y = blobs(500)
    model = PickToLearnClassifier(random_state=0).fit(X, y)
    rows, claim = model.bound_rows_, model.certificate_.claim()
    kept = {*rows[model.model_.picks.arrays["rows"]], *rows[model.predict(X[rows]) != y[rows]]}
    assert (claim.n, claim.evidence.errors) == (400, len(kept))
    assert (
        claim.bound
        == compression_bound(len(kept), 400, 0.05 / claim.evidence.stops)
        > 1 - model.score(*blobs(5000, seed=1))
    )


def wide():
    X, y = blobs(200, classes=3)
    return sparse.hstack([sparse.random_array((200, 5000), density=0.001, random_state=0), sparse.csr_array(X)]), y


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (table, {}),
        (notes, {}),
        (wide, {}),
        (images, {}),
        (images, {"backbone": "cnn"}),
        (blobs, {"preprocessor": None}),
    ],
    ids=["table", "text", "sparse", "images", "cnn", "as they are"],
)
def test_it_saves_verifies_refits_and_exports(rows, settings, tmp_path):
    X, y = rows()
    model = PickToLearnClassifier(**settings, random_state=0).fit(X, y)
    assert (model.certificate_.n == len(y)) == (settings in ({}, {"preprocessor": None}) and rows in (images, blobs))
    with pytest.warns(DataWarning, match=r"holds \d+ of its training rows"):
        pbgnet.save(model, tmp_path / "m.pbg")
    assert np.array_equal(pbgnet.load(tmp_path / "m.pbg").predict_proba(X), model.predict_proba(X))
    assert not failed(model, X, y) and pbgnet.refit(tmp_path / "m.pbg", X, y).ok
    runtime, exported = pytest.importorskip("onnxruntime"), export_onnx(model, X, y, tmp_path / "m.onnx")
    labels, scores = runtime.InferenceSession(tmp_path / "m.onnx").run(["label", "scores"], exported.inputs(X))
    assert labels.tolist() == model.predict(X).tolist() and scores == pytest.approx(model.predict_proba(X))
    assert "of its training rows" in str(exported.certificate)


def test_a_users_own_backbone_the_report_and_a_check(tmp_path):
    (X, y), module = images(), torch.nn.Flatten()
    model = PickToLearnClassifier(module, random_state=0).fit(X, y)
    assert verify(to_model_file(model), X, y, backbone=lambda rows: rows.reshape(len(rows), -1)).ok
    write_report(model, tmp_path / "m.html")
    assert "of its training rows" in (tmp_path / "m.html").read_text() and "of its training rows" in str(
        model.certificate_
    )
    assert not pbgnet.check(model, *images(seed=1)).contradicted


def test_a_run_that_chose_its_picks_fails_to_verify(monkeypatch):
    X, y = blobs(400)
    honest = picking.run_rounds

    def from_the_end(learner, features, labels, sizes, copies):
        for stop in honest(learner, lambda part: features(slice(None))[::-1][part], labels[::-1], sizes):
            yield replace(stop, rows=len(labels) - 1 - stop.rows)

    monkeypatch.setattr(fitting, "run_rounds", from_the_end)
    assert failed(PickToLearnClassifier(random_state=0).fit(X, y), X, y) == {"rounds that pick other rows"}


def test_a_last_layer_that_learned_from_other_rows_fails_to_verify(monkeypatch):
    X, y = blobs(400)
    original = validated(to_model_file(PickToLearnClassifier(random_state=0).fit(X, y)))
    for name in original.tensors:
        if name.startswith(("deployed.layers", "deployed.picked")):
            file = editable(original)
            file.tensors[name] = file.tensors[name] + (1 if file.tensors[name].dtype.kind == "i" else 1e-4)
            with suppress(ModelFileError):
                assert failed(file, X, y), name
    for place, file in each_number_nudged(original):
        with suppress(ModelFileError):
            assert failed(file, X, y), place


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (100, 5e6)])
def test_the_columns_scale_and_offset_change_neither_the_bound_nor_the_checks(scale, offset, monkeypatch):
    (X, y), model = blobs(300), PickToLearnClassifier(preprocessor=None, random_state=0)
    bound, X = model.fit(X, y).certificate_.prediction_bound, X * scale + offset
    assert model.fit(X, y).certificate_.prediction_bound == pytest.approx(bound, rel=0.2) and not failed(model, X, y)
    honest = picking.run_rounds  # now from rows that were all moved towards their class
    monkeypatch.setattr(
        fitting,
        "run_rounds",
        lambda start, rows, y, sizes, _: honest(start, lambda k: rows(k) + 0.01 * scale * np.eye(2, 5)[y[k]], y, sizes),
    )
    assert "picked rows" in failed(model.fit(X, y), X, y)


def test_rows_that_were_pasted_gain_nothing():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(100, 30)), (6, 1)), np.tile(rng.integers(2, size=100), 6)
    model = PickToLearnClassifier(preprocessor=None, random_state=0).fit(X, y)
    assert (
        model.certificate_.prediction_bound
        > 0.5
        > model.set_params(independent=True).fit(X, y).certificate_.prediction_bound
    )
    assert not failed(model.set_params(independent=False).fit(X, y), X, y)


@pytest.mark.parametrize("units", [{"groups": np.arange(200) // 2}, {"time": "row-order"}])
def test_groups_and_times_are_refused(units):
    with pytest.raises(InputError, match="covers neither groups nor times"):
        PickToLearnClassifier().fit(*blobs(), **units)
