"""The deployed network's decisions at any threshold, and the walk along the thresholds that met its target."""

from dataclasses import dataclass

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.questions import TARGET, Question
from pbgnet.claims.risks import ABSTAINS, Outcomes
from pbgnet.model.model import Model
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import Case, counted_bound
from pbgnet.verify.verdict import Check

# Training takes fewer rows for near-ties than lie this close to a threshold, as a fraction of the outputs' size.
_WIDE_DOUBT = 1e-4


@dataclass(frozen=True)
class Decisions:
    """The network's `outputs` on the bound rows, which rounding could move by their `error`."""

    model: Model
    split: Split
    outputs: np.ndarray
    error: np.ndarray

    def at(self, index: int | None, *, wide: bool = False) -> tuple[Outcomes, Outcomes | None]:
        """At this threshold of the target's list, without and with abstentions."""
        deployed, x = self.model.predictor, self.outputs
        error = self.error + wide * _WIDE_DOUBT * np.abs(x).max(1, keepdims=True)
        if deployed is None or deployed.walk is None or index is None:
            return self.split.outcomes(*_best(x, error)), None
        target = deployed.walk.target
        lead = target.thresholds[index] / deployed.log_odds_scale
        if target.label is not None:
            x = x.copy()
            x[:, self.model.schema.classes.values.index(target.label)] -= lead
            return self.split.outcomes(*_best(x, error)), None
        (best, unsure), ordered = _best(x, error), np.sort(x, axis=1)
        excess = ordered[:, -1] - ordered[:, -2] - lead
        close = ~(np.abs(excess) >= 2 * error.max(1))
        answers = self.split.outcomes(np.where(excess > 0, best, ABSTAINS), close | (unsure & (excess > 0)))
        return self.split.outcomes(best, unsure), answers


def _best(x: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = x.argmax(1)
    own = np.arange(x.shape[1]) == best[:, None]
    return best, ~((x - error)[own] >= np.where(own, -np.inf, x + error).max(1))


def check_walk(c: Certificate, decisions: Decisions) -> list[Check]:
    """Every threshold up to the deployed one must pass, and the next must not, or the choice was made another way."""
    model = decisions.model
    if model.predictor is None or (walk := model.predictor.walk) is None:
        return []
    (claim,), target = c.section(TARGET), walk.target

    def bound(index: int, *, wide: bool = False) -> float:
        tally = Question(target.risk, target.label).tally(model.schema.classes.values, *decisions.at(index, wide=wide))
        counts = [(tally.errors, tally.n), *([tally.fresh] if tally.fresh else [])]
        return max(counted_bound(Case(claim, c, model), *each) for each in counts)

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
