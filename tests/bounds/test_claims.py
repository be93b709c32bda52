"""Claims, their ledgers, and the named fields that are views of them."""

import dataclasses
import itertools
import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import QUICK, blobs
from scipy import stats

import pbgnet
from pbgnet.bounds import Certificate, Measurement, certify
from pbgnet.claims.basis import Basis
from pbgnet.claims.design import Design
from pbgnet.claims.ledger import HOLDOUT, OTHER_CLAIMS, OTHER_PRIORS, one_share
from pbgnet.claims.metrics import FALSE_DISCOVERY, MISS, Outcomes
from pbgnet.errors import InputError
from pbgnet.export import export_onnx

MEASURED = Measurement(0.02, 30.0, 5000, terms=10_000, tandem_risk=0.01, holdout_errors=90)


def test_each_claim_has_its_own_ledger():
    c = certify(MEASURED, 0.05, priors=4, sampling_delta=0.01, rule="average")
    assert [(claim.predictor, claim.theorem, claim.bound) for claim in c.claims] == [
        ("gibbs", "seeger", c.gibbs_bound),
        ("average", "twice-gibbs", c.prediction_bound),
        ("average", "tandem", c.tandem_bound),
        ("prior", "clopper-pearson", c.holdout_bound),
    ]
    gibbs, holdout = c.claim(predictor="gibbs"), c.claim(predictor="prior")
    assert gibbs.ledger == c.ledger and gibbs.delta == pytest.approx(0.01) and c.claim().bound == c.prediction_bound
    assert {share.purpose: share.delta for share in holdout.ledger} == pytest.approx(
        {HOLDOUT: 0.0125, OTHER_PRIORS: 0.0375}
    )
    assert stats.binom.cdf(90, holdout.n, holdout.bound) == pytest.approx(holdout.delta) and holdout.empirical == 0.018
    with pytest.raises(InputError, match=r"no claim on 'miss'.*the error of 'gibbs'"):
        c.claim("miss", label=1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_exported_draw_has_its_own_ledger(tmp_path):
    pytest.importorskip("onnx")
    model = pbgnet.GaussianNetClassifier(deploy="posterior", **QUICK).fit(*blobs())
    c = export_onnx(model, *blobs(), tmp_path / "net.onnx").certificate
    (claim,) = c.claims
    assert (claim.theorem, claim.bound, claim.delta) == ("single-draw", c.bound, 0.05 / 2)
    assert claim.ledger.share(OTHER_PRIORS) == pytest.approx(0.025)


@given(st.floats(1e-12, 0.99), st.integers(1, 500), st.integers(1, 1000))
def test_equal_shares_add_up_to_at_most_delta_exactly(delta, priors, table):
    ledger = one_share(HOLDOUT, delta, {OTHER_PRIORS: priors, OTHER_CLAIMS: table})
    assert Fraction(delta) * (1 - Fraction(1, 10**12)) <= sum(Fraction(s.delta) for s in ledger) <= Fraction(delta)
    assert ledger.share(HOLDOUT) == pytest.approx(delta / priors / table)


@pytest.mark.parametrize("rule", [None, "average", "prior"])
def test_a_certificate_survives_json_pickle_and_replace(rule):
    c = certify(MEASURED, 0.05, priors=3, rule=rule).resting_on(Basis(independent=True))
    assert Certificate.from_dict(json.loads(json.dumps(c.to_dict()))) == c and c.to_dict()["independent"]
    assert pickle.loads(pickle.dumps(c)) == c and dataclasses.replace(c, baseline_risk=0.1).claims == c.claims


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.booleans()), min_size=1, max_size=6))
def test_unsure_rows_count_against_a_risk_however_they_fall(rows):
    true, predicted, unsure = map(np.array, zip(*rows, strict=True))
    for risk in (MISS, FALSE_DISCOVERY):
        losses = [risk.losses(Outcomes(true, predicted, unsure), c) for c in range(3)]
        claimed = [Design().terms(each.values, each.counted) for each in losses]
        for flipped in itertools.product(range(3), repeat=int(unsure.sum())):
            other = predicted.copy()
            other[unsure] = flipped
            for c, (errors, n, _) in enumerate(claimed):
                among = (true if risk is MISS else other) == c
                assert errors * among.sum() >= (true != other)[among].sum() * n and n >= among.sum()
