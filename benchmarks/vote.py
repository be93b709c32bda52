"""The vote of Gaussian convolutions on 10,000 images, against the same vote in plain torch.

python benchmarks/vote.py DIR
"""

import sys
import time
from unittest.mock import patch

import numpy as np
from timing import print_machine, report

from pbgnet import GaussianNetClassifier
from pbgnet.data.datasets import load_mnist
from pbgnet.pacbayes.layers import GaussianConv2d
from pbgnet.training import noise


def timed(function, images):
    function(images[:8])  # compiles
    start = time.perf_counter()
    return function(images), time.perf_counter() - start


def torch_normal(keys, count):
    return noise.uniform(keys, count).erfinv_().mul_(2**0.5)


if __name__ == "__main__":
    X, y = load_mnist(sys.argv[1])
    X = X.astype(np.float32) / 255
    model = GaussianNetClassifier(conv_channels=(8, 16), prior="random", preprocessor=None, deploy="posterior")
    model.set_params(epochs=5, passes=1, random_state=0, verbose=False).fit(X[:60_000], y[:60_000])
    with (
        patch.object(GaussianConv2d, "has_kernel_for", return_value=False),
        patch.object(noise, "normal", torch_normal),
    ):
        expected, slow = timed(model.predict_proba, X[60_000:])
    print_machine()
    for method, same in ((model.predict, expected.argmax(1)), (model.predict_proba, expected)):
        found, fast = timed(method, X[60_000:])
        assert np.array_equal(found, same)
        report(f"`{method.__name__}`", f"{slow / fast:.1f}×", f"{fast:.1f} s and {slow:.1f} s")
