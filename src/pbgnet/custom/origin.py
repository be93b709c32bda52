"""Where the prior's weights came from. They must never have seen the bound rows, and only the user knows."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd
from torch.utils import data

from pbgnet.claims.basis import Pretraining
from pbgnet.custom import state
from pbgnet.custom.bound_rows import BoundRows, Survey, input_digests, refuse_augmentation
from pbgnet.custom.calls import split_batch
from pbgnet.custom.probes import probed_rows
from pbgnet.custom.record import conversion_of, ordinary
from pbgnet.custom.runner import Runner
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.pacbayes.given_prior import PROBED_ROWS, refuse_if_skilled, shared_beyond_chance

_CHOICES = (
    "pretrained_on='nothing' if it is untrained; pretrained_on='other data' if it never saw any of your rows; or "
    "pretrained_on=loader, with the rows that you trained it on, and then certify on other rows"
)
# Initialising or loading a weight writes to it a few times, and training once in each step.
_MOST_WRITES = 8


def read_origin(model: nn.Module, pretrained_on: Any) -> tuple[Pretraining | None, np.ndarray | None]:
    """What the user said, and the digests of any rows that they gave."""
    if isinstance(pretrained_on, data.Dataset):
        pretrained_on = data.DataLoader(pretrained_on, batch_size=256)
    if isinstance(pretrained_on, data.DataLoader):
        return "prior rows", _digests(pretrained_on)
    if not (pretrained_on is None or (isinstance(pretrained_on, str) and pretrained_on in ("nothing", "other data"))):
        raise InputError(f"pretrained_on is {pretrained_on!r}. Give {_CHOICES}.")
    if pretrained_on is None:
        _require_initialised(model)
    return cast(Pretraining | None, pretrained_on), None


def _digests(loader: data.DataLoader) -> np.ndarray:
    with torch.random.fork_rng([]):  # shuffling draws from the global generator
        if not isinstance(loader.dataset, data.IterableDataset):
            refuse_augmentation(lambda: loader.collate_fn([loader.dataset[0]]), "Give pretrained_on the rows")
        batches = map(split_batch, loader)
        return np.concatenate([input_digests(inputs, np.arange(len(labels))) for inputs, labels in batches])


def _require_initialised(model: nn.Module) -> None:
    if _shows_training(model) or not _is_as_initialised(model):
        raise VoidCertificateError(
            "The prior is centred on this module's weights, and the certificate is false if they have seen the rows "
            f"that it is measured on. Tell make_gaussian what the module was trained on: {_CHOICES}."
        )


def _shows_training(model: nn.Module) -> bool:
    """A small layer can be trained and stay within its initial limits. That this finds nothing proves nothing."""
    weights = [each for each in model.parameters() if not each.is_inference()]
    return any(each.grad is not None or each._version > _MOST_WRITES for each in weights)


def _is_as_initialised(model: nn.Module) -> bool:
    """Whether every layer is one that torch starts evenly between known limits, and still is so."""
    for layer in model.modules():
        own = dict(layer.named_parameters(recurse=False)) | dict(layer.named_buffers(recurse=False))
        if isinstance(layer, nn.Linear | _ConvNd) and own.keys() <= {"weight", "bias"}:
            limit = 1.01 / math.sqrt(max(1, math.prod(layer.weight.shape[1:])))
            # Even weights have a mean size of half the limit. Some that were decayed, or began at zero, have less.
            shrunk = layer.weight.numel() > 100 and layer.weight.abs().mean() < 0.35 * limit
            within = not shrunk and all(bool((values.abs() <= limit).all()) for values in own.values())
        elif isinstance(layer, _NormBase | nn.LayerNorm | nn.GroupNorm):
            within = all(bool(((values == 0) | (values == 1)).all()) for values in own.values())
        else:
            within = not own
        if not within:
            return False
    return True


def check_origin(runner: Runner, rows: BoundRows, survey: Survey) -> Pretraining:
    """Test what the user said, as far as the bound rows can."""
    conversion, prior = conversion_of(runner.model), ordinary(runner.model)
    if conversion.pretrained_on is None:
        _require_initialised(state.copy_of(prior))  # a checkpoint may have brought other weights
    elif conversion.pretrained_on == "nothing" and not _is_as_initialised(prior):
        probe, take, copy = probed_rows(rows.n, PROBED_ROWS), rows.cached(), state.copy_of(prior).to(runner.device)

        def predict() -> np.ndarray:
            return runner.decide(runner.scores(take, probe, copy), 0.0).predicted

        remedy = f"Tell make_gaussian what it was trained on: {_CHOICES}."
        refuse_if_skilled(list(copy.parameters()), predict, survey.labels[probe], remedy)
    if conversion.prior_rows is not None and (shared := shared_beyond_chance(conversion.prior_rows, survey.digests)):
        raise VoidCertificateError(
            f"{shared:,} of the bound rows are among those that the module was trained on, so the certificate would "
            "be false. Split the rows at random, train on one part, and certify on the other."
        )
    return conversion.pretrained_on or "nothing"
