"""The kernel and the training step, as ratios taken in one run. Run it with no other job on the machine.

python benchmarks/speed.py [--peer CHECKOUT] [--data-dir DIR]
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from unittest.mock import MagicMock

import numpy as np
import torch
from timing import medians, ms, print_machine, report

from pbgnet import PBGNetClassifier
from pbgnet.data.datasets import load_task
from pbgnet.nn import SignNetwork, expected_sign
from pbgnet.pacbayes.kernels.plan import make_plan
from pbgnet.pacbayes.objectives import Bound

ROWS, DELTA, RATE = 10_000, 0.05, 0.01


def random_layer(rows, width, units):
    """Means uniform on [−1, 1], and weights with ‖a‖₂ = 1."""
    weight = torch.randn(units, width)
    weight *= math.sqrt(width) / weight.norm(dim=1, keepdim=True)
    return (torch.rand(rows, width) * 2 - 1).requires_grad_(), weight.requires_grad_()


def passes(mean, weight):
    """The forward pass alone, and both passes."""
    upstream, fixed = torch.ones(len(mean), len(weight)), (mean.detach(), weight.detach())
    return lambda: expected_sign(*fixed), lambda: torch.autograd.grad(
        expected_sign(mean, weight), (mean, weight), upstream
    )


def kernel():
    square = torch.rand(1024, 1024)
    # NumPy's threads spin on after a product, so it does not take turns with the others.
    (numpy_matmul,) = medians(lambda: square.numpy() @ square.numpy())
    time.sleep(1)
    for rows in (1024, 64):
        mean, weight = random_layer(rows, 100, 100)
        plan = make_plan(mean.detach(), weight.detach() / 10, torch.zeros(100), 1e-6)
        flops = 7 * 100 * len(plan.rows) * int(plan.nodes.sum())
        torch_matmul, forward = medians(lambda: square @ square, passes(mean, weight)[0])
        ours, by_torch, by_numpy = flops / forward / 1e9, *(2 * 1024**3 / t / 1e9 for t in (torch_matmul, numpy_matmul))
        report(
            f"Forward kernel, 100×100, {rows:,} rows, share of the faster matmul's flop rate",
            f"{ours / max(by_torch, by_numpy):.0%}",
            f"{ours:.0f} Gflop/s; torch {by_torch:.0f}, NumPy {by_numpy:.0f}",
        )
    mean, weight = random_layer(2048, 100, 100)
    forward, both = medians(*passes(mean, (2 * torch.randn_like(weight)).requires_grad_()))
    report(
        "Forward plus backward over forward, 2,048 rows, weights of standard deviation 2",
        f"{both / forward:.1f}×",
        f"{ms(both)} and {ms(forward)}",
    )
    narrow, wide = random_layer(1024, 100, 100), random_layer(1024, 1000, 100)
    short, long = medians(lambda: expected_sign(*narrow), lambda: expected_sign(*wide))
    report(
        "A unit of width 1,000 over width 100, at equal ‖a‖₂",
        f"{long / short:.1f}×",
        f"{ms(long)} and {ms(short)} for 100 units",
    )


def first_demo():
    def seconds(cache):
        start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-m", "pbgnet", "demo"], env=environment, check=True, capture_output=True)
        return time.perf_counter() - start

    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append((seconds(cache), seconds(cache)))
    first, second = np.median(pairs, axis=0)
    report(
        "A first `pbgnet demo`, compiling included, over a second",
        f"{first / second:.1f}×",
        f"{first:.1f} s and {second:.1f} s",
    )


def import_peer(path):
    # Its networks use nothing from its training framework, which no longer runs on a current torch.
    for name in (
        "poutyne",
        "poutyne.framework",
        "poutyne.framework.metrics",
        "poutyne.framework.metrics.epoch_metrics",
    ):
        sys.modules[name] = MagicMock(EpochMetric=object)
    sys.path.insert(0, path)
    from pbgdeep.networks import PBGNet

    return PBGNet


def peer_trainer(peer, hidden, rows, draws):
    network = peer(784, list(hidden), rows, draws, DELTA)
    network.init_weights()
    network.set_priors({name: value.clone() for name, value in network.state_dict().items()})
    optimizer = torch.optim.Adam(network.parameters(), RATE)

    def step(x, labels):
        optimizer.zero_grad()
        bound = network.bound(network(x), 2.0 * labels[:, None] - 1)
        bound.backward()
        optimizer.step()
        return bound.item()

    return step, optimizer


def our_trainer(hidden, **options):
    objective = Bound(SignNetwork([784, *hidden, 1], seed=0, **options), ROWS, DELTA, torch.Generator(), ramp=0)
    return lambda x, labels: objective.step(x, labels, RATE, 1.0)


def training_steps(peer):
    """A whole step with unit variances: forward, KL, backward and Adam, on batches that can be learned."""
    X = torch.rand(50, 64, 784)
    batches = [(x, (x[:, :392].sum(1) > x[:, 392:].sum(1)).long()) for x in X]

    def on_batches(step):
        order = np.random.default_rng(0)
        return lambda: step(*batches[order.integers(len(batches))])

    for hidden in ((100,), (100, 100, 100)):
        for draws in (100, 10_000):
            theirs = (
                peer_trainer(peer, hidden, ROWS, draws)[0]
                if peer
                else our_trainer(hidden, method="sample", draws=draws)
            )
            fast, slow = medians(
                on_batches(our_trainer(hidden)), on_batches(theirs), rounds=9 if draws == 100 else 3, seconds=0.4
            )
            shape, other = "–".join(map(str, (784, *hidden, 1))), "the authors' code" if peer else "our sampling"
            report(
                f"Training step, {shape}, batch 64, against {other} at T = {draws:,}",
                f"{slow / fast:,.0f}×",
                f"{ms(fast)} and {ms(slow)}",
            )


def peer_run(peer, X, labels):
    """The authors' schedule: halve the rate after 5 epochs without progress, and stop after 20, or at 150."""
    step, optimizer = peer_trainer(peer, (10,), len(X), 100)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=5, threshold_mode="abs")
    bounds, start = [], time.perf_counter()
    while len(bounds) < 150 and (not bounds or len(bounds) - np.argmin(bounds) <= 20):
        bounds.append(np.mean([step(X[rows], labels[rows]) for rows in torch.randperm(len(X)).split(32)]))
        plateau.step(bounds[-1])
    return min(bounds), time.perf_counter() - start


def time_to_bound(peer, data_dir):
    X, y, _, _ = load_task("mnist17", data_dir)
    target, slow = peer_run(peer, torch.tensor(X), torch.tensor(y > 0).long())
    for name, parameters in (
        ("10 units", {"hidden_layer_sizes": (10,)}),
        ("no hidden layer", {"hidden_layer_sizes": ()}),
    ):
        for epochs in (2, 4, 8, 16, 32, 64):
            model = PBGNetClassifier(prior="random", epochs=epochs, random_state=0, verbose=False, **parameters)
            if (bound := model.fit(X, y).certificate_.gibbs_bound) <= target:
                break
        (fast,) = medians(lambda model=model: model.fit(X, y), rounds=5)
        detail = f"{bound:.4f} in {fast:.2f} s ({epochs} epochs), and {target:.4f} in {slow:.0f} s"
        report(
            f"A whole fit to the authors' bound on mnist17, {name}",
            f"{slow / fast:,.0f}×" if bound <= target else "not reached",
            detail,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", help="a checkout of gletarte/dichotomize-and-generalize; without it, our own sampling"
    )
    parser.add_argument("--data-dir", help="a folder with mnist/; with --peer, also race to its bound on mnist17")
    arguments = parser.parse_args()
    authors = arguments.peer and import_peer(arguments.peer)
    torch.manual_seed(0)
    print_machine()
    print("| Measure | Ratio | From |\n|---|---|---|")
    kernel()
    first_demo()
    training_steps(authors)
    if authors and arguments.data_dir:
        time_to_bound(authors, arguments.data_dir)
