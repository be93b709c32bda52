"""The authors' pretraining and ours on the same rows, each bounded as its own prior, at the paper's δ/27.

python benchmarks/peer_prior.py CHECKOUT DIR [TASK …]
"""

import argparse
import copy

import numpy as np
import torch
from speed import import_peer

from pbgnet import PBGNetClassifier, bounds
from pbgnet.data.datasets import load_task

DELTA, WIDTH, EPOCHS = 0.05 / 27, 50, 20


def theirs(peer, X, y, rate):
    """Their recipe: a constant rate, and the epoch with the least running loss."""
    network = peer(X.shape[1], [WIDTH], len(X), 100, DELTA)
    network.init_weights()
    optimizer, epochs = torch.optim.Adam(network.parameters(), rate), []
    for _ in range(EPOCHS):
        losses = []
        for rows in torch.randperm(len(X)).split(32):
            optimizer.zero_grad()
            loss = ((1 - y[rows] * network(X[rows])[:, 0]) / 2).mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        epochs.append((np.mean(losses), copy.deepcopy(network)))
    return min(epochs, key=lambda epoch: epoch[0])[1].eval()


@torch.no_grad()
def outputs(network, X):
    return torch.cat([network(part)[:, 0] for part in X.split(512)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("folder")
    parser.add_argument("tasks", nargs="*", default=["mnist49", "mnist56"])
    arguments = parser.parse_args()
    authors = import_peer(arguments.checkout)
    torch.manual_seed(0)
    print("| Task | Rate | Their bound | Their test error | Our bound | Our test error |\n|---|---|---|---|---|---|")
    for task in arguments.tasks:
        rows = load_task(task, arguments.folder)
        X, y, X_test, y_test = (torch.tensor(each).float() for each in rows)
        for rate in (0.1, 0.01):
            ours = PBGNetClassifier((WIDTH,), pretraining="linear", prior_learning_rate=rate, prior_fraction=0.5)
            ours.set_params(learn_variance=False, deploy="posterior", preprocessor=None, epochs=1, delta=DELTA)
            ours.set_params(random_state=0, verbose=False).fit(*rows[:2])
            held = ours.bound_rows_
            seen = np.setdiff1d(np.arange(len(y)), held)
            network = theirs(authors, X[seen], y[seen], rate)
            risk = float(((1 - y[held] * outputs(network, X[held])) / 2).mean())
            figures = (
                bounds.seeger_bound(risk, 0.0, len(held), DELTA),
                float((outputs(network, X_test).sign() != y_test).float().mean()),
                bounds.seeger_bound(ours.certificate_.empirical_risk, ours.certificate_.kl, len(held), DELTA),
                1 - ours.score(*rows[2:]),
            )
            print(f"| {task} | {rate} | " + " | ".join(f"{figure:.4f}" for figure in figures) + " |", flush=True)
