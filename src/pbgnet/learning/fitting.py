"""The path that every fit takes: sample → split → steps → prior → posterior → claims → model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import __version__, notices
from pbgnet.bounds import percent
from pbgnet.errors import WeakCertificateWarning
from pbgnet.learning.certification import Run
from pbgnet.learning.contenders import Contender, list_contenders
from pbgnet.learning.search import Result
from pbgnet.learning.settings import Settings
from pbgnet.learning.transfer import rows_for_transfer
from pbgnet.model.model import Model
from pbgnet.model.weights import Weights
from pbgnet.sample.columns import declared_kinds
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema
from pbgnet.storage.header import Fit, Prior

Search = Callable[[Sequence[Contender], Settings, Run], Result]


def fit_model(
    X: Any, labels: np.ndarray, classes: np.ndarray, candidates: list[Settings], seed: int, search: Search
) -> Model:
    """`labels` are indices into `classes`."""
    shared = next((s for s in candidates if s.source), candidates[0])
    if shared.source:
        X = rows_for_transfer(X, classes, shared.source)
    schema, sample = replace(Schema.of(X, classes), dropped=_dropped(X, shared)), Sample(X, labels, classes)
    digest = schema.fingerprint(X, labels)
    with notices.keeping() as warnings:
        warn_if_dependent(X, labels, schema.dropped)
        result = search(list_contenders(sample, candidates, seed), shared, Run(sample, digest, seed))
        if result.certificate is not None and result.certificate.weak:
            notices.warn(
                "The certificate is weak: it promises no more than always guessing the commonest class, which errs "
                f"on {percent(result.certificate.baseline_risk)} of the rows. More rows or better columns would help.",
                WeakCertificateWarning,
            )

    plan, data = result.winner.plan, result.winner.data
    scale = float(plan.random_scale) if plan.source == "random" and plan.recipe == "bound" else None
    return Model(
        schema=replace(schema, columns=data.features.columns),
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
            noise="posterior",
            earlier_samples=(source.fit.row_sample, *source.fit.earlier_samples) if (source := shared.source) else (),
            date=datetime.now(UTC).date().isoformat(),
            class_counts=tuple(np.bincount(labels).tolist()),
            warnings=tuple(warnings),
        ),
        deployed_network=result.deployed,
    )


def _dropped(X: Any, s: Settings) -> tuple[int, ...]:
    """The positions of the columns that the user left out."""
    if not isinstance(X, pd.DataFrame) or s.source:
        return ()
    kinds = declared_kinds(s.column_types or {}, [str(name) for name in X.columns])
    return tuple(sorted(j for j, kind in kinds.items() if kind == "ignored"))
