"""Gaffke's bound, the bets, the bound on AUC and the alarm, against enumeration, sampling and their twins."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import beta, binom, multinomial

from pbgnet.certify import ranks
from pbgnet.certify.alarm import Stream, log_evidence
from pbgnet.certify.means import betting_bound, gaffke_bound
from pbgnet.certify.ranks import ranking_bound

RNG = np.random.default_rng(0)
SAMPLES = {
    "one value": np.full(30, 0.2),
    "two rows": np.array([0.1, 0.7]),
    "thirds": RNG.integers(4, size=40) / 3,
    "one outlier": np.append(np.zeros(60), [0.01, 0.9]),
    "smooth": RNG.beta(1, 8, 150),
    "near one": 1 - RNG.beta(1, 30, 25),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("delta", [0.3, 0.05, 0.005])
def test_gaffkes_bound_is_the_quantile_of_real_dirichlet_draws(name, delta):
    values, draws = SAMPLES[name], 60_000
    means = np.random.default_rng(1).dirichlet(np.ones(len(values) + 1), draws) @ np.append(values, 1)
    share = np.mean(means > gaffke_bound(values, delta))
    assert abs(share - delta) < 4 * math.sqrt(delta / draws) + delta / 50


@pytest.mark.parametrize(("errors", "n"), [(0, 10), (3, 50), (499, 500), (1000, 1_000_000)])
def test_on_zeros_and_ones_gaffkes_bound_is_clopper_and_pearsons(errors, n):
    exact = beta.ppf(0.95, errors + 1, n - errors)
    assert exact <= gaffke_bound(np.array([1.0, 0.0]), 0.05, np.array([errors, n - errors])) < exact + 1e-8


def chance_of_a_false_bound(bound, values, chances, n):
    counts = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    bounds = np.array([bound(np.repeat(values, each)) for each in counts])
    return [multinomial.pmf(counts, n, p) @ (bounds < values @ p) for p in chances]


@pytest.mark.parametrize("values", [(0, 0.5, 1), (0, 0.02, 1), (0.3, 0.95, 1), (0.1, 0.2, 0.6)])
def test_on_three_values_neither_bound_is_false_more_often_than_delta(values):
    values, chances = np.array(values), np.random.default_rng(0).dirichlet([0.7] * 3, 300)
    for bound in (lambda x: gaffke_bound(x, 0.1), lambda x: betting_bound(x, np.ones(len(x)), 0.1)):
        assert max(chance_of_a_false_bound(bound, values, chances, 12)) <= 0.1
    normal = chance_of_a_false_bound(lambda x: x.mean() + 1.282 * x.std() / 12**0.5, values, chances, 12)
    assert max(normal) > 0.2


def test_two_hundred_groups_of_ten_certify_about_twelve_percent():
    bounds = [gaffke_bound(np.random.default_rng(k).binomial(10, 0.1, 200) / 10, 0.05) for k in range(20)]
    assert np.mean(bounds) < 0.121


def test_the_bets_hold_at_every_look():
    """The walk of the count of errors is followed exactly, and stops where the bound falls below the truth."""
    rate, alive = 0.2, np.ones(1)
    for n in range(1, 400):
        alive = np.convolve(alive, [1 - rate, rate])
        for k in np.flatnonzero(alive):
            if betting_bound(np.array([1.0, 0.0]), np.ones(2), 0.1, np.array([k, n - k])) >= rate:
                break
            alive[k] = 0
    assert 0.02 < 1 - alive.sum() <= 0.1


def test_the_bets_hold_for_rows_with_different_weights_and_rates():
    sizes, weights, rates = np.array([25, 15]), np.array([0.1, 1.0]), np.array([0.05, 0.5])
    truth, false = (sizes * weights) @ rates / (sizes @ weights), 0.0
    for errors in itertools.product(range(8), range(16)):
        counts = np.concatenate([errors, sizes - errors])
        bound = betting_bound(np.array([1.0, 1, 0, 0]), np.tile(weights, 2), 0.2, counts)
        false += binom.pmf(errors, sizes, rates).prod() * (bound < truth)
    assert 0 < false <= 0.2


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bet", [0.3, 4.0])
def test_the_limit_on_the_mean_over_pairings_is_below_the_enumerated_mean(seed, bet):
    rng = np.random.default_rng(seed)
    own, others = rng.integers(4, size=rng.integers(2, 5)), rng.integers(4, size=6)
    factors = 1 + math.expm1(-bet) * (np.sign(others - own[:, None]) + 1) / 2
    pairings = itertools.permutations(range(6), len(own))
    exact = math.log(np.mean([factors[range(len(own)), each].prod() for each in pairings]))
    limit = ranks._log_mean(*(np.bincount(each, minlength=4) for each in (own, others)), bet)
    assert exact - 2 < limit <= exact + 1e-9


@pytest.mark.parametrize(("m", "n"), [(15, 15), (10, 200), (200, 10)])
def test_the_bound_on_auc_holds_where_one_class_alone_decides(m, n):
    """A row of the class is either below all the others or above them all, which is the largest variance."""
    bounds = np.array([ranking_bound(np.array([k, 0, m - k]), np.array([0, n, 0]), 0.1) for k in range(m + 1)])
    assert max(binom.pmf(range(m + 1), m, p) @ (bounds < p) for p in np.linspace(0.005, 0.995, 400)) <= 0.1


def test_the_evidence_of_the_alarm_has_an_expectation_of_one_at_the_bound():
    rate, total = 0.3, 0.0
    for losses in map(np.array, itertools.product((0.0, 1.0), repeat=9)):
        evidence = log_evidence(Stream(losses, np.linspace(0.2, 1, 9), np.arange(9)), rate)
        total += np.where(losses, rate, 1 - rate).prod() * np.exp(evidence)
    assert total == pytest.approx(np.ones(9))
