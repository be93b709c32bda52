"""The path that every fit takes: sample → split → steps → prior → posterior → claims → model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pbgnet import __version__
from pbgnet.learning.contenders import Contender, list_contenders
from pbgnet.learning.search import Result
from pbgnet.learning.settings import Settings
from pbgnet.learning.transfer import rows_for_transfer
from pbgnet.model.model import Model
from pbgnet.model.weights import Weights
from pbgnet.sample.fingerprint import fingerprint
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema
from pbgnet.storage.header import Fit, Prior

Search = Callable[[Sequence[Contender], Settings, int], Result]


def fit_model(
    X: Any, labels: np.ndarray, classes: np.ndarray, candidates: list[Settings], seed: int, search: Search
) -> Model:
    """`labels` are indices into `classes`."""
    shared = next((s for s in candidates if s.source), candidates[0])
    if shared.source:
        X = rows_for_transfer(X, classes, shared.source)
    digest = fingerprint(X, labels)
    warn_if_dependent(X, labels)

    result = search(list_contenders(Sample(X, labels, classes), candidates, seed), shared, seed)

    plan, data = result.winner.plan, result.winner.data
    scale = float(plan.random_scale) if plan.source == "random" and plan.recipe == "bound" else None
    return Model(
        schema=replace(Schema.of(X, classes), columns=data.features.columns),
        features=data.features,
        weights=Weights(plan.architecture, result.posterior.network.eval()),
        prior=Prior(plan.source, plan.recipe, scale),
        certificate=result.certificate,
        fit=Fit(
            release=__version__,
            seed=seed,
            rows=len(labels),
            prior_rows=len(data.prior_rows),
            fingerprint=digest,
            row_sample=data.row_sample,
            search=result.candidates,
            history=tuple(result.posterior.history),
        ),
    )
