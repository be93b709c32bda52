"""A user's own estimator is fitted on the training rows, and its outputs on the others are certified.

Its `model_` is that of a file of predictions, and reads the table that `_answers` makes.
"""

from copy import deepcopy
from dataclasses import replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from pbgnet import notices
from pbgnet.certify.decisions import Predictions, decide
from pbgnet.claims.basis import Basis
from pbgnet.claims.predictors import GIVEN
from pbgnet.devices import is_torch
from pbgnet.errors import DependentRowsError, InputError
from pbgnet.estimators.adapting import find_columns, own_column_names, tags_of
from pbgnet.estimators.base import ModelEstimator, read_seed
from pbgnet.estimators.inputs import as_table, check_labels
from pbgnet.estimators.probes import refuse_batch_dependence
from pbgnet.estimators.seen_rows import refuse_rows_seen_by
from pbgnet.fitting.enclosure import Enclosure
from pbgnet.fitting.preflight import guarded, require_enough
from pbgnet.fitting.pretrained import pretrained_parts, refuse_undeclared
from pbgnet.fitting.reading import ALL_COPIES
from pbgnet.fitting.settings import TRAINING_FRACTION, Settings
from pbgnet.guards import unread_columns
from pbgnet.model.goals import Goals
from pbgnet.model.model import Invalid, Model
from pbgnet.predictions.certifying import Answers, settle_on_own_rows
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.tables.cells import read_cells
from pbgnet.tables.dialect import Dialect
from pbgnet.tables.keys import derive_key
from pbgnet.tables.labels import answer_indices
from pbgnet.tables.names import listing
from pbgnet.tables.rows import from_arrow
from pbgnet.tables.sample import PriorSample, Sample, rows_in_a_run
from pbgnet.tables.schema import Truths
from pbgnet.tables.seen import Seen
from pbgnet.tables.subgroups import read_report_by, settle
from pbgnet.tables.units import ROW_ORDER, Units, read_units, unit_cells

TRUTH = "truth"
"""The column of `predictions_` that holds the labels."""


def _own_or(name: str, path: str) -> property:
    """The attribute `name` of our own learner, or else the wrapper's `path`."""
    ours = getattr(ModelEstimator, name).fget
    return property(lambda self: ours(self) if self.estimator is None else attrgetter(path)(self))


class Wrapper(ModelEstimator):
    """Without an `estimator`, it is an estimator with a learner of its own."""

    estimator: Any
    estimator_: Any
    predictions_: pd.DataFrame
    _needs_ensemble: tuple[str, ...] = ()

    @property
    def _is_trained(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator) or is_torch(self.estimator, "Module")

    def _train(self, X: Any, prior: PriorSample, s: Settings, seed: int) -> Settings:
        """Set `estimator_`, and give the settings with what was left to the `prior` rows. `X` are those, as given."""
        raise NotImplementedError

    def _answers(self, X: Any, classes: np.ndarray) -> tuple[pd.DataFrame, PredictionColumns]:
        raise NotImplementedError

    def _run_once(self, X: Any, *, scored: bool) -> tuple[np.ndarray | None, np.ndarray]:
        """Each row's prediction, or None, and its scores, which may have no columns. It calls the estimator once."""
        raise NotImplementedError

    def _with_known_classes(self, X: Any, truths: Truths) -> Truths:
        return truths

    def _tested_answers(self, X: Any, classes: np.ndarray, s: Settings) -> tuple[pd.DataFrame, PredictionColumns]:
        """The answers for the held-out rows, once they are shown not to depend on the batch."""

        def numbers(table: pd.DataFrame) -> tuple[np.ndarray | None, np.ndarray]:
            if not len(classes):
                return None, table[["prediction"]].to_numpy(float)
            return answer_indices(table["prediction"], classes), table[list(outputs.scores)].to_numpy(float)

        table, outputs = self._answers(X, classes)
        refuse_batch_dependence(
            lambda rows: numbers(self._answers(_safe_indexing(X, rows), classes)[0]), numbers(table)
        )
        return table, outputs

    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None, **parameters: Any) -> Self:
        """Train on some of the rows, and set `certificate_`. `groups` and `time` are as in `ModelEstimator.fit`."""
        if parameters:
            raise InputError(
                f"fit passes no parameters on to the estimator, since {listing(parameters)} could carry the held-out "
                "rows into training. Use the estimator's own settings, such as class_weight. Or train it yourself on "
                "other rows, and give FrozenEstimator(model) with pretrained_on='other data'."
            )
        return super().fit(X, y, groups, time)

    def _fit_within(self, enclosure: Enclosure, X: Any, y: Any, groups: Any, time: Any) -> Self:
        if self.estimator is None:
            return super()._fit_within(enclosure, X, y, groups, time)
        self._check_estimator()
        (s,), seed, X = self._candidates(), read_seed(self.random_state), indexable(X)
        pretrained = pretrained_parts(self.estimator, "estimator")
        if s.pretrained_on is None:
            refuse_undeclared(pretrained, "estimator")
        rows = as_table(X)
        if rows.shape[0] == 0:
            raise InputError("X has 0 samples. Give some labelled rows.")
        truths = self._read_truths(y, check_labels(y, rows, groups=groups, time=time))
        units = read_units(rows, groups, time)
        self.__dict__.pop("model_", None)  # if this fit fails, an earlier certificate must not cover the new estimator
        self._seed, self._names = seed, list(X.columns) if isinstance(X, pd.DataFrame) else None
        self._unread = _unit_columns(rows, units, time)
        with notices.keeping(), self._working():
            if pretrained.found:
                refuse_rows_seen_by(pretrained.found, self._features(X), units)
            _refuse_subgroups_of_ids(s.report_by, rows, units)
            truths, carried = self._with_known_classes(X, truths), _unit_cells(rows, units, groups, time, seed)
            model = self._certify(X, rows, truths, units, carried, s, enclosure.candidates)
        self.model_ = replace(model, invalid=Invalid(enclosure.invalid, GIVEN) if enclosure.invalid else None)
        return self

    def _check_estimator(self) -> None:
        estimator = self.estimator
        if idle := [name for name in self._needs_ensemble if getattr(self, name) is not None]:
            raise InputError(
                f"{idle[0]} is for pbgnet's own ensemble, and has no effect on an estimator. Leave it out."
            )
        if self._is_trained:
            usable = is_torch(estimator, "Module") or hasattr(estimator.estimator, "predict")
        else:
            usable = not isinstance(estimator, type) and hasattr(estimator, "fit") and hasattr(estimator, "get_params")
        if not usable:
            raise InputError(
                f"estimator is a {type(estimator).__name__}, but must be a scikit-learn estimator, or a "
                "FrozenEstimator of a model with a predict method. For any other model, run it yourself and use "
                "certify_predictions."
            )
        if not self._is_trained and (tags := tags_of(estimator)) and tags.input_tags.pairwise:
            raise InputError(
                "The estimator takes a precomputed kernel or distances, whose columns include the held-out rows. Give "
                "the features as X, and the kernel or the metric as a function."
            )

    def _certify(
        self, X: Any, rows: Any, truths: Truths, units: Units, carried: dict[str, Any], s: Settings, searched: int
    ) -> Model:
        """`rows` are X as a table. The `carried` columns of groups and times go into the table of predictions."""
        seed = self._seed
        goals, (labels, classes) = Goals.of(s, rows, truths.classes), truths[:2]
        sample = Sample(np.arange(len(labels))[:, None], labels, classes, groups=units.codes, times=units.times)
        goals.require_covered(sample)
        prior_units = self._prior_units(s, sample.unit_count)
        if not s.independent:
            sample = guarded(sample, rows, units, unread_columns(rows, units), prior_units)
        if not self._is_trained:
            require_enough(sample, goals, s.delta / searched, seed, prior_units)
        set_aside = sample.rows_in(seed, prior_units)
        prior, bound = sample.split(seed, set_aside)
        prior = prior[::-1] if prior.design.unit == "run" else prior  # earliest first, as a splitter by time expects
        if not self._is_trained and len(classes) and len(np.unique(prior.labels)) < 2:
            raise InputError(
                f"The {len(prior):,} rows set aside for training all have one class. Give more rows of the others."
            )
        s = self._train(self._features(_safe_indexing(X, prior.take()[:, 0])), prior, s, seed)
        kept = self._bound_rows = bound.take()[:, 0]

        table, outputs = self._tested_answers(self._features(_safe_indexing(X, kept)), classes, s)
        whole = replace(sample, X=rows)
        if set_aside:
            breakdowns = settle(goals.breakdowns, whole, sample.order(seed)[:set_aside])
        else:
            breakdowns = settle_on_own_rows(goals, whole)
        columns = [*(unit_cells(each.column, rows, "subgroups")[0] for each in breakdowns), *carried.values()]
        for cells in columns:
            if cells.name in (*outputs.scores, outputs.prediction, TRUTH):
                raise InputError(f"The certificate's table has a column {cells.name!r} of its own. Rename yours.")
            table[str(cells.name)] = cells.iloc[kept].array

        names = (carried[kind].name if kind in carried else None for kind in ("groups", "time"))
        own_units = read_units(table, next(names), next(names), like=units.clock)
        if own_units.clock and units.clock:  # so that `check` refuses rows from the time that it was trained on
            own_units = replace(own_units, clock=replace(own_units.clock, first=units.clock.first))
        answers = Answers(
            table,
            replace(outputs, estimator=_class_name(self.estimator)),
            truths._replace(labels=bound.labels),
            own_units,
            _any(bound.design.copies),
            rows_in_a_run=rows_in_a_run(sample.run_length, len(sample), sample.unit_count),
        )
        goals = goals.for_numbers_like(prior.labels) if truths.number else goals
        goals = replace(goals, breakdowns=tuple(replace(each, declared=True) for each in breakdowns))
        seen = Seen.of(self._views(rows), units.codes, units.ids, copied=sample.copies is not None)
        basis = Basis(s.independent, pretrained_on=s.origin, trained_elsewhere=self._is_trained)
        model = answers.certified(s, goals, basis, searched=searched, seen=(seen,))
        self.predictions_ = table.assign(**{TRUTH: model.schema.named(bound.labels)})
        return replace(model, schema=replace(model.schema, dialect=Dialect(TRUTH, header=True)))

    def _prior_units(self, s: Settings, units: int) -> int:
        if self._is_trained and s.prior_fraction is None:
            return 0
        if units < 2:
            raise InputError("There is 1 sample or group, which leaves none to certify the model on. Give more.")
        return min(max(round((s.prior_fraction or TRAINING_FRACTION) * units), 1), units - 1)

    def _own_copy(self) -> Any:
        """Of a trained model, since training it further must not change what was certified."""
        try:
            return deepcopy(self.estimator)
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"The model cannot be copied ({error}), so nothing could keep it as it was certified. Run it yourself, "
                "and use certify_predictions."
            ) from error

    def _features(self, X: Any) -> Any:
        """The fit's columns in its order, but for those of groups and times; or a trained model's own columns."""
        own = own_column_names(self.estimator) if self._is_trained else None
        if not isinstance(X, pd.DataFrame) or self._names is None:
            whole = self._names is None or np.shape(X)[1:] == (len(self._names),)
            unread = self._unread if whole and not (self._is_trained and self._names is None) else []
            return np.delete(np.asarray(X), unread, axis=1) if unread else X
        names = [name for j, name in enumerate(self._names) if j not in self._unread] if own is None else own
        names = find_columns(names, list(X.columns))
        return X if list(X.columns) == names else X[names]

    def _views(self, rows: Any) -> list[Any]:
        """Each cell of a table as a number: its own, or one that stands for its text."""
        rows = self._features(rows) if rows.shape[1] else rows
        if not isinstance(rows, pd.DataFrame):
            return [rows]
        return [np.column_stack([_as_numbers(cells) for _, cells in rows.items()])] if rows.shape[1] else []

    def _read(self, X: Any) -> Any:
        if self.estimator is None:
            return super()._read(X)
        return self._answers(self._features(indexable(X)), self.model_.schema.classes.labels)[0]

    def _predict(self, X: Any, rule: str | None = None, *, scored: bool = True) -> Predictions:
        if self.estimator is None:
            return super()._predict(X, rule, scored=scored)
        check_is_fitted(self)
        predictor, schema = self.model_.predictor, self.model_.schema
        assert predictor is not None and predictor.prediction_columns is not None
        # A threshold on one class overrules the estimator's own predict.
        overruled = predictor.requirement is not None and not predictor.requirement.abstains
        with self._working():
            said, scores = self._run_once(self._features(indexable(X)), scored=scored or overruled)
        if said is not None and not schema.number:
            return Predictions.certain(said)
        return decide(predictor, predictor.prediction_columns.outputs_of(said, scores, schema), schema.classes.values)

    def _views_of(self, X: Any) -> list[Any]:
        return super()._views_of(X) if self.estimator is None else self._views(as_table(X))

    def _fingerprint(self, X: Any, labels: np.ndarray) -> str | None:
        return super()._fingerprint(X, labels) if self.estimator is None else None

    n_features_in_: Any = _own_or("n_features_in_", "estimator_.n_features_in_")
    feature_names_in_: Any = _own_or("feature_names_in_", "estimator_.feature_names_in_")
    bound_rows_: Any = _own_or("bound_rows_", "_bound_rows")
    seed_: Any = _own_or("seed_", "_seed")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if own := tags_of(self.estimator):
            tags.input_tags = own.input_tags
        return tags


def indexable(X: Any) -> Any:
    """X as the user gave it, if some of its rows can be taken."""
    X = from_arrow(X)
    return X.tocsr() if sparse.issparse(X) else X if hasattr(X, "__getitem__") else np.asarray(X)


def _class_name(estimator: Any) -> str:
    """Of the model itself, and not of a Pipeline or a FrozenEstimator around it."""
    if isinstance(estimator, FrozenEstimator):
        return _class_name(estimator.estimator)
    return _class_name(estimator[-1]) if isinstance(estimator, Pipeline) else type(estimator).__name__


def _as_numbers(column: pd.Series) -> np.ndarray:
    cells = read_cells(column)
    cells.numbers[cells.rows] = (pd.util.hash_array(np.array(cells.texts, object)) / 2.0**64)[cells.codes]
    return np.nan_to_num(cells.numbers, posinf=0, neginf=0)


def _unit_columns(rows: Any, units: Units, time: Any) -> list[int]:
    """Their positions. Ids are never a feature. Times that were passed apart may be one, if X has them too."""
    named = isinstance(time, str) and time != ROW_ORDER
    return [*units.id_columns, *([unit_cells(time, rows, "time")[1] or 0] if named else [])]


def _refuse_subgroups_of_ids(report_by: Any, rows: Any, units: Units) -> None:
    for each in read_report_by(report_by, rows, classes=0):
        if unit_cells(each.column, rows, "subgroups")[1] in units.id_columns:
            raise InputError(
                f"report_by names {each.column!r}, which holds the groups' ids. One group is a single draw, too few "
                "for a bound, and the certificate would give the ids away. Report by another column."
            )


def _unit_cells(rows: Any, units: Units, groups: Any, time: Any, seed: int) -> dict[str, pd.Series]:
    """A reviewer gets these, so each group has a code. They are shuffled, since ids often count up in a file."""
    cells = {}
    if groups is not None:
        group: Any = read_units(rows, groups).codes if units.clock else units.codes
        codes = np.random.default_rng(derive_key(seed, "group codes")).permutation(group.max() + 1)
        cells["groups"] = pd.Series(codes[group], name=units.group_column or "fit's groups")
    if units.clock is not None:
        times = unit_cells(units.times if units.clock.source == "order" else time, rows, "time")[0]
        times = times.dt.to_timestamp() if isinstance(times.dtype, pd.PeriodDtype) else times
        cells["time"] = times.rename(units.time_column or "fit's time")
    return cells


def _any(copies: np.ndarray | None) -> np.ndarray | None:
    if copies is not None and copies.all():
        raise DependentRowsError(ALL_COPIES)
    return copies if copies is not None and copies.any() else None
