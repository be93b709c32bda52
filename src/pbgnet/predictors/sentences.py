"""Sentence encoders from the Hugging Face hub or a folder. None of them runs remote code."""

import json
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from pbgnet import progress
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.predictors.pins import pin, pretrained_digest
from pbgnet.predictors.pretrained import import_transformers
from pbgnet.predictors.readers import Sentences
from pbgnet.tables.rows import slices

_MOST_TOKENS = 256
_TEXTS_AT_ONCE = 64
# Part of the file's format.
_PROBE = [
    "a short one.",
    "where is my 2nd card, and why was £40.50 taken twice?",
    "größe 很好",
    "again and again " * 200,
]

Pooling = Literal["mean", "cls"]


def _pooling(transformers: Any, name: str, revision: str | None) -> Pooling:
    try:
        path = transformers.utils.cached_file(name, "1_Pooling/config.json", revision=revision)
    except OSError as error:
        # Only sentence-transformers' models have this file. Its absence and a network's failure differ only in words.
        if re.search("does not appear to have|Could not locate", str(error)):
            return "mean"
        raise
    settings = json.loads(Path(path).read_bytes())
    switched_on = [key.split("_")[2] for key, value in settings.items() if key.startswith("pooling_mode_") and value]
    modes = np.ravel(settings.get("pooling_mode") or switched_on or "mean").tolist()
    if modes not in (["mean"], ["cls"]):
        raise ValueError(f"it pools its tokens by {' and '.join(modes)}, and pbgnet only by mean or cls")
    return "cls" if modes == ["cls"] else "mean"


class SentenceEncoder:
    """The mean of the last layer over a text's tokens, or its first token if the model asks for that, at length one."""

    def __init__(self, name: str, revision: str | None = None, pooling: Pooling | None = None) -> None:
        transformers, self.name = import_transformers(name), name
        try:
            folder = Path(str(transformers.utils.cached_file(name, "config.json", revision=revision))).parent
            # The hub's cache names each snapshot's folder after its commit.
            self.revision = None if Path(name).is_dir() else folder.name
            source = {"revision": self.revision, "trust_remote_code": False}
            with torch.random.fork_rng(devices=[]):
                self.model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, **source).float().eval()
            if self.model.main_input_name != "input_ids" or self.model.config.is_encoder_decoder:
                raise ValueError("it is no encoder of text")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
            self.pooling = pooling or _pooling(transformers, name, self.revision)
            self.probe = pin(self.probe_features)
        except VoidCertificateError:
            raise
        except Exception as error:
            raise InputError(
                f"The backbone {name!r} cannot be loaded ({str(error).strip().partition(chr(10))[0]}). For a table, "
                "give 'trees', or the name or folder of a Hugging Face sentence encoder with safetensors weights."
            ) from error
        self.width = int(self.model.config.hidden_size)

    def probe_features(self) -> np.ndarray:
        return self._embed(_PROBE, "cpu")

    def record(self) -> Sentences:
        digest = pretrained_digest(self.model)
        return Sentences(self.name, self.revision, digest, self.width, self.probe, self.pooling, encoder=self)

    def embed(self, texts: list[str], device: str = "cpu") -> np.ndarray:
        """(texts, width), with zeros for an empty text. Each distinct text is embedded once."""
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))  # so that batches need little padding
        features = np.zeros((len(distinct) + 1, self.width), np.float32)
        for part in progress.track(slices(len(distinct), _TEXTS_AT_ONCE), "Embedding the texts"):
            features[part] = self._embed(distinct[part], device)
        index = {text: k for k, text in enumerate(distinct)}
        return features[[index.get(text, -1) for text in texts]]

    @torch.no_grad()
    def _embed(self, texts: list[str], device: str) -> np.ndarray:
        most = min(_MOST_TOKENS, self.tokenizer.model_max_length)
        tokens = self.tokenizer(texts, padding=True, truncation=True, max_length=most, return_tensors="pt").to(device)
        hidden = self.model.to(device)(**tokens).last_hidden_state
        pooled = hidden[:, 0] if self.pooling == "cls" else (hidden * tokens["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(pooled, dim=1).cpu().numpy()
