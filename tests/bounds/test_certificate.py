import dataclasses
import json
import math
import subprocess
import sys
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbgnet import bounds
from pbgnet.bounds import Certificate, Ledger, Measurement, certify
from pbgnet.claims.ledger import THEOREM
from pbgnet.errors import VoidCertificateError

MEASURED = Measurement(risk=0.02, kl=30.0, n=5000)


def test_a_ledger_cannot_be_overspent():
    with pytest.raises(VoidCertificateError, match="more than delta"):
        Ledger(0.05).spend("one", 0.04).spend("two", 0.011)


@given(st.floats(1e-12, 0.99), st.integers(1, 500), st.booleans(), st.none() | st.integers(1, 5000))
def test_shares_add_up_to_at_most_delta_exactly(delta, priors, sampled, index):
    ledger = bounds.divide_delta(delta, priors, sampled=sampled, scale_index=index)
    assert Fraction(delta) * (1 - Fraction(1, 10**12)) <= sum(Fraction(s.delta) for s in ledger) <= Fraction(delta)
    assert ledger.share(THEOREM) <= delta / priors * (1 if index is None else 6 / (math.pi * index) ** 2)


def test_every_error_and_every_prior_is_paid_for():
    measured = dataclasses.replace(MEASURED, terms=10_000, output_error=0.01, holdout_errors=90)
    certificate = certify(measured, 0.05, priors=4, sampling_delta=0.01, rule="vote")
    ceiling = bounds.kl_inverse(0.02, math.log(100) / 10_000) + 0.005
    assert 0 < certificate.gibbs_bound - bounds.seeger_bound(ceiling, 30, 5000, 0.01) < 1e-8
    assert certificate.prediction_bound == pytest.approx(2 * certificate.gibbs_bound / 0.99)
    assert certificate.holdout_bound == bounds.clopper_pearson(90, 5000, 0.0125)


def test_the_tandem_bound_pays_for_the_quadrature():
    certificate = certify(dataclasses.replace(MEASURED, tandem_risk=0.01, output_error=0.01), 0.05)
    assert certificate.tandem_bound == pytest.approx(bounds.tandem_bound(0.02, 30, 5000, 0.05) / 0.99**2)


def test_a_diverged_measurement_gives_no_certificate():
    with pytest.raises(VoidCertificateError, match="diverged"):
        certify(dataclasses.replace(MEASURED, kl=math.nan), 0.05)


def test_a_certificate_is_immutable_and_survives_json():
    certificate = certify(MEASURED, 0.05, priors=3, rule="average")
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.gibbs_bound = 0.0
    assert Certificate.from_dict(json.loads(json.dumps(certificate.to_dict()))) == certificate


def test_printing_rounds_against_the_user():
    assert (bounds.percent(0.030001), bounds.percent(0.03), bounds.percent(1.0)) == ("3.01%", "3.00%", "100.00%")
    assert (bounds.confidence(0.035), bounds.confidence(0.1), bounds.confidence(1e-30)) == (
        "96.5%",
        "90%",
        "99.9999999999%",
    )


def test_the_text_names_predictor_confidence_assumptions_and_weakness():
    text = certify(MEASURED, 0.05, rule="average").details()
    assert all(part in text for part in ("95%", "Gibbs", "`predict`", "independent", "one run"))
    assert "weak" not in text
    assert "weak" in str(certify(dataclasses.replace(MEASURED, baseline_risk=0.03), 0.05))


def test_bounds_do_not_load_torch():
    code = "import sys, pbgnet; pbgnet.bounds.kl_inverse(0.1, 0.1); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
