"""The path that every fit takes: sample → split → steps → prior → posterior → claims → model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import __version__, notices
from pbgnet.bounds import percent
from pbgnet.claims.wording import these_rows
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.features.transformers import is_affine
from pbgnet.learning.budget import Run
from pbgnet.learning.contenders import Contender, list_contenders
from pbgnet.learning.goals import Goals, warn_of_missed_classes
from pbgnet.learning.preparation import Prepared
from pbgnet.learning.search import Result
from pbgnet.learning.settings import TREES, Settings
from pbgnet.learning.transfer import rows_for_transfer
from pbgnet.model.model import Model
from pbgnet.model.weights import Weights
from pbgnet.sample.drift import Summary
from pbgnet.sample.groups import read_groups
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.inference import declared_kinds
from pbgnet.sample.labels import looks_continuous
from pbgnet.sample.names import locate
from pbgnet.sample.plain import plain_cells
from pbgnet.sample.rows import dense
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema, has_names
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
    shared = next((s for s in candidates if s.source), candidates[0])
    codes, group_column = None, None
    if groups is not None:
        codes, holding = read_groups(groups, X)
        if codes.max() == 0:
            raise InputError("Every row is in one group, which leaves none for the bound. Give more groups.")
        X, candidates = _without_ids(X, candidates, holding)
        group_column = str(X.columns[holding[0]]) if holding and isinstance(X, pd.DataFrame) else None
        shared = next((s for s in candidates if s.source), candidates[0])
    if shared.source:
        X = rows_for_transfer(X, classes, shared.source)
    plain = isinstance(X, pd.DataFrame) and _reads_plain_cells(candidates)
    X = plain_cells(X) if plain else X
    goals = Goals.of(candidates, X, classes)
    schema = replace(Schema.of(X, classes), dropped=_dropped(X, shared, goals, group_column), plain=plain)
    sample, digest, counts = (
        Sample(X, labels, classes, groups=codes),
        schema.fingerprint(X, labels),
        np.bincount(labels),
    )
    units = "rows" if codes is None else "groups"
    with notices.keeping() as warnings:
        warn_if_dependent(X, labels, schema.dropped, codes)
        if continuous := looks_continuous(classes, counts):
            notices.warn(
                f"The target looks continuous: it has {len(classes):,} different numbers with few rows each, and "
                "each becomes a class. Choose a column of classes, or bin this one."
            )
        result = search(list_contenders(sample, candidates, seed), shared, Run(sample, digest, seed, goals))
        if result.certificate is not None and not continuous:
            warn_of_missed_classes(result.certificate)
        if result.certificate is not None and result.certificate.weak:
            notices.warn(
                "The certificate is weak: it promises no more than always guessing the commonest class, which errs "
                f"on {percent(result.certificate.baseline_risk)} of {these_rows(codes is not None)}. "
                + ("Fewer classes would help." if continuous else f"More {units} or better columns would help."),
                WeakCertificateWarning,
            )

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


def _without_ids(X: Any, candidates: list[Settings], positions: list[int]) -> tuple[Any, list[Settings]]:
    """A group's id is never a feature, so the columns at these positions are dropped."""
    if not positions:
        return X, candidates
    source = candidates[0].source
    if source and source.schema.names and has_names(X):  # a transfer reads its source's columns alone
        read = (
            [each.name for each in source.schema.columns if each.used] if source.schema.columns else source.schema.names
        )
        if not set(positions) & set(locate(read, [str(name) for name in X.columns])):
            return X, candidates
    if source:
        raise InputError("The model given as `prior` reads the groups' ids as a feature. Fit it without that column.")
    if any(
        not isinstance(s.preprocessor, str)
        or (s.backbone is not None and not isinstance(X, pd.DataFrame) and s.backbone != TREES)
        for s in candidates
    ):
        raise InputError(
            f"Column {positions[0] + 1} holds the groups' ids, which must not be a feature. Remove it from X, and pass "
            "the ids as groups=."
        )
    X = pd.DataFrame(X)
    ids = {str(X.columns[j]): "ignored" for j in positions}
    names = [str(name) for name in X.columns]

    def declared(s: Settings) -> dict[str, str]:
        return {names[j]: kind for j, kind in declared_kinds(s.column_types or {}, names).items()} | ids

    return X, [replace(s, column_types=declared(s)) for s in candidates]


def _dropped(X: Any, s: Settings, goals: Goals, group_column: str | None) -> tuple[int, ...]:
    """The positions of the columns that the user left out, and that no claim reads either."""
    if not isinstance(X, pd.DataFrame) or s.source:
        return ()
    names, read = [str(name) for name in X.columns], {group_column, *(each.column for each in goals.breakdowns)}
    kinds = declared_kinds(s.column_types or {}, names)
    return tuple(sorted(j for j, kind in kinds.items() if kind == "ignored" and names[j] not in read))
