"""The classifiers that are networks with a posterior, and the paper's baseline without one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from pbgnet.claims.predictors import PRIOR
from pbgnet.devices import check_device
from pbgnet.estimators.base import ModelClassifier, WithRequirements, of_model
from pbgnet.estimators.inputs import check_labels, check_rows
from pbgnet.fitting.run import Learned, Run
from pbgnet.model.record import history_table
from pbgnet.pacbayes.candidates import list_candidates
from pbgnet.pacbayes.fit import learn_posterior
from pbgnet.pacbayes.measurement import gibbs_risk
from pbgnet.pacbayes.network import Network
from pbgnet.pacbayes.search import Candidate
from pbgnet.pacbayes.settings import candidate_settings, refuse_idle_parameters
from pbgnet.predictors.architectures import Architecture, GaussianArchitecture, SignArchitecture, TanhArchitecture
from pbgnet.tables.labels import label_indices


class NetClassifier(ModelClassifier):
    """A classifier whose networks compete, and train on the bound rows."""

    family: ClassVar[type[Architecture]]

    network_: Network = of_model("posterior.network")
    search_results_: list[dict[str, Any]] = of_model("fit.search", lambda rows: [asdict(row) for row in rows])
    history_: pd.DataFrame = of_model("fit.history", history_table)

    def _candidates(self, X: Any = None, classes: int | None = None) -> list[Any]:
        candidates = candidate_settings(self._parameters() | {"family": self.family}, getattr(self, "candidates", None))
        if classes is not None:
            refuse_idle_parameters(candidates, classes)
        return candidates

    def _learn(self, run: Run) -> Learned:
        return learn_posterior(run, self._list_priors)

    def _list_priors(self, *arguments: Any) -> list[Candidate]:
        """A method, so that `own_loop.py` can bring a posterior, and `pbgnet validate` can plant a leak."""
        return list_candidates(*arguments)


class _WithPosterior(NetClassifier, WithRequirements):
    """A classifier whose `certificate_` bounds its Gibbs risk."""

    def gibbs_risk(self, X: Any, y: Any) -> float:
        """What `certificate_.gibbs_bound` bounds, measured on these rows: the error of networks drawn from Q."""
        check_is_fitted(self)
        X = check_rows(X)
        labels = label_indices(check_labels(y, X), self.classes_)
        with self._working():
            return gibbs_risk(self.model_, X, labels, check_device(self.device))

    def predict_prior(self, X: Any) -> np.ndarray:
        """Each row's class by the prior's own predictor, whose error `certificate_.holdout_bound` bounds."""
        found = self._predict(X, PRIOR)
        return self.classes_[found.predicted]


class PBGNetClassifier(_WithPosterior):
    """A network of sign units with Gaussian weights, trained on its PAC-Bayes bound (Letarte et al. 2019).

    For the tightest bound on a table, use `CertifiedClassifier()`.

    Args:
        hidden_layer_sizes: The hidden widths; () is the linear classifier. With a random prior, training leaves out the
            units that are not worth their KL. "auto" is one wide layer for a learned prior. For a random one it tries
            a few shapes, and each is paid for in δ.
        prior: "learned" on a share of the rows, "random", a `pbgnet.nn.Prior`, or a model fitted on another task.
        objective: What the posterior trains on: "bound"; "linear", the linear loss with L2, chosen on a validation
            fifth; or a torch function of the empirical risk, the KL and n. The certificate's theorem stays the same.
        callback: After each epoch of a posterior it is given the `history_` so far, and as a second argument, if it
            takes one, a copy of the network. It may return True to stop the training.
        learn_variance: Train each weight's variance. With a random prior and hidden units, or in its automatic
            search, train their correlations too. False is the paper's N(θ, I).
        method: How training computes the layer sum: "exact", "enumerate", or "sample" as in the paper.
        draws: The number T of draws for method="sample".
        backbone: Frozen features under the network: "cnn" (trained on the prior rows), "hog" (fixed
            edge filters), a pretrained image or sentence model's name, or a torch module that never saw these rows.
        delta: The certificate holds with probability 1 − delta.
        deploy: What `predict` runs. "network" is one ordinary, deterministic network; "posterior" is the papers'
            average or vote; "prior" is a learned prior's own predictor. "auto" is "network", but "posterior"
            for a random prior with no requirement and no `report_by`.
        prior_fraction: The share of the rows kept from the bound, for the prior and preprocessing. By default
            it is 0.6 for the automatic learned prior, 0.4 for a named one, and a few rows for a random one.
        prior_scale: The prior's noise. For a learned prior it is in log-odds of the output. For a random one it is
            a multiple of the initial weights' size, and setting it stops training from choosing the prior's variances.
        pretraining: "auto", or "linear" for the paper's pretraining on the linear loss.
        prior_epochs: Epochs for a learned prior, and for backbone="cnn".
        prior_learning_rate: Adam's rate for a learned prior.
        passes: Passes over the bound rows, where the empirical risk is sampled.
        sampling_delta: The part of delta that pays for that sampling; by default a tenth.
        preprocessor: "auto"; "standard" (one-hot and standardised); None (numbers as they are, with zero
            for a missing one); or a scikit-learn transformer. It is fitted without the bound rows.
        column_types: Kinds by column name: "number", "category", "date", "text" or "ignored".
        learning_rate: Adam's peak rate for the posterior, in units of the prior's standard deviation.
        epochs: Epochs for the posterior.
        batch_size: Rows in each step.
        weight_decay: The L2 penalty for objective="linear".
        candidates: Dicts of parameters that compete. The tightest wins, and each prior is paid for in δ.
        max_miss_rate: Such as {"died": 0.1}: a threshold is set so that at most this share of that class is missed.
        min_precision: Such as {"spam": 0.99}: likewise, so that at least this share of those predictions is right.
        max_answered_error: The model `abstains` on the least sure rows, so that the rest have at most this error.
        metrics: Such as ["f1", "roc_auc"]: further metrics to bound, by scikit-learn's names. "recall:died" names a
            class.
        prevalence: Such as {"died": 0.08}: the classes' shares of new rows, if these rows have another mix.
        report_by: Columns whose values each get claims of their own, or a dict from columns to those values.
        coverage: Such as 0.9: `predict_set` gives sets of classes that hold the truth for at least this share of rows.
        for_each: "class" makes the coverage hold for each class. "subgroup" makes it, and `max_miss_rate`, hold
            within each subgroup of `report_by`.
        independent: Your word that the rows are independent, which the certificate shows. Otherwise `fit` stops at
            rows that belong together and at an oversampled class, and allows for copied rows.
        pretrained_on: "other data" is your word that a fitted preprocessor, or a torch module with weights that is the
            backbone, never saw these rows.
        quick: Use fewer trees, units and steps. The bound is as true, and looser. None is False, unless the
            environment variable PBGNET_QUICK is 1.
        n_jobs: How many candidates joblib runs at once.
        device: A torch device.
        random_state: The seed of the split, the prior, training and sampling.
        verbose: Show progress: True, False, or "auto" for terminals and notebooks.

    A parameter left at None gets a default that depends on the data's size alone. One that would have no effect, such
    as `draws` without method="sample", is refused.

    Attributes:
        certificate_ (Certificate): The bounds.
        classes_ (ndarray): The sorted labels.
        network_ (Module): The torch module, with its posterior and its prior.
        bound_rows_ (ndarray): Which training rows the certificate was measured on.
        search_results_ (list): Each candidate's last score. These rank candidates and certify nothing.
        history_ (DataFrame): The posterior's running `risk`, `kl` and `bound`, by `epoch`. These certify nothing.
        seed_ (int): The seed that was used.
    """

    family = SignArchitecture

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | str = "auto",
        *,
        prior: Any = "learned",
        objective: str | Callable[..., Any] = "bound",
        callback: Callable[..., Any] | None = None,
        learn_variance: bool = True,
        method: str = "exact",
        draws: int = 100,
        backbone: Any = None,
        delta: float = 0.05,
        deploy: str = "auto",
        prior_fraction: float | None = None,
        prior_scale: float | None = None,
        pretraining: str = "auto",
        prior_epochs: float | None = None,
        prior_learning_rate: float | None = None,
        passes: int | None = None,
        sampling_delta: float | None = None,
        preprocessor: Any = "auto",
        column_types: Mapping[str, str] | None = None,
        learning_rate: float | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        weight_decay: float = 0.0,
        candidates: Collection[Mapping[str, Any]] | None = None,
        max_miss_rate: Mapping[Any, float] | None = None,
        min_precision: Mapping[Any, float] | None = None,
        max_answered_error: float | None = None,
        metrics: Sequence[str] | None = None,
        prevalence: Mapping[Any, float] | None = None,
        report_by: Any = None,
        coverage: float | None = None,
        for_each: str | None = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        quick: bool | None = None,
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())


class GaussianNetClassifier(_WithPosterior):
    """An ordinary network with Gaussian noise on every weight. Its empirical risk is sampled, and that is paid for.

    It has the parameters and attributes of `PBGNetClassifier`, but for `method` and `draws`, and these:

    Args:
        activation: "relu", "tanh", "sigmoid" or "sign". None is ReLU, or sigmoid for Langford and Caruana.
        conv_channels: The output channels of Gaussian 5×5 convolutions at stride 2, before the dense layers.
        prior: Also "dziugaite-roy" or "langford-caruana", for those papers' priors and methods.
    """

    family = GaussianArchitecture

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | str = "auto",
        *,
        activation: str | None = None,
        conv_channels: Sequence[int] = (),
        prior: Any = "learned",
        objective: str | Callable[..., Any] = "bound",
        callback: Callable[..., Any] | None = None,
        learn_variance: bool = True,
        backbone: Any = None,
        delta: float = 0.05,
        deploy: str = "auto",
        prior_fraction: float | None = None,
        prior_scale: float | None = None,
        pretraining: str = "auto",
        prior_epochs: float | None = None,
        prior_learning_rate: float | None = None,
        passes: int | None = None,
        sampling_delta: float | None = None,
        preprocessor: Any = "auto",
        column_types: Mapping[str, str] | None = None,
        learning_rate: float | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        weight_decay: float = 0.0,
        candidates: Collection[Mapping[str, Any]] | None = None,
        max_miss_rate: Mapping[Any, float] | None = None,
        min_precision: Mapping[Any, float] | None = None,
        max_answered_error: float | None = None,
        metrics: Sequence[str] | None = None,
        prevalence: Mapping[Any, float] | None = None,
        report_by: Any = None,
        coverage: float | None = None,
        for_each: str | None = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        quick: bool | None = None,
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())


class TanhMLPClassifier(NetClassifier):
    """The paper's baseline: a tanh network trained on the linear loss with L2, chosen on a validation fifth.

    Its `certificate_` is None. Its parameters mean what they do in `PBGNetClassifier`.
    """

    family = TanhArchitecture

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | str = (100,),
        *,
        preprocessor: Any = "auto",
        column_types: Mapping[str, str] | None = None,
        learning_rate: float | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        weight_decay: float = 0.0,
        candidates: Collection[Mapping[str, Any]] | None = None,
        quick: bool | None = None,
        n_jobs: int | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())
