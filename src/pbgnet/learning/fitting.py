"""The path that every fit takes: sample → split → steps → prior → posterior → claims → model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import __version__, notices
from pbgnet.bounds import Certificate, percent
from pbgnet.claims.wording import these_rows
from pbgnet.errors import WeakCertificateWarning
from pbgnet.features.transformers import is_affine
from pbgnet.learning.budget import Run
from pbgnet.learning.contenders import Contender, list_contenders
from pbgnet.learning.goals import Goals, warn_of_missed_classes
from pbgnet.learning.grouping import take_groups
from pbgnet.learning.preparation import Prepared
from pbgnet.learning.search import Result
from pbgnet.learning.settings import Settings
from pbgnet.learning.transfer import rows_for_transfer
from pbgnet.model.model import Model
from pbgnet.model.weights import Weights
from pbgnet.sample.drift import Summary
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.inference import declared_kinds
from pbgnet.sample.labels import looks_continuous
from pbgnet.sample.plain import plain_cells
from pbgnet.sample.rows import dense
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema
from pbgnet.storage.header import Fit, Prior

# Shares and ranges hardly change with more rows, and wide rows get fewer, to save memory.
_SUMMARY_ROWS = 5000
_SUMMARY_CELLS = 5_000_000
_WIDEST_SUMMARY = 50_000

Search = Callable[[Sequence[Contender], Settings, Run], Result]


def fit_model(
    X: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    candidates: list[Settings],
    seed: int,
    search: Search,
    groups: Any = None,
) -> Model:
    """`labels` are indices into `classes`, and `groups` are ids or a column's name."""
    X, candidates, codes, group_column = take_groups(X, candidates, groups)
    shared = next((s for s in candidates if s.source), candidates[0])
    if shared.source:
        X = rows_for_transfer(X, classes, shared.source)
    plain = isinstance(X, pd.DataFrame) and _reads_plain_cells(candidates)
    X = plain_cells(X) if plain else X
    goals = Goals.of(candidates, X, classes)
    schema = replace(Schema.of(X, classes), dropped=_dropped(X, shared, goals, group_column), plain=plain)
    sample = Sample(X, labels, classes, groups=codes)
    digest, counts = schema.fingerprint(X, labels), np.bincount(labels)
    with notices.keeping() as warnings:
        warn_if_dependent(X, labels, schema.dropped, codes)
        if continuous := looks_continuous(classes, counts):
            notices.warn(
                f"The target looks continuous: it has {len(classes):,} different numbers with few rows each, and "
                "each becomes a class. Choose a column of classes, or bin this one."
            )
        result = search(list_contenders(sample, candidates, seed), shared, Run(sample, digest, seed, goals))
        if result.certificate is not None:
            _warn_if_poor(result.certificate, continuous=continuous)

    plan, data = result.winner.plan, result.winner.data
    scale = float(plan.random_scale) if plan.source == "random" and plan.recipe == "bound" else None
    return Model(
        schema=replace(schema, columns=data.features.columns, summary=_summary(data)),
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
            class_counts=tuple(counts.tolist()),
            warnings=tuple(warnings),
            groups=None if codes is None else sample.unit_count,
            group_column=group_column,
            breakdowns=result.certified.breakdowns,
            confusion=result.certified.confusion,
        ),
        deployed_network=result.certified.deployed,
        groups=codes,
    )


def _warn_if_poor(c: Certificate, *, continuous: bool) -> None:
    if not continuous:
        warn_of_missed_classes(c)
    if c.weak:
        grouped = c.main_claim.grouped
        remedy = "Fewer classes" if continuous else f"More {'groups' if grouped else 'rows'} or better columns"
        notices.warn(
            "The certificate is weak: it promises no more than always guessing the commonest class, which errs "
            f"on {percent(c.baseline_risk)} of {these_rows(grouped)}. {remedy} would help.",
            WeakCertificateWarning,
        )


def _reads_plain_cells(candidates: list[Settings]) -> bool:
    """A user's transformer gets the table as it is, and a transfer reads it as its source did."""
    return all(
        s.source.schema.plain if s.source else isinstance(s.preprocessor, str | None) or is_affine(s.preprocessor)
        for s in candidates
    )


def _summary(data: Prepared) -> Summary | None:
    """Of the columns that the user gave, so not of pixels, sparse rows or a transformer's output."""
    bound, first, backbone = data.bound_read, data.features.steps[0], data.features.backbone
    row = bound.take(slice(1))
    width = len(first.categories) if first.categories else row.shape[1]
    is_table = first.columns is not None or (isinstance(row, np.ndarray) and row.ndim == 2)
    if not is_table or first.users_code or width > _WIDEST_SUMMARY or (backbone and not backbone.record().reads_tables):
        return None
    cells = bound.take(slice(min(_SUMMARY_ROWS, _SUMMARY_CELLS // width)))
    return Summary.of(dense(cells[:, :width]), first.categories)


def _dropped(X: Any, s: Settings, goals: Goals, group_column: str | None) -> tuple[int, ...]:
    """The positions of the columns that the user left out, and that no claim reads either."""
    if not isinstance(X, pd.DataFrame) or s.source:
        return ()
    names, read = [str(name) for name in X.columns], {group_column, *(each.column for each in goals.breakdowns)}
    kinds = declared_kinds(s.column_types or {}, names)
    return tuple(sorted(j for j, kind in kinds.items() if kind == "ignored" and names[j] not in read))
