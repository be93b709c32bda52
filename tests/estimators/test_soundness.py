"""The rules that keep a certificate true."""

import hashlib
import math

import numpy as np
import pandas as pd
import pytest
import torch
from samples import QUICK, blobs, images, notes, table
from scipy import sparse
from scipy.stats import binom
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

from pbgnet import CertifiedClassifier, GaussianNetClassifier, PBGNetClassifier, bounds
from pbgnet.claims.ledger import SAMPLING, THEOREM
from pbgnet.ensemble import fit as ensemble
from pbgnet.errors import VoidCertificateError
from pbgnet.estimators import networks as classifiers
from pbgnet.pacbayes import fit as posteriors
from pbgnet.pacbayes import objectives, restarts, search
from pbgnet.predictors.readers import Transformer
from pbgnet.records import stored_arrays

pytestmark = [pytest.mark.full_size, pytest.mark.filterwarnings("ignore::UserWarning")]


def own_backbone():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5), nn.Flatten())


def source():
    return PBGNetClassifier((4,), **QUICK).fit(*images(seed=9))


FAMILIES = {
    "sign, random": lambda: PBGNetClassifier(prior="random"),
    "sign, learned": PBGNetClassifier,
    "sign, one network": lambda: PBGNetClassifier((64,)),
    "sign, deep": lambda: PBGNetClassifier((4, 3), pretraining="linear"),
    "gaussian, random": lambda: GaussianNetClassifier((4,), prior="random"),
    "gaussian, learned": lambda: GaussianNetClassifier((8,), activation="tanh"),
    "sign convolutions": lambda: GaussianNetClassifier(conv_channels=(2,), activation="sign"),
    "dziugaite-roy": lambda: GaussianNetClassifier((4,), prior="dziugaite-roy"),
    "langford-caruana": lambda: GaussianNetClassifier(prior="langford-caruana"),
    "cnn backbone": lambda: PBGNetClassifier(backbone="cnn"),
    "hog backbone": lambda: PBGNetClassifier((), backbone="hog", prior="random"),
    "own backbone with batch norm": lambda: GaussianNetClassifier(
        (), backbone=own_backbone(), pretrained_on="other data"
    ),
    "transfer": lambda: PBGNetClassifier(prior=source()),
}


def everything_but_posteriors(monkeypatch, model, X, y):
    """Every competing prior, with its preprocessing and backbone, and the network that they deploy, as arrays."""
    found = []
    build, listed = posteriors.build_prior, classifiers.list_candidates

    def record_prior(*arguments):
        prior = build(*arguments)
        found.extend(tensor.numpy() for tensor in prior.state_dict().values())  # views, which show later changes
        return prior

    def record_features(*arguments):
        candidates = listed(*arguments)
        for data in (candidate.data for candidate in candidates):
            found.extend(
                [*stored_arrays(data.layers(), data.reader.text).values(), np.array(repr(data.reader.columns))]
            )
            if hasattr(data.backbone, "module"):
                found.extend(tensor.numpy() for tensor in data.backbone.module.state_dict().values())
            if isinstance(data.reader, Transformer):
                found.append(data.reader.fitted.components_)
        return candidates

    with monkeypatch.context() as patch:
        patch.setattr(posteriors, "build_prior", record_prior)
        patch.setattr(classifiers, "list_candidates", record_features)
        model.fit(X, y)
    if (predictor := model.model_.predictor) and predictor.draw is None:
        found.extend([*stored_arrays(predictor).values(), np.array(predictor.log_odds_scale)])
    return [hashlib.sha256(array.tobytes()).hexdigest()[:12] for array in found]


@pytest.mark.parametrize("family", FAMILIES)
def test_changing_the_bound_rows_leaves_every_prior_bit_for_bit_the_same(monkeypatch, family):
    model, (X, y) = FAMILIES[family]().set_params(**QUICK), images()
    before, certificate = everything_but_posteriors(monkeypatch, model, X, y), model.certificate_
    # A transfer's priors have splits of their own. These rows are bound rows for all of them.
    rows = model.bound_rows_[max(row["prior_rows"] for row in model.search_results_) - model.model_.fit.prior_rows :]
    X[rows], y[rows] = 100 * images(seed=1)[0][rows], 1 - y[rows]
    assert everything_but_posteriors(monkeypatch, model, X, y) == before
    assert model.certificate_ != certificate


@pytest.mark.parametrize("prior", ["random", "learned"])
def test_column_types_categories_and_regularisation_never_see_a_bound_row(monkeypatch, prior):
    model, (X, y) = PBGNetClassifier(prior=prior, epochs=2, random_state=0), table()
    before = everything_but_posteriors(monkeypatch, model, X.astype(object), y)
    changed = X.astype(object)
    changed.iloc[model.bound_rows_] = ["many", "mauve", 1e9]
    assert everything_but_posteriors(monkeypatch, model, changed.astype({"colour": "category"}), y) == before
    assert model.certificate_.n == len(model.bound_rows_)


@pytest.mark.parametrize("preprocessor", [StandardScaler(), PCA(3), "standard"])
def test_a_users_preprocessor_never_sees_a_bound_row_but_does_see_the_others(monkeypatch, preprocessor):
    model, (X, y) = PBGNetClassifier((), prior="random", preprocessor=preprocessor, **QUICK), blobs()
    before = everything_but_posteriors(monkeypatch, model, X, y)
    X[model.bound_rows_] *= 7
    assert everything_but_posteriors(monkeypatch, model, X, y) == before
    assert everything_but_posteriors(monkeypatch, model, X + 1 + X**2, y) != before


@pytest.mark.parametrize("settings", [{}, {"prior": "random"}, {"hidden_layer_sizes": (4,)}])
def test_text_features_never_see_a_bound_row(monkeypatch, settings):
    model, (X, y) = PBGNetClassifier(**QUICK | {"quick": True} | settings), notes()
    before = everything_but_posteriors(monkeypatch, model, X, y)
    X.loc[model.bound_rows_, "note"] = "words that no prior row has"
    assert everything_but_posteriors(monkeypatch, model, X, y) == before
    X["note"] += " and more"
    assert everything_but_posteriors(monkeypatch, model, X, y) != before


@pytest.mark.parametrize("rows", [blobs, notes])
def test_the_ensemble_never_sees_a_held_out_row(rows):
    def weights(X, y):
        model = CertifiedClassifier(random_state=0).fit(X, y)
        return [array.tobytes() for array in stored_arrays(model.model_.predictor, model.model_.text).values()]

    (X, y), (other, labels) = ((pd.DataFrame(X), y) for X, y in (rows(), rows(seed=1)))
    held_out = np.isin(np.arange(len(y)), CertifiedClassifier(random_state=0).fit(X, y).bound_rows_)
    changed = [
        weights(pd.concat([X[~new], other[new]]).sort_index(), np.where(new, labels, y))
        for new in (held_out, ~held_out)
    ]
    assert changed[0] == weights(X, y) != changed[1]


@pytest.mark.parametrize("text", [False, True])
def test_the_ensemble_certifies_no_coin_flips_unless_it_sees_the_held_out_rows(monkeypatch, text):
    def bounds_on_coins():
        for seed in range(3):
            rng = np.random.default_rng(100 + seed)
            X = notes(200, seed)[0][["note"]] if text else rng.normal(size=(200, 20))
            yield CertifiedClassifier(random_state=seed).fit(X, rng.integers(2, size=200)).certificate_

    assert all(c.prediction_bound > 0.45 for c in bounds_on_coins())
    split = ensemble._split

    def leaking(run):
        rows = split(run)[1]
        return rows.bound_cells, rows

    monkeypatch.setattr(ensemble, "_split", leaking)
    monkeypatch.setattr("pbgnet.ensemble.classes._LEAST_SHARE", 0.0)
    # On coin flips, the blend may give no weight to the members that learn rows by heart.
    monkeypatch.setattr("pbgnet.training.blending.blend", lambda members, _: (np.ones(len(members)), np.zeros(2)))
    assert min(c.prediction_bound for c in bounds_on_coins()) < 0.4


def coin_flips(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(30, 1, 6, 6)), rng.integers(2, size=30)


@pytest.mark.parametrize("family", FAMILIES)
def test_coin_flips_are_not_certified_below_a_half(family):
    model, fits, below = (
        FAMILIES[family]().set_params(**QUICK),
        30 if family in ("sign, random", "sign, learned", "sign, deep") else 8,
        np.zeros(3),
    )
    for seed in range(fits):
        c = model.set_params(random_state=seed).fit(*coin_flips(seed)).certificate_
        below += [c.gibbs_bound < 0.5, (c.holdout_bound or 1) < 0.5, c.prediction_bound < 0.5]
    assert below[0] <= 0.05 * fits and below[1:].max() <= binom.isf(0.001, fits, 0.05)


# These have too few weights to learn coins by heart.
SMALL = ("langford-caruana", "sign, learned")


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in SMALL])
def test_coin_flips_that_were_learned_by_heart_are_not_certified_below_a_half(monkeypatch, family):
    """The theorem covers any posterior. An honest one hardly fits coins, and so would pass with no KL at all."""
    for module in (objectives, restarts):
        monkeypatch.setattr(module, "kl_weight", lambda *_: 0.0)
    # The search would keep a learned prior over such a posterior, so here it ranks by the fit alone.
    monkeypatch.setattr(search, "_ranking_bound", lambda measured, *_: measured.risk)
    model = FAMILIES[family]().set_params(**QUICK | {"epochs": 300, "learning_rate": 2.0})
    if isinstance(model, GaussianNetClassifier):
        model.set_params(passes=50)
    if family == "sign convolutions":
        model.set_params(prior="random", learning_rate=0.3)  # a learned prior's signs are too steep to move
    if family == "gaussian, random":
        model.set_params(learning_rate=None)
    if family == "dziugaite-roy":
        model.set_params(learning_rate=0.1)  # at the higher rate, the processor's rounding decides what it learns
    rng = np.random.default_rng(0)
    side = 6 if family == "transfer" else 14
    c = model.fit(rng.normal(size=(100, 1, side, side)), rng.integers(2, size=100)).certificate_
    assert bounds.seeger_bound(c.risk_ceiling, 0.0, c.n, c.ledger.share(THEOREM)) < 0.5 <= c.gibbs_bound


@pytest.mark.parametrize("prior", ["random", "learned"])
def test_the_certificate_follows_from_the_bound_rows_and_the_weights(prior):
    X, y = blobs()
    model = PBGNetClassifier((3, 2), prior=prior, learn_variance=False, deploy="posterior", **QUICK).fit(X, y)
    c, rows = model.certificate_, model.bound_rows_
    losses = (1 - (2 * y[rows] - 1) * model.decision_function(X[rows])) / 2
    shifts = [
        sum(float(((p.mean.detach().double() - p.prior_mean) ** 2).sum()) for p in (layer.weight, layer.bias))
        for layer in model.network_.layers
    ]
    assert (c.n, c.empirical_risk, c.tandem_risk) == pytest.approx((len(rows), losses.mean(), (losses**2).mean()))
    assert c.kl == pytest.approx(np.dot(shifts, [2, 1, 1]) / 2)
    theorem = bounds.catoni_grid_bound if prior == "learned" else bounds.seeger_bound
    assert 0 < c.gibbs_bound - theorem(c.empirical_risk, c.kl, c.n, 0.05) < 1e-8
    if prior == "learned":
        assert c.holdout_bound == bounds.clopper_pearson(
            int((model.predict_prior(X[rows]) != y[rows]).sum()), c.n, 0.05
        )


def test_each_prior_is_paid_for_and_posterior_choices_are_free():
    candidates = [{"hidden_layer_sizes": h, "learning_rate": rate} for h in [(), (2,), (3,)] for rate in (0.1, 0.01)]
    model = PBGNetClassifier(candidates=candidates, **QUICK).fit(*blobs())
    c, outcomes = model.certificate_, [row["outcome"] for row in model.search_results_]
    assert c.priors == 3 and c.ledger.share(THEOREM) == pytest.approx(0.05 / 3)
    assert c.holdout_bound == bounds.clopper_pearson(c.holdout_errors, c.n, 0.05 / 3)
    assert outcomes.count("chosen") == 1 and outcomes.count("dropped") >= 3
    assert c.gibbs_bound == pytest.approx(min(row["score"] for row in model.search_results_))


def test_one_splits_prior_rows_do_not_decide_anothers_share():
    X, y = blobs()
    model = PBGNetClassifier(prior="random", candidates=[{"prior_fraction": 0.1}, {"prior_fraction": 0.5}], **QUICK)
    assert model.fit(X, y).certificate_.priors == model.fit(X > 0, y).certificate_.priors


def test_auto_pays_for_its_search():
    model = PBGNetClassifier(prior="random", **QUICK).fit(*blobs())
    assert model.certificate_.priors == len(model.search_results_) > 1


def test_a_grid_of_prior_scales_and_sampling_are_paid_for():
    model = GaussianNetClassifier((4,), prior="dziugaite-roy", delta=0.035, sampling_delta=0.01, passes=5, **QUICK).fit(
        *blobs()
    )
    c = model.certificate_
    assert c.ledger.share(THEOREM) == pytest.approx(6 * 0.025 / (math.pi * c.scale_index) ** 2)
    assert c.ledger.share(SAMPLING) == pytest.approx(0.01) and c.terms == 5 * c.n and c.risk_ceiling > c.empirical_risk
    for layer in model.network_.layers:
        assert math.exp(2 * layer.bias.prior_log_std) == pytest.approx(0.1 * math.exp(-c.scale_index / 100), rel=1e-5)


def test_deploying_the_prior_predicts_under_the_holdout_bound():
    X, y = blobs()
    model = PBGNetClassifier(deploy="prior", **QUICK).fit(X, y)
    c, rows = model.certificate_, model.bound_rows_
    assert c.prediction_bound == c.holdout_bound < c.gibbs_bound
    assert (model.predict(X[rows]) != y[rows]).sum() == c.holdout_errors


@pytest.mark.parametrize("kind", [PBGNetClassifier, GaussianNetClassifier])
@pytest.mark.parametrize("classes", [2, 4])
def test_predict_errs_only_where_the_gibbs_predictor_errs_half_the_time(kind, classes):
    X, y = blobs(classes=classes)
    model = kind((5,), prior="random", **QUICK).fit(X, y)
    wrong = model.predict(X) != y
    assert wrong.any() and model.gibbs_risk(X[wrong], y[wrong]) >= 0.49


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_a_prior_fitted_on_the_same_rows_is_refused(convert):
    X, y = blobs()
    with pytest.raises(VoidCertificateError, match="these rows"):
        PBGNetClassifier(prior=PBGNetClassifier((), **QUICK).fit(X, y)).fit(convert(X[::-1]), 1 - y)


def test_a_grown_file_is_refused_but_rows_that_repeat_by_chance_are_not():
    X, y = table()
    source = PBGNetClassifier((), **QUICK).fit(X[:200], y[:200])
    with pytest.raises(VoidCertificateError, match="these rows"):
        PBGNetClassifier(prior=source).fit(X.iloc[:, ::-1].astype(str).assign(extra=1), y)
    source = PBGNetClassifier((), **QUICK).fit(X[["colour"]][:200], y[:200])
    assert PBGNetClassifier(prior=source, **QUICK).fit(X[["colour"]][200:], y[200:]).certificate_.n <= 100


def test_a_transformer_that_mixes_rows_is_refused():
    with pytest.raises(VoidCertificateError, match="preprocessor gives a row other outputs"):
        PBGNetClassifier(preprocessor=FunctionTransformer(lambda X: X - X.mean(0))).fit(*blobs())


class Centering(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize("backbone", [nn.BatchNorm2d(1, track_running_stats=False), Centering()])
def test_a_backbone_that_mixes_rows_is_refused(backbone):
    with pytest.raises(VoidCertificateError, match="batch"):
        PBGNetClassifier(backbone=backbone, pretrained_on="other data", **QUICK).fit(*images())
