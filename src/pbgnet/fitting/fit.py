"""The path that every fit takes.

    table → sample → split → a learner → predictor → claims → model

The learners are `ensemble/fit.py`, `pacbayes/fit.py` and `picking/fit.py`. They all make their claims by `run.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet import notices
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.fitting.columns import (
    dropped_columns,
    reads_plain_cells,
    rows_for_transfer,
    summary_of,
    without_unit_columns,
)
from pbgnet.fitting.enclosure import Enclosure, refuse_pretrained_parts
from pbgnet.fitting.preflight import guarded, require_enough
from pbgnet.fitting.run import Learned, Run
from pbgnet.fitting.settings import Settings, fewest_prior_units
from pbgnet.model.goals import Goals, warn_if_poor
from pbgnet.model.model import Invalid, Legacy, Model
from pbgnet.model.record import Fit
from pbgnet.predictors.readers import PretrainedBackbone, Transformer
from pbgnet.tables.plain import plain_cells
from pbgnet.tables.sample import Sample
from pbgnet.tables.schema import Schema, Truths
from pbgnet.tables.seen import Seen
from pbgnet.tables.units import read_units


def fit_model(
    X: Any,
    truths: Truths,
    settings: list[Settings],
    seed: int,
    groups: Any,
    time: Any,
    enclosure: Enclosure,
    learn: Callable[[Run], Learned],
) -> Model:
    """`groups` and `time` are a value for each row, or a column's name."""
    (labels, classes, number, _), units = truths, read_units(X, groups, time, settings[0].column_types)
    X, settings = without_unit_columns(X, settings, units)
    # For what no candidate can change. One whose prior came from elsewhere knows the most.
    s = max(settings, key=lambda each: bool(each.source or each.origin))
    X = rows_for_transfer(X, classes, s.source) if s.source else X
    plain = isinstance(X, pd.DataFrame) and reads_plain_cells(settings)
    X = plain_cells(X) if plain else X
    goals = Goals.of(s, X, classes)
    schema = replace(Schema.of(X, classes, number), dropped=dropped_columns(X, s, goals, units), plain=plain)
    sample = Sample(X, labels, classes, groups=units.codes, times=units.times)
    goals.require_covered(sample)

    with notices.keeping() as warnings:
        if s.certified and enclosure.invalid is None:
            refuse_pretrained_parts(settings)
            prior_units = fewest_prior_units(settings, sample.unit_count)
            if not s.independent:
                sample = guarded(sample, X, units, s.column_types, prior_units)
            require_enough(sample, goals, s.delta / enclosure.candidates, seed, prior_units)
        run = Run(sample, units, schema.fingerprint(X, labels), seed, goals, s, settings, enclosure.candidates)
        learned = learn(run)
        certificate, invalid = _issue(learned, run, enclosure)

    data = learned.data
    seen = Seen.of(data.views(), units.codes, units.ids, copied=sample.copies is not None)
    fit = Fit.of(
        sample,
        units,
        seed,
        run.fingerprint,
        data.set_aside,
        search=learned.search,
        history=learned.history,
        warnings=tuple(warnings),
        searched=enclosure.candidates,
        quick=s.quick,
        seen=(seen, *s.seen),
        breakdowns=run.breakdowns(learned.set_aside),
        confusion=learned.confusion,
        curves=learned.curves,
    )
    return Model(
        replace(schema, columns=data.reader.columns, summary=summary_of(data)),
        learned.predictor,
        certificate,
        learned.posterior,
        fit,
        text=data.reader.text,
        plan=learned.plan,
        pretrained=data.backbone if isinstance(data.backbone, PretrainedBackbone) else None,
        transformer=data.reader if isinstance(data.reader, Transformer) else None,
        invalid=invalid,
        legacy=Legacy(seen=s.source.legacy.seen if s.source else ()),
    )


def _issue(learned: Learned, run: Run, enclosure: Enclosure) -> tuple[Certificate | None, Invalid | None]:
    """The certificate with what it rests on, or else why there is none."""
    if learned.certificate is None:
        return None, None
    if enclosure.invalid is not None:
        return None, Invalid(enclosure.invalid, learned.certificate.rule)
    period = run.units.period(run.sample.order(run.seed)[learned.set_aside :])
    basis = Basis(run.settings.independent, period, run.settings.origin, prevalence=run.goals.prevalence)
    certificate = learned.certificate.resting_on(basis)
    warn_if_poor(certificate)
    return certificate, None
