"""The deployed network's decisions at any threshold, and the walk along the thresholds that met its target."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.special import log_softmax

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.questions import COVERAGE, TARGET, Coverage
from pbgnet.claims.risks import ABSTAINS, Outcomes, hits
from pbgnet.model.model import Model
from pbgnet.verify.risks import CHANGED, check_counts
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import Case, cases_in, counted_bound
from pbgnet.verify.verdict import Check, compare

# Training takes fewer rows for near-ties than lie this close to a threshold, as a fraction of the outputs' size.
_WIDE_DOUBT = 1e-4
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

    def at(self, index: int | None, *, wide: bool = False) -> tuple[Outcomes, Outcomes | None]:
        """At this threshold of the target's list, without and with abstentions."""
        deployed, x = self.model.predictor, self.outputs
        if deployed is not None and self.model.schema.number:
            gap, tolerance = np.abs(self.split.labels - x[:, 0]), deployed.tolerance or np.inf
            if deployed.given and deployed.given.decimal_ties:  # as docs/model-file.md specifies
                tolerance += np.fmin((np.abs(self.split.labels) + np.abs(x[:, 0])) * 2.0**-51, 1e-6 * tolerance)
            return self._hits(gap <= tolerance, gap + self.error[:, 0] <= tolerance), None
        if self.model.schema.open_answers:
            right = self.split.labels == self.said
            return self._hits(right, right), None
        error = self.error + wide * _WIDE_DOUBT * (np.abs(x).max(1, keepdims=True, initial=0) + 0.1)
        best, unsure = _best(x, error) if self.said is None else (self.said, np.zeros(len(x), bool))
        if deployed is None or deployed.walk is None or index is None:
            return self.split.outcomes(best, unsure), None
        target = deployed.walk.target
        lead = target.thresholds[index] / deployed.log_odds_scale
        if target.label is not None:
            x = x.copy()
            x[:, self.model.schema.classes.values.index(target.label)] -= lead
            return self.split.outcomes(*_best(x, error)), None
        ordered = np.sort(x, axis=1)
        excess = ordered[:, -1] - ordered[:, -2] - lead
        close = ~(np.abs(excess) >= 2 * error.max(1))
        answers = self.split.outcomes(np.where(excess > 0, best, ABSTAINS), close | (unsure & (excess > 0)))
        return self.split.outcomes(best, unsure), answers

    def covered(self, coverage: Coverage, scale: float) -> tuple[Outcomes, float]:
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
        return self._hits(inside, inside), float(size)

    def _hits(self, hit: np.ndarray, surely: np.ndarray) -> Outcomes:
        outcomes = self.split.outcomes(hit, hit)
        if not self.model.schema.classes:
            outcomes = outcomes._replace(true=np.zeros(len(hit), int))
        return hits(outcomes, hit, surely)


def _best(x: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = x.argmax(1)
    own = np.arange(x.shape[1]) == best[:, None]
    return best, ~((x - error)[own] >= np.where(own, -np.inf, x + error).max(1))


def check_decisions(c: Certificate, decisions: Decisions) -> list[Check]:
    """Every count, threshold and cutoff of the deployed predictor."""
    model, split = decisions.model, decisions.split
    deployed, covered, checks = cast(Any, model.predictor), None, _check_walk(c, decisions)
    if deployed.coverage is not None:
        covered, size = decisions.covered(deployed.coverage, deployed.log_odds_scale)
        worst = max(_test(case, covered) for case in cases_in(COVERAGE, c, model))
        level, note = 1 - deployed.coverage.level, "The sets or intervals leave out too many rows."
        checks.append(Check("coverage, against its worst test", level, worst, worst <= level + 1e-15, note=note))
        checks.append(compare("mean size", deployed.coverage.size, size, _SIZE_TOLERANCE * size, CHANGED))
    outcomes, answers = decisions.at(deployed.walk.last if deployed.walk else None)
    if model.posterior is None:
        weights, n = split.weights()
        kinds = np.unique(split.labels, return_inverse=True)[1]
        baseline = 1.0 if model.schema.number else 1 - float(np.bincount(kinds, weights).max()) / n
        checks.append(compare("baseline risk", c.baseline_risk, baseline, 1e-11, CHANGED))
    return (
        check_counts(model, c, model.rule, outcomes, answers, covered)
        + split.check_groups()
        + split.check_subgroups()
        + checks
    )


def _test(case: Case, outcomes: Outcomes, answers: Outcomes | None = None) -> float:
    """The bound that a target's or a coverage's claim has on these outcomes, at its due share of δ."""
    if case.claim.subgroup not in (None, *outcomes.subgroups):
        return 1.0
    tally = case.claim.question.tally(case.model.schema.classes.values, outcomes, answers)
    counts = [(tally.errors, tally.n), *([tally.fresh] if tally.fresh else [])]
    return max(counted_bound(case, *each) for each in counts)


def _check_walk(c: Certificate, decisions: Decisions) -> list[Check]:
    """Every threshold up to the deployed one must pass, and the next must not, or the choice was made another way."""
    model = decisions.model
    if model.predictor is None or (walk := model.predictor.walk) is None:
        return []
    target, cases = walk.target, cases_in(TARGET, c, model)

    def bound(index: int, *, wide: bool = False) -> float:
        found = decisions.at(index, wide=wide)
        return max(_test(case, *found) for case in cases)

    worst = float(np.max([bound(index) for index in range(walk.first, walk.last + 1)]))
    note = "A threshold on the way to the deployed one does not meet the target."
    checks = [
        Check("target, against the worst test on its walk", target.level, worst, worst <= target.level, note=note)
    ]
    if walk.last + 1 < len(target.thresholds):
        following, note = bound(walk.last + 1, wide=True), "The walk must go on up to the first test that fails."
        checks.append(
            Check("target, against the next test", target.level, following, following > target.level - 1e-9, note=note)
        )
    return checks
