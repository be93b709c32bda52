"""Fine-tune a pretrained encoder, with every row a bound row, and certify the one network that results.

python examples/fine_tune.py sms.csv.gz    (a CSV with the columns `text` and `label`, of two classes)
"""

import sys

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

from pbgnet import custom

NAME, EPOCHS = "sentence-transformers/all-MiniLM-L6-v2", 3


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = AutoModel.from_pretrained(NAME, add_pooling_layer=False), nn.Linear(384, 1)
        del self.encoder.encoder.layer[3:]  # the upper layers keep a sentence's topic, and lose its style
        self.encoder.embeddings.requires_grad_(False)

    def forward(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        return self.head(nn.functional.normalize((tokens * attention_mask[..., None]).sum(1)))


torch.manual_seed(0)
table, tokenizer = pd.read_csv(sys.argv[1], keep_default_na=False), AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(list(table["text"]), truncation=True, max_length=48)["input_ids"]
labels = pd.factorize(table["label"], sort=True)[0].tolist()
rows = [{"input_ids": ids, "labels": label} for ids, label in zip(tokens, labels, strict=True)]
loader = DataLoader(rows, 32, shuffle=True, collate_fn=lambda batch: tokenizer.pad(batch, return_tensors="pt"))

# The pretrained weights are the prior. The encoder moves in a subspace, and the head in full.
stds = {"encoder": 0.005, "head.weight": 3.0, "head.bias": 1.0}
model = custom.make_gaussian(Classifier(), stds, subspace={"encoder": 4000}, pretrained_on="other data")
print(custom.rehearse(model, loader))

groups = [{"params": [p], "lr": 0.008} for name, p in model.named_parameters() if name.endswith("log_std")]
for part, std in stds.items():  # a mean moves in units of its prior's width
    means = [p for name, p in model.named_parameters() if name.startswith(part) and name.endswith("mean")]
    groups.append({"params": means, "lr": 0.08 * std})
optimizer = torch.optim.Adam(groups)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, EPOCHS * len(loader))
model.head.train()  # the encoder stays in eval mode, without dropout
for epoch in range(EPOCHS):
    for batch in loader:
        optimizer.zero_grad()
        custom.training_bound(model, model(batch.input_ids, batch.attention_mask), batch.labels, len(rows)).backward()
        optimizer.step(), schedule.step()
    print(f"Epoch {epoch + 1} of {EPOCHS}: KL {custom.kl(model).item():.0f}", flush=True)

network, certificate = custom.certify_network(model, loader, priors=32, seed=0)  # the layers and widths were tried here
print(certificate)
