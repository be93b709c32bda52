"""The path that every fit takes.

    table → sample → split → a learner → predictor → claims → model

The learners are `posteriors.py`, which the default classifier uses, `regression.py` and `picking.py`. They all make
their predictor's claims by `run.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet import notices
from pbgnet.claims.basis import Basis
from pbgnet.claims.certificate import Certificate
from pbgnet.fitting.candidates import fewest_prior_units
from pbgnet.fitting.columns import dropped_columns, reads_plain_cells, summary_of, without_unit_columns
from pbgnet.fitting.design import guarded, require_enough
from pbgnet.fitting.run import Learned, Run
from pbgnet.fitting.settings import Settings
from pbgnet.fitting.surroundings import Surroundings, refuse_pretrained_parts
from pbgnet.fitting.transfer import rows_for_transfer
from pbgnet.model.goals import Goals, warn_if_poor
from pbgnet.model.model import Model, Void
from pbgnet.model.record import Fit
from pbgnet.predictors.readers import Outside, Transformer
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
    surroundings: Surroundings,
    learn: Callable[[Run], Learned],
) -> Model:
    """`groups` and `time` are a value for each row, or a column's name."""
    (labels, classes, number), units = truths, read_units(X, groups, time, settings[0].column_types)
    X, settings = without_unit_columns(X, settings, units)
    # For what no candidate can change.
    s = next((each for each in settings if not isinstance(each.prior, str)), settings[0])
    X = rows_for_transfer(X, classes, s.source) if s.source else X
    plain = isinstance(X, pd.DataFrame) and reads_plain_cells(settings)
    X = plain_cells(X) if plain else X
    goals = Goals.of(s, X, classes)
    schema = replace(Schema.of(X, classes, number), dropped=dropped_columns(X, s, goals, units), plain=plain)
    sample = Sample(X, labels, classes, groups=units.codes, times=units.times)

    with notices.keeping() as warnings:
        if s.family.certified and surroundings.void is None:
            refuse_pretrained_parts(settings)
            prior_units = fewest_prior_units(settings, sample.unit_count, isinstance(X, pd.DataFrame))
            if not s.independent:
                sample = guarded(sample, X, units, s.column_types, prior_units)
            require_enough(sample, goals, s.delta / surroundings.candidates, seed, prior_units)
        run = Run(sample, units, schema.fingerprint(X, labels), seed, goals, s, settings, surroundings.candidates)
        learned = learn(run)
        certificate, void = _issue(learned, run, surroundings)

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
        searched=surroundings.candidates,
        quick=s.quick,
        seen=(seen, *s.seen),
        breakdowns=run.breakdowns(learned.set_aside),
        confusion=learned.confusion,
    )
    return Model(
        replace(schema, columns=data.reader.columns, summary=summary_of(data)),
        learned.predictor,
        certificate,
        learned.posterior,
        fit,
        text=data.reader.text,
        outside=data.backbone if isinstance(data.backbone, Outside) else None,
        transformer=data.reader if isinstance(data.reader, Transformer) else None,
        void=void,
        seen_by_old_file=s.source.seen_by_old_file if s.source else (),
    )


def _issue(learned: Learned, run: Run, surroundings: Surroundings) -> tuple[Certificate | None, Void | None]:
    """The certificate with what it rests on, or else why there is none."""
    if learned.certificate is None:
        return None, None
    if surroundings.void is not None:
        return None, Void(surroundings.void, learned.certificate.rule)
    period = run.units.period(run.sample.order(run.seed)[learned.set_aside :])
    certificate = learned.certificate.resting_on(Basis(run.settings.independent, period, run.settings.origin))
    warn_if_poor(certificate)
    return certificate, None
