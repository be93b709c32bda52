"""What a predictor makes of its outputs, how the bound rows settle that, and all the claims that then hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pbgnet.certify.coverage import cover, coverage_claims, coverage_tallies
from pbgnet.certify.decisions import Outputs, Predictions, Threshold, decide, intervals, sum_error, surprises
from pbgnet.certify.outputs import Certified, Scored, Theorem, Truth, make_claims, walk
from pbgnet.claims.questions import Coverage, Question, Target, Walk
from pbgnet.claims.risks import UNCOVERED, Label, Tally
from pbgnet.limits import LARGE_ERRORS
from pbgnet.records import Positive, Record

# Decimals are not exact in binary. That is forgiven up to this share of the tolerance, however large the numbers are.
_MOST_FORGIVEN = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class Decider(Record):
    """The rule from outputs to predictions.

    Attributes:
        log_odds_scale: Takes the outputs to log-odds. It is the unit of a threshold, and changes nothing else.
        walk: How its threshold was chosen, if it has a target.
        coverage: Its sets or intervals, if it has any.
        tolerance: How far off a number may be, and not count as an error.
    """

    log_odds_scale: Positive = 1.0
    walk: Walk | None = None
    coverage: Coverage | None = None
    tolerance: Positive | None = None

    @property
    def target(self) -> Target | None:
        return self.walk.target if self.walk else None

    def threshold(self, labels: Sequence[Label]) -> Threshold | None:
        return Threshold.of(self.walk.target, self.walk.last, labels) if self.walk else None

    def decide(self, outputs: Outputs, labels: Sequence[Label]) -> Predictions:
        """Without `labels`, it predicts numbers."""
        if not labels:
            ends = intervals(outputs, self.coverage) if self.coverage else None
            return Predictions.certain(outputs.values[:, 0])._replace(sets=ends)
        sets = surprises(outputs, self.log_odds_scale) <= self.coverage.cutoffs if self.coverage else None
        return decide(outputs, self.log_odds_scale, self.threshold(labels))._replace(sets=sets)

    def settled(
        self,
        outputs: Outputs,
        truth: Truth,
        theorem: Theorem,
        target: Target | None,
        coverage: Coverage | None,
        first: int = 0,
    ) -> Self:
        """With the threshold and the cutoffs that these bound rows allow. A walk starts at the `first` threshold."""
        scored = Scored(outputs, self.log_odds_scale, truth)
        walked = walk(target, scored, first, theorem) if target else None
        return replace(self, walk=walked, coverage=coverage and cover(coverage, scored, theorem))

    def claims(self, outputs: Outputs, truth: Truth, theorem: Theorem, *, walked: bool = True) -> Certified:
        """Unless it was `walked` to on these same rows, its threshold and cutoffs were fixed without them."""
        certified, of_numbers = Certified(), not truth.labels and outputs.said is None
        if self.tolerance or not of_numbers:
            certified = make_claims(*self.judged(outputs, truth), theorem, self.target, walked=walked)
        claims = [replace(claim, tolerance=self.tolerance) for claim in certified.claims]
        if self.coverage:
            scored = Scored(outputs, self.log_odds_scale, truth)
            claims += coverage_claims(self.coverage, scored, theorem, walked=walked)
        if truth.labels:
            return certified._replace(claims=tuple(claims))
        return Certified(tuple(replace(claim, of_numbers=of_numbers) for claim in claims))

    def tallies(self, outputs: Outputs, truth: Truth, questions: Sequence[Question]) -> list[Tally]:
        """Those on the coverage must come last, as they do in `claims`."""
        of_sets = [question for question in questions if question.risk == UNCOVERED.name]
        found, judged = self.judged(outputs, truth)
        tallies = judged.tallies(found, questions[: len(questions) - len(of_sets)])
        scored = Scored(outputs, self.log_odds_scale, truth)
        return tallies + (coverage_tallies(self.coverage, scored, of_sets) if self.coverage else [])

    def mistakes(self, outputs: Outputs, truth: Truth) -> np.ndarray:
        """The rows that it gets wrong without a threshold; or of numbers, those with the largest errors."""
        if not truth.labels and outputs.said is None:
            errors = np.abs(truth.true - outputs.values[:, 0])
            return errors > np.quantile(errors, 1 - LARGE_ERRORS)
        found, judged = self.judged(outputs, truth, thresholded=False)
        return found.predicted != judged.true

    def judged(self, outputs: Outputs, truth: Truth, *, thresholded: bool = True) -> tuple[Predictions, Truth]:
        """As classes. An open answer or a number is of class 0, and is predicted so if it is right or near enough."""
        if truth.labels:
            threshold = self.threshold(truth.labels) if thresholded else None
            return decide(outputs, self.log_odds_scale, threshold, scored=False), truth
        one_class = replace(truth, true=np.zeros(len(truth.true), int))
        if outputs.said is not None:
            return Predictions.certain((outputs.said != truth.true) * 1), one_class
        predicted, tolerance = outputs.values[:, 0], self.tolerance or np.inf
        gap, size = np.abs(truth.true - predicted), np.abs(predicted) + np.abs(truth.true)
        if outputs.doubt is None:
            # 70.9 − 70.8 is 0.1 as written, and 0.10000000000000853 in float64.
            forgiven = np.minimum(2 * np.finfo(np.float64).eps * size, _MOST_FORGIVEN * tolerance)
            return Predictions.certain(~(gap <= tolerance + forgiven) * 1), one_class
        doubt = outputs.doubt[:, 0] + sum_error(0) * size
        off, unsure = ~(gap <= tolerance), (gap <= tolerance) & ~(gap + doubt <= tolerance)
        return Predictions.certain(off * 1)._replace(unsure=unsure), one_class
