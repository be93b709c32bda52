"""A trained torch module, as the classifier that scikit-learn would expect."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import nn

from pbgnet import progress
from pbgnet.errors import InputError
from pbgnet.tables.rows import dense, slices, take_rows

_ROWS_AT_ONCE = 256


class ModuleClassifier:
    """It runs in eval mode, on its own device. It gives logits or probabilities: one a row, or one for each class.

    Its outputs are for the sorted `labels`. If there are more outputs than those, output k is for the label k.
    """

    def __init__(self, module: nn.Module, X: Any, labels: np.ndarray) -> None:
        self.module = module
        first = self._outputs(take_rows(X, slice(_ROWS_AT_ONCE)))
        within = bool(np.all((first >= 0) & (first <= 1)))
        self.gives_probabilities = within and (first.shape[1] == 1 or np.allclose(first.sum(1), 1, atol=0.01))
        numbered = np.arange(max(2, first.shape[1]))
        if len(labels) != len(numbered) and not set(labels.tolist()) <= set(numbered.tolist()):
            raise InputError(
                f"The module has outputs for {len(numbered):,} classes, and the labels have {len(labels):,}. Give "
                "each label as the index of its output."
            )
        self.classes_ = labels if len(labels) == len(numbered) else numbered

    def _outputs(self, X: Any) -> np.ndarray:
        tensors = chain(self.module.parameters(), self.module.buffers())
        like = next((each for each in tensors if each.is_floating_point()), torch.zeros(0))
        modes, parts = {part: part.training for part in self.module.modules()}, []
        # Whole numbers may then be the ids of tokens.
        embeds = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in modes)
        try:
            self.module.eval()
            for rows in progress.track(slices(np.shape(X)[0], _ROWS_AT_ONCE), "Predicting"):
                x = dense(take_rows(X, rows))
                x = x.clone() if isinstance(x, torch.Tensor) else torch.tensor(np.array(x))
                with torch.no_grad():
                    output = self.module(x.to(like.device) if embeds and not x.is_floating_point() else x.to(like))
                parts.append(getattr(output, "logits", output).double().cpu().numpy().reshape(len(x), -1))
        except (RuntimeError, TypeError, AttributeError) as error:
            raise InputError(
                f"The module cannot turn these rows into a tensor of scores ({error}). Give rows that it takes as one "
                "tensor, or run it yourself and use certify_predictions."
            ) from error
        finally:
            for part, training in modes.items():
                part.training = training
        outputs = np.concatenate(parts)
        if np.isnan(outputs).any():
            raise InputError(f"The module gives NaN for row {np.isnan(outputs).any(1).argmax() + 1:,}. Check that row.")
        return outputs

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        if outputs.shape[1] > 1:
            return outputs if self.gives_probabilities else softmax(outputs, axis=1)
        second = outputs if self.gives_probabilities else expit(outputs)
        return np.hstack([1 - second, second])

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(1)]
