"""From settings to the priors that compete. The list never depends on a bound row."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from scipy import sparse

from pbgnet.errors import InputError
from pbgnet.pacbayes.fixed_layers import ROWS_FOR_GAUSSIAN_UNITS, FixedGaussianLayer, FixedHiddenLayer
from pbgnet.pacbayes.given_prior import Prior
from pbgnet.pacbayes.preparation import Preparer
from pbgnet.pacbayes.prepared import PreparedRows
from pbgnet.pacbayes.priors import PriorPlan, build_prior
from pbgnet.pacbayes.published import METHODS
from pbgnet.pacbayes.search import Candidate
from pbgnet.pacbayes.settings import NetworkSettings
from pbgnet.pacbayes.training import PosteriorPlan
from pbgnet.pacbayes.transfer import Transfer, check_transfer
from pbgnet.predictors.architectures import Architecture
from pbgnet.tables.rows import image_shape
from pbgnet.tables.sample import Sample
from pbgnet.tables.units import Units
from pbgnet.training.encoders import Style

_COLUMNS = Style()
_COMPONENTS = Style(rotate=True)
_LEADING_COMPONENTS = Style(rotate=True, least_variance_kept=0.0)
# Where the columns do not move together, their components would only hide which of them matter.
_FOR_HIDDEN_UNITS = Style(rotate=True, only_if_correlated=True)
# A column's pieces let one hidden layer learn its thresholds, as trees do. Pixels each say too little for that.
_WITH_PIECES, _FOR_PIXELS = Style("robust", pieces=0.7), Style(rotate=True, row_norm=8.0)
_MOST_COLUMNS_WITH_PIECES = 192
_SCALED = Style("overall")
_BINNED = Style(bins=True, rotate=True)
# Fixed hidden units are nearly linear, and their bends lie in faint components.
_BENDS = Style("centered", rotate=True, flatten=0.4, least_variance_kept=0.0)
# Where the columns move together, the classes may differ in what is left.
_EVENED_COMPONENTS = Style(rotate=True, flatten=0.3)
# A table's two classes are often unequal, and shorter rows make a random prior's bias cheaper to move.
_TWO_CLASS_ROW_NORM = 2.5

# A learned prior's hidden width, by the number of prior rows that it needs. Width costs it no KL, only time.
_LEARNED_WIDTHS = {0: 64, 1000: 256, 15_000: 512}
# Likewise for one that imitates a ReLU network, each of whose units takes a few sign units.
_DISTILLED_WIDTHS, _QUICK_DISTILLED_WIDTH, _MOST_DISTILLED_WEIGHTS = {0: 512, 1000: 1024, 5000: 2048}, 128, 600_000
# With fewer, the units' thresholds lie so close to the rows that a model file would reveal them.
_FEWEST_ROWS_TO_DISTIL = 10
# A random prior's hidden width, by the number of rows. Every unit costs KL.
_RANDOM_WIDTHS = {0: 8, 5000: 12}
# With many classes, the hidden layer must still be able to tell them apart.
_UNITS_PER_CLASS = 3
# With fewer prior rows, a learned linear model overfits a piecewise-linear encoding.
_FEWEST_ROWS_TO_BIN = 1000
# With fewer rows, a random prior's search costs more δ than it gains.
_FEWEST_ROWS_TO_SEARCH = 100
# With more columns, random directions find no bends that are worth their noise.
_MOST_NARROW_COLUMNS = 100
# A fixed layer's outputs are held for all the rows, which at this many takes up to 200 MB.
_MOST_ROWS_FOR_FIXED_LAYERS = 65_000
_GAUSSIAN_LAYERS = FixedGaussianLayer(0.5, 40), FixedGaussianLayer(1.0, 256)
# Many classes pay for each component many times, so they get few, of very broad units.
_BROADEST, _COMPONENTS_PER_CLASS, _FEWEST_COMPONENTS, _MOST_COMPONENTS = 0.2, 4, 32, 100
# Gaussian units sit among the prior rows, so they need so many of those, and get this share of the rows.
_FEWEST_ROWS_FOR_GAUSSIAN_UNITS, _GAUSSIAN_FRACTION = 120, 1 / 16
# With fewer, a bend costs more KL than it saves, and the candidate only costs δ.
_FEWEST_ROWS_FOR_FIXED_HIDDEN = 250
# Trained hidden units need this many rows, times the outputs for each layer, before they can repay their KL.
_FEWEST_ROWS_FOR_TRAINED_HIDDEN = 1000
# Training prunes the units that it does not need, so these are upper limits.
_TRAINED_HIDDEN = (16,), (12, 6)
# Beyond these, an automatic hidden layer costs much time, and under a random prior too much KL to win.
_MOST_AUTOMATIC_WEIGHTS = {"learned": 2_000_000, "random": 100_000}


class Shape(NamedTuple):
    """A network's trained `hidden` layers, the `style` of its inputs, and the recipe of any fixed layer below those.

    That layer may need more `prior_units` than the others. Those include the others' prior rows, which alone prune.
    """

    hidden: tuple[int, ...] = ()
    style: Style = _COMPONENTS
    fixed_layer: Any = None
    prior_units: int | None = None
    sparse: bool = False


def list_candidates(sample: Sample, units: Units, candidates: list[NetworkSettings], seed: int) -> list[Candidate]:
    """The candidates' priors. One that several candidates name gains a posterior from each, at no cost in δ."""
    source = next((s.source for s in candidates if s.source), None)
    # Dropping a twin or an oversized network looks at prior rows. With several splits those are another
    # prior's bound rows, which must not decide its share of δ.
    may_prune = source is None and len({s.prior_units(sample.unit_count) for s in candidates}) == 1
    preparer, transfer = Preparer(sample, seed, candidates[0].device, merge_twins=may_prune), None
    outputs = 1 if len(sample.classes) == 2 else len(sample.classes)
    posteriors: dict[tuple[PriorPlan, PreparedRows, bool], list[PosteriorPlan]] = {}
    for s in candidates:
        if s.source:
            check_transfer(s, s.source)
            transfer = transfer or Transfer(s.source, sample, units, seed, s.device)
            priors = transfer.priors(s, outputs)
        else:
            priors = _own_priors(s, preparer, outputs, may_prune)
        for plan, data in priors:
            # The prior rows decide whether a prior is distilled, and so whether it equals a named one.
            key = replace(plan, quick=s.quick), data, s.distils and not may_prune
            posteriors.setdefault(key, []).append(_posterior_plan(s, plan))
    return [Candidate(plan, data, tuple(dict.fromkeys(plans))) for (plan, data, _), plans in posteriors.items()]


def _own_priors(
    s: NetworkSettings, preparer: Preparer, outputs: int, may_prune: bool
) -> Iterator[tuple[PriorPlan, PreparedRows]]:
    n = preparer.sample.unit_count
    units = s.prior_units(n)
    count = preparer.sample.rows_in(preparer.seed, units)
    if s.distils and (distilled := _distilled_prior(s, preparer, count, outputs)):
        yield distilled
        return
    shapes = _shapes(s, count, n, outputs)
    if s.distils and not may_prune:  # the prior rows decided that it is not distilled, so that must not add a prior
        shapes = shapes[:1]
    # With groups, the total of the rows depends on the bound groups, so it is estimated from the prior rows.
    rows: float = n
    if preparer.sample.groups is not None:
        rows = n * count / max(1, units) if may_prune else math.inf
    X = preparer.sample.X
    if len(shapes) > 1 and s.prior == "random" and _is_dense(s, X) and rows <= _MOST_ROWS_FOR_FIXED_LAYERS:
        if narrow := X.ndim == 2 and X.shape[1] <= _MOST_NARROW_COLUMNS:
            shapes = _table_shapes(n, outputs, preparer.seed)
        more = units if s.prior_fraction else max(units, min(round(_GAUSSIAN_FRACTION * n), ROWS_FOR_GAUSSIAN_UNITS))
        if more >= _FEWEST_ROWS_FOR_GAUSSIAN_UNITS:
            shapes += _gaussian_shapes(outputs, more, narrow=narrow)
    for hidden, style, fixed_layer, own_units, sparse_inputs in shapes:
        data = preparer.prepare(s, preparer.sample.rows_in(preparer.seed, own_units or units), style, fixed_layer)
        width = data.bound_rows.width
        if may_prune and len(shapes) > 1 and hidden and width * hidden[0] > _MOST_AUTOMATIC_WEIGHTS[s.prior]:
            continue
        activation = s.activation or (METHODS[s.recipe].activation if s.recipe else "relu")
        images = image_shape(preparer.sample.X.shape[1:]) if s.conv_channels else ()
        plan = _prior_plan(
            s, s.family.of((width, *hidden, outputs), activation, s.conv_channels, images), sparse_inputs
        )
        if plan.given is not None:
            plan.given.check_origin(data.bound_rows, build_prior(plan, data.prior_rows, preparer.seed))
        yield plan, data


def _distilled_prior(
    s: NetworkSettings, preparer: Preparer, prior_rows: int, outputs: int
) -> tuple[PriorPlan, PreparedRows] | None:
    """None for very few rows, or if the features stay sparse, as those of text do."""
    if prior_rows < _FEWEST_ROWS_TO_DISTIL:
        return None
    like_pixels = math.prod(preparer.sample.X.shape[1:]) > _MOST_COLUMNS_WITH_PIECES
    data = preparer.prepare(s, prior_rows, _FOR_PIXELS if like_pixels else _WITH_PIECES)
    if sparse.issparse(data.prior_rows.features(slice(1))):
        return None
    inputs, wanted = data.prior_rows.width, _QUICK_DISTILLED_WIDTH if s.quick else _width(_DISTILLED_WIDTHS, prior_rows)
    width = max(min(wanted, _MOST_DISTILLED_WEIGHTS // inputs), _QUICK_DISTILLED_WIDTH)
    plan = _prior_plan(s, s.family((inputs, width, outputs)), sparse_inputs=False)
    return replace(plan, distilled=True, pushes=like_pixels and data.encoder.basis is not None), data


def _shapes(s: NetworkSettings, prior_rows: int, n: int, outputs: int) -> list[Shape]:
    """Only "auto" gives more than one."""
    learned = s.prior == "learned"
    if isinstance(s.prior, Prior):
        return [Shape(s.prior.sizes[1:-1])]
    if s.hidden_layer_sizes != "auto":
        return [Shape(s.hidden_layer_sizes, _COMPONENTS if learned or not s.hidden_layer_sizes else _FOR_HIDDEN_UNITS)]
    if s.recipe:
        return [Shape((METHODS[s.recipe].width,))]
    if s.conv_channels or (s.trains_cnn and learned):
        return [Shape()]
    if learned:
        linear_style = _BINNED if prior_rows >= _FEWEST_ROWS_TO_BIN else _COMPONENTS
        return [Shape((_width(_LEARNED_WIDTHS, prior_rows),)), Shape((), linear_style)]
    if n < _FEWEST_ROWS_TO_SEARCH:
        return [Shape()]
    width = max(_width(_RANDOM_WIDTHS, n), _UNITS_PER_CLASS * outputs)
    return [Shape((), _LEADING_COMPONENTS), Shape((), _BINNED), Shape((), _COLUMNS), Shape((width,))]


def _is_dense(s: NetworkSettings, X: Any) -> bool:
    return s.backbone is None and s.preprocessor == "auto" and not sparse.issparse(X)


def _table_shapes(n: int, outputs: int, seed: int) -> list[Shape]:
    """For a narrow table, a few hidden units are cheap. Fixed ones cost no KL at all, and trained ones can be sharp."""
    binary = outputs == 1
    # Only several classes together repay the cost of naming the columns that they need.
    shapes = [Shape((), _BINNED._replace(least_variance_kept=0.0)), Shape((), _COLUMNS, sparse=not binary)]
    if n < _FEWEST_ROWS_FOR_GAUSSIAN_UNITS / _GAUSSIAN_FRACTION:
        shapes.append(Shape((), _EVENED_COMPONENTS))
    if n >= _FEWEST_ROWS_FOR_FIXED_HIDDEN and (binary or n < _FEWEST_ROWS_FOR_GAUSSIAN_UNITS / _GAUSSIAN_FRACTION):
        shapes.append(Shape((), _BENDS, FixedHiddenLayer(seed)))
    if binary:
        shapes = [each._replace(style=each.style._replace(row_norm=_TWO_CLASS_ROW_NORM)) for each in shapes]
    trained = [each for each in _TRAINED_HIDDEN if n >= _FEWEST_ROWS_FOR_TRAINED_HIDDEN * outputs ** len(each)]
    return shapes + [Shape(hidden, _FOR_HIDDEN_UNITS) for hidden in trained]


def _gaussian_shapes(outputs: int, prior_units: int, *, narrow: bool) -> list[Shape]:
    """Broad units suit classes that lie well apart, and more and sharper ones those that are tangled."""
    if outputs > 1 and narrow:
        components = min(max(_COMPONENTS_PER_CLASS * outputs, _FEWEST_COMPONENTS), _MOST_COMPONENTS)
        return [Shape((), _SCALED, FixedGaussianLayer(_BROADEST, components), prior_units, sparse=True)]
    return [Shape((), _SCALED, each, prior_units) for each in (_GAUSSIAN_LAYERS[-1:] if narrow else _GAUSSIAN_LAYERS)]


def _width(widths: dict[int, int], rows: int) -> int:
    return max(width for fewest, width in widths.items() if rows >= fewest)


def _prior_plan(s: NetworkSettings, architecture: Architecture, sparse_inputs: bool) -> PriorPlan:
    if isinstance(s.prior, Prior):
        if s.prior.sizes != architecture.sizes:
            raise InputError(
                f"The Prior has the widths {s.prior.sizes}, but these rows and classes need {architecture.sizes}."
            )
        return PriorPlan(architecture, "transfer", given=s.prior)
    if s.recipe:
        return PriorPlan(architecture, "random", recipe=s.recipe)
    if s.prior == "random":
        free = s.prior_scale is None and s.learn_variance and s.objective != "linear" and architecture.ignores_scale
        learned = free and (sparse_inputs or len(architecture.sizes) > 2)
        return PriorPlan(architecture, "random", s.prior_scale, "ard" if learned else "bound")
    return PriorPlan(
        architecture,
        "learned",
        s.prior_scale,
        pretraining=s.pretraining,
        epochs=s.prior_epochs,
        learning_rate=s.prior_learning_rate,
        # The paper pretrains with the posterior's batch size, which then shapes the prior too.
        batch_size=s.batch_size if s.pretraining == "linear" else None,
    )


def _posterior_plan(s: NetworkSettings, prior: PriorPlan) -> PosteriorPlan:
    given = {name: getattr(s, name) for name in PosteriorPlan.parameter_names()}
    # A linear model that the user names keeps the independent weights that the papers give it.
    ours = prior.recipe == "ard" or (
        s.hidden_layer_sizes == "auto" and prior.source == "random" and prior.recipe == "bound"
    )
    correlated = ours and prior.architecture.ignores_scale and bool(s.learn_variance) and s.objective != "linear"
    return PosteriorPlan(**given, correlated=correlated, callback=s.callback)
