import multiprocessing
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from samples import QUICK, blobs, images, table
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer, RobustScaler

from pbgnet import GaussianNetClassifier, PBGNetClassifier, load, save
from pbgnet.errors import DataWarning, InputError, VoidCertificateError, WeakCertificateWarning

pytestmark = pytest.mark.filterwarnings("ignore::pbgnet.errors.WeakCertificateWarning")
KINDS = [PBGNetClassifier, GaussianNetClassifier]


@pytest.mark.full_size
@pytest.mark.parametrize("prior", ["random", "learned"])
def test_defaults_certify_a_table_with_categories_and_gaps(prior):
    model, (X, y) = PBGNetClassifier(prior=prior, random_state=0).fit(*table(600)), table(2000, seed=1)
    assert model.gibbs_risk(X, y) < model.certificate_.gibbs_bound < 0.2
    assert 1 - model.score(X, y) < model.certificate_.prediction_bound


@pytest.mark.full_size
@pytest.mark.parametrize("prior", ["random", "learned"])
def test_auto_finds_hidden_layers_where_they_are_needed(prior):
    X = np.random.default_rng(0).normal(size=(2000, 2))
    model = PBGNetClassifier(prior=prior, random_state=0).fit(X, X[:, 0] * X[:, 1] > 0)  # not additive
    assert model.certificate_.gibbs_bound < 0.15


def test_columns_are_matched_by_name_and_odd_cells_drop_no_row():
    X, y = table()
    model = PBGNetClassifier((), **QUICK).fit(X, y)
    other = X[["weight", "colour", "size"]].rename(columns=str.upper).assign(extra=1)
    assert np.array_equal(model.predict_proba(other), model.predict_proba(X))
    with pytest.warns(DataWarning, match="size"):
        assert len(model.predict(pd.DataFrame({"size": ["big", 3], "colour": ["mauve", None], "weight": None}))) == 2
    with pytest.raises(InputError, match="lacks the column 'colour'"):
        model.predict(X.drop(columns="colour"))


def test_every_container_gives_the_same_model():
    X, y = blobs()
    fits = [
        PBGNetClassifier((3,), **QUICK).fit(convert(X), y)
        for convert in (np.asarray, sparse.coo_matrix, pd.DataFrame, torch.tensor)
    ]
    assert len({model.certificate_ for model in fits}) == 1
    assert np.array_equal(fits[0].predict(sparse.csc_array(X)), fits[2].predict(X))


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a"],
        [True, False],
        [-1, 7],
        [0.5, 1.5],
        np.array(["é", "=1"], object),
        np.array(["2020", "2021"], "M8[Y]"),
    ],
)
def test_any_labels_come_back_as_they_were(labels, tmp_path):
    X, index = blobs()
    y = np.asarray(labels)[index]
    save(PBGNetClassifier((), **QUICK).fit(X, y), tmp_path / "m.pbg")
    predictions = load(tmp_path / "m.pbg").predict(X)
    assert predictions.dtype == y.dtype and (predictions == y).mean() > 0.85


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("side", [0, -1])
def test_a_class_that_is_missing_from_one_side_of_the_split(kind, side):
    X, y = blobs()
    bound_rows = kind((4,), **QUICK).fit(X, y).bound_rows_
    y[bound_rows[0] if side else np.setdiff1d(np.arange(200), bound_rows)[0]] = 2
    model = kind((4,), **QUICK | {"prior_epochs": 150}).fit(X, y)
    assert model.predict_proba(X).shape == (200, 3) and model.score(X, y) > 0.85


@pytest.mark.parametrize("prior", ["random", "learned"])
@pytest.mark.parametrize("rows", [2, 3, 9])
def test_too_few_rows_give_a_weak_certificate_that_says_so(prior, rows):
    with pytest.warns(WeakCertificateWarning):
        model = PBGNetClassifier(prior=prior, **QUICK).fit(table(rows)[0], np.arange(rows) % 2)
    assert model.certificate_.weak and "weak" in str(model.certificate_)


@pytest.mark.parametrize("preprocessor", ["auto", "standard", None])
def test_constant_empty_and_enormous_columns_do_no_harm(preprocessor):
    X, y = blobs()
    X[:, 2], X[:, 3], X[::50, 4] = 7.0, np.nan, 1e300
    model = PBGNetClassifier((), prior="random", preprocessor=preprocessor, **QUICK | {"epochs": 100}).fit(X, y)
    assert model.certificate_.gibbs_bound < 0.45


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"delta": 1.0}, "delta is 1.0"),
        ({"prior": "flat"}, "prior is 'flat'"),
        ({"prior": PBGNetClassifier()}, "fitted on another task"),
        ({"hidden_layer_sizes": (0,)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**9,)}, "20,000"),
        ({"hidden_layer_sizes": (30,), "method": "enumerate"}, "width 20"),
        ({"prior": "random", "deploy": "prior"}, "learned prior"),
        ({"candidates": [{"delta": 0.5}]}, "candidate's key"),
        ({"backbone": "cnn"}, "needs images"),
        ({"device": "abacus"}, "device is 'abacus'"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        PBGNetClassifier(**QUICK | parameters).fit(*blobs())


def test_bad_data_is_named():
    X, y = blobs()
    for features, labels, message in [
        (X, y * 0, "only one class"),
        (X, X[:, 0], "continuous"),
        (X, np.arange(200), "continuous"),
        (X, y[1:], "199 labels"),
        (X, np.where(y, np.nan, 1), "missing"),
        (np.where(np.arange(200)[:, None] == 41, np.inf, X), y, "infinite value in row 42"),
    ]:
        with pytest.raises(InputError, match=message):
            PBGNetClassifier().fit(features, labels)


def test_a_vote_depends_on_the_row_alone():
    X, y = images()
    model = GaussianNetClassifier((3,), conv_channels=(2,), prior="random", **QUICK).fit(X, y)
    shares = model.predict_proba(X)
    assert len(np.unique(shares)) > 5 and np.array_equal(model.predict_proba(X[::-3]), shares[::-3])


@pytest.mark.full_size
@pytest.mark.parametrize("kind", KINDS)
def test_transfer_beats_starting_afresh_whatever_the_labels_are_called(kind, tmp_path):
    save(kind((6,), **QUICK).fit(*blobs(2000, 30, seed=1)), tmp_path / "source.pbg")
    X, y = blobs(80, 30)
    model = clone(kind(prior=load(tmp_path / "source.pbg"), **QUICK)).fit(X, np.where(y, "a", "b"))
    assert model.certificate_.priors == 6 and {row["prior_rows"] for row in model.search_results_} == {0, 24}
    assert (
        model.certificate_.gibbs_bound < 0.75 * kind(prior="random", random_state=0).fit(X, y).certificate_.gibbs_bound
    )


@pytest.mark.parametrize(
    "model",
    [
        PBGNetClassifier((3, 2), learn_variance=False),
        PBGNetClassifier(backbone="cnn", deploy="prior"),
        PBGNetClassifier((), backbone="hog"),
        GaussianNetClassifier(conv_channels=(2,)),
        GaussianNetClassifier(prior="langford-caruana"),
    ],
)
def test_a_saved_model_is_the_same_model(model, tmp_path):
    X, y = images(classes=3)
    save(model.set_params(**QUICK).fit(X, y), tmp_path / "m.pbg")
    loaded = load(tmp_path / "m.pbg")
    assert loaded.certificate_ == model.certificate_ and loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_scaler_is_saved_and_another_transformer_is_refused(tmp_path):
    X, y = blobs()
    model = PBGNetClassifier((), preprocessor=RobustScaler(), **QUICK).fit(X, y)
    scaler = RobustScaler().fit(np.delete(X, model.bound_rows_, 0))
    save(model, tmp_path / "m.pbg")
    assert np.allclose(load(tmp_path / "m.pbg").model_.posterior.encoder.transform(X), scaler.transform(X), atol=1e-6)
    with pytest.raises(InputError, match="cannot hold this PCA"):
        save(model.set_params(preprocessor=PCA(2)).fit(X, y), tmp_path / "other.pbg")
    assert not (tmp_path / "other.pbg").exists()


def test_an_own_backbone_is_left_alone_and_passed_again(tmp_path):
    backbone, (X, y) = torch.nn.Sequential(torch.nn.BatchNorm2d(1), torch.nn.Flatten()), images()
    model = PBGNetClassifier((), backbone=backbone, pretrained_on="other data", **QUICK).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert backbone.training and backbone[0].num_batches_tracked == 0
    assert np.array_equal(load(tmp_path / "m.pbg", backbone=backbone).predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="Pass that module again"):
        load(tmp_path / "m.pbg")
    backbone[0].running_mean += 1
    with pytest.raises(VoidCertificateError, match="weights differ"):
        load(tmp_path / "m.pbg", backbone=backbone)


def test_a_pretrained_backbone_is_saved_by_name_and_revision(tmp_path):
    pytest.importorskip("transformers")
    try:
        # Asked without any of our code, so that a broken loader cannot pass for a missing hub.
        pytest.importorskip("huggingface_hub").hf_hub_download("facebook/dinov2-small", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model hub is out of reach: {error}")
    X = np.random.default_rng(0).integers(0, 255, (4, 1, 8, 8), np.uint8)
    model = PBGNetClassifier((), backbone="facebook/dinov2-small", **QUICK).fit(X, np.arange(4) % 2)
    save(model, tmp_path / "m.pbg")
    loaded = load(tmp_path / "m.pbg")
    assert (tmp_path / "m.pbg").stat().st_size < 10**6 and len(loaded.model_.backbone.revision) == 40
    assert np.allclose(loaded.predict_proba(X[:2]), model.predict_proba(X[:2]))


@pytest.mark.parametrize(
    "model",
    [PBGNetClassifier(backbone="cnn"), PBGNetClassifier((3,), method="sample"), GaussianNetClassifier(prior="random")],
)
def test_a_fit_repeats_and_leaves_global_state_alone(model):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before, (X, y) = state(), images()
    first = model.set_params(**QUICK).fit(X, y).certificate_
    model.predict(X)
    assert state() == before
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert model.fit(X, y).certificate_ == first and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_fits_in_threads_agree_with_fits_in_turn():
    def bound(seed):
        return PBGNetClassifier((40, 40), **QUICK | {"random_state": seed}).fit(*blobs()).certificate_.gibbs_bound

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bound, range(4))) == pytest.approx([bound(seed) for seed in range(4)], rel=1e-4)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fits_in_forked_processes_work_after_the_parent_used_its_threads():
    code = """
import multiprocessing, numpy as np, torch
from pbgnet import PBGNetClassifier
torch.set_num_threads(2)
X = np.random.default_rng(0).normal(size=(2000, 50))
def bound(seed):
    model = PBGNetClassifier((64,), epochs=1, prior_epochs=2, random_state=seed)
    return model.fit(X, X[:, 0] > 0).certificate_.gibbs_bound
alone = bound(0)
assert torch.get_num_threads() == 2
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert abs(pool.map_async(bound, [0, 1]).get(100)[0] - alone) < 0.01
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == 0


def test_a_dask_cluster_takes_the_candidates():
    distributed = pytest.importorskip("dask.distributed")
    model, (X, y) = PBGNetClassifier(prior="random", **QUICK), blobs()
    alone = model.fit(X, y).certificate_
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster), distributed.get_task_stream() as stream, joblib.parallel_config("dask"):
        model.fit(X, y)
    assert len(stream.data) >= 2 and model.certificate_.gibbs_bound == pytest.approx(alone.gibbs_bound, rel=1e-4)


def test_joblibs_multiprocessing_backend_gives_the_same_certificate():
    # In a process of its own, with several threads: a fork after those have run is what can hang.
    code = """if True:
        import joblib, numpy, pbgnet, torch
        torch.set_num_threads(2)
        X = numpy.random.default_rng(0).normal(size=(3000, 40))
        model = pbgnet.PBGNetClassifier(prior="random", epochs=1, random_state=0)
        alone = model.fit(X, X[:, 0] > 0).certificate_.gibbs_bound
        with joblib.parallel_config("multiprocessing"):
            assert abs(model.set_params(n_jobs=2).fit(X, X[:, 0] > 0).certificate_.gibbs_bound - alone) < 1e-4
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_memory_map_is_never_copied_whole(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float64, (300_000, 100))
    np.random.default_rng(0).standard_normal(out=X)
    model, y = PBGNetClassifier((), epochs=0.05, prior_epochs=0.2, random_state=0), X[:, 0] > 0
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < X.nbytes / 2 and model.certificate_.gibbs_bound < 0.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("prior", ["random", "learned"])
def test_wide_sparse_rows_stay_sparse(kind, prior):
    y = np.arange(3000) % 2
    noise = sparse.random_array((3000, 50_000), density=2e-4, format="csr", random_state=np.random.default_rng(0))
    X, model = (
        sparse.hstack([noise, 3.0 * y[:, None]], "csr"),
        kind(prior=prior, **QUICK | {"epochs": 5}),
    )
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 3000 * 50_000 and model.certificate_.gibbs_bound < 0.2


@pytest.mark.parametrize("source_names", [["a", "b"], [0, 1]])
def test_after_a_transfer_unnamed_columns_are_read_in_the_order_of_the_fit(source_names):
    X, y = blobs(columns=2)
    source = PBGNetClassifier((), **QUICK).fit(pd.DataFrame(X, columns=source_names), y)
    X, y = blobs(columns=2, seed=1)
    frame = pd.DataFrame(X[:, ::-1], columns=["b", "a"])
    model = PBGNetClassifier(prior=source, **QUICK).fit(frame, y)
    assert np.array_equal(model.predict(frame.to_numpy()), model.predict(frame)) and model.score(frame, y) > 0.9


def test_a_model_of_images_transfers_to_flat_rows():
    source, (X, y) = PBGNetClassifier((), backbone="hog", **QUICK).fit(*images()), images(seed=1)
    model = PBGNetClassifier(prior=source, **QUICK).fit(X.reshape(len(X), -1), y)
    assert np.array_equal(model.predict(X.reshape(len(X), -1)), model.predict(X))


@pytest.mark.parametrize("centred", [False, True])
def test_a_batch_mean_is_found_beside_a_much_larger_column(centred):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 2)) * [1e9, 1], np.arange(80) % 2
    step = FunctionTransformer(lambda rows: rows - centred * np.array([0, rows[:, 1].mean()]))
    with pytest.raises(VoidCertificateError, match="in a batch than alone") if centred else nullcontext():
        PBGNetClassifier(hidden_layer_sizes=(), preprocessor=step, epochs=1, random_state=0).fit(X, y)
