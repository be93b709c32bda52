"""Certify your own torch model: a small CNN on scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from pbgnet import custom

torch.manual_seed(0)
digits = load_digits()
rows = TensorDataset(torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target))
prior_rows, bound_rows = random_split(rows, [0.5, 0.5])


def train(model, rows, loss, epochs, rate):
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(epochs):
        for x, y in DataLoader(rows, batch_size=64, shuffle=True):
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()


# 1. Train as usual, on the prior rows alone.
plain = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10))
train(plain, prior_rows, nn.functional.cross_entropy, epochs=30, rate=1e-2)

# 2. Make the weights Gaussian, and train them on the bound.
model = custom.make_gaussian(plain, prior_std=0.02, pretrained_on=prior_rows)
train(model, bound_rows, lambda s, y: custom.training_bound(model, s, y, len(bound_rows)), epochs=5, rate=1e-4)

# 3. Certify, once. `network` is an ordinary nn.Sequential, and is what you deploy.
network, certificate = custom.certify_network(model, DataLoader(bound_rows, batch_size=256), seed=0)
print(certificate)
