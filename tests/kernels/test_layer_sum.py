import itertools
import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pbgnet.errors import InputError
from pbgnet.nn import expected_sign
from pbgnet.pacbayes.kernels import numba_kernel, torch_kernel
from pbgnet.pacbayes.kernels.plan import make_plan

BACKENDS = ["auto", "torch"]


def layer(rows, width, units, scale=1.0, seed=0, dtype=torch.float64):
    """Random inputs, with means of exactly 0 and ±1, an all-zero row, and zero weights among them."""
    generator = torch.Generator().manual_seed(seed)
    mean = torch.rand(rows, width, generator=generator, dtype=dtype) * 2 - 1
    mean[0], mean[1], mean[2], mean[3, ::2] = 0, 1, mean[2].sign(), 0
    weight = torch.randn(units, width, generator=generator, dtype=dtype) * scale
    weight[0], weight[-1, 0] = 0, 0
    return mean, weight, torch.randn(units, generator=generator, dtype=dtype) * scale


def with_gradients(mean, weight, bias, method="exact", **options):
    inputs = [part.clone().requires_grad_() for part in (mean, weight, bias)]
    output = expected_sign(inputs[0], inputs[1], method, bias=inputs[2], **options)
    upstream = torch.arange(output.numel(), dtype=output.dtype).view_as(output).cos()
    return output, *torch.autograd.grad(output, inputs, upstream)


def test_enumeration_is_the_papers_sum():
    mean, weight, _ = layer(5, 3, 2)
    expected = sum(
        math.erf(float(weight[1] @ torch.tensor(s).double()) / math.sqrt(6))
        * float(((1 + torch.tensor(s) * mean[4]) / 2).prod())
        for s in itertools.product((-1, 1), repeat=3)
    )
    assert expected_sign(mean, weight, "enumerate")[4, 1].item() == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [1e-8, 1, 30, 3000])
@pytest.mark.parametrize("width", [1, 4, 11])
def test_exact_matches_enumeration_in_value_and_gradient(backend, scale, width):
    parts = layer(37, width, 3, scale)
    for found, expected in zip(
        with_gradients(*parts, backend=backend), with_gradients(*parts, "enumerate"), strict=True
    ):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("backend", BACKENDS)
@given(
    st.integers(1, 10), st.floats(-3, 6), st.sampled_from([1e-1, 1e-3, 1e-6, 1e-12]), st.booleans(), st.integers(0, 999)
)
def test_exact_is_within_its_stated_error(backend, width, log_scale, tol, single, seed):
    mean, weight, bias = layer(9, width, 3, math.exp(log_scale), seed, torch.float32 if single else torch.float64)
    found, error = expected_sign(mean, weight, bias=bias, tol=tol, backend=backend, return_error=True)
    expected = expected_sign(mean.double(), weight.double(), "enumerate", bias=bias.double())
    assert (found - expected).abs().max() <= error < tol + (1e-2 if single else 1e-8)
    assert found.dtype == mean.dtype and found.abs().max() <= 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_float32_gradients_match(backend):
    parts = layer(70, 9, 4, 3.0)
    found = with_gradients(*(part.float() for part in parts), backend=backend)
    for single, double in zip(found, with_gradients(*parts, "enumerate"), strict=True):
        torch.testing.assert_close(single.double(), double, rtol=0, atol=2e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_factor_of_zero_has_the_right_gradient(dtype):
    # With a·u = π/2 at the first node and m = 0, that node's factor vanishes.
    mean, a = torch.zeros(1, 1, dtype=dtype), torch.ones(1, 1, dtype=dtype)
    plan = make_plan(mean, a, a[0], 1e-6)._replace(step=torch.tensor([math.pi], dtype=torch.float64).numpy())
    found = numba_kernel.backward(mean.numpy(), a.numpy(), a[0].numpy() / 3, plan, a.numpy())
    for ours, twin in zip(found, torch_kernel.backward(mean, a, a[0] / 3, plan, a), strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), twin, rtol=1e-3, atol=1e-6)


def test_weights_too_large_for_any_grid_are_enumerated_or_refused():
    mean, weight, _ = layer(5, 6, 2, 1e12)
    assert torch.equal(expected_sign(mean, weight), expected_sign(mean, weight, "enumerate"))
    with pytest.raises(InputError, match="Scale them down"):
        expected_sign(*layer(5, 60, 2, 1e12)[:2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_width_1000_matches_the_binomial_sum(dtype):
    from scipy.stats import binom

    means, w = torch.tensor([0.0, 0.02, -0.05, 0.9], dtype=dtype), 3.0
    found, error = expected_sign(
        means[:, None].expand(-1, 1000), torch.full((1, 1000), w, dtype=dtype), return_error=True
    )
    for value, m in zip(found[:, 0].tolist(), means.tolist(), strict=True):
        terms = (binom.pmf(k, 1000, (1 + m) / 2) * math.erf(w * (2 * k - 1000) / math.sqrt(2000)) for k in range(1001))
        assert abs(value - sum(terms)) <= min(error, 1e-4 if dtype == torch.float32 else 1e-10)


def test_the_twins_agree_on_a_wide_layer_in_many_pieces(monkeypatch):
    monkeypatch.setattr(torch_kernel, "_PIECE_FACTORS", 2000)
    parts = layer(7, 301, 3, 4.0)
    for ours, twin in zip(with_gradients(*parts), with_gradients(*parts, backend="torch"), strict=True):
        torch.testing.assert_close(ours, twin, rtol=0, atol=1e-11)


@pytest.mark.parametrize(("rows", "units"), [(70, 30), (2000, 3), (300, 1)])
@pytest.mark.parametrize("threads", [2, 5])
def test_any_division_among_threads_gives_the_same_sum(monkeypatch, rows, units, threads):
    mean, weight, bias = layer(rows, 40, units + 1)
    parts = mean, weight[1:], bias[1:]
    monkeypatch.setattr(numba_kernel, "thread_count", lambda: 1)
    alone = with_gradients(*parts)
    monkeypatch.setattr(numba_kernel, "thread_count", lambda: threads)
    monkeypatch.setattr(numba_kernel, "_FACTORS_WORTH_A_THREAD", 1)
    for shared, expected in zip(with_gradients(*parts), alone, strict=True):
        torch.testing.assert_close(shared, expected, rtol=0, atol=1e-11)


def test_sampling_estimates_the_sum_and_its_gradients():
    mean, weight, bias = layer(6, 4, 3)
    parts = mean[4:] * 0.9, weight, bias
    sampled = with_gradients(*parts, "sample", draws=200_000, generator=torch.Generator().manual_seed(0))
    for found, expected in zip(sampled, with_gradients(*parts, "enumerate"), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0.02)
    assert all(part.isfinite().all() for part in with_gradients(mean, weight, bias, "sample"))


@pytest.mark.parametrize("method", ["exact", "enumerate", "sample"])
def test_no_rows_give_no_rows(method):
    assert expected_sign(torch.zeros(0, 3), torch.ones(2, 3), method).shape == (0, 2)


@pytest.mark.parametrize(
    ("mean", "weight", "method", "message"),
    [
        (torch.zeros(1, 21), torch.ones(1, 21), "enumerate", "stops at width 20"),
        (torch.zeros(1, 2), torch.ones(1, 3), "exact", "takes mean"),
        (torch.full((1, 2), 1.5), torch.ones(1, 2), "exact", "must lie in"),
        (torch.zeros(1, 2), torch.ones(1, 2), "guess", "must be one of"),
    ],
)
def test_bad_arguments_are_refused(mean, weight, method, message):
    with pytest.raises(InputError, match=message):
        expected_sign(mean, weight, method)


def test_the_kernel_is_right_on_a_cpu_without_vector_extensions(tmp_path):
    code = """
import torch
from pbgnet.nn import expected_sign
torch.manual_seed(0)
mean, weight = torch.rand(50, 9) * 2 - 1, torch.randn(3, 9) * 4
assert (expected_sign(mean, weight) - expected_sign(mean, weight, "enumerate")).abs().max() < 1e-5
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


@pytest.mark.parametrize("scale", [1.0, 12.0])  # the cosines go in at once, and four at a time
def test_kept_products_give_the_gradients_of_recomputed_ones(monkeypatch, scale):
    parts = layer(150, 60, 4, scale)
    kept = with_gradients(*parts)
    monkeypatch.setattr(numba_kernel, "_MOST_KEPT_BYTES", 0)
    for found, again, twin in zip(kept, with_gradients(*parts), with_gradients(*parts, backend="torch"), strict=True):
        assert torch.equal(found, again)
        torch.testing.assert_close(found, twin, rtol=0, atol=1e-10)


def test_a_second_backward_pass_agrees_with_the_first():
    mean, weight, _ = layer(40, 9, 3)
    total = expected_sign(mean, weight.requires_grad_()).sum()
    first, second = (torch.autograd.grad(total, weight, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second) and first.abs().sum() > 0
