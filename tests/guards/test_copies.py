"""Where rows were copied, each claim is the larger of its bounds on all the bound rows and on the fresh ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, screening
from scipy import sparse
from storage.model_files import each_number_nudged

import pbgnet
from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.bounds import clopper_pearson
from pbgnet.errors import DataWarning, DependentRowsError, InputError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.export import export_onnx
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ONCE, LABELS = screening(1200)
X, Y = pd.concat([ONCE, ONCE], ignore_index=True).assign(row=np.arange(2400)), np.tile(LABELS, 2)


@pytest.mark.parametrize("container", [lambda X: X, lambda X: sparse.csr_array(X[["marker", "w"]].to_numpy())])
def test_the_bound_is_that_of_the_fresh_rows(container):
    rows = container(X)
    with pytest.warns(DataWarning, match="50% of the rows are copies"):
        model = PBGNetClassifier((), **QUICK).fit(rows, Y)
    bound = model.bound_rows_
    fresh = np.intersect1d(bound, bound - 1200)  # both twins are bound rows
    errors = int((model.predict(rows) != Y)[fresh].sum())
    assert model.certificate_.prediction_bound == clopper_pearson(errors, len(fresh), 0.05)
    assert f"n = {len(fresh)}" in model.certificate_.details() and model.certificate_.n == len(bound)
    assert "allow for copied rows" in str(model.certificate_)
    counted = PBGNetClassifier((), independent=True, **QUICK).fit(rows, Y).certificate_
    assert all(
        ours.bound >= theirs.bound for ours, theirs in zip(model.certificate_.claims, counted.claims, strict=True)
    )
    assert model.certificate_.bound > counted.bound


@pytest.mark.parametrize(
    "model",
    [
        PBGNetClassifier((), max_miss_rate={"ill": 0.4}, report_by=["sex"]),
        PBGNetClassifier((), prior="random"),
        PBGNetClassifier((), prior="random", deploy="network"),
        GaussianNetClassifier((), deploy="posterior"),
    ],
    ids=["target", "tandem", "drawn", "sampled"],
)
def test_verify_recomputes_both_bounds(model, tmp_path):
    file = to_model_file(model.set_params(**QUICK).fit(X, Y))
    assert verify(file, X, Y).failures == [] and verify(file, X, Y).warnings == ()
    nudged = [pair for pair in each_number_nudged(file) if "fresh" in pair[0] and int(pair[0].split(".")[2]) < 3]
    assert nudged and not [place for place, forged in nudged if verify(forged, X, Y).ok]
    c = model.certificate_
    assert export_onnx(model, X, Y, tmp_path / "m.onnx").certificate.claims[0].fresh
    model.model_ = replace(model.model_, certificate=replace(c, claims=[replace(k, fresh=None) for k in c.claims]))
    assert not verify(to_model_file(model), X, Y).ok


def test_copied_groups_and_a_refit(tmp_path):
    groups = np.arange(2400) // 3
    model = PBGNetClassifier((), **QUICK).fit(X, Y, groups=groups)
    pbgnet.save(model, tmp_path / "m.pbg")
    assert model.certificate_.claim().fresh.n < 0.4 * model.certificate_.n
    assert verify(tmp_path / "m.pbg", X, Y, groups=groups).ok and pbgnet.refit(tmp_path / "m.pbg", X, Y).same


def test_check_counts_a_copy_once():
    def rule(rows):
        return np.where(rows["marker"] > 1.5, "ill", "well")

    assert pbgnet.check(rule, X, Y).certificate.bound == pbgnet.check(rule, ONCE, LABELS).certificate.bound


@pytest.mark.parametrize("times", [2, 7])
def test_an_oversampled_class_is_stopped(times):
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(1200), np.where(LABELS == "ill", times, 1)))
    with pytest.raises(DependentRowsError, match=r"'ill' looks oversampled.*max_miss_rate") as stop:
        PBGNetClassifier().fit(ONCE.iloc[rows].assign(row=np.arange(len(rows))), LABELS[rows])
    assert isinstance(stop.value, InputError)


@pytest.mark.parametrize(("columns", "decimals"), [(2, 12), (3, 4), (8, 2), (60, 3)])
def test_rows_on_the_lines_between_others_are_stopped(columns, decimals):
    rng = np.random.default_rng(0)
    common, rare = rng.normal(size=(500, columns)), rng.normal(size=(60, columns))
    near = np.square(rare[:, None] - rare).sum(2).argsort(1)[np.arange(120) % 60, rng.integers(1, 6, 120)]
    made = np.tile(rare, (2, 1)) + rng.random((120, 1)) * (rare[near] - np.tile(rare, (2, 1)))
    with pytest.raises(DependentRowsError, match=r"SMOTE.*max_miss_rate"):
        PBGNetClassifier().fit(np.vstack([common, rare, made]).round(decimals), np.arange(680) >= 500)
