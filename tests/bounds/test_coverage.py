"""Cutoffs, differences and plans, each against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.stats import beta, binom, multinomial

from pbgnet import compare, rows_needed
from pbgnet.certify import differences
from pbgnet.certify.core import certify
from pbgnet.certify.counting import Truth
from pbgnet.certify.decisions import Outputs
from pbgnet.claims.design import design_of
from pbgnet.claims.plan import make_plan
from pbgnet.claims.rule import Coverage
from pbgnet.errors import InputError, TargetError


def cutoff_for(errors, level=0.9, groups=None):
    outputs = Outputs(np.tile([0.0, 1.0, 1.0], (len(errors), 1)), None)
    plan = make_plan("given", 0.05, (), coverage=Coverage(level), of_numbers=True)
    return certify(plan, outputs, Truth(errors, of_numbers=True), design_of(groups)).rule.coverage.cutoffs[0]


@pytest.mark.parametrize(("n", "level"), [(29, 0.9), (100, 0.9), (59, 0.95), (1000, 0.8), (5000, 0.99)])
def test_the_cutoff_is_the_least_order_statistic_that_wilks_allows(n, level):
    rank = int(cutoff_for(np.arange(1.0, n + 1), level))
    # The share that the k-th of n values covers is Beta(k, n + 1 − k).
    assert beta.cdf(level, rank, n + 1 - rank) <= 0.05 < beta.cdf(level, rank - 1, n + 2 - rank)


def test_tied_rows_are_covered_together():
    assert 1 <= cutoff_for(np.repeat([0.0, 1.0, 2.0], [880, 100, 20])) < 1.001


def test_too_few_rows_are_told_how_many_it_takes():
    with pytest.raises(TargetError, match=r"too few rows for a coverage.*takes 29 held-out rows.*there were 28"):
        cutoff_for(np.arange(28.0))


def test_groups_count_once_each():
    errors = np.repeat(np.arange(1.0, 101), 20)
    assert cutoff_for(errors, groups=np.arange(2000) // 20) >= cutoff_for(errors[::20]) > cutoff_for(errors)


def chance_of_a_false_interval(n, only_a, only_b):
    counts = [(a, b) for a, b in itertools.product(range(n + 1), repeat=2) if a + b <= n]
    rows = np.arange(n)
    found = [
        compare(rows % 2, (rows % 2) ^ (rows < a), (rows % 2) ^ (rows >= n - b), independent=True) for a, b in counts
    ]
    low, high = np.transpose([(each.low, each.high) for each in found])
    chances = [
        multinomial.pmf([(a, b, n - a - b) for a, b in counts], n, (p, q, 1 - p - q))
        for p, q in zip(only_a, only_b, strict=True)
    ]
    gaps = np.subtract(only_a, only_b)[:, None]
    return np.sum(chances * ((gaps < low) | (gaps > high)), 1).max()


RATES = np.transpose([(a, b) for a in np.linspace(0.005, 0.9, 19) for b in (0.002, 0.03, 0.09, 0.3) if a + b < 1])


def test_a_difference_lies_outside_its_interval_with_probability_delta_at_most(monkeypatch):
    assert 0.005 < chance_of_a_false_interval(20, *RATES) <= 0.05
    monkeypatch.setattr(differences, "upper_bound", lambda terms, delta: terms.mean)
    assert chance_of_a_false_interval(20, *RATES) > 0.5


def chance_to_pass(n, target, expected):
    errors = np.arange(n)
    return binom.pmf(errors, n, expected)[beta.ppf(0.95, errors + 1, n - errors) <= target].sum()


@pytest.mark.parametrize(
    ("target", "expected", "power"), [(0.05, 0.03, 0.8), (0.2, 0.05, 0.9), (0.3, 0.2, 0.5), (0.1, 0.0, 0.8)]
)
def test_a_plan_is_the_least_size_that_passes_often_enough(target, expected, power):
    assert rows_needed(target, expected, power) == next(
        n for n in itertools.count(1) if chance_to_pass(n, target, expected) >= power
    )


@pytest.mark.parametrize("prevalence", [0.05, 0.5, 0.97])
def test_a_plan_for_a_class_allows_for_how_many_of_its_rows_turn_up(prevalence):
    chances = [0.0, *(chance_to_pass(n, 0.2, 0.08) for n in range(1, 200))]
    least = next(n for n in itertools.count(1) if binom.pmf(np.arange(200), n, prevalence) @ chances >= 0.8)
    assert rows_needed(max_miss_rate=0.2, expected_miss_rate=0.08, prevalence=prevalence) == least


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.05, 0.05), "No number of rows"),
        ((5, 3), "between 0 and 1"),
        ((0.05,), "Give max_error and"),
        ((0.05, 0.04999), "plans stop at"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        rows_needed(*arguments)
