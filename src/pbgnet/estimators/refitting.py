"""Training a saved model again from its seed, to check what no recomputation can: which rows its prior saw."""

import os
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pbgnet.claims.wording import percent
from pbgnet.errors import InputError, TargetError
from pbgnet.estimators.persistence import load_estimator
from pbgnet.fitting.enclosure import Enclosure
from pbgnet.model.model import Model
from pbgnet.records import stored_arrays
from pbgnet.verify.assumptions import NOT_RETRAINED, START_NOT_RETRAINED, TRAINED_HERE
from pbgnet.verify.verdict import Check, Verdict, compare

# Another machine's rounding leads training to other weights, whose error differs by less than this fraction.
_TRAINING_SPREAD = 0.1


@dataclass(frozen=True)
class Refit:
    """How far a model that was trained again is from the file's.

    Attributes:
        same: Whether it gave the file's prior, preprocessing and network again, bit for bit.
        weight_gap: The largest relative distance between those arrays; None if their shapes differ.
        disagreement: The share of the rows that the two predict differently.
        recorded_bound: The file's bound on `predict`.
        refitted_bound: The new model's.
        checks: That the splits, the priors and δ are the file's; and for each predictor, that its
            recorded bound is not well below the error of the new model's.
    """

    same: bool
    weight_gap: float | None
    disagreement: float
    recorded_bound: float
    refitted_bound: float
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return self.same and all(check.ok for check in self.checks)

    def __str__(self) -> str:
        if self.same:
            found = "is the same, so the rows that test it played no part in building it"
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
            "ok": self.ok,
            "confirmed_bound": self.refitted_bound,
        }

    def added_to(self, verdict: Verdict) -> Verdict:
        """The verdict with these checks, and without the assumptions that they bear out."""
        unreproduced = (
            "the file recomputes, but training again gives another model, so nothing shows that the file's model "
            f"never saw its bound rows. The bound that is confirmed is {percent(self.refitted_bound)}, for the model "
            "that was trained again. Another machine, release or number of threads can explain this too."
        )
        return replace(
            verdict,
            checks=(*verdict.checks, *self.checks),
            unchecked=tuple(each for each in verdict.unchecked if not (self.same and each in TRAINED_HERE)),
            caveats=(
                str(self),
                *(each for each in verdict.caveats if each not in (NOT_RETRAINED, START_NOT_RETRAINED)),
            ),
            unreproduced=None if self.same else unreproduced,
        )


def refit(
    path: str | os.PathLike[str],
    X: Any,
    y: Any,
    *,
    backbone: Any = None,
    groups: Any = None,
    time: Any = None,
    verbose: bool | str = "auto",
) -> Refit:
    """Train the model of a file again, with its parameters and its seed, and compare the two.

    Args:
        X: All the rows that `fit` was given, in the same order.
        y: Their labels.
        backbone: The user's own backbone module, if the model was fitted with one.
        groups: With `time`, what `fit` was given, if it was given both and no column of X holds them.
    """
    saved = load_estimator(path, backbone=backbone).set_params(verbose=verbose)
    model: Model = saved.model_
    if str(getattr(saved, "objective", "")).startswith("<"):  # no file holds a function, and it shaped no prior
        saved.set_params(objective="bound")
    if model.certificate is None or model.prior_source == "transfer":
        kind = (
            "has no certificate" if model.certificate is None else "has a transferred prior, whose source no file holds"
        )
        raise InputError(f"This model {kind}, so training it again would check nothing. Verify it without --refit.")
    if model.is_ensemble and not model.deploys_ensemble:
        raise InputError(
            "This model has a network above an ensemble, which only releases before 0.4 can train. Verify it without "
            "--refit, or refit it with the release that made it."
        )
    X, y = model.schema.align(X, training=True), model.schema.named(model.schema.read_labels(y))
    if isinstance(X, pd.DataFrame) and model.schema.columns is None:  # a table that stands for an array
        X = model.read(X)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they were the author's to see
        try:
            # The guards have had their say, and those of an earlier release let more through.
            unguarded = not model.fit.copies and model.fit.run_length == 1
            again = clone(saved).set_params(random_state=model.fit.seed, independent=unguarded)
            again.set_params(**{"quick": model.fit.quick} if "quick" in again.get_params() else {})
            if backbone is not None:  # earlier releases did not ask, and `verify` lists it as an assumption
                again.set_params(pretrained_on="other data")
            enclosure = Enclosure(None, model.fit.searched)
            labels = y if model.schema.number else pd.Categorical(y)
            again._fit_within(enclosure, X, labels, *_units_again(model, groups, time))
        except TargetError:
            note, bound = "Honest training does not meet the file's requirement.", model.certificate.claim().bound
            return Refit(False, None, 1.0, bound, 1.0, (Check("requirement", "met", "not met", False, note=note),))
        except ValueError as error:
            raise InputError(f"The model cannot be trained again with the parameters in its file: {error}") from error
        disagreement = float(np.mean(again.predict(X) != saved.predict(X)))
    bounds = (model.certificate.claim().bound, again.certificate_.claim().bound)
    (same, gap), checks = _compare(model, again.model_), _checks(model, again.model_)
    if same and model.requirement is not None:
        note = "The prior rows give another, so the bound rows may have chosen it."
        checks += (compare("start of the threshold search", _start(model), _start(again.model_), note=note),)
    return Refit(same, gap, disagreement, *bounds, checks)


def _units_again(model: Model, groups: Any, time: Any) -> tuple[Any, Any]:
    """The groups and the time that give the model's own units."""
    fit, clock = model.fit, model.fit.clock
    if clock is None:
        return fit.group_column or fit.row_groups, None
    if not clock.with_groups:
        return None, clock.argument or fit.row_groups
    groups, time = fit.group_column or groups, clock.argument or time
    if groups is None or time is None:
        raise InputError("This model was fitted with groups and times. Pass again those that no column holds.")
    return groups, time


def _start(model: Model) -> str:
    record = model.predictor
    assert record is not None and record.threshold_search is not None
    start = f"threshold {record.threshold_search.first}"
    return start if record.draw else f"{start}, in units of {record.log_odds_scale!r}"


def _shaped_by_prior_rows(model: Model) -> tuple[Any, dict[str, np.ndarray]]:
    """All that no bound row may touch: the layout, and the arrays."""
    built = model.predictor if model.predictor and model.predictor.draw is None else None
    of_bound_rows = (".mean", ".log_std", ".axes") + (() if built else (".weight", ".bias"))
    tensors = stored_arrays(model).items()
    arrays = {
        name: array for name, array in tensors if name.startswith("backbone.") or not name.endswith(of_bound_rows)
    }
    posterior: Any = model.posterior and model.posterior.architecture
    if model.posterior and model.posterior.prior.recipe == "ard":  # they chose it, and `verify` checks the cost
        arrays = {name: each for name, each in arrays.items() if not name.startswith("network.")}
        # Only a two-class sign network pays for its depth, so no other may have lost a layer.
        votes = posterior.family == "sign" and posterior.sizes[-1] == 1
        posterior = posterior.family, posterior.activation, posterior.sizes[0], votes or len(posterior.sizes)
    shapes = {name: array.shape for name, array in arrays.items()}
    kinds = [part and part.kind for part in (model.text, model.backbone)]
    splits: Any = (model.fit.prior_rows, built and built.prior_rows)
    splits += (built.tolerance, built.coverage and built.coverage.whole) if built else ()
    networks = posterior, built and built.network.architecture
    return (shapes, kinds, splits, model.schema.columns, networks), arrays


def _compare(model: Model, again: Model) -> tuple[bool, float | None]:
    """Only equality counts as the same: beside one huge number, any change to the others is a small distance."""
    (layout, ours), (their_layout, theirs) = _shaped_by_prior_rows(model), _shaped_by_prior_rows(again)
    if layout != their_layout:
        return False, None
    same = all(np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours)
    pairs = [(np.nan_to_num(ours[name]), np.nan_to_num(theirs[name])) for name in ours]
    return same, max(float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)) for a, b in pairs)


def _plan(model: Model) -> str:
    """What the parameters fix before any training, and so is the same on any machine."""
    assert model.certificate is not None
    if model.deploys_ensemble:
        return f"delta {model.certificate.delta} for an ensemble on {model.fit.prior_rows} rows"
    priors = dict.fromkeys((row.prior, row.source, row.prior_rows) for row in model.fit.search)
    listed = ", ".join(f"{source} on {rows} rows" for _, source, rows in priors)
    return f"delta {model.certificate.delta} for {listed}"


def _checks(model: Model, again: Model) -> tuple[Check, ...]:
    assert model.certificate is not None and again.certificate is not None
    measured = {(k.predictor, k.risk, k.label, k.subgroup): k.empirical for k in again.certificate.claims}
    note = "Honest training errs more often than the bound allows, so the model probably saw the rows that test it."
    checks = [compare("delta and splits", _plan(model), _plan(again), note="The file's parameters give others.")]
    # A table's few rows, and a threshold, make a refitted rate too noisy to judge by.
    for claim in (claim for claim in model.certificate.claims if claim.is_overall):
        # A predictor that the new model lacks is held to the Gibbs predictor's risk.
        error = measured.get((claim.predictor, claim.risk, claim.label, claim.subgroup))
        error = again.certificate.empirical_risk if error is None else error
        if error is not None and claim.empirical is not None:
            ok = claim.bound >= error * (1 - _TRAINING_SPREAD)
            checks.append(
                Check(
                    f"{claim.predictor} bound, against the refitted {claim.subject}", claim.bound, error, ok, note=note
                )
            )
    return tuple(checks)
