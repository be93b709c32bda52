import mpmath
import numpy as np
import pytest
import torch
from scipy import special, stats

from pbgnet.tables.keys import words
from pbgnet.tables.sample import shuffled
from pbgnet.training import adam, noise


def test_words_are_splitmix64():
    # The generator's published first outputs for the seed 1234567.
    assert words(1234567, np.arange(3)).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_keyed_noise_is_standard_normal_and_uncorrelated():
    values = noise.normal(words(7, np.arange(20_000)), 8).numpy()
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([values[1:], values[:-1]]).T) - np.eye(16)).max() < 0.03


def test_the_normal_numbers_are_those_that_the_file_format_specifies():
    keys = words(7, np.arange(50))
    top = np.array([words(key, np.arange(20_000)) >> np.uint64(12) for key in keys])
    uniform = (top + 0.5) * 2.0**-51 - 1
    assert np.array_equal(noise.uniform(keys, 20_000), uniform)
    np.testing.assert_allclose(noise.normal(keys, 20_000), 2**0.5 * special.erfinv(uniform), rtol=0, atol=1e-14)


def test_the_table_holds_at_the_edge_of_its_farthest_cells():
    for octave in range(52):
        with mpmath.workdps(50):
            exact = mpmath.sqrt(2) * mpmath.erfinv(1 - mpmath.mpf(2) ** (octave - 52))
        terms = noise.quantile_table()[64 * octave]
        assert np.polynomial.Polynomial(terms)(-(2.0 ** (octave - 52)) / 128) == pytest.approx(float(exact), abs=1e-14)


def test_every_order_of_the_rows_is_equally_likely():
    counts = np.unique([shuffled(4, seed) for seed in range(4800)], axis=0, return_counts=True)[1]
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("dtype", "threads"), [(torch.float32, 1), (torch.float32, 3), (torch.float64, 1)])
def test_adam_follows_torchs_on_the_penalised_loss(monkeypatch, dtype, threads):
    monkeypatch.setattr(adam, "thread_count", lambda: threads)
    monkeypatch.setattr(adam, "_FEWEST_WEIGHTS_TO_SHARE", 1)
    start, anchor = torch.linspace(-1, 2, 37, dtype=dtype), torch.linspace(1, 0, 37, dtype=dtype)
    ours, theirs = start.clone(), start.clone().requires_grad_()
    state, optimizer = adam.AdamState(ours, anchor), torch.optim.Adam([theirs], 0.05, eps=1e-12)
    for _ in range(30):
        state.update(ours.cos(), 0.05, 0.3)
        optimizer.zero_grad()
        (theirs.sin() + 0.15 * (theirs - anchor) ** 2).sum().backward()
        optimizer.step()
    torch.testing.assert_close(ours, theirs.detach(), rtol=0, atol=1e-4)
