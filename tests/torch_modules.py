"""Modules of the kinds that researchers have, each with a way to make its rows."""

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, default_collate

from pbgnet import custom


class Reader(nn.Module):
    """It makes a float32 state, and packs ragged rows."""

    def __init__(self):
        super().__init__()
        self.words, self.gru, self.out = nn.Embedding(12, 5), nn.GRU(5, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.words(tokens), lengths, batch_first=True, enforce_sorted=False)
        return self.out(self.gru(packed, torch.zeros(1, len(tokens), 4))[1][0])


class Waves(nn.Module):
    """It casts its input, and squeezes."""

    def __init__(self):
        super().__init__()
        self.filters, self.norm, self.out = nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)

    def forward(self, x):
        return self.out(self.norm(self.filters(x.float()).amax(2, keepdim=True).squeeze())).squeeze()


class Attends(nn.Module):
    """It masks its padding, takes keywords, and returns an object."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(12, 4), nn.Linear(4, 3)
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1)

    def forward(self, tokens, padding=None):
        return SimpleNamespace(logits=self.out(self.body(self.words(tokens), src_key_padding_mask=padding)[:, 0]))


class Shares(nn.Module):
    """Two layers have one weight, and `forward` uses a third's by hand."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)
        self.b.weight = self.a.weight

    def forward(self, x):
        return self.b(self.a(x.to(self.a.weight.dtype)).tanh()) @ self.out.weight.T


class Chance(nn.Module):
    """It gives a probability, and by no function that is called a sigmoid."""

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 1)

    def forward(self, x):
        return 1 / (1 + (-self.out(x)[:, 0]).exp())


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))

    def forward(self, x):
        return (x + self.body(x)).relu()


def residual():
    stem = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU()]
    return nn.Sequential(*stem, Block(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return BertForSequenceClassification(
        BertConfig(vocab_size=12, max_position_embeddings=8, initializer_range=0.3, **sizes)
    )


def sentence(signal):
    tokens = torch.randint(3, 12, (int(torch.randint(6, 9, ())),))
    tokens[0] = tokens[-1] = 1 + signal
    return tokens


def padded(rows):
    tokens, labels = zip(*rows, strict=True)
    return pad_sequence(tokens, batch_first=True), torch.tensor(labels)


def with_lengths(rows):
    tokens, labels = padded(rows)
    return tokens, (tokens > 0).sum(1), labels


def with_padding(rows):
    tokens, labels = padded(rows)
    return {"padding": tokens == 0, "tokens": tokens, "label": labels, "source": ["text"] * len(rows)}


def as_for_bert(rows):
    tokens, labels = padded(rows)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": labels}


def shifted(*shape, dtype=torch.float32):
    return lambda signal: torch.randn(shape, dtype=dtype) + 3 * signal - 1.5


def in_order(model, batch):
    return model(*batch[:-1]), batch[-1]


def kind(module, row, collate=default_collate, call=in_order):
    return SimpleNamespace(module=module, row=row, collate=collate, call=call)


KINDS = {
    "recurrent": kind(Reader, sentence, with_lengths),
    "waves": kind(Waves, shifted(2, 6, dtype=torch.float64)),
    "attention": kind(Attends, sentence, with_padding, lambda m, b: (m(b["tokens"], padding=b["padding"]), b["label"])),
    "tied": kind(Shares, shifted(4)),
    "probability": kind(Chance, shifted(4)),
    "residual": kind(residual, shifted(1, 5, 5)),
    "bert": kind(bert, sentence, as_for_bert, lambda m, b: (m(**b), b["labels"])),
}


def loader_for(kind, count, *, coin_flips=False):
    signals, flips = torch.randint(2, (2, count)).tolist()
    rows = [(kind.row(s), flip if coin_flips else s) for s, flip in zip(signals, flips, strict=True)]
    return DataLoader(rows, batch_size=64, collate_fn=kind.collate)


def train(model, loader, steps, call=in_order, rate=0.03, loss=None):
    optimizer, batches = torch.optim.Adam(model.train().parameters(), rate), list(loader)
    for step in range(steps):
        optimizer.zero_grad()
        output, labels = call(model, batches[step % len(batches)])
        (loss(output, labels) if loss else custom.training_bound(model, output, labels, len(loader.dataset))).backward()
        optimizer.step()
    return model


def answers(network, loader, call=in_order, threshold=0.0):
    """What a user who runs the network by hand predicts, and the labels."""
    with torch.no_grad():
        outputs, labels = zip(*(call(network, batch) for batch in loader), strict=True)
    scores = torch.cat([getattr(each, "logits", each) for each in outputs])
    return (scores > threshold).long() if scores.ndim == 1 else scores.argmax(1), torch.cat(labels)
