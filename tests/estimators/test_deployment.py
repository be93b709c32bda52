"""One deployed network, and the guarantee that is about it."""

import math
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from samples import QUICK, blobs, images, table
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from pbgnet import GaussianNetClassifier, PBGNetClassifier, bounds, load, save
from pbgnet.claims.evidence import VoteOf51
from pbgnet.cli import main
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.pacbayes import fit as posteriors
from pbgnet.pacbayes.cnn import SmallCNN
from pbgnet.pacbayes.draws import draw_predictors, frozen_seed
from pbgnet.pacbayes.gaussian import VOTES
from pbgnet.pacbayes.layers import no_noise
from pbgnet.predictors import architectures as families
from pbgnet.predictors.operations import run
from pbgnet.tables.keys import derive_key
from pbgnet.verify import verify
from pbgnet.verify.layers import hog_features

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = [PBGNetClassifier, GaussianNetClassifier]


def errors_on_bound_rows(model, X, y):
    return int((model.predict(X) != y)[model.bound_rows_].sum())


@pytest.mark.parametrize(
    ("model", "rule", "theorems"),
    [
        (PBGNetClassifier(()), "network", ("clopper-pearson", "catoni-grid")),
        (GaussianNetClassifier(()), "network", ("clopper-pearson", "catoni-grid")),
        (PBGNetClassifier((), deploy="posterior"), "average", ("twice-gibbs", "catoni-grid")),
        (PBGNetClassifier((), prior="random"), "average", ("twice-gibbs", "seeger")),
        (PBGNetClassifier((), prior="random", deploy="network"), "network", ("single-draw", "seeger")),
        (GaussianNetClassifier((3,), prior="dziugaite-roy"), "vote", ("vote-of-51", "seeger")),
        (GaussianNetClassifier(prior="langford-caruana"), "vote", ("vote-of-51", "seeger")),
    ],
)
def test_the_kind_of_prior_decides_the_predictor_and_the_theorems(model, rule, theorems):
    c = model.set_params(**QUICK).fit(*blobs()).certificate_
    assert (c.rule, c.claim().theorem, c.gibbs_claim.theorem) == (rule, *theorems)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_learned_priors_network_has_the_binomial_bound_at_the_whole_delta(kind, classes):
    X, y = blobs(400, classes=classes)
    model = kind(**QUICK).fit(X, y)
    c = model.certificate_
    assert stats.binom.cdf(errors_on_bound_rows(model, X, y), c.n, c.prediction_bound) == pytest.approx(0.05)
    assert c.tandem_bound is None


@pytest.mark.parametrize("deploy", ["network", "posterior", "prior"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_score_agrees_with_predict(deploy, classes):
    X, y = blobs(classes=classes)
    model = PBGNetClassifier((4,), deploy=deploy, **QUICK).fit(X, y)
    scores, predictions = model.decision_function(X), model.predict(X)
    assert np.array_equal(scores > 0 if classes == 2 else scores.argmax(1), predictions) and np.abs(scores).max() <= 1
    assert np.array_equal(model.predict_proba(X).argmax(1), predictions)


def test_the_network_is_chosen_on_the_prior_rows_even_where_the_bound_rows_favour_another():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    model, y = PBGNetClassifier(preprocessor="standard", epochs=5, random_state=0), X[:, 0] * X[:, 1] > 0
    model.set_params(candidates=[{"hidden_layer_sizes": (64,)}, {"hidden_layer_sizes": ()}])
    before, rows = model.fit(X, y).predict_proba(X), model.bound_rows_
    assert len(model.model_.predictor.network.architecture.sizes) == 3
    y[rows] = X[rows, 0] > 0
    assert np.array_equal(model.set_params(epochs=300).fit(X, y).predict_proba(X), before)
    assert len(model.model_.posterior.architecture.sizes) == 2 and model.certificate_.prediction_bound > 0.4


def test_no_row_that_a_candidate_saw_counts(tmp_path):
    X, y = blobs()
    model = PBGNetClassifier((), candidates=[{"prior_fraction": 0.2}, {"prior_fraction": 0.6}], **QUICK).fit(X, y)
    save(model, tmp_path / "m.pbg")
    assert model.certificate_.claim().n == 80 and verify(tmp_path / "m.pbg", X, y).ok


@pytest.mark.parametrize("rows", [blobs, table])
def test_learned_and_other_priors_divide_delta(rows, tmp_path):
    candidates = [
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (3,)},
        {"hidden_layer_sizes": (), "prior": "random"},
    ]
    model = PBGNetClassifier(candidates=candidates, **QUICK).fit(*rows())
    claim = model.certificate_.claim()
    assert claim.delta * getattr(claim.evidence, "draws", 1) == pytest.approx(0.025) and model.certificate_.priors == 3
    save(model, tmp_path / "m.pbg")
    assert verify(tmp_path / "m.pbg", *rows()).failures == []


def test_the_best_draw_pays_for_every_draw_and_prior():
    X, y = blobs(400)
    model = PBGNetClassifier(prior="random", deploy="network", **QUICK | {"epochs": 200}).fit(X, y)
    c, m = model.certificate_, model.model_
    seed = frozen_seed(0, m.posterior, None, m.fit.fingerprint, m.fit.prior_rows)
    draws, rows = draw_predictors(m.posterior, derive_key(seed, "deployment"), 1000, 0), model.bound_rows_

    def bound(drawn, log_ratio):
        q = np.mean(drawn.predict(X[rows], (0, 1)).predicted != y[rows])
        budget = (log_ratio + math.log(2 * math.sqrt(c.n) * 1000 * c.priors / 0.05)) / c.n
        return optimize.brentq(lambda p: special.rel_entr([q, 1 - q], [p, 1 - p]).sum() - budget, q, 1 - 1e-15)

    assert 0 < c.prediction_bound - min(bound(*draw) for draw in draws) < 1e-7
    assert c.priors > 1 and c.claim().evidence.errors == errors_on_bound_rows(model, X, y)


def test_a_draw_pays_for_its_priors_place_in_the_grid():
    c = GaussianNetClassifier((3,), prior="dziugaite-roy", deploy="network", **QUICK).fit(*blobs()).certificate_
    assert c.claim().delta == pytest.approx(0.05 * 6 / (math.pi * c.scale_index) ** 2 / 1000)


def test_a_tree_that_is_too_large_to_draw(monkeypatch):
    source = PBGNetClassifier((4, 3), **QUICK).fit(*blobs(seed=1))
    for module in (families, posteriors):
        monkeypatch.setattr(module, "MAX_DRAWN_WEIGHTS", 50)
    assert PBGNetClassifier(prior=source, **QUICK).fit(*blobs()).certificate_.rule == "average"
    with pytest.raises(InputError, match="the limit is 50"):
        PBGNetClassifier(prior=source, deploy="network", **QUICK).fit(*blobs())


def test_a_transfer_back_to_the_first_rows_is_refused(tmp_path):
    first = PBGNetClassifier((), **QUICK).fit(*blobs(seed=1))
    save(PBGNetClassifier(prior=first, **QUICK).fit(*blobs(seed=2)), tmp_path / "second.pbg")
    third = PBGNetClassifier(prior=load(tmp_path / "second.pbg"), **QUICK).fit(*blobs(seed=3))
    assert third.certificate_.claim().theorem == "catoni-draw"
    for source in (third.prior, third):
        with pytest.raises(VoidCertificateError, match="transferred from one that was fitted on these rows"):
            PBGNetClassifier(prior=source, **QUICK).fit(*blobs(seed=1))


@pytest.mark.parametrize("shape", [(1, 6, 6), (3, 33, 10)])
@pytest.mark.parametrize("backbone", ["cnn", "hog"])
def test_a_backbones_operations_are_torchs_or_the_checkers(backbone, shape):
    X, y = np.random.default_rng(0).random((40, *shape), np.float32), np.arange(40) % 2
    X[0] = 0
    model = PBGNetClassifier((), backbone=backbone, **QUICK | {"prior_epochs": 2}).fit(X, y)
    layers, pixels = model.model_.backbone.operations, X.reshape(40, -1).astype(float)
    found, doubt = run(layers, pixels, 0 * pixels)
    if backbone == "cnn":
        module = SmallCNN(shape, torch.Generator())
        module.load_state_dict({name: torch.tensor(each) for name, each in model.model_.backbone.arrays.items()})
        expected = module.eval().double()(torch.tensor(X).double()).detach().numpy()
    else:
        expected = hog_features(X.astype(float), waves=False)
    assert (np.abs(found - expected) <= doubt + 1e-14).all() and doubt.max() < 1e-5
    # The rounding error covers a change in the input too, which shows that each layer passes it on.
    moved = run(layers, pixels + 1e-7 * np.random.default_rng(1).choice([-1, 1], pixels.shape))[0]
    assert (np.abs(moved - found) <= run(layers, pixels, np.full_like(pixels, 1e-7))[1]).all()


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid", "sign"])
def test_a_gaussian_network_is_deployed_at_its_priors_means(activation):
    X, y = images(classes=3)
    model = GaussianNetClassifier((4,), conv_channels=(2, 3), activation=activation, **QUICK).fit(X, y)
    with torch.no_grad():
        expected = model.network_.at_prior().double()(
            torch.tensor(model.model_.posterior.encoder.transform(X)).double(), no_noise
        )
    np.testing.assert_allclose(model.model_.predictor.outputs(X).values, expected, atol=1e-12)


@pytest.mark.full_size
@pytest.mark.parametrize("hidden", ["auto", (32,)])
def test_probabilities_of_a_rare_class_are_near_logistic_regressions(hidden):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 6))
    y = rng.random(8000) < special.expit(1.5 * X[:, 0] - X[:, 1] - 3.5)
    found = PBGNetClassifier(hidden, epochs=1, random_state=0).fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    best = LogisticRegression().fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    assert log_loss(y[3000:], found) < 1.15 * log_loss(y[3000:], best) and np.median(found[y[3000:], 1]) > 0.1


def test_the_votes_factor_is_the_supremum():
    p = np.linspace(1e-3, 1, 100_000)
    assert VOTES == 51 and 1.549 < (stats.binom.sf(VOTES // 2, VOTES, p) / p).max() < VoteOf51.factor


@pytest.mark.parametrize("n", [10, 200, 5000])
def test_catonis_grid_fails_at_most_delta_of_the_time_and_beats_seeger_at_a_small_kl(n):
    """With Q = P on one predictor, the errors are binomial, so the chance of a false bound can be summed."""
    found = np.array([bounds.catoni_grid_bound(k / n, 0.0, n, 0.05) for k in range(n + 1)])
    assert max(stats.binom.pmf(np.arange(n + 1), n, p)[found < p].sum() for p in np.linspace(0.002, 0.9, 200)) <= 0.05
    assert n == 10 or found[n // 20] < bounds.seeger_bound(0.05, 0.0, n, 0.05)


def redone(working):
    """A bound from the figures that are printed with it."""

    def figure(name):
        return float(re.search(rf" {name} = (-?[\d.,]*\d(?:e-?\d+)?)", working)[1].replace(",", ""))

    n, delta, errors = int(figure("n")), figure("δ"), re.search(r"(\d+) errors? ", working)
    if "Clopper" in working:
        return stats.beta.isf(delta, int(errors[1]) + 1, n - int(errors[1]))
    q, cost = (int(errors[1]) / n, figure("R")) if errors else (figure("q"), figure("KL"))
    if "Catoni" in working:
        grid = np.array(re.search(r"C·√n = (.*?), with", working)[1].split(", "), float) / math.sqrt(n)
        return min((1 - np.exp(-grid * q - (cost + math.log(5 / delta)) / n)) / (1 - np.exp(-grid)))
    return bounds.kl_inverse(q, (cost + math.log(2 * math.sqrt(n) / delta)) / n)


@pytest.mark.parametrize("prior", ["learned", "random", "transfer"])
def test_the_text_leads_with_predict_and_each_bound_recomputes_from_it(prior):
    prior = GaussianNetClassifier((), **QUICK).fit(*blobs(seed=1)) if prior == "transfer" else prior
    c = GaussianNetClassifier(prior=prior, deploy="network", **QUICK).fit(*blobs(600)).certificate_
    first, _, basis, *_, gibbs = c.sentences()
    assert (
        first == f"With 95% confidence, `predict` is wrong on at most {bounds.percent(c.prediction_bound)} of new rows."
    )
    assert (redone(basis), redone(gibbs)) == pytest.approx((c.prediction_bound, c.gibbs_bound), abs=2e-6)


def test_the_command_keeps_columns_adds_scores_and_needs_no_torch(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = table()
    save(model := PBGNetClassifier(**QUICK).fit(X, y), "m.pbg")
    X.assign(case=[f"00{k}" for k in range(300)]).to_csv("new.csv", index=False)
    code = "import sys; sys.modules['torch'] = sys.modules['sklearn'] = None; from pbgnet.cli import main; main()"
    arguments = ["predict", "m.pbg", "new.csv", "--keep", "case", "--keep", "Colour", "--scores", "--out", "p.csv"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = pd.read_csv("p.csv", dtype={"case": str})
    assert list(found.columns) == ["case", "colour", "prediction", "score_no", "score_yes"]
    assert found["case"][12] == "0012" and list(found["prediction"]) == list(model.predict(X))
    np.testing.assert_allclose(found.iloc[:, 3:], model.predict_proba(X), atol=1e-12)
    with pytest.raises(SystemExit, match="2"):
        main(["predict", "m.pbg", "new.csv", "--keep", "name"])
    assert "no column 'name' to keep" in capsys.readouterr().err


def test_a_noise_too_small_to_add_to_its_mean_earns_no_negative_density_ratio():
    X, y = blobs()
    model = GaussianNetClassifier((4,), prior="random", prior_scale=1e-18, deploy="network", learn_variance=False)
    c = model.set_params(learning_rate=1e-30, **QUICK).fit(X, y).certificate_
    assert c.claim().evidence.log_ratio == pytest.approx(c.kl, abs=1e-6)


def test_a_sampled_risk_above_a_float32_backbone_pays_for_one_turned_term():
    images = np.random.default_rng(0).random((60, 1, 8, 8))
    model = GaussianNetClassifier((), prior="random", backbone="hog", epochs=1, passes=2, random_state=0)
    evidence = model.fit(images, np.arange(60) % 2).certificate_.gibbs_claim.evidence
    assert evidence.feature_error > 1 / evidence.terms


def test_a_linear_classifier_that_bends_says_how():
    X = np.random.default_rng(0).uniform(-1, 1, (240, 2))
    c = PBGNetClassifier(prior="random", deploy="network", random_state=0).fit(X, np.abs(X[:, 0]) < 0.5).certificate_
    assert c.prediction_bound < 0.4 and ("piecewise-linear" in c.description or "hidden layer" in c.description)
