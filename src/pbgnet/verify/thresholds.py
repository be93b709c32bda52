"""The deployed network's decisions at any threshold, and the search for the threshold that met its requirement."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import log_softmax

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import FromRows
from pbgnet.claims.plan import COVERAGE, REQUIRED
from pbgnet.claims.rule import Coverage
from pbgnet.model.model import Model
from pbgnet.verify.counts import CHANGED, check_counts
from pbgnet.verify.metrics import TWINS, Results, of_classes
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import Case, bound_on_rows, cases_in
from pbgnet.verify.verdict import Check, compare

# Training takes fewer rows for near-ties than lie this close to a threshold, as a fraction of the outputs' size.
_WIDE_ERROR = 1e-4
# The mean size of the sets is no claim, and rounding may move a few classes in or out.
_SIZE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Decisions:
    """The network's `outputs` on the bound rows, which rounding could move by their `error`.

    A model from outside may have `said` each row's class itself.
    """

    model: Model
    split: Split
    outputs: np.ndarray
    error: np.ndarray
    said: np.ndarray | None = None

    def at(self, index: int | None, *, wide: bool = False) -> Results:
        """At this threshold of the requirement's list."""
        deployed, x, true = self.model.predictor, self.outputs, self.split.labels
        if self.model.schema.grading:
            return of_classes(true, true, np.zeros(len(true), bool))._replace(grades=x[:, 0])
        if deployed is not None and self.model.schema.number:
            gap, tolerance = np.abs(true - x[:, 0]), deployed.tolerance or np.inf
            if deployed.prediction_columns and deployed.prediction_columns.decimal_ties:
                tolerance += np.fmin((np.abs(true) + np.abs(x[:, 0])) * 2.0**-51, 1e-6 * tolerance)
            right = gap <= tolerance
            return Results(true, x[:, 0], ~right, right & ~(gap + self.error[:, 0] <= tolerance))
        error = self.error + (_WIDE_ERROR * (np.abs(x).max(1, keepdims=True, initial=0) + 0.1) if wide else 0.0)
        best, unsure = _best(x, error) if self.said is None else (self.said, np.zeros(len(x), bool))
        if deployed is None or deployed.requirement is None or index is None:
            return of_classes(true, best, unsure)
        wanted = deployed.requirement
        lead = wanted.thresholds[index] / deployed.log_odds_scale
        if wanted.label is not None:
            x = x.copy()
            x[:, self.model.schema.classes.values.index(wanted.label)] -= lead
            return of_classes(true, *_best(x, error))
        ordered = np.sort(x, axis=1)
        excess = ordered[:, -1] - ordered[:, -2] - lead
        close, answered = ~(np.abs(excess) >= 2 * error.max(1)), excess > 0
        return of_classes(true, best, unsure)._replace(answered=answered, unsure_answer=close | (unsure & answered))

    def covered(self, coverage: Coverage, scale: float) -> tuple[np.ndarray, float]:
        """Whose truth is in its set or its interval, and the mean size of those."""
        x, y, cutoffs = self.outputs, self.split.labels, np.array(coverage.cutoffs)
        if self.model.schema.number:
            low, high = x[:, 0] - cutoffs * x[:, 1], x[:, 0] + cutoffs * x[:, 2]
            low, high = (np.ceil(low), np.floor(high)) if coverage.whole else (low, high)
            inside = (low <= y) & (y <= high)
            low, high = (
                (np.fmin(low, np.rint(x[:, 0])), np.fmax(high, np.rint(x[:, 0]))) if coverage.whole else (low, high)
            )
            if coverage.holds_prediction:
                low, high = np.fmin(low, x[:, 0]), np.fmax(high, x[:, 0])
                inside = (low <= y) & (y <= high)
            size = np.mean(high - low)
        else:
            sets = log_softmax(x * scale, axis=1) >= -cutoffs
            inside, size = sets[np.arange(len(y)), y], sets.sum(1).mean()
        return inside, float(size)


def _best(x: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = x.argmax(1)
    own = np.arange(x.shape[1]) == best[:, None]
    return best, ~((x - error)[own] >= np.where(own, -np.inf, x + error).max(1))


def check_decisions(c: Certificate, decisions: Decisions) -> list[Check]:
    """Every count, threshold and cutoff of the deployed predictor."""
    model, split = decisions.model, decisions.split
    deployed, checks = cast(Any, model.predictor), _check_search(c, decisions)
    results = decisions.at(deployed.threshold_search.last if deployed.threshold_search else None)
    if any(TWINS[claim.risk].of_scores for claim in c.claims) and decisions.outputs.shape[1] > 1:
        scale = deployed.log_odds_scale
        results = results._replace(scores=decisions.outputs * scale, score_error=decisions.error * scale)
    if deployed.coverage is not None:
        covered, size = decisions.covered(deployed.coverage, deployed.log_odds_scale)
        results = results._replace(covered=covered)
        worst = max((_test(case, split, results) for case in cases_in(COVERAGE, c, model)), default=1.0)
        level, note = 1 - deployed.coverage.level, "The sets or intervals leave out too many rows."
        checks.append(Check("coverage, against its worst test", level, worst, worst <= level + 1e-15, note=note))
        checks.append(compare("mean size", deployed.coverage.size, size, _SIZE_TOLERANCE * size, CHANGED))
    if model.posterior is None:
        checks.append(compare("baseline risk", c.baseline_risk, _baseline(model, split), 1e-11, CHANGED))
    return check_counts(c, model.rule, split, results) + split.check_groups() + split.check_subgroups() + checks


def _baseline(model: Model, split: Split) -> float:
    drawing = split.drawing
    if model.schema.number or model.schema.grading:
        return 1.0
    weights = split.weights()[0] * (1 if drawing.weights is None else drawing.weights)
    mass = np.bincount(np.unique(split.labels, return_inverse=True)[1], weights)
    return 1 - float(np.max(mass / mass.sum() if drawing.prevalence is None else drawing.prevalence))


def _test(case: Case, split: Split, results: Results) -> float:
    """The bound that a requirement's or a coverage's claim has on these results, at its due share of δ."""
    if case.claim.subgroup not in (None, *split.subgroups):
        return 1.0
    return max(bound_on_rows(case, each) for each in split.counts(case.claim, results))


def _check_search(c: Certificate, decisions: Decisions) -> list[Check]:
    """Every threshold up to the deployed one must pass, and the next must not, or the choice was made another way."""
    model = decisions.model
    if model.predictor is None or (search := model.predictor.threshold_search) is None:
        return []
    wanted, cases = search.requirement, cases_in(REQUIRED, c, model)

    def bound(index: int, *, wide: bool = False) -> float:
        found = decisions.at(index, wide=wide)
        return max(_test(case, decisions.split, found) for case in cases)

    # A row that a threshold misses is missed by all the later ones, so the last test of a miss rate is the worst.
    tested = range(search.last if wanted.risk == "miss" else search.first, search.last + 1)
    worst = float(np.max([bound(index) for index in tested]))
    note = "A threshold on the way to the deployed one does not meet the requirement."
    checks = [
        Check(
            "requirement, against the worst test on its search", wanted.level, worst, worst <= wanted.level, note=note
        )
    ]
    if search.last + 1 < len(wanted.thresholds):
        following, note = bound(search.last + 1, wide=True), "The search must go on up to the first test that fails."
        checks.append(
            Check(
                "requirement, against the next test",
                wanted.level,
                following,
                following > wanted.level - (1e-5 if isinstance(cases[0].evidence, FromRows) else 1e-9),
                note=note,
            )
        )
    return checks
