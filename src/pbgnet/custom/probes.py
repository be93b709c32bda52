"""Trying a model on a few rows, to find how it is called and read, and whatever would invalidate its certificate."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pbgnet.custom import state
from pbgnet.custom.calls import Arguments, Take, plain_arguments, with_constants
from pbgnet.custom.noisy import drawn
from pbgnet.custom.record import conversion_of, ordinary
from pbgnet.custom.runner import Runner, allowance, are_probabilities, at_least_two
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.storage.module_file import Call
from pbgnet.tables.keys import derive_key
from pbgnet.tables.names import listing

_PROBED_ROWS = 32
_ROWS_TRIED_ALONE = 8
# A logit keeps one sign through this many random turns of the weights' signs with a probability of about 2⁻³⁹.
_SIGN_TURNS = 40
_OTHER_DRAWS = 4
PROBE_KEY = derive_key(0, "probe")


def probed_rows(rows: int, most: int = _PROBED_ROWS) -> np.ndarray:
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(int)


def settle_call(runner: Runner, take: Take, rows: int, constants: Mapping[str, Any] | None = None) -> int:
    """Give the runner training's arguments, and return the number of scores in a row."""
    runner.load(PROBE_KEY)
    trained = conversion_of(runner.model).observer.arguments
    signature, batch = inspect.signature(runner.network.forward), take(at_least_two(np.arange(1)))
    if trained is not None and isinstance(batch, list):
        _refuse_unclear_order(trained, signature)
    arguments = plain_arguments(signature, batch) if trained is None else trained
    return try_call(runner, with_constants(arguments, constants or {}), take, rows)


def _refuse_unclear_order(trained: Arguments, signature: inspect.Signature) -> None:
    names = [each.name for each in trained if each.kind == "rows" and each.name in signature.parameters]
    if names != [name for name in signature.parameters if name in names]:
        raise InputError(
            f"Training names the inputs {listing(names)} in another order than `forward` has them, so it is unclear "
            "which of a batch's is which. Write them in that order, in the call and the batch, or use dict batches."
        )


def try_call(runner: Runner, arguments: Arguments, take: Take, rows: int) -> int:
    probe = probed_rows(rows)
    together = _first_scores(runner, arguments, take, probe)
    _check_rows_stay_apart(runner, take, probe, together)
    runner.rebuilds = _keeps_state(runner, take, probe)
    if together.shape[1] == 1:
        runner.call = replace(runner.call, reading=_reading(runner, take, rows))
    return together.shape[1]


def _first_scores(runner: Runner, arguments: Arguments, take: Take, probe: np.ndarray) -> Tensor:
    """Training loops often cast a data set's numbers by hand, so a call that fails is tried with a cast."""
    errors = []
    for cast in ("none", "floats", "all"):
        runner.call = Call(arguments, cast)
        try:
            return runner.scores(take, probe)
        except InputError:
            raise
        except Exception as error:
            errors.append(error)
    raise InputError(
        f"In eval mode, the call {runner.call} fails on a batch: {type(errors[1]).__name__}: {errors[1]}. Let the "
        "loader give the inputs just as the model takes them."
    ) from errors[1]


def _keeps_state(runner: Runner, take: Take, probe: np.ndarray) -> bool:
    """Whether a network that has run with other weights scores otherwise than a new one."""
    found = []
    for rebuilds in (False, True):
        runner.rebuilds = rebuilds
        runner.load(PROBE_KEY ^ 1)
        found.append(runner.scores(take, probe).nan_to_num())
    runner.load(PROBE_KEY)
    return not torch.equal(*found)


def _check_rows_stay_apart(runner: Runner, take: Take, probe: np.ndarray, together: Tensor) -> None:
    tried = probed_rows(len(probe), _ROWS_TRIED_ALONE)
    alone = torch.cat([runner.scores(take, probe[[k]]) for k in tried])
    if not _agree(together[tried], alone):
        raise VoidCertificateError(
            "With its weights fixed, the model scores a row differently in a batch than alone, even in eval mode. "
            "Remove whatever is random or mixes rows, in the model or the collate_fn, such as a batch mean or "
            "padding that is not masked. A collate_fn must not sort its rows: pack them with enforce_sorted=False."
        )


def _agree(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape:
        return False
    x, y = a.cpu().double(), b.cpu().double()
    return bool((((x - y).abs() <= allowance(a)) | (x == y) | (x.isnan() & y.isnan())).all())


def _reading(runner: Runner, take: Take, rows: int) -> Any:
    if (told := conversion_of(runner.model).output) != "auto":
        return told
    probe = probed_rows(rows)
    flipped = flipped_scores(runner, lambda: runner.scores(take, probe))
    if are_probabilities(flipped):
        return "probability"
    batches = np.array_split(np.arange(rows), -(-rows // _PROBED_ROWS))
    if not _has_both_signs(flipped) and not _has_both_signs(
        torch.cat([flipped, *(runner.scores(take, b) for b in batches)])
    ):
        raise OneSidedScore(
            "The model's one score never changes its sign, so it is no logit, and it is no probability either. "
            "Let it return a logit, which is above zero for class 1, or the probability of class 1."
        )
    # A mixture of probabilities leaves [0, 1] once its weights' signs are flipped, and not with any that it really has.
    within = all(are_probabilities(runner.scores(take, batch)) for batch in (probe, *batches))
    return "either" if within and _stays_within(runner, take, probe) else "logit"


def _stays_within(runner: Runner, take: Take, probe: np.ndarray) -> bool:
    try:
        for number in range(_OTHER_DRAWS):
            runner.load(derive_key(PROBE_KEY, str(number)))
            if not are_probabilities(runner.scores(take, probe)):
                return False
        return True
    finally:
        runner.load(PROBE_KEY)


class OneSidedScore(InputError):
    """Such as the logarithm of a probability."""


@torch.no_grad()
def flipped_scores(runner: Runner, run: Callable[[], Tensor]) -> Tensor:
    """Scores from networks whose parameters have had their signs flipped at random. A probability stays in [0, 1]."""
    parameters = [values for values in runner.network.parameters() if values.is_floating_point()]
    rng, found = np.random.default_rng(0), run()
    for _ in range(_SIGN_TURNS):
        if _has_both_signs(found):
            break
        flipped = [values.neg_() for values in parameters if rng.random() < 0.5]
        try:
            runner.forget()
            found = torch.cat([found, run()])
        finally:
            for values in flipped:
                values.neg_()
            runner.forget()
    return found


def _has_both_signs(scores: Tensor) -> bool:
    return bool((scores < 0).any() and (scores > 0).any())


def check_attributes(runner: Runner, take: Take, rows: int) -> None:
    """Refuse a model that is no longer the function that was converted.

    The runner holds none of the state that the model has gained, so its certificate is true in any case. It would
    not be about the model that the user has.
    """
    model, probe = runner.model, probed_rows(rows)
    expected = runner.scores(take, probe)
    then, now, used = (state.attributes(each) for each in (ordinary(model), model, runner.network))
    before = state.digests(then)
    scratch = state.differences(before, state.digests(used))  # what `forward` itself writes, such as an activation
    state.refuse_changes([name for name in state.differences(before, state.digests(now)) if name not in scratch])

    shared = {id(tensor): tensor for tensor in state.registered_tensors(model).values()}
    current = state.copy_of(model, shared if next(model.parameters()).device == runner.device else {})
    current.to(runner.device).train()  # which clears any cache
    current.eval()
    with drawn(current, lambda part: runner.weights[part.name]):
        if _agree(expected, runner.scores(take, probe, current)):
            return
    changed = [name for name in now if repr(now[name]) != repr(then.get(name)) and not callable(now[name])]
    state.refuse_changes(changed or ["a layer, a hook or a method"])
