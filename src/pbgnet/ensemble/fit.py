"""The ensemble's fit: it trains on 60% of the rows, and the other rows certify it."""

from dataclasses import replace
from typing import Any

from joblib import effective_n_jobs

from pbgnet.devices import forked, torch_threads
from pbgnet.ensemble.classes import TrainClassifiers
from pbgnet.ensemble.numbers import TrainRegressors
from pbgnet.errors import InputError
from pbgnet.fitting.reading import Cells, ReadRows, embeds_text, reader_recipe
from pbgnet.fitting.run import Deployable, Learned, Run
from pbgnet.predictors.encoding import PLAIN
from pbgnet.predictors.ensemble import Ensemble
from pbgnet.predictors.layers import Encode, PlainNetwork
from pbgnet.predictors.predictor import Layers, Predictor
from pbgnet.tables.sample import PriorSample


def learn_classes(run: Run) -> Learned:
    s, (training, rows) = run.settings, _split(run)
    with _threads(s.n_jobs):
        ensemble, blend, outputs = TrainClassifiers(run.seed, s.device, s.quick).fit(training)
    predictor = Predictor(_layers(ensemble, blend), rows.set_aside)
    return run.learned(Deployable(predictor, rows, cross_validated=(training[: len(outputs)], outputs)))


def learn_numbers(run: Run) -> Learned:
    s, (training, rows) = run.settings, _split(run)
    ensemble, joining, usual_error = TrainRegressors(run.seed, s.device, s.quick).fit(training, s.coverage)
    predictor = Predictor(_layers(ensemble, joining), rows.set_aside, tolerance=float(s.tolerance or usual_error))
    return replace(run, goals=run.goals.for_numbers_like(training.labels)).learned(Deployable(predictor, rows))


def _split(run: Run) -> tuple[PriorSample, ReadRows]:
    """The training rows, and the held-out ones. The columns' kinds are decided on the former."""
    s, sample = run.settings, run.sample
    set_aside = sample.rows_in(run.seed, s.prior_units(sample.unit_count))
    if set_aside == 0:
        raise InputError("There is 1 sample, which leaves none to learn from. Give more rows.")
    if s.backbone is not None and not embeds_text(s, sample.X):
        raise InputError(
            "The ensemble's only backbone is a sentence encoder, for a table's text columns. For images, use "
            "PBGNetClassifier(backbone=...)."
        )
    cells = Cells.of(sample, reader_recipe(s, sample.X), run.seed, set_aside, s.device)
    return cells.split(run.seed, set_aside)


def _layers(ensemble: Ensemble, last: PlainNetwork) -> Layers:
    return ensemble, Encode("deployed.encoder", arrays=PLAIN.arrays()), last


def _threads(n_jobs: int | None) -> Any:
    return torch_threads(None if n_jobs is None or forked() else effective_n_jobs(n_jobs))
