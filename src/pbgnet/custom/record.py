"""What a converted model remembers of its conversion, and how that travels in its `state_dict`."""

import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbgnet.claims.basis import Pretraining
from pbgnet.custom import state
from pbgnet.custom.calls import Observer
from pbgnet.custom.parameters import gaussian_parameters
from pbgnet.errors import InputError
from pbgnet.records import Digest, Record, parse, to_json
from pbgnet.storage.module_file import Argument, Output, Varied

# The entry has one size and holds floats, so that code which averages or casts a whole state_dict still works.
_ENTRY_BYTES = 4096
# Enough to steady the risk that `training_bound` weighs the KL by, and few enough to follow it.
_RECENT_BATCHES = 50


@dataclass
class Conversion:
    """All that is certified is rebuilt from the `template`, so no state that the model gains later can count.

    Attributes:
        template: The ordinary module as it was converted, with empty parameters and buffers.
        pretrained_on: What the user said that its weights had been trained on.
        prior_rows: The digests of those rows, if the user gave them.
        frozen: A digest of each tensor that must stay as it was.
        seal: One digest of those in the `state_dict`; after loading a checkpoint, of that one's conversion.
        probability: Whether its one score is a probability. None until the first step of training shows it.
    """

    template: nn.Module
    parameters: tuple[Varied, ...]
    seed: int
    output: Output
    observer: Observer
    pretrained_on: Pretraining | None = None
    prior_rows: np.ndarray | None = None
    frozen: dict[str, str] = field(default_factory=dict)
    seal: str = ""
    probability: bool | None = None
    recent_risks: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_BATCHES))


@dataclass(frozen=True)
class _Entry(Record):
    seal: Digest
    arguments: tuple[Argument, ...] | None
    pretrained_on: Pretraining | None = None


def attach(model: nn.Module, conversion: Conversion) -> None:
    conversion.frozen = state.digests(state.frozen_tensors(model))
    conversion.seal = _seal(model, conversion.frozen)
    vars(model)[state.CONVERSION] = conversion
    model.register_state_dict_post_hook(_write_entry)
    model.register_load_state_dict_pre_hook(_read_entry)


def conversion_of(model: nn.Module) -> Conversion:
    if (conversion := getattr(model, "__dict__", {}).get(state.CONVERSION)) is None:
        raise InputError("Pass the very model that make_gaussian returned, not a part of it or a wrapper around it.")
    return conversion


def converted_within(model: nn.Module) -> nn.Module | None:
    """The converted model, which this may be or wrap."""
    return next((each for each in model.modules() if state.CONVERSION in vars(each)), None)


def ordinary(model: nn.Module) -> nn.Module:
    """The user's own module at the prior's mean, in eval mode. Its tensors share the converted model's memory."""
    conversion = conversion_of(model)
    tensors = state.registered_tensors(model) | {name: part.center for name, part in gaussian_parameters(model).items()}
    filled = {}
    for name, empty in state.registered_tensors(conversion.template).items():
        values = tensors[name].detach()
        filled[id(empty)] = nn.Parameter(values, empty.requires_grad) if isinstance(empty, nn.Parameter) else values
    network = state.copy_of(conversion.template, filled)
    network.eval()
    return network


def check_frozen(model: nn.Module) -> dict[str, str]:
    """Refuse a model whose prior, buffers or frozen parameters have changed. It returns their digests."""
    conversion = conversion_of(model)
    state.refuse_trainable(model)
    now = state.digests(state.frozen_tensors(model))
    changed = state.differences(conversion.frozen, now)
    if changed and _seal(model, now) == conversion.seal:  # a checkpoint has brought its own prior
        changed = list(set(changed) - model.state_dict().keys())
    state.refuse_changes(changed)
    return now


def posterior_digest(model: nn.Module, frozen: dict[str, str]) -> str:
    """Of the posterior and the prior, given the digests from `check_frozen`."""
    parts = gaussian_parameters(model)
    free = {f"{name}.{key}": getattr(part, key) for name, part in parts.items() for key in ("mean", "log_std")}
    return _seal(model, frozen | state.digests(free))


def _seal(model: nn.Module, digests: dict[str, str]) -> str:
    return state.joint_digest({name: digests[name] for name in model.state_dict() if name in digests})


def _write_entry(model: nn.Module, entries: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    conversion = conversion_of(model)
    text = json.dumps(to_json(_Entry(conversion.seal, conversion.observer.arguments, conversion.pretrained_on)))
    if len(text) > _ENTRY_BYTES:
        text = json.dumps(to_json(_Entry(conversion.seal, None, conversion.pretrained_on)))
    entries[prefix + state.CONVERSION] = torch.tensor(
        list(text.ljust(_ENTRY_BYTES).encode()), dtype=torch.float32, device="cpu"
    )


def _read_entry(model: nn.Module, entries: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """Without a readable entry, a checkpoint certifies only if it has this conversion's own prior."""
    if (stored := entries.pop(prefix + state.CONVERSION, None)) is not None:
        with suppress(ValueError):
            entry = parse(_Entry, json.loads(bytes(stored.cpu().double().round().long().tolist())))
            conversion = conversion_of(model)
            conversion.seal, conversion.observer.arguments = entry.seal, entry.arguments
            conversion.pretrained_on = entry.pretrained_on or conversion.pretrained_on
