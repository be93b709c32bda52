"""From whatever a model returns to scores, and from scores to classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbgnet.errors import InputError

# Two scores this close, as a share of their size, may change places in another batch or on another processor.
_ROUNDING = 1e-4
# Scores near zero come from sums of larger terms, whose rounding they keep.
_ROUNDING_NEAR_ZERO = 1e-6


def as_scores(output: Any, rows: int | None) -> Tensor:
    """(rows, classes), or (rows, 1). The number of `rows` is checked where it is known."""
    output = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(output, list | tuple) and len(output) == 1:
        output = output[0]
    if isinstance(output, Tensor) and rows == 1 and output.ndim < 2:
        output = output.reshape(1, -1)  # a bare squeeze() drops a batch of one
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or rows not in (None, len(output)):
        raise InputError(
            "The model must return scores, or an object with them as `logits`: one tensor of (rows, classes), or one "
            "logit or probability for each row. Wrap a model that returns more."
        )
    return output.reshape(len(output), -1)


def class_indices(labels: Tensor, rows: int, outputs: int | None = None) -> Tensor:
    """`outputs` is the number of scores in a row, where it is known."""
    classes, most = labels.reshape(-1).long(), None if outputs is None else max(2, outputs) - 1
    whole = len(classes) == rows and (classes == labels.reshape(-1)).all()
    if not whole or classes.min() < 0 or (most is not None and classes.max() > most):
        up_to = "" if most is None else f" to {most}"
        raise InputError(f"Each row's label must be one class index from 0{up_to}. Convert the labels.")
    return classes


def are_probabilities(scores: Tensor) -> bool:
    return not bool(((scores < 0) | (scores > 1)).any())


def allowance(scores: Tensor) -> Tensor:
    """How far rounding may move each score. A graphics card may multiply float32 with float16's digits."""
    least_exact = torch.float16 if scores.is_cuda and scores.dtype == torch.float32 else scores.dtype
    share = max(_ROUNDING, 4 * torch.finfo(least_exact).eps) if scores.is_floating_point() else 0.0
    sizes = scores.cpu().double().abs().nan_to_num(0, posinf=0)
    return share * (sizes + sizes.median()) + _ROUNDING_NEAR_ZERO


class Decisions(NamedTuple):
    """Each row's class, and whether rounding could change it."""

    classes: np.ndarray
    unsure: np.ndarray


def decide(scores: Tensor, caution: float = 1.0) -> Decisions:
    """One score is a logit. A checker has less `caution`, so that its count of errors is never the larger."""
    if scores.shape[1] == 1:
        classes, gap, slack = scores[:, 0] > 0, scores[:, 0].cpu().double().abs(), allowance(scores)[:, 0]
    else:
        best = scores.topk(2).values
        first, second = best.cpu().double().T
        classes, gap, slack = scores.argmax(1), first - second, allowance(best).sum(1)
    unsure = ~(gap > caution * slack) | scores.isnan().any(1).cpu()
    return Decisions(classes.long().cpu().numpy(), unsure.cpu().numpy())
