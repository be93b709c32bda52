"""Where rows were copied, each claim is the larger of its bounds on all the bound rows and on the distinct ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, screening
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier
from storage.model_files import each_number_nudged

import pbgnet
from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.bounds import clopper_pearson
from pbgnet.errors import DataWarning, DependentRowsError, InputError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.experiments import misuse
from pbgnet.experiments.validity import simulate
from pbgnet.export import export_onnx
from pbgnet.guards import copies
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ONCE, LABELS = screening(1200)
X, Y = pd.concat([ONCE, ONCE], ignore_index=True).assign(row=np.arange(2400)), np.tile(LABELS, 2)


@pytest.mark.parametrize("container", [lambda X: X, lambda X: sparse.csr_array(X[["marker", "w"]].to_numpy())])
def test_the_bound_is_that_of_the_distinct_rows(container):
    rows = container(X)
    with pytest.warns(DataWarning, match="50% of the rows are copies"):
        model = PBGNetClassifier((), **QUICK).fit(rows, Y)
    bound = model.bound_rows_
    fresh = np.intersect1d(bound, bound - 1200)
    assert len(fresh) == len(bound) / 2  # each copy is on its original's side
    errors = int((model.predict(rows) != Y)[fresh].sum())
    assert model.certificate_.prediction_bound == clopper_pearson(errors, len(fresh), 0.05)
    assert f"n = {len(fresh)}" in model.certificate_.details() and model.certificate_.n == len(bound)
    assert "distinct rows for independent" in str(model.certificate_)
    assert model.certificate_.prediction_bound > clopper_pearson(2 * errors, len(bound), 0.05)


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
    assert model.certificate_.claim().fresh.n < 0.6 * model.certificate_.n
    assert verify(tmp_path / "m.pbg", X, Y, groups=groups).ok and pbgnet.refit(tmp_path / "m.pbg", X, Y).same


def test_check_counts_a_copy_once():
    def rule(rows):
        return np.where(rows["marker"] > 1.5, "ill", "well")

    assert (
        pbgnet.check(rule, X, Y).certificate.prediction_bound
        == pbgnet.check(rule, ONCE, LABELS).certificate.prediction_bound
    )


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


@pytest.mark.parametrize("extra", [[0, 1], [0, 0, 1, 2, 3], "drawn"], ids=["pasted", "joined", "resampled"])
def test_distinct_rows_are_held_out_however_many_copies_they_have_and_no_copy_of_one_trains(extra):
    rng = np.random.default_rng(0)
    once = rng.normal(size=(3000, 3))
    counts = 1 + (rng.poisson(1, 3000) if extra == "drawn" else rng.choice(extra, 3000))
    which = rng.permutation(np.repeat(np.arange(3000), counts))
    model = pbgnet.CertifiedClassifier(KNeighborsClassifier(1), random_state=0).fit(once[which], which % 2)
    originals = np.unique(which, return_index=True)[1]
    tested = np.isin(originals, model.bound_rows_)
    assert model.certificate_.claim().fresh.n == tested.sum()
    assert tested[counts > 1].mean() == pytest.approx(0.4, abs=0.04)
    assert model.estimator_.kneighbors(once[tested])[0].min() > 0


def test_common_rows_would_get_false_bounds_if_their_repeats_followed_the_first(monkeypatch):
    trial = {"natural repeats": misuse.GUARDED["natural repeats"]}
    assert not simulate(trial, 30)[0]["alarm"]
    monkeypatch.setattr(copies, "_too_regular", lambda twins: True)
    assert simulate(trial, 30)[0]["alarm"]


def test_verify_notices_a_row_that_is_no_copy():
    file = to_model_file(PBGNetClassifier((), **QUICK).fit(X, Y))
    file.tensors["split.originals"][:2] = file.tensors["split.originals"][1::-1].copy()
    assert "differ from their originals" in " ".join(verify(file, X, Y).failures)


@pytest.mark.parametrize("rows", [np.tile(np.arange(400), 3), np.random.default_rng(1).integers(400, size=1200)])
def test_copies_are_found_in_one_column_of_scores_and_natural_ties_are_not(rows):
    rng = np.random.default_rng(0)
    scores = rng.random(400)
    y, distinct = rng.random(400) < scores, np.unique(rows)
    assert pbgnet.certify_predictions(y[rows], scores=scores[rows]).claim().fresh.n == len(distinct)
    tied = rng.integers(101, size=1200) / 100
    assert pbgnet.certify_predictions(rng.random(1200) < tied, scores=tied).claim().fresh is None


def test_pick_to_learn_picks_no_copy(tmp_path):
    rows = np.random.default_rng(0).integers(300, size=600)
    model = pbgnet.PickToLearnClassifier(random_state=0).fit(ONCE.iloc[rows], LABELS[rows])
    assert model.certificate_.claim().fresh and verify(to_model_file(model), ONCE.iloc[rows], LABELS[rows]).ok
