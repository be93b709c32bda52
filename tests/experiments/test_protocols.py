from dataclasses import replace

import pytest
from samples import blobs

from pbgnet import PBGNetClassifier
from pbgnet.bounds import certificate, inequalities
from pbgnet.data.datasets import load_task
from pbgnet.experiments import catalog, claim_validity, display, paper, runner, validity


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
    assert model.gibbs_risk(X_test, y_test) < model.certificate_.bound < most


@pytest.mark.full_size
def test_no_bound_fails_more_often_than_delta_allows():
    rows = validity.count_violations(4)
    assert len(rows) == len(validity.SCENARIOS) and not any(row["alarm"] for row in rows)
    assert sum(row["violations"]["bound"] for row in rows) <= validity.DELTA * 4 * len(rows)
    assert validity.pooled_alarms(rows) == []


def test_prediction_and_holdout_bounds_that_fail_in_some_fits_are_caught(monkeypatch):
    """Each is replaced by a plain estimate, which is false in about half of the fits."""
    twice = certificate.twice_gibbs_claim
    monkeypatch.setattr(inequalities, "clopper_pearson", lambda errors, n, delta: errors / n)
    monkeypatch.setattr(certificate, "twice_gibbs_claim", lambda m, *rest: replace(twice(m, *rest), bound=m.risk))
    rows = validity.count_violations(4, only="coin")
    assert {"prediction_bound", "holdout_bound"} <= set(validity.pooled_alarms(rows))


def test_one_failure_in_four_is_an_alarm_where_every_row_has_it():
    rows = [{"fits": 4, "violations": {"bound": 0, "holdout_bound": 1}}] * len(validity.SCENARIOS)
    assert validity.pooled_alarms(rows) == ["holdout_bound"] and validity.pooled_alarms(rows[:3]) == []


# One scenario in which each fault shows. The others are not fitted, but still count in the alarm's threshold.
SHOWN_BY = {"leak": "Gaussian, learned", "no-kl": "sign, linear loss", "free-draws": "sign, best draw"}


@pytest.mark.full_size
@pytest.mark.parametrize("fault", validity.FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    gaps = validity._gaps

    def where_it_shows(index, *rest):
        return gaps(index, *rest) if validity.SCENARIOS[index].name == SHOWN_BY[fault] else {"bound": 0.0}

    monkeypatch.setattr(validity, "_gaps", where_it_shows)
    repeats = 16 if fault == "free-draws" else 4  # it spoils about two fits in three, of one model
    assert any(row["alarm"] for row in validity.count_violations(repeats, fault=fault, only=validity.FAULTS[fault]))


@pytest.mark.full_size
def test_the_default_is_set_beside_its_rival_on_the_same_rows(data_dir, tmp_path):
    rows = [
        runner.summarise(e, [runner.run_split(e, 0, data_dir, tmp_path, None)]) for e in catalog.experiments("vehicle")
    ]
    ours, theirs, no_data = (row["prediction_bound"] for row in rows)
    assert no_data > ours
    assert 0.1 < ours < 1.15 * theirs < 0.4 and f"geometric mean is {ours / theirs:.3f}" in display.results_table(rows)
    display.save_ratio_plot(rows, tmp_path / "ratios.png")
    assert (tmp_path / "ratios.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def few_epochs(monkeypatch):
    """These claims rest on counts and thresholds, however well the model was trained."""
    monkeypatch.setattr(claim_validity, "_QUICK", claim_validity._QUICK | {"epochs": 3, "prior_epochs": 10})


def test_no_kind_of_claim_fails_more_often_than_delta_allows(few_epochs):
    rows = claim_validity.count_violations(3)
    assert all(row["refused"] < row["fits"] for row in rows)
    assert not any(row["alarm"] for row in rows) and validity.pooled_alarms(rows, claim_validity.KINDS) == []
    assert {kind for row in rows for kind in row["violations"]} == set(claim_validity.KINDS)


@pytest.mark.parametrize("fault", claim_validity.FAULTS)
def test_a_planted_fault_in_a_further_claim_is_caught(few_epochs, fault):
    repeats = 5 if fault == "groups-as-rows" else 24  # it spoils every fit, and the others about half
    (row,) = claim_validity.count_violations(repeats, fault=fault)
    assert row["alarm"]
