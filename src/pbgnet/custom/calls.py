"""From a loader's batch to a call of the model, with the arguments that training gave it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pbgnet.errors import InputError
from pbgnet.storage.module_file import Argument
from pbgnet.tables.names import listing

LABEL_NAMES = ("labels", "label", "targets", "target", "y")

Inputs = list[Any] | dict[str, Any]
"""A batch without its labels."""
Take = Callable[[np.ndarray], Inputs]
"""From the positions of some rows to their batch."""
Arguments = tuple[Argument, ...]

_SCALARS = (bool, int, float, str, type(None))
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def split_batch(batch: Any) -> tuple[Inputs, Tensor]:
    """The model never gets the labels, since it could read its answers from them."""
    if isinstance(batch, Mapping):
        if (key := next((name for name in LABEL_NAMES if name in batch), None)) is None:
            raise InputError(
                f"A batch has the keys {listing(list(map(str, batch)))}. Call that of the labels 'labels'."
            )
        inputs, labels = without_labels(batch), batch[key]
    elif isinstance(batch, list | tuple) and len(batch) > 1:
        alone = len(batch) == 2 and isinstance(batch[0], Mapping)
        inputs, labels = (without_labels(batch[0]) if alone else list(batch[:-1])), batch[-1]  # type: ignore[assignment]
    else:
        raise InputError("Each batch must be the model's inputs in order and then the labels, or a dict with 'labels'.")
    try:
        return inputs, torch.as_tensor(labels)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError("Each row's label must be one class index, from 0. Convert the labels.") from error


def without_labels(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in batch.items() if key not in LABEL_NAMES}


def leaves(value: Any) -> Iterator[Any]:
    """The tensors and other values inside nested lists and dicts."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Tensor | PackedSequence):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value


def slicer(inputs: Inputs) -> Take:
    """For inputs whose tensors all have the rows first."""
    return lambda which: map_tensors(lambda tensor: tensor[torch.from_numpy(which)], inputs)


def arguments_of(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
    names = [name for name, each in signature.parameters.items() if each.kind in _BY_POSITION]
    names += [f"argument {k + 1}" for k in range(len(names), len(args))]
    given = [(name, False, value) for name, value in zip(names, args, strict=False)]
    given += [(name, True, value) for name, value in kwargs.items()]
    return tuple(
        Argument(name, by_keyword, "constant", value)
        if isinstance(value, _SCALARS)
        else Argument(name, by_keyword, "dict" if isinstance(value, Mapping) else "rows")
        for name, by_keyword, value in given
    )


def plain_arguments(signature: inspect.Signature, inputs: Inputs) -> Arguments:
    """The call that a batch suggests by itself: its values in order, or by name those that `forward` takes."""
    if isinstance(inputs, list):
        arguments = arguments_of(signature, tuple(inputs), {})
        return tuple(Argument(each.name, False, "rows") for each in arguments)
    parameters = signature.parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    required = [name for name, each in parameters.items() if each.kind in _BY_POSITION and each.default is each.empty]
    if len(required) == 1 and required[0] not in inputs:
        return (Argument(required[0], False, "rows" if len(inputs) == 1 else "dict"),)
    return tuple(Argument(name, True, "rows") for name in inputs if takes_any or name in parameters)


def with_constants(arguments: Arguments, constants: Mapping[str, Any]) -> Arguments:
    for name, value in constants.items():
        if not isinstance(value, _SCALARS):
            raise InputError(f"The constant {name!r} must be a number, text or None. Put other values in the batch.")
    by_keyword = {each.name: each.by_keyword for each in arguments}
    chosen = {name: Argument(name, by_keyword.get(name, True), "constant", value) for name, value in constants.items()}
    return tuple(({each.name: each for each in arguments} | chosen).values())


def bind(arguments: Arguments, inputs: Inputs) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the keyword arguments of a call on this batch."""
    for each in arguments:
        if each.kind == "varying":
            raise InputError(
                f"Training changed the model's argument {each.name!r} from call to call. Give it one value that no "
                f"bound row decided: constants={{{each.name!r}: …}}."
            )
    values = {each.name: each.value for each in arguments} | _from_batch(arguments, inputs)
    by_position = [values[each.name] for each in arguments if not each.by_keyword]
    return by_position, {each.name: values[each.name] for each in arguments if each.by_keyword}


def _from_batch(arguments: Arguments, inputs: Inputs) -> dict[str, Any]:
    wanted = {each.name: each.kind for each in arguments if each.kind != "constant"}
    if isinstance(inputs, dict) and list(wanted.values()) == ["dict"] and not wanted.keys() <= inputs.keys():
        return dict.fromkeys(wanted, inputs)
    given = inputs if isinstance(inputs, dict) else {f"input {k + 1}": value for k, value in enumerate(inputs)}
    named = {name: given[name] for name in wanted if name in given}
    unnamed = [name for name in wanted if name not in named]
    spare = [value for key, value in given.items() if key not in named]
    if unnamed and len(unnamed) != len(spare):
        raise InputError(
            f"The model is called with {listing(list(wanted))}, but a batch holds {listing(list(given))} besides its "
            "labels. Let the data set or the collate_fn give all that the model takes."
        )
    return named | dict(zip(unnamed, spare, strict=False))


class Observer:
    """How training calls a model.

    Attributes:
        arguments: Those of training's calls, without any labels.
        latest: The latest call that could have been training's, and its inputs, until `training_bound` takes it.
    """

    def __init__(self) -> None:
        self.arguments: Arguments | None = None
        self.latest: tuple[Arguments, list[Any]] | None = None

    def saw(self, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any], training: bool) -> None:
        found = arguments_of(signature, args, kwargs)
        required = {name for name, each in signature.parameters.items() if each.default is each.empty}
        kept = [
            (each, without_labels(value) if each.kind == "dict" else value)
            for each, value in zip(found, (*args, *kwargs.values()), strict=True)
            if each.name not in LABEL_NAMES or each.name in required
        ]
        self.latest = tuple(each for each, _ in kept), [value for each, value in kept if each.kind != "constant"]
        if training:
            self.accept(self.latest[0])

    def accept(self, arguments: Arguments) -> None:
        before = {each.name: each for each in self.arguments or ()}

        def varied(each: Argument) -> bool:
            earlier = before.get(each.name, each)
            return earlier.kind == "varying" or (earlier.kind == each.kind and earlier.value != each.value)

        self.arguments = tuple(
            replace(each, kind="varying", value=None) if varied(each) else each for each in arguments
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "latest": None}  # a copy of the model holds none of the user's rows
