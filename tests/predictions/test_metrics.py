"""The reported metrics, grades, and samples that are not plain."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics
from storage.model_files import editable, put

import pbgnet
from pbgnet import certify_grades, certify_predictions
from pbgnet.errors import InputError, ModelFileError, VoidCertificateError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.experiments.samples import true_metrics
from pbgnet.report import write_report
from pbgnet.storage.model_file import validated
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N, RNG = 600, np.random.default_rng(0)
NAMES = ["accuracy", "precision:1", "recall:1", "specificity:1", "npv:1", "f1:1", "f1_macro", "balanced_accuracy"]
OF_SCORES = ["roc_auc", "brier_score"]
GROUPS, WEIGHTS, SITE = np.arange(N) // 3, RNG.choice([1.0, 4.0], N), RNG.choice(["x", "y"], N)
STARS = RNG.binomial(4, 0.8, N) + 1.0


def rows(classes, n=N, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, n, p=[0.7, 0.3] if classes == 2 else [0.5, 0.3, 0.2])
    return y, softmax(2 * np.eye(classes)[y] + rng.normal(size=(n, classes)), axis=1)


@pytest.mark.parametrize("classes", [2, 3])
def test_each_metric_is_measured_as_scikit_learn_does_and_bounded_on_its_bad_side(classes):
    y, p = rows(classes)
    c = certify_predictions(y, scores=p, metrics=[*NAMES, *OF_SCORES, *["top_2_accuracy"] * (classes - 2)])
    expected = true_metrics(y, p)
    assert len(c.metrics) == 8 + classes
    for each in c.metrics:
        assert each.measured == pytest.approx(expected[each.name], abs=1e-5), each.name
        assert 0 < (each.measured - each.bound) * (1 if each.higher_is_better else -1) < 0.12, each.name
    assert "sensitivity" in str(c) and "at least" in str(c)


def test_tied_scores_count_half_in_auc():
    y, p = rows(2)
    tied = p[:, 1].round(1)
    c = certify_predictions(y, scores=tied, metrics=["roc_auc"])
    assert c.metric("roc_auc").measured == pytest.approx(metrics.roc_auc_score(y, tied))


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_and_a_prevalence_give_the_weighted_metrics(classes):
    (y, p), shares = rows(classes), [0.95, 0.05] if classes == 2 else [0.8, 0.05, 0.15]
    names = ["accuracy", "precision:1", "recall:1", "f1:1", "brier_score"]
    for more, weights in [
        ({"weights": WEIGHTS}, WEIGHTS),
        ({"prevalence": dict(enumerate(shares))}, (shares / np.bincount(y))[y]),
    ]:
        c, expected = certify_predictions(y, scores=p, metrics=names, **more), true_metrics(y, p, weights)
        assert {k.name: k.measured for k in c.metrics} == pytest.approx({k.name: expected[k.name] for k in c.metrics})
    assert "5%" in str(c) and dict(c.class_mix)[1] == 0.05


def of_predictions(classes, names, **more):
    y, p = rows(classes)
    table = pd.DataFrame(p).add_prefix("score_")
    if "weights" in more:
        table.insert(0, "sample_weight", more["weights"])
    table = table.assign(**more.get("versus", {}))
    return certify_predictions(y, scores=p, metrics=names, **more), table, y, more.get("groups")


def of_grades(grades=STARS, **more):
    own = {"grade": grades, "judge": more.get("judge"), "sample_weight": more.get("weights")}
    table = pd.DataFrame({k: v for k, v in own.items() if v is not None} | more.get("versus", {}))
    table = table.assign(**more.get("report_by", {}))
    return certify_grades(grades, (1, 5), **more), table, None, more.get("groups")


RIVALS = {"old": rows(2, seed=0)[1][:, 1] > 0.7, "older": rows(2, seed=0)[1][:, 1] > 0.9}
CERTIFICATES = {
    "two classes": lambda: of_predictions(2, NAMES + OF_SCORES),
    "three classes": lambda: of_predictions(3, ["f1_macro", "balanced_accuracy", "top_2_accuracy", *OF_SCORES]),
    "groups": lambda: of_predictions(2, ["f1", "balanced_accuracy", *OF_SCORES], groups=GROUPS),
    "prevalence": lambda: of_predictions(2, ["f1", "npv", *OF_SCORES], prevalence={1: 0.1}),
    "prevalence of three": lambda: of_predictions(3, ["f1:1"], prevalence={1: 0.1, 2: 0.1}),
    "required precision": lambda: of_predictions(2, [], prevalence={1: 0.2}, min_precision={1: 0.4}),
    "weights": lambda: of_predictions(2, ["f1", "brier_score"], weights=WEIGHTS, max_miss_rate={1: 0.3}),
    "other class": lambda: of_predictions(2, ["specificity:0", "specificity:1"], max_miss_rate={1: 0.2}),
    "sequential": lambda: of_predictions(2, ["recall"], sequential=True, coverage=0.8),
    "margin": lambda: of_predictions(2, [], versus={k: v * 1 for k, v in RIVALS.items()}, margin=0.02),
    "grades": lambda: of_grades(report_by={"site": SITE}, versus={"old": np.roll(STARS, 1)}),
    "grouped costs": lambda: of_grades(groups=GROUPS, lower_is_better=True),
    "weighted grades": lambda: of_grades(weights=WEIGHTS, sequential=True),
    "judge": lambda: of_grades(np.where(RNG.random(N) < 0.2, STARS, np.nan), judge=(STARS + 0.5).clip(1, 5)),
}


@pytest.mark.parametrize("kind", CERTIFICATES)
def test_each_kind_saves_verifies_and_reports(kind, tmp_path):
    c, table, y, groups = CERTIFICATES[kind]()
    pbgnet.save(c, tmp_path / "c.pbg")
    loaded = pbgnet.load(tmp_path / "c.pbg")
    assert json.dumps(loaded.to_dict()) == json.dumps(c.to_dict()) and loaded.details() == c.details()
    verdict = verify(tmp_path / "c.pbg", table, y, groups=groups)
    assert verdict.ok, verdict
    write_report(loaded, tmp_path / "c.html")
    page = (tmp_path / "c.html").read_text()
    assert all(each.stated.split()[-1] in page for each in c.metrics)
    assert ("ROC curve" in page) == (y is not None)


@pytest.mark.parametrize("kind", ["groups", "prevalence", "weights", "margin", "judge", "two classes"])
def test_a_lowered_bound_fails_to_verify(kind):
    c, table, y, groups = CERTIFICATES[kind]()
    original = validated(to_model_file(c))
    places = [f"claims.{k}.bound" for k in {claim.risk: k for k, claim in enumerate(c.claims)}.values()]
    for place in [*places, *(f"comparisons.{k}.high" for k in range(len(c.comparisons)))]:
        file = editable(original)
        put(file.header, f"certificate.{place}", lambda bound: bound - 2e-4)
        with suppress(ModelFileError):
            assert not verify(file, table, y, groups=groups).ok, place


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"metrics": ["mcc"]}, "no metric 'mcc'"),
        ({"metrics": ["roc_auc"], "scores": None, "y_pred": rows(2)[0]}, "needs the model's scores"),
        ({"metrics": ["brier_score"], "scores": RNG.normal(size=N)}, "about probabilities"),
        ({"metrics": ["roc_auc"], "weights": WEIGHTS}, "No theorem"),
        ({"metrics": ["roc_auc"], "sequential": True}, "No theorem"),
        ({"metrics": ["top_5_accuracy"]}, "always 100%"),
        ({"weights": -WEIGHTS}, "negative"),
        ({"weights": WEIGHTS, "max_weight": 2}, "Raise it"),
        ({"prevalence": {7: 0.1}}, "names the class 7"),
        ({"prevalence": {0: 0.5, 1: 0.6}}, "add up to 1"),
        ({"margin": 0.01}, "for a comparison"),
    ],
)
def test_what_no_theorem_covers_is_refused_with_the_reason(arguments, words):
    y, p = rows(2)
    with pytest.raises(InputError, match=words):
        certify_predictions(y, **{"scores": p} | arguments)


def test_a_precision_requirement_on_balanced_classes_needs_the_prevalence():
    y = np.arange(N) % 2
    p = softmax(2.5 * np.eye(2)[y] + RNG.normal(size=(N, 2)), axis=1)
    with pytest.raises(VoidCertificateError, match="prevalence"):
        certify_predictions(y, scores=p, min_precision={1: 0.7})
    even, rare = (certify_predictions(y, scores=p, min_precision={1: 0.6}, prevalence={1: k}) for k in (0.5, 0.1))
    assert rare.threshold > even.threshold


def test_labels_that_depend_on_the_prediction_need_weights():
    y, p = rows(2, 8000)
    said, luck = p.argmax(1), RNG.random(8000)
    chances = np.where(said == 1, 1, 0.05)
    chosen = np.where(luck < chances, y, np.nan)
    with pytest.raises(VoidCertificateError, match="not a random sample"):
        certify_predictions(chosen, said)
    c = certify_predictions(chosen, said, weights=1 / chances, metrics=["recall"])
    assert 0.6 < c.metric("recall").bound < metrics.recall_score(y, said)
    with pytest.raises(VoidCertificateError, match="weights do not fit"):
        certify_predictions(chosen, said, weights=chances)
    only_flagged = certify_predictions(
        np.where(said, y, np.nan), said, weights=np.where(said, 1, 9000), metrics=["recall"]
    )
    assert only_flagged.metric("recall").bound < 0.1 and only_flagged.basis.max_weight == 9000
    assert certify_predictions(np.where(luck < 0.1, y, np.nan), said).n == np.sum(luck < 0.1)


def test_a_batch_that_is_given_twice_stops_repeated_looks():
    y, p = rows(2)
    twice = np.r_[:N, 200:400]
    with pytest.raises(VoidCertificateError, match="given twice"):
        certify_predictions(y[twice], p[twice].argmax(1), sequential=True)


def test_grades_are_bounded_on_their_bad_side():
    stars, costs = (certify_grades(STARS, (1, 5), lower_is_better=k).metric("mean") for k in (False, True))
    assert stars.measured == pytest.approx(STARS.mean()) == costs.measured
    assert STARS.mean() - 0.08 < stars.bound < STARS.mean() < costs.bound < STARS.mean() + 0.08
    words, flags = (certify_grades(each).metric("mean").bound for each in (np.where(STARS > 3, "C", "I"), STARS > 3))
    assert words == flags


@pytest.mark.parametrize(
    ("grades", "words"), [([1, 6, 3], "row 2 has the grade 6"), ([1, None], "no grade"), (["good"], "no grade")]
)
def test_a_bad_grade_is_named(grades, words):
    with pytest.raises(InputError, match=words):
        certify_grades(grades, (1, 5))


def test_a_judge_sharpens_a_random_few_grades_and_no_chosen_ones():
    rng = np.random.default_rng(1)
    passed = rng.random(10_000) > 0.12
    judge, few = passed | (rng.random(10_000) < 0.05), rng.permutation(10_000) < 300
    alone, judged = certify_grades(passed[few]), certify_grades(np.where(few, passed, np.nan), judge=judge)
    gaps = [c.metric("mean").measured - c.metric("mean").bound for c in (alone, judged)]
    assert gaps[0] > 1.3 * gaps[1] and judged.metric("mean").bound < 0.88
    with pytest.raises(VoidCertificateError, match="not a random sample"):
        certify_grades(np.where(few | ~judge, passed, np.nan), judge=judge)


def test_several_comparisons_divide_delta_and_a_margin_needs_one_side():
    y, p = rows(2)
    said, rivals = p.argmax(1), {name: each * 1 for name, each in RIVALS.items()}
    both, one = (certify_predictions(y, said, versus=each).comparisons for each in (rivals, rivals["old"]))
    assert [each.delta for each in both] == [0.025, 0.025] and both[0].high > one[0].high
    sided = certify_predictions(y, said, versus=rivals["old"], margin=0.05).comparison
    assert sided.high < one[0].high and sided.within_margin


def test_subgroups_at_a_prevalence_must_be_declared():
    y, p = rows(2)
    with pytest.raises(InputError, match="Declare their values"):
        certify_predictions(y, scores=p, prevalence={1: 0.1}, report_by=SITE)
    assert certify_predictions(y, scores=p, prevalence={1: 0.1}, report_by=pd.Categorical(SITE)).section("subgroups")


def test_check_refuses_the_certificates_own_rows_in_another_order_and_rows_without_their_weights():
    (y, p), order = rows(2), RNG.permutation(N)
    with pytest.raises(VoidCertificateError, match="these very rows"):
        pbgnet.check(certify_predictions(y, scores=p), p[order], y[order])
    weighted, (new_y, new_p) = certify_predictions(y, scores=p, weights=WEIGHTS), rows(2, seed=1)
    with pytest.raises(InputError, match="had sampling weights"):
        pbgnet.check(weighted, new_p, new_y)
    assert not pbgnet.check(weighted, new_p, new_y, weights=np.ones(N)).contradicted


def test_the_monitor_watches_claims_at_their_prevalence():
    (y, p), (new_y, new_p) = rows(2), rows(2, 6000, seed=1)
    c = certify_predictions(y, (p[:, 1] > 0.8) * 1, prevalence={1: 0.02}, metrics=["f1"])
    assert np.mean((new_p[:, 1] > 0.8) != new_y) > 2 * c.prediction_bound
    assert pbgnet.monitor(c, (new_p[:, 1] > 0.8) * 1, new_y).alarm is None
    assert "the F1 for 1 was certified as at least" in str(pbgnet.monitor(c, (new_p[:, 1] > 0.2) * 1, new_y))


def test_the_monitor_names_what_it_cannot_watch_and_sees_an_outage():
    (y, p), (new_y, new_p) = rows(2), rows(2, seed=1)
    c = certify_predictions(y, scores=p, groups=GROUPS, metrics=["roc_auc"])
    assert "`pbgnet check`: the ROC AUC" in str(pbgnet.monitor(c, new_p, new_y, GROUPS))
    passed = RNG.random(4000) < 0.92
    assert 3000 <= pbgnet.monitor(certify_grades(passed[:1000]), np.append(passed[1000:], [False] * 3000)).alarm < 3020


def test_an_unlabelled_row_does_not_vouch_for_a_rare_large_weight():
    y, weights = rows(2)[0], np.append(np.ones(N - 3), [20, 20, 21])
    with pytest.raises(VoidCertificateError, match="near the largest"):
        certify_predictions(np.append(y[:-1], np.nan), y, weights=weights)


def test_the_monitor_says_when_it_waits_for_a_class():
    y, p = rows(2)
    c, (new_y, new_p) = certify_predictions(y, scores=p, prevalence={1: 0.1}), rows(2, seed=1)
    with pytest.warns(UserWarning, match="lack the class"):
        assert pbgnet.monitor(c, new_p[new_y == 0], new_y[new_y == 0]).warnings
