"""The checker's own numerics, against slow and obvious twins."""

import itertools

import mpmath
import numpy as np
import pytest
from samples import QUICK, images
from scipy import special, stats

from pbgnet import PBGNetClassifier
from pbgnet.estimators.persistence import to_model_file
from pbgnet.predictors import forests, operations
from pbgnet.verify import noise, verify
from pbgnet.verify.arithmetic import clopper_pearson, kl_inverse
from pbgnet.verify.quadrature import expected_signs


@pytest.mark.parametrize("width", [1, 4, 12])
@pytest.mark.parametrize("sharpness", [0.0, 0.3, 3.0, 50.0, 1e9])
def test_the_sum_matches_enumeration(width, sharpness):
    rng = np.random.default_rng(width)
    m = special.erf(rng.normal(size=(40, width)) * np.geomspace(0.01, 30, 40)[:, None])
    m[0] = 0
    a, b = rng.normal(size=(3, width)) * sharpness, rng.normal(size=3) * sharpness
    signs = np.array(list(itertools.product([-1, 1], repeat=width)))
    chances = ((1 + m[:, None] * signs) / 2).prod(2)
    expected = chances @ special.erf((signs @ a.T + b) / np.sqrt(2))
    np.testing.assert_allclose(expected_signs(m, a, b), expected, rtol=0, atol=5e-12)


def test_a_wide_sharp_unit_matches_the_binomial_sum():
    # Equal weights put the sum on a lattice, so φ comes back at high frequencies, which must not be skipped.
    width, weight, bias = 512, 4.0, -3.0
    m, plus = np.linspace(-1, 1, 201), np.arange(width + 1)
    chances = stats.binom.pmf(plus, width, (1 + m[:, None]) / 2)
    expected = chances @ special.erf((weight * (2 * plus - width) + bias) / np.sqrt(2))
    found = expected_signs(np.outer(m, np.ones(width)), np.full((1, width), weight), np.array([bias]))
    np.testing.assert_allclose(found[:, 0], expected, rtol=0, atol=5e-12)


@pytest.mark.parametrize(("q", "budget"), [(0.0, 0.01), (1e-9, 1e-7), (0.2, 1e-10), (0.3, 0.5), (0.9, 1.0)])
def test_kl_inverse_brackets_the_root(q, budget):
    with mpmath.workdps(50):
        p, q = mpmath.mpf(kl_inverse(q, budget)), mpmath.mpf(q)
        low, high = (
            (q and q * mpmath.log(q / r)) + (1 - q) * mpmath.log((1 - q) / (1 - r)) for r in (p - 1e-11, p + 1e-11)
        )
        assert low < budget < high


def test_clopper_pearson_leaves_delta_in_the_tail():
    for errors, n, delta in ((0, 10, 0.05), (7, 100, 1e-9), (5000, 10**6, 0.01)):
        assert stats.binom.cdf(errors, n, clopper_pearson(errors, n, delta)) == pytest.approx(delta, rel=1e-8)


def test_words_are_splitmix64():
    assert noise.word(0, [0, 1]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("backbone", [None, "hog", "cnn"])
def test_the_checker_runs_none_of_a_models_own_operations(monkeypatch, backbone):
    model = PBGNetClassifier(backbone=backbone, **QUICK).fit(*images())
    file, before = to_model_file(model), model.predict_proba(images()[0])
    for kind in (operations.Affine, operations.ApplyEncoder, operations.RootsOnSphere, forests.WalkTrees):
        monkeypatch.setattr(kind, "__call__", lambda self, x, call=kind.__call__: -call(self, x) / 2)
    assert not np.allclose(model.predict_proba(images()[0]), before) and verify(file, *images()).ok
