import numpy as np
import pytest
import torch
from torch.nn import functional

from pbgnet.pacbayes.gaussian import GaussianNetwork
from pbgnet.pacbayes.kernels import drawn_convolution
from pbgnet.pacbayes.layers import GaussianConv2d, gaussian_tensors
from pbgnet.tables.keys import words
from pbgnet.training import noise

GEOMETRIES = [
    {},
    {"stride": 2, "padding": 2},
    {"stride": (1, 3), "padding": (0, 1), "dilation": (2, 1)},
    {"padding": "same", "dilation": 2},
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(("channels", "bias", "threads"), [(1, True, 1), (5, False, 2), (70, True, 3)])
@torch.no_grad()
def test_it_is_torchs_convolution_with_each_rows_own_weights(monkeypatch, geometry, channels, bias, threads):
    monkeypatch.setattr(drawn_convolution, "thread_count", lambda: threads)
    generator = torch.Generator().manual_seed(0)
    weight, biases, x = (
        torch.randn(shape, generator=generator).double() for shape in ((channels, 2, 3, 4), channels, (5, 2, 9, 11))
    )
    layer = GaussianConv2d(weight, biases if bias else None, 0, learn_variance=bias, **geometry)
    for part in gaussian_tensors(layer):
        part.log_std.normal_(generator=generator)
    keys = words(3, np.arange(len(x)))
    found = layer.drawn_by_row(x, keys)
    for row, normal in enumerate(noise.normal(keys, layer.weight_count)):
        expected = functional.conv2d(x[[row]], *layer.draw(normal), **geometry)
        torch.testing.assert_close(found[[row]], expected, rtol=0, atol=1e-11)


@torch.no_grad()
def test_a_vote_that_stops_when_decided_has_the_same_winner():
    network = GaussianNetwork([36, 3], channels=(2,), image_shape=(1, 6, 6), seed=0).double()
    for part in gaussian_tensors(network):
        part.log_std -= 1
    x, keys = torch.randn(600, 36, generator=torch.Generator().manual_seed(0)).double(), words(1, np.arange(600))
    whole, early = network.vote_shares(x, keys), network.vote_shares(x, keys, stop_when_decided=True)
    assert torch.equal(whole.argmax(1), early.argmax(1))
    first, second = whole.topk(2).values.T
    assert (first == second).any() and (early.sum(1) < 0.7).any()
