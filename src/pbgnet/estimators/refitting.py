"""Training a saved model again from its seed, to check what no recomputation can: which rows its prior saw."""

import os
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from torch import nn

from pbgnet.bounds import percent
from pbgnet.claims.risks import ERROR
from pbgnet.errors import InputError
from pbgnet.estimators.persistence import load
from pbgnet.model.file import to_file
from pbgnet.model.model import Model
from pbgnet.sample.labels import label_indices
from pbgnet.verify.assumptions import NOT_RETRAINED, TRAINED_HERE
from pbgnet.verify.verdict import Check, Verdict

# Weights that agree this closely are the same but for rounding.
_SAME_WEIGHTS = 1e-5
# Another machine's rounding leads training to other weights, whose error differs by less than this fraction.
_TRAINING_SPREAD = 0.1


@dataclass(frozen=True)
class Refit:
    """How far a model that was trained again is from the file's.

    Attributes:
        weight_gap: The largest relative distance between the arrays that the prior rows shaped; None if their
            shapes differ.
        disagreement: The share of the rows that the two predict differently.
        recorded_bound: The file's bound on `predict`.
        refitted_bound: The new model's.
        checks: For each predictor, that its recorded bound is not well below the error of the new model's.
    """

    weight_gap: float | None
    disagreement: float
    recorded_bound: float
    refitted_bound: float
    checks: tuple[Check, ...]

    @property
    def same(self) -> bool:
        """Whether it gave the file's prior, preprocessing and network again."""
        return self.weight_gap is not None and self.weight_gap <= _SAME_WEIGHTS

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def __str__(self) -> str:
        if self.same:
            found = "has the same prior and preprocessing, so they saw the prior rows alone"
        elif self.weight_gap is None:
            found = "has another shape"
        else:
            found = f"has other weights, by up to {self.weight_gap:.3g} of their size"
        return (
            f"Trained again from its seed, the model {found}. The two predict differently on {self.disagreement:.2%} "
            f"of the rows. The bound on `predict` is {percent(self.refitted_bound)}, and the file's is "
            f"{percent(self.recorded_bound)}."
        )

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "checks"} | {
            "same": self.same,
            "ok": self.ok,
        }

    def added_to(self, verdict: Verdict) -> Verdict:
        """The verdict with these checks, and without the assumptions that they bear out."""
        trust = (
            () if self.same else ("Another machine or release can explain that, so the prior is still taken on trust.",)
        )
        return replace(
            verdict,
            checks=(*verdict.checks, *self.checks),
            unchecked=tuple(each for each in verdict.unchecked if not (self.same and each in TRAINED_HERE)),
            caveats=(str(self), *trust, *(each for each in verdict.caveats if each != NOT_RETRAINED)),
        )


def refit(
    path: str | os.PathLike[str], X: Any, y: Any, *, backbone: nn.Module | None = None, verbose: bool | str = "auto"
) -> Refit:
    """Train the model of a file again, with its parameters and its seed, and compare the two.

    Args:
        X: All the rows that `fit` was given, in the same order.
        y: Their labels.
        backbone: The user's own backbone module, if the model was fitted with one.
    """
    saved = load(path, backbone=backbone).set_params(verbose=verbose)
    model: Model = saved.model_
    if model.certificate is None or model.prior.source == "transfer":
        kind = (
            "has no certificate" if model.certificate is None else "has a transferred prior, whose source no file holds"
        )
        raise InputError(f"This model {kind}, so training it again would check nothing. Verify it without --refit.")
    X, classes = model.schema.align(X, training=True), model.schema.classes.labels
    if isinstance(X, pd.DataFrame) and model.schema.columns is None:  # a table that stands for an array
        X = model.cells(X, pixels=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they were the author's to see
        again = clone(saved).set_params(random_state=model.fit.seed).fit(X, classes[label_indices(y, classes)])
        disagreement = float(np.mean(again.predict(X) != saved.predict(X)))
    bounds = (model.certificate.claim().bound, again.certificate_.claim().bound)
    return Refit(_weight_gap(model, again.model_), disagreement, *bounds, _checks(model, again.model_))


def _weight_gap(model: Model, again: Model) -> float | None:
    def shaped_by_prior_rows(each: Model) -> dict[str, np.ndarray]:
        drawn = each.deployed_network is not None and each.deployed_network.record.draw is not None
        of_bound_rows = (".mean", ".log_std", *(".weight", ".bias") * drawn)
        tensors = to_file(each, {}).tensors.items()
        return {k: np.nan_to_num(v) for k, v in tensors if k.startswith("backbone.") or not k.endswith(of_bound_rows)}

    ours, theirs = shaped_by_prior_rows(model), shaped_by_prior_rows(again)
    layouts = [
        ({name: a.shape for name, a in arrays.items()}, each.schema.columns)
        for arrays, each in ((ours, model), (theirs, again))
    ]
    if layouts[0] != layouts[1] or _splits(model) != _splits(again):
        return None
    return max(float(np.linalg.norm(ours[k] - theirs[k]) / (np.linalg.norm(theirs[k]) or 1)) for k in ours)


def _splits(model: Model) -> tuple[int, int | None]:
    return model.fit.prior_rows, None if model.deployed_network is None else model.deployed_network.record.prior_rows


def _checks(model: Model, again: Model) -> tuple[Check, ...]:
    assert model.certificate is not None and again.certificate is not None
    measured = {(k.predictor, k.risk, k.label): k.empirical for k in again.certificate.claims}
    note = "Honest training errs more often than the file's bound allows, so its prior probably saw the bound rows."
    checks = []
    for claim in model.certificate.claims:
        # A predictor that the new model lacks is held to the Gibbs predictor's risk.
        error = measured.get((claim.predictor, claim.risk, claim.label))
        error = again.certificate.empirical_risk if error is None and claim.risk == ERROR.name else error
        if error is not None and claim.empirical is not None:
            ok = claim.bound >= error * (1 - _TRAINING_SPREAD)
            checks.append(
                Check(
                    f"{claim.predictor} bound, against the refitted {claim.subject}", claim.bound, error, ok, note=note
                )
            )
    return tuple(checks)
