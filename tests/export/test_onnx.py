"""ONNX Runtime gives our predictions."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from networks import classify, sign_predictor
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from pbgnet.export import export_onnx
from pbgnet.training.encoders import Style, affine_encoder, fit_encoder

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def session(model):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def graph_features(encoder, cells):
    from pbgnet.export.graph import build_model

    tree = sign_predictor([np.ones((1, encoder.width(cells.shape[1])))], [[0.0]], encoder)
    model = build_model(tree, None, cells.shape[1], np.arange(2), "", {})
    model.graph.output.append(onnx.helper.make_tensor_value_info("features", onnx.TensorProto.DOUBLE, None))
    return session(model.SerializeToString()).run(["features"], {"cells": cells})[0]


def run(path, cells):
    return session(str(path)).run(["label"], {"cells": cells})[0]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("hidden", [(), (5,), (4, 3), (4, 3, 5)])
def test_tables_with_missing_cells_and_unseen_categories(table, fit, tmp_path, hidden, classes):
    X, y = table(classes=classes)
    path = tmp_path / "net.onnx"
    exported = export_onnx(fit(X, y, hidden), X, y, path)
    onnx.checker.check_model(str(path), full_check=True)
    new = table(2000, seed=1)[0]
    new.loc[::7, "colour"], new.loc[::11, "noise"], new.loc[::13, "size"] = "mauve", np.nan, 1e300
    new.loc[::17, "day"] = ""
    ours = exported.predict(new[new.columns[::-1]])
    assert len(set(ours)) > 1
    assert run(path, exported.cells(new)).tolist() == ours.tolist()
    assert run(path, exported.cells(new[:1])).tolist() == ours[:1].tolist()
    assert run(path, np.empty((0, 4))).shape == (0,)


def test_the_metadata_is_enough_to_build_the_input(table, fit, tmp_path):
    X, y = table()
    model = fit(X, y)
    exported = export_onnx(model, X, y, tmp_path / "net.onnx")
    found = session(str(tmp_path / "net.onnx"))
    metadata = {key: json.loads(text) for key, text in found.get_modelmeta().custom_metadata_map.items()}
    readers = {
        "number": lambda cells, column: cells,
        "date": lambda cells, column: (pd.to_datetime(cells) - pd.Timestamp(0)).dt.days,
        "category": lambda cells, column: cells.str.lower().map({c: i for i, c in enumerate(column["categories"])}),
    }
    columns = metadata["pbgnet.columns"]
    assert [column["name"] for column in columns] == ["size", "colour", "noise", "day"]
    cells = np.column_stack([readers[column["kind"]](X[column["name"]], column) for column in columns])
    indices = found.run(["class_index"], {"cells": cells})[0]
    assert [metadata["pbgnet.labels"][i] for i in indices] == exported.predict(X).tolist()
    assert metadata["pbgnet.certificate"] == exported.certificate.to_dict()
    assert metadata["pbgnet.data"]["fingerprint"] == model.model_.fit.fingerprint
    assert found.get_modelmeta().description == exported.certificate.details()


@pytest.mark.parametrize(
    ("form", "preprocessor", "labels"),
    [
        ("array", None, [-3, 7]),
        ("array", "standard", [False, True]),
        ("array", StandardScaler(), [0.5, 1.5]),
        ("images", "auto", np.array([3, 7], object)),
        ("sparse", "auto", np.array([3, 7], np.uint8)),
        ("wide", "auto", np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")),
    ],
)
def test_arrays_and_kinds_of_labels(fit, tmp_path, form, preprocessor, labels):
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(200, 8)).astype(np.float32)
    y = np.asarray(labels)[(flat[:, 0] > 0).astype(int)]
    flat[rng.random(flat.shape) < 0.05] = np.nan
    if form == "wide":
        flat = np.pad(flat, [(0, 0), (0, 5000)])
    X = {"array": flat, "images": flat.reshape(-1, 2, 2, 2)}.get(form, sparse.csr_array(flat))
    exported = export_onnx(fit(X, y, (3,), preprocessor=preprocessor), X, y, tmp_path / "net.onnx")
    ours = exported.predict(X)
    assert len(set(ours)) == 2
    assert np.array_equal(exported.cells(X), flat, equal_nan=True)
    expected = ours.astype(str) if form == "wide" else ours
    assert run(tmp_path / "net.onnx", flat.astype(np.float64)).tolist() == expected.tolist()


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("style", [Style("overall"), Style("standard"), Style(), Style(bins=True, rotate=True)])
def test_the_graph_gives_the_encoders_float32_features(style, width):
    rng = np.random.default_rng(0)
    cells = np.column_stack([rng.normal(size=(500, 3)), rng.integers(0, 4, 500)])[:, :width]
    cells[rng.random(cells.shape) < 0.1] = np.nan
    encoder = fit_encoder(cells[:200], [None, None, None, 3][:width], style)
    cells[-2:, 0] = 1e308, -1e308
    with np.errstate(over="ignore"):
        expected = encoder.transform(cells)
    found = graph_features(encoder, cells)
    assert np.array_equal(found, found.astype(np.float32))
    # Components without variance are pure rounding, which depends on the order of the sum.
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if encoder.basis is None else 1e-13)


@pytest.mark.parametrize(("shift", "gain", "scale"), [(0, 1, 1 + 2e-8), (0, 1 + 2e-8, 1), (3e-50, 1e50, 1)])
def test_the_optimiser_keeps_steps_that_are_idle_in_float32(shift, gain, scale):
    encoder = replace(affine_encoder([shift], [gain]), scale=np.full(1, float(scale)))
    cells = np.random.default_rng(0).normal(size=(200, 1)) / gain
    assert np.array_equal(graph_features(encoder, cells), encoder.transform(cells))


def test_the_optimiser_keeps_the_float32_rounding_and_the_sign_of_zero():
    from pbgnet.export.graph import build_model

    tree = sign_predictor([[[1.0]], [[1.0]]], [[-1.0], [0.5]])
    cells = np.array([[1.0], [1 + 1e-10], [1 + 1e-6]])
    found = session(build_model(tree, None, 1, np.arange(2), "", {}).SerializeToString()).run(
        ["label"], {"cells": cells}
    )
    assert found[0].tolist() == classify(tree, cells)[0].tolist() == [0, 0, 1]
