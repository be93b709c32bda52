import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import binom

from pbgnet import bounds
from pbgnet.errors import InputError
from pbgnet.storage.old.corrections import corrected
from pbgnet.verify import arithmetic, noise


def true_kl_inverse(q, budget):
    with mpmath.workdps(80):
        q, low, high = mpmath.mpf(q), mpmath.mpf(q), mpmath.mpf(1)
        for _ in range(200):
            p = (low + high) / 2
            kl = (q * mpmath.log(q / p) if q else 0) + ((1 - q) * mpmath.log((1 - q) / (1 - p)) if q < 1 else 0)
            low, high = (low, p) if kl > budget else (p, high)
        return low


@given(st.floats(0, 1), st.floats(-45, 6).map(math.exp))
@example(0.0, 0.0)
@example(0.3, 0.0)
@example(0.5, 1e-18)
@example(1.0, 0.1)
@example(5e-324, 1.0)
@example(1 - 1e-15, 1e-16)
@example(0.2, math.inf)
def test_kl_inverse_is_never_below_mpmath_and_barely_above(q, budget):
    assert 0 <= bounds.kl_inverse(q, budget) - true_kl_inverse(q, budget) <= 1e-9


@given(st.floats(0.001, 0.5), st.floats(0, 300), st.integers(500, 10**6), st.floats(0.01, 20))
def test_catoni_and_mcallester_are_above_seeger_and_the_best_c_meets_it(risk, kl, n, c):
    seeger = bounds.seeger_bound(risk, kl, n, 0.05)
    assert bounds.catoni_bound(risk, kl, n, 0.05, c) >= seeger - 1e-11
    assert bounds.mcallester_bound(risk, kl, n, 0.05) >= seeger - 1e-11
    best = bounds.best_catoni_c(risk, kl, n, 0.05)
    assert bounds.catoni_bound(risk, kl, n, 0.05, best) == pytest.approx(seeger, abs=1e-9)


def test_each_bound_spends_the_budget_of_its_theorem():
    log_term = math.log(2 * math.sqrt(900) / 0.01)
    assert bounds.seeger_bound(0.1, 7, 900, 0.01) == pytest.approx(float(true_kl_inverse(0.1, (7 + log_term) / 900)))
    assert bounds.tandem_bound(0.1, 7, 900, 0.01) == pytest.approx(
        4 * float(true_kl_inverse(0.1, (14 + log_term) / 900))
    )
    assert bounds.single_draw_bound(0.1, -2, 900, 0.01) == pytest.approx(
        float(true_kl_inverse(0.1, (log_term - 2) / 900))
    )
    assert bounds.single_draw_bound(0.1, -99, 900, 0.01) == pytest.approx(0.1)
    assert bounds.sampled_risk_bound(0.1, 900, 0.01) == pytest.approx(float(true_kl_inverse(0.1, math.log(100) / 900)))


@pytest.mark.parametrize(("errors", "n", "delta"), [(0, 1, 0.05), (0, 5000, 0.05), (7, 300, 1e-9), (299, 300, 0.5)])
def test_clopper_pearson_leaves_exactly_delta_in_the_tail(errors, n, delta):
    with mpmath.workdps(50):
        p = mpmath.mpf(bounds.clopper_pearson(errors, n, delta))
        tail = sum(mpmath.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(errors + 1))
    assert delta * (1 - 1e-6) <= tail <= delta


@pytest.mark.parametrize("n", [1, 2, 7, 60])
@pytest.mark.parametrize("truth", [0.02, 0.3, 0.9])
def test_bounds_on_a_coin_fail_at_most_delta_of_the_time(n, truth):
    for bound in (
        lambda k: bounds.seeger_bound(k / n, 0, n, 0.1),
        lambda k: bounds.clopper_pearson(k, n, 0.1),
        lambda k: bounds.sampled_risk_bound(k / n, n, 0.1),
    ):
        assert sum(binom.pmf(k, n, truth) for k in range(n + 1) if bound(k) < truth) <= 0.1


@pytest.mark.parametrize(
    "arguments",
    [
        (-0.1, 1, 9, 0.05),
        (math.nan, 1, 9, 0.05),
        (0.1, -1, 9, 0.05),
        (0.1, math.nan, 9, 0.05),
        (0.1, 1, 0, 0.05),
        (0.1, 1, 9, 1),
    ],
)
def test_impossible_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        bounds.seeger_bound(*arguments)


def binomial_tail(errors, n, p):
    """P(Bin(n, p) ≤ errors), summed down from the last term until the rest cannot count."""
    with mpmath.workdps(40):
        p = mpmath.mpf(p)
        term = total = mpmath.binomial(n, errors) * p**errors * (1 - p) ** (n - errors)
        for k in range(errors, 0, -1):
            term *= k * (1 - p) / ((n - k + 1) * p)
            total += term
            if term < total * 1e-25:
                break
        return total


@pytest.mark.parametrize("inverse", [bounds.clopper_pearson, arithmetic.clopper_pearson])
@pytest.mark.parametrize("n", [1001, 1999, 70_081, 1_000_000, 10**9])
def test_clopper_pearson_over_a_sweep_against_mpmath(inverse, n):
    for errors in (0, 1, 9, 99, 100, 998, 999, 1000, 9999, n - 1000, n - 2):
        for delta in (0.05, 1e-9) if errors < min(n, 10**6) else ():
            bound = inverse(errors, n, delta)
            assert binomial_tail(errors, n, min(bound + 1e-14, 1 - 1e-16)) <= delta or bound > 1 - 1e-11
            assert binomial_tail(errors, n, bound - 1e-11) > delta, (errors, delta)


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(1e-12, 0.999), st.floats(-50, 50))
def test_no_bound_is_below_what_was_measured(n, share, delta, cost):
    errors = round(share * n)
    assert bounds.clopper_pearson(errors, n, delta) >= errors / n
    assert bounds.sampled_risk_bound(share, n, delta) >= share
    assert bounds.single_draw_bound(share, cost, n, delta) >= share
    assert bounds.catoni_grid_bound(share, cost, n, delta) >= share


@pytest.mark.parametrize(("errors", "n"), [(2.5, 10), (2, 10.5), (math.nan, 10)])
def test_a_count_must_be_whole(errors, n):
    with pytest.raises(InputError):
        bounds.clopper_pearson(errors, n, 0.05)
    assert bounds.clopper_pearson(2.0, 10.0, 0.05) == bounds.clopper_pearson(2, 10, 0.05)


def test_the_noise_inverts_the_normal_distribution():
    uniform, normal = (each(np.array([7], np.uint64), 300)[0] for each in (noise.unit, noise.normal))
    assert max(abs(mpmath.ncdf(z) - u) for z, u in zip(normal, uniform, strict=True)) < 1e-15


def test_the_bound_that_earlier_releases_gave_for_999_errors_is_put_right():
    c = bounds.certify(bounds.Measurement(0.02, 0.0, 70_081, holdout_errors=999), 0.05)
    saved = replace(c, claims=[c.claims[0], replace(c.holdout_claim, bound=0.0031)])
    assert corrected(saved) == c and round(c.holdout_bound, 4) == 0.015
