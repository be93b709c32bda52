"""The path that every fit takes: sample → split → steps → prior → posterior → claims → model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import __version__, notices
from pbgnet.bounds import Certificate, percent
from pbgnet.claims.basis import Basis
from pbgnet.claims.wording import these_rows
from pbgnet.errors import WeakCertificateWarning
from pbgnet.features.transformers import is_affine
from pbgnet.learning.budget import Run
from pbgnet.learning.contenders import Contender, list_contenders
from pbgnet.learning.goals import Goals, warn_of_missed_classes
from pbgnet.learning.grouping import without_unit_columns
from pbgnet.learning.preparation import Prepared
from pbgnet.learning.search import Result
from pbgnet.learning.settings import Settings
from pbgnet.learning.surroundings import Surroundings, refuse_pretrained_parts
from pbgnet.learning.transfer import rows_for_transfer
from pbgnet.model.model import Model, Void
from pbgnet.model.weights import Weights
from pbgnet.sample.drift import Summary
from pbgnet.sample.guards import guard
from pbgnet.sample.inference import declared_kinds
from pbgnet.sample.plain import plain_cells
from pbgnet.sample.rows import dense
from pbgnet.sample.sample import Sample
from pbgnet.sample.schema import Schema
from pbgnet.sample.seen import Seen
from pbgnet.sample.units import Units, read_units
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
    time: Any = None,
    surroundings: Surroundings = Surroundings(),  # noqa: B008
) -> Model:
    """`labels` are indices into `classes`. `groups` and `time` are a value for each row, or a column's name."""
    units = read_units(X, groups, time, candidates[0].column_types)
    X, candidates = without_unit_columns(X, candidates, units)
    shared = next((s for s in candidates if s.source), candidates[0])
    if shared.source:
        X = rows_for_transfer(X, classes, shared.source)
    plain = isinstance(X, pd.DataFrame) and _reads_plain_cells(candidates)
    X = plain_cells(X) if plain else X
    goals = Goals.of(candidates, X, classes)
    schema = replace(Schema.of(X, classes), dropped=_dropped(X, shared, goals, units), plain=plain)
    sample = Sample(X, labels, classes, groups=units.codes, times=units.times)
    digest, counts = schema.fingerprint(X, labels), np.bincount(labels)
    with notices.keeping() as warnings:
        if shared.family.certified and surroundings.void is None:
            refuse_pretrained_parts(candidates)
            sample = sample if shared.independent else _guarded(sample, units, shared, seed)
        run = Run(sample, digest, seed, goals, surroundings.candidates)
        result = search(list_contenders(sample, units, candidates, seed), shared, run)
        certificate, void = _issue(result, run, units, shared, surroundings)
        if certificate is not None:
            _warn_if_poor(certificate)

    plan, data = result.winner.plan, result.winner.data
    seen = Seen.of(data.views(), units.codes, units.ids, copied=sample.copies is not None)
    scale = float(plan.random_scale) if plan.source == "random" and plan.recipe == "bound" else None
    return Model(
        schema=replace(schema, columns=data.features.columns, summary=_summary(data)),
        features=data.features,
        weights=Weights(plan.architecture, result.posterior.network.eval()),
        prior=Prior(plan.source, plan.recipe, scale),
        certificate=certificate,
        fit=Fit(
            release=__version__,
            seed=seed,
            rows=len(labels),
            prior_rows=data.set_aside,
            fingerprint=digest,
            search=result.candidates,
            history=tuple(result.posterior.history),
            noise="posterior",
            date=datetime.now(UTC).date().isoformat(),
            class_counts=tuple(counts.tolist()),
            warnings=tuple(warnings),
            groups=None if units.codes is None else sample.unit_count,
            group_column=units.group_column,
            clock=units.clock,
            copies=0 if sample.copies is None else int(sample.copies.sum()),
            searched=surroundings.candidates,
            seen=(seen, *(shared.source.fit.seen if shared.source else ())),
            breakdowns=result.certified.breakdowns,
            confusion=result.certified.confusion,
        ),
        deployed_network=result.certified.deployed,
        groups=units.codes,
        copies=sample.copies,
        void=void,
        old_row_samples=shared.source.old_row_samples if shared.source else (),
    )


def _guarded(sample: Sample, units: Units, s: Settings, seed: int) -> Sample:
    """The sample with its copies marked, unless a guard stops the fit."""
    copies = guard(sample.X, sample.labels, sample.classes, units, s.column_types)
    return replace(sample, copies=copies.later(sample.labels, sample.units, sample.order(seed)))


def _issue(
    result: Result, run: Run, units: Units, s: Settings, surroundings: Surroundings
) -> tuple[Certificate | None, Void | None]:
    """The certificate with what it rests on, or else why there is none."""
    if result.certificate is None:
        return None, None
    if surroundings.void is not None:
        return None, Void(surroundings.void, result.certificate.rule)
    deployed = result.certified.deployed
    bound_rows = run.sample.order(run.seed)[deployed.record.prior_rows if deployed else result.winner.data.set_aside :]
    return result.certificate.resting_on(Basis(s.independent, units.period(bound_rows), s.pretrained_on)), None


def _warn_if_poor(c: Certificate) -> None:
    warn_of_missed_classes(c)
    if c.weak:
        unit = c.main_claim.unit
        remedy = f"More {'groups' if unit == 'group' else 'rows'} or better columns"
        notices.warn(
            "The certificate is weak: it promises no more than always guessing the commonest class, which errs "
            f"on {percent(c.baseline_risk)} of {these_rows(unit)}. {remedy} would help.",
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


def _dropped(X: Any, s: Settings, goals: Goals, units: Units) -> tuple[int, ...]:
    """The positions of the columns that the user left out, and that no claim reads either."""
    if not isinstance(X, pd.DataFrame) or s.source:
        return ()
    names = [str(name) for name in X.columns]
    read = {units.group_column, units.time_column, *(each.column for each in goals.breakdowns)}
    kinds = declared_kinds(s.column_types or {}, names)
    return tuple(sorted(j for j, kind in kinds.items() if kind == "ignored" and names[j] not in read))
