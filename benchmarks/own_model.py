"""What certifying a ResNet-18 costs, beside an ordinary pass. Run it with no other job on the machine.

python benchmarks/own_model.py
"""

import time

import torch
from timing import print_machine, report
from torch.utils.data import DataLoader, TensorDataset
from transformers import ResNetConfig, ResNetForImageClassification

from pbgnet import custom

ROWS = 10_000


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


if __name__ == "__main__":
    torch.manual_seed(0)
    print_machine()
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=10)
    plain = ResNetForImageClassification(config).eval()
    loader = DataLoader(TensorDataset(torch.randn(ROWS, 3, 32, 32), torch.randint(10, (ROWS,))), 256)
    model = custom.make_gaussian(plain, 0.003, pretrained_on="nothing")
    print(custom.rehearse(model, loader), end="\n\n")

    @torch.no_grad()
    def evaluate():
        return sum(int((plain(x).logits.argmax(1) != y).sum()) for x, y in loader)

    def certify():
        return custom.certify_network(model, loader, draws=1, verbose=False)

    ordinary, certified = map(min, zip(*((seconds(evaluate), seconds(certify)) for _ in range(2)), strict=True))
    print("| Measure | Ratio | From |\n|---|---|---|")
    report(
        f"All of `certify_network` with one draw, over an ordinary pass: ResNet-18, {ROWS:,} images of 32 × 32",
        f"{certified / ordinary:.2f}×",
        f"{certified:.1f} s and {ordinary:.1f} s",
    )
