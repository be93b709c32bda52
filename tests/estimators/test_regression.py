from contextlib import suppress

import numpy as np
import pytest
from samples import prices
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from storage.model_files import each_number_nudged

import pbgnet
from pbgnet import CertifiedRegressor, PBGNetClassifier
from pbgnet.errors import InputError, ModelFileError, TargetError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.report import write_report
from pbgnet.storage.model_file import validated
from pbgnet.verify import verify

LINEAR = make_pipeline(make_column_transformer((OneHotEncoder(), ["age"]), remainder="passthrough"), LinearRegression())


@pytest.fixture(scope="module")
def fitted():
    return CertifiedRegressor(random_state=0, quick=True, report_by=["age"]).fit(*prices())


def uncovered(model, X, y):
    low, high = model.predict_interval(X).T
    return (y < low) | (y > high)


@pytest.mark.full_size
@pytest.mark.parametrize("estimator", [None, LINEAR], ids=["ours", "own"])
def test_intervals_are_counted_as_they_are_given_and_follow_the_noise(estimator):
    (X, y), (X_new, y_new) = prices(1500), prices(5000, seed=1)
    model = CertifiedRegressor(estimator, tolerance=20, random_state=0).fit(X, y)
    rows, c = model.bound_rows_, model.certificate_
    assert uncovered(model, X, y)[rows].sum() == c.claim("uncovered").evidence.errors
    assert np.sum(np.abs(model.predict(X) - y)[rows] > 20) == c.claim("error").evidence.errors
    assert 0.03 < uncovered(model, X_new, y_new).mean() < c.claim("uncovered").bound == 0.1
    widths = np.diff(model.predict_interval(X_new))[:, 0]
    assert widths[X_new["age"] == "old"].mean() > 3 * widths[X_new["age"] == "new"].mean()


def test_a_frozen_model_has_one_width_unless_it_must_cover_each_subgroup():
    (X, y), frozen = prices(seed=1), FrozenEstimator(LINEAR.fit(*prices()))
    pooled = CertifiedRegressor(frozen, pretrained_on="other data").fit(X, y)
    each = CertifiedRegressor(frozen, pretrained_on="other data", report_by=["age"], for_each="subgroup").fit(X, y)
    assert pooled.certificate_.n == 600 and np.ptp(np.diff(pooled.predict_interval(X))) < 1e-9
    old = (X["age"] == "old").to_numpy()
    assert uncovered(each, X, y)[old].mean() < 0.1 < uncovered(pooled, X, y)[old].mean()


def test_it_saves_verifies_and_reports(fitted, tmp_path):
    X, y = prices()
    pbgnet.save(fitted, tmp_path / "m.pbg")
    loaded = pbgnet.load(tmp_path / "m.pbg")
    assert (
        np.array_equal(loaded.predict_interval(X), fitted.predict_interval(X))
        and loaded.certificate_ == fitted.certificate_
    )
    assert verify(tmp_path / "m.pbg", X, y).ok and not verify(tmp_path / "m.pbg", X, y + 1).ok
    write_report(tmp_path / "m.pbg", tmp_path / "m.html")
    assert "A band of intervals" in (tmp_path / "m.html").read_text()
    for place, file in each_number_nudged(validated(to_model_file(fitted))):
        with suppress(ModelFileError):
            assert not verify(file, X, y).ok, place


@pytest.mark.parametrize("whole", [False, True])
def test_the_export_gives_the_same_intervals_and_ratings_get_whole_ends(whole, tmp_path):
    runtime, (X, y) = pytest.importorskip("onnxruntime"), prices()
    y = (y / 50).round() if whole else y
    model = CertifiedRegressor(random_state=0).fit(X, y)
    ends, exported = model.predict_interval(X), export_onnx(model, X, y, tmp_path / "m.onnx")
    found = runtime.InferenceSession(tmp_path / "m.onnx").run(["prediction", "interval"], exported.inputs(X))
    assert found[0] == pytest.approx(model.predict(X)) and found[1] == pytest.approx(ends)
    predicted = model.predict(X)
    assert np.all((ends % 1 == 0) | (ends == predicted[:, None])) == whole
    assert np.all((ends[:, 0] <= predicted) & (predicted <= ends[:, 1]))
    assert uncovered(model, X, y)[model.bound_rows_].sum() <= model.certificate_.claim("uncovered").evidence.errors
    assert verify(to_model_file(model), X, y).ok


def test_a_rating_lies_inside_its_own_narrow_interval(tmp_path):
    runtime, X = pytest.importorskip("onnxruntime"), np.random.default_rng(0).normal(size=(600, 1))
    y = np.round(3 + X[:, 0]).clip(1, 5)
    model = CertifiedRegressor(random_state=0, quick=True).fit(X, y)
    predicted, ends = model.predict(X), model.predict_interval(X)
    assert np.all((ends[:, 0] <= predicted) & (predicted <= ends[:, 1])) and np.diff(ends).mean() < 0.5
    assert uncovered(model, X, y)[model.bound_rows_].sum() == model.certificate_.claim("uncovered").evidence.errors
    exported = export_onnx(model, X, y, tmp_path / "m.onnx")
    own, found = runtime.InferenceSession(tmp_path / "m.onnx").run(["prediction", "interval"], exported.inputs(X))
    assert found == pytest.approx(ends) and np.all((found[:, 0] <= own) & (own <= found[:, 1]))
    assert verify(to_model_file(model), X, y).ok


def test_the_unit_of_the_target_is_named_in_the_certificate_and_the_export(tmp_path):
    onnx, (X, y) = pytest.importorskip("onnx"), prices()
    y = [f"{each:.1f} kg" for each in y]
    model = CertifiedRegressor(tolerance=25, random_state=0, quick=True).fit(X, y)
    exported = export_onnx(model, X, y, tmp_path / "m.onnx")
    assert "more than 25 kg" in str(model.certificate_) and "more than 25 kg" in exported.certificate.details()
    assert {each.key: each.value for each in onnx.load(tmp_path / "m.onnx").metadata_props}[
        "pbgnet.target_unit"
    ] == '"kg"'


def test_fractions_among_the_bound_rows_do_not_undo_whole_ends_and_count_as_they_fall():
    X, y = prices()
    y, rows = (y / 50).round(), CertifiedRegressor(LINEAR, random_state=0).fit(X, y).bound_rows_
    y[rows] += 0.5
    model = CertifiedRegressor(LINEAR, random_state=0).fit(X, y)
    ends = model.predict_interval(X)
    assert np.all((ends % 1 == 0) | (ends == model.predict(X)[:, None]))
    assert uncovered(model, X, y)[rows].sum() == model.certificate_.claim("uncovered").evidence.errors


def test_the_unit_of_the_target_changes_nothing(fitted):
    X, y = prices()
    scaled = CertifiedRegressor(random_state=0, quick=True).fit(X, y * 1024)
    # The trees learn from labels that were rounded to decimals, so the two fits differ a little.
    assert scaled.predict_interval(X) / 1024 == pytest.approx(fitted.predict_interval(X), abs=0.1 * y.std())


def test_sparse_rows_and_a_constant_target_fit():
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 50), density=0.2, format="csr", random_state=rng)
    y = X @ rng.normal(size=50)
    assert CertifiedRegressor(random_state=0).fit(X, y).score(X, y) > 0.5
    assert CertifiedRegressor(random_state=0).fit(prices()[0], np.full(600, 7.0)).predict(prices()[0]) == pytest.approx(
        7
    )


def test_bad_input_names_its_cause():
    X, y = prices()
    with pytest.raises(InputError, match="CertifiedRegressor"):
        PBGNetClassifier().fit(X, y)
    with pytest.raises(TargetError, match="takes 29 held-out rows"):
        CertifiedRegressor().fit(X[:60], y[:60])
    with pytest.raises(InputError, match="no number"):
        CertifiedRegressor().fit(X, X["age"])
