"""Running experiments, so that an interrupted run resumes where it stopped."""

import json
import re
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pbgnet import __version__
from pbgnet.atomic import atomic_write
from pbgnet.experiments.by_hand import ByHand
from pbgnet.experiments.catalog import Experiment
from pbgnet.model.description import describe_model
from pbgnet.tables.fingerprint import fingerprint

FIGURES = (
    "train_error",
    "test_error",
    "test_gibbs_risk",
    "gibbs_bound",
    "prediction_bound",
    "holdout_bound",
    "empirical_risk",
    "seconds",
)


def write_json(value: Any, path: Path) -> None:
    with atomic_write(path) as stream:
        stream.write(json.dumps(value, indent=2).encode())


def run_split(experiment: Experiment, split: int, data_dir: Path | None, out: Path, jobs: int | None) -> dict[str, Any]:
    """One fit's figures, from its file in `out` if this release already made them on the same data."""
    task = experiment.load(data_dir, split)
    labels = np.unique(task.y_train, return_inverse=True)[1]
    identity = {"release": __version__, "data": fingerprint(task.X_train, labels)}
    name = re.sub(r"\W+", "-", f"{experiment.task} {experiment.name} {experiment.variant} {split}")
    path = out / "runs" / f"{name}.json"
    try:
        saved = json.loads(path.read_bytes())
        if saved["identity"] == identity and set(FIGURES) <= saved.keys():
            return dict(saved)
    except (OSError, ValueError, KeyError, TypeError):
        pass

    model = experiment.model(data_dir, split)
    # The published figures, and the rival, count every row as independent.
    shared = {"verbose": True, "n_jobs": jobs, "independent": True}
    model.set_params(**{name: value for name, value in shared.items() if name in model.get_params()})
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pbgnet")
        model.fit(task.X_train, task.y_train)
    seconds, certificate = time.perf_counter() - start, model.certificate_
    tested = len(task.y_test) > 0
    figures = {
        "identity": identity,
        "split": split,
        "network": model.learner_ if isinstance(model, ByHand) else describe_model(model.model_),
        "seconds": seconds,
        "train_error": 1 - model.score(task.X_train, task.y_train),
        "test_error": 1 - model.score(task.X_test, task.y_test) if tested else None,
        "test_gibbs_risk": model.gibbs_risk(task.X_test, task.y_test)
        if tested and hasattr(model, "gibbs_risk")
        else None,
        **{key: certificate and getattr(certificate, key) for key in FIGURES if key.endswith("bound")},
        "empirical_risk": certificate and certificate.empirical_risk,
        "certificate": certificate and certificate.to_dict(),
    }
    if hasattr(model, "prediction_bound_"):
        figures["prediction_bound"] = model.prediction_bound_
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(figures, path)
    return figures


def summarise(experiment: Experiment, runs: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean of each figure over the splits."""
    means = {key: None if runs[0][key] is None else float(np.mean([run[key] for run in runs])) for key in FIGURES}
    return {"task": experiment.task, "model": experiment.name, **means, "published": experiment.published, "runs": runs}
