"""Every task of `pbgnet reproduce`: its data, its models and the published figures beside them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pbgnet.data import synthetic
from pbgnet.data.datasets import Task, load_fashion_mnist, load_mnist, load_table, load_task
from pbgnet.errors import InputError
from pbgnet.estimators.certified import CertifiedClassifier
from pbgnet.estimators.networks import GaussianNetClassifier, PBGNetClassifier
from pbgnet.estimators.picking import PickToLearnClassifier
from pbgnet.experiments import paper
from pbgnet.experiments.by_hand import ByHand

PRETRAINED = "facebook/dinov2-small"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT = "default"
BY_HAND = "by hand"
PICKING = "Pick-to-Learn"

GROUPS = {
    "paper": ("ads", "ads-subset", "adult", "mnist17", "mnist49", "mnist56", "mnistLH"),
    "others": ("mnist38", "mnist27", "fashion06", "fashion57", "breast_cancer", "wine", "digits"),
    "records": ("mnist10-no-data", "fashion10-no-data", "mnist10-learned", "fashion10-learned"),
    "gaussian": ("dziugaite-roy", "langford-caruana", "mnist10-random"),
    "cnn": ("mnist10-cnn", "fashion10-cnn", "mnist17-cnn", "mnist49-cnn", "mnist56-cnn", "mnistLH-cnn"),
    "transfer": ("transfer-prior", "transfer-backbone"),
    "tables": (
        *("australian", "banana", "german", "hypothyroid", "ionosphere", "letter", "magic"),
        *("phoneme", "pima", "satimage", "segment", "spambase", "splice", "vehicle"),
    ),
    "hidden": (*synthetic.TASKS, "banana-named", "magic-named"),
    "sweeps": ("width", "depth", "samples"),
    "text": ("sms", "banking77"),
}
_PAIR = re.compile(r"(mnist|fashion)(\d\d|LH)(-cnn)?")
_TARGET_ROWS = 500
_SYNTHETIC_ROWS = 4000
# The widths that a user might name. Training leaves out the units that it does not need.
_NAMED_WIDTHS = {
    **{"checkerboard": (16, 8), "parity4": (12, 6), "parity3of20": (12, 6), "rule": (16,), "spirals": (16,)},
    **{"ball": (16,), "oblique-xor": (12, 6), "stripes": (16,), "banana-named": (8,), "magic-named": (8, 4)},
}
_SWEEPS: dict[str, dict[int, dict[str, Any]]] = {
    "width": {width: {"hidden_layer_sizes": (width,)} for width in (2, 4, 8, 16, 32, 64)},
    "depth": {len(widths): {"hidden_layer_sizes": widths} for widths in ((), (32,), (16, 8), (12, 8, 4))},
    "samples": {T: {"hidden_layer_sizes": (16, 8), "method": "sample", "draws": T} for T in (1, 10, 100, 1000)},
}

Loader = Callable[[Path | None, int], Task]


@dataclass(frozen=True)
class Experiment:
    """One row of the results. `model` and `load` take the data folder and the split's number."""

    task: str
    name: str
    load: Loader
    model: Callable[[Path | None, int], Any]
    splits: int = 1
    published: dict[str, Any] = field(default_factory=dict)
    variant: str = ""


def _fixed(build: Callable[..., Any], **parameters: Any) -> Callable[[Path | None, int], Any]:
    return lambda folder, split: build(random_state=split, **parameters)


def _named(name: str, images: bool = False) -> Loader:
    def load(folder: Path | None, split: int) -> Task:
        task = load_task(name, folder, split)
        if not images:
            return task
        return task._replace(X_train=task.X_train.reshape(-1, 1, 28, 28), X_test=task.X_test.reshape(-1, 1, 28, 28))

    return load


def _standard_split(load_all: Callable[..., Any], rows: int = 60_000, halves: bool = False) -> Loader:
    """The source's own training and test files, in [0, 1]."""

    def load(folder: Path | None, split: int) -> Task:
        X, y = load_all(folder)
        X, y = X.astype(np.float32) / 255, (y >= 5).astype(int) if halves else y
        return Task(X[:rows], y[:rows], X[60_000:], y[60_000:])

    return load


def _whole(group: str, name: str) -> Loader:
    """Every row goes to `fit`, and none is left for a test."""

    def load(folder: Path | None, split: int) -> Task:
        X, y = load_table(group, name, folder)
        return Task(X, y, X[:0], y[:0])

    return load


def _synthetic(name: str) -> Loader:
    def load(folder: Path | None, split: int) -> Task:
        X, y = synthetic.TASKS[name](np.random.default_rng(split), 2 * _SYNTHETIC_ROWS)
        return Task(X[:_SYNTHETIC_ROWS], y[:_SYNTHETIC_ROWS], X[_SYNTHETIC_ROWS:], y[_SYNTHETIC_ROWS:])

    return load


def _hidden_rows(task: str) -> list[Experiment]:
    widths, random = _NAMED_WIDTHS[task], partial(_fixed, PBGNetClassifier, prior="random")
    if task not in synthetic.TASKS:
        return [
            Experiment(
                task, str(widths), _whole("tables", task.removesuffix("-named")), random(hidden_layer_sizes=widths), 3
            )
        ]
    models = {str(widths): random(hidden_layer_sizes=widths), "automatic search": random()}
    return [Experiment(task, name, _synthetic(task), model, 3) for name, model in models.items()]


def _few_rows(name: str, test_rows: int) -> Loader:
    def load(folder: Path | None, split: int) -> Task:
        X, y, X_test, y_test = _named(name, images=True)(folder, split)
        return Task(X[:_TARGET_ROWS], y[:_TARGET_ROWS], X_test[:test_rows], y_test[:test_rows])

    return load


def _from_other_digits(folder: Path | None, split: int) -> PBGNetClassifier:
    """A prior from the eight other digits, so the source has seen no 3 and no 8."""
    X, y = load_mnist(folder)
    rows = np.flatnonzero((y != 3) & (y != 8))[:20_000]
    source = PBGNetClassifier(
        backbone="cnn", prior_fraction=0.9, prior_epochs=5, independent=True, random_state=split, verbose=True
    )
    return PBGNetClassifier(prior=source.fit(X[rows].astype(np.float32) / 255, y[rows]), random_state=split)


def _defaults(task: str, load: Loader, splits: int) -> list[Experiment]:
    models: dict[str, dict[str, Any]] = {
        "random prior": {"prior": "random"},
        "random prior, one network": {"prior": "random", "deploy": "network"},
        "learned prior": {"prior": "learned"},
    }
    rows = [Experiment(task, name, load, _fixed(PBGNetClassifier, **each), splits) for name, each in models.items()]
    return [*rows, Experiment(task, DEFAULT, load, _fixed(CertifiedClassifier), splits)]


def _paper_rows(task: str, full_grid: bool) -> list[Experiment]:
    # Cells in [0, 1] stay as they are. The paper standardises ads too, but by all its rows, which a bound must not.
    preprocessor = None if task.startswith("mnist") or task == "ads" else "standard"
    rows = []
    for name, figures in zip(paper.MODELS, paper.PUBLISHED.get(task, ((),) * 4), strict=True):
        build = _fixed(partial(paper.paper_model, name), full_grid=full_grid, preprocessor=preprocessor)
        published = dict(zip(("train_error", "test_error", "gibbs_bound"), figures, strict=False))
        source = {"source": "Letarte et al. 2019", "checked": True} if figures else {}
        rows.append(Experiment(task, name, _named(task), build, 1, published | source, "full" if full_grid else ""))
    return rows


def _bound(value: float, source: str, checked: bool = False) -> dict[str, Any]:
    """`checked` says whether the figure was compared with its primary source."""
    return {"gibbs_bound": value, "source": source, "checked": checked}


def _record(value: float, source: str) -> dict[str, Any]:
    """The best published bound on one deterministic network."""
    return {"prediction_bound": value, "source": source, "checked": True}


def _single_tasks() -> list[Experiment]:
    digits, clothes, gaussian, sign = (
        _standard_split(load_mnist),
        _standard_split(load_fashion_mnist),
        GaussianNetClassifier,
        PBGNetClassifier,
    )
    no_data: dict[str, Any] = {"prior": "random", "preprocessor": None}
    edges = _fixed(sign, hidden_layer_sizes=(), backbone="hog", deploy="network", **no_data)
    cnn = _fixed(sign, backbone="cnn", prior_fraction=0.7, prior_epochs=25)
    picking = _fixed(PickToLearnClassifier)
    lotfi, viallard = "Lotfi et al. 2022", "Viallard et al. 2023"
    few_digits, few_shoes = _few_rows("mnist38", 3000), _few_rows("fashion57", 500)
    return [
        Experiment(
            "dziugaite-roy",
            "600 ReLU units",
            _standard_split(load_mnist, 55_000, halves=True),
            _fixed(
                gaussian,
                prior="dziugaite-roy",
                deploy="posterior",
                preprocessor=None,
                delta=0.035,
                sampling_delta=0.01,
                epochs=30,
            ),
            published=_bound(0.161, "Dziugaite and Roy 2017"),
        ),
        Experiment(
            "langford-caruana",
            "mnist17, 4 sigmoid units",
            _named("mnist17"),
            _fixed(gaussian, prior="langford-caruana", deploy="posterior", preprocessor=None),
        ),
        Experiment(
            "mnist10-random",
            "dense, 32 ReLU units",
            digits,
            _fixed(gaussian, hidden_layer_sizes=(32,), epochs=50, **no_data),
        ),
        Experiment(
            "mnist10-random",
            "Gaussian convolutions",
            digits,
            _fixed(gaussian, conv_channels=(8, 16), epochs=20, **no_data),
        ),
        Experiment(
            "mnist10-random",
            "fixed edge filters",
            digits,
            _fixed(sign, hidden_layer_sizes=(), backbone="hog", **no_data),
        ),
        Experiment("mnist10-cnn", "CNN backbone", digits, _fixed(sign, backbone="cnn")),
        Experiment("fashion10-cnn", "CNN backbone", clothes, _fixed(sign, backbone="cnn")),
        Experiment("mnist10-no-data", "fixed edge filters", digits, edges, published=_record(0.116, lotfi)),
        Experiment("fashion10-no-data", "fixed edge filters", clothes, edges, published=_record(0.328, lotfi)),
        Experiment("mnist10-no-data", PICKING, digits, picking, published=_record(0.0306, "Bound to Disagree, 2026")),
        Experiment("fashion10-no-data", PICKING, clothes, picking),
        Experiment("mnist10-learned", "CNN backbone", digits, cnn, published=_record(0.011, viallard)),
        Experiment("fashion10-learned", "CNN backbone", clothes, cnn, published=_record(0.102, viallard)),
        *_defaults("transfer-prior", few_digits, 1),
        Experiment("transfer-prior", "prior from other digits", few_digits, _from_other_digits),
        *_defaults("transfer-backbone", few_shoes, 1),
        Experiment("transfer-backbone", PRETRAINED, few_shoes, _fixed(sign, backbone=PRETRAINED)),
    ]


def experiments(task: str, full_grid: bool = False) -> list[Experiment]:
    """The rows of one task."""
    if single := [experiment for experiment in _single_tasks() if experiment.task == task]:
        return single
    if task.endswith("-cnn") and _PAIR.fullmatch(task):
        base = task.removesuffix("-cnn")
        return [Experiment(task, "CNN backbone", _named(base, images=True), _fixed(PBGNetClassifier, backbone="cnn"))]
    if task in GROUPS["tables"]:
        rivals = {DEFAULT: _fixed(CertifiedClassifier), BY_HAND: _fixed(ByHand)}
        rivals["learned prior"] = _fixed(PBGNetClassifier)
        rivals["random prior"] = _fixed(PBGNetClassifier, prior="random")
        rivals[PICKING] = _fixed(PickToLearnClassifier)
        return [Experiment(task, name, _whole("tables", task), model, 3) for name, model in rivals.items()]
    if task in GROUPS["hidden"]:
        return _hidden_rows(task)
    if task in _SWEEPS:
        models = {size: _fixed(PBGNetClassifier, prior="random", **each) for size, each in _SWEEPS[task].items()}
        return [Experiment(task, str(size), _synthetic("checkerboard"), model, 3) for size, model in models.items()]
    if task in GROUPS["text"]:
        readers = {
            DEFAULT: _fixed(CertifiedClassifier),
            "MiniLM": _fixed(CertifiedClassifier, backbone=SENTENCE_ENCODER),
        }
        return [Experiment(task, name, _whole("text", task), model, 3) for name, model in readers.items()]
    if task in GROUPS["paper"]:
        return _paper_rows(task, full_grid) + _defaults(task, _named(task), 3)
    if task in GROUPS["others"] or _PAIR.fullmatch(task):
        return _defaults(task, _named(task), 3)
    known = ", ".join([*GROUPS, *(name for group in GROUPS.values() for name in group)])
    raise InputError(f"There is no task {task!r}. Choose from: {known}, or another pair such as mnist35.")
