"""The path that every estimator takes: rows → split → prior → posterior → measurement → certificate."""

import copy
import math
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from pbgnet import progress
from pbgnet.bounds import Certificate, percent
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.estimators.contenders import Entry, Field
from pbgnet.estimators.features import FeatureMap
from pbgnet.estimators.inputs import check_labels, check_rows, find_classes, take_rows
from pbgnet.estimators.settings import candidate_settings, check_device
from pbgnet.kernels.noise import derive_key, row_digests, words
from pbgnet.kernels.runtime import fork_safe
from pbgnet.learning.measurement import batches, default_passes, frozen, measure
from pbgnet.learning.priors import random_scale
from pbgnet.learning.rows import Rows, shuffled
from pbgnet.learning.search import Contender, Result, Rules, search
from pbgnet.nn.architecture import Architecture
from pbgnet.nn.base import Network
from pbgnet.sample.columns import match_columns
from pbgnet.sample.fingerprint import fingerprint
from pbgnet.sample.independence import warn_if_dependent
from pbgnet.sample.labels import label_indices

_ROWS_PREDICTED_AT_ONCE = 1 << 16


class NetClassifier(ClassifierMixin, BaseEstimator):
    """What the three classifiers share."""

    family: ClassVar[str]

    classes_: np.ndarray
    certificate_: Certificate | None
    network_: Network
    architecture_: Architecture
    features_: FeatureMap
    data_: dict[str, Any]
    random_state: Any
    device: Any
    verbose: bool | str

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows, and set `certificate_`.

        X is an array, a sparse matrix, a DataFrame, or images of shape (n, C, H, W). It must be as it was
        collected: a step that was fitted on these rows beforehand voids the certificate.
        """
        candidates = candidate_settings(self.get_params(deep=False), self.family)
        s, seed = candidates[0], _seed(self.random_state)
        source = next((c["prior"] for c in candidates if not isinstance(c["prior"], str)), None)
        X = check_rows(X)
        if source is not None and isinstance(X, np.ndarray) and len(source.data_["row_shape"]) > 1:
            X = source._matching_rows(X)
        classes, labels = find_classes(check_labels(y, X.shape[0]))
        data = {"rows": X.shape[0], "row_shape": list(X.shape[1:]), "fingerprint": fingerprint(X, labels)}
        warn_if_dependent(X, labels)

        with self._working():
            field = Field(X, labels, classes, self.family, seed, candidates)
            options = {name: s[name] for name in ("delta", "deploy", "passes", "sampling_delta", "n_jobs")}
            rules = Rules(seed=seed, transfer_from=source and copy.deepcopy(source.network_).to(s["device"]), **options)
            result = self._search([entry.contender for entry in field.entries], rules)

        self.classes_, self.seed_, self.data_ = (
            classes,
            seed,
            data | {"row_sample": field.entries[result.winner].row_sample},
        )
        self._keep_names(X)
        self._keep(field.entries, result)
        if self.certificate_ is not None and self.certificate_.weak:
            warnings.warn(
                "The certificate is weak: it promises no more than always guessing the commonest class, which errs "
                f"on {percent(self.certificate_.baseline_risk)} of the rows. More rows or better columns would help.",
                WeakCertificateWarning,
                stacklevel=2,
            )
        return self

    def _search(self, contenders: list[Contender], rules: Rules) -> Result:
        """A method, so that `pbgnet validate` can plant faults here."""
        return search(contenders, rules)

    def _keep_names(self, X: Any) -> None:
        self.n_features_in_ = math.prod(X.shape[1:])
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)

    def _keep(self, entries: list[Entry], result: Result) -> None:
        winner = entries[result.winner]
        plan = winner.contender.plan
        self.features_, self.architecture_ = winner.features, plan.architecture
        self.network_ = result.posterior.network.eval()
        self.certificate_, self.history_ = result.certificate, result.posterior.history
        self.n_prior_rows_ = len(winner.contender.prior_rows)
        self.prior_info_ = {
            "source": plan.source,
            "recipe": plan.recipe,
            "scale": float(random_scale(plan)) if plan.source == "random" and plan.recipe == "bound" else None,
        }
        self.search_results_ = [
            {
                "prior": row["prior"],
                "source": entries[row["prior"]].contender.plan.source,
                "network": str(entries[row["prior"]].contender.plan.architecture),
                "encoding": entries[row["prior"]].encoding,
                "prior_rows": len(entries[row["prior"]].contender.prior_rows),
                "settings": asdict(row["plan"]),
                "score": row["score"],
                "outcome": row["outcome"],
            }
            for row in result.scores
        ]

    @property
    def bound_rows_(self) -> np.ndarray:
        """The positions in the training data of the rows that the certificate was measured on."""
        return shuffled(self.data_["rows"], self.seed_)[self.n_prior_rows_ :]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class, by the rule that `certificate_.prediction_bound` covers."""
        scores = self._scores(X)
        return self.classes_[scores.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the posterior's vote. These are not calibrated probabilities."""
        scores = self._scores(X)
        return scores / scores.sum(1, keepdims=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """The average output F(x) in [−1, 1] for two classes, and otherwise one such score for each class."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else 2 * scores - 1

    def _gibbs_risk(self, X: Any, y: Any) -> float:
        check_is_fitted(self)
        X = self._matching_rows(check_rows(X))
        labels = label_indices(check_labels(y, X.shape[0]), self.classes_)
        passes, total = max(1, default_passes(self.network_, len(labels)) // 4), 0.0
        with self._working():
            for part, _, rows in self._pieces(X, labels):
                seed = derive_key(self.seed_, f"gibbs risk from row {part.start}")
                total += measure(self.network_, rows, seed, passes).risk * len(rows)
        return total / len(labels)

    def _scores(self, X: Any, of_prior: bool = False) -> np.ndarray:
        check_is_fitted(self)
        X = self._matching_rows(check_rows(X))
        own = of_prior or (self.certificate_ is not None and self.certificate_.rule == "prior")
        network = frozen(self.network_.at_prior() if own else self.network_, check_device(self.device))
        scores = np.empty((X.shape[0], len(self.classes_)))
        with self._working(), torch.no_grad():
            for piece, cells, rows in self._pieces(X, np.zeros(X.shape[0], np.int64)):
                known_by = self.features_.identifying(take_rows(X, piece), cells)
                for part, x, _ in batches(network, rows, "Predicting"):
                    keys = partial(_row_keys, known_by, part, self.seed_)
                    found = network.holdout_scores(x) if own else network.class_scores(x, keys)
                    scores[piece][part] = found.cpu().numpy()
        return scores

    def _pieces(self, X: Any, labels: np.ndarray) -> Iterator[tuple[slice, Any, Rows]]:
        device = check_device(self.device)
        for start in range(0, len(labels), _ROWS_PREDICTED_AT_ONCE):
            piece = slice(start, start + _ROWS_PREDICTED_AT_ONCE)
            cells = self.features_.cells(take_rows(X, piece), device)
            yield piece, cells, self.features_.rows(cells, labels[piece], device)

    def _matching_rows(self, X: Any) -> Any:
        """X with the columns that the model was fitted on: by name if both have names, else by position."""
        columns, fitted_names = self.features_.columns or (), list(getattr(self, "feature_names_in_", ()))
        # A transferred prior keeps its source's columns, which may be fewer or in another order.
        names, table = [column.name for column in columns] or fitted_names, isinstance(X, pd.DataFrame)
        ignored = [column.name for column in columns if column.kind == "ignored"]
        if table and fitted_names and any(isinstance(name, str) for name in X.columns):
            return match_columns(X, names, ignored)
        found, fitted = tuple(X.shape[1:]), tuple(self.data_["row_shape"])
        if math.prod(found) != math.prod(fitted):
            raise InputError(
                f"X has {math.prod(found)} features, but {type(self).__name__} is expecting {math.prod(fitted)} "
                "features as input. Pass the columns that it was fitted on."
            )
        if fitted_names and fitted_names != names:
            frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
            return match_columns(frame.set_axis(fitted_names, axis=1), names, ignored)
        if table:
            return X.set_axis(names, axis=1) if names else X
        if found != fitted and not sparse.issparse(X):
            if min(len(found), len(fitted)) > 1 and [k for k in found if k > 1] != [k for k in fitted if k > 1]:
                raise InputError(f"Each row of X has shape {found}, but the model was fitted on {fitted}. Transpose X.")
            return X.reshape(-1, *fitted)
        return X

    @contextmanager
    def _working(self) -> Iterator[None]:
        with fork_safe(), torch.inference_mode(False), progress.showing(self.verbose):
            yield

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_clone__(self) -> Self:
        # The default would clone a transferred prior too, which forgets its weights.
        parameters = self.get_params(deep=False)
        kept = ("prior", "backbone")
        return type(self)(**{k: v if k in kept else clone(v, safe=False) for k, v in parameters.items()})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _seed(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbits(48)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(6), "little")
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64:
        return int(random_state)
    raise InputError(
        f"random_state is {random_state!r}, but must be None, a whole number from 0, or a NumPy generator."
    )


def _row_keys(cells: Any, part: slice, seed: int) -> np.ndarray:
    """A key that depends on a row's values alone, so that its vote repeats in any batch."""
    return words(derive_key(seed, "vote"), row_digests(cells[part]))
