"""From an estimator's parameters to the priors that compete. The list never depends on a bound row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pbgnet.errors import InputError
from pbgnet.estimators.backbone import image_shape
from pbgnet.estimators.features import FeatureMap, fit_first_stage, fit_last_stage
from pbgnet.estimators.inputs import take_rows
from pbgnet.estimators.overlap import SAMPLED_ROWS, refuse_overlap, short_digests
from pbgnet.features.encoding import Style
from pbgnet.learning.plans import PosteriorPlan, PriorPlan
from pbgnet.learning.published import RECIPES
from pbgnet.learning.rows import Rows, shuffled
from pbgnet.learning.search import Contender
from pbgnet.nn.architecture import Architecture

Settings = dict[str, Any]

_COLUMNS, _COMPONENTS, _BINNED = Style(), Style(rotate=True), Style(bins=True, rotate=True)
# Beyond these, an automatic hidden layer costs much time, and under a random prior too much KL to win.
_MOST_AUTOMATIC_WEIGHTS = {"learned": 2_000_000, "random": 100_000}
_SOFT_HEAD, _HEAD_FRACTION = 0.2, 0.3


@dataclass(frozen=True)
class Entry:
    """A contender, the features that it reads, and digests by which a later transfer recognises the rows."""

    contender: Contender
    features: FeatureMap
    encoding: str
    row_sample: list[int]


def prior_row_count(s: Settings, n: int) -> int:
    """How many rows are kept from the bound. At least one row stays."""
    fitted_backbone = isinstance(s["backbone"], str) and s["backbone"] == "cnn"
    if s["prior_fraction"] is not None:
        count = round(s["prior_fraction"] * n)
    elif fitted_backbone or s["prior"] == "learned":
        count = round((0.55 if fitted_backbone else 0.4) * n)
    elif s["preprocessor"] is None:
        return 0
    else:
        count = min(max(math.ceil(n ** (2 / 3) / 2), 10), n // 4)
    return min(max(count, 1), n - 1)


def _shapes(s: Settings, prior_rows: int, n: int, outputs: int) -> list[tuple[tuple[int, ...], Style]]:
    """The hidden layers and encodings to try. Only "auto" gives more than one."""
    hidden, learned = s["hidden_layer_sizes"], s["prior"] == "learned"
    if hidden != "auto":
        return [(hidden, _COMPONENTS)]
    if s["prior"] in RECIPES:
        return [((600,) if s["prior"] == "dziugaite-roy" else (4,), _COMPONENTS)]
    if s["conv_channels"] or (s["backbone"] == "cnn" and learned):
        return [((), _COMPONENTS)]
    if learned:
        width = 64 if prior_rows < 1000 else 256 if prior_rows < 15_000 else 512
        return [((width,), _COMPONENTS), ((), _BINNED if prior_rows >= 1000 else _COMPONENTS)]
    linear: list[tuple[tuple[int, ...], Style]] = [((), _COMPONENTS), ((), _BINNED), ((), _COLUMNS)]
    return [*linear, ((max(8 if n < 5000 else 12, 3 * outputs),), _COMPONENTS)] if n >= 100 else linear[:1]


def _style(s: Settings, wanted: Style) -> Style:
    if not isinstance(s["preprocessor"], str):
        return Style("none")
    if s["conv_channels"]:
        return Style("overall")
    return Style("standard") if s["preprocessor"] == "standard" else wanted


def _describe(features: FeatureMap, style: Style) -> str:
    source = features.encoder.source
    binned = style.bins and source is not None and len(set(source)) < len(source)
    return "binned " * binned + ("columns" if features.encoder.basis is None else "principal components")


def _architecture(s: Settings, family: str, sizes: tuple[int, ...], row_shape: tuple[int, ...]) -> Architecture:
    if family != "gaussian":
        return Architecture(family, sizes, family)
    activation = s["activation"] or ("sigmoid" if s["prior"] == "langford-caruana" else "relu")
    return Architecture(
        family, sizes, activation, s["conv_channels"], image_shape(row_shape) if s["conv_channels"] else ()
    )


def _prior_plan(s: Settings, architecture: Architecture) -> PriorPlan:
    if s["prior"] in RECIPES:
        return PriorPlan(architecture, "random", recipe=s["prior"])
    if s["prior"] == "random":
        return PriorPlan(architecture, "random", s["prior_scale"])
    # The paper pretrains with the posterior's batch size, which then shapes the prior too.
    batch_size = s["batch_size"] if s["pretraining"] == "linear" else None
    return PriorPlan(
        architecture,
        "learned",
        s["prior_scale"],
        "bound",
        s["pretraining"],
        s["prior_epochs"],
        s["prior_learning_rate"],
        batch_size,
    )


def _posterior_plan(s: Settings) -> PosteriorPlan:
    return PosteriorPlan(**{field.name: s[field.name] for field in fields(PosteriorPlan)})


class Field:
    """Collects the contenders for one data set, sharing what preprocessing they have in common."""

    def __init__(
        self, X: Any, labels: np.ndarray, classes: np.ndarray, family: str, seed: int, candidates: list[Settings]
    ) -> None:
        self.X, self.labels, self.classes, self.family, self.seed = X, labels, classes, family, seed
        self.order = shuffled(len(labels), seed)
        self.outputs = 1 if len(classes) == 2 else len(classes)
        self._stages: dict[Any, tuple[FeatureMap, Any]] = {}
        self._encodings: dict[Any, dict[Style, tuple[FeatureMap, Rows]]] = {}
        self._samples: dict[int, list[int]] = {}
        self._entries: dict[Any, Entry] = {}
        # Dropping a twin or an oversized network looks at prior rows. With several splits those are another
        # prior's bound rows, which must not decide its share of δ.
        self._may_prune = len({prior_row_count(s, len(labels)) for s in candidates}) == 1 and all(
            isinstance(s["prior"], str) for s in candidates
        )
        for settings in candidates:
            self.add(settings)

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def add(self, s: Settings) -> None:
        """Add one candidate's priors. A prior that is already here gains a posterior, at no cost in δ."""
        if not isinstance(s["prior"], str):
            self._add_transfers(s, s["prior"])
            return
        count = prior_row_count(s, len(self.labels))
        shapes = _shapes(s, count, len(self.labels), self.outputs)
        for hidden, wanted in shapes:
            style = _style(s, wanted)
            features, rows = self._encoded(s, count, style)
            if (
                self._may_prune
                and len(shapes) > 1
                and hidden
                and rows.width * hidden[0] > _MOST_AUTOMATIC_WEIGHTS[s["prior"]]
            ):
                continue
            architecture = _architecture(s, self.family, (rows.width, *hidden, self.outputs), self.X.shape[1:])
            self._enter(_prior_plan(s, architecture), s, features, rows, count, _describe(features, style))

    def _enter(self, plan: PriorPlan, s: Settings, features: FeatureMap, rows: Rows, count: int, encoding: str) -> None:
        fresh = Entry(Contender(plan, rows[:count], rows[count:], ()), features, encoding, self._samples[id(rows)])
        entry = self._entries.get((plan, id(rows)), fresh)
        posteriors = tuple(dict.fromkeys([*entry.contender.posteriors, _posterior_plan(s)]))
        self._entries[plan, id(rows)] = replace(entry, contender=replace(entry.contender, posteriors=posteriors))

    def _shuffled_rows(self, features: FeatureMap, cells: Any, device: str) -> Rows:
        rows = features.rows(cells, self.labels, device, cache=True)
        rows = replace(rows, positions=self.order, labels=self.labels[self.order])
        self._samples[id(rows)] = short_digests(features.identifying(self.X, cells)[self.order[:SAMPLED_ROWS]]).tolist()
        return rows

    def _encoded(self, s: Settings, count: int, style: Style) -> tuple[FeatureMap, Rows]:
        prior, preprocessor = self.order[:count], s["preprocessor"]
        own = preprocessor if isinstance(preprocessor, str) else id(preprocessor)
        key = (count, own, s["prior_epochs"] if s["backbone"] == "cnn" else None)
        if key not in self._stages:
            # A plain array needs no first stage, so its prior rows need not be gathered.
            needed = s["backbone"] is not None or hasattr(preprocessor, "fit") or hasattr(self.X, "iloc")
            given = prior if needed else prior[:0]
            first = fit_first_stage(take_rows(self.X, given), self.labels[given], self.classes, s, self.seed)
            first.check_row_by_row(self.X, s["device"])
            self._stages[key], self._encodings[key] = (first, first.cells(self.X, s["device"])), {}
        (first, cells), known = self._stages[key], self._encodings[key]
        if style not in known:
            features = fit_last_stage(first, cells, prior, style)
            twin = next((pair for pair in known.values() if pair[0].encoder.same_as(features.encoder)), None)
            known[style] = (self._may_prune and twin) or (features, self._shuffled_rows(features, cells, s["device"]))
        return known[style]

    def _add_transfers(self, s: Settings, source: Any) -> None:
        """The source's preprocessing and hidden layers carry over. Its output layer is reused, or learned anew."""
        if source.architecture_.family != self.family:
            raise InputError(f"prior is a {type(source).__name__}. Transfer needs a model of the same class.")
        own_layers = s["hidden_layer_sizes"] not in ("auto", source.architecture_.sizes[1:-1])
        if own_layers or s["backbone"] is not None or s["column_types"] or s["preprocessor"] != "auto":
            raise InputError(
                "A transferred prior brings its own columns, preprocessing, backbone and layers. Leave those out."
            )
        if "transfer" not in self._encodings:
            cells = source.features_.cells(source._matching_rows(self.X), s["device"])
            refuse_overlap(source.data_["row_sample"], source.features_.identifying(self.X, cells))
            features, names = source.features_, list(getattr(self.X, "columns", ()))
            if features.columns and names and not hasattr(source, "feature_names_in_"):
                renamed = (replace(c, name=str(name)) for c, name in zip(features.columns, names, strict=True))
                features = replace(features, columns=tuple(renamed))
            self._encodings["transfer"] = {_COLUMNS: (features, self._shuffled_rows(features, cells, s["device"]))}
        features, rows = self._encodings["transfer"][_COLUMNS]
        architecture = replace(source.architecture_, sizes=(*source.architecture_.sizes[:-1], self.outputs))
        for head, scale in _heads(source.classes_.tolist(), self.classes.tolist()):
            self._enter(PriorPlan(architecture, "transfer", scale, head=head), s, features, rows, 0, "the source's")
        n = len(self.labels)
        count = min(max(round((s["prior_fraction"] or _HEAD_FRACTION) * n), 1), n - 1)
        plan = PriorPlan(
            architecture, "transfer", s["prior_scale"], epochs=s["prior_epochs"], learning_rate=s["prior_learning_rate"]
        )
        self._enter(plan, s, features, rows, count, "the source's")


def _heads(theirs: list[Any], ours: list[Any]) -> Iterator[tuple[tuple[int | None, ...], float | None]]:
    """Ways to start the output layer: by label, either way round for two classes, or afresh."""
    heads: list[tuple[int | None, ...]] = [tuple(theirs.index(label) if label in theirs else None for label in ours)]
    if len(theirs) == len(ours) == 2:
        heads = [(0, 1), (1, 0)]
    for head in heads:
        if any(k is not None for k in head):
            yield from ((head, None), (head, _SOFT_HEAD))
    yield (None,) * len(ours), None
