"""A prior that the user made, and the tests of what they say about its origin."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy.special import bdtrc
from torch import Tensor

from pbgnet.claims.basis import Pretraining
from pbgnet.errors import InputError, VoidCertificateError
from pbgnet.guards.table import row_digests
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.network import Network
from pbgnet.tables.rows import dense, flat
from pbgnet.tables.seen import Seen
from pbgnet.training.rows import BoundRows

_FALSE_ALARM = 1e-6
PROBED_ROWS = 256
# Untrained weights do better than so many shuffles of themselves once in as many times.
_SHUFFLES = 30, 3000
# A large network gets fewer, so that they move about this many weights in all.
_SHUFFLED_WEIGHTS = 300_000_000
_VARIANCES = 1e-30, 1e30
_TELL = (
    "Tell Prior what it was made from: pretrained_on='nothing' if it is untrained; pretrained_on='other data' if it "
    "never saw any of your rows; or pretrained_on=X_prior, with the rows that you trained it on, and fit on others."
)


class Prior:
    """Independent Gaussian weights for a dense network, which must not depend on the rows that will certify it.

    Args:
        means: Each layer's weights, (units, inputs), and then its biases, as `module.parameters()` lists them. Two
            classes have one output, which is above zero for the second.
        variances: One number for all, or a list like `means`, of numbers or arrays.
        pretrained_on: Where the means and variances came from: "nothing", "other data", or the rows themselves,
            which `fit` then tests for an overlap. The certificate records it.
    """

    def __init__(self, means: Any, variances: Any = 1.0, *, pretrained_on: Any = None) -> None:
        means = means.parameters() if isinstance(means, torch.nn.Module) else means
        self.means = [_copied(each) for each in (means.values() if isinstance(means, Mapping) else means)]
        one = isinstance(variances, Real) or getattr(variances, "ndim", None) == 0
        self.variances = listed = [_copied(each) for each in ([variances] * len(self.means) if one else variances)]
        weights = [mean.shape for mean in self.means[::2] if mean.ndim == 2]
        self.sizes = (weights[0][1], *(units for units, _ in weights)) if weights else ()
        due = [shape for inputs, units in pairwise(self.sizes) for shape in ((units, inputs), (units,))]
        if not due or [mean.shape for mean in self.means] != due or not all(k.isfinite().all() for k in self.means):
            raise InputError(
                f"means has the shapes {[tuple(each.shape) for each in self.means]}. Give each layer's finite weights, "
                "(units, inputs), and then its biases, (units,)."
            )
        fits = len(listed) == len(due) and all(
            k.shape in ((), shape) for k, shape in zip(self.variances, due, strict=True)
        )
        if not fits or not all((each.clamp(*_VARIANCES) == each).all() for each in self.variances):
            raise InputError("variances must be above zero: one number, or a number or a like array for each of means.")
        self.origin: Pretraining = "prior rows"
        self.seen: tuple[Seen, ...] = ()
        if hasattr(pretrained_on, "shape") or isinstance(pretrained_on, list):
            rows = _copied(dense(pretrained_on)).nan_to_num().numpy()
            if rows.ndim < 2 or len(rows) == 0 or rows[0].size != self.sizes[0]:
                raise InputError(
                    f"pretrained_on has the shape {rows.shape}. Give rows of {self.sizes[0]} numbers each."
                )
            self.seen, self._digests = (Seen.of([flat(rows)], None, None, copied=False),), row_digests(flat(rows))
        elif pretrained_on in ("nothing", "other data"):
            self.origin = pretrained_on
        else:
            raise VoidCertificateError(f"A certificate is false if its prior has seen its rows. {_TELL}")

    def __repr__(self) -> str:
        return f"Prior(sizes={self.sizes}, pretrained_on={self.origin!r})"

    @property
    def by_weight(self) -> bool:
        return any(each.ndim for each in self.variances)

    def apply_to(self, network: Network) -> None:
        for part, mean, variance in zip(gaussian_tensors(network), self.means, self.variances, strict=True):
            part.set_prior(mean, (variance.expand_as(mean) if self.by_weight else variance).sqrt())

    def check_origin(self, rows: BoundRows, network: Network) -> None:
        """`network` is a copy at this prior."""
        for seen in self.seen:  # the filter also knows rounded rows, and the digests notice fewer
            x = dense(rows.features(slice(None)))
            both = self._digests, row_digests(x)
            if seen.share_of_rows([x], None) or shared_beyond_chance(*both) or shared_beyond_chance(*both[::-1]):
                raise VoidCertificateError(
                    "The prior was made from some of these rows, so the certificate would be false. Split the rows at "
                    "random, make the prior from one part, and fit on the other."
                )
        if self.origin == "nothing":
            x, labels = rows.take(slice(PROBED_ROWS))
            means = [part.mean for part in gaussian_tensors(network)]
            refuse_if_skilled(
                means, lambda: network.deterministic_scores(x).argmax(1).cpu().numpy(), labels.cpu().numpy(), _TELL
            )


def _copied(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.float32, copy=True)
    try:
        return torch.tensor(np.array(values, np.float32))
    except (TypeError, ValueError) as error:
        raise InputError(f"A Prior's means, variances and rows must be arrays of numbers ({error}).") from error


def shared_beyond_chance(prior: np.ndarray, bound: np.ndarray) -> int:
    """How many of the `bound` rows' digests are among the `prior` rows', or 0 if chance explains them."""
    counts, bound = np.unique(prior, return_counts=True)[1], np.unique(bound)
    # Good and Turing's estimate of the chance that an independent row is among the prior rows, with a margin.
    chance = min(1.0, 1 - (np.sum(counts == 1) - 3) / len(prior))
    shared = int(np.isin(bound, prior).sum())
    return shared if bdtrc(shared - 1, len(bound), chance + min(chance, 1 - chance) / 2) < _FALSE_ALARM else 0


@torch.no_grad()
def refuse_if_skilled(
    weights: Sequence[Tensor], predict: Callable[[], np.ndarray], labels: np.ndarray, remedy: str
) -> None:
    """Untrained weights can be lucky, but are then no better than the same weights in another order. It moves them."""
    own, guessing = np.mean(predict() != labels), 1 - np.bincount(labels).max() / len(labels)
    if own >= 0.75 * guessing:
        return
    generator = torch.Generator().manual_seed(0)
    for _ in range(np.clip(_SHUFFLED_WEIGHTS // sum(each.numel() for each in weights), *_SHUFFLES)):
        for values in weights:
            values.copy_(values.flatten()[torch.randperm(values.numel(), generator=generator)].view_as(values))
        if np.mean(predict() != labels) <= own:
            return
    raise VoidCertificateError(
        f"The prior was said to be untrained, but its weights already err on only {own:.0%} of the bound rows, where "
        f"guessing errs on {guessing:.0%}. {remedy}"
    )
