"""Certifying a dense Gaussian network, against pacbb, to the same sampling slack.

python benchmarks/gaussian.py --python ENV/bin/python [--peer CHECKOUT]

pacbb runs in its own environment. It counts one term for each draw on all rows, so it needs as many draws as
we have terms. Its time is extrapolated from a few draws.
"""

import argparse
import os
import subprocess

import numpy as np
from timing import medians, print_machine, report

from pbgnet.pacbayes.gaussian import GaussianNetwork
from pbgnet.pacbayes.measurement import measure
from pbgnet.tables.sample import Sample
from pbgnet.training.rows import Rows

ROWS, PASSES, PEER_DRAWS = 55_000, 3, 5

PEER = f"""
import time, torch
from torch import nn
from core.distribution import GaussianVariable
from core.distribution.utils import from_copy, from_random
from core.loss import compute_losses, zero_one_loss
from core.model import dnn_to_probnn

model = nn.Sequential(nn.Linear(784, 600), nn.ReLU(), nn.Linear(600, 2), nn.LogSoftmax(1))
prior = from_random(model, torch.tensor([-3.0]), GaussianVariable, False)
dnn_to_probnn(model, from_copy(prior, GaussianVariable, False), prior)
# One batch that is already in memory is its fastest setting.
batches = [(torch.rand({ROWS}, 784), torch.randint(2, ({ROWS},)))]
for draws in (1, {PEER_DRAWS}):
    start = time.perf_counter()
    compute_losses(model, batches, draws, [zero_one_loss], torch.device("cpu"))
print((time.perf_counter() - start) / draws)
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the interpreter of an environment with pacbb")
    parser.add_argument("--peer", default="", help="a checkout of pacbb, if the installed one is not whole")
    arguments = parser.parse_args()
    environment = os.environ | {"PYTHONPATH": arguments.peer}
    run = subprocess.run([arguments.python, "-c", PEER], env=environment, stdout=subprocess.PIPE, check=True)
    slow = float(run.stdout) * ROWS * PASSES

    rng = np.random.default_rng(0)
    rows = Rows(Sample(rng.random((ROWS, 784), np.float32), rng.integers(2, size=ROWS), np.arange(2)).whole())
    network = GaussianNetwork([784, 600, 1], seed=0)
    (fast,) = medians(lambda: measure(network, rows, 0, PASSES), rounds=3)
    print_machine()
    report(
        f"Measuring 784–600–1 on {ROWS:,} rows with {ROWS * PASSES:,} terms, against pacbb",
        f"{slow / fast:,.0f}×",
        f"{fast:.1f} s, and {slow / 3600:.0f} hours extrapolated from {PEER_DRAWS} draws",
    )
