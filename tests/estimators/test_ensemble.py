"""The ensemble, which `CertifiedClassifier()` trains."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, blobs, table
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.svm import SVC
from storage.model_files import editable, write_unchecked
from threadpoolctl import threadpool_info, threadpool_limits

from pbgnet import CertifiedClassifier, PBGNetClassifier, load, refit, save
from pbgnet.ensemble import classes as recipe
from pbgnet.ensemble import gaussian_units, trees
from pbgnet.errors import InputError, ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.layers import run_layers
from pbgnet.report import write_report
from pbgnet.storage.model_file import VERSION
from pbgnet.tables.sample import Sample
from pbgnet.training.blending import blend
from pbgnet.training.centres import means_of_neighbours
from pbgnet.training.folds import FoldedRows
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def every_member(monkeypatch):
    monkeypatch.setattr(recipe, "_LEAST_SHARE", 0.0)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_arrays_give_scikit_learns_own_scores(classes):
    X, y = blobs(300, classes=classes)
    X, new = X.astype(np.float32), blobs(500, classes=classes, seed=1)[0].astype(np.float32)
    lesson = FoldedRows(Sample(X, y, np.arange(classes)).split(0, 299)[0], PLAIN, 1, 0)

    def scores(forest, outputs, rows):
        learner, _, arrays = trees._member("", lesson, [forest], outputs, votes=False)
        return learner.operations(arrays)[0](rows)

    boosted = HistGradientBoostingClassifier(max_iter=20).fit(X, y)
    extra = ExtraTreesClassifier(10, random_state=0).fit(X, y)
    for rows in (X, new):
        found = scores(trees._boosted(boosted, y, classes, np.arange(5)), lesson.outputs, rows)
        np.testing.assert_allclose(found.squeeze(), boosted.decision_function(rows), atol=1e-5)
        votes = [trees._voting(tree.tree_, extra.classes_, 0.1) for tree in extra.estimators_]
        np.testing.assert_allclose(scores(votes, classes, rows), extra.predict_proba(rows), atol=1e-6)


def test_the_blend_finds_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    members = [rng.normal(size=(20_000, 3)) for _ in range(3)]
    labels = (2 * members[0] + 0.5 * members[1] - members[2] / 100 + [1, 0, -1] + rng.gumbel(size=(20_000, 3))).argmax(
        1
    )
    weights, biases = blend(members, labels)
    np.testing.assert_allclose([*weights, *biases], [2, 0.5, 0, 1, 0, -1], atol=0.06)


@pytest.mark.full_size
def test_the_blend_learns_from_scores_on_rows_that_the_members_did_not_see(monkeypatch, every_member):
    seen, blending_layer = [], recipe.blending_layer
    monkeypatch.setattr(recipe, "blending_layer", lambda *given: seen.append(given) or blending_layer(*given))
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 20)), rng.integers(2, size=500)
    model = CertifiedClassifier(random_state=0).fit(X, y)
    training = np.setdiff1d(np.arange(500), model.bound_rows_)

    def agreement(scores, labels):
        return np.abs(np.corrcoef(scores.T, labels)[-1, :-1]).max()

    memorised = run_layers(model.model_.layers[:1], X[training], "")[0]
    assert agreement(seen[0][0], seen[0][2]) < 0.25 < 0.7 < agreement(memorised, y[training])


@pytest.mark.parametrize("classes", [2, 3])
def test_it_saves_verifies_refits_and_exports(tmp_path, every_member, classes):
    (X, y), new = table(400), table(2000, seed=1)[0]
    y = np.where((classes == 3) & (X["size"] < 40), "tiny", y)
    model = CertifiedClassifier(random_state=0).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert model.score(X, y) > 0.85 and verify(tmp_path / "m.pbg", X, y).failures == []
    assert type(again := load(tmp_path / "m.pbg")) is CertifiedClassifier
    assert np.array_equal(again.predict_proba(new), model.predict_proba(new)) and refit(tmp_path / "m.pbg", X, y).ok
    runtime = pytest.importorskip("onnxruntime")
    exported = export_onnx(model, X, y, tmp_path / "m.onnx")
    labels, scores = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(["label", "scores"], exported.inputs(new))
    assert labels.tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(scores, model.predict_proba(new), atol=1e-6)


def test_its_certificate_speaks_of_no_prior_and_no_posterior(tmp_path):
    model = CertifiedClassifier(random_state=0).fit(*table())
    c = model.certificate_
    write_report(model, tmp_path / "page.html")
    page = re.sub(r"<img [^>]*>|<style>.*</style>", "", (tmp_path / "page.html").read_text("utf-8"), flags=re.DOTALL)
    assert c.gibbs_bound is c.kl is c.to_dict()["gibbs_bound"] is None and "bound" not in c.to_dict()
    assert {claim.predictor for claim in c.claims} == {c.rule}
    for text in (str(c), c.details(), page):
        assert "an ensemble of" in text and not re.search(r"(?i)\bprior|posterior|gibbs", text)


def test_it_is_no_backbone_and_no_prior():
    with pytest.raises(InputError, match=r"no backbone 'trees'.*CertifiedClassifier\(\)"):
        PBGNetClassifier(backbone="trees").fit(*blobs())
    with pytest.raises(InputError, match="An ensemble cannot be a prior"):
        PBGNetClassifier(prior=CertifiedClassifier().fit(*blobs(seed=1))).fit(*blobs())


@pytest.mark.parametrize("hidden", ["auto", (8,)])
def test_a_pbgnet_is_sign_units_alone(hidden):
    model = PBGNetClassifier(hidden, **QUICK).fit(*crossed())
    assert re.fullmatch(
        r"a network with .* of .* sign units on \d+ (features|principal components).*", model.certificate_.description
    )


def crossed():
    X = np.random.default_rng(0).normal(size=(600, 2))
    return X, X[:, 0] * X[:, 1] > 0


@pytest.mark.parametrize("rows", [2, 5, 40])
def test_few_rows_and_classes_that_a_fold_lacks(tmp_path, every_member, rows):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    for rare in ([1], [1, 2, 3], [1, 1, 1, 2])[: 1 + 2 * (rows > 5)]:
        for seed in range(3):
            y = np.r_[rare, np.zeros(rows - len(rare), int)]
            save(CertifiedClassifier(random_state=seed).fit(X, y), tmp_path / "m.pbg")
            assert verify(tmp_path / "m.pbg", X, y).failures == []


@pytest.mark.parametrize("columns", [1000, 5000])
def test_wide_sparse_rows_get_a_linear_model(tmp_path, columns):
    X, y = blobs(300)
    X = sparse.hstack([X, sparse.random(300, columns, 0.001, random_state=0)], format="csr")
    model = CertifiedClassifier(random_state=0).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert model.certificate_.prediction_bound < 0.15 and verify(tmp_path / "m.pbg", X, y).ok
    assert model.model_.backbone.title == "linear model"


@pytest.mark.parametrize(
    ("array", "change", "refused"),
    [
        ("value", lambda values: -values, False),
        ("right", np.zeros_like, True),
        ("right", lambda nodes: nodes + 10**6, True),
        ("feature", lambda features: features + 2 * (features >= 0), True),
        ("feature", lambda features: features - (features < 0), True),
        ("roots", lambda roots: roots - 1, True),
        ("encoder.source", lambda cells: cells + 1, True),
    ],
)
def test_altered_trees_are_refused_or_fail(tmp_path, every_member, array, change, refused):
    X = np.random.default_rng(0).uniform(-3, 3, (1500, 2))
    y = np.floor(X).sum(1) % 2 > 0  # a checkerboard, on which the trees have the most weight
    file = editable(to_model_file(CertifiedClassifier(random_state=0).fit(X, y)))
    before = file.tensors[f"backbone.0.{array}"]
    file.tensors[f"backbone.0.{array}"] = change(before).astype(before.dtype)
    path = write_unchecked(file, tmp_path / "m.pbg", VERSION)
    if refused:
        with pytest.raises(ModelFileError):
            load(path)
    else:
        assert not verify(path, X, y).ok


@pytest.mark.full_size
@pytest.mark.parametrize("rows", [150, 2000])
@pytest.mark.parametrize("model", [CertifiedClassifier(), PBGNetClassifier((16,)), PBGNetClassifier(())])
def test_a_sentinel_value_does_not_ruin_a_column(rows, model):
    def people(count, seed):
        rng = np.random.default_rng(seed)
        age = rng.normal(45, 12, count).round()
        X = pd.DataFrame({"age": np.where(np.arange(count) % 25, age, 9999), "w": rng.normal(size=count)})
        return X, age > 45

    assert clone(model).set_params(random_state=0).fit(*people(rows, 0)).score(*people(2000, 1)) > 0.88


@pytest.mark.full_size
@pytest.mark.parametrize("name", ["heavy-tail", "sentinel", "postcodes"])
def test_the_default_is_within_two_points_of_boosted_trees(data_dir, name):
    if not (path := data_dir.parent / "cases" / f"{name}.csv").exists():
        pytest.skip(f"{path.name} is not beside the data")
    X = pd.read_csv(path)
    y = X.pop("y")
    ours = CertifiedClassifier(random_state=0).fit(X[:1400], y[:1400]).score(X[1400:], y[1400:])
    X = X.astype({column: "category" for column in X if column == "postcode"})
    assert ours >= HistGradientBoostingClassifier().fit(X[:1400], y[:1400]).score(X[1400:], y[1400:]) - 0.02


@pytest.mark.parametrize("classes", [2, 4])
def test_numpy_and_numba_walk_a_forest_to_the_same_sums(every_member, classes):
    X, y = blobs(400, classes=classes)
    learner, _, arrays = CertifiedClassifier(random_state=0).fit(X, y).model_.layers[0].parts[0]
    walk, rows = learner.operations(arrays)[0], blobs(2500, seed=1)[0].astype(np.float32)
    sums = np.zeros((len(rows), classes))
    walk._add_leaves(rows, sums)
    assert sums.any() and np.array_equal(walk(rows), sums) and np.array_equal(walk(rows[-1:]), sums[-1:])


@pytest.mark.full_size
def test_columns_that_share_a_scale_do_as_well_as_with_an_svm():
    X, y = load_digits(return_X_y=True)
    model = CertifiedClassifier(random_state=0).fit(X, y)
    held, seen = model.bound_rows_, np.setdiff1d(np.arange(len(y)), model.bound_rows_)
    assert model.score(X[held], y[held]) > SVC(C=5).fit(X[seen], y[seen]).score(X[held], y[held]) - 0.008


def test_every_fold_in_time_gives_the_gaussian_units_some_rows(monkeypatch):
    monkeypatch.setattr(gaussian_units, "_MOST_ROWS", 300)
    X, runs = np.random.default_rng(0).normal(size=(3000, 2)), np.arange(3000) // 50
    prior = Sample(X, X[:, 0], np.empty(0), groups=runs, times=np.arange(3000.0)).split(0, 2500)[0]
    data = FoldedRows(prior, PLAIN, 5, 0)
    held_out = gaussian_units.gaussian_units(data).held_out[:, 0]
    assert all(np.mean(np.square(held_out[held] - prior.labels[held])) < 0.05 for _, held in data.splits())


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_rows_give_no_centre_of_their_own(count):
    assert not means_of_neighbours(np.array([[76.0, 78.0], [70.0, 71.0]])[:count]).any()


def test_fits_on_several_threads_leave_blas_as_it_was():
    X, y = blobs(300)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        assert (
            len(set(pool.map(lambda _: str(CertifiedClassifier(random_state=0).fit(X, y).certificate_), range(4)))) == 1
        )
        assert {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {2}
