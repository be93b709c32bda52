"""A certificate for a `SignNetwork` that the user trained."""

from dataclasses import replace
from typing import Any

import torch

from pbgnet.errors import InputError
from pbgnet.estimators.networks import PBGNetClassifier
from pbgnet.pacbayes.candidates import list_candidates
from pbgnet.pacbayes.layers import gaussian_tensors
from pbgnet.pacbayes.search import Candidate
from pbgnet.pacbayes.sign import SignNetwork
from pbgnet.pacbayes.training import PosteriorPlan
from pbgnet.predictors.architectures import SATURATING_PRIOR_SCALE

_PARAMETERS = {"delta", "deploy", "passes", "sampling_delta", "independent", "device", "verbose"}
_PARAMETERS |= {"max_miss_rate", "coverage", "for_each"}


class _Certifier(PBGNetClassifier):
    trained: SignNetwork

    def _list_priors(self, *arguments: Any) -> list[Candidate]:
        (candidate,), sizes = list_candidates(*arguments), self.trained.sizes
        if (needed := candidate.plan.architecture.sizes) != sizes:
            raise InputError(f"The network has the widths {sizes}, but these rows and classes need {needed}.")
        return [replace(candidate, posteriors=(PosteriorPlan(trained=self.trained),))]


def certify(network: SignNetwork, X: Any, y: Any, groups: Any = None, **parameters: Any) -> PBGNetClassifier:
    """A fitted classifier that holds a copy of this network's posterior, with its certificate. Nothing is trained.

    Args:
        X: The rows that it trained on, as it read them. No step that learns from them, such as scaling, may come first.
        y: Their labels. Of two, the second in sorted order is the output +1.
        parameters: Those of `PBGNetClassifier` that say what to certify, such as `delta` and `deploy`.
    """
    if not isinstance(network, SignNetwork):
        raise InputError(f"certify takes a SignNetwork, not a {type(network).__name__}. For others, use pbgnet.custom.")
    if unknown := parameters.keys() - _PARAMETERS:
        raise InputError(f"certify has no parameter {unknown.pop()!r}. It takes {', '.join(sorted(_PARAMETERS))}.")
    if network.stack[0].axes is not None:
        raise InputError(
            "This network has correlated weights, which `fit` gave it, and its own model certifies it. Pass a "
            "SignNetwork that you built and trained."
        )
    declared = SignNetwork(network.sizes, seed=network.seed, prior=network.prior)
    for own, due in zip(gaussian_tensors(network), gaussian_tensors(declared), strict=True):
        if not all(
            torch.allclose(getattr(own, k).cpu().float(), getattr(due, k).float())
            for k in ("prior_mean", "prior_log_std")
        ):
            raise InputError(
                "The network's prior is not the one that it was built with. To load a checkpoint, first build the "
                "network with the same seed= or prior= as the one that was saved."
            )
        if not (own.mean.isfinite().all() and own.log_std.isfinite().all()):
            raise InputError("The network has weights that are NaN or infinite. Train it with a lower learning rate.")

    prior = {"prior": network.prior} if network.prior else {"prior": "random", "prior_scale": SATURATING_PRIOR_SCALE}
    settings: dict[str, Any] = prior | parameters | {"preprocessor": None, "random_state": network.seed}
    certifier, model = _Certifier(network.sizes[1:-1], **settings), PBGNetClassifier(network.sizes[1:-1], **settings)
    certifier.trained = network
    model.model_ = certifier.fit(X, y, groups).model_
    return model
