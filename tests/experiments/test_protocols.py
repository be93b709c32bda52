from dataclasses import replace

import pytest
from samples import blobs

from pbgnet import PBGNetClassifier
from pbgnet.certify import inequalities, theorems
from pbgnet.data.datasets import load_task
from pbgnet.experiments import catalog, display, paper, runner, scenarios, validity


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "n"), [("MLP-tanh", None), ("PBGNet-l", 400), ("PBGNet", 400), ("PBGNet-pre", 200)])
def test_the_papers_models_learn_on_the_papers_rows(name, n):
    model = paper.paper_model(name, preprocessor=None, epochs=10, random_state=0).fit(*blobs(400))
    assert model.score(*blobs(400, seed=1)) > 0.9 and (model.certificate_ and model.certificate_.n) == n
    assert n is None or all(layer.weight.log_std == 0 for layer in model.network_.layers)


def test_the_full_grid_is_the_papers():
    assert [len(paper.paper_model(name, full_grid=True).candidates) for name in paper.MODELS] == [81, 81, 27, 27]


def test_every_listed_task_has_rows_and_the_subset_has_no_published_figures():
    assert all(catalog.experiments(task) for group in catalog.GROUPS.values() for task in group)
    assert not any(row.published for row in catalog.experiments("ads-subset"))


@pytest.mark.full_size
@pytest.mark.parametrize(("task", "prior", "most"), [("mnist17", "random", 0.03), ("mnist56", "learned", 0.016)])
def test_defaults_beat_the_published_bounds(data_dir, task, prior, most):
    X, y, X_test, y_test = load_task(task, data_dir)
    model = PBGNetClassifier(prior=prior, random_state=0).fit(X, y)
    assert model.gibbs_risk(X_test, y_test) < model.certificate_.gibbs_bound < most


def test_no_kind_of_claim_fails_more_often_than_delta_allows():
    rows = validity.simulate(scenarios.TRIALS, 2)
    totals = validity.totals(rows)
    assert sum(row["stopped"] for row in rows) < 10
    assert not any(each["alarm"] for each in [*rows, *totals.values()])
    assert totals.keys() >= {"gibbs", "error", "prior", "tandem", "classes", "subgroups", "target", "price"}
    assert totals.keys() >= {"coverage", "tolerance", "comparison"}


def test_prediction_and_holdout_bounds_that_fail_in_some_fits_are_caught(monkeypatch):
    """Each is replaced by a plain estimate, which is false in about half of the fits."""
    twice = theorems.twice_gibbs_claim
    monkeypatch.setattr(inequalities, "clopper_pearson", lambda errors, n, delta: errors / n)
    monkeypatch.setattr(theorems, "twice_gibbs_claim", lambda m, *rest: replace(twice(m, *rest), bound=m.risk))
    on_coins = {name: trial for name, trial in scenarios.TRIALS.items() if name.startswith("coins")}
    totals = validity.totals(validity.simulate(on_coins, 4))
    assert totals["error"]["alarm"] and totals["prior"]["alarm"] and not totals["gibbs"]["alarm"]


def test_one_failure_in_four_is_an_alarm_where_every_row_has_it():
    rows = [{"fits": 4, "violations": {"gibbs": 0, "prior": 1}}] * 22
    assert [each["alarm"] for each in validity.totals(rows).values()] == [False, True]
    assert not validity.totals(rows[:3])["prior"]["alarm"]


@pytest.mark.parametrize("fault", scenarios.PLANTED)
def test_a_planted_fault_is_caught(fault):
    # These spoil every fit, and the others half.
    repeats = 5 if fault.startswith(("leak", "no-kl", "groups", "seen", "pooled", "unpicked")) else 20
    assert validity.simulate({fault: scenarios.PLANTED[fault]}, repeats)[0]["alarm"]


@pytest.mark.full_size
def test_the_default_is_set_beside_its_rival_on_the_same_rows(data_dir, tmp_path):
    rows = [
        runner.summarise(e, [runner.run_split(e, 0, data_dir, tmp_path, None)]) for e in catalog.experiments("vehicle")
    ]
    ours, theirs, _, no_data, picked = (row["prediction_bound"] for row in rows)
    assert no_data > picked > ours
    assert 0.1 < ours < 1.15 * theirs < 0.4 and f"geometric mean is {ours / theirs:.3f}" in display.results_table(rows)
    display.save_ratio_plot(rows, tmp_path / "ratios.png")
    assert (tmp_path / "ratios.png").read_bytes().startswith(b"\x89PNG")
